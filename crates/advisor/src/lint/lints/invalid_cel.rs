use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::reads::is_expression;

pub(super) static LINT: Lint = Lint {
    code: "K004",
    name: "invalid-cel",
    summary: "A CEL expression that does not compile",
    severity: Severity::Error,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    for error in subject.refusals().iter().filter(|error| is_expression(&error.path)) {
        let help =
            "correct the expression: names and types are checked before the policy is accepted";
        report.add(&error.path, &error.cause, help);
    }
    let classic = subject.policy().and_then(|policy| policy.as_rules());
    for error in classic.into_iter().flat_map(|it| it.broken_expressions()) {
        let help =
            "correct the expression: a cluster takes the rule, which then fails whatever it checks";
        report.add(&error.path, &error.cause, help);
    }
}
