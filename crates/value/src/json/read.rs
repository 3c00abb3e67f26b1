use std::borrow::Cow;

use crate::source::{SyntaxError, too_deep};
use crate::{MAX_DEPTH, Map, Str, Value};

/// Parses one JSON value. As in Go, the last duplicate key wins, and invalid UTF-8 and lone
/// surrogates become U+FFFD.
pub fn parse(bytes: &[u8]) -> Result<Value, SyntaxError> {
    parse_skipping(bytes, &[])
}

/// As [`parse`], but the entries at the `skipped` key paths are only checked, and left out.
pub fn parse_skipping(bytes: &[u8], skipped: &[&[&str]]) -> Result<Value, SyntaxError> {
    let text = str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
    let mut reader = Reader::new(&text);
    let result = reader.value(0, skipped).and_then(|value| match reader.peek() {
        None => Ok(value),
        Some(_) => Err(Problem::AfterEnd),
    });
    result.map_err(|problem| reader.explain(problem))
}

/// The length of the valid JSON value that starts `text`.
pub(crate) fn first_value_length(text: &str) -> Option<usize> {
    let mut reader = Reader::new(text);
    reader.skip(0).ok().map(|()| reader.offset)
}

/// The length of the run that holds no quote, backslash or control character.
#[inline(always)]
pub(super) fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let quotes = below(word ^ (ONES * u64::from(b'"')), 1);
        let backslashes = below(word ^ (ONES * u64::from(b'\\')), 1);
        let found = (quotes | backslashes | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    let plain = tail.iter().take_while(|byte| !matches!(byte, ..b' ' | b'"' | b'\\'));
    words.len() * 8 + plain.count()
}

/// What is wrong at the offset where the reader stopped.
#[derive(Clone, Copy)]
enum Problem {
    Value,
    Key,
    AfterKey,
    AfterEntry,
    AfterItem,
    AfterEnd,
    InString,
    InEscape,
    InNumber,
    InLiteral(&'static &'static str),
    NumberTooLarge,
    TooDeep,
}

struct Reader<'t> {
    text: &'t str,
    offset: usize,
    /// The members of all open lists and maps, so that each is allocated once, at its final size.
    items: Vec<Value>,
    entries: Vec<(Str, Value)>,
}

