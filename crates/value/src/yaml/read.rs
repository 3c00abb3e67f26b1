//! Builds a value from the parser's events, without recursion.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::scalar::resolve;
use crate::source::too_deep;
use crate::{MAX_DEPTH, Map, Str, SyntaxError, Value, go};

/// How much a document's aliases may stand for in all, in about the bytes that JSON would take.
const MAX_ALIAS_SIZE: usize = 8 << 20;
/// What a value counts for besides its text.
const NODE_SIZE: usize = 8;

/// A parser that agrees with libyaml, and leaves the depth limit to its caller.
pub(super) fn parser(text: &str, has_comments: bool) -> Parser<'_, StrInput<'_>> {
    let options = granit_parser::options! {
        emit_comments: has_comments,
        max_buffered_comment_events: usize::MAX,
        block_scalar_eof_without_line_feed: true,
    };
    Parser::new_from_str_with_options(text, options)
}

pub(crate) fn parse_document(text: &str) -> Result<Value, SyntaxError> {
    let mut builder = Builder::default();
    for event in parser(text, false) {
        let (event, span) = event.map_err(|error| {
            let offset = error.marker().byte_offset().unwrap_or_default();
            SyntaxError::at(text, offset, error.info())
        })?;
        builder.accept(event).map_err(|cause| {
            let offset = span.start.byte_offset().unwrap_or_default();
            SyntaxError { is_limit: builder.is_at_limit, ..SyntaxError::at(text, offset, cause) }
        })?;
    }
    Ok(builder.items.pop().unwrap_or_default())
}

/// A finished value, with what the limits need to know of it.
#[derive(Clone)]
struct Node {
    value: Value,
    size: usize,
    height: usize,
}

/// A list or map whose end has not been read yet.
struct Open {
    next: Next,
    anchor: usize,
    /// Where its members start in the builder's `items` or `entries`.
    first: usize,
    size: usize,
    height: usize,
}

enum Next {
    Item,
    Key,
    ValueOf(Str),
    Merged,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    items: Vec<Value>,
    entries: Vec<(Str, Value)>,
    anchors: HashMap<usize, Node>,
    aliased_size: usize,
    is_at_limit: bool,
}

impl Builder {
    fn accept(&mut self, event: Event<'_>) -> Result<(), String> {
        match event {
            Event::Scalar { value: text, style, anchor_id, tag, .. } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                if is_plain
                    && text == "<<"
                    && let Some(Open { next: next @ Next::Key, .. }) = self.open.last_mut()
                {
                    *next = Next::Merged;
                    return Ok(());
                }
                let value = scalar(&text, is_plain, tag.as_deref())?;
                self.add(Node { value, size: NODE_SIZE + text.len(), height: 0 }, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => {
                self.start(Next::Item, anchor_id, self.items.len())
            }
            Event::MappingStart { anchor_id, .. } => {
                self.start(Next::Key, anchor_id, self.entries.len())
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            Event::Alias { anchor_id, .. } => self.alias(anchor_id),
            Event::DocumentStart { .. } if !self.items.is_empty() => {
                Err("expected a `---` line before the next document".into())
            }
            _ => Ok(()),
        }
    }

    fn reach_limit(&mut self, cause: String) -> Result<(), String> {
        self.is_at_limit = true;
        Err(cause)
    }

    fn start(&mut self, next: Next, anchor: usize, first: usize) -> Result<(), String> {
        if self.open.len() >= MAX_DEPTH {
            return self.reach_limit(too_deep());
        }
        self.open.push(Open { next, anchor, first, size: NODE_SIZE, height: 1 });
        Ok(())
    }

    fn end(&mut self) -> Result<(), String> {
        let Some(Open { next, anchor, first, size, height }) = self.open.pop() else {
            return Ok(());
        };
        let value = match next {
            Next::Item => self.items.split_off(first).into(),
            _ => Map::from_entries(self.entries.split_off(first)).into(),
        };
        self.add(Node { value, size, height }, anchor)
    }

    fn alias(&mut self, anchor: usize) -> Result<(), String> {
        let node = self.anchors.get(&anchor).ok_or("an anchor's value contains itself")?.clone();
        self.aliased_size += node.size;
        if self.aliased_size > MAX_ALIAS_SIZE {
            return self
                .reach_limit(format!("aliases expand to more than {} MiB", MAX_ALIAS_SIZE >> 20));
        }
        if self.open.len() + node.height > MAX_DEPTH {
            return self.reach_limit(too_deep());
        }
        self.add(node, 0)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        let Some(parent) = self.open.last_mut() else {
            self.items.push(node.value);
            return Ok(());
        };
        parent.size += node.size;
        parent.height = parent.height.max(node.height + 1);
        match std::mem::replace(&mut parent.next, Next::Key) {
            Next::Item => {
                parent.next = Next::Item;
                self.items.push(node.value);
            }
            Next::Key => parent.next = Next::ValueOf(key(node.value)?),
            Next::ValueOf(key) => self.entries.push((key, node.value)),
            Next::Merged => {
                let maps = node.value.as_list().unwrap_or(std::slice::from_ref(&node.value));
                // The last entry for a key wins, and the first map of a merge list should.
                for map in maps.iter().rev() {
                    let map = map.as_map().ok_or("`<<` needs a map or a list of maps")?;
                    self.entries.extend(map.iter().cloned());
                }
            }
        }
        Ok(())
    }
}

/// JSON has string keys only, so `on:` becomes `"true"` and `0x10:` becomes `"16"`.
pub(super) fn key(value: Value) -> Result<Str, String> {
    match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Int(_) | Value::Float(_) => Ok(go::display(&value).into()),
        Value::Null => Err("a map key cannot be null".into()),
        Value::List(_) | Value::Map(_) => {
            Err("a map key cannot be a list or a map; put a value that starts with `{{` in quotes"
                .into())
        }
    }
}

pub(super) fn scalar(text: &str, is_plain: bool, tag: Option<&Tag>) -> Result<Value, String> {
    let value = match tag {
        None if is_plain => resolve(text),
        None => None,
        Some(tag) => tagged(text, tag)?,
    };
    match value {
        None => Ok(text.into()),
        Some(Value::Float(number)) if !number.is_finite() => {
            Err(format!("JSON cannot hold the number {text}"))
        }
        // Kubernetes reads YAML by way of JSON, in which `1.0` is written `1`.
        Some(value) => Ok(value.as_i64().map_or(value, Value::Int)),
    }
}

fn tagged(text: &str, tag: &Tag) -> Result<Option<Value>, String> {
    let name = tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default();
    match (&*name, resolve(text)) {
        ("null", value @ Some(Value::Null))
        | ("bool", value @ Some(Value::Bool(_)))
        | ("int" | "float", value @ Some(Value::Int(_)))
        | ("float", value @ Some(Value::Float(_))) => Ok(value),
        ("null" | "bool" | "int" | "float", _) => {
            // The text may be a Secret's data.
            Err(format!("cannot read this value as !!{name}"))
        }
        ("binary", _) => {
            let bytes = STANDARD.decode(text.split_ascii_whitespace().collect::<String>());
            let bytes = bytes.map_err(|_| "a !!binary value is not valid base64")?;
            Ok(Some(String::from_utf8_lossy(&bytes).as_ref().into()))
        }
        _ => Ok(None),
    }
}
