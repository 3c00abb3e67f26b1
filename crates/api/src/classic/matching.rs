use std::collections::BTreeMap;

use kanon_value::Str;

use crate::meta::{LabelSelector, Subject};

enumerations! {
    /// What a request does.
    pub enum Operation {
        Create = "CREATE",
        Update = "UPDATE",
        Delete = "DELETE",
        Connect = "CONNECT",
    }
}

records! {
    /// Selects requests with `any`, with `all`, or with one filter written in place.
    #[constraint(NotTogether("any", "all"))]
    pub struct MatchResources {
        /// At least one of these filters must match.
        pub any: Vec<ResourceFilter>,
        /// Each of these filters must match.
        pub all: Vec<ResourceFilter>,
        #[field(inline)]
        pub filter: ResourceFilter,
    }

    /// Selects requests with `any` or `all`.
    #[constraint(NotTogether("any", "all"))]
    pub struct AnyAllFilters {
        /// At least one of these filters must match.
        pub any: Vec<ResourceFilter>,
        /// Each of these filters must match.
        pub all: Vec<ResourceFilter>,
    }

    /// Each field that is set must match. In a list, one item is enough.
    pub struct ResourceFilter {
        pub resources: ResourceDescription,
        /// Who makes the request.
        pub subjects: Vec<Subject>,
        /// Roles of the requester, as `namespace:name`.
        pub roles: Vec<Str>,
        /// ClusterRoles of the requester.
        pub cluster_roles: Vec<Str>,
    }

    /// What the request is about. Text may hold the wildcards `*` and `?`.
    #[constraint(NotTogether("name", "names"))]
    pub struct ResourceDescription {
        /// Kinds, as `[[group/]version/]Kind[/subresource]`.
        pub kinds: Vec<Str>,
        /// The older form of `names`.
        pub name: Str,
        /// Names of the object.
        pub names: Vec<Str>,
        /// Namespaces of the object.
        pub namespaces: Vec<Str>,
        /// What the request does.
        pub operations: Vec<Operation>,
        /// Annotations that the object must have.
        pub annotations: BTreeMap<Str, Str>,
        /// Selects by the object's labels.
        #[field(atomic)]
        pub selector: Option<LabelSelector>,
        /// Selects by the namespace's labels.
        #[field(atomic)]
        pub namespace_selector: Option<LabelSelector>,
    }
}

impl ResourceFilter {
    pub fn is_empty(&self) -> bool {
        !self.has_user_info() && self.resources.is_empty()
    }

    /// Whether this selects by who makes the request.
    pub fn has_user_info(&self) -> bool {
        !(self.subjects.is_empty() && self.roles.is_empty() && self.cluster_roles.is_empty())
    }
}

impl ResourceDescription {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl MatchResources {
    /// Every filter, in whichever form it is written.
    pub fn filters(&self) -> impl Iterator<Item = &ResourceFilter> {
        self.any
            .iter()
            .chain(&self.all)
            .chain(Some(&self.filter).filter(|filter| !filter.is_empty()))
    }
}
