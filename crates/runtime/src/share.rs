//! Something scarce, such as threads or bytes, of which no namespace may take all.

use std::hash::Hash;
use std::sync::{Arc, Weak};

use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Gives its amount back when it is dropped.
#[derive(Debug)]
pub struct Permit {
    _own: OwnedSemaphorePermit,
    _common: OwnedSemaphorePermit,
}

/// A holder, usually a namespace, has at most its share of the total, or one amount that is larger.
/// It waits for its own share first, so a long line of its requests is not in the others' way.
pub struct Shares<K = Str> {
    common: Arc<Semaphore>,
    share: usize,
    /// The most that one amount counts for: even the largest leaves some to the others.
    largest: usize,
    holders: Mutex<FxHashMap<K, Weak<Semaphore>>>,
}

impl<K: Eq + Hash> Shares<K> {
    pub fn new(total: usize, share: usize) -> Self {
        let total = total.clamp(1, u32::MAX as usize);
        Self {
            common: Semaphore::new(total).into(),
            share: share.clamp(1, total),
            largest: total - total / 8,
            holders: Mutex::default(),
        }
    }

    /// The largest amount that is counted in full.
    pub fn largest(&self) -> usize {
        self.largest
    }

    /// Waits for room. A holder that waits while it has a permit may wait for itself.
    pub async fn take(&self, holder: impl Into<K>, amount: usize) -> Permit {
        let [own, common] = self.counted(amount);
        let own = acquire(self.of(holder.into()), own).await;
        Permit { _own: own, _common: acquire(self.common.clone(), common).await }
    }

    pub fn try_take(&self, holder: impl Into<K>, amount: usize) -> Option<Permit> {
        let [own, common] = self.counted(amount);
        let own = self.of(holder.into()).try_acquire_many_owned(own).ok()?;
        Some(Permit {
            _own: own,
            _common: self.common.clone().try_acquire_many_owned(common).ok()?,
        })
    }

    /// Like [`Self::try_take`], but never more than a share.
    pub fn try_take_whole(&self, holder: impl Into<K>, amount: usize) -> Option<Permit> {
        (amount <= self.share).then(|| self.try_take(holder, amount))?
    }

    fn counted(&self, amount: usize) -> [u32; 2] {
        [self.share, self.largest].map(|most| amount.min(most) as u32)
    }

    fn of(&self, holder: K) -> Arc<Semaphore> {
        let mut holders = self.holders.lock();
        if let Some(share) = holders.get(&holder).and_then(Weak::upgrade) {
            return share;
        }
        if holders.len() == holders.capacity() {
            holders.retain(|_, share| share.strong_count() > 0);
        }
        let share = Arc::new(Semaphore::new(self.share));
        holders.insert(holder, Arc::downgrade(&share));
        share
    }
}

async fn acquire(semaphore: Arc<Semaphore>, amount: u32) -> OwnedSemaphorePermit {
    match semaphore.acquire_many_owned(amount).await {
        Ok(permit) => permit,
        // Nothing closes these semaphores.
        Err(_) => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_namespace_that_waits_for_its_share_is_not_in_the_way() {
        let shares: Shares = Shares::new(8, 4);
        let held = shares.try_take("a", 3).unwrap();
        let mut waiting = Box::pin(shares.take("a", 2));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(shares.take("b", 4).now_or_never().is_some());
        drop(held);
        assert!(waiting.now_or_never().is_some());
    }

    #[test]
    fn the_largest_amount_is_alone_in_its_namespace_and_leaves_room() {
        let shares: Shares = Shares::new(80, 20);
        let _held = shares.try_take("a", 1000).unwrap();
        assert!(shares.try_take("a", 1).is_none());
        assert!(shares.try_take("b", 11).is_none());
        assert!(shares.try_take("b", 10).is_some());
    }

    #[test]
    fn holders_that_have_left_are_forgotten() {
        let shares = Shares::<u32>::new(8, 4);
        (0..10_000u32).for_each(|holder| drop(shares.try_take(holder, 1)));
        assert!(shares.holders.lock().len() < 16);
    }
}
