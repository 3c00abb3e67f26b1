//! Logs, metrics and traces.

mod logs;
pub mod metrics;
mod otlp;
mod redaction;
mod review;
mod server;
mod settings;
mod text;
mod traces;

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use kanon_client::{Client, Discovery};
use kanon_runtime::tasks;
pub use logs::{LogFormat, TimeFormat};
use opentelemetry_sdk::trace::SdkTracerProvider;
pub use redaction::{MASK, Redactor};
pub use review::Reviewed;
pub use settings::{Endpoint, LogSettings, MetricsExport, MetricsSettings, TelemetrySettings};
pub use text::shortened;
pub use traces::{lookup_span, request_span};
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

#[derive(Debug, thiserror::Error)]
#[error("cannot send traces to --tracingAddress: {0}")]
pub struct TracingError(tower::BoxError);

/// The spans that have yet to be sent.
pub struct Traces(Option<SdkTracerProvider>);

impl Traces {
    /// Sends them, or gives up after `timeout`.
    pub async fn flush(self, timeout: Duration) {
        if let Some(provider) = self.0 {
            // A collector that fails has been logged.
            let _ = tasks::blocking(move || provider.shutdown_with_timeout(timeout)).await;
        }
    }
}

/// Starts logging, counting and tracing. Call it inside the runtime.
pub fn init(settings: &TelemetrySettings, client: &Client) -> Result<Traces, TracingError> {
    let provider = settings.traces.as_ref().map(|it| otlp::traces::provider(settings, client, it));
    let provider = provider.transpose().map_err(TracingError)?;
    let log = &settings.log;
    let is_tracing = provider.is_some();
    let filter = Targets::new()
        .with_target("kanon", logs::level(log.verbosity))
        .with_target(traces::TARGET, if is_tracing { LevelFilter::INFO } else { LevelFilter::OFF })
        // At their other levels, libraries log the bodies of requests, which may be Secrets.
        .with_default(Level::ERROR);
    let color = log.color && std::io::stderr().is_terminal();
    let subscriber = tracing_subscriber::registry()
        .with(logs::Logger { format: log.format, time: log.time, color })
        .with(provider.as_ref().map(traces::layer))
        .with(filter);
    if tracing::subscriber::set_global_default(subscriber).is_err() {
        tracing::debug!("logging was already set up");
    }
    if settings.metrics.is_some() {
        metrics::enable();
    }
    Ok(Traces(provider))
}

/// Counts the calls that `client` and its clones make from now on.
pub fn count_calls(client: &Client, discovery: Arc<Discovery>) {
    client.observe(move |verb, collection| {
        metrics::client_query(verb, collection, &discovery.catalog());
    });
}

/// Counts a review, and describes it on the current span.
pub fn reviewed(review: &Reviewed) {
    metrics::review(review);
    traces::describe(review);
}

/// Serves or sends the metrics, for ever.
pub async fn export_metrics(settings: &TelemetrySettings, client: &Client) {
    let Some(MetricsSettings { config_map, export }) = &settings.metrics else { return };
    let export = async {
        match export {
            MetricsExport::Prometheus { host, port, tls } => {
                server::serve(client, host, *port, tls.clone()).await
            }
            MetricsExport::Otlp(collector) => {
                otlp::metrics::send(settings, client, collector).await
            }
        }
    };
    tokio::join!(metrics::follow_config(client, &settings.namespace, config_map), export);
}
