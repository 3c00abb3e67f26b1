//! Whether each exception is still needed, from the reports and from what admission noted in its status.

use jiff::Timestamp;
use kanon_api::Typed;
use kanon_api::exception_status::ExceptionStatus;
use kanon_engine::ObjectName;
use kanon_value::{Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

use super::{Inventory, Row};

const SECONDS_PER_DAY: i64 = 24 * 60 * 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum ExceptionState {
    Expired,
    /// All that it applied to would pass without it.
    NoLongerNeeded,
    /// It applies to no stored resource, and admission has not used it lately.
    NotSeen,
    Needed,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ExceptionSummary {
    pub name: String,
    pub state: ExceptionState,
    /// The state in words, with the time since which it was not seen.
    pub description: String,
    pub policies: Vec<Str>,
    /// How many results it applied to.
    pub results: usize,
    /// The workloads that need it, each as `Kind namespace/name`.
    pub needed_by: Vec<Str>,
    /// At admission.
    pub last_used: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
    /// A day that has begun counts.
    pub days_left: Option<i64>,
    pub expiring: bool,
}

fn workload_of(row: &Row) -> Str {
    let (kind, name) = row.workload.split_once('/').unwrap_or_default();
    let slash = if row.namespace.is_empty() { "" } else { "/" };
    format!("{kind} {}{slash}{name}", row.namespace).into()
}

pub(super) fn summaries(rows: &[Row], inventory: &Inventory<'_>) -> Vec<ExceptionSummary> {
    // A result names an exception without its namespace, and a CEL exception a policy likewise.
    let bare = |name: &'_ str| Str::from(name.rsplit('/').next().unwrap_or_default());
    let mut uses: FxHashMap<(&str, Str, Option<&str>), Vec<&Row>> = FxHashMap::default();
    let known = FxHashSet::from_iter(inventory.exceptions.iter().map(|(it, _)| ObjectName::of(it)));
    for row in rows {
        let names =
            [&row.exceptions, &row.partial_exceptions].into_iter().flat_map(|it| it.split(','));
        for name in names.filter(|name| !name.is_empty()) {
            // Of several with one name, the one in a result's own namespace is taken to have decided it.
            let own = ObjectName { namespace: row.namespace.clone(), name: name.into() };
            let home = known.contains(&own).then_some(row.namespace.as_str());
            uses.entry((name, bare(&row.policy), home)).or_default().push(row);
        }
    }
    let summary = |&(document, expires_at): &(&Value, Option<Timestamp>)| {
        let (name, spec) = (ObjectName::of(document), document.at(&["spec"]));
        let references = spec.list_at(&["policyRefs"]).iter().map(|it| it.str_at(&["name"]));
        let entries = spec.list_at(&["exceptions"]).iter().map(|it| it.str_at(&["policyName"]));
        let mut policies: Vec<Str> = references.chain(entries).map(Str::from).collect();
        policies.sort();
        policies.dedup();
        let keys = policies.iter().flat_map(|policy| {
            [Some(name.namespace.as_str()), None]
                .map(|home| (name.name.as_str(), bare(policy), home))
        });
        let results = Vec::from_iter(keys.filter_map(|key| uses.get(&key)).flatten());
        let status = ExceptionStatus::read(document.at(&["status"]));
        let is_recent = |time: Option<Timestamp>| {
            time.is_some_and(|it| inventory.now.duration_since(it) <= inventory.used_within)
        };
        let stored = results.iter().filter(|row| row.needs_exceptions).map(|row| workload_of(row));
        let admitted =
            status.needed_by.iter().filter(|it| is_recent(it.time)).map(|it| it.workload.clone());
        let mut needed_by = Vec::from_iter(stored.chain(admitted));
        needed_by.sort();
        needed_by.dedup();
        let left = expires_at.map(|end| end.duration_since(inventory.now));
        let (state, description) = match status.last_used.or(status.observed_since) {
            _ if left.is_some_and(|left| !left.is_positive()) => {
                (ExceptionState::Expired, "expired".into())
            }
            _ if !needed_by.is_empty() => (ExceptionState::Needed, "needed".into()),
            _ if !results.is_empty() || is_recent(status.last_used) => {
                (ExceptionState::NoLongerNeeded, "no longer needed".into())
            }
            Some(since) => (ExceptionState::NotSeen, format!("not seen since {since:.0}")),
            None => (ExceptionState::NotSeen, "not seen in these reports".into()),
        };
        ExceptionSummary {
            name: name.to_string(),
            state,
            description,
            policies,
            results: results.len(),
            needed_by,
            last_used: status.last_used,
            expires_at,
            days_left: left
                .map(|left| (left.as_secs().max(0) + SECONDS_PER_DAY - 1) / SECONDS_PER_DAY),
            expiring: left.is_some_and(|left| left.is_positive() && left <= inventory.notice),
        }
    };
    let mut summaries = Vec::from_iter(inventory.exceptions.iter().map(summary));
    summaries.sort_by(|a, b| (a.state, &a.name).cmp(&(b.state, &b.name)));
    summaries
}
