use kanon_value::{Str, Value};

use super::{AnyAllConditions, ContextEntry};
use crate::meta::{LabelSelector, ResourceSpec};

enumerations! {
    /// The direction in which a list is walked.
    pub enum ForEachOrder {
        Ascending = "Ascending",
        Descending = "Descending",
    }
}

records! {
    /// Changes the resource, or with `targets` other resources that exist.
    pub struct Mutation {
        /// An overlay to merge in. It may use anchors and variables.
        pub patch_strategic_merge: Option<Value>,
        /// RFC 6902 operations, as YAML or JSON text.
        pub patches_json6902: Str,
        /// Changes made for the elements of lists.
        pub foreach: Vec<ForEachMutation>,
        /// Existing resources to change in the background when the rule matches a request.
        pub targets: Vec<Target>,
        /// Whether the targets are also changed when the policy is created or updated.
        pub mutate_existing_on_policy_update: Option<bool>,
    }

    /// Patches the resource once for each element of a list.
    pub struct ForEachMutation {
        /// A JMESPath expression that gives the list.
        pub list: Str,
        /// The direction in which the list is walked.
        pub order: Option<ForEachOrder>,
        /// Data loaded for each element.
        pub context: Vec<ContextEntry>,
        /// An element is skipped unless these hold.
        #[field(shaped(&AnyAllConditions::SHAPE), open)]
        pub preconditions: Option<Value>,
        /// An overlay to merge in. It may use anchors and variables.
        pub patch_strategic_merge: Option<Value>,
        /// RFC 6902 operations, as YAML or JSON text.
        pub patches_json6902: Str,
        /// A list of nested loops, each with the fields of this one.
        pub foreach: Option<Value>,
    }

    /// Selects existing resources, which variables read as `target`.
    pub struct Target {
        #[field(inline)]
        pub resource: ResourceSpec,
        /// Selects by label.
        #[field(atomic)]
        pub selector: Option<LabelSelector>,
        /// Data loaded for each target.
        pub context: Vec<ContextEntry>,
        /// A target is skipped unless these hold.
        pub preconditions: Option<Value>,
    }
}
