use std::cmp::Ordering;
use std::fmt;

use crate::{Str, Value};

/// Up to this many entries, comparing lengths in a row beats a binary search.
const LINEAR_SEARCH_LIMIT: usize = 16;

/// A JSON object, sorted by key: the order in which Kubernetes and Kyverno print one.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Map(Vec<(Str, Value)>);

/// That of `str`. The first byte mostly decides, which spares a call of `memcmp`.
#[inline]
fn order(left: &str, right: &str) -> Ordering {
    let rest = || if is_same_name(left, right) { Ordering::Equal } else { left.cmp(right) };
    left.as_bytes().first().cmp(&right.as_bytes().first()).then_with(rest)
}

/// Whether two names are equal. They are short, and calling `memcmp` would take longer than comparing.
#[inline]
pub fn is_same_name(left: &str, right: &str) -> bool {
    fn ends<const N: usize>(text: &[u8]) -> [Option<[u8; N]>; 2] {
        [text.first_chunk().copied(), text.last_chunk().copied()]
    }
    let (left, right) = (left.as_bytes(), right.as_bytes());
    match left.len() {
        length if length != right.len() => false,
        0..4 => left.iter().zip(right).all(|(left, right)| left == right),
        4..8 => ends::<4>(left) == ends(right),
        8..16 => ends::<8>(left) == ends(right),
        16..32 => ends::<16>(left) == ends(right),
        _ => left == right,
    }
}

impl Map {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// Takes entries in any order. The last of several with one key wins.
    pub fn from_entries(mut entries: Vec<(Str, Value)>) -> Self {
        if !entries.is_sorted_by(|a, b| order(&a.0, &b.0).is_lt()) {
            entries.sort_by(|a, b| order(&a.0, &b.0));
            entries.dedup_by(|later, kept| {
                let same = later.0 == kept.0;
                if same {
                    std::mem::swap(later, kept);
                }
                same
            });
        }
        Self(entries)
    }

    /// Leaves out the fields that are not set.
    pub fn of_fields<const N: usize>(fields: [(&'static str, Option<Value>); N]) -> Self {
        let mut entries = Vec::with_capacity(N);
        let set = fields.into_iter().filter_map(|(key, it)| Some((Str::new_static(key), it?)));
        entries.extend(set);
        Self::from_entries(entries)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn search(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| order(other, key))
    }

    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        let entry = if self.0.len() <= LINEAR_SEARCH_LIMIT {
            self.0.iter().find(|(other, _)| is_same_name(other, key))
        } else {
            self.0.get(self.search(key).ok()?)
        };
        entry.map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        let index = self.search(key).ok()?;
        self.0.get_mut(index).map(|(_, value)| value)
    }

    pub(crate) fn get_or_insert_null(&mut self, key: &str) -> Option<&mut Value> {
        let index = self.search(key).unwrap_or_else(|index| {
            self.0.insert(index, (key.into(), Value::Null));
            index
        });
        self.0.get_mut(index).map(|(_, value)| value)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Returns the value that it replaced.
    pub fn insert(&mut self, key: impl Into<Str>, value: impl Into<Value>) -> Option<Value> {
        let key = key.into();
        match self.search(&key) {
            Ok(index) => self.0.get_mut(index).map(|(_, old)| std::mem::replace(old, value.into())),
            Err(index) => {
                self.0.insert(index, (key, value.into()));
                None
            }
        }
    }

    pub fn remove(&mut self, key: &str) -> Option<Value> {
        self.search(key).ok().map(|index| self.0.remove(index).1)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Str, &mut Value) -> bool) {
        self.0.retain_mut(|(key, value)| keep(key, value));
    }

    pub fn entries(&self) -> &[(Str, Value)] {
        &self.0
    }

    pub fn iter(&self) -> std::slice::Iter<'_, (Str, Value)> {
        self.0.iter()
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &Str> + ExactSizeIterator + Clone {
        self.0.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Value> + ExactSizeIterator + Clone {
        self.0.iter().map(|(_, value)| value)
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        self.0.iter_mut().map(|(_, value)| value)
    }
}

impl<K: Into<Str>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self::from_entries(
            entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
        )
    }
}

impl IntoIterator for Map {
    type Item = (Str, Value);
    type IntoIter = std::vec::IntoIter<(Str, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Map {
    type Item = &'a (Str, Value);
    type IntoIter = std::slice::Iter<'a, (Str, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.0.iter().map(|(key, value)| (key, value))).finish()
    }
}

#[cfg(test)]
#[test]
fn names_differ_in_any_one_byte() {
    for length in 0..40 {
        let name = "a".repeat(length);
        assert!(is_same_name(&name, &name.clone()) && !is_same_name(&name, &format!("{name}a")));
        for position in 0..length {
            let other = format!("{}b{}", "a".repeat(position), "a".repeat(length - position - 1));
            assert!(!is_same_name(&name, &other), "{other}");
        }
    }
}
