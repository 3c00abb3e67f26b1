//! Follows the objects of one kind, remembering a few hashes of each and never the object.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kanon_api::meta::ObjectReference;
use kanon_api::report::ReportResult;
use kanon_client::{ApiError, Collection, Identity, Unparsed, WatchEvent};
use kanon_cluster::cost::LARGE_BODY_BYTES;
use kanon_cluster::settings::Role;
use kanon_engine::{ApiResource, PolicyResult, RuleResult};
use kanon_runtime::share::Permit;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::controller::{ScanError, Shared};
use crate::entries::{self, NewResults};
use crate::plan::{GroupKind, Plan, Target, group_kind};
use crate::scan::Subject;
use crate::uid::Uid;
use crate::{Digest, content_digest, digest, kept_digest};

/// How long one object's evaluation may take.
const EVALUATION_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a list of all namespaces waits for one of them, before it leaves that to a list of its own.
const CLUSTER_LIST_WAIT: Duration = Duration::from_secs(5);
/// How long the list of one namespace waits, before it lets other lists go first.
const NAMESPACE_LIST_WAIT: Duration = Duration::from_secs(60);
/// An object that waits for its check counts for at least this many bytes.
const SMALLEST_OBJECT: usize = 8 << 10;
/// Beyond this many jobs, a repair is left to a list of its namespace, which takes no memory meanwhile.
const MAX_JOBS: usize = 4096;
/// Such a list fails again for as long as the cause of the repairs lasts.
const REPAIRING_LIST_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
struct Seen {
    /// The newest `resourceVersion` checked, since a list may show an object after the watch showed a later one.
    version: u64,
    /// A hash of all but the object that the last check went by; 0 before the first.
    context: u64,
    /// A hash of all that the last evaluation read.
    inputs: Option<Digest>,
    /// A hash of what it found.
    results: Option<Digest>,
    /// Whether the watch has shown a write to it.
    written: bool,
    /// Whether the watch's list in progress has yet to show the object.
    unlisted: bool,
    /// Whether its next check is to count as a repair.
    needs_repair: bool,
}

/// Why an object is checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CheckReason {
    /// A list or the watch showed it.
    Shown,
    /// Its report is not as it was left.
    Repair,
}

/// An object that waits for its check, and the memory that it takes meanwhile.
pub type QueuedObject = (Unparsed, Permit);

/// How long a list may still wait for the namespace that it has come to.
struct WaitBudget {
    length: Duration,
    namespace: Str,
    /// `None` once the namespace was left to another list.
    left: Option<Duration>,
}

impl WaitBudget {
    fn new(length: Duration) -> Self {
        Self { length, namespace: Str::default(), left: Some(length) }
    }
}

/// What a check found, if it evaluated.
struct CheckResult {
    inputs: Digest,
    evaluated: Option<(Vec<PolicyResult>, Vec<ReportResult>)>,
}

pub struct Watcher {
    shared: Arc<Shared>,
    kind: GroupKind,
    pub resource: ApiResource,
    seen: Mutex<BTreeMap<Uid, Seen>>,
    has_listed: AtomicBool,
    waiting: mpsc::UnboundedSender<QueuedObject>,
}

impl Watcher {
    /// Also gives what [`Self::watch`] takes.
    pub fn new(
        shared: Arc<Shared>,
        resource: ApiResource,
    ) -> (Arc<Self>, mpsc::UnboundedReceiver<QueuedObject>) {
        let (waiting, objects) = mpsc::unbounded_channel();
        let watcher = Self {
            shared,
            kind: group_kind(&resource.kind),
            resource,
            seen: Mutex::default(),
            has_listed: AtomicBool::new(false),
            waiting,
        };
        (Arc::new(watcher), objects)
    }

    pub fn collection(&self) -> Collection {
        Collection::of(&self.resource)
    }

    /// Whether the watch has read a whole list, so that this process may read the kind.
    pub fn has_listed(&self) -> bool {
        self.has_listed.load(Ordering::Relaxed)
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.seen.lock().contains_key(&Uid::new(uid))
    }

    pub fn repair_soon(&self, subject: ObjectReference) {
        let Shared { jobs, lists, .. } = &*self.shared;
        // A tenant's report may claim to be about a kind that has no namespaces.
        let is_listed = self.resource.can_be_in(&subject.namespace);
        match self.seen.lock().get_mut(&Uid::new(&subject.uid)) {
            Some(seen) if is_listed && jobs.backlog() >= MAX_JOBS => {
                seen.needs_repair = true;
                lists.add_after((self.kind.clone(), subject.namespace), REPAIRING_LIST_DELAY);
            }
            _ => self.shared.repair_soon(subject),
        }
    }

