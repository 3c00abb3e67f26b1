use kanon_value::FieldPath;

use super::*;
use crate::trace::Clause;
use crate::{Operation, Payload};

fn policy(fields: &[&str]) -> String {
    document("ValidatingPolicy", &[&[PODS], fields].concat())
}

fn constrained(constraints: &str) -> String {
    document(
        "ValidatingPolicy",
        &[&format!("matchConstraints: {constraints}"), "validations: [{expression: 'true'}]"],
    )
}

fn unmet(text: &str, request: &Request) -> Vec<(String, Value)> {
    let (result, events) = Cluster::default().traced(text, Stage::Validate, request);
    assert!(result.is_none());
    let Some(Event::NotMatched(clauses) | Event::Excluded(clauses)) = events.last() else {
        panic!("{events:?}")
    };
    clauses.iter().map(|Clause { path, found, .. }| (path.to_string(), found.clone())).collect()
}

#[test]
fn the_first_false_validation_decides() {
    let text = policy(&[
        "variables: [{name: app, expression: object.metadata.labels.app}]",
        "validations: [{expression: 'true'}, {expression: \"variables.app == 'db'\", messageExpression: \"'not ' + variables.app\"}, {expression: 'false'}]",
        "auditAnnotations: [{key: app, valueExpression: variables.app}, {key: unset, valueExpression: 'null'}]",
    ]);
    let [result] = &Cluster::default().results(&text, Stage::Validate, &create(POD))[..] else {
        panic!()
    };
    assert_eq!(outcome(result), "fail: not web");
    assert_eq!(result.policy_path.to_string(), "spec.validations[1].expression");
    assert_eq!(
        result.properties,
        [("app".into(), "web".into()), ("cel.validationIndex".into(), "1".into())]
    );
    assert!(result.actions.deny);
}

#[test]
fn messages_fall_back_and_errors_are_errors() {
    for (validation, expected) in [
        ("{expression: 'true'}", "pass: success"),
        ("{expression: 'false'}", "fail: CEL expression validation failed at index 0"),
        (
            "{expression: 'false', messageExpression: string(object.x)}",
            "fail: failed to evaluate message expression: no such key: x",
        ),
        ("{expression: object.x == 1}", "error: error: no such key: x"),
        ("{expression: oldObject.size() == 0 && request.oldObject == null}", "pass: success"),
    ] {
        assert_eq!(
            validate(&policy(&[&format!("validations: [{validation}]")]), &create(POD)),
            expected
        );
    }
}

#[test]
fn a_false_condition_outweighs_an_error() {
    let broken = "{name: a, expression: object.x == 1}";
    let run = |conditions: String, failure_policy, origin| {
        let fields = [
            format!("matchConditions: [{conditions}]"),
            format!("failurePolicy: {failure_policy}"),
        ];
        validate(&policy(&[&fields[0], &fields[1]]), &Request { origin, ..create(POD) })
    };
    assert_eq!(
        run(broken.into(), "Fail", Origin::Admission),
        "error: failed to load context: no such key: x"
    );
    assert_eq!(run(broken.into(), "Ignore", Origin::Admission), "skip: skip");
    assert_eq!(
        run(format!("{broken}, {{name: b, expression: 'false'}}"), "Fail", Origin::Admission),
        "skip: skip"
    );
    assert_eq!(run("{name: b, expression: 'false'}".into(), "Fail", Origin::Scan), "none");
}

#[test]
fn every_expression_that_does_not_compile_is_named() {
    let errors =
        refusal(&policy(&["validations: [{expression: '1 +'}, {expression: object.spec}]"]));
    assert!(errors.contains("spec.validations[0].expression: compilation failed"), "{errors}");
    assert!(
        errors.contains("spec.validations[1].expression: must evaluate to bool but got dyn"),
        "{errors}"
    );
}

#[test]
fn autogen_reaches_into_templates_but_keeps_the_namespace() {
    let check = "object.metadata.namespace == 'shop' && object.metadata.labels.app == 'web' && object.spec.hostPID == false";
    let text =
        policy(&[&format!("validations: [{{expression: \"{check}\", message: see object.spec}}]")]);
    let template = |host_pid| {
        format!(
            "{{template: {{metadata: {{labels: {{app: web}}}}, spec: {{hostPID: {host_pid}}}}}}}"
        )
    };
    assert_eq!(
        validate(&text, &controller("apps/v1", "Deployment", &template(false))),
        "pass: success"
    );
    assert_eq!(
        validate(&text, &controller("batch/v1", "Job", &template(true))),
        "fail: see object.spec"
    );
    let cron_job = controller(
        "batch/v1",
        "CronJob",
        &format!("{{jobTemplate: {{spec: {}}}}}", template(true)),
    );
    assert_eq!(validate(&text, &cron_job), "fail: see object.spec");
}

