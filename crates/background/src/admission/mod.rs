//! Admission's side: turning the requests that trigger a policy into UpdateRequests.

mod store;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use kanon_cluster::events::Events;
use kanon_cluster::state::Cluster;
use kanon_cluster::triggers::{Backlogged, Triggers};
use kanon_engine::{
    Evaluation, FailurePolicy, Operation, Outcome, Policy, PolicyKind, PolicySet, Request, Stage,
};
use kanon_runtime::share::Shares;
use kanon_runtime::tasks;
use kanon_telemetry::metrics;
use kanon_value::Str;
use tokio::time::{Instant, timeout_at};

use self::store::Submission;
use crate::is_own;
use crate::memory::MAX_PARSED_WEIGHT;
use crate::ownership::signature;
use crate::plan::admission as plan;
use crate::rules::{PolicyRef, Rule};
use crate::update_request::backlog::{self, Backlog, Usage};
use crate::update_request::{self, Action, WorkItem};

/// How long an answer to the API server waits for its quota of UpdateRequests.
const QUOTA_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it then waits for its UpdateRequests to be stored.
const STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// Even a late answer must not overtake the first read. A deadline is this far from the timeout.
const MIN_STORE_TIMEOUT: Duration = Duration::from_millis(100);
const YIELD_INTERVAL: Duration = Duration::from_millis(1);
/// Beyond twice the review's objects, for the stored object's `managedFields`.
const READ_ALLOWANCE: usize = 32 << 10;

/// Where admission hands triggers to the background controller, which may be another process.
#[derive(Clone)]
pub struct Submitter {
    cluster: Arc<Cluster>,

    events: Events,
    backlog: Arc<Backlog>,
    /// The bytes of the requests whose UpdateRequests are being stored.
    memory: Arc<Shares>,
}

impl Triggers for Submitter {
    fn offer<'a>(
        &'a self,
        set: &'a PolicySet,
        stages: &'a [Stage],
        request: &'a Request,
        wanted: &'a (dyn Fn(&Policy) -> bool + Sync),
        deadline: std::time::Instant,
    ) -> BoxFuture<'a, Result<(), Backlogged>> {
        Box::pin(self.submit(set, stages, request, wanted, deadline.into()))
    }
}

impl Submitter {
    pub fn start(cluster: &Arc<Cluster>, events: Events) -> Self {
        tasks::spawn("signing key", signature::provide_key(cluster.clone()));
        let memory =
            Shares::new(cluster.settings.memory.queues, cluster.settings.memory.queues / 4).into();
        Self { cluster: cluster.clone(), events, backlog: Backlog::start(cluster).into(), memory }
    }

    async fn submit(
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
        let mut items = Vec::from_iter(self.restore_item(request, wanted));
        let mut yielded = Instant::now();
        for &stage in stages {
            for policy in plan::candidates(set, stage, request).into_iter().filter(|it| wanted(it))
            {
                let item = self.work_item(set, policy, stage, request, deadline);
                items.extend(item.map(|item| (policy.clone(), item)));
                // One request may meet hundreds of policies, and this thread serves others too.
                if yielded.elapsed() > YIELD_INTERVAL {
                    tokio::task::yield_now().await;
                    yielded = Instant::now();
                }
            }
        }
        if items.is_empty() { Ok(()) } else { Box::pin(self.store(items, request, deadline)).await }
    }

