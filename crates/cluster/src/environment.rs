//! The engine's [`Environment`], on a real cluster.

use std::cell::Cell;
use std::net::IpAddr;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kanon_api::meta::LabelSelector;
use kanon_client::{Allowance, ApiError, Client, Collection, ConnectError, Discovery, Mirror};
use kanon_engine::images::ImageService;
use kanon_engine::{
    ApiResource, Environment, HttpRequest, HttpResponse, Interruption, LookupError, Method, Policy,
    ResourceName, ResourceQuery,
};
use kanon_telemetry::lookup_span;
use kanon_value::Value;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::runtime::{Handle, Runtime};

use crate::outbound::{self, HttpClient};
use crate::registry::{Registries, RegistrySettings, Session};
use crate::supervision::{FREE_BYTES, Supervision};

/// How long an evaluation may keep a thread that also serves connections.
const ASYNC_THREAD_TIME: Duration = Duration::from_millis(10);

/// The memory that an answer may take where no container's limit sets less.
const MAX_ANSWER_WEIGHT: usize = 256 << 20;
/// What a substituted variable may put in a path, but a URL may not hold.
const NOT_IN_URLS: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`').add(b'#');

/// The data of the GlobalContextEntries.
pub trait GlobalContext: Send + Sync {
    /// See [`Environment::global_context`]. It may block until `deadline`.
    fn get(&self, name: &str, projection: &str, deadline: Instant) -> Result<Value, LookupError>;
}

/// Everything that policies may look up. Evaluations share it, each with its own deadline.
pub struct Lookups {
    client: Client,
    discovery: Arc<Discovery>,
    http: Arc<HttpClient>,
    /// The command line has its own.
    registries: Option<Registries>,
    /// The ConfigMaps that are labelled for caching.
    config_maps: Option<Mirror>,
    runtime: Handle,
    pub global_context: OnceLock<Arc<dyn GlobalContext>>,
}

impl Lookups {
    pub fn new(
        client: Client,
        discovery: Arc<Discovery>,
        http: HttpClient,
        config_maps: Option<Mirror>,
    ) -> Self {
        Self {
            client,
            discovery,
            http: Arc::new(http),
            registries: None,
            config_maps,
            runtime: Handle::current(),
            global_context: OnceLock::new(),
        }
    }

    pub fn with_registries(self, settings: &RegistrySettings, namespace: &str) -> Self {
        let registries =
            Registries::in_cluster(settings, namespace, self.client.clone(), self.http.clone());
        Self { registries: Some(registries), ..self }
    }

    /// Never throttled, since a request or a lease may be waiting.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    pub fn http(&self) -> &HttpClient {
        &self.http
    }

    /// An environment whose lookups block, so it is not for an async thread.
    pub fn until(&self, deadline: Instant) -> ClusterEnvironment<'_> {
        let images = self.registries.as_ref().map(|registries| registries.until(deadline));
        ClusterEnvironment { deadline: Some(deadline), images, ..self.without_blocking() }
    }

    /// An environment for any thread, for policies that need no lookups: one would fail. It
    /// interrupts an evaluation that takes long or holds much, which then needs a thread of its own.
    pub fn without_blocking(&self) -> ClusterEnvironment<'_> {
        ClusterEnvironment {
            lookups: self,
            deadline: None,
            images: None,
            supervision: None,
            began: Instant::now(),
            interruption: Cell::new(None),
            held: Cell::new(0),
            now: Timestamp::now(),
        }
    }
}

pub struct ClusterEnvironment<'a> {
    lookups: &'a Lookups,
    deadline: Option<Instant>,
    images: Option<Session>,
    supervision: Option<Supervision<'a>>,
    began: Instant,
    interruption: Cell<Option<Interruption>>,
    /// The bytes that the engine last said it holds.
    held: Cell<usize>,
    now: Timestamp,
}

impl<'a> ClusterEnvironment<'a> {
    pub fn supervised(self, supervision: Supervision<'a>) -> Self {
        Self { supervision: Some(supervision), ..self }
    }

    /// Why the engine was last told to stop, since this was last asked.
    pub fn take_interruption(&self) -> Option<Interruption> {
        self.interruption.take()
    }

    fn deadline(&self) -> Result<Instant, LookupError> {
        self.deadline.ok_or_else(|| {
            LookupError::Failed("the policy was compiled as needing no lookups".into())
        })
    }

    pub fn wait<T, E: Into<LookupError>>(
        &self,
        name: &'static str,
        lookup: impl Future<Output = Result<T, E>>,
    ) -> Result<T, LookupError> {
        let (deadline, _span) = (self.deadline()?.into(), lookup_span(name).entered());
        let outcome = match &self.supervision {
            Some(supervision) => supervision.wait(lookup).ok(),
            None => {
                let timely = async { tokio::time::timeout_at(deadline, lookup).await };
                self.lookups.runtime.block_on(timely).ok()
            }
        };
        let late = || LookupError::Failed("the lookup did not finish before the deadline".into());
        outcome.ok_or_else(late)?.map_err(Into::into)
    }
}

/// An answer counts towards the evaluation's memory while it is read, before the engine sees it.
impl Allowance for ClusterEnvironment<'_> {
    async fn reserve(&self, bytes: usize) -> Result<(), ApiError> {
        let (bytes, supervision) = (bytes.saturating_add(self.held.get()), &self.supervision);
        supervision.as_ref().map_or(MAX_ANSWER_WEIGHT, Supervision::limit).reserve(bytes).await?;
        if let Some(growth) = supervision.as_ref().and_then(|it| it.growth(bytes)) {
            growth.await;
        }
        Ok(())
    }
}

impl Environment for ClusterEnvironment<'_> {
    fn now(&self) -> Timestamp {
        self.now
    }

    /// Policies generate passwords from it, so it must not be predictable from earlier ones.
    fn random_seed(&self) -> u64 {
        let mut seed = [0; 8];
        aws_lc_rs::rand::fill(&mut seed)
            .map_or_else(|_| fastrand::u64(..), |()| u64::from_ne_bytes(seed))
    }

    fn proceed(&self, policy: &Policy, bytes: usize) -> Result<(), Interruption> {
        self.held.set(bytes);
        let outcome = match (&self.supervision, self.deadline) {
            (Some(supervision), _) => supervision.proceed(policy, bytes),
            (None, Some(deadline)) if Instant::now() < deadline => Ok(()),
            (None, None) if bytes <= 8 * FREE_BYTES && self.began.elapsed() < ASYNC_THREAD_TIME => {
                Ok(())
            }
            (None, _) => Err(Interruption::Deadline),
        };
        outcome.inspect_err(|interruption| self.interruption.set(Some(*interruption)))
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        let select = || -> Vec<ApiResource> {
            self.lookups
                .discovery
                .catalog()
                .select(name)
                .into_iter()
                .map(|served| served.resource.clone())
                .collect()
        };
        let known = select();
        if known.is_empty() && self.deadline.is_some() {
            // Its CRD may be newer than the last poll.
            return self.wait("discover", self.lookups.discovery.refresh()).map(|_| select());
        }
        Ok(known)
    }

    fn get(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, LookupError> {
        let is_config_map = resource.plural == "configmaps" && resource.kind.group.is_empty();
        let cache = self.lookups.config_maps.as_ref().filter(|_| is_config_map);
        match cache.and_then(|cache| cache.get(namespace, name)) {
            Some(cached) => Ok(cached),
            None => {
                let objects = collection(resource, namespace);
                self.wait("get", self.lookups.client.get_within(&objects, name, self))
            }
        }
    }

    fn list(&self, query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        let selector = query.selector.map(LabelSelector::to_query).unwrap_or_default();
        let collection = collection(query.resource, query.namespace).labelled(&selector);
        self.wait("list", self.lookups.client.list_within(&collection, self))
    }

    fn call_api(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, LookupError> {
        let path = format!("/{}", utf8_percent_encode(path.trim_start_matches('/'), NOT_IN_URLS));
        let body = (method == Method::Post).then(|| body.cloned().unwrap_or_else(Value::empty_map));
        self.wait("apiCall", self.lookups.client.call_within(&path, body.as_ref(), self))
    }

    fn call_service(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        self.wait("service", self.lookups.http.send_within(request, self))
    }

    fn resolve_host(&self, name: &str) -> Result<Vec<IpAddr>, LookupError> {
        self.wait("resolve", outbound::resolve(name))
    }

    fn images(&self) -> Result<&dyn ImageService, LookupError> {
        self.deadline()?;
        self.supervision.iter().for_each(Supervision::pause);
        Ok(self.images.as_ref().ok_or(LookupError::Offline("the image registry"))?)
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, LookupError> {
        let entries =
            self.lookups.global_context.get().ok_or(LookupError::Offline("the global context"))?;
        entries.get(name, projection, self.deadline()?)
    }
}

fn collection(resource: &ApiResource, namespace: &str) -> Collection {
    Collection::of(resource).in_namespace(namespace).with_managed_fields()
}

/// A cluster for a caller with no async runtime, such as the command line. Any thread may use it.
pub struct Connection {
    pub lookups: Lookups,
    runtime: Runtime,
}

impl Connection {
    /// See [`Client::connect`] for the arguments.
    pub fn open(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        http: HttpClient,
    ) -> Result<Self, ConnectError> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| ConnectError(error.to_string()))?;
        let lookups = runtime.block_on(async {
            let client = Client::connect(kubeconfig, context).await?;
            let discovery = Arc::new(Discovery::new(client.clone()));
            discovery.refresh().await.map_err(|error| ConnectError(error.to_string()))?;
            Ok(Lookups::new(client, discovery, http, None))
        })?;
        Ok(Self { lookups, runtime })
    }

    /// Waits for one of [`Lookups::client`]'s calls.
    pub fn block_on<T>(&self, call: impl Future<Output = T>) -> T {
        self.runtime.block_on(call)
    }
}
