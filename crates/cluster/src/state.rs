//! What every role shares.

use std::sync::Arc;
use std::time::Duration;

use futures::TryFutureExt;
use kanon_client::{ApiError, Client, Collection, Discovery, Mirror, Quota};
use kanon_engine::{Environment, ExceptionScope};
use kanon_runtime::share::Shares;
use kanon_runtime::{backoff, tasks};
use kanon_value::{Str, Value};
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::cost::SlowNamespaces;
use crate::environment::{ClusterEnvironment, Lookups};
use crate::observer::Observers;
use crate::outbound::HttpClient;
use crate::policies::{Snapshot, Sources};
use crate::settings::{ClusterSettings, Role};
use crate::supervision::{Capacity, Supervision};

/// One process's view of the cluster. It exists only once that view is complete.
pub struct Cluster {
    pub settings: ClusterSettings,
    /// For the controllers: `--clientRateLimitQPS` applies to it.
    pub client: Client,
    pub discovery: Arc<Discovery>,
    pub lookups: Lookups,
    /// Every Namespace, under the namespace `""`.
    pub namespaces: Mirror,
    pub observers: Observers,

    /// The bytes of the memory budget for objects, by the namespace of the objects that take them.
    pub objects: Shares,
    pub capacity: Capacity,
    pub slow_namespaces: SlowNamespaces,
    /// Cancelled when the roles must stop: after the webhook servers have answered their last request.
    pub shutdown: CancellationToken,
    /// Unique to this process.
    pub identity: String,
    snapshots: watch::Sender<Arc<Snapshot>>,
    configs: watch::Sender<Arc<Config>>,
}

