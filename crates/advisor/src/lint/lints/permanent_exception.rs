use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K305",
    name: "permanent-exception",
    summary: "An exception that never expires",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let Some(spec) = subject.spec_of(DocumentType::CelException) else { return };
    let time_to_live = subject.root().at(&["metadata", "labels", "cleanup.kyverno.io/ttl"]);
    if !spec.at(&["expiresAt"]).is_set() && !time_to_live.is_set() {
        let help = "set `spec.expiresAt` to a time such as \"2030-01-31T00:00:00Z\"";
        report.add(&spec.path, "this exception never expires", help);
    }
}
