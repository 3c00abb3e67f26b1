//! Errors and warnings that point into the user's files.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use kanon_advisor::lint::Severity;
use kanon_api::FieldError;
use kanon_value::{Document, FieldPath, LoadError, Position, Source};

use crate::output::ci::Spot;
use crate::output::{Palette, text};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// More than this many errors at once hide the first, which is the one to fix.
const MOST_SHOWN: usize = 20;
/// Bytes of a line before, in and after a span. Drawing takes tens of bytes for each.
const MOST_QUOTED: usize = 1024;

static PRINTED_WARNINGS: AtomicUsize = AtomicUsize::new(0);
static HAS_DEFERRED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub struct WarningOptions {
    /// Exit with 1 if a warning about the input was printed
    #[arg(long)]
    warnings_as_errors: bool,
    /// Accepted for Kyverno's sake: classic policies always run
    #[arg(long = "allow-legacy-policies", hide = true)]
    _allow_legacy_policies: bool,
}

impl WarningOptions {
    pub fn check(&self) -> Result<()> {
        let printed = PRINTED_WARNINGS.load(Ordering::Relaxed);
        Failure::check((self.warnings_as_errors && printed > 0).then(|| {
            let warnings = text::count(printed, "warning", "warnings");
            Diagnostic::error(format!("found {warnings}, and --warnings-as-errors is set"))
        }))
    }
}

/// Bytes of a source.
#[derive(Clone, Debug)]
pub struct Location {
    extent: Extent,
    /// Whether its line may be printed.
    is_quotable: bool,
}

#[derive(Clone, Debug)]
enum Extent {
    Bytes(Arc<Source>, Range<usize>),
    /// Finding it takes a second parse of the document.
    Field(Box<(Document, FieldPath)>),
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    severity: Severity,
    code: Option<Box<str>>,
    message: String,
    location: Option<Location>,
    notes: Vec<String>,
    help: Option<Box<str>>,
}

impl Diagnostic {
    pub fn error(message: impl ToString) -> Self {
        Self {
            severity: Severity::Error,
            code: None,
            message: message.to_string(),
            location: None,
            notes: Vec::new(),
            help: None,
        }
    }

    pub fn field(document: &Document, error: &FieldError) -> Self {
        Self::error(error).at(Location::of(document, &error.path))
    }

    pub fn syntax(source: &Arc<Source>, error: &LoadError) -> Self {
        let lines = source.text().split_inclusive('\n');
        let line: usize = lines.take(error.line.saturating_sub(1)).map(str::len).sum();
        let letters = source.text().get(line..).unwrap_or_default().chars();
        let start =
            line + letters.take(error.column.saturating_sub(1)).map(char::len_utf8).sum::<usize>();
        Self::error(&error.cause).at(Location::new(source, start..start))
    }

    pub fn warning(message: impl ToString) -> Self {
        Self::error(message).into_warning()
    }

    #[must_use]
    pub fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    #[must_use]
    pub fn at(self, location: impl Into<Option<Location>>) -> Self {
        Self { location: location.into(), ..self }
    }

    #[must_use]
    pub fn help(self, help: impl ToString) -> Self {
        Self { help: Some(help.to_string().into()), ..self }
    }

    #[must_use]
    pub fn code(self, code: &str) -> Self {
        Self { code: Some(code.into()), ..self }
    }

    #[must_use]
    pub fn note(mut self, note: impl ToString) -> Self {
        self.notes.push(note.to_string());
        self
    }

    #[must_use]
    pub fn severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }

    pub fn help_text(&self) -> Option<&str> {
        self.help.as_deref()
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn location(&self) -> Option<&Location> {
        self.location.as_ref()
    }

    /// Writes this to standard error.
    pub fn print(&self) {
        if self.severity == Severity::Warning {
            PRINTED_WARNINGS.fetch_add(1, Ordering::Relaxed);
        }
        // Nobody is left to tell if this fails.
        let _ = self.write(&mut io::stderr().lock(), Palette::for_stderr());
    }

    pub fn write(&self, out: &mut dyn Write, palette: Palette) -> io::Result<()> {
        let renderer = if palette.is_on() { Renderer::styled() } else { Renderer::plain() };
        writeln!(out, "{}\n", self.render(&renderer))
    }

    fn render(&self, renderer: &Renderer) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let message = kanon_value::message::abridged(&self.message);
        let title = level.primary_title(text::lines(&message));
        let group = Group::with_title(
            self.code.iter().fold(title, |title, code| title.id(text::line(code))),
        )
        .elements(self.location.iter().map(Location::element))
        .elements(self.notes.iter().map(|note| Level::NOTE.message(text::line(note))))
        .elements(self.help.as_deref().map(|help| Level::HELP.message(text::lines(help))));
        renderer.render(&[group])
    }
}

impl Location {
    pub fn new(source: &Arc<Source>, span: Range<usize>) -> Self {
        Self { extent: Extent::Bytes(source.clone(), span), is_quotable: true }
    }

    /// For a place in a Secret, any line of which may hold its data.
    #[must_use]
    pub fn unquoted(self) -> Self {
        Self { is_quotable: false, ..self }
    }

    /// The field at `path`, or the nearest one above it that was written.
    pub fn of(document: &Document, path: &FieldPath) -> Self {
        Self::within(document, span_of(document, path))
    }

    /// As [`Self::of`], for one that may never be shown.
    pub fn deferred(document: &Document, path: FieldPath) -> Self {
        Self { extent: Extent::Field(Box::new((document.clone(), path))), is_quotable: true }
    }

    /// Does the work that was deferred.
    #[must_use]
    pub fn found(self) -> Self {
        let (source, span) = self.bytes();
        Self { extent: Extent::Bytes(source.clone(), span), ..self }
    }

