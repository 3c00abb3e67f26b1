use super::{Lint, Report, Severity, Subject};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K204",
    name: "type-mismatch",
    summary: "A field that CEL compares with a constant of another type",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &Subject<'_>, report: &mut Report<'_>) {
    report.add_flaws(subject, FlawKind::TypeMismatch);
}
