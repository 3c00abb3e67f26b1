use kanon_value::Str;

use super::{
    EvaluationSettings, GeneratingEvaluation, MutatingAutogen, MutatingEvaluation,
    ValidatingAutogen, WebhookConfiguration,
};
use crate::admission::{
    AuditAnnotation, FailurePolicy, MatchCondition, MatchResources, Mutation, ReinvocationPolicy,
    Validation, ValidationAction, Variable,
};
use crate::meta::DeletionPropagation;
use crate::typed::Literal::Text;

enumerations! {
    /// Whether a template holds expressions.
    pub enum Interpolation {
        None = "none",
        Cel = "cel",
    }
}

records! {
    /// What to test, and what a failure leads to.
    pub struct ValidatingPolicySpec {
        #[field(atomic)]
        pub match_constraints: Option<MatchResources>,
        /// The policy is skipped unless these all hold.
        #[field(keyed_by_name)]
        pub match_conditions: Vec<MatchCondition>,
        /// Values that expressions read as `variables.NAME`.
        #[field(keyed_by_name)]
        pub variables: Vec<Variable>,
        /// Tests, run in order until one fails.
        pub validations: Vec<Validation>,
        /// Deny (the default) refuses a failing request, Warn warns the client, and Audit only reports.
        #[field(unique)]
        pub validation_actions: Vec<ValidationAction>,
        /// Values to record with a result.
        pub audit_annotations: Vec<AuditAnnotation>,
        /// Fail (the default) refuses a request if the policy cannot be evaluated. Ignore admits it.
        pub failure_policy: Option<FailurePolicy>,
        pub evaluation: EvaluationSettings,
        pub autogen: ValidatingAutogen,
        pub webhook_configuration: WebhookConfiguration,
    }

    /// What to change, and how.
    pub struct MutatingPolicySpec {
        #[field(atomic)]
        pub match_constraints: Option<MatchResources>,
        /// The policy is skipped unless these all hold.
        #[field(keyed_by_name)]
        pub match_conditions: Vec<MatchCondition>,
        #[field(atomic)]
        pub target_match_constraints: Option<TargetMatchConstraints>,
        /// A target is skipped unless these all hold.
        #[field(keyed_by_name)]
        pub target_match_conditions: Vec<MatchCondition>,
        /// Values that expressions read as `variables.NAME`.
        #[field(keyed_by_name)]
        pub variables: Vec<Variable>,
        /// Changes, made in order.
        pub mutations: Vec<Mutation>,
        /// IfNeeded runs the policy again if a later step changes the object. Never (the default)
        /// runs it once.
        pub reinvocation_policy: Option<ReinvocationPolicy>,
        /// Values to record with a result.
        pub audit_annotations: Vec<AuditAnnotation>,
        /// Fail (the default) refuses a request if the policy cannot be evaluated. Ignore admits it.
        pub failure_policy: Option<FailurePolicy>,
        pub evaluation: MutatingEvaluation,
        pub autogen: MutatingAutogen,
        pub webhook_configuration: WebhookConfiguration,
    }

    /// The existing resources to change, instead of the one in the request.
    pub struct TargetMatchConstraints {
        #[field(inline)]
        pub resources: MatchResources,
        /// A CEL expression that gives the targets.
        pub expression: Str,
    }

    /// What to create, and for which requests.
    pub struct GeneratingPolicySpec {
        #[field(atomic)]
        pub match_constraints: Option<MatchResources>,
        /// The policy is skipped unless these all hold.
        #[field(keyed_by_name)]
        pub match_conditions: Vec<MatchCondition>,
        /// Values that expressions read as `variables.NAME`.
        #[field(keyed_by_name)]
        pub variables: Vec<Variable>,
        /// What to create.
        #[field(required, non_empty)]
        pub generate: Vec<Generation>,
        /// Values to record with a result.
        pub audit_annotations: Vec<AuditAnnotation>,
        /// Whether generated resources are written with server-side apply.
        pub use_server_side_apply: bool,
        pub evaluation: GeneratingEvaluation,
        pub webhook_configuration: WebhookConfiguration,
    }

    /// Creates resources, from either `expression` or `template`.
    #[constraint(ExactlyOne("expression", "template"))]
    pub struct Generation {
        /// A CEL expression that calls `generator.Apply`.
        pub expression: Str,
        pub template: Option<Template>,
    }

    /// Resources written out in YAML.
    pub struct Template {
        /// One or more YAML documents.
        #[field(required, non_empty)]
        pub value: Str,
        /// With cel, each `(( expression ))` in a value is replaced by its result.
        #[field(default(Text("none")))]
        pub interpolate: Interpolation,
    }

    /// What to delete, and when.
    pub struct DeletingPolicySpec {
        /// When to run, in cron format.
        #[field(required)]
        pub schedule: Str,
        /// The resources to consider.
        #[field(atomic)]
        pub match_constraints: Option<MatchResources>,
        /// A resource is deleted only if these all hold.
        #[field(keyed_by_name)]
        pub conditions: Vec<MatchCondition>,
        /// Values that expressions read as `variables.NAME`.
        #[field(keyed_by_name)]
        pub variables: Vec<Variable>,
        /// What happens to the dependents of a deleted resource.
        pub deletion_propagation_policy: Option<DeletionPropagation>,
    }
}
