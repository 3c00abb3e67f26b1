use kanon_certificates::ServerIdentity;

use crate::{LogFormat, TimeFormat};

pub struct TelemetrySettings {
    /// kanon's own, which holds the ConfigMap and the Secrets named here.
    pub namespace: String,
    pub deployment_name: String,
    pub pod_name: String,
    pub log: LogSettings,
    /// `None` if none are collected.
    pub metrics: Option<MetricsSettings>,
    /// Where traces are sent, if anywhere.
    pub traces: Option<Endpoint>,
}

pub struct LogSettings {
    pub verbosity: u8,
    pub format: LogFormat,
    pub time: TimeFormat,
    /// Whether lines are coloured on a terminal.
    pub color: bool,
}

pub struct MetricsSettings {
    pub config_map: String,
    pub export: MetricsExport,
}

/// How metrics leave the process.
pub enum MetricsExport {
    Prometheus { host: String, port: u16, tls: Option<ServerIdentity> },
    Otlp(Endpoint),
}

/// An OpenTelemetry collector.
#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    /// The Secret whose `ca.pem` signs the collector's certificate; empty for plain text.
    pub ca_secret: String,
}
