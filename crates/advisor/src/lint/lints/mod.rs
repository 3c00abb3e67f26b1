//! One lint a file. Each has a page in `docs/lints`, whose examples are its first test.

mod all_rules_excepted;
mod autogen_off;
mod braces_in_message;
mod constant_test;
mod controllers_not_excepted;
mod dangling_exception;
mod expired_exception;
mod invalid_cel;
mod invalid_jmespath;
mod list_as_value;
mod loose_identity;
mod misread_pattern;
mod never_matches;
mod never_scanned;
mod optional_pattern;
mod permanent_exception;
mod quantity_as_string;
pub(super) mod refused;
mod type_mismatch;
mod unconditional_exception;
mod uncovered_workload;
mod undefined_variable;
mod unknown_field;
mod unknown_kind;
mod unknown_path;
mod unknown_policy_kind;
mod unknown_value;
mod user_in_background;
mod wildcard_kind;

use kanon_value::FieldPath;

use super::reads::FlawKind;
use super::subject::LintedDocument;
use super::{Finding, Severity};

/// Every lint, by code. A code is never reused.
pub static LINTS: &[&Lint] = &[
    &refused::LINT,
    &unknown_field::LINT,
    &unknown_policy_kind::LINT,
    &invalid_cel::LINT,
    &user_in_background::LINT,
    &unknown_kind::LINT,
    &never_matches::LINT,
    &never_scanned::LINT,
    &autogen_off::LINT,
    &wildcard_kind::LINT,
    &uncovered_workload::LINT,
    &loose_identity::LINT,
    &unknown_path::LINT,
    &undefined_variable::LINT,
    &invalid_jmespath::LINT,
    &type_mismatch::LINT,
    &optional_pattern::LINT,
    &constant_test::LINT,
    &quantity_as_string::LINT,
    &misread_pattern::LINT,
    &list_as_value::LINT,
    &unknown_value::LINT,
    &braces_in_message::LINT,
    &dangling_exception::LINT,
    &controllers_not_excepted::LINT,
    &all_rules_excepted::LINT,
    &unconditional_exception::LINT,
    &permanent_exception::LINT,
    &expired_exception::LINT,
];

#[derive(Debug)]
pub struct Lint {
    pub code: &'static str,
    pub name: &'static str,
    pub summary: &'static str,
    pub severity: Severity,
    pub(super) warns_on_admission: bool,
    pub(super) check: fn(&LintedDocument<'_>, &mut Reporter<'_>),
}

impl Lint {
    /// Whether `word` is its code or its name.
    pub fn is_called(&self, word: &str) -> bool {
        word.eq_ignore_ascii_case(self.code) || word == self.name
    }
}

/// Where one lint puts what it finds.
pub(super) struct Reporter<'a> {
    pub lint: &'static Lint,
    pub findings: &'a mut Vec<Finding>,
}

impl Reporter<'_> {
    fn add(
        &mut self,
        path: &FieldPath,
        message: impl ToString,
        help: impl ToString,
    ) -> &mut Finding {
        self.findings.push_mut(Finding {
            lint: self.lint,
            severity: self.lint.severity,
            path: path.clone(),
            message: message.to_string(),
            help: help.to_string(),
            replacement: None,
            excerpt: None,
            is_sure: true,
        })
    }

    fn add_flaws(&mut self, subject: &LintedDocument<'_>, kind: FlawKind) {
        for flaw in subject.flaws().iter().filter(|flaw| flaw.kind == kind) {
            let finding = self.add(&flaw.path, &flaw.message, &flaw.help);
            (finding.excerpt, finding.is_sure) = (flaw.excerpt.clone(), flaw.is_sure);
            // A cluster refuses some bad variables, and lets the rest through.
            if matches!(kind, FlawKind::UndefinedVariable | FlawKind::InvalidQuery)
                && subject.refusals().iter().any(|error| error.path == flaw.path)
            {
                finding.severity = Severity::Error;
            }
        }
    }
}
