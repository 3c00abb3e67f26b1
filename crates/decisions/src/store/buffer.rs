//! The records that wait for one destination, and the count of those for which there was no room.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_runtime::share::{Permit, Shares};
use kanon_telemetry::metrics;
use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::Replica;
use crate::recorder::FLUSH_INTERVAL;
use crate::{Gap, GapCause, KeptPolicies, KeptRequest, Record};

/// A store gets fewer, larger writes.
const BATCH_DELAY: Duration = Duration::from_millis(100);
const BATCH_ENTRIES: usize = 256;
/// The kubelet keeps little of a log, so one namespace's lines must not push the others' out at once.
const LOG_LINES_A_MINUTE: u32 = 1000;

pub struct WaitingRequest {
    pub json: String,
    pub policies: Vec<Arc<KeptPolicies>>,
    _room: Permit,
}

pub struct Entry {
    pub record: Arc<Record>,
    pub request: Option<WaitingRequest>,
    /// How many requests it stands for that no earlier entry did.
    pub added: u64,
    _room: Permit,
}

#[derive(Default)]
pub struct Batch {
    pub entries: Vec<Entry>,
    pub gaps: Vec<Gap>,
    /// Set every few seconds. What was decided before this time is in this batch or an earlier one,
    /// or counted in their gaps.
    pub complete_until: Option<Timestamp>,
    /// Whether the process stops, and nothing more will come.
    pub is_last: bool,
}

struct State {
    entries: VecDeque<Entry>,
    gaps: BTreeMap<(Str, GapCause), Gap>,
    /// The lines of each namespace since a time, if those are limited.
    lines: Option<(Instant, FxHashMap<Str, u32>)>,
    next_report: Instant,
    is_closed: bool,
}

pub struct Buffer {
    pub replica: Replica,
    state: Mutex<State>,
    records: Shares,
    requests: Shares,
    /// How many entries are worth waking the writer for at once.
    worth_writing: usize,
    filled: Notify,
}

impl Buffer {
    /// Whole requests have bytes of their own, so that they never crowd out a record.
    pub fn new(replica: Replica, record_bytes: usize, request_bytes: usize) -> Self {
        let (entries, gaps, lines, is_closed) = Default::default();
        Self {
            replica,
            state: Mutex::new(State {
                entries,
                gaps,
                lines,
                next_report: Instant::now(),
                is_closed,
            }),
            records: Shares::new(record_bytes, record_bytes / 2),
            requests: Shares::new(request_bytes, request_bytes / 2),
            worth_writing: BATCH_ENTRIES / 4,
            filled: Notify::new(),
        }
    }

    pub fn for_log(replica: Replica, bytes: usize, limits_lines: bool) -> Self {
        let buffer = Self { worth_writing: 1, ..Self::new(replica, bytes, 0) };
        buffer.state.lock().lines = limits_lines.then(|| (Instant::now(), FxHashMap::default()));
        buffer
    }

    pub fn room_for(
        &self,
        record: &Record,
        request: &KeptRequest,
        policies: Vec<Arc<KeptPolicies>>,
    ) -> Option<WaitingRequest> {
        let json = crate::encode(request);
        let bytes = json.capacity() + size_of_val(policies.as_slice());
        let _room = self.requests.try_take_whole(record.object.namespace.clone(), bytes)?;
        Some(WaitingRequest { json, policies, _room })
    }

    /// Whether there was room. If not, the `added` requests are counted as dropped.
    pub fn offer(&self, record: Arc<Record>, request: Option<WaitingRequest>, added: u64) -> bool {
        let namespace = &record.object.namespace;
        let room = self.records.try_take(namespace.clone(), record.weight());
        let mut state = self.state.lock();
        let Some(_room) = room.filter(|_| state.admits(namespace)) else {
            drop(state);
            self.note_gap(GapCause::Dropped, &record, added);
            return false;
        };
        state.entries.push_back(Entry { record, request, added, _room });
        if [1, self.worth_writing].contains(&state.entries.len()) {
            self.filled.notify_one();
        }
        true
    }

    pub fn note_gap(&self, cause: GapCause, record: &Record, count: u64) {
        metrics::decision_dropped(cause == GapCause::NotKept);
        let namespace = record.object.namespace.clone();
        let gap = Gap {
            cluster: self.replica.cluster.clone(),
            replica: self.replica.name.clone(),
            namespace: Some(namespace.clone()),
            count: Some(count),
            ..Gap::new(cause, record.time, record.last_time)
        };
        let mut state = self.state.lock();
        state.gaps.entry((namespace, cause)).and_modify(|known| known.include(&gap)).or_insert(gap);
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.filled.notify_one();
    }

    /// Waits until there is something to write or to report.
    pub async fn next_batch(&self) -> Batch {
        let mut due = self.state.lock().next_report;
        loop {
            let (waiting, is_closed) = {
                let state = self.state.lock();
                (state.entries.len(), state.is_closed)
            };
            if waiting > 0 {
                due = due.min(Instant::now() + BATCH_DELAY);
            }
            if is_closed
                || waiting >= self.worth_writing
                || tokio::time::timeout_at(due, self.filled.notified()).await.is_err()
            {
                return self.state.lock().take_batch();
            }
        }
    }
}

impl State {
    fn admits(&mut self, namespace: &Str) -> bool {
        let Some((since, lines)) = &mut self.lines else { return true };
        if since.elapsed() >= Duration::from_secs(60) {
            (*since, *lines) = (Instant::now(), FxHashMap::default());
        }
        let count = lines.entry(namespace.clone()).or_default();
        *count = count.saturating_add(1);
        *count <= LOG_LINES_A_MINUTE
    }

    fn take_batch(&mut self) -> Batch {
        let entries = self.entries.drain(..self.entries.len().min(BATCH_ENTRIES)).collect();
        let is_last = self.is_closed && self.entries.is_empty();
        if !is_last && Instant::now() < self.next_report {
            return Batch { entries, ..Batch::default() };
        }
        self.next_report = Instant::now() + FLUSH_INTERVAL;
        let oldest = self.entries.front().map_or_else(crate::now, |it| it.record.last_time);
        // A repeat is not handed on before the next flush.
        let complete_until = oldest.checked_sub(FLUSH_INTERVAL + Duration::from_secs(1)).ok();
        let gaps = std::mem::take(&mut self.gaps).into_values().collect();
        Batch { entries, gaps, complete_until, is_last }
    }
}
