use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kanon_cluster::policies::Snapshot;
use kanon_engine::admission::policies_refusing;
use kanon_engine::{Isolated, Settings};
use kanon_value::{json, value};

use super::*;

fn chain_with(
    policies: impl IntoIterator<Item = Value>,
    settings: Value,
    options: AdmissionFlags,
) -> Arc<AdmissionChain> {
    let snapshot = Snapshot::default().updated(policies);
    snapshot
        .stored
        .values()
        .for_each(|stored| assert!(stored.compiled.is_ok(), "{:?}", stored.compiled));
    Arc::new(super::chain(snapshot.set, &Config::read(&settings, Settings::default()), options))
}

fn chain_of(policies: impl IntoIterator<Item = Value>) -> Arc<AdmissionChain> {
    chain_with(policies, Value::Null, AdmissionFlags::default())
}

fn classic(name: &str, mut spec: Value, rules: impl IntoIterator<Item = Value>) -> Value {
    spec.set_at(&["rules"], Value::from_iter(rules));
    value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": spec})
}

fn rule(name: &str, mut body: Value) -> Value {
    body.set_at(&["name"], name);
    body.set_at(&["match"], value!({"any": [{"resources": {"kinds": ["ConfigMap"]}}]}));
    body
}

fn needs_team(name: &str, action: &str) -> Value {
    let pattern = value!({"metadata": {"labels": {"team": "?*"}}});
    rule(
        name,
        value!({"validate": {"failureAction": action, "message": "needs a team", "pattern": pattern}}),
    )
}

fn looks_up(name: &str, action: &str) -> Value {
    let deny =
        value!({"conditions": {"all": [{"key": "{{ pods }}", "operator": "Equals", "value": 1}]}});
    let context = value!([{"name": "pods", "apiCall": {"urlPath": "/api/v1/pods"}}]);
    rule(name, value!({"context": context, "validate": {"failureAction": action, "deny": deny}}))
}

fn labels(name: &str, text: &str) -> Value {
    rule(name, value!({"mutate": {"patchStrategicMerge": {"metadata": {"labels": {name: text}}}}}))
}

fn validating(name: &str, action: &str, expression: &str) -> Value {
    let rules = value!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE"]}]);
    value!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": name}, "spec": {
        "validationActions": [action], "matchConstraints": {"resourceRules": rules},
        "validations": [{"expression": expression, "message": "no"}],
    }})
}

fn review() -> Value {
    value!({"request": {
        "uid": "1", "operation": "CREATE", "namespace": "a", "name": "c", "userInfo": {"username": "ann"},
        "kind": {"version": "v1", "kind": "ConfigMap"}, "resource": {"version": "v1", "resource": "configmaps"},
        "object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {
            "namespace": "a", "name": "c", "labels": {"app": "x"}, "managedFields": [{"manager": "kubectl"}],
        }},
    }})
}

fn send(chain: &Arc<AdmissionChain>, path: &str, review: &Value) -> Value {
    let answer =
        answer_review(chain, path, review.to_string(), &Value::Null, &Isolated::default()).unwrap();
    json::parse(&answer).unwrap().at(&["response"]).clone()
}

fn ask(chain: &Arc<AdmissionChain>, path: &str) -> Value {
    send(chain, path, &review())
}

fn allowed() -> Value {
    value!({"uid": "1", "allowed": true})
}

fn refusal(response: &Value) -> &str {
    assert_eq!(response.at(&["allowed"]), &Value::Bool(false), "{response}");
    response.str_at(&["status", "message"])
}

fn patch_of(response: &Value) -> Value {
    json::parse(&BASE64_STANDARD.decode(response.str_at(&["patch"])).unwrap()).unwrap()
}

#[test]
fn a_refusal_lists_the_enforced_rules_only() {
    let chain = chain_of([classic(
        "p",
        value!({}),
        [needs_team("hard", "Enforce"), needs_team("soft", "Audit")],
    )]);
    assert_eq!(
        refusal(&ask(&chain, "/validate/fail")),
        "\n\nresource ConfigMap/a/c was blocked due to the following policies \n\np:\n  \
         hard: 'validation error: needs a team. rule hard failed at path /metadata/labels/team/'\n"
    );
    assert_eq!(ask(&chain, "/validate/ignore"), allowed());
}

