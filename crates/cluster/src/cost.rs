//! Tells the evaluations that would hold up an async thread from the ordinary ones.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rustc_hash::FxBuildHasher;
use rustix::time::{ClockId, clock_gettime};

/// Nearly every review, and every object, is smaller.
pub const LARGE_BODY_BYTES: usize = 64 << 10;
const SLOW: Duration = Duration::from_millis(3);
const ORDINARY: Duration = Duration::from_micros(100);
const MAX_DEBT: u32 = 10_000;

/// The namespaces in which an evaluation was slow of late. Each stays so for as many requests as
/// could have been answered in that time, so a few cheap ones in between do not clear it. One that
/// shares a hash with a slow one loses only the time of a change of thread.
pub struct SlowNamespaces([AtomicU32; 256]);

impl SlowNamespaces {
    pub(crate) fn new() -> Self {
        Self([const { AtomicU32::new(0) }; 256])
    }

    pub(crate) fn contains(&self, namespace: &str) -> bool {
        self.debt(namespace).is_some_and(|debt| debt.load(Ordering::Relaxed) > 0)
    }

    /// Runs `work`, and notes whether it was slow. On a busy node any work may have to wait for a
    /// processor, which does not count.
    pub fn timed<T>(&self, namespace: &str, work: impl FnOnce() -> T) -> T {
        let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (began, before) = (Instant::now(), used());
        let done = work();
        let elapsed = began.elapsed();
        // The thread's clock takes a system call to read.
        self.record(
            namespace,
            if elapsed < SLOW { elapsed } else { used().saturating_sub(before) },
        );
        done
    }

    fn record(&self, namespace: &str, elapsed: Duration) {
        let updated = |debt: u32| match elapsed < SLOW {
            true => debt.checked_sub(1),
            false => Some((elapsed.div_duration_f32(ORDINARY) as u32).min(MAX_DEBT).max(debt)),
        };
        if let Some(debt) = self.debt(namespace) {
            let _ = debt.fetch_update(Ordering::Relaxed, Ordering::Relaxed, updated);
        }
    }

    fn debt(&self, namespace: &str) -> Option<&AtomicU32> {
        self.0.get(usize::from(FxBuildHasher.hash_one(namespace) as u8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_time_on_a_processor_makes_a_namespace_slow() {
        let slow = SlowNamespaces::new();
        slow.timed("waits", || std::thread::sleep(2 * SLOW));
        let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        slow.timed("works", || {
            let end = used() + SLOW;
            while used() < end {}
        });
        assert_eq!(["waits", "works"].map(|it| slow.contains(it)), [false, true]);
    }

    #[test]
    fn a_slow_namespace_is_cleared_by_many_fast_requests() {
        let slow = SlowNamespaces::new();
        slow.record("a", SLOW / 2);
        slow.record("b", Duration::from_millis(100));
        assert_eq!(["a", "b", "c"].map(|namespace| slow.contains(namespace)), [false, true, false]);
        (0..900).for_each(|_| slow.record("b", ORDINARY));
        assert!(slow.contains("b"));
        (0..200).for_each(|_| slow.record("b", ORDINARY));
        assert!(!slow.contains("b"));
    }
}
