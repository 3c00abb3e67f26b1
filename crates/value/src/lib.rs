//! The JSON value that every other crate shares, how it is read from files, and the scalar types
//! (quantities, durations, wildcards, image references) that policies compare.

pub mod budget;
mod document;
pub mod duration;
pub mod go;
mod image;
pub mod json;
mod lines;
mod map;
pub mod message;
mod path;
mod quantity;
pub mod re2;
mod scan;
mod serialization;
mod shared;
mod source;
mod value;
mod weight;
pub mod wildcard;
pub mod x509;
pub mod yaml;

pub use budget::{Budget, Exhausted};
pub use document::Document;
pub use image::{ImageReference, ImageReferenceError};
pub use map::{Map, is_same_name};
pub use path::{FieldPath, Segment};
pub use quantity::{Quantity, QuantityError};
pub use serialization::{DeserializeError, to_value};
pub use shared::{Commons, Shared};
pub use source::{LoadError, Piece, Position, Source, SyntaxError, edit_file};
pub use value::{Str, Value};

/// How deeply the lists and maps of a parsed value may nest. Code may recurse over such a value.
pub const MAX_DEPTH: usize = 200;

/// Builds a [`Value`] with the syntax of `serde_json::json!`.
#[macro_export]
macro_rules! value {
    ($($json:tt)+) => { $crate::Value::from($crate::serde_json::json!($($json)+)) };
}

#[doc(hidden)]
pub use serde_json;
