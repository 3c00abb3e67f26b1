//! Turns results into a refusal and warnings, in Kyverno's words.

use kanon_engine::{Cause, FailurePolicy, Outcome, PolicyResult, Request, RuleResult, Stage};
use kanon_value::{Value, yaml};

use crate::placement::Placement;
use crate::review::Answer;
use crate::route::Family;

/// One rule's result, with what is needed to weigh it.
#[derive(Clone, Copy)]
pub struct Finding<'a> {
    pub result: &'a PolicyResult,
    pub rule: &'a RuleResult,
    pub placement: &'a Placement,
}

impl Finding<'_> {
    fn policy(&self) -> &str {
        &self.result.policy.name().name
    }

    fn is_bad(&self) -> bool {
        !matches!(self.rule.outcome, Outcome::Pass | Outcome::Skip)
    }

    fn is_closed_error(&self) -> bool {
        self.rule.outcome == Outcome::Error && self.placement.failure_policy == FailurePolicy::Fail
    }

    fn is_enforced_failure(&self) -> bool {
        self.rule.outcome == Outcome::Fail && self.rule.actions.deny
    }
}

/// `out_of_time` says that the lookups' deadline has passed.
pub fn answer<'a>(
    family: Family,
    request: &Request,
    findings: impl Iterator<Item = Finding<'a>> + Clone,
    out_of_time: bool,
) -> Answer {
    match family {
        Family::Classic => classic(request, findings),
        Family::Mutating => mutating(request, findings),
        Family::Validating | Family::ImageValidating | Family::Generating => {
            validating(findings, out_of_time)
        }
    }
}

fn classic<'a>(request: &Request, findings: impl Iterator<Item = Finding<'a>> + Clone) -> Answer {
    let is_mutation = |finding: &Finding<'_>| finding.result.stage == Stage::Mutate;
    let blocks = |finding: &Finding<'_>| {
        finding.is_enforced_failure()
            || finding.is_closed_error() && (finding.rule.actions.deny || is_mutation(finding))
    };
    match findings.clone().find(blocks) {
        Some(finding) if is_mutation(&finding) => Answer::refuse(failed_mutation(finding.result)),
        Some(_) => {
            let enforced =
                findings.filter(|it| it.is_bad() && it.rule.actions.deny && !is_mutation(it));
            Answer::refuse(blocked(request, enforced))
        }
        None => {
            let warned = findings.filter(|it| match it.result.stage {
                Stage::Mutate => {
                    it.is_bad() || it.placement.warns && it.rule.outcome == Outcome::Pass
                }
                _ => match &it.rule.cause {
                    Cause::Image(cause) => it.is_bad() || cause.is_warning(),
                    _ => it.is_bad() && (it.placement.warns || it.rule.actions.deny),
                },
            });
            let warnings = warned
                .map(|it| format!("policy {}.{}: {}", it.policy(), it.rule.rule, it.rule.cause));
            Answer { warnings: warnings.collect(), ..Answer::default() }
        }
    }
}

fn failed_mutation(result: &PolicyResult) -> String {
    let failed =
        result.rules.iter().filter(|rule| matches!(rule.outcome, Outcome::Fail | Outcome::Error));
    let rules: Vec<String> = failed.map(|rule| format!("{}: {}", rule.rule, rule.cause)).collect();
    let policy = &result.policy.name().name;
    format!(
        "mutation policy {policy} error: failed to apply policy {policy} rules [{}]",
        rules.join(" ")
    )
}

fn blocked<'a>(request: &Request, findings: impl Iterator<Item = Finding<'a>>) -> String {
    let mut reasons = Value::empty_map();
    for finding in findings {
        reasons.set_at(&[finding.policy(), &finding.rule.rule], finding.rule.message());
    }
    let subject = request.subject();
    let [kind, namespace, name] =
        [&["kind"] as &[&str], &["metadata", "namespace"], &["metadata", "name"]]
            .map(|path| subject.str_at(path));
    let reasons = yaml::to_string_unfolded(&reasons);
    format!(
        "\n\nresource {kind}/{namespace}/{name} was blocked due to the following policies \n\n{reasons}"
    )
}

fn mutating<'a>(request: &Request, findings: impl Iterator<Item = Finding<'a>> + Clone) -> Answer {
    let errors = findings.clone().filter(Finding::is_closed_error);
    let errors: Vec<String> =
        errors.map(|it| format!("Policy {}: {}", it.policy(), it.rule.cause)).collect();
    if errors.is_empty() {
        let warnings =
            findings.filter(|it| it.rule.outcome == Outcome::Warn).map(|it| it.rule.message());
        return Answer { warnings: warnings.collect(), ..Answer::default() };
    }
    let Request { namespace, name, object_kind, .. } = request;
    Answer::refuse(format!(
        "Resource: {namespace}/{name}, Kind: {}, Errors: [{}]",
        object_kind.kind,
        errors.join(" ")
    ))
}

/// An error refuses whatever the failure policy, unless it came of running out of time: then it
/// stands for the timeout to which the API server would have applied that policy. A registry's
/// outage counts as the same.
fn validating<'a>(findings: impl Iterator<Item = Finding<'a>>, out_of_time: bool) -> Answer {
    let (mut refusals, mut warnings) = (Vec::new(), Vec::new());
    for finding in findings {
        let (verb, counts) = match finding.rule.outcome {
            Outcome::Fail => ("failed", true),
            Outcome::Error => {
                ("error", !(out_of_time || finding.rule.is_outage()) || finding.is_closed_error())
            }
            Outcome::Pass | Outcome::Warn | Outcome::Skip => continue,
        };
        let message = || format!("Policy {} {verb}: {}", finding.policy(), finding.rule.cause);
        refusals.extend((finding.rule.actions.deny && counts).then(message));
        warnings.extend(finding.rule.actions.warn.then(message));
    }
    Answer {
        refusal: (!refusals.is_empty()).then(|| refusals.join("; ")),
        warnings,
        patch: Vec::new(),
    }
}
