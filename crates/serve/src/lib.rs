//! `kanon serve`: connects, waits for a complete view of the cluster, runs the roles, and stops in order.

mod args;
mod ignored;
mod roles;
mod server;
mod settings;

use std::sync::Arc;
use std::time::Duration;

pub use args::Args;
use kanon_admission::Service;
use kanon_background::Submitter;
use kanon_client::{Client, ConnectError};
use kanon_cluster::outbound::{GuardError, HttpClient};
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_cluster::triggers::Triggers;
use kanon_decisions::Recorder;
use kanon_runtime::{tasks, threads};
use kanon_webhooks::RemovalError;
use server::Server;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

const TIME_TO_STOP: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Guard(#[from] GuardError),
    #[error(transparent)]
    Removal(#[from] RemovalError),
    #[error(transparent)]
    Probe(#[from] kanon_webhooks::ProbeError),
    #[error(transparent)]
    Tracing(#[from] kanon_telemetry::TracingError),
    #[error("--decisionKeep needs --decisionDatabase or --decisionFile")]
    NoDecisionStore,
    #[error("cannot start: {0}")]
    Start(#[from] std::io::Error),
}

/// Runs until SIGTERM or SIGINT.
pub fn run(args: Args) -> Result<(), ServeError> {
    let runtime = match args.has(Role::Admission) {
        true => Builder::new_multi_thread().worker_threads(threads()).enable_all().build()?,
        // Controllers mostly wait for the API server, and each thread keeps a heap of its own.
        false => Builder::new_current_thread().enable_all().build()?,
    };
    let result = runtime.block_on(connect_and_serve(args));
    runtime.shutdown_background();
    result
}

async fn connect_and_serve(args: Args) -> Result<(), ServeError> {
    if args.decisions.lacks_store() {
        return Err(ServeError::NoDecisionStore);
    }
    let client = Client::connect(args.kubeconfig.as_deref(), None).await?;
    let traces = kanon_telemetry::init(&args.telemetry(), &client)?;
    for flag in &args.ignored.0 {
        tracing::info!(flag, "this flag has no meaning in kanon, and is ignored");
    }

    if args.test_webhooks {
        kanon_webhooks::probe(&client, &args.namespace).await?;
        tracing::info!("the API server reaches the admission controller");
        return Ok(());
    }
    if args.remove_webhooks {
        let stop_deployments = args.stop_deployments.as_deref();
        return Ok(kanon_webhooks::remove(&client, &args.namespace, stop_deployments).await?);
    }
    serve(args, client, on_signal()?).await?;
    traces.flush(TIME_TO_STOP).await;
    Ok(())
}

/// Runs the roles until `signalled` is cancelled.
pub async fn serve(
    args: Args,
    client: Client,
    signalled: CancellationToken,
) -> Result<(), ServeError> {
    let args = Arc::new(args);
    let http = HttpClient::new(args.http_options()?);
    let server = Server::start(&args, &client).await?;
    let Some(cluster) =
        signalled.run_until_cancelled(Cluster::sync(args.cluster(), client, http)).await
    else {
        return Ok(());
    };

    let (mut controllers, events) =
        roles::start(&args, &cluster, server.as_ref().map(Server::certificates), &signalled);
    let decisions =
        server.as_ref().map(|_| Recorder::start(&cluster, &args.decisions, &mut controllers));
    let running = async {
        if let Some((server, decisions)) = server.as_ref().zip(decisions) {
            let triggers = events
                .filter(|_| args.has(Role::Admission))
                .map(|events| Box::new(Submitter::start(&cluster, events)) as Box<dyn Triggers>);
            server
                .open(Service::start(cluster.clone(), args.admission(), triggers, decisions).await);
        }
        tracing::info!(roles = ?args.roles(), policies = cluster.snapshot().set.policies().len(), "started");
        std::future::pending::<()>().await
    };
    signalled.run_until_cancelled(running).await;
    tracing::info!("stopping");
    if let Some(server) = server {
        server.stop(args.shutdown_delay()).await;
    }
    cluster.shutdown.cancel();
    let _ = tokio::time::timeout(TIME_TO_STOP, controllers.finished()).await;
    Ok(())
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = CancellationToken::new();
    let guard = signalled.clone().drop_guard();
    tasks::spawn("signals", async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drop(guard);
    });
    Ok(signalled)
}
