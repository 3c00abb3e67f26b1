use jiff::Timestamp;

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K306",
    name: "expired-exception",
    summary: "An exception that has expired",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let Some(spec) = subject.spec_of(DocumentType::CelException) else { return };
    let expiry = spec.at(&["expiresAt"]);
    if expiry.text().parse::<Timestamp>().is_ok_and(|time| time <= subject.linter.now) {
        let message = format!("this exception expired at {}, and exempts nothing", expiry.text());
        report.add(&expiry.path, message, "delete it, or set a later time");
    }
}
