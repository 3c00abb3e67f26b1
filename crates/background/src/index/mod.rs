//! What is known about each trigger and its downstreams. Objects are kept as hashes, and all of it is
//! rebuilt from signed labels after a restart.

pub mod content;
mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kanon_api::meta::ResourceSpec;
use kanon_client::{Collection, Identity, metadata};
use kanon_cluster::failure::Failure;
use kanon_cluster::recording::Read;
use kanon_engine::{ApiResource, ObjectName, User};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;
pub use sources::SourceEvent;
use sources::Sources;
use tokio::time::Instant;

use crate::ownership::labels::Owner;
use crate::ownership::signature::Provenance;
use crate::rules::{PolicyRef, Task};

/// Long enough for whoever deleted a downstream to see it gone, and for a burst of edits to end.
pub const FIRST_REPAIR_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_REPAIR_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DownstreamId {
    pub resource: Arc<ApiResource>,
    pub name: ObjectName,
}

impl DownstreamId {
    pub fn collection(&self) -> Collection {
        Collection::of(&self.resource).in_namespace(&self.name.namespace)
    }
}

#[derive(Clone, Debug)]
pub struct Downstream {
    pub id: DownstreamId,
    pub rule: Str,
    pub uid: Str,
    pub provenance: Provenance,
    /// The fingerprint that the watch last showed.
    seen: u64,
    /// The hash of what was desired, and the fingerprint of what the server made of that.
    written: Option<(u64, u64)>,
    epoch: u64,
}

impl Downstream {
    fn has_drifted(&self) -> bool {
        self.written.is_none_or(|(_, stored)| stored != self.seen)
    }
}

/// Why a trigger is reconciled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reasons {
    pub resync: bool,
    pub policy_changed: bool,
    /// A downstream was edited or deleted, or a source changed.
    pub drifted: bool,
}

impl Reasons {
    fn add(&mut self, other: Self) {
        self.resync |= other.resync;
        self.policy_changed |= other.policy_changed;
        self.drifted |= other.drifted;
    }
}

#[derive(Debug, Default)]
pub struct Record {
    pub trigger: ResourceSpec,
    pub downstreams: Vec<Downstream>,
    /// Who caused the downstreams, if the policy reads that.
    pub user: Option<Arc<User>>,
    /// The rules that applied to the trigger, whether or not their downstreams exist now.
    tracked: Vec<Str>,
    /// The downstreams that left the watch. They may only have lost their labels.
    missing: Vec<Downstream>,
    reads: Vec<(Str, Arc<Read>)>,
    due: Reasons,
    edited: bool,
    /// When the last repair began, and the pause before the next if it follows at once.
    repaired: Option<(Instant, Duration)>,
}

impl Record {
    fn is_tracked(&self, rule: &str) -> bool {
        self.tracked.iter().any(|tracked| tracked == rule)
            || self.downstreams.iter().any(|downstream| downstream.rule == rule)
    }

    pub fn track(&mut self, rule: &str) {
        if !self.tracked.iter().any(|tracked| tracked == rule) {
            self.tracked.push(rule.into());
        }
    }

    /// The pause grows while repairs follow each other, so that a fight with another controller
    /// costs one write a minute.
    fn repair_pause(&self, now: Instant) -> Duration {
        let recent = self.repaired.filter(|(began, pause)| now - *began < *pause * 2);
        recent.map_or(FIRST_REPAIR_PAUSE, |(_, pause)| pause)
    }
}

/// A task to reconcile, and after how long.
pub type Repair = (Task, Duration);

/// How many records, downstreams and reads each namespace has: for the cluster's policies, and for its own.
#[derive(Default)]
struct QuotaUsage(FxHashMap<(Str, bool), usize>);

impl QuotaUsage {
    fn key(task: &Task) -> (Str, bool) {
        (task.namespace.clone(), task.policy.name.namespace.is_empty())
    }

    fn of(&self, task: &Task) -> usize {
        self.0.get(&Self::key(task)).copied().unwrap_or_default()
    }

    fn change(&mut self, task: &Task, from: usize, to: usize) {
        match (self.of(task) + to).saturating_sub(from) {
            0 => self.0.remove(&Self::key(task)),
            usage => self.0.insert(Self::key(task), usage),
        };
    }
}

#[derive(Default)]
pub struct Index {
    records: BTreeMap<Task, Box<Record>>,
    owners: FxHashMap<DownstreamId, Task>,
    sources: Sources,
    usage: QuotaUsage,
    /// The most usage of one namespace.
    quota: usize,
    /// Goes up with each list, to tell what that list did not show.
    epoch: u64,
}

