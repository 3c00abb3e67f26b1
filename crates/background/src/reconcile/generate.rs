//! Runs generate rules and GeneratingPolicies for one trigger.

use std::sync::Arc;

use kanon_client::{Collection, Identity, metadata};
use kanon_cluster::failure::Failure;
use kanon_engine::{
    CloneSource, Effect, GroupVersionKind, ObjectName, Operation, Outcome, Request, RuleResult,
};
use kanon_value::{Str, Value};

use super::{Evaluated, Job};
use crate::index::{DownstreamId, Reasons};
use crate::memory;
use crate::ownership::labels::{self, CLONE_SOURCE, Owner};
use crate::ownership::signature::Provenance;
use crate::plan::deletion::{self, Generated, Unwanted};
use crate::plan::downstream::{self, Desired, Write};
use crate::plan::rule::{Allowed, RulePlan, StoredTrigger};
use crate::plan::{self, Progress};
use crate::report::as_reported;
use crate::rules::{self, Applicability, Rule};

/// Acts on an admitted request. Unless it `took_place`, only the change of its object counts.
pub async fn for_request(
    job: &Job<'_>,
    rules: &[Rule<'_>],
    request: Request,
    took_place: bool,
    progress: &mut Progress,
) -> Result<(), Failure> {
    let evaluated = &job.evaluate(request).await?;
    let Evaluated { request, result, .. } = evaluated;
    let mut reported = Vec::new();
    let mut failures = Vec::new();
    for rule in rules {
        let step = (Str::from(rule.name), Str::default());
        if progress.contains(&step) || plan::rule::ignores(rule, request) {
            continue;
        }
        let run = RuleRun::new(job, rule, evaluated);
        let plan = plan::rule::for_request(rule, rule.applicability(result), request, took_place);
        let failure = run.apply(plan).await.err().map(|it| job.failed(rule, evaluated, it));
        if took_place && rule.may_trigger(request) {
            let results = result.rules.iter().filter(|it| rule.gave(it));
            reported.extend(results.map(|result| as_reported(result, failure.as_ref())));
        }
        match failure {
            Some(failure) if !run.awaits_source() => failures.push(failure),
            _ => drop(progress.insert(step)),
        }
    }
    if request.operation == Operation::Delete {
        job.context.index().untrack_all(job.task);
    }
    job.reporter().results(&request.object, result, reported);
    Failure::of_all(failures)
}

/// Acts on a stored trigger, which `request` presents as a CREATE.
pub async fn for_stored(
    job: &Job<'_>,
    rules: &[Rule<'_>],
    request: Request,
    reasons: Reasons,
) -> Result<(), Failure> {
    let as_create = job.evaluate(request.clone()).await?;
    let is_repeatable = rules::is_repeatable(job.policy);
    let mut reported = Vec::new();
    let mut failures = Vec::new();
    for rule in rules {
        let is_selected = rule.selects(&as_create.request);
        let as_update;
        let mut evaluated = &as_create;
        if rule.synchronize && !is_selected {
            as_update = job.evaluate(request.clone().with_operation(Operation::Update)).await?;
            evaluated = &as_update;
        }
        let trigger =
            StoredTrigger { reasons, is_tracked: job.is_tracked(rule), is_selected, is_repeatable };
        let run = RuleRun::new(job, rule, evaluated);
        let plan = plan::rule::for_stored(rule, rule.applicability(&evaluated.result), trigger);
        let mut outcome = run.apply(plan).await.map_err(|failure| evaluated.redact(failure));
        if !trigger.may_have_downstreams(rule) {
            failures.extend(outcome.err().filter(|failure| failure.is_transient));
            continue;
        }
        if let RulePlan::Generate(result, _) = plan
            && outcome != Ok(false)
        {
            outcome = outcome.inspect_err(|it| job.reporter().failure(rule.name, &it.message));
            reported.push(as_reported(result, outcome.as_ref().err()));
        }
        failures.extend(outcome.err().filter(|_| !run.awaits_source()));
    }
    job.reporter().results(&request.object, &as_create.result, reported);
    Failure::of_all(failures)
}

/// One rule, evaluated for one trigger. Its methods that give a `bool` say whether they wrote.
struct RuleRun<'a> {
    job: &'a Job<'a>,
    rule: &'a Rule<'a>,
    evaluated: &'a Evaluated,
    owner: Owner,
}

impl<'a> RuleRun<'a> {
    fn new(job: &'a Job<'a>, rule: &'a Rule<'a>, evaluated: &'a Evaluated) -> Self {
        let policy = job.task.policy.clone();
        let owner = Owner { policy, rule: rule.name.into(), trigger: job.trigger.clone() };
        Self { job, rule, evaluated, owner }
    }

    async fn apply(&self, plan: RulePlan<'_>) -> Result<bool, Failure> {
        match plan {
            RulePlan::Nothing => Ok(false),
            RulePlan::Generate(result, allowed) => self.generate(result, allowed).await,
            RulePlan::DeleteIfItApplied => self.delete_if_it_applied().await,
            RulePlan::Delete => self.delete_all().await,
        }
    }

    /// Whether the rule failed for want of a source whose watch will start it again.
    fn awaits_source(&self) -> bool {
        let Self { job, rule, evaluated: Evaluated { lookups, result, .. }, .. } = self;
        matches!(rule.applicability(result), Applicability::Applies(it) if it.outcome == Outcome::Error)
            && lookups.missed_an_object()
            && lookups.failure.is_none()
            && job.is_tracked(rule)
            && job.context.index().downstreams(job.task, rule.name).is_empty()
    }

    async fn generate(&self, result: &RuleResult, allowed: Allowed) -> Result<bool, Failure> {
        let Self { job, rule, evaluated: Evaluated { lookups, .. }, .. } = self;
        if allowed.track {
            self.prepare_tracking(allowed)?;
        }
        let mut failures = Vec::new();
        let mut kept = Vec::new();
        let mut wrote = false;
        for effect in &result.effects {
            let Effect::Generate { object, source } = effect else { continue };
            match self.write(object, source.as_ref(), allowed, &mut kept).await {
                Ok(written) => wrote |= written,
                Err(failure) => failures.push(failure),
            }
        }
        if allowed.track || job.is_tracked(rule) {
            job.track(rule);
            self.watch_sources(result);
        }
        if allowed.track && failures.is_empty() {
            let run =
                Generated { outcome: result.outcome, lookups, kept: &kept, stale: allowed.stale };
            let stale = deletion::stale(&self.owner, &run, &job.context.index());
            wrote |= self.remove(stale).await?;
        }
        if result.outcome == Outcome::Error {
            failures.insert(0, Failure { message: result.message(), is_transient: lookups.outage });
        }
        Failure::of_all(failures).map(|()| wrote)
    }

    /// Checks the quota for a new trigger, and remembers who created it if a repair would need that.
    fn prepare_tracking(&self, allowed: Allowed) -> Result<(), Failure> {
        let Self { job, evaluated: Evaluated { request, .. }, .. } = self;
        let is_creation = allowed.is_requested && request.operation == Operation::Create;
        let mut index = job.context.index();
        match index.check_quota(job.task) {
            Err(full) if index.get(job.task).is_none() => return Err(full),
            Ok(()) if is_creation && job.policy.traits().reads.user => {
                index.record(job.task, job.trigger).user = Some(request.user.clone().into());
            }
            _ => {}
        }
        Ok(())
    }

    /// Adds to `kept` the UID of the object that then has the name of `object`, whoever owns it.
    async fn write(
        &self,
        object: &Value,
        source: Option<&CloneSource>,
        allowed: Allowed,
        kept: &mut Vec<Str>,
    ) -> Result<bool, Failure> {
        let Self { job, rule, .. } = self;
        let desired = &self.desired(object, source).await?;
        let up_to_date = job.context.index().up_to_date_uid(job.task, &desired.id, desired.hash);
        if let Some(uid) = up_to_date {
            kept.push(uid);
            return Ok(false);
        }
        let stored = match desired.id.name.name.as_str() {
            // It may have a `generateName`.
            "" => None,
            name => job.memory.find(&desired.id.collection(), name).await?,
        };
        let stored = stored.as_ref();
        let write = job
            .context
            .plan(job.snapshot, |known| downstream::plan(desired, stored, allowed, known))?;
        let writer = job.writer();
        let mut written = None;
        match write {
            Write::Create => {
                written = writer.create(desired, allowed.is_requested).await?;
                written.iter().for_each(|created| job.reporter().created(rule, created));
            }
            Write::Update(stored, provenance) => {
                written = writer.update(desired, stored, provenance).await?;
            }
            Write::Relabel(stored, provenance) => {
                let mut content = stored.clone();
                content.remove_at(&["metadata", "managedFields"]);
                let same = self.desired(&content, source).await?;
                written = writer.update(&same, stored, provenance).await?;
            }
            Write::UpToDate(stored, provenance) => writer.record(desired, stored, provenance),
            Write::Keep if rule.synchronize => job.track(rule),
            Write::Keep | Write::Leave => {}
        }
        if let Some(source) = source
            && written.is_some()
            && rule.is_classic()
            && object.at(&["metadata", "labels", CLONE_SOURCE]).is_null()
        {
            writer.label_source(&desired.id, source).await;
        }
        kept.extend(written.as_ref().or(stored).map(|it| Str::from(metadata::uid(it))));
        Ok(written.is_some())
    }

    async fn desired(
        &self,
        object: &Value,
        source: Option<&CloneSource>,
    ) -> Result<Desired<'a>, Failure> {
        let context = self.job.context;
        let resource = context.resource(&GroupVersionKind::of(object)).await?;
        let name = ObjectName::of(object);
        if resource.namespaced && name.namespace.is_empty() {
            return Err(Failure::permanent(format!(
                "{} {name} needs a namespace",
                resource.kind.kind
            )));
        }
        let resource = if self.rule.synchronize {
            context.watches.watch_downstreams(&self.owner.policy, resource)
        } else {
            Arc::new(resource)
        };
        Ok(Desired::new(self.rule, self.owner.clone(), resource, object, source))
    }

    /// Watches the reads that found a source, or found nothing and may find one later.
    fn watch_sources(&self, result: &RuleResult) {
        let Self { job, rule, evaluated: Evaluated { lookups, .. }, .. } = self;
        if lookups.failure.is_some() {
            return;
        }
        let is_source = |Identity { uid, .. }: &Identity| {
            let mut effects = result.effects.iter();
            effects.any(|it| matches!(it, Effect::Generate { source: Some(source), .. } if source.uid == *uid))
        };
        let reads = lookups.reads.iter();
        let reads = reads.filter(|(_, found)| found.is_empty() || found.iter().any(is_source));
        job.context.watches.watch_sources(job.task, rule.name, &reads.collect::<Vec<_>>());
    }

    async fn delete_if_it_applied(&self) -> Result<bool, Failure> {
        let Self { job, rule, evaluated: Evaluated { request, .. }, .. } = self;
        let for_old_object;
        let mut before = self.evaluated;
        // A classic rule sees the old object of a DELETE as its object already.
        if !(request.operation == Operation::Delete && rule.is_classic()) {
            for_old_object = job.evaluate(rule.for_old_object(request)).await?;
            before = &for_old_object;
        }
        let applied = rule.applicability(&before.result);
        let Some(effects) =
            deletion::generated_before(request.operation, applied, &before.lookups)?
        else {
            return Ok(false);
        };
        job.context.watches.watch_declared_downstreams(&job.task.policy, rule);
        for effect in effects {
            if let Effect::Generate { object, .. } = effect {
                self.adopt(object).await?;
            }
        }
        self.delete_all().await
    }

    /// Indexes the downstream that the rule asked for as `object`, which may still be unsigned.
    async fn adopt(&self, object: &Value) -> Result<(), Failure> {
        let Job { context, task, snapshot, .. } = self.job;
        let catalog = context.cluster.discovery.catalog();
        let Some(served) = catalog.of_kind(&GroupVersionKind::of(object)) else { return Ok(()) };
        let resource = context.watches.watch_downstreams(&task.policy, served.resource.clone());
        let id = DownstreamId { resource, name: ObjectName::of(object) };
        if context.index().has(&id) || id.name.name.is_empty() {
            return Ok(());
        }
        let stored = context.cluster.client.find_unparsed(&id.collection(), &id.name.name).await?;
        if let Some(stored) = stored.as_ref().map(memory::parse_if_small)
            && let Some(owner) = Owner::of(&stored, snapshot)
            && owner.task() == **task
            && owner.rule == self.rule.name
        {
            context.index().adopt(&id, &stored, &owner, Provenance::stated_by(&stored));
        }
        Ok(())
    }

    async fn delete_all(&self) -> Result<bool, Failure> {
        let Self { job, rule, evaluated: Evaluated { request, lookups, .. }, .. } = self;
        if job.trigger.uid.is_empty() {
            return Ok(false);
        }
        deletion::check_lookups(request.operation, lookups)?;
        job.context.watches.listed(&job.task.policy).await?;
        let Some(all) = deletion::all(&self.owner, &job.context.index()) else { return Ok(false) };
        let wrote = self.remove(all).await?;
        let mut index = job.context.index();
        index.untrack(job.task, rule.name);
        index.drop_if_empty(job.task);
        Ok(wrote)
    }

    /// Reads each again, and removes the version that was read if that is still this rule's.
    async fn remove(&self, unwanted: Vec<Unwanted>) -> Result<bool, Failure> {
        let Self { job, owner, .. } = self;
        let client = &job.context.cluster.client;
        let mut wrote = false;
        for Unwanted { downstream, mut removal, if_source_is_gone } in unwanted {
            let id = &downstream.id;
            let stored =
                client.find_unparsed(&id.collection(), &id.name.name).await?.filter(|it| {
                    let stored = memory::parse_if_small(it);
                    job.context.plan(job.snapshot, |known| {
                        deletion::is_still_owned(&downstream, owner, &stored, known)
                    })
                });
            let Some(stored) = stored else {
                job.context.index().forget_missing(job.task, |it| it.uid == downstream.uid);
                continue;
            };
            if if_source_is_gone.is_some() && self.is_source_gone(id, &stored.outline()).await? {
                removal = if_source_is_gone;
            }
            if let Some(removal) = removal {
                job.writer().remove_indexed(&downstream, owner, &stored, removal).await?;
                wrote = true;
            }
        }
        Ok(wrote)
    }

    async fn is_source_gone(&self, id: &DownstreamId, clone: &Value) -> Result<bool, Failure> {
        let Some((namespace, uid)) = labels::source_of(clone) else { return Ok(false) };
        let home = &self.job.policy.name().namespace;
        let namespace = if home.is_empty() { namespace } else { home };
        let sources = Collection::of(&id.resource).in_namespace(namespace);
        Ok(self.job.context.name_of_uid(sources, uid).await?.is_none())
    }
}
