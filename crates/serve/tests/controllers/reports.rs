//! Policy reports, and the EphemeralReports that feed them.

use std::time::Duration;

use kanon_api::builtin::Resource;
use kanon_fake_apiserver::Verb::{Create, Delete, Update};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::{Value, value};

use crate::harness::{self, config_map, disown, label, settle, team_policy};

const REPORTS: &str = "policyreports";
const EPHEMERAL: &str = "ephemeralreports";
const DELETE: Matcher = Delete.of(REPORTS);

/// With the ConfigMap `a/map`, which fails the policy.
fn start() -> ApiServer {
    let server = harness::server();
    server.put(team_policy("ConfigMap"));
    server.put(admission_policy());
    server.put(config_map("a/map", value!({})));
    harness::start(&server, &["--roles=reports"]);
    server
}

async fn scanned() -> ApiServer {
    let server = start();
    until_results(&server, &["team fail"]).await;
    server.clear_log();
    server
}

/// The name of `a/map`'s reports of either kind.
fn report(server: &ApiServer) -> String {
    format!("a/{}", server.get("configmaps", "a/map").str_at(&["metadata", "uid"]))
}

fn summary(results: &[Value]) -> Vec<String> {
    let line = |it: &Value| format!("{} {}", it.str_at(&["policy"]), it.str_at(&["result"]));
    results.iter().map(line).collect()
}

async fn until_results(server: &ApiServer, expected: &[&str]) {
    let has_them = |it: &ApiServer| {
        summary(it.find(REPORTS, &report(it)).unwrap_or_default().list_at(&["results"])) == expected
    };
    server.until(&format!("the results {expected:?}"), has_them).await;
}

/// A policy that no scan runs, so that its results come from admission.
fn admission_policy() -> Value {
    let mut policy = team_policy("ConfigMap");
    policy.set_at(&["metadata", "name"], "admission");
    policy.set_at(&["spec", "background"], false);
    policy
}

fn ephemeral_report(server: &ApiServer, result: &str, second: i64) -> Value {
    let uid = server.get("configmaps", "a/map").at(&["metadata", "uid"]).clone();
    let owner = value!({"apiVersion": "v1", "kind": "ConfigMap", "name": "map", "uid": uid});
    value!({
        "apiVersion": "reports.kyverno.io/v1", "kind": "EphemeralReport",
        "metadata": {"namespace": "a", "name": uid, "ownerReferences": [owner]},
        "spec": {"owner": owner, "results": [
            {"source": "kyverno", "policy": "admission", "rule": "label", "result": result, "timestamp": {"seconds": second, "nanos": 0}},
        ]},
    })
}

