//! The findings that a repository has accepted for now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::Args;
use super::finding::{Finding, NO_POLICY, Subject};
use crate::diagnostic::{Failure, Result};
use crate::load::repository::{Reason, Repository};
use crate::load::settings::Settings;
use crate::load::{Fields, Place};
use crate::output::{self, text};

pub const FILE_NAME: &str = "kanon-baseline.json";
const VERSION: i64 = 1;

/// What tells a finding from all others, wherever its line moves.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Identity {
    pub check: String,
    pub subject: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub field: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Entry {
    /// Where it was, which says whether a run on some paths has looked for it.
    pub file: String,
    #[serde(flatten)]
    pub identity: Identity,
    /// The overlay or the release.
    #[serde(rename = "in", skip_serializing_if = "String::is_empty")]
    pub unit: String,
}

impl Entry {
    fn of(finding: &Finding, Subject { label, unit, file }: &Subject) -> Self {
        let (check, field, unit) =
            (finding.check.id.clone(), finding.field.clone(), unit.clone().unwrap_or_default());
        Self {
            file: file.clone(),
            identity: Identity { check, subject: label.clone(), field },
            unit,
        }
    }
}

/// What a run has looked at.
pub struct Reach<'a> {
    root: &'a Path,
    repository: &'a Repository,
    unread: BTreeSet<PathBuf>,
    /// By a flag, and so only for this run.
    excluded: Vec<PathBuf>,
    ignored: &'a [&'static str],
    /// `None` if the run has all that there are, so that any other is gone.
    policies: Option<&'a [String]>,
}

impl<'a> Reach<'a> {
    pub fn new(
        args: &'a Args,
        settings: &'a Settings,
        repository: &'a Repository,
        policies: &'a [String],
    ) -> Self {
        let excluded = repository
            .passed_over
            .iter()
            .filter(|it| it.1 == Reason::Excluded && !args.admission.folders.exclude.is_empty());
        let is_whole = args.paths.is_empty() || repository.scope.contains(&settings.root);
        Self {
            root: &settings.root,
            repository,
            unread: repository.problems.iter().map(|it| it.file.path.clone()).collect(),
            excluded: excluded.flat_map(|it| it.0.canonical()).collect(),
            ignored: &args.ignore,
            policies: (policies.is_empty() || !is_whole).then_some(policies),
        }
    }

    /// Whether the run would have found it, were it still there.
    fn covers(&self, Entry { file, identity: Identity { check, .. }, .. }: &Entry) -> bool {
        let path = self.root.join(file);
        let is_of = |policy: &String| {
            check.strip_prefix(policy).is_some_and(|it| it.is_empty() || it.starts_with('/'))
        };
        // A code has a capital letter, which no policy's name may.
        let has_run = check.starts_with(char::is_uppercase)
            || self.policies.is_none_or(|it| it.iter().any(is_of));
        has_run
            && !self.ignored.contains(&check.as_str())
            && path.ancestors().any(|it| self.repository.scope.contains(it))
            && !self.unread.contains(&path)
            && !self.excluded.iter().any(|it| path.starts_with(it))
    }
}

pub struct Baseline {
    pub path: PathBuf,
    entries: Vec<Entry>,
}

/// What a baseline made of some findings.
#[derive(Default)]
pub struct Sifted {
    pub accepted: usize,
    /// The entries whose findings are gone.
    pub obsolete: Vec<Entry>,
}

impl Baseline {
    /// One that does not exist is empty, unless it `is_required`.
    pub fn read(path: PathBuf, is_required: bool) -> Result<Self> {
        let document =
            if is_required || path.exists() { Place::new(&path).document()? } else { None };
        let entry = |fields: &mut Fields<'_>| {
            let [check, subject] = ["check", "subject"].map(|it| fields.required_text(it).into());
            let [file, field, unit] = ["file", "field", "in"].map(|it| fields.text(it).into());
            Entry { file, identity: Identity { check, subject, field }, unit }
        };
        let entries = document.as_ref().map(|document| {
            Fields::of(document, |file| {
                file.expect_version(VERSION);
                file.records("findings", entry)
            })
        });
        Ok(Self { path, entries: entries.transpose()?.unwrap_or_default() })
    }

    /// Each entry takes one finding out: first those in the same file, then those that have moved.
    pub fn sift(&self, findings: &mut Vec<Finding>, reach: &Reach<'_>) -> Sifted {
        if self.entries.is_empty() {
            return Sifted::default();
        }
        let mut unused = BTreeMap::<&Identity, Vec<&Entry>>::new();
        self.entries.iter().for_each(|it| unused.entry(&it.identity).or_default().push(it));
        for may_have_moved in [false, true] {
            findings.retain_mut(|finding| {
                let mut subjects = std::mem::take(&mut finding.subjects);
                subjects.retain(|subject| {
                    let own = Entry::of(finding, subject);
                    let Some(entries) = unused.get_mut(&own.identity) else { return true };
                    let fits = |it: &&Entry| {
                        let is_renamed =
                            || it.unit == own.unit || !reach.root.join(&it.file).exists();
                        **it == own || may_have_moved && reach.covers(it) && is_renamed()
                    };
                    entries.iter().position(fits).map(|it| entries.swap_remove(it)).is_none()
                });
                finding.subjects = subjects;
                !finding.subjects.is_empty()
            });
        }
        let mut unused = Vec::from_iter(unused.into_values().flatten().cloned());
        let accepted = self.entries.len() - unused.len();
        unused.retain(|it| reach.covers(it));
        unused.sort();
        Sifted { accepted, obsolete: unused }
    }

    /// Keeps the entries that this run has not looked for.
    pub fn rewrite(&mut self, findings: &[Finding], reach: &Reach<'_>) -> Result<()> {
        let findings = findings.iter().filter(|it| it.check.id != NO_POLICY.code);
        let mut found = Vec::from_iter(
            findings.flat_map(|it| it.subjects.iter().map(|subject| Entry::of(it, subject))),
        );
        found.sort();
        self.entries.retain(|it| !reach.covers(it) && found.binary_search(it).is_err());
        self.entries.append(&mut found);
        self.entries.sort();
        // An entry a line, so that a review shows which came and went.
        let lines = Vec::from_iter(
            self.entries.iter().flat_map(serde_json::to_string).map(|it| format!("\n  {it}")),
        );
        let json = format!("{{\"version\": {VERSION}, \"findings\": [{}\n]}}\n", lines.join(","));
        output::replace_file(&Path::new(".").join(&self.path), text::lines(&json).as_bytes())
            .map_err(|error| Failure::unwritable(&self.path, error))
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
