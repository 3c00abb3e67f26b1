//! Words a refusal and warnings as Kyverno does. What refuses has been decided by then.

use kanon_value::{Value, yaml};

use crate::{Cause, Outcome, Policy, PolicyFamily, PolicyResult, Request, RuleResult, Stage};

/// A refusal, and warnings.
type Messages = (Option<String>, Vec<String>);

#[derive(Clone, Copy)]
struct RuleOfPolicy<'a> {
    result: &'a PolicyResult,
    rule: &'a RuleResult,
}

impl RuleOfPolicy<'_> {
    fn policy(&self) -> &str {
        &self.result.policy.name().name
    }

    fn is_bad(&self) -> bool {
        !matches!(self.rule.outcome, Outcome::Pass | Outcome::Skip)
    }

    fn is_mutation(&self) -> bool {
        self.result.stage == Stage::Mutate
    }
}

fn findings(results: &[PolicyResult]) -> impl Iterator<Item = RuleOfPolicy<'_>> {
    results
        .iter()
        .flat_map(|result| result.rules.iter().map(move |rule| RuleOfPolicy { result, rule }))
}

pub fn of_webhook(family: PolicyFamily, request: &Request, results: &[PolicyResult]) -> Messages {
    match family {
        PolicyFamily::Rules => classic(request, results),
        PolicyFamily::Mutating => mutating(request, results),
        _ => validating(results),
    }
}

fn classic(request: &Request, results: &[PolicyResult]) -> Messages {
    match findings(results).find(|it| it.rule.refuses) {
        Some(first) if first.is_mutation() => (Some(failed_mutation(first.result)), Vec::new()),
        Some(_) => {
            let enforced = findings(results)
                .filter(|it| it.is_bad() && it.rule.actions.deny && !it.is_mutation());
            (Some(blocked(request, enforced)), Vec::new())
        }
        None => {
            let warnings = findings(results)
                .filter(is_classic_warning)
                .map(|it| format!("policy {}.{}: {}", it.policy(), it.rule.rule, it.rule.cause));
            (None, warnings.collect())
        }
    }
}

/// Whether `rule` is among the warnings of an answer that has any.
pub fn warns(result: &PolicyResult, rule: &RuleResult) -> bool {
    match result.policy.kind().family() {
        PolicyFamily::Rules => is_classic_warning(&RuleOfPolicy { result, rule }),
        PolicyFamily::Mutating => rule.outcome == Outcome::Warn,
        _ => rule.actions.warn && matches!(rule.outcome, Outcome::Fail | Outcome::Error),
    }
}

fn emits_warnings(policy: &Policy) -> bool {
    policy.as_rules().is_some_and(|rules| rules.spec().emit_warning)
}

fn is_classic_warning(finding: &RuleOfPolicy<'_>) -> bool {
    let RuleOfPolicy { result, rule } = finding;
    match &rule.cause {
        _ if finding.is_mutation() => {
            finding.is_bad() || rule.outcome == Outcome::Pass && emits_warnings(&result.policy)
        }
        Cause::Image(cause) => finding.is_bad() || cause.is_warning(),
        _ => finding.is_bad() && (rule.actions.deny || emits_warnings(&result.policy)),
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

fn blocked<'a>(request: &Request, findings: impl Iterator<Item = RuleOfPolicy<'a>>) -> String {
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

fn mutating(request: &Request, results: &[PolicyResult]) -> Messages {
    let errors: Vec<String> = findings(results)
        .filter(|it| it.rule.refuses)
        .map(|it| format!("Policy {}: {}", it.policy(), it.rule.cause))
        .collect();
    if errors.is_empty() {
        let warned = findings(results).filter(|it| warns(it.result, it.rule));
        return (None, warned.map(|it| it.rule.message()).collect());
    }
    let Request { namespace, name, object_kind, .. } = request;
    let kind = &object_kind.kind;
    let refusal =
        format!("Resource: {namespace}/{name}, Kind: {kind}, Errors: [{}]", errors.join(" "));
    (Some(refusal), Vec::new())
}

fn validating(results: &[PolicyResult]) -> Messages {
    let mut refusals = Vec::new();
    let mut warnings = Vec::new();
    for finding in findings(results) {
        let verb = match finding.rule.outcome {
            Outcome::Fail => "failed",
            Outcome::Error => "error",
            Outcome::Pass | Outcome::Warn | Outcome::Skip => continue,
        };
        let message = || format!("Policy {} {verb}: {}", finding.policy(), finding.rule.cause);
        refusals.extend(finding.rule.refuses.then(message));
        warnings.extend(warns(finding.result, finding.rule).then(message));
    }
    ((!refusals.is_empty()).then(|| refusals.join("; ")), warnings)
}

/// The API server runs these itself, and stops at the first that refuses.
pub fn of_native_policies(results: &[PolicyResult]) -> Messages {
    let message = |it: RuleOfPolicy<'_>| {
        format!("{} '{}': {}", it.result.policy.kind(), it.policy(), it.rule.cause)
    };
    let warned = findings(results).filter(|it| it.is_bad() && it.rule.actions.warn);
    (findings(results).find(|it| it.rule.refuses).map(message), warned.map(message).collect())
}

/// The names of the policies in a webhook's refusal, whether Kyverno or kanon worded it.
pub fn policies_refusing(refusal: &str) -> Vec<&str> {
    if let Some((_, reasons)) = refusal.split_once(" was blocked due to the following policies") {
        let keys = reasons.lines().filter_map(|line| line.strip_suffix(':'));
        return keys.filter(|key| !key.starts_with(' ')).map(|key| key.trim_matches('"')).collect();
    }
    if let Some(rest) = refusal.strip_prefix("mutation policy ") {
        return rest.split(' ').take(1).collect();
    }
    let starts = refusal.match_indices("Policy ").filter_map(|(at, _)| refusal.get(at..));
    starts.filter_map(cel_policy_named).collect()
}

/// The policy that a warning names. That of a MutatingPolicy names none.
pub fn policy_warning(warning: &str) -> Option<&str> {
    match warning.strip_prefix("policy ") {
        Some(rest) => Some(rest.split_once(": ")?.0.rsplit_once('.')?.0),
        None => cel_policy_named(warning),
    }
}

fn cel_policy_named(message: &str) -> Option<&str> {
    let (name, rest) = message.strip_prefix("Policy ")?.split_once(' ')?;
    let is_verdict = rest.starts_with("failed:") || rest.starts_with("error:");
    if is_verdict { Some(name) } else { name.strip_suffix(':') }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_wording_gives_its_policies() {
        let classic = "\n\nresource Pod/a/b was blocked due to the following policies \n\n\
            first:\n  r: 'validation error: see\n    below:'\n\"123\":\n  r: no\n";
        assert_eq!(policies_refusing(classic), ["first", "123"]);
        assert_eq!(policies_refusing("mutation policy p error: failed to apply policy p"), ["p"]);
        assert_eq!(
            policies_refusing("Policy a failed: Policy is this; Policy b error: x"),
            ["a", "b"]
        );
        assert_eq!(policies_refusing("Resource: a/b, Kind: Pod, Errors: [Policy m: x]"), ["m"]);
        assert_eq!(policy_warning("policy a.b.rule: x: y"), Some("a.b"));
        assert_eq!([policy_warning("Policy v failed: x"), policy_warning("x")], [Some("v"), None]);
    }
}
