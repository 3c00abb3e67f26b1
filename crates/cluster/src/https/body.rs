//! Reads reviews within one budget of memory.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout};

use crate::admission::LARGE_BODY_BYTES;

/// An update holds two objects, and the API server takes up to 3 MiB for each, also as protobuf.
const MAX_BYTES: usize = 16 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
/// Ordinary reviews do not draw on it, so large ones cannot keep them out.
const BUDGET_BYTES: usize = 64 << 20;
/// A body that has been arriving for longer gives up its part of the budget when another needs it.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is larger than {MAX_BYTES} bytes")]
    TooLarge,
    #[error("the body did not arrive in time")]
    Late,
    #[error("the body arrived too slowly while others waited")]
    Overtaken,
    #[error("too many large reviews are in progress")]
    Busy,
    #[error("cannot read the body: {0}")]
    Broken(#[from] hyper::Error),
}

impl BodyError {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Late | Self::Overtaken => StatusCode::REQUEST_TIMEOUT,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Broken(_) => StatusCode::BAD_REQUEST,
        }
    }
}

struct Charged {
    bytes: Vec<u8>,
    permits: Vec<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct Bodies {
    /// In steps of `LARGE_BODY_BYTES`.
    budget: Arc<Semaphore>,
    shortage: Notify,
}

impl Bodies {
    pub fn new() -> Self {
        let budget = Semaphore::new(BUDGET_BYTES / LARGE_BODY_BYTES).into();
        Self { budget, shortage: Notify::new() }
    }

    /// The bytes hold their part of the budget until they are dropped.
    pub async fn read(&self, body: Incoming) -> Result<Bytes, BodyError> {
        let body = timeout(TIMEOUT, self.collect(body)).await.map_err(|_| BodyError::Late)??;
        Ok(if body.permits.is_empty() { body.bytes.into() } else { Bytes::from_owner(body) })
    }

    /// Memory is taken as bytes arrive, not as they are announced.
    async fn collect(&self, mut body: Incoming) -> Result<Charged, BodyError> {
        let announced = usize::try_from(body.size_hint().lower()).ok();
        let announced = announced.filter(|it| *it <= MAX_BYTES).ok_or(BodyError::TooLarge)?;
        let bytes = Vec::with_capacity(announced.min(LARGE_BODY_BYTES));
        let (mut read, mut large_since) = (Charged { bytes, permits: Vec::new() }, None);
        loop {
            let frame = tokio::select! {
                biased;
                frame = body.frame() => frame,
                () = self.overtaken(large_since) => return Err(BodyError::Overtaken),
            };
            let Some(frame) = frame else { return Ok(read) };
            let data = frame?.into_data().unwrap_or_default();
            let length = read.bytes.len() + data.len();
            if length > MAX_BYTES {
                return Err(BodyError::TooLarge);
            }
            while length > LARGE_BODY_BYTES * (read.permits.len() + 1) {
                large_since.get_or_insert_with(Instant::now);
                read.permits.push(self.draw().await.ok_or(BodyError::Busy)?);
            }
            read.bytes.extend_from_slice(&data);
        }
    }

    async fn overtaken(&self, large_since: Option<Instant>) {
        match large_since {
            Some(since) => sleep_until(since + GRACE).await,
            None => std::future::pending().await,
        }
        self.shortage.notified().await;
    }

    async fn draw(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.budget.clone().try_acquire_owned() {
            return Some(permit);
        }
        self.shortage.notify_waiters();
        timeout(GRACE / 10, self.budget.clone().acquire_owned()).await.ok()?.ok()
    }
}
