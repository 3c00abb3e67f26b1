//! What stands in for a cluster: values, user info, context files and mocks.

use std::net::TcpListener;
use std::sync::mpsc;

use crate::sandbox::*;

const VALUES: &str = "apiVersion: cli.kyverno.io/v1alpha1\nkind: Values\n";

/// Fails unless `key` comes to `expected`.
fn demand(context: &str, key: &str, expected: &str) -> String {
    let deny = format!(
        "{{conditions: {{all: [{{key: '{{{{ {key} }}}}', operator: NotEquals, value: {expected}}}]}}}}"
    );
    rule_policy("Pod", &format!("context: [{context}], validate: {{deny: {deny}}}"))
}

#[test]
fn a_resources_values_beat_the_global_ones_and_set_beats_both() {
    let sandbox = Sandbox::new(&demand("{name: cm, configMap: {name: c, namespace: ns}}", "cm.data.mode", "strict")).with(
        "values.yaml",
        format!("{VALUES}globalValues: {{cm.data.mode: strict}}\npolicies: [{{name: p, resources: [{{name: bad, values: {{cm.data.mode: lax}}}}]}}]"),
    );
    sandbox.apply("-f values.yaml").prints(ONE_PASS_ONE_FAIL);
    sandbox.apply("-f values.yaml --set cm.data.mode=strict").exits(0);
    sandbox
        .apply("")
        .exits(1)
        .prints("error: 2")
        .complains("could not be evaluated on default/Pod/good and 1 more");
}

#[test]
fn values_give_the_operation_and_namespace_labels() {
    let policy = REQUIRE_TEAM.replace(
        "kinds: [Pod]",
        "{kinds: [Pod], operations: [UPDATE], namespaceSelector: {matchLabels: {tier: '1'}}}",
    );
    let values = format!("{VALUES}namespaceSelector: [{{name: default, labels: {{tier: 1}}}}]");
    let sandbox = Sandbox::new(&policy).with("values.yaml", values);
    sandbox.apply("-f values.yaml").prints("pass: 0, fail: 0");
    sandbox.apply("-f values.yaml -s request.operation=UPDATE").prints(ONE_PASS_ONE_FAIL);
    sandbox.apply("-s request.operation=PATCH").exits(1).complains("unknown operation \"PATCH\"");
}

#[test]
fn user_info_says_who_asks() {
    let sandbox = Sandbox::new(&demand("", "request.userInfo.username", "ci"));
    sandbox
        .with("user.yaml", "userInfo: {username: ci}")
        .apply("-u user.yaml")
        .exits(0)
        .complains("deprecated schema");
}

#[test]
fn an_api_call_is_answered_from_the_resources_or_explained() {
    let count = |plural| {
        demand(
            &format!(
                "{{name: count, apiCall: {{urlPath: /api/v1/{plural}, jmesPath: length(items)}}}}"
            ),
            "count",
            "2",
        )
    };
    Sandbox::new(&count("pods")).apply("").exits(0).prints("pass: 2");
    let sandbox = Sandbox::new(&count("nodes"));
    sandbox
        .apply("")
        .exits(1)
        .complains("there is no cluster to ask for /api/v1/nodes")
        .complains("policy.yaml:");
    sandbox
        .with("values.yaml", format!("{VALUES}globalValues: {{count: 2}}"))
        .apply("-f values.yaml")
        .exits(0);
}

#[test]
fn cel_finds_what_the_context_file_holds() {
    let context = "apiVersion: cli.kyverno.io/v1alpha1\nkind: Context\nspec:\n  resources:\n  \
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: allowed, namespace: ns}, data: {pod: good}}";
    let sandbox = Sandbox::new(&cel_policy(
        "resource.Get('v1', 'configmaps', 'ns', 'allowed').data.pod == object.metadata.name",
    ));
    sandbox.apply("").exits(1).complains("no such key: data");
    sandbox
        .with("context.yaml", context)
        .apply("--context-file context.yaml")
        .prints(ONE_PASS_ONE_FAIL);
}

