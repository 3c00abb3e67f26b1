//! Rewrites a Go pattern in the `regex` crate's syntax, refusing what Go refuses, in Go's words.
//!
//! The two differ: in Go `\d`, `\w`, `\s` and `\b` are ASCII, `\Q…\E`, `a{` and `[\w-.]` are
//! legal, and classes neither nest nor intersect.

use std::collections::HashSet;

use super::{MAX_PATTERN_LENGTH, RegexError};
use crate::scan::take_while;

const MAX_REPEAT: u32 = 1000;
const MAX_GROUP_DEPTH: usize = 40;
const BAD_ESCAPE: &str = "invalid escape sequence";
const BAD_RANGE: &str = "invalid character class range";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

pub(super) fn translate(pattern: &str) -> Result<String, RegexError> {
    if pattern.len() > MAX_PATTERN_LENGTH {
        return Err(RegexError::TooLarge);
    }
    let mut translator = Translator { rest: pattern, ..Translator::default() };
    while !translator.rest.is_empty() {
        translator.token(pattern)?;
    }
    if translator.depth > 0 {
        return Err(syntax("missing closing )", pattern));
    }
    Ok(translator.output)
}

fn syntax(problem: &'static str, fragment: &str) -> RegexError {
    RegexError::Syntax { problem, fragment: fragment.into() }
}

/// What the last token was, which decides whether a repetition may follow.
#[derive(Clone, Copy, Default)]
enum Last<'p> {
    #[default]
    Nothing,
    Operand,
    /// Holds the pattern from that repetition on.
    Repetition(&'p str),
}

#[derive(Default)]
struct Translator<'p> {
    rest: &'p str,
    output: String,
    last: Last<'p>,
    depth: usize,
    names: HashSet<&'p str>,
}

