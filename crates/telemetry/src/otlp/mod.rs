//! Sends traces and metrics to an OpenTelemetry collector, over gRPC.

mod collector;
pub mod metrics;
pub mod traces;

use crate::TelemetrySettings;

/// The instrumentation scope, which is Kyverno's.
pub const SCOPE: &str = "kyverno";

/// Says which process the spans and metrics come from.
fn resource_attributes(settings: &TelemetrySettings) -> [(&'static str, String); 4] {
    [
        ("service.name", settings.deployment_name.clone()),
        ("service.namespace", settings.namespace.clone()),
        ("service.instance.id", settings.pod_name.clone()),
        ("service.version", env!("CARGO_PKG_VERSION").to_owned()),
    ]
}
