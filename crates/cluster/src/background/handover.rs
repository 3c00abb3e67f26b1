//! Admission's side: turning the requests that trigger a policy into UpdateRequests.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kanon_engine::{Evaluation, Operation, Outcome, Policy, PolicySet, Request, Stage};
use kanon_value::Value;

use super::labels::Owner;
use super::order::{self, Action, Order};
use super::rules::{self, PolicyId, Rule};
use super::{Failure, announce};
use crate::api::Mirror;
use crate::backoff;
use crate::events::Events;
use crate::metadata;
use crate::serve::{Args, Role};
use crate::state::Cluster;

/// How long an answer to the API server waits for its UpdateRequests to be stored.
const PATIENCE: Duration = Duration::from_secs(2);
const ATTEMPTS: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Two objects of this size still fit in one UpdateRequest.
const MAX_OBJECT_BYTES: usize = 600 << 10;

/// The request must be refused, since its work cannot be stored.
#[derive(Debug, thiserror::Error)]
#[error("too many UpdateRequests are waiting")]
pub struct Backlogged;

/// Where admission hands triggers to the background controller, which may be another process.
#[derive(Clone)]
pub struct Handover {
    cluster: Arc<Cluster>,
    events: Events,
    waiting: Arc<Mirror>,
}

impl Handover {
    pub fn start(cluster: &Arc<Cluster>, events: Events) -> Self {
        let requests = order::collection(cluster).metadata_only();
        let waiting = Mirror::start_trimmed(&cluster.client, requests, |_| Value::Null);
        Self { cluster: cluster.clone(), events, waiting: Arc::new(waiting) }
    }

    /// Stores the work that an allowed `request` causes in `stages` for the policies that `wanted` accepts. Call
    /// it before answering: the object then cannot exist without its work.
    pub async fn offer(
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
        for &stage in stages {
            for policy in candidates(set, stage, request).into_iter().filter(|it| wanted(it)) {
                orders
                    .extend(self.order(set, policy, stage, request).map(|it| (policy.clone(), it)));
            }
        }
        if !orders.is_empty() {
            let start = |(policy, order)| tokio::spawn(self.clone().file(policy, order));
            let filings: Vec<_> = orders.into_iter().map(start).collect();
            // Those that take longer go on after the answer.
            let until = deadline.min(Instant::now() + PATIENCE).into();
            let _ = tokio::time::timeout_at(until, futures::future::join_all(filings)).await;
        }
        Ok(())
    }

    fn order(
        &self,
        set: &PolicySet,
        policy: &Arc<Policy>,
        stage: Stage,
        request: &Request,
    ) -> Option<Order> {
        let is_own = is_background_user(&self.cluster.args, &request.user.username);
        let mut rules = Rule::all(policy, stage);
        rules.retain(|rule| !(is_own && rule.skips_background) && is_concerned(rule, request));
        if rules.is_empty() || !self.may_have_effect(set, policy, stage, &rules, request) {
            return None;
        }
        Some(Order {
            policy: PolicyId::of(policy, stage),
            rules: rules.iter().map(|rule| rule.name.into()).collect(),
            trigger: order::trigger_of(request),
            action: Action::Admitted(Box::new(storable(policy, &rules, request))),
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
    }

    /// The deletion of a synchronized target, which a watch would miss while no leader runs.
    fn restoration(
        &self,
        request: &Request,
        wanted: &dyn Fn(&Policy) -> bool,
    ) -> Option<(Arc<Policy>, Order)> {
        if request.operation != Operation::Delete {
            return None;
        }
        let snapshot = &*self.cluster.snapshot();
        let Owner { policy: id, rule, trigger } = Owner::of(&request.old_object, snapshot)?;
        let policy = id.find(snapshot).filter(|policy| wanted(policy))?;
        let is_wanted_back =
            Rule::all(policy, Stage::Generate).iter().any(|it| it.name == rule && it.synchronize)
                && !trigger.uid.is_empty()
                && !metadata::is_terminating(&request.namespace_object)
                && !is_background_user(&self.cluster.args, &request.user.username);
        is_wanted_back.then(|| {
            (
                policy.clone(),
                Order { policy: id, rules: vec![rule], trigger, action: Action::Visit },
            )
        })
    }

    async fn file(self, policy: Arc<Policy>, order: Order) {
        let threshold = self.cluster.config().update_request_threshold;
        let filed = if self.waiting.count() > threshold {
            self.cluster.observers.each(|observer| observer.shed("update requests"));
            Err(Failure::lasting(format!(
                "more than {threshold} are waiting: see updateRequestThreshold"
            )))
        } else {
            self.file_patiently(&order).await
        };
        if let Err(failure) = filed {
            let message = format!("cannot create an UpdateRequest: {failure}");
            tracing::error!(policy = %policy.name(), trigger = %order.trigger.name, "{message}");
            announce::failure(
                &self.events,
                &policy,
                order.policy.stage(),
                "",
                &order.trigger,
                &message,
            );
        }
    }

    async fn file_patiently(&self, order: &Order) -> Result<(), Failure> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            match order.file(&self.cluster).await.map_err(Failure::from) {
                Err(failure) if failure.is_passing && attempt < ATTEMPTS => {
                    tokio::time::sleep(backoff::pause(attempt, LONGEST_PAUSE)).await;
                }
                filed => return filed,
            }
        }
    }
}

pub fn is_background_user(args: &Args, username: &str) -> bool {
    args.user_of(Role::Background).is_some_and(|user| user == username)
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

/// `request` as an UpdateRequest holds it. The controller reads the stored trigger itself, so the
/// object can do without a Secret's data or what would not fit.
fn storable(policy: &Policy, rules: &[Rule<'_>], request: &Request) -> Request {
    let mut stored = request.clone();
    for object in [&mut stored.object, &mut stored.old_object] {
        object.remove_at(&["metadata", "managedFields"]);
    }
    // The controller waits for this version to pass. An update that changes nothing gets no new one.
    if request.operation == Operation::Update {
        let version = ["metadata", "resourceVersion"];
        stored.object.set_at(&version, request.old_object.at(&version).clone());
        if stored.object == stored.old_object {
            stored.object.remove_at(&version);
        }
    }
    let is_secret = request.object_kind.kind == "Secret" && request.object_kind.group.is_empty();
    if is_secret || stored.object.to_string().len() > MAX_OBJECT_BYTES {
        stored.object = outline(&stored.object);
    }
    let is_deletion_trigger =
        request.operation == Operation::Delete && rules.iter().any(|rule| rule.fires_on_delete);
    let compares_data = request.operation == Operation::Update
        && rules.iter().any(|rule| rule.synchronize)
        && rules::mentions(policy, &["object.data"]);
    if is_secret
        && !is_deletion_trigger
        && !compares_data
        && !rules::mentions(policy, &["oldObject"])
    {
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
    use crate::background::rules::tests::{compiled, generating};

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
            let stored = storable(&policy, &Rule::all(&policy, Stage::Generate), &request);
            [stored.object, stored.old_object].map(|object| object.to_string().contains("hush"))
        };
        assert_eq!(leaks("a"), [false, false]);
        assert_eq!(leaks("{{request.oldObject.data.a}}"), [false, true]);
    }
}
