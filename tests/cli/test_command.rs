use crate::sandbox::*;

const BOTH_RIGHT: &str = "results:\n- {policy: require-team, rule: has-team, kind: Pod, resources: [good], result: pass}\n\
    - {policy: require-team, rule: has-team, kind: Pod, resources: [default/bad], result: fail}";

#[test]
fn met_expectations_pass() {
    let run = Sandbox::new(REQUIRE_TEAM).with_test(BOTH_RIGHT).run("test .");
    run.exits(0).is_quiet().prints("Loading test suite ( kyverno-test.yaml ) ...\n");
    run.prints("│ 2  │ require-team │ has-team │ v1/Pod/default/bad  │ Pass   │ Ok     │\n");
    run.prints("\nTest Summary: 2 tests passed and 0 tests failed\n");
}

#[test]
fn an_unmet_expectation_fails() {
    let sandbox =
        Sandbox::new(REQUIRE_TEAM).with_test(&BOTH_RIGHT.replace("result: fail", "result: pass"));
    sandbox
        .run("test .")
        .exits(1)
        .prints("Want pass, got fail")
        .prints("1 tests passed and 1 tests failed");
    let run = sandbox.run("test . --fail-only");
    run.exits(1).prints("Test Summary: 1 out of 2 tests failed").prints("default/bad");
    assert!(!run.stdout.contains("default/good"));
}

#[test]
fn a_misspelt_rule_passes_with_a_warning_and_a_misspelt_policy_fails() {
    let run = Sandbox::new(REQUIRE_TEAM)
        .with_test(&BOTH_RIGHT.replacen("has-team", "has-taem", 1))
        .run("test .");
    run.exits(0).prints("Excluded").complains("rule \"has-taem\" never ran on v1/Pod/default/good");
    run.complains("kyverno-test.yaml:7:").complains("did you mean \"has-team\"?");
    let run = Sandbox::new(REQUIRE_TEAM)
        .with_test(&BOTH_RIGHT.replacen("require-team", "other", 1))
        .run("test .");
    run.exits(1).prints("Not found");
}

#[test]
fn a_rule_that_does_not_match_is_warned_of_unless_skip_is_expected() {
    let sandbox = Sandbox::new(&REQUIRE_TEAM.replace("[Pod]", "[Service]"));
    let sandbox =
        sandbox.with_test("results: [{policy: require-team, rule: has-team, result: fail}]");
    sandbox
        .run("test .")
        .exits(0)
        .complains("never ran on v1/Pod/default/good, v1/Pod/default/bad");
    sandbox
        .with_test("results: [{policy: require-team, rule: has-team, result: skip}]")
        .run("test .")
        .exits(0)
        .is_quiet();
}

#[test]
fn a_misspelt_resource_is_warned_of() {
    let run = Sandbox::new(REQUIRE_TEAM)
        .with_test(&BOTH_RIGHT.replace("[good]", "[good, goood]"))
        .run("test .");
    run.exits(0).complains("is called \"goood\"").complains("did you mean \"default/good\"?");
}

#[test]
fn a_patched_resource_is_compared() {
    let results = "results: [{policy: add-team, rule: default-team, resources: [bad], result: pass, patchedResources: want.yaml}]";
    let want = |team| {
        PODS.replace(
            "name: bad",
            &format!("name: bad\n  annotations: {{}}\n  labels: {{team: {team}}}"),
        )
    };
    let sandbox = Sandbox::new(ADD_TEAM).with_test(results).with("want.yaml", want("platform"));
    sandbox.run("test .").exits(0).is_quiet();
    let sandbox = sandbox.with("want.yaml", want("other"));
    sandbox
        .run("test . --detailed-results")
        .exits(1)
        .prints("Resource diff")
        .prints("-    team: other")
        .prints("+    team: platform");
    let sandbox = sandbox.with("want.yaml", PODS.replace("name: bad", "name: absent"));
    sandbox.run("test .").exits(0).complains("not checked for v1/Pod/default/bad");
    sandbox
        .with_test(&results.replace("}]", ", failOnMissingResources: true}]"))
        .run("test .")
        .exits(1)
        .prints("Resource error");
}

#[test]
fn a_clone_is_compared_with_the_generated_resource() {
    let secret = |namespace| {
        format!(
            "{{apiVersion: v1, kind: Secret, metadata: {{name: s, namespace: {namespace}}}, data: {{k: dg==}}}}"
        )
    };
    let run = Sandbox::new(&rule_policy("Pod", "generate: {apiVersion: v1, kind: Secret, name: s, namespace: b, clone: {namespace: a, name: s}}"))
        .with("source.yaml", secret("a"))
        .with("want.yaml", secret("b"))
        .with_test("results: [{policy: p, rule: r, resources: [good], result: pass, generatedResource: want.yaml, cloneSourceResource: source.yaml}]")
        .run("test . -o json");
    assert_eq!(run.exits(0).rows(), ["/s: Ok"]);
}

