//! Sends traces and metrics to an OpenTelemetry collector, over gRPC.

mod collector;
pub mod metrics;
pub mod traces;

use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::EnvResourceDetector;

use crate::TelemetrySettings;

/// The instrumentation scope, which is Kyverno's.
pub const SCOPE: &str = "kyverno";

/// Says which process the spans or metrics come from. `OTEL_RESOURCE_ATTRIBUTES` and
/// `OTEL_SERVICE_NAME` add to that, and override it.
fn resource(settings: &TelemetrySettings, service: &str) -> Resource {
    let own = [
        ("service.name", service),
        ("service.namespace", &settings.namespace),
        ("service.instance.id", &settings.pod_name),
        ("service.version", env!("CARGO_PKG_VERSION")),
    ];
    let named = variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name));
    Resource::builder_empty()
        .with_attributes(own.map(|(key, text)| KeyValue::new(key, text.to_owned())))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(named)
        .build()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
