use super::*;

#[tokio::test(start_paused = true)]
async fn a_request_that_was_allowed_and_then_refused_changes_nothing() {
    let kanon = Kanon::with_downstream(classic()).await;
    let stored = kanon.server.get("serviceaccounts", "a/t");
    let mut unmatched = stored.clone();
    unmatched.remove_at(TEAM);
    let mut other = trigger("blue");
    other.set_at(&["metadata", "name"], "other");
    other.set_at(&["metadata", "uid"], kanon.server.new_uid());
    kanon.review(Operation::Delete, stored.clone(), Value::Null).await;
    kanon.review(Operation::Update, stored, unmatched).await;
    kanon.review(Operation::Create, Value::Null, other).await;
    assert_eq!(kanon.update_requests(), 3);
    kanon.server.until("no UpdateRequest", |it| it.list("updaterequests").is_empty()).await;
    assert_eq!(kanon.server.names("configmaps"), ["t-config"]);
    assert!(kanon.server.codes(DELETE).is_empty());
}

#[tokio::test(start_paused = true)]
async fn the_controller_makes_the_first_read_if_admission_may_not() {
    let kanon = Kanon::with_downstream(classic()).await;

    kanon.server.deny(Verb::Get.of("serviceaccounts").by("kanon"));
    let mut made_up = kanon.server.get("serviceaccounts", "a/t");
    made_up.set_at(TEAM, "blue");
    kanon.review(Operation::Delete, made_up, Value::Null).await;
    assert_eq!(kanon.update_requests(), 0);
    kanon.delete_trigger().await;
    assert_eq!(kanon.data().await, None);
}

#[tokio::test(start_paused = true)]
async fn work_waits_for_a_missing_right_and_says_why() {
    let kanon = Kanon::start([classic()]).await;
    kanon.server.deny(CREATE);
    kanon.create(trigger("red")).await;
    kanon.server.until("many attempts", |it| it.codes(CREATE).len() > 10).await;
    kanon.settle().await;
    let waiting = &kanon.server.list("updaterequests")[0];
    assert!(waiting.str_at(&["status", "message"]).contains("forbidden"), "{waiting}");
    kanon.server.clear_faults();
    kanon.server.until("the downstream", |it| it.find("configmaps", DOWNSTREAM).is_some()).await;
}

#[tokio::test(start_paused = true)]
async fn an_invalid_downstream_is_given_up_after_ten_attempts() {
    let kanon = Kanon::start([classic()]).await;
    kanon.server.fail(CREATE, usize::MAX, 422);
    kanon.create(trigger("red")).await;
    kanon.server.until("no UpdateRequest", |it| it.list("updaterequests").is_empty()).await;
    assert!(kanon.server.codes(CREATE).len() >= 10);
    assert!(
        kanon
            .server
            .list("events.events.k8s.io")
            .iter()
            .any(|it| it.str_at(&["reason"]) == "PolicyError")
    );
}

#[tokio::test(start_paused = true)]
async fn what_is_admitted_while_no_controller_runs_is_done_by_the_next() {
    let mut kanon = Kanon::with_downstream(classic()).await;
    kanon.stop().await;
    kanon.delete("configmaps", DOWNSTREAM).await;
    assert_eq!(kanon.data().await, None);
    kanon.restart();
    assert_eq!(kanon.data().await.unwrap(), "red");
    kanon.stop().await;
    kanon.delete_trigger().await;
    kanon.restart();
    assert_eq!(kanon.data().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_loses_its_lease_stops_and_the_next_finishes_its_work() {
    let kanon = Kanon::start([classic()]).await;
    let server = &kanon.server;
    start_controller("second", server);
    server.fail(CREATE.by("first"), usize::MAX, 500);
    kanon.create(trigger("red")).await;
    assert_eq!(kanon.data().await, None);
    server.deny(Matcher::any("leases").by("first"));
    server.until("the downstream", |it| it.find("configmaps", DOWNSTREAM).is_some()).await;
    server.clear_log();
    server.delete("configmaps", DOWNSTREAM);
    kanon.resync().await;
    assert!(
        server
            .requests(Matcher::any("configmaps").by("first"))
            .iter()
            .all(|it| it.verb == Verb::Watch)
    );
    assert_eq!(server.codes(CREATE.by("second")), [201]);
}
