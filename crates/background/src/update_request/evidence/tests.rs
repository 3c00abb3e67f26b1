use kanon_engine::Origin;
use kanon_value::value;

use super::WriteStatus::*;
use super::*;

const NOW: &str = "2030-01-01T00:10:00Z";

fn pod(uid: &str, version: &str, team: &str) -> Value {
    value!({"apiVersion": "v1", "kind": "Pod", "metadata": {
        "namespace": "a", "name": "p", "uid": uid, "resourceVersion": version,
        "creationTimestamp": NOW, "labels": {"team": team},
    }})
}

fn with(mut object: Value, path: &[&str], value: &str) -> Value {
    object.set_at(path, value);
    object
}

fn terminating(pod: Value) -> Value {
    with(pod, &["metadata", "deletionTimestamp"], NOW)
}

fn review(operation: Operation, object: Value) -> Request {
    Request::create(Origin::Admission, object, "pods").with_operation(operation)
}

fn update() -> Request {
    Request { object: pod("u", "1", "y"), ..review(Operation::Update, pod("u", "1", "x")) }
}

fn on_subresource(operation: Operation, subresource: &str, object: Value) -> Request {
    Request {
        operation,
        subresource: subresource.into(),
        object_kind: GroupVersionKind::of(&object),
        object,
        ..review(Operation::Create, pod("u", "1", "x"))
    }
}

fn stated(request: &Request) -> Option<Evidence> {
    location(request)?;
    Evidence::stated_by(request, NOW.parse().unwrap())
}

/// `None` if the review is not even stored.
fn judged(request: &Request, before: Option<Value>, after: Option<Value>) -> Option<WriteStatus> {
    let mut evidence = stated(request)?;
    evidence.record_first_read(request, before.as_ref());
    (evidence.first_read == FirstRead::Matches)
        .then(|| write_status(request, Some(&evidence), after.as_ref()))
}

#[test]
fn a_creation_counts_if_its_uid_was_not_there_and_then_is() {
    let (stored, other) = (|| Some(pod("u", "1", "x")), || Some(pod("v", "1", "x")));
    let create = review(Operation::Create, pod("u", "", "x"));
    assert_eq!(judged(&create, None, stored()), Some(Stored));
    assert_eq!(judged(&create, other(), stored()), Some(Stored));
    assert_eq!(judged(&create, other(), other()), Some(Pending));
    assert_eq!(judged(&create, stored(), stored()), None);
    assert_eq!(judged(&review(Operation::Create, pod("", "", "x")), None, stored()), None);
}

#[test]
fn an_update_counts_if_its_own_change_shows() {
    let after = |stored| judged(&update(), Some(pod("u", "1", "x")), Some(stored));
    let with_status = |pod| with(pod, &["status", "phase"], "Running");
    assert_eq!(after(pod("u", "1", "x")), Some(Pending));
    assert_eq!(after(with_status(pod("u", "3", "y"))), Some(Stored));
    assert_eq!(after(with(pod("u", "3", "y"), &["metadata", "labels", "b"], "c")), Some(Stored));
    assert_eq!(after(with_status(pod("u", "2", "x"))), Some(Superseded));
    assert_eq!(after(pod("v", "2", "y")), Some(Refuted));
}

#[test]
fn an_update_must_begin_with_what_is_stored() {
    for before in [None, Some(pod("u", "2", "y")), Some(pod("u", "1", "y"))] {
        assert_eq!(judged(&update(), before, Some(pod("u", "2", "y"))), None);
    }
    assert_eq!(stated(&review(Operation::Update, pod("u", "1", "x"))), None);
}

#[test]
fn a_deletion_counts_once_if_the_object_was_there_and_goes() {
    let (live, delete) = (pod("u", "1", "x"), |pod| review(Operation::Delete, pod));
    let after = |stored| judged(&delete(live.clone()), Some(live.clone()), stored);
    assert_eq!(after(Some(live.clone())), Some(Pending));
    assert_eq!([after(None), after(Some(terminating(live.clone())))], [Some(Stored); 2]);
    assert_eq!(judged(&delete(live.clone()), None, None), None);
    assert_eq!(
        judged(&delete(terminating(live.clone())), Some(terminating(live)), None),
        Some(Superseded)
    );
}

