//! Follows the policies, and has their triggers visited: at start-up, when a policy or its
//! exceptions change, and at intervals.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kanon_api::admission::OperationType;
use kanon_api::meta::ResourceSpec;
use kanon_api::update_request::RequestType;
use kanon_client::Collection;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::queue::Queue;
use kanon_cluster::stored::stored_request;
use kanon_engine::{ApiResource, Exception, Operation, Policy, Request, ResourceName, Stage};
use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::backlog::Charge;
use crate::labels::Owner;
use crate::ledger::Reasons;
use crate::removal::Removal;
use crate::rules::{self, PolicyId, Rule};
use crate::{Controller, Failure, Task, announce, order, room};

const STAGES: [Stage; 2] = [Stage::Generate, Stage::MutateExisting];
const WORKERS: usize = 8;
/// How long a sweep waits for a namespace's visits to make room for more.
const ROOM_PATIENCE: Duration = Duration::from_secs(10);
const ROOM_POLL: Duration = Duration::from_millis(100);
/// A trigger that comes after a policy's first sweep, but before its webhook, needs a second sweep.
const TIME_TO_REGISTER: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Chore {
    Sweep(PolicyId),
    File(Removal),
}

/// The last version of a policy that compiled.
struct Known {
    policy: Arc<Policy>,
    exceptions: Vec<Arc<Exception>>,
}

struct Sweeper<'a> {
    controller: &'a Controller,
    queue: Queue<Chore>,
    /// The policies whose spec changed since their last whole sweep.
    changed: Mutex<BTreeSet<PolicyId>>,
}

pub async fn run(controller: &Controller) {
    let queue = Queue::new("background-policies");
    let queue = queue.by_namespace(|chore| match chore {
        Chore::Sweep(id) => id.name.namespace.clone(),
        Chore::File(removal) => removal.namespace().clone(),
    });
    let sweeper = Sweeper { controller, queue, changed: Mutex::default() };
    tokio::join!(sweeper.follow(), sweeper.queue.run(WORKERS, |chore| sweeper.reconcile(chore)));
}

