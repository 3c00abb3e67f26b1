//! A bounded cache in which callers that want one key at the same time share one load.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::deadline;

const MAX_BYTES: usize = 32 << 20;
/// How long a caller waits for a new token while the old one is still good.
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(3);
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);

/// How long a loaded value may be reused, and what keeping it costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keep {
    pub lifetime: Duration,
    pub bytes: usize,
}

impl Keep {
    pub const NOT: Self = Self::small(Duration::ZERO);

    pub const fn small(lifetime: Duration) -> Self {
        Self { lifetime, bytes: 0 }
    }
}

struct CachedValue<V> {
    value: V,
    keep: Keep,
    loaded: Instant,
    /// The age at which a token is next renewed.
    renewal: Duration,
    used: u64,
}

impl<V> CachedValue<V> {
    fn is_fresh(&self) -> bool {
        self.loaded.elapsed() < self.keep.lifetime
    }
}

struct CacheState<K, V> {
    entries: HashMap<K, CachedValue<V>>,
    loading: HashMap<K, Weak<OnceCell<V>>>,
    uses: u64,
}

pub struct Cache<K, V> {
    state: Mutex<CacheState<K, V>>,
    capacity: usize,
}

impl<K: Clone + Eq + Hash, V: Clone> Cache<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            state: Mutex::new(CacheState {
                entries: HashMap::new(),
                loading: HashMap::new(),
                uses: 0,
            }),
            capacity,
        }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.state.lock().get(key)
    }

    pub fn insert(&self, key: &K, value: &V, keep: Keep) {
        self.state.lock().finish(key, value, keep, self.capacity);
    }

    /// Drops the value if `is_suspect` of it and the time at which it was loaded, and says so.
    pub fn forget_if(&self, key: &K, is_suspect: impl FnOnce(&V, Instant) -> bool) -> bool {
        let entries = &mut self.state.lock().entries;
        entries.get(key).is_some_and(|it| is_suspect(&it.value, it.loaded))
            && entries.remove(key).is_some()
    }

    /// The kept value, or else a loaded one. Only successes are kept, for `lifetime`.
    pub async fn get_or_load<T, E>(
        &self,
        key: &K,
        lifetime: Duration,
        load: impl Future<Output = V>,
    ) -> V
    where
        V: std::borrow::Borrow<Result<T, E>>,
    {
        let load = async {
            let value = load.await;
            let keep = if value.borrow().is_ok() { Keep::small(lifetime) } else { Keep::NOT };
            (value, keep)
        };
        self.get_usable_or_load(key, |_| true, load).await
    }

    /// If the caller that is loading gives up, one of those that wait for it takes over.
    pub async fn get_usable_or_load(
        &self,
        key: &K,
        usable: impl FnOnce(&V) -> bool,
        load: impl Future<Output = (V, Keep)>,
    ) -> V {
        let cell = {
            let mut state = self.state.lock();
            if let Some(value) = state.get(key).filter(usable) {
                return value;
            }
            state.join(key)
        };
        let load = async {
            let (value, keep) = load.await;
            self.insert(key, &value, keep);
            value
        };
        cell.get_or_init(|| load).await.clone()
    }
}

impl<K: Clone + Eq + Hash, T: Clone, E: Clone> Cache<K, Result<T, E>> {
    /// A token, which `load` gives with its lifetime. Towards the end of that, one caller at a time
    /// tries to renew it, and all go on with the old one until that succeeds.
    pub async fn get_or_renew(
        &self,
        key: &K,
        load: impl Future<Output = Result<(T, Duration), E>>,
    ) -> Result<T, E> {
        let load = async {
            match load.await {
                // A token must not run out on its way to the server.
                Ok((token, lifetime)) => (Ok(token), Keep::small(lifetime - lifetime / 20)),
                Err(error) => (Err(error), Keep::NOT),
            }
        };
        let due = self.state.lock().claim_renewal(key);
        let Some(old @ Ok(_)) = due else {
            return self.get_usable_or_load(key, |_| true, load).await;
        };
        let Some((new @ Ok(_), keep)) = deadline::briefly(RENEWAL_TIMEOUT, load).await else {
            return old;
        };
        self.insert(key, &new, keep);
        new
    }
}

