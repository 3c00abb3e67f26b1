//! What an evaluation needs from outside. The crate itself has no clock and does no I/O.

use jiff::Timestamp;
use kanon_value::{Str, Value};

/// The values of the variables that [`crate::Env::declare`] declared.
pub trait Activation {
    /// Called each time that an expression reads the variable, and never otherwise, so a costly
    /// value can be built in a `OnceCell`. `None` gives the error `no such attribute(s): NAME`.
    fn value(&self, slot: usize) -> Option<&Value>;
}

impl<const N: usize> Activation for [Value; N] {
    fn value(&self, slot: usize) -> Option<&Value> {
        self.get(slot)
    }
}

/// Why a lookup failed. The library that asked adds Kyverno's prefix (`failed to get resource: `).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    /// `resource.Get` answers `null` for this one.
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Failed(String),
}

/// The objects that a function of the `resource` library names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResourceRef<'a> {
    pub api_version: &'a str,
    /// The plural name.
    pub resource: &'a str,
    /// Always empty with [`crate::Libraries::NAMESPACED_RESOURCE`]: the host knows the policy's own.
    pub namespace: &'a str,
}

/// A call of `http.Get` or `http.Post`.
#[derive(Clone, Debug, PartialEq)]
pub struct HttpCall<'a> {
    pub url: &'a str,
    pub headers: Vec<(Str, Str)>,
    /// A POST has one, a GET has none.
    pub body: Option<Value>,
    /// The PEM certificates given to `http.Client`.
    pub ca_bundle: Option<&'a str>,
}

/// The answer to an [`HttpCall`]. The library decodes the body and adds `statusCode`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HttpReply {
    pub status: u16,
    pub body: Vec<u8>,
}

/// A question that `authorizer` asks. Empty strings are unset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccessCheck<'a> {
    /// Namespace and name of the account to ask for, in place of the request's user.
    pub service_account: Option<(&'a str, &'a str)>,
    pub verb: &'a str,
    /// Set for a non-resource URL; all the fields below are then empty.
    pub path: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
    pub field_selector: &'a str,
    pub label_selector: &'a str,
}

/// The answer to an [`AccessCheck`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AccessDecision {
    pub allowed: bool,
    pub reason: String,
}

fn unavailable<T>(what: &str) -> Result<T, HostError> {
    Err(HostError::Failed(format!("{what} is not available here")))
}

/// The clock, randomness and every lookup. A lookup that is not implemented is an error.
pub trait Host {
    fn now(&self) -> Timestamp;

    /// Asked for once in an evaluation, when `random` is first called.
    fn random_seed(&self) -> u64;

    fn get_resource(&self, _target: ResourceRef<'_>, _name: &str) -> Result<Value, HostError> {
        unavailable("the cluster")
    }

    /// The objects that carry all the `labels`. The library wraps them as `{items: [...]}`.
    fn list_resources(
        &self,
        _target: ResourceRef<'_>,
        _labels: &[(Str, Str)],
    ) -> Result<Vec<Value>, HostError> {
        unavailable("the cluster")
    }

    fn post_resource(&self, _target: ResourceRef<'_>, _body: Value) -> Result<Value, HostError> {
        unavailable("the cluster")
    }

    /// The plural name of `kind`, for `resource.ToGVR`.
    fn resource_of_kind(&self, _api_version: &str, _kind: &str) -> Result<Str, HostError> {
        unavailable("the cluster")
    }

    fn http(&self, _call: HttpCall<'_>) -> Result<HttpReply, HostError> {
        unavailable("the network")
    }

    /// `projection` is empty for the whole entry.
    fn global_context(&self, _name: &str, _projection: &str) -> Result<Value, HostError> {
        unavailable("the global context")
    }

    /// For `image.GetMetadata`.
    fn image_metadata(&self, _image: &str) -> Result<Value, HostError> {
        unavailable("the image registry")
    }

    /// For `generator.Apply`. `namespace` is empty with [`crate::Libraries::NAMESPACED_GENERATOR`].
    fn generate(&self, _namespace: &str, _objects: Vec<Value>) -> Result<(), HostError> {
        unavailable("generation")
    }

    /// What `authorizer.requestResource` starts from: the group, resource, subresource, namespace
    /// and name of the request.
    fn request_resource(&self) -> AccessCheck<'_> {
        AccessCheck::default()
    }

    /// An error becomes a decision that is `errored()` and not `allowed()`, as in Kubernetes.
    fn authorize(&self, _check: AccessCheck<'_>) -> Result<AccessDecision, HostError> {
        unavailable("the authorizer")
    }

    /// Runs a function that [`crate::Env::declare_function`] declared. An error's text is the
    /// expression's error, with no prefix.
    fn call(&self, function: &str, _arguments: &[Value]) -> Result<Value, HostError> {
        unavailable(function)
    }
}
