//! YAML as Kubernetes reads and writes it.

mod comments;
mod edit;
mod outline;
mod read;
mod scalar;
mod write;

pub(crate) use comments::comments;
pub(crate) use edit::edit;
pub(crate) use outline::Outline;
pub(crate) use read::parse_document;
pub use write::{Layout, to_string, to_string_laid_out, to_string_unfolded};

use crate::source::{Section, split};
use crate::{SyntaxError, Value};

/// About the most bytes that `text` takes once it is parsed. Aliases share theirs.
pub fn weight(text: &str) -> usize {
    let members = text.bytes().filter(|byte| b",:-?[{".contains(byte)).count();
    text.len() + 3 * size_of::<Value>() * members
}

/// The first document of `text`, or null if it has none.
pub fn parse(text: &str) -> Result<Value, SyntaxError> {
    split(text).first().map_or(Ok(Value::Null), |section| parse_section(text, section))
}

/// Every document of `text` that is not empty.
pub fn parse_all(text: &str) -> Result<Vec<Value>, SyntaxError> {
    let documents = split(text).into_iter().map(|section| parse_section(text, &section));
    documents.filter(|document| !matches!(document, Ok(Value::Null))).collect()
}

fn parse_section(text: &str, section: &Section) -> Result<Value, SyntaxError> {
    let start = section.range.start;
    section.parse(section.text(text)).map_err(|SyntaxError { offset, cause, is_limit, .. }| {
        SyntaxError { is_limit, ..SyntaxError::at(text, start + offset, cause) }
    })
}
