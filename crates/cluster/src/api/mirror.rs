use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kanon_engine::ObjectName;
use kanon_value::Value;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{mpsc, watch};
use tokio::task::AbortHandle;

use super::{ApiError, Client, Collection, WatchEvent};

type Objects = BTreeMap<ObjectName, Value>;

/// `old` is `None` for a created object, and `new` for a deleted one.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub name: ObjectName,
    pub old: Option<Value>,
    pub new: Option<Value>,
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
        let (store, mut events) = (Arc::new(Store::default()), client.watch(collection));
        let writer = store.clone();
        let task = crate::tasks::spawn("watch", async move {
            let mut listed = Objects::new();
            while let Some(event) = events.next().await {
                writer.apply(event, &mut listed, trim);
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
    fn apply(&self, event: WatchEvent, listed: &mut Objects, trim: fn(Value) -> Value) {
        match event {
            WatchEvent::ListStarted => listed.clear(),
            WatchEvent::Listed(object) => {
                drop(listed.insert(ObjectName::of(&object), trim(object)))
            }
            WatchEvent::ListEnded => self.replace(std::mem::take(listed)),
            WatchEvent::Changed(object) => {
                let (name, new) = (ObjectName::of(&object), trim(object));
                let old = self.objects.write().insert(name.clone(), new.clone());
                self.announce(Change { name, old, new: Some(new) });
            }
            WatchEvent::Deleted(object) => {
                let name = ObjectName::of(&object);
                let old = self.objects.write().remove(&name);
                self.announce(Change { name, old, new: None });
            }
            WatchEvent::Failed(ApiError::NotServed(_)) => self.replace(Objects::new()),
            WatchEvent::Failed(_) | WatchEvent::Resumed => {}
        }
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
        let mut listed = Objects::new();
        events.into_iter().for_each(|event| store.apply(event, &mut listed, |object| object));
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
    fn a_resource_that_is_not_served_is_empty() {
        let store = Store::default();
        feed(&store, whole_list(&["a"]));
        assert!(feed(&store, [WatchEvent::Failed(ApiError::NotServed(String::new()))]).is_empty());
    }
}
