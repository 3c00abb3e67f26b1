//! Takes the results that no scan can recompute, and sends them on once their write is known to
//! have happened.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kanon_api::meta::ObjectReference;
use kanon_api::report::ReportResult;
use kanon_client::{ApiError, Collection};
use kanon_cluster::observer::Observer;
use kanon_cluster::queue::Queue;
use kanon_cluster::recent::Recent;
use kanon_cluster::state::Cluster;
use kanon_engine::{ApiResource, GroupVersionKind, Operation, PolicyResult, RuleResult};
use kanon_runtime::share::{Permit, Shares};
use kanon_runtime::tasks::TaskGroup;
use kanon_telemetry::{Redactor, Reviewed, metrics};
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use crate::batch::{Batch, Producer, combined};
use crate::history::{self, ReviewedWrite, WriteStatus};
use crate::{ReportSettings, coverage, entries, ephemeral};

const WORKERS: usize = 8;
/// Usually enough for the other webhooks and the write, so that one look at the object serves them all.
const FIRST_LOOK: Duration = Duration::from_millis(300);
/// An API server gives up on a write within this.
const LONGEST_WRITE: SignedDuration = SignedDuration::from_secs(35);
/// Results that cannot be sent for this long are dropped.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(10);
const LAST_FLUSH: Duration = Duration::from_secs(2);

/// A resource by name: while it is being created, mutating webhooks are not told its UID.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Key {
    kind: GroupVersionKind,
    namespace: Str,
    name: Str,
}

#[derive(Default)]
struct PendingBatches {
    batches: FxHashMap<Key, Vec<(Batch, Permit)>>,
    /// Including those being sent.
    count: usize,
}

/// The memory for the batches of one source.
struct Circuit {
    /// In metrics.
    name: &'static str,
    bytes: Shares,
    /// What a batch counts for at least, which bounds their number. `None` if there may be none.
    smallest: Option<usize>,
}

impl Circuit {
    fn new(name: &'static str, bytes: usize, count: usize) -> Self {
        Self { name, bytes: Shares::new(bytes, bytes / 2), smallest: bytes.checked_div(count) }
    }

    fn take(&self, namespace: &str, bytes: usize) -> Option<Permit> {
        self.bytes.try_take(namespace, bytes.max(self.smallest?))
    }
}

struct Inner {
    cluster: Arc<Cluster>,
    settings: Arc<ReportSettings>,
    admission: Circuit,
    background: Circuit,
    /// The results that were sent, which a replayed review must not replace.
    sent: Mutex<Recent>,
    waiting: Mutex<PendingBatches>,
    queue: Queue<Key>,
}

/// Where results are handed in. No method blocks, and clones share the queue.
#[derive(Clone)]
pub struct Recorder(Arc<Inner>);

impl Recorder {
    /// Starts the writers, and records every admission review.
    pub fn start(
        cluster: &Arc<Cluster>,
        settings: Arc<ReportSettings>,
        tasks: &mut TaskGroup,
    ) -> Self {
        let queue =
            Queue::new("ephemeral-report-writer").by_namespace(|key: &Key| key.namespace.clone());
        let bytes = cluster.settings.memory.queues / 8 * 3;
        let inner = Arc::new(Inner {
            cluster: cluster.clone(),
            admission: Circuit::new("admission reports", bytes, settings.max_admission_reports),
            background: Circuit::new(
                "background scan reports",
                bytes,
                settings.max_background_reports,
            ),
            sent: Mutex::default(),
            waiting: Mutex::default(),
            queue,
            settings,
        });
        if inner.settings.admission_reports {
            cluster.observers.add(inner.clone());
        }
        let recorder = Self(inner.clone());
        tasks.spawn("ephemeral reports", async move {
            let drained = async {
                inner.cluster.shutdown.cancelled().await;
                let limit = Instant::now() + LAST_FLUSH;
                while inner.waiting.lock().count > 0 && Instant::now() < limit {
                    tokio::time::sleep(FIRST_LOOK / 4).await;
                }
            };
            tokio::select! {
                () = inner.queue.run(WORKERS, |key| inner.send(key)) => {}
                () = drained => {}
            }
        });
        recorder
    }

