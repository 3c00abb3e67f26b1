//! The types that the checker works with.

use std::fmt;
use std::sync::Arc;

use kanon_value::Str;

/// A CEL type. It prints as cel-go prints it, and `==` is cel-go's `IsExactType`.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Dyn,
    /// `google.protobuf.Any`, which Kyverno's libraries return. It acts as `dyn`.
    Any,
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Timestamp,
    Duration,
    List(Arc<Type>),
    Map(Arc<(Type, Type)>),
    Optional(Arc<Type>),
    Object(Arc<ObjectType>),
    /// A library's own type, which has functions and no fields.
    Opaque(&'static str),
    /// The type of a type.
    Type(Arc<Type>),
    /// Not yet inferred. A program's result type never holds one.
    Variable(usize),
    /// Of an expression that has been reported. A program's result type never holds one.
    Error,
}

/// A type with named fields. Two are the same if their names are.
#[derive(Debug)]
pub struct ObjectType {
    pub(crate) name: Str,
    pub(crate) fields: Fields,
}

#[derive(Debug)]
pub(crate) enum Fields {
    /// Any name is a field of type `dyn`.
    Open,
    /// Reading a field that the value lacks is an error.
    Declared(Vec<(Str, Type)>),
    /// A field that the value lacks reads as its type's zero, as in a Go struct.
    Zeroed(Vec<(Str, Type)>),
}

impl ObjectType {
    pub(crate) fn field(&self, name: &str) -> Option<Type> {
        match &self.fields {
            Fields::Open => Some(Type::Dyn),
            Fields::Declared(fields) | Fields::Zeroed(fields) => {
                fields.iter().rev().find(|(other, _)| other == name).map(|(_, ty)| ty.clone())
            }
        }
    }
}

impl PartialEq for ObjectType {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Type {
    pub fn list(element: Type) -> Self {
        Self::List(Arc::new(element))
    }

    pub fn map(key: Type, value: Type) -> Self {
        Self::Map(Arc::new((key, value)))
    }

    pub(crate) fn optional(value: Type) -> Self {
        Self::Optional(Arc::new(value))
    }

    /// A type with declared fields, whose values are JSON maps.
    pub fn object(name: &str, fields: impl IntoIterator<Item = (&'static str, Type)>) -> Self {
        Self::with_fields(name, Fields::Declared(named(fields)))
    }

    pub(crate) fn zeroed_object(
        name: &str,
        fields: impl IntoIterator<Item = (&'static str, Type)>,
    ) -> Self {
        Self::with_fields(name, Fields::Zeroed(named(fields)))
    }

    pub(crate) fn with_fields(name: &str, fields: Fields) -> Self {
        Self::Object(Arc::new(ObjectType { name: name.into(), fields }))
    }

    pub(crate) fn is_dyn(&self) -> bool {
        matches!(self, Self::Dyn | Self::Any)
    }

    /// The name that values of this type have at run time.
    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Dyn | Self::Variable(_) => "dyn",
            Self::Any => "google.protobuf.Any",
            Self::Null => "null_type",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Timestamp => "google.protobuf.Timestamp",
            Self::Duration => "google.protobuf.Duration",
            Self::List(_) => "list",
            Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Object(object) => &object.name,
            Self::Opaque(name) => name,
            Self::Type(_) => "type",
            Self::Error => "!error!",
        }
    }
}

fn named(fields: impl IntoIterator<Item = (&'static str, Type)>) -> Vec<(Str, Type)> {
    fields.into_iter().map(|(name, ty)| (Str::new_static(name), ty)).collect()
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => out.write_str("any"),
            Self::Null => out.write_str("null"),
            Self::Timestamp => out.write_str("timestamp"),
            Self::Duration => out.write_str("duration"),
            Self::List(inner) | Self::Optional(inner) | Self::Type(inner) => {
                write!(out, "{}({inner})", self.name())
            }
            Self::Map(entry) => write!(out, "map({}, {})", entry.0, entry.1),
            _ => out.write_str(self.name()),
        }
    }
}
