//! The value of an expression, as the caller sees it.

use std::fmt;

use kanon_value::{MAX_DEPTH, Value, go};

use crate::EvalError;
use crate::admission_types::JSON_PATCH;
use crate::error::fail;
use crate::limits::MAX_RESULT_SIZE;
use crate::val::json::{Converter, leaf};
use crate::val::{List, Map, Val, text};

/// The value of an expression. It prints as a CEL literal, cut short if it is very long.
#[derive(Clone, Copy)]
pub struct Output<'a>(pub(crate) Val<'a>);

impl<'a> Output<'a> {
    pub fn is_null(self) -> bool {
        matches!(self.0, Val::Null)
    }

    pub fn type_name(self) -> &'a str {
        self.0.type_name()
    }

    pub fn to_bool(self) -> Result<bool, EvalError> {
        if let Val::Bool(flag) = self.0 { Ok(flag) } else { self.not_a("bool") }
    }

    pub fn to_str(self) -> Result<&'a str, EvalError> {
        if let Val::String(text) = self.0 { Ok(text) } else { self.not_a("string") }
    }

    /// cel-go words this differently for nearly every type.
    fn not_a<T>(self, wanted: &str) -> Result<T, EvalError> {
        match (self.0, self.type_name()) {
            (Val::Int(_) | Val::Uint(_), name) => {
                fail!("unsupported type conversion from '{name}' to {wanted}")
            }
            (Val::String(_), _) => fail!("unsupported native conversion from string to '{wanted}'"),
            (Val::Double(_), _) => fail!("type conversion error from Double to '{wanted}'"),
            (Val::Bool(_) | Val::List(_) | Val::Map(_), name) => {
                fail!("type conversion error from {name} to '{wanted}'")
            }
            (_, name) => fail!("type conversion error from '{name}' to '{wanted}'"),
        }
    }

    /// JSON lists and maps that came in are shared, not copied. An object becomes a map of the
    /// fields that were set; bytes become base64, and timestamps and durations text.
    pub fn to_json(self) -> Result<Value, EvalError> {
        match self.0 {
            Val::List(List::Json(_)) | Val::Map(Map::Json(_)) => leaf(self.0),
            value => Converter::default().convert(value),
        }
    }

    /// The JSON form, or for a value that has none, its CEL text.
    pub fn describe(self) -> Value {
        match self.0 {
            Val::Optional(_) | Val::Bytes(_) => self.to_string().into(),
            _ => self.to_json().unwrap_or_else(|_| self.to_string().into()),
        }
    }

    /// Checks that the initialisers inside an `Object`, or inside the value of each `JSONPatch` of
    /// a list, are named after their fields: `Object{spec: Object.spec{}}`.
    pub fn check_object_names(self) -> Result<(), EvalError> {
        let mut check = NameCheck { steps: MAX_RESULT_SIZE as u64 / 8, complaints: Vec::new() };
        match self.0 {
            Val::List(patches) => patches.iter().try_for_each(|patch| match patch {
                Val::Object(patch) if patch.type_name == JSON_PATCH => {
                    patch.fields.field("value").map_or(Ok(()), |value| check.root(value))
                }
                _ => Ok(()),
            }),
            value => check.root(value),
        }?;
        if check.complaints.is_empty() { Ok(()) } else { fail!("{}", check.complaints.join("\n")) }
    }
}

struct NameCheck {
    steps: u64,
    complaints: Vec<String>,
}

impl NameCheck {
    const MAX_COMPLAINTS: usize = 100;

    fn root(&mut self, value: Val<'_>) -> Result<(), EvalError> {
        if let Val::Object(object) = value {
            self.visit(value, object.type_name, 0)
        } else {
            Ok(())
        }
    }

    fn visit(&mut self, value: Val<'_>, expected: &str, depth: usize) -> Result<(), EvalError> {
        self.steps = self.steps.saturating_sub(1 + expected.len() as u64 / 16);
        if depth > MAX_DEPTH || self.steps == 0 {
            return Err(EvalError::limit("result size"));
        }
        match value {
            Val::List(List::Built(items)) => {
                items.iter().try_for_each(|item| self.visit(*item, expected, depth + 1))
            }
            Val::Map(Map::Built(entries)) => {
                entries.iter().try_for_each(|entry| self.visit(entry.1, expected, depth + 1))
            }
            Val::Object(object) => {
                if object.type_name != expected && self.complaints.len() < Self::MAX_COMPLAINTS {
                    self.complaints.push(format!(
                        "unexpected type name {}, expected {}, which matches field name path from \
                         root Object type",
                        go::quote(object.type_name),
                        go::quote(expected)
                    ));
                }
                object.fields.iter().try_for_each(|(name, value)| {
                    self.visit(value, &format!("{expected}.{}", text::plain(name)), depth + 1)
                })
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Output<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&text::literal(self.0))
    }
}

impl fmt::Debug for Output<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}
