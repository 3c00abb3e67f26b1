//! The reports leader: keeps the plan current, and runs the watches and queues that follow it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, future, stream};
use jiff::Timestamp;
use kanon_client::{ApiError, Catalog, Collection, Served, Unparsed, WatchEvent, metadata};
use kanon_cluster::events::Events;
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_engine::report::Reference;
use kanon_engine::{GroupVersionKind, Policy, PolicySet};
use kanon_runtime::share::Shares;
use kanon_runtime::tasks::{self, TaskGroup};
use kanon_value::Str;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::{AbortHandle, JoinError};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::entries::{self, Update};
use crate::plan::{Claim, GroupKind, Inputs, Plan, Standing, group_kind};
use crate::store::{Store, subject_of};
use crate::watcher::{Occasion, Watcher};
use crate::{ReportSettings, admission_flags, content_digest, ephemeral, is_closed, parse_report};

/// Policies arrive in bursts, and each scan in between would rewrite the reports. A scan waits for
/// this much quiet, but no longer than the limit.
const QUIET: Duration = Duration::from_millis(750);
const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(10);
/// Long enough for the watch to show this process's own writes, and for Kubernetes to finish a deletion.
const REPAIR_DELAY: Duration = Duration::from_secs(1);
/// How often stale entries and expiries are looked for anyway. It costs no request.
const SWEEP_PERIOD: Duration = Duration::from_secs(30);
/// How long a kind must stay unserved before results go that no scan could bring back. An APIService
/// that is installed again leaves such a gap, and its objects outlast it.
const LONGEST_GAP: Duration = Duration::from_secs(600);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// Each list holds a page. One namespace gets at most half of them.
const CONCURRENT_RESCANS: usize = 4;
const CONCURRENT_FIRST_LISTS: usize = 2;
/// How many of a namespace's EphemeralReports are taken in before other work gets its turn.
const FOLDS_IN_A_TURN: usize = 100;
const CONCURRENT_FOLDS: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the evaluation stopped: {0}")]
    Evaluation(#[from] JoinError),
}

/// Work on reports.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Job {
    /// Evaluate the resource again: its report was changed by someone else, or could not be written.
    Repair(Reference),
    /// Drop the stale entries.
    Prune(Reference),
    /// Its kind went: delete it, unless the resource is back.
    Remove(Reference),
    /// Take in the EphemeralReports of this namespace.
    Fold(Str),
}

impl Job {
    fn namespace(&self) -> Str {
        match self {
            Self::Repair(it) | Self::Prune(it) | Self::Remove(it) => it.namespace.clone(),
            Self::Fold(namespace) => namespace.clone(),
        }
    }
}

/// What the controller's tasks have in common.
pub struct Shared {
    pub cluster: Arc<Cluster>,
    pub events: Events,
    pub store: Store,
    /// The bytes of the objects that wait for a check, the checks, and of those the evaluations.
    pub waiting: Shares,
    pub checks: Shares,
    pub evaluators: Shares,
    /// For the lists that watches begin with.
    pub first_lists: Semaphore,
    /// Kinds to scan again, each in a namespace or with an empty one in all.
    lists: Queue<(GroupKind, Str)>,
    plan: RwLock<Arc<Plan>>,
    jobs: Queue<Job>,
}

impl Shared {
    pub fn plan(&self) -> Arc<Plan> {
        self.plan.read().clone()
    }

    pub fn rescan_soon(&self, kind: GroupKind, namespace: Str) {
        self.lists.add_after((kind, namespace), REPAIR_DELAY);
    }

    pub fn repair_soon(&self, subject: Reference) {
        self.jobs.add_after(Job::Repair(subject), REPAIR_DELAY);
    }
}

