use crate::sandbox::*;

const EXCEPTION: &str = "\
apiVersion: kyverno.io/v2
kind: PolicyException
metadata: {name: legacy}
spec:
  exceptions: [{policyName: require-team, ruleNames: [has-team]}]
  match: {any: [{resources: {kinds: [Pod], names: [bad]}}]}
";

#[test]
fn a_failure_is_printed_as_kyverno_prints_it() {
    let run = Sandbox::new(REQUIRE_TEAM).apply("");
    let expected = "\nApplying 3 policy rule(s) to 2 resource(s)...\n\
        policy require-team -> resource default/Pod/bad failed:\n\
        1 - has-team validation error: A team label is required. rule has-team failed at path /metadata/labels/\n\n";
    assert_eq!(run.exits(1).is_quiet().stdout, format!("{expected}{ONE_PASS_ONE_FAIL}"));
}

#[test]
fn audit_failures_can_be_warnings_with_an_exit_code_of_their_own() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    sandbox
        .apply("--audit-warn")
        .exits(0)
        .prints("failed as audit warning:")
        .prints("fail: 0, warn: 1");
    sandbox.apply("--audit-warn --warn-exit-code 3").exits(3);
    Sandbox::new(&REQUIRE_TEAM.replace("Audit", "Enforce"))
        .apply("--audit-warn --warn-exit-code 3")
        .exits(1);
}

#[test]
fn passing_nothing_can_be_a_warning() {
    let sandbox = Sandbox::new(&REQUIRE_TEAM.replace("[Pod]", "[Service]"));
    sandbox.apply("--warn-exit-code 4").exits(0);
    sandbox.apply("--warn-exit-code 4 --warn-no-pass").exits(4);
}

#[test]
fn validation_sees_mutations_whatever_the_order_of_the_policies() {
    let run = Sandbox::new(&format!("{REQUIRE_TEAM}---\n{ADD_TEAM}")).apply("");
    run.exits(0)
        .prints("policy add-team applied to default/Pod/bad:\n")
        .prints("    team: platform\n");
}

#[test]
fn the_pipe_gets_each_resource_once_and_nothing_else() {
    let second = ADD_TEAM.replace("add-team", "add-tier").replace("+(team)", "tier");
    let sandbox = Sandbox::new(&format!("{ADD_TEAM}---\n{second}"));
    let run = Run::of(sandbox.command("apply policy.yaml -r - --stdin").write_stdin(PODS));
    let labels: Vec<String> =
        run.documents().iter().map(|pod| pod.at(&["metadata", "labels"]).to_string()).collect();
    assert_eq!(
        labels,
        [r#"{"team":"payments","tier":"platform"}"#, r#"{"team":"platform","tier":"platform"}"#]
    );
    run.exits(0).complains("pass: 3, fail: 0");
}

#[test]
fn output_goes_to_a_file_or_stays_inside_a_folder() {
    let sandbox =
        Sandbox::new(ADD_TEAM).with("pods.yaml", PODS.replace("name: good", "name: ../up"));
    for _ in 0..2 {
        sandbox.apply("-o out/all.yaml").exits(0);
        sandbox.apply("-o each").exits(0);
    }
    assert_eq!(sandbox.read("out/all.yaml").matches("kind: Pod").count(), 2);
    assert_eq!(sandbox.read("each/bad-mutated.yaml").matches("team: platform").count(), 1);
    assert!(sandbox.read("each/.._up-mutated.yaml").contains("team: payments"));
}

#[test]
fn documents_stand_alone_once_the_resources_go_to_a_file() {
    let policies =
        format!("{ADD_TEAM}---\n{}", REQUIRE_TEAM.replace("team: '?*'", "team: payments"));
    for (flag, kind) in [("-p", "ClusterReport"), ("--generate-exceptions", "PolicyException")] {
        let documents = Sandbox::new(&policies).apply(&format!("-o all.yaml {flag}")).documents();
        assert_eq!(documents.iter().map(|it| it.str_at(&["kind"])).collect::<Vec<_>>(), [kind]);
    }
}

#[test]
fn a_bad_input_leaves_the_output_file_alone() {
    let sandbox = Sandbox::new(ADD_TEAM)
        .with("pods.yaml", format!("{PODS}---\na: ["))
        .with("out.yaml", "kept");
    sandbox.apply("-o out.yaml").exits(1);
    assert_eq!(sandbox.read("out.yaml"), "kept");
}

#[test]
fn exceptions_count_from_where_the_flags_say() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("exception.yaml", EXCEPTION);
    for flags in [
        "-e exception.yaml",
        "exception.yaml --exceptions-within-policies",
        "-r exception.yaml --exceptions-with-resources",
    ] {
        sandbox.apply(flags).exits(0).prints("with 1 exception(s)").prints("skip: 1");
    }
    sandbox.apply("exception.yaml").exits(1).complains("--exceptions-within-policies");
    sandbox.apply("-e pods.yaml").exits(1).complains("expected a PolicyException");
}

