//! What is known about each trigger and its targets. Objects are kept as hashes, and all of it is
//! rebuilt from signed labels after a restart.

mod sources;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kanon_api::meta::ResourceSpec;
use kanon_client::{Collection, Identity, metadata};
use kanon_cluster::witness::Read;
use kanon_engine::{ApiResource, ObjectName, User};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;
pub use sources::Sighting;
use sources::Sources;

use super::labels::Owner;
use super::rules::PolicyId;
use super::signature::Provenance;
use super::{Failure, Task, content};

/// Long enough for whoever deleted a target to see it gone, and for a burst of edits to end.
pub const FIRST_REPAIR_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_REPAIR_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TargetId {
    pub resource: Arc<ApiResource>,
    pub name: ObjectName,
}

impl TargetId {
    pub fn collection(&self) -> Collection {
        Collection::of(&self.resource).in_namespace(&self.name.namespace)
    }
}

#[derive(Clone, Debug)]
pub struct Target {
    pub id: TargetId,
    pub rule: Str,
    pub uid: Str,
    pub provenance: Provenance,
    /// The fingerprint that the watch last showed.
    seen: u64,
    /// The hash of what was desired, and the fingerprint of what the server made of that.
    settled: Option<(u64, u64)>,
    epoch: u64,
}

impl Target {
    fn has_drifted(&self) -> bool {
        self.settled.is_none_or(|(_, stored)| stored != self.seen)
    }
}

/// Why a trigger is visited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reasons {
    pub swept: bool,
    pub policy_changed: bool,
    /// A target was edited or deleted, or a source changed.
    pub disturbed: bool,
}

impl Reasons {
    fn add(&mut self, other: Self) {
        self.swept |= other.swept;
        self.policy_changed |= other.policy_changed;
        self.disturbed |= other.disturbed;
    }
}

#[derive(Debug, Default)]
pub struct Record {
    pub trigger: ResourceSpec,
    pub targets: Vec<Target>,
    /// Who caused the targets, if the policy reads that.
    pub user: Option<Arc<User>>,
    /// The rules that applied to the trigger, whether or not their targets exist now.
    bound: Vec<Str>,
    /// The targets that left the watch. They may only have lost their labels.
    lost: Vec<Target>,
    reads: Vec<(Str, Arc<Read>)>,
    due: Reasons,
    edited: bool,
    /// When the last repair began, and the pause before the next if it follows at once.
    repaired: Option<(Instant, Duration)>,
}

impl Record {
    pub fn is_bound(&self, rule: &str) -> bool {
        self.bound.iter().any(|bound| bound == rule)
            || self.targets.iter().any(|target| target.rule == rule)
    }

    pub fn bind(&mut self, rule: &str) {
        if !self.bound.iter().any(|bound| bound == rule) {
            self.bound.push(rule.into());
        }
    }

    /// The pause grows while repairs follow each other, so that a fight with another controller
    /// costs one write a minute.
    fn repair_pause(&self, now: Instant) -> Duration {
        let recent = self.repaired.filter(|(began, pause)| now - *began < *pause * 2);
        recent.map_or(FIRST_REPAIR_PAUSE, |(_, pause)| pause)
    }
}

/// A task to visit, and after how long.
pub type Repair = (Task, Duration);

/// How many records, targets and reads each namespace has: for the cluster's policies, and for its own.
#[derive(Default)]
struct Load(FxHashMap<(Str, bool), usize>);

impl Load {
    fn share_of(task: &Task) -> (Str, bool) {
        (task.namespace.clone(), task.policy.name.namespace.is_empty())
    }

    fn of(&self, task: &Task) -> usize {
        self.0.get(&Self::share_of(task)).copied().unwrap_or_default()
    }

    fn change(&mut self, task: &Task, from: usize, to: usize) {
        match (self.of(task) + to).saturating_sub(from) {
            0 => self.0.remove(&Self::share_of(task)),
            load => self.0.insert(Self::share_of(task), load),
        };
    }
}

pub struct Ledger {
    records: BTreeMap<Task, Box<Record>>,
    owners: FxHashMap<TargetId, Task>,
    sources: Sources,
    load: Load,
    /// The most load of one namespace.
    share: usize,
    epoch: u64,
}

impl Ledger {
    pub fn new(share: usize) -> Self {
        let (records, owners, sources, load) = Default::default();
        Self { records, owners, sources, load, share, epoch: 0 }
    }

