//! `kanon convert`.

use std::collections::BTreeSet;

use kanon_value::{Value, json, yaml};

use crate::sandbox::{ONE_PASS_ONE_FAIL, REQUIRE_TEAM, Run, Sandbox, rule_policy};

const RULES: &str = include_str!("fixtures/convert/rules.yaml");
const RESOURCES: &str = include_str!("fixtures/convert/resources.yaml");

pub const TESTS_A_FIELD: &str =
    "mutate: {patchesJson6902: '[{op: test, path: /kind, value: Pod}]'}";

pub fn policies(run: &Run) -> Vec<Value> {
    json::parse(run.stdout.as_bytes()).unwrap().list_at(&["policies"]).to_vec()
}

pub fn classic_result(verdict: &Value) -> &str {
    verdict.str_at(&["classic", "result"])
}

pub fn exception(rules: &str, filter: &str) -> String {
    format!(
        "apiVersion: kyverno.io/v2\nkind: PolicyException\nmetadata: {{name: let-in, namespace: default}}\nspec:\n  \
         exceptions: [{{policyName: require-team, ruleNames: [{rules}]}}]\n  match: {{any: [{filter}]}}\n"
    )
}

#[test]
fn what_is_printed_can_be_applied() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    let run = sandbox.run("convert policy.yaml -r pods.yaml");
    run.exits(0).complains("Converted 1 of 1 policy. Compared 2 verdicts: 0 different.");
    run.prints("kind: ValidatingPolicy").prints("object.metadata.labels.team != ''");
    let sandbox = sandbox.with("policy.yaml", &run.stdout);
    sandbox.apply("").exits(1).prints(ONE_PASS_ONE_FAIL).prints("A team label is required");
}

#[test]
fn every_kind_of_check_keeps_its_verdicts_under_every_operation() {
    let results = ["CREATE", "UPDATE", "DELETE"].map(|operation| {
        format!("- {{policy: many, rule: loop, resources: [careful], result: pass, operation: {operation}}}\n")
    });
    let sandbox = Sandbox::new(RULES)
        .with("pods.yaml", RESOURCES)
        .with_test(&format!("results:\n{}", results.concat()));
    let run = sandbox.run("convert policy.yaml --test . --objects 0 -o json");
    let policy = &policies(&run)[0];
    assert_eq!(policy.list_at(&["obstacles"]), []);
    let verdicts = policy.list_at(&["verdicts"]);
    let is_different = |it: &&Value| classic_result(it) != it.str_at(&["converted", "result"]);
    assert_eq!(verdicts.iter().filter(is_different).collect::<Vec<_>>(), Vec::<&Value>::new());
    for rule in yaml::parse(RULES).unwrap().list_at(&["spec", "rules"]) {
        let name = rule.str_at(&["name"]);
        let seen: BTreeSet<_> =
            verdicts.iter().filter(|it| it.str_at(&["rule"]) == name).map(classic_result).collect();
        assert!(seen.contains("pass") && seen.contains("fail"), "{name}: {seen:?}");
    }
    assert!(verdicts.iter().any(|it| it.str_at(&["operation"]) == "DELETE"));
}

#[test]
fn an_error_is_not_hidden_by_a_later_condition() {
    let no_volumes =
        "{key: '{{ length(request.object.spec.volumes) }}', operator: Equals, value: 0}";
    let no_tier = "{key: '{{ request.object.metadata.labels.tier }}', operator: Equals, value: a}";
    let from_context = "{key: '{{ count }}', operator: Equals, value: 0}";
    let never = "{key: '{{ request.object.kind }}', operator: Equals, value: Other}";
    let context =
        "context: [{name: count, variable: {jmesPath: 'length(request.object.spec.volumes)'}}]";
    let nothing_to_check = "validate: {foreach: [{list: request.object.spec.volumes, deny: {}}]}";
    for failing in [no_volumes, no_tier, from_context] {
        for body in [
            format!("preconditions: [{failing}], {nothing_to_check}"),
            format!("preconditions: [{failing}, {never}], validate: {{deny: {{}}}}"),
            format!(
                "preconditions: {{any: [{never}], all: [{failing}]}}, validate: {{deny: {{}}}}"
            ),
            format!("validate: {{deny: {{conditions: [{failing}, {never}]}}}}"),
            format!(
                "validate: {{deny: {{conditions: {{any: [{no_tier}], all: [{failing}, {never}]}}}}}}"
            ),
        ] {
            let sandbox = Sandbox::new(&rule_policy("Pod", &format!("{context}, {body}")));
            let policies = policies(
                sandbox.run("convert policy.yaml -r pods.yaml --objects 0 -o json").exits(0),
            );
            let results: Vec<_> =
                policies[0].list_at(&["verdicts"]).iter().map(classic_result).collect();
            assert_eq!(results, ["error"; 2], "{body}");
        }
    }
}

