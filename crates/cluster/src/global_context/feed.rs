//! Keeps an entry's data current.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kanon_api::classic::{ApiCall, Method};
use kanon_api::global_context::{ExternalApiCall, KubernetesResource};
use kanon_engine::{GroupVersionKind, HttpRequest};
use kanon_value::{Map, Value};

use super::entry::{Data, Entry, MAX_BYTES, Objects};
use crate::api::{ApiError, Collection, WatchEvent};
use crate::backoff;
use crate::state::Cluster;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
/// An entry that has no data is tried again this soon, whatever its interval.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const MOST_ATTEMPTS: u32 = 10;

pub async fn run(cluster: Arc<Cluster>, entry: Arc<Entry>) {
    match (&entry.spec.kubernetes_resource, &entry.spec.api_call) {
        (Some(resource), _) => loop {
            watch(&cluster, &entry, resource).await;
            entry.set(too_large());
            tokio::time::sleep(RETRY_INTERVAL).await;
        },
        (None, Some(call)) => poll(&cluster, &entry, call).await,
        (None, None) => {
            entry.set(Data::Failed("it has neither kubernetesResource nor apiCall".into()))
        }
    }
}

fn too_large() -> Data {
    Data::Failed(format!("the data is larger than {} MiB", MAX_BYTES >> 20))
}

/// Returns when the objects no longer fit.
async fn watch(cluster: &Cluster, entry: &Entry, wanted: &KubernetesResource) {
    let (group, version) = (wanted.group.clone(), wanted.version.clone());
    let api_version =
        GroupVersionKind { group, version, ..GroupVersionKind::default() }.api_version();
    let collection =
        Collection::new(&api_version, &wanted.resource).in_namespace(&wanted.namespace);
    let (mut events, mut listed) = (cluster.client.watch(collection.clone()), Objects::default());
    while let Some(event) = events.next().await {
        let mut fits = true;
        match event {
            WatchEvent::ListStarted => listed = Objects::default(),
            WatchEvent::Listed(object) => fits = listed.insert(object),
            WatchEvent::ListEnded => entry.set(Data::Objects(std::mem::take(&mut listed))),
            WatchEvent::Changed(object) => fits = entry.edit(|it| it.insert(object)) != Some(false),
            WatchEvent::Deleted(object) => _ = entry.edit(|it| it.remove(&object)),
            // The last whole list is the best that there is until the watch is back.
            WatchEvent::Failed(error) if entry.has_data() && !error.is_not_served() => {}
            WatchEvent::Resumed => {}
            WatchEvent::Failed(error) => {
                entry.set(Data::Failed(format!("failed to list {collection}: {error}")))
            }
        }
        if !fits {
            return;
        }
    }
}

async fn poll(cluster: &Cluster, entry: &Entry, wanted: &ExternalApiCall) {
    let nanoseconds = kanon_value::duration::parse(&wanted.refresh_interval).unwrap_or_default();
    let interval =
        Duration::from_nanos(nanoseconds.try_into().unwrap_or_default()).max(SHORTEST_INTERVAL);
    let attempts = u32::try_from(wanted.retry_limit).unwrap_or(MOST_ATTEMPTS).min(MOST_ATTEMPTS);
    loop {
        let mut answer = call(cluster, &wanted.call).await;
        for failures in 1..attempts {
            if answer.is_err() {
                tokio::time::sleep(backoff::pause(failures, SHORTEST_INTERVAL)).await;
                answer = call(cluster, &wanted.call).await;
            }
        }
        entry.set(match answer {
            Ok(answer) if answer.to_string().len() > MAX_BYTES => too_large(),
            Ok(answer) => Data::Answer(answer),
            Err(cause) => Data::Failed(cause),
        });
        tokio::time::sleep(if entry.has_data() { interval } else { interval.min(RETRY_INTERVAL) })
            .await;
    }
}

async fn call(cluster: &Cluster, call: &ApiCall) -> Result<Value, String> {
    let data: Map = call.data.iter().map(|item| (item.key.clone(), item.value.clone())).collect();
    let body = (call.method == Method::Post).then(|| Value::from(data));
    let Some(service) = call.service.as_ref().filter(|_| call.url_path.is_empty()) else {
        let path = format!("/{}", call.url_path.trim_start_matches('/'));
        return cluster.client.call(&path, body.as_ref()).await.map_err(|error| {
            tracing::warn!(%error, path, "cannot load a GlobalContextEntry");
            let cause = match error {
                // Kyverno's words, which users' tests compare. The log has the server's.
                ApiError::Forbidden(_) => "permission denied: unknown".to_owned(),
                other => other.to_string(),
            };
            format!("failed to {} resource with raw url: {}: {cause}", call.method, call.url_path)
        });
    };
    let request = HttpRequest {
        method: if body.is_some() { kanon_engine::Method::Post } else { kanon_engine::Method::Get },
        url: service.url.to_string(),
        headers: service.headers.iter().map(|it| (it.key.clone(), it.value.clone())).collect(),
        body,
        ca_bundle: Some(service.ca_bundle.clone()).filter(|bundle| !bundle.is_empty()),
    };
    let response =
        cluster.lookups.http().send(&request).await.map_err(|error| error.to_string())?;
    if !(200..300).contains(&response.status) {
        return Err(format!("HTTP {}", response.status));
    }
    kanon_value::json::parse(&response.body)
        .map_err(|error| format!("the response is not JSON: {error}"))
}
