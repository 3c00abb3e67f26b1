use kanon_engine::classic::Anchor;
use kanon_value::Value;

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::part::Part;

pub(super) static LINT: Lint = Lint {
    code: "K205",
    name: "optional-pattern",
    summary: "A pattern that passes a resource that sets nothing",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

/// Fields that every workload has.
const ALWAYS_SET: [&str; 5] = ["containers", "jobTemplate", "metadata", "spec", "template"];
/// Fields for which leaving them out is the same as `true`.
const ON_BY_DEFAULT: [&str; 3] =
    ["allowPrivilegeEscalation", "automountServiceAccountToken", "enableServiceLinks"];

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    for validate in subject.rules().iter().map(|rule| rule.at(&["validate"])) {
        let bodies = [vec![validate.clone()], validate.items(&["foreach"])].concat();
        for pattern in bodies.iter().flat_map(Part::patterns).filter(|it| passes_empty(it.value)) {
            if let Some((name, demand)) = first_demand(&pattern) {
                let message = format!(
                    "a resource that does not set `{name}` passes, since `=()` means \"if present\""
                );
                let help = format!(
                    "to demand `{name}`, remove `=()` from it and from the fields above it"
                );
                report.add(&demand.path, message, help);
            }
        }
    }
}

fn passes_empty(pattern: &Value) -> bool {
    match pattern {
        Value::List(items) => items.first().is_some_and(passes_empty),
        Value::Map(fields) => fields.iter().all(|(key, child)| match Anchor::split(key) {
            // An author who writes a condition is choosing what to leave out.
            (Some(anchor), _) if anchor.is_condition() => child.as_str() == Some("*"),
            (Some(_), _) => true,
            (None, "name") => child.as_str() == Some("*"),
            (None, name) => ALWAYS_SET.contains(&name) && passes_empty(child),
        }),
        _ => false,
    }
}

/// A field whose absence is not what the pattern asks for. `=(privileged): false` is none: a Pod that
/// leaves it out is not privileged.
fn first_demand<'a>(pattern: &Part<'a>) -> Option<(&'a str, Part<'a>)> {
    pattern.entries().into_iter().find_map(|(key, child)| {
        let (anchor, name) = Anchor::split(key);
        let demands = match child.value {
            _ if anchor.is_some_and(|anchor| anchor != Anchor::Equality) => return None,
            Value::Map(_) => return first_demand(&child),
            // A requirement on the items of an optional list does not require the list.
            Value::List(_) if name == "containers" => {
                return first_demand(child.items(&[]).first()?);
            }
            Value::List(_) => name == "drop",
            Value::Bool(wanted) => *wanted != ON_BY_DEFAULT.contains(&name),
            _ => match child.text() {
                "true" => !ON_BY_DEFAULT.contains(&name),
                "false" => ON_BY_DEFAULT.contains(&name),
                text => text == "?*" && anchor.is_some(),
            },
        };
        demands.then_some((name, child))
    })
}
