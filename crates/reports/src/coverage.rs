//! Which results a scan recomputes, and which only admission or the background controller can find.

use kanon_api::admission::{NamedRuleWithOperations, OperationType};
use kanon_api::classic::{Operation, ResourceFilter};
use kanon_engine::cel_policy::CelPolicy;
use kanon_engine::classic::Rule;
use kanon_engine::scan::{self, rule_named, stage_of};
use kanon_engine::{ApiResource, GroupVersionKind, KindSelector, Policy, Stage};
use kanon_value::wildcard;

use crate::ReportSettings;

/// Events cannot own a report, and a report on a report would have no end.
pub fn can_have_report(kind: &GroupVersionKind) -> bool {
    match kind.group.as_str() {
        "" | "events.k8s.io" => kind.kind != "Event",
        group => !matches!(group, "wgpolicyk8s.io" | "openreports.io" | "reports.kyverno.io"),
    }
}

/// Whether `--enableReporting` lists the rules of `stage`.
pub fn is_enabled(settings: &ReportSettings, stage: Stage) -> bool {
    let name = match stage {
        Stage::Mutate => "mutate",
        Stage::VerifyImages => "imageVerify",
        Stage::Validate => "validate",
        Stage::Generate => "generate",
        Stage::MutateExisting => "mutateExisting",
        Stage::Delete => return false,
    };
    settings.enable_reporting.iter().any(|enabled| enabled == name)
}

/// Whether a scan, which presents an object as a CREATE, could get a result from the classic rule
/// named `rule`, or if that is `None`, from any part of the policy.
pub fn scan_reaches(policy: &Policy, rule: Option<&str>, resource: &ApiResource) -> bool {
    let stages = scan::stages(policy);
    if stages.is_empty() || policy.kind().is_namespaced() && !resource.namespaced {
        return false;
    }
    let Some(classic) = policy.as_rules() else {
        return policy
            .as_cel()
            .is_some_and(|cel| resource_rules(cel).any(|rule| selects_creation(rule, resource)));
    };
    let mut rules =
        classic.rules().iter().filter(|other| rule.is_none_or(|name| other.name() == name));
    rules.any(|rule| {
        stage_of(rule).is_some_and(|stage| stages.contains(&stage))
            && rule.kinds().any(|selector| selector.matches(&resource.kind, ""))
            && matches_creation(rule, &resource.kind)
    })
}

/// Whether admission or the background controller could report the rule's result on `resource`.
pub fn could_carry(
    settings: &ReportSettings,
    policy: &Policy,
    rule: &str,
    resource: &ApiResource,
) -> bool {
    let runs = |stage| {
        is_enabled(settings, stage)
            && (policy.traits().admission
                || matches!(stage, Stage::Generate | Stage::MutateExisting))
    };
    match policy.as_cel() {
        _ if policy.kind().is_native() => false,
        // Its results are on its targets, which may be of any kind.
        Some(cel) if cel.switches().has_targets => runs(Stage::MutateExisting),
        Some(cel) => {
            Stage::ALL.into_iter().any(|stage| policy.has_stage(stage) && runs(stage))
                && resource_rules(cel).any(|rule| {
                    rule.has_group(&resource.kind.group)
                        && rule.subresources_of(&resource.plural).next().is_some()
                })
        }
        None => rule_named(policy, rule).is_some_and(|rule| {
            let is_kind = |selector: &KindSelector| {
                wildcard::matches(&selector.group, &resource.kind.group)
                    && wildcard::matches(&selector.kind, &resource.kind.kind)
            };
            stage_of(rule).is_some_and(runs)
                && rule.kinds().any(is_kind)
                && policy.could_match(resource)
        }),
    }
}

fn matches_creation(rule: &Rule, kind: &GroupVersionKind) -> bool {
    let selects = |filter: &ResourceFilter| {
        let (operations, kinds) = (&filter.resources.operations, &filter.resources.kinds);
        (operations.is_empty() || operations.contains(&Operation::Create))
            && (kinds.is_empty()
                || kinds.iter().any(|name| KindSelector::parse(name).matches(kind, "")))
    };
    if rule.source().r#match.filters().all(|filter| filter.resources.operations.is_empty()) {
        return true;
    }
    let matched = &rule.with_own_kinds().r#match;
    if matched.any.is_empty() {
        matched.filters().all(selects)
    } else {
        matched.any.iter().any(selects)
    }
}

fn resource_rules(policy: &CelPolicy) -> impl Iterator<Item = &NamedRuleWithOperations> {
    policy.selections().flat_map(|selection| &selection.constraints.resource_rules)
}

fn selects_creation(rule: &NamedRuleWithOperations, resource: &ApiResource) -> bool {
    resource.is_listed_in(rule) && rule.has_operation(OperationType::Create)
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;
    use crate::fixtures::{classic, compiled, resource, validating};

    #[test]
    fn a_scan_reaches_only_validation_of_created_objects() {
        let mut policy = classic("p", &["Pod"]);
        let rule = |name: &str, resources| value!({"name": name, "match": {"any": [{"resources": resources}]}, "validate": {"deny": {}}});
        let mutation = value!({"name": "mutates", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
            "mutate": {"patchStrategicMerge": {"metadata": {"labels": {"a": "b"}}}}});
        let rules = vec![
            rule("always", value!({"kinds": ["Pod"]})),
            rule("updates", value!({"kinds": ["Pod"], "operations": ["UPDATE"]})),
            rule("status", value!({"kinds": ["Pod/status"]})),
            mutation,
        ];
        policy.set_at(&["spec", "rules"], rules);
        let reached = |policy: &kanon_value::Value| {
            let policy = compiled(policy);
            ["always", "updates", "status", "mutates"]
                .map(|rule| scan_reaches(&policy, Some(rule), &resource("Pod")))
        };
        assert_eq!(reached(&policy), [true, false, false, false]);
        policy.set_at(&["spec", "background"], false);
        assert_eq!(reached(&policy), [false; 4]);
    }

    #[test]
    fn a_scan_reaches_the_controllers_of_pods() {
        for policy in [classic("p", &["Pod"]), validating("p", "true")] {
            let policy = compiled(&policy);
            let reached = ["Pod", "Deployment", "ConfigMap"]
                .map(|kind| scan_reaches(&policy, None, &resource(kind)));
            assert_eq!(reached, [true, true, false]);
        }
    }
}
