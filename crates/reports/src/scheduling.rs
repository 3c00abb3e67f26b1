//! Keeps the plan current, and starts the watches and scans that it calls for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_client::{ApiError, Catalog};
use kanon_cluster::state::Cluster;
use kanon_engine::{GroupVersionKind, Policy, PolicySet};
use kanon_runtime::tasks::{self, TaskGroup};
use kanon_value::Str;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::controller::{Controller, Job, Shared};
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
            let [scanned, recorded] =
                store.index.lock().of_kinds(before, |it| gone.contains(&group_kind(it)));
            scanned.into_iter().for_each(|it| jobs.add(Job::Remove(it)));
            recorded.into_iter().for_each(|it| jobs.add_after(Job::Remove(it), LONGEST_GAP));
        }
    }

    fn sweep(&self, plan: &Plan, is_new: bool, wanted: impl Fn(&GroupVersionKind) -> bool) {
        let stale = self.shared.store.index.lock().stale(plan, is_new, wanted);
        stale.into_iter().for_each(|subject| self.shared.jobs.add(Job::Prune(subject)));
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
