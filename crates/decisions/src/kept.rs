//! A whole request with all that its answer depended on. These are stored, so a field may be added,
//! but none may change.

use jiff::Timestamp;
use kanon_cluster::transcript::Lookup;
use kanon_engine::admission::route::ResourceRoute;
use kanon_engine::admission::{AdmissionChain, AdmissionFlags};
use kanon_engine::{ExceptionScope, Limits, PolicyResult, Request, Settings};
use kanon_value::{Str, Value, json};
use serde::{Deserialize, Serialize};

use crate::FormatError;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptRequest {
    pub schema: Str,
    /// That of its record.
    pub id: Str,
    pub cluster: Str,
    /// What the policies took for the time.
    pub clock: Timestamp,
    /// The webhook's path.
    pub webhook: Str,
    /// The AdmissionRequest. It is taken from the parsed text as it is, which saves a copy.
    #[serde(skip_deserializing)]
    pub request: Value,
    /// For a subresource, the kind of its parent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<[Str; 2]>,
    /// The user's roles and cluster roles, if a policy read them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roles: Option<[Vec<Str>; 2]>,
    /// Whether the objects have their `managedFields`, which they lose unless a policy reads them.
    pub managed_fields: bool,
    #[serde(skip_deserializing)]
    pub namespace: Value,
    pub lookups: Vec<Lookup>,
    /// The ids of the [`KeptPolicies`].
    pub policies: Vec<Str>,
    /// Whether the deadline had passed.
    pub late: bool,
    /// Whether any value was masked.
    pub masked: bool,
    /// The share of the admitted requests that was being kept, if not all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    pub answer: KeptAnswer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeptAnswer {
    pub refusal: Option<Str>,
    /// As `policy/rule`.
    #[serde(default, rename = "refusedBy", skip_serializing_if = "Vec::is_empty")]
    pub refused_by: Vec<Str>,
    pub warnings: Vec<Str>,
    pub patch: Vec<Value>,
}

impl KeptAnswer {
    pub fn rules_refusing(results: &[PolicyResult]) -> Vec<Str> {
        let rules = results.iter().flat_map(|result| {
            let refusing = result.rules.iter().filter(|rule| rule.refuses);
            refusing.map(|rule| format!("{}/{}", result.policy.name(), rule.rule).into())
        });
        rules.collect()
    }
}

impl KeptRequest {
    pub const SCHEMA: &str = "kanon.request/v1";

    pub fn parse(text: &str) -> Result<Self, FormatError> {
        Self::decode(&json::parse(text.as_bytes()).map_err(FormatError::invalid)?)
    }

    pub fn decode(value: &Value) -> Result<Self, FormatError> {
        let [request, namespace] = ["request", "namespace"].map(|key| value.at(&[key]).clone());
        Ok(Self { request, namespace, ..crate::decode(value, Self::SCHEMA)? })
    }

    /// As the policies got it.
    pub fn to_request(&self) -> Result<Request, FormatError> {
        let mut request =
            Request::from_admission_request(&self.request).map_err(FormatError::invalid)?;
        if let Some([api_version, kind]) = &self.parent {
            request.kind = kanon_engine::GroupVersionKind::new(api_version, kind);
        }
        [request.user.roles, request.user.cluster_roles] = self.roles.clone().unwrap_or_default();
        Ok(Request { namespace_object: self.namespace.clone(), ..request })
    }

    pub fn route(&self) -> Result<ResourceRoute, FormatError> {
        let unknown = || FormatError::invalid(format!("no webhook has the path {}", self.webhook));
        ResourceRoute::parse(&self.webhook).ok_or_else(unknown)
    }
}

/// The cluster-wide policies with all exceptions and the settings, or one namespace's policies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptPolicies {
    pub schema: Str,
    pub id: Str,
    pub namespace: Str,
    pub settings: Option<KeptSettings>,
    pub documents: Vec<Value>,
}

impl KeptPolicies {
    pub const SCHEMA: &str = "kanon.policies/v1";

    pub fn parse(text: &str) -> Result<Self, FormatError> {
        crate::decode(&json::parse(text.as_bytes()).map_err(FormatError::invalid)?, Self::SCHEMA)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptSettings {
    /// As the flag has it, and `None` if exceptions are off.
    exception_namespace: Option<Str>,
    default_registry: Str,
    default_registry_mutation: bool,
    http_in_namespaced_policies: bool,
    deferred_loading: bool,
    max_context_size: usize,
    max_steps: u64,
    max_bytes: usize,
    force_failure_policy_ignore: bool,
    fixed_webhooks: bool,
    background_user: Option<Str>,
}

impl KeptSettings {
    pub fn of(chain: &AdmissionChain) -> Self {
        let (settings, flags) = (chain.settings(), chain.flags());
        Self {
            exception_namespace: match &settings.exceptions {
                ExceptionScope::Disabled => None,
                ExceptionScope::Unset => Some("".into()),
                ExceptionScope::Everywhere => Some("*".into()),
                ExceptionScope::Namespace(namespace) => Some(namespace.clone()),
            },
            default_registry: settings.default_registry.clone(),
            default_registry_mutation: settings.default_registry_mutation,
            http_in_namespaced_policies: settings.http_in_namespaced_policies,
            deferred_loading: settings.deferred_loading,
            max_context_size: settings.max_context_size,
            max_steps: settings.limits.steps,
            max_bytes: settings.limits.bytes,
            force_failure_policy_ignore: flags.ignore_failures,
            fixed_webhooks: flags.fixed_webhooks,
            background_user: flags.background_user.clone(),
        }
    }

    pub fn engine(&self) -> Settings {
        let scope = self.exception_namespace.as_deref().map(ExceptionScope::of_namespace);
        Settings {
            exceptions: scope.unwrap_or(ExceptionScope::Disabled),
            default_registry: self.default_registry.clone(),
            default_registry_mutation: self.default_registry_mutation,
            http_in_namespaced_policies: self.http_in_namespaced_policies,
            deferred_loading: self.deferred_loading,
            max_context_size: self.max_context_size,
            limits: Limits { steps: self.max_steps, bytes: self.max_bytes },
            ..Settings::default()
        }
    }

    /// A request that managed resources' protection refuses is not kept, so that flag is not either.
    pub fn flags(&self) -> AdmissionFlags {
        AdmissionFlags {
            ignore_failures: self.force_failure_policy_ignore,
            fixed_webhooks: self.fixed_webhooks,
            managers: None,
            background_user: self.background_user.clone(),
        }
    }
}