impl Sweeper<'_> {
    async fn follow(&self) {
        let (mut snapshots, mut known) = (self.controller.cluster.snapshots(), BTreeMap::new());
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            self.note_changes(&snapshot, &mut known);
            drop(snapshot);
            if snapshots.changed().await.is_err() {
                return;
            }
        }
    }

    fn note_changes(&self, snapshot: &Snapshot, known: &mut BTreeMap<PolicyId, Known>) {
        known.retain(|id, old| {
            let new = match id.stored(snapshot).map(|stored| stored.policy()) {
                Some(None) => return true,
                new => new.flatten(),
            };
            let is_same = new.is_some_and(|new| Arc::ptr_eq(new, &old.policy));
            if id.stage() == Stage::Generate && !is_same {
                let removals = self.controller.removals(id, &old.policy, new.map(Arc::as_ref));
                removals.into_iter().for_each(|removal| self.queue.add(Chore::File(removal)));
            }
            let remains = new.is_some_and(|new| new.has_stage(id.stage()));
            if !remains {
                self.queue.add(Chore::Sweep(id.clone()));
            }
            remains
        });
        for policy in snapshot.set.policies() {
            for stage in STAGES.into_iter().filter(|stage| policy.has_stage(*stage)) {
                let (id, exceptions) =
                    (PolicyId::of(policy, stage), snapshot.set.exceptions_of(policy));
                let old = known.insert(
                    id.clone(),
                    Known { policy: policy.clone(), exceptions: exceptions.to_vec() },
                );
                let is_due = old.is_none_or(|old| {
                    let is_changed =
                        old.policy.document().at(&["spec"]) != policy.document().at(&["spec"]);
                    if is_changed {
                        self.changed.lock().insert(id.clone());
                    }
                    let same_exceptions = old
                        .exceptions
                        .iter()
                        .map(Arc::as_ptr)
                        .eq(exceptions.iter().map(Arc::as_ptr));
                    is_changed || (stage == Stage::Generate && !same_exceptions)
                });
                if is_due {
                    if may_sweep_twice(policy, stage) {
                        self.queue.add_after(Chore::Sweep(id.clone()), TIME_TO_REGISTER);
                    }
                    self.queue.add(Chore::Sweep(id));
                }
            }
        }
    }

    async fn reconcile(&self, chore: Chore) -> Result<(), Failure> {
        let outcome = match &chore {
            Chore::File(removal) => {
                let charge =
                    Charge { owner: format!("{}/policies", removal.namespace()).into(), count: 1 };
                removal
                    .clone()
                    .order()
                    .file(&self.controller.cluster, &charge)
                    .await
                    .map_err(Failure::from)
            }
            Chore::Sweep(id) => {
                let policy_changed = self.changed.lock().remove(id);
                let outcome =
                    self.sweep(id, Reasons { swept: true, policy_changed, disturbed: false }).await;
                if outcome.is_err() && policy_changed {
                    self.changed.lock().insert(id.clone());
                }
                outcome
            }
        };
        if let Err(failure) = outcome {
            if !failure.is_hopeless(self.queue.failures(&chore)) {
                return Err(failure);
            }
            tracing::error!(?chore, error = %failure, "giving up");
        }
        self.sweep_later(&chore);
        Ok(())
    }

    fn sweep_later(&self, chore: &Chore) {
        let (cluster, Chore::Sweep(id)) = (&self.controller.cluster, chore) else { return };
        let snapshot = cluster.snapshot();
        // As in Kyverno, targets that an expression finds are patched only when the policy changes.
        let Some(policy) = id.find(&snapshot).filter(|policy| !has_target_expression(policy))
        else {
            return;
        };
        let (now, exceptions) = (Timestamp::now(), snapshot.set.exceptions_of(policy));
        let expiries = exceptions
            .iter()
            .filter_map(|it| Duration::try_from(now.duration_until(it.expires_at()?)).ok());
        let pause = expiries.fold(self.controller.settings.reconcile_interval, Duration::min);
        self.queue.add_after(chore.clone(), pause.max(SHORTEST_INTERVAL));
    }

    async fn sweep(&self, id: &PolicyId, reasons: Reasons) -> Result<(), Failure> {
        let Controller { cluster, downstream, events, .. } = self.controller;
        let snapshot = cluster.snapshot();
        let policy = id.find(&snapshot);
        let mut rules = policy.map(|policy| Rule::all(policy, id.stage())).unwrap_or_default();
        if !rules.iter().any(|rule| rule.synchronize) {
            downstream.release(id);
        }
        rules.retain(|rule| rule.synchronize || rule.existing);
        let Some(policy) = policy.filter(|_| !rules.is_empty()) else { return Ok(()) };
        if id.work == RequestType::CelMutate && !has_target_expression(policy) {
            if applies_without_trigger(policy) {
                self.schedule(
                    &Task::new(id, &ResourceSpec::default()),
                    &ResourceSpec::default(),
                    reasons,
                );
            }
            return Ok(());
        }
        let catalog = cluster.discovery.refresh().await?;
        rules
            .iter()
            .filter(|rule| rule.synchronize)
            .for_each(|rule| self.controller.watch_declared_targets(id, rule));
        let mut failures = Vec::from_iter(downstream.listed(id).await.err());
        for resource in downstream.target_resources(id) {
            failures.extend(self.controller.list_claims(id, &resource).await.err());
        }
        let resources: BTreeSet<ApiResource> =
            rules.iter().flat_map(|rule| rule.trigger_resources(&catalog)).collect();
        let mut unlisted: FxHashSet<Task> = downstream.ledger().tasks_of(id).into_iter().collect();
        for resource in &resources {
            failures.extend(
                self.sweep_resource(id, &rules, resource, reasons, &mut unlisted).await.err(),
            );
        }
        if let Err(failure) = Failure::of_all(failures) {
            if rules.iter().any(|rule| rule.existing) && !failure.is_passing {
                announce::failure(
                    events,
                    policy,
                    id.stage(),
                    "",
                    &ResourceSpec::default(),
                    &failure.message,
                );
            }
            return Err(failure);
        }
        for task in &unlisted {
            // A GeneratingPolicy may have turned to other kinds of triggers.
            if reasons.policy_changed && !id.is_classic() {
                self.schedule(task, &ResourceSpec::default(), reasons);
            } else {
                downstream.ledger().retire(task);
            }
        }
        Ok(())
    }

    async fn sweep_resource(
        &self,
        id: &PolicyId,
        rules: &[Rule<'_>],
        resource: &ApiResource,
        reasons: Reasons,
        unlisted: &mut FxHashSet<Task>,
    ) -> Result<(), Failure> {
        let cluster = &self.controller.cluster;
        let mut objects = cluster
            .client
            .pager(Collection::of(resource).in_namespace(&id.name.namespace).metadata_only())
            .outlasting_compaction();
        let seeks_targets = |rule: &&Rule<'_>| rule.existing || !rule.is_classic();
        if unlisted.is_empty() && !rules.iter().any(|rule| seeks_targets(&rule)) {
            return Ok(());
        }
        let mut full = BTreeSet::new();
        while let Some(object) = objects.next_unparsed().await? {
            let mut request = stored_request(resource, room::skimmed(&object));
            let trigger = order::reference(&request.object);
            let task = Task::new(id, &trigger);
            request.namespace_object = cluster.namespace(&request.namespace).await?;
            // A policy whose targets are of its triggers' kind would otherwise grow at every sweep.
            let is_own_target =
                Owner::of(&request.object, &cluster.snapshot()).is_some_and(|it| it.policy == *id);
            let is_selected = |rule: &Rule<'_>| selects_stored(rule, &request);
            let is_new = !is_own_target && rules.iter().filter(seeks_targets).any(is_selected);
            drop(request);
            if unlisted.remove(&task) || (is_new && self.has_room(&task, &trigger, &mut full).await)
            {
                self.schedule(&task, &trigger, reasons);
            }
        }
        Ok(())
    }

    /// Waits for the visits that are due. The rest of the sweep passes over the namespaces in `full`.
    async fn has_room(
        &self,
        task: &Task,
        trigger: &ResourceSpec,
        full: &mut BTreeSet<Str>,
    ) -> bool {
        let (Controller { cluster, downstream, events, .. }, began) =
            (self.controller, Instant::now());
        loop {
            let Err(failure) = downstream.ledger().check_room(task) else { return true };
            if full.contains(&task.namespace) {
                return false;
            }
            if began.elapsed() > ROOM_PATIENCE {
                if let Some(policy) = task.policy.find(&cluster.snapshot()) {
                    announce::failure(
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
            tokio::time::sleep(ROOM_POLL).await;
        }
    }

    fn schedule(&self, task: &Task, trigger: &ResourceSpec, reasons: Reasons) {
        self.controller.downstream.ledger().schedule(task, trigger, reasons);
        self.controller.downstream.visits().add(task.clone());
    }
}

impl Controller {
    pub(crate) fn watch_declared_targets(&self, id: &PolicyId, rule: &Rule<'_>) {
        let catalog = self.cluster.discovery.catalog();
        for (kind, _) in rule.target_kinds() {
            if let Some(served) = catalog.select(ResourceName::Kind(&kind)).first() {
                self.downstream.watch_targets(id, served.resource.clone());
            }
        }
    }
}

/// Whether a second sweep finds new triggers, and does nothing to the others.
fn may_sweep_twice(policy: &Policy, stage: Stage) -> bool {
    let mut existing = Rule::all(policy, stage).into_iter().filter(|rule| rule.existing).peekable();
    existing.peek().is_some()
        && existing.all(|rule| rule.synchronize)
        && rules::is_repeatable(policy)
}

fn selects_stored(rule: &Rule<'_>, as_create: &Request) -> bool {
    rule.selects(as_create)
        || (!rule.is_classic()
            && rule.selects(&as_create.clone().with_operation(Operation::Update)))
}

fn has_target_expression(policy: &Policy) -> bool {
    !policy.document().str_at(&["spec", "targetMatchConstraints", "expression"]).is_empty()
}

/// A MutatingPolicy that waits for updates or deletions of other objects has nothing to say before one.
fn applies_without_trigger(policy: &Policy) -> bool {
    !policy.as_cel().is_some_and(|cel| cel.switches().has_targets)
        || !policy.traits().admission
        || [OperationType::Create, OperationType::All]
            .into_iter()
            .any(|it| rules::lists(policy, it))
}
