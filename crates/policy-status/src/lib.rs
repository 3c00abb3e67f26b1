//! Keeps each policy's status true: whether it is enforced, and what was generated from it. Likewise
//! each exception's: when it ends, and what it was used for.

mod desired;
mod exception_expiry;
mod exception_uses;
mod permissions;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use desired::Observed;
pub use exception_expiry::keep_exception_statuses;
pub use exception_uses::note_exception_uses;
use jiff::Timestamp;
use kanon_client::ApiError;
use kanon_cluster::policies::{
    Key, Registered, Snapshot, Stored, with_hashed_autogen, write_status,
};
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_engine::PolicyKind;
use kanon_value::Value;
use parking_lot::Mutex;
use permissions::Permissions;
use tokio::time::Instant;

const WORKERS: usize = 4;

/// The webhooks cover a new policy within moments. Only a longer wait is worth a write that says so.
const REGISTRATION_GRACE: Duration = Duration::from_secs(10);

/// Runs for as long as this process leads the admission role.
pub async fn run(cluster: Arc<Cluster>, registered: Registered) {
    keep(cluster, registered, false).await;
}

/// For the policies that delete, which only the cleanup role loads. They need no webhook.
pub async fn run_for_deleting(cluster: Arc<Cluster>) {
    let (_never, registered) = tokio::sync::watch::channel(None);
    keep(cluster, registered, true).await;
}

async fn keep(cluster: Arc<Cluster>, registered: Registered, is_for_deleting: bool) {
    let name = if is_for_deleting { "cleanup-status-controller" } else { "status-controller" };
    let controller = Controller {
        queue: Queue::new(name).by_namespace(|key: &Key| key.name.namespace.clone()),
        is_for_deleting,
        permissions: Permissions::default(),
        known: Mutex::default(),
        hasher: RandomState::new(),
        registered,
        cluster,
    };
    tokio::join!(
        controller.follow(),
        controller.queue.run(WORKERS, |key| controller.reconcile(key))
    );
}

struct Known {
    document: Value,
    /// `None` while the webhooks cover the policy.
    uncovered_since: Option<Instant>,
    /// A hash of the last status sent, with what the API server made of it with its defaults.
    written: Option<u64>,
}

struct Controller {
    cluster: Arc<Cluster>,
    registered: Registered,
    queue: Queue<Key>,
    is_for_deleting: bool,
    permissions: Permissions,
    known: Mutex<BTreeMap<Key, Known>>,
    hasher: RandomState,
}

impl Controller {
    async fn follow(&self) {
        let mut snapshots = self.cluster.snapshots();
        let mut registered = self.registered.clone();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            let covered = registered.borrow_and_update().clone();
            self.note_changes(&snapshot, covered.as_deref());
            drop((snapshot, covered));
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                Ok(()) = registered.changed() => {}
                else => return,
            }
        }
    }

    fn note_changes(&self, snapshot: &Snapshot, registered: Option<&Snapshot>) {
        let mut known = self.known.lock();
        known.retain(|key, _| snapshot.stored.contains_key(key));
        for (key, stored) in
            snapshot.stored.iter().filter(|(_, stored)| self.kind_of(stored).is_some())
        {
            let covered = self.is_for_deleting
                || is_covered(stored, registered.and_then(|registered| registered.stored.get(key)));
            let entry = known.entry(key.clone());
            let entry = entry.or_insert(Known {
                document: Value::Null,
                uncovered_since: None,
                written: None,
            });
            if entry.document != stored.document || entry.uncovered_since.is_none() != covered {
                entry.document = stored.document.clone();
                entry.uncovered_since =
                    (!covered).then(|| entry.uncovered_since.unwrap_or_else(Instant::now));
                self.queue.add(key.clone());
            }
        }
    }

    async fn reconcile(&self, key: Key) -> Result<(), ApiError> {
        let snapshot = self.cluster.snapshot();
        let Some((stored, kind)) =
            snapshot.stored.get(&key).and_then(|it| Some((it, self.kind_of(it)?)))
        else {
            return Ok(());
        };
        let (uncovered_since, written) = match self.known.lock().get(&key) {
            Some(known) if known.document == stored.document => {
                (known.uncovered_since, known.written)
            }
            // `follow` has yet to see this version, and will queue it.
            _ => return Ok(()),
        };
        let left = uncovered_since.map(|since| REGISTRATION_GRACE.saturating_sub(since.elapsed()));
        if let Some(left) = left.filter(|left| !left.is_zero()) {
            self.queue.add_after(key, left);
            return Ok(());
        }
        let mut missing_permissions = Vec::new();
        if desired::needs_permissions(kind, &stored.document) {
            let valid_for;
            (missing_permissions, valid_for) =
                self.permissions.missing(&self.cluster, &stored.document).await;
            self.queue.add_after(key.clone(), valid_for);
        }
        let observed =
            Observed { kind, stored, covered: uncovered_since.is_none(), missing_permissions };
        let mut document = stored.document.clone();
        document.set_at(&["status"], observed.status(Timestamp::now()));
        let wanted = with_hashed_autogen(document.clone());
        let hash_with =
            |kept: &Value| self.hasher.hash_one([&wanted, kept].map(|it| it.at(&["status"])));
        if wanted.at(&["status"]) == stored.document.at(&["status"])
            || written == Some(hash_with(&stored.document))
        {
            return Ok(());
        }
        if let Some(answer) = write_status(&self.cluster.client, &document).await?
            && let Some(known) = self.known.lock().get_mut(&key)
        {
            known.written = Some(hash_with(&with_hashed_autogen(answer)));
        }
        Ok(())
    }

    /// The kind, if it is one whose status is written here.
    fn kind_of(&self, stored: &Stored) -> Option<PolicyKind> {
        PolicyKind::of(&stored.document)
            .filter(|kind| !kind.is_native() && desired::deletes(*kind) == self.is_for_deleting)
    }
}

/// Whether there is nothing to wait for: the webhooks were built for this very version, or it needs none.
fn is_covered(stored: &Stored, registered: Option<&Stored>) -> bool {
    stored.policy().is_none_or(|policy| {
        !policy.traits().admission
            || registered.and_then(Stored::policy).is_some_and(|other| policy.id() == other.id())
    })
}