#[test]
fn generated_exceptions_exempt_the_failures() {
    for policy in [REQUIRE_TEAM.to_owned(), cel_policy("has(object.metadata.labels)")] {
        let sandbox = Sandbox::new(&policy);
        let generated = sandbox.apply("--generate-exceptions --generated-exception-ttl 90m");
        generated.exits(1).prints("cleanup.kyverno.io/ttl: 1h30m0s");
        sandbox
            .with("exception.yaml", generated.stdout)
            .apply("-e exception.yaml")
            .exits(0)
            .prints("pass: 1, fail: 0");
    }
}

#[test]
fn policy_folders_are_searched_and_resource_folders_on_request() {
    let sandbox = Sandbox::new("")
        .with("policies/a/team.yml", REQUIRE_TEAM)
        .with("policies/.tests/broken.yaml", "a: [")
        .with("policies/kustomization.yaml", "resources: [a]")
        .with("manifests/nested/pods.yaml", PODS);
    sandbox.run("apply policies -r manifests").exits(0).complains("add --recursive");
    sandbox.run("apply policies -r manifests -R").exits(1).prints(ONE_PASS_ONE_FAIL).is_quiet();
}

#[test]
fn many_resources_come_out_in_their_order() {
    let pod =
        |number| format!("---\n{{apiVersion: v1, kind: Pod, metadata: {{name: p{number}}}}}\n");
    let run = Sandbox::new(REQUIRE_TEAM)
        .with("pods.yaml", (0..1000).map(pod).collect::<String>())
        .apply("");
    let failed = run
        .stdout
        .lines()
        .filter_map(|line| line.split_once("/Pod/p")?.1.strip_suffix(" failed:")?.parse().ok());
    assert_eq!(failed.collect::<Vec<i32>>(), Vec::from_iter(0..1000));
}

#[test]
fn a_json_policy_reads_a_payload() {
    let policy = "{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {name: small},\n \
        spec: {evaluation: {mode: JSON}, validations: [{expression: object.size < 3, message: too big}]}}";
    let sandbox =
        Sandbox::new(policy).with("a.json", r#"{"size": 1}"#).with("b.json", r#"{"size": 5}"#);
    sandbox
        .run("apply policy.yaml --json a.json,b.json")
        .exits(1)
        .prints("JSON payload failed:")
        .prints(ONE_PASS_ONE_FAIL);
}

#[test]
fn a_resource_whose_mutation_broke_down_is_not_piped_on() {
    let policy = rule_policy(
        "Pod",
        "mutate: {patchStrategicMerge: {metadata: {annotations: {a: '{{request.object.metadata.labels.team}}'}}}}",
    );
    let run = Sandbox::new(&policy).apply("--stdin");
    let documents = run.exits(1).complains("error while applying mutate policy p").documents();
    assert_eq!(
        documents.iter().map(|pod| pod.str_at(&["metadata", "name"])).collect::<Vec<_>>(),
        ["good"]
    );
}

#[test]
fn a_clone_without_its_source_passes_with_a_warning() {
    let generate = "generate: {apiVersion: v1, kind: Secret, name: s, namespace: b, clone: {namespace: a, name: s}}";
    let sandbox = Sandbox::new(&rule_policy("Pod", generate))
        .with_test("results: [{policy: p, rule: r, result: pass}]");
    sandbox.apply("").exits(0).complains("warning: policy p could not be evaluated");
    sandbox.run("test .").exits(0).complains("could not generate for v1/Pod/default/good");
}

#[test]
fn generated_resources_and_patched_targets_are_printed() {
    let generate = "generate: {apiVersion: v1, kind: ConfigMap, name: 'for-{{request.object.metadata.name}}', namespace: a, data: {data: {k: v}}}";
    Sandbox::new(&rule_policy("Pod", generate))
        .apply("")
        .exits(0)
        .prints("name: for-bad\n")
        .prints("generate.kyverno.io/rule-name: r\n");
    let mutate = "mutate: {targets: [{apiVersion: v1, kind: Secret, name: s, namespace: a}], patchStrategicMerge: {type: marked}}";
    Sandbox::new(&rule_policy("Pod", mutate))
        .with("target.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: a}}")
        .apply("--target-resource target.yaml")
        .exits(0)
        .prints("patched targets: \n")
        .prints("type: marked\n");
}
