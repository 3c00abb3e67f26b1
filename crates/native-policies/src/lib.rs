//! Hands the policies that ask for it to the API server, as native admission policies.
//!
//! Admission stops enforcing a policy once its status says that a native one was generated. So that
//! one of the two always holds, the status turns true after the native policy has taken effect, and
//! the native policy is deleted after the webhooks cover the original again.

mod exemptions;
mod from_cel;
mod from_rule;
mod objects;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kanon_client::{ApiError, Change, Collection, Mirror};
use kanon_cluster::events::Events;
use kanon_cluster::policies::{
    Key, Registered, Snapshot, Stored, exceptions_in_force, patch_status,
};
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_engine::{ObjectName, Policy, PolicyKind};
use kanon_telemetry::shortened;
use kanon_value::{Str, Value};
use objects::{GenerateError, WrittenSpec};
use parking_lot::Mutex;
use tokio::sync::mpsc;

const WORKERS: usize = 2;
/// API servers load native policies once a second.
const TIME_TO_TAKE_EFFECT: SignedDuration = SignedDuration::from_secs(3);
const RECHECK: Duration = Duration::from_millis(500);
/// A right or a CRD that is missing now may be there later.
const RETRY_WHEN_SKIPPED: Duration = Duration::from_secs(60);
const MAX_MESSAGE: usize = 2048;

/// The specs of a native policy and its binding.
#[derive(Debug, PartialEq)]
struct Native {
    policy: Value,
    binding: Value,
}

/// Which native kinds are generated for the policies that ask for it.
#[derive(Clone, Copy, Debug)]
pub struct NativePolicySettings {
    pub validating: bool,
    pub mutating: bool,
}

/// Runs for as long as this process leads the admission role.
pub async fn run(
    cluster: Arc<Cluster>,
    settings: NativePolicySettings,
    events: Events,
    registered: Registered,
) {
    let (wake, woken) = mpsc::unbounded_channel();
    let queue = Queue::new("admissionpolicy-generator");
    let controller = Controller {
        cluster,
        settings,
        events,
        registered,
        queue,
        watches: Mutex::default(),
        wake,
        written: Mutex::default(),
    };
    tokio::join!(
        controller.follow(woken),
        controller.queue.run(WORKERS, |key| controller.reconcile(key))
    );
}

struct Controller {
    cluster: Arc<Cluster>,
    settings: NativePolicySettings,
    events: Events,
    registered: Registered,
    queue: Queue<Key>,
    /// Started for the first policy that needs each, so that edits to what was generated are undone.
    watches: Mutex<BTreeMap<Collection, Mirror>>,
    wake: mpsc::UnboundedSender<Change>,
    /// By kind and name.
    written: Mutex<BTreeMap<(Str, Str), WrittenSpec>>,
}

/// The prefix of the generated names, and the kind generated.
fn family(kind: PolicyKind) -> Option<(&'static str, &'static str)> {
    match kind {
        PolicyKind::ClusterPolicy => Some(("cpol", "ValidatingAdmissionPolicy")),
        PolicyKind::ValidatingPolicy => Some(("vpol", "ValidatingAdmissionPolicy")),
        PolicyKind::MutatingPolicy => Some(("mpol", "MutatingAdmissionPolicy")),
        _ => None,
    }
}

fn asks_for_native(policy: &Policy) -> bool {
    let rules = policy.as_rules().into_iter().flat_map(|body| &body.spec().rules);
    let mut cel_rules = rules.filter_map(|rule| rule.validate.as_ref()?.cel.as_ref());
    cel_rules.any(|cel| cel.generate)
        || policy.as_cel().is_some_and(|cel| cel.switches().native_policy)
}

/// Where the status says whether a native policy was generated, and why not.
fn status_paths(kind: PolicyKind) -> [&'static [&'static str]; 2] {
    if kind.has_rules() {
        [
            &["status", "validatingadmissionpolicy", "generated"],
            &["status", "validatingadmissionpolicy", "message"],
        ]
    } else {
        [&["status", "generated"], &["status", "conditionStatus", "message"]]
    }
}

/// For each policy that has, had or wants a native one: its document and those of its exceptions.
fn inputs(snapshot: &Snapshot) -> BTreeMap<Key, Vec<Value>> {
    let of_policy = |(key, stored): (&Key, &Stored)| {
        let policy = stored.policy().filter(|policy| family(policy.kind()).is_some())?;
        let [generated, message] = status_paths(policy.kind()).map(|path| stored.document.at(path));
        let has_history =
            generated.as_bool() == Some(true) || message.as_str().is_some_and(|it| !it.is_empty());
        let exceptions = snapshot.set.exceptions_of(policy).iter().map(|it| it.document());
        (has_history || asks_for_native(policy))
            .then(|| (key.clone(), exceptions.chain([&stored.document]).cloned().collect()))
    };
    snapshot.stored.iter().filter_map(of_policy).collect()
}

