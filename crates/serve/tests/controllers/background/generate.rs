use super::*;

#[tokio::test(start_paused = true)]
async fn a_synchronized_downstream_follows_its_trigger_and_is_restored() {
    for policy in [classic(), cel()] {
        let kanon = Kanon::with_downstream(policy).await;
        let server = &kanon.server;
        assert_eq!(kanon.data().await.unwrap(), "red");
        kanon.set_team(Some("blue")).await;
        assert_eq!(kanon.data().await.unwrap(), "blue");
        server.edit("configmaps", DOWNSTREAM, |it| it.set_at(KEY, "edited"));
        assert_eq!(kanon.data().await.unwrap(), "blue");
        server.edit("configmaps", DOWNSTREAM, |it| drop(it.remove_at(&["metadata", "labels"])));
        kanon.settle().await;
        assert!(kanon_client::metadata::is_managed(&server.get("configmaps", DOWNSTREAM)));
        server.delete("configmaps", DOWNSTREAM);
        assert_eq!(kanon.data().await.unwrap(), "blue");
        assert_eq!(kanon.update_requests(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn without_synchronize_a_downstream_is_created_and_then_left_alone() {
    let policy = generate_rule(value!({"synchronize": false, "data": {"data": {"key": "first"}}}));
    let kanon = Kanon::with_downstream(policy).await;
    kanon.server.edit("configmaps", DOWNSTREAM, |it| it.set_at(KEY, "edited"));
    kanon.set_team(Some("blue")).await;
    kanon.settle().await;
    kanon.delete_trigger().await;
    kanon.server.delete("clusterpolicies", "p");
    assert_eq!(kanon.data().await.unwrap(), "edited");
}

#[tokio::test(start_paused = true)]
async fn generate_existing_runs_with_no_operation_and_later_resyncs_write_nothing() {
    let data = value!({"data": {"key": "{{ request.operation || 'BACKGROUND' }}"}});
    let policy = generate_rule(value!({"generateExisting": true, "data": data}));
    let mut kanon = Kanon::start([trigger("red"), policy]).await;
    assert_eq!(kanon.data().await.unwrap(), "BACKGROUND");
    kanon.stop().await;
    kanon.restart();
    kanon.resync().await;
    assert_eq!([kanon.server.codes(CREATE), kanon.server.codes(UPDATE)], [vec![201], vec![]]);
}

#[tokio::test(start_paused = true)]
async fn a_resync_keeps_a_generated_password_and_a_changed_policy_replaces_it() {
    let policy = |pattern| generate_rule(value!({"data": {"data": {"key": pattern}}}));
    let kanon = Kanon::with_downstream(policy("{{ to_lower(random ('[a-z]{8}')) }}")).await;
    let password = kanon.data().await.unwrap();
    assert_eq!(password.len(), 8);
    kanon.resync().await;
    assert!(!kanon.server.codes(Verb::Get.of("serviceaccounts")).is_empty(), "no resync ran");
    assert_eq!(kanon.data().await.unwrap(), password);
    kanon.server.put(policy("{{ random('[a-z]{9}') }}"));
    assert_eq!(kanon.data().await.unwrap().len(), 9);
}

#[tokio::test(start_paused = true)]
async fn a_clone_follows_its_source_and_outlives_its_policy() {
    let policy = generate_rule(value!({"clone": {"namespace": "a", "name": "source"}}));
    let kanon = Kanon::start([policy, config_map("source", "1")]).await;
    let server = &kanon.server;
    kanon.create(trigger("red")).await;
    assert_eq!(kanon.data().await.unwrap(), "1");
    server.edit("configmaps", "a/source", |it| it.set_at(KEY, "2"));
    assert_eq!(kanon.data().await.unwrap(), "2");
    server.delete("configmaps", "a/source");
    assert_eq!(kanon.data().await, None);
    server.put(config_map("source", "3"));
    assert_eq!(kanon.data().await.unwrap(), "3");
    server.delete("clusterpolicies", "p");
    assert_eq!(kanon.data().await.unwrap(), "3");
}

#[tokio::test(start_paused = true)]
async fn an_update_that_loses_a_race_is_planned_again_and_keeps_the_winners_finalizer() {
    let kanon = Kanon::with_downstream(classic()).await;
    let server = &kanon.server;
    server.pause_watches("configmaps");
    server.before(UPDATE, 1, |server| {
        let add = |it: &mut Value| it.set_at(&["metadata", "finalizers"], value!(["a.io/b"]));
        server.edit("configmaps", DOWNSTREAM, add);
    });
    kanon.set_team(Some("blue")).await;
    assert_eq!(kanon.data().await.unwrap(), "blue");
    assert_eq!(server.codes(UPDATE), [409, 200]);
    assert_eq!(server.get("configmaps", DOWNSTREAM).list_at(&["metadata", "finalizers"]).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn conflicts_and_throttling_are_never_given_up() {
    for code in [409, 429, 500] {
        let kanon = Kanon::start([classic()]).await;
        kanon.server.fail(CREATE, 11, code);
        kanon.create(trigger("red")).await;
        kanon
            .server
            .until("the downstream", |it| it.find("configmaps", DOWNSTREAM).is_some())
            .await;
        assert_eq!(kanon.server.codes(CREATE), [vec![code; 11], vec![201]].concat());
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_answer_was_lost_is_not_repeated() {
    let kanon = Kanon::start([classic()]).await;
    kanon.server.lose_answer(CREATE);
    kanon.create(trigger("red")).await;
    assert_eq!(kanon.data().await.unwrap(), "red");
    assert_eq!((kanon.server.codes(CREATE).len(), kanon.update_requests()), (1, 0));
    kanon.delete_trigger().await;
    assert_eq!(kanon.data().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_an_expired_watch_missed_is_found_by_the_next_list() {
    let kanon = Kanon::with_downstream(classic()).await;
    kanon.server.pause_watches("configmaps");
    kanon.server.delete("configmaps", DOWNSTREAM);
    assert_eq!(kanon.data().await, None);
    kanon.server.compact();
    kanon.server.resume_watches();
    assert_eq!(kanon.data().await.unwrap(), "red");
}

#[tokio::test(start_paused = true)]
async fn an_unsigned_object_is_adopted_only_if_the_rule_asks_for_it() {
    let mut kanon = Kanon::with_downstream(classic()).await;
    let signature = &["metadata", "annotations", "kanon/signature"];
    kanon.stop().await;
    let mut copy = kanon.server.edit("configmaps", DOWNSTREAM, |it| drop(it.remove_at(signature)));
    copy.set_at(&["metadata", "name"], "copy");
    kanon.server.put(copy);
    kanon.restart();
    kanon.settle().await;
    let is_signed = |name| !kanon.server.get("configmaps", name).at(signature).is_null();
    assert_eq!([DOWNSTREAM, "a/copy"].map(is_signed), [true, false]);
}
