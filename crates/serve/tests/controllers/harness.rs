use std::sync::Arc;
use std::time::Duration;

use kanon_cluster::outbound::HttpClient;
use kanon_cluster::state::Cluster;
use kanon_fake_apiserver::ApiServer;
use kanon_runtime::tasks;
use kanon_serve::Args;
use kanon_value::{Value, value};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

/// For a `creationTimestamp`, since the paused clock does not move the time of day.
pub const LONG_AGO: &str = "2020-01-01T00:00:00Z";

/// A cluster with kanon's namespace and settings.
pub fn server() -> ApiServer {
    let server = ApiServer::default();
    for name in ["default", "kube-system"] {
        server.put(value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
    }
    server.put(config_map("kyverno/kyverno", value!({})));
    server
}

/// One process of `kanon serve`. It runs until it is stopped or the test ends.
pub struct Replica {
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Replica {
    pub async fn stop(self) {
        self.stop.cancel();
        self.task.await.unwrap();
    }
}

pub fn start(server: &ApiServer, flags: &[&str]) -> Replica {
    start_as("kanon", server, flags)
}

/// `name` is that of its Pod, and of its user in the server's log.
pub fn start_as(name: &'static str, server: &ApiServer, flags: &[&str]) -> Replica {
    let stop = CancellationToken::new();
    let serving = kanon_serve::serve(args(name, flags), server.client(name).into(), stop.clone());
    Replica { stop, task: tasks::spawn_isolated(async { serving.await.unwrap() }) }
}

/// For a test that starts one part of a role by itself.
pub async fn cluster(server: &ApiServer, args: &Args) -> Arc<Cluster> {
    let http = HttpClient::new(args.http_options().unwrap());
    Cluster::sync(args.cluster(), server.client("kanon").into(), http).await
}

pub fn args(pod_name: &str, flags: &[&str]) -> Args {
    let defaults = [
        "--disableMetrics",
        "--shutdownDelay=0s",
        "--tlsKeyAlgorithm=ECDSA",
        "--webhookServerHost=127.0.0.1",
        "--cleanupServerHost=127.0.0.1",
        "--webhookServerPort=0",
        "--podName",
        pod_name,
    ];
    kanon_flags::parse(defaults.iter().chain(flags).copied()).unwrap()
}

/// Lets every controller finish what it has to do, before a test asserts that something was not done.
pub async fn settle() {
    tokio::time::sleep(Duration::from_secs(90)).await;
}

/// `name` is `namespace/name`.
pub fn config_map(name: &str, labels: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap();
    value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {
        "namespace": namespace, "name": name, "labels": labels, "creationTimestamp": LONG_AGO,
    }})
}

/// The ClusterPolicy `team`, which wants a `team` label on each `kind` in the namespace `a`.
pub fn team_policy(kind: &str) -> Value {
    value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "team"}, "spec": {"rules": [{
        "name": "label",
        "match": {"any": [{"resources": {"kinds": [kind], "namespaces": ["a"]}}]},
        "validate": {"pattern": {"metadata": {"labels": {"team": "?*"}}}},
    }]}})
}

/// An edit that sets one label.
pub fn label(key: &'static str, value: &'static str) -> impl Fn(&mut Value) {
    move |object| object.set_at(&["metadata", "labels", key], value)
}

/// An edit that takes away the labels and owners, by which kanon knows its own objects.
pub fn disown(object: &mut Value) {
    object.remove_at(&["metadata", "labels"]);
    object.remove_at(&["metadata", "ownerReferences"]);
}

/// The writes that succeeded on resources whose names contain one of `parts`, as `verb resource`.
pub fn writes_to(server: &ApiServer, parts: &[&str]) -> Vec<String> {
    let mut writes = server.writes();
    writes.retain(|it| it.code < 300 && parts.iter().any(|part| it.resource.contains(part)));
    writes.iter().map(|it| format!("{:?} {}", it.verb, it.resource)).collect()
}