    fn bytes(&self) -> (&Arc<Source>, Range<usize>) {
        match &self.extent {
            Extent::Bytes(source, span) => (source, span.clone()),
            Extent::Field(field) => (field.0.source(), span_of(&field.0, &field.1)),
        }
    }

    /// The first and the last that [`Self::spot`] could be, which takes no parse to tell.
    pub fn bounds(&self) -> [(&str, Position); 2] {
        let (source, range) = match &self.extent {
            Extent::Bytes(source, span) => (source, span.start..span.start),
            Extent::Field(field) => (field.0.source(), field.0.range()),
        };
        [range.start, range.end].map(|it| (source.name(), source.position(it)))
    }

    /// Bytes of the source that `document` is in.
    pub fn within(document: &Document, span: Range<usize>) -> Self {
        Self::new(document.source(), span)
    }

    pub fn spot(&self) -> Spot {
        let (source, span) = self.bytes();
        let Position { line, column } = source.position(span.start);
        Spot { file: source.name().into(), line, column }
    }

    /// The line on which the span starts, or only its place if that is far into the line.
    fn element(&self) -> annotate_snippets::Element<'_> {
        let (source, span) = self.bytes();
        let whole = source.text();
        let start = whole.floor_char_boundary(span.start.min(whole.trim_end().len()));
        let (lead, rest) = source.split_line(start);
        let rest = rest.trim_end();
        let (marked, tail) =
            rest.split_at(rest.floor_char_boundary(span.end.saturating_sub(start)));
        if lead.len() > MOST_QUOTED || !self.is_quotable {
            let Position { line, column } = source.position(start);
            return annotate_snippets::Origin::path(text::line(source.name()))
                .line(line)
                .char_column(column)
                .into();
        }
        let [lead, marked, tail] = [lead, marked, tail]
            .map(|part| text::line(part.split_at(part.floor_char_boundary(MOST_QUOTED)).0));
        Snippet::source(format!("{lead}{marked}{tail}"))
            .path(text::line(source.name()))
            .line_start(source.position(start).line)
            .annotation(AnnotationKind::Primary.span(lead.len()..lead.len() + marked.len()))
            .into()
    }
}

fn span_of(document: &Document, path: &FieldPath) -> Range<usize> {
    let (key, value) = (document.key_span(path), document.span(path));
    key.start..value.end.max(key.end)
}

/// Why a command stopped: at least one error.
#[derive(Debug)]
pub struct Failure(Vec<Diagnostic>);

impl Failure {
    pub fn new(message: impl ToString) -> Self {
        Diagnostic::error(message).into()
    }

    pub fn unwritable(path: &Path, error: impl std::fmt::Display) -> Self {
        Self::new(format!("cannot write {}: {error}", path.display()))
    }

    /// Fails with `errors` if there are any.
    pub fn check(errors: impl IntoIterator<Item = Diagnostic>) -> Result<()> {
        let errors: Vec<Diagnostic> = errors.into_iter().collect();
        if errors.is_empty() { Ok(()) } else { Err(Self(errors)) }
    }

    /// Every value, or the errors of all that failed.
    pub fn gather<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
        let (mut values, mut errors) = (Vec::new(), Vec::new());
        for result in results {
            match result {
                Ok(value) => values.push(value),
                Err(failure) => errors.extend(failure.0),
            }
        }
        Self::check(errors).map(|()| values)
    }

    /// Points the errors that point nowhere at `location`.
    #[must_use]
    pub fn or_at(mut self, location: impl Fn() -> Location) -> Self {
        for error in &mut self.0 {
            error.location.get_or_insert_with(&location);
        }
        self
    }

    pub fn into_errors(self) -> Vec<Diagnostic> {
        self.0
    }

    /// Prints it and lets the command go on, which then exits with 1.
    pub fn defer(&self) {
        HAS_DEFERRED.store(true, Ordering::Relaxed);
        self.print();
    }

    pub fn any_deferred() -> bool {
        HAS_DEFERRED.load(Ordering::Relaxed)
    }

    pub fn print(&self) {
        self.0.iter().take(MOST_SHOWN).for_each(Diagnostic::print);
        if let Some(hidden) = self.0.len().checked_sub(MOST_SHOWN).filter(|hidden| *hidden > 0) {
            Diagnostic::error(format!("and {}", text::count(hidden, "more error", "more errors")))
                .print();
        }
    }
}

impl From<Diagnostic> for Failure {
    fn from(error: Diagnostic) -> Self {
        Self(vec![error])
    }
}

impl From<kanon_offline::Error> for Failure {
    fn from(error: kanon_offline::Error) -> Self {
        Self::new(error)
    }
}

/// Only for writes to the output: an error in reading names its file.
impl From<kanon_decisions::history::HistoryError> for Failure {
    fn from(error: kanon_decisions::history::HistoryError) -> Self {
        Self::new(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new(format!("cannot write the output: {error}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn render(text: &str, span: Range<usize>) -> String {
        let source = Source::new("a.yaml", text).unwrap();
        Diagnostic::error("bad").at(Location::new(&source, span)).render(&Renderer::plain())
    }

    #[test]
    fn a_span_is_shown_on_its_first_line() {
        let expected = "error: bad\n --> a.yaml:2:4\n  |\n2 | b: |\n  |    ^";
        assert_eq!(render("a: 1\r\nb: |\r\n  text\r\n", 9..18), expected);
    }

    #[test]
    fn any_span_can_be_shown() {
        let text = "é\u{1b}[2J\n\n한: 1\n";
        for start in 0..text.len() + 2 {
            for end in 0..text.len() + 2 {
                let rendered = render(text, start..end);
                assert!(rendered.contains("a.yaml:") && !rendered.contains('\u{1b}'), "{rendered}");
            }
        }
    }
}
