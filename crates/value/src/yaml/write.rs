//! Prints YAML byte for byte as the Go libraries do, because users match on that text.

use std::cmp::Ordering;
use std::sync::LazyLock;

use regex::Regex;

use super::scalar::resolve;
use crate::{Map, Str, Value, go};

const INDENT: usize = 2;
const FOLD_COLUMN: usize = 80;
const MAX_SIMPLE_KEY_LENGTH: usize = 128;

/// As `kubectl -o yaml` prints (go-yaml v2): long lines folded, lists level with their key.
pub fn to_string(value: &Value) -> String {
    Printer::print(value, Dialect::V2)
}

/// As admission denials print (go-yaml v3): lines never folded, lists indented.
pub fn to_string_unfolded(value: &Value) -> String {
    Printer::print(value, Dialect::V3)
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    V2,
    V3,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    Single,
    Double,
    Literal,
}

struct Printer {
    output: String,
    column: usize,
    dialect: Dialect,
}

impl Printer {
    fn print(value: &Value, dialect: Dialect) -> String {
        let mut printer = Self { output: String::new(), column: 0, dialect };
        printer.node(value, if is_block(value) { 0 } else { INDENT });
        printer.new_line(0);
        printer.output
    }

    fn put(&mut self, character: char) {
        self.output.push(character);
        self.column = if is_break(character) { 0 } else { self.column + 1 };
    }

    fn put_all(&mut self, text: &str) {
        text.chars().for_each(|character| self.put(character));
    }

    fn new_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.put('\n');
        }
        (0..indent).for_each(|_| self.put(' '));
    }

    /// Prints `value` from the current column on. Its further lines start at `indent`.
    fn node(&mut self, value: &Value, indent: usize) {
        match value {
            Value::String(text) => self.string(text, indent, false),
            Value::Map(map) if !map.is_empty() => self.map(map, indent),
            Value::List(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.new_line(indent);
                    }
                    self.put_all("- ");
                    self.node(item, indent + INDENT);
                }
            }
            Value::Float(number) if value.as_i64().is_none() && number.is_finite() => {
                self.put_all(&go::format_float(*number));
            }
            other => self.put_all(&other.to_string()),
        }
    }

    fn map(&mut self, map: &Map, indent: usize) {
        // The natural order is not transitive, so the standard sort may not be given it.
        let mut entries = Vec::<&(Str, Value)>::with_capacity(map.len());
        for entry in map {
            let precedes = |other: &&(Str, Value)| self.key_order(&other.0, &entry.0).is_le();
            entries.insert(entries.partition_point(precedes), entry);
        }
        for (index, (key, value)) in entries.into_iter().enumerate() {
            if index > 0 {
                self.new_line(indent);
            }
            let mut inner = indent + INDENT;
            if key.len() > MAX_SIMPLE_KEY_LENGTH || key.contains(is_break) {
                self.put_all("? ");
                self.string(key, inner, false);
                self.new_line(indent);
                self.put_all(": ");
            } else {
                self.string(key, inner, true);
                self.put(':');
                if is_block(value) {
                    if self.dialect == Dialect::V2 && value.as_list().is_some() {
                        inner = indent;
                    }
                    self.new_line(inner);
                } else {
                    self.put(' ');
                }
            }
            self.node(value, inner);
        }
    }

    /// Runs of digits compare as numbers, and other characters come before letters.
    fn key_order(&self, left: &str, right: &str) -> Ordering {
        let pairs = left.char_indices().zip(right.chars());
        let Some(((at, a), b)) = pairs.into_iter().find(|((_, a), b)| a != b) else {
            return left.len().cmp(&right.len());
        };
        let (common, left) = left.split_at(at);
        let (_, right) = right.split_at(at);
        let mut digits_before = common.bytes().rev().take_while(u8::is_ascii_digit).peekable();
        match (a.is_alphabetic(), b.is_alphabetic()) {
            (true, true) => a.cmp(&b),
            (false, false) => {
                let continued = (a == '0' || b == '0') && digits_before.any(|digit| digit != b'0');
                let number = |text: &str| {
                    let digits = text.bytes().take_while(u8::is_ascii_digit);
                    digits.fold((i64::from(continued), 0), |(number, length), digit| {
                        (number.wrapping_mul(10).wrapping_add((digit - b'0').into()), length + 1)
                    })
                };
                number(left).cmp(&number(right)).then(a.cmp(&b))
            }
            (a, b) if self.dialect == Dialect::V3 && digits_before.peek().is_some() => b.cmp(&a),
            (a, b) => a.cmp(&b),
        }
    }

    fn style(&self, text: &str, is_key: bool) -> Style {
        let pairs = || text.chars().zip(text.chars().skip(1));
        let tabs_allowed = self.dialect == Dialect::V3 && text.contains('\n');
        if text.contains(|c| !(is_printable(c) || c == '\t' && tabs_allowed))
            || pairs().any(|(a, b)| a == ' ' && is_break(b))
        {
            Style::Double
        } else if text.contains('\n') {
            // A tab would be taken for indentation when the block is read back.
            if text.ends_with(' ') || text.starts_with('\t') {
                Style::Double
            } else {
                Style::Literal
            }
        } else if text.contains(is_break) || reads_as_other_type(text) || is_key && text == "<<" {
            Style::Double
        } else if needs_quotes(text) {
            Style::Single
        } else {
            Style::Plain
        }
    }

    fn string(&mut self, text: &str, indent: usize, is_key: bool) {
        let style = self.style(text, is_key);
        let quote = match style {
            Style::Literal => return self.literal(text, indent),
            Style::Plain => "",
            Style::Single => "'",
            Style::Double => "\"",
        };
        let folds = self.dialect == Dialect::V2 && !is_key;
        self.put_all(quote);
        let mut previous = ' ';
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            let next = characters.peek().copied();
            let may_fold = folds && self.column > FOLD_COLUMN && previous != ' ';
            match (character, next, style) {
                (' ', Some(' '), Style::Double) if may_fold => {
                    self.new_line(indent);
                    self.put('\\');
                }
                (' ', Some(next), _) if may_fold && next != ' ' => self.new_line(indent),
                ('\'', _, Style::Single) => self.put_all("''"),
                (_, _, Style::Double) => self.escaped(character),
                _ => self.put(character),
            }
            previous = character;
        }
        self.put_all(quote);
    }

    fn escaped(&mut self, character: char) {
        let letter = match character {
            '"' | '\\' => Some(character),
            '\0' => Some('0'),
            '\x07'..='\r' => "abtnvfr".chars().nth(character as usize - 7),
            '\x1b' => Some('e'),
            '\u{85}' => Some('N'),
            '\u{2028}' => Some('L'),
            '\u{2029}' => Some('P'),
            _ if is_printable(character) => return self.put(character),
            _ => None,
        };
        self.put_all(&match (letter, u32::from(character)) {
            (Some(letter), _) => format!("\\{letter}"),
            (_, code @ ..=0xff) => format!("\\x{code:02X}"),
            (_, code @ ..=0xffff) => format!("\\u{code:04X}"),
            (_, code) => format!("\\U{code:08X}"),
        });
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.put('|');
        if text.starts_with(|c| c == ' ' || is_break(c)) {
            self.put('2');
        }
        match text.strip_suffix(is_break) {
            None => self.put('-'),
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => self.put('+'),
            Some(_) => {}
        }
        self.put('\n');
        for character in text.chars() {
            if self.column == 0 && !is_break(character) {
                self.new_line(indent);
            }
            self.put(character);
        }
    }
}

