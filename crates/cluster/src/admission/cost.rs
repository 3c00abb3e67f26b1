//! Tells the requests that would hold up a serving thread from the ordinary ones.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustc_hash::FxBuildHasher;

use super::pool::Lane;

/// Nearly every review is smaller.
pub const LARGE_BODY_BYTES: usize = 64 << 10;
/// More than two objects of 3 MiB weigh, even if they hold nothing but empty maps.
pub const MAX_WEIGHT: usize = 256 << 20;
const SLOW: Duration = Duration::from_millis(50);
const ORDINARY: Duration = Duration::from_micros(100);
const MAX_DEBT: u32 = 10_000;

/// About the bytes that `json` takes once it is parsed, which may be thirty times its length.
pub fn weight(json: &[u8]) -> usize {
    json.len() + 48 * memchr::memchr3_iter(b',', b'[', b'{', json).count()
}

pub fn lane_of_namespace(namespace: &str) -> Lane {
    FxBuildHasher.hash_one(namespace)
}

/// The lanes in which an evaluation was slow of late. Each stays so for as many requests as could
/// have been answered in that time, so a few cheap ones in between do not clear it.
pub struct SlowLanes([AtomicU32; 256]);

impl SlowLanes {
    pub fn new() -> Self {
        Self([const { AtomicU32::new(0) }; 256])
    }

    pub fn contains(&self, lane: Lane) -> bool {
        self.debt(lane).is_some_and(|debt| debt.load(Ordering::Relaxed) > 0)
    }

    pub fn record(&self, lane: Lane, elapsed: Duration) {
        let updated = |debt: u32| match elapsed < SLOW {
            true => debt.checked_sub(1),
            false => Some((elapsed.div_duration_f32(ORDINARY) as u32).min(MAX_DEBT).max(debt)),
        };
        if let Some(debt) = self.debt(lane) {
            let _ = debt.fetch_update(Ordering::Relaxed, Ordering::Relaxed, updated);
        }
    }

    fn debt(&self, lane: Lane) -> Option<&AtomicU32> {
        self.0.get(usize::from(lane as u8))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_densest_update_that_an_api_server_takes_is_not_too_heavy() {
        let objects = "{},".repeat(2 << 20);
        assert!((MAX_WEIGHT / 2..MAX_WEIGHT).contains(&weight(objects.as_bytes())));
    }

    #[test]
    fn a_slow_lane_is_cleared_by_many_fast_requests() {
        let lanes = SlowLanes::new();
        lanes.record(1, SLOW / 2);
        lanes.record(2, SLOW * 2);
        assert_eq!([1, 2, 3].map(|lane| lanes.contains(lane)), [false, true, false]);
        (0..900).for_each(|_| lanes.record(2, ORDINARY));
        assert!(lanes.contains(2));
        (0..200).for_each(|_| lanes.record(2, ORDINARY));
        assert!(!lanes.contains(2));
    }
}
