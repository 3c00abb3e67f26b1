//! The connections to the API server. kube's own have no keepalive, so a host that vanishes without
//! a reset would leave watches silent and calls waiting for minutes.

use std::time::Duration;

use hyper_util::client::legacy::Builder;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use tower::{BoxError, ServiceBuilder};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(5);
/// A connection on which nothing is acknowledged for this long is closed.
const DEAD_AFTER: Duration = Duration::from_secs(15);
const LONGEST_IDLE: Duration = Duration::from_secs(15);
/// Each watch keeps its connection's buffer.
const MAX_BUFFER_BYTES: usize = 64 << 10;

/// Marks a request that must not use a pooled connection.
#[derive(Clone, Copy)]
pub struct NewConnection;

pub fn connect(mut config: kube::Config) -> Result<kube::Client, kube::Error> {
    if config.proxy_url.is_some() {
        // Its retries would repeat a write that timed out, and may have been made.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        return kube::Client::try_from(config);
    }
    // It fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let connector = config.rustls_https_connector_with_connector(tcp())?;
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(LONGEST_IDLE)
        .http1_max_buf_size(MAX_BUFFER_BYTES);
    let pooled = builder.build::<_, Body>(connector.clone());
    let unpooled = builder.pool_max_idle_per_host(0).build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request: http::Request<Body>| {
            match request.extensions().get::<NewConnection>() {
                Some(_) => unpooled.request(request),
                None => pooled.request(request),
            }
        });
    Ok(kube::Client::new(service, config.default_namespace))
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some((DEAD_AFTER.as_secs() / KEEPALIVE.as_secs()) as u32));
    // Keepalive is silent while a request waits to be acknowledged.
    #[cfg(target_os = "linux")]
    connector.set_tcp_user_timeout(Some(DEAD_AFTER));
    connector
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn the_kernel_probes_an_idle_connection() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let stream = tcp().oneshot(url.parse().unwrap()).await.unwrap().into_inner();
        let socket = socket2::SockRef::from(&stream);
        assert!(socket.keepalive().unwrap());
        assert_eq!(socket.tcp_user_timeout().unwrap(), Some(DEAD_AFTER));
    }
}
