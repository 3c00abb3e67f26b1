//! Everything that an evaluation needs from outside.

use std::net::IpAddr;

use jiff::Timestamp;
use kanon_api::meta::LabelSelector;
use kanon_value::{Map, Str, Value};

use crate::images::ImageService;
use crate::{ApiResource, GroupVersionKind, KindSelector, Policy};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    /// There is nothing to ask: the command line without `--cluster` or `--registry`.
    #[error("{0} is not available offline")]
    Offline(&'static str),
    #[error("{0}")]
    NotFound(String),
    /// The API or the GlobalContextEntry is not there to ask. A policy sees it as it sees
    /// `NotFound`, but nothing may be deleted on the strength of it.
    #[error("{0}")]
    NotServed(String),
    /// The API server, or a rule that confines policies, said no.
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Failed(String),
}

/// Why an evaluation must stop before it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Interruption {
    #[error("the evaluation did not finish before its deadline")]
    Deadline,
    #[error("nobody waits for the evaluation any more")]
    CallerGone,
    #[error("the policy was deleted during its evaluation")]
    PolicyGone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Get,
    Post,
}

/// A type of resource, as a policy names it.
#[derive(Clone, Copy, Debug)]
pub enum ResourceName<'a> {
    Kind(&'a KindSelector),
    Plural { api_version: &'a str, plural: &'a str },
}

/// Which objects to read.
#[derive(Clone, Copy, Debug)]
pub struct ResourceQuery<'a> {
    pub resource: &'a ApiResource,
    /// Empty for every namespace, and for cluster-scoped resources.
    pub namespace: &'a str,
    pub selector: Option<&'a LabelSelector>,
}

/// A request to a URL that a policy gave.
#[derive(Clone, Debug, Default)]
pub struct HttpRequest {
    pub method: Method,
    pub url: String,
    pub headers: Vec<(Str, Str)>,
    pub body: Option<Value>,
    /// PEM certificates to trust instead of the system's.
    pub ca_bundle: Option<Str>,
}

#[derive(Clone, Debug)]
pub struct HttpResponse {
    pub status: u16,
    pub body: Vec<u8>,
}

/// Variables that a values file sets for a classic rule. Keys may be dotted paths.
#[derive(Clone, Debug, Default)]
pub struct Presets {
    pub values: Map,
    /// Each list has one value per `foreach` element.
    pub foreach_values: Map,
}

const CLUSTER: LookupError = LookupError::Offline("the cluster");

/// The clock, the cluster and the network, for one request. Calls block, and an implementation ends
/// each by that request's deadline. Only policies with [`crate::Reads::lookups`] call more
/// than `now`, `random_seed`, `discover` and the presets.
pub trait Environment {
    fn now(&self) -> Timestamp;

    fn random_seed(&self) -> u64;

    /// What `policy` is to see, if not all policies see the same.
    fn for_policy<'a>(&'a self, _policy: &'a Policy) -> Option<Box<dyn Environment + 'a>> {
        None
    }

    /// Asked every few thousand steps of `policy`, and before the evaluation holds markedly more
    /// than it did: `bytes` in all. It may block until there is room for that.
    fn proceed(&self, _policy: &Policy, _bytes: usize) -> Result<(), Interruption> {
        Ok(())
    }

    /// The served resources that `name` selects, preferred versions first. It must not block.
    fn discover(&self, _name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        Err(CLUSTER)
    }

    /// The object, or `NotFound`.
    fn get(
        &self,
        _resource: &ApiResource,
        _namespace: &str,
        _name: &str,
    ) -> Result<Value, LookupError> {
        Err(CLUSTER)
    }

    /// The ConfigMap of a context entry.
    fn config_map(&self, namespace: &str, name: &str) -> Result<Value, LookupError> {
        let kind = GroupVersionKind::new("v1", "ConfigMap");
        let resource = ApiResource {
            kind,
            plural: "configmaps".into(),
            subresource: Str::default(),
            namespaced: true,
        };
        self.get(&resource, namespace, name)
    }

    /// Every selected object, each with its `apiVersion` and `kind`; never a part of them.
    fn list(&self, _query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        Err(CLUSTER)
    }

    /// Calls the API server at `path`, which may have a query string.
    fn call_api(
        &self,
        _method: Method,
        _path: &str,
        _body: Option<&Value>,
    ) -> Result<Value, LookupError> {
        Err(CLUSTER)
    }

    fn call_service(&self, _request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        Err(LookupError::Offline("the network"))
    }

    /// The addresses of a host name, for `is_external_url`.
    fn resolve_host(&self, _name: &str) -> Result<Vec<IpAddr>, LookupError> {
        Err(LookupError::Offline("name resolution"))
    }

    /// A GlobalContextEntry's data, or with a non-empty `projection` that projection of it.
    fn global_context(&self, _name: &str, _projection: &str) -> Result<Value, LookupError> {
        Err(CLUSTER)
    }

    fn images(&self) -> Result<&dyn ImageService, LookupError> {
        Err(LookupError::Offline("the image registry"))
    }

    /// Variables set for every rule of a classic policy. Keys may be dotted paths.
    fn policy_presets(&self, _policy: &Policy) -> Option<&Map> {
        None
    }

    fn rule_presets(&self, _policy: &Policy, _rule: &str) -> Option<&Presets> {
        None
    }
}

/// An environment with a fixed time and nothing else.
#[derive(Clone, Copy, Debug, Default)]
pub struct Isolated {
    pub now: Timestamp,
    pub random_seed: u64,
}

impl Environment for Isolated {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn random_seed(&self) -> u64 {
        self.random_seed
    }
}
