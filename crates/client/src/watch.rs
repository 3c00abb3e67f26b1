use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use http::header::ACCEPT;
use http_body_util::BodyExt;
use kanon_runtime::{backoff, with_causes};
use kanon_value::{Str, Value};
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Call, JSON, MAX_ANSWER_BYTES, METADATA, parse};
use crate::{ApiError, Client, Collection, Pager, Unparsed};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// An overloaded server is left alone for longer.
const LONGEST_THROTTLED_PAUSE: Duration = Duration::from_secs(30);
/// The server ends each watch within this, so a longer silence is a dead connection.
const LONGEST_WATCH_SECONDS: u64 = 120;
const SILENCE: Duration = Duration::from_secs(LONGEST_WATCH_SECONDS + 10);

#[derive(Clone, Debug)]
pub enum WatchEvent<T = Value> {
    /// A list begins, and replaces any that had not ended. One follows every expired watch.
    ListStarted,
    Listed(T),
    /// The objects since `ListStarted` are all that exist: any other was deleted.
    ListEnded,
    /// Created or updated.
    Changed(T),
    Deleted(T),
    /// It was logged, and the watch tries again. `NotServed` means that there are no objects.
    Failed(ApiError),
    /// After a failure, the watch goes on from where it was.
    Resumed,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: Str,
    #[serde(borrow)]
    object: &'a RawValue,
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
    /// The limit of the pause before the next step, if there is one.
    pause: Option<Duration>,
    is_interrupted: bool,
}

impl Client {
    /// Lists, then watches, for ever. It reads no faster than it is polled. An object that cannot be
    /// parsed is logged and left out.
    pub fn watch(&self, collection: Collection) -> BoxStream<'static, WatchEvent> {
        let events = self.watch_unparsed(collection.clone());
        let parsed = move |event: WatchEvent<Unparsed>| {
            let read = |object: &Unparsed| {
                let log = |error: &ApiError| {
                    tracing::error!(watch = %collection, %error, "skipping an object");
                };
                object.parse().inspect_err(log).ok()
            };
            Some(match event {
                WatchEvent::ListStarted => WatchEvent::ListStarted,
                WatchEvent::Listed(object) => WatchEvent::Listed(read(&object)?),
                WatchEvent::ListEnded => WatchEvent::ListEnded,
                WatchEvent::Changed(object) => WatchEvent::Changed(read(&object)?),
                WatchEvent::Deleted(object) => {
                    WatchEvent::Deleted(object.parse().unwrap_or_else(|_| object.outline()))
                }
                WatchEvent::Failed(error) => WatchEvent::Failed(error),
                WatchEvent::Resumed => WatchEvent::Resumed,
            })
        };
        events.filter_map(move |event| future::ready(parsed(event))).boxed()
    }

    /// Like [`Self::watch`], for objects that anyone may write, and that are kept or waited with.
    pub fn watch_unparsed(
        &self,
        collection: Collection,
    ) -> BoxStream<'static, WatchEvent<Unparsed>> {
        let client = self.clone();
        let watcher =
            Watcher { client, collection, failures: 0, pause: None, is_interrupted: false };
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

impl Client {
    /// Hands `consume` each line of the text at `path`, such as a container's log.
    pub async fn each_line(
        &self,
        path: &str,
        mut consume: impl FnMut(&[u8]),
    ) -> Result<(), ApiError> {
        let call = Call::get(path, &[]);
        let mut lines = Lines { body: self.open(&call).await?.into_body(), unread: Bytes::new() };
        while let Some(line) = lines.next().await? {
            consume(&line);
        }
        Ok(())
    }
}

type Step = (State, Option<WatchEvent<Unparsed>>);

impl Watcher {
    async fn step(&mut self, state: State) -> Step {
        if let Some(longest) = self.pause.take() {
            sleep(backoff::pause(self.failures, longest)).await;
        }
        match state {
            State::Unlisted => (
                State::Listing(Box::new(self.client.pager(self.collection.clone()))),
                Some(WatchEvent::ListStarted),
            ),
            State::Listing(mut pager) => match pager.next_unparsed().await {
                Ok(Some(object)) => (State::Listing(pager), Some(WatchEvent::Listed(object))),
                Ok(None) => {
                    self.is_interrupted = false;
                    let version = pager.resource_version().to_owned();
                    (State::Disconnected { version }, Some(WatchEvent::ListEnded))
                }
                Err(error) if error.is_throttled() => self.failed(error, State::Listing(pager)),
                Err(error) => self.failed(error, State::Unlisted),
            },
            State::Disconnected { version } => match self.connect(&version).await {
                Ok(lines) => (
                    State::Watching { version, lines, since: Instant::now() },
                    std::mem::take(&mut self.is_interrupted).then_some(WatchEvent::Resumed),
                ),
                Err(error) => self.interrupted(error, version),
            },
            State::Watching { version, mut lines, since } => match lines.next().await {
                Ok(Some(line)) => self.on_line(&line, version, lines, since),
                Ok(None) => {
                    // A server that is shutting down ends every watch at once.
                    let was_brief = since.elapsed() < Duration::from_secs(1);
                    self.pause = was_brief.then_some(LONGEST_PAUSE);
                    self.failures = if was_brief { self.failures.saturating_add(1) } else { 0 };
                    (State::Disconnected { version }, None)
                }
                Err(error) => self.interrupted(error, version),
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
        let response = self.client.open(&Call::get(path, headers)).await?;
        Ok(Lines { body: response.into_body(), unread: Bytes::new() })
    }

    fn on_line(&mut self, line: &[u8], version: String, lines: Lines, since: Instant) -> Step {
        let Line { r#type, object } = match serde_json::from_slice(line) {
            Ok(line) => line,
            Err(error) => {
                return self.interrupted(ApiError::Unreadable(error.to_string()), version);
            }
        };
        let json = object.get().as_bytes();
        let event = match r#type.as_str() {
            "ADDED" | "MODIFIED" => Some(WatchEvent::Changed as fn(_) -> _),
            "DELETED" => Some(WatchEvent::Deleted as fn(_) -> _),
            "BOOKMARK" => None,
            _ => {
                let status = parse(json).unwrap_or_default();
                let code = status.at(&["code"]).as_i64().and_then(|code| u16::try_from(code).ok());
                let error = ApiError::from_status(code.unwrap_or(500), &status);
                return self.interrupted(error, version);
            }
        };
        let object = Unparsed::new(json, Default::default(), self.collection.managed_fields);
        let version = object.identity.resource_version.to_string();
        self.failures = 0;
        (State::Watching { version, lines, since }, event.map(|event| event(object)))
    }

    /// Resumes from `version` if the server may still have it: a list would add to its load.
    fn interrupted(&mut self, error: ApiError, version: String) -> Step {
        let resumes =
            error.is_throttled() || matches!(error, ApiError::Timeout | ApiError::Transport(_));
        self.failed(error, if resumes { State::Disconnected { version } } else { State::Unlisted })
    }

    fn failed(&mut self, error: ApiError, next: State) -> Step {
        self.failures = self.failures.saturating_add(1);
        self.is_interrupted = true;
        self.pause =
            Some(if error.is_throttled() { LONGEST_THROTTLED_PAUSE } else { LONGEST_PAUSE });
        if matches!(error, ApiError::Expired(_) | ApiError::NotServed(_))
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
