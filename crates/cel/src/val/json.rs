//! From values to JSON, sharing whatever already is JSON.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kanon_value::{Budget, MAX_DEPTH, Value};

use super::{List, Map, Opaque, Val, text};
use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::limits::MAX_RESULT_SIZE;

/// What a value adds to the size of a result, apart from its text.
const VALUE_SIZE: usize = 8;

/// Converts values, and keeps count of their size.
#[derive(Default)]
pub(crate) struct Converter<'b> {
    pub size: usize,
    /// Pays for the work, and holds what is copied.
    pub budget: Option<&'b Budget<'b>>,
    /// Whether JSON that is not copied counts as one value.
    pub skips_shared: bool,
}

impl Converter<'_> {
    fn add(&mut self, text: usize, depth: usize) -> Fallible<()> {
        self.size += VALUE_SIZE + text;
        self.budget.map_or(Ok(()), |budget| budget.spend(2 + text / 16))?;
        if depth > MAX_DEPTH {
            return Err(EvalError::limit("value depth"));
        }
        if self.size > MAX_RESULT_SIZE { Err(EvalError::limit("result size")) } else { Ok(()) }
    }

    /// Shared JSON is not copied, but whoever receives the result will write all of it.
    fn measure(&mut self, value: &Value, depth: usize) -> Fallible<()> {
        self.add(value.as_str().map_or(0, str::len), depth)?;
        match value {
            _ if self.skips_shared => Ok(()),
            Value::List(items) => items.iter().try_for_each(|item| self.measure(item, depth + 1)),
            Value::Map(map) => map.iter().try_for_each(|(key, value)| {
                self.size += key.len();
                self.measure(value, depth + 1)
            }),
            _ => Ok(()),
        }
    }

    pub fn convert(&mut self, value: Val<'_>) -> Fallible<Value> {
        self.convert_at(value, 0)
    }

    fn convert_at(&mut self, value: Val<'_>, depth: usize) -> Fallible<Value> {
        if let Some(budget) = self.budget {
            budget.hold(
                2 * size_of::<Value>()
                    + match value {
                        Val::String(text) => text.len(),
                        Val::Bytes(bytes) => 2 * bytes.len(),
                        Val::Map(Map::Built(entries)) => {
                            entries.iter().map(|entry| 16 * entry.0.weight()).sum()
                        }
                        _ => 0,
                    },
            )?;
        }
        match value {
            Val::List(List::Built(items)) => {
                self.add(0, depth)?;
                items.iter().map(|item| self.convert_at(*item, depth + 1)).collect()
            }
            Val::Map(Map::Built(entries)) => self.convert_entries(entries, depth),
            Val::Object(object) => self.convert_at(Val::Map(object.fields), depth),
            Val::Optional(Some(inner)) => {
                self.add(0, depth)?;
                self.convert_at(*inner, depth + 1)
            }
            _ => {
                let json = leaf(value)?;
                self.measure(&json, depth).map(|()| json)
            }
        }
    }

    fn convert_entries(&mut self, entries: &[(Val<'_>, Val<'_>)], depth: usize) -> Fallible<Value> {
        self.add(0, depth)?;
        let mut converted = Vec::with_capacity(entries.len());
        for (key, value) in entries {
            let Val::String(key) = *key else {
                return fail!("unsupported type conversion from '{}' to string", key.type_name());
            };
            self.size += key.len();
            converted.push((key.into(), self.convert_at(*value, depth + 1)?));
        }
        Ok(kanon_value::Map::from_entries(converted).into())
    }
}

/// A value with no parts to convert.
pub(crate) fn leaf(value: Val<'_>) -> Fallible<Value> {
    Ok(match value {
        Val::Null => Value::Null,
        Val::Bool(flag) => flag.into(),
        Val::Int(number) => number.into(),
        Val::Uint(number) => number.into(),
        Val::Double(number) if number.is_finite() => number.into(),
        Val::Double(number) => return fail!("json: unsupported value: {}", text::double(number)),
        Val::String(text) => text.into(),
        Val::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Val::Timestamp(instant) => instant.to_string().into(),
        Val::Duration(nanoseconds) => text::duration(nanoseconds).into(),
        Val::List(List::Json(items)) => Value::List(Arc::clone(items)),
        Val::Map(Map::Json(map)) => Value::Map(Arc::clone(map)),
        Val::Opaque(Opaque::Quantity(quantity)) => quantity.to_string().into(),
        Val::Optional(None) => return fail!("optional.none() dereference"),
        _ => return fail!("type conversion error from '{}' to JSON", value.type_name()),
    })
}

/// Go decodes every JSON number as a `float64`, and CEL tells `1` from `1.0`.
pub(crate) fn with_doubles(mut value: Value) -> Value {
    fn visit(value: &mut Value) {
        match value {
            Value::Int(number) => *value = Value::Float(*number as f64),
            Value::List(items) => Arc::make_mut(items).iter_mut().for_each(visit),
            Value::Map(map) => Arc::make_mut(map).values_mut().for_each(visit),
            _ => {}
        }
    }
    visit(&mut value);
    value
}
