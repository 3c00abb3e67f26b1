//! Which controllers each role runs.

use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use super::Role;
use crate::policies::Snapshot;
use crate::state::Cluster;

/// The last snapshot that the webhook configurations were found to cover; `None` before the first.
pub type Registered = watch::Receiver<Option<Arc<Snapshot>>>;

/// Adds the observers and starts the controllers, before the first request is served. Each task ends
/// soon after `cluster.shutdown`; one that panics ends the process.
pub fn start(cluster: &Arc<Cluster>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for role in [Role::Admission, Role::Reports, Role::Background, Role::Cleanup] {
        if cluster.args.has(role) {
            let cluster = cluster.clone();
            tasks.spawn(
                async move { cluster.lead(lease(role), || lead(role, cluster.clone())).await },
            );
        }
    }
    tasks
}

fn lease(role: Role) -> &'static str {
    match role {
        Role::Admission => "kyverno",
        Role::Reports => "kyverno-reports-controller",
        Role::Background => "kyverno-background-controller",
        Role::Cleanup => "kyverno-cleanup-controller",
    }
}

/// What only a role's leader does. The future is dropped when the lease is lost.
async fn lead(role: Role, cluster: Arc<Cluster>) {
    match role {
        Role::Admission => {}
        Role::Reports => {}
        Role::Background => {}
        Role::Cleanup => {}
    }
}
