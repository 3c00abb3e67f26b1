use std::sync::Arc;

use kanon_value::{Budget, Exhausted, Value};

/// No Kubernetes object nests this deep; a longer path could only build one that overflows a stack.
const MAX_DEPTH: usize = 128;
/// `copy` can double a document with each operation.
const MAX_COPIED_BYTES: usize = 8 << 20;
/// What a map that is made or copied on the way to a field may take.
const MADE_PARENT_BYTES: usize = 256;
/// Several times what an API server accepts.
const MAX_OBJECT_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PatchError {
    #[error("failed to decode patches: {0}")]
    Malformed(String),
    #[error("{operation} operation does not apply: doc is missing path: {path}: missing value")]
    MissingPath { operation: &'static str, path: String },
    #[error("{operation} operation does not apply: doc is missing key: {path}: missing value")]
    MissingKey { operation: &'static str, path: String },
    #[error("error in {operation} for path: '{path}': invalid index referenced")]
    BadIndex { operation: &'static str, path: String },
    #[error("testing value {0} failed: test failed")]
    TestFailed(String),
    #[error(
        "the patch nests deeper than {MAX_DEPTH} levels or copies more than {MAX_COPIED_BYTES} bytes"
    )]
    TooLarge,
    #[error("the patched object is larger than {} MiB", MAX_OBJECT_BYTES >> 20)]
    ObjectTooLarge,
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
}

/// Applies `operations` to a copy of `document`.
pub fn apply(document: &Value, operations: &[Value]) -> Result<Value, PatchError> {
    apply_within(document, operations, &Budget::default())
}

pub(crate) fn apply_within(
    document: &Value,
    operations: &[Value],
    budget: &Budget<'_>,
) -> Result<Value, PatchError> {
    let document = document.clone();
    Ok(Patcher { document, lenient: false, copied: 0, added: 0, budget }.run(operations)?.0)
}

/// As classic rules do: `add` makes missing parents, and `remove` accepts what is already gone.
/// Also gives about the bytes that were put in.
pub(crate) fn apply_leniently(
    document: Value,
    operations: &[Value],
    budget: &Budget<'_>,
) -> Result<(Value, usize), PatchError> {
    Patcher { document, lenient: true, copied: 0, added: 0, budget }.run(operations)
}

/// For the result of any mutation, since each of a series can double the object. It pays for one
/// pass over the object, which copying or comparing its parts does not exceed.
pub(crate) fn check_size(
    before: &Value,
    object: &Value,
    budget: &Budget<'_>,
) -> Result<(), PatchError> {
    if matches!((before, object), (Value::Map(before), Value::Map(after)) if Arc::ptr_eq(before, after))
    {
        return Ok(());
    }
    let (values, text) = rough_size(object);
    budget.spend(values)?;
    if 8 * values + text > MAX_OBJECT_BYTES { Err(PatchError::ObjectTooLarge) } else { Ok(()) }
}

/// The number of values, and the length of the keys and strings. Much cheaper than `json_size`.
fn rough_size(value: &Value) -> (usize, usize) {
    let add = |(values, text): (usize, usize), (key, child): (usize, &Value)| {
        let size = rough_size(child);
        (values + size.0, text + key + size.1)
    };
    match value {
        Value::String(text) => (1, text.len()),
        Value::List(items) => items.iter().map(|item| (0, item)).fold((1, 0), add),
        Value::Map(map) => map.iter().map(|(key, child)| (key.len(), child)).fold((1, 0), add),
        _ => (1, 0),
    }
}

struct Pointer<'a> {
    operation: &'static str,
    text: &'a str,
    tokens: Vec<String>,
}

impl<'a> Pointer<'a> {
    fn read(source: &'a Value, field: &str, operation: &'static str) -> Result<Self, PatchError> {
        let text = source.get(field).and_then(Value::as_str);
        let text = text.ok_or_else(|| {
            PatchError::Malformed(format!("{operation} operation needs a {field:?}"))
        })?;
        let tokens = text
            .split('/')
            .skip(1)
            .map(|token| token.replace("~1", "/").replace("~0", "~"))
            .collect();
        let pointer = Self { operation, text, tokens };
        if text.is_empty() || text.starts_with('/') {
            Ok(pointer)
        } else {
            Err(pointer.missing_path())
        }
    }

