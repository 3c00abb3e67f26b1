//! The spans of a request.

use std::collections::HashMap;

use kanon_client::WebhookKind;
use opentelemetry::KeyValue;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Span, Subscriber, field};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::registry::LookupSpan;

use crate::Reviewed;
use crate::otlp::SCOPE;

/// Spans of this target are exported.
pub const TARGET: &str = "otlp";

/// Exports no log line, since one may quote an object.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(
    provider: &SdkTracerProvider,
) -> impl Layer<S> + use<S> {
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer(SCOPE))
        .with_location(false)
        .with_target(false)
        .with_threads(false)
        .with_tracked_inactivity(false)
        .with_filter(Targets::new().with_target(TARGET, Level::INFO))
}

/// The span of one request to a webhook. `traceparent` is the API server's header, if it sent one.
pub fn request_span(path: &str, traceparent: Option<&str>) -> Span {
    let span = tracing::info_span!(
        target: TARGET,
        parent: None,
        "request",
        otel.kind = "server",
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
    );
    if let Some(header) = traceparent.filter(|_| !span.is_disabled()) {
        let headers = HashMap::from([("traceparent".to_owned(), header.to_owned())]);
        // It fails only for a span that has started.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
    span
}

/// The span of a call that a policy makes during a request. It names the type of call and no more,
/// since a path or URL may hold any data.
pub fn lookup_span(name: &'static str) -> Span {
    // A scan makes lookups too, and each would be a trace of its own.
    if Span::current().is_none() {
        return Span::none();
    }
    tracing::info_span!(target: TARGET, "lookup", otel.name = name, otel.kind = "client")
}

/// Describes a review on the current request's span. Messages are left out: they may quote the object.
pub fn describe(review: &Reviewed) {
    if !tracing::span_enabled!(target: TARGET, Level::INFO) {
        return;
    }
    let (span, request) = (Span::current(), &review.request);
    let webhook = if review.webhook == WebhookKind::Mutating { "MUTATE" } else { "VALIDATE" };
    let name = format!("{webhook} {} {}", request.operation, request.kind.kind);
    span.context().span().update_name(name);
    span.record("admission.request.uid", request.uid.as_str())
        .record("admission.request.operation", request.operation.as_str())
        .record("admission.request.kind.group", unless_empty(&request.kind.group))
        .record("admission.request.kind.version", request.kind.version.as_str())
        .record("admission.request.kind.kind", request.kind.kind.as_str())
        .record("admission.request.subresource", unless_empty(&request.subresource))
        .record("admission.request.namespace", unless_empty(&request.namespace))
        .record("admission.request.name", unless_empty(&request.name))
        .record("admission.request.dryrun", request.dry_run)
        .record("admission.request.user.name", request.user.username.as_str())
        .record("admission.response.allowed", review.allowed);
    for result in &review.results {
        for rule in &result.rules {
            let attributes = vec![
                KeyValue::new("policy.name", result.policy.name().to_string()),
                KeyValue::new("rule.name", rule.rule.to_string()),
                KeyValue::new("result", rule.outcome.as_str()),
            ];
            span.add_event("result", attributes);
        }
    }
}

fn unless_empty(text: &str) -> Option<&str> {
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn only_a_well_formed_traceparent_is_followed_and_only_a_request_has_lookups() {
        const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
        let provider = SdkTracerProvider::builder().build();
        let _default =
            tracing::subscriber::set_default(tracing_subscriber::registry().with(layer(&provider)));
        let trace = |span: Span| span.context().span().span_context().trace_id().to_string();
        let request = request_span("/", Some(&format!("00-{TRACE}-b7ad6b7169203331-01")));
        assert_eq!(trace(request.in_scope(|| lookup_span("get"))), TRACE);
        assert_ne!(trace(request_span("/", Some(&format!("00-{TRACE}-none-01")))), TRACE);
        assert!(lookup_span("get").is_none());
    }
}