    /// Fails if the task's namespace has used its share. Cluster-scoped triggers have no limit.
    pub fn check_room(&self, task: &Task) -> Result<(), Failure> {
        if task.namespace.is_empty() || self.load.of(task) < self.share {
            return Ok(());
        }
        Err(Failure::lasting(format!(
            "namespace {} has reached the limit of {} triggers, targets and sources to keep track of",
            task.namespace, self.share
        )))
    }

    pub fn get(&self, task: &Task) -> Option<&Record> {
        self.records.get(task).map(Box::as_ref)
    }

    pub fn record(&mut self, task: &Task, trigger: &ResourceSpec) -> &mut Record {
        let record = self.records.entry(task.clone()).or_insert_with(|| {
            self.load.change(task, 0, 1);
            Box::default()
        });
        if record.trigger.name.is_empty() && !trigger.kind.is_empty() {
            record.trigger = trigger.clone();
        }
        record
    }

    pub fn tasks_of(&self, policy: &PolicyId) -> Vec<Task> {
        let first =
            Task { policy: policy.clone(), trigger_uid: Str::default(), namespace: Str::default() };
        let tasks = self.records.range(first..).map(|(task, _)| task);
        tasks.take_while(|task| task.policy == *policy).cloned().collect()
    }

    pub fn targets(&self, task: &Task, rule: &str) -> Vec<Target> {
        let all = self.get(task).into_iter().flat_map(|record| &record.targets);
        all.filter(|target| target.rule == rule).cloned().collect()
    }

    /// The rule's targets, and those that may only have lost their labels.
    pub fn targets_and_lost(&self, task: &Task, rule: &str) -> Vec<Target> {
        let all = self.get(task).into_iter().flat_map(|it| it.targets.iter().chain(&it.lost));
        all.filter(|target| target.rule == rule).cloned().collect()
    }

    /// `None` unless the object is `task`'s, whatever its labels say now.
    pub fn provenance(&self, task: &Task, uid: &str) -> Option<Provenance> {
        let record = self.get(task)?;
        record.targets.iter().chain(&record.lost).find(|it| it.uid == uid).map(|it| it.provenance)
    }

    pub fn has(&self, id: &TargetId) -> bool {
        self.owners.contains_key(id)
    }

    fn target(&self, id: &TargetId) -> Option<(&Task, &Target)> {
        let task = self.owners.get(id)?;
        Some((task, self.get(task)?.targets.iter().find(|target| target.id == *id)?))
    }

    /// The target's UID, if `task` made it from the same `desired` hash and nobody touched it since.
    pub fn settled_uid(&self, task: &Task, id: &TargetId, desired: u64) -> Option<Str> {
        let (owner, target) = self.target(id)?;
        (owner == task && target.settled == Some((desired, target.seen)))
            .then(|| target.uid.clone())
    }

    /// Whether `stored` is what the server last made of the same `desired` hash.
    pub fn is_settled(&self, id: &TargetId, desired: u64, stored: &Value) -> bool {
        let settled = self.target(id).and_then(|(_, target)| target.settled);
        settled == Some((desired, content::fingerprint(stored)))
    }

    /// Whether another task than `task` keeps this target in step.
    pub fn is_kept_by_another(&self, task: &Task, id: &TargetId) -> bool {
        self.target(id).is_some_and(|(owner, target)| owner != task && target.settled.is_some())
    }

    /// Puts `object` under `owner`, if there is room. An entry for the same object keeps its history.
    fn enter(
        &mut self,
        id: &TargetId,
        object: &Value,
        owner: &Owner,
        provenance: Provenance,
    ) -> Option<&mut Target> {
        let (task, uid, epoch) = (owner.task(), metadata::uid(object), self.epoch);
        let is_known = self.target(id).is_some_and(|(known, target)| {
            *known == task && target.uid == uid && target.rule == owner.rule
        });
        if !is_known {
            self.forget(id);
            self.forget_lost(&task, |lost| lost.id == *id);
            self.check_room(&task).ok()?;
            self.owners.insert(id.clone(), task.clone());
            self.load.change(&task, 0, 1);
            let (id, rule, seen) = (id.clone(), owner.rule.clone(), content::fingerprint(object));
            let targets = &mut self.record(&task, &owner.trigger).targets;
            targets.reserve_exact(1);
            targets.push(Target {
                id,
                rule,
                uid: uid.into(),
                provenance,
                seen,
                settled: None,
                epoch,
            });
        }
        let target = self.records.get_mut(&task)?.targets.iter_mut().find(|it| it.id == *id)?;
        target.epoch = epoch;
        Some(target)
    }

