use std::collections::BTreeMap;

use kanon_engine::{GroupVersionKind, ObjectName};
use kanon_value::{Str, Value};

/// Objects by group, kind, namespace and name. A kind's versions are not told apart.
#[derive(Default)]
pub struct Store(BTreeMap<(Str, Str), BTreeMap<ObjectName, Value>>);

impl Store {
    /// Keeps the first of several objects with one name, and is `false` for the others.
    pub fn insert(&mut self, object: Value) -> bool {
        let GroupVersionKind { group, kind, .. } = GroupVersionKind::of(&object);
        let objects = self.0.entry((group, kind)).or_default();
        let before = objects.len();
        objects.entry(ObjectName::of(&object)).or_insert(object);
        objects.len() > before
    }

    pub fn get(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.of_kind(group, kind)?
            .get(&ObjectName { namespace: namespace.into(), name: name.into() })
    }

    pub fn of_kind(&self, group: &str, kind: &str) -> Option<&BTreeMap<ObjectName, Value>> {
        self.0.get(&(group.into(), kind.into()))
    }

    /// One object of each kind.
    pub fn samples(&self) -> impl Iterator<Item = &Value> {
        self.0.values().filter_map(|objects| objects.values().next())
    }
}

impl Extend<Value> for Store {
    fn extend<I: IntoIterator<Item = Value>>(&mut self, objects: I) {
        for object in objects {
            self.insert(object);
        }
    }
}
