#![cfg(test)]

mod builtin;
mod chart;
mod corpus;
mod crds;
mod decoding;
mod schema;
mod selector;

use kanon_api::FieldError;
use kanon_value::Value;

fn yaml(text: &str) -> Value {
    kanon_value::yaml::parse(text).unwrap()
}

/// The errors as they are printed, or none.
fn messages<T>(result: Result<T, Vec<FieldError>>) -> Vec<String> {
    result.err().unwrap_or_default().iter().map(FieldError::to_string).collect()
}