    fn missing_path(&self) -> PatchError {
        PatchError::MissingPath { operation: self.operation, path: self.text.into() }
    }

    fn missing_key(&self) -> PatchError {
        PatchError::MissingKey { operation: self.operation, path: self.text.into() }
    }

    fn bad_index(&self) -> PatchError {
        PatchError::BadIndex { operation: self.operation, path: self.text.into() }
    }
}

/// A position among `count`; a negative one counts from the end.
fn position(token: &str, count: usize) -> Option<usize> {
    let number: isize = token.parse().ok()?;
    let index =
        usize::try_from(number).ok().or_else(|| count.checked_sub(number.unsigned_abs()))?;
    (index < count).then_some(index)
}

fn child<'v>(parent: &'v mut Value, token: &str) -> Option<&'v mut Value> {
    match parent.as_list().map(<[Value]>::len) {
        Some(length) => parent.as_list_mut()?.get_mut(position(token, length)?),
        None => parent.get_mut(token),
    }
}

fn insert(parent: &mut Value, token: &str, value: Value) -> Option<()> {
    if let Some(items) = parent.as_list_mut() {
        let index = if token == "-" { items.len() } else { position(token, items.len() + 1)? };
        items.insert(index, value);
    } else {
        parent.as_map_mut()?.insert(token, value);
    }
    Some(())
}

/// How many members move when the one at `token` is added or removed.
fn members_after(parent: &Value, token: &str) -> usize {
    let items = parent.list_at(&[]).len();
    match parent.as_map() {
        Some(map) => map.len() - map.entries().partition_point(|(key, _)| key.as_str() < token),
        None => position(token, items).map_or(0, |index| items - index),
    }
}

fn fits(value: &Value, levels: usize) -> bool {
    match value {
        Value::List(items) => levels > 0 && items.iter().all(|item| fits(item, levels - 1)),
        Value::Map(map) => levels > 0 && map.values().all(|child| fits(child, levels - 1)),
        _ => true,
    }
}

struct Patcher<'a> {
    budget: &'a Budget<'a>,
    document: Value,
    lenient: bool,
    copied: usize,
    added: usize,
}

