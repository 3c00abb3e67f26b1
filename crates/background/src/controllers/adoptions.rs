//! Adopts objects that have a policy's labels but no signature. Kyverno or kanon 0.1 may have
//! generated them, or a user may have copied the labels. So one is signed only if it is older than
//! the key, or if the policy, run on the trigger that its labels name, asks for that very object.

use std::sync::Arc;

use kanon_client::{Collection, metadata};
use kanon_cluster::failure::Failure;
use kanon_engine::{ApiResource, Effect, GroupVersionKind, ObjectName, Operation};

use crate::index::{DownstreamId, Reasons};
use crate::memory::{self, JobMemory};
use crate::ownership::labels::{self, Owner};
use crate::ownership::signature::Provenance;
use crate::reconcile::{Context, Evaluated, Job, trigger};
use crate::rules::{Applicability, PolicyRef, Rule};

pub async fn run(context: &Context) {
    let unsigned = context.watches.unsigned();
    let reconcile = |id: DownstreamId| async move {
        match adopt(context, &id).await {
            Err(failure) if !failure.should_give_up(unsigned.queue.failures(&id)) => Err(failure),
            _ => {
                unsigned.finish(&id);
                Ok(())
            }
        }
    };
    unsigned.queue.run(context.settings.workers, reconcile).await;
}

/// Queues the unsigned objects of `resource` that name `policy`, which may be newer than they are.
pub async fn queue_all(
    context: &Context,
    policy: &PolicyRef,
    resource: &Arc<ApiResource>,
) -> Result<(), Failure> {
    let ObjectName { namespace, name } = &policy.name;
    if !labels::is_label_value(name) || !(resource.namespaced || namespace.is_empty()) {
        return Ok(());
    }
    let named = Collection::of(resource).labelled(&labels::generated(Some(name.as_str())));
    let mut objects = context.cluster.client.pager(named.in_namespace(namespace).metadata_only());
    while let Some(object) = objects.next_unparsed().await? {
        let id = DownstreamId { resource: resource.clone(), name: object.name() };
        let object = memory::parse_if_small(&object);
        if context.key.verify(resource, &object).is_none() {
            context.watches.unsigned().add(id, &object, &context.cluster.snapshot());
        }
    }
    Ok(())
}

async fn adopt(context: &Context, id: &DownstreamId) -> Result<(), Failure> {
    let Context { cluster, key, .. } = context;
    let snapshot = &*cluster.snapshot();
    let Some(unparsed) = cluster.client.find_unparsed(&id.collection(), &id.name.name).await?
    else {
        return Ok(());
    };
    let outline = memory::parse_if_small(&unparsed);
    let Some(owner) = Owner::of(&outline, snapshot) else { return Ok(()) };
    let (Some(policy), Some(rule)) =
        (owner.policy.find(snapshot), owner.synchronizing_rule(snapshot))
    else {
        return Ok(());
    };
    let task = &owner.task();
    let memory = &JobMemory::new(cluster, id.name.namespace.clone());
    let _lock = context.locks.lock(task).await;
    let job = Job { context, task, snapshot, policy, trigger: &owner.trigger, memory, depth: 0 };
    let indexed = context.index().provenance(task, &unparsed.identity.uid);
    let is_trusted = indexed.is_some() || key.trusts_unsigned(&outline);
    drop(outline);
    if !is_trusted && !is_asked_for(&job, &rule, id).await? {
        return Ok(());
    }
    let stored = memory.parse(&unparsed).await?;
    if key.verify(&id.resource, &stored).is_some() || metadata::is_terminating(&stored) {
        return Ok(());
    }
    let provenance = indexed.unwrap_or_else(|| Provenance::stated_by(&stored));
    let signed = key.signed(&id.resource, stored, provenance);
    if indexed.is_none() {
        if !context.index().adopt(id, &signed, &owner, provenance) {
            return Ok(());
        }
        context.watches.enqueue(
            task,
            &owner.trigger,
            Reasons { resync: true, ..Reasons::default() },
        );
    }
    Ok(job.writer().replace(&id.collection(), &signed).await?)
}

async fn is_asked_for(job: &Job<'_>, rule: &Rule<'_>, id: &DownstreamId) -> Result<bool, Failure> {
    let Some(mut request) = trigger::read(job).await? else { return Ok(false) };
    request.namespace_object = job.context.cluster.namespace(&request.namespace).await?;
    if !rule.selects(&request) {
        request = request.with_operation(Operation::Update);
    }
    let Evaluated { result, lookups, .. } = job.evaluate(request).await?;
    let Applicability::Applies(result) = rule.applicability(&result) else { return Ok(false) };
    let is_asked_for = result.effects.iter().any(|effect| {
        matches!(effect, Effect::Generate { object, .. }
            if ObjectName::of(object) == id.name && GroupVersionKind::of(object) == id.resource.kind)
    });
    lookups.doubt().filter(|_| !is_asked_for).map_or(Ok(is_asked_for), Err)
}
