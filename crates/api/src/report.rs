//! Reports: `wgpolicyk8s.io`, `openreports.io`, and the ephemeral ones of `reports.kyverno.io`.

use std::collections::BTreeMap;

use kanon_value::{Str, Value};

use crate::Typed;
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
        pub pass: usize,
        /// Requirements that were not met.
        #[field(write_empty)]
        pub fail: usize,
        /// Requirements of unscored policies that were not met.
        #[field(write_empty)]
        pub warn: usize,
        /// Rules that could not be evaluated.
        #[field(write_empty)]
        pub error: usize,
        /// Rules that did not apply.
        #[field(write_empty)]
        pub skip: usize,
    }

    /// How a resource fared against one rule.
    #[derive(Hash)]
    pub struct ReportResult {
        /// The engine or type of policy that gave the result.
        #[field(write_empty)]
        pub source: Str,
        /// The policy's name, or `namespace/name`.
        #[field(required)]
        pub policy: Str,
        /// The rule's name.
        pub rule: Str,
        /// The policy's category.
        pub category: Str,
        /// The policy's severity.
        #[field(shaped(&Severity::SHAPE))]
        pub severity: Str,
        pub timestamp: ResultTime,
        /// The outcome.
        pub result: Outcome,
        /// Whether a failure counts as one, and not as a warning.
        pub scored: bool,
        /// The resources that the result is about, if the report has no scope.
        pub resources: Vec<ObjectReference>,
        /// The outcome, for people.
        pub message: Str,
        /// Further facts about the result.
        pub properties: BTreeMap<Str, Str>,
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

serializable!(ReportResult, Summary);

/// The API group that a report is written in. Both have the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    WgPolicy,
    OpenReports,
}

impl Format {
    pub fn api_version(self) -> &'static str {
        match self {
            Self::WgPolicy => "wgpolicyk8s.io/v1alpha2",
            Self::OpenReports => "openreports.io/v1alpha1",
        }
    }

    pub fn kind(self, namespaced: bool) -> &'static str {
        match (self, namespaced) {
            (Self::WgPolicy, true) => "PolicyReport",
            (Self::WgPolicy, false) => "ClusterPolicyReport",
            (Self::OpenReports, true) => "Report",
            (Self::OpenReports, false) => "ClusterReport",
        }
    }

    /// `report` as an object, which is of the namespaced kind if `metadata` has a namespace.
    pub fn document(self, metadata: Value, report: &Report) -> Value {
        let mut document = report.encode();
        document.set_at(&["apiVersion"], self.api_version());
        document.set_at(&["kind"], self.kind(!metadata.str_at(&["namespace"]).is_empty()));
        document.set_at(&["metadata"], metadata);
        if self == Self::OpenReports {
            document.set_at(&["source"], "");
        }
        document
    }
}

impl Report {
    pub fn new(scope: ObjectReference, results: Vec<ReportResult>) -> Self {
        Self { scope: Some(scope), scope_selector: None, summary: Summary::of(&results), results }
    }
}

impl Summary {
    pub fn of(results: &[ReportResult]) -> Self {
        let mut summary = Self::default();
        results.iter().for_each(|result| summary.count(result.result));
        summary
    }

    pub fn count(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Pass => &mut self.pass,
            Outcome::Fail => &mut self.fail,
            Outcome::Warn => &mut self.warn,
            Outcome::Error => &mut self.error,
            Outcome::Skip => &mut self.skip,
        } += 1;
    }
}

/// Why an item of `results` is not a result.
#[derive(Debug, thiserror::Error)]
pub enum NotAResult {
    #[error("missing field `{0}`")]
    Missing(&'static str),
    #[error("unknown result {0:?}")]
    UnknownOutcome(String),
}

impl ReportResult {
    /// Reads an item that any tool may have written. It needs only a policy and an outcome.
    pub fn parse(item: &Value) -> Result<Self, NotAResult> {
        let text = |field| item.at(&[field]).as_str().ok_or(NotAResult::Missing(field));
        text("policy")?;
        let outcome = text("result")?;
        Outcome::parse(outcome).ok_or_else(|| NotAResult::UnknownOutcome(outcome.into()))?;
        Ok(Self { resource_selector: None, ..Self::read(item) })
    }
}
