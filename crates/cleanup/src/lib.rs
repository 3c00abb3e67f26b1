//! Deletes objects: on a policy's schedule, and when their TTL label says so.
//!
//! [`schedule`], [`scope`], [`safeguards`] and [`ttl`] decide, without I/O. The controllers
//! [`scheduled`] and [`expiry`] act on that, and every deletion goes through [`deletion`].

mod deletion;
mod expiry;
mod run;
mod safeguards;
mod schedule;
mod scheduled;
mod scope;
mod ttl;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_cluster::events::Events;
use kanon_cluster::state::Cluster;

/// One namespace gets at most half of them.
const WORKERS: usize = 4;
/// Timers do not follow the wall clock, which may be set or the machine suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// Runs for as long as this process leads the cleanup role. It looks for new kinds that may carry
/// the TTL label after each `ttl_interval`.
pub async fn run(cluster: Arc<Cluster>, events: Events, ttl_interval: Duration) {
    tokio::join!(scheduled::run(&cluster, &events), expiry::run(&cluster, ttl_interval));
}

/// How long to sleep before looking at `time` again; `None` if it has come.
fn sleep_before(time: Timestamp, now: Timestamp) -> Option<Duration> {
    let left = Duration::try_from(now.duration_until(time)).ok()?;
    Some(left.min(LONGEST_SLEEP))
}
