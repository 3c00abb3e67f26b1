//! What `check` has to say, and the checks that are its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use kanon_advisor::lint::{LINTS, Severity};
use kanon_value::Source;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::load::repository::File;
use crate::load::settings::Settings;
use crate::output::ci::{Check, Spot};
use crate::output::text;

/// A code is never reused.
pub struct OwnCheck {
    pub code: &'static str,
    name: &'static str,
    summary: &'static str,
}

const fn own(code: &'static str, name: &'static str, summary: &'static str) -> OwnCheck {
    OwnCheck { code, name, summary }
}

pub const UNREADABLE: OwnCheck = own("C001", "unreadable-file", "A manifest that cannot be read");
pub const UNRENDERED: OwnCheck =
    own("C002", "unrendered", "An overlay or chart that cannot be rendered");
pub const UNKNOWN_KIND: OwnCheck = own("C003", "manifest-kind", "A kind that no cluster serves");
pub const UNKNOWN_FIELD: OwnCheck =
    own("C004", "manifest-field", "A field that its kind does not have");
pub const INVALID_VALUE: OwnCheck =
    own("C005", "manifest-value", "A value that is missing, or of the wrong type");
pub const FAILED_TEST: OwnCheck = own("C006", "failed-test", "A suite that fails, or cannot run");
pub const UNDECIDED: OwnCheck =
    own("C007", "undecided", "A rule or suite that needs a cluster or the network");
pub const NO_POLICY: OwnCheck =
    own("C008", "no-policy", "Manifests, and no policy to check them against");
const OWN_CHECKS: [&OwnCheck; 8] = [
    &UNREADABLE,
    &UNRENDERED,
    &UNKNOWN_KIND,
    &UNKNOWN_FIELD,
    &INVALID_VALUE,
    &FAILED_TEST,
    &UNDECIDED,
    &NO_POLICY,
];

impl OwnCheck {
    pub fn check(&self) -> Arc<Check> {
        Check::new(self.code, self.summary).into()
    }
}

/// The code of the lint that `word` names, or with `has_own`, of one of the checks above.
pub fn ignorable(word: &str, has_own: bool) -> Result<&'static str, String> {
    let own = OWN_CHECKS.iter().filter(|_| has_own).map(|it| (it.code, it.name));
    let warnings = LINTS.iter().filter(|it| it.severity == Severity::Warning);
    let known = own.chain(warnings.map(|it| (it.code, it.name)));
    match known.clone().find(|(code, name)| word.eq_ignore_ascii_case(code) || word == *name) {
        Some((code, _)) => Ok(code),
        None if LINTS.iter().any(|lint| lint.is_called(word)) => {
            Err("a cluster refuses what this lint finds, so it cannot be ignored".into())
        }
        None => {
            let known = Vec::from_iter(known.map(|(code, name)| format!("{code} {name}")));
            let advice =
                if has_own { "; to accept a policy's findings, use --write-baseline" } else { "" };
            Err(format!("expected one of {}{advice}", known.join(", ")))
        }
    }
}

pub fn ignored_by(settings: &Settings) -> Result<Vec<&'static str>> {
    Failure::gather(settings.ignore.iter().map(|(word, location)| {
        Ok(ignorable(word, true).map_err(|cause| Diagnostic::error(cause).at(location.clone()))?)
    }))
}

/// What a finding is about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subject {
    /// An object, a suite's row, or a file.
    pub label: String,
    /// The overlay or the release that deploys it.
    pub unit: Option<String>,
    /// The file, or that unit's folder, from the repository's root.
    pub file: String,
}

