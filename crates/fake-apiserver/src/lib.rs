//! An in-process Kubernetes API server for tests.
//!
//! It needs no socket, so use it in `#[tokio::test(start_paused = true)]`, where minutes of retries
//! pass at once. Only tokio's clock jumps: to make an object old, give it a `creationTimestamp`.
//! That clock stands still while a blocking thread runs, so do not answer a policy's lookup with 429.
//!
//! It has no admission, defaulting, garbage collector or namespace controller.

#![expect(clippy::panic, reason = "a panic is how a test fails")]

mod discovery;
mod faults;
mod handler;
mod patch;
mod read;
mod request;
mod selector;
mod status;
mod store;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kanon_api::builtin::Resource;
use kanon_value::{Value, value};
use parking_lot::Mutex;
pub use request::{Matcher, Request, Verb};
use tokio::sync::watch;

use crate::discovery::Discovery;
use crate::faults::Faults;
use crate::store::{CREATED, Key, Store};

/// Longer than any controller's longest pause between retries.
const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

/// Clones share one server. Resources are named as for kubectl (`pods`, `events.events.k8s.io`), and
/// objects as `name` or `namespace/name`.
#[derive(Clone, Default)]
pub struct ApiServer {
    state: Arc<Mutex<State>>,
    /// Wakes the watches.
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    discovery: Discovery,
    store: Store,
    faults: Faults,
    log: Vec<Request>,
    /// The resources whose watches are paused.
    paused: BTreeSet<&'static str>,
    /// A watch ends when this changes.
    cuts: u64,
}

impl ApiServer {
    /// A client whose requests are logged under the name `user`.
    pub fn client(&self, user: &'static str) -> kube::Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().handle(user, request));
        kube::Client::new(service, "default")
    }

    /// Creates or overwrites `object`, status included, and creates its namespace. Like the other
    /// methods that change objects, it is not validated or logged, and meets no fault.
    pub fn put(&self, object: Value) -> Value {
        let namespace = object.str_at(&["metadata", "namespace"]);
        if !namespace.is_empty() && self.find("namespaces", namespace).is_none() {
            self.put(
                value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
            );
        }
        self.change(|state| {
            let resource = state.discovery.of_object(&object);
            let key = Key::new(resource, namespace, object.str_at(&["metadata", "name"]));
            state.store.save(resource, key, object.clone())
        })
    }

    /// A UID that a new object keeps when it is put, so that admission can be shown it first.
    pub fn new_uid(&self) -> String {
        self.state.lock().store.reserve_uid()
    }

    pub fn edit(&self, resource: &str, name: &str, edit: impl FnOnce(&mut Value)) -> Value {
        let mut object = self.get(resource, name);
        edit(&mut object);
        self.put(object)
    }

    /// Deletes the object, or marks it if it has finalizers.
    pub fn delete(&self, resource: &str, name: &str) {
        let deleted = self.change(|state| state.store.delete(&state.key(resource, name)));
        assert!(deleted.is_some(), "there is no {name} in {resource}");
    }

    /// Replaces the object by an edited copy with another UID.
    pub fn recreate(&self, resource: &str, name: &str, edit: impl FnOnce(&mut Value)) -> Value {
        let mut object = self.get(resource, name);
        self.delete(resource, name);
        object.remove_at(CREATED);
        edit(&mut object);
        self.put(object)
    }

    pub fn find(&self, resource: &str, name: &str) -> Option<Value> {
        let state = self.state.lock();
        state.store.get(&state.key(resource, name)).cloned()
    }

    #[track_caller]
    pub fn get(&self, resource: &str, name: &str) -> Value {
        let Some(object) = self.find(resource, name) else {
            panic!("there is no {name} in {resource}");
        };
        object
    }

    /// Sorted by namespace and name.
    pub fn list(&self, resource: &str) -> Vec<Value> {
        let state = self.state.lock();
        state.store.list(state.discovery.by_name(resource)).into_values().collect()
    }

    /// The `metadata.name` of each object.
    pub fn names(&self, resource: &str) -> Vec<String> {
        self.list(resource).iter().map(|it| it.str_at(&["metadata", "name"]).to_owned()).collect()
    }

    /// Adds a resource, as a CRD or a feature gate would.
    pub fn serve(&self, resource: Resource) {
        self.change(|state| state.discovery.add(resource));
    }

    /// Takes every version of a resource out of discovery. Its objects stay stored.
    pub fn stop_serving(&self, resource: &str) {
        self.change(|state| state.discovery.remove(resource));
    }

    /// Forgets all past revisions. Open watches and lists get 410, and so miss what they had not read.
    pub fn compact(&self) {
        self.change(|state| state.store.compact());
    }

    /// Ends every open watch, as a restart of the server would.
    pub fn cut_watches(&self) {
        self.change(|state| state.cuts += 1);
    }

    /// Holds back the events of `resource`, so that the caches of it go stale.
    pub fn pause_watches(&self, resource: &str) {
        self.change(|state| state.paused.insert(state.discovery.by_name(resource).plural));
    }

    pub fn resume_watches(&self) {
        self.change(|state| state.paused.clear());
    }

    /// The answered requests that match, oldest first.
    pub fn requests(&self, matcher: Matcher) -> Vec<Request> {
        self.state.lock().log.iter().filter(|it| matcher.matches(it)).cloned().collect()
    }

    /// The status codes of [`Self::requests`].
    pub fn codes(&self, matcher: Matcher) -> Vec<u16> {
        self.requests(matcher).iter().map(|it| it.code).collect()
    }

    /// Every attempt to change an object, oldest first.
    pub fn writes(&self) -> Vec<Request> {
        self.state.lock().log.iter().filter(|it| it.is_write()).cloned().collect()
    }

    pub fn clear_log(&self) {
        self.state.lock().log.clear();
    }

    /// Waits for `condition`, and fails the test with the last writes if it does not come.
    pub async fn until(&self, what: &str, condition: impl Fn(&Self) -> bool) {
        let mut changed = self.changed.subscribe();
        let wait = async {
            while !condition(self) {
                // The condition may also be about something other than this server.
                let _ = tokio::time::timeout(Duration::from_secs(1), changed.changed()).await;
            }
        };
        if tokio::time::timeout(WAIT_TIMEOUT, wait).await.is_err() {
            let mut writes = self.writes();
            writes.retain(|it| it.resource != "leases");
            let last = Vec::from_iter(writes.iter().rev().take(30).rev().map(Request::to_string));
            panic!("never came: {what}\nthe last writes:\n{}", last.join("\n"));
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state.lock());
        self.changed.send_replace(());
        result
    }
}

impl State {
    fn key(&self, resource: &str, name: &str) -> Key {
        let (namespace, name) = name.split_once('/').unwrap_or(("", name));
        Key::new(self.discovery.by_name(resource), namespace, name)
    }
}
