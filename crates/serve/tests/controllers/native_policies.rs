//! The ValidatingAdmissionPolicies that are generated from policies.

use kanon_fake_apiserver::ApiServer;
use kanon_fake_apiserver::Verb::{Create, Delete, Update};
use kanon_value::value;

use crate::harness::{self, LONG_AGO, disown, label, settle};
use crate::webhooks::{FOR_RESOURCES, UPDATE, VALIDATING, covers};

const POLICIES: &str = "validatingadmissionpolicies";
const BINDINGS: &str = "validatingadmissionpolicybindings";
const ENABLED: &[&str] = &["spec", "autogen", "validatingAdmissionPolicy", "enabled"];

fn start() -> ApiServer {
    let server = harness::server();
    let mut policy = value!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"}, "spec": {
        "validationActions": ["Deny"],
        "matchConstraints": {"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]},
        ]},
        "validations": [{"expression": "has(object.data)"}],
    }});
    policy.set_at(ENABLED, true);
    server.put(policy);
    harness::start(&server, &["--roles=admission"]);
    server
}

fn is_generated(server: &ApiServer) -> bool {
    server.get("validatingpolicies", "p").at(&["status", "generated"]).as_bool() == Some(true)
}

/// Waits until the native policy has taken the place of the webhook.
async fn hand_over(server: &ApiServer) {
    server.until("there is a binding", |it| it.names(BINDINGS) == ["vpol-p-binding"]).await;
    for (resource, name) in [(POLICIES, "vpol-p"), (BINDINGS, "vpol-p-binding")] {
        server.edit(resource, name, |it| it.set_at(&["metadata", "creationTimestamp"], LONG_AGO));
    }
    let is_registered = |it: &ApiServer| it.find(VALIDATING, FOR_RESOURCES).is_some();
    server
        .until("it has taken over", |it| {
            is_generated(it) && is_registered(it) && !covers(it, "secrets")
        })
        .await;
}

async fn generated() -> ApiServer {
    let server = start();
    hand_over(&server).await;
    server.clear_log();
    server
}

fn disable(server: &ApiServer) {
    server.edit("validatingpolicies", "p", |it| it.set_at(ENABLED, false));
}

#[tokio::test(start_paused = true)]
async fn the_webhook_enforces_a_policy_until_its_binding_is_stored() {
    let server = start();
    server.fail(Create.of(POLICIES), 10, 429);
    server.fail(Create.of(BINDINGS), usize::MAX, 500);
    settle().await;
    assert!(!is_generated(&server) && covers(&server, "secrets"));
    server.clear_faults();
    hand_over(&server).await;
}

#[tokio::test(start_paused = true)]
async fn an_edit_is_undone_despite_an_expired_watch_and_a_conflict() {
    let server = generated().await;
    let spec = server.get(POLICIES, "vpol-p").at(&["spec"]).clone();
    server
        .before(Update.of(POLICIES), 1, |it| _ = it.edit(POLICIES, "vpol-p", label("theirs", "1")));
    server.edit(POLICIES, "vpol-p", |it| it.set_at(&["spec", "validations"], value!([])));
    server.compact();
    server.until("it is restored", |it| *it.get(POLICIES, "vpol-p").at(&["spec"]) == spec).await;
    assert_eq!(server.codes(Update.of(POLICIES)), [409, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_native_policy_that_another_created_first_is_neither_used_nor_deleted() {
    let server = start();
    server.before(Create.of(POLICIES), 1, |it| {
        it.put(value!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingAdmissionPolicy",
            "metadata": {"name": "vpol-p"}, "spec": {},
        }));
    });
    settle().await;
    assert_eq!(server.codes(Create.of(POLICIES)), [409]);
    assert_eq!(harness::writes_to(&server, &["admissionpolic"]), [""; 0]);
    assert!(!is_generated(&server) && covers(&server, "secrets"));
}

#[tokio::test(start_paused = true)]
async fn a_native_policy_is_deleted_only_after_the_webhook_is_back() {
    let server = generated().await;
    server.fail(UPDATE, usize::MAX, 500);
    disable(&server);
    settle().await;
    assert_eq!(harness::writes_to(&server, &["admissionpolic"]), [""; 0]);

    server.clear_faults();
    server
        .before(Delete.of(POLICIES), 1, |it| _ = it.edit(POLICIES, "vpol-p", label("theirs", "1")));
    server.fail(Delete.of(POLICIES), usize::MAX, 409);
    settle().await;
    server.clear_faults();
    server.until("it is deleted", |it| it.list(POLICIES).is_empty()).await;
    assert!(covers(&server, "secrets") && server.list(BINDINGS).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_native_policy_that_another_takes_over_just_before_its_deletion_stays() {
    let take_overs: [fn(&ApiServer); 2] = [
        |it| _ = it.recreate(POLICIES, "vpol-p", disown),
        |it| _ = it.edit(POLICIES, "vpol-p", disown),
    ];
    for take_over in take_overs {
        let server = generated().await;
        server.before(Delete.of(POLICIES), 1, take_over);
        disable(&server);
        settle().await;
        assert_eq!(server.codes(Delete.of(POLICIES)), [409]);
    }
}
