//! What a policy depends on comes from its syntax trees, and not from its wording.

use kanon_engine::{Compiled, GlobalEntries, Reads, compile};
use kanon_value::{Value, value, yaml};

use crate::harness::policy_set;

/// The facts that hold, by name.
fn names(reads: &Reads) -> String {
    let facts = [
        ("user", reads.user),
        ("roles", reads.roles),
        ("operation", reads.operation),
        ("uid", reads.request_uid),
        ("old", reads.old_object),
        ("spec", reads.spec),
        ("data", reads.data),
        ("status", reads.status),
        ("managed", reads.managed_fields),
        ("namespace", reads.namespace_object),
        ("list", reads.param_list),
        ("lookups", reads.lookups),
        ("http", reads.http),
        ("secrets", reads.secrets),
        ("clock", reads.clock),
        ("random", reads.random),
    ];
    facts.iter().filter(|(_, holds)| *holds).map(|(name, _)| *name).collect::<Vec<_>>().join(" ")
}

const WHOLE_OBJECT: &str = "spec data status managed";
const ANY_EXPRESSION: &str =
    "user roles operation uid old spec data status managed lookups clock random";

fn of_case(case: &Value) -> Reads {
    let set = policy_set(case).unwrap();
    set.reads_of(set.policies().next().unwrap())
}

fn of_rule(rule: &str) -> Reads {
    of_case(&value!({"rules": [yaml::parse(rule).unwrap()]}))
}

fn of_document(document: &Value) -> Reads {
    match compile(document).unwrap().unwrap() {
        Compiled::Policy(policy) => Some(policy.traits().reads.clone()),
        Compiled::Exception(exception) => Some(exception.reads().clone()),
        Compiled::Binding(_) => None,
    }
    .unwrap()
}

fn of_expression(expression: &str) -> Reads {
    of_document(&value!({
        "apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"},
        "spec": {"validations": [{"expression": expression, "message": "oldObject.status"}]},
    }))
}

