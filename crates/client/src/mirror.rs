use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kanon_engine::ObjectName;
use kanon_runtime::share::{Permit, Shares};
use kanon_value::Value;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use crate::{ApiError, Client, Collection, WatchEvent};

type Objects = BTreeMap<ObjectName, Value>;

/// `old` is `None` for a created object, and `new` for a deleted one.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: ObjectName,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// Bounds what mirrors hold of each namespace.
pub struct Quota {
    pub bytes: Shares,
    /// Whether an object is held whatever its size.
    pub is_exempt: Box<dyn Fn(&Value) -> bool + Send + Sync>,
    /// What is held in place of an object that does not fit.
    pub stand_in: fn(Value) -> Option<Value>,
}

/// What becomes of each object on its way into a mirror.
struct Intake {
    trim: fn(Value) -> Value,
    quota: Option<Arc<Quota>>,
    charges: BTreeMap<ObjectName, Permit>,
    /// The list that is being read.
    listed: Objects,
}

impl Intake {
    fn new(trim: fn(Value) -> Value, quota: Option<Arc<Quota>>) -> Self {
        Self { trim, quota, charges: BTreeMap::new(), listed: Objects::new() }
    }

    fn admit(&mut self, name: &ObjectName, object: Value) -> Option<Value> {
        let object = (self.trim)(object);
        self.charges.remove(name);
        let Some(quota) = self.quota.as_ref().filter(|it| !(it.is_exempt)(&object)) else {
            return Some(object);
        };
        match quota.bytes.try_take_whole(name.namespace.clone(), object.weight()) {
            Some(charge) => {
                self.charges.insert(name.clone(), charge);
                Some(object)
            }
            None => (quota.stand_in)(object),
        }
    }
}

/// A watched collection, held in memory. It always holds a whole list: a new one replaces the old at
/// once. A resource that is not served counts as empty. Dropping the mirror ends the watch.
pub struct Mirror {
    store: Arc<Store>,
    task: AbortHandle,
}

impl Mirror {
    pub fn start(client: &Client, collection: Collection) -> Self {
        Self::start_trimmed(client, collection, |object| object)
    }

    /// Keeps only what `trim` leaves of each object, and reports a change only when that differs.
    pub fn start_trimmed(
        client: &Client,
        collection: Collection,
        trim: fn(Value) -> Value,
    ) -> Self {
        Self::start_within(client, collection, trim, None)
    }

    /// Like [`Self::start_trimmed`], for objects that tenants write.
    pub fn start_within(
        client: &Client,
        collection: Collection,
        trim: fn(Value) -> Value,
        quota: Option<Arc<Quota>>,
    ) -> Self {
        let (store, mut events) = (Arc::new(Store::default()), client.watch(collection));
        let (writer, mut intake) = (store.clone(), Intake::new(trim, quota));
        let task = kanon_runtime::tasks::spawn("watch", async move {
            while let Some(event) = events.next().await {
                writer.apply(event, &mut intake);
            }
        });
        Self { store, task }
    }

