//! Follows the policies, and resyncs each: at start-up, when it or its exceptions change, and at
//! intervals. A resync lists the policy's triggers, and queues them for [`super::triggers`].

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::meta::ResourceSpec;
use kanon_client::Collection;
use kanon_cluster::failure::Failure;
use kanon_cluster::queue::Queue;
use kanon_cluster::stored::stored_request;
use kanon_engine::ApiResource;
use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;
use tokio::time::Instant;

use super::adoptions;
use crate::index::Reasons;
use crate::plan::resync::{self as plan, DeletedRule, LastSeen, PolicyChange};
use crate::reconcile::Context;
use crate::rules::{PolicyRef, Rule, Task};
use crate::update_request::backlog::Usage;
use crate::update_request::{self, Action, WorkItem};
use crate::{memory, report};

const WORKERS: usize = 8;
/// How long a resync waits for a namespace's queued triggers to free some of its quota.
const QUOTA_TIMEOUT: Duration = Duration::from_secs(10);
const QUOTA_POLL: Duration = Duration::from_millis(100);
/// A trigger that comes after a policy's first resync, but before its webhook, needs a second.
const WEBHOOK_DELAY: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Key {
    Resync(PolicyRef),
    /// Store an UpdateRequest for the deletion, so that it survives a restart.
    RuleDeleted(DeletedRule),
}

struct Policies<'a> {
    context: &'a Context,
    queue: Queue<Key>,
    /// The policies whose spec changed since their last whole resync.
    changed: Mutex<BTreeSet<PolicyRef>>,
}

pub async fn run(context: &Context) {
    let queue = Queue::new("background-policies").by_namespace(|key| {
        let (Key::Resync(policy) | Key::RuleDeleted(DeletedRule { policy, .. })) = key;
        policy.name.namespace.clone()
    });
    let policies = Policies { context, queue, changed: Mutex::default() };
    tokio::join!(policies.follow(), policies.queue.run(WORKERS, |key| policies.reconcile(key)));
}