#[test]
fn autogen_covers_the_chosen_controllers() {
    let configs = |field: &str| {
        let status =
            policies(&policy(&[field])).policies().next().unwrap().as_cel().unwrap().autogen();
        let kinds = status.configs.iter().flat_map(|(name, config)| {
            config.targets.iter().map(move |one| format!("{name}/{}", one.kind))
        });
        kinds.collect::<Vec<_>>()
    };
    assert_eq!(configs("failurePolicy: Fail").len(), 6);
    assert_eq!(
        configs("autogen: {podControllers: {controllers: [jobs, cronjobs]}}"),
        ["cronjobs/CronJob", "defaults/Job"]
    );
    assert!(configs("autogen: {podControllers: {controllers: []}}").is_empty());
}

#[test]
fn constraints_select_as_kubernetes_does() {
    let rule = |fields: &str| {
        format!("{{apiGroups: ['*'], apiVersions: ['*'], operations: ['*'], {fields}}}")
    };
    let only = |fields: &str| format!("{{resourceRules: [{}]}}", rule(fields));
    let exec = Request { subresource: "exec".into(), operation: Operation::Connect, ..create(POD) };
    let unnamed =
        create("{apiVersion: v1, kind: Pod, metadata: {generateName: web-, namespace: shop}}");
    let namespace =
        create("{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: a}}}");
    for (constraints, request, selected) in [
        (only("resources: ['*']"), &exec, false),
        (only("resources: ['*/*']"), &exec, true),
        (only("resources: [pods/exec]"), &create(POD), false),
        (only("resources: [pods], resourceNames: [web]"), &unnamed, true),
        (only("resources: [pods], resourceNames: [db]"), &create(POD), false),
        (only("resources: ['*'], scope: Cluster"), &create(POD), false),
        (only("resources: ['*'], scope: Cluster"), &namespace, true),
        ("{namespaceSelector: {matchLabels: {tier: a}}}".into(), &namespace, true),
        ("{namespaceSelector: {matchLabels: {tier: b}}}".into(), &namespace, false),
        (
            "{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}}".into(),
            &create(POD),
            true,
        ),
        (
            "{objectSelector: {matchLabels: {app: web}}}".into(),
            &create(POD).with_operation(Operation::Delete),
            true,
        ),
        (
            "{objectSelector: {matchExpressions: [{key: app, operator: DoesNotExist}]}}".into(),
            &create(POD),
            false,
        ),
    ] {
        assert_eq!(
            validate(&constrained(&constraints), request) != "none",
            selected,
            "{constraints}"
        );
    }
}

#[test]
fn the_index_rules_out_only_the_namespaces_that_a_selector_does() {
    let name = "kubernetes.io/metadata.name";
    let test = |operator, values| {
        format!("matchExpressions: [{{key: {name}, operator: {operator}, values: [{values}]}}]")
    };
    let too_many = Vec::from_iter((0..100).map(|it| format!("n{it}"))).join(", ");
    let selectors = [
        (format!("matchLabels: {{{name}: shop}}"), true, true),
        (format!("matchLabels: {{{name}: bank}}"), false, false),
        (test("In", "bank, shop"), true, true),
        (test("In", "bank, mill"), false, false),
        (test("In", &too_many), true, false),
        (test("NotIn", "bank"), true, true),
        ("matchLabels: {team: bank}".into(), true, false),
    ];
    let node = create("{apiVersion: v1, kind: Node, metadata: {name: a}}");
    let bank = create(&format!(
        "{{apiVersion: v1, kind: Namespace, metadata: {{name: shop, labels: {{{name}: bank}}}}}}"
    ));
    for (selector, is_candidate, is_selected) in selectors {
        let text = constrained(&format!(
            "{{namespaceSelector: {{{selector}}}, resourceRules: [{{apiGroups: [''], apiVersions: [v1], operations: ['*'], resources: [pods, nodes, namespaces]}}]}}"
        ));
        let is_found = |request| policies(&text).candidates(Stage::Validate, request).count() == 1;
        assert_eq!(validate(&text, &create(POD)) != "none", is_selected, "{selector}");
        assert_ne!(validate(&text, &node), "none", "{selector}");
        let pod = create(POD);
        assert_eq!([&pod, &bank].map(is_found), [is_candidate, true], "{selector}");
    }
}

#[test]
fn a_miss_names_the_clauses_of_the_closest_variant() {
    let update = controller("apps/v1", "Deployment", "{}").with_operation(Operation::Update);
    assert_eq!(
        unmet(&policy(&[]), &update),
        [("spec.matchConstraints.resourceRules[0].operations".into(), "UPDATE".into())]
    );
    let excluding = "{excludeResourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: ['*'], resourceNames: [web]}]}";
    let path = "spec.matchConstraints.excludeResourceRules[0].resourceNames";
    assert_eq!(unmet(&constrained(excluding), &create(POD)), [(path.into(), "web".into())]);
}

