//! The stories under `examples/scenarios`.

use kanon_value::yaml;

use super::{expect, now, read};
use crate::lint::admission_warnings;

fn example(name: &str) -> String {
    read(&format!("examples/scenarios/{name}.yaml"))
}

#[test]
fn an_exception_needs_conditions_and_a_future_expiry() {
    let policy = example("audit-then-enforce/policy");
    let mut exception = yaml::parse(&example("audit-then-enforce/exception")).unwrap();
    exception.set_at(&["spec", "expiresAt"], "2027-01-31T00:00:00Z");
    expect(&format!("{policy}---\n{exception}"), &[]);
    assert_eq!(admission_warnings(&exception, now()), [""; 0]);
    exception.set_at(&["spec", "expiresAt"], "2026-12-31T00:00:00Z");
    expect(&format!("{policy}---\n{exception}"), &["K306 expired at 2026-12-31"]);
    exception.remove_at(&["spec", "expiresAt"]);
    exception.remove_at(&["spec", "matchConditions"]);
    expect(&format!("{policy}---\n{exception}"), &["K304", "K305"]);
}

#[test]
fn a_scan_that_asks_for_the_user_is_shown_the_split() {
    let found = expect(&example("empty-scan/policy"), &["K005 preconditions.all[1].key"]);
    let split = found[0].replacement.as_deref().unwrap();
    assert_eq!(
        yaml::parse_all(split).unwrap(),
        yaml::parse_all(&example("empty-scan/split")).unwrap()
    );
    expect(split, &[]);
}

#[test]
fn every_reason_for_an_empty_scan_is_found_at_once() {
    let users = "      background: true\n      exclude:\n        any:\n          \
        - {subjects: [{kind: User, name: ci}], roles: ['ci:deployer'], clusterRoles: [admin]}\n      match:";
    let policy =
        example("empty-scan/policy").replace("CREATE, ", "").replace("      match:", users);
    let wanted = [
        "K002 as `spec.background`",
        "K005 `clusterRoles` needs a user",
        "K005 `roles` needs a user",
        "K005 `subjects` needs a user",
        "K005 this variable needs a user",
        "K103 UPDATE only",
    ];
    let found = expect(&policy, &wanted);
    let halves = yaml::parse_all(found[1].replacement.as_deref().unwrap()).unwrap();
    let excludes =
        |half: usize| halves[half].list_at(&["spec", "rules"])[0].get("exclude").is_some();
    assert!(excludes(0) && !excludes(1));
}

#[test]
fn an_exception_for_pods_misses_the_deployment() {
    let with = |exception: &str| format!("{}---\n{exception}", example("missed-exception/policy"));
    let names = "K302 add autogen-check-base-image and autogen-cronjob-check-base-image";
    expect(
        &with(&example("missed-exception/exception")),
        &[names, "K302 add the controller's kind"],
    );
    let fixed = example("missed-exception/exception-fixed");
    expect(&with(&fixed), &[]);
    expect(
        &with(&fixed.replace("Deployment]", "Deployment, CronJob]")),
        &["K302 add autogen-cronjob-check"],
    );
    expect(&with(&fixed.replace("autogen-check-base-image", "'*'")), &["K303"]);
}

#[test]
fn optional_anchors_demand_nothing() {
    expect(
        &example("four-rule-types/optional-anchors"),
        &["K205 does not set `runAsNonRoot` passes"],
    );
    for sound in ["mutate", "validate", "failure-policy"] {
        expect(&example(&format!("four-rule-types/{sound}")), &[]);
    }
}

#[test]
fn a_policy_without_a_spec_asks_for_no_user() {
    let findings =
        super::lint("{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p}}");
    assert!(!findings.is_empty() && findings.iter().all(|it| it.lint.code == "K001"));
}