    /// It is `false` if there is no room.
    pub fn adopt(
        &mut self,
        id: &TargetId,
        object: &Value,
        owner: &Owner,
        provenance: Provenance,
    ) -> bool {
        self.enter(id, object, owner, provenance).is_some()
    }

    /// Notes that `stored` is the server's form of what has the hash `desired`.
    pub fn settle(
        &mut self,
        id: &TargetId,
        stored: &Value,
        owner: &Owner,
        provenance: Provenance,
        desired: u64,
    ) {
        if let Some(target) = self.enter(id, stored, owner, provenance) {
            target.settled = Some((desired, content::fingerprint(stored)));
        }
    }

    /// Takes in a signed object that a watch shows.
    pub fn observe(
        &mut self,
        id: &TargetId,
        object: &Value,
        owner: &Owner,
        provenance: Provenance,
    ) -> Option<Repair> {
        // Another trigger's rule has taken it over.
        let taken = self.target(id).is_some_and(|(task, _)| *task != owner.task());
        let lost = taken.then(|| self.forget(id)).flatten();
        let lost = lost.and_then(|(task, target)| self.disturb(task, &target.rule));
        self.enter(id, object, owner, provenance);
        self.observe_content(id, object).or(lost)
    }

    /// Takes in an object without a valid signature. A target stays its owner's, whatever is edited.
    pub fn observe_unsigned(&mut self, id: &TargetId, object: &Value) -> Option<Repair> {
        if self.target(id)?.1.uid == metadata::uid(object) {
            self.observe_content(id, object)
        } else {
            self.lose(id)
        }
    }

    fn observe_content(&mut self, id: &TargetId, object: &Value) -> Option<Repair> {
        let (task, seen) = (self.owners.get(id)?, content::fingerprint(object));
        let record = self.records.get_mut(task)?;
        let target = record.targets.iter_mut().find(|it| it.id == *id)?;
        target.epoch = self.epoch;
        if std::mem::replace(&mut target.seen, seen) == seen || !target.has_drifted() {
            return None;
        }
        record.edited = true;
        Some((task.clone(), record.repair_pause(Instant::now())))
    }

    /// A target left the watch.
    pub fn lose(&mut self, id: &TargetId) -> Option<Repair> {
        let (task, target) = self.forget(id)?;
        let rule = target.rule.clone();
        self.records.get_mut(&task)?.lost.push(target);
        self.load.change(&task, 0, 1);
        self.disturb(task, &rule)
    }

    fn disturb(&mut self, task: Task, rule: &str) -> Option<Repair> {
        let record = self.records.get_mut(&task)?;
        record.bind(rule);
        record.due.disturbed = true;
        Some((task, record.repair_pause(Instant::now())))
    }

    /// Drops a target without asking for it back.
    pub fn forget(&mut self, id: &TargetId) -> Option<(Task, Target)> {
        let task = self.owners.remove(id)?;
        self.load.change(&task, 1, 0);
        let targets = &mut self.records.get_mut(&task)?.targets;
        let position = targets.iter().position(|target| target.id == *id)?;
        Some((task, targets.swap_remove(position)))
    }

    pub fn forget_lost(&mut self, task: &Task, is_gone: impl Fn(&Target) -> bool) {
        let Some(record) = self.records.get_mut(task) else { return };
        let count = record.lost.len();
        record.lost.retain(|target| !is_gone(target));
        self.load.change(task, count, record.lost.len());
    }

    pub fn forget_resource(&mut self, resource: &ApiResource) {
        let of_resource = self.owners.keys().filter(|id| *id.resource == *resource);
        for id in of_resource.cloned().collect::<Vec<_>>() {
            if let Some((task, _)) = self.forget(&id) {
                self.tidy(&task);
            }
        }
    }

    /// Gives the mark for [`Self::end_list`].
    pub fn begin_list(&mut self) -> u64 {
        self.epoch = self.epoch.saturating_add(1);
        self.epoch
    }

