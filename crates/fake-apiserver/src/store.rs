//! The objects and their history, as etcd keeps them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use jiff::Timestamp;
use kanon_api::builtin::Resource;
use kanon_value::Value;

/// A test may set it, and a client may not.
pub const CREATED: &[&str] = &["metadata", "creationTimestamp"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub group: &'static str,
    pub plural: &'static str,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(resource: &Resource, namespace: &str, name: &str) -> Self {
        let Resource { group, plural, .. } = resource;
        Self { group, plural, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn is_of(&self, resource: &Resource) -> bool {
        self.plural == resource.plural && self.group == resource.group
    }
}

pub struct Change {
    pub revision: u64,
    pub key: Key,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

#[derive(Default)]
pub struct Store {
    objects: BTreeMap<Key, Value>,
    /// Every change after the revision `compacted`.
    history: Vec<Change>,
    compacted: u64,
    /// The UIDs that were given out for objects which are not stored yet.
    reserved: BTreeSet<String>,
    /// What each field manager last applied.
    pub applied: BTreeMap<(Key, String), Value>,
}

impl Store {
    pub fn revision(&self) -> u64 {
        self.compacted + self.history.len() as u64
    }

    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key)
    }

    pub fn list(&self, resource: &Resource) -> BTreeMap<Key, Value> {
        let from_first = self.objects.range(Key::new(resource, "", "")..);
        let objects = from_first.take_while(|(key, _)| key.is_of(resource));
        objects.map(|(key, object)| (key.clone(), object.clone())).collect()
    }

    /// The first `count` objects after `last` that were `wanted` at `revision`, or `None` if that is
    /// compacted.
    pub fn page_at(
        &self,
        resource: &Resource,
        revision: u64,
        (last, count): (&Key, usize),
        wanted: impl Fn(&Value) -> bool,
    ) -> Option<Vec<(&Key, &Value)>> {
        let changes = self.changes_after(revision)?.iter().rev();
        let changes = changes.filter(|it| it.key.is_of(resource) && it.key > *last);
        let mut before = BTreeMap::new();
        before.extend(changes.map(|it| (&it.key, it.old.as_ref())));
        let later = self.objects.range((Bound::Excluded(last), Bound::Unbounded));
        let unchanged = later
            .take_while(|(key, _)| key.is_of(resource))
            .filter(|(key, object)| !before.contains_key(key) && wanted(object));
        let changed =
            before.iter().filter_map(|(key, old)| Some((*key, old.filter(|it| wanted(it))?)));
        Some(
            BTreeMap::from_iter(unchanged.take(count).chain(changed))
                .into_iter()
                .take(count)
                .collect(),
        )
    }

    /// `None` if `revision` is compacted.
    pub fn changes_after(&self, revision: u64) -> Option<&[Change]> {
        self.history.get(revision.checked_sub(self.compacted)? as usize..)
    }

    pub fn compact(&mut self) {
        self.compacted = self.revision() + 1;
        self.history.clear();
    }

    /// Stores `object` with the metadata that the server owns. A write that changes nothing makes no
    /// revision, and one that takes the last finalizer from a terminating object deletes it.
    pub fn save(&mut self, resource: &Resource, key: Key, mut object: Value) -> Value {
        let Some(old) = self.get(&key) else {
            self.initialize(resource, &key, &mut object);
            return self.commit(key, Some(object));
        };
        for field in ["uid", "resourceVersion", "deletionTimestamp", "generation"] {
            copy(old, &mut object, &["metadata", field]);
        }
        if object.at(CREATED).is_null() {
            copy(old, &mut object, CREATED);
        }
        copy(old, &mut object, &["apiVersion"]);
        if object == *old {
            return object;
        }
        if content(&object) != content(old) {
            next_generation(&mut object);
        }
        let stays = !is_terminating(&object) || has_finalizers(&object);
        self.commit(key, stays.then_some(object))
    }

    /// `None` if there is no such object.
    pub fn delete(&mut self, key: &Key) -> Option<Value> {
        let mut object = self.get(key)?.clone();
        if !has_finalizers(&object) {
            return Some(self.commit(key.clone(), None));
        }
        if is_terminating(&object) {
            return Some(object);
        }
        object.set_at(&["metadata", "deletionTimestamp"], now());
        next_generation(&mut object);
        Some(self.commit(key.clone(), Some(object)))
    }

    pub fn reserve_uid(&mut self) -> String {
        let uid = format!("{:08}-0000-4000-9000-{:012}", self.reserved.len(), self.revision());
        self.reserved.insert(uid.clone());
        uid
    }

    fn initialize(&mut self, resource: &Resource, key: &Key, object: &mut Value) {
        if !self.reserved.remove(object.str_at(&["metadata", "uid"])) {
            let uid = format!("00000000-0000-4000-8000-{:012}", self.revision() + 1);
            object.set_at(&["metadata", "uid"], uid);
        }
        if object.at(CREATED).is_null() {
            object.set_at(CREATED, now());
        }
        let has_generation = resource.kind == "Pod"
            || !["", "coordination.k8s.io", "events.k8s.io", "rbac.authorization.k8s.io"]
                .contains(&resource.group);
        if has_generation {
            object.set_at(&["metadata", "generation"], 1i64);
        }
        if resource.kind == "Namespace" {
            object
                .set_at(&["metadata", "labels", "kubernetes.io/metadata.name"], key.name.as_str());
        }
    }

    /// Returns the new object, or the deleted one.
    fn commit(&mut self, key: Key, mut new: Option<Value>) -> Value {
        let revision = self.revision() + 1;
        let old = match &mut new {
            Some(object) => {
                object.set_at(&["metadata", "resourceVersion"], revision.to_string());
                self.objects.insert(key.clone(), object.clone())
            }
            None => {
                self.applied.retain(|(applied_to, _), _| *applied_to != key);
                self.objects.remove(&key)
            }
        };
        let result = new.clone().or_else(|| old.clone()).unwrap_or_default();
        self.history.push(Change { revision, key, old, new });
        result
    }
}

/// Makes `to` have what `from` has at `path`, or lack it too.
pub fn copy(from: &Value, to: &mut Value, path: &[&str]) {
    match from.at(path) {
        Value::Null => drop(to.remove_at(path)),
        value => to.set_at(path, value.clone()),
    }
}

pub fn is_terminating(object: &Value) -> bool {
    !object.at(&["metadata", "deletionTimestamp"]).is_null()
}

fn has_finalizers(object: &Value) -> bool {
    !object.list_at(&["metadata", "finalizers"]).is_empty()
}

/// What `metadata.generation` counts the changes of.
fn content(object: &Value) -> Value {
    let mut content = object.clone();
    content.remove_at(&["metadata"]);
    content.remove_at(&["status"]);
    content
}

fn next_generation(object: &mut Value) {
    if let Some(generation) = object.at(&["metadata", "generation"]).as_i64() {
        object.set_at(&["metadata", "generation"], generation + 1);
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
