//! Judges a string that a policy writes by the field that it is matched with.

use kanon_api::closest;
use kanon_value::{Value, wildcard};

use super::{FlawKind, Shape, Site, spelling};

/// How the string is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Syntax {
    /// As the whole value.
    Exact,
    /// As a piece of the value, by `startsWith` and its like.
    Piece,
    Glob,
    /// As a glob, in a pattern, whose operators have been taken off.
    Term,
    Regex,
}

pub(super) fn text_of(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.to_string()),
        Value::Bool(_) | Value::Int(_) | Value::Float(_) => Some(value.to_string()),
        Value::Null | Value::List(_) | Value::Map(_) => None,
    }
}

pub(super) fn check(text: &str, syntax: Syntax, field: &Shape, site: &mut Site<'_>) {
    // The policy's own stand-in for an absent field.
    if field.has_constant(text) {
        return;
    }
    if !check_syntax(text, syntax, field, site) && !matches!(syntax, Syntax::Piece | Syntax::Regex)
    {
        check_enum(text, syntax != Syntax::Exact, field, site);
    }
}

/// Whether `text` is written in another syntax than it is read in.
pub(super) fn check_syntax(text: &str, syntax: Syntax, field: &Shape, site: &mut Site<'_>) -> bool {
    const AS_GLOB: &str = "use `*` and `?`, or `regex_match` in a condition";
    const AS_TEXT: &str = "use a function that tests the start, the end or a regular expression";
    let is_name = spelling::holds_name(field);
    let (problem, help, is_sure) = match syntax {
        Syntax::Regex if spelling::is_glob_for_regex(text) => (
            "is a glob, but is read as a regular expression",
            "write `.*` for `*`, and anchor it with `^` and `$`",
            text.starts_with('*'),
        ),
        Syntax::Glob | Syntax::Term if spelling::is_regex(text, field) => {
            ("is a regular expression, but only `*` and `?` are special here", AS_GLOB, is_name)
        }
        Syntax::Glob if is_name && (text.starts_with('!') || text.contains('|')) => (
            "has a pattern's operators, but only `*` and `?` are special here",
            "list each value, and negate with the operator or with `exclude`",
            true,
        ),
        Syntax::Exact | Syntax::Piece if spelling::is_regex(text, field) => {
            ("is a regular expression, but is taken literally here", AS_TEXT, is_name)
        }
        Syntax::Exact | Syntax::Piece if spelling::is_glob(text, syntax, field) => {
            ("is a glob, but is taken literally here", AS_TEXT, is_name)
        }
        _ => return false,
    };
    site.add(FlawKind::MisreadPattern, format!("`{text}` {problem}"), help, is_sure);
    true
}

pub(super) fn check_enum(text: &str, is_glob: bool, field: &Shape, site: &mut Site<'_>) {
    let values = field.enum_values();
    let fits = |value: &&str| *value == text || (is_glob && wildcard::matches(text, value));
    // Policies write the empty string for a field that is not set.
    if text.is_empty() || values.is_empty() || values.iter().any(fits) {
        return;
    }
    let help = match closest(text, values.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("it is one of {}", values.join(", ")),
    };
    // A later Kubernetes may add a value, but not one that differs only in case.
    let is_sure = values.iter().any(|value| value.eq_ignore_ascii_case(text));
    site.add(FlawKind::UnknownValue, format!("{} is never `{text}`", field.label()), help, is_sure);
}
