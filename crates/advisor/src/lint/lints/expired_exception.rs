use jiff::Timestamp;

use super::{Lint, Report, Severity, Subject};
use crate::lint::subject::Family;

pub(super) static LINT: Lint = Lint {
    code: "K306",
    name: "expired-exception",
    summary: "An exception that has expired",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &Subject<'_>, report: &mut Report<'_>) {
    let Some(spec) = subject.spec_of(Family::CelException) else { return };
    let expiry = spec.at(&["expiresAt"]);
    if expiry.text().parse::<Timestamp>().is_ok_and(|time| time <= subject.linter.now) {
        let message = format!("this exception expired at {}, and exempts nothing", expiry.text());
        report.add(&expiry.path, message, "delete it, or set a later time");
    }
}
