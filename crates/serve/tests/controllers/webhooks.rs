//! The webhook configurations.

use kanon_fake_apiserver::Verb::{Create, Delete, Update};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::{Value, value};

use crate::harness::{self, Replica, disown, label, settle, team_policy};

pub const VALIDATING: &str = "validatingwebhookconfigurations";
pub const FOR_RESOURCES: &str = "kyverno-resource-validating-webhook-cfg";
pub const UPDATE: Matcher = Update.of(VALIDATING).named(FOR_RESOURCES);
const MUTATING: &str = "mutatingwebhookconfigurations";

pub fn webhooks(server: &ApiServer) -> Vec<Value> {
    server.find(VALIDATING, FOR_RESOURCES).unwrap_or_default().list_at(&["webhooks"]).to_vec()
}

/// Whether the API server would send requests for `resource` to kanon.
pub fn covers(server: &ApiServer, resource: &str) -> bool {
    let has_it = |rule: &Value| rule.list_at(&["resources"]).contains(&resource.into());
    webhooks(server).iter().any(|webhook| webhook.list_at(&["rules"]).iter().any(has_it))
}

/// With a policy for ConfigMaps.
async fn registered() -> (ApiServer, Replica) {
    let server = harness::server();
    server.put(team_policy("ConfigMap"));
    let replica = harness::start(&server, &["--roles=admission"]);
    settle().await;
    assert!(covers(&server, "configmaps"));
    server.clear_log();
    (server, replica)
}

fn remove_namespace(server: &ApiServer) {
    server.edit("namespaces", "kyverno", |it| {
        it.set_at(&["metadata", "finalizers"], value!(["a/b"]))
    });
    server.delete("namespaces", "kyverno");
}

#[tokio::test(start_paused = true)]
async fn the_rules_follow_the_policies_and_nothing_else_is_written() {
    let (server, _) = registered().await;
    server.put(team_policy("Secret"));
    server.compact();
    settle().await;
    assert!(covers(&server, "secrets") && !covers(&server, "configmaps"));
    assert_eq!(harness::writes_to(&server, &["webhook"]), [format!("Update {VALIDATING}")]);
}

#[tokio::test(start_paused = true)]
async fn a_configuration_is_written_through_conflicts_throttling_and_an_outage() {
    let (server, _) = registered().await;
    for (times, code) in [(3, 409), (10, 429), (2, 500)] {
        server.fail(UPDATE, times, code);
    }
    server.put(team_policy("Secret"));
    server.until("Secrets are covered", |it| covers(it, "secrets")).await;
}

#[tokio::test(start_paused = true)]
async fn a_label_that_wins_the_race_with_an_update_is_kept() {
    let (server, _) = registered().await;
    server.before(UPDATE, 1, |it| _ = it.edit(VALIDATING, FOR_RESOURCES, label("theirs", "1")));
    server.put(team_policy("Secret"));
    server.until("Secrets are covered", |it| covers(it, "secrets")).await;
    assert_eq!(server.codes(UPDATE), [409, 200]);
    assert_eq!(
        server.get(VALIDATING, FOR_RESOURCES).str_at(&["metadata", "labels", "theirs"]),
        "1"
    );
}

#[tokio::test(start_paused = true)]
async fn a_configuration_that_was_emptied_or_deleted_is_restored() {
    let (server, _) = registered().await;
    server.edit(VALIDATING, FOR_RESOURCES, |it| _ = it.remove_at(&["webhooks"]));
    server.until("it is filled", |it| covers(it, "configmaps")).await;
    settle().await;
    server.delete(VALIDATING, FOR_RESOURCES);
    server.compact();
    server.until("it is created", |it| covers(it, "configmaps")).await;
    assert_eq!(server.codes(Create.of(VALIDATING)), [201]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_whose_webhook_is_refused_does_not_keep_the_others_out() {
    let (server, _) = registered().await;
    server.refuse(|body| body.at(&["webhooks"]).to_string().contains("\"services\""));
    let mut refused = team_policy("Service");
    refused.set_at(&["metadata", "name"], "refused");
    server.put(refused);
    server.put(team_policy("Secret"));
    settle().await;
    assert!(covers(&server, "secrets") && !covers(&server, "services"));
    let is_ready = |name| crate::policy_status::is_ready(&server.get("clusterpolicies", name));
    assert!(is_ready("team") && !is_ready("refused"));
}

#[tokio::test(start_paused = true)]
async fn the_configurations_go_when_kanons_namespace_does() {
    let (server, _) = registered().await;
    server.fail(Delete.of(VALIDATING), 1, 500);
    remove_namespace(&server);
    settle().await;
    assert_eq!([server.names(VALIDATING), server.names(MUTATING)].concat(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_configuration_that_another_has_put_in_its_place_is_not_deleted() {
    let (server, _) = registered().await;
    let deletion = Delete.of(VALIDATING).named(FOR_RESOURCES);
    server.before(deletion, 1, |it| _ = it.recreate(VALIDATING, FOR_RESOURCES, disown));
    remove_namespace(&server);
    settle().await;
    assert_eq!(server.names(VALIDATING), [FOR_RESOURCES]);
}

#[tokio::test(start_paused = true)]
async fn remove_webhooks_deletes_only_kanons() {
    let (server, replica) = registered().await;
    replica.stop().await;
    let deletion = Delete.of(VALIDATING).named(FOR_RESOURCES);
    server.before(deletion, 1, |it| _ = it.recreate(VALIDATING, FOR_RESOURCES, disown));
    kanon_webhooks::remove(&server.client("hook").into(), "kyverno", None).await.unwrap();
    assert_eq!([server.names(VALIDATING), server.names(MUTATING)].concat(), [FOR_RESOURCES]);
}
