//! A bounded memory of what was done lately.

use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tokio::time::Instant;

/// [`Recent::admit`] holds back a repeat for between one and two of these.
const PERIOD: Duration = Duration::from_secs(300);
const GENERATION: usize = 8192;

/// Holds two generations of entries. When the newer is full, the older is forgotten.
#[derive(Default)]
pub struct Recent<V = ()> {
    newer: FxHashMap<u64, V>,
    older: FxHashMap<u64, V>,
    hasher: RandomState,
    started: Option<Instant>,
}

impl<V> Recent<V> {
    pub fn get(&self, key: impl Hash) -> Option<&V> {
        let key = self.hasher.hash_one(key);
        self.newer.get(&key).or_else(|| self.older.get(&key))
    }

    pub fn insert(&mut self, key: impl Hash, value: V) {
        if self.newer.len() >= GENERATION {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(self.hasher.hash_one(key), value);
    }
}

impl Recent {
    pub fn contains(&self, key: impl Hash) -> bool {
        self.get(key).is_some()
    }

    /// Whether `key` is new. If it is, it is remembered for a while.
    pub fn admit(&mut self, key: impl Hash, now: Instant) -> bool {
        let age = now.duration_since(*self.started.get_or_insert(now));
        if age >= PERIOD {
            let ended = std::mem::take(&mut self.newer);
            self.older = if age < PERIOD * 2 { ended } else { FxHashMap::default() };
            self.started = Some(now);
        }
        let is_new = !self.contains(&key);
        if is_new {
            self.insert(key, ());
        }
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_held_back_for_a_while() {
        let (mut recent, start) = (Recent::default(), Instant::now());
        let admitted =
            [0, 1, 301, 602].map(|seconds| recent.admit(7, start + Duration::from_secs(seconds)));
        assert_eq!(admitted, [true, false, false, true]);
    }

    #[test]
    fn memory_is_bounded() {
        let (mut recent, now) = (Recent::default(), Instant::now());
        assert!((0..100_000).all(|identity| recent.admit(identity, now)));
        assert!(recent.newer.len() + recent.older.len() <= 2 * GENERATION);
    }
}
