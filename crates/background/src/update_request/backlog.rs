//! Counts the stored UpdateRequests against the quota of each namespace or user.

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

use super::evidence::{self, Evidence, FirstRead};

/// The annotation of an UpdateRequest that holds its [`Usage`], as `v1 COUNT OWNER`.
const ANNOTATION: &str = "kanon/share";
/// A larger UpdateRequest counts as several.
const ORDINARY_BYTES: usize = 256 << 10;
/// Each owner's quota while the cluster is over its threshold.
const MIN_QUOTA: usize = 25;
/// At this many times the threshold, every quota is zero.
const HARD_LIMIT_FACTOR: usize = 10;

/// A number of UpdateRequests, and whose quota they count against.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The trigger's namespace, or the user if it has none. A namespace's own policies have
    /// `NAMESPACE/policies`, so that they cannot crowd out the cluster's.
    pub owner: Str,
    pub count: usize,
}

impl Usage {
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

pub fn quota(threshold: usize) -> usize {
    (threshold / 4).max(MIN_QUOTA)
}

#[derive(Default)]
struct Counts {
    by_owner: FxHashMap<Str, usize>,
    total: usize,
}

impl Counts {
    fn of(&self, owner: &str) -> usize {
        self.by_owner.get(owner).copied().unwrap_or_default()
    }

    fn add(&mut self, usage: &Usage) {
        *self.by_owner.entry(usage.owner.clone()).or_default() += usage.count;
        self.total += usage.count;
    }

    fn remove(&mut self, usage: &Usage) {
        match self.of(&usage.owner).saturating_sub(usage.count) {
            0 => self.by_owner.remove(&usage.owner),
            left => self.by_owner.insert(usage.owner.clone(), left),
        };
        self.total = self.total.saturating_sub(usage.count);
    }

    fn fits(&self, usage: &Usage, threshold: usize) -> bool {
        let allowed = match self.total {
            total if total < threshold => quota(threshold),
            total if total < threshold.max(MIN_QUOTA).saturating_mul(HARD_LIMIT_FACTOR) => {
                MIN_QUOTA
            }
            _ => 0,
        };
        self.of(&usage.owner) + usage.count <= allowed
    }
}

#[derive(Default)]
struct Shared {
    counts: Mutex<Counts>,
    freed: Notify,
    /// The reviews that wait for a delegated first read, by the name of their UpdateRequest.
    delegated: Mutex<FxHashMap<Str, oneshot::Sender<bool>>>,
}

pub struct Backlog {
    /// Each UpdateRequest, cut down by [`entry`].
    pub waiting: Mirror,
    shared: Arc<Shared>,
    counter: AbortHandle,
}

/// Counts UpdateRequests that are yet to be stored.
pub struct Reservation(Arc<Shared>, Usage);

pub fn entry(document: Value) -> Value {
    let field = |key| document.at(&["metadata", key]).clone();
    let first_read = Evidence::read(&document).ok().flatten().map(|it| it.first_read);
    let annotations = field("annotations");
    value!({
        "name": field("name"), "uid": field("uid"), "generation": field("generation"),
        "share": annotations.at(&[ANNOTATION]).clone(),
        "evidence": evidence::digest(annotations.at(&[evidence::ANNOTATION])),
        "delegated": first_read == Some(FirstRead::Delegated),
        "refuted": first_read == Some(FirstRead::Differs),
    })
}

pub fn is_delegated(entry: &Value) -> bool {
    entry.at(&["delegated"]).as_bool() == Some(true)
}

impl Backlog {
    pub fn start(cluster: &Cluster) -> Self {
        let requests = super::collection(cluster).metadata_only();
        let waiting = Mirror::start_trimmed(&cluster.client, requests, entry);
        let shared = Arc::new(Shared::default());
        let counting = shared.clone();
        let mut changes = waiting.changes();
        let listed = waiting.all();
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
        self.shared.counts.lock().of(owner)
    }

    /// Waits until `usage` fits in its owner's quota.
    pub async fn reserve(&self, usage: &Usage, threshold: usize) -> Reservation {
        loop {
            let freed = self.shared.freed.notified();
            {
                let mut counts = self.shared.counts.lock();
                if counts.fits(usage, threshold) {
                    counts.add(usage);
                    return Reservation(self.shared.clone(), usage.clone());
                }
            }
            freed.await;
        }
    }

    /// Tells whether the background controller's read refutes the review in the UpdateRequest `name`.
    pub fn refutation(&self, name: &str) -> oneshot::Receiver<bool> {
        let (sender, receiver) = oneshot::channel();
        let mut delegated = self.shared.delegated.lock();
        delegated.retain(|_, sender| !sender.is_closed());
        delegated.insert(name.into(), sender);
        receiver
    }
}

impl Shared {
    fn count(&self, counted: &mut FxHashMap<Str, Usage>, name: Str, entry: Option<&Value>) {
        if let Some(entry) = entry.filter(|entry| !is_delegated(entry))
            && let Some(review) = self.delegated.lock().remove(&name)
        {
            review.send(entry.at(&["refuted"]).as_bool() == Some(true)).ok();
        }
        let mut counts = self.counts.lock();
        counted.remove(&name).inspect(|old| counts.remove(old));
        match entry.map(Usage::read) {
            Some(usage) => {
                counts.add(&usage);
                counted.insert(name, usage);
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
        self.0.counts.lock().remove(&self.1);
        self.0.freed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(owner: &str, count: usize) -> Usage {
        Usage { owner: owner.into(), count }
    }

    #[test]
    fn a_full_quota_holds_up_only_its_owner() {
        let mut counts = Counts::default();
        counts.add(&usage("a/policies", 250));
        assert!(!counts.fits(&usage("a/policies", 1), 1000));
        assert!(counts.fits(&usage("a", 250), 1000) && !counts.fits(&usage("a", 251), 1000));
        ["b", "c", "d"].iter().for_each(|owner| counts.add(&usage(owner, 250)));
        assert!(counts.fits(&usage("e", 25), 1000) && !counts.fits(&usage("e", 26), 1000));
        counts.remove(&usage("a/policies", 250));
        assert!(counts.fits(&usage("a/policies", 250), 1000));
        counts.add(&usage("", 10_000));
        assert!(!counts.fits(&usage("e", 1), 1000));
    }

    #[test]
    fn usage_reads_back_and_an_older_request_counts_as_one() {
        let mut document = Value::Null;
        assert_eq!(Usage::read(&entry(document.clone())), usage("", 1));
        usage("a/policies", 3).write(&mut document);
        let read = Usage::read(&entry(document));
        assert_eq!((read.namespace(), read), ("a".into(), usage("a/policies", 3)));
    }
}
