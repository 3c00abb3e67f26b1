//! The one HTTP client for URLs that policies supply. It never holds the API server's credentials.

mod guard;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use guard::{DEFAULT_BLOCKLIST, Guard, GuardError};
use http::StatusCode;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, LOCATION};
use kanon_client::Allowance;
use kanon_engine::{HttpRequest, HttpResponse, LookupError, Method};
use kanon_runtime::tls::Trust;
use kanon_runtime::{proxy, with_causes};
use kanon_value::Str;
use parking_lot::Mutex;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use rustc_hash::FxHashMap;
use tokio::runtime::Runtime;
use url::Url;

const MAX_REDIRECTS: usize = 10;
const MAX_POOLS: usize = 32;

#[derive(Clone, Debug)]
pub struct HttpOptions {
    pub guard: Guard,
    /// For a whole call, with its redirects. Zero is no limit.
    pub timeout: Duration,
    /// Zero is no limit.
    pub max_response_bytes: usize,
    /// A token with an audience of its own, sent when the policy sets no `Authorization` header.
    pub token_file: Option<PathBuf>,
}

impl HttpOptions {
    pub fn new(guard: Guard) -> Self {
        Self {
            guard,
            timeout: Duration::from_secs(30),
            max_response_bytes: 10_000_000,
            token_file: None,
        }
    }
}

pub struct HttpClient {
    options: HttpOptions,
    resolver: GuardedResolver,
    /// Made on first use: reading the system's certificates costs memory.
    pools: Mutex<FxHashMap<Trust, reqwest::Client>>,
    own_runtime: OnceLock<std::io::Result<Runtime>>,
}

impl HttpClient {
    pub fn new(options: HttpOptions) -> Self {
        let resolver = GuardedResolver(Arc::new(options.guard.clone()));
        Self { options, resolver, pools: Mutex::default(), own_runtime: OnceLock::new() }
    }

    /// [`Self::send`], for a caller with no async runtime.
    pub fn send_blocking(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        self.runtime()?.block_on(self.send(request))
    }

    fn runtime(&self) -> Result<&Runtime, LookupError> {
        let start =
            || tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        self.own_runtime.get_or_init(start).as_ref().map_err(|error| failed(error))
    }

    /// Any status is a response. Each redirect is checked like the first URL.
    pub async fn send(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        self.send_within(request, &usize::MAX).await
    }

    /// The response is charged to `allowance` as the JSON that it may be.
    pub async fn send_within(
        &self,
        request: &HttpRequest,
        allowance: &impl Allowance,
    ) -> Result<HttpResponse, LookupError> {
        let limit =
            Some(self.options.timeout).filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
        let late = |_| LookupError::Failed(format!("the service did not answer within {limit:?}"));
        tokio::time::timeout(limit, self.follow(request, allowance)).await.map_err(late)?
    }

    async fn follow(
        &self,
        request: &HttpRequest,
        allowance: &impl Allowance,
    ) -> Result<HttpResponse, LookupError> {
        let invalid = |error| LookupError::Failed(format!("invalid URL: {error}"));
        let mut url = Url::parse(&request.url).map_err(invalid)?;
        let mut headers = self.headers(request).await?;
        let mut method = request.method;
        for _ in 0..=MAX_REDIRECTS {
            let pool = self.pool_for(&url, request.ca_bundle.clone()).await?;
            let call = match method {
                Method::Get => pool.get(url.clone()),
                Method::Post => {
                    let body = request.body.as_ref().map(ToString::to_string).unwrap_or_default();
                    pool.post(url.clone()).header(CONTENT_TYPE, "application/json").body(body)
                }
            };
            let response = call.headers(headers.clone()).send().await.map_err(refused_or_failed)?;
            let location =
                response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            let Some(location) = location.filter(|_| response.status().is_redirection()) else {
                return self.read(response, allowance).await;
            };
            let next = url.join(location).map_err(invalid)?;
            if next.origin() != url.origin() {
                headers.clear();
            }
            if !matches!(
                response.status(),
                StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
            ) {
                method = Method::Get;
            }
            url = next;
        }
        Err(LookupError::Failed(format!("stopped after {MAX_REDIRECTS} redirects")))
    }

