//! The watches on synchronized targets and on their sources, which feed the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kanon_engine::{ApiResource, ObjectName};
use kanon_value::{Map, Str, Value};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::labels::{self, Owner};
use super::ledger::{Ledger, Repair, TargetId};
use super::rules::PolicyId;
use super::witness::Read;
use super::{Failure, Task};
use crate::api::{ApiError, Collection, Mirror, WatchEvent};
use crate::metadata;
use crate::queue::Queue;
use crate::state::Cluster;

/// Beyond this many namespaces, one watch of a resource in all of them is cheaper.
const MOST_SOURCE_WATCHES: usize = 16;
const LIST_PATIENCE: Duration = Duration::from_secs(60);

/// `None` until the first list has ended or failed.
type Listed = Option<Result<(), ApiError>>;

struct Shared {
    cluster: Arc<Cluster>,
    ledger: Mutex<Ledger>,
    visits: Queue<Task>,
}

struct TargetWatch {
    policies: BTreeSet<PolicyId>,
    listed: watch::Receiver<Listed>,
    _task: JoinSet<()>,
}

pub struct Downstream {
    shared: Arc<Shared>,
    targets: Mutex<BTreeMap<Arc<ApiResource>, TargetWatch>>,
    /// By resource and namespace.
    sources: Mutex<BTreeMap<(ApiResource, Str), JoinSet<()>>>,
}

impl Downstream {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        let visits = Queue::new("background-visits", &cluster.observers);
        let shared = Shared { cluster: cluster.clone(), ledger: Mutex::default(), visits };
        Self { shared: Arc::new(shared), targets: Mutex::default(), sources: Mutex::default() }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.ledger.lock()
    }

    pub fn visits(&self) -> &Queue<Task> {
        &self.shared.visits
    }

    /// Watches the generated objects of `resource` on behalf of `policy`.
    pub fn watch_targets(&self, policy: &PolicyId, resource: ApiResource) -> Arc<ApiResource> {
        let mut watches = self.targets.lock();
        let known = watches.get_key_value(&resource).map(|(shared, _)| shared.clone());
        let resource = known.unwrap_or_else(|| Arc::new(resource));
        let watch = watches.entry(resource.clone()).or_insert_with(|| {
            let ((sender, listed), mut task) = (watch::channel(None), JoinSet::new());
            task.spawn(self.shared.clone().follow_targets(resource.clone(), sender));
            TargetWatch { policies: BTreeSet::new(), listed, _task: task }
        });
        watch.policies.insert(policy.clone());
        resource
    }

    pub fn target_resources(&self, policy: &PolicyId) -> Vec<Arc<ApiResource>> {
        let watches = self.targets.lock();
        let used = watches.iter().filter(|(_, watch)| watch.policies.contains(policy));
        used.map(|(resource, _)| resource.clone()).collect()
    }

    /// Waits until the ledger holds all of `policy`'s targets, or says why it does not.
    pub async fn listed(&self, policy: &PolicyId) -> Result<(), Failure> {
        let lists: Vec<_> = (self.targets.lock().values())
            .filter(|watch| watch.policies.contains(policy))
            .map(|watch| watch.listed.clone())
            .collect();
        for mut list in lists {
            match tokio::time::timeout(LIST_PATIENCE, list.wait_for(Option::is_some)).await {
                Ok(Ok(listed)) => listed.clone().unwrap_or(Ok(()))?,
                _ => return Err(ApiError::Timeout.into()),
            }
        }
        Ok(())
    }

    /// Visits `task` whenever the answer to one of `rule`'s `reads` may have changed.
    pub fn watch_sources(&self, task: &Task, rule: &str, reads: Vec<Read>) {
        let mut watches = self.sources.lock();
        for Read { resource, namespace, .. } in &reads {
            let watched = watches.keys().filter(|(other, _)| other == resource);
            let namespaces: Vec<&Str> = watched.map(|(_, namespace)| namespace).collect();
            if namespaces.iter().any(|watched| watched.is_empty() || *watched == namespace) {
                continue;
            }
            let is_many = namespaces.len() >= MOST_SOURCE_WATCHES;
            let namespace = if is_many { Str::default() } else { namespace.clone() };
            let mut follower = JoinSet::new();
            follower.spawn(self.shared.clone().follow_sources(resource.clone(), namespace.clone()));
            watches.insert((resource.clone(), namespace), follower);
        }
        self.ledger().set_reads(task, rule, reads);
    }

    /// Ends the watches that only `policy` needed, which no longer synchronizes anything.
    pub fn release(&self, policy: &PolicyId) {
        let mut targets = self.targets.lock();
        let mut sources = self.sources.lock();
        let mut ledger = self.ledger();
        targets.retain(|resource, watch| {
            watch.policies.remove(policy);
            if watch.policies.is_empty() {
                ledger.forget_resource(resource);
            }
            !watch.policies.is_empty()
        });
        ledger.tasks_of(policy).iter().for_each(|task| ledger.retire(task));
        sources.retain(|(resource, namespace), _| {
            ledger.reads().any(|read| {
                read.resource == *resource && (namespace.is_empty() || read.namespace == *namespace)
            })
        });
    }
}