impl Cluster {
    /// Waits, however long the API server takes, for the settings, namespaces and policies, and then
    /// keeps them current.
    pub async fn sync(settings: ClusterSettings, client: Client, http: HttpClient) -> Arc<Self> {
        let config_maps = Collection::new("v1", "configmaps");
        let config_map = Mirror::start(
            &client,
            config_maps.clone().in_namespace(&settings.namespace).named(&settings.config_map),
        );
        let namespaces = Mirror::start(&client, Collection::new("v1", "namespaces"));
        let cached = config_maps.labelled("cache.kyverno.io/enabled");
        let memory = settings.memory;
        // A ConfigMap that does not fit is read from the API server each time.
        let quota = Arc::new(Quota {
            bytes: Shares::new(memory.config_maps, memory.config_maps / 4),
            is_exempt: Box::new(|_| false),
            stand_in: |_| None,
        });
        let cached = settings
            .enable_config_map_caching
            .then(|| Mirror::start_within(&client, cached, |it| it, Some(quota)));
        let discovery = Arc::new(Discovery::new(client.clone()));
        let mut failures = 0u32;
        while let Err(error) = client.check_ready().and_then(|()| discovery.refresh()).await {
            failures = failures.saturating_add(1);
            tracing::warn!(%error, "cannot list the served resources");
            tokio::time::sleep(backoff::pause(failures, Duration::from_secs(5))).await;
        }
        let mut sources = Sources::watch(&client, &settings, &discovery.catalog()).await;
        tokio::join!(config_map.synced(), namespaces.synced());
        let cluster = Arc::new(Self {
            objects: Shares::new(memory.objects, memory.objects / 4),
            capacity: Capacity::new(kanon_runtime::threads(), &memory),
            slow_namespaces: SlowNamespaces::new(),
            client: client.throttled(settings.rate_limit.per_second, settings.rate_limit.burst),
            lookups: Lookups::new(client, discovery.clone(), http, cached)
                .with_registries(&settings.registries, &settings.namespace),
            discovery,
            namespaces,
            observers: Observers::default(),
            shutdown: CancellationToken::new(),
            identity: format!("{}_{:08x}", settings.pod_name, fastrand::u32(..)),
            snapshots: watch::Sender::new(Arc::new(sources.compile(Arc::default()).await)),
            configs: watch::Sender::new(Arc::new(Config::read(
                &Value::Null,
                settings.engine.clone(),
            ))),
            settings,
        });
        let mut changes = config_map.changes();
        cluster.read_config(&config_map);
        let follower = cluster.clone();
        tasks::spawn("policies and settings", async move {
            let follow_settings = async {
                while changes.recv().await.is_some() {
                    follower.read_config(&config_map);
                }
            };
            tokio::join!(
                sources.follow(
                    &follower.settings,
                    follower.discovery.changes(),
                    &follower.snapshots
                ),
                follower.discovery.follow(discovery_interval(&follower.settings)),
                follow_settings
            );
        });
        cluster
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Notified of every change, a status too: compare `set` with `Arc::ptr_eq` to ignore those.
    pub fn snapshots(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.subscribe()
    }

    pub fn config(&self) -> Arc<Config> {
        self.configs.borrow().clone()
    }

    pub fn configs(&self) -> watch::Receiver<Arc<Config>> {
        self.configs.subscribe()
    }

    /// Puts `scope` in place of the one that this process's flags gave.
    pub fn set_exception_scope(&self, scope: &ExceptionScope) {
        self.update_config(|config| config.engine.exceptions = scope.clone());
    }

    fn read_config(&self, config_map: &Mirror) {
        let ClusterSettings { namespace, config_map: name, .. } = &self.settings;
        let stored =
            config_map.get(namespace, name).or_else(|| name.is_empty().then(Value::default));
        let Some(stored) = stored else {
            if self.config().is_complete {
                tracing::warn!(name, "the settings ConfigMap is gone; keeping its last settings");
            } else {
                tracing::warn!(name, "the settings ConfigMap does not exist; using the defaults");
            }
            return;
        };
        self.update_config(|config| {
            let exceptions = config.engine.exceptions.clone();
            let engine = kanon_engine::Settings { exceptions, ..self.settings.engine.clone() };
            *config = Config::read(stored.at(&["data"]), engine);
            config.is_complete = true;
        });
    }

    fn update_config(&self, update: impl FnOnce(&mut Config)) {
        self.configs.send_if_modified(|current| {
            let mut config = Config::clone(current);
            update(&mut config);
            let changed = config != **current;
            if changed {
                *current = Arc::new(config);
            }
            changed
        });
    }

    /// The Namespace, also if it is newer than the watch; null for `""` and for one that does not exist.
    pub async fn namespace(&self, name: &str) -> Result<Value, ApiError> {
        match self.namespaces.get("", name) {
            Some(namespace) => Ok(namespace),
            None if name.is_empty() => Ok(Value::Null),
            None => Ok(self
                .lookups
                .client()
                .find(&Collection::new("v1", "namespaces"), name)
                .await?
                .unwrap_or_default()),
        }
    }

    /// Runs an evaluation that needs no lookup on this thread. `None` if it turns out to be too much
    /// for that, or those of its `namespace` were of late.
    pub fn evaluate_at_once<T>(
        &self,
        namespace: &str,
        evaluate: impl FnOnce(&dyn Environment) -> T,
    ) -> Option<T> {
        if self.slow_namespaces.contains(namespace) {
            return None;
        }
        let environment = self.lookups.without_blocking();
        let done = self.slow_namespaces.timed(namespace, || evaluate(&environment));
        environment.take_interruption().is_none().then_some(done)
    }

    /// Runs an evaluation on a blocking thread, within the share of `namespace`: that of the object,
    /// or of a namespaced policy. It stops after `patience`, or when this future is dropped.
    pub async fn evaluate<T: Send + 'static>(
        self: &Arc<Self>,
        namespace: impl Into<Str>,
        patience: Duration,
        evaluate: impl FnOnce(&ClusterEnvironment<'_>) -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let (cluster, namespace) = (self.clone(), namespace.into());
        // Lookups wait on tokio's clock, which tests move.
        let deadline = (Instant::now() + patience).into_std();
        let span = tracing::Span::current();
        let caller = CancellationToken::new();
        let _cancels = caller.clone().drop_guard();
        tasks::blocking_isolated(move || {
            let supervision = Supervision::new(
                &cluster.capacity,
                cluster.snapshots(),
                namespace,
                caller,
                deadline,
            );
            span.in_scope(|| evaluate(&cluster.lookups.until(deadline).supervised(supervision)))
        })
        .await
    }
}

/// The API server holds back the first objects of a new CRD for two seconds. Where admission could
/// not register for their kind ahead, it must have done so by then.
fn discovery_interval(settings: &ClusterSettings) -> Duration {
    Duration::from_secs(if settings.has(Role::Admission) { 1 } else { 5 })
}