impl<'p> Translator<'p> {
    fn next(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// What has been read since `start` was the rest.
    fn since(&self, start: &'p str) -> &'p str {
        start.split_at(start.len() - self.rest.len()).0
    }

    fn literal(&mut self, character: char) {
        regex_syntax::escape_into(character.encode_utf8(&mut [0; 4]), &mut self.output);
    }

    fn token(&mut self, pattern: &str) -> Result<(), RegexError> {
        let start = self.rest;
        let last = std::mem::replace(&mut self.last, Last::Operand);
        if self.repetition_operator()? {
            self.eat("?");
            self.output.push_str(self.since(start));
            self.last = Last::Repetition(start);
            return match last {
                Last::Operand => Ok(()),
                Last::Nothing => {
                    Err(syntax("missing argument to repetition operator", self.since(start)))
                }
                Last::Repetition(first) => {
                    Err(syntax("invalid nested repetition operator", self.since(first)))
                }
            };
        }
        if let Some(class) = self.named_class()? {
            self.output.push_str(&class);
            return Ok(());
        }
        match self.next().unwrap_or_default() {
            '(' => self.group(start)?,
            ')' => {
                self.depth = self.depth.checked_sub(1).ok_or(syntax("unexpected )", pattern))?;
                self.output.push(')');
            }
            '|' => {
                self.last = Last::Nothing;
                self.output.push('|');
            }
            '[' => self.class(start)?,
            '\\' => self.escape(start)?,
            special @ ('.' | '^' | '$') => self.output.push(special),
            other => self.literal(other),
        }
        Ok(())
    }

    /// Reads `*`, `+`, `?` or `{n,m}`. Any other brace is a literal.
    fn repetition_operator(&mut self) -> Result<bool, RegexError> {
        if self.eat("*") || self.eat("+") || self.eat("?") {
            return Ok(true);
        }
        let start = self.rest;
        let Some(mut rest) = start.strip_prefix('{') else { return Ok(false) };
        let bounds = take_while(&mut rest, |c| c.is_ascii_digit() || c == ',');
        let count = |digits: &str| {
            let is_count = digits == "0" || !digits.starts_with('0') && !digits.contains(',');
            (is_count && !digits.is_empty()).then(|| digits.parse().unwrap_or(u32::MAX))
        };
        let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
        let most = if most.is_empty() { least } else { most };
        let (Some(least), Some(most), Some(rest)) =
            (count(least), count(most), rest.strip_prefix('}'))
        else {
            return Ok(false);
        };
        self.rest = rest;
        if least > most || most > MAX_REPEAT {
            return Err(syntax("invalid repeat count", self.since(start)));
        }
        Ok(true)
    }

    fn group(&mut self, start: &'p str) -> Result<(), RegexError> {
        self.last = Last::Nothing;
        self.depth += 1;
        if self.depth > MAX_GROUP_DEPTH {
            return Err(syntax("expression nests too deeply", start));
        }
        if self.eat("?P<") || self.eat("?<") {
            let name = take_while(&mut self.rest, |c| c != '>');
            let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            if !self.eat(">") || !is_word || name.is_empty() {
                return Err(syntax("invalid named capture", self.since(start)));
            }
            // Go allows these names and `regex` does not; the group keeps its number.
            let usable = !name.starts_with(|c: char| c.is_ascii_digit()) && self.names.insert(name);
            self.output.push_str(if usable { self.since(start) } else { "(" });
        } else if self.eat("?") {
            let flags = take_while(&mut self.rest, |c| "imsU-".contains(c));
            let end = self.next();
            if !matches!(end, Some(':' | ')'))
                || flags.ends_with('-')
                || flags.matches('-').count() > 1
            {
                return Err(syntax("invalid or unsupported Perl syntax", self.since(start)));
            }
            self.depth -= usize::from(end == Some(')'));
            if self.since(start) != "(?)" {
                self.output.push_str(self.since(start));
            }
        } else {
            self.output.push('(');
        }
        Ok(())
    }

    fn escape(&mut self, start: &'p str) -> Result<(), RegexError> {
        if self.eat("Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            regex_syntax::escape_into(quoted, &mut self.output);
            self.rest = rest;
        } else if self.eat("A") || self.eat("z") {
            self.output.push_str(self.since(start));
        } else if self.eat("b") || self.eat("B") {
            self.output.push_str(&format!("(?-u:{})", self.since(start)));
        } else {
            let character = self.escaped_character(start)?;
            self.literal(character);
        }
        Ok(())
    }

    /// Reads what follows a backslash.
    fn escaped_character(&mut self, start: &'p str) -> Result<char, RegexError> {
        let is_octal = |c| matches!(c, '0'..='7');
        let character = match self.next() {
            None => return Err(syntax("trailing backslash at end of expression", "")),
            // A lone digit from 1 to 7 would be a backreference.
            Some(first @ '0'..='7') if first == '0' || self.rest.starts_with(is_octal) => {
                let more = self.rest.chars().take(2).take_while(|c| is_octal(*c)).count();
                self.rest = self.rest.split_at(more).1;
                code_point(self.since(start).trim_start_matches('\\'), 8)
            }
            Some('x') if self.eat("{") => {
                let digits = take_while(&mut self.rest, |c| c.is_ascii_hexdigit());
                code_point(digits, 16).filter(|_| self.next() == Some('}'))
            }
            Some('x') => {
                let digits: String = [self.next(), self.next()].into_iter().flatten().collect();
                code_point(&digits, 16).filter(|_| digits.len() == 2 && !digits.starts_with('+'))
            }
            Some('a') => Some('\x07'),
            Some('f') => Some('\x0c'),
            Some('n') => Some('\n'),
            Some('r') => Some('\r'),
            Some('t') => Some('\t'),
            Some('v') => Some('\x0b'),
            other => other.filter(|c| c.is_ascii() && !c.is_ascii_alphanumeric()),
        };
        character.ok_or_else(|| syntax(BAD_ESCAPE, self.since(start)))
    }

    /// Reads a class such as `\d` or `\p{Greek}`, in a form that is valid inside brackets too.
    fn named_class(&mut self) -> Result<Option<String>, RegexError> {
        let start = self.rest;
        let Some(letter) = start.strip_prefix('\\').and_then(|rest| rest.chars().next()) else {
            return Ok(None);
        };
        let members = match letter.to_ascii_lowercase() {
            'd' => Some("0-9"),
            'w' => Some("0-9A-Za-z_"),
            's' => Some(r"\t\n\f\r "),
            'p' => None,
            _ => return Ok(None),
        };
        self.rest = start.split_at(2).1;
        let mut negated = letter.is_ascii_uppercase();
        let members = match members {
            Some(members) => members.to_owned(),
            None => {
                let name = if self.eat("{") {
                    negated ^= self.eat("^");
                    let name = take_while(&mut self.rest, |c| c != '}');
                    if self.eat("}") { name.to_owned() } else { String::new() }
                } else {
                    self.next().map(String::from).unwrap_or_default()
                };
                let class = format!(r"\p{{{name}}}");
                if regex_syntax::parse(&class).is_err() {
                    return Err(syntax(BAD_RANGE, self.since(start)));
                }
                class
            }
        };
        Ok(Some(format!("[{}{members}]", if negated { "^" } else { "" })))
    }

    fn class(&mut self, start: &'p str) -> Result<(), RegexError> {
        self.eat("^");
        self.output.push_str(self.since(start));
        // A `]` that comes first is a member.
        self.class_member(start)?;
        while !self.eat("]") {
            self.class_member(start)?;
        }
        self.output.push(']');
        Ok(())
    }

    fn class_member(&mut self, class: &'p str) -> Result<(), RegexError> {
        let start = self.rest;
        if let Some((name, rest)) = start.strip_prefix("[:").and_then(|it| it.split_once(":]")) {
            self.rest = rest;
            if !POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name)) {
                return Err(syntax(BAD_RANGE, self.since(start)));
            }
            self.output.push_str(self.since(start));
            return Ok(());
        }
        if let Some(named) = self.named_class()? {
            self.output.push_str(&named);
            return Ok(());
        }
        let low = self.class_character(class)?;
        let is_range = self.rest.len() > 1 && !self.rest.starts_with("-]") && self.eat("-");
        let high = if is_range { self.class_character(class)? } else { low };
        if high < low {
            return Err(syntax(BAD_RANGE, self.since(start)));
        }
        self.output.push_str(&format!(r"\x{{{:x}}}-\x{{{:x}}}", u32::from(low), u32::from(high)));
        Ok(())
    }

    fn class_character(&mut self, class: &'p str) -> Result<char, RegexError> {
        let start = self.rest;
        match self.next() {
            None => Err(syntax("missing closing ]", class)),
            Some('\\') => self.escaped_character(start),
            Some(character) => Ok(character),
        }
    }
}

fn code_point(digits: &str, radix: u32) -> Option<char> {
    char::from_u32(u32::from_str_radix(digits, radix).ok()?)
}
