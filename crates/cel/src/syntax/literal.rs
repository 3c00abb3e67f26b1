//! The values of number, string and bytes tokens.

use super::lexer::{Kind, Token};
use crate::ast::Literal;

pub(super) fn number(token: Token<'_>, negative: bool) -> Result<Literal, &'static str> {
    if token.kind == Kind::Double {
        let number = token.text.parse::<f64>().ok().filter(|number| number.is_finite());
        let signed = number.map(|number| if negative { -number } else { number });
        return signed.map(Literal::Double).ok_or("invalid double literal");
    }
    let digits = token.text.trim_end_matches(['u', 'U']);
    let magnitude = match digits.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16),
        None => digits.parse(),
    };
    if token.kind == Kind::Uint {
        return magnitude.map(Literal::Uint).map_err(|_| "invalid uint literal");
    }
    let signed = magnitude.ok().map(i128::from).map(|size| if negative { -size } else { size });
    signed.and_then(|number| number.try_into().ok()).map(Literal::Int).ok_or("invalid int literal")
}

/// Decodes a token whose quotes and escapes the lexer has checked.
pub(super) fn text(token: &str) -> Result<Literal, &'static str> {
    let is_bytes = token.starts_with(['b', 'B']);
    let unprefixed = token.trim_start_matches(['b', 'B']);
    let raw = unprefixed.starts_with(['r', 'R']);
    let quoted = unprefixed.trim_start_matches(['r', 'R']);
    let quotes = if quoted.starts_with("\"\"\"") || quoted.starts_with("'''") { 3 } else { 1 };
    let body = quoted.get(quotes..quoted.len().saturating_sub(quotes)).unwrap_or_default();
    if !is_bytes && !body.contains(['\\', '\r']) {
        return Ok(Literal::String(body.into()));
    }
    let body = body.replace("\r\n", "\n").replace('\r', "\n");
    let bytes = if raw { body.into_bytes() } else { unescape(&body, is_bytes)? };
    Ok(if is_bytes {
        Literal::Bytes(bytes)
    } else {
        Literal::String(String::from_utf8_lossy(&bytes).into())
    })
}

fn unescape(body: &str, is_bytes: bool) -> Result<Vec<u8>, &'static str> {
    const INVALID: &str = "unable to unescape string";
    let mut bytes = Vec::with_capacity(body.len());
    let mut characters = body.chars();
    while let Some(character) = characters.next() {
        let mut decoded = character;
        if character == '\\' {
            let escape = characters.next().ok_or(INVALID)?;
            let mut number = |first: u32, digits, radix| {
                (0..digits)
                    .try_fold(first, |sum, _| {
                        Some(sum * radix + characters.next()?.to_digit(radix)?)
                    })
                    .ok_or(INVALID)
            };
            let code = match escape {
                'a' => 0x07,
                'b' => 0x08,
                't' => 0x09,
                'n' => 0x0a,
                'v' => 0x0b,
                'f' => 0x0c,
                'r' => 0x0d,
                'x' | 'X' => number(0, 2, 16)?,
                'u' | 'U' if is_bytes => return Err(INVALID),
                'u' => number(0, 4, 16)?,
                'U' => number(0, 8, 16)?,
                '0'..='3' => number(u32::from(escape) - u32::from('0'), 2, 8)?,
                other => other.into(),
            };
            if is_bytes {
                bytes.push(code.try_into().map_err(|_| INVALID)?);
                continue;
            }
            decoded = char::from_u32(code).ok_or("invalid unicode code point")?;
        }
        bytes.extend_from_slice(decoded.encode_utf8(&mut [0; 4]).as_bytes());
    }
    Ok(bytes)
}