    /// Reports what generating or mutating existing objects came to, on the stored object `subject`:
    /// the trigger, or for a MutatingPolicy the target.
    pub fn record(&self, subject: &Value, results: &[PolicyResult]) {
        let ObjectReference { api_version, kind, namespace, name, uid, .. } =
            ObjectReference::of(subject);
        let key = Key { kind: GroupVersionKind::new(&api_version, &kind), namespace, name };
        let entries = self.0.entries(&[subject], results, |_, _| true);
        if !uid.is_empty() {
            self.0.offer(
                key,
                Batch { source: Producer::Background(uid), at: Timestamp::now(), entries },
            );
        }
    }
}

impl Observer for Inner {
    fn reviewed(&self, review: &Arc<Reviewed>) {
        let request = &review.request;
        if request.dry_run || !review.allowed || review.results.is_empty() {
            return;
        }
        let name = review
            .object
            .at(&["metadata", "name"])
            .as_str()
            .map_or_else(|| request.name.clone(), Str::from);
        let is_namespace = request.is_for_namespace();
        let namespace = if is_namespace { Str::default() } else { request.namespace.clone() };
        let key = Key { kind: request.kind.clone(), namespace, name };
        let kind = request.kind.clone();
        let plural = request.resource.resource.clone();
        let resource = ApiResource {
            kind,
            plural,
            namespaced: !key.namespace.is_empty(),
            ..ApiResource::default()
        };
        let is_recorded = |result: &PolicyResult, rule: &RuleResult| {
            // What matched a CREATE matches a scan, which spares most requests the longer test.
            let is_like_scan = request.operation == Operation::Create
                && kanon_engine::scan::stages(&result.policy).contains(&result.stage);
            !is_like_scan && !coverage::scan_reaches(&result.policy, Some(&rule.rule), &resource)
        };
        let entries = self.entries(
            &[&request.object, &request.old_object, &review.object],
            &review.results,
            is_recorded,
        );
        let at = Timestamp::now();
        if !entries.is_empty()
            && let Some(write) = ReviewedWrite::of(review, at)
        {
            self.offer(key, Batch { source: Producer::Admission(write), at, entries });
        }
    }
}

impl Inner {
    fn entries(
        &self,
        objects: &[&Value],
        results: &[PolicyResult],
        wanted: impl Fn(&PolicyResult, &RuleResult) -> bool,
    ) -> Vec<ReportResult> {
        let mut redactor = None;
        let mut found = Vec::new();
        for result in results {
            let is_reported = || {
                coverage::is_enabled(&self.settings, result.stage)
                    && kanon_engine::scan::is_reported(&result.policy)
            };
            for rule in result.rules.iter().filter(|rule| wanted(result, rule) && is_reported()) {
                let redactor =
                    redactor.get_or_insert_with(|| Redactor::of_results(objects, results));
                found.push(entries::entry(&result.policy, rule, redactor, Timestamp::now()));
            }
        }
        entries::consolidated(found)
    }

    fn offer(&self, key: Key, batch: Batch) {
        if batch.entries.is_empty() || key.name.is_empty() || !coverage::can_have_report(&key.kind)
        {
            return;
        }
        let (circuit, delay) = match batch.source {
            Producer::Background(_) => (&self.background, Duration::ZERO),
            Producer::Admission(_) => (&self.admission, FIRST_LOOK),
        };
        metrics::offered(circuit.name);
        let weight = batch.weight() + key.namespace.len() + key.name.len();
        let Some(memory) = circuit.take(&key.namespace, weight) else {
            return metrics::shed(circuit.name);
        };
        let mut waiting = self.waiting.lock();
        waiting.count += 1;
        waiting.batches.entry(key.clone()).or_default().push((batch, memory));
        self.queue.add_after(key, delay);
    }

    async fn send(&self, key: Key) -> Result<(), ApiError> {
        let mut batches = self.waiting.lock().batches.remove(&key).unwrap_or_default();
        let taken = batches.len();
        let outcome = self.send_confirmed(&key, &mut batches).await;
        let now = Timestamp::now();
        let lifetime = if outcome.is_ok() { LONGEST_WRITE } else { LONGEST_WAIT };
        batches.retain(|(batch, _)| now.duration_since(batch.at) < lifetime);
        let mut waiting = self.waiting.lock();
        waiting.count -= taken - batches.len();
        if let Some((newest, _)) = batches.last() {
            if outcome.is_ok() {
                self.queue.add_after(
                    key.clone(),
                    now.duration_since(newest.at).unsigned_abs().max(FIRST_LOOK),
                );
            }
            waiting.batches.entry(key).or_default().splice(..0, batches);
        }
        outcome
    }