impl Policies<'_> {
    async fn follow(&self) {
        let Context { cluster, watches, .. } = self.context;
        let mut snapshots = cluster.snapshots();
        let mut last_seen = LastSeen::default();
        let watched = |policy: &PolicyRef| {
            watches.downstream_resources(policy).iter().map(|it| it.kind.clone()).collect()
        };
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            for change in last_seen.update(&snapshot, &cluster.discovery.catalog(), watched) {
                self.add(change);
            }
            drop(snapshot);
            if snapshots.changed().await.is_err() {
                return;
            }
        }
    }

    fn add(&self, change: PolicyChange) {
        match change {
            PolicyChange::RuleDeleted(rule) => self.queue.add(Key::RuleDeleted(rule)),
            PolicyChange::Resync { policy, spec_changed, twice } => {
                if spec_changed {
                    self.changed.lock().insert(policy.clone());
                }
                if twice {
                    self.queue.add_after(Key::Resync(policy.clone()), WEBHOOK_DELAY);
                }
                self.queue.add(Key::Resync(policy));
            }
        }
    }

    async fn reconcile(&self, key: Key) -> Result<(), Failure> {
        let outcome = match &key {
            Key::RuleDeleted(rule) => self.store_deletion(rule.clone()).await,
            Key::Resync(id) => {
                let policy_changed = self.changed.lock().remove(id);
                let reasons = Reasons { resync: true, policy_changed, drifted: false };
                let outcome = self.resync(id, reasons).await;
                if outcome.is_err() && policy_changed {
                    self.changed.lock().insert(id.clone());
                }
                outcome
            }
        };
        if let Err(failure) = outcome {
            if !failure.should_give_up(self.queue.failures(&key)) {
                return Err(failure);
            }
            tracing::error!(?key, error = %failure, "giving up");
        }
        if let Key::Resync(id) = &key
            && let Some(pause) = self.next_resync(id)
        {
            self.queue.add_after(key, pause);
        }
        Ok(())
    }

    async fn store_deletion(
        &self,
        DeletedRule { policy, rule, kind }: DeletedRule,
    ) -> Result<(), Failure> {
        let usage = Usage { owner: format!("{}/policies", policy.name.namespace).into(), count: 1 };
        let action = Action::DeleteDownstream(vec![kind], Vec::new());
        let item = WorkItem { policy, rules: vec![rule], trigger: ResourceSpec::default(), action };
        Ok(item.store(&self.context.cluster, &usage).await?)
    }

    /// After the interval, or when one of the policy's exceptions expires.
    fn next_resync(&self, id: &PolicyRef) -> Option<Duration> {
        let snapshot = self.context.cluster.snapshot();
        // As in Kyverno, targets that an expression finds are patched only when the policy changes.
        let policy = id.find(&snapshot).filter(|policy| !plan::has_target_expression(policy))?;
        let now = Timestamp::now();
        let expiries = (snapshot.set.exceptions_of(policy).iter())
            .filter_map(|it| Duration::try_from(now.duration_until(it.expires_at()?)).ok());
        Some(
            expiries
                .fold(self.context.settings.reconcile_interval, Duration::min)
                .max(SHORTEST_INTERVAL),
        )
    }

    async fn resync(&self, id: &PolicyRef, reasons: Reasons) -> Result<(), Failure> {
        let context @ Context { cluster, watches, .. } = self.context;
        let no_trigger = &ResourceSpec::default();
        let snapshot = cluster.snapshot();
        let policy = id.find(&snapshot);
        let mut rules = policy.map(|policy| Rule::all(policy, id.stage())).unwrap_or_default();
        if !rules.iter().any(|rule| rule.synchronize) {
            watches.release(id);
        }
        rules.retain(|rule| rule.synchronize || rule.existing);
        let Some(policy) = policy.filter(|_| !rules.is_empty()) else { return Ok(()) };
        if plan::finds_own_targets(id, policy) {
            if plan::applies_without_trigger(policy) {
                watches.enqueue(&Task::new(id, no_trigger), no_trigger, reasons);
            }
            return Ok(());
        }
        let catalog = cluster.discovery.refresh().await?;
        for rule in rules.iter().filter(|rule| rule.synchronize) {
            watches.watch_declared_downstreams(id, rule);
        }
        let mut failures = Vec::from_iter(watches.listed(id).await.err());
        for resource in watches.downstream_resources(id) {
            failures.extend(adoptions::queue_all(context, id, &resource).await.err());
        }
        let resources: BTreeSet<ApiResource> =
            rules.iter().flat_map(|rule| rule.trigger_resources(&catalog)).collect();
        let mut unlisted: FxHashSet<Task> = context.index().tasks_of(id).into_iter().collect();
        for resource in &resources {
            let listed = self.list_triggers(id, &rules, resource, reasons, &mut unlisted).await;
            failures.extend(listed.err());
        }
        if let Err(failure) = Failure::of_all(failures) {
            if rules.iter().any(|rule| rule.existing) && !failure.is_transient {
                report::failure(
                    &context.events,
                    policy,
                    id.stage(),
                    "",
                    no_trigger,
                    &failure.message,
                );
            }
            return Err(failure);
        }
        for task in &unlisted {
            // A GeneratingPolicy may have turned to other kinds of triggers.
            if reasons.policy_changed && !id.is_classic() {
                watches.enqueue(task, no_trigger, reasons);
            } else {
                context.index().untrack_all(task);
            }
        }
        Ok(())
    }

    /// Queues the triggers among `resource`, and takes them out of `unlisted`, the indexed ones.
    async fn list_triggers(
        &self,
        id: &PolicyRef,
        rules: &[Rule<'_>],
        resource: &ApiResource,
        reasons: Reasons,
        unlisted: &mut FxHashSet<Task>,
    ) -> Result<(), Failure> {
        if unlisted.is_empty() && !rules.iter().any(plan::seeks_triggers) {
            return Ok(());
        }
        let Context { cluster, watches, .. } = self.context;
        let collection = Collection::of(resource).in_namespace(&id.name.namespace);
        let mut objects = cluster.client.pager(collection.metadata_only()).outlasting_compaction();
        let mut full = BTreeSet::new();
        while let Some(object) = objects.next_unparsed().await? {
            let mut request = stored_request(resource, memory::parse_if_small(&object));
            request.namespace_object = cluster.namespace(&request.namespace).await?;
            let trigger = update_request::reference(&request.object);
            let task = Task::new(id, &trigger);
            let is_new = plan::is_new_trigger(id, rules, &request, &cluster.snapshot());
            drop(request);
            if unlisted.remove(&task)
                || (is_new && self.wait_for_quota(&task, &trigger, &mut full).await)
            {
                watches.enqueue(&task, &trigger, reasons);
            }
        }
        Ok(())
    }

    /// After a timeout the namespace goes into `full`, and the rest of the resync does not wait for it.
    async fn wait_for_quota(
        &self,
        task: &Task,
        trigger: &ResourceSpec,
        full: &mut BTreeSet<Str>,
    ) -> bool {
        let Context { cluster, events, .. } = self.context;
        let began = Instant::now();
        loop {
            let Err(failure) = self.context.index().check_quota(task) else { return true };
            if full.contains(&task.namespace) {
                return false;
            }
            if began.elapsed() > QUOTA_TIMEOUT {
                if let Some(policy) = task.policy.find(&cluster.snapshot()) {
                    report::failure(
                        events,
                        policy,
                        task.policy.stage(),
                        "",
                        trigger,
                        &failure.message,
                    );
                }
                full.insert(task.namespace.clone());
            }
            tokio::time::sleep(QUOTA_POLL).await;
        }
    }
}
