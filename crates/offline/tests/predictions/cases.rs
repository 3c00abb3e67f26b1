//! The cases in which the order of policies, or what happens around them, decides.

use kanon_value::{Value, value};

use crate::api_server::Outcome;
use crate::comparison::{compare, item};

fn classic(name: &str, mut spec: Value, bodies: impl IntoIterator<Item = Value>) -> Value {
    let rule = |(number, mut rule): (usize, Value)| {
        rule.set_at(&["name"], format!("r{number}"));
        rule.set_at(&["match"], value!({"any": [{"resources": {"kinds": ["ConfigMap"]}}]}));
        rule
    };
    spec.set_at(&["rules"], Value::from_iter(bodies.into_iter().enumerate().map(rule)));
    value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": spec})
}

fn cel(kind: &str, name: &str, mut spec: Value) -> Value {
    let rule = value!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]});
    spec.set_at(&["matchConstraints", "resourceRules"], vec![rule]);
    value!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn ignoring() -> Value {
    value!({"failurePolicy": "Ignore"})
}

fn sets(label: &str, text: &str) -> Value {
    value!({"mutate": {"patchStrategicMerge": {"metadata": {"labels": {label: text}}}}})
}

fn cel_sets(name: &str, mut spec: Value, label: &str, expression: &str) -> Value {
    let patch =
        format!("[JSONPatch{{op: 'add', path: '/metadata/labels/{label}', value: {expression}}}]");
    spec.set_at(
        &["mutations"],
        value!([{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}]),
    );
    cel("MutatingPolicy", name, spec)
}

fn needs_team(spec: Value, action: &str) -> Value {
    let pattern = value!({"metadata": {"labels": {"team": "?*"}}});
    classic(
        "needs-team",
        spec,
        [value!({"validate": {"failureAction": action, "pattern": pattern}})],
    )
}

/// What the webhooks make of a new ConfigMap in `namespace`, once every prediction has agreed.
fn create_in(namespace: &str, settings: Value, policies: &[Value]) -> Outcome {
    let items = Vec::from_iter(policies.iter().map(|policy| item(policy).unwrap()));
    let metadata = value!({"name": "c", "namespace": namespace, "labels": {"app": "x"}});
    let object = value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    let mut compared = compare(&items, &settings, &[object]);
    for request in &compared {
        assert!(request.differences.is_empty(), "{}", request.differences.join("\n"));
    }
    compared.pop().unwrap().outcome
}

fn create(policies: &[Value]) -> Outcome {
    create_in("shop", Value::Null, policies)
}

fn label<'a>(outcome: &'a Outcome, key: &str) -> &'a str {
    assert!(outcome.refusals.is_empty(), "{outcome:?}");
    outcome.object.str_at(&["metadata", "labels", key])
}

#[test]
fn a_half_applied_mutation_does_not_satisfy_a_validation() {
    let broken = [sets("team", "a"), sets("other", "{{ request.object.missing }}")];
    let outcome =
        create(&[classic("broken", ignoring(), broken), needs_team(value!({}), "Enforce")]);
    assert!(outcome.refusals.concat().contains("needs-team"), "{outcome:?}");
    assert!(outcome.warnings.first().unwrap().starts_with("policy broken.r1: "));
}

#[test]
fn a_classic_policy_validates_what_a_mutating_policy_made() {
    let policies = [needs_team(value!({}), "Enforce"), cel_sets("adds", value!({}), "team", "'a'")];
    assert_eq!(label(&create(&policies), "team"), "a");
}

#[test]
fn webhooks_mutate_in_the_order_of_their_names() {
    let early = classic("z", value!({}), [sets("+(first)", "fail")]);
    let late = classic("a", ignoring(), [sets("+(first)", "ignore")]);
    assert_eq!(label(&create(&[early.clone(), late]), "first"), "fail");
    assert_eq!(
        label(&create(&[early, cel_sets("z", ignoring(), "first", "'cel'")]), "first"),
        "cel"
    );
}

#[test]
fn a_webhook_that_asks_for_it_sees_a_later_mutation() {
    let copy =
        |spec| cel_sets("copies", spec, "copy", "object.metadata.labels.?team.orValue('none')");
    let adds = classic("adds", value!({}), [sets("team", "a")]);
    assert_eq!(label(&create(&[copy(value!({})), adds.clone()]), "copy"), "none");
    assert_eq!(
        label(&create(&[copy(value!({"reinvocationPolicy": "IfNeeded"})), adds]), "copy"),
        "a"
    );
}

#[test]
fn a_refused_mutation_gets_no_warnings_from_validation() {
    let warns = needs_team(value!({"emitWarning": true}), "Audit");
    assert_eq!(create(std::slice::from_ref(&warns)).warnings.len(), 1);
    let broken = classic("broken", value!({}), [sets("other", "{{ request.object.missing }}")]);
    let outcome = create(&[broken, warns]);
    assert!(outcome.refusals.len() == 1 && outcome.warnings.is_empty(), "{outcome:?}");
}

#[test]
fn an_error_under_ignore_refuses_only_in_a_validating_policy() {
    let deny = value!({"conditions": [{"key": "{{ request.object.missing }}", "operator": "Equals", "value": 1}]});
    let rule = value!({"validate": {"failureAction": "Enforce", "deny": deny}});
    assert_eq!(label(&create(&[classic("p", ignoring(), [rule])]), "app"), "x");
    let spec =
        value!({"failurePolicy": "Ignore", "validations": [{"expression": "object.missing == 1"}]});
    assert_eq!(create(&[cel("ValidatingPolicy", "v", spec)]).refusals.len(), 1);
}

#[test]
fn what_admission_leaves_out_is_neither_changed_nor_refused() {
    let policies =
        [classic("adds", value!({}), [sets("added", "a")]), needs_team(value!({}), "Enforce")];
    assert_eq!(create(&policies).refusals.len(), 1);
    let selector = r#"{"objectSelector": {"matchLabels": {"app": "y"}}}"#;
    for (namespace, settings) in [
        ("shop", value!({"resourceFilters": "[ConfigMap,shop,*]"})),
        ("shop", value!({"excludeUsernames": "ann"})),
        ("shop", value!({"webhooks": selector})),
        ("kyverno", Value::Null),
    ] {
        assert_eq!(label(&create_in(namespace, settings, &policies), "added"), "");
    }
    assert_eq!(label(&create(&[needs_team(value!({"admission": false}), "Enforce")]), "app"), "x");
}
