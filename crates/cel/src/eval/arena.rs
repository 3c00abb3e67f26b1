//! Where an evaluation keeps what it builds. Every allocation is paid for first.

use std::cell::OnceCell;

use bumpalo::Bump;
use kanon_value::{Budget, Value};

use crate::Evaluation;
use crate::error::{Fallible, fail};
use crate::val::{List, Map, Object, Opaque, Outcome, Val};

/// The memory of one [`Evaluation`], freed all at once. It allocates nothing until it is used.
#[derive(Default)]
pub struct Arena {
    plain: Bump,
    json: OnceCell<typed_arena::Arena<Value>>,
    opaque: OnceCell<typed_arena::Arena<Opaque>>,
    /// For an evaluation that is given none.
    pub(super) budget: Budget<'static>,
}

impl Arena {
    pub fn new() -> Self {
        Self::default()
    }
}

impl<'a> Evaluation<'a> {
    /// Fails unless this many more bytes could be kept. For checking before they are made.
    pub(crate) fn ensure_room(&self, bytes: usize) -> Fallible<()> {
        Ok(self.budget.ensure_room(bytes)?)
    }

    /// Counts `bytes` against the budget.
    pub(crate) fn reserve(&self, bytes: usize) -> Fallible<()> {
        Ok(self.budget.hold(bytes)?)
    }

    /// `length` copies of `filler`, to be overwritten.
    pub(crate) fn slice<T: Copy>(&self, length: usize, filler: T) -> Fallible<&'a mut [T]> {
        self.reserve(length.saturating_mul(size_of::<T>()))?;
        Ok(self.arena.plain.alloc_slice_fill_copy(length, filler))
    }

    pub(crate) fn string(&self, text: &str) -> Outcome<'a> {
        self.reserve(text.len())?;
        Ok(Val::String(self.arena.plain.alloc_str(text)))
    }

    pub(crate) fn bytes(&self, bytes: &[u8]) -> Outcome<'a> {
        self.reserve(bytes.len())?;
        Ok(Val::Bytes(self.arena.plain.alloc_slice_copy(bytes)))
    }

    #[inline]
    pub(crate) fn some(&self, value: Val<'a>) -> Outcome<'a> {
        self.reserve(size_of::<Val<'_>>())?;
        Ok(Val::Optional(Some(self.arena.plain.alloc(value))))
    }

    pub(crate) fn optional(&self, value: Option<Val<'a>>) -> Outcome<'a> {
        value.map_or(Ok(Val::NONE), |value| self.some(value))
    }

    /// A list of `items`, which number at most `capacity`.
    pub(crate) fn list(
        &self,
        capacity: usize,
        items: impl Iterator<Item = Val<'a>>,
    ) -> Outcome<'a> {
        let places = self.slice(capacity, Val::Null)?;
        let length = places.iter_mut().zip(items).map(|(place, item)| *place = item).count();
        Ok(Val::List(List::Built(places.get(..length).unwrap_or_default())))
    }

    /// A list whose length is not known beforehand.
    pub(crate) fn collect(&self, items: impl Iterator<Item = Outcome<'a>>) -> Outcome<'a> {
        let mut collected = Vec::new();
        for item in items {
            self.charge(1)?;
            self.ensure_room(size_of_val(collected.as_slice()))?;
            collected.push(item?);
        }
        self.list(collected.len(), collected.into_iter())
    }

    /// Takes entries in any order. The last of several with one key wins.
    pub(crate) fn map(&self, mut entries: Vec<(Val<'a>, Val<'a>)>) -> Fallible<Map<'a>> {
        for (key, _) in &entries {
            if !matches!(key, Val::Bool(_) | Val::Int(_) | Val::Uint(_) | Val::String(_)) {
                return fail!("unsupported key type: {}", key.type_name());
            }
            self.charge(1 + key.weight())?;
        }
        entries.reverse();
        self.budget.sort_by(&mut entries, |a, b| Map::key_order(a.0, b.0))?;
        entries.dedup_by(|a, b| Map::key_order(a.0, b.0).is_eq());
        self.reserve(size_of_val(entries.as_slice()))?;
        Ok(Map::Built(self.arena.plain.alloc_slice_copy(&entries)))
    }

    pub(crate) fn object(&self, type_name: &'a str, fields: Map<'a>) -> Outcome<'a> {
        self.reserve(size_of::<Object<'_>>())?;
        Ok(Val::Object(self.arena.plain.alloc(Object { type_name, fields })))
    }

    /// An object with the fields of `base`, if that is an object, and then `fields`.
    pub(crate) fn extend(
        &self,
        type_name: &'a str,
        base: Val<'a>,
        fields: &[(&'a str, Val<'a>)],
    ) -> Outcome<'a> {
        let mut entries = Vec::new();
        if let Val::Object(base) = base {
            entries.extend(base.fields.iter());
        }
        entries.extend(fields.iter().map(|(name, value)| (Val::String(name), *value)));
        self.object(type_name, self.map(entries)?)
    }

    pub(crate) fn record_of(
        &self,
        type_name: &'a str,
        fields: &[(&'a str, Val<'a>)],
    ) -> Outcome<'a> {
        self.extend(type_name, Val::Null, fields)
    }

    pub(crate) fn opaque(&self, opaque: Opaque) -> Outcome<'a> {
        self.reserve(size_of::<Opaque>() + opaque.size())?;
        Ok(Val::Opaque(self.arena.opaque.get_or_init(typed_arena::Arena::new).alloc(opaque)))
    }

    /// Keeps JSON that the host gave, whose size is the host's to bound.
    pub(crate) fn keep(&self, value: Value) -> Outcome<'a> {
        self.reserve(size_of::<Value>())?;
        Ok(Val::from(&*self.arena.json.get_or_init(typed_arena::Arena::new).alloc(value)))
    }
}
