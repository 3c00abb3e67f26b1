use std::collections::BTreeMap;

use kanon_engine::{Operation, Origin, Request};
use kanon_value::{Value, value};

use super::*;
use crate::Gap;

const CONTROLLER: &str = "system:serviceaccount:kube-system:replicaset-controller";

fn recorder(flags: &[&str], bytes: usize) -> Recorder {
    let flags = kanon_flags::parse(flags.iter().copied()).unwrap();
    Recorder::new(Replica::new("prod".into(), "pod".into()), &flags, bytes)
}

/// Each differs from the last in what the API server makes up.
fn pod(user: &str, namespace: &str, replica_set: &str) -> Request {
    let owner =
        value!([{"kind": "ReplicaSet", "name": format!("{replica_set}-5d9c"), "controller": true}]);
    let metadata = value!({"name": crate::new_id(), "generateName": "web-", "namespace": namespace,
        "labels": {"pod-template-hash": "5d9c"}, "ownerReferences": owner});
    let object = value!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"volumes": [crate::new_id()]}});
    let mut request = Request::create(Origin::Admission, object, "pods");
    request.user.username = user.into();
    request
}

fn decide(recorder: &Recorder, request: &Request, refusal: Option<&str>) -> Option<Str> {
    let (object, elapsed) = (&request.object, Duration::ZERO);
    let call = Call {
        request,
        object,
        refusal,
        failure: None,
        warnings: &[],
        patch: &[],
        results: &[],
        elapsed,
    };
    let ticket = recorder.open(call, None)?;
    let id = ticket.id().clone();
    recorder.close(ticket, call, None);
    Some(id)
}

/// What a reader would make of all that waits.
async fn written(
    recorder: &Recorder,
    buffer: &Option<Arc<Buffer>>,
) -> (BTreeMap<Str, Arc<Record>>, Vec<Gap>) {
    recorder.flush();
    let (buffer, mut records, mut gaps) = (buffer.as_ref().unwrap(), BTreeMap::new(), Vec::new());
    buffer.close();
    loop {
        let batch = buffer.next_batch().await;
        records.extend(batch.entries.into_iter().map(|it| (it.record.id.clone(), it.record)));
        gaps.extend(batch.gaps);
        if batch.is_last {
            return (records, gaps);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_controllers_repeats_share_a_record_for_ten_minutes_and_a_persons_do_not() {
    let recorder = recorder(&[], 1 << 20);
    let refuse = |user, owner| decide(&recorder, &pod(user, "shop", owner), Some("no")).unwrap();
    assert_eq!(decide(&recorder, &pod(CONTROLLER, "shop", "web"), None), None);
    let [first, second, third] = [(); 3].map(|()| refuse(CONTROLLER, "web"));
    assert!(first == second && first == third);
    assert!(refuse(CONTROLLER, "api") != first && refuse("ann", "web") != refuse("ann", "web"));
    tokio::time::advance(crate::folding::LONGEST_FOLD).await;
    recorder.flush();
    assert_ne!(refuse(CONTROLLER, "web"), first);
    let (records, gaps) = written(&recorder, &recorder.log).await;
    assert_eq!((records.len(), records[&first].count, gaps.len()), (5, 3, 0));
    assert_eq!(records[&first].workload, "Deployment/web");
}

#[tokio::test]
async fn an_account_that_sends_something_else_under_one_name_repeats_nothing() {
    let recorder = recorder(&[], 1 << 20);
    let ids = ["a", "a", "b"].map(|text| {
        let object = value!({"kind": "ConfigMap", "metadata": {"name": "c", "uid": crate::new_id()}, "data": text});
        let request = Request { object, operation: Operation::Update, ..pod(CONTROLLER, "shop", "") };
        decide(&recorder, &Request { name: "c".into(), ..request }, Some("no"))
    });
    assert!(ids[0] == ids[1] && ids[0] != ids[2]);
}

#[tokio::test(start_paused = true)]
async fn every_request_is_stored_or_counted_and_a_flood_costs_only_its_namespace() {
    for (flags, bytes) in [("--decisionFile=unused", 256 << 10), ("--decisionLog", 64 << 20)] {
        let (recorder, mut random) = (recorder(&[flags], bytes), fastrand::Rng::with_seed(1));
        for number in 0..3000 {
            let (user, owner) =
                (if random.bool() { CONTROLLER } else { "ann" }, random.u8(..40).to_string());
            decide(&recorder, &pod(user, "noisy", &owner), Some("no"));
            if number % 100 == 0 {
                recorder.flush();
                decide(&recorder, &pod("ann", "quiet", ""), Some("no"));
            }
        }
        let buffer = if recorder.store.is_some() { &recorder.store } else { &recorder.log };
        let (records, gaps) = written(&recorder, buffer).await;
        let stored = |namespace| {
            records
                .values()
                .filter(|it| it.object.namespace == namespace)
                .map(|it| it.count)
                .sum::<u64>()
        };
        let dropped: u64 = gaps.iter().filter_map(|gap| gap.count).sum();
        assert!(dropped > 0 && gaps.iter().all(|gap| gap.namespace.as_deref() == Some("noisy")));
        assert_eq!((stored("noisy") + dropped, stored("quiet")), (3000, 30), "{flags}");
    }
}

#[tokio::test]
async fn a_record_is_short_and_holds_no_secret_and_no_named_value() {
    let recorder = recorder(&["--decisionMask=*TOKEN"], 1 << 20);
    let object = value!({"kind": "Secret", "metadata": {"annotations": {"apiToken": "named"}}, "stringData": {"a": "canary"}});
    let request = Request {
        object,
        old_object: Value::Null,
        name: "\0".repeat(9000).into(),
        ..pod("ann", "a", "")
    };
    decide(&recorder, &request, Some(&format!("canary named {}", "long ".repeat(9000))));
    let line = crate::encode(&written(&recorder, &recorder.log).await.0.pop_first().unwrap().1);
    assert!(
        line.contains("**REDACTED** **REDACTED** long")
            && line.len() < 2000
            && !line.contains("u0000"),
        "{line}"
    );
}

#[test]
fn a_share_keeps_about_that_many_writes() {
    let mut request = pod("ann", "a", "");
    let mut sample = |number: usize| {
        request.object.set_at(&["metadata", "generateName"], number.to_string());
        let (object, elapsed) = (&Value::Null, Duration::ZERO);
        Call {
            request: &request,
            object,
            refusal: None,
            failure: None,
            warnings: &[],
            patch: &[],
            results: &[],
            elapsed,
        }
        .sample(jiff::Timestamp::UNIX_EPOCH)
    };
    let Ok(Keep(share)) = "5%".parse() else { panic!() };
    assert!((400..600).contains(&(0..10_000).filter(|number| sample(*number) < share).count()));
    assert!(["5", "101%", "none"].iter().all(|text| text.parse::<Keep>().is_err()));
}
