use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K206",
    name: "constant-test",
    summary: "An \"or\" that is always true, or an \"and\" that never is",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    report.add_flaws(subject, FlawKind::ConstantTest);
}
