//! `kanon explain`.

use kanon_value::{Value, value};

use crate::sandbox::*;

pub const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: app, image: 'app:1'}
      - {name: proxy, image: 'proxy:latest', securityContext: {privileged: true}}
";
const SECRET: &str =
    "{apiVersion: v1, kind: Secret, metadata: {name: s}, data: {key: aHVudGVyMg==}}";

pub fn denying(expression: &str) -> String {
    cel_policy(expression).replace("spec:\n", "spec:\n  validationActions: [Deny]\n")
}

fn explain(policy: &str, resource: &str, flags: &str) -> Run {
    let sandbox = Sandbox::new(policy).with("r.yaml", resource);
    let run = sandbox.run(&format!("explain policy.yaml -r r.yaml {flags}"));
    run.exits(0);
    run
}

#[test]
fn a_cel_failure_points_at_the_element_and_its_field() {
    let policy =
        denying("object.spec.containers.all(c, c.name != '' && !c.image.endsWith(':latest'))");
    let run = explain(&policy, DEPLOYMENT, "-o json");
    let explanation = &run.documents()[0].list_at(&[])[0].clone();
    assert_eq!(explanation.at(&["refused"]), &Value::Bool(true));
    let step = &explanation.list_at(&["policies"])[0].list_at(&["rules"])[0].list_at(&["steps"])[1];
    let expected = value!({"in": "resource", "path": "spec.template.spec.containers[1].image", "file": "r.yaml", "line": 11});
    assert_eq!(step.list_at(&["fields"])[1], expected);
    explain(&policy, DEPLOYMENT, "").prints("c.image → \"proxy:latest\"");
}

#[test]
fn a_foreach_failure_points_at_its_element() {
    let body = "validate: {foreach: [{list: request.object.spec.containers, pattern: {image: '!*:latest'}}]}";
    explain(&rule_policy("Pod", body), DEPLOYMENT, "")
        .prints("for element 1, spec.template.spec.containers[1].image is \"proxy:latest\"")
        .prints("r.yaml:11");
}

#[test]
fn the_operation_and_the_user_change_the_answer() {
    let conditions = "[{key: '{{request.operation}}', operator: Equals, value: DELETE}, \
                      {key: 'system:serviceaccounts:ci', operator: AnyIn, value: '{{request.userInfo.groups || `[]`}}'}]";
    let body = format!(
        "preconditions: {{all: {conditions}}}, validate: {{failureAction: Enforce, deny: {{}}}}"
    );
    let policy = rule_policy("Deployment", &body);
    explain(&policy, DEPLOYMENT, "").prints("\"CREATE\" Equals \"DELETE\" does not hold");
    explain(&policy, DEPLOYMENT, "--operation delete --as bob")
        .prints("on DELETE by bob: admitted");
    explain(&policy, DEPLOYMENT, "--operation delete --as system:serviceaccount:ci:a")
        .prints(": refused");
    explain(&policy, DEPLOYMENT, "--background")
        .prints("p does not run: it is not for background scans");
}

#[test]
fn it_names_what_switched_autogen_off() {
    let policy = REQUIRE_TEAM.replace("kinds: [Pod]", "kinds: [Pod]\n          names: [web*]");
    explain(&policy, DEPLOYMENT, "")
        .prints("autogen makes no rule for a Deployment, because of spec.rules[0].match");
}

#[test]
fn a_cel_exception_gets_every_reason() {
    let exception = "apiVersion: policies.kyverno.io/v1\nkind: PolicyException\nmetadata: {name: e, namespace: shop}\n\
        spec:\n  expiresAt: '2020-01-01T00:00:00Z'\n  policyRefs: [{kind: ValidatingPolicy, name: v}]\n  matchConditions:\n  \
        - {name: a, expression: object.metadata.name == 'api'}\n  - {name: b, expression: object.kind == 'Job'}\n";
    let policies = format!("{}---\n{exception}", denying("false"));
    let run = explain(&policies, DEPLOYMENT, "");
    run.prints("it expired at 2020-01-01")
        .prints("object.metadata.name → \"web\"")
        .prints("object.kind → \"Deployment\"");
    let earlier = explain(&policies, DEPLOYMENT, "--now 2019-01-01T00:00:00Z");
    assert!(!earlier.prints("matchConditions[1].expression is false").stdout.contains("expired"));
}

