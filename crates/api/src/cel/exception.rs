use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_value::Str;

use super::EvaluationMode;
use crate::admission::MatchCondition;
use crate::typed::Literal::Text;

enumerations! {
    /// How an exempt resource is reported.
    pub enum ExemptResult {
        Skip = "skip",
        Pass = "pass",
    }
}

records! {
    /// Which resources are exempt from which policies.
    pub struct ExceptionSpec {
        /// The policies that are waived.
        #[field(required)]
        pub policy_refs: Vec<PolicyRef>,
        /// A resource is exempt if these all hold. Without any, every resource is.
        pub match_conditions: Vec<MatchCondition>,
        /// The RFC 3339 time at which the exception stops applying, in admission and in reports. It
        /// stays stored. Without this, it never expires.
        pub expires_at: Option<Timestamp>,
        /// Lets the policy run, and read these as `exceptions.allowedImages`.
        pub images: Vec<Str>,
        /// Lets the policy run, and read these as `exceptions.allowedValues`.
        pub allowed_values: Vec<Str>,
        /// How an exempt resource is reported.
        #[field(default(Text("skip")))]
        pub report_result: ExemptResult,
        /// Notes about the exception, such as a ticket or an approver.
        pub properties: BTreeMap<Str, Str>,
        /// The `evaluation.mode` of the policies. The default is Kubernetes.
        pub evaluation_mode: EvaluationMode,
    }

    /// Names a policy.
    pub struct PolicyRef {
        /// Its kind, such as ValidatingPolicy.
        #[field(required)]
        pub kind: Str,
        /// Its name.
        #[field(required)]
        pub name: Str,
    }
}
