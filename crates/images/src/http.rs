//! The one way out to the network. Every response has a size limit.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use kanon_api::trust::Failure;
use kanon_value::Value;
use url::{Host, Url};

use crate::{OrRefuse, Result, parse_json};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;
/// For tokens, keys and other small answers.
pub(crate) const SMALL: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: http::HeaderMap,
    pub body: Bytes,
    /// The most bytes that the response's body may have.
    pub limit: usize,
}

pub type Response = http::Response<Bytes>;

/// Sends one request, and follows no redirect.
pub trait Transport: Send + Sync {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response>>;
}

impl Request {
    pub(crate) fn new(method: Method, url: &str) -> Result<Self> {
        let url = Url::parse(url).or_refuse(&format!("invalid URL {url:?}"))?;
        Ok(Self { method, url, headers: http::HeaderMap::new(), body: Bytes::new(), limit: SMALL })
    }

    pub(crate) fn get(url: &str) -> Result<Self> {
        Self::new(Method::GET, url)
    }

    pub(crate) fn post(url: &str, content_type: &str, body: impl Into<Bytes>) -> Result<Self> {
        Self { body: body.into(), ..Self::new(Method::POST, url)? }
            .header(CONTENT_TYPE, content_type)
    }

    pub(crate) fn form(url: &str, fields: &[(&str, &str)]) -> Result<Self> {
        let body =
            url::form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
        Self::post(url, "application/x-www-form-urlencoded", body)
    }

    pub(crate) fn header(mut self, name: HeaderName, value: &str) -> Result<Self> {
        let mut value =
            HeaderValue::from_str(value).or_refuse(&format!("invalid {name} header"))?;
        value.set_sensitive(name == AUTHORIZATION);
        self.headers.insert(name, value);
        Ok(self)
    }

    pub(crate) fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// The method and URL, without a query string, which may hold a credential.
    pub(crate) fn describe(&self) -> String {
        format!("{} {}{}", self.method, self.url.origin().ascii_serialization(), self.url.path())
    }

    /// Follows redirects to wherever `allowed` agrees. Credentials stay with their origin.
    pub(crate) async fn follow(
        mut self,
        transport: &dyn Transport,
        allowed: &(dyn Fn(&Url) -> bool + Sync),
    ) -> Result<Response> {
        for _ in 0..=MAX_REDIRECTS {
            let response = transport.send(self.clone()).await?;
            let Some(location) =
                header(&response, LOCATION).filter(|_| response.status().is_redirection())
            else {
                return Ok(response);
            };
            let Some(next) = self.url.join(location).ok().filter(allowed) else {
                return Err(Failure::Unavailable(format!(
                    "{}: redirected to an insecure address",
                    self.describe()
                )));
            };
            if next.origin() != self.url.origin() {
                self.headers.remove(AUTHORIZATION);
            }
            self.url = next;
        }
        Err(Failure::Unavailable(format!("{}: too many redirects", self.describe())))
    }

    /// The body, or `None` if there is no such resource.
    pub(crate) async fn download(self, transport: &dyn Transport) -> Result<Option<Bytes>> {
        let (description, origin) = (self.describe(), self.url.origin());
        let response = self
            .follow(transport, &|url| url.scheme() == "https" || url.origin() == origin)
            .await?;
        match response.status() {
            status if status.is_success() => Ok(Some(response.into_body())),
            // Object stores answer 403 for a file that they do not have.
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => Ok(None),
            status => Err(failure_of(status, &description)),
        }
    }

    /// Calls an API that answers in JSON.
    pub(crate) async fn json(self, transport: &dyn Transport) -> Result<Value> {
        let description = self.describe();
        let response = transport.send(self).await?;
        if !response.status().is_success() {
            return Err(failure_of(response.status(), &description));
        }
        parse_json(response.body(), "the answer")
            .map_err(|error| Failure::unavailable(error).context(description))
    }
}

pub(crate) fn header(response: &Response, name: impl http::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// Whether trying again could give another answer.
pub(crate) fn is_transient(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status.as_u16(), 408 | 429 | 499)
}

pub(crate) fn failure_of(status: StatusCode, description: &str) -> Failure {
    let cause = format!("{description}: {status}");
    if status.is_client_error() && !is_transient(status) {
        Failure::Refused(cause)
    } else {
        Failure::Unavailable(cause)
    }
}

