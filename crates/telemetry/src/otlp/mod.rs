//! Sends traces and metrics to an OpenTelemetry collector. A unary gRPC call is one HTTP/2 request,
//! which hyper makes without a gRPC stack.

mod metrics;
mod protobuf;

use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, TE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use jiff::Timestamp;
use kanon_client::{Client, Collection};
use kanon_runtime::with_causes;
pub use protobuf::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Endpoint, TelemetrySettings, traces};

const TRACES: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
const METRICS: &str = "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export";

const METRICS_PERIOD: Duration = Duration::from_secs(2);
const BATCH_PAUSE: Duration = Duration::from_millis(500);
const SPANS_PER_BATCH: usize = 128;
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub fn unix_nanos(time: Timestamp) -> u64 {
    time.as_nanosecond().try_into().unwrap_or_default()
}

/// Runs until shutdown, and then sends the spans that are left.
pub async fn send_traces(
    settings: &TelemetrySettings,
    client: &Client,
    endpoint: &Endpoint,
    shutdown: &CancellationToken,
) {
    let mut collector = Collector::new(settings, client, endpoint);
    loop {
        let spans = tokio::select! {
            biased;
            spans = traces::take_finished(SPANS_PER_BATCH) => spans,
            () = shutdown.cancelled() => Vec::new(),
        };
        let count = spans.len();
        if count == 0 {
            return;
        }
        collector.export(TRACES, spans).await;
        if count < SPANS_PER_BATCH {
            shutdown.run_until_cancelled(sleep(BATCH_PAUSE)).await;
        }
    }
}

pub async fn send_metrics(settings: &TelemetrySettings, client: &Client, endpoint: &Endpoint) {
    let mut collector = Collector::new(settings, client, endpoint);
    loop {
        sleep(METRICS_PERIOD).await;
        for family in super::metrics::ALL {
            for metric in
                metrics::encode(family, super::metrics::counting_since(), Timestamp::now())
            {
                collector.export(METRICS, vec![metric]).await;
            }
        }
    }
}

struct Collector<'a> {
    settings: &'a TelemetrySettings,
    client: &'a Client,
    host: &'a str,
    port: u16,
    /// The Secret whose `ca.pem` signs the collector's certificate; empty for plain text.
    ca_secret: &'a str,
    connection: Option<SendRequest<Full<Bytes>>>,
    is_failing: bool,
}

impl<'a> Collector<'a> {
    fn new(settings: &'a TelemetrySettings, client: &'a Client, endpoint: &'a Endpoint) -> Self {
        let Endpoint { host, port, ca_secret } = endpoint;
        let host = if host.is_empty() { "localhost" } else { host };
        Self { settings, client, host, port: *port, ca_secret, connection: None, is_failing: false }
    }

    /// What the collector does not take is lost. An outage is logged once.
    async fn export(&mut self, method: &str, items: Vec<Message>) {
        let request = self.request(items);
        let result = timeout(CALL_TIMEOUT, self.call(method, request))
            .await
            .unwrap_or_else(|late| Err(late.into()));
        if let Err(error) = &result
            && !self.is_failing
        {
            tracing::warn!(
                host = self.host,
                port = self.port,
                error = with_causes(&**error),
                "cannot send to the collector"
            );
        }
        self.is_failing = result.is_err();
    }

    /// Spans and metrics are wrapped alike: in a scope, in a resource.
    fn request(&self, items: Vec<Message>) -> Message {
        let settings = self.settings;
        let attributes = [
            ("service.name", settings.deployment_name.as_str()),
            ("service.namespace", &settings.namespace),
            ("service.instance.id", &settings.pod_name),
            ("service.version", env!("CARGO_PKG_VERSION")),
        ];
        let resource = Message::default()
            .repeated(1, attributes.map(|(key, text)| Message::attribute(key, &text.into())));
        let scoped =
            Message::default().bytes(1, Message::default().bytes(1, "kyverno")).repeated(2, items);
        Message::default().bytes(1, Message::default().bytes(1, resource).bytes(2, scoped))
    }

    async fn call(&mut self, method: &str, message: Message) -> Result<(), Failure> {
        let mut connection =
            match self.connection.take().filter(|connection| !connection.is_closed()) {
                Some(connection) => connection,
                None => self.connect().await?,
            };
        let uncompressed = [0];
        let frame =
            [&uncompressed, u32::try_from(message.0.len())?.to_be_bytes().as_slice(), &message.0]
                .concat();
        let scheme = if self.ca_secret.is_empty() { "http" } else { "https" };
        let host =
            if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.to_owned() };
        let request = http::Request::post(format!("{scheme}://{host}:{}{method}", self.port))
            .header(CONTENT_TYPE, "application/grpc")
            .header(TE, "trailers")
            .body(Full::from(frame))?;
        connection.ready().await?;
        let (head, body) = connection.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await?;
        self.connection = Some(connection);
        let trailers = body.trailers().unwrap_or(&head.headers);
        let field =
            |name| trailers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        match field("grpc-status") {
            "0" => Ok(()),
            status => Err(format!(
                "HTTP {}, gRPC status {status:?}: {}",
                head.status,
                field("grpc-message")
            )
            .into()),
        }
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>, Failure> {
        let stream = TcpStream::connect((self.host, self.port)).await?;
        stream.set_nodelay(true)?;
        if self.ca_secret.is_empty() {
            return handshake(Box::new(stream)).await;
        }
        let secrets = Collection::new("v1", "secrets").in_namespace(&self.settings.namespace);
        let secret = self.client.get(&secrets, self.ca_secret).await?;
        let mut roots = rustls::RootCertStore::empty();
        for certificate in
            CertificateDer::pem_slice_iter(&STANDARD.decode(secret.str_at(&["data", "ca.pem"]))?)
        {
            roots.add(certificate?)?;
        }
        if roots.is_empty() {
            return Err(
                format!("the Secret {} has no certificate under ca.pem", self.ca_secret).into()
            );
        }
        let mut config = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
        config.alpn_protocols = vec![b"h2".to_vec()];
        let name = ServerName::try_from(self.host.to_owned())?;
        handshake(Box::new(
            tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, stream).await?,
        ))
        .await
    }
}

/// A TCP stream, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

async fn handshake(stream: Box<dyn Transport>) -> Result<SendRequest<Full<Bytes>>, Failure> {
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    kanon_runtime::tasks::spawn_isolated(connection);
    Ok(sender)
}
