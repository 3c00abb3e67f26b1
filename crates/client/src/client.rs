use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderName, HeaderValue, Method, Response, StatusCode};
use http_body_util::BodyExt;
use kanon_api::meta::DeletionPropagation;
use kanon_runtime::{backoff, with_causes};
use kanon_value::{Str, Value, json, value};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::collection::encoded;
use crate::transport::{self, NewConnection};
use crate::{Allowance, ApiError, Collection, Identity, Unparsed, unparsed};

/// Longer than the 30 seconds that admission webhooks may add to a write.
const CALL_TIMEOUT: Duration = Duration::from_secs(45);
const THROTTLED_ATTEMPTS: u32 = 8;
const LONGEST_THROTTLE_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
pub(crate) const MAX_ANSWER_BYTES: usize = 64 << 20;
const MAX_STATUS_BYTES: usize = 4 << 20;
const USUAL_BODY_BYTES: usize = 8 << 10;
pub(crate) const JSON: &str = "application/json";
pub(crate) const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Debug, thiserror::Error)]
#[error("cannot connect to the cluster: {0}")]
pub struct ConnectError(pub String);

#[derive(Clone, Copy, Debug)]
pub enum Patch<'a> {
    Merge(&'a Value),
    /// Server-side apply, taking over the fields that other managers hold.
    Apply {
        object: &'a Value,
        manager: &'a str,
    },
}

/// One HTTP request to the API server.
pub(crate) struct Call<'a> {
    pub method: Method,
    pub path: &'a str,
    pub headers: &'a [(HeaderName, &'a str)],
    pub body: Bytes,
}