impl<K: Clone + Eq + Hash, V: Clone> CacheState<K, V> {
    fn claim_renewal(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.get_mut(key).filter(|entry| entry.is_fresh())?;
        let age = Some(entry.loaded.elapsed()).filter(|age| *age >= entry.renewal)?;
        entry.renewal = age + RENEWAL_PAUSE;
        Some(entry.value.clone())
    }

    fn get(&mut self, key: &K) -> Option<V> {
        let entry = self.entries.get_mut(key).filter(|entry| entry.is_fresh())?;
        self.uses += 1;
        entry.used = self.uses;
        Some(entry.value.clone())
    }

    fn join(&mut self, key: &K) -> Arc<OnceCell<V>> {
        self.loading.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let cell = Arc::default();
            self.loading.retain(|_, cell| cell.strong_count() > 0);
            self.loading.insert(key.clone(), Arc::downgrade(&cell));
            cell
        })
    }

    fn finish(&mut self, key: &K, value: &V, keep: Keep, capacity: usize) {
        self.loading.remove(key);
        self.entries.retain(|other, entry| entry.is_fresh() && other != key);
        if keep.lifetime.is_zero() || keep.bytes > MAX_BYTES {
            return;
        }
        self.uses += 1;
        let (loaded, renewal) = (Instant::now(), keep.lifetime - keep.lifetime / 5);
        let entry = CachedValue { value: value.clone(), keep, loaded, renewal, used: self.uses };
        self.entries.insert(key.clone(), entry);
        while self.entries.len() > capacity
            || self.entries.values().map(|entry| entry.keep.bytes).sum::<usize>() > MAX_BYTES
        {
            let oldest = self.entries.values().map(|entry| entry.used).min();
            self.entries.retain(|_, entry| Some(entry.used) != oldest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;
    use futures_util::future::{join_all, pending};

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    async fn put(cache: &Cache<u8, u8>, key: u8, bytes: usize) {
        cache
            .get_usable_or_load(&key, |_| true, async { (key, Keep { lifetime: HOUR, bytes }) })
            .await;
    }

    #[tokio::test]
    async fn callers_share_a_load_and_an_error_is_not_kept() {
        let (cache, loads) = (Cache::<u8, Result<(), ()>>::new(8), Cell::new(0));
        let ask = || {
            cache.get_or_load(&1, HOUR, async {
                tokio::task::yield_now().await;
                loads.set(loads.get() + 1);
                Err(())
            })
        };
        join_all((0..20).map(|_| ask())).await;
        assert_eq!(loads.get(), 1);
        assert_eq!(ask().await, Err(()));
        assert_eq!(loads.get(), 2);
    }

    #[tokio::test]
    async fn a_waiter_takes_over_from_a_loader_that_gives_up() {
        let cache = Cache::<u8, Result<u8, ()>>::new(8);
        let mut first = Box::pin(cache.get_or_load(&1, HOUR, pending()));
        let mut second = Box::pin(cache.get_or_load(&1, HOUR, async { Ok(2) }));
        assert_eq!((first.as_mut().now_or_never(), second.as_mut().now_or_never()), (None, None));
        drop(first);
        assert_eq!(second.await, Ok(2));
    }

    #[tokio::test]
    async fn the_least_recently_used_entry_makes_room() {
        let cache = Cache::new(2);
        for key in [1, 2, 1, 3] {
            put(&cache, key, 0).await;
        }
        assert_eq!([1, 2, 3].map(|key| cache.get(&key)), [Some(1), None, Some(3)]);
    }

    #[tokio::test]
    async fn bytes_are_bounded() {
        let cache = Cache::new(8);
        for (key, bytes) in [(1, MAX_BYTES / 2), (2, MAX_BYTES / 2), (3, 1), (4, MAX_BYTES + 1)] {
            put(&cache, key, bytes).await;
        }
        assert_eq!([1, 2, 3, 4].map(|key| cache.get(&key)), [None, Some(2), Some(3), None]);
    }
}
