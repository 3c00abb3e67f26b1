//! Reports: `wgpolicyk8s.io`, `openreports.io`, and the ephemeral ones of `reports.kyverno.io`.

use std::collections::BTreeMap;

use kanon_value::Str;

use crate::meta::{LabelSelector, ObjectReference, OwnerReference};

enumerations! {
    /// How a resource fared against a rule.
    pub enum Outcome {
        Pass = "pass",
        Fail = "fail",
        Warn = "warn",
        Error = "error",
        Skip = "skip",
    }

    /// How much a failure matters.
    pub enum Severity {
        Info = "info",
        Low = "low",
        Medium = "medium",
        High = "high",
        Critical = "critical",
    }
}

records! {
    /// What a PolicyReport or ClusterPolicyReport holds beside its metadata.
    pub struct Report {
        /// The resource that the results are about.
        #[field(atomic)]
        pub scope: Option<ObjectReference>,
        /// Selects the resources that the results are about.
        #[field(atomic)]
        pub scope_selector: Option<LabelSelector>,
        pub summary: Summary,
        /// One result for each policy and rule.
        pub results: Vec<ReportResult>,
    }

    /// What an OpenReports Report or ClusterReport holds beside its metadata.
    pub struct OpenReport {
        #[field(inline)]
        pub report: Report,
        /// The engine behind results that name none.
        pub source: Str,
        pub configuration: Option<ReportConfiguration>,
    }

    /// How the report was made.
    pub struct ReportConfiguration {
        #[field(required)]
        pub limits: ReportLimits,
    }

    /// Which results the report keeps.
    pub struct ReportLimits {
        /// The most results that it holds.
        pub max_results: i64,
        /// The outcomes that it holds.
        pub status_filter: Vec<Outcome>,
    }

    /// Results that wait to be merged into a resource's report.
    pub struct EphemeralReportSpec {
        /// The resource that the results are about.
        #[field(required, atomic)]
        pub owner: OwnerReference,
        pub summary: Summary,
        /// One result for each policy and rule.
        pub results: Vec<ReportResult>,
    }

    /// How many results have each outcome.
    #[derive(Copy, Hash)]
    pub struct Summary {
        /// Requirements that were met.
        #[field(write_empty)]
        pub pass: i64,
        /// Requirements that were not met.
        #[field(write_empty)]
        pub fail: i64,
        /// Requirements of unscored policies that were not met.
        #[field(write_empty)]
        pub warn: i64,
        /// Rules that could not be evaluated.
        #[field(write_empty)]
        pub error: i64,
        /// Rules that did not apply.
        #[field(write_empty)]
        pub skip: i64,
    }

    /// How a resource fared against one rule.
    #[derive(Hash)]
    pub struct ReportResult {
        /// The policy's name, or `namespace/name`.
        #[field(required)]
        pub policy: Str,
        /// The rule's name.
        pub rule: Str,
        /// The outcome.
        pub result: Option<Outcome>,
        /// The outcome, for people.
        pub message: Str,
        /// The engine or type of policy that gave the result.
        pub source: Str,
        /// Whether a failure counts as one, and not as a warning.
        pub scored: bool,
        /// The policy's category.
        pub category: Str,
        /// The policy's severity.
        pub severity: Option<Severity>,
        pub timestamp: Option<ResultTime>,
        /// Further facts about the result.
        pub properties: BTreeMap<Str, Str>,
        /// The resources that the result is about, if the report has no scope.
        pub resources: Vec<ObjectReference>,
        /// Selects the resources that the result is about.
        #[field(atomic)]
        pub resource_selector: Option<LabelSelector>,
    }

    /// When a result was found.
    #[derive(Copy, Hash, PartialOrd, Ord)]
    pub struct ResultTime {
        /// Seconds since 1970, in UTC.
        #[field(required)]
        pub seconds: i64,
        /// Nanoseconds within that second.
        #[field(required)]
        pub nanos: i32,
    }
}
