use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K208",
    name: "misread-pattern",
    summary: "A glob or regular expression where it is not read as one",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    report.add_flaws(subject, FlawKind::MisreadPattern);
}
