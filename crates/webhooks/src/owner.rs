//! Has Kubernetes delete the webhook configurations when the release is removed without its hook.
//! A webhook whose server is gone would refuse writes.

use kanon_client::{ApiError, Collection};
use kanon_cluster::state::Cluster;
use kanon_value::{Value, value};

/// The `ownerReferences` for `role`'s configurations: its ClusterRole, which every way of removing
/// the release deletes and scaling to zero does not. Without one it is kanon's Namespace.
pub async fn references(cluster: &Cluster, name: Option<&str>) -> Result<Value, ApiError> {
    const RBAC: &str = "rbac.authorization.k8s.io/v1";

    let (api_version, kind, owner) = match name {
        // If it is gone, so is the release: writing nothing lets the configurations go too.
        Some(name) => {
            let roles = Collection::new(RBAC, "clusterroles");
            (RBAC, "ClusterRole", cluster.lookups.client().get(&roles, name).await?)
        }
        None => ("v1", "Namespace", cluster.namespace(&cluster.settings.namespace).await?),
    };
    let [name, uid] = ["name", "uid"].map(|key| owner.str_at(&["metadata", key]));
    let reference = value!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid});
    Ok((!uid.is_empty()).then(|| vec![reference]).into())
}
