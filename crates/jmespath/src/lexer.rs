use kanon_value::{Str, Value, json};

use crate::{Comparison, ParseError};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    Name(Str),
    QuotedName(Str),
    /// The digits, since `-` alone is a token too.
    Number(Str),
    /// What is between backticks.
    Json(Str),
    String(Str),
    Compare(Comparison),
    Dot,
    Star,
    Comma,
    Colon,
    At,
    Ampersand,
    Pipe,
    Or,
    And,
    Not,
    Filter,
    Flatten,
    OpenParen,
    CloseParen,
    OpenBracket,
    CloseBracket,
    OpenBrace,
    CloseBrace,
    LoneEquals,
    End,
}

/// Longer spellings come before their prefixes.
const SYMBOLS: [(&str, Token); 25] = [
    (".", Token::Dot),
    ("[?", Token::Filter),
    ("[]", Token::Flatten),
    ("||", Token::Or),
    ("&&", Token::And),
    ("==", Token::Compare(Comparison::Equal)),
    ("!=", Token::Compare(Comparison::NotEqual)),
    ("<=", Token::Compare(Comparison::LessOrEqual)),
    (">=", Token::Compare(Comparison::GreaterOrEqual)),
    ("<", Token::Compare(Comparison::Less)),
    (">", Token::Compare(Comparison::Greater)),
    ("*", Token::Star),
    (",", Token::Comma),
    (":", Token::Colon),
    ("@", Token::At),
    ("&", Token::Ampersand),
    ("|", Token::Pipe),
    ("!", Token::Not),
    ("(", Token::OpenParen),
    (")", Token::CloseParen),
    ("[", Token::OpenBracket),
    ("]", Token::CloseBracket),
    ("{", Token::OpenBrace),
    ("}", Token::CloseBrace),
    ("=", Token::LoneEquals),
];

impl Token {
    /// What Kyverno's messages call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Name(_) => "tUnquotedIdentifier",
            Self::QuotedName(_) => "tQuotedIdentifier",
            Self::Number(_) => "tNumber",
            Self::Json(_) => "tJSONLiteral",
            Self::String(_) => "tStringLiteral",
            Self::Compare(Comparison::Equal) => "tEQ",
            Self::Compare(Comparison::NotEqual) => "tNE",
            Self::Compare(Comparison::Less) => "tLT",
            Self::Compare(Comparison::LessOrEqual) => "tLTE",
            Self::Compare(Comparison::Greater) => "tGT",
            Self::Compare(Comparison::GreaterOrEqual) => "tGTE",
            Self::Dot => "tDot",
            Self::Star => "tStar",
            Self::Comma => "tComma",
            Self::Colon => "tColon",
            Self::At => "tCurrent",
            Self::Ampersand => "tExpref",
            Self::Pipe => "tPipe",
            Self::Or => "tOr",
            Self::And => "tAnd",
            Self::Not => "tNot",
            Self::Filter => "tFilter",
            Self::Flatten => "tFlatten",
            Self::OpenParen => "tLparen",
            Self::CloseParen => "tRparen",
            Self::OpenBracket => "tLbracket",
            Self::CloseBracket => "tRbracket",
            Self::OpenBrace => "tLbrace",
            Self::CloseBrace => "tRbrace",
            Self::LoneEquals => "tUnknown",
            Self::End => "tEOF",
        }
    }
}

/// Each token with its offset.
pub(crate) fn tokenize(text: &str) -> Result<Vec<(Token, usize)>, ParseError> {
    let mut tokens = Vec::new();
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\r']);
        let offset = text.len() - rest.len();
        let Some(first) = rest.chars().next() else { return Ok(tokens) };
        let run = |belongs: fn(&u8) -> bool| {
            rest.split_at(1 + rest.bytes().skip(1).take_while(belongs).count())
        };
        let (token, after) = match first {
            'a'..='z' | 'A'..='Z' | '_' => {
                let (name, after) = run(|byte| byte.is_ascii_alphanumeric() || *byte == b'_');
                (Token::Name(name.into()), after)
            }
            '0'..='9' | '-' => {
                let (digits, after) = run(u8::is_ascii_digit);
                (Token::Number(digits.into()), after)
            }
            '\'' | '"' | '`' => {
                let (inner, after) = delimited(rest, first).ok_or_else(|| {
                    ParseError::syntax(format!("Unclosed delimiter: {first}"), text.len())
                })?;
                let token = match first {
                    '\'' => Token::String(inner.replace(r"\'", "'").into()),
                    '`' => Token::Json(inner.replace(r"\`", "`").into()),
                    _ => {
                        let name = parse_json(&format!("\"{inner}\""), offset)?;
                        Token::QuotedName(name.as_str().unwrap_or_default().into())
                    }
                };
                (token, after)
            }
            _ => SYMBOLS
                .iter()
                .find_map(|(symbol, token)| Some((token, rest.strip_prefix(symbol)?)))
                .map(|(token, after)| (token.clone(), after))
                .ok_or_else(|| unknown_character(first, offset))?,
        };
        tokens.push((token, offset));
        rest = after;
    }
}

pub(crate) fn parse_json(text: &str, offset: usize) -> Result<Value, ParseError> {
    json::parse(text.as_bytes()).map_err(|error| ParseError { message: error.cause, offset })
}

/// Splits `text`, which starts with `quote`, into what is quoted and what follows.
fn delimited(text: &str, quote: char) -> Option<(&str, &str)> {
    let mut characters = text.char_indices().skip(1).peekable();
    while let Some((index, character)) = characters.next() {
        if character == quote {
            return Some((text.get(1..index)?, text.get(index + 1..)?));
        }
        // In a raw string a backslash escapes only the quote, not another backslash.
        if character == '\\' {
            characters.next_if(|(_, next)| quote != '\'' || *next == quote);
        }
    }
    None
}

fn unknown_character(character: char, offset: usize) -> ParseError {
    let shown = match u32::from(character) {
        0x5c => r"\\".into(),
        0x20..0x7f => character.to_string(),
        code @ ..0x80 => format!(r"\x{code:02x}"),
        code @ ..=0xffff => format!(r"\u{code:04x}"),
        code => format!(r"\U{code:08x}"),
    };
    ParseError::syntax(format!("Unknown char: '{shown}'"), offset)
}
