//! `kanon convert` on every type of rule: the old and the new must decide and write the same.

use std::collections::BTreeSet;

use kanon_value::{Value, value, yaml};

use crate::convert::{classic_result, exception, policies};
use crate::sandbox::{REQUIRE_TEAM, Sandbox, rule_policy};

const WORKLOADS: &str = include_str!("fixtures/convert/workloads.yaml");

fn with_body(kind: &str, body: &Value) -> String {
    let mut rule = body.clone();
    rule.set_at(&["name"], "r");
    rule.set_at(
        &["match"],
        value!({"any": [{"resources": {"kinds": [kind], "operations": ["CREATE", "UPDATE"]}}]}),
    );
    let spec = value!({"background": false, "rules": [rule]});
    yaml::to_string(
        &value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": spec}),
    )
}

/// The conversion, which agrees on the samples. On objects that it makes it may only keep its order.
fn agreed(policy: &str, objects: usize) -> Value {
    let sandbox = Sandbox::new(policy).with("all.yaml", WORKLOADS);
    let run = sandbox.run(&format!("convert policy.yaml -r all.yaml --objects {objects} -o json"));
    let entry = policies(&run).remove(0);
    let different = Vec::from_iter(
        entry.list_at(&["verdicts"]).iter().filter(|it| it.at(&["same"]) != &Value::Bool(true)),
    );
    assert_eq!((entry.list_at(&["obstacles"]), different), (&[][..], Vec::new()), "{policy}");
    let keeps_order = entry.at(&["notes"]).to_string().contains("leaves them in their places");
    let found = entry.list_at(&["differences"]).iter();
    let unexpected =
        found.filter(|it| !(keeps_order && it.str_at(&["problem"]) == "mutated-differently"));
    assert_eq!(Vec::from_iter(unexpected), Vec::<&Value>::new(), "{policy}");
    entry
}

fn written(entry: &Value) -> Vec<&Value> {
    entry
        .list_at(&["verdicts"])
        .iter()
        .flat_map(|it| it.list_at(&["converted", "objects"]))
        .collect()
}

#[test]
fn a_mutation_gives_the_same_objects() {
    for body in yaml::parse(include_str!("fixtures/convert/mutations.yaml")).unwrap().list_at(&[]) {
        assert!(!written(&agreed(&with_body("Pod", body), 60)).is_empty(), "{body}");
    }
}

#[test]
fn lookups_and_pod_security_keep_their_verdicts() {
    for body in yaml::parse(include_str!("fixtures/convert/lookups.yaml")).unwrap().list_at(&[]) {
        let objects = if body.at(&["validate", "podSecurity"]).is_null() { 0 } else { 400 };
        let entry = agreed(&with_body("Pod", body), objects);
        let seen = BTreeSet::from_iter(entry.list_at(&["verdicts"]).iter().map(classic_result));
        assert!(seen.contains("pass") && seen.contains("fail"), "{body}: {seen:?}");
    }
}

#[test]
fn an_object_that_is_not_found_is_still_an_error() {
    let context = "context: [{name: map, configMap: {name: gone, namespace: shop}}]";
    let deny = "validate: {deny: {conditions: [{key: '{{ map.data.closed || '''' }}', operator: Equals, value: 'yes'}]}}";
    let sandbox = Sandbox::new(&rule_policy("Pod", &format!("{context}, {deny}")));
    let converted = sandbox.run("convert policy.yaml --objects 0").exits(0).stdout.clone();
    let context = "{apiVersion: cli.kyverno.io/v1alpha1, kind: Context, spec: {resources: [{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}]}}";
    let sandbox = sandbox.with("policy.yaml", converted).with("context.yaml", context);
    sandbox
        .apply("--context-file context.yaml")
        .exits(1)
        .prints("pass: 0, fail: 0, warn: 0, error: 2");
}

#[test]
fn the_same_objects_are_generated() {
    let target = "apiVersion: v1, kind: ConfigMap, namespace: '{{ request.object.metadata.name }}'";
    for (generate, count) in [
        (format!("{{{target}, name: a, data: {{data: {{text: '(( a )) \\{{{{ b }}}} {{{{ request.object.metadata.labels.tier || ''none'' }}}}'}}}}}}"), 2),
        (format!("{{{target}, name: a, data: {{data: {{'{{{{ request.name }}}}': x}}}}}}"), 2),
        (format!("{{{target}, name: settings, clone: {{namespace: shop, name: settings}}}}"), 1),
        ("{namespace: '{{ request.name }}', cloneList: {namespace: shop, kinds: [v1/ConfigMap, v1/Service], selector: {matchLabels: {share: 'yes'}}}}".into(), 1),
        (format!("{{foreach: [{{list: \"['a', 'b', 'c']\", preconditions: {{all: [{{key: '{{{{ element }}}}', operator: NotEquals, value: b}}]}}, \
            {target}, name: '{{{{ element }}}}-{{{{ elementIndex }}}}', data: {{}}}}]}}"), 4),
    ] {
        let entry = agreed(&rule_policy("Namespace", &format!("generate: {generate}")), 30);
        assert_eq!(written(&entry).len(), count, "{generate}");
    }
}