fn is_block(value: &Value) -> bool {
    value.as_map().is_some_and(|map| !map.is_empty())
        || value.as_list().is_some_and(|items| !items.is_empty())
}

fn is_break(character: char) -> bool {
    matches!(character, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// The two Unicode separators are left out: YAML 1.1 and 1.2 disagree on whether they end a line.
fn is_printable(character: char) -> bool {
    matches!(character, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        && !matches!(character, '\u{feff}' | '\u{2028}' | '\u{2029}')
}

/// Whether some YAML 1.1 reader takes unquoted `text` for a number, boolean, null or date.
fn reads_as_other_type(text: &str) -> bool {
    const BASE_60: &str = r"[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+(\.[0-9_]*)?";
    const DATE: &str = "[0-9]{4}-(0?[1-9]|1[0-2])-(0?[1-9]|[12][0-9]|3[01])";
    const TIME: &str = r"([01]?[0-9]|2[0-3])(:[0-5]?[0-9]){2}([.,][0-9]+)?";
    const ZONE: &str = "(Z|[-+][0-9]{2}:[0-9]{2})";
    static FORMS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(&format!("^({BASE_60}|{DATE}([Tt]{TIME}{ZONE}| +{TIME})?)$")).ok()
    });
    resolve(text).is_some()
        || text.starts_with(|c| matches!(c, '0'..='9' | '+' | '-'))
            && text.bytes().all(|byte| b"0123456789+-_:., TtZ".contains(&byte))
            && FORMS.as_ref().is_some_and(|forms| forms.is_match(text))
}

fn needs_quotes(text: &str) -> bool {
    text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || text.ends_with([' ', ':'])
        || matches!(text, "-" | "?")
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || text.contains(": ")
        || text.contains(" #")
}
