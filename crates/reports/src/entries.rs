//! Making, reading, comparing and merging the entries of a report.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_api::report::{ReportResult, ResultTime};
use kanon_engine::report;
use kanon_engine::{GroupVersionKind, Outcome, Policy, RuleResult};
use kanon_telemetry::Redactor;
use kanon_telemetry::shortened;
use kanon_value::{Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::{Plan, ResultSource, ResultState};
use crate::{Digest, kept_digest};

/// A message may quote a whole object, and a report must fit in etcd.
const MAX_TEXT: usize = 8192;
/// Half of what etcd takes by default leaves room for the rest of the report.
const MAX_BYTES: usize = 768 << 10;
const MAX_ENTRIES: usize = 4096;
/// More than the names of an entry's fields, its outcome and its time take.
const FIELD_NAME_BYTES: usize = 200;
/// What JSON makes of a control character.
const LONGEST_ESCAPE: usize = 6;
/// What the texts of a report that is too large are cut to, in turn.
const SHORTER_TEXTS: [usize; 2] = [1024, 128];
const GRAVEST_FIRST: [Outcome; 5] =
    [Outcome::Fail, Outcome::Error, Outcome::Warn, Outcome::Pass, Outcome::Skip];

pub fn entry(
    policy: &Policy,
    rule: &RuleResult,
    redactor: &Redactor,
    now: Timestamp,
) -> ReportResult {
    let mut entry = report::result(policy, rule, now);
    texts(&mut entry).for_each(|text| *text = redactor.redact(std::mem::take(text)));
    report::add_effects(&mut entry, &rule.effects);
    shorten(&mut entry, MAX_TEXT);
    entry
}

/// A `results` list. An item that is not an entry is left out.
pub fn read(results: &[Value]) -> Vec<ReportResult> {
    // A report on one resource lists no others, and each would take much more memory than its JSON.
    let items = results.iter().filter(|item| item.list_at(&["resources"]).len() <= 1);
    // One more than a report may hold tells that it must be written again.
    items.filter_map(|item| ReportResult::parse(item).ok()).take(MAX_ENTRIES + 1).collect()
}

/// A report has one entry for each of these. A CEL policy is one rule, whatever its result is named.
pub fn slot(entry: &ReportResult) -> (Str, Str, Str) {
    let rule = if entry.source == "kyverno" { entry.rule.clone() } else { Str::default() };
    (entry.policy.clone(), rule, entry.source.clone())
}

/// Sorts the entries of one evaluation, and keeps the gravest where a rule gave several.
pub fn consolidated(mut entries: Vec<ReportResult>) -> Vec<ReportResult> {
    entries.sort_by_cached_key(|entry| (slot(entry), mildness(entry)));
    entries.dedup_by_key(|entry| slot(entry));
    fitted(entries)
}

fn mildness(entry: &ReportResult) -> Option<usize> {
    GRAVEST_FIRST.iter().position(|it| *it == entry.result)
}

/// About the bytes of `entries` as JSON, were nothing escaped.
pub fn size(entries: &[ReportResult]) -> usize {
    let of_entry = |entry: &ReportResult| {
        let ReportResult { source, policy, rule, category, severity, message, .. } = entry;
        if !entry.resources.is_empty() || entry.resource_selector.is_some() {
            return json_size(std::slice::from_ref(entry));
        }
        let properties = entry.properties.iter().map(|(key, text)| key.len() + text.len() + 6);
        let texts = [source, policy, rule, category, severity, message].map(|it| it.len());
        FIELD_NAME_BYTES + texts.into_iter().chain(properties).sum::<usize>()
    };
    entries.iter().map(of_entry).sum()
}

fn json_size(entries: &[ReportResult]) -> usize {
    entries.iter().map(|entry| serde_json::to_vec(entry).map_or(0, |json| json.len())).sum()
}

/// Sorts `entries`, and makes them fit in one object: first by cutting their texts, and then by leaving
/// out those of namespaced policies before the others, the mildest first.
pub fn fitted(mut entries: Vec<ReportResult>) -> Vec<ReportResult> {
    let fits = |entries: &[ReportResult]| {
        entries.len() <= MAX_ENTRIES
            && (LONGEST_ESCAPE * size(entries) <= MAX_BYTES || json_size(entries) <= MAX_BYTES)
    };
    let mut is_fitting = fits(&entries);
    for limit in SHORTER_TEXTS {
        if !is_fitting {
            entries.iter_mut().for_each(|entry| shorten(entry, limit));
            is_fitting = fits(&entries);
        }
    }
    if !is_fitting {
        entries.sort_by_cached_key(|it| (it.policy.contains('/'), mildness(it), slot(it)));
        let all = entries.len();
        let mut left = MAX_BYTES;
        entries.retain(|entry| {
            left.checked_sub(json_size(std::slice::from_ref(entry)))
                .map(|rest| left = rest)
                .is_some()
        });
        entries.truncate(MAX_ENTRIES);
        tracing::warn!(
            left_out = all - entries.len(),
            "a report is limited to {MAX_ENTRIES} results and {MAX_BYTES} bytes"
        );
    }
    report::sort(&mut entries);
    entries
}

/// The texts that may quote an object. The engine's own properties hold names, which later decide
/// whether the entry stands.
fn texts(entry: &mut ReportResult) -> impl Iterator<Item = &mut Str> {
    let properties = entry.properties.iter_mut();
    let quoting = properties.filter(|(key, _)| !matches!(key.as_str(), "process" | "exceptions"));
    quoting.map(|(_, text)| text).chain([&mut entry.message])
}

fn shorten(entry: &mut ReportResult, limit: usize) {
    texts(entry).for_each(|text| *text = shortened(std::mem::take(text), limit));
}

/// Everything in an entry but its time.
fn substance(entry: &ReportResult) -> impl std::hash::Hash {
    let ReportResult {
        source,
        policy,
        rule,
        category,
        severity,
        timestamp: _,
        result,
        scored,
        resources,
        message,
        properties,
        resource_selector: _,
    } = entry;
    (source, policy, rule, category, severity, result, scored, resources, message, properties)
}

/// Equal for reports that say the same; `None` for no entries, and so no report.
pub fn digest<'a>(entries: impl IntoIterator<Item = &'a ReportResult>) -> Option<Digest> {
    let substances = Vec::from_iter(entries.into_iter().map(substance));
    (!substances.is_empty()).then(|| kept_digest(&substances))
}

