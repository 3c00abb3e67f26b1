//! Deletes the objects whose TTL has ended, in every resource that the controller may delete from.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::meta::DeletionPropagation;
use kanon_client::metadata::is_terminating;
use kanon_client::{Access, ApiError, Collection, Identity, Mirror, Served, Unparsed};
use kanon_cluster::failure::Failure;
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_engine::{ApiResource, Compiled, ObjectName, Policy, PolicySet};
use kanon_runtime::tasks;
use kanon_telemetry::metrics;
use kanon_value::{Map, Value, value};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::judge::{self, Decision};
use crate::{TTL_LABEL, Ttl, WORKERS, sleep_before};

const PROPAGATION_ANNOTATION: &str = "cleanup.kyverno.io/propagation-policy";
const VERBS: [&str; 3] = ["delete", "watch", "list"];
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

/// A policy of each group that deletes everything. They bear the label's name, which no stored policy
/// can have, so that exceptions can name the label.
static POLICIES: LazyLock<Vec<Arc<Policy>>> = LazyLock::new(|| {
    let (metadata, all) = (value!({"name": TTL_LABEL}), value!(["*"]));
    let rule = value!({"apiGroups": all, "apiVersions": all, "resources": all});
    let documents = [
        value!({"apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy", "metadata": metadata, "spec": {
            "schedule": "* * * * *", "match": {"any": [{"resources": {"kinds": all}}]},
        }}),
        value!({"apiVersion": "policies.kyverno.io/v1", "kind": "DeletingPolicy", "metadata": metadata, "spec": {
            "schedule": "* * * * *", "matchConstraints": {"resourceRules": [rule]},
        }}),
    ];
    kanon_cluster::policies::Snapshot::default()
        .updated(documents)
        .set
        .policies()
        .cloned()
        .collect()
});

type Key = (Arc<ApiResource>, ObjectName);

struct Watch {
    objects: Mirror,
    forwarder: AbortHandle,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.forwarder.abort();
    }
}

struct Controller<'a> {
    cluster: &'a Arc<Cluster>,
    interval: Duration,
    queue: Arc<Queue<Key>>,
    watches: Mutex<BTreeMap<Arc<ApiResource>, Watch>>,
}

pub async fn run(cluster: &Arc<Cluster>, interval: Duration) {
    let queue =
        Queue::new("ttl-controller").by_namespace(|(_, object): &Key| object.namespace.clone());
    let controller =
        Controller { cluster, interval, queue: Arc::new(queue), watches: Mutex::default() };
    tokio::join!(
        controller.follow_rights(),
        controller.queue.run(WORKERS, |key| controller.reconcile(key))
    );
}

fn labelled(resource: &ApiResource) -> Collection {
    Collection::of(resource).labelled(TTL_LABEL).metadata_only()
}

fn essentials(object: Value) -> Value {
    let fields = ["namespace", "name", "uid", "creationTimestamp", "deletionTimestamp"];
    let mut kept = Value::from(Map::from_iter([(
        "metadata",
        Map::from_iter(fields.map(|key| (key, object.at(&["metadata", key]).clone()))),
    )]));
    kept.set_at(
        &["metadata", "labels", TTL_LABEL],
        object.at(&["metadata", "labels", TTL_LABEL]).clone(),
    );
    kept
}

/// When `object` is to be deleted; `None` for never, and if that has begun.
fn end_of(object: &Value) -> Option<Timestamp> {
    let metadata = object.at(&["metadata"]);
    let ttl: Ttl = metadata.str_at(&["labels", TTL_LABEL]).parse().ok()?;
    let end = ttl.end(metadata.str_at(&["creationTimestamp"]).parse().ok()?);
    end.filter(|_| !is_terminating(object))
}

