//! Shows an entry's health in its status and in events.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::Typed;
use kanon_api::global_context::GlobalContextEntryStatus;
use kanon_api::meta::{Condition, ObjectReference};
use kanon_client::ApiError;
use kanon_runtime::backoff;
use kanon_telemetry::shortened;
use kanon_value::Value;

use super::entry::Entry;
use crate::events::{Action, Event, Events, Reason, Source};
use crate::state::Cluster;

const MAX_MESSAGE: usize = 1024;
/// However often the data is refreshed, the status is written no more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub async fn run(cluster: Arc<Cluster>, events: Events, entry: Arc<Entry>) {
    let (mut changes, mut failures) = (entry.health(), 0u32);
    entry.loaded().await;
    loop {
        let Some(health) = changes.borrow_and_update().clone() else { return };
        if let Err(cause) = &health {
            events.emit(Event {
                source: Source::GlobalContext,
                reason: Reason::PolicyError,
                action: Action::Retrying,
                regarding: ObjectReference::of(&entry.document),
                related: None,
                note: cause.into(),
            });
        }
        if let Err(error) = write(&cluster, &entry, &health).await {
            tracing::debug!(%error, "cannot write the status of a GlobalContextEntry");
            failures = failures.saturating_add(1);
            tokio::time::sleep(backoff::pause(failures, LONGEST_PAUSE)).await;
            continue;
        }
        failures = 0;
        tokio::time::sleep(SHORTEST_PAUSE).await;
        if changes.changed().await.is_err() {
            return;
        }
    }
}

async fn write(
    cluster: &Cluster,
    entry: &Entry,
    health: &Result<Timestamp, String>,
) -> Result<(), ApiError> {
    let mut document = cluster
        .client
        .get(&super::collection(), entry.document.str_at(&["metadata", "name"]))
        .await?;
    let status = status(document.at(&["status"]), health, Timestamp::now());
    if status != *document.at(&["status"]) {
        document.set_at(&["status"], status);
        cluster.client.replace(&super::collection().subresource("status"), &document).await?;
    }
    Ok(())
}

fn status(before: &Value, health: &Result<Timestamp, String>, now: Timestamp) -> Value {
    let mut status = GlobalContextEntryStatus::read(before);
    status.last_refresh_time = health.as_ref().ok().copied().or(status.last_refresh_time);
    let state = match health {
        Ok(_) => Ok("Ready".into()),
        Err(cause) => Err(shortened(cause.into(), MAX_MESSAGE)),
    };
    status.conditions = vec![Condition::new("Ready", state, &status.conditions, now)];
    status.encode()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_the_time_of_the_last_refresh() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let ready = status(&Value::Null, &Ok(time(1)), time(2));
        assert_eq!(status(&ready, &Ok(time(1)), time(9)), ready);
        let failed = status(&ready, &Err("down".into()), time(9));
        assert_eq!(failed.str_at(&["lastRefreshTime"]), "1970-01-01T00:00:01Z");
        let condition = &failed.list_at(&["conditions"])[0];
        assert_eq!(
            [condition.str_at(&["status"]), condition.str_at(&["message"])],
            ["False", "down"]
        );
    }
}
