//! The objects that have a synchronized rule's labels but no signature, and wait to be checked.

use kanon_cluster::policies::Snapshot;
use kanon_cluster::queue::Queue;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::index::DownstreamId;
use crate::ownership::labels::Owner;

/// The next resync finds those that did not fit.
const MOST_IN_A_NAMESPACE: usize = 5000;

pub struct Unsigned {
    pub queue: Queue<DownstreamId>,
    waiting: Mutex<FxHashMap<Str, FxHashSet<DownstreamId>>>,
}

impl Unsigned {
    pub fn new() -> Self {
        let queue = Queue::new("background-adoptions");
        let queue = queue.by_namespace(|id: &DownstreamId| id.name.namespace.clone());
        Self { queue, waiting: Mutex::default() }
    }

    /// Queues the unsigned `object`, if it names a rule that synchronizes.
    pub fn add(&self, id: DownstreamId, object: &Value, snapshot: &Snapshot) {
        if Owner::of(object, snapshot).and_then(|it| it.synchronizing_rule(snapshot)).is_none() {
            return;
        }
        let mut waiting = self.waiting.lock();
        let in_namespace = waiting.entry(id.name.namespace.clone()).or_default();
        if in_namespace.len() < MOST_IN_A_NAMESPACE || in_namespace.contains(&id) {
            in_namespace.insert(id.clone());
            self.queue.add(id);
        }
    }

    pub fn finish(&self, id: &DownstreamId) {
        let mut waiting = self.waiting.lock();
        if waiting.get_mut(&id.name.namespace).is_some_and(|it| it.remove(id) && it.is_empty()) {
            waiting.remove(&id.name.namespace);
        }
    }
}
