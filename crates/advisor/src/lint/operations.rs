//! Which operations can get past a rule's filters and conditions. Each answer errs towards more.

use kanon_value::{Value, wildcard};

use super::part::Part;

const ALL: [&str; 4] = ["CREATE", "UPDATE", "DELETE", "CONNECT"];

fn those(passes: impl Fn(&str) -> bool) -> Vec<&'static str> {
    ALL.into_iter().filter(|operation| passes(operation)).collect()
}

/// Those that a classic rule's `match` selects.
pub(super) fn matched(rule: &Part<'_>) -> Vec<&'static str> {
    let block = rule.at(&["match"]);
    let (filters, needs_all) = (block.filters(), block.value.list_at(&["any"]).is_empty());
    those(|operation| {
        let selects = |filter: &Part<'_>| {
            let listed = filter.texts("operations");
            listed.is_empty() || listed.contains(&operation)
        };
        if needs_all { filters.iter().all(selects) } else { filters.iter().any(selects) }
    })
}

/// Those that a classic rule's `match` selects and its preconditions let through.
pub(super) fn of_rule(rule: &Part<'_>) -> Vec<&'static str> {
    let conditions = rule.value.at(&["preconditions"]);
    let all = conditions.as_list().unwrap_or_else(|| conditions.list_at(&["all"]));
    let any = conditions.list_at(&["any"]);
    let mut operations = matched(rule);
    operations.retain(|operation| {
        let may_hold = |condition| holds(condition, operation) != Some(false);
        all.iter().all(may_hold) && (any.is_empty() || any.iter().any(may_hold))
    });
    operations
}

/// Those that any of a CEL policy's `resourceRules` lists.
pub(super) fn of_resource_rules(rules: &[Part<'_>]) -> Vec<&'static str> {
    let listed: Vec<&str> = rules.iter().flat_map(|rule| rule.texts("operations")).collect();
    those(|operation| listed.contains(&operation) || listed.contains(&"*"))
}

/// `None` unless `condition` just compares the operation with constants.
fn holds(condition: &Value, operation: &str) -> Option<bool> {
    let variable = condition.str_at(&["key"]).trim().strip_prefix("{{")?.strip_suffix("}}")?;
    (variable.split("||").next()?.trim() == "request.operation").then_some(())?;
    let value = condition.at(&["value"]);
    let values = value.as_list().unwrap_or(std::slice::from_ref(value));
    let constant = |text: &&str| !text.contains(['{', '[', '$']);
    let texts: Vec<&str> =
        values.iter().map(|value| value.as_str().filter(constant)).collect::<Option<_>>()?;
    let is_listed = texts.iter().any(|text| wildcard::matches(text, operation));
    match condition.str_at(&["operator"]) {
        "Equals" | "NotEquals" if value.as_list().is_some() => None,
        "Equals" | "In" | "AnyIn" | "AllIn" => Some(is_listed),
        "NotEquals" | "NotIn" | "AnyNotIn" | "AllNotIn" => Some(!is_listed),
        _ => None,
    }
}
