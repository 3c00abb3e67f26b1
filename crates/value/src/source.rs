//! A file's text, split into the documents that it holds.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::lines::Lines;
use crate::{Document, MAX_DEPTH, Value, json, yaml};

/// A place in a text. Both numbers start at 1, and columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.line, self.column)
    }
}

/// Why a text is not JSON or YAML.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
pub struct SyntaxError {
    pub line: usize,
    pub column: usize,
    pub cause: String,
    /// Whether the text may be valid, and is only too deep or too large to read.
    pub is_limit: bool,
    pub(crate) offset: usize,
}

impl SyntaxError {
    pub(crate) fn at(text: &str, offset: usize, cause: String) -> Self {
        let (before, _) = text.split_at(text.floor_char_boundary(offset));
        let line = 1 + memchr::memchr_iter(b'\n', before.as_bytes()).count();
        let column = 1 + before.chars().rev().take_while(|c| *c != '\n').count();
        Self { line, column, cause, is_limit: false, offset }
    }
}

pub(crate) fn too_deep() -> String {
    format!("lists and maps nest more than {MAX_DEPTH} levels deep")
}

/// Why a file, or one document in it, could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}:{column}: {cause}")]
pub struct LoadError {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub cause: String,
}

/// The name and text of a file.
pub struct Source {
    name: String,
    text: String,
    lines: OnceLock<Lines>,
}

