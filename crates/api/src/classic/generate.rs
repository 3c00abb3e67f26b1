use kanon_value::{Str, Value};

use super::{AnyAllConditions, ContextEntry};
use crate::meta::{LabelSelector, ResourceSpec};

records! {
    /// Creates resources in the background when the rule matches a request.
    pub struct Generation {
        #[field(inline)]
        pub pattern: GeneratePattern,
        /// Resources created for the elements of lists.
        pub foreach: Vec<ForEachGeneration>,
        /// Whether generated resources are kept equal to their source, and deleted with their trigger.
        pub synchronize: bool,
        /// Whether resources that existed before the policy are triggers too.
        pub generate_existing: Option<bool>,
        /// Whether synchronized resources outlive the policy.
        pub orphan_downstream_on_policy_delete: bool,
    }

    /// What to create, from one of `data`, `clone` and `cloneList`.
    pub struct GeneratePattern {
        #[field(inline)]
        pub target: ResourceSpec,
        /// The contents of the new resource. They may use variables.
        pub data: Option<Value>,
        pub clone: CloneFrom,
        pub clone_list: CloneList,
    }

    /// One resource to copy.
    pub struct CloneFrom {
        /// Its namespace.
        pub namespace: Str,
        /// Its name.
        pub name: Str,
    }

    /// Several resources to copy.
    pub struct CloneList {
        /// Their namespace.
        pub namespace: Str,
        /// Their kinds, as `[group/]version/Kind`.
        pub kinds: Vec<Str>,
        /// Selects them by label.
        #[field(atomic)]
        pub selector: Option<LabelSelector>,
    }

    /// Creates resources for each element of a list.
    pub struct ForEachGeneration {
        /// A JMESPath expression that gives the list.
        pub list: Str,
        /// Data loaded for each element.
        pub context: Vec<ContextEntry>,
        /// An element is skipped unless these hold.
        #[field(shaped(&AnyAllConditions::SHAPE), open)]
        pub preconditions: Option<Value>,
        #[field(inline)]
        pub pattern: GeneratePattern,
    }
}