impl Subject {
    pub fn of_file(file: &File, settings: &Settings) -> Self {
        let name = settings.name_of(&file.path);
        Self { label: name.clone(), unit: None, file: name }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub check: Arc<Check>,
    pub severity: Severity,
    pub message: String,
    pub help: Option<String>,
    pub location: Option<Location>,
    /// Where the policy decided.
    pub policy_spot: Option<Spot>,
    /// With list items by name. It is empty for a whole object or file.
    pub field: String,
    /// Whether the object lacks that field.
    pub is_missing: bool,
    /// What is refused in place of the subject, such as its `Pod`.
    pub made_kind: Option<String>,
    /// Several, once findings are merged.
    pub subjects: Vec<Subject>,
}

impl Finding {
    pub fn new(check: Arc<Check>, severity: Severity, message: &str, subject: Subject) -> Self {
        let (help, location, policy_spot, field, is_missing, made_kind) = Default::default();
        let (message, subjects) = (text::words(message), vec![subject]);
        Self {
            check,
            severity,
            message,
            help,
            location,
            policy_spot,
            field,
            is_missing,
            made_kind,
            subjects,
        }
    }

    pub fn of_error(
        check: &OwnCheck,
        error: &Diagnostic,
        file: &File,
        settings: &Settings,
    ) -> Self {
        let start =
            || Some(Location::new(&Source::new(file.place.to_string(), "").ok()?, 0..0).unquoted());
        Self {
            help: error.help_text().map(Into::into),
            location: error.location().cloned().or_else(start),
            ..Self::new(
                check.check(),
                Severity::Error,
                error.message(),
                Subject::of_file(file, settings),
            )
        }
    }

    pub fn spot(&self) -> Option<Spot> {
        self.location.as_ref().map(Location::spot)
    }
}

/// Makes one of the findings that share a check and a line, and sorts them by that.
pub fn merge(findings: Vec<Finding>) -> Vec<Finding> {
    let (mut merged, mut positions) = (Vec::<Finding>::new(), FxHashMap::default());
    for mut finding in findings {
        // A policy's message may name the object, which each overlay calls something else.
        let is_of_policy = finding.policy_spot.is_some() && finding.check.id != UNDECIDED.code;
        let message = if is_of_policy { "" } else { &finding.message };
        let key = (
            finding.spot(),
            finding.check.id.clone(),
            finding.severity,
            finding.field.clone(),
            message.to_owned(),
        );
        let position = *positions.entry(key).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(first) if first.subjects.ends_with(&finding.subjects) => {}
            Some(first) => first.subjects.append(&mut finding.subjects),
            None => merged.push(finding),
        }
    }
    merged.sort_by_cached_key(|it| (it.spot(), it.check.id.clone()));
    merged
}

/// As [`merge`], but only the first `most` of each severity are in order. The others are merely
/// counted, so their lines are found only where two may be one.
pub fn merge_sorting_first(findings: Vec<Finding>, most: usize) -> Vec<Finding> {
    let (mut merged, mut counts) = (Vec::with_capacity(findings.len()), BTreeMap::new());
    for group in neighbours(findings) {
        let mut seen = FxHashSet::default();
        let needs_no_line = group.iter().all(|it| {
            counts.get(&it.severity).is_some_and(|count| *count >= most)
                && seen.insert((&it.check.id, it.severity, &it.field))
        });
        let mut group = if needs_no_line { group } else { merge(group) };
        group.iter().for_each(|it| *counts.entry(it.severity).or_insert(0_usize) += 1);
        merged.append(&mut group);
    }
    merged
}

/// Groups of findings, each wholly before the next. Most are those of one document.
fn neighbours(findings: Vec<Finding>) -> Vec<Vec<Finding>> {
    let bounds = Vec::from_iter(
        findings
            .iter()
            .map(|it| it.location.as_ref().map_or([None; 2], |it| it.bounds().map(Some))),
    );
    let mut reaches = bounds.clone();
    reaches.sort();
    reaches.dedup_by(|[start, end], [_, reached]| {
        let overlaps = *start <= *reached;
        if overlaps {
            *reached = (*reached).max(*end);
        }
        overlaps
    });
    let position = |[start, _]: &[_; 2]| reaches.partition_point(|[_, end]| end < start);
    let positions = Vec::from_iter(bounds.iter().map(position));
    let mut groups = vec![Vec::new(); reaches.len()];
    for (finding, position) in findings.into_iter().zip(positions) {
        if let Some(group) = groups.get_mut(position) {
            group.push(finding);
        }
    }
    groups
}