#[test]
fn a_global_context_entry_among_the_resources_is_resolved() {
    let entry = "{apiVersion: kyverno.io/v2, kind: GlobalContextEntry, metadata: {name: all-pods},\n \
        spec: {kubernetesResource: {version: v1, resource: pods}}}";
    let policy = demand(
        "{name: count, globalReference: {name: all-pods, jmesPath: length(@)}}",
        "count",
        "2",
    );
    Sandbox::new(&policy)
        .with("entry.yaml", entry)
        .apply("-r entry.yaml")
        .exits(0)
        .prints("to 2 resource(s)")
        .prints("pass: 2");
}

#[test]
fn a_crd_gives_the_plural_and_the_scope() {
    let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: mice.zoo.example},\n \
        spec: {group: zoo.example, scope: Cluster, names: {kind: Mouse, plural: mice}, versions: [{name: v1}]}}";
    let sandbox = Sandbox::new(
        &cel_policy("false").replace("['']", "[zoo.example]").replace("[pods]", "[mice]"),
    )
    .with("pods.yaml", "{apiVersion: zoo.example/v1, kind: Mouse, metadata: {name: m}}")
    .with("crd.yaml", crd);
    sandbox.apply("").prints("fail: 0");
    sandbox.apply("--crd-paths crd.yaml").prints("resource /Mouse/m failed:");
}

#[test]
fn a_test_mocks_api_calls_services_and_the_global_context() {
    let mocks = "apiCallResponses:\n- {urlPath: /version, response: {body: {minor: 34}}}\n\
        - {url: 'https://svc.example/a', method: GET, response: {body: {minor: 34}}}\n\
        globalContextEntries: [{name: g, data: {inner: {minor: 34}}, fieldPath: inner}]\n\
        results: [{policy: p, rule: r, result: pass, resources: [good]}]";
    for source in [
        "apiCall: {urlPath: /version}",
        "apiCall: {service: {url: 'https://svc.example/a'}}",
        "globalReference: {name: g}",
    ] {
        let sandbox =
            Sandbox::new(&demand(&format!("{{name: info, {source}}}"), "info.minor", "34"));
        sandbox.with_test(mocks).run("test .").exits(0).is_quiet();
    }
}

#[test]
fn cluster_resources_answer_every_lookup_of_a_test() {
    let cluster = "apiVersion: cli.kyverno.io/v1alpha1\nkind: ClusterResource\nspec:\n  resources:\n  \
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: ns}, data: {mode: strict}}";
    for source in [
        "configMap: {name: c, namespace: ns}",
        "apiCall: {urlPath: /api/v1/namespaces/ns/configmaps/c}",
    ] {
        Sandbox::new(&demand(&format!("{{name: cm, {source}}}"), "cm.data.mode", "strict"))
            .with("cluster.yaml", cluster)
            .with_test(
                "clusterResources: [cluster.yaml]\nresults: [{policy: p, rule: r, result: pass}]",
            )
            .run("test .")
            .exits(0)
            .prints("2 tests passed");
    }
}

#[test]
fn verifying_an_image_asks_its_registry_and_describing_one_needs_the_flag() {
    let registry = TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/app:1", registry.local_addr().unwrap());
    let (connected, connections) = mpsc::channel();
    std::thread::spawn(move || registry.incoming().try_for_each(|_hung_up| connected.send(())));
    let asks = |policy: &str, flags| {
        Sandbox::new(policy).with("pods.yaml", PODS.replace("app:1", &image)).apply(flags).exits(1);
        connections.try_iter().count() > 0
    };
    let describe = demand(
        &format!("{{name: data, imageRegistry: {{reference: '{image}'}}}}"),
        "data.registry",
        "a",
    );
    assert!(!asks(&describe, ""));
    assert!(asks(
        &rule_policy(
            "Pod",
            "verifyImages: [{imageReferences: ['*'], failureAction: Enforce, required: false}]"
        ),
        ""
    ));
    assert!(asks(&describe, "--registry"));
}
