//! Turns a suite's expectations into rows, by Kyverno's rules.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::sync::Arc;

use kanon_engine::report;
use kanon_engine::{ObjectName, Operation, Outcome, Policy, PolicyKind, RuleResult, Stage};
use kanon_offline::runner::{self, RequestOptions, Response};
use kanon_offline::world::is_rule_or_its_autogen;
use kanon_value::{FieldPath, Str, Value};
use rustc_hash::FxHashMap;

use super::compare::{Comparison, ExpectedObjects};
use super::fixture::{Fixture, Subject};
use super::selector::Selector;
use super::subjects::{Run, patch_of, select};
use super::suite::{Expectation, Suite};
use super::vacuous::Vacuous;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::Written;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    Fail,
    Skip,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "Pass",
            Self::Fail => "Fail",
            Self::Skip => "Skip",
        }
    }
}

pub struct Row {
    pub policy: Str,
    pub rule: Str,
    pub resource: String,
    /// The label of the resource that was put to the policy, if one was.
    pub subject: String,
    pub verdict: Verdict,
    pub reason: Str,
    pub message: Str,
    /// The item of the suite's `results`.
    pub expected_at: FieldPath,
    /// The result that was compared, if the rule ran.
    pub checked: Option<(Arc<Policy>, RuleResult)>,
}

struct Judge<'a> {
    suite: &'a Suite,
    fixture: &'a Fixture,
    expected: ExpectedObjects,
}

/// How an object differs from the one that was expected.
struct Mismatch {
    is_missing: bool,
    reason: &'static str,
    message: String,
}

pub fn rows(
    suite: &Suite,
    fixture: &Fixture,
    selector: &Selector,
    strict: bool,
    warnings: &mut Vec<Diagnostic>,
) -> Result<Vec<Row>> {
    let mut judge = Judge { suite, fixture, expected: ExpectedObjects::default() };
    let mut runs: FxHashMap<Option<Operation>, Run<'_>> = FxHashMap::default();
    let mut rows = Vec::new();
    for expectation in suite.expectations.iter().filter(|expectation| expectation.selected) {
        let operation = expectation.operation;
        let evaluate = |trigger: &Subject| {
            let options = RequestOptions { operation, ..RequestOptions::default() };
            Ok(fixture.runner.apply(&trigger.object, trigger.payload, options)?)
        };
        let run: &Run<'_> = match runs.entry(operation) {
            Occupied(done) => done.into_mut(),
            Vacant(slot) => slot
                .insert(Run::new(fixture, Failure::gather(fixture.triggers.iter().map(evaluate))?)),
        };
        let mut vacuous = Vacuous::new(suite, expectation, &fixture.runner.set);
        let mut own = Vec::new();
        for subject in select(expectation, fixture, run, selector, &mut vacuous) {
            own.extend(judge.subject_rows(expectation, subject, run, &mut vacuous)?);
        }
        let never_ran = vacuous.has_unintended_misses();
        let doubts = vacuous.into_warnings();
        if strict && !doubts.is_empty() {
            fail_unchecked(expectation, never_ran, &mut own);
        }
        warnings.extend(doubts);
        rows.append(&mut own);
    }
    Ok(rows)
}

/// Fails the rows whose rule `never_ran`, or else adds one for what has no row.
fn fail_unchecked(expectation: &Expectation, never_ran: bool, rows: &mut Vec<Row>) {
    if never_ran {
        for row in rows.iter_mut().filter(|row| row.checked.is_none()) {
            (row.verdict, row.reason) = (Verdict::Fail, "Never ran".into());
        }
        return;
    }
    let resources: Vec<&str> = expectation.resources.iter().map(|it| it.text.as_str()).collect();
    rows.push(Row {
        policy: expectation.policy.clone(),
        rule: expectation.rule.clone(),
        resource: resources.join(", "),
        subject: String::new(),
        verdict: Verdict::Fail,
        reason: "Not checked".into(),
        message: "a part of this result is not checked: see the warning".into(),
        expected_at: expectation.path.clone(),
        checked: None,
    });
}

/// Whether Kyverno passes a row as excluded when `response` has no result for it. Otherwise it takes
/// the policy to be missing.
fn excludes(response: &Response<'_>) -> bool {
    match (response.policy.kind(), response.stage) {
        _ if !response.rules.is_empty() => true,
        (PolicyKind::ClusterPolicy | PolicyKind::Policy, stage) => stage != Stage::Generate,
        (PolicyKind::ValidatingAdmissionPolicy, _) => true,
        _ => response.unmatched_answers > 0,
    }
}

