//! Sums up policy reports, and lists the policies that have no results.

mod exceptions;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kanon_api::FieldError;
use kanon_api::meta::ObjectReference;
use kanon_api::report::{Format, ReportResult, Severity, Summary};
use kanon_engine::admission::placement::failure_actions;
use kanon_engine::report::{EXCEPTIONS_NEEDED, PARTIAL_EXCEPTIONS};
use kanon_engine::{Actions, ObjectName, Outcome, Policy, Stage};
use kanon_value::{FieldPath, Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

pub use self::exceptions::{ExceptionState, ExceptionSummary};
use crate::workload::Owners;

/// Whether `document` is a report of either API group and either scope.
pub fn is_report(document: &Value) -> bool {
    let group = |api_version: &'static str| api_version.split('/').next();
    let (own, kind) =
        (document.str_at(&["apiVersion"]).split('/').next(), document.str_at(&["kind"]));
    [Format::WgPolicy, Format::OpenReports].iter().any(|it| group(it.api_version()) == own)
        && kind.ends_with("Report")
}

/// One rule's result for one resource.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    #[serde(serialize_with = "crate::serialize_display")]
    pub result: Outcome,
    pub policy: Str,
    pub rule: Str,
    pub severity: Str,
    pub category: Str,
    pub namespace: Str,
    pub kind: Str,
    pub name: Str,
    pub message: Str,
    pub source: Str,
    /// The names of those that applied, with commas.
    pub exceptions: Str,
    /// The resource's last owner or else itself, as `Kind/name`.
    pub workload: Str,
    /// Its policy's: `Enforce`, `Audit`, `Warn` or `Enforce and Audit`, if that is known.
    pub action: &'static str,
    #[serde(skip)]
    partial_exceptions: Str,
    /// Also if that was not found out.
    #[serde(skip)]
    needs_exceptions: bool,
}

/// The results of any number of reports.
#[derive(Debug, Default)]
pub struct Results {
    rows: Vec<Row>,
    seen: FxHashSet<(ObjectName, Str)>,
}

impl Results {
    /// A cluster that moved from one API group to the other has a resource's report in both, and the
    /// first counts.
    pub fn add(&mut self, report: &Value) -> Result<(), FieldError> {
        let scope = ObjectReference::parse(report.at(&["scope"]));
        let name = ObjectName::of(report);
        let uid = scope.as_ref().map(|scope| scope.uid.clone()).filter(|uid| !uid.is_empty());
        if uid.is_some_and(|uid| !self.seen.insert((name.clone(), uid))) {
            return Ok(());
        }
        let path = FieldPath::of(&["results"]);
        if !matches!(report.at(&["results"]), Value::Null | Value::List(_)) {
            return Err(FieldError::new(&path, "expected a list"));
        }
        let whole = ObjectReference { namespace: name.namespace, ..ObjectReference::default() };
        for (index, item) in report.list_at(&["results"]).iter().enumerate() {
            let entry = ReportResult::parse(item)
                .map_err(|error| FieldError::new(&path.join(index), error.to_string()))?;
            let resources = match entry.resources.as_slice() {
                [] => std::slice::from_ref(scope.as_ref().unwrap_or(&whole)),
                listed => listed,
            };
            let property = |key| entry.properties.get(key).cloned().unwrap_or_default();
            self.rows.extend(resources.iter().map(|resource| Row {
                result: entry.result,
                policy: entry.policy.clone(),
                rule: entry.rule.clone(),
                severity: entry.severity.clone(),
                category: entry.category.clone(),
                namespace: resource.namespace.clone(),
                kind: resource.kind.clone(),
                name: resource.name.clone(),
                message: entry.message.clone(),
                source: entry.source.clone(),
                exceptions: property("exceptions"),
                workload: Str::default(),
                action: "",
                partial_exceptions: property(PARTIAL_EXCEPTIONS),
                needs_exceptions: property(EXCEPTIONS_NEEDED) != "false",
            }));
        }
        Ok(())
    }

