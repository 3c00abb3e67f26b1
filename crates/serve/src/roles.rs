//! Which controllers each role runs.

use std::sync::Arc;

use kanon_certificates::CertificateManager;
use kanon_client::Collection;
use kanon_cluster::events::Events;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_cluster::{global_context, policy_metrics};
use kanon_runtime::tasks::{self, TaskGroup};
use kanon_value::value;
use kanon_webhooks::Progress;
use tokio_util::sync::CancellationToken;

use crate::Args;

const SHADOW_LEASE: &str = "kanon-shadow";

/// What the leaders work with.
#[derive(Clone)]
struct Leader {
    args: Arc<Args>,
    cluster: Arc<Cluster>,
    certificates: Option<Arc<CertificateManager>>,
    events: Events,
    recorder: kanon_reports::Recorder,
}

/// Adds the observers and starts the controllers, before the first request is served. Leaders resign
/// on `signalled`, and the rest end soon after `cluster.shutdown`. A shadow has no events.
pub fn start(
    args: &Arc<Args>,
    cluster: &Arc<Cluster>,
    certificates: Option<Arc<CertificateManager>>,
    signalled: &CancellationToken,
) -> (TaskGroup, Option<Events>) {
    let mut tasks = TaskGroup::default();
    kanon_telemetry::count_calls(&cluster.client, cluster.discovery.clone());
    tasks::spawn("metrics", export_metrics(args.clone(), cluster.clone()));
    if args.shadow {
        global_context::start(cluster, None, args.max_global_context_entries);
        let (args, cluster, signalled) = (args.clone(), cluster.clone(), signalled.clone());
        tasks.spawn(SHADOW_LEASE, async move {
            let work = || async {
                let (certificates, progress) = (certificates.as_deref(), Progress::default());
                keep_webhooks(&args, &cluster, certificates, Role::Admission, &progress).await;
            };
            cluster.lead(SHADOW_LEASE, &signalled, || Box::pin(work())).await;
        });
        return (tasks, None);
    }
    let events = Events::start(cluster, args.events(), &mut tasks);
    let recorder = kanon_reports::Recorder::start(cluster, args.reports().into(), &mut tasks);
    if cluster.settings.has(Role::Admission) {
        kanon_policy_status::note_exception_uses(cluster, &mut tasks);
    }
    let health = cluster.settings.has(Role::Admission).then(|| events.clone());
    global_context::start(cluster, health, args.max_global_context_entries);
    let leader =
        Leader { args: args.clone(), cluster: cluster.clone(), certificates, events, recorder };
    for role in [Role::Admission, Role::Reports, Role::Background, Role::Cleanup] {
        if cluster.settings.has(role) {
            let (leader, signalled) = (leader.clone(), signalled.clone());
            tasks.spawn(lease(role), async move {
                create_namespace(&leader.cluster).await;
                leader.cluster.lead(lease(role), &signalled, || Box::pin(leader.work(role))).await;
            });
        }
    }
    (tasks, Some(leader.events))
}

async fn export_metrics(args: Arc<Args>, cluster: Arc<Cluster>) {
    let policies = async {
        if !args.disable_metrics && (args.has(Role::Admission) || args.has(Role::Cleanup)) {
            policy_metrics::follow(cluster.snapshots()).await;
        }
    };
    let settings = args.telemetry();
    let export = kanon_telemetry::export_metrics(&settings, &cluster.client);
    tokio::join!(export, policies, policy_metrics::forget_departed(&cluster));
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
    let name = &cluster.settings.namespace;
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
        let (cluster, progress) = (&self.cluster, Progress::default());
        let webhooks =
            keep_webhooks(&self.args, cluster, self.certificates.as_deref(), role, &progress);
        match role {
            Role::Admission => {
                let statuses =
                    kanon_policy_status::run(cluster.clone(), progress.snapshot.subscribe());
                tokio::join!(
                    webhooks,
                    kanon_webhooks::beat(cluster),
                    statuses,
                    kanon_policy_status::keep_exception_statuses(cluster, &self.events),
                    kanon_native_policies::run(
                        cluster.clone(),
                        self.args.native_policies(),
                        self.events.clone(),
                        progress.snapshot.subscribe()
                    )
                );
            }
            Role::Reports => {
                kanon_reports::run(cluster.clone(), self.args.reports().into(), self.events.clone())
                    .await
            }
            Role::Background => {
                let recorder = self.recorder.clone();
                let report: kanon_background::Recorder =
                    Box::new(move |subject, results| recorder.record(subject, results));
                kanon_background::run(
                    cluster.clone(),
                    self.args.background(),
                    self.events.clone(),
                    report,
                )
                .await;
            }
            Role::Cleanup => {
                let deletions = kanon_cleanup::run(
                    cluster.clone(),
                    self.events.clone(),
                    self.args.ttl_reconciliation_interval,
                );
                let statuses = kanon_policy_status::run_for_deleting(cluster.clone());
                tokio::join!(webhooks, deletions, statuses);
            }
        }
    }
}

async fn keep_webhooks(
    args: &Args,
    cluster: &Cluster,
    certificates: Option<&CertificateManager>,
    role: Role,
    progress: &Progress,
) {
    let Some(certificates) = certificates else { return };
    // Where the two roles share a server, its certificates are admission's to renew.
    let renews = !args.disable_cert_manager_controller
        && (role == Role::Admission || !args.has(Role::Admission));
    let renewal = async {
        if renews {
            certificates.renew(progress.bundle.subscribe()).await;
        }
    };
    let (registration, bundles) = (args.registration(role), certificates.bundles());
    tokio::join!(
        renewal,
        kanon_webhooks::register(cluster, &registration, role, bundles, progress)
    );
}
