//! The label `cleanup.kyverno.io/ttl`.

use kanon_fake_apiserver::Verb::{Delete, Watch};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::{Value, value};

use crate::harness::{self, config_map, label, settle};

const TTL: &str = "cleanup.kyverno.io/ttl";
const FAR_OFF: &str = "2999-01-01";
const DELETE: Matcher = Delete.of("configmaps");

pub fn expired(name: &str) -> Value {
    config_map(name, value!({TTL: "1h"}))
}

fn start() -> ApiServer {
    let server = harness::server();
    server.put(expired("a/old"));
    harness::start(&server, &["--roles=cleanup"]);
    server
}

fn is_gone(server: &ApiServer) -> bool {
    server.find("configmaps", "a/old").is_none()
}

#[tokio::test(start_paused = true)]
async fn only_an_object_whose_ttl_has_ended_is_deleted() {
    let server = start();
    server.put(config_map("a/young", value!({TTL: FAR_OFF})));
    server.put(config_map("a/misspelt", value!({TTL: "1x"})));
    settle().await;
    assert_eq!(server.names("configmaps"), ["misspelt", "young", "kyverno"]);
}

#[tokio::test(start_paused = true)]
async fn a_ttl_that_is_extended_just_before_the_deletion_counts() {
    let server = start();
    server.before(DELETE, 1, |it| _ = it.edit("configmaps", "a/old", label(TTL, FAR_OFF)));
    settle().await;
    assert_eq!(server.codes(DELETE), [409]);
    assert!(!is_gone(&server));
}

#[tokio::test(start_paused = true)]
async fn a_ttl_that_is_extended_behind_a_stale_watch_counts() {
    let server = start();
    server.fail(DELETE, 1, 500);
    server.until("the first attempt", |it| it.codes(DELETE) == [500]).await;
    server.pause_watches("configmaps");
    server.edit("configmaps", "a/old", label(TTL, FAR_OFF));
    settle().await;
    assert_eq!(server.codes(DELETE), [500]);
}

#[tokio::test(start_paused = true)]
async fn an_object_created_again_gets_a_ttl_of_its_own() {
    let server = start();
    server.before(DELETE, 1, |it| _ = it.recreate("configmaps", "a/old", |_| {}));
    settle().await;
    assert_eq!(server.codes(DELETE), [409]);
}

#[tokio::test(start_paused = true)]
async fn an_object_that_waits_for_a_finalizer_is_deleted_once() {
    let server = start();
    server
        .edit("configmaps", "a/old", |it| it.set_at(&["metadata", "finalizers"], value!(["a/b"])));
    settle().await;
    assert_eq!(server.codes(DELETE), [200]);
    assert!(!is_gone(&server));
}

#[tokio::test(start_paused = true)]
async fn a_deletion_outlasts_throttling_and_an_outage() {
    let server = start();
    server.fail(DELETE, 10, 429);
    server.fail(DELETE, 2, 500);
    server.until("it is deleted", is_gone).await;
}

#[tokio::test(start_paused = true)]
async fn an_object_that_an_expired_watch_missed_is_deleted() {
    let server = start();
    server.until("it is deleted", is_gone).await;
    server.put(expired("a/old"));
    server.compact();
    server.until("it is deleted again", is_gone).await;
}

#[tokio::test(start_paused = true)]
async fn a_resource_is_watched_once_the_right_to_delete_is_given() {
    let server = start();
    server.deny(Delete.of("secrets"));
    let is_watched = |it: &ApiServer| {
        it.requests(Watch.of("secrets")).iter().any(|watch| watch.namespace.is_empty())
    };
    settle().await;
    assert!(!is_watched(&server));
    server.clear_faults();
    server.until("Secrets are watched", is_watched).await;
}