impl<'a> Call<'a> {
    pub fn get(path: &'a str, headers: &'a [(HeaderName, &'a str)]) -> Self {
        Self { method: Method::GET, path, headers, body: Bytes::new() }
    }
}

fn as_json(body: &Value) -> Bytes {
    let mut json = Vec::with_capacity(USUAL_BODY_BYTES);
    json::write(body, &mut json);
    json.into()
}

/// An error, with the `Status` that the API server sent for it, if any.
pub(crate) struct Refusal {
    pub error: ApiError,
    pub status: Value,
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self { error, status: Value::Null }
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// Spaces calls `interval` apart, once a burst is used up.
struct Throttle {
    interval: Duration,
    burst: Duration,
    paid_until: Mutex<Instant>,
}

impl Throttle {
    async fn wait(&self) {
        let paid_until = {
            let mut paid_until = self.paid_until.lock();
            *paid_until = Instant::now().max(*paid_until) + self.interval;
            *paid_until
        };
        if let Some(turn) = paid_until.checked_sub(self.burst) {
            sleep_until(turn).await;
        }
    }
}

type CallObserver = Box<dyn Fn(&'static str, &Collection) + Send + Sync>;

/// A connection to an API server. Clones share it. A call that is answered with 429 is repeated.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    throttle: Option<Arc<Throttle>>,
    on_call: Arc<OnceLock<CallObserver>>,
    is_pooled: bool,
    server: Str,
}

impl From<kube::Client> for Client {
    fn from(kube: kube::Client) -> Self {
        Self {
            kube,
            throttle: None,
            on_call: Arc::default(),
            is_pooled: true,
            server: Str::default(),
        }
    }
}

impl Client {
    /// Without a path: `$KUBECONFIG`, then `~/.kube/config`, then the Pod's service account.
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> Result<Self, ConnectError> {
        let failed = |error: &dyn std::error::Error| ConnectError(with_causes(error));
        let options = KubeConfigOptions {
            context: context.map(str::to_owned),
            ..KubeConfigOptions::default()
        };
        let config = match (kubeconfig, context) {
            (Some(path), _) => {
                let file = Kubeconfig::read_from(path).map_err(|error| failed(&error))?;
                kube::Config::from_custom_kubeconfig(file, &options)
                    .await
                    .map_err(|error| failed(&error))?
            }
            (None, Some(_)) => {
                kube::Config::from_kubeconfig(&options).await.map_err(|error| failed(&error))?
            }
            (None, None) => kube::Config::infer().await.map_err(|error| failed(&error))?,
        };
        Self::new(config)
    }

    pub fn new(mut config: kube::Config) -> Result<Self, ConnectError> {
        config.headers.push((
            USER_AGENT,
            HeaderValue::from_static(concat!("kanon/", env!("CARGO_PKG_VERSION"))),
        ));
        let server = config.cluster_url.authority().map_or("", |it| it.as_str()).into();
        let kube = transport::connect(config).map_err(|error| ConnectError(with_causes(&error)))?;
        Ok(Self { server, ..kube.into() })
    }

    /// The API server's host and port.
    pub fn server(&self) -> &str {
        &self.server
    }

    /// A client that opens a connection for each call, for when the pooled ones may be dead.
    pub fn unpooled(&self) -> Self {
        Self { is_pooled: false, ..self.clone() }
    }

    /// From now on tells `observer` of each call by this client and its clones, with a verb such as
    /// `Get` or `Watch`. Only the first observer counts.
    pub fn observe(&self, observer: impl Fn(&'static str, &Collection) + Send + Sync + 'static) {
        self.on_call.get_or_init(|| Box::new(observer));
    }

    /// A client that, with its clones, makes at most `per_second` calls after a `burst`.
    pub fn throttled(&self, per_second: f64, burst: u32) -> Self {
        let throttle = Duration::try_from_secs_f64(per_second.recip()).ok().map(|interval| {
            let interval = interval.min(Duration::from_secs(60));
            let burst = interval.saturating_mul(burst.max(1));
            Arc::new(Throttle { interval, burst, paid_until: Mutex::new(Instant::now()) })
        });
        Self { throttle, ..self.clone() }
    }

    /// The namespace of the kubeconfig's context, or of the Pod.
    pub fn default_namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    pub async fn get(&self, collection: &Collection, name: &str) -> Result<Value, ApiError> {
        self.get_within(collection, name, &usize::MAX).await
    }

    pub async fn get_within(
        &self,
        collection: &Collection,
        name: &str,
        allowance: &impl Allowance,
    ) -> Result<Value, ApiError> {
        let path = &object_path(collection, name)?;
        self.count("Get", collection);
        let call = Call::get(path, &[]);
        Ok(trimmed(collection, self.parsed(&call, allowance).await?))
    }

    /// Like [`Self::find`], for an object that may be large.
    pub async fn find_unparsed(
        &self,
        collection: &Collection,
        name: &str,
    ) -> Result<Option<Unparsed>, ApiError> {
        let path = &object_path(collection, name)?;
        self.count("Get", collection);
        let unparsed =
            |json: &[u8]| Unparsed::new(json, Default::default(), collection.managed_fields);
        match self.fetch(&Call::get(path, &[])).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            answer => Ok(Some(unparsed(answer?.body()))),
        }
    }

    /// Like [`Self::get`], with `None` for an object that does not exist. It is an error if the
    /// resource is not served.
    pub async fn find(
        &self,
        collection: &Collection,
        name: &str,
    ) -> Result<Option<Value>, ApiError> {
        match self.get(collection, name).await {
            Err(ApiError::NotFound(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn create(&self, collection: &Collection, object: &Value) -> Result<Value, ApiError> {
        let (path, headers) = (&collection.path(), &[(CONTENT_TYPE, JSON)]);
        self.on_object(
            "Create",
            collection,
            Call { method: Method::POST, path, headers, body: as_json(object) },
        )
        .await
    }

    /// Checks that `object` could be created.
    pub async fn create_dry_run(
        &self,
        collection: &Collection,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let (path, headers) =
            (&format!("{}?dryRun=All", collection.path()), &[(CONTENT_TYPE, JSON)]);
        self.on_object(
            "Create",
            collection,
            Call { method: Method::POST, path, headers, body: as_json(object) },
        )
        .await
    }

    /// Fails with `Conflict` if `object` has a `resourceVersion` that is no longer current.
    pub async fn replace(
        &self,
        collection: &Collection,
        object: &Value,
    ) -> Result<Value, ApiError> {
        let path = &object_path(collection, object.str_at(&["metadata", "name"]))?;
        let headers = &[(CONTENT_TYPE, JSON)];
        self.on_object(
            "Update",
            collection,
            Call { method: Method::PUT, path, headers, body: as_json(object) },
        )
        .await
    }

    /// Like [`Self::create`], for a caller that does not read what was stored.
    pub async fn create_unread(
        &self,
        collection: &Collection,
        object: Value,
    ) -> Result<Identity, ApiError> {
        self.count("Create", collection);
        self.write_unread(Method::POST, &collection.path(), object).await
    }

    /// Like [`Self::replace`], for a caller that does not read what was stored.
    pub async fn replace_unread(
        &self,
        collection: &Collection,
        object: Value,
    ) -> Result<Identity, ApiError> {
        let path = &object_path(collection, object.str_at(&["metadata", "name"]))?;
        self.count("Update", collection);
        self.write_unread(Method::PUT, path, object).await
    }

    async fn write_unread(
        &self,
        method: Method,
        path: &str,
        object: Value,
    ) -> Result<Identity, ApiError> {
        let (headers, body) = (&[(ACCEPT, METADATA), (CONTENT_TYPE, JSON)], as_json(&object));
        drop(object);
        let answer = self.fetch(&Call { method, path, headers, body }).await?;
        unparsed::metadata(answer.body())
    }

    pub async fn patch(
        &self,
        collection: &Collection,
        name: &str,
        patch: Patch<'_>,
    ) -> Result<Value, ApiError> {
        let path = object_path(collection, name)?;
        let (path, format, body) = match patch {
            Patch::Merge(body) => (path, "application/merge-patch+json", body),
            Patch::Apply { object, manager } => (
                format!("{path}?force=true&fieldManager={}", encoded(manager)),
                "application/apply-patch+yaml",
                object,
            ),
        };
        let call = Call {
            method: Method::PATCH,
            path: &path,
            headers: &[(CONTENT_TYPE, format)],
            body: as_json(body),
        };
        self.on_object("Patch", collection, call).await
    }

    /// Deletes the object only if it still has `uid`. It is `false` if that object was already gone.
    pub async fn delete(
        &self,
        collection: &Collection,
        name: &str,
        uid: &str,
        propagation: Option<DeletionPropagation>,
    ) -> Result<bool, ApiError> {
        match self.delete_with(collection, name, value!({"uid": uid}), propagation).await {
            Err(ApiError::Conflict(_)) => Ok(false),
            other => other,
        }
    }

    /// Like [`Self::delete`], but fails with `Conflict` if `object` changed since it was read.
    pub async fn delete_unchanged(
        &self,
        collection: &Collection,
        object: &Value,
    ) -> Result<bool, ApiError> {
        let [namespace, name, uid, resource_version] =
            ["namespace", "name", "uid", "resourceVersion"]
                .map(|key| object.str_at(&["metadata", key]).into());
        let version = Identity { namespace, name, uid, resource_version };
        self.delete_version(collection, &version, None).await
    }

    /// Like [`Self::delete`], but fails with `Conflict` unless the object is still this `version`.
    pub async fn delete_version(
        &self,
        collection: &Collection,
        version: &Identity,
        propagation: Option<DeletionPropagation>,
    ) -> Result<bool, ApiError> {
        let preconditions =
            value!({"uid": version.uid, "resourceVersion": version.resource_version});
        self.delete_with(collection, &version.name, preconditions, propagation).await
    }

    async fn delete_with(
        &self,
        collection: &Collection,
        name: &str,
        preconditions: Value,
        propagation: Option<DeletionPropagation>,
    ) -> Result<bool, ApiError> {
        let mut options =
            value!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": preconditions});
        if let Some(propagation) = propagation {
            options.set_at(&["propagationPolicy"], propagation.as_str());
        }
        let (path, headers) = (&object_path(collection, name)?, &[(CONTENT_TYPE, JSON)]);
        let call = Call { method: Method::DELETE, path, headers, body: as_json(&options) };
        self.count("Delete", collection);
        match self.fetch(&call).await {
            Ok(_) => Ok(true),
            Err(ApiError::NotFound(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// GETs any path, which may have a query; with a `body`, POSTs to it.
    pub async fn call(&self, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        self.call_within(path, body, &usize::MAX).await
    }

    pub async fn call_within(
        &self,
        path: &str,
        body: Option<&Value>,
        allowance: &impl Allowance,
    ) -> Result<Value, ApiError> {
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let headers = &[(ACCEPT, "application/json, */*"), (CONTENT_TYPE, JSON)];
        let body = body.map(as_json).unwrap_or_default();
        self.parsed(&Call { method, path, headers, body }, allowance).await
    }

    async fn parsed(&self, call: &Call<'_>, allowance: &impl Allowance) -> Result<Value, ApiError> {
        let body = self.open(call).await?.into_body();
        let json = read_all(body, MAX_ANSWER_BYTES, allowance).await?;
        allowance.reserve(json::weight(&json)).await?;
        parse(&json)
    }

    /// Fails while the API server is starting, when it may not yet list all that it serves.
    pub async fn check_ready(&self) -> Result<(), ApiError> {
        match self.fetch(&Call::get("/readyz", &[])).await {
            Ok(_) | Err(ApiError::Forbidden(_) | ApiError::NotServed(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn on_object(
        &self,
        verb: &'static str,
        collection: &Collection,
        call: Call<'_>,
    ) -> Result<Value, ApiError> {
        self.count(verb, collection);
        parse(self.fetch(&call).await?.body()).map(|object| trimmed(collection, object))
    }

    pub(crate) fn count(&self, verb: &'static str, collection: &Collection) {
        if let Some(observer) = self.on_call.get() {
            observer(verb, collection);
        }
    }

    /// The whole answer, if it is a success or "not modified".
    pub(crate) async fn fetch(&self, call: &Call<'_>) -> Result<Response<Bytes>, ApiError> {
        let (head, body) = self.open(call).await?.into_parts();
        Ok(Response::from_parts(head, read_all(body, MAX_ANSWER_BYTES, &usize::MAX).await?))
    }

    /// The answer with its body unread, if it is a success or "not modified".
    pub(crate) async fn open(&self, call: &Call<'_>) -> Result<Response<Body>, Refusal> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let response = self.send(call).await?;
            match response.status() {
                status if status.is_success() || status == StatusCode::NOT_MODIFIED => {
                    return Ok(response);
                }
                StatusCode::TOO_MANY_REQUESTS if attempt < THROTTLED_ATTEMPTS => {
                    let asked = response
                        .headers()
                        .get(RETRY_AFTER)
                        .and_then(|text| text.to_str().ok()?.parse().ok());
                    let asked = Duration::from_secs(asked.unwrap_or(0)).min(LONGEST_RETRY_AFTER);
                    sleep(asked.max(backoff::pause(attempt, LONGEST_THROTTLE_PAUSE))).await;
                }
                code => {
                    let body = read_all(response.into_body(), MAX_STATUS_BYTES, &usize::MAX).await;
                    let status = body.and_then(|body| parse(&body)).unwrap_or_default();
                    let error = ApiError::from_status(code.as_u16(), &status);
                    return Err(Refusal { error, status });
                }
            }
        }
    }

    async fn send(&self, call: &Call<'_>) -> Result<Response<Body>, ApiError> {
        // Only a path: a full URL must not take the credentials to another host.
        let path = http::uri::PathAndQuery::try_from(call.path)
            .ok()
            .filter(|_| call.path.starts_with('/'));
        let path = path
            .ok_or_else(|| ApiError::Invalid(format!("{:?} is not a valid API path", call.path)))?;
        let request = http::Request::builder().method(call.method.clone()).uri(path);
        let request = call
            .headers
            .iter()
            .fold(request, |request, (name, value)| request.header(name, *value));
        let request = if self.is_pooled { request } else { request.extension(NewConnection) };
        let request = request
            .body(Body::from(call.body.clone()))
            .map_err(|error| ApiError::Invalid(error.to_string()))?;
        if let Some(throttle) = &self.throttle {
            throttle.wait().await;
        }
        let response =
            timeout(CALL_TIMEOUT, self.kube.send(request)).await.map_err(|_| ApiError::Timeout)?;
        response.map_err(|error| ApiError::Transport(with_causes(&error)))
    }
}

fn object_path(collection: &Collection, name: &str) -> Result<String, ApiError> {
    collection
        .object_path(name)
        .ok_or_else(|| ApiError::Invalid(format!("{name:?} is not a valid resource name")))
}

pub(crate) async fn read_all(
    mut body: Body,
    max_bytes: usize,
    allowance: &impl Allowance,
) -> Result<Bytes, ApiError> {
    let read = async {
        let mut all = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| ApiError::Transport(with_causes(&error)))?;
            let data = frame.into_data().unwrap_or_default();
            if all.len() + data.len() > max_bytes {
                return Err(ApiError::TooLarge(max_bytes));
            }
            allowance.reserve(all.len() + data.len()).await?;
            all.extend_from_slice(&data);
        }
        Ok(all.into())
    };
    timeout(CALL_TIMEOUT, read).await.map_err(|_| ApiError::Timeout)?
}

pub(crate) fn parse(json: &[u8]) -> Result<Value, ApiError> {
    json::parse(json).map_err(|error| ApiError::Unreadable(error.to_string()))
}

fn trimmed(collection: &Collection, mut object: Value) -> Value {
    if !collection.managed_fields {
        object.remove_at(&["metadata", "managedFields"]);
    }
    object
}
