use std::ops::Range;

use kanon_value::{Document, FieldPath, Str};

use super::Lint;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Severity {
    /// A cluster refuses the document.
    Error,
    Warning,
}

impl Severity {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Warning => "warning",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub lint: &'static Lint,
    pub severity: Severity,
    pub path: FieldPath,
    pub message: String,
    /// What to do about it, on one line.
    pub help: String,
    /// YAML to use in place of the whole document.
    pub replacement: Option<String>,
    /// The text within the field that is at fault.
    pub(super) excerpt: Option<Str>,
    /// `false` if a kind or field that kanon does not know could make it wrong.
    pub(super) is_sure: bool,
}

impl Finding {
    /// The bytes of `document`'s source to underline.
    pub fn span(&self, document: &Document) -> Range<usize> {
        let (key, value) = (document.key_span(&self.path), document.span(&self.path));
        let written = document.source().text().get(value.clone()).unwrap_or_default();
        let within = self.excerpt.as_ref().and_then(|excerpt| {
            let start = value.start + written.find(excerpt.as_str())?;
            Some(start..start + excerpt.len())
        });
        within.unwrap_or(key.start..value.end.max(key.end))
    }
}

/// `did you mean ...?` if there is a candidate, and otherwise `fallback`.
pub(super) fn suggest(candidate: Option<impl AsRef<str>>, fallback: &str) -> String {
    candidate.map_or_else(|| fallback.into(), |name| format!("did you mean `{}`?", name.as_ref()))
}
