use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::Finding;

pub(super) static LINT: Lint = Lint {
    code: "K001",
    name: "refused",
    summary: "A cluster refuses the document",
    severity: Severity::Error,
    warns_on_admission: false,
    check,
};

/// This lint reports the refusals that no other lint explains, so it runs after them, as
/// [`unexplained`].
fn check(_: &LintedDocument<'_>, _: &mut Reporter<'_>) {}

/// The refusals that no error among `others` is about.
pub(in crate::lint) fn unexplained(
    subject: &LintedDocument<'_>,
    others: &[Finding],
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut report = Reporter { lint: &LINT, findings: &mut findings };
    for error in subject.unknown_fields.iter().chain(subject.refusals()) {
        if !others.iter().any(|it| it.severity == Severity::Error && it.path == error.path) {
            report.add(
                &error.path,
                &error.cause,
                "correct this field: the document is refused until then",
            );
        }
    }
    findings
}
