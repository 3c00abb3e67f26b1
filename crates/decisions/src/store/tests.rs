use std::sync::Arc;

use jiff::SignedDuration;
use kanon_value::{json, value};

use super::retention::{Limits, prune};
use super::*;
use crate::database::Session;
use crate::database::tests::Server;
use crate::history::{Archive, Database, Dimension, Filter, History};
use crate::{DecisionResult, KeptPolicies, KeptRequest, Record};

fn replica(cluster: &str) -> Replica {
    Replica { started: Timestamp::UNIX_EPOCH, ..Replica::new(cluster.into(), "pod".into()) }
}

fn record(namespace: &str, hours_ago: i64) -> Record {
    let stored = json::parse(include_bytes!("../../fixtures/decision-v1.json")).unwrap();
    let (mut record, time) =
        (Record::decode(&stored).unwrap(), crate::now() - SignedDuration::from_hours(hours_ago));
    record.object.namespace = namespace.into();
    Record { id: crate::new_id(), time, last_time: time, count: 1, ..record }
}

/// Each record gets a kept request of `padding` bytes, if that is not zero.
fn filled(cluster: &str, records: &[Record], padding: usize) -> Buffer {
    let buffer = Buffer::new(replica(cluster), 1 << 26, 1 << 26);
    let policies =
        value!({"schema": KeptPolicies::SCHEMA, "id": cluster, "namespace": "", "documents": []});
    let policies = Arc::new(KeptPolicies::parse(&policies.to_string()).unwrap());
    for record in records {
        let kept = value!({
            "schema": KeptRequest::SCHEMA, "id": record.id, "cluster": cluster, "clock": record.time, "webhook": "/validate",
            "request": "x".repeat(padding), "managedFields": false, "lookups": [], "policies": [cluster],
            "late": false, "masked": false, "answer": {"warnings": [], "patch": []},
        });
        let request =
            buffer.room_for(record, &KeptRequest::decode(&kept).unwrap(), vec![policies.clone()]);
        let record = Record { cluster: cluster.into(), ..record.clone() };
        assert!(buffer.offer(record.into(), request.filter(|_| padding > 0), 1));
    }
    buffer.close();
    buffer
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

fn listed(history: &History, filter: &Filter, limit: Option<usize>) -> Vec<Record> {
    let mut records = Vec::new();
    let add = |record| {
        records.push(record);
        Ok::<_, crate::history::HistoryError>(())
    };
    history.each(filter, limit, add).unwrap();
    records
}

fn read(path: &std::path::Path) -> History {
    let mut archive = Archive::default();
    assert!(archive.read(&std::fs::read_to_string(path).unwrap()).1.is_empty());
    History::Archive(archive)
}

#[test]
fn a_file_rotates_and_each_part_has_the_policies_of_its_requests() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("decisions.jsonl");
    let records = Vec::from_iter((0..1000).map(|_| record("a", 0)));
    runtime()
        .block_on(drain(&filled("prod", &records, 2000), file::Writer::new(path.clone(), 1 << 20)));
    for part in [path.with_added_extension("1"), path] {
        assert!(part.metadata().unwrap().len() < 1 << 20);
        let history = read(&part);
        let last = listed(&history, &Filter::default(), Some(1)).remove(0);
        assert!(history.find(&last.id).unwrap().unwrap().1.is_some());
        history.policies(&"prod".into()).unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_and_a_file_answer_every_query_alike() {
    let (server, folder, mut random) =
        (Server::start(), tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let names = ["a", "a_c", "abc", "a%", "ns/a", "it's \\ 한"];
    let mut pick = move || Str::from(*random.choice(&names).unwrap());
    let mut records = Vec::from_iter((0..2500).map(|number| {
        let mut record = Record { user: pick(), ..record(&pick(), number % 70) };
        let rule = record.rules.remove(0);
        for result in
            DecisionResult::ALL.into_iter().skip(number as usize % 5).take(number as usize % 3)
        {
            record.rules.push(crate::RuleRecord {
                result,
                policy: pick(),
                message: "\0".into(),
                ..rule.clone()
            });
        }
        Record { result: DecisionResult::ALL[number as usize % 5], ..record }
    }));
    let repeats =
        records.iter().step_by(7).flat_map(|it| [9, 4].map(|count| Record { count, ..it.clone() }));
    records.extend(Vec::from_iter(repeats));
    let (url, path) = (server.url(), folder.path().join("file"));
    // The second round is what a writer does when it cannot tell whether the first was stored.
    for _ in 0..2 {
        runtime().block_on(async {
            drain(&filled("prod", &records, 1), postgres::Writer::new(&url, &replica("prod")))
                .await;
            drain(&filled("prod", &records, 1), file::Writer::new(path.clone(), 1 << 30)).await;
        });
    }
    let (database, file) = (History::Database(Database::open(&url).unwrap()), read(&path));
    let ago = |hours| Some(crate::now() - SignedDuration::from_hours(hours));
    let mut filters = vec![
        Filter::default(),
        Filter {
            since: ago(30),
            until: ago(5),
            results: DecisionResult::ALL.into(),
            ..Filter::default()
        },
        Filter {
            results: vec![DecisionResult::Warned],
            cluster: Some("prod".into()),
            ..Filter::default()
        },
    ];
    for name in names.into_iter().chain(["a*", "a?c"]).map(|name| Some(Str::from(name))) {
        filters.push(Filter { user: name.clone(), ..Filter::default() });
        filters.push(Filter { policy: name, namespace: Some("a%".into()), ..Filter::default() });
    }
    for filter in &filters {
        for limit in [None, Some(20)] {
            let expected = listed(&file, filter, limit);
            assert!(
                !expected.is_empty() && listed(&database, filter, limit) == expected,
                "{filter:?}"
            );
        }
        let others =
            [Dimension::Namespace, Dimension::Workload, Dimension::Cluster, Dimension::Hour];
        for by in [&[] as &[_], &[Dimension::Policy, Dimension::Day], &[Dimension::User], &others] {
            let [found, expected] = [&database, &file].map(|it| it.sums(filter, by).unwrap());
            assert_eq!(
                (found.total, found.groups),
                (expected.total, expected.groups),
                "{filter:?} {by:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn retention_takes_the_old_then_the_largest_namespace_and_says_so() {
    let server = Server::start();
    let url = server.url();
    let mut own = vec![record("quiet", 100), record("quiet", 20)];
    own.extend((0..20).flat_map(|hours| (0..10).map(move |_| record("noisy", hours))));
    runtime().block_on(async {
        drain(&filled("prod", &own, 10_000), postgres::Writer::new(&url, &replica("prod"))).await;
        drain(
            &filled("other", &[record("quiet", 100)], 1),
            postgres::Writer::new(&url, &replica("other")),
        )
        .await;
        let limits = Limits { age: Duration::from_secs(48 * 3600), bytes: 1 << 20 };
        prune(&Session::for_writing(&url).await.unwrap().client, "prod", limits).await.unwrap();
    });
    let history = History::Database(Database::open(&url).unwrap());
    let of = |cluster: &str, namespace: &str| Filter {
        cluster: Some(cluster.into()),
        namespace: Some(namespace.into()),
        ..Filter::default()
    };
    let ids = |filter| Vec::from_iter(listed(&history, &filter, None).into_iter().map(|it| it.id));
    assert_eq!(
        (ids(of("prod", "quiet")), ids(of("other", "quiet")).len()),
        (vec![own[1].id.clone()], 1)
    );
    let left = ids(of("prod", "noisy"));
    assert!((70..=90).contains(&left.len()) && left.contains(&own[2].id), "{}", left.len());
    let causes =
        |filter| Vec::from_iter(history.period(&filter).unwrap().gaps.iter().map(|it| it.cause));
    assert_eq!(causes(of("prod", "noisy")), [GapCause::Expired, GapCause::Evicted]);
    assert_eq!(causes(Filter { since: Some(own[1].time), ..of("prod", "quiet") }), []);
    history.policies(&"prod".into()).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_batch_that_the_database_rejects_is_counted_and_holds_nothing_up() {
    let server = Server::start();
    let url = server.url();
    let buffer = Buffer::new(replica("prod"), 1 << 20, 0);
    buffer.offer(Record { user: "\0".into(), ..record("a", 0) }.into(), None, 1);
    buffer.close();
    runtime().block_on(async {
        drain(&buffer, postgres::Writer::new(&url, &buffer.replica)).await;
        let session = Session::for_writing(&url).await.unwrap();
        session.client.batch_execute(include_str!("../../fixtures/database-v1.sql")).await.unwrap();
    });
    let history = History::Database(Database::open(&url).unwrap());
    let gaps = history.period(&Filter::default()).unwrap().gaps;
    assert_eq!((gaps[0].cause, gaps[0].count), (GapCause::Dropped, Some(1)));
    assert_eq!(listed(&history, &Filter::default(), None)[0].count, 14);
}