    /// Sends the batches whose writes happened, and leaves those whose writes still may.
    async fn send_confirmed(
        &self,
        key: &Key,
        batches: &mut Vec<(Batch, Permit)>,
    ) -> Result<(), ApiError> {
        let writes: Vec<&ReviewedWrite> =
            batches.iter().filter_map(|(batch, _)| batch.write()).collect();
        let mut of_writes = self.statuses(key, &writes).await?.into_iter();
        let status = |(batch, _): &(Batch, Permit)| match &batch.source {
            Producer::Admission(_) => of_writes.next().unwrap_or(WriteStatus::NotStored),
            Producer::Background(uid) => WriteStatus::Stored(uid.clone()),
        };
        let statuses: Vec<WriteStatus> = batches.iter().map(status).collect();
        // Any other UID is of an object that this one has replaced.
        if let Some(last @ WriteStatus::Stored(uid)) =
            statuses.iter().rfind(|status| matches!(status, WriteStatus::Stored(_)))
        {
            let confirmed = batches.iter().zip(&statuses).filter(|(_, status)| *status == last);
            let confirmed: Vec<&Batch> = confirmed.map(|((batch, _), _)| batch).collect();
            self.deliver(key, uid, &confirmed).await?;
        }
        let mut statuses = statuses.into_iter();
        batches.retain(|_| statuses.next() == Some(WriteStatus::Pending));
        Ok(())
    }

    async fn deliver(&self, key: &Key, uid: &Str, batches: &[&Batch]) -> Result<(), ApiError> {
        let all = || batches.iter().flat_map(|it| it.entries.iter().map(move |entry| (*it, entry)));
        let entries =
            {
                let sent = self.sent.lock();
                combined(all().filter(|(it, entry)| {
                    !it.identity(uid, entry).is_some_and(|it| sent.contains(it))
                }))
            };
        if entries.is_empty() {
            return Ok(());
        }
        let Key { kind, namespace, name } = key.clone();
        let subject = ObjectReference {
            api_version: kind.api_version().into(),
            kind: kind.kind,
            namespace,
            name,
            uid: uid.clone(),
            ..ObjectReference::default()
        };
        let is_from_admission = batches.iter().any(|batch| batch.write().is_some());
        let source = if is_from_admission { "admission" } else { "background-scan" };
        ephemeral::add(&self.cluster, &subject, source, entries).await?;
        let mut sent = self.sent.lock();
        let now = Instant::now();
        all()
            .filter_map(|(it, entry)| it.identity(uid, entry))
            .for_each(|it| _ = sent.admit(it, now));
        Ok(())
    }

    /// Empty if the writes cannot be confirmed.
    async fn statuses(
        &self,
        key: &Key,
        writes: &[&ReviewedWrite],
    ) -> Result<Vec<WriteStatus>, ApiError> {
        let cluster = &self.cluster;
        let catalog = self.cluster.discovery.catalog();
        let served = catalog
            .of_kind(&key.kind)
            .filter(|it| it.supports("list") && it.resource.can_be_in(&key.namespace));
        let Some(served) = served.filter(|_| !writes.is_empty()) else { return Ok(Vec::new()) };
        let objects = Collection::of(&served.resource).in_namespace(&key.namespace);
        match history::statuses(&cluster.client, &cluster.objects, &objects, &key.name, writes)
            .await
        {
            Err(ApiError::Forbidden(_)) => {
                let resource = Collection::of(&served.resource);
                if self.sent.lock().admit(super::digest(&resource), Instant::now()) {
                    tracing::warn!(%resource, "admission may not list this resource, so it reports no results for it");
                }
                Ok(Vec::new())
            }
            Err(ApiError::NotServed(_)) => Ok(Vec::new()),
            statuses => statuses,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_namespace_gets_half_of_the_batches_and_of_their_bytes() {
        let filled = |count, weight| {
            let circuit = Circuit::new("test", 1000, count);
            let taken: Vec<_> = std::iter::from_fn(|| circuit.take("a", weight)).collect();
            (taken.len(), circuit.take("b", weight).is_some())
        };
        assert_eq!(
            [filled(10, 1), filled(10, 250), filled(0, 1)],
            [(5, true), (2, true), (0, false)]
        );
    }
}
