use kanon_value::{Exhausted, Str};

/// Why a text is not an expression.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ParseError {
    pub message: String,
    /// The byte of the expression at which the problem is.
    pub offset: usize,
}

impl ParseError {
    pub(crate) fn syntax(problem: impl std::fmt::Display, offset: usize) -> Self {
        Self { message: format!("SyntaxError: {problem}"), offset }
    }
}

/// Why a search has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A map lacks this key, and no operator around it reads that as null.
    #[error("Unknown key \"{0}\" in path")]
    NotFound(Str),
    /// A function or slice was given what it cannot work on.
    #[error("{0}")]
    Invalid(String),
    /// The search is too costly. No operator hides this.
    #[error("JMESPath limit reached: {0}")]
    Limit(&'static str),
    /// The budget has run out. No operator hides this.
    #[error("JMESPath limit reached: {0}")]
    Exhausted(#[from] Exhausted),
    /// The [`Root`](crate::Root) could not produce an entry. No operator hides this.
    #[error("{0}")]
    External(String),
}

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }
}
