//! GlobalContextEntries.

use kanon_fake_apiserver::Verb::{List, Update};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::{Value, value};

use crate::harness::{self, config_map, label, settle, team_policy};

const ENTRIES: &str = "globalcontextentries";
const STATUS: Matcher = Update.of("globalcontextentries/status");

/// With the entry `services`.
fn start(flags: &[&str]) -> ApiServer {
    let server = harness::server();
    server.put(value!({"apiVersion": "kyverno.io/v2beta1", "kind": "GlobalContextEntry", "metadata": {"name": "services"}, "spec": {
        "kubernetesResource": {"version": "v1", "resource": "services"},
    }}));
    harness::start(&server, flags);
    server
}

async fn until_ready_is(server: &ApiServer, status: &str) {
    let has_it = |it: &ApiServer| {
        let entry = it.get(ENTRIES, "services");
        entry.list_at(&["status", "conditions"]).iter().any(|it| it.str_at(&["status"]) == status)
    };
    server.until(&format!("Ready is {status}"), has_it).await;
}

fn service(name: &str) -> Value {
    value!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "a", "name": name}})
}

#[tokio::test(start_paused = true)]
async fn the_status_is_written_through_a_conflict_and_throttling() {
    let server = start(&["--roles=admission"]);
    server.before(STATUS, 1, |it| _ = it.edit(ENTRIES, "services", label("edited", "true")));
    server.fail(STATUS, 1, 429);
    until_ready_is(&server, "True").await;
    assert_eq!(server.codes(STATUS), [409, 429, 200]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_is_not_ready_while_its_resource_cannot_be_listed() {
    let server = start(&["--roles=admission"]);
    until_ready_is(&server, "True").await;
    server.fail(List.of("services"), usize::MAX, 500);
    server.compact();
    until_ready_is(&server, "False").await;
    server.clear_faults();
    until_ready_is(&server, "True").await;
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_is_deleted_just_before_its_status_is_no_longer_fed() {
    let server = start(&["--roles=admission"]);
    server.before(STATUS, 1, |it| it.delete(ENTRIES, "services"));
    settle().await;
    assert_eq!(server.codes(STATUS), [404]);
    server.clear_log();
    server.cut_watches();
    settle().await;
    assert_eq!(server.codes(Matcher::any("services")), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_reads_what_an_expired_watch_missed() {
    let server = start(&["--roles=reports"]);
    let mut policy = team_policy("ConfigMap");
    let mut rule = policy.list_at(&["spec", "rules"])[0].clone();
    let names = value!({"name": "services", "jmesPath": "join(',', [].metadata.name)"});
    rule.set_at(&["context"], value!([{"name": "names", "globalReference": names}]));
    rule.set_at(&["validate"], value!({"message": "sees {{names}}", "deny": {}}));
    policy.set_at(&["spec", "rules"], vec![rule]);
    server.put(policy);
    server.put(service("old"));
    server.put(config_map("a/map", value!({})));
    let says = |message: &'static str| {
        move |it: &ApiServer| {
            let report = it.list("policyreports").pop().unwrap_or_default();
            report.list_at(&["results"]).iter().any(|result| result.str_at(&["message"]) == message)
        }
    };
    server.until("the first scan", says("sees old")).await;

    server.delete("services", "a/old");
    server.put(service("new"));
    server.compact();
    settle().await;
    server.edit("configmaps", "a/map", label("scan", "again"));
    server.until("the second scan", says("sees new")).await;
}
