//! Events, here the three of a violation that a scan finds: one on the resource, and one on the
//! policy in each of `default` and `kube-system`.

use kanon_fake_apiserver::Verb::Create;
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::value;

use crate::harness::{self, config_map, settle, team_policy};

const CREATE: Matcher = Create.of("events");

fn start() -> ApiServer {
    let server = harness::server();
    server.put(team_policy("ConfigMap"));
    server.put(config_map("a/map", value!({})));
    harness::start(&server, &["--roles=reports"]);
    server
}

fn regarded(server: &ApiServer) -> Vec<String> {
    let events = server.list("events.events.k8s.io");
    events.iter().map(|it| it.str_at(&["regarding", "name"]).to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_event_outlasts_throttling_and_a_short_outage() {
    let server = start();
    server.fail(CREATE, 4, 429);
    server.fail(CREATE, 2, 500);
    server.until("all are written", |it| regarded(it) == ["map", "team", "team"]).await;
}

#[tokio::test(start_paused = true)]
async fn an_event_whose_answer_was_lost_is_stored_once() {
    let server = start();
    server.lose_answer(CREATE);
    settle().await;
    assert_eq!(regarded(&server), ["map", "team", "team"]);
    assert_eq!(server.codes(CREATE), [504, 201, 201, 409]);
}

#[tokio::test(start_paused = true)]
async fn an_event_is_dropped_after_a_refusal_or_three_failures() {
    for (code, attempts) in [(403, 1), (500, 3)] {
        let server = start();
        server.fail(CREATE, usize::MAX, code);
        settle().await;
        assert_eq!(server.codes(CREATE), vec![code; 3 * attempts]);
    }
}
