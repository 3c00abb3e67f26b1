//! Serves `/metrics`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::metrics::{ALL, exposition};
use super::otlp::Transport;
use crate::certificates::{Identity, Keeper};
use crate::https;
use crate::serve::Args;
use crate::state::Cluster;

/// The port is open to the whole cluster, and must not be able to use up the process's files or memory.
const MAX_CONNECTIONS: usize = 16;
const LONGEST_SCRAPE: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_secs(5);

pub async fn serve(cluster: &Cluster) {
    let args = &cluster.args;
    let listener = loop {
        match https::bind(&args.metrics_host, args.metrics_port).await {
            Ok(listener) => break listener,
            Err(error) => tracing::error!(port = args.metrics_port, %error, "cannot serve metrics"),
        }
        sleep(RETRY_PAUSE).await;
    };
    if args.metrics_tls_secret_name.is_empty() {
        return accept(listener, None).await;
    }
    let keeper = Keeper::start(&cluster.client, identity(args));
    match keeper.acceptor(None) {
        // Every replica may renew: of two writes to a Secret, the second is refused and not repeated.
        Ok(tls) => drop(tokio::join!(accept(listener, Some(tls)), keeper.renew(keeper.bundles()))),
        Err(error) => tracing::error!(%error, "cannot serve metrics over TLS"),
    }
}

fn identity(args: &Args) -> Identity {
    let (namespace, tls_secret) = (args.namespace.clone(), args.metrics_tls_secret_name.clone());
    let services = [format!("{}-metrics", args.service_name), args.service_name.clone()];
    let names = services.iter().flat_map(|name| {
        [format!("{name}.{namespace}.svc"), format!("{name}.{namespace}"), name.clone()]
    });
    let address = Some(args.metrics_server_ip.clone()).filter(|address| !address.is_empty());
    let ca_secret = Some(args.metrics_ca_secret_name.clone()).filter(|name| !name.is_empty());
    Identity {
        hosts: names.chain(address).collect(),
        ca_secret: ca_secret.unwrap_or_else(|| format!("{tls_secret}-ca")),
        algorithm: args.metrics_key_algorithm,
        renew_before: args.metrics_renew_before,
        namespace,
        tls_secret,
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

async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = match request.uri().path() {
        "/metrics" => match tokio::task::spawn_blocking(|| exposition::render(ALL)).await {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
        },
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".to_owned()),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(exposition::CONTENT_TYPE));
    Ok(response)
}