/// Equal for entries that say the same.
pub fn essence(entry: &ReportResult) -> u64 {
    super::digest(&substance(entry))
}

/// `older` with each of `newer` in its slot, except where `older` is in fact the more recent.
pub fn overlaid(
    older: Vec<ReportResult>,
    newer: impl IntoIterator<Item = ReportResult>,
) -> Vec<ReportResult> {
    let mut slots = BTreeMap::new();
    for entry in older.into_iter().chain(newer) {
        let seconds = |entry: &ReportResult| entry.timestamp.seconds;
        if slots.get(&slot(&entry)).is_none_or(|known| seconds(known) <= seconds(&entry)) {
            slots.insert(slot(&entry), entry);
        }
    }
    slots.into_values().collect()
}

/// What is new about one resource.
#[derive(Default)]
pub struct NewResults {
    /// All that a scan finds, or `None` if the resource was not evaluated.
    pub scanned: Option<Vec<ReportResult>>,
    pub recorded: Vec<ReportResult>,
}

impl NewResults {
    /// The entries of the report that holds `stored`. One that says what it said keeps its time.
    pub fn applied_to(
        &self,
        stored: &[ReportResult],
        plan: &Plan,
        kind: &GroupVersionKind,
    ) -> Vec<ReportResult> {
        let having = |entries: &[ReportResult], state_of| -> Vec<ReportResult> {
            entries
                .iter()
                .filter(|entry| plan.state_of(&ResultSource::of(entry), kind) == state_of)
                .cloned()
                .collect()
        };
        let mut entries =
            self.scanned.clone().unwrap_or_else(|| having(stored, ResultState::Scanned));
        let mut recorded = overlaid(
            having(stored, ResultState::Recorded),
            having(&self.recorded, ResultState::Recorded),
        );
        let scanned = LazyCell::new(|| FxHashSet::from_iter(entries.iter().map(slot)));
        recorded.retain(|entry| !scanned.contains(&slot(entry)));
        drop(scanned);
        entries.extend(recorded);
        entries.retain(|entry| plan.allows(entry));
        let mut entries = fitted(entries);
        let times: FxHashMap<_, ResultTime> =
            stored.iter().map(|old| (essence(old), old.timestamp)).collect();
        for entry in entries.iter_mut().filter(|_| !times.is_empty()) {
            entry.timestamp = times.get(&essence(entry)).copied().unwrap_or(entry.timestamp);
        }
        entries
    }
}

