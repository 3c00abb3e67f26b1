//! The one way out to the network. Every response has a size limit, and every call one policy for
//! retries.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{AUTHORIZATION, CONTENT_TYPE, LOCATION, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use kanon_api::trust::Failure;
use kanon_runtime::backoff;
use kanon_runtime::tls::Trust;
use kanon_value::Value;
use url::Url;

use crate::{OrRefuse, Result, deadline, parse_json};

pub(crate) const MAX_REDIRECTS: usize = 5;
const MAX_RETRIES: u32 = 2;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// For tokens, keys and other small answers.
pub(crate) const SMALL: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    Trusting(Trust),
    /// To a cloud's metadata server, which no proxy can reach for us.
    Metadata,
}

#[derive(Debug)]
pub enum SendError {
    /// There is no such host, nothing listens there, or it is not to be trusted.
    Unreachable(String),
    /// The connection broke, and another may not.
    Interrupted(String),
    Failed(Failure),
}

impl From<Failure> for SendError {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Unreachable(cause) | SendError::Interrupted(cause) => {
                Self::Unavailable(cause)
            }
            SendError::Failed(failure) => failure,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: http::HeaderMap,
    pub body: Bytes,
    /// The most bytes that the response's body may have.
    pub limit: usize,
    pub route: Route,
}

pub type Response = http::Response<Bytes>;

/// Sends one request, and follows no redirect.
pub trait Transport: Send + Sync {
    fn send(&self, request: Request) -> BoxFuture<'_, std::result::Result<Response, SendError>>;
}

impl Request {
    pub(crate) fn new(method: Method, url: &str) -> Result<Self> {
        let url = Url::parse(url).or_refuse(&format!("invalid URL {url:?}"))?;
        let (headers, body) = Default::default();
        Ok(Self { method, url, headers, body, limit: SMALL, route: Route::Trusting(Trust::System) })
    }

    pub fn get(url: &str) -> Result<Self> {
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

    /// Tries again after a broken connection or a passing fault, if the deadline leaves time for it.
    pub(crate) async fn send(
        &self,
        transport: &dyn Transport,
    ) -> std::result::Result<Response, SendError> {
        for failures in 1..=MAX_RETRIES {
            let answer = transport.send(self.clone()).await;
            let asked = match &answer {
                Err(SendError::Interrupted(_)) => None,
                Ok(response) if is_transient(response) => header(response, RETRY_AFTER)
                    .and_then(|seconds| seconds.parse().ok())
                    .map(Duration::from_secs),
                _ => return answer,
            };
            let pause = asked.unwrap_or_else(|| backoff::pause(failures, LONGEST_PAUSE));
            if pause > LONGEST_PAUSE || pause >= deadline::time_left() {
                return answer;
            }
            tokio::time::sleep(pause).await;
        }
        transport.send(self.clone()).await
    }

    /// The request that `response` redirects to. Credentials stay with their origin, and so does a
    /// body, which may hold one.
    pub(crate) fn redirected(
        &self,
        response: &Response,
        allowed: &(dyn Fn(&Url) -> bool + Sync),
    ) -> Result<Option<Self>> {
        let location = header(response, LOCATION).filter(|_| response.status().is_redirection());
        let Some(location) = location else { return Ok(None) };
        let refused = |place| {
            Err(Failure::Unavailable(format!("{}: redirected to {place}", self.describe())))
        };
        let Some(url) = self.url.join(location).ok().filter(allowed) else {
            return refused("an insecure address");
        };
        let mut next = Self { url, ..self.clone() };
        if next.url.origin() != self.url.origin() {
            if !next.body.is_empty() {
                return refused("another host");
            }
            next.headers.remove(AUTHORIZATION);
        }
        Ok(Some(next))
    }

    pub(crate) fn too_many_redirects(&self) -> Failure {
        Failure::Unavailable(format!("{}: too many redirects", self.describe()))
    }

    /// Follows redirects to wherever `allowed` agrees. Also returns the request that was answered.
    pub(crate) async fn follow(
        mut self,
        transport: &dyn Transport,
        allowed: &(dyn Fn(&Url) -> bool + Sync),
    ) -> Result<(Self, Response)> {
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(transport).await?;
            match self.redirected(&response, allowed)? {
                Some(next) => self = next,
                None => return Ok((self, response)),
            }
        }
        Err(self.too_many_redirects())
    }

    /// The body, or `None` if there is no such resource.
    pub(crate) async fn download(self, transport: &dyn Transport) -> Result<Option<Bytes>> {
        let (description, origin) = (self.describe(), self.url.origin());
        let (_, response) = self
            .follow(transport, &|url| url.scheme() == "https" || url.origin() == origin)
            .await?;
        match response.status() {
            status if status.is_success() => Ok(Some(response.into_body())),
            // Object stores answer 403 for a file that they do not have.
            StatusCode::NOT_FOUND | StatusCode::FORBIDDEN => Ok(None),
            _ => Err(failure_of(&response, &description)),
        }
    }

    /// Calls an API that answers in JSON.
    pub(crate) async fn json(self, transport: &dyn Transport) -> Result<Value> {
        json_of(&self.send(transport).await?, &self.describe())
    }
}

pub(crate) fn json_of(response: &Response, description: &str) -> Result<Value> {
    if !response.status().is_success() {
        return Err(failure_of(response, description));
    }
    parse_json(response.body(), "the answer")
        .map_err(|error| Failure::unavailable(error).context(description))
}

/// The content of a file or a URL, or `None` if there is none.
pub(crate) async fn read(
    transport: &dyn Transport,
    location: &str,
    limit: usize,
) -> Result<Option<Vec<u8>>> {
    use tokio::io::AsyncReadExt;
    if location.starts_with("https://") || location.starts_with("http://") {
        return Ok(Request::get(location)?.limit(limit).download(transport).await?.map(Into::into));
    }
    let file =
        match tokio::fs::File::open(location.strip_prefix("file://").unwrap_or(location)).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.or_refuse(location)?,
        };
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes).await.or_refuse(location)?;
    Ok(Some(bytes))
}

pub(crate) fn header(response: &Response, name: impl http::header::AsHeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// OAuth's `expires_in`, which Azure's metadata server gives as a string.
pub(crate) fn lifetime_of(token: &Value) -> Option<Duration> {
    let seconds = token.at(&["expires_in"]);
    let seconds = seconds.as_i64().or_else(|| seconds.as_str()?.parse().ok())?;
    u32::try_from(seconds).ok().filter(|it| *it > 0).map(|it| Duration::from_secs(it.into()))
}

/// Whether trying again could give another answer.
pub(crate) fn is_transient(response: &Response) -> bool {
    // Amazon's APIs report these with a 400.
    const AMAZON: [&str; 3] = ["Throttling", "RequestLimitExceeded", "IDPCommunicationError"];
    match response.status().as_u16() {
        400 => AMAZON.iter().any(|code| String::from_utf8_lossy(response.body()).contains(code)),
        501 => false,
        status => matches!(status, 408 | 429 | 499..),
    }
}

pub(crate) fn failure_of(response: &Response, description: &str) -> Failure {
    let cause = format!("{description}: {}", response.status());
    if response.status().is_client_error() && !is_transient(response) {
        Failure::Refused(cause)
    } else {
        Failure::Unavailable(cause)
    }
}
