//! `kyverno.io` UpdateRequest: work that admission hands to the background controller.

use std::collections::BTreeMap;

use kanon_value::{Str, Value};

use crate::meta::ResourceSpec;

enumerations! {
    /// The kind of work.
    pub enum RequestType {
        Generate = "generate",
        Mutate = "mutate",
        CelGenerate = "cel-generate",
        CelMutate = "cel-mutate",
    }

    /// How far the work has come.
    #[crd(unlisted)]
    pub enum State {
        Pending = "Pending",
        Failed = "Failed",
        Completed = "Completed",
        Skip = "Skip",
    }
}

records! {
    /// The work to do.
    pub struct UpdateRequestSpec {
        /// The kind of work.
        pub request_type: Option<RequestType>,
        /// The policy's name, or `namespace/name`.
        #[field(required)]
        pub policy: Str,
        /// The rule, if the work is for just one.
        #[field(required)]
        pub rule: Str,
        /// The rules, each with its trigger.
        pub rule_context: Vec<RuleContext>,
        /// The trigger, if the work is for just one.
        #[field(required)]
        pub resource: ResourceSpec,
        #[field(required)]
        pub context: RequestContext,
        /// Whether what was generated is to be deleted.
        #[field(required)]
        pub delete_downstream: bool,
        /// Whether what was generated is to be kept in step.
        pub synchronize: bool,
    }

    /// The work for one rule and trigger.
    pub struct RuleContext {
        /// The rule's name.
        #[field(required)]
        pub rule: Str,
        /// The resource that matched the rule.
        #[field(required)]
        pub trigger: ResourceSpec,
        /// Whether what was generated is to be deleted.
        #[field(required)]
        pub delete_downstream: bool,
        /// Whether what was generated is to be kept in step.
        pub synchronize: bool,
        /// Whether this only recalls what was generated before a restart.
        pub cache_restore: bool,
    }

    /// The request that caused the work.
    pub struct RequestContext {
        pub user_info: RequestInfo,
        pub admission_request_info: AdmissionRequestInfo,
    }

    /// Who made the request, and with which roles.
    pub struct RequestInfo {
        /// The requester's Roles, as `namespace:name`.
        pub roles: Vec<Str>,
        /// The requester's ClusterRoles.
        pub cluster_roles: Vec<Str>,
        pub user_info: UserInfo,
        /// Whether the request was a dry run. Kyverno stores it under this name.
        pub synchronize: bool,
    }

    /// An authenticated user.
    pub struct UserInfo {
        /// The user's name.
        pub username: Str,
        /// The user's UID.
        pub uid: Str,
        /// The user's groups.
        pub groups: Vec<Str>,
        /// What else the authenticator said.
        pub extra: BTreeMap<Str, Vec<Str>>,
    }

    /// What was requested.
    pub struct AdmissionRequestInfo {
        /// The `request` of the AdmissionReview.
        pub admission_request: Option<Value>,
        /// CREATE, UPDATE, DELETE or CONNECT.
        pub operation: Str,
    }

    /// How the work went.
    pub struct UpdateRequestStatus {
        /// Pending, Failed, Completed or Skip.
        #[field(required)]
        pub state: State,
        /// Why it failed.
        pub message: Str,
        /// The resources that were generated.
        pub generated_resources: Vec<ResourceSpec>,
        /// How often it was tried again.
        pub retry_count: i64,
    }
}
