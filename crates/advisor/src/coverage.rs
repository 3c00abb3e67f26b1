//! Which rules a set of tests has seen to pass and to fail.

use std::collections::BTreeMap;

use kanon_engine::{Outcome, Policy, RuleResult, Stage};
use kanon_value::{Document, FieldPath, Str};
use serde::Serialize;

/// A classic rule with those that autogen made from it, one CEL validation, or another CEL policy.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Covered {
    pub file: String,
    pub line: usize,
    pub policy: String,
    pub rule: Str,
    pub passed: bool,
    /// `None` for a rule that mutates or generates, which has no failure to test.
    pub failed: Option<bool>,
}

impl Covered {
    pub fn is_complete(&self) -> bool {
        self.passed && self.failed != Some(false)
    }
}

struct Unit {
    name: Str,
    path: FieldPath,
    can_fail: bool,
}

fn units(policy: &Policy) -> Vec<Unit> {
    let judging = [Stage::Validate, Stage::VerifyImages, Stage::Delete];
    if let Some(classic) = policy.as_rules() {
        let written = classic.rules().iter().filter(|rule| !rule.is_autogen());
        return written
            .map(|rule| Unit {
                name: rule.name().clone(),
                path: rule.path().clone(),
                can_fail: judging.iter().any(|stage| rule.has_stage(*stage)),
            })
            .collect();
    }
    let validation = |index| Unit {
        name: format!("validations[{index}]").into(),
        path: FieldPath::of(&["spec", "validations"]).join(index),
        can_fail: true,
    };
    match policy.document().list_at(&["spec", "validations"]).len() {
        0 | 1 => {
            let can_fail = judging.iter().any(|stage| policy.has_stage(*stage));
            vec![Unit { name: Str::default(), path: FieldPath::of(&["spec"]), can_fail }]
        }
        count => (0..count).map(validation).collect(),
    }
}

#[derive(Debug, Default)]
pub struct Coverage(BTreeMap<(String, String, FieldPath), Covered>);

impl Coverage {
    /// Adds the rules of `policy`, and what `checked`, the results that a test confirmed, shows of them.
    pub fn add(&mut self, policy: &Policy, document: &Document, checked: &[&RuleResult]) {
        let units = units(policy);
        let is_in = |result: &RuleResult, unit: &Unit| {
            units.len() == 1 || result.policy_path.segments().starts_with(unit.path.segments())
        };
        for (position, unit) in units.iter().enumerate() {
            let is_passed = |result: &&RuleResult| match result.outcome {
                _ if !result.exceptions.is_empty() => false,
                Outcome::Pass => !policy.kind().has_rules() || is_in(result, unit),
                // Validations run in order, so those before the one that failed have passed.
                Outcome::Fail if !policy.kind().has_rules() => {
                    units.iter().skip(position + 1).any(|later| is_in(result, later))
                }
                _ => false,
            };
            let is_failed = |it: &&RuleResult| it.outcome == Outcome::Fail && is_in(it, unit);
            let covered = Covered {
                file: document.source().name().into(),
                line: document.position(&unit.path).line,
                policy: policy.name().to_string(),
                rule: unit.name.clone(),
                passed: checked.iter().any(is_passed),
                failed: unit.can_fail.then(|| checked.iter().any(is_failed)),
            };
            self.insert((covered.file.clone(), covered.policy.clone(), unit.path.clone()), covered);
        }
    }

    fn insert(&mut self, key: (String, String, FieldPath), new: Covered) {
        let (passed, failed) = (new.passed, new.failed);
        let known = self.0.entry(key).or_insert(new);
        known.passed |= passed;
        known.failed = known.failed.max(failed);
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, covered)| self.insert(key, covered));
    }

    pub fn rules(&self) -> impl ExactSizeIterator<Item = &Covered> {
        self.0.values()
    }
}
