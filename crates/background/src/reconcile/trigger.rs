//! Applies a policy to a stored trigger, with no request behind it: in a resync or a repair.

use kanon_api::admission::OperationType;
use kanon_api::meta::ResourceSpec;
use kanon_client::{Collection, metadata};
use kanon_cluster::failure::Failure;
use kanon_cluster::state::Cluster;
use kanon_cluster::stored::stored_request;
use kanon_engine::{GroupVersionKind, Operation, Origin, Request};
use kanon_value::Str;

use super::{Job, generate, mutate};
use crate::index::Reasons;
use crate::plan::Progress;
use crate::plan::rule::is_due;
use crate::rules::{Rule, lists};
use crate::update_request::reference;

pub async fn reconcile(
    job: &Job<'_>,
    mut rules: Vec<Rule<'_>>,
    reasons: Reasons,
    progress: &mut Progress,
) -> Result<(), Failure> {
    rules.retain(|rule| is_due(rule, reasons, job.is_tracked(rule)));
    let request = if rules.is_empty() { None } else { read(job).await? };
    let outcome = match request {
        Some(request) if job.is_generating() => {
            let job = Job { trigger: &reference(&request.object), ..*job };
            generate::for_stored(&job, &rules, request, reasons).await
        }
        Some(request) => mutate::patch_all(job, &rules, request, false, progress).await,
        None if !reasons.resync && !reasons.drifted => Ok(()),
        // Its downstreams stay: after a restore from a backup, every trigger has a new UID.
        None => {
            job.context.index().untrack_all(job.task);
            Ok(())
        }
    };
    job.context.index().drop_if_empty(job.task);
    outcome
}

/// Reconciles a trigger that `rules` are known to have applied to.
pub async fn restore(
    job: &Job<'_>,
    rules: Vec<Rule<'_>>,
    progress: &mut Progress,
) -> Result<(), Failure> {
    rules.iter().filter(|rule| rule.synchronize).for_each(|rule| job.track(rule));
    let reasons = Reasons { resync: true, drifted: true, policy_changed: false };
    reconcile(job, rules, reasons, progress).await
}

/// The request that stands for the stored trigger, unless that is gone, terminating or filtered out.
pub async fn read(job: &Job<'_>) -> Result<Option<Request>, Failure> {
    let ResourceSpec { api_version, kind, namespace, name, uid } = job.trigger;
    let cluster = &job.context.cluster;
    if uid.is_empty() {
        // A MutatingPolicy can find its targets without a trigger.
        let without_trigger = !job.is_generating() && !job.task.policy.is_classic();
        let namespace = job.policy.name().namespace.clone();
        let request = Request { origin: Origin::Background, namespace, ..Request::default() };
        return Ok(without_trigger.then_some(request));
    }
    // Labels can name any trigger, and a namespaced policy may read only its own namespace.
    if *namespace != job.task.namespace {
        return Ok(None);
    }
    let catalog = cluster.discovery.catalog();
    let Some(served) = catalog.of_kind(&GroupVersionKind::new(api_version, kind)) else {
        return Ok(None);
    };
    let resource = &served.resource;
    let collection = Collection::of(resource).in_namespace(namespace);
    let indexed = job.context.index().get(job.task).map(|record| record.trigger.name.clone());
    let name = match indexed.into_iter().chain([name.clone()]).find(|name| !name.is_empty()) {
        None if resource.kind.is_namespace()
            && let Some(name) = namespace_of_uid(cluster, uid) =>
        {
            Some(name)
        }
        None => job.context.name_of_uid(collection.clone(), uid).await?,
        name => name,
    };
    let Some(name) =
        name.filter(|it| !cluster.config().exclusions.filters(&resource.kind, "", namespace, it))
    else {
        return Ok(None);
    };
    let stored = job.memory.find(&collection, &name).await?;
    job.memory.keep(stored.as_ref());
    let Some(stored) =
        stored.filter(|it| metadata::uid(it) == uid && !metadata::is_terminating(it))
    else {
        return Ok(None);
    };
    let mut request = stored_request(resource, stored);
    let user = job.context.index().get(job.task).and_then(|record| record.user.clone());
    request.user = user.as_deref().cloned().unwrap_or_default();
    if !job.is_generating() && lists(job.policy, OperationType::Update) {
        request = request.with_operation(Operation::Update);
    }
    Ok(Some(request))
}

fn namespace_of_uid(cluster: &Cluster, uid: &str) -> Option<Str> {
    let namespace = cluster.namespaces.all().into_iter().find(|it| metadata::uid(it) == uid)?;
    Some(namespace.str_at(&["metadata", "name"]).into())
}
