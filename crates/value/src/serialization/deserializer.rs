//! Reads typed structs out of a [`Value`], treating null as Kubernetes does: as a field left unset.

use std::fmt::Display;

use serde::de::value::{
    BorrowedStrDeserializer, MapAccessDeserializer, MapDeserializer, SeqDeserializer,
};
use serde::de::{Deserializer, Error, Expected, IntoDeserializer, Unexpected, Visitor};

use crate::{Str, Value};

/// A value does not fit the type that it is read into.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct DeserializeError(String);

impl Error for DeserializeError {
    fn custom<T: Display>(message: T) -> Self {
        Self(message.to_string())
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let expected = expected.to_string();
        let expected = match expected.as_str() {
            "a sequence" => "a list",
            "i8" | "i16" | "i32" | "i64" | "u8" | "u16" | "u32" | "u64" | "usize" => "an integer",
            "f32" | "f64" => "a number",
            name if name.starts_with("struct ") => "a map",
            name if name.starts_with("enum ") => "a string",
            other => other,
        };
        Self(format!("expected {expected}, found {found}"))
    }
}

pub(super) fn unexpected(value: &Value) -> Unexpected<'_> {
    match value {
        Value::Null => Unexpected::Other("null"),
        Value::Bool(flag) => Unexpected::Bool(*flag),
        Value::Int(number) => Unexpected::Signed(*number),
        Value::Float(number) => Unexpected::Float(*number),
        Value::String(text) => Unexpected::Str(text),
        Value::List(_) => Unexpected::Other("a list"),
        Value::Map(_) => Unexpected::Other("a map"),
    }
}

type Key<'de> = BorrowedStrDeserializer<'de, DeserializeError>;

fn map_access<'de>(
    entries: impl Iterator<Item = &'de (Str, Value)>,
) -> MapDeserializer<'de, impl Iterator<Item = (Key<'de>, &'de Value)>, DeserializeError> {
    MapDeserializer::new(entries.map(|(key, value)| (Key::new(key), value)))
}

/// The entries of a map, or none for null.
fn entries<'de>(
    value: &'de Value,
    expected: &dyn Expected,
) -> Result<&'de [(Str, Value)], DeserializeError> {
    match value {
        Value::Null => Ok(&[]),
        Value::Map(map) => Ok(map.entries()),
        other => Err(DeserializeError::invalid_type(unexpected(other), expected)),
    }
}

impl<'de> IntoDeserializer<'de, DeserializeError> for &'de Value {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

type Read<'de, V> = Result<<V as Visitor<'de>>::Value, DeserializeError>;

impl<'de> Deserializer<'de> for &'de Value {
    type Error = DeserializeError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        match self {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::Int(number) => visitor.visit_i64(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        match self {
            Value::Bool(flag) => visitor.visit_bool(*flag),
            other => Err(Error::invalid_type(unexpected(other), &visitor)),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        match self {
            Value::Null => visitor.visit_borrowed_str(""),
            Value::String(text) => visitor.visit_borrowed_str(text),
            other => Err(Error::invalid_type(unexpected(other), &visitor)),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let items: &[Value] = match self {
            Value::Null => &[],
            Value::List(items) => items,
            other => return Err(Error::invalid_type(unexpected(other), &visitor)),
        };
        SeqDeserializer::new(items.iter()).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        let entries = entries(self, &visitor)?;
        visitor.visit_map(map_access(entries.iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Read<'de, V> {
        // An unknown field stays even when null, so that it is still reported.
        let is_set = |entry: &&(Str, Value)| !entry.1.is_null() || !fields.contains(&&*entry.0);
        let entries = entries(self, &visitor)?;
        visitor.visit_map(map_access(entries.iter().filter(is_set)))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _name: &'static str,
        _variants: &'static [&'static str],
        visitor: V,
    ) -> Read<'de, V> {
        match self {
            Value::String(text) => visitor.visit_enum(Key::new(text)),
            Value::Map(map) if map.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(map_access(map.iter())))
            }
            other => Err(Error::invalid_type(unexpected(other), &visitor)),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        visitor: V,
    ) -> Read<'de, V> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Read<'de, V> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char bytes byte_buf unit unit_struct tuple
        tuple_struct identifier
    }
}
