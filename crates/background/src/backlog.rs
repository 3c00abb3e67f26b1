//! The UpdateRequests that wait, and whose share each takes.

use std::sync::Arc;

use kanon_client::Mirror;
use kanon_cluster::state::Cluster;
use kanon_engine::{Policy, Request};
use kanon_runtime::tasks;
use kanon_value::{Str, Value, value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;

use crate::evidence::{self, Before, Evidence};
use crate::order;

/// The annotation of an UpdateRequest that holds its [`Charge`], as `v1 COUNT OWNER`.
const ANNOTATION: &str = "kanon/share";
/// A larger UpdateRequest counts as several.
const ORDINARY_BYTES: usize = 256 << 10;
/// What each owner may have while the cluster is over its threshold.
const SMALLEST_SHARE: usize = 25;
/// At this many times the threshold, nobody has a share.
const LAST_RESORT: usize = 10;

/// Some UpdateRequests, and whose they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    /// The trigger's namespace, or the user if it has none. A namespace's own policies have
    /// `NAMESPACE/policies`, so that they cannot crowd out the cluster's.
    pub owner: Str,
    pub count: usize,
}

impl Charge {
    /// For an UpdateRequest that holds `bytes` of `request`.
    pub fn of(policy: &Policy, request: &Request, bytes: usize) -> Self {
        let owner = if policy.kind().is_namespaced() {
            format!("{}/policies", policy.name().namespace).into()
        } else if request.namespace_object.is_null() || request.is_for_namespace() {
            format!("user:{}", evidence::digest(&request.user.username.clone().into())).into()
        } else {
            request.namespace.clone()
        };
        Self { owner, count: 1 + bytes / ORDINARY_BYTES }
    }

    pub fn write(&self, document: &mut Value) {
        let text = format!("v1 {} {}", self.count, self.owner);
        document.set_at(&["metadata", "annotations", ANNOTATION], text);
    }

    /// From an entry of [`Backlog::waiting`].
    pub fn read(entry: &Value) -> Self {
        let written =
            entry.str_at(&["share"]).strip_prefix("v1 ").and_then(|it| it.split_once(' '));
        let (count, owner) = written.unwrap_or_default();
        Self { owner: owner.into(), count: count.parse::<u16>().map_or(1, usize::from) }
    }

    pub fn namespace(&self) -> Str {
        self.owner.split('/').next().unwrap_or_default().into()
    }
}

pub fn share(threshold: usize) -> usize {
    (threshold / 4).max(SMALLEST_SHARE)
}

#[derive(Default)]
struct Tally {
    by_owner: FxHashMap<Str, usize>,
    total: usize,
}

impl Tally {
    fn of(&self, owner: &str) -> usize {
        self.by_owner.get(owner).copied().unwrap_or_default()
    }

    fn add(&mut self, charge: &Charge) {
        *self.by_owner.entry(charge.owner.clone()).or_default() += charge.count;
        self.total += charge.count;
    }

    fn remove(&mut self, charge: &Charge) {
        match self.of(&charge.owner).saturating_sub(charge.count) {
            0 => self.by_owner.remove(&charge.owner),
            left => self.by_owner.insert(charge.owner.clone(), left),
        };
        self.total = self.total.saturating_sub(charge.count);
    }

    fn has_room(&self, charge: &Charge, threshold: usize) -> bool {
        let allowed = match self.total {
            total if total < threshold => share(threshold),
            total if total < threshold.max(SMALLEST_SHARE).saturating_mul(LAST_RESORT) => {
                SMALLEST_SHARE
            }
            _ => 0,
        };
        self.of(&charge.owner) + charge.count <= allowed
    }
}

#[derive(Default)]
struct Shared {
    tally: Mutex<Tally>,
    freed: Notify,
    /// By the name of the UpdateRequest.
    asked: Mutex<FxHashMap<Str, oneshot::Sender<bool>>>,
}

pub struct Backlog {
    /// Holds what [`entry`] leaves of each.
    pub waiting: Mirror,
    shared: Arc<Shared>,
    counter: AbortHandle,
}

/// Counts UpdateRequests that are yet to be stored.
pub struct Reservation(Arc<Shared>, Charge);

