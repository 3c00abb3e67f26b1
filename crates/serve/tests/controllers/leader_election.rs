//! Only the holder of a role's Lease does its work, here that of deleting expired objects.

use std::time::Duration;

use kanon_fake_apiserver::Verb::{Create, Delete, List, Update};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::value;
use tokio::time::{Instant, sleep};

use crate::harness::{self, Replica, label, settle};
use crate::ttl::expired;

const LEASE: &str = "kyverno/kyverno-cleanup-controller";
const RENEWAL: Matcher = Update.of("leases");
/// Six times the default of `--leaderElectionRetryPeriod`.
const LEASE_DURATION: Duration = Duration::from_secs(12);

fn start(name: &'static str, server: &ApiServer) -> Replica {
    harness::start_as(name, server, &["--roles=cleanup"])
}

/// Who deletes an object that expires now.
async fn worker(server: &ApiServer) -> Vec<&'static str> {
    server.clear_log();
    server.put(expired("a/old"));
    sleep(Duration::from_secs(1)).await;
    server.requests(Delete.of("configmaps")).iter().map(|it| it.user).collect()
}

async fn until_held_by(server: &ApiServer, name: &str) {
    let is_held = |it: &ApiServer| {
        let lease = it.find("leases", LEASE).unwrap_or_default();
        lease.str_at(&["spec", "holderIdentity"]).starts_with(name)
    };
    server.until("the lease is taken", is_held).await;
}

fn give_lease_to(server: &ApiServer, holder: &str) {
    server.put(value!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": "kyverno", "name": "kyverno-cleanup-controller"},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": 3600},
    }));
}

#[tokio::test(start_paused = true)]
async fn one_of_two_replicas_works_and_hands_over_at_once_when_it_stops() {
    let server = harness::server();
    let first = start("first", &server);
    until_held_by(&server, "first").await;
    start("second", &server);
    sleep(LEASE_DURATION * 2).await;
    assert_eq!(worker(&server).await, ["first"]);

    let stopped = Instant::now();
    first.stop().await;
    until_held_by(&server, "second").await;
    assert!(stopped.elapsed() < LEASE_DURATION);
    assert_eq!(worker(&server).await, ["second"]);
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_lease_is_taken_writes_nothing_until_it_is_free() {
    let server = harness::server();
    start("kanon", &server);
    until_held_by(&server, "kanon").await;
    server.before(RENEWAL, 1, |it| give_lease_to(it, "another"));
    sleep(Duration::from_secs(3)).await;
    server.clear_log();
    server.put(expired("a/old"));
    server.delete("validatingwebhookconfigurations", "kyverno-ttl-validating-webhook-cfg");
    settle().await;
    assert!(server.writes().is_empty(), "{:?}", server.writes());

    give_lease_to(&server, "");
    server.until("it works again", |it| it.find("configmaps", "a/old").is_none()).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_before_the_next_begins() {
    let server = harness::server();
    start("first", &server);
    until_held_by(&server, "first").await;
    start("second", &server);
    server.hang(Matcher::any("leases").by("first"), usize::MAX);
    sleep(LEASE_DURATION - Duration::from_millis(1500)).await;
    assert_eq!(worker(&server).await, [""; 0]);
    until_held_by(&server, "second").await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(worker(&server).await, ["second"]);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_loses_the_race_for_a_new_lease_does_not_lead() {
    let server = harness::server();
    server.before(Create.of("leases"), 1, |it| give_lease_to(it, "another"));
    server.put(expired("a/old"));
    start("kanon", &server);
    settle().await;
    let writes = Vec::from_iter(server.writes().iter().map(ToString::to_string));
    assert_eq!(writes, [format!("create leases {LEASE}: 409")]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_throttling_or_a_dead_connection_does_not_end_a_term() {
    let server = harness::server();
    start("kanon", &server);
    until_held_by(&server, "kanon").await;
    sleep(Duration::from_secs(1)).await;
    server.clear_log();
    server.before(RENEWAL, 1, |it| _ = it.edit("leases", LEASE, label("edited", "true")));
    server.fail(RENEWAL, 2, 429);
    server.fail(RENEWAL, 1, 500);
    server.hang(RENEWAL, 1);
    sleep(LEASE_DURATION * 3).await;
    assert_eq!(server.codes(RENEWAL)[..5], [409, 429, 429, 500, 200]);
    // A new term would list again.
    assert!(server.requests(List.of("*")).is_empty());
}
