//! The controllers' work queue.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kanon_runtime::backoff;
use kanon_telemetry::metrics::{self, Reconciled};
use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_DELAY: Duration = Duration::from_secs(366 * 24 * 3600);

/// Keys to reconcile. A key waits once however often it is added, is never worked on twice at a time,
/// and is retried with growing pauses until it succeeds.
pub struct Queue<K> {
    controller: &'static str,

    state: Mutex<State<K>>,
    wake: Notify,
}

/// One namespace's part of the queue.
struct Line<K> {
    ready: VecDeque<K>,
    active: usize,
}

struct State<K> {
    /// `None` if the keys are not told apart by namespace.
    namespace_of: Option<fn(&K) -> Str>,
    lines: FxHashMap<Str, Line<K>>,
    /// The namespaces that have ready keys, in the order of their turns.
    turns: VecDeque<Str>,
    /// The keys that are ready, and the active ones that were added again.
    wanted: FxHashSet<K>,
    active: FxHashSet<K>,
    timers: BTreeSet<(Instant, K)>,
    due: FxHashMap<K, Instant>,
    failures: FxHashMap<K, u32>,
}

impl<K: Clone + Ord + Hash> State<K> {
    fn new() -> Self {
        let (lines, turns, wanted, active, timers, due, failures) = Default::default();
        Self { namespace_of: None, lines, turns, wanted, active, timers, due, failures }
    }

    fn namespace(&self, key: &K) -> Str {
        self.namespace_of.map(|of| of(key)).unwrap_or_default()
    }

    fn add(&mut self, key: K) {
        if self.wanted.insert(key.clone()) && !self.active.contains(&key) {
            self.make_ready(key);
        }
    }

    fn make_ready(&mut self, key: K) {
        let namespace = self.namespace(&key);
        let line = self.lines.entry(namespace.clone());
        let line = line.or_insert_with(|| Line { ready: VecDeque::new(), active: 0 });
        if line.ready.is_empty() {
            self.turns.push_back(namespace);
        }
        line.ready.push_back(key);
    }

    fn add_at(&mut self, key: K, time: Instant) {
        if self.due.get(&key).is_none_or(|due| time < *due) {
            if let Some(later) = self.due.insert(key.clone(), time) {
                self.timers.remove(&(later, key.clone()));
            }
            self.timers.insert((time, key));
        }
    }

    /// The next key of the next namespace that has less than half of the `workers`.
    fn take(&mut self, now: Instant, workers: usize) -> Option<K> {
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            let (_, key) = self.timers.pop_first()?;
            self.due.remove(&key);
            self.add(key);
        }
        let share = if self.namespace_of.is_some() { (workers / 2).max(1) } else { usize::MAX };
        let has_room =
            |namespace: &Str| self.lines.get(namespace).is_some_and(|it| it.active < share);
        let namespace = self.turns.remove(self.turns.iter().position(has_room)?)?;
        let line = self.lines.get_mut(&namespace)?;
        let key = line.ready.pop_front()?;
        line.active += 1;
        if !line.ready.is_empty() {
            self.turns.push_back(namespace);
        }
        self.wanted.remove(&key);
        self.active.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: K, succeeded: bool, now: Instant) {
        self.active.remove(&key);
        let namespace = self.namespace(&key);
        if let Some(line) = self.lines.get_mut(&namespace) {
            line.active = line.active.saturating_sub(1);
            if line.active == 0 && line.ready.is_empty() {
                self.lines.remove(&namespace);
            }
        }
        if self.wanted.contains(&key) {
            self.make_ready(key.clone());
        }
        if succeeded {
            self.failures.remove(&key);
        } else {
            let failures = self.failures.entry(key.clone()).or_default();
            *failures = failures.saturating_add(1);
            let retry = now + backoff::pause(*failures, LONGEST_RETRY_PAUSE);
            self.add_at(key, retry);
        }
    }
}

impl<K: Clone + Ord + Hash + Debug> Queue<K> {
    /// `controller` names the queue in logs and metrics.
    pub fn new(controller: &'static str) -> Self {
        Self { controller, state: Mutex::new(State::new()), wake: Notify::new() }
    }