#[test]
fn a_secrets_data_is_never_shown() {
    let bodies = [
        "validate: {message: 'bad {{request.object.data.key}}', pattern: {data: {key: other}}}",
        "validate: {deny: {conditions: [{key: '{{base64_decode(request.object.data.key)}}', operator: NotEquals, value: x}]}}",
        "mutate: {patchStrategicMerge: {data: {copy: '{{request.object.data.key}}'}}}",
    ];
    for (body, flags) in bodies.into_iter().flat_map(|body| [(body, "--all"), (body, "-o json")]) {
        let run = explain(&rule_policy("Secret", body), SECRET, flags);
        run.prints("(hidden)");
        assert!(
            !run.stdout.contains("aHVudGVyMg") && !run.stdout.contains("hunter2"),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn a_secrets_annotations_are_not_shown() {
    let secret = SECRET.replace("name: s", "name: s, annotations: {copy: hunter2}");
    let unmatched = rule_policy("Secret", "validate: {deny: {}}")
        .replace("[Secret]", "[Secret], annotations: {other: a}");
    let excluded = rule_policy(
        "Secret",
        "exclude: {any: [{resources: {annotations: {copy: '*'}}}]}, validate: {deny: {}}",
    );
    for policy in [unmatched, excluded] {
        let run = explain(&policy, &secret, "");
        assert!(!run.prints(r#"{"copy":"(hidden)"}"#).stdout.contains("hunter2"), "{}", run.stdout);
    }
}

#[test]
fn a_terminal_gets_no_control_characters() {
    let resource = DEPLOYMENT.replace("name: web, ", "name: \"w\\e[2J\", ");
    let body =
        "validate: {message: '{{request.object.metadata.name}}', pattern: {metadata: {name: x}}}";
    let run = explain(&rule_policy("Deployment", body), &resource, "--all");
    assert!(!run.prints("w\\u001b[2J").stdout.contains('\u{1b}'));
}

#[test]
fn bad_input_is_an_error() {
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("empty.yaml", "");
    sandbox.run("explain policy.yaml").exits(1).complains("--resource");
    sandbox.run("explain policy.yaml -r empty.yaml").exits(1).complains("found no resource");
    sandbox
        .run("explain policy.yaml -r pods.yaml -p other")
        .exits(1)
        .complains("no policy called \"other\"");
    sandbox
        .run("exception policy.yaml -r pods.yaml --expires-in 0s")
        .exits(1)
        .complains("positive duration");
}

#[test]
fn a_payload_is_explained_by_the_policies_of_its_mode() {
    let policy = |mode: &str, expression: &str| {
        format!(
            "---\napiVersion: policies.kyverno.io/v1\nkind: ValidatingPolicy\nmetadata: {{name: {}}}\nspec:\n  \
             evaluation: {{mode: {mode}}}\n  validationActions: [Deny]\n  validations:\n  - expression: >-\n      {expression}\n",
            mode.to_lowercase()
        )
    };
    let policies = [
        policy("JSON", "object.replicas < 3"),
        policy("HTTP", "object.attributes.path == '/admin' ? http.Denied('no').Response() : null"),
        policy("Envoy", "envoy.Allowed().Response()"),
    ];
    let sandbox = Sandbox::new(&policies.concat())
        .with("plan.json", r#"{"replicas": 5}"#)
        .with("http.json", r#"{"attributes": {"path": "/admin"}}"#)
        .with("open.json", r#"{"attributes": {"path": "/"}}"#)
        .with("envoy.json", "{}");
    let explain = |flags: &str| sandbox.run(&format!("explain policy.yaml {flags}"));
    explain("--json plan.json")
        .prints("JSON payload plan.json: refused")
        .prints("object.replicas → 5")
        .prints("http does not run: its evaluation.mode is not JSON");
    explain("--http-payload http.json")
        .prints("HTTP payload http.json: refused")
        .prints("object.attributes.path → \"/admin\"");
    explain("--http-payload open.json").prints("spec.validations[0].expression gives no response");
    explain("--envoy-payload envoy.json -r pods.yaml")
        .prints("Envoy payload envoy.json: admitted")
        .prints("Pod default/good on CREATE");
    explain("--json plan.json --background").exits(1).complains("cannot be used with");
}

/// Adds the label `team`, and then fails.
pub fn half_mutation(failure_policy: &str) -> String {
    let broken = "  - {name: broken, match: {any: [{resources: {kinds: [Pod]}}]}, \
        mutate: {patchStrategicMerge: {metadata: {labels: {a: '{{ request.object.missing }}'}}}}}\n";
    ADD_TEAM.replace("spec:\n", &format!("spec:\n  failurePolicy: {failure_policy}\n")) + broken
}

#[test]
fn a_change_that_is_not_stored_is_not_shown_as_made() {
    let dropped = explain(&half_mutation("Ignore"), PODS, "");
    dropped.prints("what it changed is dropped").prints("Warning: policy add-team.broken");
    assert!(!dropped.stdout.contains("+  ") && !dropped.stdout.contains("autogen"));
    let refused = format!("{ADD_TEAM}---\n{}", denying("false"));
    explain(&refused, PODS, "-p add-team")
        .prints("it would change Pod default/bad")
        .prints("ValidatingPolicy v refuses it, and is not shown");
}

#[test]
fn a_tolerated_violation_is_called_one() {
    explain(&REQUIRE_TEAM.replace("Audit", "Enforce"), PODS, "--operation UPDATE")
        .prints("but the pattern wants")
        .prints("allowExistingViolations is on");
}

#[test]
fn a_warning_does_not_quote_a_secret() {
    let body = "validate: {message: 'has {{ request.object.data.key }}', deny: {}}";
    let policy = rule_policy("Secret", body).replace("rules:", "emitWarning: true\n  rules:");
    let run = explain(&policy, SECRET, "");
    assert!(run.stdout.contains("Warning: policy p.r: has") && !run.stdout.contains("aHVudGVyMg"));
}