/// Runs for as long as this process leads the reports role.
pub async fn run(cluster: Arc<Cluster>, settings: Arc<ReportSettings>, events: Events) {
    let following = admission_flags::follow(&cluster).await;

    let writers = settings.aggregation_workers.clamp(1, 1024);
    // With one, a namespace could keep it.
    let evaluators = settings.background_scan_workers.clamp(2, 1024);
    let shared = Arc::new(Shared {
        events,
        store: Store::new(cluster.clone(), &settings),
        waiting: Shares::new(cluster.settings.memory.queues, cluster.settings.memory.queues / 4),
        checks: Shares::new(4 * writers, writers),
        evaluators: Shares::new(evaluators, evaluators / 2),
        first_lists: Semaphore::new(CONCURRENT_FIRST_LISTS),
        lists: Queue::new("resource-report-controller")
            .by_namespace(|(_, namespace): &(GroupKind, Str)| namespace.clone()),
        plan: RwLock::new(Arc::new(Plan::new(inputs(&cluster, &settings, 0)))),
        jobs: Queue::new("background-scan-controller").by_namespace(Job::namespace),
        cluster: cluster.clone(),
    });
    let controller = &Controller { shared, watchers: Mutex::default() };
    let listed = [SetOnce::new(), SetOnce::new()];
    let work =
        async {
            // A scan that did not know of every report would try to create them all again.
            future::join_all(listed.iter().map(SetOnce::wait)).await;
            tokio::join!(
                controller.follow_plan(&settings),
                controller.follow_namespaces(),
                controller.follow_ephemerals(true),
                controller.follow_ephemerals(false),
                controller.shared.lists.run(CONCURRENT_RESCANS, |(kind, namespace)| controller
                    .rescan(kind, namespace)),
                controller.shared.jobs.run(2 * writers, |job| controller.work(job)),
            )
        };
    let [namespaced, clustered] = &listed;
    tokio::join!(
        following,
        controller.follow_reports(true, namespaced),
        controller.follow_reports(false, clustered),
        work
    );
}

fn inputs(cluster: &Cluster, settings: &Arc<ReportSettings>, round: u64) -> Inputs {
    let (set, catalog) = (cluster.snapshot().set.clone(), cluster.discovery.catalog());
    Inputs {
        settings: settings.clone(),
        set,
        config: cluster.config(),
        catalog,
        now: Timestamp::now(),
        round,
    }
}

fn kind_of(subject: &Reference) -> GroupKind {
    group_kind(&GroupVersionKind::new(&subject.api_version, &subject.kind))
}

struct Controller {
    shared: Arc<Shared>,
    watchers: Mutex<BTreeMap<GroupKind, (Arc<Watcher>, AbortHandle)>>,
}

impl Controller {
    fn watcher(&self, kind: &GroupKind) -> Option<Arc<Watcher>> {
        self.watchers.lock().get(kind).map(|(watcher, _)| watcher.clone())
    }

    async fn follow_plan(&self, settings: &Arc<ReportSettings>) {
        let cluster = &self.shared.cluster;
        let (mut snapshots, mut configs, mut catalogs) =
            (cluster.snapshots(), cluster.configs(), cluster.discovery.changes());
        let interval = settings.background_scan_interval.max(SHORTEST_INTERVAL);
        let (mut tasks, mut round, mut round_started) = (TaskGroup::default(), 0, Instant::now());
        loop {
            let inputs = inputs(cluster, settings, round);
            let plan = tasks::blocking(|| Arc::new(Plan::new(inputs))).await;
            self.adopt(&plan, &mut tasks);
            let next_round =
                round_started.checked_add(interval).filter(|_| settings.background_scan);
            let expiry = plan.valid_until();
            while expiry.is_none_or(|end| Timestamp::now() < end) {
                let until_expiry = expiry
                    .map(|end| Timestamp::now().duration_until(end).try_into().unwrap_or_default());
                tokio::select! {
                    Ok(()) = async { snapshots.wait_for(|now| !Arc::ptr_eq(&now.set, &plan.inputs.set)).await.map(drop) } => {
                        self.wait_for_quiet().await;
                        break;
                    }
                    Ok(()) = configs.changed() => break,
                    Ok(()) = catalogs.changed() => break,
                    () = sleep_until(next_round.unwrap_or(round_started)), if next_round.is_some() => {
                        (round, round_started) = (round + 1, Instant::now());
                        break;
                    }
                    () = sleep(until_expiry.unwrap_or(SWEEP_PERIOD).min(SWEEP_PERIOD)) => self.sweep(&plan, false, |_| true),
                }
            }
        }
    }

