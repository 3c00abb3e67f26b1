//! GlobalContextEntries: data that is fetched once for all policies.
//!
//! Admission loads every entry at once, since requests wait for it, and writes the status. The other
//! roles load an entry when a policy first reads it, and so usually hold none.

mod entry;
mod feed;
mod status;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use entry::{Entry, MemoryBudget};
use kanon_client::{Collection, Mirror};
use kanon_engine::LookupError;
use kanon_runtime::tasks;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::environment::GlobalContext;
use crate::events::Events;
use crate::settings::Role;
use crate::state::Cluster;

struct Loaded {
    entry: Arc<Entry>,
    tasks: Vec<AbortHandle>,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.tasks.iter().for_each(AbortHandle::abort);
    }
}

struct Store {
    cluster: Arc<Cluster>,
    events: Option<Events>,
    runtime: Handle,
    documents: Mirror,
    budget: MemoryBudget,
    /// Zero is no limit.
    max_entries: usize,
    loaded: Mutex<BTreeMap<Str, Loaded>>,
}

fn collection() -> Collection {
    Collection::new("kyverno.io/v2beta1", "globalcontextentries")
}

/// Makes the entries available to this process's evaluations. With `events` it also reports their health.
pub fn start(cluster: &Arc<Cluster>, events: Option<Events>, max_entries: usize) {
    let store = Arc::new(Store {
        documents: Mirror::start_trimmed(&cluster.client, collection(), definition),
        budget: MemoryBudget::new(cluster.settings.memory.global_context),
        cluster: cluster.clone(),
        events,
        max_entries,
        runtime: Handle::current(),
        loaded: Mutex::default(),
    });
    cluster.lookups.global_context.get_or_init(|| store.clone());
    tasks::spawn("global context", async move {
        let mut changes = store.documents.changes();
        loop {
            store.follow();
            if changes.recv().await.is_none() {
                return;
            }
        }
    });
}

/// What stays the same while only the status changes.
fn definition(document: Value) -> Value {
    let mut kept = Value::Null;
    for path in
        [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "uid"], &["spec"]]
    {
        kept.set_at(path, document.at(path).clone());
    }
    kept
}

impl Store {
    fn follow(&self) {
        self.loaded
            .lock()
            .retain(|name, it| self.documents.get("", name).as_ref() == Some(&it.entry.document));
        if self.cluster.settings.has(Role::Admission) {
            for document in self.documents.all() {
                if let Err(error) = self.load(document) {
                    tracing::warn!(%error, "cannot load a GlobalContextEntry");
                }
            }
        }
    }

    fn load(&self, document: Value) -> Result<Arc<Entry>, LookupError> {
        let (mut loaded, name) =
            (self.loaded.lock(), Str::from(document.str_at(&["metadata", "name"])));
        match loaded.get(&name) {
            Some(known) if known.entry.document == document => return Ok(known.entry.clone()),
            None if (1..=loaded.len()).contains(&self.max_entries) => {
                let limit = self.max_entries;
                return Err(LookupError::Failed(format!(
                    "entry {name} is not loaded: --maxGlobalContextEntries is {limit}"
                )));
            }
            _ => {}
        }
        let (entry, _runtime) = (Arc::new(Entry::new(document)), self.runtime.enter());
        let feed = feed::run(self.cluster.clone(), entry.clone(), self.budget.clone());
        let mut tasks = vec![tasks::spawn("global context entry", feed)];
        if let Some(events) = &self.events {
            let status = status::run(self.cluster.clone(), events.clone(), entry.clone());
            tasks.push(tasks::spawn("global context status", status));
        }
        loaded.insert(name, Loaded { entry: entry.clone(), tasks });
        Ok(entry)
    }
}

impl GlobalContext for Store {
    fn get(&self, name: &str, projection: &str, deadline: Instant) -> Result<Value, LookupError> {
        let ready = async {
            self.documents.synced().await;
            let missing = || LookupError::NotServed(format!("failed to fetch entry key={name}"));
            let entry = self.load(self.documents.get("", name).ok_or_else(missing)?)?;
            entry.loaded().await;
            Ok::<_, LookupError>(entry)
        };
        let entry =
            self.runtime.block_on(async { tokio::time::timeout_at(deadline.into(), ready).await });
        let entry = entry.map_err(|_| {
            LookupError::Failed(format!("entry {name} did not load before the deadline"))
        })??;
        entry.get(projection, &self.cluster.config().engine).map_err(LookupError::Failed)
    }
}