    /// Scans every object, and then each as it changes.
    pub async fn watch(self: Arc<Self>, mut waiting: mpsc::UnboundedReceiver<QueuedObject>) {
        let waiting = stream::poll_fn(|context| waiting.poll_recv(context));
        let checks = waiting.for_each_concurrent(None, |it| self.clone().check_or_retry(it));
        tokio::join!(self.follow(), checks);
    }

    /// Never waits for long, so that a namespace whose objects are slow holds up no other.
    async fn follow(&self) {
        let mut events = self.shared.cluster.client.watch_unparsed(self.collection());
        let mut budget = WaitBudget::new(CLUSTER_LIST_WAIT);
        let mut listing = None;
        while let Some(event) = events.next().await {
            match event {
                WatchEvent::ListStarted => {
                    drop(listing.take());
                    listing = self.shared.first_lists.acquire().await.ok();
                    budget = WaitBudget::new(CLUSTER_LIST_WAIT);
                    // Versions go back when etcd is restored, which also ends the watch.
                    self.seen
                        .lock()
                        .values_mut()
                        .for_each(|it| (it.unlisted, it.version) = (true, 0));
                }
                WatchEvent::Listed(object) => {
                    self.seen.lock().entry(Uid::new(&object.identity.uid)).or_default().unlisted =
                        false;
                    self.offer(object, &mut budget).await;
                }
                WatchEvent::ListEnded => {
                    listing = None;
                    let mut seen = self.seen.lock();
                    seen.retain(|_, object| !object.unlisted);
                    if !self.has_listed.swap(true, Ordering::Relaxed) {
                        tracing::info!(resource = %self.collection(), count = seen.len(), "watching");
                    }
                }
                WatchEvent::Changed(object) => {
                    self.seen.lock().entry(Uid::new(&object.identity.uid)).or_default().written =
                        true;
                    self.offer(object, &mut WaitBudget::new(Duration::ZERO)).await;
                }
                WatchEvent::Deleted(object) => {
                    _ = self.seen.lock().remove(&Uid::new(&object.identity.uid))
                }
                WatchEvent::Failed(_) => listing = None,
                WatchEvent::Resumed => {}
            }
        }
    }

    /// Scans the objects again, in `namespace` or if that is empty in all.
    pub async fn rescan(&self, namespace: &str) -> Result<(), ApiError> {
        let started = Instant::now();
        let mut count = 0u64;
        let mut budget = WaitBudget::new(if namespace.is_empty() {
            CLUSTER_LIST_WAIT
        } else {
            NAMESPACE_LIST_WAIT
        });
        let objects = self.shared.cluster.client.pager(self.collection().in_namespace(namespace));
        let mut objects = objects.outlasting_compaction();
        while let Some(object) = objects.next_unparsed().await? {
            count += 1;
            self.offer(object, &mut budget).await;
            if budget.left.is_none() && !namespace.is_empty() {
                return Ok(());
            }
        }
        if namespace.is_empty() {
            tracing::info!(resource = %self.collection(), count, milliseconds = started.elapsed().as_millis() as u64, "scanned");
        }
        Ok(())
    }

    /// Has `object` checked. If its namespace gets no memory within `budget`, that is listed again later.
    async fn offer(&self, object: Unparsed, budget: &mut WaitBudget) {
        let namespace = object.identity.namespace.clone();
        if namespace != budget.namespace {
            (budget.namespace, budget.left) = (namespace.clone(), Some(budget.length));
        }
        let Some(left) = budget.left.filter(|_| self.needs_check(&object.identity)) else { return };
        let began = Instant::now();
        let size = object.size().max(SMALLEST_OBJECT);
        let memory = match self.shared.waiting.try_take(namespace.clone(), size) {
            None if !left.is_zero() => {
                timeout(left, self.shared.waiting.take(namespace.clone(), size)).await.ok()
            }
            memory => memory,
        };
        budget.left = memory.as_ref().map(|_| left.saturating_sub(began.elapsed()));
        match memory {
            // The receiver goes only with the watch.
            Some(memory) => _ = self.waiting.send((object, memory)),
            None => self.shared.rescan_soon(self.kind.clone(), namespace),
        }
    }