    /// Loses the targets of `resource` that were not seen since `mark`.
    pub fn end_list(&mut self, resource: &ApiResource, mark: u64) -> Vec<Repair> {
        let targets = self.records.values().flat_map(|record| &record.targets);
        let unseen = targets.filter(|it| it.epoch < mark && *it.id.resource == *resource);
        let unseen: Vec<TargetId> = unseen.map(|target| target.id.clone()).collect();
        unseen.iter().filter_map(|id| self.lose(id)).collect()
    }

    pub fn schedule(&mut self, task: &Task, trigger: &ResourceSpec, reasons: Reasons) {
        self.record(task, trigger).due.add(reasons);
    }

    /// The reasons to visit `task`. An edit that turned out to be kanon's own is none.
    pub fn take_reasons(&mut self, task: &Task) -> Reasons {
        let Some(record) = self.records.get_mut(task) else { return Reasons::default() };
        let mut reasons = std::mem::take(&mut record.due);
        reasons.disturbed |=
            std::mem::take(&mut record.edited) && record.targets.iter().any(Target::has_drifted);
        if reasons.disturbed {
            let now = Instant::now();
            let pause = (record.repair_pause(now) * 2).min(LONGEST_REPAIR_PAUSE);
            record.repaired = Some((now, pause));
        }
        reasons
    }

    /// `rule` no longer applies to the trigger.
    pub fn unbind(&mut self, task: &Task, rule: &str) {
        self.set_reads(task, rule, &[]);
        self.forget_lost(task, |lost| lost.rule == rule);
        if let Some(record) = self.records.get_mut(task) {
            record.bound.retain(|bound| bound != rule);
        }
    }

    /// The trigger or the policy is gone, so nothing is restored any more.
    pub fn retire(&mut self, task: &Task) {
        let Some(record) = self.get(task) else { return };
        let rules = record.bound.iter().chain(record.reads.iter().map(|(rule, _)| rule));
        for rule in rules.cloned().collect::<Vec<_>>() {
            self.unbind(task, &rule);
        }
        self.tidy(task);
    }

    /// Drops a record that holds nothing.
    pub fn tidy(&mut self, task: &Task) {
        let is_empty = |it: &Record| {
            it.targets.is_empty()
                && it.bound.is_empty()
                && it.reads.is_empty()
                && it.due == Reasons::default()
        };
        if self.get(task).is_some_and(is_empty) {
            self.records.remove(task);
            self.load.change(task, 1, 0);
        }
    }

    /// Replaces the reads that gave `rule` its sources.
    pub fn set_reads(&mut self, task: &Task, rule: &str, reads: &[&(Read, Vec<Identity>)]) {
        let room = if task.namespace.is_empty() { usize::MAX } else { self.share };
        let Some(record) = self.records.get_mut(task) else { return };
        let count = record.reads.len();
        let old: Vec<_> = record.reads.extract_if(.., |(other, _)| other == rule).collect();
        let room = (room.saturating_sub(self.load.of(task))).saturating_add(old.len());
        for (read, found) in reads.iter().take(room) {
            record
                .reads
                .push((rule.into(), self.sources.add(task, read.clone(), found, self.epoch)));
        }
        let kept: BTreeSet<&Arc<Read>> = record.reads.iter().map(|(_, read)| read).collect();
        for (_, read) in old.iter().filter(|(_, read)| !kept.contains(read)) {
            self.sources.remove(task, read);
        }
        self.load.change(task, count, record.reads.len());
    }

    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.sources.reads()
    }

    /// Takes in an object that may be a source, with its labels.
    pub fn observe_source(
        &mut self,
        resource: &ApiResource,
        object: (&Identity, &Value),
        sighting: Sighting,
    ) -> Vec<Repair> {
        let readers = self.sources.observe(resource, object, sighting, self.epoch);
        self.disturb_readers(readers)
    }

    /// Loses the sources in `namespace` that were not seen since `mark`.
    pub fn end_source_list(
        &mut self,
        resource: &ApiResource,
        namespace: &str,
        mark: u64,
    ) -> Vec<Repair> {
        let readers = self.sources.end_list(resource, namespace, mark);
        self.disturb_readers(readers)
    }

    fn disturb_readers(&mut self, readers: BTreeSet<Task>) -> Vec<Repair> {
        let disturb = |task: Task| {
            let record = self.records.get_mut(&task)?;
            record.due.disturbed = true;
            Some((task, record.repair_pause(Instant::now())))
        };
        readers.into_iter().filter_map(disturb).collect()
    }
}

#[cfg(test)]
mod tests;