impl<'t> Reader<'t> {
    fn new(text: &'t str) -> Self {
        Self { text, offset: 0, items: Vec::new(), entries: Vec::new() }
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.offset).copied()
    }

    #[inline]
    fn rest(&self) -> &'t [u8] {
        self.text.as_bytes().get(self.offset..).unwrap_or_default()
    }

    #[inline]
    fn since(&self, start: usize) -> &'t str {
        self.text.get(start..self.offset).unwrap_or_default()
    }

    /// The next byte that is not white space.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match self.byte()? {
                b' ' | b'\n' | b'\r' | b'\t' => self.offset += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline]
    fn eat(&mut self, wanted: u8) -> bool {
        let found = self.peek() == Some(wanted);
        self.offset += usize::from(found);
        found
    }

    /// Enters a list or map, and tells whether it has a member.
    #[inline]
    fn open(&mut self, depth: usize, closer: u8) -> Result<bool, Problem> {
        if depth >= MAX_DEPTH {
            return Err(Problem::TooDeep);
        }
        self.offset += 1;
        Ok(!self.eat(closer))
    }

    /// Whether another member follows.
    #[inline]
    fn more(&mut self, closer: u8) -> Result<bool, Problem> {
        match self.peek() {
            Some(byte) if byte == b',' || byte == closer => {
                self.offset += 1;
                Ok(byte == b',')
            }
            _ if closer == b']' => Err(Problem::AfterItem),
            _ => Err(Problem::AfterEntry),
        }
    }

    fn value(&mut self, depth: usize, skipped: &[&[&str]]) -> Result<Value, Problem> {
        match self.peek() {
            Some(b'"') => Ok(Value::String(stored(&self.string()?))),
            Some(b'{') => self.map(depth, skipped),
            Some(b'[') => self.list(depth),
            _ => self.word(),
        }
    }

    fn list(&mut self, depth: usize) -> Result<Value, Problem> {
        let first = self.items.len();
        let mut more = self.open(depth, b']')?;
        while more {
            let item = self.value(depth + 1, &[])?;
            self.items.push(item);
            more = self.more(b']')?;
        }
        Ok(self.items.split_off(first).into())
    }

    fn map(&mut self, depth: usize, skipped: &[&[&str]]) -> Result<Value, Problem> {
        let first = self.entries.len();
        let mut more = self.open(depth, b'}')?;
        while more {
            let key = self.key_by(Self::string)?;
            let below = if skipped.is_empty() { Vec::new() } else { paths_below(skipped, &key) };
            if below.iter().any(|path| path.is_empty()) {
                self.skip(depth + 1)?;
            } else if self.peek() == Some(b'"') {
                // The usual entry. A string that comes back through `value` is copied three more times.
                let text = self.string()?;
                self.entries.push((stored(&key), Value::String(stored(&text))));
            } else {
                let key = stored(&key);
                let value = self.value(depth + 1, &below)?;
                self.entries.push((key, value));
            }
            more = self.more(b'}')?;
        }
        Ok(Map::from_entries(self.entries.split_off(first)).into())
    }

    fn skip(&mut self, depth: usize) -> Result<(), Problem> {
        let closer = match self.peek() {
            Some(b'"') => return self.skip_string(),
            Some(b'{') => b'}',
            Some(b'[') => b']',
            _ => return self.word().map(drop),
        };
        let mut more = self.open(depth, closer)?;
        while more {
            if closer == b'}' {
                self.key_by(Self::skip_string)?;
            }
            self.skip(depth + 1)?;
            more = self.more(closer)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn key_by<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        if self.peek() != Some(b'"') {
            return Err(Problem::Key);
        }
        let key = read(self)?;
        if self.eat(b':') { Ok(key) } else { Err(Problem::AfterKey) }
    }

    #[inline(always)]
    fn plain_run(&mut self) -> &'t str {
        let start = self.offset;
        self.offset += plain_length(self.rest());
        self.since(start)
    }

    #[inline(always)]
    fn string(&mut self) -> Result<Cow<'t, str>, Problem> {
        self.offset += 1;
        let plain = self.plain_run();
        if self.byte() != Some(b'"') {
            return self.escaped_string(plain).map(Cow::Owned);
        }
        self.offset += 1;
        Ok(plain.into())
    }

    #[cold]
    fn escaped_string(&mut self, plain: &str) -> Result<String, Problem> {
        let mut text = String::from(plain);
        self.escaped_rest(|escaped, plain| {
            text.push(escaped);
            text.push_str(plain);
        })?;
        Ok(text)
    }

    #[inline(always)]
    fn skip_string(&mut self) -> Result<(), Problem> {
        self.offset += 1;
        self.offset += plain_length(self.rest());
        if self.byte() == Some(b'"') {
            self.offset += 1;
            return Ok(());
        }
        self.escaped_rest(|_, _| {})
    }

    /// Reads to the end of a string, and gives each escaped character with the run after it.
    #[inline]
    fn escaped_rest(&mut self, mut take: impl FnMut(char, &str)) -> Result<(), Problem> {
        while self.byte() == Some(b'\\') {
            self.offset += 1;
            let escaped = match self.byte() {
                Some(byte @ (b'"' | b'\\' | b'/')) => byte.into(),
                Some(b'n') => '\n',
                Some(b'r') => '\r',
                Some(b't') => '\t',
                Some(b'b') => '\x08',
                Some(b'f') => '\x0c',
                Some(b'u') => self.unicode_escape().ok_or(Problem::InEscape)?,
                _ => return Err(Problem::InEscape),
            };
            self.offset += 1;
            take(escaped, self.plain_run());
        }
        if self.byte() != Some(b'"') {
            return Err(Problem::InString);
        }
        self.offset += 1;
        Ok(())
    }

    /// Moves from the `u` to the escape's last digit.
    fn unicode_escape(&mut self) -> Option<char> {
        let code_unit = |bytes: &[u8], prefix: &[u8]| {
            let mut digits = bytes.strip_prefix(prefix)?.get(..4)?.iter();
            digits.try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
        };
        let mut code = code_unit(self.rest(), b"u")?;
        self.offset += 4;
        if (0xd800..0xdc00).contains(&code)
            && let Some(low @ 0xdc00..0xe000) = code_unit(self.rest().get(1..)?, b"\\u")
        {
            self.offset += 6;
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        }
        Some(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
    }

    /// A number, `true`, `false` or `null`.
    fn word(&mut self) -> Result<Value, Problem> {
        let (spelling, value) = match self.byte() {
            Some(b'-' | b'0'..=b'9') => return self.number(),
            Some(b't') => (&"true", Value::Bool(true)),
            Some(b'f') => (&"false", Value::Bool(false)),
            Some(b'n') => (&"null", Value::Null),
            _ => return Err(Problem::Value),
        };
        let matched = spelling.bytes().zip(self.rest()).take_while(|(a, b)| a == *b).count();
        self.offset += matched;
        if matched == spelling.len() { Ok(value) } else { Err(Problem::InLiteral(spelling)) }
    }

    fn eat_any(&mut self, wanted: &[u8]) -> bool {
        let found = self.byte().is_some_and(|byte| wanted.contains(&byte));
        self.offset += usize::from(found);
        found
    }

    fn digits(&mut self) -> Result<(), Problem> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.offset += count;
        if count == 0 { Err(Problem::InNumber) } else { Ok(()) }
    }

    fn number(&mut self) -> Result<Value, Problem> {
        let start = self.offset;
        self.eat_any(b"-");
        if !self.eat_any(b"0") {
            self.digits()?;
        }
        if self.eat_any(b".") {
            self.digits()?;
        }
        if self.eat_any(b"eE") {
            self.eat_any(b"+-");
            self.digits()?;
        }
        let text = self.since(start);
        text.parse().map(Value::Int).or_else(|_| {
            let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
            number.map(Value::Float).ok_or(Problem::NumberTooLarge)
        })
    }

    /// In the words of Go's decoder, which reach policy results through `parse_json`.
    #[cold]
    fn explain(&self, problem: Problem) -> SyntaxError {
        let error = |cause: String| SyntaxError::at(self.text, self.offset, cause);
        let found = self.text.get(self.offset..).and_then(|rest| rest.chars().next());
        let context = match problem {
            Problem::TooDeep => return SyntaxError { is_limit: true, ..error(too_deep()) },
            Problem::NumberTooLarge => return error("number is out of range".into()),
            Problem::Value => "looking for beginning of value",
            Problem::Key => "looking for beginning of object key string",
            Problem::AfterKey => "after object key",
            Problem::AfterEntry => "after object key:value pair",
            Problem::AfterItem => "after array element",
            Problem::AfterEnd => "after top-level value",
            Problem::InString => "in string literal",
            Problem::InEscape => "in string escape code",
            Problem::InNumber => "in numeric literal",
            Problem::InLiteral(spelling) => {
                let mut matched = self.since(0).chars().rev();
                let length = matched.position(|c| spelling.starts_with(c)).unwrap_or_default();
                let wanted = spelling.chars().nth(length + 1).unwrap_or_default();
                &format!("in literal {spelling} (expecting '{wanted}')")
            }
        };
        error(match found {
            Some(found) => format!("invalid character {found:?} {context}"),
            None => "unexpected end of JSON input".into(),
        })
    }
}

/// `Str::new` is never inlined, and moving its result stalls the processor.
#[inline(always)]
fn stored(text: &str) -> Str {
    if text.len() <= Str::INLINE_CAP { Str::new_inline(text) } else { Str::new(text) }
}

fn paths_below<'p>(paths: &[&'p [&'p str]], key: &str) -> Vec<&'p [&'p str]> {
    let split = paths.iter().filter_map(|path| path.split_first());
    split.filter(|(first, _)| **first == key).map(|(_, rest)| rest).collect()
}
