//! Takes the results that no scan can recompute, and sends them on once their write is known to
//! have happened: another webhook, or the API server, may yet refuse what admission allowed.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kanon_engine::report::{Entry, Reference};
use kanon_engine::{ApiResource, GroupVersionKind, Operation, PolicyResult, RuleResult};
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::task::JoinSet;

use super::batch::{Batch, Write, combined};
use super::{coverage, entries, ephemeral};
use crate::api::{ApiError, Collection};
use crate::metadata;
use crate::observer::{Observer, Reviewed, WebhookKind};
use crate::queue::Queue;
use crate::state::Cluster;
use crate::telemetry::{Redactor, metrics};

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
struct Waiting {
    batches: FxHashMap<Key, Vec<Batch>>,
    /// Including those being sent.
    count: usize,
}

struct Inner {
    cluster: Arc<Cluster>,
    waiting: Mutex<Waiting>,
    queue: Queue<Key>,
}

/// Where results are handed in. No method blocks, and clones share the queue.
#[derive(Clone)]
pub struct Recorder(Arc<Inner>);

impl Recorder {
    /// Starts the writers, and records every admission review.
    pub fn start(cluster: &Arc<Cluster>, tasks: &mut JoinSet<()>) -> Self {
        let queue = Queue::new("ephemeral-report-writer", &cluster.observers);
        let inner = Arc::new(Inner { cluster: cluster.clone(), waiting: Mutex::default(), queue });
        if cluster.args.admission_reports {
            cluster.observers.add(inner.clone());
        }
        let recorder = Self(inner.clone());
        tasks.spawn(async move {
            let drained = async {
                inner.cluster.shutdown.cancelled().await;
                let limit = tokio::time::Instant::now() + LAST_FLUSH;
                while inner.waiting.lock().count > 0 && tokio::time::Instant::now() < limit {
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
        let Reference { api_version, kind, namespace, name, uid, .. } = Reference::of(subject);
        let key = Key { kind: GroupVersionKind::new(&api_version, &kind), namespace, name };
        let entries = self.0.entries(&[subject], results, |_, _| true);
        if !uid.is_empty() {
            self.0.offer(key, Batch { write: Write::Done, uid, at: Timestamp::now(), entries });
        }
    }
}

impl Observer for Inner {
    fn reviewed(&self, review: &Arc<Reviewed>) {
        let request = &review.request;
        if request.dry_run || review.results.is_empty() {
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
        if !review.allowed {
            return self.withdraw(&key, || Write::of(request, &review.object));
        }
        let (kind, plural) = (request.kind.clone(), request.resource.resource.clone());
        let resource = ApiResource {
            kind,
            plural,
            namespaced: !key.namespace.is_empty(),
            ..ApiResource::default()
        };
        let is_carried = |result: &PolicyResult, rule: &RuleResult| {
            // What matched a CREATE matches a scan, which spares most requests the longer test.
            let is_like_scan = request.operation == Operation::Create
                && coverage::scan_stages(&result.policy).contains(&result.stage);
            !is_like_scan && !coverage::scan_reaches(&result.policy, Some(&rule.rule), &resource)
        };
        let entries = self.entries(
            &[&request.object, &request.old_object, &review.object],
            &review.results,
            is_carried,
        );
        if !entries.is_empty()
            && let Some(write) = Write::of(request, &review.object)
        {
            let uid = metadata::uid(request.subject()).into();
            // Until validation, the UID of a new object is whatever its author wrote.
            let uid = if write == Write::Create && review.webhook == WebhookKind::Mutating {
                Str::default()
            } else {
                uid
            };
            self.offer(key, Batch { write, uid, at: Timestamp::now(), entries });
        }
    }
}

impl Inner {
    fn entries(
        &self,
        objects: &[&Value],
        results: &[PolicyResult],
        wanted: impl Fn(&PolicyResult, &RuleResult) -> bool,
    ) -> Vec<Entry> {
        let (mut redactor, mut found) = (None, Vec::new());
        for result in results {
            let is_reported = || {
                coverage::is_enabled(&self.cluster.args, result.stage)
                    && coverage::is_reported(&result.policy)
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
        let args = &self.cluster.args;
        let (circuit, limit, delay) = match batch.write {
            Write::Done => ("background scan reports", args.max_background_reports, Duration::ZERO),
            _ => ("admission reports", args.max_admission_reports, FIRST_LOOK),
        };
        metrics::offered(circuit);
        let mut waiting = self.waiting.lock();
        if waiting.count >= limit {
            return self.cluster.observers.each(|observer| observer.shed(circuit));
        }
        waiting.count += 1;
        waiting.batches.entry(key.clone()).or_default().push(batch);
        self.queue.add_after(key, delay);
    }

    /// Drops what earlier webhooks found about a request that is now refused.
    fn withdraw(&self, key: &Key, refused: impl FnOnce() -> Option<Write>) {
        let Waiting { batches, count } = &mut *self.waiting.lock();
        if let Some(batches) = batches.get_mut(key)
            && let Some(refused) = refused()
        {
            *count -= batches.extract_if(.., |batch| batch.write.is_like(refused)).count();
        }
    }

    async fn send(&self, key: Key) -> Result<(), ApiError> {
        let mut batches = self.waiting.lock().batches.remove(&key).unwrap_or_default();
        let taken = batches.len();
        let outcome = self.send_confirmed(&key, &mut batches).await;
        let now = Timestamp::now();
        let patience = if outcome.is_ok() { LONGEST_WRITE } else { LONGEST_WAIT };
        batches.retain(|batch| now.duration_since(batch.at) < patience);
        let mut waiting = self.waiting.lock();
        waiting.count -= taken - batches.len();
        if let Some(newest) = batches.last() {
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

    /// Sends the batches whose writes happened, and leaves the others.
    async fn send_confirmed(&self, key: &Key, batches: &mut Vec<Batch>) -> Result<(), ApiError> {
        let is_from_admission = batches.iter().any(|batch| batch.write != Write::Done);
        let stored = if is_from_admission { self.read(key).await? } else { Stored::Unreadable };
        // Without the object, the newest UID is trusted: Kubernetes deletes a report whose owner does not exist.
        let uid: Str = match &stored {
            Stored::Object(object) => metadata::uid(object).into(),
            Stored::Absent => return Ok(()),
            Stored::Unreadable => batches
                .iter()
                .rev()
                .map(|batch| batch.uid.clone())
                .find(|uid| !uid.is_empty())
                .unwrap_or_default(),
        };
        let has_happened = |batch: &Batch| match &stored {
            Stored::Object(object) => batch.has_happened_to(object),
            _ => batch.uid.is_empty() || batch.uid == uid,
        };
        let entries = combined(batches.iter().filter(|batch| has_happened(batch)));
        if !entries.is_empty() && !uid.is_empty() {
            let Key { kind, namespace, name } = key.clone();
            let subject = Reference {
                api_version: kind.api_version().into(),
                kind: kind.kind,
                namespace,
                name,
                uid: uid.clone(),
                ..Reference::default()
            };
            let source = if is_from_admission { "admission" } else { "background-scan" };
            ephemeral::add(&self.cluster, &subject, source, entries).await?;
        }
        batches.retain(|batch| matches!(stored, Stored::Object(_)) && !has_happened(batch));
        Ok(())
    }

    async fn read(&self, key: &Key) -> Result<Stored, ApiError> {
        let catalog = self.cluster.discovery.catalog();
        let Some(served) = catalog.of_kind(&key.kind) else { return Ok(Stored::Absent) };
        if !served.supports("get") {
            return Ok(Stored::Absent);
        }
        match self
            .cluster
            .client
            .find(&Collection::of(&served.resource).in_namespace(&key.namespace), &key.name)
            .await
        {
            Ok(object) => Ok(object.map_or(Stored::Absent, Stored::Object)),
            Err(ApiError::Forbidden(_)) => Ok(Stored::Unreadable),
            // The name is one that no object can have.
            Err(ApiError::Invalid(_)) => Ok(Stored::Absent),
            Err(error) => Err(error),
        }
    }
}

enum Stored {
    Object(Value),
    Absent,
    /// This process may not read it, or need not.
    Unreadable,
}