    async fn headers(&self, request: &HttpRequest) -> Result<HeaderMap, LookupError> {
        let mut headers = HeaderMap::new();
        let mut add = |name: &str, value: &str| {
            let invalid = || LookupError::Failed(format!("invalid header {name:?}"));
            let name = HeaderName::try_from(name).map_err(|_| invalid())?;
            headers
                .try_append(name, HeaderValue::try_from(value).map_err(|_| invalid())?)
                .map_err(|_| invalid())
        };
        for (name, value) in &request.headers {
            add(name, value)?;
        }
        let authorized = request
            .headers
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case(AUTHORIZATION.as_str()));
        // The kubelet replaces the file before the token expires, so it is read each time.
        if let Some(path) = self.options.token_file.as_ref().filter(|_| !authorized)
            && let Ok(token) = tokio::fs::read_to_string(path).await
            && !token.trim().is_empty()
        {
            add(AUTHORIZATION.as_str(), &format!("Bearer {}", token.trim()))?;
        }
        Ok(headers)
    }

    /// Checks `url`, and gives the connections through which it may be fetched.
    pub async fn pool_for(
        &self,
        url: &Url,
        ca_bundle: Option<Str>,
    ) -> Result<reqwest::Client, LookupError> {
        self.options.guard.check_url(url)?;
        // A proxy resolves the name itself, and may know names that this host does not.
        if let Some(name) = url.domain().filter(|_| proxy::for_url(url).is_some())
            && let Err(refusal @ LookupError::Forbidden(_)) = self.resolver.addresses(name).await
        {
            return Err(refusal);
        }
        let key = match ca_bundle.filter(|bundle| !bundle.is_empty()) {
            Some(bundle) => Trust::Only(bundle.as_bytes().into()),
            None => Trust::System,
        };
        if let Some(pool) = self.pools.lock().get(&key) {
            return Ok(pool.clone());
        }
        let pool = self.new_pool(&key)?;
        let mut pools = self.pools.lock();
        if pools.len() >= MAX_POOLS {
            pools.clear();
        }
        pools.insert(key, pool.clone());
        Ok(pool)
    }

    fn new_pool(&self, trust: &Trust) -> Result<reqwest::Client, LookupError> {
        let builder = kanon_images::client_builder(trust).map_err(|error| match trust {
            Trust::Only(_) => LookupError::Failed("failed to parse PEM CA bundle".into()),
            _ => failed(&error),
        })?;
        let builder = builder.dns_resolver(self.resolver.clone()).pool_max_idle_per_host(8);
        builder.build().map_err(|error| failed(&error))
    }

    async fn read(
        &self,
        mut response: reqwest::Response,
        allowance: &impl Allowance,
    ) -> Result<HttpResponse, LookupError> {
        let (limit, mut body) = (self.options.max_response_bytes, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(refused_or_failed)? {
            if limit != 0 && body.len() + chunk.len() > limit {
                let cause = format!(
                    "response length must be less than max allowed response length of {limit}"
                );
                return Err(LookupError::Failed(cause));
            }
            allowance.reserve(body.len() + chunk.len()).await?;
            body.extend_from_slice(&chunk);
        }
        allowance.reserve(kanon_value::json::weight(&body)).await?;
        Ok(HttpResponse { status: response.status().as_u16(), body })
    }
}

fn failed(error: &dyn std::error::Error) -> LookupError {
    LookupError::Failed(with_causes(error))
}

fn refused_or_failed(error: reqwest::Error) -> LookupError {
    let error = error.without_url();
    let mut causes =
        std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    causes
        .find_map(|cause| cause.downcast_ref::<LookupError>())
        .cloned()
        .unwrap_or_else(|| failed(&error))
}

/// The addresses that it checks are the ones connected to, so a name cannot change in between.
#[derive(Clone)]
struct GuardedResolver(Arc<Guard>);

impl GuardedResolver {
    async fn addresses(&self, name: &str) -> Result<Vec<SocketAddr>, LookupError> {
        let checked = |address| self.0.check_address(address).map(|()| SocketAddr::new(address, 0));
        resolve(name).await?.into_iter().map(checked).collect()
    }
}

/// Looks a host name up, and connects to nothing.
pub async fn resolve(name: &str) -> Result<Vec<IpAddr>, LookupError> {
    let unresolved = |error| LookupError::Failed(format!("failed to resolve {name}: {error}"));
    Ok(tokio::net::lookup_host((name, 0))
        .await
        .map_err(unresolved)?
        .map(|address| address.ip())
        .collect())
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            Ok(Box::new(resolver.addresses(name.as_str()).await?.into_iter()) as Addrs)
        })
    }
}
