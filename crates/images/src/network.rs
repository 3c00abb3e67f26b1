//! The real network.

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use futures_util::future::BoxFuture;
use kanon_api::trust::Failure;
use kanon_runtime::proxy;
use kanon_runtime::tls::{TlsError, Trust};
use parking_lot::Mutex;

use crate::http::{Request, Response, Route, SendError, Transport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A metadata server is on the same machine. Where there is none, its address may swallow packets.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// A client that uses the environment's proxies and follows no redirect.
pub fn client_builder(trust: &Trust) -> Result<reqwest::ClientBuilder, TlsError> {
    Ok(reqwest::Client::builder()
        .user_agent(concat!("kanon/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .proxy(reqwest::Proxy::custom(proxy::for_url))
        .tls_backend_preconfigured(trust.client_config()?))
}

#[derive(Default)]
pub struct Network {
    clients: Mutex<HashMap<Route, reqwest::Client>>,
}

impl Network {
    fn client(&self, request: &Request) -> Result<reqwest::Client, Failure> {
        let is_plain = request.url.scheme() == "http" && proxy::for_url(&request.url).is_none();
        let route = match &request.route {
            Route::Trusting(_) if is_plain => &Route::Trusting(Trust::Nobody),
            route => route,
        };
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(route) {
            return Ok(client.clone());
        }
        let builder = match route {
            Route::Trusting(trust) => {
                client_builder(trust).map(|it| it.connect_timeout(CONNECT_TIMEOUT))
            }
            Route::Metadata => client_builder(&Trust::Nobody)
                .map(|it| it.no_proxy().connect_timeout(METADATA_CONNECT_TIMEOUT)),
        };
        let failed = |error: &dyn Error| Failure::unavailable(error).context("cannot set up TLS");
        let client = builder.map_err(|it| failed(&it))?.build().map_err(|it| failed(&it))?;
        clients.insert(route.clone(), client.clone());
        Ok(client)
    }

    /// Sends `request` with a client that is set up elsewhere, and must follow no redirect.
    pub async fn send_with(
        client: &reqwest::Client,
        request: Request,
    ) -> Result<Response, SendError> {
        let proxy = proxy::for_url(&request.url).filter(|_| request.route != Route::Metadata);
        let description = match proxy.as_ref().and_then(|proxy| proxy.host_str()) {
            Some(proxy) => format!("{} through the proxy {proxy}", request.describe()),
            None => request.describe(),
        };
        let failed = |error| classify(&error, &description);
        let Request { method, url, headers, body, limit, route: _ } = request;
        let mut answer =
            client.request(method, url).headers(headers).body(body).send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > limit {
                let cause = format!("{description}: the answer is larger than {limit} bytes");
                return Err(Failure::Unavailable(cause).into());
            }
            body.extend_from_slice(&chunk);
        }
        let mut response = Response::new(body.into());
        *response.status_mut() = answer.status();
        *response.headers_mut() = std::mem::take(answer.headers_mut());
        Ok(response)
    }
}

impl Transport for Network {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, SendError>> {
        Box::pin(async { Self::send_with(&self.client(&request)?, request).await })
    }
}

fn classify(error: &reqwest::Error, description: &str) -> SendError {
    let mut root: &(dyn Error + 'static) = error;
    let mut is_cut_off = !error.is_connect();
    loop {
        let io = root.downcast_ref::<io::Error>();
        is_cut_off |= io.is_some_and(|io| {
            use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
            matches!(io.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
        });
        // An I/O error's `source` skips the error that it wraps.
        match io.and_then(io::Error::get_ref).map(|it| it as _).or(root.source()) {
            Some(cause) => root = cause,
            None => break,
        }
    }
    let cause = format!("{description}: {root}");
    if is_cut_off { SendError::Interrupted(cause) } else { SendError::Unreachable(cause) }
}