#[test]
fn a_path_runs_every_policy_that_it_names_whatever_stands_around_them() {
    let conditional = |name, namespace: &str| {
        let mut policy = validating(name, "Deny", "false");
        policy.set_at(&["spec", "matchConditions"], value!([{"name": "c", "expression": "true"}]));
        if !namespace.is_empty() {
            policy.set_at(&["kind"], "NamespacedValidatingPolicy");
            policy.set_at(&["metadata", "namespace"], namespace);
        }
        policy
    };
    let chain = chain_of([
        classic("two", value!({}), [needs_team("r", "Enforce")]),
        validating("one", "Deny", "false"),
        conditional("two", ""),
        conditional("three", ""),
        conditional("one", "0"),
        conditional("one", "a"),
        conditional("one", "z"),
    ]);
    for (path, expected) in [
        ("/vpol/one", &["one"][..]),
        ("/vpol/two", &["two"]),
        ("/vpol/one/two", &["one", "two"]),
        ("/vpol", &["one", "three", "two"]),
        ("/nvpol/one", &["one"]),
        ("/validate/fail", &["two"]),
    ] {
        assert_eq!(policies_refusing(refusal(&ask(&chain, path))), expected, "{path}");
    }
    assert_eq!(ask(&chain, "/nvpol/two"), allowed());
}

#[test]
fn an_audit_warns_only_when_the_policy_asks() {
    let chain = chain_of([
        classic("loud", value!({"emitWarning": true}), [needs_team("r", "Audit")]),
        classic("quiet", value!({}), [needs_team("r", "Audit")]),
    ]);
    let warning = "policy loud.r: validation error: needs a team. rule r failed at path /metadata/labels/team/";
    assert_eq!(
        ask(&chain, "/validate/fail"),
        value!({"uid": "1", "allowed": true, "warnings": [warning]})
    );
}

#[test]
fn an_error_refuses_only_under_failure_policy_fail() {
    let policy =
        |failure| classic("p", value!({"failurePolicy": failure}), [looks_up("r", "Enforce")]);
    assert!(refusal(&ask(&chain_of([policy("Fail")]), "/validate/fail")).contains("\np:\n  r: "));
    let forced = chain_with(
        [policy("Fail")],
        Value::Null,
        AdmissionFlags { ignore_failures: true, ..AdmissionFlags::default() },
    );
    for chain in [chain_of([policy("Ignore")]), forced] {
        let response = ask(&chain, "/validate/ignore");
        assert_eq!(
            (response.at(&["allowed"]), response.list_at(&["warnings"]).len()),
            (&Value::Bool(true), 1)
        );
    }
}

#[test]
fn a_rule_that_only_audits_looks_up_after_the_answer() {
    let route = ResourceRoute::parse("/validate/fail").unwrap();
    let mut request = review::read(review().to_string().as_bytes()).unwrap();
    request.object.set_at(&["metadata", "labels", "team"], "t");
    let names = |results: Vec<PolicyResult>| {
        Vec::from_iter(results.into_iter().flat_map(|it| it.rules).map(|it| it.rule))
    };

    let audit_only = chain_of([classic("p", value!({}), [looks_up("slow", "Audit")])]);
    assert_eq!(audit_only.needs(&route, &request), Needs { audit: true, ..Needs::default() });
    let mixed = chain_of([classic(
        "p",
        value!({}),
        [looks_up("slow", "Audit"), needs_team("fast", "Enforce")],
    )]);
    assert_eq!(
        names(decide(&mixed, &route, &request, &Isolated::default(), None).results),
        ["fast"]
    );
    assert_eq!(
        names(mixed.audit(
            &route,
            &request,
            &request.object,
            &Isolated::default(),
            AdmitOptions::default()
        )),
        ["slow"]
    );
}

