//! Lists and maps: JSON as it came, or built by an expression.

use std::cmp::Ordering;
use std::sync::Arc;

use kanon_value::Value;

use super::Val;

#[derive(Clone, Copy)]
pub(crate) enum List<'a> {
    Json(&'a Arc<Vec<Value>>),
    Built(&'a [Val<'a>]),
}

impl<'a> List<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Json(items) => items.len(),
            Self::Built(items) => items.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get(self, index: usize) -> Option<Val<'a>> {
        match self {
            Self::Json(items) => items.get(index).map(Val::from),
            Self::Built(items) => items.get(index).copied(),
        }
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = Val<'a>> + ExactSizeIterator + Clone {
        (0..self.len()).map(move |index| self.get(index).unwrap_or(Val::Null))
    }
}

/// Entries are in the order of their keys.
#[derive(Clone, Copy)]
pub(crate) enum Map<'a> {
    Json(&'a Arc<kanon_value::Map>),
    Built(&'a [(Val<'a>, Val<'a>)]),
}

/// A key, in a form that makes `1`, `1u` and `1.0` the same.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Bool(bool),
    Number(i128),
    String(&'a str),
}

fn key(value: Val<'_>) -> Option<Key<'_>> {
    match value {
        Val::Bool(flag) => Some(Key::Bool(flag)),
        Val::Int(number) => Some(Key::Number(number.into())),
        Val::Uint(number) => Some(Key::Number(number.into())),
        Val::Double(number) if number.fract() == 0.0 => Some(Key::Number(number as i128)),
        Val::String(text) => Some(Key::String(text)),
        _ => None,
    }
}

impl<'a> Map<'a> {
    pub fn key_order(left: Val<'_>, right: Val<'_>) -> Ordering {
        key(left).cmp(&key(right))
    }

    pub fn len(self) -> usize {
        match self {
            Self::Json(map) => map.len(),
            Self::Built(entries) => entries.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn field(self, name: &str) -> Option<Val<'a>> {
        match self {
            Self::Json(map) => map.get(name).map(Val::from),
            Self::Built(_) => self.get(Val::String(name)),
        }
    }

    pub fn get(self, wanted: Val<'_>) -> Option<Val<'a>> {
        match (self, wanted) {
            (Self::Json(map), Val::String(name)) => map.get(name).map(Val::from),
            (Self::Json(_), _) => None,
            (Self::Built(entries), _) => {
                let found = entries.binary_search_by(|entry| Self::key_order(entry.0, wanted));
                entries.get(found.ok()?).map(|entry| entry.1)
            }
        }
    }

    #[inline]
    pub fn entry(self, index: usize) -> Option<(Val<'a>, Val<'a>)> {
        match self {
            Self::Json(map) => {
                map.entries().get(index).map(|(key, value)| (Val::String(key), value.into()))
            }
            Self::Built(entries) => entries.get(index).copied(),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = (Val<'a>, Val<'a>)> {
        (0..).map_while(move |index| self.entry(index))
    }
}