/// The real network, with the system's certificate authorities and proxy settings.
#[derive(Default)]
pub struct Network {
    secure: Clients,
    /// Loading the authorities costs more than a verification, so plain HTTP does without.
    plain: Clients,
}

#[derive(Default)]
struct Clients {
    /// For loopback, which no proxy could reach.
    direct: OnceLock<Result<reqwest::Client>>,
    proxied: OnceLock<Result<reqwest::Client>>,
}

impl Network {
    fn client(&self, url: &Url) -> Result<&reqwest::Client> {
        let (secure, direct) = (url.scheme() == "https", Reach::of(url) == Reach::Loopback);
        let build = || {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("kanon/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(reqwest::redirect::Policy::none());
            let builder = if secure { builder } else { builder.tls_certs_only([]) };
            let builder = if direct { builder.no_proxy() } else { builder };
            builder.build().map_err(|error| root_cause(&error).context("cannot set up TLS"))
        };
        let clients = if secure { &self.secure } else { &self.plain };
        let client = if direct { &clients.direct } else { &clients.proxied };
        client.get_or_init(build).as_ref().map_err(Clone::clone)
    }

    /// Sends `request` with a client that is set up elsewhere, and must follow no redirect.
    pub async fn send_with(client: &reqwest::Client, request: Request) -> Result<Response> {
        let description = request.describe();
        let failed = |error: reqwest::Error| root_cause(&error).context(&description);
        let Request { method, url, headers, body, limit } = request;
        let mut answer =
            client.request(method, url).headers(headers).body(body).send().await.map_err(failed)?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(failed)? {
            if body.len() + chunk.len() > limit {
                return Err(Failure::Unavailable(format!(
                    "{description}: the answer is larger than {limit} bytes"
                )));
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
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response>> {
        Box::pin(async { Self::send_with(self.client(&request.url)?, request).await })
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> Failure {
    Failure::unavailable(
        std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error),
    )
}

/// How near a host is, by its name alone.
#[derive(Debug, PartialEq)]
pub(crate) enum Reach {
    Loopback,
    /// Where clouds keep their metadata services.
    LinkLocal,
    Private,
    Public,
}

impl Reach {
    pub fn of(url: &Url) -> Self {
        let host = match url.host() {
            Some(Host::Domain(name)) => Some(Host::Domain(name.trim_end_matches('.'))),
            other => other,
        };
        match host {
            Some(Host::Domain(name)) if name == "localhost" || name.ends_with(".localhost") => {
                Self::Loopback
            }
            // A connection to the unspecified address reaches this machine too.
            Some(Host::Ipv4(address)) if address.is_loopback() || address.is_unspecified() => {
                Self::Loopback
            }
            Some(Host::Ipv6(address)) if address.is_loopback() || address.is_unspecified() => {
                Self::Loopback
            }
            Some(Host::Ipv4(address)) if address.is_link_local() => Self::LinkLocal,
            Some(Host::Ipv6(address))
                if address.is_unicast_link_local() || address.to_ipv4_mapped().is_some() =>
            {
                Self::LinkLocal
            }
            Some(Host::Domain("metadata.google.internal")) => Self::LinkLocal,
            Some(Host::Domain(name)) if name.ends_with(".local") => Self::Private,
            Some(Host::Ipv4(address)) if address.is_private() => Self::Private,
            _ => Self::Public,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_local_names_and_private_addresses_are_near() {
        let reach = |host| Reach::of(&Url::parse(&format!("http://{host}/")).unwrap());
        for host in ["localhost:5000", "localhost.", "[::1]:5000", "0.0.0.0", "[::]"] {
            assert_eq!(reach(host), Reach::Loopback, "{host}");
        }
        assert_eq!(
            ["10.1.2.3", "r.svc.cluster.local:80"].map(reach),
            [Reach::Private, Reach::Private]
        );
        assert_eq!(
            ["169.254.0.7", "[::ffff:169.254.0.7]"].map(reach),
            [Reach::LinkLocal, Reach::LinkLocal]
        );
        assert_eq!(["localhost.test", "127.0.0.1.test"].map(reach), [Reach::Public, Reach::Public]);
    }
}
