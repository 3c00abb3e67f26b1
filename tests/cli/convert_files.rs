//! `kanon convert --output-dir`: files that can take the place of their sources.

use crate::convert::{TESTS_A_FIELD, exception};
use crate::sandbox::{ADD_TEAM, REQUIRE_TEAM, Sandbox, rule_policy};

const ACCOUNT: &str =
    "# Stays as it is.\nkind: ServiceAccount\napiVersion: v1\nmetadata: {name: 'a'}\n";

#[test]
fn a_file_keeps_its_comments_and_its_other_documents() {
    let commented = format!("# Asked for by the auditors.\n{REQUIRE_TEAM}")
        .replace("  - name: has-team", "  # Billing needs it.\n  - name: has-team")
        .replace("kinds: [Pod]", "kinds: [Pod] # and their controllers")
        .replace("team: '?*'", "team: '?*' # any team will do");
    let stuck = rule_policy("Pod", TESTS_A_FIELD);
    let sandbox = Sandbox::empty()
        .with("policies/labels/team.yaml", [&commented, ACCOUNT, &stuck].join("---\n"))
        .with("policies/exceptions.yaml", exception("has-team", "{resources: {names: [a]}}"));
    let run = sandbox.run("convert policies -d out --objects 0");
    assert_eq!(
        run.exits(1).complains("Converted 1 of 2 policies.").complains("Wrote 2 files.").stdout,
        ""
    );
    let text = sandbox.read("out/labels/team.yaml");
    assert!(text.starts_with("# Asked for by the auditors.\napiVersion: policies.kyverno.io/v1\nkind: ValidatingPolicy\n"), "{text}");
    for kept in [
        "# Billing needs it.\nspec:",
        "# and their controllers\n  matchConstraints:",
        "# any team will do\n  validations:",
        ACCOUNT,
        &stuck,
    ] {
        assert!(text.contains(kept), "{kept}\n{text}");
    }
    assert!(!sandbox.read("out/exceptions.yaml").contains("kyverno.io/v2"));
}

#[test]
fn an_exception_stays_for_a_policy_that_is_not_converted() {
    let both = exception("has-team", "{resources: {names: [a]}}")
        .replace("exceptions: [", "exceptions: [{policyName: other, ruleNames: [r]}, ");
    let sandbox = Sandbox::new(&format!("{REQUIRE_TEAM}---\n{both}"));
    sandbox.run("convert policy.yaml -d out --objects 0").exits(0);
    let text = sandbox.read("out/policy.yaml");
    assert!(text.contains(&both) && text.contains("name: let-in-require-team"), "{text}");
}

#[test]
fn a_file_is_replaced_only_with_force() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    sandbox.run("convert policy.yaml -d . --objects 0").exits(1).complains("policy.yaml exists");
    assert_eq!(sandbox.read("policy.yaml"), REQUIRE_TEAM);
    sandbox.run("convert policy.yaml -d . --objects 0 --force").exits(0);
    assert!(sandbox.read("policy.yaml").contains("ValidatingPolicy"));
}

