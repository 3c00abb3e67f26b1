//! One entry's data, and the projections of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::Typed;
use kanon_api::global_context::GlobalContextEntrySpec;
use kanon_engine::{ObjectName, Settings, global_context};
use kanon_jmespath::Host;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// The memory that the entries of one process have left.
#[derive(Clone)]
pub struct MemoryBudget {
    total: usize,
    free: Arc<Semaphore>,
}

impl MemoryBudget {
    pub fn new(total: usize) -> Self {
        Self { total, free: Arc::new(Semaphore::new(total)) }
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn take(&self, bytes: usize) -> Result<OwnedSemaphorePermit, TooLarge> {
        let bytes = bytes.try_into().map_err(|_| TooLarge(self.total))?;
        self.free.clone().try_acquire_many_owned(bytes).map_err(|_| TooLarge(self.total))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the data does not fit in the {} MiB that all entries share, an eighth of the container's memory limit",
    .0 >> 20
)]
pub struct TooLarge(usize);

struct Held {
    /// Or why it cannot be read.
    object: Result<Value, String>,
    /// Whether the list in progress has yet to show it.
    unlisted: bool,
    _memory: OwnedSemaphorePermit,
}

/// The objects of a watched resource. A new list updates them in place, since two may not fit.
#[derive(Default)]
pub struct Objects(BTreeMap<ObjectName, Held>);

impl Objects {
    pub fn insert(
        &mut self,
        name: ObjectName,
        object: Result<Value, String>,
        budget: &MemoryBudget,
    ) -> Result<(), TooLarge> {
        self.remove(&name);
        let _memory = budget.take(object.as_ref().map_or_else(String::len, Value::weight))?;
        self.0.insert(name, Held { object, unlisted: false, _memory });
        Ok(())
    }

    pub fn remove(&mut self, name: &ObjectName) {
        self.0.remove(name);
    }

    pub fn start_list(&mut self) {
        self.0.values_mut().for_each(|held| held.unlisted = true);
    }

    pub fn end_list(&mut self) {
        self.0.retain(|_, held| !held.unlisted);
    }
}

pub enum Data {
    Objects(Objects),
    Answer { answer: Value, _memory: OwnedSemaphorePermit },
    Absent,
}

/// When the data was last loaded whole, or why it is not there; `None` before the first attempt.
pub type Health = Option<Result<Timestamp, String>>;

struct State {
    data: Data,
    /// By projection, and `""` for all of it. Each is computed when first read after a change.
    views: BTreeMap<Str, Value>,
}

pub struct Entry {
    pub document: Value,
    pub spec: GlobalContextEntrySpec,
    state: Mutex<State>,
    health: watch::Sender<Health>,
}

impl Entry {
    pub fn new(document: Value) -> Self {
        let state = State { data: Data::Absent, views: BTreeMap::new() };
        let spec = GlobalContextEntrySpec::read(document.at(&["spec"]));
        Self { document, spec, state: Mutex::new(state), health: watch::Sender::default() }
    }

    pub fn health(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    pub async fn loaded(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.health().wait_for(Option::is_some).await;
    }

    pub fn has_data(&self) -> bool {
        matches!(*self.health.borrow(), Some(Ok(_)))
    }

    pub fn set(&self, data: Data) {
        *self.state.lock() = State { data, views: BTreeMap::new() };
    }

    /// Puts an answer in place of the last, whose memory it may use. Readers see one or the other.
    pub fn set_answer(&self, answer: Value, budget: &MemoryBudget) -> Result<(), TooLarge> {
        let mut state = self.state.lock();
        *state = State { data: Data::Absent, views: BTreeMap::new() };
        state.data = Data::Answer { _memory: budget.take(answer.weight())?, answer };
        Ok(())
    }

    /// Says that the data is current, or why it may not be read.
    pub fn set_health(&self, health: Result<(), String>) {
        let health = Some(health.map(|()| Timestamp::now()));
        self.health.send_if_modified(|old| std::mem::replace(old, health.clone()) != health);
    }

    /// Changes the watched objects, if there are any.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Objects) -> T) -> Option<T> {
        let State { data: Data::Objects(objects), views } = &mut *self.state.lock() else {
            return None;
        };
        views.clear();
        Some(edit(objects))
    }

    pub fn get(&self, projection: &str, settings: &Settings) -> Result<Value, String> {
        let absent = || "no data available".to_owned();
        self.health.borrow().clone().ok_or_else(absent)??;
        let State { data, views } = &mut *self.state.lock();
        if let Some(view) = views.get(projection) {
            return Ok(view.clone());
        }
        let all = match data {
            Data::Objects(objects) => {
                objects.0.values().map(|held| held.object.clone()).collect::<Result<Value, _>>()?
            }
            Data::Answer { answer, .. } => answer.clone(),
            Data::Absent => return Err(absent()),
        };
        let view = global_context::project(&self.spec, projection, &all, &Surroundings(settings))
            .map_err(|error| error.to_string())?;
        views.insert(projection.into(), view.clone());
        Ok(view)
    }
}

struct Surroundings<'a>(&'a Settings);

impl Host for Surroundings<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn random_seed(&self) -> u64 {
        fastrand::u64(..)
    }

    fn default_registry(&self) -> &str {
        &self.0.default_registry
    }

    fn adds_default_registry(&self) -> bool {
        self.0.default_registry_mutation
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn insert(
        objects: &mut Objects,
        name: &str,
        bytes: usize,
        budget: &MemoryBudget,
    ) -> Result<(), TooLarge> {
        let object = value!({"metadata": {"name": name}, "data": "x".repeat(bytes)});
        objects.insert(ObjectName::of(&object), Ok(object), budget)
    }

    #[test]
    fn a_projection_follows_the_data_while_that_is_current_and_whole() {
        let entry = Entry::new(
            value!({"spec": {"projections": [{"name": "names", "jmesPath": "[].metadata.name"}]}}),
        );
        let (get, budget) =
            (|projection| entry.get(projection, &Settings::default()), &MemoryBudget::new(9000));
        entry.set(Data::Objects(Objects::default()));
        entry.set_health(Ok(()));
        entry.edit(|objects| insert(objects, "b", 0, budget));
        assert_eq!(get("names"), Ok(value!(["b"])));
        entry.edit(|objects| insert(objects, "a", 0, budget));
        assert_eq!(get("names"), Ok(value!(["a", "b"])));
        assert_eq!(get("other"), Err(r#"projection "other" not found"#.into()));
        entry.set_health(Err("down".into()));
        assert_eq!(get("names"), Err("down".into()));
        entry.set_health(Ok(()));
        entry.edit(|objects| objects.insert(ObjectName::default(), Err("too deep".into()), budget));
        assert_eq!(get("names"), Err("too deep".into()));
    }

    #[test]
    fn entries_share_their_room_and_each_object_counts_once() {
        let (budget, [mut first, mut second]) =
            (&MemoryBudget::new(9000), <[Objects; 2]>::default());
        assert_eq!([(); 2].map(|()| insert(&mut first, "a", 5000, budget)), [Ok(()), Ok(())]);
        assert_eq!(insert(&mut second, "b", 5000, budget), Err(TooLarge(9000)));
        first.start_list();
        first.end_list();
        assert_eq!(insert(&mut second, "b", 5000, budget), Ok(()));
    }
}