fn owners(generated: &Value) -> impl Iterator<Item = Key> {
    generated.list_at(&["metadata", "ownerReferences"]).iter().map(|owner| {
        let name = ObjectName { name: owner.str_at(&["name"]).into(), ..ObjectName::default() };
        Key { name, ..Key::of(owner) }
    })
}

impl Controller {
    async fn follow(&self, mut woken: mpsc::UnboundedReceiver<Change>) {
        let mut snapshots = self.cluster.snapshots();
        let mut known = BTreeMap::new();
        let mut configs = self.cluster.configs();
        snapshots.mark_changed();
        loop {
            tokio::select! {
                Ok(()) = snapshots.changed() => {
                    let inputs = inputs(&snapshots.borrow_and_update());
                    let changed = inputs.iter().filter(|(key, it)| known.get(*key) != Some(*it));
                    changed.for_each(|(key, _)| self.queue.add(key.clone()));
                    known = inputs;
                }
                Ok(()) = configs.changed() => known.keys().for_each(|key| self.queue.add(key.clone())),
                Some(change) = woken.recv() => {
                    let owners = change.old.iter().flat_map(owners);
                    owners.filter(|key| known.contains_key(key)).for_each(|key| self.queue.add(key));
                }
                else => return,
            }
        }
    }

    fn is_enabled(&self, policy: &Policy) -> bool {
        match policy.kind() {
            PolicyKind::MutatingPolicy => self.settings.mutating,
            _ => self.settings.validating,
        }
    }

    async fn reconcile(&self, key: Key) -> Result<(), ApiError> {
        let snapshot = self.cluster.snapshot();
        let now = Timestamp::now();
        let Some((stored, policy)) =
            snapshot.stored.get(&key).and_then(|it| Some((it, it.policy()?)))
        else {
            return Ok(());
        };
        let Some((_, kind)) = family(policy.kind()) else { return Ok(()) };
        let exceptions = exceptions_in_force(
            &snapshot.set,
            policy,
            &self.cluster.config().engine.exceptions,
            now,
        );
        for end in exceptions.iter().filter_map(|exception| exception.expires_at()) {
            self.queue.add_after(key.clone(), now.duration_until(end).unsigned_abs());
        }
        let parts = self.parts(policy);
        let obstacle = match &parts {
            _ if !asks_for_native(policy) => "not enabled".to_owned(),
            _ if !self.is_enabled(policy) => format!("--generate{kind} is off"),
            None => "the API server does not serve it".to_owned(),
            Some(parts) => match self.generate(policy, &exceptions, parts).await {
                Ok(created) if now.duration_since(created).abs() < TIME_TO_TAKE_EFFECT => {
                    self.queue.add_after(key, RECHECK);
                    return Ok(());
                }
                Ok(_) => {
                    // A kind that a resource filter names may be served later.
                    self.queue.add_after(key, RETRY_WHEN_SKIPPED);
                    return self.write_generated_status(stored, policy, None).await.map(drop);
                }
                Err(GenerateError::Skipped(obstacle)) => obstacle,
                Err(GenerateError::Api(error)) => return Err(error),
            },
        };
        if asks_for_native(policy) {
            self.queue.add_after(key.clone(), RETRY_WHEN_SKIPPED);
        }
        let message = format!("skip generating {kind}: {obstacle}.");
        if self.write_generated_status(stored, policy, Some(&message)).await?
            || !self.is_registered(&key, policy)
        {
            self.queue.add_after(key, RECHECK);
            return Ok(());
        }
        match self.delete_generated(policy, parts.iter().flatten().rev()).await {
            Err(ApiError::Forbidden(_)) => Ok(()),
            deleted => deleted,
        }
    }

    fn is_registered(&self, key: &Key, policy: &Arc<Policy>) -> bool {
        let registered = self.registered.borrow();
        let known = registered.as_ref().and_then(|snapshot| snapshot.stored.get(key)?.policy());
        known.is_some_and(|known| known.id() == policy.id())
    }

    /// Puts in the status why there is no native policy, or that there is one. It is `true` if the
    /// status said otherwise.
    async fn write_generated_status(
        &self,
        stored: &Stored,
        policy: &Policy,
        obstacle: Option<&str>,
    ) -> Result<bool, ApiError> {
        let (paths @ [generated, message], mut changes) =
            (status_paths(policy.kind()), Value::Null);
        changes.set_at(generated, obstacle.is_none());
        changes.set_at(message, shortened(obstacle.unwrap_or_default().into(), MAX_MESSAGE));
        if paths.iter().all(|it| changes.at(it) == stored.document.at(it)) {
            return Ok(false);
        }
        patch_status(&self.cluster.client, &stored.document, changes).await.map(|_| true)
    }
}
