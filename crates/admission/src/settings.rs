use std::time::Duration;

use jiff::Timestamp;
use kanon_engine::admission::AdmissionFlags;
use kanon_value::Value;

/// Warnings about a policy or exception, as of a time. Each starts with its field and a colon.
pub type Advice = fn(&Value, Timestamp) -> Vec<String>;

#[derive(Clone, Debug)]
pub struct AdmissionSettings {
    pub options: AdmissionFlags,
    /// What the policy webhooks add to their own warnings.
    pub advice: Advice,
    /// For a request that does not say how long the API server waits.
    pub default_timeout: Duration,
    pub dump_payload: bool,
    pub dump_patches: bool,
    pub max_audit_workers: usize,
    pub max_audit_capacity: usize,
}
