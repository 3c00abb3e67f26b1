//! The `any` and `all` lists of preconditions, `deny`, exceptions and cleanup.

use kanon_value::{Value, json};

use super::constant::{Syntax, text_of};
use super::jmespath::{self, Scope};
use super::junction::{self, Junction, Test};
use super::{Flaws, Shape, comparison};
use crate::lint::part::Part;

pub(super) fn check(conditions: &Part<'_>, scope: &Scope<'_>, flaws: &mut Flaws) {
    for (keys, junction, help) in [
        (&["any"][..], Junction::Or, "put them under `all`, or list the values in one condition"),
        (&["all"], Junction::And, "put them under `any`, or list the values in one `AnyIn`"),
        (&[], Junction::And, "put them under `any`, or list the values in one `AnyIn`"),
    ] {
        let items = conditions.items(keys);
        let tests: Vec<Test> = items.iter().filter_map(|it| condition(it, scope, flaws)).collect();
        junction::check(junction, tests, help, &mut flaws.at(&conditions.at(keys).path, None));
    }
}

/// Checks one condition, and gives what it tests if that is plain.
fn condition(condition: &Part<'_>, scope: &Scope<'_>, flaws: &mut Flaws) -> Option<Test> {
    let (key, value) = (condition.at(&["key"]), condition.at(&["value"]));
    let (left, right) = (operand(&key, scope), operand(&value, scope));
    let operator = condition.value.str_at(&["operator"]).to_ascii_lowercase();
    let is_equality = matches!(operator.trim_end_matches('s'), "equal" | "notequal");
    let is_membership = operator.ends_with("in");
    let site = &mut flaws.at(&condition.path, None);
    if !is_membership {
        let help = if is_equality {
            "use `AnyIn`, `AllIn`, `AnyNotIn` or `AllNotIn`"
        } else {
            "compare each item in a `foreach`, or take the list's `max`, `min` or `length`"
        };
        if comparison::check_list(&left, &right, help, site) || !is_equality {
            return None;
        }
    }
    // The old operators compare a list's items exactly, and no equality reads its key as a glob.
    let is_exact = left.is_list() && matches!(operator.as_str(), "in" | "notin");
    let of_value = if is_exact { Syntax::Exact } else { Syntax::Glob };
    let of_key = if is_equality { Syntax::Exact } else { Syntax::Glob };
    let (keys, values) = (left.members(), right.members());
    comparison::check_constants(&keys, &values, of_value, &mut flaws.at(&value.path, None));
    comparison::check_constants(&values, &keys, of_key, &mut flaws.at(&key.path, None));

    // One item of a list can be in this set while another is in that.
    let is_about_one = left.is_single() || !matches!(operator.as_str(), "anyin" | "allnotin");
    let values: Option<Vec<String>> = match value.value.as_list() {
        Some(items) => items.iter().map(plain_text).collect(),
        None => {
            plain_text(value.value).filter(|it| is_equality || !is_range(it)).map(|it| vec![it])
        }
    };
    (is_about_one && key.text().contains("{{")).then_some(Test {
        subject: key.text().split_whitespace().collect(),
        is_negated: operator.contains("not"),
        values: values?,
        are_globs: !is_exact,
    })
}

pub(super) fn is_range(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit() || "+-".contains(first))
        && text.contains('-')
}

pub(super) fn has_variables(text: &str) -> bool {
    text.contains("{{") || text.contains("$(")
}

/// A single value as written. A string may hold variables, or a list in JSON.
fn plain_text(value: &Value) -> Option<String> {
    let is_list = |text: &str| matches!(json::parse(text.as_bytes()), Ok(Value::List(_)));
    text_of(value).filter(|text| !has_variables(text) && !is_list(text))
}

fn operand(side: &Part<'_>, scope: &Scope<'_>) -> Shape {
    if let Some(items) = side.value.as_list() {
        return Shape::of_constants(items.iter().filter_map(plain_text)).listed();
    }
    let query = side.text().strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    match query.filter(|query| !query.contains("{{")) {
        // The query's own flaws are found with those of every other variable.
        Some(query) => jmespath::check(query.trim(), &side.path, scope, &mut Flaws::default()),
        None => plain_text(side.value).map(|it| Shape::of_constants([it])).unwrap_or_default(),
    }
}
