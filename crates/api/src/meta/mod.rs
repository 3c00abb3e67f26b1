//! Types that Kubernetes defines and many resources share.

mod header;
mod selector;

use jiff::Timestamp;
use kanon_value::Str;

pub(crate) use header::Header;
pub use selector::{LabelSelector, LabelSelectorRequirement, SelectorOperator};

enumerations! {
    /// Whether a condition holds.
    pub enum ConditionStatus {
        Unknown = "Unknown",
        True = "True",
        False = "False",
    }

    /// What happens to the dependents of a deleted object.
    pub enum DeletionPropagation {
        Background = "Background",
        Foreground = "Foreground",
        Orphan = "Orphan",
    }
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

records! {
    /// A user, group or service account.
    #[derive(Hash)]
    pub struct Subject {
        /// The API group of the kind.
        pub api_group: Str,
        /// User, Group or ServiceAccount.
        #[field(required)]
        pub kind: Str,
        /// The subject's name.
        #[field(required)]
        pub name: Str,
        /// A service account's namespace.
        pub namespace: Str,
    }

    /// One observation about a resource's state.
    pub struct Condition {
        /// What was observed, such as Ready.
        #[field(required, max_length(316))]
        pub r#type: Str,
        /// Whether it holds.
        #[field(required)]
        pub status: ConditionStatus,
        /// The cause, as one CamelCase word.
        #[field(required, max_length(1024))]
        pub reason: Str,
        /// The cause, for people.
        #[field(required, max_length(32768))]
        pub message: Str,
        /// When the status last changed.
        #[field(required)]
        pub last_transition_time: Timestamp,
        /// The generation of the resource that was observed.
        #[field(minimum(0))]
        pub observed_generation: i64,
    }

    /// Names an object.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct ResourceSpec {
        /// The object's group and version.
        pub api_version: Str,
        /// The object's kind.
        pub kind: Str,
        /// The object's namespace.
        pub namespace: Str,
        /// The object's name.
        pub name: Str,
        /// The object's UID.
        pub uid: Str,
    }

    /// Refers to an object, or to a part of one.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct ObjectReference {
        /// The object's kind.
        pub kind: Str,
        /// The object's namespace.
        pub namespace: Str,
        /// The object's name.
        pub name: Str,
        /// The object's UID.
        pub uid: Str,
        /// The object's group and version.
        pub api_version: Str,
        /// The version of the object that is meant.
        pub resource_version: Str,
        /// The part of the object that is meant.
        pub field_path: Str,
    }

    /// The object that another one belongs to.
    pub struct OwnerReference {
        /// The owner's group and version.
        #[field(required)]
        pub api_version: Str,
        /// The owner's kind.
        #[field(required)]
        pub kind: Str,
        /// The owner's name.
        #[field(required)]
        pub name: Str,
        /// The owner's UID.
        #[field(required)]
        pub uid: Str,
        /// Whether the owner manages the object.
        pub controller: Option<bool>,
        /// Whether foreground deletion of the owner waits for the object.
        pub block_owner_deletion: Option<bool>,
    }
}

serializable!(ObjectReference);

impl ObjectReference {
    /// Reads a reference that any tool may have written, as one to the whole object.
    pub fn parse(reference: &kanon_value::Value) -> Option<Self> {
        reference.as_map()?;
        Some(Self { field_path: Str::default(), ..crate::Typed::read(reference) })
    }

    /// Names `object` at any of its versions: `resource_version` is left empty.
    pub fn of(object: &kanon_value::Value) -> Self {
        let metadata = |key| object.str_at(&["metadata", key]).into();
        Self {
            kind: object.str_at(&["kind"]).into(),
            namespace: metadata("namespace"),
            name: metadata("name"),
            uid: metadata("uid"),
            api_version: object.str_at(&["apiVersion"]).into(),
            resource_version: Str::default(),
            field_path: Str::default(),
        }
    }
}

impl Condition {
    /// The condition `name`, true with the message in `Ok` or false with that in `Err`. It keeps its
    /// transition time from `before` unless its status has changed.
    pub fn new(name: &str, state: Result<Str, Str>, before: &[Self], now: Timestamp) -> Self {
        let status = state.is_ok().into();
        let same = before.iter().find(|old| old.r#type == name && old.status == status);
        Self {
            r#type: name.into(),
            status,
            reason: if state.is_ok() { "Succeeded" } else { "Failed" }.into(),
            message: state.unwrap_or_else(|message| message),
            last_transition_time: same.map_or(now, |old| old.last_transition_time),
            observed_generation: 0,
        }
    }
}