#[test]
fn a_suite_goes_with_its_policies_and_still_fails_for_a_wrong_one() {
    let patched = "{apiVersion: v1, kind: Pod, metadata: {name: bad, labels: {team: platform}}, spec: {containers: [{name: a, image: a}]}}";
    let pods = "{apiVersion: v1, kind: Pod, metadata: {name: bad}, spec: {containers: [{name: a, image: a}]}}\n---\n\
        {apiVersion: v1, kind: Pod, metadata: {name: good, labels: {team: a, owner: b}}, spec: {containers: [{name: a, image: a}]}}";
    let results = "results:\n# No owner.\n- {policy: require-team, rule: has-team, resources: [bad], result: fail}\n\
        - {policy: require-team, rule: has-team, resources: [good], result: pass}\n\
        - {policy: add-team, rule: default-team, resources: [bad], result: pass, patchedResources: patched.yaml}\n\
        - {policy: add-team, rule: default-team, resources: [good], result: skip}\n";
    let sandbox = Sandbox::new(
        &[REQUIRE_TEAM.replace("team: '?*'", "owner: '?*'").as_str(), ADD_TEAM].join("---\n"),
    )
    .with("pods.yaml", pods)
    .with("patched.yaml", patched)
    .with_test(results);
    sandbox.run("test .").exits(0).prints("4 tests passed");
    for _ in 0..2 {
        sandbox.run("convert . -d .converted --objects 0").exits(0).complains("Wrote 4 files.");
    }
    sandbox.run("test .converted --strict").exits(0).prints("4 tests passed");
    let (suite, policy) =
        (sandbox.read(".converted/kyverno-test.yaml"), sandbox.read(".converted/policy.yaml"));
    assert!(
        suite.contains("# No owner.\n  - policy: require-team")
            && suite.contains("patchedResources: patched.yaml"),
        "{suite}"
    );
    let sandbox = sandbox.with(".converted/policy.yaml", policy.replace("'platform'", "'other'"));
    sandbox.run("test .converted").exits(1).prints("1 tests failed");
}

#[test]
fn a_result_that_rests_on_a_value_is_left_out_and_named() {
    let context =
        "context: [{name: count, apiCall: {urlPath: /api/v1/services, jmesPath: 'length(items)'}}]";
    let deny = "validate: {deny: {conditions: [{key: '{{ count }}', operator: Equals, value: 0}]}}";
    let values = "values: {policies: [{name: p, rules: [{name: r, values: {count: 0}}]}]}\n";
    let sandbox = Sandbox::new(&rule_policy("Pod", &format!("{context}, {deny}"))).with_test(
        &format!("{values}results: [{{policy: p, rule: r, resources: [bad], result: fail}}]"),
    );
    let run = sandbox.run("convert policy.yaml -t . -d out --objects 0");
    run.complains("leaves out this result for bad")
        .complains("none of its results is left")
        .complains("Wrote 1 file.");
}

#[test]
fn a_folder_is_converted_in_place_with_its_suite() {
    let suite = "{apiVersion: cli.kyverno.io/v1alpha1, kind: Test, metadata: {name: t}, policies: [app.yaml], \
        resources: [../../pods.yaml], results: [{policy: require-team, rule: has-team, resources: [bad], result: fail}]}";
    let sandbox = Sandbox::new("")
        .with("x/app.yaml", ACCOUNT)
        .with("x/kyverno/app.yaml", REQUIRE_TEAM)
        .with("x/kyverno/kyverno-test.yaml", suite);
    sandbox.run("convert x/kyverno/app.yaml x/app.yaml -d out --objects 0").exits(0);
    assert!(sandbox.read("out/kyverno/app.yaml").contains("ValidatingPolicy"));
    sandbox.run("convert x -d x --force --objects 0").exits(0).complains("Wrote 2 files.");
    assert_eq!(sandbox.read("x/app.yaml"), ACCOUNT);
    assert!(sandbox.read("x/kyverno/app.yaml").contains("ValidatingPolicy"));
    sandbox.run("test x").exits(0).prints("1 tests passed");
}

#[test]
fn nothing_outside_the_folder_is_changed_in_place() {
    let sandbox = Sandbox::new("").with("x/policy.yaml", REQUIRE_TEAM).with_test(
        "results: [{policy: require-team, rule: has-team, resources: [bad], result: fail}]",
    );
    let suite = sandbox.read("kyverno-test.yaml").replace("policy.yaml", "x/policy.yaml");
    let sandbox = sandbox.with("kyverno-test.yaml", suite);
    let run = sandbox.run("convert x -t kyverno-test.yaml -d x --force --objects 0");
    run.exits(1).complains("kyverno-test.yaml would change, and is not in x");
    assert_eq!(sandbox.read("x/policy.yaml"), REQUIRE_TEAM);
}
