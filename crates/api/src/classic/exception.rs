use kanon_value::{Str, Value};

use super::{AnyAllConditions, AnyAllFilters, MatchResources, PodSecurityStandard};

records! {
    /// Which resources are exempt from which rules.
    pub struct ExceptionSpec {
        /// The rules that are waived.
        #[field(required)]
        pub exceptions: Vec<ExceptedRules>,
        /// The resources that are exempt. List a Pod's controllers too.
        #[field(required, shaped(&AnyAllFilters::SHAPE))]
        pub r#match: MatchResources,
        /// A resource is exempt only if these hold.
        #[field(shaped(&AnyAllConditions::SHAPE))]
        pub conditions: Option<Value>,
        /// Waives only these controls of a `podSecurity` rule.
        pub pod_security: Vec<PodSecurityStandard>,
        /// Whether the exception applies in background scans. The default is true.
        pub background: Option<bool>,
    }

    /// Rules of one policy.
    pub struct ExceptedRules {
        /// A ClusterPolicy's name, or a Policy's `namespace/name`.
        #[field(required)]
        pub policy_name: Str,
        /// Names of rules, with wildcards. Rules for Pod controllers have names of their own, which
        /// start with `autogen-`.
        #[field(required)]
        pub rule_names: Vec<Str>,
    }
}
