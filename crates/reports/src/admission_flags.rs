//! Makes reports honour the exceptions that admission does. The two have their own Deployments and
//! flags, and people often switch exceptions on for admission alone.

use std::time::Duration;

use kanon_client::{Collection, Mirror};
use kanon_cluster::exception_flags::exception_scope;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_value::Value;

/// Without the right to read Deployments the wait would not end.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);

/// Takes on the admission Deployment's setting, and gives the task that keeps doing so.
pub async fn follow(cluster: &Cluster) -> impl Future<Output = ()> {
    let deployments = Collection::new("apps/v1", "deployments")
        .in_namespace(&cluster.settings.namespace)
        .labelled("app.kubernetes.io/component=admission-controller");
    let containers =
        |deployment: Value| deployment.at(&["spec", "template", "spec", "containers"]).clone();
    let mirror = (!cluster.settings.has(Role::Admission))
        .then(|| Mirror::start_trimmed(&cluster.client, deployments, containers));
    let apply = |mirror: &Mirror| {
        let scope = mirror
            .all()
            .iter()
            .find_map(|containers| exception_scope(containers.as_list()?.first()?));
        cluster.set_exception_scope(
            &scope.unwrap_or_else(|| cluster.settings.engine.exceptions.clone()),
        );
    };
    let changes = mirror.as_ref().map(Mirror::changes);
    if let Some(mirror) = &mirror {
        let _ = tokio::time::timeout(LIST_TIMEOUT, mirror.synced()).await;
        apply(mirror);
    }
    async move {
        if let Some((mirror, mut changes)) = mirror.zip(changes) {
            while changes.recv().await.is_some() {
                apply(&mirror);
            }
        }
    }
}
