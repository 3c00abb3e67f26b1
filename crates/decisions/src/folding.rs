//! Counts a controller's repeats of a request in the record of the first.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_runtime::share::{Permit, Shares};
use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::Record;

/// A later repeat starts a new record, so `lastTime` is never much more than this after `time`.
pub const LONGEST_FOLD: Duration = Duration::from_secs(10 * 60);
/// What a fold is charged before its record exists.
const FOLD_BYTES: usize = 256;

struct Fold {
    id: Str,
    began: Instant,
    /// As last handed on. The first request's record follows its answer.
    record: Option<(Arc<Record>, Permit)>,
    count: u64,
    last_time: Timestamp,
    _room: Permit,
}

pub struct Folds {
    open: Mutex<FxHashMap<u64, Fold>>,
    room: Shares,
}

impl Folds {
    pub fn new(bytes: usize) -> Self {
        Self { open: Mutex::default(), room: Shares::new(bytes, bytes / 4) }
    }

    /// The id of the record in which this was counted. Otherwise `id` is to be its own.
    pub fn repeat_of(&self, key: u64, namespace: &Str, id: &Str) -> Option<Str> {
        let mut open = self.open.lock();
        if let Some(fold) = open.get_mut(&key) {
            (fold.count, fold.last_time) = (fold.count + 1, crate::now());
            return Some(fold.id.clone());
        }
        let _room = self.room.try_take(namespace.clone(), FOLD_BYTES)?;
        let (id, began, last_time) = (id.clone(), Instant::now(), crate::now());
        open.insert(key, Fold { id, began, record: None, count: 1, last_time, _room });
        None
    }

    /// Gives a fold the record of its first request. If it `may_go_on` no longer, or has no room, it
    /// ends, and this gives its repeats so far.
    pub fn begin(
        &self,
        key: u64,
        record: &Arc<Record>,
        may_go_on: bool,
    ) -> Option<(Arc<Record>, u64)> {
        let mut open = self.open.lock();
        let fold = open.get_mut(&key).filter(|fold| fold.id == record.id)?;
        let room = self.room.try_take(record.object.namespace.clone(), record.weight());
        if let Some(room) = room.filter(|_| may_go_on) {
            fold.record = Some((record.clone(), room));
            return None;
        }
        open.remove(&key)?.repeats(record)
    }

    /// Hands `offer` each record whose count has grown, and by how much. A fold whose record is not
    /// taken ends, so that a request is never both dropped and part of a later count.
    pub fn flush(&self, mut offer: impl FnMut(&Arc<Record>, u64) -> bool) {
        self.open.lock().retain(|_, fold| {
            let update = fold.record.as_ref().and_then(|(record, _)| fold.repeats(record));
            let is_taken = update.as_ref().is_none_or(|(record, added)| offer(record, *added));
            if let Some(((known, _), (record, _))) = fold.record.as_mut().zip(update) {
                *known = record;
            }
            is_taken && fold.began.elapsed() < LONGEST_FOLD
        });
    }
}

impl Fold {
    fn repeats(&self, known: &Record) -> Option<(Arc<Record>, u64)> {
        let added = Some(self.count - known.count).filter(|added| *added > 0)?;
        let last_time = self.last_time.max(known.time);
        Some((Arc::new(Record { count: self.count, last_time, ..known.clone() }), added))
    }
}
