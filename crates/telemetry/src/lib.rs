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

use kanon_client::{Client, Discovery};
pub use logs::{LogFormat, TimeFormat};
pub use redaction::Redactor;
pub use review::Reviewed;
pub use settings::{Endpoint, LogSettings, MetricsExport, MetricsSettings, TelemetrySettings};
pub use text::shortened;
use tokio_util::sync::CancellationToken;
pub use traces::{lookup_span, request_span};
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

/// Starts logging, and collecting spans if tracing is on.
pub fn init(settings: &TelemetrySettings) {
    let (log, is_tracing) = (&settings.log, settings.traces.is_some());
    let filter = Targets::new()
        .with_target("kanon", logs::level(log.verbosity))
        .with_target(traces::TARGET, if is_tracing { LevelFilter::INFO } else { LevelFilter::OFF })
        // At their other levels, libraries log the bodies of requests, which may be Secrets.
        .with_default(Level::ERROR);
    let color = log.color && std::io::stderr().is_terminal();
    let subscriber = tracing_subscriber::registry()
        .with(logs::Logger { format: log.format, time: log.time, color })
        .with(is_tracing.then(traces::Exporter::install))
        .with(filter);
    if tracing::subscriber::set_global_default(subscriber).is_err() {
        tracing::debug!("logging was already set up");
    }
    if settings.metrics.is_some() {
        metrics::enable();
    }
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

/// Serves or sends the metrics and traces, until `shutdown`.
pub async fn export(settings: &TelemetrySettings, client: &Client, shutdown: &CancellationToken) {
    let traces = async {
        if let Some(collector) = &settings.traces {
            otlp::send_traces(settings, client, collector, shutdown).await;
        }
    };
    let metrics = async {
        let Some(MetricsSettings { config_map, export }) = &settings.metrics else { return };
        let export = async {
            match export {
                MetricsExport::Prometheus { host, port, tls } => {
                    server::serve(client, host, *port, tls.clone()).await;
                }
                MetricsExport::Otlp(collector) => {
                    otlp::send_metrics(settings, client, collector).await;
                }
            }
        };
        tokio::join!(metrics::follow_config(client, &settings.namespace, config_map), export);
    };
    tokio::join!(traces, shutdown.run_until_cancelled(metrics));
}
