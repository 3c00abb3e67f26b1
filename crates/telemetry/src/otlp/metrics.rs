//! Sends the metrics at intervals. They are cumulative, so the next export makes up for a lost one.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use kanon_client::Client;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use opentelemetry_proto::tonic::common::v1::any_value::Value::StringValue;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value::AsInt;
use opentelemetry_proto::tonic::metrics::v1::{
    AggregationTemporality, Gauge, Histogram, HistogramDataPoint, Metric, NumberDataPoint,
    ResourceMetrics, ScopeMetrics, Sum,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;

use super::collector::Collector;
use super::{SCOPE, resource, variable};
use crate::metrics::{ALL, Family, Kind, Reading, counting_since};
use crate::{Endpoint, TelemetrySettings};

const PERIOD: Duration = Duration::from_secs(2);
/// Keeps a request well under the 4 MiB that collectors accept by default.
const SERIES_PER_REQUEST: usize = 1000;

pub async fn send(settings: &TelemetrySettings, client: &Client, endpoint: &Endpoint) {
    let collector = match Collector::new(client, &settings.namespace, endpoint) {
        Ok(collector) => collector,
        Err(error) => return tracing::error!(host = endpoint.host, %error, "cannot send metrics"),
    };
    let mut service = MetricsServiceClient::new(collector.channel.clone());
    if setting("COMPRESSION").is_some_and(|it| it == "gzip") {
        service = service.send_compressed(CompressionEncoding::Gzip);
    }
    let headers = MetadataMap::from_headers(headers(&setting("HEADERS").unwrap_or_default()));
    // Kyverno's metrics name this service in every controller, and dashboards select by it.
    let described = resource(settings, SCOPE);
    let attributes = described.iter().map(|(key, value)| attribute(key.as_str(), &value.as_str()));
    let resource = Resource { attributes: attributes.collect(), ..Resource::default() };
    loop {
        tokio::time::sleep(PERIOD).await;
        for family in ALL {
            for metric in encode(family) {
                let mut request = tonic::Request::new(request(resource.clone(), metric));
                *request.metadata_mut() = headers.clone();
                collector.note(&service.export(request).await);
            }
        }
    }
}

/// The variable for metrics, or else the one for every signal.
fn setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_METRICS_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// Reads `name=value,name=value`, whose values are percent-encoded.
fn headers(list: &str) -> HeaderMap {
    let header = |pair: &str| {
        let (name, value) = pair.split_once('=')?;
        let value = Vec::from_iter(percent_encoding::percent_decode_str(value.trim()));
        Some((HeaderName::try_from(name.trim()).ok()?, HeaderValue::try_from(value).ok()?))
    };
    list.split(',').filter_map(header).collect()
}

fn request(resource: Resource, metric: Metric) -> ExportMetricsServiceRequest {
    let scope =
        Some(InstrumentationScope { name: SCOPE.into(), ..InstrumentationScope::default() });
    let scope_metrics =
        vec![ScopeMetrics { scope, metrics: vec![metric], ..ScopeMetrics::default() }];
    let metrics =
        ResourceMetrics { resource: Some(resource), scope_metrics, ..ResourceMetrics::default() };
    ExportMetricsServiceRequest { resource_metrics: vec![metrics] }
}

fn attribute(key: &str, text: &str) -> KeyValue {
    let value = Some(AnyValue { value: Some(StringValue(text.into())) });
    KeyValue { key: key.into(), value, ..KeyValue::default() }
}

fn encode(family: &Family) -> Vec<Metric> {
    let Reading { bounds, series } = family.read();
    let series = Vec::from_iter(series);
    let [start_time_unix_nano, time_unix_nano] = [counting_since(), Timestamp::now()]
        .map(|time| time.as_nanosecond().try_into().unwrap_or_default());
    let aggregation_temporality = AggregationTemporality::Cumulative.into();
    let metrics = series.chunks(SERIES_PER_REQUEST).map(|series| {
        let points = series.iter().map(|(labels, point)| {
            (labels.iter().map(|(name, value)| attribute(name, value)).collect(), point)
        });
        let numbers = points.clone().map(|(attributes, point)| NumberDataPoint {
            attributes,
            start_time_unix_nano,
            time_unix_nano,
            value: Some(AsInt(point.count.cast_signed())),
            ..NumberDataPoint::default()
        });
        let histograms = points.map(|(attributes, point)| HistogramDataPoint {
            attributes,
            start_time_unix_nano,
            time_unix_nano,
            count: point.count,
            sum: Some(point.sum),
            bucket_counts: point.buckets.to_vec(),
            explicit_bounds: bounds.to_vec(),
            ..HistogramDataPoint::default()
        });
        let data = match family.kind {
            Kind::Gauge => Data::Gauge(Gauge { data_points: numbers.collect() }),
            Kind::Counter => Data::Sum(Sum {
                data_points: numbers.collect(),
                aggregation_temporality,
                is_monotonic: true,
            }),
            Kind::Histogram => Data::Histogram(Histogram {
                data_points: histograms.collect(),
                aggregation_temporality,
            }),
        };
        Metric {
            name: family.instrument().into(),
            description: family.help.into(),
            data: Some(data),
            ..Metric::default()
        }
    });
    metrics.collect()
}
