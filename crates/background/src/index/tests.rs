use kanon_api::update_request::RequestType;
use kanon_cluster::recording::Wanted;
use kanon_value::value;

use super::*;
use crate::ownership::labels;
use crate::ownership::signature::Provenance::{Created, Found};

fn owner(trigger_uid: &str) -> Owner {
    labels::tests::owner(RequestType::Generate, "", trigger_uid)
}

fn id(name: &str) -> DownstreamId {
    DownstreamId {
        resource: Arc::default(),
        name: ObjectName { namespace: "a".into(), name: name.into() },
    }
}

fn object(data: &str) -> Value {
    value!({"metadata": {"uid": "t"}, "data": data})
}

fn written() -> (Index, Task) {
    let mut index = Index::new(4);
    index.record_write(&id("c"), &object("1"), &owner("u"), Created, 7);
    (index, owner("u").task())
}

#[test]
fn an_edit_asks_for_a_repair() {
    let (mut index, task) = written();
    assert_eq!(index.observe(&id("c"), &object("1"), &owner("u"), Created), None);
    assert_eq!(index.up_to_date_uid(&task, &id("c"), 7), Some("t".into()));
    assert_eq!(index.up_to_date_uid(&task, &id("c"), 8), None);
    let repair = index.observe(&id("c"), &object("2"), &owner("u"), Created);
    assert_eq!(repair, Some((task.clone(), FIRST_REPAIR_PAUSE)));
    assert_eq!(index.up_to_date_uid(&task, &id("c"), 7), None);
    assert!(index.take_reasons(&task).drifted);
}

#[test]
fn our_own_write_asks_for_nothing_even_if_the_watch_is_first() {
    let (mut index, task) = written();
    index.observe(&id("c"), &object("2"), &owner("u"), Created);
    index.record_write(&id("c"), &object("2"), &owner("u"), Created, 8);
    assert_eq!(index.take_reasons(&task), Reasons::default());
}

#[test]
fn an_edit_that_overtakes_our_answer_is_not_lost() {
    let (mut index, task) = written();
    index.observe(&id("c"), &object("3"), &owner("u"), Created);
    index.record_write(&id("c"), &object("2"), &owner("u"), Created, 8);
    assert!(index.take_reasons(&task).drifted);
}

#[test]
fn a_new_list_marks_as_missing_only_what_it_did_not_show() {
    let (mut index, task) = written();
    let mark = index.begin_list();
    index.record_write(&id("written-meanwhile"), &object("1"), &owner("v"), Created, 7);
    let repairs = index.end_list(&ApiResource::default(), mark);
    assert_eq!(repairs, [(task.clone(), FIRST_REPAIR_PAUSE)]);
    assert!(index.downstreams(&task, "r").is_empty() && index.get(&task).unwrap().is_tracked("r"));
    assert_eq!(index.downstreams(&owner("v").task(), "r").len(), 1);
}

#[test]
fn a_downstream_that_we_delete_is_not_restored() {
    let (mut index, task) = written();
    index.forget(&id("c"));
    assert_eq!(index.mark_missing(&id("c")), None);
    index.untrack_all(&task);
    assert!(index.get(&task).is_none());
}

#[test]
fn repairs_in_a_row_wait_longer_and_longer() {
    let (mut index, task) = written();
    let record = index.records.get_mut(&task).unwrap();
    let (began, pause) = (Instant::now(), Duration::from_secs(8));
    record.repaired = Some((began, pause));
    assert_eq!(record.repair_pause(began + pause), pause);
    assert_eq!(record.repair_pause(began + pause * 3), FIRST_REPAIR_PAUSE);
}

#[test]
fn a_downstream_stays_its_owners_without_its_labels_or_signature() {
    let (mut index, task) = (Index::new(4), owner("u").task());
    index.record_write(&id("c"), &object("1"), &owner("u"), Found, 7);
    let relabelled = owner("v").label(object("1"), None);
    assert_eq!(index.observe_unsigned(&id("c"), &relabelled).unwrap().0, task);
    assert_eq!(index.observe_unsigned(&id("copy"), &relabelled), None);
    assert!(index.get(&owner("v").task()).is_none());
    index.mark_missing(&id("c"));
    assert_eq!(index.provenance(&task, "t"), Some(Found));
    assert_eq!(index.downstreams_and_missing(&task, "r").len(), 1);
}

#[test]
fn a_namespace_fills_only_its_quota_and_gets_it_back() {
    let (mut index, task) = written();
    let adopted =
        ["d", "e", "f"].map(|name| index.adopt(&id(name), &object(""), &owner("u"), Created));
    assert_eq!(adopted, [true, true, false]);
    assert!(index.check_quota(&task).unwrap_err().message.contains("limit of 4"));
    assert!(index.check_quota(&Task { namespace: "b".into(), ..task.clone() }).is_ok());
    assert!(
        index.check_quota(&labels::tests::owner(RequestType::Generate, "a", "u").task()).is_ok()
    );
    for name in ["c", "d", "e"] {
        index.mark_missing(&id(name));
    }
    index.take_reasons(&task);
    index.untrack_all(&task);
    assert!(index.usage.0.is_empty());
}

#[test]
fn a_changed_source_asks_for_a_repair_of_its_clones() {
    use SourceEvent::*;
    let ((mut index, task), resource) = (written(), &ApiResource::default());
    let source = |name: &str, version: &str| Identity {
        namespace: "a".into(),
        name: name.into(),
        uid: name.into(),
        resource_version: version.into(),
    };
    let selector = kanon_api::Typed::read(&value!({"matchLabels": {"copy": "yes"}}));
    let read = |wanted| Read { resource: resource.clone(), namespace: "a".into(), wanted };
    let named = (read(Wanted::Name("s".into())), vec![source("s", "1")]);
    index.set_reads(&task, "r", &[&named, &(read(Wanted::Labels(selector)), Vec::new())]);
    let (labelled, bare) = (&value!({"copy": "yes"}), &Value::Null);
    for (name, version, labels, event, is_due) in [
        ("s", "1", bare, Listed, false),
        ("s", "2", bare, Listed, true),
        ("other", "1", bare, Changed, false),
        ("other", "2", labelled, Changed, true),
        ("other", "3", bare, Changed, true),
        ("other", "3", bare, Deleted, false),
    ] {
        let repairs = index.observe_source(resource, (&source(name, version), labels), event);
        assert_eq!(!repairs.is_empty(), is_due, "{name} {version}");
    }
    let mark = index.begin_list();
    assert_eq!(index.end_source_list(resource, "b", mark).len(), 0);
    assert_eq!(index.end_source_list(resource, "a", mark).len(), 1);
    index.untrack(&task, "r");
    assert_eq!(index.reads().count(), 0);
}
