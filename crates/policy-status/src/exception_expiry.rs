//! Writes into each exception's status when it ends and whether it has, with an event once it has.

use std::time::Duration;

use jiff::Timestamp;
use kanon_api::Typed;
use kanon_api::exception_status::ExceptionStatus;
use kanon_api::meta::ObjectReference;
use kanon_client::ApiError;
use kanon_cluster::events::{Action, Event, Events, Reason, Source};
use kanon_cluster::policies::{Key, Stored, write_status};
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_cluster::ttl::end_of;
use kanon_engine::Compiled;

/// The time of day may jump, so no wait for an end is longer than this.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Runs for as long as this process leads the admission role.
pub async fn keep_exception_statuses(cluster: &Cluster, events: &Events) {
    let queue = Queue::new("exception-status").by_namespace(|key: &Key| key.name.namespace.clone());
    let follow = async {
        let mut snapshots = cluster.snapshots();
        loop {
            let (snapshot, now) = (snapshots.borrow_and_update().clone(), Timestamp::now());
            let mut wait = LONGEST_WAIT;
            for (key, stored) in &snapshot.stored {
                let Some((observed, desired)) = statuses(stored, now) else { continue };
                let left =
                    desired.expires_at.and_then(|end| end.duration_since(now).try_into().ok());
                wait = wait.min(left.unwrap_or(wait));
                if observed != desired {
                    queue.add(key.clone());
                }
            }
            drop(snapshot);
            let _ =
                tokio::time::timeout(wait.max(Duration::from_secs(1)), snapshots.changed()).await;
        }
    };
    tokio::join!(follow, queue.run(1, |key| reconcile(cluster, events, key)));
}

/// The status that an exception has, and the one that it should have.
fn statuses(stored: &Stored, now: Timestamp) -> Option<(ExceptionStatus, ExceptionStatus)> {
    let Ok(Compiled::Exception(exception)) = &stored.compiled else { return None };
    let (observed, end) =
        (ExceptionStatus::read(stored.document.at(&["status"])), end_of(exception, now));
    let desired = ExceptionStatus {
        expires_at: end.map(to_the_second),
        expired: end.map(|end| end <= now),
        observed_since: observed.observed_since.or(Some(to_the_second(now))),
        ..observed.clone()
    };
    Some((observed, desired))
}

pub(crate) fn to_the_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

async fn reconcile(cluster: &Cluster, events: &Events, key: Key) -> Result<(), ApiError> {
    let Some(stored) = cluster.snapshot().stored.get(&key).cloned() else { return Ok(()) };
    let statuses =
        statuses(&stored, Timestamp::now()).filter(|(observed, desired)| observed != desired);
    let Some((observed, desired)) = statuses else { return Ok(()) };
    let mut document = stored.document;
    document.set_at(&["status"], desired.encode());
    let is_written = write_status(&cluster.client, &document).await?.is_some();
    let has_ended = desired.expired == Some(true) && observed.expired != Some(true);
    if let Some(end) = desired.expires_at.filter(|_| is_written && has_ended) {
        let is_in_force = matches!(&stored.compiled, Ok(Compiled::Exception(it))
            if it.expires_at().is_none_or(|own| own > Timestamp::now()));
        let effect =
            if is_in_force { "applies until cleanup deletes it" } else { "no longer applies" };
        events.emit(Event {
            source: Source::Admission,
            reason: Reason::ExceptionExpired,
            action: Action::None,
            regarding: ObjectReference::of(&document),
            related: None,
            note: format!("the exception expired at {end}, and {effect}").into(),
        });
    }
    Ok(())
}
