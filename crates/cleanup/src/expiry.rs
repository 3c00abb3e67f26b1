//! Deletes the objects whose TTL has ended, in every resource that the controller may delete from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use kanon_client::{Access, ApiError, Collection, Identity, Mirror, Served, Unparsed};
use kanon_cluster::failure::Failure;
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_cluster::ttl::TTL_LABEL;
use kanon_engine::{ApiResource, ObjectName};
use kanon_runtime::tasks;
use kanon_telemetry::metrics;
use kanon_value::{Map, Value};
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use crate::deletion::{self, Decision};
use crate::{WORKERS, safeguards, sleep_before, ttl};

const VERBS: [&str; 3] = ["delete", "watch", "list"];
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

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

/// All that is held of a labelled object.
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
        let catalog = self.cluster.discovery.catalog();
        let mut allowed = Vec::new();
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
        let queue = self.queue.clone();
        let resource = resource.clone();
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
        let Some(end) = watched.as_ref().and_then(ttl::end_of) else { return Ok(()) };
        if let Some(pause) = sleep_before(end, Timestamp::now()) {
            self.queue.add_after(key, pause);
            return Ok(());
        }
        // What keeps it now, such as an exception, may go without a change to the object.
        self.queue.add_after(key.clone(), self.interval());
        let identity =
            Identity { namespace: namespace.clone(), name: name.clone(), ..Identity::default() };
        if safeguards::is_filtered(&self.cluster.config(), resource, &identity) {
            return Ok(());
        }
        // The watch may be behind, and the TTL have been extended. Listing needs no further right.
        let objects = Collection::of(resource).in_namespace(namespace);
        let Some(object) = self.cluster.client.list_one(&objects, name).await? else {
            return Ok(());
        };
        let decide = |object| self.decide(resource, object);
        let deleted = deletion::delete_if(self.cluster, resource, object, decide).await;
        if deleted != Ok(false) {
            metrics::ttl_deletion(&resource.group_version_resource(), namespace, deleted.is_ok());
        }
        deleted.map(drop)
    }

    async fn decide(&self, resource: &ApiResource, object: Unparsed) -> Result<Decision, Failure> {
        let set = Arc::new(ttl::exceptions(&self.cluster.config(), &self.cluster.snapshot())?);
        let decision = {
            let namespace = object.identity.namespace.clone();
            let _memory = self.cluster.objects.take(namespace, object.weight()).await;
            ttl::decide(&object.outline(), Timestamp::now())
        };
        if decision == Decision::Keep {
            return Ok(decision);
        }
        let policies = set.policies().cloned().collect();
        let mut verdicts =
            deletion::evaluate(self.cluster, set, policies, resource, vec![object]).await?;
        Ok(if verdicts.pop().unwrap_or(Ok(false))? { decision } else { Decision::Keep })
    }
}