#[test]
fn an_exception_covers_the_same_resources() {
    for (rules, skipped) in [("has-team", 1), ("'*has-team'", 2)] {
        let filter = "{resources: {kinds: [Pod, CronJob], names: [sys*, nightly]}}";
        let sandbox = Sandbox::new(REQUIRE_TEAM)
            .with("pods.yaml", RESOURCES)
            .with("exception.yaml", exception(rules, filter));
        let run = sandbox.run("convert policy.yaml exception.yaml -r pods.yaml -o json");
        let policy = &policies(run.exits(0))[0];
        let is_skipped = |it: &&Value| it.str_at(&["converted", "result"]) == "skip";
        assert_eq!(policy.list_at(&["verdicts"]).iter().filter(is_skipped).count(), skipped);
        let written = &policy.list_at(&["documents"])[1];
        assert_eq!(written.str_at(&["apiVersion"]), "policies.kyverno.io/v1");
        assert_eq!(written.list_at(&["spec", "policyRefs"])[0].str_at(&["name"]), "require-team");
    }
}

#[test]
fn an_exception_stays_with_the_namespace_of_its_policy() {
    let policy = |namespace| {
        REQUIRE_TEAM
            .replace("ClusterPolicy", "Policy")
            .replace("require-team", &format!("require-team\n  namespace: {namespace}"))
    };
    let pod = |namespace| {
        format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: web, namespace: {namespace}}}, spec: {{}}}}\n"
        )
    };
    let exception = exception("has-team", "{resources: {kinds: [Pod]}}")
        .replace("require-team", "a/require-team");
    let sandbox = Sandbox::new(&[policy("a"), policy("b"), exception].join("---\n"))
        .with("pods.yaml", ["a", "b"].map(pod).join("---\n"));
    let converted = sandbox.run("convert policy.yaml").exits(0).stdout.clone();
    sandbox
        .with("policy.yaml", converted)
        .apply("--exceptions-within-policies")
        .prints("b/Pod/web failed")
        .prints("fail: 1, warn: 0, error: 0, skip: 1");
}

#[test]
fn a_policy_is_not_converted_without_its_exception() {
    let filter = "{resources: {kinds: [Pod]}, clusterRoles: [admin]}";
    let sandbox = Sandbox::new(REQUIRE_TEAM)
        .with("exception.yaml", exception("has-team", filter) + "  background: false\n");
    let run = sandbox.run("convert policy.yaml exception.yaml");
    run.exits(1).complains("cannot read a user's roles").complains("exception.yaml:6:");
    assert_eq!(run.stdout, "");
}

#[test]
fn an_obstacle_is_named_with_its_line_and_other_policies_are_converted() {
    let sandbox =
        Sandbox::new(REQUIRE_TEAM).with("mutate.yaml", rule_policy("Pod", TESTS_A_FIELD)).with(
            "broken.yaml",
            REQUIRE_TEAM.replace("require-team", "broken").replace("pattern", "patern"),
        );
    let run = sandbox.run("convert policy.yaml mutate.yaml broken.yaml");
    run.exits(1)
        .complains("cannot convert p:")
        .complains("mutate.yaml:8:")
        .complains("cannot convert broken");
    assert_eq!(run.complains("Converted 1 of 3 policies").documents().len(), 1);
    let run = sandbox.run("convert mutate.yaml -o json");
    let obstacle = policies(run.exits(1))[0].list_at(&["obstacles"])[0].clone();
    assert_eq!(
        (obstacle.str_at(&["file"]), obstacle.at(&["line"])),
        ("mutate.yaml", &Value::Int(8))
    );
}

