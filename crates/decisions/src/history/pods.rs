//! The decisions in the logs of the admission controller's Pods.

use jiff::{SignedDuration, Timestamp};
use kanon_client::{ApiError, Client, Collection};
use kanon_value::{Str, Value, json};

use super::Archive;
use crate::store::LOG_PREFIX;
use crate::{DecisionFlags, FormatError, Gap, GapCause};

/// Replicas that are installed together do not start in the same second.
const START_TOLERANCE: SignedDuration = SignedDuration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum PodLogsError {
    #[error("cannot list the Pods in {0}: {1}")]
    List(Str, ApiError),
    #[error("no admission controller runs in the namespace {0}")]
    NoPods(Str),
    #[error("cannot read the log of {0}: {1}")]
    Log(Str, ApiError),
    #[error("{0} logs no decisions: it is not kanon, or has --decisionLog=false")]
    NotLogging(Str),
    #[error("cannot read a decision in the log of {0}: {1}")]
    Line(Str, FormatError),
}

#[derive(Default)]
pub struct PodLogs {
    pub archive: Archive,
    /// What kept a part of them from being read.
    pub problems: Vec<PodLogsError>,
}

impl PodLogs {
    /// Reads the log of each Pod with `label` from `since`, or else as far back as the kubelet has it. It is an error only
    /// if none can be read.
    pub async fn read(
        client: &Client,
        namespace: &str,
        label: &str,
        since: Option<Timestamp>,
    ) -> Result<Self, PodLogsError> {
        let pods = Collection::new("v1", "pods").in_namespace(namespace).labelled(label);
        let pods =
            client.list(&pods).await.map_err(|it| PodLogsError::List(namespace.into(), it))?;
        let (mut logs, mut starts, now) = (Self::default(), Vec::new(), crate::now());
        for pod in pods.iter().filter(|pod| pod.str_at(&["status", "phase"]) != "Pending") {
            let name = Str::from(pod.str_at(&["metadata", "name"]));
            let read = logs.read_pod(client, pod, &name, since).await;
            starts.push((name, read.map_err(|error| logs.problems.push(error)).ok()));
        }
        let readable = starts.iter().filter_map(|(_, start)| *start);
        let Some(from) = readable.map(|start| start.unwrap_or(now)).min() else {
            return Err(logs.problems.pop().unwrap_or(PodLogsError::NoPods(namespace.into())));
        };
        logs.archive.note_seen(from, now.max(from));
        for (replica, start) in starts {
            let gap = match start {
                None => Gap::new(GapCause::NoLog, from, now),
                Some(start) => Gap::new(GapCause::BeforeLog, from, start.unwrap_or(now)),
            };
            if gap.cause == GapCause::NoLog || gap.to.duration_since(from) > START_TOLERANCE {
                logs.archive.add_gap(Gap { replica, ..gap });
            }
        }
        Ok(logs)
    }

    /// Gives the time of the first line.
    async fn read_pod(
        &mut self,
        client: &Client,
        pod: &Value,
        name: &Str,
        since: Option<Timestamp>,
    ) -> Result<Option<Timestamp>, PodLogsError> {
        let is_kanon = |it: &&Value| it.list_at(&["args"]).first() == Some(&"serve".into());
        let container = pod.list_at(&["spec", "containers"]).iter().find(is_kanon);
        let container =
            container.filter(|it| DecisionFlags::of_container(it).is_none_or(|it| it.decision_log));
        let container =
            container.ok_or_else(|| PodLogsError::NotLogging(name.clone()))?.str_at(&["name"]);
        let namespace = pod.str_at(&["metadata", "namespace"]);
        let since = since.map(|since| format!("&sinceTime={since:.0}")).unwrap_or_default();
        let path = format!(
            "/api/v1/namespaces/{namespace}/pods/{name}/log?container={container}&timestamps=true{since}"
        );
        let mut first = None;
        let mut add = |line: &[u8]| {
            let line = String::from_utf8_lossy(line);
            let (time, line) = line.split_once(' ').unwrap_or_default();
            first = first.or_else(|| time.parse().ok());
            if line.starts_with(LOG_PREFIX) {
                let parsed = json::parse(line.as_bytes()).map_err(FormatError::invalid);
                let added = parsed.and_then(|value| self.archive.add(&value));
                self.problems
                    .extend(added.err().map(|cause| PodLogsError::Line(name.clone(), cause)));
            }
        };
        let statuses = pod.list_at(&["status", "containerStatuses"]).iter();
        if statuses.filter_map(|it| it.at(&["restartCount"]).as_i64()).any(|count| count > 0) {
            // If the kubelet no longer has it, the period starts later.
            let _ = client.each_line(&format!("{path}&previous=true"), &mut add).await;
        }
        client
            .each_line(&path, add)
            .await
            .map_err(|error| PodLogsError::Log(name.clone(), error))?;
        Ok(first)
    }
}
