//! Decides which calls get a record, and hands the records on. Nothing here waits.

use std::hash::RandomState;
use std::sync::Arc;
use std::time::Duration;

use kanon_cluster::state::Cluster;
use kanon_cluster::transcript::Transcript;
use kanon_runtime::tasks::TaskGroup;
use kanon_telemetry::Redactor;
use kanon_value::Str;

use crate::flags::Keep;
use crate::folding::Folds;
use crate::shadow::Shadowed;
use crate::store::{self, Buffer, Replica, WaitingRequest};
use crate::{
    Call, DecisionFlags, DecisionResult, Evidence, GapCause, Keeper, Record, cluster_name,
};

/// How often the counts of repeats are handed on.
pub(crate) const FLUSH_INTERVAL: Duration = Duration::from_secs(5);

/// What is settled about a call before its answer leaves.
pub struct Ticket {
    id: Str,
    entry: TicketEntry,
}

enum TicketEntry {
    /// It is counted in an earlier record.
    Repeat,
    New {
        fold: Option<u64>,
        is_kept: bool,
    },
}

impl Ticket {
    pub fn id(&self) -> &Str {
        &self.id
    }
}

pub struct Recorder {
    replica: Replica,
    keep: Option<Keep>,
    wants_lookups: bool,
    keeper: Keeper,
    hasher: RandomState,
    folds: Folds,
    log: Option<Arc<Buffer>>,
    store: Option<Arc<Buffer>>,
}

impl Recorder {
    /// The tasks end soon after `cluster.shutdown`, once they have written what waits.
    pub fn start(
        cluster: &Arc<Cluster>,
        flags: &DecisionFlags,
        tasks: &mut TaskGroup,
    ) -> Arc<Self> {
        let kube_system = cluster.namespaces.get("", "kube-system").unwrap_or_default();
        let name = cluster_name(flags.cluster_name.as_deref(), &kube_system);
        let replica = Replica::new(name, cluster.settings.pod_name.as_str().into());
        let bytes = cluster.settings.memory.decisions;
        let mut recorder = Self::new(replica.clone(), flags, bytes);
        if cluster.settings.is_shadow {
            // Every request has a line, and nothing else needs the memory.
            recorder.log = Some(Buffer::for_log(replica, bytes, false).into());
        }
        let recorder = Arc::new(recorder);
        if let Some(buffer) = &recorder.log {
            tasks.spawn("decision log", store::write_log(buffer.clone()));
        }
        if let Some(buffer) = &recorder.store {
            tasks.spawn(
                "decision store",
                store::write(buffer.clone(), flags.clone(), cluster.clone()),
            );
        }
        let (flushing, shutdown) = (recorder.clone(), cluster.shutdown.clone());
        tasks.spawn("repeated decisions", async move {
            while shutdown.run_until_cancelled(tokio::time::sleep(FLUSH_INTERVAL)).await.is_some() {
                flushing.flush();
            }
            flushing.flush();
            flushing.log.iter().chain(&flushing.store).for_each(|buffer| buffer.close());
        });
        recorder
    }

    fn new(replica: Replica, flags: &DecisionFlags, bytes: usize) -> Self {
        let (part, keep) = (bytes / 8, flags.decision_keep);
        let for_requests = if keep.is_some() { 4 * part } else { 0 };
        let has_store = flags.decision_database.is_some() || flags.decision_file.is_some();
        Self {
            keep,
            wants_lookups: keep.is_some() || !flags.decision_mask.is_empty(),
            keeper: Keeper::new(replica.cluster.clone(), &flags.decision_mask),
            hasher: RandomState::new(),
            folds: Folds::new(part),
            log: flags.decision_log.then(|| Buffer::for_log(replica.clone(), part, true).into()),
            store: has_store.then(|| {
                Buffer::new(replica.clone(), 6 * part - for_requests, for_requests).into()
            }),
            replica,
        }
    }

    /// Whether a transcript is to hold the lookups' answers.
    pub fn wants_lookups(&self) -> bool {
        self.wants_lookups
    }

    /// `None` if the call gets no record, unless an audit after the answer finds a reason for one.
    pub fn open(&self, call: Call<'_>, evidence: Option<&Evidence>) -> Option<Ticket> {
        let result = call.result();
        let is_kept = self.keep.filter(|_| evidence.is_some() && call.is_replayable()).is_some_and(
            |Keep(share)| result <= DecisionResult::Error || call.sample(crate::now()) < share,
        );
        let matters = result != DecisionResult::Admitted;
        if !(is_kept || matters && (self.log.is_some() || self.store.is_some())) {
            return None;
        }
        let id = crate::new_id();
        let fold = matters.then(|| call.repeat_key(&self.hasher)).flatten();
        Some(match fold.and_then(|key| self.folds.repeat_of(key, &call.request.namespace, &id)) {
            Some(id) => Ticket { id, entry: TicketEntry::Repeat },
            None => Ticket { id, entry: TicketEntry::New { fold, is_kept } },
        })
    }

    pub fn close(&self, Ticket { id, entry }: Ticket, call: Call<'_>, evidence: Option<&Evidence>) {
        let TicketEntry::New { fold, is_kept } = entry else { return };
        let masked = self.keeper.mask(call, evidence);
        let mut record = self.record(call, id.clone(), &masked.redactor);
        let store = self.store.as_ref().filter(|_| is_kept);
        let request = store.and_then(|store| {
            let (mut request, policies) = self.keeper.keep(masked, id)?;
            request.share = self.keep.map(|Keep(share)| share).filter(|share| *share < 1.0);
            store.room_for(&record, &request, policies)
        });
        record.kept = request.is_some();
        if let Some(store) = store.filter(|_| !record.kept) {
            store.note_gap(GapCause::NotKept, &record, 1);
        }
        let record = Arc::new(record);
        let is_taken = match (record.result, request) {
            (DecisionResult::Admitted, None) => true,
            (_, request) => self.offer(&record, request, 1),
        };
        match fold.and_then(|key| self.folds.begin(key, &record, is_taken)) {
            Some((record, added)) if is_taken => _ = self.offer(&record, None, added),
            Some((record, added)) => {
                let buffers = self.log.iter().chain(&self.store);
                buffers.for_each(|buffer| buffer.note_gap(GapCause::Dropped, &record, added));
            }
            None => {}
        }
    }

    /// Logs what a shadow would have answered.
    pub fn shadowed(&self, call: Call<'_>, transcript: &Transcript, shadowed: Shadowed) {
        let redactor = self.keeper.mask_with(call, transcript).redactor;
        let record = self.record(call, crate::new_id(), &redactor);
        let record = Arc::new(Record { shadow: Some(shadowed.into()), ..record });
        self.log.iter().for_each(|log| _ = log.offer(record.clone(), None, 1));
    }

    fn record(&self, call: Call<'_>, id: Str, redactor: &Redactor) -> Record {
        let Replica { cluster, name, .. } = &self.replica;
        Record { cluster: cluster.clone(), replica: name.clone(), ..call.record(id, redactor) }
    }

    /// Whether the store has room for `record`, which stands for `added` more requests.
    fn offer(&self, record: &Arc<Record>, request: Option<WaitingRequest>, added: u64) -> bool {
        let log = self.log.as_ref().filter(|_| record.result != DecisionResult::Admitted);
        let is_logged = log.is_none_or(|log| log.offer(record.clone(), None, added));
        self.store.as_ref().map_or(is_logged, |store| store.offer(record.clone(), request, added))
    }

    fn flush(&self) {
        self.folds.flush(|record, added| self.offer(record, None, added));
    }
}

#[cfg(test)]
mod tests;