    pub fn has_kind(&self, kind: &str) -> bool {
        self.rows.iter().any(|row| row.kind == kind)
    }

    pub fn keep_namespace(&mut self, namespace: &str) {
        self.rows.retain(|row| row.namespace == namespace);
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    #[serde(flatten)]
    pub counts: Summary,
    /// [`Self::exact_rate`], rounded down to one decimal, so that only no failure at all is 100.0.
    pub rate: f64,
    /// How many have results, and how many of those have one that fails.
    pub workloads: usize,
    pub failing_workloads: usize,
}

impl Tally {
    fn of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let (mut counts, mut workloads) = (Summary::default(), FxHashMap::<_, bool>::default());
        for row in rows {
            counts.count(row.result);
            *workloads.entry((&row.namespace, &row.workload)).or_default() |=
                row.result == Outcome::Fail;
        }
        let failing_workloads = workloads.values().filter(|fails| **fails).count();
        let permille = (counts.pass * 1000).checked_div(counts.pass + counts.fail).unwrap_or(1000);
        Self { counts, rate: permille as f64 / 10.0, workloads: workloads.len(), failing_workloads }
    }

    /// pass / (pass + fail) as a percentage, and 100 if there is neither.
    pub fn exact_rate(&self) -> f64 {
        match self.counts.pass + self.counts.fail {
            0 => 100.0,
            judged => (self.counts.pass * 100) as f64 / judged as f64,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub name: Str,
    /// A policy's, if that is known.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub action: &'static str,
    #[serde(flatten)]
    pub tally: Tally,
}

/// Most failures first.
fn grouped(rows: &[Row], key: fn(&Row) -> &Str) -> Vec<Group> {
    let mut members: BTreeMap<&Str, Vec<&Row>> = BTreeMap::new();
    rows.iter().for_each(|row| members.entry(key(row)).or_default().push(row));
    let mut groups: Vec<Group> = members
        .into_iter()
        .map(|(name, rows)| Group { name: name.clone(), action: "", tally: Tally::of(rows) })
        .collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.tally.counts.fail));
    groups
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Silence {
    NoResults,
    OnlySkips,
    /// With or without skips.
    OnlyErrors,
}

/// A policy that has judged nothing, and so is not known to be complied with.
#[derive(Debug, Serialize)]
pub struct SilentPolicy {
    pub policy: Str,
    pub problem: Silence,
    pub explanation: String,
}

fn silent_policies(rows: &[Row], policies: &[&Policy]) -> Vec<SilentPolicy> {
    let mut members: BTreeMap<(&str, &str), Vec<&Row>> = BTreeMap::new();
    rows.iter().for_each(|row| members.entry((&row.policy, &row.source)).or_default().push(row));
    let mut silent = Vec::new();
    for policy in policies {
        let name = policy.name().to_string();
        let judges = policy.has_stage(Stage::Validate) || policy.has_stage(Stage::VerifyImages);
        if judges && !members.contains_key(&(name.as_str(), policy.kind().family().report_source()))
        {
            let explanation = if policy.traits().background || policy.kind().is_native() {
                "no results: it matches nothing that a scan sees, or no scan has run yet"
            } else {
                "no results: it is not for scans, and no admitted request has matched it"
            };
            let (problem, explanation) = (Silence::NoResults, explanation.into());
            silent.push(SilentPolicy { policy: name.into(), problem, explanation });
        }
    }
    for ((policy, _), rows) in members {
        let Summary { pass, fail, warn, error, .. } = Tally::of(rows.iter().copied()).counts;
        let (problem, words, outcome) = match error {
            _ if pass + fail + warn > 0 => continue,
            0 => (Silence::OnlySkips, "only skips", Outcome::Skip),
            _ => (Silence::OnlyErrors, "errors and no verdict", Outcome::Error),
        };
        let example = rows.iter().find(|row| row.result == outcome && !row.message.is_empty());
        let example = example.map(|row| format!(": {}", row.message)).unwrap_or_default();
        let explanation = format!("{words}{example}");
        silent.push(SilentPolicy { policy: policy.into(), problem, explanation });
    }
    silent.sort_by(|a, b| a.policy.cmp(&b.policy));
    silent
}

/// What is known besides the reports.
pub struct Inventory<'a> {
    pub now: Timestamp,
    /// What to call the cluster.
    pub cluster: Option<Str>,
    /// Those that should have results.
    pub policies: Vec<&'a Policy>,
    /// Each one's document, and when it ends.
    pub exceptions: Vec<(&'a Value, Option<Timestamp>)>,
    pub owners: Owners,
    /// An exception that ends this soon is expiring.
    pub notice: SignedDuration,
    /// An earlier use of an exception at admission no longer counts.
    pub used_within: SignedDuration,
}

/// What a failure does, in the words of a classic policy.
fn action(policy: &Policy) -> &'static str {
    match failure_actions(policy) {
        Actions { deny: true, audit: true, .. } if policy.kind().has_rules() => "Enforce and Audit",
        Actions { deny: true, .. } => "Enforce",
        Actions { warn: true, .. } => "Warn",
        Actions { audit: true, .. } => "Audit",
        _ => "",
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Compliance {
    pub time: Timestamp,
    pub cluster: Option<Str>,
    pub summary: Tally,
    pub policies: Vec<Group>,
    /// Cluster-scoped resources are in the one with no name.
    pub namespaces: Vec<Group>,
    pub severities: Vec<Group>,
    pub silent_policies: Vec<SilentPolicy>,
    pub exceptions: Vec<ExceptionSummary>,
    /// The gravest first.
    pub results: Vec<Row>,
}

fn severity_rank(severity: &str) -> usize {
    let mut gravest_first = Severity::ALL.iter().rev();
    gravest_first.position(|known| known.as_str() == severity).unwrap_or(Severity::ALL.len())
}

impl Compliance {
    pub fn new(Results { mut rows, .. }: Results, inventory: &Inventory<'_>) -> Self {
        fn order(row: &Row) -> impl Ord {
            let outcomes = [Outcome::Fail, Outcome::Error, Outcome::Warn, Outcome::Skip];
            let gravity =
                outcomes.iter().position(|it| *it == row.result).unwrap_or(outcomes.len());
            let place = (&row.namespace, &row.kind, &row.name);
            (gravity, severity_rank(&row.severity), &row.policy, place, &row.rule)
        }
        let source = |it: &Policy| {
            (Str::from(it.name().to_string()), Str::from(it.kind().family().report_source()))
        };
        let actions =
            FxHashMap::from_iter(inventory.policies.iter().map(|it| (source(it), action(it))));
        for row in &mut rows {
            let (namespace, kind, name) =
                (row.namespace.clone(), row.kind.clone(), row.name.clone());
            let resource = ObjectReference { namespace, kind, name, ..ObjectReference::default() };
            let ObjectReference { kind, name, .. } = inventory.owners.workload_of(&resource);
            row.workload = format!("{kind}/{name}").into();
            row.action =
                actions.get(&(row.policy.clone(), row.source.clone())).copied().unwrap_or_default();
        }
        let actions = FxHashMap::from_iter(rows.iter().map(|row| (row.policy.clone(), row.action)));
        let mut policies = grouped(&rows, |row| &row.policy);
        policies
            .iter_mut()
            .for_each(|it| it.action = actions.get(&it.name).copied().unwrap_or_default());
        rows.sort_by(|a, b| order(a).cmp(&order(b)));
        let mut severities = grouped(&rows, |row| &row.severity);
        severities.sort_by_key(|group| severity_rank(&group.name));
        Self {
            time: inventory.now,
            cluster: inventory.cluster.clone(),
            summary: Tally::of(&rows),
            policies,
            namespaces: grouped(&rows, |row| &row.namespace),
            severities,
            silent_policies: silent_policies(&rows, &inventory.policies),
            exceptions: exceptions::summaries(&rows, inventory),
            results: rows,
        }
    }
}
