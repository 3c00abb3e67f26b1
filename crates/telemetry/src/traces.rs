//! Turns `tracing` spans of one target into OTLP spans.

use std::sync::OnceLock;

use jiff::Timestamp;
use kanon_client::WebhookKind;
use tokio::sync::mpsc;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Span, Subscriber, field};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::Reviewed;
use crate::logs::Fields;
use crate::otlp::{Message, unix_nanos};

/// Spans and events of this target are exported, and never logged.
pub const TARGET: &str = "otlp";

/// Finished spans that may wait for the collector; later ones are dropped.
const MAX_QUEUED_SPANS: usize = 2048;
const MAX_EVENTS_PER_SPAN: usize = 128;

const SERVER: u64 = 2;
const CLIENT: u64 = 3;

/// The span of one request to a webhook. `traceparent` is the API server's header, if it sent one.
pub fn request_span(path: &str, traceparent: Option<&str>) -> Span {
    tracing::info_span!(
        target: TARGET,
        parent: None,
        "request",
        otel.name = field::Empty,
        traceparent,
        http.url = path,
        admission.request.uid = field::Empty,
        admission.request.operation = field::Empty,
        admission.request.kind.group = field::Empty,
        admission.request.kind.version = field::Empty,
        admission.request.kind.kind = field::Empty,
        admission.request.subresource = field::Empty,
        admission.request.namespace = field::Empty,
        admission.request.name = field::Empty,
        admission.request.dryrun = field::Empty,
        admission.request.user.name = field::Empty,
        admission.response.allowed = field::Empty,
    )
}

/// The span of a call that a policy makes during a request. It names the type of call and no more,
/// since a path or URL may hold any data.
pub fn lookup_span(name: &'static str) -> Span {
    tracing::info_span!(target: TARGET, "lookup", otel.name = name)
}