pub fn entry(document: Value) -> Value {
    let field = |key| document.at(&["metadata", key]).clone();
    let before = Evidence::read(&document).ok().flatten().map(|it| it.before);
    let annotations = field("annotations");
    value!({
        "name": field("name"), "uid": field("uid"), "generation": field("generation"),
        "share": annotations.at(&[ANNOTATION]).clone(),
        "evidence": evidence::digest(annotations.at(&[evidence::ANNOTATION])),
        "asked": before == Some(Before::Asked),
        "refuted": before == Some(Before::Otherwise),
    })
}

pub fn is_asked(entry: &Value) -> bool {
    entry.at(&["asked"]).as_bool() == Some(true)
}

impl Backlog {
    pub fn start(cluster: &Cluster) -> Self {
        let requests = order::collection(cluster).metadata_only();
        let waiting = Mirror::start_trimmed(&cluster.client, requests, entry);
        let (shared, mut changes) = (Arc::new(Shared::default()), waiting.changes());
        let (counting, listed) = (shared.clone(), waiting.all());
        let counter = tasks::spawn("UpdateRequests", async move {
            // A change may repeat what is in `listed`, so each is counted by name.
            let mut counted = FxHashMap::default();
            for entry in listed {
                counting.count(&mut counted, entry.str_at(&["name"]).into(), Some(&entry));
            }
            while let Some(change) = changes.recv().await {
                counting.count(&mut counted, change.name.name, change.new.as_ref());
            }
        });
        Self { waiting, shared, counter }
    }

    pub fn used_by(&self, owner: &str) -> usize {
        self.shared.tally.lock().of(owner)
    }

    /// Waits for room.
    pub async fn reserve(&self, charge: &Charge, threshold: usize) -> Reservation {
        loop {
            let freed = self.shared.freed.notified();
            {
                let mut tally = self.shared.tally.lock();
                if tally.has_room(charge, threshold) {
                    tally.add(charge);
                    return Reservation(self.shared.clone(), charge.clone());
                }
            }
            freed.await;
        }
    }

    /// Tells whether the background controller's read refutes the review in the UpdateRequest `name`.
    pub fn refutation(&self, name: &str) -> oneshot::Receiver<bool> {
        let ((sender, receiver), mut asked) = (oneshot::channel(), self.shared.asked.lock());
        asked.retain(|_, sender| !sender.is_closed());
        asked.insert(name.into(), sender);
        receiver
    }
}

impl Shared {
    fn count(&self, counted: &mut FxHashMap<Str, Charge>, name: Str, entry: Option<&Value>) {
        if let Some(entry) = entry.filter(|entry| !is_asked(entry))
            && let Some(asker) = self.asked.lock().remove(&name)
        {
            asker.send(entry.at(&["refuted"]).as_bool() == Some(true)).ok();
        }
        let mut tally = self.tally.lock();
        counted.remove(&name).inspect(|old| tally.remove(old));
        match entry.map(Charge::read) {
            Some(charge) => {
                tally.add(&charge);
                counted.insert(name, charge);
            }
            None => self.freed.notify_waiters(),
        }
    }
}

impl Drop for Backlog {
    fn drop(&mut self) {
        self.counter.abort();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.tally.lock().remove(&self.1);
        self.0.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn charge(owner: &str, count: usize) -> Charge {
        Charge { owner: owner.into(), count }
    }

    #[test]
    fn a_full_share_is_only_its_owners_problem() {
        let mut tally = Tally::default();
        tally.add(&charge("a/policies", 250));
        assert!(!tally.has_room(&charge("a/policies", 1), 1000));
        assert!(
            tally.has_room(&charge("a", 250), 1000) && !tally.has_room(&charge("a", 251), 1000)
        );
        ["b", "c", "d"].iter().for_each(|owner| tally.add(&charge(owner, 250)));
        assert!(tally.has_room(&charge("e", 25), 1000) && !tally.has_room(&charge("e", 26), 1000));
        tally.remove(&charge("a/policies", 250));
        assert!(tally.has_room(&charge("a/policies", 250), 1000));
        tally.add(&charge("", 10_000));
        assert!(!tally.has_room(&charge("e", 1), 1000));
    }

    #[test]
    fn a_charge_reads_back_and_an_older_request_counts_as_one() {
        let mut document = Value::Null;
        assert_eq!(Charge::read(&entry(document.clone())), charge("", 1));
        charge("a/policies", 3).write(&mut document);
        let read = Charge::read(&entry(document));
        assert_eq!((read.namespace(), read), ("a".into(), charge("a/policies", 3)));
    }
}
