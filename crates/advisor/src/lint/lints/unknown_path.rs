use super::{Lint, Report, Severity, Subject};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K201",
    name: "unknown-path",
    summary: "A path that the matched kinds do not have",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &Subject<'_>, report: &mut Report<'_>) {
    report.add_flaws(subject, FlawKind::UnknownPath);
}
