use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::reads::is_expression;

pub(super) static LINT: Lint = Lint {
    code: "K004",
    name: "invalid-cel",
    summary: "A CEL expression that does not compile",
    severity: Severity::Error,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    for error in subject.refusals().iter().filter(|error| is_expression(&error.path)) {
        let help =
            "correct the expression: names and types are checked before the policy is accepted";
        report.add(&error.path, &error.cause, help);
    }
}
