//! The time by which the caller needs an answer, for the waits that should not use all of it.

use std::time::Duration;

use kanon_api::trust::Failure;
use tokio::time::Instant;

use crate::Result;

tokio::task_local! {
    static DEADLINE: Instant;
}

/// Gives up on `call` at `deadline`. No retry is waited for that would come later.
pub async fn within<T>(
    deadline: std::time::Instant,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout_at(deadline.into(), DEADLINE.scope(deadline.into(), call));
    answer.await.unwrap_or_else(|_| {
        Err(Failure::unavailable(
            "the registry, or a service that verification needs, did not answer in time",
        ))
    })
}

pub(crate) fn time_left() -> Duration {
    DEADLINE.try_with(|it| it.saturating_duration_since(Instant::now())).unwrap_or(Duration::MAX)
}

/// Waits for something that the caller can do without: for `longest`, or half of the time left.
pub(crate) async fn briefly<T>(longest: Duration, call: impl Future<Output = T>) -> Option<T> {
    tokio::time::timeout(longest.min(time_left() / 2), call).await.ok()
}