/// Describes a review on the current request's span. Messages are left out: they may quote the object.
pub fn describe(review: &Reviewed) {
    if !tracing::span_enabled!(target: TARGET, tracing::Level::INFO) {
        return;
    }
    let (span, request) = (Span::current(), &review.request);
    let webhook = if review.webhook == WebhookKind::Mutating { "MUTATE" } else { "VALIDATE" };
    span.record("otel.name", format!("{webhook} {} {}", request.operation, request.kind.kind))
        .record("admission.request.uid", request.uid.as_str())
        .record("admission.request.operation", request.operation.as_str())
        .record("admission.request.kind.group", request.kind.group.as_str())
        .record("admission.request.kind.version", request.kind.version.as_str())
        .record("admission.request.kind.kind", request.kind.kind.as_str())
        .record("admission.request.subresource", request.subresource.as_str())
        .record("admission.request.namespace", request.namespace.as_str())
        .record("admission.request.name", request.name.as_str())
        .record("admission.request.dryrun", request.dry_run)
        .record("admission.request.user.name", request.user.username.as_str())
        .record("admission.response.allowed", review.allowed);
    for result in &review.results {
        for rule in &result.rules {
            tracing::info!(
                target: TARGET,
                { policy.name = %result.policy.name(), rule.name = rule.rule.as_str(), result = rule.outcome.as_str() },
                "result"
            );
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct SpanId {
    trace: u128,
    span: u64,
}

impl SpanId {
    /// Reads a W3C `traceparent` header.
    fn parse(header: &str) -> Option<Self> {
        let mut parts = header.split('-').skip(1);
        let mut number = |digits| {
            u128::from_str_radix(parts.next().filter(|part| part.len() == digits)?, 16).ok()
        };
        let id = Self { trace: number(32)?, span: number(16)?.try_into().ok()? };
        (id.trace != 0 && id.span != 0).then_some(id)
    }
}

struct OpenSpan {
    id: SpanId,
    parent: Option<SpanId>,
    start: Timestamp,
    fields: Fields,
    events: Vec<Message>,
}

pub struct Exporter(mpsc::Sender<Message>);

/// Logging starts before the client that the collector's credentials are read with, so the spans wait here.
static FINISHED: OnceLock<tokio::sync::Mutex<mpsc::Receiver<Message>>> = OnceLock::new();

impl Exporter {
    pub fn install() -> Self {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED_SPANS);
        FINISHED.get_or_init(|| receiver.into());
        Self(sender)
    }
}

/// Waits for finished spans, and takes up to `limit`. It gives none if tracing is off.
pub async fn take_finished(limit: usize) -> Vec<Message> {
    let mut spans = Vec::new();
    if let Some(finished) = FINISHED.get() {
        finished.lock().await.recv_many(&mut spans, limit).await;
    }
    spans
}

fn attributes(fields: &Fields) -> impl Iterator<Item = Message> {
    fields
        .0
        .iter()
        .filter(|(_, value)| *value != "")
        .map(|(name, value)| Message::attribute(name, value))
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Exporter {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id).filter(|span| span.metadata().target() == TARGET) else {
            return;
        };
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        let remote = fields.take("traceparent").and_then(|header| SpanId::parse(&header));
        let local = span
            .scope()
            .skip(1)
            .find_map(|ancestor| ancestor.extensions().get::<OpenSpan>().map(|open| open.id));
        // A scan makes lookups too, and each would be a trace of its own.
        if span.name() == "lookup" && local.is_none() {
            return;
        }
        let parent = local.or(remote);
        let id = SpanId {
            trace: parent.map_or_else(|| fastrand::u128(1..), |id| id.trace),
            span: fastrand::u64(1..),
        };
        span.extensions_mut().insert(OpenSpan {
            id,
            parent,
            start: Timestamp::now(),
            fields,
            events: Vec::new(),
        });
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(open) = span.extensions_mut().get_mut::<OpenSpan>()
        {
            values.record(&mut open.fields);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if event.metadata().target() == TARGET
            && let Some(span) = context.event_span(event)
            && let Some(open) = span.extensions_mut().get_mut::<OpenSpan>()
            && open.events.len() < MAX_EVENTS_PER_SPAN
        {
            let mut fields = Fields::default();
            event.record(&mut fields);
            let name = fields.take("message").unwrap_or_default();
            let event = Message::default().fixed64(1, unix_nanos(Timestamp::now())).bytes(2, name);
            open.events.push(event.repeated(3, attributes(&fields)));
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(span) = context.span(&id) else { return };
        let Some(OpenSpan { id, parent, start, mut fields, events }) =
            span.extensions_mut().remove()
        else {
            return;
        };
        let message = Message::default()
            .bytes(1, id.trace.to_be_bytes())
            .bytes(2, id.span.to_be_bytes())
            .bytes(4, parent.map(|parent| parent.span.to_be_bytes().to_vec()).unwrap_or_default())
            .bytes(5, fields.take("otel.name").as_deref().unwrap_or(span.name()))
            .integer(6, if span.name() == "lookup" { CLIENT } else { SERVER })
            .fixed64(7, unix_nanos(start))
            .fixed64(8, unix_nanos(Timestamp::now()))
            .repeated(9, attributes(&fields))
            .repeated(11, events);
        // A slow collector costs spans, never a request's time.
        let _ = self.0.try_send(message);
    }
}

#[cfg(test)]
mod tests {
    use super::SpanId;

    #[test]
    fn only_a_well_formed_traceparent_is_followed() {
        let id = SpanId::parse("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
        assert_eq!(
            id,
            Some(SpanId { trace: 0x0af7651916cd43dd8448eb211c80319c, span: 0xb7ad6b7169203331 })
        );
        for header in
            ["", "00-0af7-b7ad-01", "00-00000000000000000000000000000000-b7ad6b7169203331-01"]
        {
            assert_eq!(SpanId::parse(header), None, "{header}");
        }
    }
}
