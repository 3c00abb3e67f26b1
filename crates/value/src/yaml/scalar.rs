//! What an unquoted scalar means in the YAML 1.1 dialect of Kubernetes.

use crate::Value;

/// The null, boolean or number that `text` stands for. `None` if it is a string.
pub(super) fn resolve(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Value::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Value::Bool(false)
        }
        _ if text.starts_with(|c| matches!(c, '0'..='9' | '+' | '-' | '.')) => return number(text),
        _ => return None,
    })
}

fn number(text: &str) -> Option<Value> {
    if text.contains('_') {
        return number(&text.replace('_', ""));
    }
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let negative = text.starts_with('-');
    if let Some(size) = natural(unsigned) {
        let signed = if negative { -i128::from(size) } else { size.into() };
        return Some(i64::try_from(signed).map_or(Value::Float(signed as f64), Value::Int));
    }
    let number = match unsigned {
        ".inf" | ".Inf" | ".INF" if negative => f64::NEG_INFINITY,
        ".inf" | ".Inf" | ".INF" => f64::INFINITY,
        ".nan" | ".NaN" | ".NAN" if unsigned == text => f64::NAN,
        _ => text.parse().ok().filter(|number: &f64| number.is_finite())?,
    };
    Some(Value::Float(number))
}

fn natural(text: &str) -> Option<u64> {
    let (radix, digits) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, text.get(2..)?),
        [b'0', b'o' | b'O', ..] => (8, text.get(2..)?),
        [b'0', b'b' | b'B', ..] => (2, text.get(2..)?),
        [b'0', ..] => (8, text),
        _ => (10, text),
    };
    u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}