#[test]
fn a_trace_shows_values_but_not_a_secret() {
    let reading = |source: &str| {
        let variables = format!("variables: [{{name: v, expression: \"{source}\"}}]");
        let text = policy(&[&variables, "validations: [{expression: \"variables.v == 'x'\"}]"]);
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: shop}, data: {key: c2VjcmV0}}";
        Cluster::of(&[secret]).traced(&text, Stage::Validate, &create(POD)).1
    };
    let events = reading("object.metadata.name");
    assert!(events.iter().any(
        |event| matches!(event, Event::Variable { value: Ok(value), .. } if *value == "web".into())
    ));
    let decided = FieldPath::of(&["spec", "validations"]).join(0).join("expression");
    assert!(
        events
            .iter()
            .any(|event| matches!(event, Event::Expression { path, .. } if *path == decided))
    );
    let hidden =
        format!("{:?}", &reading("resource.Get('v1', 'secrets', 'shop', 's').data.key")[1..]);
    assert!(hidden.contains("(hidden)") && !hidden.contains("c2VjcmV0"), "{hidden}");
}

#[test]
fn a_namespaced_policy_reads_only_its_namespace() {
    let map = |namespace| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: c, namespace: {namespace}}}}}"
        )
    };
    let cluster = Cluster::of(&[&map("shop"), &map("bank")]);
    let run = |check: &str| {
        let text = document(
            "NamespacedValidatingPolicy",
            &[PODS, &format!("validations: [{{expression: \"{check}\"}}]")],
        );
        cluster.verdict(&text, Stage::Validate, &create(POD))
    };
    assert_eq!(
        run("resource.List('v1', 'configmaps').items.map(c, c.metadata.namespace) == ['shop']"),
        "pass: success"
    );
    for check in
        ["resource.List('v1', 'nodes').items.size() == 0", "globalContext.Get('all', '') == null"]
    {
        assert!(run(check).contains("may not access"), "{check}");
    }
}

#[test]
fn a_dry_run_posts_nothing_real() {
    let post = "resource.Post('v1', 'configmaps', 'shop', {'kind': dyn('ConfigMap')}).status.allowed == true";
    let cluster = Cluster::default();
    let text = policy(&[&format!("validations: [{{expression: \"{post}\"}}]")]);
    assert_eq!(
        cluster.verdict(&text, Stage::Validate, &Request { dry_run: true, ..create(POD) }),
        "pass: success"
    );
    assert_eq!(cluster.posts.borrow()[0].0, "/api/v1/namespaces/shop/configmaps?dryRun=All");
}

#[test]
fn each_mode_sees_its_own_payload() {
    let run = |mode: &str, expression: &str, payload, object: &str| {
        let fields = [
            format!("evaluation: {{mode: {mode}}}"),
            format!("validations: [{{expression: \"{expression}\"}}]"),
        ];
        let request = Request { payload, object: parse(object), ..Request::default() };
        validate(&document("ValidatingPolicy", &[&fields[0], &fields[1]]), &request)
    };
    assert_eq!(run("JSON", "object.size == 1", Payload::Json, "{size: 1}"), "pass: success");
    assert_eq!(run("JSON", "true", Payload::Http, "{}"), "none");
    let http = "object.attributes.method == 'GET' ? null : http.Denied('read only').Response()";
    assert_eq!(
        run("HTTP", http, Payload::Http, "{attributes: {method: PUT}}"),
        "fail: request denied, reason: read only"
    );
    assert_eq!(
        run("HTTP", http, Payload::Http, "{attributes: {method: GET}}"),
        "skip: request does not match"
    );
    assert_eq!(
        run("HTTP", "http.Allowed().Response()", Payload::Http, "{}"),
        "pass: request allowed"
    );
    assert_eq!(
        run("Envoy", "envoy.Denied(403).Response()", Payload::Envoy, "{}"),
        "fail: request denied with status code 403"
    );
    assert_eq!(
        run("Envoy", "envoy.Allowed().Response()", Payload::Envoy, "{}"),
        "pass: request allowed"
    );
    let literal = |code| {
        let response = "envoy.service.auth.v3.CheckResponse";
        let literal = format!("{response}{{status: google.rpc.Status{{code: {code}}}}}");
        run("Envoy", &literal, Payload::Envoy, "{}")
    };
    assert_eq!(literal(0), "pass: request allowed");
    assert!(literal(7).starts_with("fail: request denied"), "{}", literal(7));
}

#[test]
fn the_options_of_an_exec_are_in_the_namespace_of_its_pod() {
    let execs = PODS.replace("[pods]", "[pods/exec]").replace("CREATE", "CONNECT");
    let check =
        "validations: [{expression: \"object.metadata.namespace != 'shop'\", message: not here}]";
    let request = Request {
        operation: crate::Operation::Connect,
        subresource: "exec".into(),
        object: parse("{apiVersion: v1, kind: PodExecOptions, command: [sh]}"),
        ..create(POD)
    };
    assert_eq!(
        validate(&document("ValidatingPolicy", &[&execs, check]), &request),
        "fail: not here"
    );
}
