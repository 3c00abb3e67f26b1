//! Holds once what many policies have in common, such as each team's copy of a rule.
//!
//! The tables here keep nothing alive, and finding an equal thing changes no result.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::ops::Deref;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use rustc_hash::FxBuildHasher;

use crate::{Map, Value};

/// Whoever writes a policy does not know these keys, and so cannot make a table slow.
static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
static LISTS: Table<Vec<Value>> = Table::new();
static MAPS: Table<Map> = Table::new();

const FIRST_SWEEP: usize = 256;

struct Entries<T> {
    by_hash: HashMap<u64, Weak<T>, FxBuildHasher>,
    /// The number of entries at which the dead ones are dropped.
    next_sweep: usize,
}

struct Table<T>(Mutex<Entries<T>>);

impl<T> Table<T> {
    const fn new() -> Self {
        let by_hash = HashMap::with_hasher(FxBuildHasher);
        Self(Mutex::new(Entries { by_hash, next_sweep: FIRST_SWEEP }))
    }

    fn find(&self, hash: u64) -> Option<Arc<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).by_hash.get(&hash)?.upgrade()
    }

    fn insert(&self, hash: u64, item: Arc<T>) -> Arc<T> {
        let entries = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.by_hash.len() >= entries.next_sweep {
            entries.by_hash.retain(|_, it| it.strong_count() > 0);
            entries.next_sweep = FIRST_SWEEP.max(entries.by_hash.len() / 2 * 3);
            entries.by_hash.shrink_to(entries.next_sweep);
        }
        entries.by_hash.insert(hash, Arc::downgrade(&item));
        item
    }
}

/// Stricter than `==`, to which `1` is `1.0`. Lists and maps must be the very same.
fn is_identical(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::List(left), Value::List(right)) => Arc::ptr_eq(left, right),
        (Value::Map(left), Value::Map(right)) => Arc::ptr_eq(left, right),
        (Value::Float(left), Value::Float(right)) => left.to_bits() == right.to_bits(),
        (Value::Float(_), _) | (_, Value::Float(_)) => false,
        _ => left == right,
    }
}

/// Agrees with [`is_identical`].
fn hash_identity(value: &Value, hasher: &mut impl Hasher) {
    match value {
        Value::List(items) => Arc::as_ptr(items).hash(hasher),
        Value::Map(map) => Arc::as_ptr(map).hash(hasher),
        Value::Float(number) => number.to_bits().hash(hasher),
        scalar => scalar.hash(hasher),
    }
}

impl Value {
    /// The same value, whose lists and maps are those of every other shared value with equal ones.
    /// It costs about as much as parsing, so it is for what is held for long.
    #[must_use]
    pub fn shared(&self) -> Self {
        let mut hasher = KEYS.build_hasher();
        match self {
            Self::List(original) => {
                let items = Vec::from_iter(original.iter().map(Self::shared));
                items.iter().for_each(|item| hash_identity(item, &mut hasher));
                let is_same = |other: &Arc<Vec<Value>>| {
                    other.len() == items.len()
                        && other.iter().zip(&items).all(|(a, b)| is_identical(a, b))
                };
                let (hash, known) = (hasher.finish(), LISTS.find(hasher.finish()).filter(is_same));
                Self::List(known.unwrap_or_else(|| LISTS.insert(hash, items.into())))
            }
            Self::Map(original) => {
                let entries =
                    Vec::from_iter(original.iter().map(|(key, it)| (key.clone(), it.shared())));
                for (key, value) in &entries {
                    key.hash(&mut hasher);
                    hash_identity(value, &mut hasher);
                }
                let is_same = |other: &Arc<Map>| {
                    let mut pairs = other.iter().zip(&entries);
                    other.len() == entries.len()
                        && pairs.all(|(a, b)| a.0 == b.0 && is_identical(&a.1, &b.1))
                };
                let (hash, known) = (hasher.finish(), MAPS.find(hasher.finish()).filter(is_same));
                Self::Map(
                    known.unwrap_or_else(|| MAPS.insert(hash, Map::from_entries(entries).into())),
                )
            }
            scalar => scalar.clone(),
        }
    }
}

struct Made<T> {
    source: Value,
    item: T,
}

/// Something that was made from a value, and is the same for all who made it from an equal one.
pub struct Shared<T>(Arc<Made<T>>);

impl<T> Shared<T> {
    /// What it was made from.
    pub fn source(&self) -> &Value {
        &self.0.source
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.item
    }
}

impl<T: std::fmt::Debug> std::fmt::Debug for Shared<T> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.item.fmt(formatter)
    }
}

/// The [`Shared`] things of one type that are in use.
pub struct Commons<T>(Table<Made<T>>);

impl<T> Default for Commons<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Commons<T> {
    pub const fn new() -> Self {
        Self(Table::new())
    }

    pub fn get_or_make(&self, source: &Value, make: impl FnOnce() -> T) -> Shared<T> {
        let Ok(shared) = self.get_or_try(source, || Ok::<_, Infallible>(make()));
        shared
    }

    /// `source` must hold everything that a success of `make` depends on.
    pub fn get_or_try<E>(
        &self,
        source: &Value,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Shared<T>, E> {
        let (source, mut hasher) = (source.shared(), KEYS.build_hasher());
        hash_identity(&source, &mut hasher);
        let known = self.0.find(hasher.finish()).filter(|it| is_identical(&it.source, &source));
        Ok(Shared(match known {
            Some(known) => known,
            None => self.0.insert(hasher.finish(), Made { source, item: make()? }.into()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{json, value};

    #[test]
    fn equal_parts_become_one_and_a_change_reaches_no_other_holder() {
        let team = |name| value!({"name": name, "rule": {"of this test": [{"a": 1}]}}).shared();
        let (mut first, second) = (team("a"), team("b"));
        assert!(is_identical(first.at(&["rule"]), second.at(&["rule"])));
        first.set_at(&["rule", "b"], 2);
        assert_eq!(second, value!({"name": "b", "rule": {"of this test": [{"a": 1}]}}));
        drop(second);
        let mut alone = team("c");
        alone.set_at(&["rule", "b"], 2);
        assert_eq!(team("c"), value!({"name": "c", "rule": {"of this test": [{"a": 1}]}}));
    }

    #[test]
    fn numbers_keep_their_type_and_sign() {
        let texts = ["[[1]]", "[[1.0]]", "[[0.0]]", "[[-0.0]]", "[[0]]"];
        let held = texts.map(|it| json::parse(it.as_bytes()).unwrap().shared());
        for (at, value) in held.iter().enumerate() {
            assert_eq!(held.iter().position(|it| is_identical(it, value)), Some(at));
        }
    }

    #[test]
    fn a_thing_is_made_once_while_it_is_in_use_and_not_kept_afterwards() {
        let commons = Commons::new();
        let first = commons.get_or_make(&value!({"a": [1]}), || "first");
        assert_eq!(*commons.get_or_make(&value!({"a": [1]}), || "second"), "first");
        assert_eq!(*commons.get_or_make(&value!({"a": [2]}), || "other"), "other");
        drop(first);
        assert_eq!(*commons.get_or_make(&value!({"a": [1]}), || "third"), "third");
        (0..10 * FIRST_SWEEP).for_each(|it| drop(commons.get_or_make(&it.into(), || "")));
        assert!(commons.0.0.lock().unwrap().by_hash.len() <= FIRST_SWEEP);
    }
}
