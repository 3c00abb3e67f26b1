//! Splits the source into tokens.

use std::ops::Range;

use super::{Parsed, issue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// An operator, a bracket, or one of `in`, `true`, `false` and `null`.
    Symbol,
    Name,
    /// A field name in backquotes.
    QuotedName,
    Int,
    Uint,
    Double,
    /// A string or bytes literal.
    Text,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'s> {
    pub kind: Kind,
    pub text: &'s str,
    pub start: usize,
}

impl Token<'_> {
    pub fn span(self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub fn is(self, symbol: &str) -> bool {
        self.kind == Kind::Symbol && self.text == symbol
    }

    pub fn starts_expression(self) -> bool {
        match self.kind {
            Kind::Symbol => {
                matches!(self.text, "[" | "{" | "(" | "." | "-" | "!" | "true" | "false" | "null")
            }
            Kind::End | Kind::QuotedName => false,
            _ => true,
        }
    }

    /// As a syntax error quotes it.
    pub fn quoted(self) -> String {
        if self.kind == Kind::End { "'<EOF>'".into() } else { quoted(self.text) }
    }
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\n', "\\n").replace('\r', "\\r").replace('\t', "\\t"))
}

pub(super) fn tokens(source: &str) -> Parsed<Vec<Token<'_>>> {
    let mut tokens = Vec::with_capacity(source.len() / 4);
    let mut rest = source;
    loop {
        rest = rest.trim_ascii_start();
        if rest.starts_with("//") {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
            continue;
        }
        if rest.is_empty() {
            return Ok(tokens);
        }
        let start = source.len() - rest.len();
        let (kind, length) = scan(rest.as_bytes()).map_err(|length| {
            let text = rest.get(..rest.ceil_char_boundary(length)).unwrap_or(rest);
            let message = format!("Syntax error: token recognition error at: {}", quoted(text));
            issue(start..start + text.len(), message)
        })?;
        let (text, after) = rest.split_at_checked(length).unwrap_or((rest, ""));
        tokens.push(Token { kind, text, start });
        rest = after;
    }
}

/// The kind and length of the token at the start, or the length of what is not one.
fn scan(bytes: &[u8]) -> Result<(Kind, usize), usize> {
    match bytes {
        [b'"' | b'\'', ..] => text(bytes, 0, false),
        [b'r' | b'R', b'"' | b'\'', ..] => text(bytes, 1, true),
        [b'b' | b'B', b'"' | b'\'', ..] => text(bytes, 1, false),
        [b'b' | b'B', b'r' | b'R', b'"' | b'\'', ..] => text(bytes, 2, true),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => Ok(number(bytes)),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => {
            let length = run(bytes, 0, |byte| byte.is_ascii_alphanumeric() || *byte == b'_');
            let keyword = matches!(bytes.get(..length), Some(b"in" | b"true" | b"false" | b"null"));
            Ok((if keyword { Kind::Symbol } else { Kind::Name }, length))
        }
        [b'`', ..] => {
            let end = run(bytes, 1, |byte| byte.is_ascii_alphanumeric() || b"_.-/ ".contains(byte));
            let closed = end > 1 && bytes.get(end) == Some(&b'`');
            if closed { Ok((Kind::QuotedName, end + 1)) } else { Err(end + 1) }
        }
        [b'=' | b'!' | b'<' | b'>', b'=', ..] | [b'&', b'&', ..] | [b'|', b'|', ..] => {
            Ok((Kind::Symbol, 2))
        }
        [byte, ..] if b"()[]{}.,:?+-*/%!<>".contains(byte) => Ok((Kind::Symbol, 1)),
        [b'=' | b'&' | b'|', ..] => Err(2),
        _ => Err(1),
    }
}

/// Where the bytes that `belongs` accepts end, starting at `from`.
fn run(bytes: &[u8], from: usize, belongs: impl Fn(&u8) -> bool) -> usize {
    from + bytes.iter().skip(from).take_while(|byte| belongs(byte)).count()
}

fn number(bytes: &[u8]) -> (Kind, usize) {
    let tail = |from| bytes.get(from..).unwrap_or_default();
    let whole = match bytes {
        [b'0', b'x', digit, ..] if digit.is_ascii_hexdigit() => {
            run(bytes, 2, u8::is_ascii_hexdigit)
        }
        _ => {
            let whole = run(bytes, 0, u8::is_ascii_digit);
            let mut end = whole;
            if let [b'.', b'0'..=b'9', ..] = tail(end) {
                end = run(bytes, end + 1, u8::is_ascii_digit);
            }
            if let [b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] =
                tail(end)
            {
                end = run(bytes, end + 2, u8::is_ascii_digit);
            }
            if end > whole {
                return (Kind::Double, end);
            }
            whole
        }
    };
    if let [b'u' | b'U', ..] = tail(whole) { (Kind::Uint, whole + 1) } else { (Kind::Int, whole) }
}

fn text(bytes: &[u8], prefix: usize, raw: bool) -> Result<(Kind, usize), usize> {
    let tail = |from| bytes.get(from..).unwrap_or_default();
    let quotes: [&[u8]; 4] = [b"\"\"\"", b"'''", b"\"", b"'"];
    let quote = quotes.into_iter().find(|quote| tail(prefix).starts_with(quote)).ok_or(prefix)?;
    let mut at = prefix + quote.len();
    loop {
        at += match tail(at) {
            rest if rest.starts_with(quote) => return Ok((Kind::Text, at + quote.len())),
            [] => return Err(at),
            [b'\n' | b'\r', ..] if quote.len() == 1 => return Err(at + 1),
            [b'\\', escape @ ..] if !raw => {
                1 + escape_length(escape).map_err(|bad| at + 1 + bad)?
            }
            _ => 1,
        };
    }
}

/// The length of what follows a backslash, or how far it goes before it is no escape.
fn escape_length(bytes: &[u8]) -> Result<usize, usize> {
    let (length, radix) = match bytes.first() {
        Some(byte) if b"abfnrtv\"'\\?`".contains(byte) => return Ok(1),
        Some(b'x' | b'X') => (3, 16),
        Some(b'u') => (5, 16),
        Some(b'U') => (9, 16),
        Some(b'0'..=b'3') => (3, 8),
        _ => return Err(1),
    };
    let is_digit = |at| bytes.get(at).is_some_and(|byte: &u8| char::from(*byte).is_digit(radix));
    (1..length).find(|at| !is_digit(*at)).map_or(Ok(length), |bad| Err(bad + 1))
}
