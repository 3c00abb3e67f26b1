//! From source text to a syntax tree.

mod lexer;
mod literal;
mod macros;
mod parser;
mod primary;

use std::ops::Range;

use crate::ast::Expr;
use crate::limits::MAX_SOURCE_LENGTH;
use crate::{CompileError, Issue};

/// Boxed to keep the frames of a deep descent small.
type Parsed<T> = Result<T, Box<Issue>>;

fn issue(span: Range<usize>, message: impl Into<String>) -> Box<Issue> {
    Box::new(Issue { message: message.into(), anchor: span.start, span })
}

/// Parses an expression without checking its names or types. It stops at the first error.
pub fn parse(source: &str) -> Result<Expr, CompileError> {
    let length = source.chars().count();
    let parsed = if length > MAX_SOURCE_LENGTH {
        let message = format!(
            "expression code point size exceeds limit: size: {length}, limit {MAX_SOURCE_LENGTH}"
        );
        Err(issue(0..source.len(), message))
    } else {
        lexer::tokens(source).and_then(|tokens| parser::Parser::new(source, tokens).whole())
    };
    parsed.map(|expr| *expr).map_err(|issue| CompileError::new(source, vec![*issue]))
}
