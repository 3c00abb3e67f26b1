//! `kanon decisions` and `explain --decision`, from files.

use kanon_value::{Value, json, value};

use crate::sandbox::*;

const REFUSED: &str = "6b3618cef485915ab59a";
const EXCEPTED: &str = "6b3618cee1288df2c66f";

fn store() -> Sandbox {
    Sandbox::new(REQUIRE_TEAM).with("store.jsonl", DECISIONS)
}

/// The refusal in the store, with these fields replaced.
pub fn record(fields: Value) -> String {
    let line = DECISIONS.lines().find(|it| it.contains(r#""result":"refused""#)).unwrap();
    let mut record = json::parse(line.as_bytes()).unwrap();
    fields.as_map().unwrap().iter().for_each(|(key, value)| record.set_at(&[key], value.clone()));
    format!("{record}\n")
}

#[test]
fn it_lists_filters_and_sums_and_says_what_it_saw() {
    let sandbox = store();
    let run = |flags: &str| sandbox.run(&format!("decisions store.jsonl {flags}"));
    run("")
        .exits(0)
        .prints("refused   1      pay        Pod/debug   CREATE Pod  on-call\n  known-registry/check-registry: validation error: Images")
        .prints("waived by the exception pay/legacy\n\nRequests: refused 1, excepted 1.\nSeen: from 2026-12-31T08:56:46Z to");
    run("--user on-* --result Refused,admitted").prints("Requests: refused 1, admitted 1.");
    run("--limit 1").prints("The latest 1 record is shown");
    run("--policy pin-tags").prints("No decision matches.");
    run("-n shop --since 2026-12-01").prints("No decision matches.\nSeen: only from");
    run("--until 2026-12-31").prints("Seen: nothing of that period");
    run("--by policy,day -o csv").prints(
        "policy,day,refused,error,warned,excepted\r\nknown-registry,2026-12-31,1,0,0,1\r\n",
    );
    assert_eq!(run("--by user -o json").documents()[0].list_at(&["groups"]).len(), 2);
    assert_eq!(run("--result error -o json").documents()[0].at(&["decisions"]), &value!([]));
    run("--since yesterday").exits(1).complains("such as 1h or 30d");
}

#[test]
fn repeats_count_once_with_their_highest_count_and_gaps_are_shown() {
    let repeated = |count| record(value!({"count": count, "lastTime": "2026-12-31T09:05:00Z"}));
    let gap = value!({"schema": "kanon.gap/v1", "id": "g", "cause": "dropped", "replica": "pod-1", "namespace": "pay",
        "from": "2026-12-31T09:01:00Z", "to": "2026-12-31T09:02:00Z", "count": 7});
    let sandbox =
        store().with("logs/a.log", repeated(12) + &repeated(3)).with("logs/b.log", gap.to_string());
    sandbox
        .run("decisions logs store.jsonl --since 2026-12-31T09:00:00Z")
        .prints("Requests: refused 12.")
        .prints("Missing: from 2026-12-31T09:01:00Z to 2026-12-31T09:02:00Z, pod-1 dropped 7 decisions in the namespace pay.");
    assert!(!sandbox.run("decisions logs -n shop").stdout.contains("Missing"));
}

#[test]
fn a_damaged_line_is_an_error_after_the_rest_is_shown() {
    let sandbox =
        store().with("cut.log", record(value!({})) + r#"{"schema":"kanon.decision/v1","id":"#);
    sandbox
        .run("decisions cut.log")
        .exits(1)
        .prints("Pod/debug")
        .complains("cut.log:2: cannot read");
    sandbox.run("decisions pods.yaml").complains("found no decision in pods.yaml");
}

#[test]
fn a_users_text_stays_text() {
    let sandbox = store()
        .with("a.log", record(value!({"user": "=1+1\u{1b}[2J\nSeen: all", "workload": "a,\"b"})));
    for format in ["table", "json", "csv", "table --by user"] {
        let run = sandbox.run(&format!("decisions a.log -o {format}"));
        assert!(!run.exits(0).stdout.contains('\u{1b}'), "{format}");
    }
    assert!(!sandbox.run("decisions a.log").stdout.contains("\nSeen: all"));
    sandbox.run("decisions a.log -o csv").prints(",\"'=1+1").prints(",\"a,\"\"b\",");
}

#[test]
fn a_kept_request_is_explained_as_it_was_and_saved_as_a_suite_that_can_fail() {
    let sandbox = store();
    let explain =
        |flags: &str| sandbox.run(&format!("explain --decisions store.jsonl --decision {flags}"));
    explain(&format!("{REFUSED} --save-test refused"))
        .exits(0)
        .prints(
            "Pod pay/debug on CREATE by on-call: refused\n  known-registry/check-registry refuses",
        )
        .prints("registries.data.allowed → \"registry.example.com/*\"");
    explain(&format!("{EXCEPTED} --save-test excepted"))
        .prints("waived by the exception pay/legacy");
    sandbox.run("test refused excepted --strict").exits(0).prints("4 tests passed");
    explain(&format!("{REFUSED} --save-test refused")).exits(1).complains("exists already");
    explain("0").exits(1).complains("found no decision \"0\"");

    let fixed = sandbox.read("refused/resource.yaml").replace("docker.io", "registry.example.com");
    sandbox
        .with("refused/resource.yaml", fixed)
        .run("test refused")
        .exits(1)
        .prints("1 tests failed");
}

#[test]
fn an_explanation_says_when_it_is_not_the_answer_of_the_time() {
    let altered = DECISIONS
        .replace(r#""data":{"allowed":"registry.example.com/*"}"#, r#""data":{"allowed":"*"}"#);
    let sandbox =
        store().with("altered.jsonl", altered).with("a.log", record(value!({"kept": false})));
    sandbox
        .run(&format!("explain --decisions altered.jsonl --decision {REFUSED}"))
        .prints("on-call: refused\n")
        .prints("What follows differs from the answer then");
    sandbox.run("impact --replay altered.jsonl --as-written --exit-code").exits(1).prints(REFUSED);
    sandbox
        .run(&format!("explain --decisions a.log --decision {REFUSED}"))
        .exits(1)
        .complains("which says refused: known-registry/check-registry")
        .complains("decisions.keep");
}

#[test]
fn explain_takes_an_admission_review() {
    let deny = "validate: {failureAction: Enforce, message: 'no {{ request.object.command[0] }} for {{ request.userInfo.username }}', deny: {}}";
    let mut review = value!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "CONNECT", "namespace": "pay", "name": "api", "subResource": "exec", "userInfo": {"username": "ann"},
        "kind": {"version": "v1", "kind": "PodExecOptions"}, "resource": {"version": "v1", "resource": "pods"},
        "object": {"apiVersion": "v1", "kind": "PodExecOptions", "command": ["sh"]},
    }});
    let sandbox =
        Sandbox::new(&rule_policy("Pod/exec", deny)).with("review.json", review.to_string());
    sandbox
        .run("explain policy.yaml -r review.json")
        .prints("Pod pay/api/exec on CONNECT by ann: refused")
        .prints("no sh for ann");
    review.set_at(&["request", "operation"], "GET");
    let sandbox = sandbox.with("review.json", review.to_string());
    sandbox
        .run("explain policy.yaml -r review.json")
        .exits(1)
        .complains("request.operation must be")
        .complains("review.json");
}
