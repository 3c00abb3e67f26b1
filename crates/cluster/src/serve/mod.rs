//! `kanon serve`: connects, waits for a complete view of the cluster, runs the roles, and stops in order.

mod address;
mod args;
mod go_flags;
mod memory;
mod roles;
mod server;

use std::time::Duration;

pub use address::Address;
pub use args::{Args, KeyAlgorithm, LogFormat, Role};
pub use memory::Release;
pub(crate) use roles::Registered;
use server::Server;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::admission::Service;
use crate::api::{Client, ConnectError};
use crate::observer::Observers;
use crate::outbound::{GuardError, HttpClient};
use crate::state::Cluster;
use crate::telemetry;
use crate::webhooks::{self, RemovalError};

/// More threads than this cost memory on a large node, and an API server cannot keep them busy.
const MAX_THREADS: usize = 8;
const TIME_TO_STOP: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Guard(#[from] GuardError),
    #[error(transparent)]
    Removal(#[from] RemovalError),
    #[error("cannot start: {0}")]
    Start(#[from] std::io::Error),
    #[error("a controller stopped: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

pub(crate) fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS))
}

/// Runs until SIGTERM or SIGINT.
pub fn run(args: Args, release: Release) -> Result<(), ServeError> {
    telemetry::init(&args);

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads())
        .on_thread_park(move || memory::release_if_due(release))
        .enable_all()
        .build()?;
    let result = runtime.block_on(async {
        tokio::select! {
            result = serve(args) => result,
            never = memory::keep_releasing(release) => match never {},
        }
    });
    runtime.shutdown_background();
    result
}

async fn serve(args: Args) -> Result<(), ServeError> {
    for flag in &args.ignored.0 {
        tracing::info!(flag, "this flag has no meaning in kanon, and is ignored");
    }
    let http = HttpClient::new(args.http_options()?);
    let observers = Observers::default();
    let client =
        Client::connect(args.kubeconfig.as_deref(), None).await?.observed(observers.clone());
    if args.remove_webhooks {
        return Ok(webhooks::remove(&client, &args).await?);
    }
    let signalled = on_signal()?;
    let server = Server::start(&args, &client).await?;
    let Some(cluster) =
        signalled.run_until_cancelled(Cluster::sync(args, client, http, observers)).await
    else {
        return Ok(());
    };

    let (mut controllers, events) =
        roles::start(&cluster, server.as_ref().map(Server::keeper), &signalled);
    let running = async {
        if let Some(server) = &server {
            server.open(Service::start(cluster.clone(), events).await);
        }
        tracing::info!(roles = ?cluster.args.roles, policies = cluster.snapshot().set.policies().len(), "started");
        while let Some(ended) = controllers.join_next().await {
            ended?;
        }
        std::future::pending::<Result<(), ServeError>>().await
    };
    let result = signalled.run_until_cancelled(running).await.unwrap_or(Ok(()));
    tracing::info!("stopping");
    signalled.cancel();
    if let Some(server) = server {
        server.stop(cluster.args.shutdown_delay()).await;
    }
    cluster.shutdown.cancel();
    let _ = tokio::time::timeout(TIME_TO_STOP, async {
        while controllers.join_next().await.is_some() {}
    })
    .await;
    result
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = CancellationToken::new();
    let guard = signalled.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        drop(guard);
    });
    Ok(signalled)
}
