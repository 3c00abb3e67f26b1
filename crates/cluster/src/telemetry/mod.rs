//! Logs, metrics and traces.

mod logs;
pub mod metrics;
mod otlp;
mod redaction;
mod server;
mod traces;

use std::io::IsTerminal;
use std::sync::Arc;

pub use logs::TimeFormat;
pub use redaction::Redactor;
use tokio::task::JoinSet;
pub use traces::{lookup_span, request_span};
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use crate::api::{Collection, Discovery};
use crate::observer::{Observer, Reconciled, Reviewed};
use crate::serve::{Args, Role};
use crate::state::Cluster;

/// How metrics leave the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum MetricsExport {
    Prometheus,
    Grpc,
}

/// Starts logging, and collecting spans if tracing is on.
pub fn init(args: &Args) {
    let filter = Targets::new()
        .with_target("kanon", logs::level(args.v))
        .with_target(
            traces::TARGET,
            if args.enable_tracing { LevelFilter::INFO } else { LevelFilter::OFF },
        )
        // At their other levels, libraries log the bodies of requests, which may be Secrets.
        .with_default(Level::ERROR);
    let color = !args.disable_log_color && std::io::stderr().is_terminal();
    let subscriber = tracing_subscriber::registry()
        .with(logs::Logger { format: args.logging_format, time: args.loggingts_format, color })
        .with(args.enable_tracing.then(traces::Exporter::install))
        .with(filter);
    if tracing::subscriber::set_global_default(subscriber).is_err() {
        tracing::debug!("logging was already set up");
    }
    if !args.disable_metrics {
        metrics::enable();
    }
}

/// Starts measuring what the process does, and serving or sending the results.
pub fn start(cluster: &Arc<Cluster>, tasks: &mut JoinSet<()>) {
    cluster.observers.add(Arc::new(Instruments(cluster.discovery.clone())));
    let cluster = cluster.clone();
    tasks.spawn(async move {
        let args = &cluster.args;
        let traces = async {
            if args.enable_tracing {
                otlp::send_traces(&cluster).await;
            }
        };
        let policies = async {
            if args.has(Role::Admission) || args.has(Role::Cleanup) {
                metrics::follow_policies(cluster.snapshots()).await;
            }
        };
        let export = async {
            match args.otel_config {
                MetricsExport::Prometheus => server::serve(&cluster).await,
                MetricsExport::Grpc => otlp::send_metrics(&cluster).await,
            }
        };
        let metrics = async {
            if !args.disable_metrics {
                tokio::join!(metrics::follow_config(&cluster), policies, export);
            }
        };
        tokio::join!(traces, cluster.shutdown.run_until_cancelled(metrics));
    });
}

struct Instruments(Arc<Discovery>);

impl Observer for Instruments {
    fn reviewed(&self, review: &Arc<Reviewed>) {
        metrics::review(review);
        traces::describe(review);
    }

    fn api_called(&self, verb: &'static str, collection: &Collection) {
        metrics::client_query(verb, collection, &self.0.catalog());
    }

    fn reconciled(&self, controller: &'static str, outcome: Reconciled) {
        metrics::reconciled(controller, outcome);
    }

    fn shed(&self, circuit: &'static str) {
        metrics::shed(circuit);
    }
}
