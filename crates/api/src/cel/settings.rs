use kanon_value::Str;

use crate::typed::Literal::Bool;

enumerations! {
    /// What a policy's expressions are evaluated on.
    #[crd(unlisted)]
    pub enum EvaluationMode {
        Kubernetes = "Kubernetes",
        Json = "JSON",
        Http = "HTTP",
        Envoy = "Envoy",
    }
}

records! {
    /// A setting that is on by default.
    pub struct DefaultOn {
        /// Whether it is on.
        #[field(default(Bool(true)))]
        pub enabled: bool,
    }

    /// A setting that is off by default.
    pub struct DefaultOff {
        /// Whether it is on.
        #[field(default(Bool(false)))]
        pub enabled: bool,
    }

    /// When the policy runs, and on what.
    pub struct EvaluationSettings {
        /// Kubernetes (the default), or JSON, HTTP or Envoy for other payloads.
        pub mode: EvaluationMode,
        /// Runs the policy on admission requests.
        pub admission: DefaultOn,
        /// Runs the policy on existing resources, for reports.
        pub background: DefaultOn,
    }

    /// When the policy runs, and on what.
    pub struct MutatingEvaluation {
        /// Kubernetes (the default), or JSON for other payloads.
        pub mode: EvaluationMode,
        /// Runs the policy on admission requests.
        pub admission: DefaultOn,
        /// Runs the policy on existing resources, for reports.
        pub background: DefaultOn,
        /// Changes resources that already exist.
        pub mutate_existing: DefaultOff,
        /// Whether the background controller's own requests are ignored.
        #[field(default(Bool(true)))]
        pub skip_background_requests: bool,
        /// Whether apply configurations merge as they do in server-side apply.
        pub use_server_side_apply: bool,
    }

    /// When the policy runs, and what becomes of what it generates.
    pub struct GeneratingEvaluation {
        /// Runs the policy on admission requests.
        pub admission: DefaultOn,
        /// Makes resources that existed before the policy triggers too.
        pub generate_existing: DefaultOff,
        /// Keeps generated resources equal to their source, and deletes them with their trigger.
        pub synchronize: DefaultOff,
        /// Lets generated resources outlive the policy.
        pub orphan_downstream_on_policy_delete: DefaultOff,
        /// Whether the background controller's own requests are ignored.
        #[field(default(Bool(true)))]
        pub skip_background_requests: bool,
    }

    /// How the API server calls this policy's webhook.
    pub struct WebhookConfiguration {
        /// How long the API server waits for an answer, from 1 to 30 seconds.
        pub timeout_seconds: Option<i32>,
    }

    /// Extends a policy on Pods to their controllers.
    pub struct PodControllers {
        /// Plural names, such as deployments. Without this list, all are covered.
        pub controllers: Option<Vec<Str>>,
    }

    /// Hands enforcement to the API server.
    pub struct NativePolicy {
        /// Whether to create a native admission policy from this one.
        pub enabled: bool,
    }

    /// What is derived from the policy.
    pub struct ValidatingAutogen {
        pub pod_controllers: Option<PodControllers>,
        pub validating_admission_policy: NativePolicy,
    }

    /// What is derived from the policy.
    pub struct MutatingAutogen {
        pub pod_controllers: Option<PodControllers>,
        pub mutating_admission_policy: NativePolicy,
    }

    /// What is derived from the policy.
    pub struct ImageValidatingAutogen {
        pub pod_controllers: Option<PodControllers>,
    }
}
