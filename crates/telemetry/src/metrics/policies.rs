//! Metrics about policies and their results.

use std::time::Duration;

use kanon_api::classic::{FailureAction, Spec};
use kanon_engine::admission::placement::failure_actions;
use kanon_engine::{ObjectName, Origin, Policy, PolicyFamily, PolicyResult, Request, Stage};

use super::{Family, catalogue, flag, is_counted, operation_label};

/// Counts `results`. The engine reads no clock, so each is given an equal share of `elapsed`.
pub fn evaluation(request: &Request, results: &[PolicyResult], elapsed: Duration) {
    let count: usize = results.iter().map(|result| result.rules.len()).sum();
    if count == 0 || !is_counted(&request.namespace) {
        return;
    }
    let seconds = elapsed.as_secs_f64() / count as f64;
    let cause =
        if request.origin == Origin::Admission { "admission_request" } else { "background_scan" };
    let (kind, namespace) = (request.object_kind.kind.as_str(), request.namespace.as_str());
    let operation = operation_label(request.operation);
    let family = |result: &PolicyResult| result.policy.kind().family();
    for alike in results.chunk_by(|a, b| family(a) == family(b)) {
        let Some((counter, histogram)) = alike.first().map(family).and_then(result_metrics) else {
            continue;
        };
        let mut record = counter.timed_by(histogram);
        for PolicyResult { policy, stage, rules, .. } in alike {
            let [background, name, home, scope, mode] = policy_labels(policy);
            let (dry_run, stage) = (flag(request.dry_run), stage_label(*stage));
            for rule in rules {
                let (rule, result) = (rule.rule.as_str(), rule.outcome.as_str());
                #[rustfmt::skip]
                let labels: &[&str] = match policy.kind().has_rules() {
                    true => &[dry_run, background, name, home, scope, mode, kind, namespace, operation, cause, rule, result, stage],
                    false => &[cause, background, name, home, mode, kind, namespace, operation, result],
                };
                record(labels, seconds);
            }
        }
    }
}

/// The counter and the histogram of a family's results.
fn result_metrics(family: PolicyFamily) -> Option<(&'static Family, &'static Family)> {
    use PolicyFamily::*;
    use catalogue::*;

    Some(match family {
        Rules => (&RULE_RESULTS, &RULE_TIME),
        Validating => (&VALIDATING_RESULTS, &VALIDATING_TIME),
        Mutating => (&MUTATING_RESULTS, &MUTATING_TIME),
        Generating => (&GENERATING_RESULTS, &GENERATING_TIME),
        ImageValidating => (&IMAGE_RESULTS, &IMAGE_TIME),
        Cleanup | Deleting | NativeValidating | NativeMutating => return None,
    })
}

/// The background mode, name, namespace, type and validation mode. Each is empty where the kind has none.
fn policy_labels(policy: &Policy) -> [&str; 5] {
    use PolicyFamily::*;

    let name = policy.name().name.as_str();
    let home = policy.name().namespace.as_str();
    let background = flag(policy.traits().background);
    match policy.kind().family() {
        Rules if home.is_empty() => [background, name, "-", "cluster", rules_mode(policy)],
        Rules => [background, name, home, "namespaced", rules_mode(policy)],
        Generating => ["", name, home, "", ""],
        Mutating | NativeMutating | Cleanup | Deleting => [background, name, home, "", ""],
        Validating | ImageValidating | NativeValidating => {
            let denies = failure_actions(policy).deny;
            [background, name, home, "", if denies { "Deny" } else { "Audit" }]
        }
    }
}

fn rules_mode(policy: &Policy) -> &'static str {
    let enforces = |spec: &Spec| {
        let of_rules = spec.rules.iter().filter_map(|rule| rule.validate.as_ref()?.failure_action);
        of_rules.chain([spec.validation_failure_action]).any(|it| it == FailureAction::Enforce)
    };
    if policy.as_rules().is_some_and(|it| enforces(it.spec())) { "enforce" } else { "audit" }
}

fn stage_label(stage: Stage) -> &'static str {
    match stage {
        Stage::Validate => "validate",
        Stage::Mutate | Stage::MutateExisting => "mutate",
        Stage::Generate => "generate",
        Stage::VerifyImages => "imageVerify",
        Stage::Delete => "-",
    }
}

fn is_listed(policy: &Policy) -> bool {
    policy.kind().has_rules() && is_counted(&policy.name().namespace)
}

/// `change` is `created`, `updated` or `deleted`.
pub fn policy_changed(policy: &Policy, change: &'static str) {
    if is_listed(policy) {
        let [background, name, home, scope, mode] = policy_labels(policy);
        catalogue::POLICY_CHANGES.increment(&[background, name, home, scope, mode, change]);
    }
}

/// All the policies, each with whether it is ready.
pub fn policy_rules(policies: &[(&Policy, bool)]) {
    catalogue::RULES.replace(|set| {
        for (policy, ready) in policies.iter().filter(|(policy, _)| is_listed(policy)) {
            let [background, name, home, scope, mode] = policy_labels(policy);
            for rule in policy.as_rules().into_iter().flat_map(|rules| rules.rules()) {
                let stage = Stage::ALL
                    .into_iter()
                    .find(|stage| rule.has_stage(*stage))
                    .map_or("-", stage_label);
                set(&[background, name, home, scope, mode, rule.name(), stage, flag(*ready)], 1);
            }
        }
    });
}

/// All the stored policies that are not fully enforced, as a kind, a name and the reason.
pub fn policies_not_enforced(policies: &[(&str, &ObjectName, &'static str)]) {
    catalogue::NOT_ENFORCED.replace(|set| {
        for (kind, name, reason) in policies {
            set(&[kind, &name.name, &name.namespace, reason], 1);
        }
    });
}
