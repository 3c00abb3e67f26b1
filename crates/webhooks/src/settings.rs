use std::time::Duration;

use kanon_engine::admission::AdmissionFlags;

use crate::Address;

/// What the flags say about the webhook configurations. The ConfigMap adds to it.
#[derive(Clone, Debug)]
pub struct Registration {
    pub namespace: String,
    /// Register a shadow's webhooks, in configurations that the chart made.
    pub is_shadow: bool,
    pub service_name: String,
    pub service_port: u16,
    /// Where the API server reaches this process, in place of the Service.
    pub address: Option<Address>,
    /// In seconds.
    pub webhook_timeout: i32,
    pub options: AdmissionFlags,
    /// Whether this process also runs the admission role, whose server the cleanup role then shares.
    pub serves_admission: bool,
    pub exclude_bootstrap_resources: bool,
    pub admission_reports: bool,
    pub path_lifetime: Duration,
    /// The labels of Pods that serve only Kyverno's paths.
    pub foreign_replicas: Option<String>,
    /// The ClusterRole with which the configurations are deleted; without one, kanon's Namespace.
    pub owner_role: Option<String>,
}
