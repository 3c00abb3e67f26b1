//! The events and report results of background work, in Kyverno's words.

use kanon_api::meta::{ObjectReference, ResourceSpec};
use kanon_cluster::events::{Action, Event, Events, Reason, Source};
use kanon_cluster::failure::Failure;
use kanon_engine::{Cause, Outcome, Policy, PolicyResult, RuleResult, Stage};
use kanon_value::Value;

use crate::Recorder;
use crate::rules::Rule;

fn source(stage: Stage) -> Source {
    if stage == Stage::Generate { Source::Generate } else { Source::MutateExisting }
}

pub fn failure(
    events: &Events,
    policy: &Policy,
    stage: Stage,
    rule: &str,
    trigger: &ResourceSpec,
    message: &str,
) {
    let ResourceSpec { api_version, kind, namespace, name, uid } = trigger.clone();
    let related =
        ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() };
    let separator = if rule.is_empty() { "" } else { "/" };
    events.emit(Event {
        source: source(stage),
        reason: Reason::PolicyError,
        action: Action::None,
        regarding: ObjectReference::of(policy.document()),
        related: Some(related).filter(|related| !related.name.is_empty()),
        note: format!("policy {}{separator}{rule} error: {message}", policy.name().name).into(),
    });
}

/// Reports on one policy's work for one trigger.
pub struct Reporter<'a> {
    pub events: &'a Events,
    pub recorder: &'a Recorder,
    pub policy: &'a Policy,
    pub stage: Stage,
    pub trigger: &'a ResourceSpec,
}

impl Reporter<'_> {
    pub fn failure(&self, rule: &str, message: &str) {
        failure(self.events, self.policy, self.stage, rule, self.trigger, message);
    }

    pub fn created(&self, rule: &Rule<'_>, object: &Value) {
        let created = ObjectReference::of(object);
        let policy = self.policy.name();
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
        self.applied(object);
    }

    pub fn applied(&self, object: &Value) {
        let (action, note) = if self.stage == Stage::Generate {
            (Action::Generated, "resource generated")
        } else {
            (Action::Mutated, "resource mutated")
        };
        self.events.emit(Event {
            source: source(self.stage),
            reason: Reason::PolicyApplied,
            action,
            regarding: ObjectReference::of(self.policy.document()),
            related: Some(ObjectReference::of(object)),
            note: note.into(),
        });
    }

    /// Puts `rules`, some of the results in `whole`, in the report on `resource`.
    pub fn results(&self, resource: &Value, whole: &PolicyResult, rules: Vec<RuleResult>) {
        if !rules.is_empty() && !resource.is_null() {
            let policy = whole.policy.clone();
            let result = PolicyResult { policy, stage: self.stage, rules, patched: None };
            self.events.exempted(source(self.stage), resource, &result);
            (self.recorder)(resource, &[result]);
        }
    }
}

/// `result`, or an error in its place if its writes failed.
pub fn as_reported(result: &RuleResult, failure: Option<&Failure>) -> RuleResult {
    let mut reported = result.clone();
    if let Some(failure) = failure.filter(|_| result.outcome != Outcome::Error) {
        reported.outcome = Outcome::Error;
        reported.effects.clear();
        reported.cause = Cause::Worded(failure.message.as_str().into());
    }
    reported
}