#[test]
fn a_variable_reads_what_its_tree_says() {
    for (text, wanted) in [
        ("random( time_now request.userInfo status managedFields roles", ""),
        ("{{ 'random(' }} {{ request.object.metadata.labels.status }}", ""),
        ("{{ to_lower(random ('[a-z]{8}')) }}", "random"),
        ("{{ time_since('', request.object.metadata.creationTimestamp, '') }}", "clock"),
        ("{{ is_external_url(request.name) }}", "lookups"),
        (r#"{{ request."userInfo".username }}"#, "user"),
        ("{{ serviceAccountNamespace }}", "user"),
        ("{{ request | clusterRoles }}", "user roles"),
        ("{{ request.operation }} {{ request.uid }}", "operation uid"),
        ("{{ request.oldObject.spec }}", "old"),
        ("{{ request.object.status.phase }}", "status"),
        ("{{ images.containers }}", "spec"),
        ("{{ keys(request.object.metadata) }}", "managed"),
        ("{{ to_string(request.object) }}", WHOLE_OBJECT),
        ("{{@}}", WHOLE_OBJECT),
        (r"\{{ random('a') }}", ""),
    ] {
        let rule = value!({"validate": {"message": text, "deny": {}}});
        assert_eq!(names(&of_case(&value!({"rules": [rule]}))), wanted, "{text}");
    }
}

#[test]
fn a_nested_variable_hides_only_what_it_could_be() {
    for (text, wanted) in [
        ("{{ request.object.metadata.labels.{{request.name}} }}", ""),
        ("{{ request.object.spec.containers[{{request.name}}].name }}", "spec"),
        ("{{ random('{{request.name}}') }}", "random"),
        ("{{ to_upper('{{ random('{{request.name}}') }}') }}", "random"),
        ("{{ request.object.{{request.name}} }}", WHOLE_OBJECT),
        ("{{ {{request.name}} }}", ANY_EXPRESSION),
        ("{{ {{request.name}}('a') }}", ANY_EXPRESSION),
        ("{{ `1` {{request.name}} `2` }}", ANY_EXPRESSION),
    ] {
        let rule = value!({"validate": {"message": text, "deny": {}}});
        assert_eq!(names(&of_case(&value!({"rules": [rule]}))), wanted, "{text}");
    }
}

#[test]
fn every_part_of_a_rule_is_looked_at() {
    let context = |entry| format!("{{context: [{{name: v, {entry}}}], validate: {{deny: {{}}}}}}");
    let patch = |text| format!("mutate: {{patchesJson6902: '[{{op: copy, {text}}}]'}}");
    for (rule, wanted) in [
        ("validate: {pattern: {=(status): {phase: Running}}}".into(), "status"),
        ("validate: {pattern: {metadata: {labels: {status: a}}}}".into(), ""),
        ("validate: {anyPattern: [{data: {}}, {metadata: {X(managedFields): 'null'}}]}".into(), "data managed"),
        ("validate: {pattern: {'{{request.name}}': a}}".into(), WHOLE_OBJECT),
        ("validate: {foreach: [{list: request.object.status.conditions, deny: {}}]}".into(), "status"),
        ("validate: {deny: {conditions: [{key: a, operator: Equals, value: a, message: '{{time_now()}}'}]}}".into(), "clock"),
        ("validate: {cel: {expressions: [{expression: 'oldObject == null'}]}}".into(), "old managed"),
        ("{validate: {deny: {}}, reportProperties: {who: '{{request.userInfo}}'}}".into(), "user"),
        ("{validate: {deny: {}}, exclude: {any: [{clusterRoles: [admin]}]}}".into(), "roles"),
        ("mutate: {patchStrategicMerge: {spec: {}}}".into(), "spec"),
        (patch("from: /metadata/managedFields/0, path: /data/a"), "data managed"),
        (patch("from: /spec/a, path: /spec/{{request.name}}"), "spec"),
        ("generate: {kind: Secret, name: a, clone: {name: b}}".into(), "lookups secrets"),
        (context("variable: {jmesPath: request.userInfo}"), "user"),
        (context("variable: {jmesPath: 'request.{{request.name}}'}"), "user roles operation uid old spec data status managed"),
        (context("variable: {value: {}, jmesPath: 'keys(@)'}"), ""),
        (context(r"variable: {value: '\{{ time_now() }}'}"), "clock"),
        (context("apiCall: {urlPath: /api/v1/pods, jmesPath: request.userInfo}"), "lookups"),
        (context("apiCall: {urlPath: '/api/v1/secrets?limit=1'}"), "lookups secrets"),
    ] {
        assert_eq!(names(&of_rule(&rule)), wanted, "{rule}");
    }
}

#[test]
fn a_rule_reads_for_itself_and_a_policy_for_its_exceptions_too() {
    let rule = |name, message| value!({"name": name, "validate": {"message": message, "deny": {}}});
    let set = policy_set(&value!({
        "rules": [rule("a", "{{random('a')}}"), rule("b", "{{time_now()}}")],
        "exceptions": [{
            "exceptions": [{"policyName": "p", "ruleNames": ["a"]}],
            "match": {"any": [{"roles": ["shop:admin"]}]},
        }],
    }))
    .unwrap();
    let policy = set.policies().next().unwrap();
    let rules = policy.as_rules().unwrap().rules();
    assert_eq!(Vec::from_iter(rules.iter().map(|it| names(it.reads()))), ["random", "clock"]);
    assert_eq!(names(&policy.traits().reads), "clock random");
    assert_eq!(names(&set.reads_of(policy)), "roles clock random");
}

#[test]
fn a_cel_expression_reads_what_its_tree_says() {
    for (expression, wanted) in [
        ("'oldObject.status namespaceObject random(' != '' // request.userInfo", ""),
        ("random ('[a-z]') != ''", "random"),
        ("time.now() > timestamp('2020-01-01T00:00:00Z')", "clock"),
        ("object['status'].phase == 'Running'", "status"),
        ("has(object.data) && request.operation == 'CREATE'", "operation data"),
        ("request.userInfo.username == namespaceObject.metadata.name", "user namespace"),
        ("object.spec == oldObject.spec", "old spec"),
        ("[object].size() == 1", WHOLE_OBJECT),
        ("http.Get('https://example.com') != null", "lookups http"),
    ] {
        assert_eq!(names(&of_expression(expression)), wanted, "{expression}");
    }
}

#[test]
fn an_exception_that_passes_on_the_metadata_needs_managed_fields() {
    let exception = value!({
        "apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "metadata": {"name": "e"},
        "spec": {
            "policyRefs": [{"kind": "ValidatingPolicy", "name": "p"}],
            "matchConditions": [{"name": "c", "expression": "object.metadata.all(key, key != '')"}],
        },
    });
    assert_eq!(names(&of_document(&exception)), "managed");
}

#[test]
fn global_context_entries_are_known_by_name_unless_that_is_computed() {
    let named = |name: &str| GlobalEntries::Named([name.into()].into());
    let classic = |name: &str| {
        let context = format!("context: [{{name: v, globalReference: {{name: '{name}'}}}}]");
        of_rule(&format!("{{{context}, validate: {{deny: {{}}}}}}")).global_entries
    };
    assert_eq!(classic("teams"), named("teams"));
    assert_eq!(classic("teams.{{request.name}}"), named("teams"));
    assert_eq!(classic("of-{{request.name}}"), GlobalEntries::Any);
    assert_eq!(classic("{{request.name}}"), GlobalEntries::Any);
    let cel = |expression| of_expression(expression).global_entries;
    assert_eq!(cel("globalContext.Get('teams', 'names') != null"), named("teams"));
    assert_eq!(cel("globalContext.Get(request.name) != null"), GlobalEntries::Any);
    assert!(cel("'globalContext' != 'teams'").is_empty());
}