impl Index {
    pub fn new(quota: usize) -> Self {
        Self { quota, ..Self::default() }
    }

    /// Fails if the task's namespace has used its quota. Cluster-scoped triggers have no limit.
    pub fn check_quota(&self, task: &Task) -> Result<(), Failure> {
        if task.namespace.is_empty() || self.usage.of(task) < self.quota {
            return Ok(());
        }
        Err(Failure::permanent(format!(
            "namespace {} has reached the limit of {} triggers, targets and sources to keep track of",
            task.namespace, self.quota
        )))
    }

    pub fn get(&self, task: &Task) -> Option<&Record> {
        self.records.get(task).map(Box::as_ref)
    }

    pub fn record(&mut self, task: &Task, trigger: &ResourceSpec) -> &mut Record {
        let record = self.records.entry(task.clone()).or_insert_with(|| {
            self.usage.change(task, 0, 1);
            Box::default()
        });
        if record.trigger.name.is_empty() && !trigger.kind.is_empty() {
            record.trigger = trigger.clone();
        }
        record
    }

    pub fn tasks_of(&self, policy: &PolicyRef) -> Vec<Task> {
        let first =
            Task { policy: policy.clone(), trigger_uid: Str::default(), namespace: Str::default() };
        let tasks = self.records.range(first..).map(|(task, _)| task);
        tasks.take_while(|task| task.policy == *policy).cloned().collect()
    }

    pub fn downstreams(&self, task: &Task, rule: &str) -> Vec<Downstream> {
        let all = self.get(task).into_iter().flat_map(|record| &record.downstreams);
        all.filter(|downstream| downstream.rule == rule).cloned().collect()
    }

    /// The rule's downstreams, and those that may only have lost their labels.
    pub fn downstreams_and_missing(&self, task: &Task, rule: &str) -> Vec<Downstream> {
        let all =
            self.get(task).into_iter().flat_map(|it| it.downstreams.iter().chain(&it.missing));
        all.filter(|downstream| downstream.rule == rule).cloned().collect()
    }

    /// `None` unless the object is `task`'s, whatever its labels say now.
    pub fn provenance(&self, task: &Task, uid: &str) -> Option<Provenance> {
        let record = self.get(task)?;
        record
            .downstreams
            .iter()
            .chain(&record.missing)
            .find(|it| it.uid == uid)
            .map(|it| it.provenance)
    }

    pub fn is_tracked(&self, task: &Task, rule: &str) -> bool {
        self.get(task).is_some_and(|record| record.is_tracked(rule))
    }

    pub fn has(&self, id: &DownstreamId) -> bool {
        self.owners.contains_key(id)
    }

    fn downstream(&self, id: &DownstreamId) -> Option<(&Task, &Downstream)> {
        let task = self.owners.get(id)?;
        Some((task, self.get(task)?.downstreams.iter().find(|downstream| downstream.id == *id)?))
    }

    /// The downstream's UID, if `task` made it from the same `desired` hash and nobody touched it since.
    pub fn up_to_date_uid(&self, task: &Task, id: &DownstreamId, desired: u64) -> Option<Str> {
        let (owner, downstream) = self.downstream(id)?;
        (owner == task && downstream.written == Some((desired, downstream.seen)))
            .then(|| downstream.uid.clone())
    }

    /// Whether `stored` is what the server last made of the same `desired` hash.
    pub fn is_up_to_date(&self, id: &DownstreamId, desired: u64, stored: &Value) -> bool {
        let written = self.downstream(id).and_then(|(_, downstream)| downstream.written);
        written == Some((desired, content::fingerprint(stored)))
    }

    /// Whether another task than `task` synchronizes this downstream.
    pub fn is_synchronized_by_another(&self, task: &Task, id: &DownstreamId) -> bool {
        self.downstream(id)
            .is_some_and(|(owner, downstream)| owner != task && downstream.written.is_some())
    }

    /// Puts `object` under `owner`, if the quota allows. An entry for the same object keeps its history.
    fn insert(
        &mut self,
        id: &DownstreamId,
        object: &Value,
        owner: &Owner,
        provenance: Provenance,
    ) -> Option<&mut Downstream> {
        let task = owner.task();
        let uid = metadata::uid(object);
        let epoch = self.epoch;
        let is_known = self.downstream(id).is_some_and(|(known, downstream)| {
            *known == task && downstream.uid == uid && downstream.rule == owner.rule
        });
        if !is_known {
            self.forget(id);
            self.forget_missing(&task, |missing| missing.id == *id);
            self.check_quota(&task).ok()?;
            self.owners.insert(id.clone(), task.clone());
            self.usage.change(&task, 0, 1);

            let downstreams = &mut self.record(&task, &owner.trigger).downstreams;
            downstreams.reserve_exact(1);
            downstreams.push(Downstream {
                id: id.clone(),
                rule: owner.rule.clone(),
                uid: uid.into(),
                provenance,
                seen: content::fingerprint(object),
                written: None,
                epoch,
            });
        }
        let downstream =
            self.records.get_mut(&task)?.downstreams.iter_mut().find(|it| it.id == *id)?;
        downstream.epoch = epoch;
        Some(downstream)
    }

