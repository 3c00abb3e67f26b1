//! Keeps the plan current, and starts the watches and scans that it calls for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_client::{ApiError, Catalog};
use kanon_cluster::state::Cluster;
use kanon_engine::{ApiResource, GroupVersionKind, Policy, PolicySet};
use kanon_runtime::tasks::{self, TaskGroup};
use kanon_value::Str;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::controller::{Controller, Job, Shared};
use crate::entries::NewResults;
use crate::index::Key;
use crate::plan::{GroupKind, Inputs, Plan, group_kind};
use crate::watcher::Watcher;
use crate::{ReportSettings, content_digest};

/// Policies arrive in bursts, and each scan in between would rewrite the reports. A scan waits for
/// this much quiet, but no longer than the limit.
pub const QUIET: Duration = Duration::from_millis(750);
pub const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(10);
/// How often stale entries and expiries are looked for anyway. It costs no request.
const SWEEP_PERIOD: Duration = Duration::from_secs(30);
/// How long a kind must stay unserved before results go that no scan could bring back. An APIService
/// that is installed again leaves such a gap, and its objects outlast it.
const LONGEST_GAP: Duration = Duration::from_secs(600);
const REPORTS_PER_PRUNING: usize = 20;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

pub fn inputs(cluster: &Cluster, settings: &Arc<ReportSettings>, round: u64) -> Inputs {
    Inputs {
        settings: settings.clone(),
        set: cluster.snapshot().set.clone(),
        config: cluster.config(),
        catalog: cluster.discovery.catalog(),
        now: Timestamp::now(),
        round,
    }
}

/// What a new plan changes about the watches and scans.
#[derive(Debug, Default)]
struct ScanChanges {
    stop: Vec<GroupKind>,
    start: Vec<(GroupKind, ApiResource)>,
    /// Each kind in a namespace, or with an empty one in all.
    rescan: Vec<(GroupKind, Str)>,
    /// The kinds of which a new watch or a rescan evaluates every object.
    scanned_whole: Vec<GroupKind>,
}

impl ScanChanges {
    fn new(watched: &BTreeMap<GroupKind, ApiResource>, before: &Plan, plan: &Plan) -> Self {
        let stays = |kind: &GroupKind| {
            watched.get(kind) == plan.targets.get(kind).map(|target| &target.watched)
        };
        let stop = watched.keys().filter(|kind| !stays(kind)).cloned().collect();
        let mut changes = Self { stop, ..Self::default() };
        for (kind, target) in &plan.targets {
            if !stays(kind) {
                changes.start.push((kind.clone(), target.watched.clone()));
                // A watch that only namespaced policies need skips the other namespaces.
                changes.scanned_whole.extend(target.groups("").next().map(|_| kind.clone()));
            } else if let Some(old) = before.targets.get(kind) {
                for namespace in target.changed_since(old) {
                    changes.scanned_whole.extend(namespace.is_empty().then(|| kind.clone()));
                    changes.rescan.push((kind.clone(), namespace));
                }
            }
        }
        changes
    }
}

