use kanon_api::update_request::RequestType;
use kanon_value::value;

use super::*;
use crate::background::labels;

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
    let mut ledger = Ledger::default();
    ledger.settle(&id("c"), &object("1"), &owner("u"), 7);
    (ledger, owner("u").task())
}

#[test]
fn an_edit_asks_for_a_repair() {
    let (mut ledger, task) = settled();
    assert_eq!(ledger.observe(&id("c"), &object("1"), &owner("u")), None);
    assert_eq!(ledger.settled_uid(&task, &id("c"), 7), Some("t".into()));
    assert_eq!(ledger.settled_uid(&task, &id("c"), 8), None);
    let repair = ledger.observe(&id("c"), &object("2"), &owner("u"));
    assert_eq!(repair, Some((task.clone(), FIRST_REPAIR_PAUSE)));
    assert_eq!(ledger.settled_uid(&task, &id("c"), 7), None);
    assert!(ledger.take_reasons(&task).disturbed);
}

#[test]
fn our_own_write_asks_for_nothing_even_if_the_watch_is_first() {
    let (mut ledger, task) = settled();
    ledger.observe(&id("c"), &object("2"), &owner("u"));
    ledger.settle(&id("c"), &object("2"), &owner("u"), 8);
    assert_eq!(ledger.take_reasons(&task), Reasons::default());
}

#[test]
fn an_edit_that_overtakes_our_answer_is_not_lost() {
    let (mut ledger, task) = settled();
    ledger.observe(&id("c"), &object("3"), &owner("u"));
    ledger.settle(&id("c"), &object("2"), &owner("u"), 8);
    assert!(ledger.take_reasons(&task).disturbed);
}

#[test]
fn a_new_list_loses_only_what_it_did_not_show() {
    let (mut ledger, task) = settled();
    let mark = ledger.begin_list();
    ledger.settle(&id("written-meanwhile"), &object("1"), &owner("v"), 7);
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
fn a_source_disturbs_those_that_read_it() {
    let (mut ledger, task) = settled();
    let selector = kanon_api::Typed::read(&value!({"matchLabels": {"copy": "yes"}}));
    let read = |wanted| Read { resource: ApiResource::default(), namespace: "a".into(), wanted };
    let reads = vec![read(Wanted::Name("s".into())), read(Wanted::Labels(selector))];
    ledger.set_reads(&task, "r", reads);
    let labelled = value!({"metadata": {"labels": {"copy": "yes"}}});
    let mut disturbs = |name, object: &Value| {
        !ledger.source_changed(&ApiResource::default(), &id(name).name, &[object]).is_empty()
    };
    assert!(disturbs("s", &Value::Null) && disturbs("other", &labelled));
    assert!(!disturbs("other", &Value::Null));
    ledger.unbind(&task, "r");
    assert_eq!(ledger.reads().count(), 0);
}
