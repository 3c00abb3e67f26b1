//! Turning values into resource types and back.
//!
//! A document is first checked against the type's [`Shape`], which finds every mistake and not just
//! the first, and then read. Free-form parts are shared with the document, not copied.

#[macro_use]
mod declare;
mod check;
mod in_order;
mod primitives;
mod shape;

use kanon_value::{FieldPath, Value};

pub(crate) use check::ShapeErrors;
pub use check::closest;
pub(crate) use in_order::InOrder;
pub(crate) use shape::{Constraint, Field, Literal, Record, Shape};

use crate::FieldError;

/// A resource type, or a part of one.
pub trait Typed: Sized {
    #[doc(hidden)]
    const SHAPE: Shape;

    /// Whether the type tells an absent value from an empty one.
    #[doc(hidden)]
    const OPTIONAL: bool = false;

    /// Reads a value that fits `SHAPE`. Null gives the default.
    #[doc(hidden)]
    fn read(value: &Value) -> Self;

    /// As Kubernetes writes it: fields that are empty and not required are left out.
    fn encode(&self) -> Value;
}

/// Reads `value`, which is at `at` in its document, with the CRD's defaults and constraints. A null
/// field is an absent one, and an unknown field is an error.
pub fn decode<T: Typed>(value: &Value, at: &FieldPath) -> Result<T, Vec<FieldError>> {
    ShapeErrors::of(value, &T::SHAPE, at).into_result().map(|()| T::read(value))
}

/// Like [`decode`], but unknown fields are returned beside the value.
pub fn decode_lenient<T: Typed>(
    value: &Value,
    at: &FieldPath,
) -> Result<(T, Vec<FieldError>), Vec<FieldError>> {
    let findings = ShapeErrors::of(value, &T::SHAPE, at);
    if findings.invalid.is_empty() {
        Ok((T::read(value), findings.unknown))
    } else {
        Err(findings.into_errors())
    }
}

/// Decodes a document's `spec`, which must be there.
pub fn decode_spec<T: Typed>(document: &Value) -> Result<T, Vec<FieldError>> {
    let at = FieldPath::of(&["spec"]);
    match document.at(&["spec"]) {
        Value::Null => Err(vec![FieldError::new(&at, check::REQUIRED)]),
        spec => decode(spec, &at),
    }
}