    /// It is `false` if the quota is used up.
    pub fn adopt(
        &mut self,
        id: &DownstreamId,
        object: &Value,
        owner: &Owner,
        provenance: Provenance,
    ) -> bool {
        self.insert(id, object, owner, provenance).is_some()
    }

    /// Notes that `stored` is the server's form of what has the hash `desired`.
    pub fn record_write(
        &mut self,
        id: &DownstreamId,
        stored: &Value,
        owner: &Owner,
        provenance: Provenance,
        desired: u64,
    ) {
        if let Some(downstream) = self.insert(id, stored, owner, provenance) {
            downstream.written = Some((desired, content::fingerprint(stored)));
        }
    }

    /// Records a signed object that a watch shows.
    pub fn observe(
        &mut self,
        id: &DownstreamId,
        object: &Value,
        owner: &Owner,
        provenance: Provenance,
    ) -> Option<Repair> {
        // Another trigger's rule has taken it over.
        let taken = self.downstream(id).is_some_and(|(task, _)| *task != owner.task());
        let missing = taken.then(|| self.forget(id)).flatten();
        let missing =
            missing.and_then(|(task, downstream)| self.mark_drifted(task, &downstream.rule));
        self.insert(id, object, owner, provenance);
        self.observe_content(id, object).or(missing)
    }

    /// Records an object without a valid signature. A downstream stays its owner's, whatever is edited.
    pub fn observe_unsigned(&mut self, id: &DownstreamId, object: &Value) -> Option<Repair> {
        if self.downstream(id)?.1.uid == metadata::uid(object) {
            self.observe_content(id, object)
        } else {
            self.mark_missing(id)
        }
    }

    fn observe_content(&mut self, id: &DownstreamId, object: &Value) -> Option<Repair> {
        let task = self.owners.get(id)?;
        let seen = content::fingerprint(object);
        let record = self.records.get_mut(task)?;
        let downstream = record.downstreams.iter_mut().find(|it| it.id == *id)?;
        downstream.epoch = self.epoch;
        if std::mem::replace(&mut downstream.seen, seen) == seen || !downstream.has_drifted() {
            return None;
        }
        record.edited = true;
        Some((task.clone(), record.repair_pause(Instant::now())))
    }

    /// A downstream left the watch.
    pub fn mark_missing(&mut self, id: &DownstreamId) -> Option<Repair> {
        let (task, downstream) = self.forget(id)?;
        let rule = downstream.rule.clone();
        self.records.get_mut(&task)?.missing.push(downstream);
        self.usage.change(&task, 0, 1);
        self.mark_drifted(task, &rule)
    }

    fn mark_drifted(&mut self, task: Task, rule: &str) -> Option<Repair> {
        let record = self.records.get_mut(&task)?;
        record.track(rule);
        record.due.drifted = true;
        Some((task, record.repair_pause(Instant::now())))
    }

    /// Drops a downstream without having it restored.
    pub fn forget(&mut self, id: &DownstreamId) -> Option<(Task, Downstream)> {
        let task = self.owners.remove(id)?;
        self.usage.change(&task, 1, 0);
        let downstreams = &mut self.records.get_mut(&task)?.downstreams;
        let position = downstreams.iter().position(|downstream| downstream.id == *id)?;
        Some((task, downstreams.swap_remove(position)))
    }

    pub fn forget_missing(&mut self, task: &Task, is_gone: impl Fn(&Downstream) -> bool) {
        let Some(record) = self.records.get_mut(task) else { return };
        let count = record.missing.len();
        record.missing.retain(|downstream| !is_gone(downstream));
        self.usage.change(task, count, record.missing.len());
    }

    pub fn forget_resource(&mut self, resource: &ApiResource) {
        let of_resource = self.owners.keys().filter(|id| *id.resource == *resource);
        for id in of_resource.cloned().collect::<Vec<_>>() {
            if let Some((task, _)) = self.forget(&id) {
                self.drop_if_empty(&task);
            }
        }
    }

    /// Gives the mark for [`Self::end_list`].
    pub fn begin_list(&mut self) -> u64 {
        self.epoch = self.epoch.saturating_add(1);
        self.epoch
    }