#[test]
fn a_policy_with_match_conditions_runs_on_its_own_path_only() {
    let spec = value!({"webhookConfiguration": {"matchConditions": [{"name": "c", "expression": "true"}]}});
    let chain = chain_of([classic("p", spec, [needs_team("r", "Enforce")])]);
    assert_eq!(ask(&chain, "/validate/fail"), allowed());
    assert!(refusal(&ask(&chain, "/validate/fail/finegrained/p")).contains("needs a team"));
}

#[test]
fn a_mutation_that_fails_halfway_changes_nothing() {
    let policies = |failure| {
        let spec = value!({"failurePolicy": failure});
        let broken = [labels("first", "1"), labels("second", "{{ request.object.missing }}")];
        [classic("broken", spec.clone(), broken), classic("sound", spec, [labels("third", "3")])]
    };
    let response = ask(&chain_of(policies("Ignore")), "/mutate/ignore");
    assert_eq!(
        patch_of(&response),
        value!([{"op": "add", "path": "/metadata/labels/third", "value": "3"}])
    );
    let response = ask(&chain_of(policies("Fail")), "/mutate/fail");
    assert!(refusal(&response).starts_with(
        "mutation policy broken error: failed to apply policy broken rules [second: "
    ));
}

#[test]
fn cel_policies_run_by_name() {
    let chain = chain_of([
        validating("a", "Deny", "false"),
        validating("b", "Deny", "false"),
        validating("c", "Warn", "false"),
    ]);
    let response = ask(&chain, "/vpol/a/b/c");
    assert_eq!(refusal(&response), "Policy a failed: no; Policy b failed: no");
    assert_eq!(response.at(&["warnings"]), &value!(["Policy c failed: no"]));
    assert_eq!(refusal(&ask(&chain, "/vpol/b")), "Policy b failed: no");
    assert_eq!([ask(&chain, "/nvpol/a"), ask(&chain, "/validate/fail")], [allowed(), allowed()]);
}

#[test]
fn a_policy_that_reads_managed_fields_sees_them() {
    let chain = chain_of([validating(
        "a",
        "Deny",
        "object.metadata.managedFields[0].manager == 'kubectl'",
    )]);
    assert_eq!(ask(&chain, "/vpol/a"), allowed());
}

#[test]
fn filtered_resources_and_excluded_users_meet_no_policy() {
    for settings in
        [value!({"resourceFilters": "[ConfigMap,a,*]"}), value!({"excludeUsernames": "a*"})]
    {
        let chain = chain_with(
            [classic("p", value!({}), [needs_team("r", "Enforce")])],
            settings,
            AdmissionFlags::default(),
        );
        assert_eq!(ask(&chain, "/validate/fail"), allowed());
    }
}

#[test]
fn only_the_controllers_change_a_managed_resource() {
    let chain = chain_with(
        [],
        Value::Null,
        AdmissionFlags { managers: Some("sa:".into()), ..AdmissionFlags::default() },
    );
    let mut review = review();
    review.set_at(
        &["request", "oldObject", "metadata", "labels", "app.kubernetes.io/managed-by"],
        "kyverno",
    );
    assert_eq!(
        refusal(&send(&chain, "/validate/fail", &review)),
        "A kyverno managed resource can only be modified by kyverno"
    );
    review.set_at(&["request", "userInfo", "username"], "sa:background");
    assert_eq!(send(&chain, "/validate/fail", &review), allowed());
}

#[test]
fn a_malformed_review_is_an_error_and_never_an_answer() {
    let outcome = |body: &str| {
        answer_review(
            &chain_of([]),
            "/validate/fail",
            body.to_owned(),
            &Value::Null,
            &Isolated::default(),
        )
    };
    for body in ["", "{", "[]", "{}", r#"{"request": 1}"#, &"[".repeat(100_000)] {
        assert!(outcome(body).is_err(), "{body:.20}");
    }
    for field in ["uid", "operation", "kind", "resource", "object", "oldObject"] {
        let mut review = review();
        review.set_at(&["request", field], 7);
        assert!(
            matches!(outcome(&review.to_string()), Err(Failure::Malformed(ReviewError::Field(_)))),
            "{field}"
        );
    }
}
