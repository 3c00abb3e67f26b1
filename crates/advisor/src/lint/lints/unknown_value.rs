use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K210",
    name: "unknown-value",
    summary: "A value that the field's enum does not have",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    report.add_flaws(subject, FlawKind::UnknownValue);
}
