use super::*;

const POLICY_NAME: &str = "generate.kyverno.io/policy-name";

/// The ways in which a downstream comes to be deleted.
#[derive(Clone, Copy, Debug)]
enum Cause {
    TriggerDeleted,
    TriggerUnmatched,
    PolicyDeleted,
}

const CAUSES: [Cause; 3] = [Cause::TriggerDeleted, Cause::TriggerUnmatched, Cause::PolicyDeleted];

impl Cause {
    async fn happen(self, kanon: &Kanon) {
        let server = &kanon.server;
        match self {
            Self::TriggerDeleted => kanon.delete_trigger().await,
            Self::TriggerUnmatched => kanon.set_team(None).await,
            Self::PolicyDeleted if server.find("clusterpolicies", "p").is_some() => {
                server.delete("clusterpolicies", "p");
            }
            Self::PolicyDeleted => server.delete("generatingpolicies", "p"),
        }
    }
}

fn as_somebody_elses(object: &mut Value) {
    *object = config_map("t-config", "theirs");
}

#[tokio::test(start_paused = true)]
async fn a_downstream_goes_with_its_trigger_or_policy_and_a_copy_of_its_labels_stays() {
    for cause in CAUSES {
        for policy in [classic(), cel()] {
            let kanon = Kanon::with_downstream(policy).await;
            let mut copy = kanon.server.get("configmaps", DOWNSTREAM);
            copy.set_at(&["metadata", "name"], "copy");
            kanon.server.put(copy);
            kanon.settle().await;
            cause.happen(&kanon).await;
            kanon.settle().await;
            assert_eq!(kanon.server.names("configmaps"), ["copy"], "{cause:?}");
            assert_eq!(kanon.update_requests(), 0, "{cause:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_takes_the_name_just_before_the_delete_stays() {
    for cause in CAUSES {
        let kanon = Kanon::with_downstream(classic()).await;
        kanon
            .server
            .before(DELETE, 1, |it| drop(it.recreate("configmaps", DOWNSTREAM, as_somebody_elses)));
        cause.happen(&kanon).await;
        assert_eq!(kanon.data().await.as_deref(), Some("theirs"), "{cause:?}");
        assert_eq!((kanon.server.codes(DELETE), kanon.update_requests()), (vec![409], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_took_the_name_before_the_watch_showed_it_stays() {
    for cause in CAUSES {
        let kanon = Kanon::with_downstream(classic()).await;
        kanon.server.pause_watches("configmaps");
        kanon.server.recreate("configmaps", DOWNSTREAM, as_somebody_elses);
        cause.happen(&kanon).await;
        assert_eq!(kanon.data().await.as_deref(), Some("theirs"), "{cause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_downstream_that_changes_just_before_the_delete_is_read_again() {
    for cause in CAUSES {
        let kanon = Kanon::with_downstream(classic()).await;
        kanon.server.pause_watches("configmaps");
        kanon.server.before(DELETE, 1, |server| {
            server.edit("configmaps", DOWNSTREAM, |it| it.set_at(KEY, "edited"));
        });
        cause.happen(&kanon).await;
        assert_eq!(kanon.data().await, None, "{cause:?}");
        assert_eq!(kanon.server.codes(DELETE), [409, 200], "{cause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_a_rule_took_over_only_loses_its_labels() {
    for cause in CAUSES {
        let kanon = Kanon::start([classic(), config_map("t-config", "theirs")]).await;
        kanon.create(trigger("red")).await;
        assert_eq!(kanon.data().await.unwrap(), "red");
        cause.happen(&kanon).await;
        kanon.settle().await;
        let stored = kanon.server.get("configmaps", DOWNSTREAM);
        assert!(stored.at(&["metadata", "labels", POLICY_NAME]).is_null(), "{cause:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_takes_the_name_just_before_a_server_side_apply_is_never_deleted() {
    let mut policy = classic();
    policy.set_at(&["spec", "useServerSideApply"], true);
    let kanon = Kanon::with_downstream(policy).await;
    let recreate = |it: &ApiServer| drop(it.recreate("configmaps", DOWNSTREAM, as_somebody_elses));
    kanon.server.before(Verb::Patch.of("configmaps"), 1, recreate);
    kanon.set_team(Some("blue")).await;
    assert_eq!(kanon.data().await.unwrap(), "blue");
    kanon.delete_trigger().await;
    assert_eq!(kanon.data().await.as_deref(), Some("blue"));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_appears_just_before_the_first_server_side_apply_is_never_deleted() {
    let mut policy = classic();
    policy.set_at(&["spec", "useServerSideApply"], true);
    let kanon = Kanon::start([policy]).await;
    let apply = Verb::Patch.of("configmaps");
    kanon.server.before(apply, 1, |it| drop(it.put(config_map("t-config", "theirs"))));
    kanon.create(trigger("red")).await;
    kanon.settle().await;
    assert_eq!(kanon.server.codes(apply)[0], 409);
    kanon.delete_trigger().await;
    assert_eq!(kanon.data().await.as_deref(), Some("red"));
}

#[tokio::test(start_paused = true)]
async fn a_generating_policy_never_touches_an_object_that_it_did_not_create() {
    let kanon = Kanon::start([cel()]).await;
    kanon.server.before(CREATE, 1, |it| drop(it.put(config_map("t-config", "theirs"))));
    kanon.create(trigger("red")).await;
    kanon.settle().await;
    kanon.delete_trigger().await;
    assert_eq!(kanon.data().await.unwrap(), "theirs");
    assert_eq!((kanon.server.codes(CREATE), kanon.update_requests()), (vec![409], 0));
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_is_created_again_ends_up_with_its_downstream() {
    // The two UpdateRequests are worked on in each order.
    for (policy, slow) in
        [(classic(), DELETE), (classic(), CREATE), (cel(), DELETE), (cel(), CREATE)]
    {
        let kanon = Kanon::with_downstream(policy).await;
        kanon.server.fail(slow, 2, 500);
        kanon.delete_trigger().await;
        kanon.create(trigger("blue")).await;
        assert_eq!(kanon.data().await.as_deref(), Some("blue"), "{slow:?}");
        kanon.delete_trigger().await;
        assert_eq!(kanon.data().await, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_trigger_that_vanishes_without_a_request_keeps_its_downstream() {
    let kanon = Kanon::with_downstream(classic()).await;
    kanon.server.delete("serviceaccounts", "a/t");
    kanon.resync().await;
    assert_eq!(kanon.data().await.unwrap(), "red");
}

#[tokio::test(start_paused = true)]
async fn a_policy_that_is_back_before_its_downstreams_went_keeps_them() {
    let kanon = Kanon::with_downstream(classic()).await;
    kanon.server.before(Verb::Create.of("updaterequests"), 1, |it| drop(it.put(classic())));
    kanon.server.delete("clusterpolicies", "p");
    assert_eq!(kanon.data().await.unwrap(), "red");
    assert!(kanon.server.codes(DELETE).is_empty());
    assert_eq!(kanon.server.codes(Verb::Delete.of("updaterequests")), [200]);
}

#[tokio::test(start_paused = true)]
async fn a_clone_stays_while_its_source_cannot_be_read() {
    let policy = generate_rule(value!({"clone": {"namespace": "a", "name": "source"}}));
    let kanon = Kanon::start([policy, config_map("source", "1")]).await;
    kanon.create(trigger("red")).await;
    kanon.settle().await;
    kanon.server.deny(Verb::Get.of("configmaps").named("source"));
    kanon.server.delete("configmaps", "a/source");
    assert_eq!(kanon.data().await.unwrap(), "1");
    kanon.server.clear_faults();
    kanon.server.until("the deletion", |it| it.find("configmaps", DOWNSTREAM).is_none()).await;
}
