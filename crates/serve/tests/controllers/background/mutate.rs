use super::*;

const PATCH: Matcher = UPDATE.named("second");

/// Appends the trigger's team to two ConfigMaps, so that a repeated patch shows.
async fn appending() -> Kanon {
    let target =
        |name| value!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "a", "name": name});
    let patch =
        value!({"data": {"key": "{{target.data.key}}+{{request.object.metadata.labels.team}}"}});
    let mutate =
        value!({"targets": [target("first"), target("second")], "patchStrategicMerge": patch});
    Kanon::start([
        cluster_policy("mutate", mutate),
        config_map("first", "1"),
        config_map("second", "2"),
    ])
    .await
}

async fn targets(kanon: &Kanon) -> Vec<String> {
    kanon.server.until("no UpdateRequest", |it| it.list("updaterequests").is_empty()).await;
    kanon.server.list("configmaps").iter().map(|it| it.str_at(KEY).to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_target_that_changed_is_evaluated_again_and_no_other_is_patched_twice() {
    let kanon = appending().await;
    kanon.server.before(PATCH, 1, |server| {
        server.edit("configmaps", "a/second", |it| it.set_at(KEY, "edited"));
    });
    kanon.create(trigger("red")).await;
    assert_eq!(targets(&kanon).await, ["1+red", "edited+red"]);
    assert_eq!(kanon.server.codes(PATCH), [409, 200]);
}

#[tokio::test(start_paused = true)]
async fn each_target_is_patched_once_however_often_the_work_starts_over() {
    for code in [409, 429, 500] {
        let kanon = appending().await;
        kanon.server.fail(PATCH, 7, code);
        kanon.create(trigger("red")).await;
        assert_eq!(targets(&kanon).await, ["1+red", "2+red"], "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_target_that_is_deleted_just_before_the_patch_is_not_brought_back() {
    let kanon = appending().await;
    kanon.server.before(PATCH, 1, |it| it.delete("configmaps", "a/second"));
    kanon.create(trigger("red")).await;
    assert_eq!(targets(&kanon).await, ["1+red"]);
}

#[tokio::test(start_paused = true)]
async fn two_reviews_of_one_update_patch_once() {
    let kanon = appending().await;
    let old = kanon.server.put(trigger("red"));
    let mut new = old.clone();
    new.set_at(TEAM, "blue");
    kanon.review(Operation::Update, old, new).await;
    kanon.set_team(Some("blue")).await;
    assert_eq!(targets(&kanon).await, ["1+blue", "2+blue"]);
}

#[tokio::test(start_paused = true)]
async fn a_mutating_policy_patches_existing_objects_without_a_trigger() {
    let policy = value!({"apiVersion": "policies.kyverno.io/v1beta1", "kind": "MutatingPolicy", "metadata": {"name": "p"}, "spec": {
        "evaluation": {"mutateExisting": {"enabled": true}},
        "matchConstraints": {"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]},
        ]},
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": "Object{data: {'key': 'set'}}"}}],
    }});
    let kanon = Kanon::start([policy, config_map("t-config", "1")]).await;
    assert_eq!(kanon.data().await.unwrap(), "set");
    kanon.resync().await;
    assert_eq!(kanon.server.codes(UPDATE), [200]);
}
