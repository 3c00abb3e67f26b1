//! The rights that the author of a namespaced policy is asked for.

use std::cell::RefCell;

use kanon_value::{value, yaml};

use super::*;

/// Lacks only the right to do everything, and notes the other questions.
#[derive(Default)]
struct Author(RefCell<Vec<String>>);

impl Cluster for Author {
    fn discover(&self, selector: &KindSelector) -> Result<Vec<ApiResource>, LookupError> {
        StockCluster { withheld: "" }.discover(selector)
    }

    fn user(&self, _: Controller) -> Option<String> {
        None
    }

    fn allows(&self, _: Permission<'_>) -> Result<bool, LookupError> {
        Ok(true)
    }

    fn author_may(&self, right: &Right, namespace: &str) -> Result<bool, LookupError> {
        assert_eq!(namespace, "a");
        self.0.borrow_mut().push(right.to_string());
        Ok(right.verb != "*")
    }
}

/// The questions after the first, and the refusal.
fn asked(document: &Value, old: Option<&Value>) -> (String, Option<String>) {
    let author = Author::default();
    let refusal =
        check(document, &Context { old, cluster: Some(&author), settings: None }).refusal();
    (author.0.take().get(1..).unwrap_or_default().join(", "), refusal)
}

fn document(api_version: &str, kind: &str, spec: Value) -> Value {
    value!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "p", "namespace": "a"}, "spec": spec})
}

fn policy(mut rule: Value) -> Value {
    rule.set_at(&["name"], "r");
    if rule.get("match").is_none() {
        rule.set_at(&["match"], value!({"resources": {"kinds": ["Service"]}}));
    }
    document("kyverno.io/v1", "Policy", value!({"background": false, "rules": [rule]}))
}

/// Each line is `YAML => rights`, without the right to read the Services that are matched.
fn assert_rights(table: &str, document: impl Fn(Value) -> Value) {
    let wrong = table.lines().map(str::trim).filter(|line| !line.is_empty()).filter_map(|line| {
        let (text, expected) = line.split_once(" => ").unwrap();
        let (rights, refusal) =
            asked(&document(yaml::parse(&format!("{{{text}}}")).unwrap()), None);
        let rights = rights.replace(".rbac.authorization.k8s.io", "");
        let rights: Vec<_> = rights.split(", ").filter(|it| *it != "get services").collect();
        let agrees = match expected {
            "everything" => rights.contains(&"* *.*") && refusal.is_some(),
            _ => rights.join(", ") == expected,
        };
        (!agrees).then(|| format!("{line}\n  {rights:?} {refusal:?}"))
    });
    assert_eq!(wrong.collect::<Vec<_>>().join("\n"), "");
}

#[test]
fn a_policy_needs_what_its_rules_read_and_write() {
    let table = r#"
        match: {resources: {kinds: [Secret]}}, validate: {deny: {}} => get secrets
        match: {resources: {kinds: [Pod/exec]}}, validate: {deny: {}} => get pods
        match: {resources: {kinds: [ResourceQuota]}}, mutate: {patchStrategicMerge: {spec: {}}} => get resourcequotas, update resourcequotas
        mutate: {targets: [{apiVersion: v1, kind: LimitRange, name: l}], patchStrategicMerge: {spec: {}}} => get limitranges/l, update limitranges/l
        generate: {apiVersion: v1, kind: ResourceQuota, name: q, namespace: a, synchronize: true, data: {}} => create resourcequotas, delete resourcequotas/q, update resourcequotas/q
        generate: {apiVersion: v1, kind: Secret, name: b, namespace: a, clone: {namespace: a, name: s}} => create secrets, get secrets/s
        generate: {apiVersion: v1, kind: '{{request.object.spec.type}}', name: b, namespace: a, data: {}} => everything
        generate: {apiVersion: kyverno.io/v1, kind: Policy, name: b, namespace: a, data: {}} => everything
        generate: {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, name: b, namespace: a, data: {}} => create roles, escalate roles
        generate: {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, name: b, namespace: a, data: {roleRef: {kind: ClusterRole, name: view}}} => bind clusterroles/view, create rolebindings
        validate: {foreach: [{list: request.object.spec.ports, foreach: [{list: element, context: [{name: c, configMap: {name: m, namespace: a}}], deny: {}}]}]} => get configmaps/m
        context: [{name: c, apiCall: {urlPath: '/apis/apps/v1/namespaces/{{request.namespace}}/deployments'}}], validate: {deny: {}} => get deployments.apps, list deployments.apps
        context: [{name: c, apiCall: {urlPath: '{{request.object.spec.type}}'}}], validate: {deny: {}} => get *.*, list *.*
        context: [{name: c, apiCall: {method: POST, urlPath: /api/v1/namespaces/a/serviceaccounts/s/token}}], validate: {deny: {}} => create serviceaccounts --subresource=token
        context: [{name: c, imageRegistry: {reference: x, imageRegistryCredentials: {secrets: [s]}}}], validate: {deny: {}} => get secrets
    "#;
    assert_rights(table, policy);
}

