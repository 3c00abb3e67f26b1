//! Prints YAML: byte for byte as the Go libraries do, because users match on that text, or laid out
//! for people to keep.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::LazyLock;

use regex::Regex;

use super::scalar::resolve;
use crate::{FieldPath, Map, Segment, Str, Value, go};

const INDENT: usize = 2;
const FOLD_COLUMN: usize = 80;
const LAID_OUT_WIDTH: usize = 100;
const MAX_SIMPLE_KEY_LENGTH: usize = 128;

/// As `kubectl -o yaml` prints (go-yaml v2): long lines folded, lists level with their key.
pub fn to_string(value: &Value) -> String {
    Printer::new(Dialect::V2).print(value)
}

/// As admission denials print (go-yaml v3): lines never folded, lists indented.
pub fn to_string_unfolded(value: &Value) -> String {
    Printer::new(Dialect::V3).print(value)
}

/// The order of keys and the comments for [`to_string_laid_out`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout<'a> {
    /// In every map these come first, in this order. Keys that neither list names are sorted.
    pub first_keys: &'a [&'a str],
    pub last_keys: &'a [&'a str],
    /// Each goes above its subject, or above the nearest ancestor that exists.
    pub comments: &'a [(FieldPath, String)],
}

/// As a person would write: short lists of scalars on one line, and long text folded.
pub fn to_string_laid_out(value: &Value, layout: &Layout<'_>) -> String {
    let mut printer = Printer { layout: *layout, ..Printer::new(Dialect::LaidOut) };
    for (path, text) in layout.comments {
        let mut subject = path.clone();
        while value.resolve(&subject).is_none() && subject.pop().is_some() {}
        printer.comments.entry(subject).or_default().push(text);
    }
    printer.print(value)
}

/// `value` on one line, fit to stand between brackets.
pub(super) fn to_flow(value: &Value) -> String {
    let joined = |members: Vec<String>| members.join(", ");
    let entry = |(key, value): &(Str, Value)| format!("{}: {}", flow_string(key), to_flow(value));
    match value {
        Value::String(text) => flow_string(text),
        Value::List(items) => format!("[{}]", joined(items.iter().map(to_flow).collect())),
        Value::Map(map) => format!("{{{}}}", joined(map.iter().map(entry).collect())),
        other => other_scalar(other),
    }
}

fn flow_string(text: &str) -> String {
    let mut printer = Printer::new(Dialect::LaidOut);
    let has_indicator = text.contains([',', '?', '[', ']', '{', '}'])
        || text.starts_with(':')
        || text.ends_with(" -");
    let style = match printer.style(text, true) {
        Style::Literal => Style::Double,
        Style::Plain if has_indicator => printer.quotes(text),
        style => style,
    };
    printer.styled(text, style, 0, true);
    printer.output
}

fn other_scalar(value: &Value) -> String {
    match value {
        Value::Float(number) if value.as_i64().is_none() && number.is_finite() => {
            go::format_float(*number)
        }
        other => other.to_string(),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    V2,
    V3,
    LaidOut,
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Plain,
    Single,
    Double,
    Literal,
}

struct Printer<'a> {
    output: String,
    column: usize,
    dialect: Dialect,
    layout: Layout<'a>,
    /// Those not printed yet, by a subject that exists.
    comments: HashMap<FieldPath, Vec<&'a str>>,
    path: FieldPath,
}