#[test]
fn an_eviction_or_a_binding_must_show_in_the_pod() {
    let live = || Some(pod("u", "1", "x"));
    let eviction =
        value!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}});
    let evict = on_subresource(Operation::Create, "eviction", eviction);
    assert_eq!(judged(&evict, live(), live()), Some(Pending));
    assert_eq!(judged(&evict, live(), Some(pod("v", "2", "x"))), Some(Stored));
    assert_eq!(judged(&evict, live().map(terminating), None), None);

    let on = |node| live().map(|pod| with(pod, &["spec", "nodeName"], node));
    let binding = value!({"apiVersion": "v1", "kind": "Binding", "target": {"name": "n"}});
    let track = on_subresource(Operation::Create, "binding", binding);
    let statuses = [live(), on("n"), on("m")].map(|after| judged(&track, live(), after));
    assert_eq!(statuses, [Some(Pending), Some(Stored), Some(Refuted)]);
    assert_eq!(judged(&track, on("n"), on("n")), None);
}

#[test]
fn an_exec_needs_its_pod() {
    let options = value!({"apiVersion": "v1", "kind": "PodExecOptions"});
    let exec = on_subresource(Operation::Connect, "exec", options);
    assert_eq!(judged(&exec, Some(pod("u", "1", "x")), None), Some(Stored));
    assert_eq!(judged(&exec, None, None), None);
}

#[test]
fn a_review_that_contradicts_itself_is_about_nothing() {
    assert!(location(&update()).is_some());
    for request in [
        Request { namespace: "b".into(), ..update() },
        Request { name: "q".into(), ..update() },
        Request { object: pod("v", "1", "y"), ..update() },
        Request { object: with(pod("u", "1", "y"), &["kind"], "Secret"), ..update() },
        Request { operation: Operation::Create, ..update() },
        Request { operation: Operation::Delete, ..update() },
        review(Operation::Connect, pod("u", "1", "x")),
        Request {
            kind: GroupVersionKind::new("v1", "Secret"),
            ..review(Operation::Delete, pod("u", "1", "x"))
        },
        on_subresource(Operation::Connect, "eviction", value!({"kind": "Eviction"})),
        on_subresource(Operation::Create, "ephemeralcontainers", value!({"kind": "Other"})),
    ] {
        assert_eq!(location(&request), None, "{request:?}");
    }
}

#[test]
fn without_a_first_read_only_a_new_object_counts_and_no_deletion() {
    let unread = |request: Request, stored: Option<Value>| {
        write_status(&request, stated(&request).as_ref(), stored.as_ref())
    };
    let new = pod("u", "1", "x");
    let old = with(new.clone(), &["metadata", "creationTimestamp"], "2030-01-01T00:09:00Z");
    assert_eq!(unread(review(Operation::Create, new.clone()), Some(new.clone())), Stored);
    assert_eq!(unread(review(Operation::Create, new.clone()), Some(old)), Refuted);
    assert_eq!(unread(review(Operation::Delete, new), None), Superseded);
}

#[test]
fn a_request_that_was_stored_without_evidence_is_judged_by_its_object() {
    let stored = pod("u", "2", "z");
    assert_eq!(write_status(&update(), None, Some(&stored)), Stored);
    assert_eq!(
        write_status(&review(Operation::Create, pod("", "", "x")), None, Some(&stored)),
        Stored
    );
    assert_eq!(write_status(&review(Operation::Delete, stored), None, None), Stored);
}

#[test]
fn evidence_stays_small_and_reads_back() {
    let fields = (0..10_000).map(|number| (format!("{number:0300}"), "x"));
    let mut request = update();
    request.object.set_at(&["data"], Map::from_iter(fields));
    let (evidence, mut document) = (stated(&request).unwrap(), Value::Null);
    evidence.write(&mut document);
    assert!(document.json_size() < 16 << 10);
    assert_eq!(Evidence::read(&document), Ok(Some(evidence.clone())));
    Evidence { version: 2, ..evidence }.write(&mut document);
    assert_eq!(Evidence::read(&document), Err(UnreadableEvidence));
}

#[test]
fn the_annotation_keeps_its_stored_form() {
    use FirstRead::*;
    let evidence = stated(&review(Operation::Create, pod("u", "", "x"))).unwrap();
    for (first_read, name) in
        [(Matches, "AsReviewed"), (Delegated, "Asked"), (Differs, "Otherwise"), (Unread, "Unread")]
    {
        let expected = format!(
            r#"{{"version":1,"before":"{name}","reviewedAt":1893456600000,"uid":"u","old":"{}","changes":[]}}"#,
            digest(&Value::Null)
        );
        assert_eq!(evidence.clone().with(first_read).to_json(), expected);
    }
}
