//! `kanon impact --replay`, from files.

use kanon_value::{Value, value};

use crate::sandbox::*;

/// Each group as `flip operation workload user`.
fn flips(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let found = sandbox.run(&format!("impact {arguments} -o json")).exits(0).documents().remove(0);
    let describe = |it: &Value| {
        ["flip", "operation", "workload", "user"].map(|key| it.str_at(&[key])).join(" ")
    };
    found.list_at(&["flips"]).iter().map(describe).collect()
}

#[test]
fn kept_requests_are_judged_by_the_change_alone() {
    let policies = include_str!("../../examples/scenarios/last-month/policies.yaml");
    let sandbox = Sandbox::new(policies).with("store.jsonl", DECISIONS);
    sandbox
        .run("impact --replay store.jsonl --as-written")
        .prints("4 kept requests under their own policies, 4 with lookups: 4 get");
    assert_eq!(flips(&sandbox, "--replay store.jsonl"), ["nowRefused CREATE Pod/debug on-call"]);
    sandbox
        .run("impact policy.yaml --as-written --replay store.jsonl --exit-code")
        .exits(0)
        .prints("4 requests: no verdict would change");

    let changed = |from: &str, to: &str| {
        let sandbox = Sandbox::new(&policies.replace(from, to)).with("store.jsonl", DECISIONS);
        flips(&sandbox, "policy.yaml --as-written --replay store.jsonl")
    };
    assert_eq!(
        changed("Action: Enforce", "Action: Audit"),
        ["nowAdmitted CREATE Pod/debug on-call"]
    );
    assert_eq!(
        changed("{name: registries, namespace", "{name: other, namespace"),
        ["unknown CREATE Pod/api ci", "unknown CREATE Pod/debug on-call"]
    );
    assert_eq!(
        changed("name: check-registry", "name: renamed"),
        ["nowRefused CREATE Pod/legacy ci"]
    );
}

fn event(verb: &str, name: &str, more: Value) -> String {
    let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "shop"}});
    let mut event = value!({
        "kind": "Event", "apiVersion": "audit.k8s.io/v1", "auditID": name, "stage": "ResponseComplete", "verb": verb,
        "user": {"username": "ann"}, "requestReceivedTimestamp": "2030-01-01T00:00:00Z", "responseStatus": {"code": 200},
        "objectRef": {"apiVersion": "v1", "resource": "pods", "namespace": "shop", "name": name}, "responseObject": pod,
    });
    more.as_map()
        .unwrap()
        .iter()
        .for_each(|(key, value)| event.set_at(&Vec::from_iter(key.split('.')), value.clone()));
    format!("{event}\n")
}

#[test]
fn an_audit_log_gives_real_users_deletions_and_execs() {
    let exec = value!({"objectRef.subresource": "exec", "requestURI": "/exec?command=sh&command=-c&tty=true", "responseStatus.code": 101, "responseObject": null});
    let log = [
        event("create", "made", value!({"impersonatedUser": {"username": "bo"}})),
        event("delete", "gone", value!({})),
        event("get", "shell", exec),
        event("get", "read", value!({})),
        event("create", "early", value!({"stage": "RequestReceived"})),
        event("create", "bare", value!({"responseObject": null})),
        event("create", "forbidden", value!({"responseStatus.code": 403})),
    ];
    let rule = "{name: r, match: {any: [{resources: {kinds: [Pod, Pod/exec], operations: [CREATE, DELETE, CONNECT]}}]}, validate: {deny: {}}}";
    let policy = format!(
        "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{background: false, rules: [{rule}]}}}}"
    );
    let sandbox = Sandbox::new(&policy).with("audit.log", log.concat());
    assert_eq!(
        flips(&sandbox, "policy.yaml --replay audit.log"),
        [
            "nowRefused DELETE Pod/gone ann",
            "nowRefused CREATE Pod/made bo",
            "nowRefused CONNECT Pod/shell ann"
        ]
    );
    sandbox.run("impact policy.yaml --replay audit.log --exit-code").exits(1).prints(
        "since the log has no object: 1 × create pods\n  passed over, since they failed for another reason: 1",
    );
    sandbox.run("impact --replay policy.yaml").exits(1).complains("policies go before --replay");
    let sandbox = sandbox.with("audit.log", log[0].clone() + "{\"kind\":");
    sandbox
        .run("impact policy.yaml --replay audit.log")
        .exits(1)
        .prints("Pod made")
        .complains("audit.log:2: not an audit event");
}

#[test]
fn what_an_audit_log_lacks_is_unknown_until_it_is_given() {
    let selecting = REQUIRE_TEAM
        .replace("[Pod]", "[Pod]\n          namespaceSelector: {matchLabels: {tier: gold}}");
    let namespace =
        "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tier: gold}}}";
    let sandbox = Sandbox::new(&selecting)
        .with("audit.log", event("create", "web", value!({})))
        .with("shop.yaml", namespace);
    sandbox
        .run("impact policy.yaml --replay audit.log")
        .prints("unknown (require-team)\n      not recorded: the Namespace");
    assert_eq!(
        flips(&sandbox, "policy.yaml -r shop.yaml --replay audit.log"),
        ["nowRefused CREATE Pod/web ann"]
    );
}

#[test]
fn a_policy_that_met_no_request_is_no_all_clear() {
    Sandbox::new(&REQUIRE_TEAM.replace("[Pod]", "[Service]"))
        .with("store.jsonl", DECISIONS.replace(r#""late":"#, r#""share":0.05,"late":"#))
        .run("impact policy.yaml --replay store.jsonl --exit-code")
        .exits(1)
        .prints("kinds: 4 × Pod\n  not tried, since no request is of its kinds: require-team")
        .prints("as few as 5% of the admitted requests");
}

#[test]
fn a_verdict_that_hangs_on_a_masked_value_is_unknown() {
    let masked = DECISIONS
        .replace(r#""masked":false"#, r#""masked":true"#)
        .replace(r#""dnsPolicy":"ClusterFirst""#, r#""dnsPolicy":"**REDACTED**""#);
    let flips_of = |pattern: &str| {
        let rule = format!(
            "{{name: r, match: {{resources: {{kinds: [Pod]}}}}, validate: {{pattern: {{spec: {pattern}}}}}}}"
        );
        let policy = format!(
            "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{rules: [{rule}]}}}}"
        );
        flips(
            &Sandbox::new(&policy).with("store.jsonl", &masked),
            "policy.yaml --replay store.jsonl",
        )
    };
    assert!(flips_of("{dnsPolicy: '!ClusterFirst'}").contains(&"unknown CREATE Pod/api ci".into()));
    assert!(flips_of("{hostPID: true}").contains(&"nowRefused CREATE Pod/api ci".into()));
}
