//! Without a cluster, a verdict is still the cluster's.

use crate::sandbox::{PODS, REQUIRE_TEAM, Sandbox, cel_policy, rule_policy};

const REFUSE: &str = "validate: {failureAction: Enforce, deny: {}}";

#[test]
fn a_mutating_policy_runs_before_a_classic_validation() {
    let adds = cel_policy("[JSONPatch{op: 'add', path: '/metadata/labels', value: {'team': 'a'}}]")
        .replace("ValidatingPolicy", "MutatingPolicy")
        .replace(
            "validations:\n  - message: refused\n    expression: >-",
            "mutations:\n  - patchType: JSONPatch\n    jsonPatch:\n     expression: >-",
        );
    Sandbox::new(&format!("{REQUIRE_TEAM}---\n{adds}"))
        .apply("")
        .exits(0)
        .prints("pass: 4, fail: 0,");
}

#[test]
fn a_null_field_is_an_absent_one() {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {volumes: null, containers: [{name: a, env: null}]}}";
    for policy in [
        rule_policy(
            "Pod",
            "validate: {pattern: {spec: {=(volumes): [{name: x}], containers: [{X(env): 'null'}]}}}",
        ),
        cel_policy("!has(object.spec.volumes) && !has(object.spec.containers[0].env)"),
    ] {
        Sandbox::new(&policy).with("pods.yaml", pod).apply("").exits(0).prints("pass: 1,");
    }
}

#[test]
fn a_namespace_among_the_resources_counts_and_every_one_has_its_name_label() {
    let selector = "{matchLabels: {tier: gold, kubernetes.io/metadata.name: default}}";
    let classic = rule_policy("Pod", REFUSE)
        .replace("[Pod]", &format!("[Pod], namespaceSelector: {selector}"));
    let cel = cel_policy("false").replace(
        "    resourceRules",
        &format!("    namespaceSelector: {selector}\n    resourceRules"),
    );
    let namespace =
        "{apiVersion: v1, kind: Namespace, metadata: {name: default, labels: {tier: gold}}}";
    for policy in [classic, cel] {
        let sandbox = Sandbox::new(&policy).with("pods.yaml", format!("{PODS}---\n{namespace}"));
        sandbox.apply("").exits(1).prints("fail: 2,");
        Sandbox::new(&policy.replace("tier: gold, ", "")).apply("").exits(1).prints("fail: 2,");
        let kindless = "namespaces: [{metadata: {name: default, labels: {tier: gold}}}]";
        let sandbox = Sandbox::new(&policy).with("values.yaml", kindless);
        sandbox.apply("-f values.yaml").exits(1).prints("fail: 2,");
    }
}

#[test]
fn a_custom_kind_matches_whatever_its_plural() {
    let of = |kind: &str, plural: &str, crd: &str| {
        let policy = cel_policy("false").replace("['']", "[example.com]").replace("pods", plural);
        let object =
            format!("{{apiVersion: example.com/v1, kind: {kind}, metadata: {{name: a}}}}\n{crd}");
        Sandbox::new(&policy).with("pods.yaml", object).apply("")
    };
    for (kind, plural) in
        [("Gateway", "gateways"), ("Mesh", "meshes"), ("Redis", "redis"), ("Index", "indices")]
    {
        of(kind, plural, "").exits(1).prints("fail: 1,");
    }
    let crd = "---\n{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: c}, \
               spec: {group: example.com, scope: Namespaced, names: {kind: Person, plural: people}, versions: [{name: v1}]}}";
    of("Person", "people", crd).exits(1).prints("fail: 1,");
    of("Person", "people", "").exits(0).complains("nothing was checked");
}

#[test]
fn a_classic_rule_has_the_requests_name_and_kind() {
    let rule = "validate: {message: '{{ request.kind.kind }} {{ request.name }}', deny: {}}";
    Sandbox::new(&rule_policy("Pod", rule)).apply("").prints("Pod good");
}

#[test]
fn a_resource_file_that_lost_its_flag_is_an_error() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("more.yaml", PODS);
    sandbox.apply("more.yaml").exits(1).complains("more.yaml is given as a policy, and holds none");
    sandbox.with("empty.yaml", "").apply("empty.yaml").exits(1).complains("holds none");
}

#[test]
fn an_empty_input_is_named() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("empty.yaml", "# nothing\n");
    sandbox.apply("-e empty.yaml").complains("found no exception in empty.yaml");
    sandbox
        .run("explain policy.yaml -r pods.yaml -r empty.yaml")
        .complains("found no resource in empty.yaml");
}

#[test]
fn a_carriage_return_ends_a_line() {
    let sandbox = Sandbox::new(REQUIRE_TEAM);
    let expected = sandbox.apply("");
    assert_eq!(sandbox.with("pods.yaml", PODS.replace('\n', "\r")).apply(""), expected);
}

#[test]
fn explain_names_the_servers_change_that_decides() {
    let explain = |check: &str, container: &str| {
        let pod = format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {{containers: [{{name: a, {container}}}]}}}}"
        );
        let policy = cel_policy(&format!("object.spec.containers.all(c, {check})"));
        Sandbox::new(&policy).with("pods.yaml", pod).run("explain policy.yaml -r pods.yaml")
    };
    let requests = explain("has(c.resources.requests)", "resources: {limits: {cpu: 1}}");
    requests.prints("CREATE: refused as written").prints("In a cluster it is admitted");
    requests.prints("sets spec.containers[0].resources.requests to {\"cpu\":1}");
    assert!(!requests.stdout.contains("dnsPolicy"), "{}", requests.stdout);
    explain("has(c.imagee)", "imagee: a")
        .prints("In a cluster it is refused")
        .prints("drops spec.containers[0].imagee");
    explain("true", "tty: 'yes'").prints("spec.containers[0].tty must be true or false");
    assert!(!explain("true", "image: a").stdout.contains("API server"));
}

#[test]
fn explain_names_the_default_filter_that_exempts_a_request() {
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: kube-system}}";
    let run = Sandbox::new(&cel_policy("false"))
        .with("pods.yaml", pod)
        .run("explain policy.yaml -r pods.yaml");
    run.prints("refused as written").prints("exempt [*/*,kube-system,*] by default");
}

#[test]
fn cel_that_does_not_compile_in_a_classic_rule_is_reported() {
    let sandbox = Sandbox::new(&rule_policy(
        "Pod",
        "validate: {cel: {expressions: [{expression: 'objekt.a'}]}}",
    ));
    sandbox.apply("").exits(1).complains("the rule fails whatever it checks");
    sandbox.run("lint policy.yaml").exits(1).prints("K004");
}

#[test]
fn warnings_are_errors_on_request() {
    let sandbox = Sandbox::new(&rule_policy("Service", REFUSE));
    sandbox.apply("--allow-legacy-policies").exits(0);
    sandbox.apply("--warnings-as-errors").exits(1).complains("--warnings-as-errors is set");
    Sandbox::new(&cel_policy("true")).apply("--warnings-as-errors").exits(0);
}
