//! The events and report results of background work, in Kyverno's words.

use kanon_api::meta::ResourceSpec;
use kanon_cluster::events::{Action, Event, Events, Reason, Source};
use kanon_engine::report::Reference;
use kanon_engine::{Cause, Outcome, Policy, PolicyResult, RuleResult, Stage};
use kanon_telemetry::Redactor;
use kanon_value::Value;

use crate::rules::Rule;
use crate::{Controller, Evaluated, Failure, Job};

fn source(stage: Stage) -> Source {
    if stage == Stage::Generate { Source::Generate } else { Source::MutateExisting }
}

pub fn failure(
    events: &Events,
    policy: &Policy,
    stage: Stage,
    rule: &str,
    about: &ResourceSpec,
    message: &str,
) {
    let ResourceSpec { api_version, kind, namespace, name, uid } = about.clone();
    let related = Reference { api_version, kind, namespace, name, uid, ..Reference::default() };
    let separator = if rule.is_empty() { "" } else { "/" };
    events.emit(Event {
        source: source(stage),
        reason: Reason::PolicyError,
        action: Action::None,
        regarding: Reference::of(policy.document()),
        related: Some(related).filter(|related| !related.name.is_empty()),
        note: format!("policy {}{separator}{rule} error: {message}", policy.name().name).into(),
    });
}

impl Evaluated {
    /// `failure` without the data of the Secrets that the evaluation was about.
    pub(crate) fn redact(&self, failure: Failure) -> Failure {
        let objects = [&self.request.object, &self.request.old_object];
        failure.redacted(&Redactor::of_results(&objects, std::slice::from_ref(&self.result)))
    }
}

impl Controller {
    /// Says that `rule` failed. The failure that it gives back is free of Secret data.
    pub(crate) fn failed(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        evaluated: &Evaluated,
        cause: Failure,
    ) -> Failure {
        let (cause, stage) = (evaluated.redact(cause), evaluated.result.stage);
        failure(&self.events, job.policy, stage, rule.name, job.trigger, &cause.message);
        cause
    }

    pub(crate) fn created(&self, job: &Job<'_>, rule: &Rule<'_>, object: &Value) {
        let (created, policy) = (Reference::of(object), job.policy.name());
        let rule = if rule.is_classic() { rule.name } else { &policy.name };
        let note = format!(
            "Created {} {} as a result of applying policy {policy}/{rule}",
            created.kind, created.name
        );
        self.events.emit(Event {
            source: Source::Generate,
            reason: Reason::PolicyApplied,
            action: Action::None,
            regarding: created,
            related: None,
            note: note.into(),
        });
        self.applied(job, object);
    }

    pub(crate) fn applied(&self, job: &Job<'_>, target: &Value) {
        let (action, note) = if job.is_generating() {
            (Action::Generated, "resource generated")
        } else {
            (Action::Mutated, "resource mutated")
        };
        self.events.emit(Event {
            source: source(job.task.policy.stage()),
            reason: Reason::PolicyApplied,
            action,
            regarding: Reference::of(job.policy.document()),
            related: Some(Reference::of(target)),
            note: note.into(),
        });
    }

    /// Puts `rules`, some of the results of `evaluated`, in the report on `resource`.
    pub(crate) fn report(&self, resource: &Value, evaluated: &Evaluated, rules: Vec<RuleResult>) {
        if !rules.is_empty() && !resource.is_null() {
            let (policy, stage) = (evaluated.result.policy.clone(), evaluated.result.stage);
            let result = PolicyResult { policy, stage, rules, patched: None };
            self.events.exempted(source(stage), resource, &result);
            (self.report)(resource, &[result]);
        }
    }
}

/// `result`, or an error in its place if its effects could not be carried out.
pub fn as_reported(result: &RuleResult, failure: Option<&Failure>) -> RuleResult {
    let mut reported = result.clone();
    if let Some(failure) = failure.filter(|_| result.outcome != Outcome::Error) {
        reported.outcome = Outcome::Error;
        reported.effects.clear();
        reported.cause = Cause::Worded(failure.message.as_str().into());
    }
    reported
}