#[tokio::test(start_paused = true)]
async fn a_report_is_written_only_when_a_result_changes() {
    let server = scanned().await;
    server.edit("configmaps", "a/map", label("other", "1"));
    server.compact();
    settle().await;
    assert_eq!(harness::writes_to(&server, &[REPORTS]), [""; 0]);
    server.edit("configmaps", "a/map", label("team", "a"));
    until_results(&server, &["team pass"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_report_is_written_through_conflicts_throttling_and_an_outage() {
    let server = scanned().await;
    for (times, code) in [(4, 409), (10, 429), (2, 500)] {
        server.fail(Update.of(REPORTS), times, code);
    }
    server.edit("configmaps", "a/map", label("team", "a"));
    until_results(&server, &["team pass"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_wins_the_race_with_an_update_is_kept() {
    let server = scanned().await;
    server
        .before(Update.of(REPORTS), 1, |it| _ = it.edit(REPORTS, &report(it), label("seen", "1")));
    server.edit("configmaps", "a/map", label("team", "a"));
    until_results(&server, &["team pass"]).await;
    assert_eq!(server.codes(Update.of(REPORTS)), [409, 200]);
    assert_eq!(server.get(REPORTS, &report(&server)).str_at(&["metadata", "labels", "seen"]), "1");
}

#[tokio::test(start_paused = true)]
async fn a_report_that_was_edited_or_deleted_is_repaired() {
    let server = scanned().await;
    server.edit(REPORTS, &report(&server), |it| it.set_at(&["results"], value!([])));
    until_results(&server, &["team fail"]).await;
    server.delete(REPORTS, &report(&server));
    until_results(&server, &["team fail"]).await;
}

#[tokio::test(start_paused = true)]
async fn what_expired_watches_missed_is_made_up_for() {
    let server = scanned().await;
    server.edit("configmaps", "a/map", label("team", "a"));
    server.compact();
    until_results(&server, &["team pass"]).await;
    settle().await;
    server.delete(REPORTS, &report(&server));
    server.compact();
    until_results(&server, &["team pass"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_report_that_another_program_created_first_is_left_alone() {
    let server = start();
    server.before(Create.of(REPORTS), 1, |it| {
        let uid = it.get("configmaps", "a/map").at(&["metadata", "uid"]).clone();
        let metadata = value!({"namespace": "a", "name": uid});
        it.put(value!({"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport", "metadata": metadata}));
    });
    settle().await;
    assert_eq!(server.codes(Create.of(REPORTS)), [409]);
    assert_eq!(harness::writes_to(&server, &[REPORTS]), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_report_goes_with_its_last_policy_despite_a_conflict() {
    let server = scanned().await;
    server.before(DELETE, 1, |it| _ = it.edit(REPORTS, &report(it), label("seen", "1")));
    server.delete("clusterpolicies", "team");
    server.until("the report is deleted", |it| it.list(REPORTS).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_report_that_another_takes_over_just_before_its_deletion_stays() {
    let take_overs: [fn(&ApiServer); 2] = [
        |it| _ = it.recreate(REPORTS, &report(it), disown),
        |it| _ = it.edit(REPORTS, &report(it), disown),
    ];
    for take_over in take_overs {
        let server = scanned().await;
        server.before(DELETE, 1, take_over);
        server.delete("clusterpolicies", "team");
        settle().await;
        assert_eq!(server.codes(DELETE), [409]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_orphaned_report_is_deleted_though_its_resources_name_is_taken_again() {
    let server = scanned().await;
    let orphan = report(&server);
    server.recreate("configmaps", "a/map", label("team", "a"));
    server.edit(REPORTS, &orphan, |it| _ = it.remove_at(&["metadata", "ownerReferences"]));
    until_results(&server, &["team pass"]).await;
    server.until("the orphan is deleted", |it| it.find(REPORTS, &orphan).is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_report_goes_when_its_kind_is_no_longer_served() {
    let server = harness::server();
    server.serve(Resource {
        group: "example.com",
        version: "v1",
        kind: "Widget",
        plural: "widgets",
        namespaced: true,
        short_names: Vec::new(),
        subresources: Vec::new(),
    });
    server.put(team_policy("Widget"));
    server.put(value!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": "a", "name": "w"}}));
    harness::start(&server, &["--roles=reports"]);
    server.until("the report is written", |it| it.list(REPORTS).len() == 1).await;
    server.stop_serving("widgets");
    server.until("the report is deleted", |it| it.list(REPORTS).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_report_is_deleted_only_after_its_results_are_stored() {
    let server = scanned().await;
    server.fail(Update.of(REPORTS), 3, 500);
    server.put(ephemeral_report(&server, "fail", 1));
    server.until("it is deleted", |it| it.list(EPHEMERAL).is_empty()).await;
    assert_eq!(
        harness::writes_to(&server, &["reports"]),
        ["Update policyreports", "Delete ephemeralreports"]
    );
    until_results(&server, &["admission fail", "team fail"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_result_added_to_an_ephemeral_report_just_before_its_deletion_is_not_lost() {
    let server = scanned().await;
    server.before(Delete.of(EPHEMERAL), 1, |it| _ = it.put(ephemeral_report(it, "pass", 2)));
    server.put(ephemeral_report(&server, "fail", 1));
    until_results(&server, &["admission pass", "team fail"]).await;
    server.until("it is deleted", |it| it.list(EPHEMERAL).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn a_result_waits_for_a_policy_that_admission_saw_first() {
    let server = scanned().await;
    server.delete("clusterpolicies", "admission");
    settle().await;
    server.pause_watches("clusterpolicies");
    server.put(admission_policy());
    // In the future, so that it is recent however slowly this test runs.
    server.put(ephemeral_report(&server, "fail", 1 << 34));
    tokio::time::sleep(Duration::from_millis(500)).await;
    server.resume_watches();
    until_results(&server, &["admission fail", "team fail"]).await;
}

/// More than the controller keeps a job each for.
const MANY: usize = 4200;

#[tokio::test(start_paused = true)]
async fn thousands_of_reports_are_written_after_an_outage_and_pruned_with_their_policy() {
    let server = harness::server();
    server.put(team_policy("ConfigMap"));
    (0..MANY).for_each(|number| _ = server.put(config_map(&format!("a/{number}"), value!({}))));
    server.fail(Create.of(REPORTS), 2 * MANY, 500);
    harness::start(&server, &["--roles=reports", "--omitEvents=PolicyViolation"]);
    settle().await;
    assert_eq!(server.list(REPORTS).len(), MANY);
    server.delete("clusterpolicies", "team");
    settle().await;
    assert_eq!(server.codes(DELETE), [200; MANY]);
}

#[tokio::test(start_paused = true)]
async fn an_evaluation_that_outgrows_the_async_thread_still_gets_its_verdict() {
    let server = harness::server();
    let squared = "{{ length(replace_all(request.object.data.a, 'x', request.object.data.a)) }}";
    let condition = value!({"key": squared, "operator": "Equals", "value": 2_250_000});
    let mut policy = team_policy("ConfigMap");
    let mut rule = policy.list_at(&["spec", "rules"])[0].clone();
    rule.set_at(&["validate"], value!({"deny": {"conditions": {"all": [condition]}}}));
    policy.set_at(&["spec", "rules"], vec![rule]);
    server.put(policy);
    let mut map = config_map("a/map", value!({}));
    map.set_at(&["data", "a"], "x".repeat(1500));
    server.put(map);
    harness::start(&server, &["--roles=reports"]);
    until_results(&server, &["team fail"]).await;
    assert_eq!(harness::writes_to(&server, &[REPORTS]), ["Create policyreports"]);
}