impl Patcher<'_> {
    fn run(mut self, operations: &[Value]) -> Result<(Value, usize), PatchError> {
        operations.iter().try_for_each(|operation| self.step(operation))?;
        Ok((self.document, self.added))
    }

    fn step(&mut self, source: &Value) -> Result<(), PatchError> {
        let pointers = source.str_at(&["path"]).len() + source.str_at(&["from"]).len();
        self.budget.spend(32 + pointers)?;
        self.budget.spend_on_whole(source)?;
        self.budget.ensure_room(pointers * size_of::<String>())?;
        let named = source.str_at(&["op"]);
        let operation = (["add", "remove", "replace", "move", "copy", "test"]
            .into_iter()
            .find(|known| *known == named))
        .ok_or_else(|| PatchError::Malformed(format!("unsupported operation {named:?}")))?;
        let path = Pointer::read(source, "path", operation)?;
        let value = || {
            let missing =
                || PatchError::Malformed(format!("{operation} operation needs a \"value\""));
            source.get("value").cloned().ok_or_else(missing)
        };
        match operation {
            "add" => self.add(&path, value()?),
            "remove" => match self.remove(&path) {
                Err(PatchError::MissingPath { .. } | PatchError::MissingKey { .. })
                    if self.lenient =>
                {
                    Ok(())
                }
                outcome => outcome.map(drop),
            },
            "replace" => {
                let value = value()?;
                Self::check_depth(&path, &value)?;
                self.added += value.weight();
                *self.existing(&path)? = value;
                Ok(())
            }
            "move" => {
                let moved = self.remove(&Pointer::read(source, "from", operation)?)?;
                self.add(&path, moved)
            }
            "copy" => {
                let copy = self.existing(&Pointer::read(source, "from", operation)?)?.clone();
                self.copied += copy.json_size();
                if self.copied > MAX_COPIED_BYTES {
                    Err(PatchError::TooLarge)
                } else {
                    self.add(&path, copy)
                }
            }
            _ => {
                let found = match self.existing(&path) {
                    Err(PatchError::MissingKey { .. }) => Value::Null,
                    found => found?.clone(),
                };
                if found == *source.at(&["value"]) {
                    Ok(())
                } else {
                    Err(PatchError::TestFailed(path.text.into()))
                }
            }
        }
    }

    fn check_depth(path: &Pointer<'_>, value: &Value) -> Result<(), PatchError> {
        let fitting =
            MAX_DEPTH.checked_sub(path.tokens.len()).is_some_and(|levels| fits(value, levels));
        if fitting { Ok(()) } else { Err(PatchError::TooLarge) }
    }

    /// The map or list that holds `path`, and the last token; `None` for the whole document.
    fn parent<'p>(
        &mut self,
        path: &'p Pointer<'_>,
    ) -> Result<Option<(&mut Value, &'p str)>, PatchError> {
        let Some((last, parents)) = path.tokens.split_last() else { return Ok(None) };
        match parents.iter().try_fold(&mut self.document, |value, token| child(value, token)) {
            Some(parent @ (Value::Map(_) | Value::List(_))) => {
                if !matches!(path.operation, "replace" | "test") {
                    self.budget.spend(members_after(parent, last) / 16)?;
                }
                Ok(Some((parent, last)))
            }
            _ => Err(path.missing_path()),
        }
    }

    fn existing(&mut self, path: &Pointer<'_>) -> Result<&mut Value, PatchError> {
        if path.tokens.is_empty() {
            return Ok(&mut self.document);
        }
        self.parent(path)?
            .and_then(|(parent, last)| child(parent, last))
            .ok_or_else(|| path.missing_key())
    }

    fn add(&mut self, path: &Pointer<'_>, value: Value) -> Result<(), PatchError> {
        self.budget.spend_on_whole(&value)?;
        Self::check_depth(path, &value)?;
        self.budget.hold(path.tokens.len() * MADE_PARENT_BYTES)?;
        self.added += value.weight() + path.text.len() + path.tokens.len() * MADE_PARENT_BYTES;
        if self.lenient && path.operation == "add" {
            self.make_parents(path);
        }
        match self.parent(path)? {
            Some((parent, last)) => {
                return insert(parent, last, value).ok_or_else(|| path.bad_index());
            }
            None => self.document = value,
        }
        Ok(())
    }

    /// Goes as far as it can; the `add` that follows reports what is still in the way.
    fn make_parents(&mut self, path: &Pointer<'_>) -> Option<()> {
        let mut parent = &mut self.document;
        for (token, next) in path.tokens.iter().zip(path.tokens.iter().skip(1)) {
            let is_index = next == "-" || next.parse::<isize>().is_ok();
            let empty = || if is_index { Value::from(Vec::new()) } else { Value::empty_map() };
            match child(parent, token) {
                Some(existing) if existing.is_null() => *existing = empty(),
                Some(_) => {}
                None => insert(parent, token, empty())?,
            }
            let appended = token == "-" && parent.as_list().is_some();
            parent = child(parent, if appended { "-1" } else { token })?;
        }
        Some(())
    }

    fn remove(&mut self, path: &Pointer<'_>) -> Result<Value, PatchError> {
        let (parent, last) = self.parent(path)?.ok_or_else(|| path.bad_index())?;
        let removed = match parent.as_list_mut() {
            Some(_) if last.parse::<isize>().is_err() => return Err(path.bad_index()),
            Some(items) => position(last, items.len()).map(|index| items.remove(index)),
            None => parent.remove_at(&[last]),
        };
        removed.ok_or_else(|| path.missing_key())
    }
}
