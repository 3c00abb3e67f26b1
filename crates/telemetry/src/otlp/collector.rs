//! The connection to a collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hyper_util::rt::TokioIo;
use kanon_client::{Client, Collection};
use kanon_runtime::tls::Trust;
use kanon_runtime::with_causes;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::transport::Channel;
use tower::BoxError;

use crate::Endpoint;
use crate::server::Transport;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Collector {
    pub channel: Channel,
    address: String,
    is_failing: AtomicBool,
}

impl Collector {
    /// Connects on first use, and again after a failure. Call it inside the runtime.
    pub fn new(
        client: &Client,
        namespace: &str,
        endpoint: &Endpoint,
    ) -> Result<Self, tonic::transport::Error> {
        let Endpoint { host, port, ca_secret } = endpoint.clone();
        let host = if host.is_empty() { "localhost".to_owned() } else { host };
        let address =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let scheme = if ca_secret.is_empty() { "http" } else { "https" };
        let secrets = Collection::new("v1", "secrets").in_namespace(namespace);
        let connector =
            Arc::new(Connector { client: client.clone(), secrets, ca_secret, host, port });
        let connect = tower::service_fn(move |_| {
            let connector = connector.clone();
            async move { connector.connect().await.map(TokioIo::new) }
        });
        let channel = tonic::transport::Endpoint::from_shared(format!("{scheme}://{address}"))?
            .connect_timeout(TIMEOUT)
            .timeout(TIMEOUT)
            .connect_with_connector_lazy(connect);
        Ok(Self { channel, address, is_failing: AtomicBool::new(false) })
    }

    /// What the collector does not take is lost. An outage is logged once.
    pub fn note<T>(&self, result: &Result<T, impl std::error::Error>) {
        let was_failing = self.is_failing.swap(result.is_err(), Ordering::Relaxed);
        if let Err(error) = result
            && !was_failing
        {
            tracing::warn!(
                address = self.address,
                error = with_causes(error),
                "cannot send to the collector"
            );
        }
    }
}

struct Connector {
    client: Client,
    secrets: Collection,
    ca_secret: String,
    host: String,
    port: u16,
}

impl Connector {
    /// Reads the CA each time, so that a new one needs no restart.
    async fn connect(&self) -> Result<Box<dyn Transport>, BoxError> {
        let stream = TcpStream::connect((self.host.as_str(), self.port)).await?;
        stream.set_nodelay(true)?;
        if self.ca_secret.is_empty() {
            return Ok(Box::new(stream));
        }
        let secret = self.client.get(&self.secrets, &self.ca_secret).await?;
        let pem = STANDARD.decode(secret.str_at(&["data", "ca.pem"]))?;
        let mut config = Trust::Only(pem.into())
            .client_config()
            .map_err(|error| format!("ca.pem of the Secret {}: {error}", self.ca_secret))?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let name = ServerName::try_from(self.host.clone())?;
        Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
    }
}
