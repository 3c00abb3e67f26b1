//! `kanon explain` and `kanon exception`.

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

fn enforced(policy: &str) -> String {
    policy.replace("Audit", "Enforce")
}

fn denying(expression: &str) -> String {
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
    let step = &explanation.list_at(&["policies"])[0].list_at(&["rules"])[0].list_at(&["steps"])[0];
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

/// The exception for [`DEPLOYMENT`] admits it and its Pod, and not the Pod of `web-admin`.
fn exception_for(policy: &str) -> Value {
    let pod = |app: &str| {
        format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: {app}-1-a, generateName: {app}-1-, namespace: shop, labels: {{app: {app}}}}}, \
             spec: {{containers: [{{name: proxy, image: 'proxy:latest', securityContext: {{privileged: true}}}}]}}}}"
        )
    };
    let others = format!("{DEPLOYMENT}---\n{}\n---\n{}", pod("web"), pod("web-admin"));
    let sandbox = Sandbox::new(policy).with("r.yaml", DEPLOYMENT).with("others.yaml", others);
    let written =
        sandbox.run("exception policy.yaml -r r.yaml --now 2030-01-01T00:00:00Z --expires-in 2d");
    written
        .exits(0)
        .complains("Deployment shop/web and its Pods are admitted until 2030-01-03T00:00:00Z");
    let sandbox = sandbox.with("e.yaml", &written.stdout);
    sandbox
        .run("explain policy.yaml e.yaml -r others.yaml --now 2030-01-02T00:00:00Z")
        .prints("shop/web on CREATE: admitted")
        .prints("shop/web-1-a on CREATE: admitted")
        .prints("shop/web-admin-1-a on CREATE: refused");
    written.documents().remove(0)
}

#[test]
fn an_exception_covers_the_workload_and_only_its_own_pods() {
    let classic = exception_for(&enforced(REQUIRE_TEAM));
    assert_eq!(
        classic.str_at(&["metadata", "labels", "cleanup.kyverno.io/ttl"]),
        "2030-01-03T000000Z"
    );
    let cel = exception_for(&denying("object.spec.containers.all(c, c.name != 'proxy')"));
    assert_eq!(cel.str_at(&["spec", "expiresAt"]), "2030-01-03T00:00:00Z");
}

#[test]
fn a_pod_security_exception_waives_only_what_fails() {
    let body =
        "validate: {failureAction: Enforce, podSecurity: {level: baseline, version: latest}}";
    let exception = exception_for(&rule_policy("Pod", body));
    let [control] = exception.list_at(&["spec", "podSecurity"]) else { panic!("{exception}") };
    assert_eq!(
        *control,
        value!({"controlName": "Privileged Containers", "images": ["proxy:latest"]})
    );
}

#[test]
fn a_report_names_an_excluded_image_and_an_exception_does_not() {
    let exclude = "[{controlName: Privileged Containers, images: ['old:1']}]";
    let body = format!(
        "validate: {{failureAction: Enforce, podSecurity: {{level: baseline, version: latest, exclude: {exclude}}}}}"
    );
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  \
        - {name: old, image: 'old:1', securityContext: {privileged: true}}\n  \
        - {name: new, image: 'new:1', securityContext: {privileged: true}}\n";
    let sandbox = Sandbox::new(&rule_policy("Pod", &body)).with("pods.yaml", pod);
    sandbox.apply("-p").exits(1).prints("docker.io/old:1").prints("docker.io/new:1");
    let exception =
        sandbox.run("exception policy.yaml -r pods.yaml").exits(0).documents().remove(0);
    assert_eq!(
        *exception.at(&["spec", "podSecurity"]),
        value!([{"controlName": "Privileged Containers", "images": ["new:1"]}])
    );
}

#[test]
fn no_exception_is_written_that_is_needless_or_would_not_work() {
    let audited = Sandbox::new(REQUIRE_TEAM);
    audited.run("exception policy.yaml -r pods.yaml").exits(1).complains("nothing is refused");
    audited
        .run("exception policy.yaml -r pods.yaml --audited -o json")
        .exits(0)
        .prints("require-team-pod-bad");
    let off = Sandbox::new(&enforced(REQUIRE_TEAM))
        .run("exception policy.yaml -r pods.yaml --enablePolicyException=false");
    assert_eq!(off.exits(1).complains("exceptions are off").stdout, "");
}
