//! Whether the exceptions that applied to a request made a difference.

use crate::{
    Cause, Environment, Evaluation, ExceptionScope, Outcome, PolicyResult, PolicySet, Request,
    RuleResult, Settings, classic,
};

/// Sets [`RuleResult::needs_exceptions`], by running each policy that had one again without any.
/// Exceptions that apply together are judged together, since removing all of them is not safe.
pub fn assess_exceptions(
    result: &mut PolicyResult,
    set: &PolicySet,
    request: &Request,
    environment: &dyn Environment,
    settings: &Settings,
) {
    if !result.has_exceptions() {
        return;
    }
    let settings = Settings { exceptions: ExceptionScope::Disabled, ..settings.clone() };
    let without = Evaluation::new(set, request, environment, &settings)
        .run_policy(result.stage, &result.policy);
    // A CEL policy is one rule, whatever its result is named.
    let is_classic = result.policy.kind().has_rules();
    for rule in result.rules.iter_mut().filter(|rule| rule.has_exceptions()) {
        let mut same = without.rules.iter().filter(|it| !is_classic || it.rule == rule.rule);
        let changes = |it: &RuleResult| it.outcome == Outcome::Pass && without.patched.is_some();
        rule.needs_exceptions = Some(same.any(|it| objects(it) || changes(it)));
    }
}

fn objects(rule: &RuleResult) -> bool {
    matches!(rule.outcome, Outcome::Fail | Outcome::Warn | Outcome::Error)
        || matches!(rule.cause, Cause::Classic(classic::Cause::ExistingViolation))
        || !rule.effects.is_empty()
}

#[cfg(test)]
mod tests {
    use kanon_value::{Value, value};

    use super::*;
    use crate::scan::ScanOptions;
    use crate::{Isolated, Origin, compile, scan};

    /// What a scan says of a Pod with this image: whether it needs the exception, if that applied.
    fn needs(documents: &[Value], image: &str) -> Option<bool> {
        let set = documents.iter().map(|it| compile(it).unwrap().unwrap()).collect();
        let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "n"},
            "spec": {"hostPID": image == "bad", "containers": [{"name": "a", "image": image}]}});
        let request = Request::create(Origin::Scan, pod, "pods");
        let options = ScanOptions { assesses_exceptions: true, ..ScanOptions::default() };
        scan(&set, &request, &Isolated::default(), &Settings::default(), options)[0].rules[0]
            .needs_exceptions
    }

    #[test]
    fn a_classic_exception_is_needed_only_by_what_would_fail() {
        let pods = value!({"any": [{"resources": {"kinds": ["Pod"]}}]});
        let pattern = value!({"pattern": {"spec": {"containers": [{"image": "good"}]}}});
        let controls = value!([{"controlName": "Host Namespaces"}]);
        let standard = value!({"podSecurity": {"level": "baseline"}});
        for (validate, controls) in [(pattern, Value::Null), (standard, controls)] {
            let documents = [
                value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"},
                    "spec": {"rules": [{"name": "r", "match": pods, "validate": validate}]}}),
                value!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e", "namespace": "n"},
                    "spec": {"exceptions": [{"policyName": "p", "ruleNames": ["r"]}], "match": pods, "podSecurity": controls}}),
            ];
            assert_eq!(["bad", "good"].map(|it| needs(&documents, it)), [Some(true), Some(false)]);
            assert_eq!(needs(&documents[..1], "bad"), None);
        }
    }

    #[test]
    fn a_cel_exception_is_judged_also_if_it_only_allows_images() {
        let rules = value!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}]);
        let check = "object.spec.containers.all(c, c.image == 'good' || c.image in exceptions.allowedImages)";
        for images in [value!([]), value!(["bad"])] {
            let documents = [
                value!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"},
                    "spec": {"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": check}]}}),
                value!({"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "metadata": {"name": "e", "namespace": "n"},
                    "spec": {"policyRefs": [{"name": "p", "kind": "ValidatingPolicy"}], "images": images}}),
            ];
            assert_eq!(["bad", "good"].map(|it| needs(&documents, it)), [Some(true), Some(false)]);
        }
    }
}
