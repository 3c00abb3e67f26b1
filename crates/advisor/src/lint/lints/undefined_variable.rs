use super::{Lint, Report, Severity, Subject};
use crate::lint::reads::FlawKind;

pub(super) static LINT: Lint = Lint {
    code: "K202",
    name: "undefined-variable",
    summary: "A variable that nothing defines",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &Subject<'_>, report: &mut Report<'_>) {
    report.add_flaws(subject, FlawKind::UndefinedVariable);
}
