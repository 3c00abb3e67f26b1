//! Answers that are cut short, oversized or malformed, played by a scripted server.

use futures::StreamExt;
use kanon_value::{Value, value};

use super::scripted::scripted;
use crate::*;

fn pods() -> Collection {
    Collection::new("v1", "pods")
}

fn pod(name: &str, version: &str) -> Value {
    value!({"metadata": {"name": name, "resourceVersion": version}})
}

fn page(name: &str, continuation: &str) -> String {
    let metadata = value!({"resourceVersion": "5", "continue": continuation});
    value!({"apiVersion": "v1", "kind": "PodList", "metadata": metadata, "items": [pod(name, "1")]})
        .to_string()
}

fn event(kind: &str, object: Value) -> String {
    format!("{}\n", value!({"type": kind, "object": object}))
}

#[tokio::test]
async fn a_list_is_whole_or_an_error() {
    let first = || ("limit=", 200, page("a", "more"));
    let (client, server) = scripted(vec![
        first(),
        ("continue=more", 200, page("b", "")),
        first(),
        ("continue=more", 410, String::new()),
        first(),
    ]);
    let listed = client.list(&pods()).await.unwrap();
    assert_eq!(Vec::from_iter(listed.iter().map(|pod| pod.str_at(&["kind"]))), ["Pod", "Pod"]);
    assert!(matches!(client.list(&pods()).await, Err(ApiError::Expired(_))));
    assert_eq!(client.list_within(&pods(), &200).await, Err(ApiError::TooHeavy(200)));
    server.join().unwrap();
}

#[tokio::test]
async fn a_watch_resumes_after_its_last_whole_event_and_lists_again_when_it_expires() {
    let cut_short =
        event("ADDED", pod("b", "6")) + &event("BOOKMARK", pod("", "7")) + r#"{"type": "ADD"#;
    let (client, server) = scripted(vec![
        ("limit=", 200, page("a", "")),
        ("resourceVersion=5&", 200, cut_short),
        ("resourceVersion=7&", 200, event("ERROR", value!({"code": 410, "message": "too old"}))),
        ("limit=", 200, page("b", "")),
    ]);
    let summary = |event: WatchEvent| match event {
        WatchEvent::Listed(pod) | WatchEvent::Changed(pod) => {
            pod.str_at(&["metadata", "name"]).to_owned()
        }
        other => format!("{other:?}"),
    };
    let seen: Vec<String> = client.watch(pods()).take(8).map(summary).collect().await;
    assert_eq!(
        seen.join(" "),
        r#"ListStarted a ListEnded b Failed(Expired("too old")) ListStarted b ListEnded"#
    );
    server.join().unwrap();
}

#[tokio::test]
async fn pages_shrink_while_the_objects_are_large() {
    let (client, server) = scripted(vec![
        ("limit=250", 200, page("a", "1")),
        ("limit=250&continue=1", 200, " ".repeat(list::MAX_PAGE_BYTES + 1)),
        ("limit=62&continue=1", 200, page("b", "2")),
        ("limit=125&continue=2", 200, page("c", "")),
    ]);
    assert_eq!(client.list(&pods()).await.unwrap().len(), 3);
    server.join().unwrap();
}

#[tokio::test]
async fn an_answer_is_limited_by_its_weight_and_not_by_its_length() {
    let (text, dense) = (value!("x".repeat(3000)), value!(vec![Value::empty_map(); 1000]));
    let (client, server) =
        scripted(vec![("/a", 200, text.to_string()), ("/a", 200, dense.to_string())]);
    assert_eq!(client.call_within("/a", None, &4000).await, Ok(text));
    assert_eq!(client.get_within(&pods(), "a", &4000).await, Err(ApiError::TooHeavy(4000)));
    server.join().unwrap();
}

#[tokio::test]
async fn a_list_names_an_unreadable_object_and_goes_on() {
    let deep = format!(r#""spec":{}{},"#, "[".repeat(5000), "]".repeat(5000));
    let first = page("a", "more").replace(r#""items":[{"#, &format!(r#""items":[{{{deep}"#));
    let (client, server) = scripted(vec![("limit=", 200, first), ("more", 200, page("b", ""))]);
    let mut pager = client.pager(pods());
    assert!(pager.next().await.unwrap_err().to_string().contains("object a: "));
    assert_eq!(pager.next().await.unwrap().unwrap().str_at(&["metadata", "name"]), "b");
    server.join().unwrap();
}

#[tokio::test]
async fn a_throttled_watch_resumes_without_a_list() {
    let (client, server) = scripted(vec![
        ("limit=", 200, page("a", "")),
        ("resourceVersion=5&", 200, event("ERROR", value!({"code": 429}))),
        ("resourceVersion=5&", 200, String::new()),
    ]);
    let seen: Vec<_> = client.watch(pods()).skip(3).take(2).collect().await;
    assert!(matches!(seen[..], [WatchEvent::Failed(_), WatchEvent::Resumed]), "{seen:?}");
    server.join().unwrap();
}
