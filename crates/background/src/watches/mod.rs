//! The watches on synchronized downstreams and on their sources, which feed the index and queue
//! the triggers that need a repair.

mod unsigned;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kanon_api::meta::ResourceSpec;
use kanon_client::{ApiError, Collection, Identity, Unparsed, WatchEvent, metadata};
use kanon_cluster::failure::Failure;
use kanon_cluster::queue::Queue;
use kanon_cluster::recording::Read;
use kanon_cluster::state::Cluster;
use kanon_engine::{ApiResource, ResourceName};
use kanon_runtime::tasks;
use kanon_value::Str;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use self::unsigned::Unsigned;
use crate::index::{DownstreamId, Index, Reasons, Repair, SourceEvent};
use crate::memory::{self, MAX_PARSED_WEIGHT};
use crate::ownership::labels::{self, Owner};
use crate::ownership::signature::Key;
use crate::rules::{PolicyRef, Rule, Task};

/// Beyond this many namespaces, one watch of a resource in all of them is cheaper.
const MOST_SOURCE_WATCHES: usize = 16;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);

/// About what the index takes for a trigger, a downstream or a source.
const ENTRY_BYTES: usize = 512;

/// `None` until the first list has ended or failed.
type Listed = Option<Result<(), ApiError>>;

struct Shared {
    cluster: Arc<Cluster>,
    index: Mutex<Index>,
    triggers: Queue<Task>,
    unsigned: Unsigned,
    key: Arc<Key>,
}

/// Ends its watch when it is dropped.
struct WatchTask(AbortHandle);

impl Drop for WatchTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct DownstreamWatch {
    policies: BTreeSet<PolicyRef>,
    listed: watch::Receiver<Listed>,
    _task: WatchTask,
}

pub struct Watches {
    shared: Arc<Shared>,
    downstreams: Mutex<BTreeMap<Arc<ApiResource>, DownstreamWatch>>,
    /// By resource and namespace.
    sources: Mutex<BTreeMap<(ApiResource, Str), WatchTask>>,
}

impl Watches {
    pub fn new(cluster: &Arc<Cluster>, key: Arc<Key>) -> Self {
        let triggers = Queue::new("background-visits");
        let shared = Shared {
            cluster: cluster.clone(),
            index: Mutex::new(Index::new(cluster.settings.memory.queues / 2 / ENTRY_BYTES)),
            triggers: triggers.by_namespace(|task: &Task| task.namespace.clone()),
            unsigned: Unsigned::new(),
            key,
        };
        Self { shared: Arc::new(shared), downstreams: Mutex::default(), sources: Mutex::default() }
    }

    pub fn index(&self) -> &Mutex<Index> {
        &self.shared.index
    }

    /// Queues `task` to be reconciled.
    pub fn enqueue(&self, task: &Task, trigger: &ResourceSpec, reasons: Reasons) {
        self.shared.index.lock().schedule(task, trigger, reasons);
        self.shared.triggers.add(task.clone());
    }

    pub fn triggers(&self) -> &Queue<Task> {
        &self.shared.triggers
    }

    pub fn unsigned(&self) -> &Unsigned {
        &self.shared.unsigned
    }

    /// Watches the generated objects of `resource` on behalf of `policy`.
    pub fn watch_downstreams(&self, policy: &PolicyRef, resource: ApiResource) -> Arc<ApiResource> {
        let mut watches = self.downstreams.lock();
        let known = watches.get_key_value(&resource).map(|(shared, _)| shared.clone());
        let resource = known.unwrap_or_else(|| Arc::new(resource));
        let watch = watches.entry(resource.clone()).or_insert_with(|| {
            let (sender, listed) = watch::channel(None);
            let follow = self.shared.clone().follow_downstreams(resource.clone(), sender);
            let task = WatchTask(tasks::spawn("generated objects", follow));
            DownstreamWatch { policies: BTreeSet::new(), listed, _task: task }
        });
        watch.policies.insert(policy.clone());
        resource
    }

    /// Watches the kinds that a classic `rule` names.
    pub fn watch_declared_downstreams(&self, policy: &PolicyRef, rule: &Rule<'_>) {
        let catalog = self.shared.cluster.discovery.catalog();
        for (kind, _) in rule.downstream_kinds() {
            if let Some(served) = catalog.select(ResourceName::Kind(&kind)).first() {
                self.watch_downstreams(policy, served.resource.clone());
            }
        }
    }

    pub fn downstream_resources(&self, policy: &PolicyRef) -> Vec<Arc<ApiResource>> {
        let watches = self.downstreams.lock();
        let used = watches.iter().filter(|(_, watch)| watch.policies.contains(policy));
        used.map(|(resource, _)| resource.clone()).collect()
    }

    /// Waits until the index holds all of `policy`'s downstreams, or says why it does not.
    pub async fn listed(&self, policy: &PolicyRef) -> Result<(), Failure> {
        let lists: Vec<_> = (self.downstreams.lock().values())
            .filter(|watch| watch.policies.contains(policy))
            .map(|watch| watch.listed.clone())
            .collect();
        for mut list in lists {
            match tokio::time::timeout(LIST_TIMEOUT, list.wait_for(Option::is_some)).await {
                Ok(Ok(listed)) => listed.clone().unwrap_or(Ok(()))?,
                _ => return Err(ApiError::Timeout.into()),
            }
        }
        Ok(())
    }

