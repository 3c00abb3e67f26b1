//! A condition needs both sides, and `request.operation` has only four values.

use kanon_value::{FieldPath, Value, go};

use super::review::{Review, each};
use super::rules::Rule;

const OPERATIONS: [&str; 4] = ["CREATE", "UPDATE", "DELETE", "CONNECT"];

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    const DENY: &[&str] = &["validate", "deny", "conditions"];
    let verifications = each(rule.source.list_at(&["verifyImages"]), &rule.path, "verifyImages");
    let holders = [(rule.source, rule.path.clone())].into_iter().chain(verifications);
    for (holder, path) in holders {
        for keys in [&["preconditions"], DENY] {
            for (condition, path) in members(holder.at(keys), &path.concat(&FieldPath::of(keys))) {
                check_condition(condition, &path, review);
                if keys == DENY {
                    check_operator(condition.str_at(&["operator"]), review);
                }
            }
        }
    }
}

fn members<'c>(conditions: &'c Value, path: &FieldPath) -> Vec<(&'c Value, FieldPath)> {
    let plain =
        conditions.list_at(&[]).iter().enumerate().map(|(index, it)| (it, path.join(index)));
    let grouped =
        ["any", "all"].into_iter().flat_map(|key| each(conditions.list_at(&[key]), path, key));
    plain.chain(grouped).collect()
}

fn check_condition(condition: &Value, path: &FieldPath, review: &mut Review<'_>) {
    let (key, value) = (condition.at(&["key"]), condition.at(&["value"]));
    if key.is_null() || value.is_null() {
        let cause = "entered value of `key`, `value` or `operator` is missing or misspelled";
        return review.refuse(path, cause);
    }
    let is_variable = value.as_str().is_some_and(|it| it.starts_with("{{") && it.ends_with("}}"));
    if is_variable || key.str_at(&[]).replace(' ', "") != "{{request.operation}}" {
        return;
    }
    let values = value.as_list().unwrap_or(std::slice::from_ref(value));
    for unknown in values.iter().filter(|value| !OPERATIONS.contains(&value.str_at(&[]))) {
        let (unknown, known) = (go::display(unknown), OPERATIONS.join(", "));
        let cause = format!(
            "unknown value '{unknown}' found under the 'value' field. Only the following values are allowed: [{known}]"
        );
        review.refuse(&path.join("value"), cause);
    }
}

fn check_operator(operator: &str, review: &mut Review<'_>) {
    if matches!(operator, "In" | "NotIn") {
        // Kyverno's words, which scripts match. kanon itself keeps both operators.
        review.warn(format!(
            "Operator {operator} has been deprecated and will be removed soon. Use these instead: [\"All{operator}\" \"Any{operator}\"]"
        ));
    }
}
