//! The webhook server's life: it listens from the start, so that probes are answered, and outlasts
//! the proxies' last requests.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kanon_admission::Service;
use kanon_admission::https::paths::RegisteredPaths;
use kanon_admission::https::{self, Handler};
use kanon_certificates::CertificateManager;
use kanon_client::Client;
use kanon_runtime::listen;
use kanon_runtime::tasks::TaskGroup;

use tokio_util::sync::CancellationToken;

use crate::Args;

pub struct Server {
    certificates: Arc<CertificateManager>,
    handler: Arc<Handler>,
    stop: CancellationToken,
    tasks: TaskGroup,
}

impl Server {
    /// `None` if no role has webhooks.
    pub async fn start(args: &Args, client: &Client) -> io::Result<Option<Self>> {
        let Some((host, port)) = args.listen_address() else { return Ok(None) };
        let listener = listen::bind(host, port).await?;
        tracing::info!(address = %listener.local_addr()?, "listening for the API server");
        let certificates = CertificateManager::start(client, args.webhook_identity());
        let authentication = args.client_authentication()?;
        let verifier = authentication.as_ref().map(|it| it.verifier.clone());
        let tls = certificates.acceptor(verifier).map_err(io::Error::other)?;
        let settings = args.cluster();
        let paths = RegisteredPaths::start(client, &settings);
        let timeout = args.admission().default_timeout;
        let handler =
            Arc::new(Handler::new(&settings, timeout, certificates.clone(), paths, authentication));
        let stop = CancellationToken::new();
        let mut tasks = TaskGroup::default();
        tasks.spawn("webhook server", https::serve(listener, tls, handler.clone(), stop.clone()));
        Ok(Some(Self { certificates, handler, stop, tasks }))
    }

    pub fn certificates(&self) -> Arc<CertificateManager> {
        self.certificates.clone()
    }

    pub fn open(&self, service: Arc<Service>) {
        self.handler.open(service);
    }

    pub async fn stop(mut self, delay: Duration) {
        self.handler.drain();
        tokio::time::sleep(delay).await;
        self.stop.cancel();
        self.tasks.finished().await;
    }
}
