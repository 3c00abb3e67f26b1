use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::yaml::{self, Outline};
use crate::{FieldPath, Piece, Position, Source, Value};

/// A parsed document that can tell where each of its fields was written.
#[derive(Clone, Debug)]
pub struct Document {
    pub value: Value,
    origin: Arc<Origin>,
    /// Where an item of a List is within the text's document.
    prefix: FieldPath,
}

#[derive(Debug)]
struct Origin {
    piece: Piece,
    /// Scanned when a position is first asked for.
    outline: OnceLock<Outline>,
}

impl Document {
    pub(crate) fn new(value: Value, piece: Piece) -> Self {
        let origin = Arc::new(Origin { piece, outline: OnceLock::new() });
        Self { value, origin, prefix: FieldPath::root() }
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.origin.piece.source
    }

    /// The bytes of the source's text that every span is within.
    pub fn range(&self) -> Range<usize> {
        self.origin.piece.range()
    }

    /// The bytes of the source's text that hold the value at `path`, or its nearest ancestor.
    pub fn span(&self, path: &FieldPath) -> Range<usize> {
        self.in_source(&self.locate(path).value)
    }

    /// As [`span`](Self::span), for the key that names the value. A list item has none, and gives
    /// its own span.
    pub fn key_span(&self, path: &FieldPath) -> Range<usize> {
        let outline = self.locate(path);
        self.in_source(outline.key.as_ref().unwrap_or(&outline.value))
    }

    /// Where [`key_span`](Self::key_span) starts.
    pub fn position(&self, path: &FieldPath) -> Position {
        self.source().position(self.key_span(path).start)
    }

    /// The items of a `List`, `PodList` and so on, through any nesting; otherwise this document.
    /// An item with no `kind` or `apiVersion` gets those that its list implies.
    pub fn items(&self) -> Vec<Document> {
        let item_kind = self.value.str_at(&["kind"]).strip_suffix("List");
        let (item_kind, items) = match (item_kind, self.value.get("items")) {
            (Some(kind), Some(Value::List(items))) => (kind, items),
            (Some(_), Some(Value::Null)) => return Vec::new(),
            _ => return vec![self.clone()],
        };
        let item = |(index, value): (usize, &Value)| {
            let mut value = value.clone();
            let is_untyped = value.get("kind").is_none() && value.get("apiVersion").is_none();
            if is_untyped && !item_kind.is_empty() && value.as_map().is_some() {
                value.set_at(&["kind"], item_kind);
                value.set_at(&["apiVersion"], self.value.str_at(&["apiVersion"]));
            }
            let prefix = self.prefix.join("items").join(index);
            Self { value, origin: Arc::clone(&self.origin), prefix }.items()
        };
        items.iter().enumerate().flat_map(item).collect()
    }

    /// The value under `keys`, as a document of its own.
    pub fn part(&self, keys: &[&str]) -> Document {
        let prefix = keys.iter().fold(self.prefix.clone(), |path, key| path.join(*key));
        Self { value: self.value.at(keys).clone(), origin: Arc::clone(&self.origin), prefix }
    }

    /// Every comment in source order, without its `#` and the space after that, and with the path
    /// of its subject: the first key or list item on its line, or else the next one below it. The
    /// root is the subject of those before the first key and after the last. A file's first document
    /// also has those above its `---`.
    pub fn comments(&self) -> Vec<(FieldPath, String)> {
        let within = |(path, text): (FieldPath, String)| {
            let rest = path.segments().strip_prefix(self.prefix.segments())?;
            Some((rest.iter().cloned().collect(), text))
        };
        let comments = yaml::comments(self.source().text(), self.range(), self.outline());
        comments.into_iter().filter_map(within).collect()
    }

    fn outline(&self) -> &Outline {
        let Origin { piece, outline } = &*self.origin;
        outline.get_or_init(|| Outline::scan(piece.section.text(piece.source.text())))
    }

    fn locate(&self, path: &FieldPath) -> &Outline {
        self.outline().nearest(self.prefix.segments().iter().chain(path.segments()))
    }

    fn in_source(&self, range: &Range<usize>) -> Range<usize> {
        let start = self.origin.piece.section.range.start;
        start + range.start..start + range.end
    }
}
