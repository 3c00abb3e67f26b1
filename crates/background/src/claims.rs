//! Takes over objects that have a policy's labels but no signature. Kyverno or kanon 0.1 may have
//! generated them, or a user may have copied the labels. So they count for nothing until the policy,
//! run on the trigger that they name, asks for that very object, unless they are older than the key.

use std::sync::Arc;

use kanon_client::{Collection, metadata};
use kanon_cluster::policies::Snapshot;
use kanon_cluster::queue::Queue;
use kanon_engine::{ApiResource, Effect, GroupVersionKind, ObjectName, Operation, Stage};
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::labels::{self, Owner};
use crate::ledger::{Reasons, TargetId};
use crate::room::{self, Room};
use crate::rules::{PolicyId, Rule, Verdict};
use crate::signature::Provenance;
use crate::{Controller, Evaluated, Failure, Job};

/// The next sweep finds those that did not fit.
const MOST_IN_A_NAMESPACE: usize = 5000;

pub struct Claims {
    queue: Queue<TargetId>,
    waiting: Mutex<FxHashMap<Str, FxHashSet<TargetId>>>,
}

impl Claims {
    pub fn new() -> Self {
        let queue = Queue::new("background-adoptions");
        let queue = queue.by_namespace(|claim: &TargetId| claim.name.namespace.clone());
        Self { queue, waiting: Mutex::default() }
    }

    /// Has the unsigned `object` checked, if it names a rule that synchronizes.
    pub fn add(&self, claim: TargetId, object: &Value, snapshot: &Snapshot) {
        if Owner::of(object, snapshot).is_none_or(|owner| synchronizing(&owner, snapshot).is_none())
        {
            return;
        }
        let mut waiting = self.waiting.lock();
        let neighbours = waiting.entry(claim.name.namespace.clone()).or_default();
        if neighbours.len() < MOST_IN_A_NAMESPACE || neighbours.contains(&claim) {
            neighbours.insert(claim.clone());
            self.queue.add(claim);
        }
    }

    fn finish(&self, claim: &TargetId) {
        let (mut waiting, namespace) = (self.waiting.lock(), &claim.name.namespace);
        if waiting.get_mut(namespace).is_some_and(|it| it.remove(claim) && it.is_empty()) {
            waiting.remove(namespace);
        }
    }
}

pub fn synchronizing<'a>(owner: &Owner, snapshot: &'a Snapshot) -> Option<Rule<'a>> {
    let rules = Rule::all(owner.policy.find(snapshot)?, Stage::Generate);
    let is_it = |rule: &Rule<'_>| rule.name == owner.rule && rule.synchronize;
    rules.into_iter().find(is_it).filter(|_| !owner.trigger.uid.is_empty())
}

impl Controller {
    pub(crate) async fn run_claims(&self) {
        let claims = self.downstream.claims();
        let check = |claim: TargetId| async move {
            match self.check(&claim).await {
                Err(failure) if !failure.is_hopeless(claims.queue.failures(&claim)) => Err(failure),
                _ => {
                    claims.finish(&claim);
                    Ok(())
                }
            }
        };
        claims.queue.run(self.settings.workers, check).await;
    }

    /// Finds the unsigned objects of `resource` that name `policy`, which may be newer than they are.
    pub(crate) async fn list_claims(
        &self,
        policy: &PolicyId,
        resource: &Arc<ApiResource>,
    ) -> Result<(), Failure> {
        let ObjectName { namespace, name } = &policy.name;
        if !labels::is_label_value(name) || !(resource.namespaced || namespace.is_empty()) {
            return Ok(());
        }
        let named = Collection::of(resource).labelled(&labels::generated(Some(name.as_str())));
        let mut objects = self.cluster.client.pager(named.in_namespace(namespace).metadata_only());
        while let Some(object) = objects.next_unparsed().await? {
            let (id, object) = (
                TargetId { resource: resource.clone(), name: object.name() },
                room::skimmed(&object),
            );
            if self.key.verify(resource, &object).is_none() {
                self.downstream.claims().add(id, &object, &self.cluster.snapshot());
            }
        }
        Ok(())
    }

    async fn check(&self, id: &TargetId) -> Result<(), Failure> {
        let (client, snapshot) = (&self.cluster.client, &*self.cluster.snapshot());
        let Some(unparsed) = client.find_unparsed(&id.collection(), &id.name.name).await? else {
            return Ok(());
        };
        let outline = room::skimmed(&unparsed);
        let Some(owner) = Owner::of(&outline, snapshot) else { return Ok(()) };
        let (Some(policy), Some(rule)) =
            (owner.policy.find(snapshot), synchronizing(&owner, snapshot))
        else {
            return Ok(());
        };
        let (task, room) = (&owner.task(), &Room::new(&self.cluster, id.name.namespace.clone()));
        let _lock = self.locks.lock(task).await;
        let job = Job { task, snapshot, policy, trigger: &owner.trigger, room, depth: 0 };
        let known = self.downstream.ledger().provenance(task, &unparsed.identity.uid);
        let is_believed = known.is_some() || self.key.inherits(&outline);
        drop(outline);
        if !is_believed && !self.is_asked_for(&job, &rule, id).await? {
            return Ok(());
        }
        let stored = room.parse(&unparsed).await?;
        if self.key.verify(&id.resource, &stored).is_some() || metadata::is_terminating(&stored) {
            return Ok(());
        }
        let provenance = known.unwrap_or_else(|| Provenance::claimed_by(&stored));
        let signed = self.key.signed(&id.resource, stored, provenance);
        if known.is_none() {
            let mut ledger = self.downstream.ledger();
            if !ledger.adopt(id, &signed, &owner, provenance) {
                return Ok(());
            }
            ledger.schedule(task, &owner.trigger, Reasons { swept: true, ..Reasons::default() });
            self.downstream.visits().add(task.clone());
        }
        self.lineage.writing(&signed, job.depth);
        Ok(client.replace(&id.collection(), &signed).await.map(drop)?)
    }

    async fn is_asked_for(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        id: &TargetId,
    ) -> Result<bool, Failure> {
        let Some(mut request) = self.present(job).await? else { return Ok(false) };
        request.namespace_object = self.cluster.namespace(&request.namespace).await?;
        if !rule.selects(&request) {
            request = request.with_operation(Operation::Update);
        }
        let Evaluated { result, lookups, .. } = self.evaluate(job, request).await?;
        let Verdict::Applies(result) = rule.verdict(&result) else { return Ok(false) };
        let is_asked_for = result.effects.iter().any(|effect| {
            matches!(effect, Effect::Generate { object, .. }
                if ObjectName::of(object) == id.name && GroupVersionKind::of(object) == id.resource.kind)
        });
        lookups.doubt().filter(|_| !is_asked_for).map_or(Ok(is_asked_for), Err)
    }
}
