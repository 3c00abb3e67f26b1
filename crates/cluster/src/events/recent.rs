//! Remembers what was sent lately.

use std::time::Duration;

use rustc_hash::FxHashSet;
use tokio::time::Instant;

/// An event is held back for between one and two of these after its twin.
const PERIOD: Duration = Duration::from_secs(300);
const MAX_PER_PERIOD: usize = 4096;

#[derive(Default)]
pub struct Recent {
    current: FxHashSet<u64>,
    previous: FxHashSet<u64>,
    started: Option<Instant>,
}

impl Recent {
    pub fn contains(&self, identity: u64) -> bool {
        self.current.contains(&identity) || self.previous.contains(&identity)
    }

    /// Whether what has this `identity` is new. If it is, it is remembered.
    pub fn admit(&mut self, identity: u64, now: Instant) -> bool {
        let age = now.duration_since(*self.started.get_or_insert(now));
        if age >= PERIOD || self.current.len() >= MAX_PER_PERIOD {
            let ended = std::mem::take(&mut self.current);
            self.previous = if age < PERIOD * 2 { ended } else { FxHashSet::default() };
            self.started = Some(now);
        }
        !self.previous.contains(&identity) && self.current.insert(identity)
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
        assert!(recent.current.len() + recent.previous.len() <= 2 * MAX_PER_PERIOD);
    }
}
