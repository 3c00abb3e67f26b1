use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http::Method;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use kanon_value::Value;
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout};

use super::client::{Call, JSON, MAX_ANSWER_BYTES, parse, trimmed};
use super::{ApiError, Client, Collection, Pager};
use crate::{backoff, with_causes};

const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// The server ends each watch within this, so a longer silence is a dead connection.
const LONGEST_WATCH_SECONDS: u64 = 120;
const SILENCE: Duration = Duration::from_secs(LONGEST_WATCH_SECONDS + 10);

#[derive(Clone, Debug)]
pub enum WatchEvent {
    /// A list begins, and replaces any that had not ended. One follows every expired watch.
    ListStarted,
    Listed(Value),
    /// The objects since `ListStarted` are all that exist: any other was deleted.
    ListEnded,
    /// Created or updated.
    Changed(Value),
    Deleted(Value),
    /// It was logged, and the watch tries again. `NotFound` means that the resource is not served.
    Failed(ApiError),
}

enum State {
    Unlisted,
    Listing(Box<Pager>),
    Disconnected { version: String },
    Watching { version: String, lines: Lines, since: Instant },
}

struct Watcher {
    client: Client,
    collection: Collection,
    failures: u32,
    must_pause: bool,
}

impl Client {
    /// Lists, then watches, for ever. It reads no faster than it is polled.
    pub fn watch(&self, collection: Collection) -> BoxStream<'static, WatchEvent> {
        let watcher = Watcher { client: self.clone(), collection, failures: 0, must_pause: false };
        let events =
            stream::unfold((watcher, State::Unlisted), |(mut watcher, mut state)| async move {
                loop {
                    let event;
                    (state, event) = watcher.step(state).await;
                    if let Some(event) = event {
                        return Some((event, (watcher, state)));
                    }
                }
            });
        events.boxed()
    }
}

type Step = (State, Option<WatchEvent>);

impl Watcher {
    async fn step(&mut self, state: State) -> Step {
        if std::mem::take(&mut self.must_pause) {
            sleep(backoff::pause(self.failures, LONGEST_PAUSE)).await;
        }
        match state {
            State::Unlisted => (
                State::Listing(Box::new(self.client.pager(self.collection.clone()))),
                Some(WatchEvent::ListStarted),
            ),
            State::Listing(mut pager) => match pager.next_json().await {
                Ok(Some(json)) => {
                    let object = self.readable(pager.object(&json));
                    (State::Listing(pager), object.map(WatchEvent::Listed))
                }
                Ok(None) => (
                    State::Disconnected { version: pager.resource_version().to_owned() },
                    Some(WatchEvent::ListEnded),
                ),
                Err(error) => self.failed(error, State::Unlisted),
            },
            State::Disconnected { version } => match self.connect(&version).await {
                Ok(lines) => (State::Watching { version, lines, since: Instant::now() }, None),
                Err(error @ (ApiError::Timeout | ApiError::Transport(_))) => {
                    self.failed(error, State::Disconnected { version })
                }
                Err(error) => self.failed(error, State::Unlisted),
            },
            State::Watching { version, mut lines, since } => match lines.next().await {
                Ok(Some(line)) => self.on_line(&line, version, lines, since),
                Ok(None) => {
                    // A server that is shutting down ends every watch at once.
                    self.must_pause = since.elapsed() < Duration::from_secs(1);
                    self.failures =
                        if self.must_pause { self.failures.saturating_add(1) } else { 0 };
                    (State::Disconnected { version }, None)
                }
                Err(error @ ApiError::TooLarge(_)) => self.failed(error, State::Unlisted),
                Err(error) => self.failed(error, State::Disconnected { version }),
            },
        }
    }

    async fn connect(&self, version: &str) -> Result<Lines, ApiError> {
        let seconds = fastrand::u64(LONGEST_WATCH_SECONDS / 2..=LONGEST_WATCH_SECONDS).to_string();
        let path = &self.collection.query(&[
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds),
        ]);
        let headers = &[(ACCEPT, if self.collection.metadata_only { METADATA } else { JSON })];
        self.client.count("Watch", &self.collection);
        let response =
            self.client.open(&Call { method: Method::GET, path, headers, body: None }).await?;
        Ok(Lines { body: response.into_body(), unread: Bytes::new() })
    }

    fn on_line(&mut self, line: &[u8], version: String, lines: Lines, since: Instant) -> Step {
        let Some(mut event) = self.readable(parse(line)) else {
            return (State::Watching { version, lines, since }, None);
        };
        let object = trimmed(&self.collection, event.remove_at(&["object"]).unwrap_or_default());
        let version = object.str_at(&["metadata", "resourceVersion"]).to_owned();
        let event = match event.str_at(&["type"]) {
            "ADDED" | "MODIFIED" => Some(WatchEvent::Changed(object)),
            "DELETED" => Some(WatchEvent::Deleted(object)),
            "BOOKMARK" => None,
            _ => {
                let code = object.at(&["code"]).as_i64().and_then(|code| u16::try_from(code).ok());
                return self
                    .failed(ApiError::from_status(code.unwrap_or(500), &object), State::Unlisted);
            }
        };
        self.failures = 0;
        (State::Watching { version, lines, since }, event)
    }

    /// One object that is nested too deeply to read must not end the watch on all the others.
    fn readable(&self, object: Result<Value, ApiError>) -> Option<Value> {
        object
            .inspect_err(
                |error| tracing::error!(watch = %self.collection, %error, "skipping an object"),
            )
            .ok()
    }

    fn failed(&mut self, error: ApiError, next: State) -> Step {
        self.failures = self.failures.saturating_add(1);
        self.must_pause = true;
        if matches!(error, ApiError::Expired(_) | ApiError::NotFound(_))
            || !self.failures.is_power_of_two()
        {
            tracing::debug!(watch = %self.collection, %error, "watch interrupted");
        } else {
            tracing::warn!(watch = %self.collection, %error, "watch interrupted");
        }
        (next, Some(WatchEvent::Failed(error)))
    }
}

struct Lines {
    body: Body,
    unread: Bytes,
}

impl Lines {
    /// A line that the stream ends in the middle of is dropped: the next watch sends it again.
    async fn next(&mut self) -> Result<Option<Bytes>, ApiError> {
        let mut start = BytesMut::new();
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let rest = self.unread.split_to(end + 1);
                if start.is_empty() {
                    return Ok(Some(rest));
                }
                start.extend_from_slice(&rest);
                return Ok(Some(start.freeze()));
            }
            start.extend_from_slice(&std::mem::take(&mut self.unread));
            if start.len() > MAX_ANSWER_BYTES {
                return Err(ApiError::TooLarge(MAX_ANSWER_BYTES));
            }
            let Some(frame) =
                timeout(SILENCE, self.body.frame()).await.map_err(|_| ApiError::Timeout)?
            else {
                return Ok(None);
            };
            let frame = frame.map_err(|error| ApiError::Transport(with_causes(&error)))?;
            self.unread = frame.into_data().unwrap_or_default();
        }
    }
}
