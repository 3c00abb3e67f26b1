//! The events that a policy's results give, in Kyverno's words.

use std::cell::LazyCell;
use std::fmt::Write;

use kanon_api::meta::ObjectReference;
use kanon_engine::{ObjectName, Outcome, PolicyResult, RuleResult, Stage};
use kanon_telemetry::Redactor;

use super::{Action, Event, Events, Reason, Source};

/// One resource's meeting with the policies.
pub struct Finding<'a> {
    pub events: &'a Events,
    pub source: Source,
    pub resource: &'a ObjectReference,
    pub redactor: &'a Redactor,
    /// Whether admission refused the request.
    pub refused: bool,
}

pub fn is_violation(rule: &RuleResult) -> bool {
    !matches!(rule.outcome, Outcome::Pass | Outcome::Skip)
}

pub fn is_exempt(rule: &RuleResult) -> bool {
    rule.outcome == Outcome::Skip && !rule.exceptions.is_empty()
}

impl Finding<'_> {
    pub fn emit(&self, result: &PolicyResult, is_news: &dyn Fn(&RuleResult) -> bool) {
        for rule in &result.rules {
            if is_violation(rule) && is_news(rule) {
                self.violation(result, rule);
            } else if is_exempt(rule) && !self.refused && is_news(rule) {
                self.exemption(result, rule);
            }
        }
        if !self.refused && !result.rules.iter().any(is_violation) {
            self.success(result, is_news);
        }
    }

    fn violation(&self, result: &PolicyResult, rule: &RuleResult) {
        let reason = Reason::PolicyViolation;
        let action = if self.refused { Action::Blocked } else { Action::Passed };
        if !self.events.wants(reason, action) {
            return;
        }
        let Self { events, source, resource, redactor, refused } = *self;
        let message = LazyCell::new(|| redactor.redact(rule.message().into()));
        let event = |regarding, related, note: String| Event {
            source,
            reason,
            action,
            regarding,
            related,
            note: note.into(),
        };
        events.emit_with(&resource.namespace, || {
            let note = violation_note(resource, &rule.rule, rule.outcome, refused, &message);
            event(ObjectReference::of(result.policy.document()), Some(resource.clone()), note)
        });
        if !refused && !resource.name.is_empty() {
            events.emit_with(&resource.namespace, || {
                let (policy, RuleResult { rule, outcome, .. }) = (&result.policy.name().name, rule);
                event(
                    resource.clone(),
                    None,
                    format!("policy {policy}/{rule} {outcome}: {}", *message),
                )
            });
        }
    }

    fn exemption(&self, result: &PolicyResult, rule: &RuleResult) {
        let reason = Reason::PolicySkipped;
        let action = Action::Passed;
        if !self.events.wants(reason, action) {
            return;
        }
        let policy = &result.policy;
        let resource = format!("{}/{}", self.resource.kind, name_of(self.resource));
        let snapshot = self.events.cluster.snapshot();
        let applied = snapshot
            .set
            .exceptions_of(policy)
            .iter()
            .filter(|it| rule.exceptions.contains(it.name()));
        for exception in applied {
            let note = format!(
                "resource {resource} was skipped from policy rule {}/{}",
                policy.name(),
                rule.rule
            );
            self.about(ObjectReference::of(exception.document()), reason, action, note);
        }
        let names = rule.exceptions.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let note = format!(
            "resource {resource} was skipped from rule {} due to policy exceptions {names}",
            rule.rule
        );
        self.about(ObjectReference::of(policy.document()), reason, action, note);
    }

    fn success(&self, result: &PolicyResult, is_news: &dyn Fn(&RuleResult) -> bool) {
        let (action, verdict) = match result.stage {
            Stage::Mutate => (Action::Mutated, " is successfully mutated"),
            _ => (Action::Passed, ": pass"),
        };
        if self.events.wants(Reason::PolicyApplied, action)
            && result.rules.iter().any(|rule| rule.outcome == Outcome::Pass && is_news(rule))
        {
            let note = format!("{} {}{verdict}", self.resource.kind, name_of(self.resource));
            self.about(
                ObjectReference::of(result.policy.document()),
                Reason::PolicyApplied,
                action,
                note,
            );
        }
    }

    fn about(&self, regarding: ObjectReference, reason: Reason, action: Action, note: String) {
        let related = Some(self.resource.clone());
        self.events.emit(Event {
            source: self.source,
            reason,
            action,
            regarding,
            related,
            note: note.into(),
        });
    }
}

fn name_of(resource: &ObjectReference) -> ObjectName {
    ObjectName { namespace: resource.namespace.clone(), name: resource.name.clone() }
}

fn violation_note(
    resource: &ObjectReference,
    rule: &str,
    outcome: Outcome,
    blocked: bool,
    message: &str,
) -> String {
    let mut note = format!("{} {}: ", resource.kind, name_of(resource));
    if !rule.is_empty() {
        let _ = write!(note, "[{rule}] ");
    }
    note.extend([outcome.as_str(), if blocked { " (blocked)" } else { "" }]);
    if !message.is_empty() {
        note.extend(["; ", message]);
    }
    note
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_violation_names_only_the_parts_that_it_has() {
        let node =
            ObjectReference { kind: "Node".into(), name: "n".into(), ..ObjectReference::default() };
        let pod = ObjectReference { kind: "Pod".into(), namespace: "a".into(), ..node.clone() };
        assert_eq!(
            violation_note(&pod, "r", Outcome::Fail, true, "why"),
            "Pod a/n: [r] fail (blocked); why"
        );
        assert_eq!(violation_note(&node, "", Outcome::Error, false, ""), "Node n: error");
    }
}
