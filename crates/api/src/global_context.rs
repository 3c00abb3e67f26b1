//! `kyverno.io` GlobalContextEntry: data that is cached once and shared by policies.

use jiff::Timestamp;
use kanon_value::Str;

use crate::classic::ApiCall;
use crate::meta::Condition;
use crate::typed::Literal::{Int, Text};

records! {
    /// What to cache: either `kubernetesResource` or `apiCall`.
    #[constraint(ExactlyOne("kubernetesResource", "apiCall"))]
    pub struct GlobalContextEntrySpec {
        pub kubernetes_resource: Option<KubernetesResource>,
        pub api_call: Option<ExternalApiCall>,
        /// Named parts of the data, computed when it changes.
        pub projections: Vec<Projection>,
    }

    /// A list of resources, kept current by a watch.
    pub struct KubernetesResource {
        /// The API group. Leave it out for the core group.
        pub group: Str,
        /// The API version.
        #[field(required)]
        pub version: Str,
        /// The plural name, such as deployments.
        #[field(required)]
        pub resource: Str,
        /// The namespace. Leave it out for all, and for cluster-scoped resources.
        pub namespace: Str,
    }

    /// The response of the API server or another service, fetched at intervals.
    pub struct ExternalApiCall {
        #[field(inline)]
        pub call: ApiCall,
        /// The time between calls, such as 30s or 1h.
        #[field(default(Text("10m")), duration)]
        pub refresh_interval: Str,
        /// How often a failing call is tried.
        #[field(default(Int(3)), minimum(1))]
        pub retry_limit: i64,
    }

    /// A named part of the data.
    pub struct Projection {
        /// The name by which policies ask for it.
        #[field(required)]
        pub name: Str,
        /// The JMESPath expression that computes it.
        #[field(required)]
        pub jmes_path: Str,
    }

    /// The entry's state.
    pub struct GlobalContextEntryStatus {
        /// Ready tells whether the data is there.
        pub conditions: Vec<Condition>,
        /// The older form of the Ready condition.
        pub ready: Option<bool>,
        /// When the data was last fetched.
        pub last_refresh_time: Option<Timestamp>,
    }
}
