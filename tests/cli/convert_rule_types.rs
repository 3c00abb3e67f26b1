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
        let is_warned = entry.at(&["notes"]).to_string().contains("no macros with two variables");
        assert_eq!(is_warned, generate.contains("elementIndex"), "{generate}");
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

fn cleanup(spec: &str) -> String {
    format!(
        "{{apiVersion: kyverno.io/v2, kind: ClusterCleanupPolicy, metadata: {{name: c}}, spec: {{schedule: '0 * * * *', {spec}}}}}"
    )
}

/// The classic policy's result for each of `objects`, on all of which its conversion agrees.
fn results(policy: &str, objects: &[Value]) -> Vec<String> {
    let texts = Vec::from_iter(objects.iter().map(yaml::to_string));
    let sandbox = Sandbox::new(policy).with("all.yaml", texts.join("---\n"));
    let entry =
        &policies(sandbox.run("convert policy.yaml -r all.yaml --objects 0 -o json").exits(0))[0];
    entry.list_at(&["verdicts"]).iter().map(|it| classic_result(it).to_owned()).collect()
}

fn annotated(values: &[&str]) -> Vec<Value> {
    let account = |(index, value): (usize, &&str)| {
        let metadata = value!({"name": format!("a{index}"), "namespace": "shop", "annotations": {"v": *value}});
        value!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    };
    values.iter().enumerate().map(account).collect()
}

#[test]
fn a_cleanup_deletes_only_the_selected_namespaces_and_ignores_operations() {
    let deleted = |spec: &str| {
        let entry = agreed(&cleanup(spec), 100);
        Vec::from_iter(written(&entry).iter().map(|it| it.str_at(&["metadata", "name"]).to_owned()))
    };
    let gold = "namespaceSelector: {matchLabels: {tier: gold}}";
    assert_eq!(
        deleted(&format!("match: {{any: [{{resources: {{kinds: [Namespace], {gold}}}}}]}}")),
        ["shop"]
    );
    let spared = format!(
        "match: {{any: [{{resources: {{kinds: [Namespace]}}}}]}}, exclude: {{any: [{{resources: {{{gold}}}}}]}}"
    );
    assert_eq!(deleted(&spared), [""; 0]);
    let on_delete = "match: {any: [{resources: {kinds: [ConfigMap], operations: [DELETE]}}]}, \
        exclude: {any: [{resources: {names: [app, proxy], operations: [DELETE]}}]}";
    assert_eq!(deleted(on_delete), ["settings"]);
}

#[test]
fn an_exception_covers_only_the_selected_namespaces() {
    let filter =
        "{resources: {kinds: [Namespace], namespaceSelector: {matchLabels: {tier: gold}}}}";
    let policy = rule_policy("Namespace", "validate: {deny: {}}");
    let entry =
        agreed(&format!("{policy}---\n{}", exception("r", filter).replace("require-team", "p")), 0);
    assert_eq!(
        Vec::from_iter(entry.list_at(&["verdicts"]).iter().map(classic_result)),
        ["skip", "fail"]
    );
}

#[test]
fn a_condition_with_one_answer_is_still_an_error_without_its_field() {
    for test in ["NotEquals, value: true", "Equals, value: true", "AllNotIn, value: []"] {
        let condition = |root| {
            format!(
                "conditions: {{all: [{{key: '{{{{ {root}.metadata.annotations.w }}}}', operator: {test}}}]}}"
            )
        };
        let deny = format!("validate: {{deny: {{{}}}}}", condition("request.object"));
        let deleting = cleanup(&format!(
            "match: {{any: [{{resources: {{kinds: [ServiceAccount]}}}}]}}, {}",
            condition("target")
        ));
        for policy in [rule_policy("ServiceAccount", &deny), deleting] {
            assert_eq!(results(&policy, &annotated(&["a"])), ["error"], "{policy}");
        }
    }
}

#[test]
fn text_is_compared_with_a_number_as_a_number_or_a_duration() {
    let deny = "validate: {deny: {conditions: [{key: '{{ request.object.metadata.annotations.v }}', operator: GreaterThan, value: 60}]}}";
    let values = ["2m", "1h", "61s", "+120", "120.", "1e3", "60s", "0", "59", "1Gi", "a"];
    let results = results(&rule_policy("ServiceAccount", deny), &annotated(&values));
    assert_eq!(results, [&["fail"; 6][..], &["pass"; 5]].concat());
}

#[test]
fn a_list_in_a_config_map_may_have_numbers_and_spaces() {
    let body = "context: [{name: map, configMap: {name: m, namespace: shop}}], validate: {deny: {conditions: \
        [{key: '{{ request.object.metadata.annotations.v }}', operator: AnyIn, value: '{{ map.data.list }}'}]}}";
    let map = value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m", "namespace": "shop"}, "data": {"list": " [3, \"a\"]\n"}});
    let objects = [annotated(&["3", "a", "b"]), vec![map]].concat();
    assert_eq!(results(&rule_policy("ServiceAccount", body), &objects), ["fail", "fail", "pass"]);
}

#[test]
fn a_mutation_takes_the_prefix_of_a_name_for_the_name() {
    let body = "exclude: {any: [{resources: {names: [sys-*]}}]}, mutate: {patchStrategicMerge: {metadata: {labels: {a: b}}}}";
    let accounts = ["sys-", "web-"].map(|it| value!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"generateName": it}}));
    assert_eq!(results(&rule_policy("ServiceAccount", body), &accounts), ["skip", "pass"]);
}
