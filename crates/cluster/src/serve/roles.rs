//! Which controllers each role runs.

use std::sync::Arc;

use kanon_value::value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Role;
use crate::api::Collection;
use crate::certificates::Keeper;
use crate::events::Events;
use crate::policies::Snapshot;
use crate::state::Cluster;
use crate::{
    background, cleanup, global_context, native_policies, policy_status, reports, telemetry,
    webhooks,
};

/// The last snapshot that the webhook configurations were found to cover; `None` before the first.
pub type Registered = watch::Receiver<Option<Arc<Snapshot>>>;

/// What the leaders work with.
#[derive(Clone)]
struct Leader {
    cluster: Arc<Cluster>,
    keeper: Option<Arc<Keeper>>,
    events: Events,
    recorder: reports::Recorder,
}

/// Adds the observers and starts the controllers, before the first request is served. Leaders resign
/// on `signalled`, and the rest end soon after `cluster.shutdown`. A task that panics ends the process.
pub fn start(
    cluster: &Arc<Cluster>,
    keeper: Option<Arc<Keeper>>,
    signalled: &CancellationToken,
) -> (JoinSet<()>, Events) {
    let mut tasks = JoinSet::new();
    telemetry::start(cluster, &mut tasks);
    let events = Events::start(cluster, &mut tasks);
    let recorder = reports::Recorder::start(cluster, &mut tasks);
    global_context::start(cluster, events.clone());
    let leader = Leader { cluster: cluster.clone(), keeper, events, recorder };
    for role in [Role::Admission, Role::Reports, Role::Background, Role::Cleanup] {
        if cluster.args.has(role) {
            let (leader, signalled) = (leader.clone(), signalled.clone());
            tasks.spawn(async move {
                create_namespace(&leader.cluster).await;
                leader.cluster.lead(lease(role), &signalled, || Box::pin(leader.work(role))).await;
            });
        }
    }
    (tasks, leader.events)
}

fn lease(role: Role) -> &'static str {
    match role {
        Role::Admission => "kyverno",
        Role::Reports => "kyverno-reports-controller",
        Role::Background => "kyverno-background-controller",
        Role::Cleanup => "kyverno-cleanup-controller",
    }
}

/// Outside a cluster, no chart has made the namespace for the Leases and Secrets.
async fn create_namespace(cluster: &Cluster) {
    let name = &cluster.args.namespace;
    if cluster.namespaces.get("", name).is_none()
        && let Err(error) = cluster
            .client
            .create(&Collection::new("v1", "namespaces"), &value!({"metadata": {"name": name}}))
            .await
        && !error.is_race()
    {
        tracing::error!(%error, name, "cannot create the namespace");
    }
}

impl Leader {
    /// What only a role's leader does. The future is dropped when the lease is lost.
    async fn work(&self, role: Role) {
        let (cluster, progress) = (&self.cluster, webhooks::Progress::default());
        match role {
            Role::Admission => {
                let statuses = policy_status::run(cluster.clone(), progress.snapshot.subscribe());
                tokio::join!(
                    self.keep_webhooks(role, &progress),
                    webhooks::beat(cluster),
                    statuses,
                    native_policies::run(
                        cluster.clone(),
                        self.events.clone(),
                        progress.snapshot.subscribe()
                    )
                );
            }
            Role::Reports => reports::run(cluster.clone(), self.events.clone()).await,
            Role::Background => {
                background::run(cluster.clone(), self.events.clone(), self.recorder.clone()).await
            }
            Role::Cleanup => {
                let deletions = cleanup::run(cluster.clone(), self.events.clone());
                let statuses = policy_status::run_for_deleting(cluster.clone());
                tokio::join!(self.keep_webhooks(role, &progress), deletions, statuses);
            }
        }
    }

    async fn keep_webhooks(&self, role: Role, progress: &webhooks::Progress) {
        let (args, Some(keeper)) = (&self.cluster.args, &self.keeper) else { return };
        // Where the two roles share a server, its certificates are admission's to renew.
        let renews = !args.disable_cert_manager_controller
            && (role == Role::Admission || !args.has(Role::Admission));
        let renewal = async {
            if renews {
                keeper.renew(progress.bundle.subscribe()).await;
            }
        };
        tokio::join!(renewal, webhooks::register(&self.cluster, role, keeper.bundles(), progress));
    }
}
