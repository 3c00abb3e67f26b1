//! Deletes the objects whose TTL has ended, in every resource that the controller may delete from.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::meta::DeletionPropagation;
use kanon_engine::{ApiResource, ObjectName};
use kanon_value::{Map, Value};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{TTL_LABEL, Ttl, WORKERS, sleep_before};
use crate::api::{Access, ApiError, Collection, Mirror, Served};
use crate::metadata::{is_terminating, uid};
use crate::queue::Queue;
use crate::state::Cluster;
use crate::telemetry::metrics;

const PROPAGATION_ANNOTATION: &str = "cleanup.kyverno.io/propagation-policy";
const VERBS: [&str; 3] = ["delete", "watch", "list"];
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

type Key = (Arc<ApiResource>, ObjectName);

struct Watch {
    objects: Mirror,
    _forwarder: JoinSet<()>,
}

struct Controller<'a> {
    cluster: &'a Cluster,
    queue: Arc<Queue<Key>>,
    watches: Mutex<BTreeMap<Arc<ApiResource>, Watch>>,
}

pub async fn run(cluster: &Cluster) {
    let queue = Arc::new(Queue::new("ttl-controller", &cluster.observers));
    let controller = Controller { cluster, queue, watches: Mutex::default() };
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
            tokio::time::sleep(
                self.cluster.args.ttl_reconciliation_interval.max(SHORTEST_INTERVAL),
            )
            .await;
        }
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
        let (mut changes, mut forwarder) = (objects.changes(), JoinSet::new());
        objects
            .all()
            .iter()
            .for_each(|object| self.queue.add((resource.clone(), ObjectName::of(object))));
        let (queue, resource) = (self.queue.clone(), resource.clone());
        forwarder.spawn(async move {
            while let Some(change) = changes.recv().await {
                queue.add((resource.clone(), change.name));
            }
        });
        Watch { objects, _forwarder: forwarder }
    }

    async fn reconcile(&self, key: Key) -> Result<(), ApiError> {
        let (resource, ObjectName { namespace, name }) = &key;
        let watched =
            self.watches.lock().get(resource).and_then(|watch| watch.objects.get(namespace, name));
        let Some(end) = watched.as_ref().and_then(end_of) else { return Ok(()) };
        if let Some(pause) = sleep_before(end) {
            self.queue.add_after(key, pause);
            return Ok(());
        }
        // The watch may be behind, and the TTL have been extended. Listing needs no further right.
        let (client, collection) =
            (&self.cluster.client, labelled(resource).in_namespace(namespace));
        let stored = client.list(&collection.clone().named(name)).await?;
        let is_due =
            |object: &&Value| end_of(object).is_some_and(|end| sleep_before(end).is_none());
        let Some(object) = stored.iter().find(is_due) else { return Ok(()) };
        let propagation = DeletionPropagation::parse(object.str_at(&[
            "metadata",
            "annotations",
            PROPAGATION_ANNOTATION,
        ]));
        let deleted =
            client.delete(&collection, name, uid(object), propagation.map(Into::into)).await;
        if deleted != Ok(false) {
            metrics::ttl_deletion(&resource.group_version_resource(), namespace, deleted.is_ok());
        }
        deleted.map(drop)
    }
}
