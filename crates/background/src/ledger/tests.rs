use kanon_api::update_request::RequestType;
use kanon_cluster::witness::Wanted;
use kanon_value::value;

use super::*;
use crate::labels;
use crate::signature::Provenance::{Created, Found};

fn owner(trigger_uid: &str) -> Owner {
    labels::tests::owner(RequestType::Generate, "", trigger_uid)
}

fn id(name: &str) -> TargetId {
    TargetId {
        resource: Arc::default(),
        name: ObjectName { namespace: "a".into(), name: name.into() },
    }
}

fn object(data: &str) -> Value {
    value!({"metadata": {"uid": "t"}, "data": data})
}

fn settled() -> (Ledger, Task) {
    let mut ledger = Ledger::new(4);
    ledger.settle(&id("c"), &object("1"), &owner("u"), Created, 7);
    (ledger, owner("u").task())
}

#[test]
fn an_edit_asks_for_a_repair() {
    let (mut ledger, task) = settled();
    assert_eq!(ledger.observe(&id("c"), &object("1"), &owner("u"), Created), None);
    assert_eq!(ledger.settled_uid(&task, &id("c"), 7), Some("t".into()));
    assert_eq!(ledger.settled_uid(&task, &id("c"), 8), None);
    let repair = ledger.observe(&id("c"), &object("2"), &owner("u"), Created);
    assert_eq!(repair, Some((task.clone(), FIRST_REPAIR_PAUSE)));
    assert_eq!(ledger.settled_uid(&task, &id("c"), 7), None);
    assert!(ledger.take_reasons(&task).disturbed);
}

#[test]
fn our_own_write_asks_for_nothing_even_if_the_watch_is_first() {
    let (mut ledger, task) = settled();
    ledger.observe(&id("c"), &object("2"), &owner("u"), Created);
    ledger.settle(&id("c"), &object("2"), &owner("u"), Created, 8);
    assert_eq!(ledger.take_reasons(&task), Reasons::default());
}

#[test]
fn an_edit_that_overtakes_our_answer_is_not_lost() {
    let (mut ledger, task) = settled();
    ledger.observe(&id("c"), &object("3"), &owner("u"), Created);
    ledger.settle(&id("c"), &object("2"), &owner("u"), Created, 8);
    assert!(ledger.take_reasons(&task).disturbed);
}

#[test]
fn a_new_list_loses_only_what_it_did_not_show() {
    let (mut ledger, task) = settled();
    let mark = ledger.begin_list();
    ledger.settle(&id("written-meanwhile"), &object("1"), &owner("v"), Created, 7);
    let repairs = ledger.end_list(&ApiResource::default(), mark);
    assert_eq!(repairs, [(task.clone(), FIRST_REPAIR_PAUSE)]);
    assert!(ledger.targets(&task, "r").is_empty() && ledger.get(&task).unwrap().is_bound("r"));
    assert_eq!(ledger.targets(&owner("v").task(), "r").len(), 1);
}

#[test]
fn a_target_that_we_delete_is_not_asked_back() {
    let (mut ledger, task) = settled();
    ledger.forget(&id("c"));
    assert_eq!(ledger.lose(&id("c")), None);
    ledger.retire(&task);
    assert!(ledger.get(&task).is_none());
}

#[test]
fn repairs_in_a_row_wait_longer_and_longer() {
    let (mut ledger, task) = settled();
    let record = ledger.records.get_mut(&task).unwrap();
    let (began, pause) = (Instant::now(), Duration::from_secs(8));
    record.repaired = Some((began, pause));
    assert_eq!(record.repair_pause(began + pause), pause);
    assert_eq!(record.repair_pause(began + pause * 3), FIRST_REPAIR_PAUSE);
}

#[test]
fn a_target_stays_its_owners_without_its_labels_or_signature() {
    let (mut ledger, task) = (Ledger::new(4), owner("u").task());
    ledger.settle(&id("c"), &object("1"), &owner("u"), Found, 7);
    let relabelled = owner("v").label(object("1"), None);
    assert_eq!(ledger.observe_unsigned(&id("c"), &relabelled).unwrap().0, task);
    assert_eq!(ledger.observe_unsigned(&id("copy"), &relabelled), None);
    assert!(ledger.get(&owner("v").task()).is_none());
    ledger.lose(&id("c"));
    assert_eq!(ledger.provenance(&task, "t"), Some(Found));
    assert_eq!(ledger.targets_and_lost(&task, "r").len(), 1);
}

#[test]
fn a_namespace_fills_only_its_share_and_gets_it_back() {
    let (mut ledger, task) = settled();
    let adopted =
        ["d", "e", "f"].map(|name| ledger.adopt(&id(name), &object(""), &owner("u"), Created));
    assert_eq!(adopted, [true, true, false]);
    assert!(ledger.check_room(&task).unwrap_err().message.contains("limit of 4"));
    assert!(ledger.check_room(&Task { namespace: "b".into(), ..task.clone() }).is_ok());
    assert!(
        ledger.check_room(&labels::tests::owner(RequestType::Generate, "a", "u").task()).is_ok()
    );
    for name in ["c", "d", "e"] {
        ledger.lose(&id(name));
    }
    ledger.take_reasons(&task);
    ledger.retire(&task);
    assert!(ledger.load.0.is_empty());
}

#[test]
fn a_source_disturbs_those_that_read_it() {
    use Sighting::*;

    let ((mut ledger, task), resource) = (settled(), &ApiResource::default());
    let source = |name: &str, version: &str| Identity {
        namespace: "a".into(),
        name: name.into(),
        uid: name.into(),
        resource_version: version.into(),
    };
    let selector = kanon_api::Typed::read(&value!({"matchLabels": {"copy": "yes"}}));
    let read = |wanted| Read { resource: resource.clone(), namespace: "a".into(), wanted };
    let named = (read(Wanted::Name("s".into())), vec![source("s", "1")]);
    ledger.set_reads(&task, "r", &[&named, &(read(Wanted::Labels(selector)), Vec::new())]);
    let (labelled, bare) = (&value!({"copy": "yes"}), &Value::Null);
    for (name, version, labels, sighting, disturbs) in [
        ("s", "1", bare, Listed, false),
        ("s", "2", bare, Listed, true),
        ("other", "1", bare, Changed, false),
        ("other", "2", labelled, Changed, true),
        ("other", "3", bare, Changed, true),
        ("other", "3", bare, Deleted, false),
    ] {
        let repairs = ledger.observe_source(resource, (&source(name, version), labels), sighting);
        assert_eq!(!repairs.is_empty(), disturbs, "{name} {version}");
    }
    let mark = ledger.begin_list();
    assert_eq!(ledger.end_source_list(resource, "b", mark).len(), 0);
    assert_eq!(ledger.end_source_list(resource, "a", mark).len(), 1);
    ledger.unbind(&task, "r");
    assert_eq!(ledger.reads().count(), 0);
}
