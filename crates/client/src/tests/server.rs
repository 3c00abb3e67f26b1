//! The client against the in-process API server, and what the controllers' tests expect of that.

use futures::StreamExt;
use kanon_fake_apiserver::ApiServer;
use kanon_fake_apiserver::Verb::{Get, List};
use kanon_value::{Value, value};

use crate::*;

fn pods() -> Collection {
    Collection::new("v1", "pods").in_namespace("a")
}

fn pod(name: &str) -> Value {
    value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": name}})
}

/// With the Pods `a/one` and `a/two`.
fn connect() -> (ApiServer, Client) {
    let server = ApiServer::default();
    server.put(pod("one"));
    server.put(pod("two"));
    let client = server.client("test").into();
    (server, client)
}

async fn next_name(pager: &mut Pager) -> Result<String, ApiError> {
    Ok(pager.next().await?.unwrap_or_default().str_at(&["metadata", "name"]).to_owned())
}

#[tokio::test(start_paused = true)]
async fn a_throttled_call_is_repeated_but_not_for_ever() {
    let (server, client) = connect();
    server.fail(Get.of("pods"), 9, 429);
    assert!(matches!(client.get(&pods(), "one").await, Err(ApiError::Status { code: 429, .. })));
    assert_eq!(client.get(&pods(), "one").await, Ok(server.get("pods", "a/one")));
}

#[tokio::test]
async fn an_api_that_is_not_served_does_not_say_that_an_object_is_gone() {
    let (server, client) = connect();
    assert_eq!(client.find(&pods(), "absent").await, Ok(None));
    server.stop_serving("pods");
    assert!(client.find(&pods(), "one").await.unwrap_err().is_not_served());
    assert!(client.delete(&pods(), "one", "1", None).await.unwrap_err().is_not_served());
}

#[tokio::test]
async fn the_pages_of_a_list_are_of_one_moment() {
    let (server, client) = connect();
    let mut pager = client.pager(pods()).page_size(1);
    assert_eq!(next_name(&mut pager).await.unwrap(), "one");
    server.delete("pods", "a/two");
    server.put(pod("three"));
    assert_eq!(next_name(&mut pager).await.unwrap(), "two");
    assert_eq!(next_name(&mut pager).await.unwrap(), "");
}

#[tokio::test]
async fn only_a_list_that_asks_for_it_goes_on_after_a_compaction() {
    let (server, client) = connect();
    let mut exact = client.pager(pods()).page_size(1);
    let mut slow = client.pager(pods()).page_size(1).outlasting_compaction();
    for pager in [&mut exact, &mut slow] {
        assert_eq!(next_name(pager).await.unwrap(), "one");
    }
    server.compact();
    assert!(matches!(next_name(&mut exact).await, Err(ApiError::Expired(_))));
    assert_eq!(next_name(&mut slow).await.unwrap(), "two");
    assert_eq!(server.codes(List.of("pods")), [200, 200, 410, 410, 200]);
}

#[tokio::test(start_paused = true)]
async fn a_watch_shows_an_object_that_leaves_its_selector_as_deleted() {
    let (server, client) = connect();
    let mut events = client.watch(pods().labelled("tier in (a,b),!skip").metadata_only());
    while !matches!(events.next().await, Some(WatchEvent::ListEnded)) {}
    server.edit("pods", "a/one", |it| it.set_at(&["metadata", "labels", "tier"], "c"));
    server.edit("pods", "a/two", |it| it.set_at(&["metadata", "labels", "tier"], "b"));
    server.edit("pods", "a/two", |it| it.set_at(&["metadata", "labels", "skip"], ""));
    let seen: Vec<_> = events.take(2).collect().await;
    let [WatchEvent::Changed(added), WatchEvent::Deleted(_)] = &seen[..] else {
        panic!("{seen:?}")
    };
    assert_eq!(added.str_at(&["metadata", "name"]), "two");
}

#[tokio::test]
async fn a_status_is_written_apart_from_the_spec_and_its_generation() {
    let (_, client) = connect();
    let write = async |collection: Collection, number: i64| {
        let mut object = client.get(&pods(), "one").await.unwrap();
        object.set_at(&["spec"], number);
        object.set_at(&["status"], number);
        let stored = client.replace(&collection, &object).await.unwrap();
        assert!(client.replace(&collection, &object).await.unwrap_err().is_race());
        value!([
            stored.at(&["spec"]),
            stored.at(&["status"]),
            stored.at(&["metadata", "generation"])
        ])
    };
    assert_eq!(write(pods(), 7).await, value!([7, null, 2]));
    assert_eq!(write(pods().subresource("status"), 8).await, value!([7, 8, 2]));
}

#[tokio::test]
async fn an_apply_removes_only_the_fields_that_its_manager_had_set() {
    let (server, client) = connect();
    server.edit("pods", "a/one", |it| it.set_at(&["spec", "theirs"], true));
    for field in ["old", "new"] {
        let mut object = pod("one");
        object.set_at(&["spec", field], true);
        client.patch(&pods(), "one", Patch::Apply { object: &object, manager: "m" }).await.unwrap();
    }
    assert_eq!(*server.get("pods", "a/one").at(&["spec"]), value!({"theirs": true, "new": true}));
}

#[tokio::test]
async fn a_deleted_object_goes_with_its_last_finalizer() {
    let (server, client) = connect();
    let held =
        server.edit("pods", "a/one", |it| it.set_at(&["metadata", "finalizers"], value!(["f"])));
    assert_eq!(client.delete(&pods(), "one", "another", None).await, Ok(false));
    assert_eq!(client.delete_unchanged(&pods(), &held).await, Ok(true));
    assert!(metadata::is_terminating(&server.get("pods", "a/one")));
    let release = value!({"metadata": {"finalizers": null}});
    client.patch(&pods(), "one", Patch::Merge(&release)).await.unwrap();
    assert_eq!(server.names("pods"), ["two"]);
}
