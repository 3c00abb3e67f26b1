//! Errors, worded as cel-go words them.

use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use kanon_value::{Exhausted, message};

/// Longer lines are not quoted under a message.
const MAX_SNIPPET_LENGTH: usize = 16_384;

/// One thing that is wrong with an expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Issue {
    pub message: String,
    /// Bytes of the source.
    pub span: Range<usize>,
    /// The byte that the message's line and column name.
    pub anchor: usize,
}

/// Why an expression does not compile.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CompileError {
    source: Box<str>,
    issues: Vec<Issue>,
}

impl CompileError {
    pub(crate) fn new(source: &str, mut issues: Vec<Issue>) -> Self {
        issues.sort_by_key(|issue| issue.anchor);
        Self { source: source.into(), issues }
    }

    /// At least one, in the order of the source.
    pub fn issues(&self) -> &[Issue] {
        &self.issues
    }

    fn write_issue(&self, issue: &Issue, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = self.source.split_at_checked(issue.anchor).unwrap_or(("", ""));
        let line = before.matches('\n').count() + 1;
        let left = before.rsplit('\n').next().unwrap_or_default();
        let right = after.split('\n').next().unwrap_or_default();
        write!(out, "ERROR: <input>:{line}:{}: {}", left.chars().count() + 1, issue.message)?;
        if self.source.is_empty() || left.len() + right.len() > MAX_SNIPPET_LENGTH {
            return Ok(());
        }
        write!(out, "\n | {}{}\n | ", left.replace('\t', " "), right.replace('\t', " "))?;
        for character in left.chars() {
            out.write_char(if character.is_ascii() { '.' } else { '\u{ff0e}' })?;
        }
        out.write_char(if right.starts_with(|next: char| !next.is_ascii()) {
            '\u{ff3e}'
        } else {
            '^'
        })
    }
}

impl fmt::Display for CompileError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, issue) in self.issues.iter().enumerate() {
            if index > 0 {
                out.write_char('\n')?;
            }
            self.write_issue(issue, out)?;
        }
        Ok(())
    }
}

impl std::error::Error for CompileError {}

#[derive(Debug, PartialEq, Eq)]
struct Cause {
    message: String,
    is_limit: bool,
}

/// Why an expression has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EvalError(Arc<Cause>);

impl EvalError {
    #[cold]
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(Arc::new(Cause { message: message::abridged(message), is_limit: false }))
    }

    #[cold]
    pub(crate) fn limit(which: &str) -> Self {
        let message = format!("operation cancelled: {which} limit exceeded");
        Self(Arc::new(Cause { message, is_limit: true }))
    }

    #[cold]
    pub(crate) fn no_overload() -> Self {
        Self::new("no such overload")
    }

    /// Whether the cost budget or another bound ran out. Unlike other errors, this one is not
    /// absorbed by `||`, `&&`, `all` or `exists`.
    pub fn is_limit(&self) -> bool {
        self.0.is_limit
    }
}

impl From<Exhausted> for EvalError {
    #[cold]
    fn from(exhausted: Exhausted) -> Self {
        Self::limit(match exhausted {
            Exhausted::Steps(_) => "actual cost",
            Exhausted::Bytes(_) => "memory",
            Exhausted::Depth => "value depth",
            Exhausted::Interrupted => "time",
        })
    }
}

impl fmt::Display for EvalError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.message)
    }
}

impl std::error::Error for EvalError {}

pub(crate) type Fallible<T> = Result<T, EvalError>;

/// An `Err` with a formatted [`EvalError`].
macro_rules! fail {
    ($($message:tt)+) => { Err($crate::EvalError::new(format_args!($($message)+))) };
}
pub(crate) use fail;
