use kanon_value::FieldPath;

/// What is wrong with one field of a resource.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{path}{}{cause}", if path.is_root() { "" } else { ": " })]
pub struct FieldError {
    pub path: FieldPath,
    pub cause: String,
}

impl FieldError {
    pub fn new(path: &FieldPath, cause: impl ToString) -> Self {
        Self { path: path.clone(), cause: cause.to_string() }
    }
}
