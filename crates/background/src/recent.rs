use std::hash::{BuildHasher, Hash, RandomState};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

const GENERATION: usize = 8192;

/// Remembers at least the last few thousand entries. When the newer map is full, the older is forgotten.
#[derive(Default)]
pub struct Recent<V> {
    maps: Mutex<[FxHashMap<u64, V>; 2]>,
    hasher: RandomState,
}

impl<V: Clone> Recent<V> {
    pub fn insert(&self, key: impl Hash, value: V) {
        let [newer, older] = &mut *self.maps.lock();
        if newer.len() >= GENERATION {
            *older = std::mem::take(newer);
        }
        newer.insert(self.hasher.hash_one(key), value);
    }

    pub fn get(&self, key: impl Hash) -> Option<V> {
        let key = self.hasher.hash_one(key);
        self.maps.lock().iter().find_map(|map| map.get(&key).cloned())
    }
}
