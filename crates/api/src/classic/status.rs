use kanon_value::{Str, Value};

use crate::meta::Condition;

records! {
    /// The policy's state.
    pub struct PolicyStatus {
        /// Ready tells whether the policy is in force.
        pub conditions: Vec<Condition>,
        /// The older form of the Ready condition.
        pub ready: Option<bool>,
        #[field(write_empty)]
        pub autogen: AutogenStatus,
        pub rulecount: RuleCount,
        pub validatingadmissionpolicy: GeneratedPolicyStatus,
    }

    /// What was derived for Pod controllers.
    pub struct AutogenStatus {
        /// The derived rules, with the fields of `spec.rules`.
        pub rules: Vec<Value>,
    }

    /// How many rules of each type the policy has.
    pub struct RuleCount {
        /// Rules that validate.
        #[field(required)]
        pub validate: i64,
        /// Rules that mutate.
        #[field(required)]
        pub mutate: i64,
        /// Rules that generate.
        #[field(required)]
        pub generate: i64,
        /// Rules that verify images.
        #[field(required)]
        pub verifyimages: i64,
    }

    /// The ValidatingAdmissionPolicy made from this policy.
    pub struct GeneratedPolicyStatus {
        /// Whether there is one.
        #[field(required)]
        pub generated: bool,
        /// Why there is none.
        #[field(required)]
        pub message: Str,
    }
}
