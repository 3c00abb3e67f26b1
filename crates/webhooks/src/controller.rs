//! Decides when the webhook configurations are written again.

use std::sync::Arc;
use std::time::Duration;

use kanon_certificates::Bundle;
use kanon_client::{Change, Collection, Mirror, webhook_label};
use kanon_cluster::config::Config;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_runtime::backoff;
use kanon_telemetry::metrics::{self, Reconciled};
use kanon_value::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::configuration::ClientConfig;
use crate::refusals::Refusals;
use crate::registrar::{Attempt, Registrar};
use crate::store::Store;
use crate::{Registration, paths};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Several secrets are served at a time if they are replaced more often than this.
const SHORTEST_PATH_LIFETIME: Duration = Duration::from_secs(1);
const TIME_TO_LIST_PODS: Duration = Duration::from_secs(10);
/// Between passes: it batches a burst of changes, and lets the API servers see a write before the
/// policies that it covers are called ready.
const PAUSE: Duration = Duration::from_millis(100);

/// What the stored configurations were last found to hold.
#[derive(Default)]
pub struct Progress {
    pub snapshot: watch::Sender<Option<Arc<Snapshot>>>,
    pub bundle: watch::Sender<Bundle>,
}

/// Maintains `role`'s configurations, for ever: a job for its leader.
pub async fn register(
    cluster: &Cluster,
    registration: &Registration,
    role: Role,
    mut bundles: watch::Receiver<Bundle>,
    progress: &Progress,
) {
    let (sender, mut changes) = mpsc::unbounded_channel();
    let label = webhook_label(registration.is_shadow);
    let store =
        Store::start(cluster.lookups.client(), label, role == Role::Admission, &sender).await;
    let mut controller = Controller {
        registrar: Registrar { cluster, registration, role, store, refusals: Refusals::default() },
        foreign_replicas: watch_foreign_replicas(cluster, registration, &sender).await,
        progress,
        secret: String::new(),
        secret_ends: Instant::now(),
        failures: 0,
        reverts: 0,
    };
    let mut snapshots = cluster.snapshots();
    let mut configs = cluster.configs();
    let mut catalogs = cluster.discovery.changes();
    let mut namespaces = cluster.namespaces.changes();
    loop {
        while changes.try_recv().is_ok() {}
        let snapshot = snapshots.borrow_and_update().clone();
        let config = configs.borrow_and_update().clone();
        let bundle = bundles.borrow_and_update().clone();
        if let Some(pause) = controller.reconcile(&snapshot, &config, bundle).await {
            sleep(pause).await;
            continue;
        }
        let own_namespace = async {
            while namespaces.recv().await.is_some_and(|it| it.name.name != registration.namespace) {
            }
        };
        tokio::select! {
            _ = snapshots.wait_for(|new| role == Role::Admission && !Arc::ptr_eq(&new.set, &snapshot.set)) => {}
            _ = configs.changed() => {}
            _ = catalogs.changed() => {}
            _ = bundles.changed() => {}
            _ = changes.recv() => {}
            () = own_namespace => {}
            () = sleep_until(controller.secret_ends) => {}
        }
    }
}

struct Controller<'a> {
    registrar: Registrar<'a>,
    foreign_replicas: Option<Mirror>,
    progress: &'a Progress,
    /// What the webhooks' paths start with.
    secret: String,
    secret_ends: Instant,
    /// How many attempts in a row have failed.
    failures: u32,
    /// How many attempts in a row have undone somebody else's edit.
    reverts: u32,
}

impl Controller<'_> {
    /// Gives the pause before the next attempt, or `None` to wait for a change.
    async fn reconcile(
        &mut self,
        snapshot: &Arc<Snapshot>,
        config: &Config,
        bundle: Bundle,
    ) -> Option<Duration> {
        if self.secret_ends <= Instant::now() {
            let Ok(secret) = paths::new_secret() else {
                tracing::error!("the system gives no random numbers for the webhooks' paths");
                return Some(LONGEST_PAUSE);
            };
            let lifetime = self.registrar.registration.path_lifetime.max(SHORTEST_PATH_LIFETIME);
            self.secret = secret;
            self.secret_ends = Instant::now() + lifetime;
        }
        let ca_bundle = &bundle.encoded()?;
        let is_alone =
            self.foreign_replicas.iter().flat_map(Mirror::all).all(|runs| runs != true.into());
        let client_config =
            ClientConfig { ca_bundle, secret: if is_alone { &self.secret } else { "" } };
        let Attempt { result, are_callable } =
            self.registrar.reconcile(snapshot, config, client_config).await;
        let outcome = if result.is_ok() { Reconciled::Done } else { Reconciled::Requeued };
        metrics::reconciled("webhook-controller", outcome);
        if are_callable {
            self.progress.bundle.send_replace(bundle);
        }
        if let Err(error) = result {
            self.failures = self.failures.saturating_add(1);
            if !error.is_race() || self.failures > 2 {
                tracing::error!(%error, "cannot write the webhook configurations; will retry");
            }
            return Some(backoff::pause(self.failures, LONGEST_PAUSE));
        }
        self.failures = 0;
        sleep(PAUSE).await;
        self.progress.snapshot.send_replace(Some(self.registrar.refusals.covered(snapshot)));
        // Whoever keeps editing the configurations is answered more and more slowly.
        let has_undone = std::mem::take(&mut self.registrar.store.has_undone);
        self.reverts = if has_undone { self.reverts.saturating_add(1) } else { 0 };
        has_undone.then(|| backoff::pause(self.reverts, LONGEST_PAUSE))
    }
}

/// Whether each Pod of `--foreignReplicas` runs. Kyverno, which the Service also reaches during a
/// move from it or back, serves only its own paths.
async fn watch_foreign_replicas(
    cluster: &Cluster,
    registration: &Registration,
    changes: &mpsc::UnboundedSender<Change>,
) -> Option<Mirror> {
    let selector = registration.foreign_replicas.as_ref()?;
    let pods =
        Collection::new("v1", "pods").in_namespace(&cluster.settings.namespace).labelled(selector);
    let runs =
        |pod: Value| (!matches!(pod.str_at(&["status", "phase"]), "Succeeded" | "Failed")).into();
    let mirror = Mirror::start_trimmed(cluster.lookups.client(), pods, runs);
    mirror.send_changes_to(changes.clone());
    if timeout(TIME_TO_LIST_PODS, mirror.synced()).await.is_err() {
        tracing::warn!("cannot list the Pods of --foreignReplicas; going on as if there were none");
    }
    Some(mirror)
}
