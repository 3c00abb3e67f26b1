//! One HTTP request: a probe or a review.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use kanon_certificates::CertificateManager;
use kanon_cluster::settings::{ClusterSettings, Role};
use tracing::Instrument;

use super::ClientAuthentication;
use super::body::Bodies;
use super::listener::Caller;
use super::paths::{RegisteredPaths, without_secret};
use crate::route::Route;
use crate::{Failure, Service};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

type Refusal = (StatusCode, String);

pub struct Handler {
    admission: bool,
    cleanup: bool,
    is_shadow: bool,
    default_timeout: Duration,
    certificates: Arc<CertificateManager>,
    paths: Arc<RegisteredPaths>,
    pub(super) authentication: Option<ClientAuthentication>,
    service: OnceLock<Arc<Service>>,
    draining: AtomicBool,
    bodies: Bodies,
}

impl Handler {
    /// It refuses reviews, and is not ready, until [`Self::open`].
    pub fn new(
        settings: &ClusterSettings,
        default_timeout: Duration,
        certificates: Arc<CertificateManager>,
        paths: Arc<RegisteredPaths>,
        authentication: Option<ClientAuthentication>,
    ) -> Self {
        Self {
            admission: settings.has(Role::Admission),
            cleanup: settings.has(Role::Cleanup),
            is_shadow: settings.is_shadow,
            default_timeout,
            certificates,
            paths,
            authentication,
            service: OnceLock::new(),
            draining: AtomicBool::new(false),
            bodies: Bodies::new(settings.memory.bodies),
        }
    }

    pub fn open(&self, service: Arc<Service>) {
        self.service.get_or_init(|| service);
    }

    /// Goes on answering, but reports not ready and ends each connection after its next answer.
    pub fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    pub(super) async fn respond(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
    ) -> Response<Full<Bytes>> {
        let outcome = match request.uri().path() {
            "/health/liveness" => Ok(Vec::new()),
            "/health/readiness" => self.readiness(),
            _ => self.review(request, caller).await,
        };
        let (status, content_type, body) = match outcome {
            Ok(body) => (StatusCode::OK, "application/json", body),
            Err((status, cause)) => {
                (status, "text/plain; charset=utf-8", (cause + "\n").into_bytes())
            }
        };
        let mut response = Response::new(Full::new(body.into()));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        if self.draining.load(Ordering::Relaxed) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    fn service(&self) -> Result<&Arc<Service>, Refusal> {
        self.service.get().ok_or_else(|| {
            (StatusCode::SERVICE_UNAVAILABLE, "the policies are not loaded yet".into())
        })
    }

    fn readiness(&self) -> Result<Vec<u8>, Refusal> {
        let cause = match self.service().map(|_| self.draining.load(Ordering::Relaxed))? {
            true => "shutting down",
            false if !self.certificates.has_valid_certificate() => "the certificate has expired",
            false => return Ok(Vec::new()),
        };
        Err((StatusCode::SERVICE_UNAVAILABLE, cause.into()))
    }

    /// What is said to a stranger depends on nothing that it has not sent itself.
    async fn route(&self, path: &str, caller: &Caller) -> Result<Route, Refusal> {
        if !caller.is_admitted() {
            return Err((StatusCode::UNAUTHORIZED, "a review needs a client certificate".into()));
        }
        let unknown = || (StatusCode::NOT_FOUND, "no webhook has this path".to_owned());
        let route = match self.is_shadow {
            true => Route::of_shadow(without_secret(path)),
            false => Route::parse(without_secret(path), self.admission, self.cleanup),
        };
        let route = route.ok_or_else(unknown)?;
        match self.paths.contains(path).await {
            Ok(true) => Ok(route),
            Ok(false) => Err(unknown()),
            Err(error) => {
                tracing::warn!(%error, "cannot list the webhook configurations");
                Err((StatusCode::SERVICE_UNAVAILABLE, "the webhooks' paths are not known".into()))
            }
        }
    }

    async fn review(
        &self,
        request: Request<Incoming>,
        caller: &Caller,
    ) -> Result<Vec<u8>, Refusal> {
        let (head, body) = request.into_parts();
        let deadline = Instant::now() + evaluation_timeout(head.uri.query(), self.default_timeout);
        let route = self.route(head.uri.path(), caller).await?;
        caller.note_review();
        if head.method != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a review must be sent with POST".into()));
        }
        if !head
            .headers
            .get(CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/json"))
        {
            return Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "the Content-Type must be application/json".into(),
            ));
        }
        let service = self.service()?;
        let body = self.bodies.read(body, deadline.into()).await;
        let body = body.map_err(|error| (error.status(), error.to_string()))?;
        caller.await_answer();
        let (label, began) = (route.label(), Instant::now());
        let span = kanon_telemetry::request_span(
            label,
            head.headers.get("traceparent").and_then(|it| it.to_str().ok()),
        );
        let answer = service.answer(route, body, deadline).instrument(span).await;
        kanon_telemetry::metrics::http_request("POST", label, began.elapsed());
        answer.map_err(|failure| {
            let status = match failure {
                Failure::Malformed(_) => StatusCode::BAD_REQUEST,
                Failure::TooHeavy(_) => StatusCode::PAYLOAD_TOO_LARGE,
                Failure::Overloaded(_) | Failure::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            tracing::warn!(path = label, error = %failure, "cannot answer a review");
            (status, failure.to_string())
        })
    }
}

/// How long a review may take, so that the answer arrives while the API server still waits. It says
/// how long that is in the query, rounded up to a second.
fn evaluation_timeout(query: Option<&str>, default_timeout: Duration) -> Duration {
    let given = query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| pair.strip_prefix("timeout="));
    let given = given.and_then(|text| u64::try_from(kanon_value::duration::parse(text).ok()?).ok());
    let timeout = given.map_or(default_timeout, Duration::from_nanos).min(LONGEST_TIMEOUT);
    timeout - (timeout / 5).min(Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookups_end_before_the_api_server_gives_up() {
        let millis = |query| evaluation_timeout(query, Duration::from_secs(10)).as_millis();
        assert_eq!([millis(Some("timeout=1s")), millis(Some("a=b&timeout=20s"))], [800, 19_000]);
        assert_eq!(
            [millis(None), millis(Some("timeout=-1s")), millis(Some("timeout=1h"))],
            [9000, 9000, 29_000]
        );
    }
}
