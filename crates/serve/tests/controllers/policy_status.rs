//! Whether a policy's status says that it is in force.

use kanon_fake_apiserver::Verb::{Create, List, Update};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::{Value, value};

use crate::harness::{self, settle, team_policy};
use crate::webhooks::{VALIDATING, covers};

const STATUS: Matcher = Update.of("clusterpolicies/status");

fn start() -> ApiServer {
    let server = harness::server();
    server.put(team_policy("ConfigMap"));
    harness::start(&server, &["--roles=admission"]);
    server
}

/// Whether the condition `Ready` is true of this very generation.
pub fn is_ready(policy: &Value) -> bool {
    policy.list_at(&["status", "conditions"]).iter().any(|condition| {
        condition.str_at(&["status"]) == "True"
            && condition.at(&["observedGeneration"]) == policy.at(&["metadata", "generation"])
    })
}

async fn until_ready(server: &ApiServer) {
    server.until("the policy is ready", |it| is_ready(&it.get("clusterpolicies", "team"))).await;
}

fn select_secrets(policy: &mut Value) {
    policy.set_at(&["spec"], team_policy("Secret").at(&["spec"]).clone());
}

#[tokio::test(start_paused = true)]
async fn a_status_is_written_once_through_throttling_and_an_outage() {
    let server = start();
    server.fail(STATUS, 10, 429);
    server.fail(STATUS, 2, 500);
    until_ready(&server).await;
    server.compact();
    settle().await;
    assert_eq!(harness::writes_to(&server, &["policies"]), ["Update clusterpolicies/status"]);
}

#[tokio::test(start_paused = true)]
async fn generated_rules_are_not_written_again_by_a_restart_but_after_an_edit() {
    const GENERATED: &[&str] = &["status", "autogen", "rules"];
    let server = harness::server();
    server.put(team_policy("Pod"));
    let first = harness::start(&server, &["--roles=admission"]);
    until_ready(&server).await;
    first.stop().await;
    let generated = |it: &ApiServer| it.get("clusterpolicies", "team").list_at(GENERATED).to_vec();
    let written = generated(&server);
    assert_eq!(written.len(), 2);
    harness::start(&server, &["--roles=admission"]);
    settle().await;
    assert_eq!(server.codes(STATUS), [200]);
    server.edit("clusterpolicies", "team", |it| it.set_at(GENERATED, written[..1].to_vec()));
    assert_ne!(generated(&server), written);
    server.until("they are back", |it| generated(it) == written).await;
}

#[tokio::test(start_paused = true)]
async fn a_policy_is_not_ready_until_its_webhook_is_stored() {
    let server = start();
    server.deny(Create.of(VALIDATING));
    settle().await;
    let policy = server.get("clusterpolicies", "team");
    assert_eq!(policy.list_at(&["status", "conditions"])[0].str_at(&["status"]), "False");
    server.clear_faults();
    until_ready(&server).await;
    assert!(covers(&server, "configmaps"));
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_changes_just_before_its_status_is_not_called_ready_for_its_old_rules() {
    let changes: [fn(&ApiServer); 2] = [
        |it| _ = it.edit("clusterpolicies", "team", select_secrets),
        |it| _ = it.recreate("clusterpolicies", "team", select_secrets),
    ];
    for change in changes {
        let server = start();
        server.before(STATUS, 1, change);
        until_ready(&server).await;
        assert!(covers(&server, "secrets"));
        assert_eq!(server.codes(STATUS), [409, 200]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_deleted_just_before_its_status_is_forgotten() {
    let server = start();
    server.before(STATUS, 1, |it| it.delete("clusterpolicies", "team"));
    settle().await;
    assert_eq!(server.codes(STATUS), [404]);
}

#[tokio::test(start_paused = true)]
async fn a_policy_turns_ready_when_the_reports_controller_is_given_its_rights() {
    let server = harness::server();
    server.put(value!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"}, "spec": {
        "matchConstraints": {"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]},
        ]},
        "validations": [{"expression": "true"}],
    }}));
    server.deny(List.of("secrets").by("scanner"));
    harness::start(&server, &["--roles=admission", "--reportsServiceAccountName=scanner"]);
    let ready = |it: &ApiServer| {
        it.get("validatingpolicies", "p").at(&["status", "conditionStatus", "ready"]).as_bool()
    };
    settle().await;
    assert_eq!(ready(&server), Some(false));
    server.clear_faults();
    server.until("the policy is ready", |it| ready(it) == Some(true)).await;
}
