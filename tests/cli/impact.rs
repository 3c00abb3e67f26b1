//! `kanon impact`, from files.

use crate::explain::{DEPLOYMENT, denying};
use crate::sandbox::*;

/// `WORKLOAD KIND CONSEQUENCE` for each finding, with a `-` in front of one that is lifted.
fn findings(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let impact = sandbox.run(&format!("impact {arguments} -o json")).exits(0).documents().remove(0);
    let mut lines = Vec::new();
    for workload in impact.list_at(&["workloads"]) {
        lines.extend(workload.list_at(&["findings"]).iter().map(|finding| {
            let sign = if finding.at(&["lifted"]).as_bool().unwrap() { "-" } else { "" };
            let (name, kind) = (workload.str_at(&["name"]), finding.str_at(&["resource", "kind"]));
            format!("{sign}{name} {kind} {}", finding.str_at(&["consequence"]))
        }));
    }
    lines
}

#[test]
fn a_tolerated_workload_is_told_from_a_refused_one() {
    let strict = REQUIRE_TEAM
        .replace("      message:", "      allowExistingViolations: false\n      message:");
    let sandbox =
        Sandbox::new(REQUIRE_TEAM).with("strict.yaml", strict).with("web.yaml", DEPLOYMENT);
    sandbox
        .run("impact policy.yaml -r web.yaml --exit-code")
        .exits(1)
        .prints("Namespace shop\n  Deployment web\n    tolerated, but its new Pods are refused (require-team/has-team)");
    assert_eq!(
        findings(&sandbox, "strict.yaml -r web.yaml"),
        ["web Deployment refusedOnUpdate", "web Deployment newPodsRefused"]
    );
    assert_eq!(findings(&sandbox, "policy.yaml -r pods.yaml"), ["bad Pod refusedOnCreate"]);
    sandbox
        .run("impact policy.yaml -r web.yaml --as-written --exit-code")
        .exits(0)
        .prints("nothing would change");
}

#[test]
fn pods_are_grouped_under_the_workload_that_owns_them() {
    let owned = |kind: &str, name: &str, owner: &str| {
        let version = if kind == "Pod" { "v1" } else { "apps/v1" };
        format!(
            "---\n{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}, namespace: shop, \
             ownerReferences: [{{apiVersion: apps/v1, controller: true, {owner}}}]}}}}\n"
        )
    };
    let objects = [
        owned("Pod", "web-1-a", "kind: ReplicaSet, name: web-1"),
        owned("Pod", "web-1-b", "kind: ReplicaSet, name: web-1"),
        owned("ReplicaSet", "web-1", "kind: Deployment, name: web"),
        owned("ReplicaSet", "loop", "kind: ReplicaSet, name: loop"),
    ];
    let sandbox =
        Sandbox::new(&cel_policy("object.kind != 'Pod'").replace("[CREATE]", "[CREATE, UPDATE]"))
            .with("all.yaml", format!("{DEPLOYMENT}{}", objects.concat()));
    assert_eq!(
        findings(&sandbox, "policy.yaml -r all.yaml"),
        ["web Deployment newPodsRefused", "web Pod refusedOnUpdate", "web Pod refusedOnUpdate"]
    );
    sandbox
        .run("impact policy.yaml -r all.yaml")
        .prints("2 Pod objects: refused on next update (v)");
}

#[test]
fn only_differences_from_the_baseline_are_listed() {
    let enforced = REQUIRE_TEAM.replace("Audit", "Enforce");
    let sandbox = Sandbox::new(&enforced).with("new.yaml", format!("{enforced}---\n{ADD_TEAM}"));
    sandbox
        .run("impact policy.yaml -b policy.yaml -r pods.yaml")
        .prints("nothing would change")
        .prints("refused already: 1");
    let found = findings(&sandbox, "new.yaml -b policy.yaml -r pods.yaml");
    assert!(
        found.contains(&"bad Pod changedOnUpdate".into())
            && found.contains(&"-bad Pod refusedOnCreate".into()),
        "{found:?}"
    );
}

#[test]
fn generated_and_deleted_resources_are_listed() {
    let generate = "generate: {apiVersion: v1, kind: ConfigMap, name: '{{request.object.metadata.name}}', namespace: default, data: {data: {a: b}}}";
    let cleanup = "apiVersion: kyverno.io/v2\nkind: ClusterCleanupPolicy\nmetadata: {name: c}\n\
                   spec: {schedule: '0 * * * *', match: {any: [{resources: {kinds: [Pod], names: [bad]}}]}}\n";
    let sandbox = Sandbox::new(&format!("{}---\n{cleanup}", rule_policy("Pod", generate)));
    assert_eq!(
        findings(&sandbox, "policy.yaml -r pods.yaml"),
        ["bad Pod deleted", "bad Pod generates", "good Pod generates"]
    );
}

#[test]
fn a_mutation_that_fails_halfway_hides_no_refusal() {
    let breaks = "  - {name: breaks, match: {any: [{resources: {kinds: [Pod]}}]},\n     \
                  mutate: {patchStrategicMerge: {metadata: {labels: {b: '{{request.object.missing}}'}}}}}\n";
    let adds = ADD_TEAM.replace("spec:\n", "spec:\n  failurePolicy: Ignore\n");
    let enforced = REQUIRE_TEAM.replace("Audit", "Enforce");
    let sandbox = Sandbox::new(&format!("{adds}{breaks}---\n{enforced}"));
    let found = findings(&sandbox, "policy.yaml -r pods.yaml");
    assert!(found.contains(&"bad Pod refusedOnCreate".into()), "{found:?}");
    sandbox.run("explain policy.yaml -r pods.yaml").prints("Pod default/bad on CREATE: refused");
    sandbox.run("exception policy.yaml -r pods.yaml").exits(0).prints("policyName: require-team");
    // Kyverno's command line keeps the label.
    sandbox.apply("").prints("fail: 0");
}

#[test]
fn a_refused_request_changes_nothing_until_the_refusal_is_lifted() {
    let policies = |expression| {
        format!("{ADD_TEAM}---\n{}", denying(expression).replace("[CREATE]", "[CREATE, UPDATE]"))
    };
    let sandbox = Sandbox::new(&policies("false"))
        .with("lenient.yaml", policies("true"))
        .with("web.yaml", DEPLOYMENT);
    let refused = findings(&sandbox, "policy.yaml -r web.yaml");
    assert_eq!(refused, ["web Deployment refusedOnUpdate", "web Deployment newPodsRefused"]);
    let lifted = findings(&sandbox, "lenient.yaml --baseline policy.yaml -r web.yaml");
    assert!(lifted.contains(&"web Deployment changedOnUpdate".into()), "{lifted:?}");
}
