//! Keeps an entry's data current.

use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use kanon_client::{ApiError, Collection, Unparsed, WatchEvent};
use kanon_engine::global_context::{Call, DataSource, read_response};
use kanon_runtime::backoff;
use kanon_value::Value;
use tokio::time::{Instant, timeout_at};

use super::entry::{Data, Entry, MemoryBudget, Objects, TooLarge};
use crate::failure::Failure;
use crate::state::Cluster;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// An entry that has no data is tried again this soon, whatever its interval.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const MOST_ATTEMPTS: u32 = 10;
/// How long the objects may still be read after their watch was cut, as by an API server's restart.
const LONGEST_INTERRUPTION: Duration = Duration::from_secs(30);

pub async fn run(cluster: Arc<Cluster>, entry: Arc<Entry>, budget: MemoryBudget) {
    match DataSource::of(&entry.spec) {
        Ok(DataSource::Resource { api_version, plural, namespace }) => loop {
            let collection = Collection::new(&api_version, &plural).in_namespace(&namespace);
            let events = cluster.client.watch_unparsed(collection.clone());
            if let Err(error) =
                follow(&entry, &budget, &collection, events, LONGEST_INTERRUPTION).await
            {
                fail(&entry, error.to_string());
            }
            tokio::time::sleep(RETRY_INTERVAL).await;
        },
        Ok(DataSource::Call(call)) => poll(&cluster, &entry, &budget, &call).await,
        Err(error) => fail(&entry, error.to_string()),
    }
}

fn fail(entry: &Entry, cause: String) {
    entry.set_health(Err(cause));
    entry.set(Data::Absent);
}

async fn follow(
    entry: &Entry,
    budget: &MemoryBudget,
    collection: &Collection,
    mut events: impl Stream<Item = WatchEvent<Unparsed>> + Unpin,
    grace: Duration,
) -> Result<(), TooLarge> {
    entry.set(Data::Objects(Objects::default()));
    // When the objects go stale, and why.
    let mut interruption: Option<(Instant, String)> = None;
    loop {
        if let Some((_, cause)) = interruption.take_if(|(end, _)| *end <= Instant::now()) {
            entry.set_health(Err(cause));
        }
        let event = match &interruption {
            Some((end, _)) => timeout_at(*end, events.next()).await,
            None => Ok(events.next().await),
        };
        let Ok(event) = event else { continue };
        match event {
            None => return Ok(()),
            Some(WatchEvent::ListStarted) => _ = entry.edit(Objects::start_list),
            Some(WatchEvent::Listed(object) | WatchEvent::Changed(object)) => {
                let parsed = object.parse().map_err(|error| error.to_string());
                let fits = entry.edit(|it| it.insert(object.name(), parsed, budget));
                fits.transpose()?;
            }
            Some(WatchEvent::Deleted(object)) => _ = entry.edit(|it| it.remove(&object.name())),
            Some(WatchEvent::ListEnded | WatchEvent::Resumed) => {
                entry.edit(Objects::end_list);
                entry.set_health(Ok(()));
                interruption = None;
            }
            Some(WatchEvent::Failed(error)) => {
                let cause = format!("failed to list {collection}: {error}");
                if entry.has_data() && Failure::from(error).is_transient {
                    interruption.get_or_insert((Instant::now() + grace, cause));
                } else {
                    entry.set_health(Err(cause));
                }
            }
        }
    }
}

async fn poll(cluster: &Cluster, entry: &Entry, budget: &MemoryBudget, source: &Call) {
    let Some(wanted) = &entry.spec.api_call else { return };
    let nanoseconds = kanon_value::duration::parse(&wanted.refresh_interval).unwrap_or_default();
    let interval =
        Duration::from_nanos(nanoseconds.try_into().unwrap_or_default()).max(SHORTEST_INTERVAL);
    let attempts = u32::try_from(wanted.retry_limit).unwrap_or(MOST_ATTEMPTS).min(MOST_ATTEMPTS);
    loop {
        let mut answer = call(cluster, source, budget.total()).await;
        for failures in 1..attempts {
            if answer.is_err() {
                tokio::time::sleep(backoff::pause(failures, SHORTEST_INTERVAL)).await;
                answer = call(cluster, source, budget.total()).await;
            }
        }
        match answer.and_then(|it| entry.set_answer(it, budget).map_err(|error| error.to_string()))
        {
            Ok(()) => entry.set_health(Ok(())),
            Err(cause) => fail(entry, cause),
        }
        tokio::time::sleep(if entry.has_data() { interval } else { interval.min(RETRY_INTERVAL) })
            .await;
    }
}

async fn call(cluster: &Cluster, call: &Call, max_weight: usize) -> Result<Value, String> {
    match call {
        Call::ApiServer { path, body } => {
            cluster.client.call_within(path, body.as_ref(), &max_weight).await.map_err(|error| {
                tracing::warn!(%error, path, "cannot load a GlobalContextEntry");
                let cause = match error {
                    // Kyverno's words, which users' tests compare. The log has the server's.
                    ApiError::Forbidden(_) => "permission denied: unknown".to_owned(),
                    other => other.to_string(),
                };
                let method = if body.is_some() { "POST" } else { "GET" };
                format!("failed to {method} resource with raw url: {path}: {cause}")
            })
        }
        Call::Service(request) => {
            let response = cluster.lookups.http().send_within(request, &max_weight).await;
            read_response(&response.map_err(|error| error.to_string())?)
                .map_err(|error| error.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::stream;
    use kanon_engine::Settings;

    use super::*;

    #[tokio::test]
    async fn a_watch_that_is_refused_or_stays_cut_fails_the_lookups() {
        let cut = || WatchEvent::Failed(ApiError::Timeout);
        let refused = WatchEvent::Failed(ApiError::Forbidden("no".into()));
        for (later, grace, is_readable) in [
            (vec![cut()], LONGEST_INTERRUPTION, true),
            (vec![cut()], Duration::ZERO, false),
            (vec![cut(), WatchEvent::Resumed], Duration::ZERO, true),
            (vec![refused], LONGEST_INTERRUPTION, false),
        ] {
            let (entry, pods) = (Entry::new(Value::Null), Collection::default());
            let events = stream::iter([WatchEvent::ListEnded].into_iter().chain(later));
            follow(&entry, &MemoryBudget::new(1), &pods, events, grace).await.unwrap();
            assert_eq!(entry.get("", &Settings::default()).is_ok(), is_readable);
            assert_eq!(entry.has_data(), is_readable);
        }
    }
}
