//! The webhook server's life: it listens from the start, so that probes are answered, and outlasts
//! the proxies' last requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Args;
use crate::admission::Service;
use crate::api::Client;
use crate::certificates::{Identity, Keeper};
use crate::https::{self, ClientAuthentication, Handler};
use crate::tasks;
use crate::webhooks::RegisteredPaths;

pub struct Server {
    keeper: Arc<Keeper>,
    handler: Arc<Handler>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl Server {
    /// `None` if no role has webhooks.
    pub async fn start(args: &Args, client: &Client) -> io::Result<Option<Self>> {
        let Some((host, port)) = args.listen_address() else { return Ok(None) };
        let listener = https::bind(host, port).await?;
        tracing::info!(address = %listener.local_addr()?, "listening for the API server");
        let keeper = Keeper::start(client, Identity::of_webhooks(args));
        let authentication = ClientAuthentication::of(args)?;
        let verifier = authentication.as_ref().map(|it| it.verifier.clone());
        let tls = keeper.acceptor(verifier).map_err(io::Error::other)?;
        let paths = RegisteredPaths::start(client, args);
        let handler = Arc::new(Handler::new(args, keeper.clone(), paths, authentication));
        let stop = CancellationToken::new();
        let task = https::serve(listener, tls, handler.clone(), stop.clone());
        let task = tokio::spawn(tasks::essential("webhook server", task));
        Ok(Some(Self { keeper, handler, stop, task }))
    }

    pub fn keeper(&self) -> Arc<Keeper> {
        self.keeper.clone()
    }

    pub fn open(&self, service: Arc<Service>) {
        self.handler.open(service);
    }

    pub async fn stop(self, delay: Duration) {
        self.handler.drain();
        tokio::time::sleep(delay).await;
        self.stop.cancel();
        if let Err(error) = self.task.await {
            tracing::error!(%error, "the webhook server failed");
        }
    }
}