#[cfg(test)]
mod tests {
    use Outcome::{Fail, Pass, Skip};

    use super::*;
    use crate::ReportSettings;
    use crate::fixtures::{classic, entry, plan_with, resource, settings};

    #[test]
    fn a_report_fits_also_if_its_texts_grow_when_they_are_escaped() {
        let long = |number: usize| ReportResult {
            message: "\u{1}".repeat(MAX_TEXT).into(),
            ..entry(&number.to_string(), Fail, 0)
        };
        let entries = Vec::from_iter((0..20).map(long));
        assert!(size(&entries) < MAX_BYTES && json_size(&entries) > MAX_BYTES);
        assert!(json_size(&fitted(entries)) <= MAX_BYTES);
    }

    /// Policies `a` and `b` are scanned, and `c` is not.
    fn apply(
        settings: ReportSettings,
        update: &NewResults,
        stored: &[ReportResult],
    ) -> Vec<ReportResult> {
        let mut recorded = classic("c", &["Pod"]);
        recorded.set_at(&["spec", "background"], false);
        let plan =
            plan_with(settings, &[classic("a", &["Pod"]), classic("b", &["Pod"]), recorded], 0);
        update.applied_to(stored, &plan, &resource("Pod").kind)
    }

    #[test]
    fn a_scan_replaces_its_entries_whole_and_keeps_the_recorded() {
        let stored = ["a", "b", "c", "deleted"].map(|policy| entry(policy, Fail, 1));
        let update = NewResults { scanned: Some(vec![entry("b", Pass, 2)]), recorded: Vec::new() };
        assert_eq!(apply(settings(), &update, &stored), [entry("b", Pass, 2), entry("c", Fail, 1)]);
    }

    #[test]
    fn the_same_verdict_again_changes_nothing() {
        let stored = [entry("a", Fail, 1), entry("c", Pass, 1)];
        let update = NewResults {
            scanned: Some(vec![entry("a", Fail, 9)]),
            recorded: vec![entry("c", Pass, 9)],
        };
        assert_eq!(apply(settings(), &update, &stored), stored);
        assert_eq!(digest(&[entry("a", Fail, 1)]), digest(&[entry("a", Fail, 9)]));
        assert_ne!(digest(&[entry("a", Fail, 1)]), digest(&[entry("a", Pass, 1)]));
    }

    #[test]
    fn a_recorded_entry_replaces_neither_a_scanned_nor_a_newer_one() {
        let stored = [entry("a", Fail, 1), entry("c", Fail, 5)];
        let update =
            NewResults { scanned: None, recorded: vec![entry("a", Pass, 9), entry("c", Pass, 4)] };
        assert_eq!(apply(settings(), &update, &stored), stored);
    }

    #[test]
    fn a_result_that_is_not_shown_still_ends_the_failure_before_it() {
        let update = NewResults { scanned: None, recorded: vec![entry("c", Pass, 2)] };
        assert_eq!(
            apply(
                ReportSettings { allowed_results: vec!["fail".into()], ..settings() },
                &update,
                &[entry("c", Fail, 1)]
            ),
            []
        );
    }

    #[test]
    fn of_several_results_of_a_rule_a_failure_is_kept() {
        let entries = vec![
            entry("b", Skip, 0),
            entry("a", Pass, 0),
            entry("a", Fail, 0),
            entry("a", Pass, 0),
        ];
        assert_eq!(consolidated(entries), [entry("a", Fail, 0), entry("b", Skip, 0)]);
    }

    #[test]
    fn a_report_fits_in_etcd_and_a_tenant_cannot_push_out_the_clusters_results() {
        for (count, keeps_all) in [(200, true), (9000, false)] {
            let message = Str::from("\u{1}".repeat(MAX_TEXT / count * 200));
            let tenant =
                |n| ReportResult { message: message.clone(), ..entry(&format!("t/{n}"), Fail, 0) };
            let entries = fitted((0..count).map(tenant).chain([entry("z", Pass, 0)]).collect());
            assert!(json_size(&entries) <= MAX_BYTES && entries.contains(&entry("z", Pass, 0)));
            assert_eq!(entries.len() == count + 1, keeps_all);
            assert_eq!(fitted(entries.clone()), entries);
        }
    }
}
