//! Hands the policies that ask for it to the API server, as native admission policies.
//!
//! Admission stops enforcing a policy once its status says that a native one was generated. So that
//! one of the two always holds, the status turns true after the native policy has taken effect, and
//! the native policy is deleted after the webhooks cover the original again.

mod from_cel;
mod from_rule;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kanon_engine::report::Reference;
use kanon_engine::{Exception, ExceptionScope, KindSelector, Policy, PolicyKind, ResourceName};
use kanon_value::{Str, Value, value};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::api::{ApiError, Change, Collection, Mirror};
use crate::events::{Action, Event, Events, Reason, Source, shortened};
use crate::policies::{Key, Snapshot, Stored};
use crate::queue::Queue;
use crate::serve::Registered;
use crate::state::Cluster;

const WORKERS: usize = 2;
/// API servers load native policies once a second.
const TIME_TO_TAKE_EFFECT: SignedDuration = SignedDuration::from_secs(3);
const RECHECK: Duration = Duration::from_millis(500);
/// A right or a CRD that is missing now may be there later.
const RETRY_WHEN_SKIPPED: Duration = Duration::from_secs(60);
const MAX_MESSAGE: usize = 2048;
const NO_REPORTS_LABEL: &str = "reports.kyverno.io/disabled";

/// The specs of a native policy and its binding.
#[derive(Debug, PartialEq)]
struct Native {
    policy: Value,
    binding: Value,
}

/// Runs for as long as this process leads the admission role.
pub async fn run(cluster: Arc<Cluster>, events: Events, registered: Registered) {
    let (wake, woken) = mpsc::unbounded_channel();
    let queue = Queue::new("admissionpolicy-generator", &cluster.observers);
    let controller = Controller {
        cluster,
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
    events: Events,
    registered: Registered,
    queue: Queue<Key>,
    /// Started for the first policy that needs each, so that edits to what was generated are undone.
    watches: Mutex<BTreeMap<Collection, Mirror>>,
    wake: mpsc::UnboundedSender<Change>,
    /// By kind and name: the last spec sent, and what the API server made of it with its defaults.
    written: Mutex<BTreeMap<(Str, Str), (Value, Value)>>,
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

/// The exceptions of `policy` that count at `now`.
fn in_force<'a>(
    snapshot: &'a Snapshot,
    policy: &Arc<Policy>,
    scope: &ExceptionScope,
    now: Timestamp,
) -> Vec<&'a Exception> {
    let is_honoured = |exception: &&Exception| match scope {
        ExceptionScope::Disabled => false,
        ExceptionScope::Unset => !policy.kind().has_rules(),
        ExceptionScope::Namespace(namespace) => *namespace == exception.name().namespace,
        ExceptionScope::Everywhere => true,
    };
    let exceptions = snapshot.set.exceptions_of(policy).iter().map(Arc::as_ref);
    exceptions
        .filter(is_honoured)
        .filter(|it| it.expires_at().is_none_or(|end| now < end))
        .collect()
}

/// One policy's native policy or binding.
struct Part {
    kind: String,
    name: String,
    collection: Collection,
}

