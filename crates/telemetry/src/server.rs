//! Serves `/metrics`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{AbortHandle, abortable};
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{StreamExt, TryStreamExt};
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::StreamBody;
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kanon_certificates::{CertificateManager, ServerIdentity};
use kanon_client::Client;
use kanon_runtime::{listen, tasks};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinError;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::metrics::{ALL, exposition};

/// The port is open to the whole cluster, and must not be able to use up the process's files or memory.
const MAX_CONNECTIONS: usize = 16;
const LONGEST_SCRAPE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// A TCP stream, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

pub async fn serve(client: &Client, host: &str, port: u16, tls: Option<ServerIdentity>) {
    let listener = loop {
        match listen::bind(host, port).await {
            Ok(listener) => break listener,
            Err(error) => tracing::error!(port, %error, "cannot serve metrics"),
        }
        sleep(RETRY_PAUSE).await;
    };
    let Some(identity) = tls else { return accept(listener, None).await };
    let certificates = CertificateManager::start(client, identity);
    match certificates.acceptor(None) {
        // Every replica may renew: of two writes to a Secret, the second is refused and not repeated.
        Ok(tls) => drop(tokio::join!(
            accept(listener, Some(tls)),
            certificates.renew(certificates.bundles())
        )),
        Err(error) => tracing::error!(%error, "cannot serve metrics over TLS"),
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>) {
    let (mut connections, mut latest) = (FuturesUnordered::new(), VecDeque::<AbortHandle>::new());
    loop {
        tokio::select! {
            biased;
            Some(_) = connections.next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    // The oldest gives way, so that clients that send nothing cannot keep a scrape out.
                    if latest.len() >= MAX_CONNECTIONS && let Some(oldest) = latest.pop_front() {
                        oldest.abort();
                    }
                    let (connection, handle) = abortable(timeout(LONGEST_SCRAPE, converse(stream, tls.as_ref())));
                    connections.push(connection);
                    latest.push_back(handle);
                }
                Err(_) => sleep(RETRY_PAUSE / 50).await,
            },
        }
    }
}

async fn converse(stream: TcpStream, tls: Option<&TlsAcceptor>) -> Option<()> {
    let stream: Box<dyn Transport> = match tls {
        Some(tls) => Box::new(tls.accept(stream).await.ok()?),
        None => Box::new(stream),
    };
    http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service_fn(answer))
        .await
        .ok()
}

/// Is read as the client takes it.
fn scrape() -> BoxStream<'static, Result<String, JoinError>> {
    let read = |family| tasks::blocking_isolated(move || exposition::pieces(family));
    let families = stream::iter(ALL.iter().copied()).then(read);
    let pieces = families.map_ok(|pieces| stream::iter(pieces.map(Ok))).try_flatten();
    pieces.chain(stream::iter([Ok(exposition::memory())])).boxed()
}

async fn answer(
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error = JoinError>>, Infallible> {
    let (status, text) = match request.uri().path() {
        "/metrics" => (StatusCode::OK, scrape()),
        _ => (
            StatusCode::NOT_FOUND,
            stream::iter([Ok("the metrics are at /metrics\n".into())]).boxed(),
        ),
    };
    let mut response = Response::new(StreamBody::new(text.map_ok(|it| Frame::data(it.into()))));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(exposition::CONTENT_TYPE));
    Ok(response)
}
