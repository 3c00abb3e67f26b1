//! One entry's data, and the projections of it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_api::Typed;
use kanon_api::global_context::GlobalContextEntrySpec;
use kanon_engine::{ObjectName, Settings};
use kanon_jmespath::{Expression, Host};
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use tokio::sync::watch;

/// The most JSON that an entry holds.
pub const MAX_BYTES: usize = 32 << 20;

/// The objects of a watched resource.
#[derive(Default)]
pub struct Objects {
    /// Each with its size.
    by_name: BTreeMap<ObjectName, (Value, usize)>,
    bytes: usize,
}

impl Objects {
    /// `false` once the objects are larger than an entry may be.
    pub fn insert(&mut self, object: Value) -> bool {
        let size = object.to_string().len();
        self.remove(&object);
        self.bytes += size;
        self.by_name.insert(ObjectName::of(&object), (object, size));
        self.bytes <= MAX_BYTES
    }

    pub fn remove(&mut self, object: &Value) {
        self.bytes -= self.by_name.remove(&ObjectName::of(object)).map_or(0, |(_, size)| size);
    }
}

pub enum Data {
    Objects(Objects),
    Answer(Value),
    Failed(String),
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
        let state =
            State { data: Data::Failed("no data available".into()), views: BTreeMap::new() };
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
        let health = Some(if let Data::Failed(cause) = &data {
            Err(cause.clone())
        } else {
            Ok(Timestamp::now())
        });
        *self.state.lock() = State { data, views: BTreeMap::new() };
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
        let State { data, views } = &mut *self.state.lock();
        if let Some(view) = views.get(projection) {
            return Ok(view.clone());
        }
        let mut view = match data {
            Data::Objects(objects) => {
                objects.by_name.values().map(|(object, _)| object.clone()).collect()
            }
            Data::Answer(answer) => answer.clone(),
            Data::Failed(cause) => return Err(cause.clone()),
        };
        if !projection.is_empty() {
            let found = self.spec.projections.iter().find(|it| it.name == projection);
            let source =
                &found.ok_or_else(|| format!("projection {projection:?} not found"))?.jmes_path;
            let failed =
                |cause: String| format!("failed to apply projection {projection:?}: {cause}");
            let expression =
                Expression::parse(source).map_err(|error| failed(error.to_string()))?;
            view = expression
                .search(&view, &Surroundings(settings))
                .map_err(|error| failed(error.to_string()))?;
        }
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

    fn object(name: &str, data: &str) -> Value {
        value!({"metadata": {"name": name}, "data": data})
    }

    #[test]
    fn a_projection_follows_the_data() {
        let entry = Entry::new(
            value!({"spec": {"projections": [{"name": "names", "jmesPath": "[].metadata.name"}]}}),
        );
        let get = |projection| entry.get(projection, &Settings::default());
        entry.set(Data::Objects(Objects::default()));
        entry.edit(|objects| objects.insert(object("b", "")));
        assert_eq!(get("names"), Ok(value!(["b"])));
        entry.edit(|objects| objects.insert(object("a", "")));
        assert_eq!(get("names"), Ok(value!(["a", "b"])));
        assert_eq!(get("other"), Err(r#"projection "other" not found"#.into()));
        entry.set(Data::Failed("down".into()));
        assert_eq!(get("names"), Err("down".into()));
    }

    #[test]
    fn the_size_counts_each_object_once() {
        let (mut objects, half) = (Objects::default(), "x".repeat(MAX_BYTES / 2));
        assert!(objects.insert(object("a", &half)) && objects.insert(object("a", &half)));
        assert!(!objects.insert(object("b", &half)));
    }
}
