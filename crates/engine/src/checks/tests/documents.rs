use kanon_value::{Value, value};

use super::{assert_table, in_cluster};
use crate::checks::{Context, Schedule, check};
use crate::{ExceptionScope, Settings};

fn document(api_version: &str, kind: &str, spec: &Value) -> Value {
    let metadata = value!({"name": "test", "namespace": "home"});
    value!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn assert_specs(api_version: &str, kind: &str, table: &str) {
    assert_table(table, |spec| in_cluster(&document(api_version, kind, &spec), None, "secrets"));
}

#[test]
fn cleanup_policies() {
    assert_specs(
        "kyverno.io/v2",
        "CleanupPolicy",
        "
        schedule: '@daily', match: {any: [{resources: {kinds: [Pod]}}]} => ok
        schedule: '61 * * * *', match: {any: [{resources: {kinds: [Pod]}}]} => error: proper cron format
        schedule: '@daily', match: {any: [{resources: {kinds: [Pod]}, roles: ['a:b']}]} => error: user info is forbidden
        schedule: '@daily', match: {any: [{resources: {kinds: [Secret]}}]} => error: no permission to delete kind Secret
        schedule: '@daily', match: {}, context: [{name: a, configMap: {name: b}}] => error: ConfigMap is not allowed
        ",
    );
}

#[test]
fn exceptions() {
    assert_specs(
        "kyverno.io/v2",
        "PolicyException",
        "
        exceptions: [], match: {any: [{clusterRoles: [a]}]} => error: user info is forbidden
        exceptions: [], match: {any: [{clusterRoles: [a]}]}, background: false => ok
        exceptions: [{policyName: '', ruleNames: []}], match: {} => error: requires a policy name
        exceptions: [], match: {}, podSecurity: [{controlName: Capabilities}] => error: images must be specified
        ",
    );
    let settings = Settings { exceptions: ExceptionScope::Disabled, ..Settings::default() };
    let context = Context { settings: Some(&settings), ..Context::default() };
    assert_table(
        "
        policyRefs: [] => error: at least one policy ref
        policyRefs: [{kind: ValidatingPolicy, name: a}] => warning: until it is enabled
        ",
        |spec| check(&document("policies.kyverno.io/v1", "PolicyException", &spec), &context),
    );
}

#[test]
fn global_context_entries() {
    assert_specs(
        "kyverno.io/v2",
        "GlobalContextEntry",
        "
        kubernetesResource: {version: v1, resource: pods} => ok
        kubernetesResource: {version: v2, resource: pods} => error: requires a group
        apiCall: {urlPath: /a, refreshInterval: 0s} => error: greater than 0
        apiCall: {urlPath: /a, data: [{key: a, value: b}]} => error: method as POST
        apiCall: {urlPath: /a}, projections: [{name: a, jmesPath: 'b.'}] => error: SyntaxError
        ",
    );
}

#[test]
fn cel_policies() {
    assert_specs(
        "policies.kyverno.io/v1",
        "NamespacedValidatingPolicy",
        "
        validations: [{expression: 'true'}] => error: spec.matchConstraints: Required value
        validations: [{expression: 'true'}], evaluation: {mode: JSON} => ok
        validations: [{expression: 'true &&'}], evaluation: {mode: JSON} => error: spec.validations[0].expression
        validations: [{expression: 'http.Get(\"a\") == 1'}], evaluation: {mode: JSON} => error: not allowed in namespaced
        ",
    );
}

#[test]
fn only_a_cluster_needs_a_deleting_policy_to_match_resources() {
    let policy =
        document("policies.kyverno.io/v1", "DeletingPolicy", &value!({"schedule": "@daily"}));
    assert_eq!(check(&policy, &Context::default()).refusal(), None);
    assert!(in_cluster(&policy, None, "").refusal().unwrap().starts_with("spec.matchConstraints"));
}

#[test]
fn schedules_give_the_next_run() {
    let now = "2024-02-28T23:59:30.5Z".parse().unwrap();
    for (schedule, next) in [
        ("* * * * *", Some("2024-02-29T00:00:00Z")),
        ("10/20 3 * * SUN", Some("2024-03-03T03:10:00Z")),
        ("0 0 15 * 5", Some("2024-03-01T00:00:00Z")),
        ("0 0 1 1 ? 2030", Some("2030-01-01T00:00:00Z")),
        ("*/10 * * * * * *", Some("2024-02-28T23:59:40Z")),
        ("@midnight", Some("2024-02-29T00:00:00Z")),
        ("@every 90s", Some("2024-02-29T00:01:00Z")),
        ("TZ=UTC 0 1 * * *", Some("2024-02-29T01:00:00Z")),
        ("0 0 1 1 * 2020", None),
    ] {
        let found = schedule.parse::<Schedule>().unwrap().next_after(now);
        assert_eq!(found.map(|time| time.to_string()).as_deref(), next, "{schedule}");
    }
}
