//! Values printed as Go prints them, for messages that must equal Kyverno's.

use crate::Value;
use crate::json::{Style, render};

/// `%v` of a `float64`, which is also `%g`: `0.5`, `123456`, `1e+06`.
pub fn format_float(number: f64) -> String {
    if number.is_nan() {
        return "NaN".into();
    }
    if number.is_infinite() {
        return if number > 0.0 { "+Inf" } else { "-Inf" }.into();
    }
    if number == 0.0 || (1e-4..1e6).contains(&number.abs()) {
        return number.to_string();
    }
    let scientific = format!("{number:e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or_default();
    format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or_default())
}

/// `%v` of decoded JSON: `map[a:b]`, `[1 2]`, `<nil>`.
pub fn display(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::Int(number) => number.to_string(),
        Value::Float(number) => format_float(*number),
        Value::String(text) => text.as_str().into(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(display).collect::<Vec<_>>().join(" "))
        }
        Value::Map(map) => {
            let entries = map.iter().map(|(key, value)| format!("{key}:{}", display(value)));
            format!("map[{}]", entries.collect::<Vec<_>>().join(" "))
        }
    }
}

/// `%T` of decoded JSON.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "<nil>",
        Value::Bool(_) => "bool",
        Value::Int(_) => "int64",
        Value::Float(_) => "float64",
        Value::String(_) => "string",
        Value::List(_) => "[]interface {}",
        Value::Map(_) => "map[string]interface {}",
    }
}

/// `%q`.
pub fn quote(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push('"');
    for character in text.chars() {
        let code = u32::from(character);
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            '\x07'..='\r' => {
                quoted.push('\\');
                quoted.extend("abtnvfr".chars().nth(code as usize - 7));
            }
            ' '..='~' => quoted.push(character),
            '\0'..='\x7f' => quoted.push_str(&format!("\\x{code:02x}")),
            _ if is_printable(character) => quoted.push(character),
            '\0'..='\u{ffff}' => quoted.push_str(&format!("\\u{code:04x}")),
            _ => quoted.push_str(&format!("\\U{code:08x}")),
        }
    }
    quoted.push('"');
    quoted
}

/// Rust escapes the same characters as Go, except for a combining mark that starts a string.
fn is_printable(character: char) -> bool {
    format!("a{character}").escape_debug().count() == 2
}

/// `json.Marshal`, which escapes `<`, `>` and `&`.
pub fn json(value: &Value) -> String {
    render(value, Style { escape_html: true, indent: "" })
}

/// `json.MarshalIndent(value, "", "  ")`.
pub fn json_indent(value: &Value) -> String {
    render(value, Style { escape_html: true, indent: "  " })
}

/// About the bytes that a key or a value with this `text` adds to [`json`].
pub(crate) fn json_length(text: &str) -> usize {
    let escaped = |byte: &u8| matches!(byte, ..b' ' | b'"' | b'\\' | b'<' | b'>' | b'&');
    8 + text.len() + 5 * text.bytes().filter(escaped).count()
}
