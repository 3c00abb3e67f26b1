//! `kanon serve`: connects, waits for a complete view of the cluster, runs the roles, and stops in order.

mod args;
mod go_flags;
mod roles;

use std::time::Duration;

pub use args::{Args, KeyAlgorithm, LogFormat, Role};
pub use go_flags::with_two_dashes;
pub(crate) use roles::Registered;
use tokio::signal::unix::{SignalKind, signal};

use crate::api::{Client, ConnectError};
use crate::observer::Observers;
use crate::outbound::{GuardError, HttpClient};
use crate::state::Cluster;

/// More threads than this cost memory on a large node, and an API server cannot keep them busy.
const MAX_THREADS: usize = 8;
const TIME_TO_STOP: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Guard(#[from] GuardError),
    #[error("cannot start: {0}")]
    Start(#[from] std::io::Error),
    #[error("a controller stopped: {0}")]
    Crashed(#[from] tokio::task::JoinError),
}

/// Runs until SIGTERM or SIGINT.
pub fn run(args: Args) -> Result<(), ServeError> {
    let threads =
        std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(serve(args));
    runtime.shutdown_background();
    result
}

async fn serve(args: Args) -> Result<(), ServeError> {
    for flag in &args.ignored.0 {
        tracing::info!(flag, "this flag has no meaning in kanon, and is ignored");
    }
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    });
    let http = HttpClient::new(args.http_options()?);
    let observers = Observers::default();
    let client =
        Client::connect(args.kubeconfig.as_deref(), None).await?.observed(observers.clone());
    let cluster = tokio::select! {
        cluster = Cluster::sync(args, client, http, observers) => cluster?,
        () = &mut stop => return Ok(()),
    };
    let mut controllers = roles::start(&cluster);
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(ended) = controllers.join_next() => ended?,
        }
    }
    cluster.shutdown.cancel();
    let _ = tokio::time::timeout(TIME_TO_STOP, async {
        while controllers.join_next().await.is_some() {}
    })
    .await;
    Ok(())
}
