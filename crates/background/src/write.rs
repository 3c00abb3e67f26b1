//! Creates, updates and deletes one generated object.

use std::sync::Arc;

use kanon_api::meta::ResourceSpec;
use kanon_client::{ApiError, Collection, Patch, Unparsed, metadata};
use kanon_engine::{CloneSource, GroupVersionKind, ObjectName};
use kanon_value::{Str, Value};

use crate::labels::{self, CLONE_SOURCE, Owner};
use crate::ledger::{Target, TargetId};
use crate::room::{self, Room};
use crate::rules::Rule;
use crate::signature::Provenance;
use crate::{Controller, Failure, Job, content};

/// Kyverno's, so that the fields which it applied stay under one manager.
const FIELD_MANAGER: &str = "kyverno-generate";

#[derive(Clone, Copy)]
pub struct Permit {
    pub create: bool,
    pub update: bool,
    /// Whether an admitted request is behind it, and not just a visit.
    pub requested: bool,
}

/// What becomes of a target that is no longer wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Deleted,
    /// It stays, without its owner's labels.
    Released,
}

#[derive(Default)]
pub struct Converged {
    /// That of the object which now has the desired name, whoever owns it.
    pub uid: Option<Str>,
    pub wrote: bool,
}

/// One object that should exist.
struct Goal<'a> {
    rule: &'a Rule<'a>,
    id: TargetId,
    owner: Owner,
    desired: Value,
    hash: u64,
}

impl Controller {
    pub(crate) async fn converge(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        object: &Value,
        source: Option<&CloneSource>,
        permit: Permit,
    ) -> Result<Converged, Failure> {
        let goal = self.goal(job, rule, object, source).await?;
        let settled = self.downstream.ledger().settled_uid(job.task, &goal.id, goal.hash);
        if settled.is_some() {
            return Ok(Converged { uid: settled, wrote: false });
        }
        let stored = match goal.id.name.name.as_str() {
            // It may have a `generateName`.
            "" => None,
            name => job.room.find(&goal.id.collection(), name).await?,
        };
        let own = stored.as_ref().and_then(|stored| self.provenance(job, &goal, stored));
        let overwritable = (stored.as_ref())
            .filter(|stored| permit.update && !metadata::is_terminating(stored))
            .and_then(|stored| own.or_else(|| self.take_over(job, &goal, stored, permit)));
        let written = match (&stored, overwritable) {
            (None, _) if permit.create => self.create(job, &goal, permit).await?,
            (Some(stored), Some(provenance)) => self.update(job, &goal, stored, provenance).await?,
            _ => {
                if own.is_some() && rule.synchronize {
                    self.downstream.ledger().record(job.task, job.trigger).bind(rule.name);
                }
                None
            }
        };
        let is_unmarked = object.at(&["metadata", "labels", CLONE_SOURCE]).is_null();
        if let Some(source) =
            source.filter(|_| written.is_some() && rule.is_classic() && is_unmarked)
        {
            self.mark_source(job, &goal, source).await;
        }
        let uid = written.as_ref().or(stored.as_ref()).map(|object| metadata::uid(object).into());
        Ok(Converged { uid, wrote: written.is_some() })
    }

