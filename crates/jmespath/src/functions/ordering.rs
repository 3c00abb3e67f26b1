use std::cmp::Ordering;

use kanon_value::Value;

use super::{ARRAY, Arguments, Function, Outcome, REFERENCE, Type};
use crate::Error;

const NUMBERS_OR_STRINGS: &[Type] = &[Type::Numbers, Type::Strings];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "min",
        &[NUMBERS_OR_STRINGS],
        Type::Any,
        "the least item, or null if there is none",
        |it| Ok(extreme(it.list(0), it.list(0), Ordering::Less)),
    )
    .standard(),
    Function::new(
        "max",
        &[NUMBERS_OR_STRINGS],
        Type::Any,
        "the greatest item, or null if there is none",
        |it| Ok(extreme(it.list(0), it.list(0), Ordering::Greater)),
    )
    .standard(),
    Function::new(
        "min_by",
        &[ARRAY, REFERENCE],
        Type::Any,
        "the item for which the expression is least",
        |it| extreme_by(it, Ordering::Less),
    )
    .standard(),
    Function::new(
        "max_by",
        &[ARRAY, REFERENCE],
        Type::Any,
        "the item for which the expression is greatest",
        |it| extreme_by(it, Ordering::Greater),
    )
    .standard(),
    Function::new(
        "sort",
        &[&[Type::Strings, Type::Numbers]],
        Type::Array,
        "the items in rising order",
        |it| Ok(sorted(it.list(0), it.list(0))),
    )
    .standard(),
    Function::new(
        "sort_by",
        &[ARRAY, REFERENCE],
        Type::Array,
        "the items in rising order of the expression",
        |it| Ok(sorted(it.list(0), &keys(it, |_| "error in sort_by comparison".into())?)),
    )
    .standard(),
];

/// Both are numbers, or both are strings.
fn order(left: &Value, right: &Value) -> Ordering {
    match left.as_f64().zip(right.as_f64()) {
        Some((left, right)) => left.total_cmp(&right),
        None => left.as_str().cmp(&right.as_str()),
    }
}

/// The first item whose key no other key lies beyond, in the direction `wanted`.
fn extreme(items: &[Value], keys: &[Value], wanted: Ordering) -> Value {
    let pairs = items.iter().zip(keys);
    let best = pairs.reduce(|best, next| if order(next.1, best.1) == wanted { next } else { best });
    best.map(|(item, _)| item.clone()).into()
}

fn extreme_by(arguments: &Arguments<'_>, wanted: Ordering) -> Outcome {
    let keys = keys(arguments, |kind| format!("invalid type, must be {kind}"))?;
    Ok(extreme(arguments.list(0), &keys, wanted))
}

fn sorted(items: &[Value], keys: &[Value]) -> Value {
    let mut pairs: Vec<_> = items.iter().zip(keys).collect();
    pairs.sort_by(|left, right| order(left.1, right.1));
    pairs.into_iter().map(|(item, _)| item.clone()).collect()
}

/// What to order each item by. As in Kyverno, a lone item is not looked at.
fn keys(arguments: &Arguments<'_>, mixed: fn(&str) -> String) -> Result<Vec<Value>, Error> {
    let items = arguments.list(0);
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    let keys = arguments.applied(1, items)?;
    match keys.first().map(Value::type_name) {
        Some(kind @ ("number" | "string")) if keys.iter().any(|key| key.type_name() != kind) => {
            Err(Error::Invalid(mixed(kind)))
        }
        Some("number" | "string") => Ok(keys),
        _ => Err(Error::invalid("invalid type, must be number of string")),
    }
}
