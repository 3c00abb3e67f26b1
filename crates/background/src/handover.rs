//! Admission's side: turning the requests that trigger a policy into UpdateRequests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use kanon_client::metadata;
use kanon_cluster::events::Events;
use kanon_cluster::settings::{ClusterSettings, Role};
use kanon_cluster::state::Cluster;
use kanon_cluster::triggers::{Backlogged, Triggers};
use kanon_engine::{
    Evaluation, FailurePolicy, Operation, Outcome, Policy, PolicyKind, PolicySet, Request, Stage,
};
use kanon_runtime::share::Shares;
use kanon_runtime::tasks;
use kanon_telemetry::metrics;
use kanon_value::{Str, Value};
use tokio::time::timeout_at;

use crate::backlog::{self, Backlog, Charge};
use crate::claims::synchronizing;
use crate::filing::Filing;
use crate::labels::{self, Owner};
use crate::order::{self, Action, Order};
use crate::room::HEAVY;
use crate::rules::{self, PolicyId, Rule};
use crate::signature;

/// How long an answer to the API server waits for room in the backlog.
const ROOM_PATIENCE: Duration = Duration::from_secs(2);
/// How long it then waits for its UpdateRequests to be stored.
const PATIENCE: Duration = Duration::from_secs(5);
/// Even a late answer must not overtake the first read. A deadline is this far from the timeout.
const LEAST_PATIENCE: Duration = Duration::from_millis(100);
const TURN: Duration = Duration::from_millis(1);
/// The controller reads the stored object in any case.
const MAX_OBJECT_WEIGHT: usize = 128 << 10;
/// Beyond twice the review's objects, for the stored object's `managedFields`.
const READ_ALLOWANCE: usize = 32 << 10;
const MAX_PROOF_BYTES: usize = 8 << 10;

/// Where admission hands triggers to the background controller, which may be another process.
#[derive(Clone)]
pub struct Handover {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) events: Events,
    pub(crate) backlog: Arc<Backlog>,
    /// The bytes of the requests whose UpdateRequests are being stored.
    filing: Arc<Shares>,
}

impl Triggers for Handover {
    fn offer<'a>(
        &'a self,
        set: &'a PolicySet,
        stages: &'a [Stage],
        request: &'a Request,
        wanted: &'a (dyn Fn(&Policy) -> bool + Sync),
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), Backlogged>> {
        Box::pin(self.request_work(set, stages, request, wanted, deadline))
    }
}

impl Handover {
    pub fn start(cluster: &Arc<Cluster>, events: Events) -> Self {
        tasks::spawn("signing key", signature::provide_key(cluster.clone()));
        let filing =
            Shares::new(cluster.settings.memory.queues, cluster.settings.memory.queues / 4).into();
        Self { cluster: cluster.clone(), events, backlog: Backlog::start(cluster).into(), filing }
    }

    async fn request_work(
        &self,
        set: &PolicySet,
        stages: &[Stage],
        request: &Request,
        wanted: &(dyn Fn(&Policy) -> bool + Sync),
        deadline: Instant,
    ) -> Result<(), Backlogged> {
        if request.dry_run || stages.is_empty() {
            return Ok(());
        }
        let mut orders = Vec::from_iter(self.restoration(request, wanted));
        let mut turn = Instant::now();
        for &stage in stages {
            for policy in candidates(set, stage, request).into_iter().filter(|it| wanted(it)) {
                let order = self.order(set, policy, stage, request, deadline);
                orders.extend(order.map(|order| (policy.clone(), order)));
                // One request may meet hundreds of policies, and this thread serves others too.
                if turn.elapsed() > TURN {
                    tokio::task::yield_now().await;
                    turn = Instant::now();
                }
            }
        }
        if orders.is_empty() {
            Ok(())
        } else {
            Box::pin(self.store(orders, request, deadline)).await
        }
    }

    async fn store(
        &self,
        orders: Vec<(Arc<Policy>, Order)>,
        request: &Request,
        deadline: Instant,
    ) -> Result<(), Backlogged> {
        let (bytes, mut by_owner) =
            (request.old_object.json_size(), BTreeMap::<Str, Vec<_>>::new());
        for (policy, order) in orders {
            let charge = Charge::of(&policy, request, bytes);
            by_owner.entry(charge.owner.clone()).or_default().push(Filing {
                policy,
                order,
                charge,
            });
        }
        let until = deadline.min(Instant::now() + ROOM_PATIENCE).into();
        let threshold = self.cluster.config().update_request_threshold;
        let (mut filings, mut reservations) = (Vec::new(), Vec::new());
        for (owner, mut owned) in by_owner {
            let charge = Charge { owner, count: owned.iter().map(|it| it.charge.count).sum() };
            match timeout_at(until, self.backlog.reserve(&charge, threshold)).await {
                Ok(reservation) => {
                    reservations.push(reservation);
                    filings.append(&mut owned);
                }
                Err(_) => self.overflow(&owned, Backlogged::Waiting(backlog::share(threshold)))?,
            }
        }
        let Some(namespace) = filings.first().map(|it| it.charge.namespace()) else {
            return Ok(());
        };
        let room = 2 * (request.object.weight() + request.old_object.weight()) + READ_ALLOWANCE;
        // A heavier object is left to the background controller, and counts as a review until the answer.
        let room = room.min(HEAVY);
        let Ok(permit) = timeout_at(until, self.filing.take(namespace, room)).await else {
            return self.overflow(&filings, Backlogged::Storing);
        };
        let now = Instant::now();
        let answered = deadline.clamp(now + LEAST_PATIENCE, now + PATIENCE);
        let (handover, request) = (self.clone(), request.clone());
        let stored = tasks::spawn_isolated(async move {
            let _held = (permit, reservations);
            handover.file_all(request, filings, room, answered).await;
        });
        // If it takes longer, it goes on after the answer.
        timeout_at(answered.into(), stored).await.ok();
        Ok(())
    }