    async fn store(
        &self,
        items: Vec<(Arc<Policy>, WorkItem)>,
        request: &Request,
        deadline: Instant,
    ) -> Result<(), Backlogged> {
        let old_bytes = request.old_object.json_size();
        let mut by_owner = BTreeMap::<Str, Vec<_>>::new();
        for (policy, item) in items {
            let usage = Usage::of(&policy, request, old_bytes);
            by_owner.entry(usage.owner.clone()).or_default().push(Submission {
                policy,
                item,
                usage,
            });
        }
        let until = deadline.min(Instant::now() + QUOTA_TIMEOUT);
        let threshold = self.cluster.config().update_request_threshold;
        let mut submissions = Vec::new();
        let mut reservations = Vec::new();
        for (owner, mut owned) in by_owner {
            let usage = Usage { owner, count: owned.iter().map(|it| it.usage.count).sum() };
            match timeout_at(until, self.backlog.reserve(&usage, threshold)).await {
                Ok(reservation) => {
                    reservations.push(reservation);
                    submissions.append(&mut owned);
                }
                Err(_) => self.overflow(&owned, Backlogged::Waiting(backlog::quota(threshold)))?,
            }
        }
        let Some(namespace) = submissions.first().map(|it| it.usage.namespace()) else {
            return Ok(());
        };
        let bytes = 2 * (request.object.weight() + request.old_object.weight()) + READ_ALLOWANCE;
        // A heavier object is left to the background controller, and counts as a review until the answer.
        let bytes = bytes.min(MAX_PARSED_WEIGHT);
        let Ok(permit) = timeout_at(until, self.memory.take(namespace, bytes)).await else {
            return self.overflow(&submissions, Backlogged::Storing);
        };
        let now = Instant::now();
        let answered = deadline.clamp(now + MIN_STORE_TIMEOUT, now + STORE_TIMEOUT);
        let submitter = self.clone();
        let request = request.clone();
        let stored = tasks::spawn_isolated(async move {
            let _held = (permit, reservations);
            submitter.store_all(request, submissions, bytes, answered).await;
        });
        // If it takes longer, it goes on after the answer.
        timeout_at(answered, stored).await.ok();
        Ok(())
    }

    /// Refuses the request, so that no trigger is lost, unless all its policies ignore failures.
    fn overflow(&self, submissions: &[Submission], why: Backlogged) -> Result<(), Backlogged> {
        metrics::shed("update requests");
        // The watches also notice a deleted downstream.
        let triggers =
            || submissions.iter().filter(|it| !matches!(it.item.action, Action::Restore(_)));
        // A GeneratingPolicy is always `Ignore`, which its author did not choose.
        let must_hold = |Submission { policy, .. }: &Submission| {
            policy.traits().failure_policy == FailurePolicy::Fail
                || matches!(
                    policy.kind(),
                    PolicyKind::GeneratingPolicy | PolicyKind::NamespacedGeneratingPolicy
                )
        };
        if !self.cluster.settings.force_failure_policy_ignore && triggers().any(must_hold) {
            return Err(why);
        }
        triggers().for_each(|submission| self.give_up(submission, &why.to_string()));
        Ok(())
    }

    fn work_item(
        &self,
        set: &PolicySet,
        policy: &Arc<Policy>,
        stage: Stage,
        request: &Request,
        deadline: Instant,
    ) -> Option<WorkItem> {
        let is_own = is_own(&self.cluster, request);
        let mut rules = Rule::all(policy, stage);
        rules
            .retain(|rule| !(is_own && rule.skips_background) && plan::is_concerned(rule, request));
        let is_late = || Instant::now() >= deadline;
        if rules.is_empty()
            || !(is_late() || self.may_have_effect(set, policy, stage, &rules, request))
        {
            return None;
        }
        Some(WorkItem {
            policy: PolicyRef::of(policy, stage),
            rules: rules.iter().map(|rule| rule.name.into()).collect(),
            trigger: update_request::trigger_of(request),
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
        let is_this = |other: &Policy| other.id() == policy.id();
        if request.operation == Operation::Delete || set.needs_lookups(stage, request, is_this) {
            return true;
        }
        let environment = self.cluster.lookups.without_blocking();
        let config = self.cluster.config();
        let applies = |request: &Request| {
            let result = Evaluation::new(set, request, &environment, &config.engine)
                .run_policy(stage, policy);
            result.rules.iter().any(|it| it.outcome != Outcome::Skip || !it.exceptions.is_empty())
        };
        applies(request)
            || rules
                .iter()
                .any(|rule| rule.may_unmatch(request) && applies(&rule.for_old_object(request)))
            || environment.take_interruption().is_some()
    }

    fn restore_item(
        &self,
        request: &Request,
        wanted: &dyn Fn(&Policy) -> bool,
    ) -> Option<(Arc<Policy>, WorkItem)> {
        let proof = plan::lost_proof(request).filter(|_| !is_own(&self.cluster, request))?;
        plan::restore(proof, &self.cluster.snapshot()).filter(|(policy, _)| wanted(policy))
    }
}
