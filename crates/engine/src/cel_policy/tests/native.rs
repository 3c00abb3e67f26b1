use super::*;

const LIMITED: [&str; 3] = [
    PODS,
    "paramKind: {apiVersion: v1, kind: ConfigMap}",
    "validations: [{expression: 'size(object.spec.containers) <= int(params.data.max)'}]",
];

fn limits() -> Cluster {
    let limit = |name, max| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: shop, labels: {{limit: 'y'}}}}, data: {{max: '{max}'}}}}"
        )
    };
    Cluster::of(&[&limit("loose", 5), &limit("tight", 0)])
}

fn binding(name: &str, fields: &[&str]) -> String {
    let text = document("ValidatingAdmissionPolicyBinding", &[&["policyName: p"], fields].concat());
    text.replacen("name: p,", &format!("name: {name},"), 1)
}

fn rule(fields: &str) -> String {
    let rule = format!("{{name: r, match: {{any: [{{resources: {{kinds: [Pod]}}}}]}}, {fields}}}");
    format!(
        "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{rules: [{rule}]}}}}"
    )
}

#[test]
fn a_passing_binding_does_not_hide_a_failing_one() {
    let text = document("ValidatingAdmissionPolicy", &LIMITED)
        + &binding("a", &["paramRef: {name: tight}", "validationActions: [Audit]"])
        + &binding("b", &["paramRef: {name: loose}"]);
    let [result] = &limits().results(&text, Stage::Validate, &create(POD))[..] else { panic!() };
    assert_eq!(
        outcome(result),
        "fail: failed expression: size(object.spec.containers) <= int(params.data.max)"
    );
    assert_eq!((result.property("binding"), result.actions.deny), (Some("a"), false));
}

#[test]
fn bindings_select_requests_and_parameters() {
    for (field, expected) in [
        ("paramRef: {name: loose}", "pass"),
        ("paramRef: {selector: {matchLabels: {limit: 'y'}}}", "fail"),
        ("paramRef: {name: gone, parameterNotFoundAction: Allow}", "pass"),
        ("paramRef: {name: gone, parameterNotFoundAction: Deny}", "error"),
        ("matchResources: {objectSelector: {matchLabels: {app: db}}}", "none"),
    ] {
        let text = document("ValidatingAdmissionPolicy", &LIMITED) + &binding("b", &[field]);
        let verdict = limits().verdict(&text, Stage::Validate, &create(POD));
        assert!(verdict.starts_with(expected), "{field}: {verdict}");
    }
}

#[test]
fn a_native_policy_uses_kubernetes_wording() {
    for (field, expected) in [
        (
            "validations: [{expression: oldObject == null && request.userInfo.username != ''}]",
            "pass: ",
        ),
        ("validations: [{expression: \"namespaceObject.metadata.name == 'shop'\"}]", "pass: "),
        (
            "validations: [{expression: 'false', message: plain, messageExpression: string(object.x)}]",
            "fail: plain",
        ),
        (
            "validations: [{expression: object.x == 1}]",
            "error: expression 'object.x == 1' resulted in error: no such key: x",
        ),
        (
            "validations: [{expression: '1'}]",
            "error: compilation error: must evaluate to bool but got int",
        ),
        ("matchConditions: [{name: c, expression: 'false'}]", "skip: match conditions aren't met"),
    ] {
        assert_eq!(
            validate(&document("ValidatingAdmissionPolicy", &[PODS, field]), &create(POD)),
            expected
        );
    }
}

#[test]
fn each_parameter_mutates_in_turn() {
    let patch =
        "Object{metadata: Object.metadata{labels: {params.metadata.name: params.data.max}}}";
    let mutations = format!(
        "mutations: [{{patchType: ApplyConfiguration, applyConfiguration: {{expression: '{patch}'}}}}]"
    );
    let text = document("MutatingAdmissionPolicy", &[PODS, LIMITED[1], &mutations])
        + &document(
            "MutatingAdmissionPolicyBinding",
            &["policyName: p", "paramRef: {selector: {}}"],
        );
    let patched = limits().traced(&text, Stage::Mutate, &create(POD)).0.unwrap().patched.unwrap();
    assert_eq!(*patched.at(&["metadata", "labels"]), parse("{app: web, loose: '5', tight: '0'}"));
    let scan = Request { origin: Origin::Scan, ..create(POD) };
    assert_eq!(limits().verdict(&text, Stage::Mutate, &scan), "fail: mutation is not applied");
}

#[test]
fn only_an_expression_that_selects_items_gets_its_parameters_as_a_list() {
    for validation in [
        "{expression: 'params.data.max != \"\"', message: see params.items}",
        "{expression: 'params != null && params.data.max != \"params.items\"'}",
        "{expression: 'size(params.items) == 2'}",
        "{expression: 'size(params[\"items\"]) == 2'}",
    ] {
        let fields = [LIMITED[0], LIMITED[1], &format!("validations: [{validation}]")];
        let text = document("ValidatingAdmissionPolicy", &fields)
            + &binding("b", &["validationActions: [Deny]", "paramRef: {selector: {}}"]);
        assert_eq!(
            limits().verdict(&text, Stage::Validate, &create(POD)),
            "pass: ",
            "{validation}"
        );
    }
}

#[test]
fn a_classic_rule_fails_on_an_error() {
    let validation = |expression: &str| {
        format!(
            "validate: {{message: no way, cel: {{expressions: [{{expression: '{expression}'}}]}}}}"
        )
    };
    for (fields, expected) in [
        (validation("true"), "pass: Validation rule 'r' passed."),
        (validation("false"), "fail: no way"),
        (
            validation("object.x == 1"),
            "fail: expression 'object.x == 1' resulted in error: no such key: x",
        ),
        (
            validation("false") + ", celPreconditions: [{name: c, expression: 'false'}]",
            "skip: cel preconditions not met",
        ),
    ] {
        assert_eq!(validate(&rule(&fields), &create(POD)), expected);
    }
}

#[test]
fn the_authorizer_asks_the_api_server() {
    let check = "authorizer.serviceAccount('shop', 'ci').group('').resource('pods').namespace('shop').check('delete').allowed()";
    let (cluster, text) = (
        Cluster::default(),
        rule(&format!("validate: {{cel: {{expressions: [{{expression: \"{check}\"}}]}}}}")),
    );
    assert!(policies(&text).policies().all(|policy| policy.traits().reads.lookups));
    assert_eq!(
        cluster.verdict(&text, Stage::Validate, &create(POD)),
        "pass: Validation rule 'r' passed."
    );
    let expected = "{user: 'system:serviceaccount:shop:ci', groups: ['system:serviceaccounts', 'system:serviceaccounts:shop'],
                     resourceAttributes: {verb: delete, resource: pods, namespace: shop}}";
    assert_eq!(*cluster.posts.borrow()[0].1.at(&["spec"]), parse(expected));
}

#[test]
fn a_native_rule_without_operations_selects_them_all() {
    let fields =
        [&PODS.replace(", operations: [CREATE]", ""), "validations: [{expression: 'true'}]"];
    assert_eq!(validate(&document("ValidatingAdmissionPolicy", &fields), &create(POD)), "pass: ");
}