impl Judge<'_> {
    fn subject_rows(
        &mut self,
        expectation: &Expectation,
        subject: &Subject,
        run: &Run<'_>,
        vacuous: &mut Vacuous<'_>,
    ) -> Result<Vec<Row>> {
        let (mut rows, mut uncompared) = (Vec::new(), false);
        let fixture = self.fixture;
        let unrun = |verdict, reason: &str, message: &str| Row {
            policy: expectation.policy.clone(),
            rule: expectation.rule.clone(),
            resource: subject.label.clone(),
            subject: subject.label.clone(),
            verdict,
            reason: reason.into(),
            message: message.into(),
            expected_at: expectation.path.clone(),
            checked: None,
        };
        for response in run.responses_to(subject) {
            if response.policy.name().name != expectation.policy_name() {
                continue;
            }
            let every_rule = expectation.rule.is_empty() || !response.policy.kind().has_rules();
            let is_meant = |rule: &&RuleResult| {
                every_rule || is_rule_or_its_autogen(&rule.rule, &expectation.rule)
            };
            response
                .excused
                .iter()
                .filter(is_meant)
                .for_each(|error| vacuous.did_not_generate(subject, error));
            for rule in response.rules.iter().filter(is_meant) {
                uncompared |= !self.rule_rows(expectation, subject, response, rule, &mut rows)?;
            }
            if rows.is_empty() && !uncompared && excludes(response) {
                rows.push(unrun(Verdict::Pass, "Excluded", "Excluded"));
            }
        }
        if fixture.targets.iter().any(|target| target.label == subject.label) {
            for response in run.responses.iter().flatten() {
                if let Some((patched, rule)) = patch_of(subject, response) {
                    let mismatch = self.mismatch(expectation, patched)?;
                    rows.push(self.row(
                        expectation,
                        response,
                        rule,
                        subject.label.clone(),
                        mismatch,
                    ));
                }
            }
        }
        if uncompared {
            vacuous.not_compared(subject);
        } else if rows.is_empty() {
            rows.push(
                match fixture
                    .policies
                    .rejected
                    .iter()
                    .find(|policy| policy.name == expectation.policy_name())
                {
                    Some(policy) => unrun(Verdict::Skip, "Invalid Policy", &policy.reason()),
                    None => unrun(Verdict::Fail, "Not found", "Not found"),
                },
            );
        }
        if !uncompared
            && rows.iter().all(|row| row.checked.is_none() && row.verdict != Verdict::Fail)
        {
            vacuous.never_ran(subject);
        }
        Ok(rows)
    }

    /// `false` if the rule gets no row, because the expected file lacks the resource.
    fn rule_rows(
        &mut self,
        expectation: &Expectation,
        subject: &Subject,
        response: &Response<'_>,
        rule: &RuleResult,
        rows: &mut Vec<Row>,
    ) -> Result<bool> {
        let mut mismatch = None;
        if response.stage != Stage::Generate {
            mismatch = self.mismatch(expectation, &response.object)?;
            if mismatch.as_ref().is_some_and(|mismatch| mismatch.is_missing)
                && !expectation.fail_on_missing
            {
                return Ok(false);
            }
        }
        if runner::generated(rule).next().is_none() {
            rows.push(self.row(expectation, response, rule, subject.label.clone(), mismatch));
        }
        for object in runner::generated(rule) {
            let (mismatch, label) =
                (self.mismatch(expectation, object)?, format!("/{}", ObjectName::of(object).name));
            let row = self.row(expectation, response, rule, subject.label.clone(), mismatch);
            rows.push(Row { resource: label, ..row });
        }
        Ok(true)
    }

    fn row(
        &self,
        expectation: &Expectation,
        response: &Response<'_>,
        rule: &RuleResult,
        resource: String,
        mismatch: Option<Mismatch>,
    ) -> Row {
        let entry = report::result(response.policy, rule, self.fixture.runner.world.now);
        let want = |wanted: Outcome| format!("Want {wanted}, got {}", entry.result).into();
        let (verdict, reason, message) = match mismatch {
            Some(Mismatch { reason, message, .. }) => {
                (Verdict::Fail, reason.into(), message.into())
            }
            None if entry.result == expectation.outcome => {
                (Verdict::Pass, "Ok".into(), entry.message)
            }
            None => (Verdict::Fail, want(expectation.outcome), entry.message),
        };
        Row {
            policy: expectation.policy.clone(),
            rule: entry.rule,
            subject: resource.clone(),
            resource,
            verdict,
            reason,
            message,
            expected_at: expectation.path.clone(),
            checked: Some((response.policy.clone(), rule.clone())),
        }
    }

    fn mismatch(&mut self, expectation: &Expectation, actual: &Value) -> Result<Option<Mismatch>> {
        match self.mismatch_with_all(expectation.patched.as_slice(), "patched", actual)? {
            None => self.mismatch_with_all(&expectation.generated, "generated", actual),
            found => Ok(found),
        }
    }

    /// `None` if there are no `files`, or one of them has `actual`.
    fn mismatch_with_all(
        &mut self,
        files: &[Written],
        what: &str,
        actual: &Value,
    ) -> Result<Option<Mismatch>> {
        let mut mismatch = None;
        for file in files {
            match self.expected.compare(
                self.suite,
                &self.fixture.runner.world.catalog,
                file,
                actual,
            )? {
                Comparison::Equal => return Ok(None),
                Comparison::Missing => {
                    let message = format!(
                        "resource with name {} not found in manifest {}",
                        ObjectName::of(actual).name,
                        file.text
                    );
                    mismatch.get_or_insert(Mismatch {
                        is_missing: true,
                        reason: "Resource error",
                        message,
                    });
                }
                Comparison::Different(diff) => {
                    let legend = "(- only in expected, + only in actual)";
                    let message = format!(
                        "The {what} resource didn't match the one in {}\n{legend}\n\n{diff}",
                        file.text
                    );
                    mismatch =
                        Some(Mismatch { is_missing: false, reason: "Resource diff", message });
                }
            }
        }
        Ok(mismatch)
    }
}
