//! What the result of a policy, a rule or an exception can depend on.

use std::collections::BTreeSet;

use kanon_api::PodController;
use kanon_value::Str;

/// The GlobalContextEntries that are read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GlobalEntries {
    Named(BTreeSet<Str>),
    /// A name is computed, so it could be any of them.
    Any,
}

impl Default for GlobalEntries {
    fn default() -> Self {
        Self::Named(BTreeSet::new())
    }
}

impl GlobalEntries {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Named(names) if names.is_empty())
    }

    pub fn contains(&self, name: &str) -> bool {
        match self {
            Self::Named(names) => names.contains(name),
            Self::Any => true,
        }
    }

    /// `None` is a computed name.
    pub(crate) fn insert(&mut self, name: Option<&str>) {
        match (&mut *self, name) {
            (Self::Named(names), Some(name)) => drop(names.insert(name.into())),
            _ => *self = Self::Any,
        }
    }

    fn include(&mut self, other: &Self) {
        match other {
            Self::Named(names) => names.iter().for_each(|name| self.insert(Some(name))),
            Self::Any => *self = Self::Any,
        }
    }
}

macro_rules! reads {
    ($($(#[doc = $doc:literal])+ $field:ident,)+) => {
        /// The compiler finds these in the syntax trees. Where a tree cannot tell, as when a whole
        /// object is passed on, the answer is yes. Variables that arrive inside a resource's own
        /// strings are not known to it.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Reads {
            $($(#[doc = $doc])+ pub $field: bool,)+
            pub global_entries: GlobalEntries,
        }

        impl Reads {
            /// Adds what `other` reads.
            pub fn include(&mut self, other: &Self) {
                $(self.$field |= other.$field;)+
                self.global_entries.include(&other.global_entries);
            }
        }
    };
}

reads! {
    /// An expression reads who made the request. A `match` or `exclude` on the user does not count.
    user,
    /// The user's roles or cluster roles, in an expression, a `match` or an `exclude`.
    roles,
    /// An expression reads `request.operation`.
    operation,
    /// `request.uid`, which no two requests share.
    request_uid,
    /// An expression reads any part of the old object.
    old_object,
    /// The object's `spec`.
    spec,
    /// An expression selects `spec.template` or `spec.jobTemplate`, which only a workload has, so
    /// autogen shows it that field beside the Pod's. This decides results, so it is exact.
    pod_template,
    /// The object's `data`, as a Secret or a ConfigMap has it.
    data,
    /// The object's `status`.
    status,
    /// `metadata.managedFields` of the object or the old one.
    managed_fields,
    /// CEL's `namespaceObject`.
    namespace_object,
    /// A selector tests the labels of the Namespace.
    namespace_labels,
    /// An expression selects `params.items`, and so takes its parameters as one list. This decides
    /// results, so it is exact: passing on all of `params` does not count.
    param_list,
    /// Evaluation may block on the cluster, a registry or the network.
    lookups,
    /// CEL's `http` library.
    http,
    /// A classic rule looks up, copies, changes or generates Secrets.
    secrets,
    /// The current time.
    clock,
    /// Random numbers.
    random,
}

impl Reads {
    /// Notes the fields of the request that `may_read` accepts, given their paths.
    pub(crate) fn note_request(&mut self, may_read: impl Fn(&[&str]) -> bool) {
        let roles = may_read(&["roles"]) || may_read(&["clusterRoles"]);
        self.roles |= roles;
        self.user |= roles || may_read(&["userInfo"]);
        self.operation |= may_read(&["operation"]);
        self.request_uid |= may_read(&["uid"]);
        self.note_object(|path| may_read(&[&["object"], path].concat()));
        self.note_old_object(|path| may_read(&[&["oldObject"], path].concat()));
    }

    pub(crate) fn note_object(&mut self, may_read: impl Fn(&[&str]) -> bool) {
        self.spec |= may_read(&["spec"]);
        self.data |= may_read(&["data"]);
        self.status |= may_read(&["status"]);
        self.managed_fields |= may_read(MANAGED_FIELDS);
    }

    pub(crate) fn note_old_object(&mut self, may_read: impl Fn(&[&str]) -> bool) {
        self.old_object |= may_read(&[]);
        self.managed_fields |= may_read(MANAGED_FIELDS);
    }

    /// Notes everything at and below `path` in the object.
    pub(crate) fn note_object_field(&mut self, path: &[&str]) {
        self.note_object(|field| overlap(path, field));
    }
}

const MANAGED_FIELDS: &[&str] = &["metadata", "managedFields"];

/// Whether this field of `spec` leads to the Pod template of a built-in controller.
pub(crate) fn holds_template(field: &str) -> bool {
    PodController::ALL.iter().any(|it| it.template.get(1) == Some(&field))
}

/// Whether one of two paths starts with the other.
pub(crate) fn overlap(left: &[&str], right: &[&str]) -> bool {
    left.iter().zip(right).all(|(left, right)| left == right)
}
