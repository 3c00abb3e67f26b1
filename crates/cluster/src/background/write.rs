//! Creates, updates and deletes one generated object.

use std::sync::Arc;

use kanon_engine::{CloneSource, GroupVersionKind, ObjectName};
use kanon_value::{Str, Value};

use super::labels::{self, CLONE_SOURCE, Owner};
use super::ledger::{Target, TargetId};
use super::rules::Rule;
use super::{Controller, Failure, Job, content};
use crate::api::{ApiError, Collection, Patch};
use crate::metadata;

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

impl TargetId {
    fn collection(&self) -> Collection {
        Collection::of(&self.resource).in_namespace(&self.name.namespace)
    }
}

impl Controller {
    pub(super) async fn converge(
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
            name => self.cluster.client.find(&goal.id.collection(), name).await?,
        };
        let written = match &stored {
            None if permit.create => self.create(job, &goal, permit).await?,
            Some(stored) if permit.update && self.may_overwrite(job, &goal, stored, permit) => {
                self.update(job, &goal, stored).await?
            }
            Some(stored)
                if rule.synchronize
                    && Owner::of(stored, job.snapshot).is_some_and(|it| it.task() == *job.task) =>
            {
                self.downstream.ledger().record(job.task, job.trigger).bind(rule.name);
                None
            }
            _ => None,
        };
        let is_unmarked = object.at(&["metadata", "labels", CLONE_SOURCE]).is_null();
        if let Some(source) =
            source.filter(|_| written.is_some() && rule.is_classic() && is_unmarked)
        {
            self.mark_source(&goal, source).await;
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

    /// A classic rule takes over an object of its target's name, and a GeneratingPolicy does not.
    fn may_overwrite(
        &self,
        job: &Job<'_>,
        goal: &Goal<'_>,
        stored: &Value,
        permit: Permit,
    ) -> bool {
        let ledger = self.downstream.ledger();
        let is_own = Owner::of(stored, job.snapshot).is_some_and(|owner| owner.task() == *job.task)
            || ledger.get(job.task).is_some_and(|record| record.lost == metadata::uid(stored));
        // Triggers that share a target would otherwise pass it round at every sweep.
        let may_take = goal.rule.is_classic()
            && (permit.requested || !ledger.is_kept_by_another(job.task, &goal.id));
        (is_own || may_take) && !metadata::is_terminating(stored)
    }

    /// `None` if there is no namespace to create it in any more.
    async fn create(
        &self,
        job: &Job<'_>,
        goal: &Goal<'_>,
        permit: Permit,
    ) -> Result<Option<Value>, Failure> {
        self.lineage.writing(&goal.desired, job.depth);
        let answer = if goal.rule.server_side_apply {
            self.apply(goal).await
        } else {
            self.cluster.client.create(&goal.id.collection(), &goal.desired).await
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
        self.settle(goal, &created);
        self.created(job, goal.rule, &created);
        Ok(Some(created))
    }

    /// `None` if `stored` needed no change.
    async fn update(
        &self,
        job: &Job<'_>,
        goal: &Goal<'_>,
        stored: &Value,
    ) -> Result<Option<Value>, Failure> {
        let is_settled = self.downstream.ledger().is_settled(&goal.id, goal.hash, stored);
        if is_settled || content::is_same(&goal.desired, stored) {
            self.settle(goal, stored);
            return Ok(None);
        }
        self.lineage.writing(&goal.desired, job.depth);
        let answer = if goal.rule.server_side_apply {
            self.apply(goal).await
        } else {
            self.cluster
                .client
                .replace(&goal.id.collection(), &content::replacement(&goal.desired, stored))
                .await
        };
        let updated = match answer {
            // Kubernetes added something that cannot be taken back, such as a claim's volume.
            Err(ApiError::Invalid(_)) if content::is_covered(&goal.desired, stored) => {
                stored.clone()
            }
            answer => answer?,
        };
        self.settle(goal, &updated);
        let version = ["metadata", "resourceVersion"];
        Ok((updated.at(&version) != stored.at(&version)).then_some(updated))
    }

    async fn apply(&self, goal: &Goal<'_>) -> Result<Value, ApiError> {
        let patch = Patch::Apply { object: &goal.desired, manager: FIELD_MANAGER };
        self.cluster.client.patch(&goal.id.collection(), &goal.id.name.name, patch).await
    }

    fn settle(&self, goal: &Goal<'_>, stored: &Value) {
        if goal.rule.synchronize {
            let id = TargetId { resource: goal.id.resource.clone(), name: ObjectName::of(stored) };
            self.downstream.ledger().settle(&id, stored, &goal.owner, goal.hash);
        }
    }

    /// kanon does not need Kyverno's label on a source, so failing to set it is no error.
    async fn mark_source(&self, goal: &Goal<'_>, source: &CloneSource) {
        let (client, sources) =
            (&self.cluster.client, goal.id.collection().in_namespace(&source.name.namespace));
        let marked = async {
            let mut object = client.get(&sources, &source.name.name).await?;
            object.set_at(&["metadata", "labels", CLONE_SOURCE], "");
            client.replace(&sources, &object).await
        };
        if let Err(error) = marked.await {
            tracing::debug!(%error, source = %source.name, "cannot label the source of a clone");
        }
    }

    /// The target as it is stored now, if it is the same object and still this task's.
    pub(super) async fn read_target(
        &self,
        job: &Job<'_>,
        target: &Target,
    ) -> Result<Option<Value>, Failure> {
        let stored =
            self.cluster.client.find(&target.id.collection(), &target.id.name.name).await?;
        let is_ours = |owner: Owner| owner.task() == *job.task && owner.rule == target.rule;
        Ok(stored.filter(|it| {
            metadata::uid(it) == target.uid && Owner::of(it, job.snapshot).is_some_and(is_ours)
        }))
    }

    pub(super) async fn dispose(
        &self,
        job: &Job<'_>,
        target: &Target,
        stored: Value,
        fate: Fate,
    ) -> Result<(), Failure> {
        // The watch would otherwise take it for somebody else's doing, and have it restored.
        self.downstream.ledger().forget(&target.id);
        self.lineage.writing(&stored, job.depth);
        let (client, collection) = (&self.cluster.client, target.id.collection());
        let answer = match fate {
            Fate::Deleted => client.delete_unchanged(&collection, &stored).await.map(drop),
            Fate::Released => {
                client.replace(&collection, &labels::released(stored.clone())).await.map(drop)
            }
        };
        if let Some(owner) = Owner::of(&stored, job.snapshot).filter(|_| answer.is_err()) {
            self.downstream.ledger().observe(&target.id, &stored, &owner);
        }
        Ok(answer?)
    }
}
