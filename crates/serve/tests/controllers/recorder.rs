//! How results that no scan can recompute get into EphemeralReports.

use std::sync::Arc;

use kanon_client::WebhookKind;
use kanon_cluster::state::Cluster;
use kanon_engine::{Evaluation, Isolated, Origin, PolicyResult, Request, Stage};
use kanon_fake_apiserver::ApiServer;
use kanon_fake_apiserver::Verb::{Create, Update};
use kanon_reports::Recorder;
use kanon_runtime::tasks::TaskGroup;
use kanon_telemetry::Reviewed;
use kanon_value::{Value, value};

use crate::harness::{self, config_map, settle, team_policy};

const EPHEMERAL: &str = "ephemeralreports";

/// With the policies `first` and `second`, which only admission runs, and a new ConfigMap.
struct Fixture {
    server: ApiServer,
    cluster: Arc<Cluster>,
    recorder: Recorder,
    object: Value,
    _tasks: TaskGroup,
}

impl Fixture {
    async fn new() -> Self {
        let server = harness::server();
        for name in ["first", "second"] {
            let mut policy = team_policy("ConfigMap");
            policy.set_at(&["metadata", "name"], name);
            policy.set_at(&["spec", "background"], false);
            server.put(policy);
        }
        let mut object = config_map("a/map", value!({}));
        // Only the review of a recent write counts, however slowly this test runs.
        object.set_at(&["metadata", "creationTimestamp"], "2999-01-01T00:00:00Z");
        let object = server.put(object);
        let args = harness::args("kanon", &["--roles=admission"]);
        let cluster = harness::cluster(&server, &args).await;
        let mut tasks = TaskGroup::default();
        let recorder = Recorder::start(&cluster, args.reports().into(), &mut tasks);
        Self { server, cluster, recorder, object, _tasks: tasks }
    }

    fn request(&self) -> Request {
        Request::create(Origin::Admission, self.object.clone(), "configmaps")
    }

    fn result_of(&self, name: &str) -> PolicyResult {
        let snapshot = self.cluster.snapshot();
        let policy = snapshot.set.policies().find(|it| it.name().name == name).unwrap();
        Evaluation::new(&snapshot.set, &self.request(), &Isolated::default(), &Default::default())
            .run_policy(Stage::Validate, policy)
    }

    fn record(&self, policy: &str) {
        self.recorder.record(&self.object, &[self.result_of(policy)]);
    }

    fn review(&self, policy: &str) {
        let review = Arc::new(Reviewed {
            webhook: WebhookKind::Validating,
            request: self.request(),
            object: self.object.clone(),
            results: vec![self.result_of(policy)],
            allowed: true,
            elapsed: Default::default(),
        });
        self.cluster.observers.reviewed(&review);
    }

    async fn until_results_of(&self, policies: &[&str]) {
        let has_them = |it: &ApiServer| {
            let report = it.list(EPHEMERAL).pop().unwrap_or_default();
            let results = report.list_at(&["spec", "results"]).iter();
            results.map(|it| it.str_at(&["policy"])).eq(policies.iter().copied())
        };
        self.server.until(&format!("the results of {policies:?}"), has_them).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_result_joins_those_that_wait_despite_a_conflict_throttling_and_an_outage() {
    let fixture = Fixture::new().await;
    fixture.record("first");
    fixture.until_results_of(&["first"]).await;
    for (times, code) in [(2, 409), (10, 429), (2, 500)] {
        fixture.server.fail(Update.of(EPHEMERAL), times, code);
    }
    fixture.record("second");
    fixture.until_results_of(&["first", "second"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_result_is_not_lost_when_the_leader_deletes_the_report_that_it_was_to_join() {
    let fixture = Fixture::new().await;
    fixture.record("first");
    fixture.until_results_of(&["first"]).await;
    fixture.server.before(Update.of(EPHEMERAL), 1, |it| {
        it.delete(EPHEMERAL, &format!("a/{}", it.names(EPHEMERAL)[0]));
    });
    fixture.record("second");
    fixture.until_results_of(&["second"]).await;
}

#[tokio::test(start_paused = true)]
async fn a_review_is_recorded_only_for_the_object_that_was_stored() {
    let fixture = Fixture::new().await;
    fixture.review("first");
    fixture.until_results_of(&["first"]).await;
    fixture.server.recreate("configmaps", "a/map", |_| {});
    fixture.review("second");
    settle().await;
    assert_eq!(fixture.server.codes(Create.of(EPHEMERAL)), [201]);
}
