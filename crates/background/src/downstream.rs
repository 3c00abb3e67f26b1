//! The watches on synchronized targets and on their sources, which feed the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kanon_client::{ApiError, Collection, Identity, Unparsed, WatchEvent, metadata};
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_cluster::witness::Read;
use kanon_engine::ApiResource;
use kanon_runtime::tasks;
use kanon_value::Str;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::claims::Claims;
use crate::labels::{self, Owner};
use crate::ledger::{Ledger, Repair, Sighting, TargetId};
use crate::room::{self, HEAVY};
use crate::rules::PolicyId;
use crate::signature::Key;
use crate::{Failure, Task};

/// Beyond this many namespaces, one watch of a resource in all of them is cheaper.
const MOST_SOURCE_WATCHES: usize = 16;
const LIST_PATIENCE: Duration = Duration::from_secs(60);

/// About what the ledger takes for a trigger, a target or a source.
const ENTRY_BYTES: usize = 512;

/// `None` until the first list has ended or failed.
type Listed = Option<Result<(), ApiError>>;

struct Shared {
    cluster: Arc<Cluster>,
    ledger: Mutex<Ledger>,
    visits: Queue<Task>,
    claims: Claims,
    key: Arc<Key>,
}

/// Ends its watch when it is dropped.
struct Follower(AbortHandle);

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.abort();
    }
}

struct TargetWatch {
    policies: BTreeSet<PolicyId>,
    listed: watch::Receiver<Listed>,
    _task: Follower,
}

pub struct Downstream {
    shared: Arc<Shared>,
    targets: Mutex<BTreeMap<Arc<ApiResource>, TargetWatch>>,
    /// By resource and namespace.
    sources: Mutex<BTreeMap<(ApiResource, Str), Follower>>,
}

impl Downstream {
    pub fn new(cluster: &Arc<Cluster>, key: Arc<Key>) -> Self {
        let visits = Queue::new("background-visits");
        let shared = Shared {
            cluster: cluster.clone(),
            ledger: Mutex::new(Ledger::new(cluster.settings.memory.queues / 2 / ENTRY_BYTES)),
            visits: visits.by_namespace(|task: &Task| task.namespace.clone()),
            claims: Claims::new(),
            key,
        };
        Self { shared: Arc::new(shared), targets: Mutex::default(), sources: Mutex::default() }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.ledger.lock()
    }

    pub fn visits(&self) -> &Queue<Task> {
        &self.shared.visits
    }

    pub fn claims(&self) -> &Claims {
        &self.shared.claims
    }

    /// Watches the generated objects of `resource` on behalf of `policy`.
    pub fn watch_targets(&self, policy: &PolicyId, resource: ApiResource) -> Arc<ApiResource> {
        let mut watches = self.targets.lock();
        let known = watches.get_key_value(&resource).map(|(shared, _)| shared.clone());
        let resource = known.unwrap_or_else(|| Arc::new(resource));
        let watch = watches.entry(resource.clone()).or_insert_with(|| {
            let (sender, listed) = watch::channel(None);
            let follow = self.shared.clone().follow_targets(resource.clone(), sender);
            let task = Follower(tasks::spawn("generated objects", follow));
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
    pub fn watch_sources(&self, task: &Task, rule: &str, reads: &[&(Read, Vec<Identity>)]) {
        let mut watches = self.sources.lock();
        self.ledger().set_reads(task, rule, reads);
        for (Read { resource, namespace, .. }, _) in reads {
            let watched = watches.keys().filter(|(other, _)| other == resource);
            let namespaces: Vec<&Str> = watched.map(|(_, namespace)| namespace).collect();
            if namespaces.iter().any(|watched| watched.is_empty() || *watched == namespace) {
                continue;
            }
            let is_many = namespaces.len() >= MOST_SOURCE_WATCHES;
            let namespace = if is_many { Str::default() } else { namespace.clone() };
            let follow = self.shared.clone().follow_sources(resource.clone(), namespace.clone());
            let follower = Follower(tasks::spawn("sources of clones", follow));
            watches.insert((resource.clone(), namespace), follower);
        }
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
        let (mut events, mut mark) = (self.cluster.client.watch_unparsed(generated), 0);
        let id = |object: &Unparsed| TargetId { resource: resource.clone(), name: object.name() };
        while let Some(event) = events.next().await {
            match event {
                WatchEvent::ListStarted => mark = self.ledger.lock().begin_list(),
                WatchEvent::Listed(object) | WatchEvent::Changed(object) => {
                    self.observe(id(&object), &object);
                }
                WatchEvent::Deleted(object) => self.repair(self.ledger.lock().lose(&id(&object))),
                WatchEvent::ListEnded => {
                    self.repair(self.ledger.lock().end_list(&resource, mark));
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

    fn observe(&self, id: TargetId, unparsed: &Unparsed) {
        let (mut object, snapshot) = (room::skimmed(unparsed), self.cluster.snapshot());
        if unparsed.weight() > HEAVY {
            // Its content was not read, so every new version counts as an edit.
            object.set_at(&["version"], unparsed.identity.resource_version.clone());
        }
        let signed = self.key.verify(&id.resource, &object).zip(Owner::of(&object, &snapshot));
        let mut ledger = self.ledger.lock();
        // One that kanon is deleting has left the ledger, and must not return.
        if metadata::is_terminating(&object) && !ledger.has(&id) {
            return;
        }
        if let Some((provenance, owner)) = signed {
            self.repair(ledger.observe(&id, &object, &owner, provenance));
        } else {
            self.repair(ledger.observe_unsigned(&id, &object));
            self.claims.add(id, &object, &snapshot);
        }
    }

    async fn follow_sources(self: Arc<Self>, resource: ApiResource, namespace: Str) {
        let collection = Collection::of(&resource).in_namespace(&namespace).metadata_only();
        let (mut events, mut mark) = (self.cluster.client.watch_unparsed(collection), 0);
        while let Some(event) = events.next().await {
            let (object, sighting) = match event {
                WatchEvent::Listed(object) => (object, Sighting::Listed),
                WatchEvent::Changed(object) => (object, Sighting::Changed),
                WatchEvent::Deleted(object) => (object, Sighting::Deleted),
                WatchEvent::ListStarted => {
                    mark = self.ledger.lock().begin_list();
                    continue;
                }
                WatchEvent::ListEnded => {
                    self.repair(self.ledger.lock().end_source_list(&resource, &namespace, mark));
                    continue;
                }
                WatchEvent::Failed(_) | WatchEvent::Resumed => continue,
            };
            let outline = object.outline();
            let source = (&object.identity, outline.at(&["metadata", "labels"]));
            self.repair(self.ledger.lock().observe_source(&resource, source, sighting));
        }
    }
}