    /// Queues `task` whenever the answer to one of `rule`'s `reads` may have changed.
    pub fn watch_sources(&self, task: &Task, rule: &str, reads: &[&(Read, Vec<Identity>)]) {
        let mut watches = self.sources.lock();
        self.shared.index.lock().set_reads(task, rule, reads);
        for (Read { resource, namespace, .. }, _) in reads {
            let watched = watches.keys().filter(|(other, _)| other == resource);
            let namespaces: Vec<&Str> = watched.map(|(_, namespace)| namespace).collect();
            if namespaces.iter().any(|watched| watched.is_empty() || *watched == namespace) {
                continue;
            }
            let is_many = namespaces.len() >= MOST_SOURCE_WATCHES;
            let namespace = if is_many { Str::default() } else { namespace.clone() };
            let follow = self.shared.clone().follow_sources(resource.clone(), namespace.clone());
            let task = WatchTask(tasks::spawn("sources of clones", follow));
            watches.insert((resource.clone(), namespace), task);
        }
    }

    /// Ends the watches that only `policy` needed, which no longer synchronizes anything.
    pub fn release(&self, policy: &PolicyRef) {
        let mut downstreams = self.downstreams.lock();
        let mut sources = self.sources.lock();
        let mut index = self.shared.index.lock();
        downstreams.retain(|resource, watch| {
            watch.policies.remove(policy);
            if watch.policies.is_empty() {
                index.forget_resource(resource);
            }
            !watch.policies.is_empty()
        });
        index.tasks_of(policy).iter().for_each(|task| index.untrack_all(task));
        sources.retain(|(resource, namespace), _| {
            index.reads().any(|read| {
                read.resource == *resource && (namespace.is_empty() || read.namespace == *namespace)
            })
        });
    }
}

impl Shared {
    fn repair(&self, repairs: impl IntoIterator<Item = Repair>) {
        repairs.into_iter().for_each(|(task, pause)| self.triggers.add_after(task, pause));
    }

    async fn follow_downstreams(
        self: Arc<Self>,
        resource: Arc<ApiResource>,
        listed: watch::Sender<Listed>,
    ) {
        let generated = Collection::of(&resource).labelled(&labels::generated(None));
        let mut events = self.cluster.client.watch_unparsed(generated);
        let mut mark = 0;
        let id =
            |object: &Unparsed| DownstreamId { resource: resource.clone(), name: object.name() };
        while let Some(event) = events.next().await {
            match event {
                WatchEvent::ListStarted => mark = self.index.lock().begin_list(),
                WatchEvent::Listed(object) | WatchEvent::Changed(object) => {
                    self.observe(id(&object), &object);
                }
                WatchEvent::Deleted(object) => {
                    self.repair(self.index.lock().mark_missing(&id(&object)))
                }
                WatchEvent::ListEnded => {
                    self.repair(self.index.lock().end_list(&resource, mark));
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

    fn observe(&self, id: DownstreamId, unparsed: &Unparsed) {
        let mut object = memory::parse_if_small(unparsed);
        let snapshot = self.cluster.snapshot();
        if unparsed.weight() > MAX_PARSED_WEIGHT {
            // Its content was not read, so every new version counts as an edit.
            object.set_at(&["version"], unparsed.identity.resource_version.clone());
        }
        let signed = self.key.verify(&id.resource, &object).zip(Owner::of(&object, &snapshot));
        let mut index = self.index.lock();
        // One that kanon is deleting has left the index, and must not return.
        if metadata::is_terminating(&object) && !index.has(&id) {
            return;
        }
        if let Some((provenance, owner)) = signed {
            self.repair(index.observe(&id, &object, &owner, provenance));
        } else {
            self.repair(index.observe_unsigned(&id, &object));
            self.unsigned.add(id, &object, &snapshot);
        }
    }

    async fn follow_sources(self: Arc<Self>, resource: ApiResource, namespace: Str) {
        let collection = Collection::of(&resource).in_namespace(&namespace).metadata_only();
        let mut events = self.cluster.client.watch_unparsed(collection);
        let mut mark = 0;
        while let Some(event) = events.next().await {
            let (object, event) = match event {
                WatchEvent::Listed(object) => (object, SourceEvent::Listed),
                WatchEvent::Changed(object) => (object, SourceEvent::Changed),
                WatchEvent::Deleted(object) => (object, SourceEvent::Deleted),
                WatchEvent::ListStarted => {
                    mark = self.index.lock().begin_list();
                    continue;
                }
                WatchEvent::ListEnded => {
                    self.repair(self.index.lock().end_source_list(&resource, &namespace, mark));
                    continue;
                }
                WatchEvent::Failed(_) | WatchEvent::Resumed => continue,
            };
            let outline = object.outline();
            let source = (&object.identity, outline.at(&["metadata", "labels"]));
            self.repair(self.index.lock().observe_source(&resource, source, event));
        }
    }
}
