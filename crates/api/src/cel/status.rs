use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_value::{Str, Value};

use crate::meta::Condition;

records! {
    /// The policy's state.
    pub struct PolicyStatus {
        pub condition_status: ConditionStatus,
        #[field(write_empty)]
        pub autogen: AutogenStatus,
        /// Whether a native admission policy was made from this one, and enforces it.
        pub generated: Option<bool>,
    }

    /// The policy's state.
    pub struct GeneratingPolicyStatus {
        pub condition_status: ConditionStatus,
    }

    /// The policy's state.
    pub struct DeletingPolicyStatus {
        pub condition_status: ConditionStatus,
        /// When the policy last ran.
        pub last_execution_time: Option<Timestamp>,
    }

    /// Whether the policy is in force.
    pub struct ConditionStatus {
        /// True if every condition is.
        pub ready: Option<bool>,
        /// Why the policy is not ready, or why no native policy was made from it.
        #[field(write_empty)]
        pub message: Str,
        /// The observations behind `ready`.
        pub conditions: Vec<Condition>,
    }

    /// What was derived for Pod controllers.
    pub struct AutogenStatus {
        /// The derived policies: `cronjobs` for CronJobs, and `defaults` for the rest.
        pub configs: BTreeMap<Str, AutogenConfig>,
    }

    /// A policy derived for some Pod controllers.
    pub struct AutogenConfig {
        /// The controllers.
        #[field(required)]
        pub targets: Vec<AutogenTarget>,
        /// The derived policy, with the fields of `spec`.
        #[field(required)]
        pub spec: Value,
    }

    /// A kind of Pod controller.
    pub struct AutogenTarget {
        /// Its API group.
        pub group: Str,
        /// Its API version.
        #[field(required)]
        pub version: Str,
        /// Its plural name.
        #[field(required)]
        pub resource: Str,
        /// Its kind.
        #[field(required)]
        pub kind: Str,
    }
}
