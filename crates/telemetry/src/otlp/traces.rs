//! Sends finished spans in batches. When the queue is full, later spans are dropped.

use std::time::Duration;

use kanon_client::Client;
use opentelemetry_otlp::WithTonicConfig;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider, SpanData, SpanExporter,
};
use tower::BoxError;

use super::collector::Collector;
use super::{resource, variable};
use crate::{Endpoint, TelemetrySettings};

const SPANS_PER_BATCH: usize = 128;
const BATCH_PAUSE: Duration = Duration::from_millis(500);

pub fn provider(
    settings: &TelemetrySettings,
    client: &Client,
    endpoint: &Endpoint,
) -> Result<SdkTracerProvider, BoxError> {
    let collector = Collector::new(client, &settings.namespace, endpoint)?;
    let otlp = opentelemetry_otlp::SpanExporter::builder()
        .with_tonic()
        .with_channel(collector.channel.clone())
        .build()?;
    // The builder starts from the `OTEL_BSP_*` variables.
    let mut batches = BatchConfigBuilder::default();
    if variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE").is_none() {
        batches = batches.with_max_export_batch_size(SPANS_PER_BATCH);
    }
    if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
        batches = batches.with_scheduled_delay(BATCH_PAUSE);
    }
    let processor = BatchSpanProcessor::builder(Exporter { otlp, collector })
        .with_batch_config(batches.build());
    Ok(SdkTracerProvider::builder()
        .with_span_processor(processor.build())
        // Also where the API server's own trace is not sampled.
        .with_sampler(Sampler::AlwaysOn)
        .with_resource(resource(settings, &settings.deployment_name))
        .build())
}

/// Adds a line in the log when the collector fails.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    collector: Collector,
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.otlp.export(batch).await;
        self.collector.note(&result);
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
