use std::collections::BTreeMap;
use std::sync::Arc;

use kanon_value::{Str, Value};

use super::{
    ContextEntry, FailureAction, FailureActionOverride, Generation, ImageExtractor,
    ImageVerification, MatchResources, Mutation, Validation,
};
use crate::admission::{FailurePolicy, MatchCondition};
use crate::typed::Literal::{Bool, Text};

enumerations! {
    /// How many of a policy's rules apply to one resource.
    pub enum ApplyRules {
        All = "All",
        One = "One",
    }
}

records! {
    /// The policy's rules, and when they run.
    pub struct Spec {
        /// The rules, in the order in which they run.
        pub rules: Vec<Arc<Rule>>,
        /// All (the default) runs every matching rule. One stops after the first that applies.
        pub apply_rules: ApplyRules,
        /// Whether the rules run on admission requests.
        #[field(default(Bool(true)))]
        pub admission: bool,
        /// Whether the rules run on existing resources. A scan has no user, so turn this off if a
        /// rule depends on who made the request.
        #[field(default(Bool(true)))]
        pub background: bool,
        /// Whether audit failures and applied mutations are also returned as admission warnings.
        #[field(default(Bool(false)))]
        pub emit_warning: bool,
        /// Whether generated resources are written with server-side apply.
        pub use_server_side_apply: bool,
        pub webhook_configuration: Option<WebhookConfiguration>,
        /// The action of rules that have no `failureAction` of their own.
        #[field(default(Text("Audit")))]
        pub validation_failure_action: FailureAction,
        /// The overrides of rules that have no `failureActionOverrides` of their own.
        pub validation_failure_action_overrides: Vec<FailureActionOverride>,
        /// The older form of `webhookConfiguration.failurePolicy`.
        pub failure_policy: Option<FailurePolicy>,
        /// The older form of `webhookConfiguration.timeoutSeconds`.
        pub webhook_timeout_seconds: Option<i32>,
        /// The setting of rules that have no `generate.generateExisting` of their own.
        pub generate_existing: bool,
        /// An older form of `generateExisting`.
        pub generate_existing_on_policy_update: Option<bool>,
        /// The setting of rules that have no `mutate.mutateExistingOnPolicyUpdate` of their own.
        pub mutate_existing_on_policy_update: bool,
        /// Has no effect.
        pub schema_validation: Option<bool>,
    }

    /// How the API server calls this policy's webhook.
    pub struct WebhookConfiguration {
        /// Fail (the default) refuses a request if the policy cannot be evaluated. Ignore admits it.
        pub failure_policy: Option<FailurePolicy>,
        /// How long the API server waits for an answer, from 1 to 30 seconds.
        pub timeout_seconds: Option<i32>,
        /// The API server sends only requests that pass all of these.
        pub match_conditions: Vec<MatchCondition>,
    }

    /// Selects resources, and does one of `validate`, `mutate`, `generate` and `verifyImages`.
    pub struct Rule {
        /// Unique within the policy.
        #[field(required, max_length(63))]
        pub name: Str,
        /// The requests that the rule applies to.
        #[field(required)]
        pub r#match: MatchResources,
        /// The requests that are left out, although they match.
        pub exclude: Option<Box<MatchResources>>,
        /// Data that the rule's variables can read.
        pub context: Vec<ContextEntry>,
        /// The rule is skipped unless these hold: `any` and `all` lists of conditions, or one list.
        pub preconditions: Option<Value>,
        /// A `validate.cel` rule is skipped unless these all hold.
        pub cel_preconditions: Vec<MatchCondition>,
        /// Where images are found, by kind, in resources other than Pods and their controllers.
        pub image_extractors: BTreeMap<Str, Vec<ImageExtractor>>,
        /// Properties to add to the rule's report results. Values may use variables.
        pub report_properties: BTreeMap<Str, Str>,
        /// Whether the background controller's own requests are ignored.
        #[field(default(Bool(true)))]
        pub skip_background_requests: bool,
        pub validate: Option<Validation>,
        pub mutate: Option<Box<Mutation>>,
        pub generate: Option<Box<Generation>>,
        /// Checks of image signatures and attestations.
        pub verify_images: Vec<ImageVerification>,
    }
}