    /// Waits for the first whole list.
    pub async fn synced(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.store.synced.subscribe().wait_for(|synced| *synced).await;
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Value> {
        self.store
            .objects
            .read()
            .get(&ObjectName { namespace: namespace.into(), name: name.into() })
            .cloned()
    }

    pub fn count(&self) -> usize {
        self.store.objects.read().len()
    }

    /// Sorted by namespace and name.
    pub fn all(&self) -> Vec<Value> {
        self.store.objects.read().values().cloned().collect()
    }

    /// Every later change, each sent after the mirror shows it.
    pub fn changes(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.send_changes_to(sender);
        receiver
    }

    /// Like [`Self::changes`], for one reader of several mirrors.
    pub fn send_changes_to(&self, sender: mpsc::UnboundedSender<Change>) {
        self.store.subscribers.lock().push(sender);
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
struct Store {
    objects: RwLock<Objects>,
    synced: watch::Sender<bool>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Change>>>,
}

impl Store {
    fn apply(&self, event: WatchEvent, intake: &mut Intake) {
        match event {
            WatchEvent::ListStarted => intake.listed.clear(),
            WatchEvent::Listed(object) => {
                let name = ObjectName::of(&object);
                if let Some(object) = intake.admit(&name, object) {
                    // A list repeats what is held, which must not take its memory twice.
                    let held = self.objects.read().get(&name).filter(|it| **it == object).cloned();
                    intake.listed.insert(name, held.unwrap_or(object));
                }
            }
            WatchEvent::ListEnded => {
                intake.charges.retain(|name, _| intake.listed.contains_key(name));
                self.replace(std::mem::take(&mut intake.listed));
            }
            WatchEvent::Changed(object) => {
                let name = ObjectName::of(&object);
                let new = intake.admit(&name, object);
                self.set(name, new);
            }
            WatchEvent::Deleted(object) => {
                let name = ObjectName::of(&object);
                intake.charges.remove(&name);
                self.set(name, None);
            }
            WatchEvent::Failed(ApiError::NotServed(_)) => {
                intake.charges.clear();
                self.replace(Objects::new());
            }
            WatchEvent::Failed(_) | WatchEvent::Resumed => {}
        }
    }

    fn set(&self, name: ObjectName, new: Option<Value>) {
        let old = match &new {
            Some(new) => self.objects.write().insert(name.clone(), new.clone()),
            None => self.objects.write().remove(&name),
        };
        self.announce(Change { name, old, new });
    }

    fn replace(&self, listed: Objects) {
        let mut before = std::mem::replace(&mut *self.objects.write(), listed.clone());
        for (name, new) in listed {
            self.announce(Change { old: before.remove(&name), name, new: Some(new) });
        }
        for (name, old) in before {
            self.announce(Change { name, old: Some(old), new: None });
        }
        self.synced.send_replace(true);
    }

    fn announce(&self, change: Change) {
        if change.old != change.new {
            self.subscribers.lock().retain(|subscriber| subscriber.send(change.clone()).is_ok());
        }
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn object(name: &str) -> Value {
        value!({"metadata": {"name": name}})
    }

    fn feed(store: &Store, events: impl IntoIterator<Item = WatchEvent>) -> Vec<String> {
        let mut intake = Intake::new(|object| object, None);
        events.into_iter().for_each(|event| store.apply(event, &mut intake));
        store.objects.read().keys().map(ToString::to_string).collect()
    }

    fn whole_list(names: &[&str]) -> Vec<WatchEvent> {
        let objects = names.iter().map(|name| WatchEvent::Listed(object(name)));
        [WatchEvent::ListStarted]
            .into_iter()
            .chain(objects)
            .chain([WatchEvent::ListEnded])
            .collect()
    }

    #[test]
    fn a_list_that_fails_halfway_changes_nothing() {
        let store = Store::default();
        let partial = [
            WatchEvent::ListStarted,
            WatchEvent::Listed(object("c")),
            WatchEvent::Failed(ApiError::Timeout),
        ];
        assert!(feed(&store, partial.clone()).is_empty());
        assert!(!*store.synced.borrow());
        assert_eq!(feed(&store, whole_list(&["a", "b"])), ["a", "b"]);
        assert_eq!(feed(&store, partial.clone()), ["a", "b"]);
        assert_eq!(feed(&store, partial.into_iter().chain(whole_list(&["b"]))), ["b"]);
    }

    #[test]
    fn a_new_list_reports_only_what_differs() {
        let store = Store::default();
        feed(&store, whole_list(&["a", "b"]));
        let (sender, mut changes) = mpsc::unbounded_channel();
        store.subscribers.lock().push(sender);
        feed(&store, whole_list(&["b", "c"]));
        let seen: Vec<_> =
            std::iter::from_fn(|| changes.try_recv().ok()).map(|it| (it.old, it.new)).collect();
        assert_eq!(seen, [(None, Some(object("c"))), (Some(object("a")), None)]);
    }

    #[test]
    fn a_namespace_fills_only_its_own_share_and_gets_it_back() {
        let sized = |namespace, name, size| value!({"metadata": {"namespace": namespace, "name": name}, "data": "x".repeat(size)});
        let quota = Quota {
            bytes: Shares::new(100_000, 25_000),
            is_exempt: Box::new(|_| false),
            stand_in: |_| None,
        };
        let (store, mut intake) = (Store::default(), Intake::new(|it| it, Some(quota.into())));
        let mut held_after = |event| {
            store.apply(event, &mut intake);
            Vec::from_iter(store.objects.read().keys().map(ToString::to_string)).join(" ")
        };
        for (namespace, name) in [("a", "1"), ("a", "2"), ("a", "3")] {
            held_after(WatchEvent::Changed(sized(namespace, name, 10_000)));
        }
        assert_eq!(held_after(WatchEvent::Changed(sized("b", "1", 10_000))), "a/1 a/2 b/1");
        assert_eq!(held_after(WatchEvent::Changed(sized("a", "1", 30_000))), "a/2 b/1");
        held_after(WatchEvent::Deleted(sized("a", "2", 0)));
        assert_eq!(held_after(WatchEvent::Changed(sized("a", "3", 20_000))), "a/3 b/1");
    }

    #[test]
    fn a_resource_that_is_not_served_is_empty() {
        let store = Store::default();
        feed(&store, whole_list(&["a"]));
        assert!(feed(&store, [WatchEvent::Failed(ApiError::NotServed(String::new()))]).is_empty());
    }
}
