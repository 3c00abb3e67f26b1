//! `kanon test --strict` and `--coverage`.

use kanon_value::value;

use crate::sandbox::*;

fn expecting(policy: &str, results: &str) -> Sandbox {
    Sandbox::new(policy).with_test(&format!("results: [{results}]"))
}

#[test]
fn strict_fails_what_checked_nothing() {
    let misspelt_rule = "{policy: require-team, rule: has-tean, resources: [bad], result: fail}";
    let misspelt_resource =
        "{policy: require-team, rule: has-team, resources: [bad, gone], result: fail}";
    for (results, reason) in [(misspelt_rule, "Never ran"), (misspelt_resource, "Not checked")] {
        let sandbox = expecting(REQUIRE_TEAM, results);
        sandbox.run("test .").exits(0).complains("warning");
        sandbox.run("test . --strict").exits(1).prints(reason);
    }
}

#[test]
fn strict_accepts_a_skip_that_says_a_rule_does_not_match() {
    let results = "{policy: require-team, rule: has-team, resources: [bad], result: skip}";
    expecting(&REQUIRE_TEAM.replace("[Pod]", "[Service]"), results).run("test . --strict").exits(0);
}

#[test]
fn coverage_counts_only_what_a_test_expected() {
    let passing = "{policy: require-team, rule: has-team, resources: [good], result: pass}";
    let sandbox = expecting(REQUIRE_TEAM, passing);
    sandbox
        .run("test . --coverage")
        .exits(0)
        .prints("0 of 1 rule fully tested")
        .prints("│ has-team │ fail ");
    let failing =
        "results: [{policy: require-team, rule: has-team, resources: [bad], result: fail}]";
    let other = test_file(failing).replace("[po", "[../po");
    sandbox
        .with("more/kyverno-test.yaml", other)
        .run("test . --coverage")
        .prints("1 of 1 rule fully tested");
}

#[test]
fn each_cel_validation_is_covered_on_its_own() {
    let policy = cel_policy("true") + "  - expression: has(object.metadata.labels)\n";
    let sandbox = expecting(&policy, "{policy: v, resources: [bad], result: fail}");
    let printed = sandbox.run("test . --coverage -o json").exits(0).documents().remove(0);
    let seen = printed.list_at(&["coverage"]).iter();
    let seen: Vec<_> =
        seen.map(|it| value!([it.at(&["rule"]), it.at(&["passed"]), it.at(&["failed"])])).collect();
    assert_eq!(
        seen,
        [value!(["validations[0]", true, false]), value!(["validations[1]", false, true])]
    );
}
