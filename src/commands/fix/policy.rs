//! Old syntax in classic policies.

use kanon_engine::PolicyKind;
use kanon_value::{Map, Value, value};

use super::Notes;

const OPERATORS: [(&str, &str); 4] =
    [("Equal", "Equals"), ("NotEqual", "NotEquals"), ("In", "AllIn"), ("NotIn", "AnyNotIn")];
const ACTIONS: [(&str, &str); 2] = [("audit", "Audit"), ("enforce", "Enforce")];

pub(super) fn fix(policy: &mut Value, notes: &mut Notes) {
    if !PolicyKind::of(policy).is_some_and(PolicyKind::has_rules) {
        return;
    }
    let Some(spec) = policy.get_mut("spec") else { return };
    rename(spec, "validationFailureAction", &ACTIONS, notes);
    for rule in spec.get_mut("rules").and_then(Value::as_list_mut).into_iter().flatten() {
        for field in ["match", "exclude"] {
            rule.get_mut(field).into_iter().for_each(|filters| move_to_any(filters, field, notes));
        }
        rule.get_mut("preconditions")
            .into_iter()
            .for_each(|conditions| fix_conditions(conditions, notes));
    }
}

fn rename(parent: &mut Value, field: &str, names: &[(&str, &str)], notes: &mut Notes) {
    if let Some((old, new)) = names.iter().find(|(old, _)| parent.str_at(&[field]) == *old) {
        notes.push(format!("{field} `{old}` is old, updating to `{new}`"));
        parent.set_at(&[field], *new);
    }
}

/// Beside `any` or `all` a bare filter has no effect, and moving it would give it one.
fn move_to_any(filters: &mut Value, field: &str, notes: &mut Notes) {
    let is_set = |value: &Value| ![Value::Null, value!({}), value!([])].contains(value);
    let bare: Map = filters
        .as_map()
        .into_iter()
        .flatten()
        .filter(|(_, value)| is_set(value))
        .cloned()
        .collect();
    if !bare.is_empty() && !bare.contains_key("any") && !bare.contains_key("all") {
        notes.push(format!("{field} uses old syntax, moving to any"));
        *filters = value!({ "any": [bare] });
    }
}

fn fix_conditions(conditions: &mut Value, notes: &mut Notes) {
    if conditions.as_list().is_some() {
        notes.push("preconditions use old syntax, moving to all".into());
        *conditions = value!({ "all": conditions });
    }
    let groups = conditions.as_map_mut().into_iter().flat_map(Map::values_mut);
    groups
        .filter_map(Value::as_list_mut)
        .flatten()
        .for_each(|condition| rename(condition, "operator", &OPERATORS, notes));
}
