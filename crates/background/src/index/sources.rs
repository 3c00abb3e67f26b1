//! Which tasks read which sources. Of the sources, only hashes of those that were read are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use kanon_client::Identity;
use kanon_cluster::recording::{Read, Wanted};
use kanon_engine::ApiResource;
use kanon_value::{Str, Value};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::rules::Task;

/// More than one evaluation can hold.
const MOST_FOUND: usize = 20_000;

/// How a watch shows an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SourceEvent {
    Listed,
    Changed,
    Deleted,
}

#[derive(Default)]
struct Readers {
    tasks: BTreeSet<Task>,
    /// By UID: the version, and the epoch in which it was last seen.
    found: FxHashMap<u64, (u64, u64)>,
}

#[derive(Default)]
pub struct Sources(BTreeMap<Arc<Read>, Readers>);

fn hashes(object: &Identity) -> (u64, u64) {
    (FxBuildHasher.hash_one(&object.uid), FxBuildHasher.hash_one(&object.resource_version))
}

impl Sources {
    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.0.keys().map(Arc::as_ref)
    }

    pub fn add(&mut self, task: &Task, read: Read, found: &[Identity], epoch: u64) -> Arc<Read> {
        let shared = self.0.get_key_value(&read).map(|(shared, _)| shared.clone());
        let read = shared.unwrap_or_else(|| Arc::new(read));
        let readers = self.0.entry(read.clone()).or_default();
        readers.tasks.insert(task.clone());
        for (uid, version) in found.iter().map(hashes) {
            readers.found.entry(uid).or_insert((version, epoch));
        }
        read
    }

    pub fn remove(&mut self, task: &Task, read: &Read) {
        if self.0.get_mut(read).is_some_and(|it| it.tasks.remove(task) && it.tasks.is_empty()) {
            self.0.remove(read);
        }
    }

    /// The tasks whose reads would now be answered otherwise.
    pub fn observe(
        &mut self,
        resource: &ApiResource,
        (object, labels): (&Identity, &Value),
        event: SourceEvent,
        epoch: u64,
    ) -> BTreeSet<Task> {
        let (uid, version) = hashes(object);
        let mut tasks = BTreeSet::new();
        for namespace in BTreeSet::from([object.namespace.clone(), Str::default()]) {
            let first =
                Read { resource: resource.clone(), namespace, wanted: Wanted::Name("".into()) };
            let nearby = self.0.range_mut::<Read, _>(&first..).take_while(|(read, _)| {
                read.resource == first.resource && read.namespace == first.namespace
            });
            for (read, readers) in nearby {
                let matches = match &read.wanted {
                    Wanted::Name(wanted) => *wanted == object.name,
                    Wanted::Labels(selector) => selector.matches(labels),
                };
                let known = readers.found.remove(&uid).map(|(version, _)| version);
                if matches && event != SourceEvent::Deleted && readers.found.len() < MOST_FOUND {
                    readers.found.insert(uid, (version, epoch));
                }
                let is_same = event == SourceEvent::Listed && known == Some(version);
                if (matches || known.is_some()) && !is_same {
                    tasks.extend(readers.tasks.iter().cloned());
                }
            }
        }
        tasks
    }

    /// The tasks that found something which a whole list of `namespace`, begun at `mark`, lacks.
    pub fn end_list(
        &mut self,
        resource: &ApiResource,
        namespace: &str,
        mark: u64,
    ) -> BTreeSet<Task> {
        let mut tasks = BTreeSet::new();
        for (read, readers) in &mut self.0 {
            if read.resource == *resource && (namespace.is_empty() || read.namespace == namespace) {
                let known = readers.found.len();
                readers.found.retain(|_, (_, epoch)| *epoch >= mark);
                if readers.found.len() < known {
                    tasks.extend(readers.tasks.iter().cloned());
                }
            }
        }
        tasks
    }
}
