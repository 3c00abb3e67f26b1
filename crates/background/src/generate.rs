//! Decides which targets a trigger should have, and which it should lose.
//!
//! A deletion always rests on a positive finding: the trigger was deleted, the rule applied to the
//! old object and not to the new, the source is absent from a whole list, or a GeneratingPolicy
//! ran to its end without asking for the target. No lookup may have failed on the way.

use kanon_client::{Collection, Identity, metadata};
use kanon_engine::{Effect, GroupVersionKind, ObjectName, Operation, Outcome, Request, RuleResult};
use kanon_value::{Str, Value};

use crate::announce::as_reported;
use crate::handover::{may_fire, may_lapse};
use crate::labels::Owner;
use crate::ledger::{Reasons, TargetId};
use crate::rules::{self, Rule, Verdict};
use crate::signature::Provenance;
use crate::write::{Fate, Permit};
use crate::{Controller, Evaluated, Failure, Job, Progress, labels, room};

/// What one run of a rule may do.
#[derive(Clone, Copy)]
struct Mandate {
    permit: Permit,
    /// What becomes of the targets that the rule no longer asks for.
    stale: Option<Fate>,
    /// Whether the trigger can be visited later, and so its targets be restored.
    binds: bool,
}

impl Controller {
    /// Acts on an admitted request. Unless it `took_place`, only the change of its object counts.
    pub(crate) async fn generate_for(
        &self,
        job: &Job<'_>,
        rules: &[Rule<'_>],
        request: Request,
        took_place: bool,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let is_stored = request.subresource.is_empty() && request.operation != Operation::Delete;
        let is_leaving = is_stored && metadata::is_terminating(&request.object);
        let evaluated = self.evaluate(job, request).await?;
        let (request, mut reported, mut failures) = (&evaluated.request, Vec::new(), Vec::new());
        for rule in rules {
            let step = (Str::from(rule.name), Str::default());
            let fires = took_place && may_fire(rule, request);
            if progress.contains(&step) || (is_leaving && rule.synchronize) {
                continue;
            }
            let outcome = match rule.verdict(&evaluated.result) {
                Verdict::Applies(result) if fires => {
                    let binds = rule.synchronize && is_stored;
                    if binds
                        && request.operation == Operation::Create
                        && rules::reads_user(job.policy)
                        && self.downstream.ledger().check_room(job.task).is_ok()
                    {
                        self.downstream.ledger().record(job.task, job.trigger).user =
                            Some(request.user.clone().into());
                    }
                    let update = rule.synchronize || !rule.is_classic();
                    let permit = Permit { create: true, update, requested: true };
                    let stale = (binds && !rule.is_classic()).then_some(Fate::Deleted);
                    self.realize(job, rule, &evaluated, result, Mandate { permit, stale, binds })
                        .await
                        .map(drop)
                }
                Verdict::Applies(_) if request.operation != Operation::Delete => Ok(()),
                Verdict::Excepted => Ok(()),
                _ if may_lapse(rule, request) => self.lapse(job, rule, &evaluated).await,
                _ => Ok(()),
            };
            let failure = outcome.err().map(|failure| self.failed(job, rule, &evaluated, failure));
            let results = evaluated.result.rules.iter().filter(|it| fires && rule.gave(it));
            reported.extend(results.map(|result| as_reported(result, failure.as_ref())));
            match failure {
                Some(failure) if !self.awaits_source(job, rule, &evaluated) => {
                    failures.push(failure)
                }
                _ => drop(progress.insert(step)),
            }
        }
        if request.operation == Operation::Delete {
            self.downstream.ledger().retire(job.task);
        }
        self.report(&request.object, &evaluated, reported);
        Failure::of_all(failures)
    }

    /// Acts on a stored trigger, which `request` presents as a CREATE.
    pub(crate) async fn generate_again(
        &self,
        job: &Job<'_>,
        rules: &[Rule<'_>],
        request: Request,
        reasons: Reasons,
    ) -> Result<(), Failure> {
        let as_create = self.evaluate(job, request.clone()).await?;
        let is_repeatable = rules::is_repeatable(job.policy);
        // A routine sweep must not replace a generated password with another.
        let refreshes = is_repeatable || reasons.disturbed || reasons.policy_changed;
        let (mut reported, mut failures) = (Vec::new(), Vec::new());
        for rule in rules {
            let as_update;
            let mut evaluated = &as_create;
            if rule.synchronize && !rule.selects(&as_create.request) {
                as_update =
                    self.evaluate(job, request.clone().with_operation(Operation::Update)).await?;
                evaluated = &as_update;
            }
            let is_bound = rule.synchronize && self.is_bound(job, rule);
            let is_new = reasons.swept && rule.existing && rule.selects(&as_create.request);
            let outcome = match rule.verdict(&evaluated.result) {
                Verdict::Applies(result) => {
                    let create = is_new || (is_bound && refreshes);
                    let permit =
                        Permit { create, update: rule.synchronize && refreshes, requested: false };
                    let stale = match (rule.is_classic(), is_repeatable, reasons.policy_changed) {
                        (true, true, true) => Some(Fate::Released),
                        (false, true, _) | (false, _, true) => Some(Fate::Deleted),
                        _ => None,
                    };
                    let mandate =
                        Mandate { permit, stale, binds: rule.synchronize && (is_bound || is_new) };
                    let outcome = self.realize(job, rule, evaluated, result, mandate).await;
                    // A trigger that has no targets and may get none is only being looked at.
                    if !is_bound && !is_new {
                        let outage = outcome.err().filter(|failure| failure.is_passing);
                        failures.extend(outage.map(|failure| evaluated.redact(failure)));
                        continue;
                    }
                    let outcome =
                        outcome.map_err(|failure| self.failed(job, rule, evaluated, failure));
                    if outcome != Ok(false) {
                        reported.push(as_reported(result, outcome.as_ref().err()));
                    }
                    outcome.map(drop)
                }
                Verdict::DoesNotApply
                    if is_bound
                        && !rule.is_classic()
                        && is_repeatable
                        && reasons.policy_changed =>
                {
                    self.dissolve(job, rule, evaluated).await.map_err(|it| evaluated.redact(it))
                }
                Verdict::DoesNotApply | Verdict::Excepted => Ok(()),
            };
            failures.extend(outcome.err().filter(|_| !self.awaits_source(job, rule, evaluated)));
        }
        self.report(&request.object, &as_create, reported);
        Failure::of_all(failures)
    }

    pub(crate) fn is_bound(&self, job: &Job<'_>, rule: &Rule<'_>) -> bool {
        self.downstream.ledger().get(job.task).is_some_and(|record| record.is_bound(rule.name))
    }

    /// Whether the rule failed for want of a source whose watch will start it again.
    fn awaits_source(&self, job: &Job<'_>, rule: &Rule<'_>, evaluated: &Evaluated) -> bool {
        let Evaluated { lookups, result, .. } = evaluated;
        let has_error =
            matches!(rule.verdict(result), Verdict::Applies(it) if it.outcome == Outcome::Error);
        has_error
            && rule.synchronize
            && lookups.missed_an_object()
            && lookups.failure.is_none()
            && self.is_bound(job, rule)
            && self.downstream.ledger().targets(job.task, rule.name).is_empty()
    }

    /// Writes what `result` asks for. It is `true` if that changed anything.
    async fn realize(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        evaluated: &Evaluated,
        result: &RuleResult,
        mandate: Mandate,
    ) -> Result<bool, Failure> {
        if mandate.binds && self.downstream.ledger().get(job.task).is_none() {
            self.downstream.ledger().check_room(job.task)?;
        }
        let (mut failures, mut kept, mut wrote) = (Vec::new(), Vec::new(), false);
        for effect in &result.effects {
            let Effect::Generate { object, source } = effect else { continue };
            match self.converge(job, rule, object, source.as_ref(), mandate.permit).await {
                Ok(converged) => {
                    wrote |= converged.wrote;
                    kept.extend(converged.uid);
                }
                Err(failure) => failures.push(failure),
            }
        }
        if mandate.binds || (rule.synchronize && self.is_bound(job, rule)) {
            self.downstream.ledger().record(job.task, job.trigger).bind(rule.name);
            self.follow_sources(job, rule, evaluated, result);
        }
        let is_whole = result.outcome != Outcome::Error;
        let is_reliable = failures.is_empty() && evaluated.lookups.failure.is_none();
        if mandate.binds && is_reliable && (is_whole || evaluated.lookups.missed_an_object()) {
            let stale = mandate.stale.filter(|_| is_whole);
            wrote |= self.prune(job, rule, evaluated, &kept, stale).await?;
        }
        if !is_whole {
            failures.insert(
                0,
                Failure { message: result.message(), is_passing: evaluated.lookups.outage },
            );
        }
        Failure::of_all(failures).map(|()| wrote)
    }

    /// Watches the reads that found a source, or found nothing and may find one later.
    fn follow_sources(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        evaluated: &Evaluated,
        result: &RuleResult,
    ) {
        if evaluated.lookups.failure.is_some() {
            return;
        }
        let is_source = |Identity { uid, .. }: &Identity| {
            let mut effects = result.effects.iter();
            effects.any(|it| matches!(it, Effect::Generate { source: Some(source), .. } if source.uid == *uid))
        };
        let reads = evaluated.lookups.reads.iter();
        let reads = reads.filter(|(_, found)| found.is_empty() || found.iter().any(is_source));
        self.downstream.watch_sources(job.task, rule.name, &reads.collect::<Vec<_>>());
    }

    /// Deals with the rule's targets other than those in `kept`.
    async fn prune(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        evaluated: &Evaluated,
        kept: &[Str],
        stale: Option<Fate>,
    ) -> Result<bool, Failure> {
        let (targets, mut wrote) =
            (self.downstream.ledger().targets_and_lost(job.task, rule.name), false);
        for target in targets.iter().filter(|target| !kept.contains(&target.uid)) {
            let resource = &target.id.resource;
            let may_be_a_copy =
                evaluated.lookups.reads.iter().any(|(read, _)| read.resource == **resource);
            if stale.is_none() && !may_be_a_copy && self.downstream.ledger().has(&target.id) {
                continue;
            }
            let Some(stored) = self.read_target(job, target).await? else { continue };
            let is_orphan = may_be_a_copy
                && stale != Some(Fate::Deleted)
                && self.has_lost_source(job, Collection::of(resource), &stored.outline()).await?;
            if let Some(fate) = if is_orphan { Some(Fate::Deleted) } else { stale } {
                self.dispose(job, target, &stored, fate).await?;
                wrote = true;
            }
        }
        Ok(wrote)
    }

    async fn has_lost_source(
        &self,
        job: &Job<'_>,
        collection: Collection,
        copy: &Value,
    ) -> Result<bool, Failure> {
        let Some((namespace, uid)) = labels::source_of(copy) else { return Ok(false) };
        let home = &job.policy.name().namespace;
        let sources = collection.in_namespace(if home.is_empty() { namespace } else { home });
        Ok(self.name_of_uid(sources, uid).await?.is_none())
    }

    /// Deletes the targets of a deleted trigger, or of one that the rule applied to until now.
    async fn lapse(&self, job: &Job<'_>, rule: &Rule<'_>, now: &Evaluated) -> Result<(), Failure> {
        let is_deleted = now.request.operation == Operation::Delete;
        let earlier;
        let mut before = now;
        if !(is_deleted && rule.is_classic()) {
            earlier = self.evaluate(job, rule.before(&now.request)).await?;
            before = &earlier;
        }
        let effects = match rule.verdict(&before.result) {
            Verdict::Applies(result) if is_deleted || result.outcome == Outcome::Pass => {
                &result.effects[..]
            }
            Verdict::Applies(_) if let Some(doubt) = before.lookups.doubt() => return Err(doubt),
            Verdict::DoesNotApply if is_deleted => &[],
            _ => return Ok(()),
        };
        self.watch_declared_targets(&job.task.policy, rule);
        for effect in effects {
            if let Effect::Generate { object, .. } = effect
                && let Some(served) =
                    self.cluster.discovery.catalog().of_kind(&GroupVersionKind::of(object))
            {
                let resource =
                    self.downstream.watch_targets(&job.task.policy, served.resource.clone());
                self.adopt(job, rule, TargetId { resource, name: ObjectName::of(object) }).await?;
            }
        }
        self.dissolve(job, rule, now).await
    }

    /// Takes in a target that the rule asked for, and whose [claim](super::claims) was not yet checked.
    async fn adopt(&self, job: &Job<'_>, rule: &Rule<'_>, id: TargetId) -> Result<(), Failure> {
        if self.downstream.ledger().has(&id) || id.name.name.is_empty() {
            return Ok(());
        }
        let stored = self.cluster.client.find_unparsed(&id.collection(), &id.name.name).await?;
        let Some(stored) = stored.as_ref().map(room::skimmed) else { return Ok(()) };
        let owner = Owner::of(&stored, job.snapshot);
        if let Some(owner) = owner.filter(|it| it.task() == *job.task && it.rule == rule.name) {
            self.downstream.ledger().adopt(&id, &stored, &owner, Provenance::claimed_by(&stored));
        }
        Ok(())
    }

    /// Deletes all that `rule` generated for the trigger, as `evaluated` found that it should.
    async fn dissolve(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        evaluated: &Evaluated,
    ) -> Result<(), Failure> {
        let Evaluated { request, lookups, .. } = evaluated;
        if job.trigger.uid.is_empty() {
            return Ok(());
        }
        if let Some(doubt) = lookups.doubt().filter(|_| request.operation != Operation::Delete) {
            let message = format!("keeping the generated resources, since {doubt}");
            return Err(Failure { message, ..doubt });
        }
        self.downstream.listed(&job.task.policy).await?;
        // A review that nobody could check in time may give the UID of an object of another kind.
        if self
            .downstream
            .ledger()
            .get(job.task)
            .is_some_and(|it| it.trigger.kind != job.trigger.kind)
        {
            return Ok(());
        }
        let targets = self.downstream.ledger().targets_and_lost(job.task, rule.name);
        for target in &targets {
            if let Some(stored) = self.read_target(job, target).await? {
                self.dispose(job, target, &stored, Fate::Deleted).await?;
            }
        }
        let mut ledger = self.downstream.ledger();
        ledger.unbind(job.task, rule.name);
        ledger.tidy(job.task);
        Ok(())
    }
}
