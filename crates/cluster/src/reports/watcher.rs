//! Follows the objects of one kind, remembering a few hashes of each and never the object.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures::{StreamExt, future};
use kanon_engine::report::{Entry, Reference};
use kanon_engine::{Environment, PolicyResult, RuleResult};
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::controller::{Failure, Shared};
use super::entries::{self, Update};
use super::plan::{GroupKind, Plan, Target};
use super::{content_digest, digest, scan};
use crate::api::{Collection, WatchEvent};
use crate::metadata;

/// How long one object's lookups may take together.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
struct Seen {
    /// The newest `resourceVersion` met, since a list may show an object after the watch showed a later one.
    version: u64,
    /// A hash of all that the last evaluation read.
    inputs: Option<u64>,
    /// A hash of what it found.
    results: Option<u64>,
    /// Whether the watch's list in progress has yet to show the object.
    unlisted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    Listed,
    Written,
    /// Its report is not as it was left.
    Repair,
}

pub struct Watcher {
    shared: Arc<Shared>,
    kind: GroupKind,
    pub collection: Collection,
    /// By UID.
    seen: Mutex<FxHashMap<Str, Seen>>,
    has_listed: AtomicBool,
}

impl Watcher {
    pub fn new(shared: Arc<Shared>, kind: GroupKind, collection: Collection) -> Self {
        Self {
            shared,
            kind,
            collection,
            seen: Mutex::default(),
            has_listed: AtomicBool::new(false),
        }
    }

    /// Whether the watch has read a whole list, so that this process may read the kind.
    pub fn has_listed(&self) -> bool {
        self.has_listed.load(Ordering::Relaxed)
    }

    pub fn knows(&self, uid: &str) -> bool {
        self.seen.lock().contains_key(uid)
    }

    /// Scans every object, and then each as it changes.
    pub async fn watch(self: Arc<Self>) {
        let events = self.shared.cluster.client.watch(self.collection.clone());
        let objects = events.filter_map(|event| future::ready(self.note(event)));
        objects
            .for_each_concurrent(self.shared.writers(), |(object, occasion)| {
                self.check_or_retry(object, occasion)
            })
            .await;
    }

    fn note(&self, event: WatchEvent) -> Option<(Value, Occasion)> {
        let mut seen = self.seen.lock();
        let (object, occasion) = match event {
            WatchEvent::Listed(object) => (object, Occasion::Listed),
            WatchEvent::Changed(object) => (object, Occasion::Written),
            other => {
                match other {
                    // Versions go back when etcd is restored, which also ends the watch.
                    WatchEvent::ListStarted => {
                        seen.values_mut().for_each(|it| (it.unlisted, it.version) = (true, 0))
                    }
                    WatchEvent::ListEnded => {
                        seen.retain(|_, object| !object.unlisted);
                        if !self.has_listed.swap(true, Ordering::Relaxed) {
                            tracing::info!(resource = %self.collection, count = seen.len(), "watching");
                        }
                    }
                    WatchEvent::Deleted(object) => drop(seen.remove(metadata::uid(&object))),
                    _ => {}
                }
                return None;
            }
        };
        seen.entry(metadata::uid(&object).into()).or_default().unlisted = false;
        Some((object, occasion))
    }

    /// Scans the objects again, in `namespace` or if that is empty in all.
    pub async fn rescan(&self, namespace: &str) -> Result<(), Failure> {
        let (started, mut count, mut failure) = (Instant::now(), 0u64, None);
        // A watch's list, unlike a plain one, goes on past an object that cannot be read.
        let events =
            self.shared.cluster.client.watch(self.collection.clone().in_namespace(namespace));
        let list = events.take_while(|event| {
            match event {
                WatchEvent::Listed(_) => count += 1,
                WatchEvent::Failed(error) => failure = Some(error.clone()),
                _ => {}
            }
            future::ready(matches!(event, WatchEvent::ListStarted | WatchEvent::Listed(_)))
        });
        list.for_each_concurrent(self.shared.writers(), |event| async {
            if let WatchEvent::Listed(object) = event {
                self.check_or_retry(object, Occasion::Listed).await;
            }
        })
        .await;
        if let Some(error) = failure {
            return Err(error.into());
        }
        if namespace.is_empty() {
            tracing::info!(resource = %self.collection, count, milliseconds = started.elapsed().as_millis() as u64, "scanned");
        }
        Ok(())
    }

    async fn check_or_retry(&self, object: Value, occasion: Occasion) {
        if let Err(error) = self.check(&object, occasion).await {
            let subject = Reference::of(&object);
            tracing::debug!(%error, kind = %subject.kind, namespace = %subject.namespace, name = %subject.name, "will scan again");
            self.shared.repair_soon(subject);
        }
    }

