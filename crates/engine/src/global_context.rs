//! What a GlobalContextEntry loads, and its projections. The caller does the loading.

use kanon_api::classic;
use kanon_api::global_context::GlobalContextEntrySpec;
use kanon_jmespath::{Expression, Host};
use kanon_value::{Map, Str, Value};

use crate::{GroupVersionKind, HttpRequest, HttpResponse, Method};

/// Where an entry's data comes from.
#[derive(Clone, Debug)]
pub enum DataSource {
    /// Every object of a resource, in one namespace or if that is empty in all.
    Resource {
        api_version: String,
        plural: Str,
        namespace: Str,
    },
    Call(Call),
}

#[derive(Clone, Debug)]
pub enum Call {
    /// A POST if it has a body.
    ApiServer {
        path: String,
        body: Option<Value>,
    },
    Service(HttpRequest),
}

#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("it has neither kubernetesResource nor apiCall")]
    NoSource,
    #[error("HTTP {0}")]
    Status(u16),
    #[error("the response is not JSON: {0}")]
    NotJson(String),
    #[error("projection {0:?} not found")]
    NoProjection(Str),
    #[error("failed to apply projection {name:?}: {cause}")]
    Projection { name: Str, cause: String },
}

impl DataSource {
    pub fn of(spec: &GlobalContextEntrySpec) -> Result<Self, EntryError> {
        if let Some(wanted) = &spec.kubernetes_resource {
            let kind = GroupVersionKind {
                group: wanted.group.clone(),
                version: wanted.version.clone(),
                ..GroupVersionKind::default()
            };
            return Ok(Self::Resource {
                api_version: kind.api_version(),
                plural: wanted.resource.clone(),
                namespace: wanted.namespace.clone(),
            });
        }
        let call = &spec.api_call.as_ref().ok_or(EntryError::NoSource)?.call;
        let data: Map = call.data.iter().map(|it| (it.key.clone(), it.value.clone())).collect();
        let body = (call.method == classic::Method::Post).then(|| Value::from(data));
        Ok(Self::Call(match call.service.as_ref().filter(|_| call.url_path.is_empty()) {
            None => {
                let path = format!("/{}", call.url_path.trim_start_matches('/'));
                Call::ApiServer { path, body }
            }
            Some(service) => Call::Service(HttpRequest {
                method: if body.is_some() { Method::Post } else { Method::Get },
                url: service.url.to_string(),
                headers: service
                    .headers
                    .iter()
                    .map(|it| (it.key.clone(), it.value.clone()))
                    .collect(),
                body,
                ca_bundle: Some(service.ca_bundle.clone()).filter(|bundle| !bundle.is_empty()),
            }),
        }))
    }
}

/// The data in the answer of a [`Call::Service`].
pub fn read_response(response: &HttpResponse) -> Result<Value, EntryError> {
    if !(200..300).contains(&response.status) {
        return Err(EntryError::Status(response.status));
    }
    kanon_value::json::parse(&response.body).map_err(|it| EntryError::NotJson(it.to_string()))
}

/// The projection called `name` of an entry's `data`, or all of it if the name is empty.
pub fn project(
    spec: &GlobalContextEntrySpec,
    name: &str,
    data: &Value,
    host: &dyn Host,
) -> Result<Value, EntryError> {
    if name.is_empty() {
        return Ok(data.clone());
    }
    let projection = spec.projections.iter().find(|it| it.name == name);
    let projection = projection.ok_or_else(|| EntryError::NoProjection(name.into()))?;
    let failed = |cause: String| EntryError::Projection { name: name.into(), cause };
    let expression =
        Expression::parse(&projection.jmes_path).map_err(|it| failed(it.to_string()))?;
    expression.search(data, host).map_err(|it| failed(it.to_string()))
}