    /// A refusal loses no trigger. Only a policy that asks for it is passed over instead.
    fn overflow(&self, filings: &[Filing], why: Backlogged) -> Result<(), Backlogged> {
        metrics::shed("update requests");
        // A watch notices what becomes of a target too.
        let triggers =
            || filings.iter().filter(|it| !matches!(it.order.action, Action::Restore(_)));
        // A GeneratingPolicy has no say in its failure policy.
        let must_hold = |Filing { policy, .. }: &Filing| {
            policy.traits().failure_policy == FailurePolicy::Fail
                || matches!(
                    policy.kind(),
                    PolicyKind::GeneratingPolicy | PolicyKind::NamespacedGeneratingPolicy
                )
        };
        if !self.cluster.settings.force_failure_policy_ignore && triggers().any(must_hold) {
            return Err(why);
        }
        triggers().for_each(|filing| self.give_up(filing, &why.to_string()));
        Ok(())
    }

    fn order(
        &self,
        set: &PolicySet,
        policy: &Arc<Policy>,
        stage: Stage,
        request: &Request,
        deadline: Instant,
    ) -> Option<Order> {
        let is_own = is_background_user(&self.cluster.settings, &request.user.username);
        let mut rules = Rule::all(policy, stage);
        rules.retain(|rule| !(is_own && rule.skips_background) && is_concerned(rule, request));
        let is_late = || Instant::now() >= deadline;
        if rules.is_empty()
            || !(is_late() || self.may_have_effect(set, policy, stage, &rules, request))
        {
            return None;
        }
        Some(Order {
            policy: PolicyId::of(policy, stage),
            rules: rules.iter().map(|rule| rule.name.into()).collect(),
            trigger: order::trigger_of(request),
            action: Action::Admitted(Box::default(), None),
        })
    }

    /// Conditions that need no lookups are cheaper to evaluate than an UpdateRequest is to write.
    fn may_have_effect(
        &self,
        set: &PolicySet,
        policy: &Arc<Policy>,
        stage: Stage,
        rules: &[Rule<'_>],
        request: &Request,
    ) -> bool {
        let is_this = |other: &Policy| std::ptr::eq(other, policy.as_ref());
        if request.operation == Operation::Delete || set.needs_lookups(stage, request, is_this) {
            return true;
        }
        let (environment, config) =
            (self.cluster.lookups.without_blocking(), self.cluster.config());
        let applies = |request: &Request| {
            let result = Evaluation::new(set, request, &environment, &config.engine)
                .run_policy(stage, policy);
            result.rules.iter().any(|it| it.outcome != Outcome::Skip || !it.exceptions.is_empty())
        };
        applies(request)
            || rules.iter().any(|rule| may_lapse(rule, request) && applies(&rule.before(request)))
            || environment.take_interruption().is_some()
    }

    /// A synchronized target is deleted or relabelled, which a watch would miss while no leader runs.
    fn restoration(
        &self,
        request: &Request,
        wanted: &dyn Fn(&Policy) -> bool,
    ) -> Option<(Arc<Policy>, Order)> {
        let proof = labels::proof(&request.old_object)?;
        let is_kept = labels::proof(&request.object).is_some_and(|new| {
            ["labels", "annotations"]
                .iter()
                .all(|it| new.at(&["metadata", it]) == proof.at(&["metadata", it]))
        });
        if is_kept
            || proof.json_size() > MAX_PROOF_BYTES
            || metadata::is_terminating(&request.namespace_object)
            || is_background_user(&self.cluster.settings, &request.user.username)
        {
            return None;
        }
        let snapshot = &*self.cluster.snapshot();
        let owner =
            Owner::of(&proof, snapshot).filter(|it| synchronizing(it, snapshot).is_some())?;
        let Owner { policy: id, rule, trigger } = owner;
        let policy = id.find(snapshot).filter(|policy| wanted(policy))?.clone();
        Some((
            policy,
            Order { policy: id, rules: vec![rule], trigger, action: Action::Restore(proof) },
        ))
    }
}

pub fn is_background_user(settings: &ClusterSettings, username: &str) -> bool {
    settings.user_of(Role::Background) == Some(username)
}

/// A deletion also concerns the policies that generated something when the object was written.
fn candidates<'a>(set: &'a PolicySet, stage: Stage, request: &Request) -> Vec<&'a Arc<Policy>> {
    let mut policies: Vec<_> = set.candidates(stage, request).collect();
    if stage == Stage::Generate && request.operation == Operation::Delete {
        for operation in [Operation::Create, Operation::Update] {
            policies.extend(set.candidates(stage, &Request { operation, ..request.clone() }));
        }
        policies.sort_by_key(|policy| Arc::as_ptr(policy));
        policies.dedup_by_key(|policy| Arc::as_ptr(policy));
    }
    policies
}