    async fn wait_for_quiet(&self) {
        let (mut snapshots, limit) =
            (self.shared.cluster.snapshots(), Instant::now() + LONGEST_WAIT_FOR_QUIET);
        while Instant::now() < limit {
            // A tenant that keeps changing its policies must not prolong the wait.
            let last = snapshots.borrow_and_update().set.clone();
            let shared = |set: &PolicySet| -> Vec<usize> {
                let is_shared = |it: &&Arc<Policy>| it.name().namespace.is_empty();
                set.policies().filter(is_shared).map(|it| Arc::as_ptr(it).addr()).collect()
            };
            let changed =
                async { snapshots.wait_for(|now| shared(&now.set) != shared(&last)).await.is_ok() };
            if timeout_at(limit.min(Instant::now() + QUIET), changed).await != Ok(true) {
                return;
            }
        }
    }

    /// Starts and stops watches, and scans again the kinds whose results `plan` could change.
    fn adopt(&self, plan: &Arc<Plan>, tasks: &mut TaskGroup) {
        let before = std::mem::replace(&mut *self.shared.plan.write(), plan.clone());
        let mut watchers = self.watchers.lock();
        watchers.retain(|kind, (watcher, task)| {
            let is_wanted = plan.targets.get(kind).is_some_and(|it| it.watched == watcher.resource);
            if !is_wanted {
                task.abort();
            }
            is_wanted
        });
        let mut scanning = Vec::new();
        for (kind, target) in &plan.targets {
            if !watchers.contains_key(kind) {
                let (watcher, waiting) = Watcher::new(self.shared.clone(), target.watched.clone());
                watchers.insert(
                    kind.clone(),
                    (watcher.clone(), tasks.spawn("resources to scan", watcher.watch(waiting))),
                );
                // One that only namespaced policies need skips the other namespaces.
                scanning.extend(target.groups("").next().map(|_| kind));
            } else if let Some(old) = before.targets.get(kind) {
                for namespace in target.changed_since(old) {
                    scanning.extend(namespace.is_empty().then_some(kind));
                    self.shared.lists.add((kind.clone(), namespace));
                }
            }
        }
        self.remove_unserved(&before, &plan.inputs.catalog);
        // A scan drops stale entries in the write that it makes anyway.
        self.sweep(plan, true, |kind| !scanning.contains(&&group_kind(kind)));
    }

    /// Kubernetes cannot collect a report whose owner's kind went before its collector had heard of it.
    fn remove_unserved(&self, before: &Plan, now: &Arc<Catalog>) {
        if Arc::ptr_eq(&before.inputs.catalog, now) {
            return;
        }
        let kinds = |catalog: &Catalog| {
            BTreeSet::from_iter(catalog.all().iter().map(|it| group_kind(&it.resource.kind)))
        };
        let gone = &kinds(&before.inputs.catalog) - &kinds(now);
        if !gone.is_empty() {
            let Shared { store, jobs, .. } = &*self.shared;
            let [scanned, carried] =
                store.index.lock().of_kinds(before, |it| gone.contains(&group_kind(it)));
            scanned.into_iter().for_each(|it| jobs.add(Job::Remove(it)));
            carried.into_iter().for_each(|it| jobs.add_after(Job::Remove(it), LONGEST_GAP));
        }
    }

    fn sweep(&self, plan: &Plan, is_new: bool, wanted: impl Fn(&GroupVersionKind) -> bool) {
        let stale = self.shared.store.index.lock().stale(plan, is_new, wanted);
        stale.into_iter().for_each(|subject| self.shared.jobs.add(Job::Prune(subject)));
    }

    async fn follow_namespaces(&self) {
        let mut changes = self.shared.cluster.namespaces.changes();
        while let Some(change) = changes.recv().await {
            if change
                .old
                .zip(change.new)
                .is_some_and(|(old, new)| content_digest(&old) != content_digest(&new))
            {
                let plan = self.shared.plan();
                let kinds = plan.targets.iter().filter(|(_, target)| target.watched.namespaced);
                kinds.for_each(|(kind, _)| {
                    self.shared.lists.add((kind.clone(), change.name.name.clone()))
                });
            }
        }
    }

