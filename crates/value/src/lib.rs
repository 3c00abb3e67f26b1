//! The JSON value that every other crate shares, how it is read from files, and the scalar types
//! (quantities, durations, wildcards, image references) that policies compare.

mod map;
mod path;
mod serialization;
mod value;

pub use map::Map;
pub use path::{FieldPath, Segment};
pub use value::{Str, Value};

/// Builds a [`Value`] with the syntax of `serde_json::json!`.
#[macro_export]
macro_rules! value {
    ($($json:tt)+) => { $crate::Value::from($crate::serde_json::json!($($json)+)) };
}

#[doc(hidden)]
pub use serde_json;