    /// Marks as missing the downstreams of `resource` that were not seen since `mark`.
    pub fn end_list(&mut self, resource: &ApiResource, mark: u64) -> Vec<Repair> {
        let downstreams = self.records.values().flat_map(|record| &record.downstreams);
        let unseen = downstreams.filter(|it| it.epoch < mark && *it.id.resource == *resource);
        let unseen: Vec<DownstreamId> = unseen.map(|downstream| downstream.id.clone()).collect();
        unseen.iter().filter_map(|id| self.mark_missing(id)).collect()
    }

    pub fn schedule(&mut self, task: &Task, trigger: &ResourceSpec, reasons: Reasons) {
        self.record(task, trigger).due.add(reasons);
    }

    /// The reasons to reconcile `task`. An edit that turned out to be kanon's own is none.
    pub fn take_reasons(&mut self, task: &Task) -> Reasons {
        let Some(record) = self.records.get_mut(task) else { return Reasons::default() };
        let mut reasons = std::mem::take(&mut record.due);
        reasons.drifted |= std::mem::take(&mut record.edited)
            && record.downstreams.iter().any(Downstream::has_drifted);
        if reasons.drifted {
            let now = Instant::now();
            let pause = (record.repair_pause(now) * 2).min(LONGEST_REPAIR_PAUSE);
            record.repaired = Some((now, pause));
        }
        reasons
    }

    /// `rule` no longer applies to the trigger.
    pub fn untrack(&mut self, task: &Task, rule: &str) {
        self.set_reads(task, rule, &[]);
        self.forget_missing(task, |missing| missing.rule == rule);
        if let Some(record) = self.records.get_mut(task) {
            record.tracked.retain(|tracked| tracked != rule);
        }
    }

    /// The trigger or the policy is gone, so nothing is restored any more.
    pub fn untrack_all(&mut self, task: &Task) {
        let Some(record) = self.get(task) else { return };
        let rules = record.tracked.iter().chain(record.reads.iter().map(|(rule, _)| rule));
        for rule in rules.cloned().collect::<Vec<_>>() {
            self.untrack(task, &rule);
        }
        self.drop_if_empty(task);
    }

    /// Drops a record that holds nothing.
    pub fn drop_if_empty(&mut self, task: &Task) {
        let is_empty = |it: &Record| {
            it.downstreams.is_empty()
                && it.tracked.is_empty()
                && it.reads.is_empty()
                && it.due == Reasons::default()
        };
        if self.get(task).is_some_and(is_empty) {
            self.records.remove(task);
            self.usage.change(task, 1, 0);
        }
    }

    /// Replaces the reads that gave `rule` its sources.
    pub fn set_reads(&mut self, task: &Task, rule: &str, reads: &[&(Read, Vec<Identity>)]) {
        let free = if task.namespace.is_empty() { usize::MAX } else { self.quota };
        let Some(record) = self.records.get_mut(task) else { return };
        let count = record.reads.len();
        let old: Vec<_> = record.reads.extract_if(.., |(other, _)| other == rule).collect();
        let free = (free.saturating_sub(self.usage.of(task))).saturating_add(old.len());
        for (read, found) in reads.iter().take(free) {
            record
                .reads
                .push((rule.into(), self.sources.add(task, read.clone(), found, self.epoch)));
        }
        let kept: BTreeSet<&Arc<Read>> = record.reads.iter().map(|(_, read)| read).collect();
        for (_, read) in old.iter().filter(|(_, read)| !kept.contains(read)) {
            self.sources.remove(task, read);
        }
        self.usage.change(task, count, record.reads.len());
    }

    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.sources.reads()
    }

    /// Records an object that may be a source, with its labels.
    pub fn observe_source(
        &mut self,
        resource: &ApiResource,
        object: (&Identity, &Value),
        event: SourceEvent,
    ) -> Vec<Repair> {
        let readers = self.sources.observe(resource, object, event, self.epoch);
        self.mark_readers(readers)
    }

    /// Marks as missing the sources in `namespace` that were not seen since `mark`.
    pub fn end_source_list(
        &mut self,
        resource: &ApiResource,
        namespace: &str,
        mark: u64,
    ) -> Vec<Repair> {
        let readers = self.sources.end_list(resource, namespace, mark);
        self.mark_readers(readers)
    }

    fn mark_readers(&mut self, readers: BTreeSet<Task>) -> Vec<Repair> {
        let mark_drifted = |task: Task| {
            let record = self.records.get_mut(&task)?;
            record.due.drifted = true;
            Some((task, record.repair_pause(Instant::now())))
        };
        readers.into_iter().filter_map(mark_drifted).collect()
    }
}

#[cfg(test)]
mod tests;
