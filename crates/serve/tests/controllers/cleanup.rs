//! Cleanup policies and DeletingPolicies.

use std::time::Duration;

use kanon_fake_apiserver::Verb::{Delete, List, Update};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::{Value, value};

use crate::harness::{self, LONG_AGO, config_map, label, settle};

const DELETE: Matcher = Delete.of("configmaps");
const POLICIES: &str = "clustercleanuppolicies";
/// One run is overdue, and the next is years away.
const LEAP_DAYS: &str = "0 0 29 2 *";

fn policy() -> Value {
    let resources =
        value!({"kinds": ["ConfigMap"], "selector": {"matchLabels": {"unused": "true"}}});
    value!({
        "apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy",
        "metadata": {"name": "p", "creationTimestamp": LONG_AGO},
        "spec": {"schedule": LEAP_DAYS, "match": {"any": [{"resources": resources}]}},
    })
}

fn unused(name: &str) -> Value {
    config_map(name, value!({"unused": "true"}))
}

/// With the policy, and the ConfigMap `a/old` that it selects.
fn server() -> ApiServer {
    let server = harness::server();
    server.put(policy());
    server.put(unused("a/old"));
    server
}

fn start(server: &ApiServer) {
    harness::start(server, &["--roles=cleanup"]);
}

async fn run(server: &ApiServer) {
    start(server);
    server.until("the run is recorded", |it| has_run(&it.get(POLICIES, "p"))).await;
}

fn has_run(policy: &Value) -> bool {
    !policy.at(&["status", "lastExecutionTime"]).is_null()
}

#[tokio::test(start_paused = true)]
async fn an_overdue_policy_runs_once_and_deletes_what_it_selects() {
    let server = server();
    server.put(config_map("a/used", value!({})));
    run(&server).await;
    server.put(unused("a/later"));
    settle().await;
    assert_eq!(server.names("configmaps"), ["later", "used", "kyverno"]);
}

#[tokio::test(start_paused = true)]
async fn a_deleting_policy_deletes_with_its_propagation_policy() {
    let server = harness::server();
    server.put(unused("a/old"));
    server.put(value!({
        "apiVersion": "policies.kyverno.io/v1", "kind": "DeletingPolicy",
        "metadata": {"name": "p", "creationTimestamp": LONG_AGO},
        "spec": {
            "schedule": LEAP_DAYS,
            "deletionPropagationPolicy": "Orphan",
            "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"]}]},
            "conditions": [{"name": "old", "expression": "object.metadata.name == 'old'"}],
        },
    }));
    start(&server);
    server.until("the run is recorded", |it| has_run(&it.get("deletingpolicies", "p"))).await;
    assert_eq!(server.names("configmaps"), ["kyverno"]);
    assert_eq!(server.requests(DELETE)[0].body.str_at(&["propagationPolicy"]), "Orphan");
}

#[tokio::test(start_paused = true)]
async fn an_object_that_stops_matching_just_before_its_deletion_stays() {
    let server = server();
    server.before(DELETE, 1, |it| _ = it.edit("configmaps", "a/old", label("unused", "false")));
    run(&server).await;
    assert_eq!(server.codes(DELETE), [409]);
    assert!(server.find("configmaps", "a/old").is_some());
}

#[tokio::test(start_paused = true)]
async fn an_object_that_changes_and_still_matches_is_deleted_in_the_same_run() {
    let server = server();
    server.before(DELETE, 1, |it| _ = it.edit("configmaps", "a/old", label("other", "1")));
    run(&server).await;
    assert_eq!(server.codes(DELETE), [409, 200]);
}

#[tokio::test(start_paused = true)]
async fn an_object_created_again_under_the_same_name_is_judged_for_itself() {
    let server = server();
    server.before(DELETE, 1, |it| _ = it.recreate("configmaps", "a/old", label("unused", "false")));
    run(&server).await;
    assert!(server.find("configmaps", "a/old").is_some());
}

#[tokio::test(start_paused = true)]
async fn an_object_that_another_deletes_first_is_no_error() {
    let server = server();
    server.before(DELETE, 1, |it| it.delete("configmaps", "a/old"));
    run(&server).await;
    settle().await;
    assert_eq!(server.codes(DELETE), [404]);
    assert_eq!(server.list("events.events.k8s.io"), []);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_keeps_changing_is_given_up_with_an_event() {
    let server = server();
    server.fail(DELETE, usize::MAX, 409);
    run(&server).await;
    settle().await;
    assert_eq!(server.codes(DELETE), [409; 5]);
    let events = server.list("events.events.k8s.io");
    assert!(events.iter().any(|it| it.str_at(&["note"]).contains("changed 5 times")), "{events:?}");
}

#[tokio::test(start_paused = true)]
async fn a_run_is_repeated_after_an_outage_and_not_after_a_refusal() {
    for (code, expected) in [(429, &[429, 200][..]), (500, &[500, 200]), (403, &[403])] {
        let server = server();
        server.fail(DELETE, 1, code);
        run(&server).await;
        assert_eq!(server.codes(DELETE), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_goes_on_when_its_list_expires_between_two_pages() {
    let server = server();
    for number in 0..300 {
        server.put(config_map(&format!("b/{number}"), value!({})));
    }
    server.put(unused("c/last"));
    server.before(DELETE, 1, ApiServer::compact);
    run(&server).await;
    assert!(server.codes(List.of("configmaps")).contains(&410));
    assert_eq!(server.codes(DELETE), [200, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_run_ends_when_its_policy_is_deleted() {
    let server = server();
    server.put(unused("a/second"));
    server.hang(DELETE, 1);
    start(&server);
    tokio::time::sleep(Duration::from_secs(10)).await;
    server.delete(POLICIES, "p");
    settle().await;
    assert_eq!(server.names("configmaps"), ["old", "second", "kyverno"]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_on_the_status_neither_loses_the_run_nor_repeats_it() {
    let server = server();
    let status = Update.of("clustercleanuppolicies/status");
    server.before(status, 1, |it| {
        it.put(unused("a/later"));
        it.edit(POLICIES, "p", label("edited", "true"));
    });
    run(&server).await;
    assert_eq!(server.codes(status), [409, 200]);
    assert_eq!(server.names("configmaps"), ["later", "kyverno"]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_deleted_while_the_resource_filters_are_unknown() {
    let server = server();
    server.delete("configmaps", "kyverno/kyverno");
    run(&server).await;
    assert_eq!(server.names("configmaps"), ["old"]);
}
