use std::time::Duration;

/// The fields are named after the flags that set them.
#[derive(Clone, Debug)]
pub struct ReportSettings {
    pub admission_reports: bool,
    /// Both `--policyReports` and `--aggregateReports`.
    pub policy_reports: bool,
    pub openreports_enabled: bool,
    pub enable_reporting: Vec<String>,
    pub allowed_results: Vec<String>,
    pub background_scan: bool,
    pub background_scan_interval: Duration,
    pub background_scan_workers: usize,
    pub aggregation_workers: usize,
    pub skip_resource_filters: bool,
    pub max_admission_reports: usize,
    pub max_background_reports: usize,
}
