//! One HTTP request: a probe or a review.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use tokio::sync::{Semaphore, SemaphorePermit};

use tracing::Instrument;

use crate::admission::route::Route;
use crate::admission::{Failure, Service};
use crate::certificates::Keeper;
use crate::serve::{Args, Role};
use crate::telemetry;

/// An update holds two objects, and the API server takes up to 3 MiB for each, also as protobuf.
const MAX_BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Ordinary reviews do not draw on the budget, so large ones cannot keep them out.
const FREE_BODY_BYTES: usize = 64 << 10;
const BODY_BUDGET_BYTES: usize = 64 << 20;
const LONGEST_PATIENCE: Duration = Duration::from_secs(30);

type Refusal = (StatusCode, String);

pub struct Handler {
    admission: bool,
    cleanup: bool,
    default_timeout: Duration,
    keeper: Arc<Keeper>,
    service: OnceLock<Arc<Service>>,
    draining: AtomicBool,
    body_budget: Semaphore,
}

impl Handler {
    /// It refuses reviews, and is not ready, until [`Self::open`].
    pub fn new(args: &Args, keeper: Arc<Keeper>) -> Self {
        Self {
            admission: args.has(Role::Admission),
            cleanup: args.has(Role::Cleanup),
            default_timeout: Duration::from_secs(args.webhook_timeout.unsigned_abs().into()),
            keeper,
            service: OnceLock::new(),
            draining: AtomicBool::new(false),
            body_budget: Semaphore::new(BODY_BUDGET_BYTES),
        }
    }

    pub fn open(&self, service: Arc<Service>) {
        self.service.get_or_init(|| service);
    }

    /// Goes on answering, but reports not ready and ends each connection after its next answer.
    pub fn drain(&self) {
        self.draining.store(true, Ordering::Relaxed);
    }

    pub(super) async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let outcome = match request.uri().path() {
            "/health/liveness" => Ok(Vec::new()),
            "/health/readiness" => self.readiness(),
            _ => self.review(request).await,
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
            false if !self.keeper.has_valid_certificate() => "the certificate has expired",
            false => return Ok(Vec::new()),
        };
        Err((StatusCode::SERVICE_UNAVAILABLE, cause.into()))
    }

    async fn review(&self, request: Request<Incoming>) -> Result<Vec<u8>, Refusal> {
        let (head, body) = request.into_parts();
        let route = Route::parse(head.uri.path(), self.admission, self.cleanup);
        let route =
            route.ok_or_else(|| (StatusCode::NOT_FOUND, "no webhook has this path".to_owned()))?;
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
        let late = |_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time".to_owned());
        let (body, _budget) =
            tokio::time::timeout(BODY_TIMEOUT, self.read(body)).await.map_err(late)??;
        let (label, began) = (route.label(), Instant::now());
        let span = telemetry::request_span(
            label,
            head.headers.get("traceparent").and_then(|it| it.to_str().ok()),
        );
        let answer = service
            .answer(route, &body, patience(head.uri.query(), self.default_timeout))
            .instrument(span)
            .await;
        telemetry::metrics::http_request("POST", label, began.elapsed());
        answer.map_err(|failure| {
            let status = match failure {
                Failure::Malformed(_) => StatusCode::BAD_REQUEST,
                Failure::Overloaded | Failure::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            };
            tracing::warn!(path = label, error = %failure, "cannot answer a review");
            (status, failure.to_string())
        })
    }

    /// Memory is taken as bytes arrive, not as they are announced.
    async fn read(
        &self,
        mut body: Incoming,
    ) -> Result<(Vec<u8>, Vec<SemaphorePermit<'_>>), Refusal> {
        let too_large = || {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is larger than {MAX_BODY_BYTES} bytes"),
            )
        };
        let announced = usize::try_from(body.size_hint().lower())
            .ok()
            .filter(|length| *length <= MAX_BODY_BYTES);
        let (mut bytes, mut budget) =
            (Vec::with_capacity(announced.ok_or_else(too_large)?.min(FREE_BODY_BYTES)), Vec::new());
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| {
                (StatusCode::BAD_REQUEST, format!("cannot read the body: {error}"))
            })?;
            let data = frame.into_data().unwrap_or_default();
            let length = bytes.len() + data.len();
            if length > MAX_BODY_BYTES {
                return Err(too_large());
            }
            while length > FREE_BODY_BYTES * (budget.len() + 1) {
                let busy = |_| {
                    (
                        StatusCode::SERVICE_UNAVAILABLE,
                        "too many large reviews are in progress".to_owned(),
                    )
                };
                budget
                    .push(self.body_budget.try_acquire_many(FREE_BODY_BYTES as u32).map_err(busy)?);
            }
            bytes.extend_from_slice(&data);
        }
        Ok((bytes, budget))
    }
}

/// How long lookups may take, so that the answer arrives while the API server still waits. It says
/// how long that is in the query, rounded up to a second.
fn patience(query: Option<&str>, default_timeout: Duration) -> Duration {
    let given = query
        .into_iter()
        .flat_map(|query| query.split('&'))
        .find_map(|pair| pair.strip_prefix("timeout="));
    let given = given.and_then(|text| u64::try_from(kanon_value::duration::parse(text).ok()?).ok());
    let timeout = given.map_or(default_timeout, Duration::from_nanos).min(LONGEST_PATIENCE);
    timeout - (timeout / 5).min(Duration::from_secs(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lookups_end_before_the_api_server_gives_up() {
        let millis = |query| patience(query, Duration::from_secs(10)).as_millis();
        assert_eq!([millis(Some("timeout=1s")), millis(Some("a=b&timeout=20s"))], [800, 19_000]);
        assert_eq!(
            [millis(None), millis(Some("timeout=-1s")), millis(Some("timeout=1h"))],
            [9000, 9000, 29_000]
        );
    }
}