#[test]
fn the_same_targets_are_changed() {
    let patch = "patchStrategicMerge: {metadata: {labels: {by: '{{ request.object.metadata.name }}-{{ target.metadata.name }}'}}}";
    for (target, count) in [
        ("name: app, namespace: shop", 1),
        ("name: '*p*', namespace: '{{ request.namespace }}'", 2),
        ("selector: {matchLabels: {share: 'yes'}}", 1),
        (
            "preconditions: [{key: '{{ target.data.owner || '''' }}', operator: Equals, value: nobody}]",
            1,
        ),
    ] {
        let mutate = format!(
            "mutate: {{targets: [{{apiVersion: v1, kind: ConfigMap, {target}}}], {patch}}}"
        );
        assert_eq!(written(&agreed(&rule_policy("Service", &mutate), 0)).len(), count, "{target}");
    }
}

#[test]
fn the_same_objects_are_deleted() {
    let policy = "apiVersion: kyverno.io/v2\nkind: ClusterCleanupPolicy\nmetadata: {name: c}\nspec:\n  schedule: '0 * * * *'\n  \
        match: {any: [{resources: {kinds: [Pod, ConfigMap]}}]}\n  exclude: {any: [{resources: {kinds: [ConfigMap], names: [s*]}}]}\n  \
        conditions: {all: [{key: '{{ target.metadata.labels.team || '''' }}', operator: Equals, value: ''}]}\n";
    let entry = agreed(policy, 100);
    let names =
        Vec::from_iter(written(&entry).into_iter().map(|it| it.str_at(&["metadata", "name"])));
    assert_eq!(names, ["app", "proxy", "careless"]);
    let spared = exception("x", "{resources: {names: [app]}}").replace("require-team", "c");
    assert_eq!(written(&agreed(&format!("{policy}---\n{spared}"), 0)).len(), 2);
}

#[test]
fn an_override_gives_a_policy_for_each_action() {
    let overrides = "failureAction: Audit\n      failureActionOverrides:\n      - {action: Audit, namespaces: [l*]}\n      \
        - {action: Enforce, namespaceSelector: {matchLabels: {tier: gold}}}";
    let policy = REQUIRE_TEAM
        .replace("failureAction: Audit", overrides)
        .replace("team: '?*'", "owner: '?*'");
    let sandbox = Sandbox::new(&policy).with("all.yaml", WORKLOADS);
    let converted =
        sandbox.run("convert policy.yaml -r all.yaml --objects 0").exits(0).stdout.clone();
    let sandbox = sandbox.with("new.yaml", converted);
    let counts = ["policy.yaml", "new.yaml"].map(|file| {
        let run = sandbox.run(&format!("apply {file} -r all.yaml --audit-warn"));
        run.stdout
            .lines()
            .find_map(|it| it.strip_prefix("pass: 0, ")?.split_once(", error"))
            .unwrap()
            .0
            .to_owned()
    });
    assert_eq!(counts, ["fail: 2, warn: 2"; 2]);
}

#[test]
fn an_excluded_namespace_and_an_excluded_role_stay_excluded() {
    let binding = "{apiVersion: cli.kyverno.io/v1alpha1, kind: UserInfo, clusterRoles: [admin], userInfo: {username: ada}}";
    for (exclude, checked) in [
        ("resources: {namespaceSelector: {matchLabels: {tier: gold}}}", 2),
        ("clusterRoles: [admin]", 0),
        ("clusterRoles: [view]", 4),
    ] {
        let body = format!(
            "exclude: {{any: [{{{exclude}}}]}}, validate: {{pattern: {{spec: {{hostPID: true}}}}}}"
        );
        let sandbox = Sandbox::new(&rule_policy("Pod", &body))
            .with("pods.yaml", WORKLOADS)
            .with("user.yaml", binding);
        let sandbox =
            sandbox.with_test("userinfo: user.yaml\nresults: [{policy: p, rule: r, result: fail}]");
        let entry = policies(sandbox.run("convert policy.yaml -t . --objects 0 -o json").exits(0))
            .remove(0);
        let failed = entry
            .list_at(&["verdicts"])
            .iter()
            .filter(|it| it.str_at(&["converted", "result"]) == "fail");
        assert_eq!(failed.count(), checked, "{exclude}");
    }
}

#[test]
fn mutations_keep_the_order_of_their_rules() {
    let second = "  - {name: a, match: {any: [{resources: {kinds: [Pod]}}]}, mutate: {patchStrategicMerge: {spec: {hostname: last}}}}\n";
    let entry = agreed(
        &(rule_policy("Pod", "mutate: {patchStrategicMerge: {spec: {hostname: first}}}") + second),
        0,
    );
    let names = Vec::from_iter(
        entry.list_at(&["documents"]).iter().map(|it| it.str_at(&["metadata", "name"])),
    );
    assert_eq!(names, ["p-1-r", "p-2-a"]);
}

#[test]
fn an_exception_for_one_control_does_not_become_one_for_all() {
    let policy = rule_policy("Pod", "validate: {podSecurity: {level: baseline, version: latest}}");
    let partial = exception("r", "{resources: {kinds: [Pod]}}").replace("require-team", "p")
        + "  podSecurity: [{controlName: Host Ports, images: ['*']}]\n";
    let run = Sandbox::new(&format!("{policy}---\n{partial}")).run("convert policy.yaml");
    assert_eq!(run.exits(1).complains("for single controls").stdout, "");
}
