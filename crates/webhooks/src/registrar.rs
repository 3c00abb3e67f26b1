//! Keeps the stored webhook configurations equal to the wanted ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kanon_certificates::Bundle;
use kanon_client::{ApiError, Change, Collection, Mirror, WebhookKind, metadata};
use kanon_cluster::config::Config;
use kanon_cluster::policies::{Key, Snapshot};
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_engine::{FieldError, Policy};
use kanon_runtime::backoff;
use kanon_telemetry::metrics::{self, Reconciled};
use kanon_value::{FieldPath, Value};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::configuration::{Access, Configuration};
use crate::resources::{Listed, Planner};
use crate::store::{Store, with_access};
use crate::{Registration, fixed, owner, paths};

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

/// What the API server would not take of a policy's webhook.
enum Refused {
    /// They use functions that only kanon has, for example.
    Conditions,
    Everything(String),
}

struct Registrar<'a> {
    cluster: &'a Cluster,
    registration: &'a Registration,
    role: Role,
    store: Store,
    refused: BTreeMap<Key, (Arc<Policy>, Refused)>,
}

/// Maintains `role`'s configurations, for ever: a job for its leader.
pub async fn register(
    cluster: &Cluster,
    registration: &Registration,
    role: Role,
    mut bundles: watch::Receiver<Bundle>,
    progress: &Progress,
) {
    let (sender, mut changes) = mpsc::unbounded_channel::<Change>();
    let store = Store::start(cluster.lookups.client(), role == Role::Admission, &sender).await;
    let foreign_replicas = watch_foreign_replicas(cluster, registration, &sender).await;
    let mut registrar = Registrar { cluster, registration, role, store, refused: BTreeMap::new() };
    let (mut snapshots, mut configs, mut catalogs) =
        (cluster.snapshots(), cluster.configs(), cluster.discovery.changes());
    let mut namespaces = cluster.namespaces.changes();
    let (mut secret, mut secret_ends) = (String::new(), Instant::now());
    let (mut failures, mut disputes) = (0u32, 0u32);
    loop {
        while changes.try_recv().is_ok() {}
        let (snapshot, config) =
            (snapshots.borrow_and_update().clone(), configs.borrow_and_update().clone());
        let bundle = bundles.borrow_and_update().clone();
        if secret_ends <= Instant::now() {
            let Ok(new) = paths::new_secret() else {
                tracing::error!("the system gives no random numbers for the webhooks' paths");
                sleep(LONGEST_PAUSE).await;
                continue;
            };
            secret = new;
            secret_ends = Instant::now() + registration.path_lifetime.max(SHORTEST_PATH_LIFETIME);
        }
        if let Some(ca_bundle) = &bundle.encoded() {
            let is_alone =
                foreign_replicas.iter().flat_map(Mirror::all).all(|runs| runs != true.into());
            let access = Access { ca_bundle, secret: if is_alone { &secret } else { "" } };
            let Pass { result, are_callable } =
                registrar.reconcile(&snapshot, &config, access).await;
            let outcome = if result.is_ok() { Reconciled::Done } else { Reconciled::Requeued };
            metrics::reconciled("webhook-controller", outcome);
            if are_callable {
                progress.bundle.send_replace(bundle);
            }
            if let Err(error) = result {
                failures = failures.saturating_add(1);
                if !error.is_race() || failures > 2 {
                    tracing::error!(%error, "cannot write the webhook configurations; will retry");
                }
                sleep(backoff::pause(failures, LONGEST_PAUSE)).await;
                continue;
            }
            failures = 0;
            sleep(PAUSE).await;
            progress.snapshot.send_replace(Some(registrar.covered(&snapshot)));
            // Whoever keeps editing the configurations is answered more and more slowly.
            if std::mem::take(&mut registrar.store.has_undone) {
                disputes = disputes.saturating_add(1);
                sleep(backoff::pause(disputes, LONGEST_PAUSE)).await;
                continue;
            }
            disputes = 0;
        }
        let own_namespace = async {
            while namespaces
                .recv()
                .await
                .is_some_and(|it| it.name.name != cluster.settings.namespace)
            {}
        };
        tokio::select! {
            _ = snapshots.wait_for(|new| role == Role::Admission && !Arc::ptr_eq(&new.set, &snapshot.set)) => {}
            _ = configs.changed() => {}
            _ = catalogs.changed() => {}
            _ = bundles.changed() => {}
            _ = changes.recv() => {}
            () = own_namespace => {}
            () = sleep_until(secret_ends) => {}
        }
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

/// How one attempt to write all configurations went.
struct Pass {
    result: Result<(), ApiError>,
    /// Whether each has the bundle, also if it is otherwise out of date.
    are_callable: bool,
}

impl Registrar<'_> {
    /// Tries every configuration, also after one fails.
    async fn reconcile(
        &mut self,
        snapshot: &Snapshot,
        config: &Config,
        access: Access<'_>,
    ) -> Pass {
        let (cluster, settings) = (self.cluster, &config.webhooks);
        let (registration, mut catalog) = (self.registration, cluster.discovery.catalog());
        if self.role == Role::Admission {
            // A policy may be for a CRD that is newer than the last poll.
            catalog = cluster.discovery.refresh().await.unwrap_or(catalog);
        }
        self.refused.retain(|key, (policy, _)| {
            let current = snapshot.stored.get(key).and_then(|stored| stored.policy());
            current.is_some_and(|current| Arc::ptr_eq(current, policy))
        });
        let planner = Planner { registration, settings, catalog: &catalog };
        let (resources, fixed): (&[_], _) = match self.role {
            Role::Admission => (
                &[WebhookKind::Validating, WebhookKind::Mutating],
                fixed::of_admission(registration, settings),
            ),
            _ => (&[], fixed::of_cleanup(registration, settings)),
        };
        let resources = resources.iter().map(|kind| (planner.configuration(*kind, &[]), true));
        let configurations =
            Vec::from_iter(resources.chain(fixed.into_iter().map(|it| (it, false))));
        // The Namespace goes seconds before what is in it, and the ClusterRole stays behind.
        let is_removed = cluster
            .namespaces
            .get("", &registration.namespace)
            .is_some_and(|it| metadata::is_terminating(&it));
        let owners = owner::references(cluster, self.registration.owner_role.as_deref()).await;
        let mut pass = Pass { result: Ok(()), are_callable: true };
        for (configuration, is_for_resources) in configurations {
            let (kind, name) = (configuration.kind, configuration.name());
            let result = match &owners {
                _ if is_removed => self.store.delete(kind, &name).await,
                Err(error) => Err(error.clone()),
                Ok(owners) => {
                    let encode = |configuration: &Configuration| {
                        let mut encoded = configuration.encode(registration, settings, access);
                        encoded.set_at(&["metadata", "ownerReferences"], owners.clone());
                        encoded
                    };
                    match is_for_resources {
                        true => {
                            self.store_resources(&planner, kind, snapshot, access, &encode).await
                        }
                        false => self.store.write(kind, encode(&configuration)).await,
                    }
                }
            };
            if result.is_err() {
                pass.are_callable &= self.store.write_access(kind, &name, access).await.is_ok();
            }
            pass.result = pass.result.and(result);
        }
        pass
    }

    fn listed(&self, snapshot: &Snapshot) -> Vec<Listed> {
        let listed = |policy: &Arc<Policy>| match self.refused.get(&Key::of_policy(policy)) {
            Some((_, Refused::Everything(_))) => None,
            refused => Some(Listed { policy: policy.clone(), with_conditions: refused.is_none() }),
        };
        snapshot.set.policies().filter_map(listed).collect()
    }

    async fn store_resources(
        &mut self,
        planner: &Planner<'_>,
        kind: WebhookKind,
        snapshot: &Snapshot,
        access: Access<'_>,
        encode: &(dyn Fn(&Configuration) -> Value + Sync),
    ) -> Result<(), ApiError> {
        let plan = |policies: &[Listed]| encode(&planner.configuration(kind, policies));
        let mut wanted = plan(&self.listed(snapshot));
        // The webhooks are then the operator's, but for what the API server needs to call them.
        if planner.registration.options.fixed_webhooks
            && let Some(stored) = self.store.get(kind, wanted.str_at(&["metadata", "name"]))
        {
            wanted.set_at(&["webhooks"], with_access(stored, access).at(&["webhooks"]).clone());
        }
        match self.store.write(kind, wanted).await {
            Err(ApiError::Invalid(cause)) => {
                // If the settings are to blame, no policy must be.
                let probe = Configuration {
                    webhooks: planner.for_everything(kind),
                    ..planner.configuration(kind, &[])
                };
                if self.objection(kind, encode(&probe)).await?.is_some() {
                    return Err(ApiError::Invalid(cause));
                }
                self.find_refused(kind, self.listed(snapshot), &plan).await?;
                self.store.write(kind, plan(&self.listed(snapshot))).await
            }
            other => other,
        }
    }

    /// Finds by halving the policies whose webhooks the API server refuses, so that they cannot keep
    /// all the others from being registered.
    async fn find_refused(
        &mut self,
        kind: WebhookKind,
        policies: Vec<Listed>,
        encode: &(dyn Fn(&[Listed]) -> Value + Sync),
    ) -> Result<(), ApiError> {
        let mut suspects = vec![policies];
        while let Some(mut group) = suspects.pop() {
            let Some(cause) = self.objection(kind, encode(&group)).await? else { continue };
            match group.as_mut_slice() {
                [] => {}
                [Listed { policy, with_conditions: with_conditions @ true }] => {
                    *with_conditions = false;
                    self.refused
                        .insert(Key::of_policy(policy), (policy.clone(), Refused::Conditions));
                    suspects.push(group);
                }
                [Listed { policy, .. }] => {
                    tracing::error!(kind = %policy.kind(), name = %policy.name(), cause, "the API server refuses the policy's webhook");
                    self.refused.insert(
                        Key::of_policy(policy),
                        (policy.clone(), Refused::Everything(cause)),
                    );
                }
                _ => suspects.extend([group.split_off(group.len() / 2), group]),
            }
        }
        Ok(())
    }

    /// Why the API server would not store `configuration`.
    async fn objection(
        &self,
        kind: WebhookKind,
        mut configuration: Value,
    ) -> Result<Option<String>, ApiError> {
        configuration.set_at(&["metadata", "name"], "kyverno-dry-run-webhook-cfg");
        match self
            .cluster
            .lookups
            .client()
            .create_dry_run(&kind.configurations(), &configuration)
            .await
        {
            Err(ApiError::Invalid(cause)) => Ok(Some(cause)),
            other => other.map(|_| None),
        }
    }

    /// The snapshot in which a policy without a webhook counts as not compiled.
    fn covered(&self, snapshot: &Arc<Snapshot>) -> Arc<Snapshot> {
        let mut covered = None;
        for (key, (_, refused)) in &self.refused {
            if let Refused::Everything(cause) = refused
                && let Some(stored) =
                    covered.get_or_insert_with(|| snapshot.stored.clone()).get_mut(key)
            {
                let cause = format!("the API server refuses its webhook: {cause}");
                stored.compiled = Err([FieldError::new(&FieldPath::root(), cause)].into());
            }
        }
        covered.map_or_else(|| snapshot.clone(), |stored| Arc::new(Snapshot::of(stored)))
    }
}
