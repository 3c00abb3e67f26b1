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
        |it| extreme(it, it.list(0), Ordering::Less),
    )
    .standard(),
    Function::new(
        "max",
        &[NUMBERS_OR_STRINGS],
        Type::Any,
        "the greatest item, or null if there is none",
        |it| extreme(it, it.list(0), Ordering::Greater),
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
        |it| sorted(it, it.list(0)),
    )
    .standard(),
    Function::new(
        "sort_by",
        &[ARRAY, REFERENCE],
        Type::Array,
        "the items in rising order of the expression",
        |it| sorted(it, &keys(it, |_| "error in sort_by comparison".into())?),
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
fn extreme(arguments: &Arguments<'_>, keys: &[Value], wanted: Ordering) -> Outcome {
    keys.iter().try_for_each(|key| arguments.budget().spend_on_surface(key))?;
    let pairs = arguments.list(0).iter().zip(keys);
    let best = pairs.reduce(|best, next| if order(next.1, best.1) == wanted { next } else { best });
    Ok(best.map(|(item, _)| item.clone()).into())
}

fn extreme_by(arguments: &Arguments<'_>, wanted: Ordering) -> Outcome {
    let keys = keys(arguments, |kind| format!("invalid type, must be {kind}"))?;
    extreme(arguments, &keys, wanted)
}

fn sorted(arguments: &Arguments<'_>, keys: &[Value]) -> Outcome {
    let budget = arguments.budget();
    budget.ensure_room(2 * size_of_val(keys))?;
    let mut pairs: Vec<_> = arguments.list(0).iter().zip(keys).collect();
    budget.sort_by(&mut pairs, |left, right| {
        budget.owe(left.1.as_str().map_or(0, str::len) / 64);
        order(left.1, right.1)
    })?;
    Ok(pairs.into_iter().map(|(item, _)| item.clone()).collect())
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