    async fn rescan(&self, kind: GroupKind, namespace: Str) -> Result<(), ApiError> {
        let Some(watcher) = self.watcher(&kind) else { return Ok(()) };
        match watcher.rescan(&namespace).await {
            // The watch says so in the log, and scans everything once it is let in.
            Err(ApiError::Forbidden(_) | ApiError::NotServed(_)) if !watcher.has_listed() => Ok(()),
            other => other,
        }
    }

    async fn follow_reports(&self, namespaced: bool, listed: &SetOnce<()>) {
        let Shared { cluster, store, .. } = &*self.shared;
        if !store.is_enabled() {
            return drop(listed.set(()));
        }
        let collection = store.collection(namespaced).labelled(&metadata::managed_selector());
        let (mut events, mut is_missing) =
            (cluster.client.watch_unparsed(collection.clone()), false);
        while let Some(event) = events.next().await {
            let unsettled = match event {
                WatchEvent::ListStarted => {
                    store.index.lock().start_list(namespaced);
                    Vec::new()
                }
                WatchEvent::ListEnded => {
                    let _ = listed.set(());
                    store.index.lock().end_list(namespaced)
                }
                WatchEvent::Listed(report) | WatchEvent::Changed(report) => {
                    let report = parse_report(&report).unwrap_or_default();
                    Vec::from_iter(subject_of(&report).filter(|it| {
                        let entries = entries::read(report.list_at(&["results"]));
                        store.index.lock().observe(it, &entries)
                            || report.list_at(&["metadata", "ownerReferences"]).is_empty()
                    }))
                }
                WatchEvent::Deleted(report) => Vec::from_iter(
                    subject_of(&parse_report(&report).unwrap_or_default())
                        .filter(|subject| store.index.lock().forget(subject)),
                ),
                WatchEvent::Resumed => Vec::new(),
                WatchEvent::Failed(error) => {
                    if error.is_not_served() && !std::mem::replace(&mut is_missing, true) {
                        tracing::error!(resource = %collection, "no report can be written until its CRD is installed");
                    }
                    Vec::new()
                }
            };
            unsettled.into_iter().for_each(|subject| self.shared.repair_soon(subject));
        }
    }

    async fn follow_ephemerals(&self, namespaced: bool) {
        let collection = ephemeral::collection(namespaced).metadata_only();
        let mut events = self.shared.cluster.client.watch_unparsed(collection);
        while let Some(event) = events.next().await {
            if let WatchEvent::Listed(report) | WatchEvent::Changed(report) = event {
                self.shared.jobs.add(Job::Fold(report.identity.namespace));
            }
        }
    }

    /// Takes in some of a namespace's EphemeralReports, and queues itself again if there may be more.
    async fn fold_some(&self, namespace: Str) -> Result<(), ApiError> {
        let pager = self.shared.cluster.client.pager(ephemeral::collection_in(&namespace));
        let reports = stream::unfold(Some(pager.page_size(FOLDS_IN_A_TURN)), |pager| async {
            let mut pager = pager?;
            let next = pager.next_unparsed().await.transpose()?;
            let rest = next.is_ok().then_some(pager);
            Some((next, rest))
        });
        let folds = reports.map(|report| async { self.fold(report?).await });
        let mut folds = std::pin::pin!(folds.buffer_unordered(CONCURRENT_FOLDS));
        let (mut folded, mut outcome) = (0, Ok(()));
        while let Some(result) = folds.next().await {
            folded += usize::from(result == Ok(true));
            outcome = outcome.and(result.map(drop));
            if folded == FOLDS_IN_A_TURN {
                // Those that are cut short are still there, and folding one twice changes nothing.
                self.shared.jobs.add(Job::Fold(namespace));
                break;
            }
        }
        outcome
    }

