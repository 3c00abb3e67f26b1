//! An allocator gives memory back only while it is in use, so a quiet process would keep its last peak.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_secs(5);

/// Returns the calling thread's free memory to the system.
pub type Release = fn();

/// For a worker that has nothing to do.
pub fn release_if_due(release: Release) {
    thread_local!(static LAST: Cell<Instant> = Cell::new(Instant::now()));
    if LAST.get().elapsed() >= PERIOD {
        release();
        LAST.set(Instant::now());
    }
}

pub async fn keep_releasing(release: Release) -> Infallible {
    loop {
        tokio::time::sleep(PERIOD).await;
        release();
    }
}