impl Printer<'_> {
    fn new(dialect: Dialect) -> Self {
        let (output, layout, comments, path) = Default::default();
        Self { output, column: 0, dialect, layout, comments, path }
    }

    fn print(mut self, value: &Value) -> String {
        self.put_comments();
        self.item(value, if is_block(value) { 0 } else { INDENT });
        self.new_line(0);
        self.output
    }

    /// Puts the comments about the current path above the current line, which may have a dash.
    fn put_comments(&mut self) {
        let Some(comments) = self.comments.remove(&self.path) else { return };
        let line = self.output.split_off(self.output.rfind('\n').map_or(0, |end| end + 1));
        let indent = line.len() - line.trim_start().len();
        self.column = 0;
        for comment in comments {
            for text in comment.trim_end().replace("\r\n", "\n").split(is_break) {
                let text = text.replace(|c| c != '\t' && !self.is_printable(c), "\u{fffd}");
                let gap = if text.starts_with('#') { "" } else { " " };
                self.new_line(indent);
                self.put_all(format!("#{gap}{text}").trim_end());
            }
        }
        self.new_line(0);
        self.put_all(&line);
    }

    fn enter(&mut self, segment: impl Into<Segment>) {
        self.path.push(segment);
        self.put_comments();
    }

    /// `value` between brackets, if it is a list of scalars that fits after `gap` and has no comments.
    fn short_list(&self, value: &Value, gap: &str) -> Option<String> {
        let items = value.as_list().filter(|_| self.dialect == Dialect::LaidOut)?;
        let is_simple = |(index, item): (usize, &Value)| {
            !matches!(item, Value::List(_) | Value::Map(_))
                && !item.as_str().is_some_and(|text| text.contains('\n'))
                && !self.comments.contains_key(&self.path.join(index))
        };
        let line =
            items.iter().enumerate().all(is_simple).then(|| gap.to_owned() + &to_flow(value));
        line.filter(|line| self.column + line.chars().count() <= LAID_OUT_WIDTH)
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

    fn item(&mut self, value: &Value, indent: usize) {
        match self.short_list(value, "") {
            Some(line) => self.put_all(&line),
            None => self.node(value, indent),
        }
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
                    self.enter(index);
                    self.put_all("- ");
                    self.item(item, indent + INDENT);
                    self.path.pop();
                }
            }
            other => self.put_all(&other_scalar(other)),
        }
    }

    fn map(&mut self, map: &Map, indent: usize) {
        // The natural order is not transitive, so the standard sort may not be given it.
        let mut entries = Vec::<&(Str, Value)>::with_capacity(map.len());
        for entry in map {
            let precedes = |other: &&(Str, Value)| {
                let by_rank = self.rank(&other.0).cmp(&self.rank(&entry.0));
                by_rank.then_with(|| self.key_order(&other.0, &entry.0)).is_le()
            };
            entries.insert(entries.partition_point(precedes), entry);
        }
        for (index, (key, value)) in entries.into_iter().enumerate() {
            if index > 0 {
                self.new_line(indent);
            }
            self.enter(key.clone());
            self.entry(key, value, indent);
            self.path.pop();
        }
    }

    fn entry(&mut self, key: &str, value: &Value, indent: usize) {
        let mut inner = indent + INDENT;
        if key.len() > MAX_SIMPLE_KEY_LENGTH || key.contains(is_break) {
            self.put_all("? ");
            self.string(key, inner, false);
            self.new_line(indent);
            self.put_all(": ");
        } else {
            self.string(key, inner, true);
            self.put(':');
            if let Some(line) = self.short_list(value, " ") {
                return self.put_all(&line);
            } else if is_block(value) {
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

    fn rank(&self, key: &str) -> (usize, Option<usize>) {
        let place = |keys: &[&str]| keys.iter().position(|other| *other == key);
        (place(self.layout.first_keys).unwrap_or(usize::MAX), place(self.layout.last_keys))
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
        let tabs_allowed = self.dialect != Dialect::V2 && text.contains('\n');
        let shows_end_spaces = self.dialect != Dialect::LaidOut;
        if text.contains(|c| !(self.is_printable(c) || c == '\t' && tabs_allowed))
            || shows_end_spaces && pairs().any(|(a, b)| a == ' ' && is_break(b))
        {
            Style::Double
        } else if text.contains('\n') {
            // A tab would be taken for indentation when the block is read back.
            if shows_end_spaces && text.ends_with(' ') || text.starts_with('\t') {
                Style::Double
            } else {
                Style::Literal
            }
        } else if text.contains(is_break) || reads_as_other_type(text) || is_key && text == "<<" {
            Style::Double
        } else if needs_quotes(text) {
            self.quotes(text)
        } else {
            Style::Plain
        }
    }

    fn quotes(&self, text: &str) -> Style {
        if self.dialect == Dialect::LaidOut && text.contains('\'') {
            Style::Double
        } else {
            Style::Single
        }
    }

    /// The Go libraries escape emoji and all else beyond the basic plane.
    fn is_printable(&self, character: char) -> bool {
        is_printable(character) || self.dialect == Dialect::LaidOut && character > '\u{ffff}'
    }

    fn string(&mut self, text: &str, indent: usize, is_key: bool) {
        let start = self.output.len();
        self.styled(text, self.style(text, is_key), indent, is_key);
        if self.dialect == Dialect::LaidOut && !is_key && self.column > LAID_OUT_WIDTH {
            let is_prose =
                text.trim() == text && !text.contains(|c| c == '\n' || !self.is_printable(c));
            if is_prose && words(text).nth(1).is_some() {
                self.output.truncate(start);
                self.folded(text, indent);
            }
        }
    }

    fn folded(&mut self, text: &str, indent: usize) {
        self.put_all(">-");
        for (index, word) in words(text).enumerate() {
            if index > 0 && self.column + word.chars().count() < LAID_OUT_WIDTH {
                self.put(' ');
            } else {
                self.new_line(indent);
            }
            self.put_all(word);
        }
    }

    fn styled(&mut self, text: &str, style: Style, indent: usize, is_key: bool) {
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
            _ if self.is_printable(character) => return self.put(character),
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

/// Splits at the spaces that a line break can stand for: those with none beside them.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_space = |at: usize| text.as_bytes().get(at) == Some(&b' ');
    let spaces = text.match_indices(' ').map(|(at, _)| at);
    let ends = spaces.filter(move |at| !is_space(at.saturating_sub(1)) && !is_space(at + 1));
    let mut start = 0;
    ends.chain([text.len()])
        .filter_map(move |end| text.get(std::mem::replace(&mut start, end + 1)..end))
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
