//! Values at run time. One borrows from the request, the program or the arena, so it is `Copy`,
//! and reading JSON touches no reference count.

mod collections;
pub(crate) mod compare;
mod instant;
pub(crate) mod json;
mod opaque;
pub(crate) mod text;

pub(crate) use collections::{List, Map};
pub(crate) use instant::Instant;
use kanon_value::Value;
pub(crate) use opaque::Opaque;

use crate::Type;
use crate::error::Fallible;

pub(crate) type Outcome<'a> = Fallible<Val<'a>>;

#[derive(Clone, Copy)]
pub(crate) enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(&'a str),
    Bytes(&'a [u8]),
    Timestamp(Instant),
    /// Nanoseconds.
    Duration(i64),
    List(List<'a>),
    Map(Map<'a>),
    Object(&'a Object<'a>),
    Optional(Option<&'a Val<'a>>),
    Type(&'a str),
    Opaque(&'a Opaque),
}

/// A value of a named type, with the fields that were set.
#[derive(Clone, Copy)]
pub(crate) struct Object<'a> {
    pub type_name: &'a str,
    pub fields: Map<'a>,
}

impl<'a> From<&'a Value> for Val<'a> {
    #[inline]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Int(number) => Self::Int(*number),
            Value::Float(number) => Self::Double(*number),
            Value::String(text) => Self::String(text),
            Value::List(items) => Self::List(List::Json(items)),
            Value::Map(map) => Self::Map(Map::Json(map)),
        }
    }
}

impl<'a> Val<'a> {
    pub const NONE: Self = Self::Optional(None);

    pub fn count(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }

    pub fn type_name(self) -> &'a str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Object(object) => object.type_name,
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Opaque(opaque) => opaque.type_name(),
        }
    }

    /// The Go type of cel-go's value, which some of its messages name.
    pub fn go_type(self) -> &'a str {
        match self {
            Self::Null => "types.Null",
            Self::Bool(_) => "types.Bool",
            Self::Int(_) => "types.Int",
            Self::Uint(_) => "types.Uint",
            Self::Double(_) => "types.Double",
            Self::String(_) => "types.String",
            Self::Bytes(_) => "types.Bytes",
            Self::Timestamp(_) => "types.Timestamp",
            Self::Duration(_) => "types.Duration",
            Self::List(_) => "*types.baseList",
            Self::Map(_) => "*types.baseMap",
            Self::Optional(_) => "*types.Optional",
            Self::Type(_) => "*types.Type",
            Self::Object(_) | Self::Opaque(_) => self.type_name(),
        }
    }

    /// Whether a parameter of type `ty` takes this value. As in cel-go, the first element speaks
    /// for a whole list or map.
    pub fn fits(self, ty: &Type) -> bool {
        match (ty, self) {
            (Type::Dyn | Type::Any | Type::Variable(_), _) | (Type::String, Self::String(_)) => {
                true
            }
            (Type::List(element), Self::List(list)) => {
                list.get(0).is_none_or(|first| first.fits(element))
            }
            (Type::Map(entry), Self::Map(map)) => {
                map.entry(0).is_none_or(|(key, value)| key.fits(&entry.0) && value.fits(&entry.1))
            }
            _ => ty.name() == self.type_name(),
        }
    }

    pub fn is_zero(self) -> bool {
        match self {
            Self::Null => true,
            Self::Bool(flag) => !flag,
            Self::Int(number) | Self::Duration(number) => number == 0,
            Self::Uint(number) => number == 0,
            Self::Double(number) => number == 0.0,
            Self::String(text) => text.is_empty(),
            Self::Bytes(bytes) => bytes.is_empty(),
            Self::Timestamp(instant) => instant.nanoseconds() == Instant::ZERO.nanoseconds(),
            Self::List(list) => list.is_empty(),
            Self::Map(map) => map.is_empty(),
            Self::Object(object) => object.fields.is_empty(),
            Self::Optional(_) | Self::Type(_) | Self::Opaque(_) => false,
        }
    }

    /// What one pass over the top level of this value costs.
    pub fn weight(self) -> usize {
        match self {
            Self::String(text) => text.len() / 16,
            Self::Bytes(bytes) => bytes.len() / 16,
            Self::List(list) => list.len(),
            Self::Map(map) => map.len(),
            Self::Opaque(opaque) => opaque.size() / 16,
            _ => 0,
        }
    }
}