    fn subject(&self, object: &Identity) -> ObjectReference {
        let Identity { namespace, name, uid, .. } = object.clone();
        let api_version = self.resource.kind.api_version().into();
        let kind = self.resource.kind.kind.clone();
        ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() }
    }

    fn target(&self, plan: &Plan) -> Option<Arc<Target>> {
        plan.targets.get(&self.kind).filter(|it| it.watched == self.resource).cloned()
    }

    /// A hash of the policies for the objects in `name`, and of that `namespace`.
    fn context(target: &Target, name: &str, namespace: &Value) -> u64 {
        let fingerprints: Vec<_> = target.groups(name).map(|group| group.fingerprint).collect();
        digest(&(fingerprints, content_digest(namespace)))
    }

    /// What can be told without parsing the object.
    fn needs_check(&self, object: &Identity) -> bool {
        let Some(target) = self.target(&self.shared.plan()) else { return false };
        if target.groups(&object.namespace).next().is_none() {
            return self.shared.store.has_report(&self.subject(object));
        }
        let namespace = self.shared.cluster.namespaces.get("", &object.namespace);
        let context = Self::context(&target, &object.namespace, &namespace.unwrap_or_default());
        let version = object.resource_version.parse();
        let is_checked = |seen: &Seen| {
            Ok(seen.version) == version && seen.context == context && !seen.needs_repair
        };
        !self.seen.lock().get(&Uid::new(&object.uid)).is_some_and(is_checked)
    }

    async fn check_or_retry(self: Arc<Self>, (object, _memory): QueuedObject) {
        let subject = self.subject(&object.identity);
        if let Err(error) = self.check(object, CheckReason::Shown).await {
            tracing::debug!(%error, kind = %subject.kind, namespace = %subject.namespace, name = %subject.name, "will scan again");
            self.repair_soon(subject);
        }
    }

    /// Evaluates `object` unless that would find the same as last time, and updates its report if it differs.
    pub async fn check(&self, object: Unparsed, reason: CheckReason) -> Result<(), ScanError> {
        let _worker = self.shared.checks.take(object.identity.namespace.clone(), 1).await;
        // A thousand checks may wait for a worker, and this future is large.
        Box::pin(self.check_now(object, reason)).await
    }

    async fn check_now(&self, object: Unparsed, reason: CheckReason) -> Result<(), ScanError> {
        let Shared { cluster, store, .. } = &*self.shared;
        let subject = self.subject(&object.identity);
        let version = object.identity.version().map_or(u64::MAX, u64::from);
        let resource_version = object.identity.resource_version.clone();
        let _lock = store.lock(&subject).await;
        let plan = self.shared.plan();
        let Some(target) = self.target(&plan) else { return Ok(()) };
        // An object that the watch does not know is deleted, or is about to be shown by it.
        let Some(seen) = self
            .seen
            .lock()
            .get_mut(&Uid::new(&subject.uid))
            .filter(|seen| seen.version <= version)
            .map(|seen| std::mem::replace(seen, Seen { needs_repair: false, ..*seen }))
        else {
            return Ok(());
        };
        let is_repair = reason == CheckReason::Repair || seen.needs_repair;
        if !(plan.inputs.settings.background_scan
            || seen.written
            || is_repair
            || store.has_report(&subject))
        {
            return Ok(());
        }
        let namespace = cluster.namespace(&subject.namespace).await?;
        let context = Self::context(&target, &subject.namespace, &namespace);
        self.remember(&subject.uid, Seen { version, context: 0, inputs: None, ..seen });
        let known = seen.inputs.filter(|_| !is_repair);
        let found = self.evaluate(&plan, &target, object, namespace, known).await?;
        let mut results = seen.results;
        if let Some((mut evaluated, entries)) = found.evaluated {
            evaluated.retain(|it| self.shared.events.may_announce(it));
            results = entries::digest(&entries);
            let is_repeat = results == seen.results && seen.inputs.is_some();
            let update = NewResults { scanned: Some(entries), recorded: Vec::new() };
            if !self.settle_if_right(&plan, &subject, &update, is_repeat) {
                let before = store.apply(&plan, &subject, &update).await?;
                let resource = ObjectReference { resource_version, ..subject.clone() };
                self.announce(&resource, &evaluated, &update.scanned.unwrap_or_default(), &before);
            }
        }
        let inputs = Some(found.inputs);
        self.remember(&subject.uid, Seen { version, context, inputs, results, ..seen });
        Ok(())
    }

    fn remember(&self, uid: &str, state: Seen) {
        if let Some(seen) = self.seen.lock().get_mut(&Uid::new(uid)) {
            let Seen { unlisted, written, needs_repair, .. } = *seen;
            *seen = Seen { unlisted, written, needs_repair, ..state };
        }
    }

    /// Holds the parsed object, and evaluates it unless its inputs are the `known` ones.
    async fn evaluate(
        &self,
        plan: &Arc<Plan>,
        target: &Arc<Target>,
        stored: Unparsed,
        namespace: Value,
        known: Option<Digest>,
    ) -> Result<CheckResult, ScanError> {
        let (cluster, Identity { namespace: home, name, .. }) =
            (&self.shared.cluster, stored.identity.clone());
        let others: FxHashSet<_> =
            target.views(&home).map(|it| &it.resource).filter(|it| **it != self.resource).collect();
        let memory = cluster.objects.take(home.clone(), stored.weight() * (1 + others.len())).await;
        let managed_fields = target.views(&home).any(|it| it.reads_managed_fields);
        // Where this process answers requests too, its async threads are for those.
        let is_ordinary = stored.size() <= LARGE_BODY_BYTES
            && !cluster.settings.has(Role::Admission)
            && target.views(&home).all(|it| !it.needs_thread);
        let mut unreadable = None;
        let mut parse = |object: Unparsed, resource: &ApiResource| {
            let object = object.with_managed_fields(managed_fields);
            object.parse().unwrap_or_else(|error| {
                tracing::warn!(resource = %self.collection(), %error, "cannot scan an object");
                unreadable = Some(error.to_string());
                let mut outline = object.outline();
                outline.set_at(&["apiVersion"], resource.kind.api_version());
                outline.set_at(&["kind"], resource.kind.kind.clone());
                outline
            })
        };
        let object = parse(stored, &self.resource);
        let reads_status = target.groups(&home).any(|group| group.reads_status);
        let status = reads_status.then(|| object.at(&["status"]));
        let inputs = kept_digest(&(
            Self::context(target, &home, &namespace),
            content_digest(&object),
            status,
        ));
        if known == Some(inputs) {
            return Ok(CheckResult { inputs, evaluated: None });
        }
        let mut versions = FxHashMap::default();
        for resource in others {
            let objects = Collection::of(resource).in_namespace(&home);
            let found = cluster.client.find_unparsed(&objects, &name).await?;
            let gone = || ApiError::NotFound(format!("{name} is gone"));
            versions.insert(resource.clone(), parse(found.ok_or_else(gone)?, resource));
        }
        let (plan, target) = (plan.clone(), target.clone());
        let subject =
            Subject { plan, target, home: home.clone(), namespace, object, versions, unreadable };
        let evaluator = self.shared.evaluators.take(home.clone(), 1).await;
        // Each further thread keeps a heap of its own, and a change of thread costs as much as most scans.
        if is_ordinary && let Some(scanned) = cluster.evaluate_at_once(&home, |it| subject.scan(it))
        {
            return Ok(CheckResult { inputs, evaluated: Some(subject.conclude(scanned)) });
        }
        let own = cluster.clone();
        let evaluation = cluster.evaluate(home.clone(), EVALUATION_TIMEOUT, move |environment| {
            let (_held, scan) = ((memory, evaluator), || subject.scan(environment));
            let scanned = if is_ordinary { own.slow_namespaces.timed(&home, scan) } else { scan() };
            subject.conclude(scanned)
        });
        Ok(CheckResult { inputs, evaluated: Some(evaluation.await?) })
    }

    /// It is `true` if the report is known to need nothing.
    fn settle_if_right(
        &self,
        plan: &Plan,
        subject: &ObjectReference,
        update: &NewResults,
        is_repeat: bool,
    ) -> bool {
        let store = &self.shared.store;
        let scanned = || update.scanned.iter().flatten().filter(|entry| plan.allows(entry));
        let mut index = store.index.lock();
        let is_right = match index.state(subject) {
            Some(it) if it.digest.is_some() && it.digest == entries::digest(scanned()) => true,
            // It has recorded entries too.
            Some(it) => is_repeat && it.is_settled && !index.may_be_stale(subject, plan),
            None => scanned().next().is_none() || (is_repeat && !store.is_enabled()),
        };
        if is_right {
            index.settle(subject);
        }
        is_right
    }

    /// Emits events for the entries that the report did not have before.
    fn announce(
        &self,
        resource: &ObjectReference,
        results: &[PolicyResult],
        entries: &[ReportResult],
        before: &[ReportResult],
    ) {
        // Most results give no event, whether they are news or not.
        let news = LazyCell::new(|| {
            let before: FxHashSet<_> = before.iter().map(entries::essence).collect();
            let is_new =
                |it: &&ReportResult| before.is_empty() || !before.contains(&entries::essence(it));
            FxHashSet::from_iter(entries.iter().filter(is_new).map(entries::slot))
        });
        for result @ PolicyResult { policy, .. } in results {
            let is_news = |rule: &RuleResult| {
                let rule =
                    if policy.kind().has_rules() { rule.rule.clone() } else { Str::default() };
                let source = policy.kind().family().report_source();
                news.contains(&(policy.name().to_text(), rule, source.into()))
            };
            self.shared.events.scanned(resource, result, &is_news);
        }
    }
}