#[test]
fn no_converted_policy_replaces_another() {
    let second_rule =
        "  - {name: s, match: {any: [{resources: {kinds: [Pod]}}]}, validate: {deny: {}}}\n";
    let sandbox = Sandbox::new(&(rule_policy("Pod", "validate: {deny: {}}") + second_rule))
        .with("other.yaml", REQUIRE_TEAM.replace("require-team", "p-s"));
    let run = sandbox.run("convert policy.yaml other.yaml");
    run.exits(1).complains("the conversion of p also has a ValidatingPolicy p-s");
    assert_eq!(run.complains("other.yaml:4:").documents().len(), 2);
}

#[test]
fn a_difference_is_reported() {
    let sandbox = Sandbox::new(&REQUIRE_TEAM.replace("Audit", "Enforce")).with_test(
        "results: [{policy: require-team, rule: has-team, resources: [bad], result: skip, operation: UPDATE}]",
    );
    let run = sandbox.run("convert policy.yaml --test kyverno-test.yaml");
    run.exits(1).complains("differ on UPDATE of Pod/default/bad").complains("converted: fail");
    run.complains("already violate it");
}

#[test]
fn a_custom_kind_gets_a_rule_of_its_own() {
    let crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: mice.example.com}\n\
        spec: {group: example.com, scope: Namespaced, names: {kind: Mouse, plural: mice}, versions: [{name: v1}]}\n";
    let policy = rule_policy("Mouse", "validate: {pattern: {spec: {size: small}}}");
    let sandbox = Sandbox::new(&policy).with("crd.yaml", crd);
    let run = sandbox.run("convert policy.yaml -r pods.yaml");
    run.exits(0)
        .prints("resources: [mouses]")
        .complains("give the CRD")
        .complains("nothing was compared");
    sandbox.run("convert policy.yaml --crd-paths crd.yaml").exits(0).prints("resources: [mice]");
    let sandbox = Sandbox::new(&policy.replace("Mouse", "'Mo*'"));
    sandbox.run("convert policy.yaml").exits(1).complains("cannot express the wildcard");
}

#[test]
fn debug_containers_stay_covered() {
    let body = "validate: {pattern: {spec: {X(ephemeralContainers): 'null'}}}";
    let run = Sandbox::new(&rule_policy("Pod", body)).run("convert policy.yaml");
    run.exits(0).prints("name: p-ephemeral").prints("[pods/ephemeralcontainers]");
}

#[test]
fn a_pattern_that_nests_too_deeply_is_refused() {
    let body = format!("validate: {{pattern: {}x{}}}", "{a: ".repeat(60), "}".repeat(60));
    let run = Sandbox::new(&rule_policy("Pod", &body)).run("convert policy.yaml");
    run.exits(1).complains("nests too deeply");
}

#[test]
fn a_difference_on_an_object_that_it_made_is_a_warning() {
    let deny =
        "{key: '{{ request.object.spec.rules[].host }}', operator: AnyIn, value: [a.example.com]}";
    let policy = rule_policy("Ingress", &format!("validate: {{deny: {{conditions: [{deny}]}}}}"));
    let ingress = "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: i}, spec: {rules: [{host: b.example.com}]}}";
    let sandbox = Sandbox::new(&policy).with("i.yaml", ingress);
    sandbox.run("convert policy.yaml -r i.yaml --objects 0").exits(0).complains("0 different.\n");
    let run = sandbox.run("convert policy.yaml -r i.yaml");
    run.exits(0).complains("warning[newly-admitted]").complains("Found 1 difference in");
    run.complains(" kind: Ingress\n");
    let sandbox = sandbox.with("new.yaml", &run.stdout);
    sandbox.run("probe new.yaml --against policy.yaml -r i.yaml").exits(1).prints("newly-admitted");
}

#[test]
fn a_warning_that_policies_share_is_shown_once() {
    let enforced = REQUIRE_TEAM.replace("Audit", "Enforce");
    let both = [enforced.replace("require-team", "second"), enforced].join("---\n");
    let run = Sandbox::new(&both).run("convert policy.yaml --objects 0");
    run.exits(0).complains("note: also in require-team, at spec.rules[0]");
    assert_eq!(run.stderr.matches("resources that already violate it").count(), 1);
}