#[test]
fn only_a_rule_on_names_and_labels_at_admission_needs_no_right_to_read() {
    let name = r#"validate: {pattern: {metadata: {name: "?*", labels: {a: b}}}}"#;
    let condition = |text| {
        format!(r#"webhookConfiguration: {{matchConditions: [{{name: c, expression: "{text}"}}]}}"#)
    };
    for (rule, spec, expected) in [
        (name, String::new(), ""),
        (name, condition("object.metadata.labels['app'] == 'web'"), ""),
        (name, condition("object.spec.type == 'NodePort'"), "get services"),
        (name, condition("dyn(object).metadata.name == 'a'"), "get services"),
        (name, condition("has(object.metadata.annotations)"), "get services"),
        (name, condition("request.userInfo.username == 'a'"), "get services"),
        (name, "background: true".into(), "get services"),
        (
            &format!("{name}, match: {{resources: {{kinds: [Secret]}}}}"),
            String::new(),
            "get secrets",
        ),
        (
            &format!("{name}, exclude: {{resources: {{annotations: {{a: b}}}}}}"),
            String::new(),
            "get services",
        ),
        ("validate: {pattern: {metadata: {annotations: {a: b}}}}", String::new(), "get services"),
        (
            "validate: {pattern: {metadata: {name: a}, (spec): {type: b}}}",
            String::new(),
            "get services",
        ),
        (
            "validate: {message: '{{request.object.spec}}', pattern: {metadata: {name: a}}}",
            String::new(),
            "get services",
        ),
    ] {
        let mut document = policy(yaml::parse(&format!("{{{rule}}}")).unwrap());
        for (key, value) in yaml::parse(&format!("{{{spec}}}")).unwrap().as_map().unwrap() {
            document.set_at(&["spec", key], value.clone());
        }
        assert_eq!(asked(&document, None), (expected.into(), None), "{rule} {spec}");
    }
}

#[test]
fn a_cel_policy_needs_what_its_expressions_read_and_write() {
    let table = r#"
        kind: Validating, validations: [{expression: "cel.bind(http, resource, http.Get('v1', 'secrets', 's').size() > 0)"}] => get secrets
        kind: Validating, validations: [{expression: "resource.List(resource.ToGVR('apps/v1', 'Deployment')).size() > 0"}] => list deployments.apps
        kind: Validating, validations: [{expression: "resource.List('v1', object.kind).size() > 0"}] => list *.*
        kind: Deleting, schedule: '* * * * *' => delete services, list services
        kind: Generating, variables: [{name: s, expression: "resource.Get('v1', 'secrets', 's')"}], generate: [{expression: 'generator.Apply([variables.s])'}] => create secrets, get secrets
        kind: Generating, generate: [{expression: "generator.Apply([{'apiVersion': dyn('v1'), 'kind': dyn('LimitRange')}])"}] => create limitranges
        kind: Generating, generate: [{expression: "generator.Apply([{'apiVersion': 'v1', 'kind': 'Pod', object.kind: 'Secret'}])"}] => everything
        kind: Generating, generate: [{expression: 'generator.Apply([object.spec])'}] => everything
        kind: Generating, generate: [{template: {value: '{apiVersion: v1, kind: LimitRange}'}}] => create limitranges
    "#;
    assert_rights(table, |mut spec| {
        let kind = format!("Namespaced{}Policy", spec.remove_at(&["kind"]).unwrap().str_at(&[]));
        let rule = value!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["services"]});
        spec.set_at(&["matchConstraints", "resourceRules"], vec![rule]);
        document("policies.kyverno.io/v1beta1", &kind, spec)
    });
}

#[test]
fn an_update_is_asked_about_only_if_it_can_change_what_the_policy_does() {
    let old = policy(value!({"validate": {"deny": {}}}));
    let mut new = old.clone();
    new.set_at(&["metadata", "labels", "a"], "b");
    assert_eq!(asked(&new, Some(&old)), (String::new(), None));
    new.set_at(&["metadata", "annotations", crate::classic::CONTROLLERS_ANNOTATION], "Secret");
    assert_eq!(asked(&new, Some(&old)).0, "get services");
}

#[test]
fn the_questions_are_bounded() {
    let entry = |n| value!({"name": format!("c{n}"), "configMap": {"name": format!("m{n}"), "namespace": "a"}});
    let many = policy(
        value!({"context": Value::from_iter((0..300).map(entry)), "validate": {"deny": {}}}),
    );
    let (questions, refusal) = asked(&many, None);
    assert!(questions.is_empty() && refusal.unwrap().contains("more than 200 rights"));
}