    /// Moves an EphemeralReport's entries into the report, and is `true` if it then deleted it. If it
    /// changed meanwhile it stays, and the watch shows it again.
    async fn fold(&self, report: Unparsed) -> Result<bool, ApiError> {
        let Shared { cluster, store, .. } = &*self.shared;
        let content = {
            let _room =
                cluster.objects.take(report.identity.namespace.clone(), report.weight()).await;
            let report = parse_report(&report).unwrap_or_default();
            if metadata::is_terminating(&report) {
                return Ok(false);
            }
            ephemeral::read(&report)
        };
        if let Some((subject, carried)) = content {
            // Its policy may be one that the plan is about to take in.
            let kind = GroupVersionKind::new(&subject.api_version, &subject.kind);
            let is_early = |plan: &Plan| {
                !Arc::ptr_eq(&plan.inputs.set, &cluster.snapshot().set)
                    && carried
                        .iter()
                        .any(|it| plan.standing(&Claim::of(it), &kind) != Standing::Carried)
            };
            let settled = Instant::now() + LONGEST_WAIT_FOR_QUIET + QUIET;
            while is_early(&self.shared.plan()) && Instant::now() < settled {
                sleep(QUIET / 4).await;
            }
            let _turn = store.lock(&subject).await;
            store.apply(&self.shared.plan(), &subject, &Update { scanned: None, carried }).await?;
        }
        let collection = ephemeral::collection_in(&report.identity.namespace);
        match cluster.client.delete_version(&collection, &report.identity, None).await {
            Err(ApiError::Conflict(_)) => Ok(false),
            outcome => outcome,
        }
    }

    async fn work(&self, job: Job) -> Result<(), Failure> {
        let store = &self.shared.store;
        match job {
            Job::Repair(subject) => self.repair(&subject).await?,
            Job::Prune(subject) => {
                let _turn = store.lock(&subject).await;
                store.apply(&self.shared.plan(), &subject, &Update::default()).await?;
            }
            Job::Remove(subject) => {
                let _turn = store.lock(&subject).await;
                if store.has_report(&subject) && self.is_gone(&subject).await? {
                    store.remove(&subject).await?;
                }
            }
            Job::Fold(namespace) => self.fold_some(namespace).await?,
        }
        Ok(())
    }

    async fn is_gone(&self, subject: &Reference) -> Result<bool, ApiError> {
        let cluster = &self.shared.cluster;
        let (catalog, kind) = (cluster.discovery.catalog(), kind_of(subject));
        let is_kind = |it: &&Served| {
            it.resource.subresource.is_empty() && group_kind(&it.resource.kind) == kind
        };
        let Some(Served { resource, .. }) = catalog.all().iter().find(is_kind) else {
            return Ok(true);
        };
        let objects = Collection::of(resource).in_namespace(&subject.namespace);
        match cluster.client.find_unparsed(&objects, &subject.name).await {
            Ok(object) => Ok(object.is_none_or(|it| it.identity.uid != subject.uid)),
            // The kind is served again, so Kubernetes can collect the report.
            Err(ApiError::Forbidden(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    async fn repair(&self, subject: &Reference) -> Result<(), Failure> {
        let Shared { cluster, store, .. } = &*self.shared;
        let Some(watcher) = self
            .watcher(&kind_of(subject))
            .filter(|watcher| watcher.has_listed() || watcher.knows(&subject.uid))
        else {
            return Ok(());
        };
        if is_closed(cluster, &subject.namespace) {
            return Ok(());
        }
        let objects = watcher.collection().in_namespace(&subject.namespace);
        let has_report = store.has_report(subject);
        // A tenant's report may claim to be about a kind that has no namespaces.
        let may_exist = watcher.resource.namespaced != subject.namespace.is_empty();
        let object = if may_exist && (has_report || watcher.knows(&subject.uid)) {
            cluster.client.find_unparsed(&objects, &subject.name).await?
        } else {
            None
        };
        match object.filter(|object| object.identity.uid == subject.uid) {
            // Kubernetes is deleting its dependents, and would delete the report again.
            Some(object) if !has_report && metadata::is_terminating(&object.outline()) => Ok(()),
            Some(object) => watcher.check(object, Occasion::Repair).await,
            None => Ok(store.remove(subject).await?),
        }
    }
}
