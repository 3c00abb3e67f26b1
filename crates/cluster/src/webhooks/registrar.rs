//! Keeps the stored webhook configurations equal to the wanted ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kanon_engine::{FieldError, Policy};
use kanon_value::{FieldPath, Value};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::configuration::{Configuration, MANAGED_BY, collection};
use super::fixed;
use super::resources::{Listed, Planner};
use crate::api::{ApiError, Change, Mirror};
use crate::backoff;
use crate::certificates::Bundle;
use crate::config::Config;
use crate::observer::{Reconciled, WebhookKind};
use crate::policies::{Key, Snapshot};
use crate::serve::Role;
use crate::state::Cluster;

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
    role: Role,
    validating: Mirror,
    /// The cleanup role has none of these, and no right to see them.
    mutating: Option<Mirror>,
    /// By name: what was last written, and what the server made of it.
    written: BTreeMap<String, (Value, Value)>,
    refused: BTreeMap<Key, (Arc<Policy>, Refused)>,
}

/// Maintains `role`'s configurations, for ever: a job for its leader.
pub async fn register(
    cluster: &Cluster,
    role: Role,
    mut bundles: watch::Receiver<Bundle>,
    progress: &Progress,
) {
    let (sender, mut stored) = mpsc::unbounded_channel::<Change>();
    let mirror =
        |kind| Mirror::start(cluster.lookups.client(), collection(kind).labelled(MANAGED_BY));
    let (validating, mutating) = (
        mirror(WebhookKind::Validating),
        (role == Role::Admission).then(|| mirror(WebhookKind::Mutating)),
    );
    for mirror in mutating.iter().chain([&validating]) {
        mirror.synced().await;
        mirror.send_changes_to(sender.clone());
    }
    let mut registrar = Registrar {
        cluster,
        role,
        validating,
        mutating,
        written: BTreeMap::new(),
        refused: BTreeMap::new(),
    };
    let (mut snapshots, mut configs, mut catalogs) =
        (cluster.snapshots(), cluster.configs(), cluster.discovery.changes());
    let mut failures = 0u32;
    loop {
        while stored.try_recv().is_ok() {}
        let (snapshot, config) =
            (snapshots.borrow_and_update().clone(), configs.borrow_and_update().clone());
        let bundle = bundles.borrow_and_update().clone();
        if let Some(ca_bundle) = bundle.encoded() {
            let result = registrar.reconcile(&snapshot, &config, &ca_bundle).await;
            let outcome = if result.is_ok() { Reconciled::Done } else { Reconciled::Requeued };
            cluster.observers.each(|observer| observer.reconciled("webhook-controller", outcome));
            if let Err(error) = result {
                failures = failures.saturating_add(1);
                if !error.is_race() || failures > 2 {
                    tracing::error!(%error, "cannot write the webhook configurations; will retry");
                }
                sleep(backoff::pause(failures, Duration::from_secs(5))).await;
                continue;
            }
            failures = 0;
            sleep(PAUSE).await;
            progress.snapshot.send_replace(Some(registrar.covered(&snapshot)));
            progress.bundle.send_replace(bundle);
        }
        tokio::select! {
            _ = snapshots.wait_for(|new| role == Role::Admission && !Arc::ptr_eq(&new.set, &snapshot.set)) => {}
            _ = configs.changed() => {}
            _ = catalogs.changed() => {}
            _ = bundles.changed() => {}
            _ = stored.recv() => {}
        }
    }
}

