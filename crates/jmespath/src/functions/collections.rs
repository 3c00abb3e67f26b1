use kanon_value::{Map, Value, go};

use super::{
    ANY, ARRAY, Arguments, Function, OBJECT, Outcome, REFERENCE, STRING, STRING_OR_NUMBER, Type,
    spell,
};
use crate::evaluator::COLLECTION_BYTES;

const ARRAY_OR_STRING: &[Type] = &[Type::Array, Type::String];
const OBJECT_OR_ARRAY: &[Type] = &[Type::Object, Type::Array];

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "length",
        &[&[Type::String, Type::Array, Type::Object]],
        Type::Number,
        "the number of characters, items or entries",
        length,
    )
    .standard(),
    Function::new(
        "contains",
        &[ARRAY_OR_STRING, ANY],
        Type::Bool,
        "whether the array has the item, or the string the substring",
        contains,
    )
    .standard(),
    Function::new("keys", &[OBJECT], Type::Strings, "the keys, sorted", |it| {
        Ok(it.entries(0).iter().map(|(key, _)| key.clone()).collect())
    })
    .standard(),
    Function::new(
        "values",
        &[OBJECT],
        Type::Array,
        "the values, in the order of their keys",
        |it| Ok(it.entries(0).iter().map(|(_, value)| value.clone()).collect()),
    )
    .standard(),
    Function::new(
        "map",
        &[REFERENCE, ARRAY],
        Type::Array,
        "the expression's result for each item, nulls included",
        |it| it.applied(0, it.list(1)).map(Value::from),
    )
    .standard(),
    Function::new(
        "merge",
        &[OBJECT],
        Type::Object,
        "the entries of all the objects; a later one wins",
        merge,
    )
    .standard()
    .variadic(),
    Function::new("not_null", &[ANY], Type::Any, "the first argument that is not null", |it| {
        Ok(it.values.iter().find(|value| !value.is_null()).map(|value| Value::clone(value)).into())
    })
    .standard()
    .variadic(),
    Function::new(
        "reverse",
        &[ARRAY_OR_STRING],
        Type::Any,
        "the items or characters, last first",
        reverse,
    )
    .standard(),
    Function::new(
        "label_match",
        &[OBJECT, OBJECT],
        Type::Bool,
        "whether every entry of the first object is in the second",
        |it| {
            it.whole(0)?;
            Ok(it.entries(0).iter().all(|(key, value)| it.value(1).get(key) == Some(value)).into())
        },
    ),
    Function::new(
        "lookup",
        &[OBJECT_OR_ARRAY, STRING_OR_NUMBER],
        Type::Any,
        "the value at a key or index that is itself computed, or null",
        lookup,
    ),
    Function::new(
        "items",
        &[OBJECT_OR_ARRAY, STRING, STRING],
        Type::Array,
        "an object for each entry or item, with its key and its value under the two names",
        items,
    ),
    Function::new(
        "object_from_lists",
        &[ARRAY, ARRAY],
        Type::Object,
        "an object from a list of keys and a list of values",
        object_from_lists,
    ),
];

fn length(arguments: &Arguments<'_>) -> Outcome {
    Ok(Value::from(match arguments.value(0) {
        Value::String(text) => text.chars().count(),
        Value::List(items) => items.len(),
        _ => arguments.entries(0).len(),
    }))
}

fn contains(arguments: &Arguments<'_>) -> Outcome {
    Ok(Value::from(match (arguments.value(0), arguments.value(1)) {
        (Value::String(text), Value::String(part)) => text.contains(part.as_str()),
        (_, wanted) => arguments.whole(0)?.as_list().unwrap_or_default().contains(wanted),
    }))
}

fn merge(arguments: &Arguments<'_>) -> Outcome {
    let entries = (0..arguments.values.len()).flat_map(|index| arguments.entries(index));
    let count = entries.clone().count();
    arguments.budget().ensure_room(count * 2 * size_of::<Value>())?;
    arguments.budget().spend(entries.clone().map(|(key, _)| 4 + key.len() / 16).sum())?;
    Ok(entries.cloned().collect::<Map>().into())
}

fn reverse(arguments: &Arguments<'_>) -> Outcome {
    Ok(match arguments.value(0) {
        Value::String(text) => text.chars().rev().collect::<String>().into(),
        _ => arguments.list(0).iter().rev().cloned().collect(),
    })
}

fn lookup(arguments: &Arguments<'_>) -> Outcome {
    let found = match (arguments.value(0), arguments.value(1)) {
        (Value::Map(map), Value::String(key)) => map.get(key),
        (Value::Map(_), _) => return Err(arguments.wrong_type(2, "String")),
        (_, Value::String(_)) => return Err(arguments.wrong_type(2, "Number")),
        (_, index) => {
            let index = index.as_i64().ok_or_else(|| {
                let index = go::display(index);
                arguments.error(format!("argument #2: expected an integer number but got: {index}"))
            })?;
            usize::try_from(index).ok().and_then(|index| arguments.list(0).get(index))
        }
    };
    Ok(found.cloned().into())
}

fn items(arguments: &Arguments<'_>) -> Outcome {
    let [key_name, value_name] = [1, 2].map(|index| arguments.spelled(index));
    let count = arguments.list(0).len() + arguments.entries(0).len();
    arguments.budget().hold(count * (COLLECTION_BYTES + 4 * size_of::<Value>()))?;
    let pair = |key: Value, value: &Value| {
        Map::from_iter([(key_name.clone(), key), (value_name.clone(), value.clone())])
    };
    Ok(match arguments.value(0) {
        Value::Map(map) => map.iter().map(|(key, value)| pair(key.clone().into(), value)).collect(),
        _ => {
            arguments.list(0).iter().enumerate().map(|(at, value)| pair(at.into(), value)).collect()
        }
    })
}

fn object_from_lists(arguments: &Arguments<'_>) -> Outcome {
    arguments.whole(0)?;
    let mut values = arguments.list(1).iter();
    let entries = arguments.list(0).iter().map(|key| Some((spell(key)?, values.next().cloned())));
    let map = entries.collect::<Option<Map>>();
    map.map(Value::from).ok_or_else(|| arguments.wrong_type(1, "StringArray"))
}
