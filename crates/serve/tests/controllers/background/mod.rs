//! Generate and mutate-existing: the background controller, and admission's side of it.
//!
//! Each test's trigger is the ServiceAccount `a/t`, and its downstream the ConfigMap `a/t-config`.

mod deletion;
mod generate;
mod mutate;
mod update_requests;

use std::sync::Arc;
use std::time::Duration;

use kanon_background::Submitter;
use kanon_cluster::events::Events;
use kanon_cluster::state::Cluster;
use kanon_cluster::triggers::Triggers;
use kanon_engine::{Operation, Origin, Request, Stage};
use kanon_fake_apiserver::{ApiServer, Matcher, Verb};
use kanon_runtime::tasks::TaskGroup;
use kanon_value::{Value, value};
use tokio::time::{Instant, sleep};

use crate::harness::{self, Replica};

const DOWNSTREAM: &str = "a/t-config";
const CREATE: Matcher = Verb::Create.of("configmaps");
const UPDATE: Matcher = Verb::Update.of("configmaps");
const DELETE: Matcher = Verb::Delete.of("configmaps");
const RESYNC_INTERVAL: Duration = Duration::from_secs(30);
const KEY: &[&str] = &["data", "key"];
const TEAM: &[&str] = &["metadata", "labels", "team"];

/// Admission, whose user is `kanon`, and a background controller, whose user is `first`.
struct Kanon {
    server: ApiServer,
    cluster: Arc<Cluster>,
    submitter: Submitter,
    _event_writers: TaskGroup,
    controller: Option<Replica>,
}

fn start_controller(name: &'static str, server: &ApiServer) -> Replica {
    let interval = format!("--backgroundReconcileInterval={}s", RESYNC_INTERVAL.as_secs());
    harness::start_as(name, server, &["--roles=background", &interval])
}

impl Kanon {
    async fn start(objects: impl IntoIterator<Item = Value>) -> Self {
        let server = ApiServer::default();
        for name in ["a", "default", "kyverno"] {
            server
                .put(value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        }
        objects.into_iter().for_each(|object| drop(server.put(object)));
        let args = harness::args("admission", &["--roles=background"]);
        let cluster = harness::cluster(&server, &args).await;
        let mut event_writers = TaskGroup::default();
        let events = Events::start(&cluster, args.events(), &mut event_writers);
        let kanon = Self {
            submitter: Submitter::start(&cluster, events),
            controller: Some(start_controller("first", &server)),
            _event_writers: event_writers,
            server,
            cluster,
        };
        kanon.settle().await;
        kanon
    }

    /// Starts with `policy`, and creates the trigger.
    async fn with_downstream(policy: Value) -> Self {
        let kanon = Self::start([policy]).await;
        kanon.create(trigger("red")).await;
        kanon.settle().await;
        kanon.server.get("configmaps", DOWNSTREAM);
        kanon.server.clear_log();
        kanon
    }

    fn restart(&mut self) {
        self.controller = Some(start_controller("first", &self.server));
    }

    async fn stop(&mut self) {
        self.controller.take().unwrap().stop().await;
    }

    /// The paused clock moves only when no task can run, so all work that is due is then done.
    async fn settle(&self) {
        sleep(Duration::from_secs(3)).await;
    }

    async fn resync(&self) {
        sleep(RESYNC_INTERVAL).await;
        self.settle().await;
    }

    /// Has admission allow a request, and does not carry it out.
    async fn review(&self, operation: Operation, old: Value, new: Value) {
        let subject = if new.is_null() { &old } else { &new };
        let resource = subject.str_at(&["kind"]).to_lowercase() + "s";
        let mut request = Request::create(Origin::Admission, subject.clone(), &resource);
        request.uid = self.server.new_uid().into();
        request.user.username = "ann".into();
        request.namespace_object = self.server.get("namespaces", "a");
        let request = Request { operation, old_object: old, object: new, ..request };
        let set = &self.cluster.snapshot().set;
        let stages = [Stage::Generate, Stage::MutateExisting];
        let deadline = (Instant::now() + Duration::from_secs(10)).into_std();
        self.submitter.offer(set, &stages, &request, &|_| true, deadline).await.unwrap();
    }

    async fn create(&self, mut object: Value) {
        object.set_at(&["metadata", "uid"], self.server.new_uid());
        self.review(Operation::Create, Value::Null, object.clone()).await;
        self.server.put(object);
    }

    async fn set_team(&self, team: Option<&str>) {
        let old = self.server.get("serviceaccounts", "a/t");
        let mut new = old.clone();
        match team {
            Some(team) => new.set_at(TEAM, team),
            None => drop(new.remove_at(TEAM)),
        }
        self.review(Operation::Update, old, new.clone()).await;
        self.server.put(new);
    }

    async fn delete(&self, resource: &str, name: &str) {
        self.review(Operation::Delete, self.server.get(resource, name), Value::Null).await;
        self.server.delete(resource, name);
    }

    async fn delete_trigger(&self) {
        self.delete("serviceaccounts", "a/t").await;
    }

    /// `data.key` of the downstream, once all work is done.
    async fn data(&self) -> Option<String> {
        self.settle().await;
        self.server.find("configmaps", DOWNSTREAM).map(|it| it.str_at(KEY).to_owned())
    }

    fn update_requests(&self) -> usize {
        self.server.list("updaterequests").len()
    }
}

fn trigger(team: &str) -> Value {
    value!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": "a", "name": "t", "labels": {"team": team}}})
}

fn config_map(name: &str, data: &str) -> Value {
    value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "a", "name": name}, "data": {"key": data}})
}

/// A ClusterPolicy `p` with one rule, for ServiceAccounts that have a team.
fn cluster_policy(action: &str, body: Value) -> Value {
    value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": [{
        "name": "r",
        "match": {"any": [{"resources": {"kinds": ["ServiceAccount"], "selector": {"matchLabels": {"team": "*"}}}}]},
        action: body,
    }]}})
}

/// A synchronized generate rule, with `fields` added.
fn generate_rule(fields: Value) -> Value {
    let mut generate = value!({
        "apiVersion": "v1", "kind": "ConfigMap", "namespace": "a",
        "name": "{{request.object.metadata.name}}-config", "synchronize": true,
    });
    for (key, field) in fields.as_map().cloned().unwrap() {
        generate.set_at(&[&key], field);
    }
    cluster_policy("generate", generate)
}

/// Puts the trigger's team in the downstream.
fn classic() -> Value {
    generate_rule(value!({"data": {"data": {"key": "{{request.object.metadata.labels.team}}"}}}))
}

/// The same as a GeneratingPolicy.
fn cel() -> Value {
    let object = "{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), \
        'metadata': dyn({'name': object.metadata.name + '-config'}), \
        'data': dyn({'key': object.metadata.labels.team})}";
    value!({"apiVersion": "policies.kyverno.io/v1beta1", "kind": "GeneratingPolicy", "metadata": {"name": "p"}, "spec": {
        "evaluation": {"synchronize": {"enabled": true}},
        "matchConstraints": {"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["serviceaccounts"]},
        ]},
        "matchConditions": [{"name": "team", "expression": "object.metadata.?labels.?team.hasValue()"}],
        "generate": [{"expression": format!("generator.Apply('a', [{object}])")}],
    }})
}