/// Whether `request` could end what the rule began for its old object.
pub fn may_lapse(rule: &Rule<'_>, request: &Request) -> bool {
    rule.synchronize
        && match request.operation {
            Operation::Update => true,
            Operation::Delete => !rule.fires_on_delete,
            Operation::Create | Operation::Connect => false,
        }
}

pub fn may_fire(rule: &Rule<'_>, request: &Request) -> bool {
    request.operation != Operation::Delete || rule.fires_on_delete
}

fn is_concerned(rule: &Rule<'_>, request: &Request) -> bool {
    (may_fire(rule, request) && rule.selects(request))
        || (may_lapse(rule, request) && rule.selects(&rule.before(request)))
}

/// `request` as the UpdateRequest for `order` holds it: without a Secret's data or a large object,
/// unless only the old object can tell what to do.
pub fn storable(policy: &Policy, order: &Order, request: &Request) -> Request {
    let mut rules = Rule::all(policy, order.policy.stage());
    rules.retain(|rule| order.rules.iter().any(|name| name == rule.name));
    let mut stored = request.clone();
    for object in [&mut stored.object, &mut stored.old_object] {
        object.remove_at(&["metadata", "managedFields"]);
    }
    let is_secret = request.object_kind.kind == "Secret" && request.object_kind.group.is_empty();
    let is_read_again = request.operation == Operation::Update || request.subresource.is_empty();
    if is_read_again && (is_secret || stored.object.weight() > MAX_OBJECT_WEIGHT) {
        stored.object = outline(&stored.object);
    }
    let is_deletion_trigger =
        request.operation == Operation::Delete && rules.iter().any(|rule| rule.fires_on_delete);
    let compares = |fields| {
        request.operation == Operation::Update
            && rules.iter().any(|rule| rule.synchronize)
            && rules::mentions(policy, fields)
    };
    let can_spare = (is_secret && !compares(&["object.data"]))
        || (stored.old_object.weight() > HEAVY && !compares(&["object.data", "object.spec"]));
    if can_spare && !is_deletion_trigger && !rules::mentions(policy, &["oldObject"]) {
        stored.old_object = outline(&stored.old_object);
    }
    stored
}

fn outline(object: &Value) -> Value {
    let Some(mut fields) = object.as_map().cloned() else { return Value::Null };
    fields.retain(|key, _| matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "type"));
    metadata::without_last_applied(fields.into())
}

#[cfg(test)]
mod tests {
    use kanon_engine::Origin;
    use kanon_value::value;

    use super::*;
    use crate::rules::tests::{compiled, generating};

    fn request(operation: Operation, old: &Value, new: &Value) -> Request {
        let namespace = |labels| value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n", "labels": labels}});
        let mut request = Request::create(Origin::Admission, namespace(old), "namespaces")
            .with_operation(operation);
        if operation != Operation::Delete {
            request.object = namespace(new);
        }
        request
    }

    #[test]
    fn a_rule_is_concerned_by_what_it_selects_or_selected() {
        let (team, none) = (&value!({"team": "a"}), &value!({}));
        let policy = compiled(&generating("a"));
        let synchronized = Rule::all(&policy, Stage::Generate)[0];
        let mut unsynchronized = synchronized;
        unsynchronized.synchronize = false;
        for (operation, old, new, expected) in [
            (Operation::Create, none, team, [true, true]),
            (Operation::Update, none, none, [false, false]),
            (Operation::Update, team, none, [true, false]),
            (Operation::Delete, team, none, [true, false]),
            (Operation::Delete, none, none, [false, false]),
        ] {
            let request = request(operation, old, new);
            let found = [synchronized, unsynchronized].map(|rule| is_concerned(&rule, &request));
            assert_eq!(found, expected, "{operation} {old} {new}");
        }
    }

    #[test]
    fn a_secrets_data_is_stored_only_for_a_policy_that_reads_the_old_object() {
        let secret = value!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "hush"}, "metadata": {
            "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "hush"},
        }});
        let request =
            Request::create(Origin::Admission, secret, "secrets").with_operation(Operation::Update);
        let leaks = |data| {
            let policy = compiled(&generating(data));
            let order = Order {
                policy: PolicyId::of(&policy, Stage::Generate),
                rules: vec!["r".into()],
                trigger: order::trigger_of(&request),
                action: Action::Visit,
            };
            let stored = storable(&policy, &order, &request);
            [stored.object, stored.old_object].map(|object| object.to_string().contains("hush"))
        };
        assert_eq!(leaks("a"), [false, false]);
        assert_eq!(leaks("{{request.oldObject.data.a}}"), [false, true]);
    }
}
