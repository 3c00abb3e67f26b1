//! `kanon exception`.

use kanon_value::{Value, value};

use crate::explain::{DEPLOYMENT, denying, half_mutation};
use crate::sandbox::*;

fn enforced(policy: &str) -> String {
    policy.replace("Audit", "Enforce")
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

/// The rules that each exception for [`DEPLOYMENT`] waives.
fn waived(policies: &[&str]) -> Vec<String> {
    let sandbox = Sandbox::new(&policies.join("---\n")).with("r.yaml", DEPLOYMENT);
    let exceptions = sandbox.run("exception policy.yaml -r r.yaml").exits(0).documents();
    let rules = |it: &Value| it.list_at(&["spec", "exceptions"])[0].at(&["ruleNames"]).to_string();
    exceptions.iter().map(rules).collect()
}

#[test]
fn a_rule_is_waived_only_if_it_refuses_once_the_earlier_ones_are() {
    let required = enforced(REQUIRE_TEAM);
    assert_eq!(waived(&[&half_mutation("Fail"), &required]), [r#"["autogen-broken","broken"]"#]);
    let second = "  - {name: second, match: {any: [{resources: {kinds: [Pod]}}]}, \
        validate: {failureAction: Enforce, deny: {}}}\n";
    let first_only = required.replace("spec:\n", "spec:\n  applyRules: One\n") + second;
    assert_eq!(
        waived(&[&first_only]),
        [r#"["autogen-has-team","has-team","autogen-second","second"]"#]
    );
}

#[test]
fn namesakes_and_mutated_labels_get_exceptions_that_work() {
    let required = enforced(REQUIRE_TEAM);
    let namespaced = required
        .replace("ClusterPolicy", "Policy")
        .replace("name: require-team", "name: require-team\n  namespace: shop");
    assert_eq!(waived(&[&required, &namespaced]).len(), 2);
    assert_eq!(waived(&[&ADD_TEAM.replace("+(team)", "app"), &required]).len(), 1);
}
