use jiff::Timestamp;
use kanon_value::{Str, Value};

use super::{AnyAllConditions, AnyAllFilters, ContextEntry, MatchResources};
use crate::meta::{Condition, DeletionPropagation};

records! {
    /// What to delete, and when.
    pub struct CleanupSpec {
        /// When to run, in cron format.
        #[field(required)]
        pub schedule: Str,
        /// The resources to consider.
        #[field(required, shaped(&AnyAllFilters::SHAPE))]
        pub r#match: MatchResources,
        /// The resources to keep, although they match.
        #[field(shaped(&AnyAllFilters::SHAPE))]
        pub exclude: Option<MatchResources>,
        /// Data that the conditions can read.
        pub context: Vec<ContextEntry>,
        /// A resource, read as `target`, is deleted only if these hold.
        #[field(shaped(&AnyAllConditions::SHAPE))]
        pub conditions: Option<Value>,
        /// What happens to the dependents of a deleted resource.
        pub deletion_propagation_policy: Option<DeletionPropagation>,
    }

    /// What the cleanup controller has done.
    pub struct CleanupStatus {
        /// The policy's state.
        pub conditions: Vec<Condition>,
        /// When the policy last ran.
        pub last_execution_time: Option<Timestamp>,
    }
}
