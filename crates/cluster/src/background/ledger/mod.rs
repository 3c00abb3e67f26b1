//! What is known about each trigger and its targets. Objects are kept as hashes, and all of it is
//! rebuilt from labels after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kanon_api::meta::ResourceSpec;
use kanon_engine::{ApiResource, ObjectName, User};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::labels::Owner;
use super::rules::PolicyId;
use super::witness::{Read, Wanted};
use super::{Task, content};
use crate::metadata;

/// Long enough for whoever deleted a target to see it gone, and for a burst of edits to end.
pub const FIRST_REPAIR_PAUSE: Duration = Duration::from_millis(400);
const LONGEST_REPAIR_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TargetId {
    pub resource: Arc<ApiResource>,
    pub name: ObjectName,
}

#[derive(Clone, Debug)]
pub struct Target {
    pub id: TargetId,
    pub rule: Str,
    pub uid: Str,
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
    /// The UID of the target that last left the watch. It may only have lost its labels.
    pub lost: Str,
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

#[derive(Default)]
pub struct Ledger {
    records: BTreeMap<Task, Box<Record>>,
    owners: FxHashMap<TargetId, Task>,
    readers: BTreeMap<Arc<Read>, BTreeSet<Task>>,
    epoch: u64,
}

impl Ledger {
    pub fn get(&self, task: &Task) -> Option<&Record> {
        self.records.get(task).map(Box::as_ref)
    }

    pub fn record(&mut self, task: &Task, trigger: &ResourceSpec) -> &mut Record {
        let record = self.records.entry(task.clone()).or_default();
        if record.trigger.name.is_empty() && !trigger.kind.is_empty() {
            record.trigger = trigger.clone();
        }
        record
    }

    pub fn tasks_of(&self, policy: &PolicyId) -> Vec<Task> {
        let first = Task { policy: policy.clone(), trigger_uid: Str::default() };
        let tasks = self.records.range(first..).map(|(task, _)| task);
        tasks.take_while(|task| task.policy == *policy).cloned().collect()
    }

    pub fn targets(&self, task: &Task, rule: &str) -> Vec<Target> {
        let all = self.get(task).into_iter().flat_map(|record| &record.targets);
        all.filter(|target| target.rule == rule).cloned().collect()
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

    /// Puts `object` under `owner`. An entry for the same object keeps its history.
    fn enter(&mut self, id: &TargetId, object: &Value, owner: &Owner) -> Option<&mut Target> {
        let (task, uid, epoch) = (owner.task(), metadata::uid(object), self.epoch);
        let is_known = self.target(id).is_some_and(|(known, target)| {
            *known == task && target.uid == uid && target.rule == owner.rule
        });
        if !is_known {
            self.forget(id);
            self.owners.insert(id.clone(), task.clone());
            let (id, rule, seen) = (id.clone(), owner.rule.clone(), content::fingerprint(object));
            let targets = &mut self.record(&task, &owner.trigger).targets;
            targets.reserve_exact(1);
            targets.push(Target { id, rule, uid: uid.into(), seen, settled: None, epoch });
        }
        let target = self.records.get_mut(&task)?.targets.iter_mut().find(|it| it.id == *id)?;
        target.epoch = epoch;
        Some(target)
    }

    /// Notes that `stored` is the server's form of what has the hash `desired`.
    pub fn settle(&mut self, id: &TargetId, stored: &Value, owner: &Owner, desired: u64) {
        if let Some(target) = self.enter(id, stored, owner) {
            target.settled = Some((desired, content::fingerprint(stored)));
        }
    }

    /// Takes in what a watch shows.
    pub fn observe(&mut self, id: &TargetId, object: &Value, owner: &Owner) -> Option<Repair> {
        // An edit of the labels gives the object to another owner, and takes it from this one.
        let taken = self.target(id).is_some_and(|(task, _)| *task != owner.task());
        let lost = taken.then(|| self.release(id, false)).flatten();
        let (target, seen) = (self.enter(id, object, owner)?, content::fingerprint(object));
        if std::mem::replace(&mut target.seen, seen) == seen || !target.has_drifted() {
            return lost;
        }
        let record = self.records.get_mut(&owner.task())?;
        record.edited = true;
        Some((owner.task(), record.repair_pause(Instant::now())))
    }

    /// A target left the watch.
    pub fn lose(&mut self, id: &TargetId) -> Option<Repair> {
        self.release(id, true)
    }

    fn release(&mut self, id: &TargetId, may_reclaim: bool) -> Option<Repair> {
        let (task, target) = self.forget(id)?;
        let record = self.records.get_mut(&task)?;
        record.bind(&target.rule);
        record.due.disturbed = true;
        if may_reclaim {
            record.lost = target.uid;
        }
        Some((task, record.repair_pause(Instant::now())))
    }

    /// Drops a target without asking for it back.
    pub fn forget(&mut self, id: &TargetId) -> Option<(Task, Target)> {
        let task = self.owners.remove(id)?;
        let targets = &mut self.records.get_mut(&task)?.targets;
        let position = targets.iter().position(|target| target.id == *id)?;
        Some((task, targets.swap_remove(position)))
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
        self.set_reads(task, rule, Vec::new());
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
            it.targets.is_empty() && it.bound.is_empty() && it.due == Reasons::default()
        };
        if self.get(task).is_some_and(is_empty) {
            self.records.remove(task);
        }
    }

    /// Replaces the reads that gave `rule` its sources.
    pub fn set_reads(&mut self, task: &Task, rule: &str, reads: Vec<Read>) {
        let Some(record) = self.records.get_mut(task) else { return };
        for (_, read) in &record.reads {
            if self.readers.get_mut(read).is_some_and(|it| it.remove(task) && it.is_empty()) {
                self.readers.remove(read);
            }
        }
        record.reads.retain(|(other, _)| other != rule);
        for read in reads {
            let shared = self.readers.get_key_value(&read).map(|(shared, _)| shared.clone());
            record.reads.push((rule.into(), shared.unwrap_or_else(|| Arc::new(read))));
        }
        for (_, read) in &record.reads {
            self.readers.entry(read.clone()).or_default().insert(task.clone());
        }
    }

    pub fn reads(&self) -> impl Iterator<Item = &Read> {
        self.readers.keys().map(Arc::as_ref)
    }

    /// An object that may be a source changed. `versions` are its metadata before and after.
    pub fn source_changed(
        &mut self,
        resource: &ApiResource,
        name: &ObjectName,
        versions: &[&Value],
    ) -> Vec<Repair> {
        let mut tasks = BTreeSet::new();
        for namespace in [name.namespace.clone(), Str::default()] {
            let first =
                Read { resource: resource.clone(), namespace, wanted: Wanted::Name("".into()) };
            let nearby = self.readers.range::<Read, _>(&first..).take_while(|(read, _)| {
                read.resource == first.resource && read.namespace == first.namespace
            });
            let affected = nearby.filter(|(read, _)| match &read.wanted {
                Wanted::Name(wanted) => *wanted == name.name,
                Wanted::Labels(selector) => {
                    versions.iter().any(|it| selector.matches(it.at(&["metadata", "labels"])))
                }
            });
            tasks.extend(affected.flat_map(|(_, readers)| readers.iter().cloned()));
        }
        let disturb = |task: Task| {
            let record = self.records.get_mut(&task)?;
            record.due.disturbed = true;
            Some((task, record.repair_pause(Instant::now())))
        };
        tasks.into_iter().filter_map(disturb).collect()
    }
}

#[cfg(test)]
mod tests;
