use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K304",
    name: "unconditional-exception",
    summary: "An exception for every resource",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let Some(spec) = subject.spec_of(DocumentType::CelException) else { return };
    // With images or values, it only hands those to the policy.
    let narrowing = ["matchConditions", "images", "allowedValues"];
    if narrowing.iter().all(|key| spec.value.list_at(&[key]).is_empty()) {
        let message = "with no `matchConditions`, this excepts every resource in every namespace";
        let help = "add a condition on `object.metadata.namespace` and `object.metadata.name`";
        report.add(&spec.path, message, help);
    }
}
