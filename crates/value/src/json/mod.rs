//! Reading and writing JSON. Every admission request passes through here.

mod read;
mod write;

pub(crate) use read::first_value_length;
pub use read::{parse, parse_skipping};
pub(crate) use write::{Style, render};
pub use write::{to_string, write};

pub use crate::weight::of_json as weight;