    /// Namespaces then take turns, and none gets more than half of the workers.
    #[must_use]
    pub fn by_namespace(self, namespace_of: fn(&K) -> Str) -> Self {
        self.state.lock().namespace_of = Some(namespace_of);
        self
    }

    pub fn add(&self, key: K) {
        self.state.lock().add(key);
        self.wake.notify_one();
    }

    /// Of several delays for one key, the shortest counts. A delay is cut to a year.
    pub fn add_after(&self, key: K, delay: Duration) {
        self.state.lock().add_at(key, Instant::now() + delay.min(LONGEST_DELAY));
        self.wake.notify_one();
    }

    /// How many keys wait, for a worker or for their time.
    pub fn backlog(&self) -> usize {
        let state = self.state.lock();
        state.wanted.len() + state.due.len()
    }

    /// How many times in a row `key` has failed.
    pub fn failures(&self, key: &K) -> u32 {
        self.state.lock().failures.get(key).copied().unwrap_or_default()
    }

    /// Reconciles up to `workers` keys at a time, for ever, within the calling task. Dropping the
    /// future cancels the work in progress, so make a new queue for each term of leadership.
    pub async fn run<F, E>(&self, workers: usize, reconcile: impl Fn(K) -> F)
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        let mut running = FuturesUnordered::new();
        loop {
            while running.len() < workers.max(1) {
                let Some(key) = self.state.lock().take(Instant::now(), workers) else { break };
                let work = reconcile(key.clone());
                running.push(async move { (key, work.await.map_err(|error| error.to_string())) });
            }
            let has_room = running.len() < workers.max(1);
            let timer =
                self.state.lock().timers.first().map(|(time, _)| *time).filter(|_| has_room);
            tokio::select! {
                Some((key, result)) = running.next() => self.finish(key, result),
                () = self.wake.notified() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => {}
            }
        }
    }

    fn finish(&self, key: K, result: Result<(), String>) {
        if let Err(error) = &result {
            tracing::warn!(
                controller = self.controller,
                ?key,
                error,
                "cannot reconcile; will retry"
            );
        }
        let outcome = if result.is_ok() { Reconciled::Done } else { Reconciled::Requeued };
        metrics::reconciled(self.controller, outcome);
        self.state.lock().finish(key, result.is_ok(), Instant::now());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_waits_once_and_never_runs_twice_at_a_time() {
        let (mut state, now) = (State::new(), Instant::now());
        ["a", "b", "a"].into_iter().for_each(|key| state.add(key));
        assert_eq!(state.take(now, 4), Some("a"));
        state.add("a");
        assert_eq!([state.take(now, 4), state.take(now, 4)], [Some("b"), None]);
        state.finish("a", true, now);
        assert_eq!([state.take(now, 4), state.take(now, 4)], [Some("a"), None]);
    }

    #[test]
    fn a_failure_is_retried_after_a_pause() {
        let (mut state, now) = (State::new(), Instant::now());
        state.add("a");
        state.take(now, 4);
        state.finish("a", false, now);
        assert_eq!(
            [state.take(now, 4), state.take(now + Duration::from_secs(1), 4)],
            [None, Some("a")]
        );
        state.finish("a", true, now);
        assert!(state.failures.is_empty());
    }

    #[test]
    fn the_shortest_delay_counts() {
        let (mut state, now) = (State::new(), Instant::now());
        let after = |seconds| now + Duration::from_secs(seconds);
        [5, 2, 9].into_iter().for_each(|seconds| state.add_at("a", after(seconds)));
        assert_eq!([state.take(after(1), 4), state.take(after(2), 4)], [None, Some("a")]);
        state.finish("a", true, now);
        assert_eq!(state.take(after(10), 4), None);
    }

    #[test]
    fn namespaces_take_turns_and_one_gets_half_of_the_workers() {
        let (mut state, now) = (State::<(&str, u8)>::new(), Instant::now());
        state.namespace_of = Some(|key| key.0.into());
        [("a", 1), ("a", 2), ("a", 3), ("b", 1)].into_iter().for_each(|key| state.add(key));
        let taken = [(); 4].map(|()| state.take(now, 4));
        assert_eq!(taken, [Some(("a", 1)), Some(("b", 1)), Some(("a", 2)), None]);
        state.finish(("a", 1), true, now);
        assert_eq!(state.take(now, 4), Some(("a", 3)));
    }
}
