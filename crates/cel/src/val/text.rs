//! Values as text.

use std::fmt::{self, Write};

use kanon_value::go;

use super::{Map, Val};
use crate::limits::MAX_VALUE_DEPTH;

/// A literal is for people to read, so what follows this many bytes is left out.
const MAX_LITERAL_LENGTH: usize = 4096;

pub(crate) fn double(number: f64) -> String {
    go::format_float(number)
}

/// Seconds, as in `90.5s`.
pub(crate) fn duration(nanoseconds: i64) -> String {
    let (seconds, nanos) = (nanoseconds / 1_000_000_000, nanoseconds % 1_000_000_000);
    format!("{}s", seconds as f64 + nanos as f64 / 1e9)
}

/// As Go's `%v` prints a value in a message.
pub(crate) fn plain(value: Val<'_>) -> String {
    match value {
        Val::String(text) => text.into(),
        Val::Uint(number) => number.to_string(),
        Val::Double(number) => double(number),
        _ => literal(value),
    }
}

/// As an expression would write it.
pub(crate) fn literal(value: Val<'_>) -> String {
    let mut text = String::new();
    if write_literal(value, 0, &mut text).is_err() {
        text.push('…');
    }
    text
}

fn write_literal(value: Val<'_>, depth: usize, out: &mut String) -> fmt::Result {
    if depth > MAX_VALUE_DEPTH || out.len() > MAX_LITERAL_LENGTH {
        return Err(fmt::Error);
    }
    match value {
        Val::List(list) => {
            out.push('[');
            for (index, item) in list.iter().enumerate() {
                out.push_str(if index > 0 { ", " } else { "" });
                write_literal(item, depth + 1, out)?;
            }
            out.write_char(']')
        }
        Val::Map(map) => write_entries(map, depth, out),
        Val::Object(object) => {
            out.push_str(object.type_name);
            write_entries(object.fields, depth, out)
        }
        Val::Optional(Some(inner)) => {
            out.push_str("optional.of(");
            write_literal(*inner, depth + 1, out)?;
            out.write_char(')')
        }
        _ => write_scalar(value, out),
    }
}

fn write_entries(map: Map<'_>, depth: usize, out: &mut String) -> fmt::Result {
    out.push('{');
    for (index, (key, value)) in map.iter().enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        write_scalar(key, out)?;
        out.push_str(": ");
        write_literal(value, depth + 1, out)?;
    }
    out.write_char('}')
}

fn write_scalar(value: Val<'_>, out: &mut String) -> fmt::Result {
    match value {
        Val::Null => out.write_str("null"),
        Val::Bool(flag) => write!(out, "{flag}"),
        Val::Int(number) => write!(out, "{number}"),
        Val::Uint(number) => write!(out, "{number}u"),
        Val::Double(number) => write!(out, "{number:?}"),
        Val::String(text) => {
            let shown = text.get(..text.floor_char_boundary(MAX_LITERAL_LENGTH)).unwrap_or(text);
            out.push_str(&go::quote(shown));
            if shown.len() < text.len() { Err(fmt::Error) } else { Ok(()) }
        }
        Val::Bytes(bytes) => {
            let shown = bytes.get(..MAX_LITERAL_LENGTH).unwrap_or(bytes);
            write!(out, "b\"{}\"", shown.escape_ascii())?;
            if shown.len() < bytes.len() { Err(fmt::Error) } else { Ok(()) }
        }
        Val::Timestamp(instant) => write!(out, "timestamp(\"{instant}\")"),
        Val::Duration(nanoseconds) => write!(out, "duration(\"{}\")", duration(nanoseconds)),
        Val::Optional(None) => out.write_str("optional.none()"),
        Val::Type(name) => out.write_str(name),
        Val::Opaque(opaque) => write!(out, "{opaque}"),
        _ => out.write_str(value.type_name()),
    }
}
