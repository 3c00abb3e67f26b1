//! Sums up policy reports, and lists the policies that have no results.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use kanon_api::FieldError;
use kanon_api::meta::ObjectReference;
use kanon_api::report::{Format, ReportResult, Severity, Summary};
use kanon_engine::{ObjectName, Outcome, Policy, Stage};
use kanon_value::{FieldPath, Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

const SECONDS_PER_DAY: i64 = 24 * 60 * 60;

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
                exceptions: entry.properties.get("exceptions").cloned().unwrap_or_default(),
            }));
        }
        Ok(())
    }

    pub fn keep_namespace(&mut self, namespace: &str) {
        self.rows.retain(|row| row.namespace == namespace);
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tally {
    #[serde(flatten)]
    pub counts: Summary,
    /// [`Self::exact_rate`], rounded down to one decimal, so that only no failure at all is 100.0.
    pub rate: f64,
}

impl Tally {
    fn of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Self {
        let mut counts = Summary::default();
        rows.into_iter().for_each(|row| counts.count(row.result));
        let permille = (counts.pass * 1000).checked_div(counts.pass + counts.fail).unwrap_or(1000);
        Self { counts, rate: permille as f64 / 10.0 }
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
    #[serde(flatten)]
    pub tally: Tally,
}

/// Most failures first.
fn grouped(rows: &[Row], key: fn(&Row) -> &Str) -> Vec<Group> {
    let mut members: BTreeMap<&Str, Vec<&Row>> = BTreeMap::new();
    rows.iter().for_each(|row| members.entry(key(row)).or_default().push(row));
    let mut groups: Vec<Group> = members
        .into_iter()
        .map(|(name, rows)| Group { name: name.clone(), tally: Tally::of(rows) })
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExceptionState {
    Expired,
    Expiring,
    /// In force, but no result names it.
    Unused,
    Live,
}

impl std::fmt::Display for ExceptionState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Expired => "expired",
            Self::Expiring => "expiring",
            Self::Unused => "unused",
            Self::Live => "live",
        })
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExceptionStatus {
    pub name: String,
    #[serde(serialize_with = "crate::serialize_display")]
    pub state: ExceptionState,
    pub policies: Vec<Str>,
    /// How many results it decided.
    pub results: usize,
    pub expires_at: Option<Timestamp>,
    /// A day that has begun counts.
    pub days_left: Option<i64>,
}

/// What is known besides the reports.
pub struct Inventory<'a> {
    pub now: Timestamp,
    /// Those that should have results.
    pub policies: Vec<&'a Policy>,
    /// Each one's document, and when it ends.
    pub exceptions: Vec<(&'a Value, Option<Timestamp>)>,
    /// An exception that ends this soon is expiring.
    pub notice: SignedDuration,
}

fn exception_statuses(rows: &[Row], inventory: &Inventory<'_>) -> Vec<ExceptionStatus> {
    // A result names an exception without its namespace, and a CEL exception a policy likewise.
    let bare = |name: &'_ str| Str::from(name.rsplit('/').next().unwrap_or_default());
    let mut uses: FxHashMap<(&str, Str), BTreeMap<&str, usize>> = FxHashMap::default();
    for row in rows {
        for name in row.exceptions.split(',').filter(|name| !name.is_empty()) {
            let by_namespace = uses.entry((name, bare(&row.policy))).or_default();
            *by_namespace.entry(&row.namespace).or_default() += 1;
        }
    }
    let status = |&(document, expires_at): &(&Value, Option<Timestamp>)| {
        let (name, spec) = (ObjectName::of(document), document.at(&["spec"]));
        let references = spec.list_at(&["policyRefs"]).iter().map(|it| it.str_at(&["name"]));
        let entries = spec.list_at(&["exceptions"]).iter().map(|it| it.str_at(&["policyName"]));
        let mut policies: Vec<Str> = references.chain(entries).map(Str::from).collect();
        policies.sort();
        policies.dedup();
        // Of several with one name, the one in a result's own namespace is taken to have decided it.
        let is_others = |namespace: &str| {
            let namesake = ObjectName { namespace: namespace.into(), name: name.name.clone() };
            namespace != name.namespace
                && inventory.exceptions.iter().any(|(it, _)| ObjectName::of(it) == namesake)
        };
        let counts = policies.iter().filter_map(|it| uses.get(&(name.name.as_str(), bare(it))));
        let results =
            counts.flatten().filter(|(at, _)| !is_others(at)).map(|(_, count)| count).sum();
        // One that only allows images or values lets the policy run, and is named in no result.
        let is_partial =
            ["images", "allowedValues"].iter().any(|key| !spec.list_at(&[key]).is_empty());
        let left = expires_at.map(|end| end.duration_since(inventory.now));
        let state = match left {
            Some(left) if !left.is_positive() => ExceptionState::Expired,
            _ if results == 0 && !is_partial => ExceptionState::Unused,
            Some(left) if left <= inventory.notice => ExceptionState::Expiring,
            _ => ExceptionState::Live,
        };
        let days_left =
            left.map(|left| (left.as_secs().max(0) + SECONDS_PER_DAY - 1) / SECONDS_PER_DAY);
        ExceptionStatus { name: name.to_string(), state, policies, results, expires_at, days_left }
    };
    let mut statuses: Vec<ExceptionStatus> = inventory.exceptions.iter().map(status).collect();
    statuses.sort_by(|a, b| (a.state, &a.name).cmp(&(b.state, &b.name)));
    statuses
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Compliance {
    pub time: Timestamp,
    pub summary: Tally,
    pub policies: Vec<Group>,
    /// Cluster-scoped resources are in the one with no name.
    pub namespaces: Vec<Group>,
    pub severities: Vec<Group>,
    pub silent_policies: Vec<SilentPolicy>,
    pub exceptions: Vec<ExceptionStatus>,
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
        rows.sort_by(|a, b| order(a).cmp(&order(b)));
        let mut severities = grouped(&rows, |row| &row.severity);
        severities.sort_by_key(|group| severity_rank(&group.name));
        Self {
            time: inventory.now,
            summary: Tally::of(&rows),
            policies: grouped(&rows, |row| &row.policy),
            namespaces: grouped(&rows, |row| &row.namespace),
            severities,
            silent_policies: silent_policies(&rows, &inventory.policies),
            exceptions: exception_statuses(&rows, inventory),
            results: rows,
        }
    }
}
