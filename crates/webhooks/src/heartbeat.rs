//! The Lease `kyverno-health`, whose annotation runbooks read to see that admission is alive.

use std::time::Duration;

use jiff::Timestamp;
use kanon_client::{ApiError, Collection, Patch};
use kanon_cluster::state::Cluster;
use kanon_value::value;

const NAME: &str = "kyverno-health";
const INTERVAL: Duration = Duration::from_secs(10);

pub async fn beat(cluster: &Cluster) {
    let leases = Collection::new("coordination.k8s.io/v1", "leases")
        .in_namespace(&cluster.settings.namespace);
    loop {
        let lease = value!({"metadata": {
            "name": NAME,
            "labels": {"app.kubernetes.io/name": "kyverno"},
            "annotations": {"kyverno.io/last-request-time": format!("{:.0}", Timestamp::now())},
        }});
        let written = match cluster.client.patch(&leases, NAME, Patch::Merge(&lease)).await {
            Err(ApiError::NotFound(_)) => cluster.client.create(&leases, &lease).await,
            other => other,
        };
        if let Err(error) = written {
            tracing::debug!(%error, lease = NAME, "cannot write the lease");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