#[test]
fn a_result_may_have_its_own_operation() {
    let policy = rule_policy(
        "Pod",
        "validate: {deny: {conditions: {all: [{key: '{{request.operation}}', operator: Equals, value: DELETE}]}}}",
    );
    let results = "results: [{policy: p, rule: r, result: pass}, {policy: p, rule: r, result: fail, operation: DELETE}]";
    Sandbox::new(&policy)
        .with_test(results)
        .run("test .")
        .exits(0)
        .is_quiet()
        .prints("4 tests passed");
}

#[test]
fn the_selector_narrows_the_rows() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with_test(BOTH_RIGHT);
    assert_eq!(
        sandbox.run("test . -o json -t policy=require-*,resource=go*").rows(),
        ["v1/Pod/default/good: Ok"]
    );
    sandbox.run("test . -t rule=other").exits(0).prints("0 tests passed");
}

#[test]
fn an_old_test_file_runs_with_a_notice() {
    let old = "name: old\npolicies: [policy.yaml]\nresources: [pods.yaml]\nresults:\n\
        - {policy: require-team, rule: has-team, resource: good, kind: Pod, namespace: default, status: pass}";
    let service = "---\n{apiVersion: v1, kind: Service, metadata: {name: good}}";
    let sandbox = Sandbox::new(REQUIRE_TEAM)
        .with("kyverno-test.yaml", old)
        .with("pods.yaml", format!("{PODS}{service}"));
    assert_eq!(
        sandbox.run("test . -o json").exits(0).complains("deprecated schema").rows(),
        ["v1/Pod/default/good: Ok"]
    );
}

#[test]
fn no_test_file_is_an_error_only_on_request() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("other.yaml", test_file(BOTH_RIGHT));
    sandbox.run("test .").exits(0).prints("No test yamls available");
    sandbox.run("test . --require-tests").exits(1);
    sandbox.run("test . --require-tests -f other.yaml").exits(0).prints("2 tests passed");
    sandbox.run("test missing").exits(1).complains("cannot read missing");
}

#[test]
fn a_broken_suite_fails_the_run_and_the_others_still_run() {
    let run = Sandbox::new(REQUIRE_TEAM)
        .with_test(BOTH_RIGHT)
        .with(".a/kyverno-test.yaml", test_file(BOTH_RIGHT))
        .run("test .");
    run.exits(1)
        .prints("2 tests passed")
        .complains("cannot read .a/policy.yaml")
        .complains(".a/kyverno-test.yaml:4:");
}

#[test]
fn a_policy_that_a_cluster_would_refuse_is_skipped_with_a_warning() {
    let sandbox = Sandbox::new(&REQUIRE_TEAM.replace("'?*'", "'{{ request.userInfo.username }}'"))
        .with_test(BOTH_RIGHT);
    sandbox.run("test .").exits(0).prints("Invalid Policy").complains("spec.background");
    sandbox.apply("").exits(1).complains("spec.background");
}

#[test]
fn a_results_kind_tells_resources_of_one_name_apart() {
    let both = "{apiVersion: v1, kind: Pod, metadata: {name: a, labels: {team: x}}}\n---\n\
                {apiVersion: apps/v1, kind: Deployment, metadata: {name: a}}";
    let result = |kind, result| {
        format!(
            "- {{policy: require-team, rule: has-team, kind: {kind}, resources: [a], result: {result}}}\n"
        )
    };
    let results = format!("results:\n{}{}", result("Pod", "pass"), result("Deployment", "fail"));
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("pods.yaml", both).with_test(&results);
    assert_eq!(sandbox.run("test . -o json").exits(0).rows().len(), 2);
}

#[test]
fn each_element_gets_its_own_foreach_value() {
    let rule = "validate: {foreach: [{list: '[`1`, `2`]', context: [{name: user, apiCall: {urlPath: /a}}], \
                deny: {conditions: [{key: '{{ user }}', operator: Equals, value: root}]}}]}";
    let suite = "values: {policies: [{name: p, rules: [{name: r, foreachValues: {user: [app, root]}}]}]}\n\
                 results: [{policy: p, rule: r, resources: [good], result: fail}]";
    Sandbox::new(&crate::sandbox::rule_policy("Pod", rule))
        .with_test(suite)
        .run("test . --strict")
        .exits(0);
}

#[test]
fn coverage_counts_a_policy_that_no_suite_names() {
    let results =
        "results: [{policy: require-team, rule: has-team, resources: [good], result: pass}]";
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("other/add.yaml", crate::sandbox::ADD_TEAM);
    sandbox.with_test(results).run("test . --coverage").exits(0).prints("default-team");
}

#[test]
fn a_run_with_no_row_and_a_kind_that_nothing_has_are_not_silent() {
    Sandbox::new(REQUIRE_TEAM)
        .with_test("results: []")
        .run("test .")
        .complains("nothing was checked");
    let results = "results: [{policy: require-team, rule: has-team, kind: Job, resources: [good], result: pass}]";
    Sandbox::new(REQUIRE_TEAM)
        .with_test(results)
        .run("test .")
        .exits(0)
        .complains("is a Pod, not a Job");
}