impl Registrar<'_> {
    /// Tries every configuration, also after one fails.
    async fn reconcile(
        &mut self,
        snapshot: &Snapshot,
        config: &Config,
        ca_bundle: &str,
    ) -> Result<(), ApiError> {
        let (cluster, settings) = (self.cluster, &config.webhooks);
        let (args, mut result) = (&cluster.args, Ok(()));
        let fixed = if self.role == Role::Admission {
            // A policy may be for a CRD that is newer than the last poll.
            let catalog =
                cluster.discovery.refresh().await.unwrap_or_else(|_| cluster.discovery.catalog());
            let planner = Planner { args, settings, catalog: &catalog };
            self.refused.retain(|key, (policy, _)| {
                snapshot
                    .stored
                    .get(key)
                    .and_then(|stored| stored.policy())
                    .is_some_and(|current| Arc::ptr_eq(current, policy))
            });
            for kind in [WebhookKind::Validating, WebhookKind::Mutating] {
                result =
                    result.and(self.store_resources(&planner, kind, snapshot, ca_bundle).await);
            }
            fixed::of_admission(args, settings)
        } else {
            fixed::of_cleanup(args, settings)
        };
        for configuration in fixed {
            result = result.and(
                self.store(configuration.kind, configuration.encode(args, settings, ca_bundle))
                    .await,
            );
        }
        result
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
        ca_bundle: &str,
    ) -> Result<(), ApiError> {
        let encode = |policies: &[Listed]| {
            planner.configuration(kind, policies).encode(planner.args, planner.settings, ca_bundle)
        };
        let mut wanted = encode(&self.listed(snapshot));
        if !planner.args.auto_update_webhooks {
            wanted =
                self.stored(kind, &wanted).map_or(wanted, |stored| with_bundle(stored, ca_bundle));
        }
        match self.store(kind, wanted).await {
            Err(ApiError::Invalid(cause)) => {
                // If the settings are to blame, no policy must be.
                let probe = Configuration {
                    webhooks: planner.for_everything(kind),
                    ..planner.configuration(kind, &[])
                };
                if self
                    .objection(kind, probe.encode(planner.args, planner.settings, ca_bundle))
                    .await?
                    .is_some()
                {
                    return Err(ApiError::Invalid(cause));
                }
                self.find_refused(kind, self.listed(snapshot), &encode).await?;
                self.store(kind, encode(&self.listed(snapshot))).await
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
        match self.cluster.lookups.client().create_dry_run(&collection(kind), &configuration).await
        {
            Err(ApiError::Invalid(cause)) => Ok(Some(cause)),
            other => other.map(|_| None),
        }
    }

    fn stored(&self, kind: WebhookKind, wanted: &Value) -> Option<Value> {
        let mirror =
            if kind == WebhookKind::Mutating { self.mutating.as_ref()? } else { &self.validating };
        mirror.get("", wanted.str_at(&["metadata", "name"]))
    }

    async fn store(&mut self, kind: WebhookKind, wanted: Value) -> Result<(), ApiError> {
        const OWNED: [&[&str]; 3] =
            [&["metadata", "labels"], &["metadata", "annotations"], &["webhooks"]];
        let (client, collection) = (self.cluster.lookups.client(), collection(kind));
        let name = wanted.str_at(&["metadata", "name"]).to_owned();
        // Some platforms amend every webhook that is written: writing it again would never end.
        let expected = self
            .written
            .get(&name)
            .filter(|(last, _)| *last == wanted)
            .map_or(&wanted, |(_, result)| result);
        let is_current =
            |stored: &Value| OWNED.iter().all(|path| stored.at(path) == expected.at(path));
        if self.stored(kind, &wanted).is_some_and(|stored| is_current(&stored)) {
            return Ok(());
        }
        // The watch may lag behind the last write, and does not show one that lost its label.
        let result = match client.find(&collection, &name).await? {
            Some(stored) if is_current(&stored) => return Ok(()),
            Some(mut stored) => {
                OWNED.iter().for_each(|path| stored.set_at(path, wanted.at(path).clone()));
                client.replace(&collection, &stored).await?
            }
            None => client.create(&collection, &wanted).await?,
        };
        tracing::info!(name, "wrote a webhook configuration");
        self.written.insert(name, (wanted, result));
        Ok(())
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

/// With `--autoUpdateWebhooks=false` the webhooks are the operator's, but for the CA that they trust.
fn with_bundle(mut stored: Value, ca_bundle: &str) -> Value {
    for webhook in stored.get_mut("webhooks").and_then(Value::as_list_mut).into_iter().flatten() {
        webhook.set_at(&["clientConfig", "caBundle"], ca_bundle);
    }
    stored
}
