//! Estimates of the memory that values take, for the budgets that bound it.

use crate::{Str, Value};

/// The reference counts and the vector behind a list or a map, as the allocator rounds them.
const COLLECTION: usize = 48;
/// Longer strings are allocated.
const INLINE_TEXT: usize = 23;

/// About the bytes that `json` takes once it is parsed, which may be forty times its length.
pub fn of_json(json: &[u8]) -> usize {
    let collections = memchr::memchr2_iter(b'[', b'{', json).count();
    let members = memchr::memchr2_iter(b',', b':', json).count() + collections;
    json.len() + COLLECTION * collections + size_of::<Value>() * members
}

fn of_text(text: &Str) -> usize {
    if text.len() > INLINE_TEXT { text.len() + 16 } else { 0 }
}

impl Value {
    /// About the bytes that this takes in memory. Shared parts count each time.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::String(text) => of_text(text),
                Self::List(items) => COLLECTION + items.iter().map(Self::weight).sum::<usize>(),
                Self::Map(map) => {
                    let entry = |(key, value): &(Str, Self)| {
                        size_of::<Str>() + of_text(key) + value.weight()
                    };
                    COLLECTION + map.iter().map(entry).sum::<usize>()
                }
                _ => 0,
            }
    }
}