impl Shared {
    fn repair(&self, repairs: impl IntoIterator<Item = Repair>) {
        repairs.into_iter().for_each(|(task, pause)| self.visits.add_after(task, pause));
    }

    async fn follow_targets(
        self: Arc<Self>,
        resource: Arc<ApiResource>,
        listed: watch::Sender<Listed>,
    ) {
        let generated = Collection::of(&resource).labelled(&labels::generated(None));
        let (mut events, mut mark) = (self.cluster.client.watch(generated), 0);
        let id =
            |object: &Value| TargetId { resource: resource.clone(), name: ObjectName::of(object) };
        while let Some(event) = events.next().await {
            let mut ledger = self.ledger.lock();
            match event {
                WatchEvent::ListStarted => mark = ledger.begin_list(),
                WatchEvent::Listed(object) | WatchEvent::Changed(object) => {
                    let id = id(&object);
                    // One that kanon is deleting has left the ledger, and must not return.
                    let is_leaving = metadata::is_terminating(&object) && !ledger.has(&id);
                    self.repair(match Owner::of(&object, &self.cluster.snapshot()) {
                        Some(owner) if !is_leaving => ledger.observe(&id, &object, &owner),
                        _ => ledger.lose(&id),
                    });
                }
                WatchEvent::Deleted(object) => self.repair(ledger.lose(&id(&object))),
                WatchEvent::ListEnded => {
                    self.repair(ledger.end_list(&resource, mark));
                    listed.send_replace(Some(Ok(())));
                }
                WatchEvent::Failed(error) if !matches!(*listed.borrow(), Some(Ok(()))) => {
                    listed.send_replace(Some(if error.is_not_served() {
                        Ok(())
                    } else {
                        Err(error)
                    }));
                }
                WatchEvent::Failed(_) | WatchEvent::Resumed => {}
            }
        }
    }

    async fn follow_sources(self: Arc<Self>, resource: ApiResource, namespace: Str) {
        let collection = Collection::of(&resource).in_namespace(&namespace).metadata_only();
        let mirror = Mirror::start_trimmed(&self.cluster.client, collection, labels_and_version);
        let mut changes = mirror.changes();
        while let Some(change) = changes.recv().await {
            let versions: Vec<&Value> = change.old.iter().chain(&change.new).collect();
            self.repair(self.ledger.lock().source_changed(&resource, &change.name, &versions));
        }
    }
}

fn labels_and_version(object: Value) -> Value {
    let kept =
        ["labels", "resourceVersion"].map(|key| (key, object.at(&["metadata", key]).clone()));
    Map::from_iter([("metadata", Map::from_iter(kept))]).into()
}