    async fn goal<'a>(
        &self,
        job: &Job<'_>,
        rule: &'a Rule<'a>,
        object: &Value,
        source: Option<&CloneSource>,
    ) -> Result<Goal<'a>, Failure> {
        let (resource, name) =
            (self.resource(&GroupVersionKind::of(object)).await?, ObjectName::of(object));
        if resource.namespaced && name.namespace.is_empty() {
            return Err(Failure::lasting(format!(
                "{} {name} needs a namespace",
                resource.kind.kind
            )));
        }
        let resource = if rule.synchronize {
            self.downstream.watch_targets(&job.task.policy, resource)
        } else {
            Arc::new(resource)
        };
        let owner = Owner {
            policy: job.task.policy.clone(),
            rule: rule.name.into(),
            trigger: job.trigger.clone(),
        };
        let desired = owner.label(object.clone(), source);
        Ok(Goal {
            rule,
            id: TargetId { resource, name },
            owner,
            hash: content::hash(&desired),
            desired,
        })
    }

    /// `None` unless `stored` is this task's. The rule asks for it by name, so its labels are believed.
    fn provenance(&self, job: &Job<'_>, goal: &Goal<'_>, stored: &Value) -> Option<Provenance> {
        let known = self.downstream.ledger().provenance(job.task, metadata::uid(stored));
        let is_labelled =
            Owner::of(stored, job.snapshot).is_some_and(|Owner { policy, trigger, .. }| {
                // A trigger that is restored from a backup keeps its name, and gets a new UID.
                let is_restored = !trigger.name.is_empty()
                    && ResourceSpec { uid: job.trigger.uid.clone(), ..trigger.clone() }
                        == *job.trigger;
                policy == job.task.policy && (trigger.uid == job.trigger.uid || is_restored)
            });
        let was_relabelled = || {
            let mut proof = labels::proof(stored)?;
            proof.set_at(&["metadata", "labels"], labels::of_owner(&goal.desired));
            self.key.verify(&goal.id.resource, &proof)
        };
        known.or(is_labelled.then(|| Provenance::claimed_by(stored))).or_else(was_relabelled)
    }

    /// A classic rule takes over an object of its target's name, and a GeneratingPolicy does not.
    fn take_over(
        &self,
        job: &Job<'_>,
        goal: &Goal<'_>,
        stored: &Value,
        permit: Permit,
    ) -> Option<Provenance> {
        // Triggers that share a target would otherwise pass it round at every sweep.
        let is_free =
            permit.create && !self.downstream.ledger().is_kept_by_another(job.task, &goal.id);
        let is_of_this_policy =
            Owner::of(stored, job.snapshot).is_some_and(|it| it.policy == job.task.policy);
        let provenance =
            if is_of_this_policy { Provenance::claimed_by(stored) } else { Provenance::Found };
        (goal.rule.is_classic() && (permit.requested || is_free)).then_some(provenance)
    }

    /// What is to be written, if there is room to keep track of it.
    fn signed(
        &self,
        job: &Job<'_>,
        goal: &Goal<'_>,
        provenance: Provenance,
    ) -> Result<Value, Failure> {
        let ledger = self.downstream.ledger();
        if let Err(full) = ledger.check_room(job.task)
            && goal.rule.synchronize
            && ledger.targets_and_lost(job.task, goal.rule.name).iter().all(|it| it.id != goal.id)
        {
            return Err(full);
        }
        drop(ledger);
        self.lineage.writing(&goal.desired, job.depth);
        Ok(self.key.signed(&goal.id.resource, goal.desired.clone(), provenance))
    }

    /// `None` if there is no namespace to create it in any more.
    async fn create(
        &self,
        job: &Job<'_>,
        goal: &Goal<'_>,
        permit: Permit,
    ) -> Result<Option<Value>, Failure> {
        let desired = &self.signed(job, goal, Provenance::Created)?;
        let answer = if goal.rule.server_side_apply {
            self.apply(goal, desired).await
        } else {
            self.cluster.client.create(&goal.id.collection(), desired).await
        };
        let namespace = &goal.id.name.namespace;
        if matches!(answer, Err(ApiError::Forbidden(_) | ApiError::NotFound(_)))
            && !namespace.is_empty()
        {
            let found =
                self.cluster.client.find(&Collection::new("v1", "namespaces"), namespace).await?;
            if found.map_or(!permit.requested, |namespace| metadata::is_terminating(&namespace)) {
                return Ok(None);
            }
        }
        let created = answer?;
        self.settle(goal, &created, Provenance::Created);
        self.created(job, goal.rule, &created);
        Ok(Some(created))
    }

    /// `None` if `stored` needed no change.
    async fn update(
        &self,
        job: &Job<'_>,
        goal: &Goal<'_>,
        stored: &Value,
        provenance: Provenance,
    ) -> Result<Option<Value>, Failure> {
        let is_settled = self.downstream.ledger().is_settled(&goal.id, goal.hash, stored);
        if is_settled || content::is_same(&goal.desired, stored) {
            self.settle(goal, stored, provenance);
            return Ok(None);
        }
        let desired = &self.signed(job, goal, provenance)?;
        let answer = if goal.rule.server_side_apply {
            self.apply(goal, desired).await
        } else {
            self.cluster
                .client
                .replace(&goal.id.collection(), &content::replacement(desired, stored))
                .await
        };
        let updated = match answer {
            // Kubernetes added something that cannot be taken back, such as a claim's volume.
            Err(ApiError::Invalid(_)) if content::is_covered(&goal.desired, stored) => {
                stored.clone()
            }
            answer => answer?,
        };
        self.settle(goal, &updated, provenance);
        let version = ["metadata", "resourceVersion"];
        Ok((updated.at(&version) != stored.at(&version)).then_some(updated))
    }

    async fn apply(&self, goal: &Goal<'_>, object: &Value) -> Result<Value, ApiError> {
        let patch = Patch::Apply { object, manager: FIELD_MANAGER };
        self.cluster.client.patch(&goal.id.collection(), &goal.id.name.name, patch).await
    }

    fn settle(&self, goal: &Goal<'_>, stored: &Value, provenance: Provenance) {
        if goal.rule.synchronize {
            let id = TargetId { resource: goal.id.resource.clone(), name: ObjectName::of(stored) };
            self.downstream.ledger().settle(&id, stored, &goal.owner, provenance, goal.hash);
        }
    }

    /// kanon does not need Kyverno's label on a source, so failing to set it is no error.
    async fn mark_source(&self, job: &Job<'_>, goal: &Goal<'_>, source: &CloneSource) {
        let (client, sources) =
            (&self.cluster.client, goal.id.collection().in_namespace(&source.name.namespace));
        let marked = async {
            let Some(mut object) = job.room.find(&sources, &source.name.name).await? else {
                return Ok(());
            };
            object.set_at(&["metadata", "labels", CLONE_SOURCE], "");
            client.replace(&sources, &object).await.map(drop).map_err(Failure::from)
        };
        if let Err(error) = marked.await {
            tracing::debug!(%error, source = %source.name, "cannot label the source of a clone");
        }
    }

    /// The target as it is stored now, if it is the same object and no other rule has taken it over.
    pub(crate) async fn read_target(
        &self,
        job: &Job<'_>,
        target: &Target,
    ) -> Result<Option<Unparsed>, Failure> {
        let Target { id, rule, uid, .. } = target;
        let stored = self.cluster.client.find_unparsed(&id.collection(), &id.name.name).await?;
        let is_anothers = |stored: Value| {
            let owner =
                self.key.verify(&id.resource, &stored).and(Owner::of(&stored, job.snapshot));
            owner.is_some_and(|owner| owner.task() != *job.task || owner.rule != *rule)
        };
        let stored = stored.filter(|it| it.identity.uid == *uid && !is_anothers(room::skimmed(it)));
        if stored.is_none() {
            self.downstream.ledger().forget_lost(job.task, |lost| lost.uid == *uid);
        }
        Ok(stored)
    }

    pub(crate) async fn dispose(
        &self,
        job: &Job<'_>,
        target: &Target,
        stored: &Unparsed,
        fate: Fate,
    ) -> Result<(), Failure> {
        // The watch would otherwise take it for somebody else's doing, and have it restored.
        self.downstream.ledger().forget(&target.id);
        self.downstream.ledger().forget_lost(job.task, |lost| lost.uid == target.uid);
        self.lineage.writing(&room::skimmed(stored), job.depth);
        let fate = if target.provenance == Provenance::Found { Fate::Released } else { fate };
        let outcome = self.give_up(job.room, &target.id.collection(), stored, fate).await;
        if outcome.is_err() {
            let (policy, rule) = (job.task.policy.clone(), target.rule.clone());
            let owner = Owner { policy, rule, trigger: job.trigger.clone() };
            self.downstream.ledger().adopt(
                &target.id,
                &room::skimmed(stored),
                &owner,
                target.provenance,
            );
        }
        outcome
    }

    /// Fails with a conflict if `stored` is no longer the current version.
    pub(crate) async fn give_up(
        &self,
        room: &Room<'_>,
        collection: &Collection,
        stored: &Unparsed,
        fate: Fate,
    ) -> Result<(), Failure> {
        let client = &self.cluster.client;
        Ok(match fate {
            Fate::Deleted => {
                client.delete_version(collection, &stored.identity, None).await.map(drop)
            }
            Fate::Released => client
                .replace(collection, &labels::released(room.parse(stored).await?))
                .await
                .map(drop),
        }?)
    }
}