impl Controller {
    async fn follow(&self, mut woken: mpsc::UnboundedReceiver<Change>) {
        let mut snapshots = self.cluster.snapshots();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            for (key, stored) in &snapshot.stored {
                let Some(kind) =
                    PolicyKind::of(&stored.document).filter(|kind| family(*kind).is_some())
                else {
                    continue;
                };
                let [generated, message] = status_paths(kind).map(|path| stored.document.at(path));
                let has_history = generated.as_bool() == Some(true)
                    || message.as_str().is_some_and(|it| !it.is_empty());
                if has_history || stored.policy().is_some_and(|policy| asks_for_native(policy)) {
                    self.queue.add(key.clone());
                }
            }
            drop(snapshot);
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                Some(_) = woken.recv() => while woken.try_recv().is_ok() {},
                else => return,
            }
        }
    }

    /// The policy and its binding, if the flags allow their kinds and the server has them.
    fn parts(&self, policy: &Policy) -> Option<[Part; 2]> {
        let (prefix, kind) = family(policy.kind())?;
        let catalog = self.cluster.discovery.catalog();
        let part = |kind: String, suffix: &str| {
            let selector = KindSelector::in_api_version("admissionregistration.k8s.io/*", &kind);
            let collection =
                Collection::of(&catalog.select(ResourceName::Kind(&selector)).first()?.resource);
            Some(Part {
                kind,
                name: format!("{prefix}-{}{suffix}", policy.name().name),
                collection,
            })
        };
        let parts = [part(kind.to_owned(), "")?, part(format!("{kind}Binding"), "-binding")?];
        if self.is_enabled(policy) {
            for Part { collection, .. } in &parts {
                self.watches.lock().entry(collection.clone()).or_insert_with(|| {
                    let managed =
                        collection.clone().labelled("app.kubernetes.io/managed-by=kyverno");
                    let mirror = Mirror::start(&self.cluster.client, managed.metadata_only());
                    mirror.send_changes_to(self.wake.clone());
                    mirror
                });
            }
        }
        Some(parts)
    }

    fn is_enabled(&self, policy: &Policy) -> bool {
        match policy.kind() {
            PolicyKind::MutatingPolicy => self.cluster.args.generate_mutating_admission_policy,
            _ => self.cluster.args.generate_validating_admission_policy,
        }
    }

    async fn reconcile(&self, key: Key) -> Result<(), ApiError> {
        let (snapshot, now) = (self.cluster.snapshot(), Timestamp::now());
        let Some((stored, policy)) =
            snapshot.stored.get(&key).and_then(|it| Some((it, it.policy()?)))
        else {
            return Ok(());
        };
        let Some((_, kind)) = family(policy.kind()) else { return Ok(()) };
        let exceptions = in_force(&snapshot, policy, &self.cluster.config().engine.exceptions, now);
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
                Ok(_) => return self.show(stored, policy, None).await.map(drop),
                Err(Unmade::Obstacle(obstacle)) => obstacle,
                Err(Unmade::Api(error)) => return Err(error),
            },
        };
        if asks_for_native(policy) {
            self.queue.add_after(key.clone(), RETRY_WHEN_SKIPPED);
        }
        let message = format!("skip generating {kind}: {obstacle}.");
        if self.show(stored, policy, Some(&message)).await? || !self.is_registered(&key, policy) {
            self.queue.add_after(key, RECHECK);
            return Ok(());
        }
        match self.withdraw(policy, parts.iter().flatten().rev()).await {
            Err(ApiError::Forbidden(_)) => Ok(()),
            withdrawn => withdrawn,
        }
    }

    fn is_registered(&self, key: &Key, policy: &Arc<Policy>) -> bool {
        let registered = self.registered.borrow();
        let known = registered.as_ref().and_then(|snapshot| snapshot.stored.get(key)?.policy());
        known.is_some_and(|known| Arc::ptr_eq(known, policy))
    }

    /// Writes both parts, and gives the time at which the later was created.
    async fn generate(
        &self,
        policy: &Policy,
        exceptions: &[&Exception],
        parts: &[Part; 2],
    ) -> Result<Timestamp, Unmade> {
        let native = match policy.as_rules() {
            Some(body) => {
                from_rule::translate(body.spec(), exceptions, &self.cluster.discovery.catalog())
            }
            None => from_cel::translate(policy, exceptions),
        };
        let Native { policy: spec, mut binding } = native.map_err(Unmade::Obstacle)?;
        let [policy_part, binding_part] = parts;
        binding.set_at(&["policyName"], policy_part.name.as_str());
        let created = self.ensure(policy, policy_part, spec).await?;
        Ok(created.max(self.ensure(policy, binding_part, binding).await?))
    }

    async fn ensure(&self, policy: &Policy, part: &Part, spec: Value) -> Result<Timestamp, Unmade> {
        let (client, owner) = (&self.cluster.client, Reference::of(policy.document()));
        let mut document = self.find(part).await?.unwrap_or_else(|| {
            value!({"apiVersion": part.collection.api_version(), "kind": part.kind, "metadata": {"name": part.name}})
        });
        let (before, is_new) = (document.clone(), document.get("spec").is_none());
        if !is_new && !is_generated_from(&document, policy) {
            return Err(Unmade::Obstacle(format!(
                "{} {} belongs to somebody else",
                part.kind, part.name
            )));
        }
        let reference = value!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid});
        document.set_at(&["metadata", "ownerReferences"], vec![reference]);
        document.set_at(&["metadata", "labels", "app.kubernetes.io/managed-by"], "kyverno");
        match policy.document().at(&["metadata", "labels"]).get(NO_REPORTS_LABEL) {
            Some(_) => document.set_at(&["metadata", "labels", NO_REPORTS_LABEL], "true"),
            None => drop(document.remove_at(&["metadata", "labels", NO_REPORTS_LABEL])),
        }
        let id = (Str::from(&part.kind), Str::from(&part.name));
        let is_current = self
            .written
            .lock()
            .get(&id)
            .is_some_and(|(sent, kept)| *sent == spec && kept == before.at(&["spec"]));
        if !is_current || document != before {
            document.set_at(&["spec"], spec.clone());
            document = if is_new {
                client.create(&part.collection, &document).await
            } else {
                client.replace(&part.collection, &document).await
            }?;
            self.written.lock().insert(id, (spec, document.at(&["spec"]).clone()));
        }
        if is_new {
            let family =
                if policy.kind() == PolicyKind::MutatingPolicy { "mutating" } else { "validating" };
            let what = if part.kind.ends_with("Binding") { "policy binding" } else { "policy" };
            self.events.emit(Event {
                source: Source::Generate,
                reason: Reason::PolicyApplied,
                action: Action::Generated,
                note: format!(
                    "successfully generated {family} admission {what} {} from policy {}",
                    part.name, owner.name
                )
                .into(),
                regarding: owner,
                related: Some(Reference::of(&document)),
            });
        }
        Ok(document.str_at(&["metadata", "creationTimestamp"]).parse().unwrap_or_default())
    }

    /// Kyverno's chart grants the right to list these kinds, and not always the right to get them.
    async fn find(&self, part: &Part) -> Result<Option<Value>, ApiError> {
        Ok(self.cluster.client.list(&part.collection.clone().named(&part.name)).await?.pop())
    }

    async fn withdraw(
        &self,
        policy: &Policy,
        parts: impl Iterator<Item = &Part>,
    ) -> Result<(), ApiError> {
        for part in parts {
            if let Some(stored) = self.find(part).await?.filter(|it| is_generated_from(it, policy))
            {
                self.cluster
                    .client
                    .delete(&part.collection, &part.name, stored.str_at(&["metadata", "uid"]), None)
                    .await?;
            }
            self.written.lock().remove(&(Str::from(&part.kind), Str::from(&part.name)));
        }
        Ok(())
    }

    /// Puts in the status why there is no native policy, or that there is one. It is `true` if the
    /// status said otherwise.
    async fn show(
        &self,
        stored: &Stored,
        policy: &Policy,
        obstacle: Option<&str>,
    ) -> Result<bool, ApiError> {
        let ([generated, message], mut document) =
            (status_paths(policy.kind()), stored.document.clone());
        document.set_at(generated, obstacle.is_none());
        document.set_at(message, shortened(obstacle.unwrap_or_default().into(), MAX_MESSAGE));
        if document == stored.document {
            return Ok(false);
        }
        match self
            .cluster
            .client
            .replace(&stored.collection().subresource("status"), &document)
            .await
        {
            // The watch brings the newer version, or the deletion.
            Ok(_) | Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => Ok(true),
            Err(error) => Err(error),
        }
    }
}

/// By name, so that a policy that was deleted and created again takes over before the collector comes.
fn is_generated_from(object: &Value, policy: &Policy) -> bool {
    let mut owners = object.list_at(&["metadata", "ownerReferences"]).iter();
    owners.any(|it| {
        it.str_at(&["kind"]) == policy.kind().as_str() && it.str_at(&["name"]) == policy.name().name
    })
}

enum Unmade {
    Obstacle(String),
    Api(ApiError),
}

impl From<ApiError> for Unmade {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Forbidden(cause) => {
                Self::Obstacle(format!("insufficient permissions: {cause}"))
            }
            ApiError::Invalid(cause) => {
                Self::Obstacle(format!("the API server refuses it: {cause}"))
            }
            other => Self::Api(other),
        }
    }
}