    /// Evaluates `object` unless that would find the same as last time, and updates its report if it differs.
    pub async fn check(&self, object: &Value, occasion: Occasion) -> Result<(), Failure> {
        let (Shared { cluster, store, .. }, subject) = (&*self.shared, Reference::of(object));
        let _turn = store.lock(&subject.uid).await;
        let plan = self.shared.plan();
        let Some(target) =
            plan.targets.get(&self.kind).filter(|it| it.watched.collection() == self.collection)
        else {
            return Ok(());
        };
        let version = object.str_at(&["metadata", "resourceVersion"]).parse().unwrap_or(u64::MAX);
        // An object that the watch does not know is deleted, or is about to be shown by it.
        let Some(seen) =
            self.seen.lock().get(&subject.uid).copied().filter(|seen| seen.version <= version)
        else {
            return Ok(());
        };
        let namespace = cluster.namespace(&subject.namespace).await?;
        let status = target.reads_status.then(|| object.at(&["status"]));
        let inputs = Some(digest(&(
            target.fingerprint,
            content_digest(object),
            status,
            content_digest(&namespace),
        )));
        let has_report = || store.index.lock().state(&subject.uid).is_some();
        let is_wanted =
            cluster.args.background_scan || occasion != Occasion::Listed || has_report();
        let mut results = seen.results;
        if is_wanted && (seen.inputs != inputs || occasion == Occasion::Repair) {
            self.remember(&subject.uid, Seen { version, inputs: None, ..seen });
            let (found, entries) = self.evaluate(&plan, target, object, namespace).await?;
            results = entries::digest(&entries);
            let is_repeat = results == seen.results && seen.inputs.is_some();
            if let Some(before) = self.report(&plan, &subject, entries.clone(), is_repeat).await? {
                self.announce(object, &found, &entries, &before);
            }
        }
        self.remember(&subject.uid, Seen { version, inputs, results, ..seen });
        Ok(())
    }

    fn remember(&self, uid: &str, state: Seen) {
        if let Some(seen) = self.seen.lock().get_mut(uid) {
            *seen = Seen { unlisted: seen.unlisted, ..state };
        }
    }

    async fn evaluate(
        &self,
        plan: &Arc<Plan>,
        target: &Arc<Target>,
        object: &Value,
        namespace: Value,
    ) -> Result<(Vec<PolicyResult>, Vec<Entry>), Failure> {
        let (cluster, mut versions) = (&self.shared.cluster, vec![object.clone()]);
        for view in &target.others {
            let collection =
                view.collection().in_namespace(object.str_at(&["metadata", "namespace"]));
            versions
                .push(cluster.client.get(&collection, object.str_at(&["metadata", "name"])).await?);
        }
        let (plan, target, object) = (plan.clone(), target.clone(), object.clone());
        let _permit = self.shared.evaluators.acquire().await;
        let home = Str::from(object.str_at(&["metadata", "namespace"]));
        let evaluation = cluster.evaluate(home, PATIENCE, move |environment| {
            let views = target.views().zip(&versions);
            let results: Vec<_> = views
                .flat_map(|(view, it)| scan::evaluate(&plan, view, it, &namespace, environment))
                .collect();
            let entries = scan::entries(&results, &object, environment.now());
            (results, entries)
        });
        Ok(evaluation.await?)
    }

    /// Gives the entries that the report had, or `None` if it is known to need nothing.
    async fn report(
        &self,
        plan: &Plan,
        subject: &Reference,
        mut scanned: Vec<Entry>,
        is_repeat: bool,
    ) -> Result<Option<Vec<Entry>>, Failure> {
        let store = &self.shared.store;
        scanned.retain(|entry| plan.allows(entry));
        {
            let mut index = store.index.lock();
            let is_right = match index.state(&subject.uid) {
                Some(report)
                    if report.digest.is_some() && report.digest == entries::digest(&scanned) =>
                {
                    true
                }
                // It has carried entries too.
                Some(report) => {
                    is_repeat && report.is_settled && !index.is_stale(&subject.uid, plan)
                }
                None => scanned.is_empty() || (is_repeat && !store.is_enabled()),
            };
            if is_right {
                index.settle(&subject.uid);
                return Ok(None);
            }
        }
        Ok(Some(
            store
                .apply(plan, subject, &Update { scanned: Some(scanned), carried: Vec::new() })
                .await?,
        ))
    }

    /// Emits events for the entries that the report did not have before.
    fn announce(
        &self,
        object: &Value,
        results: &[PolicyResult],
        entries: &[Entry],
        before: &[Entry],
    ) {
        let news: Vec<&Entry> = entries
            .iter()
            .filter(|new| !before.iter().any(|old| entries::say_the_same(old, new)))
            .collect();
        for result in results {
            let (policy, is_classic) =
                (result.policy.name().to_string(), result.policy.kind().has_rules());
            let source = kanon_engine::report::source(result.policy.kind());
            let is_news = |rule: &RuleResult| {
                news.iter().any(|new| {
                    new.policy == policy
                        && new.source == source
                        && (!is_classic || new.rule == rule.rule)
                })
            };
            self.shared.events.scanned(object, result, &is_news);
        }
    }
}
