use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K207",
    name: "quantity-as-string",
    summary: "A quantity that is compared as a string",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    report.add_flaws(subject, FlawKind::QuantityAsString);
}
