//! Kubernetes events: chosen by the settings, de-duplicated, and written from a bounded queue.

mod event;

mod results;

use std::sync::Arc;
use std::time::Duration;

pub use event::MAX_NOTE;
pub use event::{Action, Event, Reason, Source};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kanon_api::meta::ObjectReference;
use kanon_client::{ApiError, Collection};
use kanon_engine::{Outcome, PolicyResult, RuleResult};
use kanon_runtime::backoff;
use kanon_runtime::share::{Permit, Shares};
use kanon_runtime::tasks::TaskGroup;
use kanon_telemetry::{Redactor, Reviewed, metrics};
use kanon_value::{Str, Value};
use parking_lot::Mutex;

use results::{Finding, is_exempt, is_violation};
use tokio::sync::mpsc;

use tokio::time::Instant;

use crate::observer::Observer;
use crate::recent::Recent;
use crate::state::Cluster;

const WRITERS: usize = 3;
const ATTEMPTS: u32 = 3;

#[derive(Clone, Debug)]
pub struct EventSettings {
    /// The most events that may wait to be written.
    pub max_queued: usize,
    /// The reasons of events not to emit.
    pub omitted: Vec<String>,
}

/// Where events are handed in. No method blocks, and clones share the queue.
#[derive(Clone)]
pub struct Events {
    cluster: Arc<Cluster>,
    settings: Arc<EventSettings>,
    /// Each event with its namespace, and its slot in the queue.
    queue: mpsc::UnboundedSender<(Str, Event, Permit)>,
    slots: Arc<Shares>,
    recent: Arc<Mutex<Recent>>,
}

impl Events {
    /// Starts the writers, and emits the events of every admission review.
    pub fn start(cluster: &Arc<Cluster>, settings: EventSettings, tasks: &mut TaskGroup) -> Self {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let length = settings.max_queued;
        let slots = Arc::new(Shares::new(length, length / 2));
        let events = Self {
            cluster: cluster.clone(),
            settings: settings.into(),
            queue,
            slots,
            recent: Arc::default(),
        };
        cluster.observers.add(Arc::new(events.clone()));
        let cluster = cluster.clone();
        tasks.spawn("events", async move {
            let mut stopping = std::pin::pin!(cluster.shutdown.cancelled());
            let events = stream::poll_fn(|context| {
                // The queue then ends after the events that it holds.
                if !queued.is_closed() && stopping.as_mut().poll(context).is_ready() {
                    queued.close();
                }
                queued.poll_recv(context)
            });
            let write = |(namespace, event, _slot)| write(&cluster, namespace, event);
            events.for_each_concurrent(WRITERS, write).await;
        });
        events
    }

    /// Queues `event`, unless the settings omit it, it repeats a recent one, or its namespace's
    /// share of the queue is full.
    /// A note that may quote a Secret goes through a [`Redactor`] first.
    pub fn emit(&self, event: Event) {
        if !event.regarding.name.is_empty() && self.wants(event.reason, event.action) {
            self.emit_with(&event.cause(), || event);
        }
    }

    /// Words the event only once it has a slot in the share of `cause`, a namespace. A first scan
    /// finds violations far faster than their events can be written.
    fn emit_with(&self, cause: &Str, word: impl FnOnce() -> Event) {
        let take = || self.slots.try_take(cause.clone(), 1);
        let mut first = take();
        if first.is_none() {
            return metrics::event_dropped();
        }
        for (namespace, event) in word().placed() {
            let Some(slot) = first.take().or_else(take) else { return metrics::event_dropped() };
            if self.recent.lock().admit(event.identity(), Instant::now())
                && self.queue.send((namespace, event, slot)).is_err()
            {
                metrics::event_dropped();
            }
        }
    }

    /// Emits what a scan of `resource` found, for the rules that `is_news` accepts. Their messages
    /// are redacted already.
    pub fn scanned(
        &self,
        resource: &ObjectReference,
        result: &PolicyResult,
        is_news: &dyn Fn(&RuleResult) -> bool,
    ) {
        let redactor = &Redactor::default();
        Finding { events: self, source: Source::Scan, resource, redactor, refused: false }
            .emit(result, is_news);
    }

    /// Emits the events of the exceptions that kept background work off `object`.
    pub fn exempted(&self, source: Source, object: &Value, result: &PolicyResult) {
        let resource = &ObjectReference::of(object);
        let redactor = &Redactor::default();
        Finding { events: self, source, resource, redactor, refused: false }
            .emit(result, &|rule| rule.outcome == Outcome::Skip);
    }

    /// Whether [`Self::scanned`] could emit anything for `result`.
    pub fn may_announce(&self, result: &PolicyResult) -> bool {
        result.rules.iter().any(|rule| is_violation(rule) || is_exempt(rule))
            || self.cluster.config().generate_success_events
    }

    fn wants(&self, reason: Reason, action: Action) -> bool {
        if self.settings.max_queued == 0
            || self.settings.omitted.iter().any(|omitted| omitted == reason.as_str())
        {
            return false;
        }
        reason != Reason::PolicyApplied || {
            let config = self.cluster.config();
            let actions = &config.success_event_actions;
            config.generate_success_events
                && (actions.is_empty() || actions.iter().any(|name| name == action.as_str()))
        }
    }
}

impl Observer for Events {
    fn reviewed(&self, review: &Arc<Reviewed>) {
        let request = &review.request;
        if request.dry_run || review.results.is_empty() {
            return;
        }
        let mut resource = ObjectReference::of(request.subject());
        // The object of a CONNECT is its options, which have no name.
        if resource.name.is_empty() {
            resource.name = request.name.clone();
            resource.namespace = request.namespace.clone();
        }
        if resource.name.is_empty() {
            return;
        }
        let redactor = &Redactor::of([&request.object, &request.old_object, &review.object]);
        let finding = Finding {
            events: self,
            source: Source::Admission,
            resource: &resource,
            redactor,
            refused: !review.allowed,
        };
        review.results.iter().for_each(|result| finding.emit(result, &|_| true));
    }
}

async fn write(cluster: &Cluster, namespace: Str, event: Event) {
    let document = event.document(&namespace, &cluster.settings.pod_name, Timestamp::now());
    let events = Collection::new("events.k8s.io/v1", "events").in_namespace(&namespace);
    for attempt in 1..=ATTEMPTS {
        match cluster.client.create_unread(&events, document.clone()).await {
            // The first means that an earlier attempt got through, the second that the namespace is gone.
            Ok(_) | Err(ApiError::AlreadyExists(_) | ApiError::NotFound(_)) => return,
            Err(error) => {
                tracing::debug!(%error, regarding = %event.regarding.name, "cannot write an event");
                if matches!(error, ApiError::Forbidden(_) | ApiError::Invalid(_)) {
                    break;
                }
                tokio::time::sleep(backoff::pause(attempt, Duration::from_secs(1))).await;
            }
        }
    }
    metrics::event_dropped();
}
