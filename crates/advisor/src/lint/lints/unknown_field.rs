use kanon_value::Segment::{Index, Key};

use super::{Lint, LintedDocument, Reporter, Severity};

pub(super) static LINT: Lint = Lint {
    code: "K002",
    name: "unknown-field",
    summary: "A field that the kind does not have",
    severity: Severity::Error,
    warns_on_admission: false,
    check,
};

/// Fields of a classic `spec` that are often written on a rule.
const OF_POLICY: [&str; 6] = [
    "admission",
    "applyRules",
    "background",
    "failurePolicy",
    "validationFailureAction",
    "webhookConfiguration",
];

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    for error in &subject.unknown_fields {
        let help = match error.path.segments() {
            [_, Key(list), Index(_), Key(field)] | [_, Key(list), Index(_), _, Key(field)]
                if list == "rules" && OF_POLICY.contains(&field.as_str()) =>
            {
                format!(
                    "`{field}` is set for the whole policy, as `spec.{field}`; a rule that needs another value needs a policy of its own"
                )
            }
            _ => "check its spelling and indentation, or remove it".into(),
        };
        report.add(&error.path, &error.cause, help);
    }
}