impl Controller<'_> {
    async fn follow_rights(&self) {
        loop {
            if let Err(error) = self.adjust_watches().await {
                tracing::warn!(%error, "cannot tell which resources may be deleted when their TTL ends");
            }
            tokio::time::sleep(self.interval()).await;
        }
    }

    fn interval(&self) -> Duration {
        self.interval.max(SHORTEST_INTERVAL)
    }

    async fn adjust_watches(&self) -> Result<(), ApiError> {
        let (catalog, mut allowed) = (self.cluster.discovery.catalog(), Vec::new());
        let is_candidate = |it: &&Served| {
            it.preferred
                && it.resource.subresource.is_empty()
                && VERBS.iter().all(|verb| it.supports(verb))
        };
        for Served { resource, .. } in catalog.all().iter().filter(is_candidate) {
            if self.may_clean(resource).await? {
                self.watches
                    .lock()
                    .entry(Arc::new(resource.clone()))
                    .or_insert_with_key(|it| self.watch(it));
                allowed.push(resource);
            }
        }
        self.watches.lock().retain(|resource, _| allowed.contains(&resource.as_ref()));
        metrics::ttl_watched(
            &allowed.iter().map(|it| it.group_version_resource()).collect::<Vec<_>>(),
        );
        Ok(())
    }

    async fn may_clean(&self, resource: &ApiResource) -> Result<bool, ApiError> {
        for verb in VERBS {
            let access = Access {
                verb,
                group: &resource.kind.group,
                resource: &resource.plural,
                ..Access::default()
            };
            if self.cluster.client.refusal_of(access).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn watch(&self, resource: &Arc<ApiResource>) -> Watch {
        let objects = Mirror::start_trimmed(&self.cluster.client, labelled(resource), essentials);
        let mut changes = objects.changes();
        objects
            .all()
            .iter()
            .for_each(|object| self.queue.add((resource.clone(), ObjectName::of(object))));
        let (queue, resource) = (self.queue.clone(), resource.clone());
        let forwarder = tasks::spawn("TTL labels", async move {
            while let Some(change) = changes.recv().await {
                queue.add((resource.clone(), change.name));
            }
        });
        Watch { objects, forwarder }
    }

    async fn reconcile(&self, key: Key) -> Result<(), Failure> {
        let (resource, ObjectName { namespace, name }) = &key;
        let watched =
            self.watches.lock().get(resource).and_then(|watch| watch.objects.get(namespace, name));
        let Some(end) = watched.as_ref().and_then(end_of) else { return Ok(()) };
        if let Some(pause) = sleep_before(end) {
            self.queue.add_after(key, pause);
            return Ok(());
        }
        // What keeps it now, such as an exception, may go without a change to the object.
        self.queue.add_after(key.clone(), self.interval());
        let identity =
            Identity { namespace: namespace.clone(), name: name.clone(), ..Identity::default() };
        if judge::is_filtered(&self.cluster.config(), resource, &identity) {
            return Ok(());
        }
        // The watch may be behind, and the TTL have been extended. Listing needs no further right.
        let objects = Collection::of(resource).in_namespace(namespace);
        let Some(object) = self.cluster.client.list_one(&objects, name).await? else {
            return Ok(());
        };
        let decide = |object| self.decide(resource, object);
        let deleted = judge::delete_if(self.cluster, resource, object, decide).await;
        if deleted != Ok(false) {
            metrics::ttl_deletion(&resource.group_version_resource(), namespace, deleted.is_ok());
        }
        deleted.map(drop)
    }

    async fn decide(&self, resource: &ApiResource, object: Unparsed) -> Result<Decision, Failure> {
        let (config, snapshot) = (self.cluster.config(), self.cluster.snapshot());
        let mut named = Vec::new();
        for policy in POLICIES.iter() {
            judge::check_safeguards(&config, &snapshot, policy)?;
            named.extend(snapshot.set.exceptions().iter().filter(|it| it.names(policy)).cloned());
        }
        let policies = POLICIES.iter().filter(|policy| named.iter().any(|it| it.names(policy)));
        let policies: Vec<_> = policies.cloned().collect();
        let exceptions = named.into_iter().map(Compiled::Exception);
        let set: PolicySet =
            policies.iter().cloned().map(Compiled::Policy).chain(exceptions).collect();
        let (end, propagation) = {
            let _room =
                self.cluster.objects.take(object.identity.namespace.clone(), object.weight()).await;
            let outline = object.outline();
            let annotation = outline.str_at(&["metadata", "annotations", PROPAGATION_ANNOTATION]);
            (end_of(&outline), DeletionPropagation::parse(annotation).map(Into::into))
        };
        let goes = end.is_some_and(|end| sleep_before(end).is_none())
            && judge::judge(self.cluster, set.into(), policies, resource, vec![object])
                .await?
                .pop()
                .unwrap_or(Ok(false))?;
        Ok(if goes { Decision::Delete(propagation) } else { Decision::Keep })
    }
}
