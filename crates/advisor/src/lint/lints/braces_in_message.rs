use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K211",
    name: "braces-in-message",
    summary: "A `{{ }}` variable in the message of a CEL validation",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    report.add_flaws(subject, FlawKind::BracesInMessage);
}
