use std::collections::BTreeMap;

use kanon_engine::{GroupVersionKind, ObjectName};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

/// Objects by group, kind, namespace and name. A kind's versions are not told apart.
#[derive(Default)]
pub struct Store(BTreeMap<(Str, Str), OfKind>);

#[derive(Default)]
struct OfKind {
    objects: Vec<(ObjectName, Value)>,
    positions: FxHashMap<ObjectName, usize>,
}

impl Store {
    /// Keeps the first of several objects with one name, and is `false` for the others.
    pub fn insert(&mut self, mut object: Value) -> bool {
        super::add_name_label(&mut object);
        let GroupVersionKind { group, kind, .. } = GroupVersionKind::of(&object);
        let OfKind { objects, positions } = self.0.entry((group, kind)).or_default();
        let name = ObjectName::of(&object);
        let is_new = *positions.entry(name.clone()).or_insert(objects.len()) == objects.len();
        objects.extend(is_new.then_some((name, object)));
        is_new
    }

    pub fn get(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        let OfKind { objects, positions } = self.0.get(&(group.into(), kind.into()))?;
        let name = ObjectName { namespace: namespace.into(), name: name.into() };
        objects.get(*positions.get(&name)?).map(|(_, object)| object)
    }

    /// In the order in which they were given.
    pub fn of_kind(&self, group: &str, kind: &str) -> Option<&[(ObjectName, Value)]> {
        self.0.get(&(group.into(), kind.into())).map(|kind| kind.objects.as_slice())
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.0.values().flat_map(|kind| &kind.objects).map(|(_, object)| object)
    }

    /// One object of each kind.
    pub fn samples(&self) -> impl Iterator<Item = &Value> {
        self.0.values().filter_map(|kind| kind.objects.first()).map(|(_, object)| object)
    }
}

impl Extend<Value> for Store {
    fn extend<I: IntoIterator<Item = Value>>(&mut self, objects: I) {
        for object in objects {
            self.insert(object);
        }
    }
}