impl Source {
    /// Takes UTF-8, or the encoding that a byte order mark names.
    pub fn new(name: impl Into<String>, bytes: impl AsRef<[u8]>) -> Result<Arc<Self>, LoadError> {
        let name = name.into();
        match decode(bytes.as_ref()) {
            Ok(text) => Ok(Arc::new(Self { name, text, lines: OnceLock::new() })),
            Err(SyntaxError { line, column, cause, .. }) => {
                Err(LoadError { file: name, line, column, cause })
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text as UTF-8, without a byte order mark. Spans index this.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where the byte at `offset` of the text is.
    pub fn position(&self, offset: usize) -> Position {
        self.lines().position(&self.text, self.text.floor_char_boundary(offset))
    }

    /// The line that the byte at `offset` is in: what is before that byte, and the rest.
    pub fn split_line(&self, offset: usize) -> (&str, &str) {
        let offset = self.text.floor_char_boundary(offset);
        let (_, line) = self.lines().find(&self.text, offset);
        let part = |bytes| self.text.get(bytes).unwrap_or_default();
        (part(line.start..offset), part(offset..line.end))
    }

    fn lines(&self) -> &Lines {
        self.lines.get_or_init(|| Lines::of(&self.text))
    }

    /// Splits the text into documents without parsing them, so that several threads can.
    pub fn pieces(self: &Arc<Self>) -> Vec<Piece> {
        let piece = |section| Piece { source: Arc::clone(self), section };
        split(&self.text).into_iter().map(piece).collect()
    }

    /// Parses each document in turn, passing over empty ones. One that is broken does not hide
    /// the ones after it.
    pub fn documents(
        self: &Arc<Self>,
    ) -> impl Iterator<Item = Result<Document, LoadError>> + use<> {
        self.pieces().into_iter().filter_map(|piece| piece.parse().transpose())
    }
}

/// The file `bytes`, changed so that its documents read as `values`. Comments, the order of keys,
/// quotes, indentation, line ends and the encoding stay. An error names the document for which no
/// such change was found.
pub fn edit_file(name: &str, bytes: &[u8], values: &[Value]) -> Result<Vec<u8>, LoadError> {
    let source = Source::new(name, bytes)?;
    let refusal = |offset, cause: &str| {
        let Position { line, column } = source.position(offset);
        LoadError { file: name.into(), line, column, cause: cause.into() }
    };
    if encode(&source.text, bytes) != bytes {
        return Err(refusal(0, "some lines end in a carriage return alone, and others do not"));
    }
    let (mut text, mut done, mut wanted) = (String::new(), 0, values.iter());
    for piece in source.pieces() {
        let Some(value) = piece.parse()?.and_then(|_| wanted.next()) else { continue };
        let range = piece.range();
        text += source.text.get(done..range.start).unwrap_or_default();
        text += &yaml::edit(&piece.section, &source.text, value)
            .ok_or_else(|| refusal(range.start, "this document cannot be changed in place"))?;
        done = range.end;
    }
    let edited = encode(&(text + source.text.get(done..).unwrap_or_default()), bytes);
    let read_back = Source::new(name, &edited)?.documents().map(|it| it.ok().map(|it| it.value));
    match read_back.eq(values.iter().cloned().map(Some)) {
        true => Ok(edited),
        false => Err(refusal(0, "the changed file would not read back as it should")),
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Source").field(&self.name).finish()
    }
}

/// One document of a [`Source`], not parsed yet.
#[derive(Clone, Debug)]
pub struct Piece {
    pub(crate) source: Arc<Source>,
    pub(crate) section: Section,
}

impl Piece {
    /// `None` for a document that is just null.
    pub fn parse(&self) -> Result<Option<Document>, LoadError> {
        let mut text = Cow::from(self.section.text(&self.source.text));
        // Kubernetes reads a file line by line, so a last block scalar always ends in a line break.
        if !self.section.is_json && !text.ends_with('\n') {
            text.to_mut().push('\n');
        }
        match self.section.parse(&text) {
            Ok(Value::Null) => Ok(None),
            Ok(value) => Ok(Some(Document::new(value, self.clone()))),
            Err(SyntaxError { offset, cause, .. }) => {
                let Position { line, column } =
                    self.source.position(self.section.range.start + offset);
                Err(LoadError { file: self.source.name.clone(), line, column, cause })
            }
        }
    }

    /// Where the document is in the source's text, separators excluded.
    pub fn range(&self) -> Range<usize> {
        self.section.range.clone()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Section {
    pub range: Range<usize>,
    pub is_json: bool,
}

impl Section {
    pub fn text<'t>(&self, whole: &'t str) -> &'t str {
        whole.get(self.range.clone()).unwrap_or_default()
    }

    /// `text` is the section's own, and an error's place is relative to it.
    pub fn parse(&self, text: &str) -> Result<Value, SyntaxError> {
        if self.is_json { json::parse(text.as_bytes()) } else { yaml::parse_document(text) }
    }
}

/// Cuts at `---` and `...` lines, and between JSON values that follow one another.
pub(crate) fn split(text: &str) -> Vec<Section> {
    let mut sections = Vec::new();
    let (mut start, mut offset) = (0, 0);
    for line in text.split_inclusive('\n') {
        let end = offset + line.len();
        let bare = line.trim_start_matches('\u{feff}');
        if let Some(rest) = bare.strip_prefix("---").or_else(|| bare.strip_prefix("...")) {
            if is_blank(rest) {
                add_sections(text, start..offset, &mut sections);
                start = end;
            } else if bare.starts_with("--- ") {
                add_sections(text, start..offset, &mut sections);
                start = offset;
            }
        }
        offset = end;
    }
    add_sections(text, start..offset, &mut sections);
    sections
}

fn is_blank(line: &str) -> bool {
    let line = line.trim_ascii_start();
    line.is_empty() || line.starts_with('#')
}

fn add_sections(whole: &str, range: Range<usize>, sections: &mut Vec<Section>) {
    let end = range.end;
    let mut text = whole.get(range).unwrap_or_default().trim_start_matches('\u{feff}');
    let opens = |text: &str| text.trim_ascii_start().starts_with(['{', '[']);
    while opens(text)
        && let Some(length) = json::first_value_length(text)
        && let (_, rest) = text.split_at(length)
        && (opens(rest) || rest.trim_ascii().is_empty())
    {
        sections.push(Section { range: end - text.len()..end - rest.len(), is_json: true });
        text = rest;
    }
    if !text.lines().all(|line| is_blank(line) || line.starts_with("%YAML")) {
        sections.push(Section { range: end - text.len()..end, is_json: false });
    }
}

/// Undoes [`decode`] for a text that is to replace `original`.
fn encode(text: &str, original: &[u8]) -> Vec<u8> {
    let (decoded, encoding, _) = encoding_rs::UTF_8.decode(original);
    let has_only_returns = decoded.contains('\r') && !decoded.contains('\n');
    let mark = if encoding_rs::Encoding::for_bom(original).is_some() { "\u{feff}" } else { "" };
    let text = mark.to_owned() + &text.replace('\n', if has_only_returns { "\r" } else { "\n" });
    if encoding == encoding_rs::UTF_16LE {
        text.encode_utf16().flat_map(u16::to_le_bytes).collect()
    } else if encoding == encoding_rs::UTF_16BE {
        text.encode_utf16().flat_map(u16::to_be_bytes).collect()
    } else {
        text.into_bytes()
    }
}

fn decode(bytes: &[u8]) -> Result<String, SyntaxError> {
    let (mut text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    // To YAML a carriage return ends a line by itself.
    if text.matches('\r').count() > text.matches("\r\n").count() {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    // Neither YAML nor JSON allows a NUL, and UTF-16 read as UTF-8 is full of them.
    if let Some(offset) = text.find('\0') {
        let cause = "a NUL character: save the file as UTF-8, or as UTF-16 with a byte order mark";
        return Err(SyntaxError::at(&text, offset, cause.into()));
    }
    if is_malformed {
        let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
        return Err(SyntaxError::at(
            &text,
            offset,
            format!("invalid {}: save the file as UTF-8", encoding.name()),
        ));
    }
    Ok(text.into_owned())
}
