//! Restores a target whose deletion or relabelling admission saw.

use kanon_client::metadata;
use kanon_engine::{GroupVersionKind, ObjectName};
use kanon_value::Value;

use crate::evidence::{Fate, version};
use crate::labels::Owner;
use crate::ledger::{Reasons, TargetId};
use crate::rules::Rule;
use crate::{Controller, Failure, Job, Progress, room};

impl Controller {
    /// `proof` is what the review says of the target. If that holds, and the target is no longer
    /// what it was, the trigger is visited.
    pub(crate) async fn restore(
        &self,
        job: &Job<'_>,
        rules: Vec<Rule<'_>>,
        proof: &Value,
        progress: &mut Progress,
    ) -> Result<Fate, Failure> {
        let resource = self.resource(&GroupVersionKind::of(proof)).await?;
        let signed_for_job = |object: &Value| {
            Owner::of(object, job.snapshot).is_some_and(|it| it.task() == *job.task)
                && self.key.verify(&resource, object).is_some()
        };
        if !signed_for_job(proof) {
            return Ok(Fate::Never);
        }
        let id = TargetId { resource: resource.clone().into(), name: ObjectName::of(proof) };
        let stored = self.cluster.client.find_unparsed(&id.collection(), &id.name.name).await?;
        match stored.as_ref().map(room::skimmed) {
            Some(stored) if version(&stored) == version(proof) => return Ok(Fate::Pending),
            Some(stored) if signed_for_job(&stored) && !metadata::is_terminating(&stored) => {
                return Ok(Fate::Never);
            }
            _ => {}
        }
        self.visit_bound(job, rules, progress).await.map(|()| Fate::Stored)
    }

    /// Visits a trigger that `rules` are known to have applied to.
    pub(crate) async fn visit_bound(
        &self,
        job: &Job<'_>,
        rules: Vec<Rule<'_>>,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        for rule in rules.iter().filter(|rule| rule.synchronize) {
            self.downstream.ledger().record(job.task, job.trigger).bind(rule.name);
        }
        let reasons = Reasons { swept: true, disturbed: true, policy_changed: false };
        self.visit(job, rules, reasons, progress).await
    }
}