impl Controller {
    pub async fn follow_plan(&self, settings: &Arc<ReportSettings>) {
        let cluster = &self.shared.cluster;
        let mut snapshots = cluster.snapshots();
        let mut configs = cluster.configs();
        let mut catalogs = cluster.discovery.changes();
        let interval = settings.background_scan_interval.max(SHORTEST_INTERVAL);
        let mut tasks = TaskGroup::default();
        let mut round = 0;
        let mut round_started = Instant::now();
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
        let mut snapshots = self.shared.cluster.snapshots();
        let limit = Instant::now() + LONGEST_WAIT_FOR_QUIET;
        while Instant::now() < limit {
            // A tenant that keeps changing its policies must not prolong the wait.
            let last = snapshots.borrow_and_update().set.clone();
            let shared = |set: &PolicySet| -> Vec<_> {
                let is_shared = |it: &&Arc<Policy>| it.name().namespace.is_empty();
                set.policies().filter(is_shared).map(|it| it.id()).collect()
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
        let watched = watchers.iter().map(|(kind, (it, _))| (kind.clone(), it.resource.clone()));
        let changes = ScanChanges::new(&watched.collect(), &before, plan);
        for kind in &changes.stop {
            watchers.remove(kind).into_iter().for_each(|(_, task)| task.abort());
        }
        for (kind, resource) in changes.start {
            let (watcher, waiting) = Watcher::new(self.shared.clone(), resource);
            let task = tasks.spawn("resources to scan", watcher.clone().watch(waiting));
            watchers.insert(kind, (watcher, task));
        }
        changes.rescan.into_iter().for_each(|list| self.shared.lists.add(list));
        self.remove_unserved(&before, &plan.inputs.catalog);
        // A scan drops stale entries in the write that it makes anyway.
        self.sweep(plan, true, |kind| !changes.scanned_whole.contains(&group_kind(kind)));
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
            let [scanned, recorded] =
                store.index.lock().of_kinds(before, |it| gone.contains(&group_kind(it)));
            scanned.into_iter().for_each(|it| jobs.add(Job::Remove(it)));
            recorded.into_iter().for_each(|it| jobs.add_after(Job::Remove(it), LONGEST_GAP));
        }
    }

    fn sweep(&self, plan: &Plan, is_new: bool, wanted: impl Fn(&GroupVersionKind) -> bool) {
        let firsts = self.shared.store.index.lock().mark_stale(plan, is_new, wanted);
        firsts.into_iter().for_each(|first| self.shared.jobs.add(Job::Prune(first)));
    }

    /// Prunes some marked reports, and leaves the rest to another job. A job for each report would
    /// not fit in memory.
    pub async fn prune(&self, first: &Key) -> Result<(), ApiError> {
        let Shared { store, jobs, .. } = &*self.shared;
        let (subjects, next) = store.index.lock().marked(first, REPORTS_PER_PRUNING);
        next.into_iter().for_each(|next| jobs.add(Job::Prune(next)));
        let mut outcome = Ok(());
        for subject in subjects {
            let _lock = store.lock(&subject).await;
            let plan = self.shared.plan();
            // A scan may have rewritten it since.
            if store.index.lock().may_be_stale(&subject, &plan)
                && let Err(error) = store.apply(&plan, &subject, &NewResults::default()).await
            {
                outcome = Err(error);
            } else if Arc::ptr_eq(&plan, &self.shared.plan()) {
                store.index.lock().unmark(&subject);
            }
        }
        outcome
    }

    pub async fn follow_namespaces(&self) {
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

    pub async fn rescan(&self, kind: GroupKind, namespace: Str) -> Result<(), ApiError> {
        let Some(watcher) = self.watcher(&kind) else { return Ok(()) };
        match watcher.rescan(&namespace).await {
            // The watch says so in the log, and scans everything once it is let in.
            Err(ApiError::Forbidden(_) | ApiError::NotServed(_)) if !watcher.has_listed() => Ok(()),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{classic, plan, resource};

    #[test]
    fn a_new_plan_starts_stops_and_rescans_only_the_kinds_that_it_changes() {
        let kind = |name| group_kind(&resource(name).kind);
        let unchanged = || classic("same", &["ConfigMap"]);
        let before = plan(&[unchanged(), classic("p", &["Deployment", "HorizontalPodAutoscaler"])]);
        let after = plan(&[unchanged(), classic("p", &["Deployment", "Pod"])]);
        let watched = before.targets.iter().map(|(kind, it)| (kind.clone(), it.watched.clone()));
        let changes = ScanChanges::new(&watched.collect(), &before, &after);
        assert_eq!(changes.stop, [kind("HorizontalPodAutoscaler")]);
        assert_eq!(changes.start, [(kind("Pod"), resource("Pod"))]);
        assert_eq!(changes.rescan, [(kind("Deployment"), Str::default())]);
        assert_eq!(changes.scanned_whole, [kind("Pod"), kind("Deployment")]);
    }
}
