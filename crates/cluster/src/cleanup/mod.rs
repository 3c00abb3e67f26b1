//! Deletes objects: on a policy's schedule, and when their TTL label says so.

mod expiry;
mod judge;
mod scheduled;
mod ttl;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::meta::DeletionPropagation;
pub use ttl::{TTL_LABEL, Ttl};

use crate::api::Propagation;
use crate::events::Events;
use crate::state::Cluster;

/// One namespace gets at most half of them.
const WORKERS: usize = 4;
/// Timers do not follow the wall clock, which may be set or the machine suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// Runs for as long as this process leads the cleanup role.
pub async fn run(cluster: Arc<Cluster>, events: Events) {
    tokio::join!(scheduled::run(&cluster, &events), expiry::run(&cluster));
}

/// How long to sleep before looking at `time` again; `None` if it has come.
fn sleep_before(time: Timestamp) -> Option<Duration> {
    let left = Duration::try_from(Timestamp::now().duration_until(time)).ok()?;
    Some(left.min(LONGEST_SLEEP))
}

impl From<DeletionPropagation> for Propagation {
    fn from(propagation: DeletionPropagation) -> Self {
        match propagation {
            DeletionPropagation::Background => Self::Background,
            DeletionPropagation::Foreground => Self::Foreground,
            DeletionPropagation::Orphan => Self::Orphan,
        }
    }
}
