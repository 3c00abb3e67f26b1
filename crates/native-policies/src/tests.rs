use kanon_client::{Catalog, Served};
use kanon_engine::{ApiResource, Compiled, Exception, ExceptionScope, GroupVersionKind};
use kanon_value::value;

use crate::*;

fn catalog() -> Catalog {
    let served = |(version, kind, plural): (&str, &str, &str)| {
        let kind = GroupVersionKind::new(version, kind);
        Served::new(ApiResource { kind, plural: plural.into(), ..ApiResource::default() }, ["list"])
    };
    [
        ("apps/v1", "Deployment", "deployments"),
        ("apps/v1", "StatefulSet", "statefulsets"),
        ("v1", "Namespace", "namespaces"),
    ]
    .into_iter()
    .map(served)
    .collect()
}

fn rule(filters: &Value) -> Value {
    let cel = value!({"generate": true, "expressions": [{"expression": "true"}]});
    value!({"name": "r", "match": {"any": filters}, "validate": {"cel": cel}})
}

/// The constraints that the ClusterPolicy `p` comes to.
fn of_spec(spec: &Value, exceptions: &[&Exception]) -> Result<Value, String> {
    from_rule::translate("p", &kanon_api::Typed::read(spec), exceptions, &catalog())
        .map(|native| native.policy.at(&["matchConstraints"]).clone())
}

fn of_rule(filters: &Value) -> Result<Value, String> {
    of_spec(&value!({"rules": [rule(filters)]}), &[])
}

fn deployments() -> Value {
    value!([{"resources": {"kinds": ["Deployment"]}}])
}

#[test]
fn a_condition_that_would_be_lost_is_an_obstacle() {
    let mut guarded = rule(&deployments());
    guarded.set_at(
        &["preconditions"],
        value!({"all": [{"key": 1, "operator": "Equals", "value": 2}]}),
    );
    let webhook = value!({"matchConditions": conditions(&["false"])});
    assert!(of_rule(&deployments()).is_ok());
    for spec in [
        value!({"rules": [guarded]}),
        value!({"rules": [rule(&deployments())], "webhookConfiguration": webhook}),
    ] {
        assert!(of_spec(&spec, &[]).is_err(), "{spec}");
    }
}

#[test]
fn an_exception_for_the_rules_of_another_policy_excludes_nothing() {
    let exclusions = |own_rule: &str| {
        let entries = value!([{"policyName": "p", "ruleNames": [own_rule]}, {"policyName": "q", "ruleNames": ["*"]}]);
        let spec = value!({"exceptions": entries, "match": {"any": deployments()}});
        let document = value!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e"}, "spec": spec});
        let Some(Ok(Compiled::Exception(exception))) = kanon_engine::compile(&document) else {
            panic!("{document}")
        };
        let constraints = of_spec(&value!({"rules": [rule(&deployments())]}), &[&exception]);
        constraints.unwrap().list_at(&["excludeResourceRules"]).len()
    };
    assert_eq!(["r", "other"].map(exclusions), [1, 0]);
}

#[test]
fn kinds_share_a_rule_only_if_their_names_agree() {
    let resources = |names: &[&str]| {
        let filters = value!([{"resources": {"kinds": ["StatefulSet"], "names": names}}, {"resources": {"kinds": ["Deployment"]}}]);
        let constraints = of_rule(&filters).unwrap();
        constraints
            .list_at(&["resourceRules"])
            .iter()
            .map(|rule| rule.at(&["resources"]).clone())
            .collect::<Value>()
    };
    assert_eq!(resources(&[]), value!([["deployments", "statefulsets"]]));
    assert_eq!(resources(&["a"]), value!([["statefulsets"], ["deployments"]]));
}

#[test]
fn what_a_native_policy_cannot_say_is_an_obstacle() {
    for filters in [
        value!([{"resources": {"kinds": ["Deployment"], "namespaces": ["a"]}}, {"resources": {"kinds": ["StatefulSet"]}}]),
        value!([{"resources": {"kinds": ["Deployment"], "names": ["a*"]}}]),
        value!([{"resources": {"kinds": ["Deployment"]}, "clusterRoles": ["admin"]}]),
        value!([{"resources": {"kinds": ["Unknown"]}}]),
    ] {
        assert!(of_rule(&filters).is_err(), "{filters}");
    }
}

fn of_cel(exceptions: &[Value], scope: &ExceptionScope) -> Value {
    let document = |kind: &str, name: String, spec: Value| value!({"apiVersion": "policies.kyverno.io/v1", "kind": kind, "metadata": {"name": name, "namespace": "a"}, "spec": spec});
    let rule = value!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["deployments"]});
    let spec = value!({
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "object.metadata.name in exceptions.allowedValues", "message": "not in exceptions.allowedImages"}],
    });
    let exceptions = exceptions.iter().enumerate().map(|(index, spec)| {
        let mut spec = spec.clone();
        spec.set_at(&["policyRefs"], value!([{"kind": "ValidatingPolicy", "name": "p"}]));
        document("PolicyException", format!("e{index}"), spec)
    });
    let snapshot = Snapshot::default().updated(exceptions.chain([document(
        "ValidatingPolicy",
        "p".into(),
        spec,
    )]));
    let policy = snapshot.set.policies().next().unwrap();
    let now = "2030-01-01T00:00:00Z".parse().unwrap();
    from_cel::translate(policy, &exceptions_in_force(&snapshot.set, policy, scope, now))
        .unwrap()
        .policy
}

