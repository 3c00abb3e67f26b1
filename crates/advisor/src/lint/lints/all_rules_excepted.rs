use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K303",
    name: "all-rules-excepted",
    summary: "An exception for every rule of a policy",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let Some(spec) = subject.spec_of(DocumentType::RuleException) else { return };
    let entries = spec.items(&["exceptions"]);
    for name in entries.iter().flat_map(|entry| entry.items(&["ruleNames"])) {
        if name.text() == "*" {
            let message = "`*` excepts every rule, also those that are added later";
            report.add(&name.path, message, "list each rule, with its `autogen-` names");
        }
    }
}