fn conditions(expressions: &[&str]) -> Value {
    expressions
        .iter()
        .enumerate()
        .map(|(index, it)| value!({"name": format!("c{index}"), "expression": it}))
        .collect()
}

#[test]
fn an_exception_exempts_only_when_all_its_conditions_hold() {
    let exceptions =
        [&["1 < 2", "2 < 3"][..], &["3 < 4"]].map(|it| value!({"matchConditions": conditions(it)}));
    assert_eq!(
        *of_cel(&exceptions, &ExceptionScope::Everywhere).at(&["matchConditions"]),
        value!([
            {"name": "c0", "expression": "!((1 < 2) && (2 < 3))"},
            {"name": "kyverno.io/exception-1", "expression": "!(3 < 4)"},
        ])
    );
}

#[test]
fn an_exception_that_is_out_of_force_is_left_out() {
    let live = value!({"matchConditions": conditions(&["true"])});
    let mut expired = live.clone();
    expired.set_at(&["expiresAt"], "2029-01-01T00:00:00Z");
    for (exception, scope) in [
        (expired, ExceptionScope::Everywhere),
        (live.clone(), ExceptionScope::Disabled),
        (live, ExceptionScope::Namespace("other".into())),
    ] {
        assert!(of_cel(&[exception], &scope).list_at(&["matchConditions"]).is_empty(), "{scope:?}");
    }
}

#[test]
fn allowed_values_become_a_variable_and_exempt_nothing_else() {
    let exceptions = [
        value!({"allowedValues": ["it's"]}),
        value!({"allowedValues": ["b"], "matchConditions": conditions(&["1 < 2"])}),
    ];
    let native = of_cel(&exceptions, &ExceptionScope::Everywhere);
    assert!(native.list_at(&["matchConditions"]).is_empty());
    assert_eq!(
        *native.at(&["variables"]),
        value!([{"name": "allowedValues", "expression": r"['it\'s'] + ((1 < 2) ? ['b'] : [])"}])
    );
    assert_eq!(
        native.list_at(&["validations"])[0].str_at(&["expression"]),
        "object.metadata.name in variables.allowedValues"
    );
}

/// Whether the native policy for `rule` looks at a Deployment, when the ConfigMap has `data`.
fn applies(
    rule: &Value,
    data: &Value,
    namespace: &str,
    name: &str,
    user: &Value,
) -> Result<bool, String> {
    use kanon_engine::{Evaluation, Isolated, Origin, Outcome, Request, Settings, Stage, User};

    let mut native = from_rule::translate(
        "p",
        &kanon_api::Typed::read(&value!({"rules": [rule]})),
        &[],
        &catalog(),
    )?;
    let config = kanon_cluster::config::Config::read(data, Settings::default());
    exemptions::add(&mut native, &config, Default::default(), true, &catalog())?;
    let document = value!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy", "metadata": {"name": "p"}, "spec": native.policy});
    let set = kanon_engine::PolicySet::from_iter(kanon_engine::compile(&document).unwrap());
    let object = value!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": namespace}});
    let request = Request {
        user: User::from_user_info(user),
        ..Request::create(Origin::Admission, object, "deployments")
    };
    let results = Evaluation::new(&set, &request, &Isolated::default(), &config.engine)
        .run(Stage::Validate, |_| true);
    assert!(!results[0].has(Outcome::Error), "{}", results[0].rules[0].message());
    Ok(results[0].has(Outcome::Pass))
}

#[test]
fn a_native_policy_keeps_every_exemption() {
    let mut rule = rule(&deployments());
    rule.set_at(&["exclude"], value!({"any": [{"resources": {"namespaces": ["excluded"]}}]}));
    let data = value!({
        "resourceFilters": "[*/*,kube-system,*] [Deployment,a,own.*] [StatefulSet,*,*] [Deployment/?*,*,*]",
        "excludeGroups": "system:node*",
        "excludeUsernames": "robot, !node-7",
        "matchConditions": r#"[{"name": "c", "expression": "request.name != 'skipped'"}]"#,
    });
    let [person, robot] = ["ann", "robot"].map(|name| value!({"username": name}));
    let [node, listed] =
        ["node-1", "node-7"].map(|name| value!({"username": name, "groups": ["system:nodes"]}));
    for (namespace, name, user, expected) in [
        ("a", "web", &person, true),
        ("a", "owner", &person, true),
        ("a", "web", &listed, true),
        ("excluded", "web", &person, false),
        ("kube-system", "web", &person, false),
        ("a", "own.web", &person, false),
        ("a", "skipped", &person, false),
        ("a", "web", &robot, false),
        ("a", "web", &node, false),
    ] {
        assert_eq!(
            applies(&rule, &data, namespace, name, user),
            Ok(expected),
            "{namespace}/{name} {user}"
        );
    }
    let by_role = applies(&rule, &value!({"excludeClusterRoles": "admin"}), "a", "web", &person);
    assert!(by_role.unwrap_err().contains("by their roles"));
}
