//! Runs cleanup policies and DeletingPolicies on their schedules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::meta::LabelSelector;
use kanon_client::{Collection, Identity, Propagation, Unparsed, metadata};
use kanon_cluster::events::{Action, Event, Events, Reason, Source};
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::{Key, Stored, write_status};
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_cluster::stored::matched_resources;
use kanon_engine::cel_policy::Spec;
use kanon_engine::checks::Schedule;
use kanon_engine::report::Reference;
use kanon_engine::{ApiResource, Interest, Policy, Stage, Subject};
use kanon_telemetry::metrics;
use kanon_value::{Str, Value};
use parking_lot::Mutex;

use crate::judge::{self, Decision, Verdict};
use crate::{WORKERS, sleep_before};

/// How many objects are screened together, sharing the answers to their API calls.
const BATCH: usize = 100;
const BATCH_BYTES: usize = 1 << 20;
/// Beyond this many namespaces, one list of all is cheaper than one of each.
const MAX_LISTS: usize = 100;
const LAST_RUN: [&str; 2] = ["status", "lastExecutionTime"];

struct Controller<'a> {
    cluster: &'a Arc<Cluster>,
    events: &'a Events,
    queue: Queue<Key>,
    /// Each policy's UID and last run, which its status shows only later.
    last_runs: Mutex<BTreeMap<Key, (Str, Timestamp)>>,
}

pub async fn run(cluster: &Arc<Cluster>, events: &Events) {
    let queue =
        Queue::new("cleanup-controller").by_namespace(|key: &Key| key.name.namespace.clone());
    let controller = Controller { cluster, events, queue, last_runs: Mutex::default() };
    tokio::join!(
        controller.follow(),
        controller.queue.run(WORKERS, |key| controller.reconcile(key))
    );
}

/// What a policy of either family says about its runs.
struct Plan<'a> {
    schedule: &'a str,
    propagation: Option<Propagation>,
    label_selector: String,
    namespace_selector: Option<&'a LabelSelector>,
}

impl<'a> Plan<'a> {
    fn of(policy: &'a Policy) -> Option<Self> {
        if let Some(spec) = policy.as_cleanup().map(|cleanup| cleanup.spec()) {
            let propagation = spec.deletion_propagation_policy.map(Into::into);
            return Some(Self {
                schedule: &spec.schedule,
                propagation,
                label_selector: String::new(),
                namespace_selector: None,
            });
        }
        let Spec::Deleting(spec) = policy.as_cel()?.spec() else { return None };
        let constraints = spec.match_constraints.as_ref();
        let selector = constraints.and_then(|it| it.object_selector.as_ref());
        Some(Self {
            schedule: &spec.schedule,
            propagation: spec.deletion_propagation_policy.map(Into::into),
            label_selector: selector.map(|selector| selector.to_query()).unwrap_or_default(),
            namespace_selector: constraints.and_then(|it| it.namespace_selector.as_ref()),
        })
    }
}

fn time_at(document: &Value, path: &[&str]) -> Option<Timestamp> {
    document.str_at(path).parse().ok()
}

/// The first scheduled time after the last run. However many were missed, that makes one run.
fn next_run(
    schedule: &Schedule,
    document: &Value,
    last_run: Option<Timestamp>,
) -> Option<Timestamp> {
    let created = || time_at(document, &["metadata", "creationTimestamp"]);
    schedule.next_after(last_run.max(time_at(document, &LAST_RUN)).or_else(created)?)
}

impl Controller<'_> {
    async fn follow(&self) {
        let mut snapshots = self.cluster.snapshots();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            self.last_runs.lock().retain(|key, _| snapshot.stored.contains_key(key));
            let deleting = snapshot.set.policies().filter(|policy| policy.has_stage(Stage::Delete));
            deleting.for_each(|policy| self.queue.add(Key::of_policy(policy)));
            drop(snapshot);
            if snapshots.changed().await.is_err() {
                return;
            }
        }
    }

    async fn reconcile(&self, key: Key) -> Result<(), Failure> {
        let snapshot = self.cluster.snapshot();
        let Some(stored) = snapshot.stored.get(&key) else { return Ok(()) };
        let Some((policy, plan)) = stored.policy().and_then(|it| Some((it, Plan::of(it)?))) else {
            return Ok(());
        };
        let schedule = match plan.schedule.parse::<Schedule>() {
            Ok(schedule) => schedule,
            Err(error) => {
                self.announce(policy, None, Some(&format!("invalid schedule: {error}")));
                return Ok(());
            }
        };
        let uid = metadata::uid(&stored.document);
        let last_run = self
            .last_runs
            .lock()
            .get(&key)
            .filter(|(known, _)| known == uid)
            .map(|(_, time)| *time);
        let Some(due) = next_run(&schedule, &stored.document, last_run) else { return Ok(()) };
        if let Some(pause) = sleep_before(due) {
            self.queue.add_after(key, pause);
            return self.record(stored, last_run).await;
        }
        let pass = Pass { controller: self, policy, plan };
        // What waiting will not mend has its event, and its next chance at the next run.
        if let Some(outage) = pass.run().await.err().filter(|failure| failure.is_passing) {
            return Err(outage);
        }
        self.last_runs.lock().insert(key.clone(), (uid.into(), Timestamp::now()));
        self.queue.add(key);
        Ok(())
    }

    async fn record(&self, stored: &Stored, last_run: Option<Timestamp>) -> Result<(), Failure> {
        let shown = time_at(&stored.document, &LAST_RUN).map(Timestamp::as_second);
        let Some(time) = last_run.filter(|time| Some(time.as_second()) > shown) else {
            return Ok(());
        };
        let mut document = stored.document.clone();
        document.set_at(&LAST_RUN, format!("{time:.0}"));
        write_status(&self.cluster.client, &document).await?;
        Ok(())
    }

    /// Says that `object` was deleted, or why that or the whole run failed.
    fn announce(&self, policy: &Policy, related: Option<Reference>, error: Option<&str>) {
        let (verb, done) = if policy.as_cleanup().is_some() {
            ("clean up", "cleaned up")
        } else {
            ("delete", "deleted")
        };
        let target = related.as_ref().map_or("resources".to_owned(), |it| {
            format!("resource {}/{}/{}", it.kind, it.namespace, it.name)
        });
        let (reason, action, note) = match error {
            None => (
                Reason::PolicyApplied,
                Action::CleanedUp,
                format!("successfully {done} the target {target}"),
            ),
            Some(error) => (
                Reason::PolicyError,
                Action::None,
                format!("failed to {verb} the target {target}: {error}"),
            ),
        };
        match error {
            None => tracing::info!(policy = %policy.name(), "{note}"),
            Some(_) => tracing::warn!(policy = %policy.name(), "{note}"),
        }
        let regarding = Reference::of(policy.document());
        self.events.emit(Event {
            source: Source::Cleanup,
            reason,
            action,
            regarding,
            related,
            note: note.into(),
        });
    }
}

/// The only namespaces in which `policy` names objects of `resource`, if it lists them.
fn named_namespaces(policy: &Policy, resource: &ApiResource) -> Option<BTreeSet<Str>> {
    let is_about = |interest: &&Interest| match &interest.subject {
        Subject::Kind(kind) => *kind == resource.kind.kind,
        Subject::Resource(plural) => *plural == resource.plural,
        Subject::Anything => true,
    };
    let mut interests = policy.traits().interests.iter().filter(is_about);
    interests.try_fold(BTreeSet::new(), |mut all, interest| {
        all.extend(interest.namespaces.as_deref()?.iter().cloned());
        Some(all)
    })
}

/// One run of one policy.
struct Pass<'a> {
    controller: &'a Controller<'a>,
    policy: &'a Arc<Policy>,
    plan: Plan<'a>,
}

impl Pass<'_> {
    /// Fails with the first outage, which has the run repeated.
    async fn run(&self) -> Result<(), Failure> {
        let (cluster, mut outage) = (self.controller.cluster, None);
        if let Err(doubt) =
            judge::check_safeguards(&cluster.config(), &cluster.snapshot(), self.policy)
        {
            self.controller.announce(self.policy, None, Some(&doubt.message));
            return Ok(());
        }
        let catalog = cluster.discovery.catalog();
        let mut resources = matched_resources(self.policy, &catalog);
        resources.retain(|it| catalog.of_kind(&it.kind).is_some_and(|it| it.supports("delete")));
        for resource in &resources {
            for namespace in self.namespaces(resource) {
                if let Err(failure) = self.clean(resource, &namespace, &mut outage).await {
                    self.account(resource, None, Err(failure), &mut outage);
                }
            }
        }
        outage.map_or(Ok(()), Err)
    }

    /// Where to list `resource`. An empty name stands for everywhere.
    fn namespaces(&self, resource: &ApiResource) -> BTreeSet<Str> {
        let home = &self.policy.name().namespace;
        let selected = || {
            let selector = self.plan.namespace_selector.filter(|it| !it.is_empty())?;
            let mut all = self.controller.cluster.namespaces.all();
            all.retain(|it| selector.matches(it.at(&["metadata", "labels"])));
            Some(all.iter().map(|it| it.str_at(&["metadata", "name"]).into()).collect())
        };
        (home.is_empty() && resource.namespaced)
            .then(|| named_namespaces(self.policy, resource).or_else(selected))
            .flatten()
            .filter(|listed| listed.len() <= MAX_LISTS)
            .unwrap_or_else(|| [home.clone()].into())
    }

    /// A long run must not outlive the policy that it was started for.
    fn is_current(&self) -> bool {
        let snapshot = self.controller.cluster.snapshot();
        let stored = snapshot.get(self.policy).and_then(Stored::policy);
        stored.is_some_and(|it| Arc::ptr_eq(it, self.policy))
    }

    /// Fails if the list does.
    async fn clean(
        &self,
        resource: &ApiResource,
        namespace: &str,
        outage: &mut Option<Failure>,
    ) -> Result<(), Failure> {
        let collection =
            Collection::of(resource).in_namespace(namespace).labelled(&self.plan.label_selector);
        let mut objects = self.controller.cluster.client.pager(collection).outlasting_compaction();
        let mut next = objects.next_unparsed().await?;
        while let Some(first) = next.take().filter(|_| self.is_current()) {
            let (home, mut bytes) = (first.identity.namespace.clone(), first.size());
            let mut batch = vec![first];
            next = objects.next_unparsed().await?;
            while batch.len() < BATCH
                && bytes < BATCH_BYTES
                && let Some(object) = next.take_if(|it| it.identity.namespace == home)
            {
                bytes += object.size();
                batch.push(object);
                next = objects.next_unparsed().await?;
            }
            // These verdicts only say which objects deserve one of their own, with fresh lookups.
            let verdicts = self.judge(resource, batch.clone()).await?;
            for (object, _) in batch.into_iter().zip(verdicts).filter(|(_, it)| *it != Ok(false)) {
                let identity = object.identity.clone();
                match self.delete(resource, object).await {
                    Ok(false) => {}
                    outcome => self.account(resource, Some(identity), outcome.map(drop), outage),
                }
            }
        }
        Ok(())
    }

    /// By the exceptions and settings of this moment.
    async fn judge(
        &self,
        resource: &ApiResource,
        objects: Vec<Unparsed>,
    ) -> Result<Vec<Verdict>, Failure> {
        let cluster = self.controller.cluster;
        let snapshot = cluster.snapshot();
        if !self.is_current() {
            return Ok(Vec::new());
        }
        judge::check_safeguards(&cluster.config(), &snapshot, self.policy)?;
        judge::judge(cluster, snapshot.set.clone(), vec![self.policy.clone()], resource, objects)
            .await
    }

    async fn delete(&self, resource: &ApiResource, object: Unparsed) -> Result<bool, Failure> {
        let decide = |object| async {
            let goes = self.judge(resource, vec![object]).await?.pop().unwrap_or(Ok(false))?;
            Ok(if goes && self.is_current() {
                Decision::Delete(self.plan.propagation)
            } else {
                Decision::Keep
            })
        };
        judge::delete_if(self.controller.cluster, resource, object, decide).await
    }

    fn account(
        &self,
        resource: &ApiResource,
        object: Option<Identity>,
        outcome: Result<(), Failure>,
        outage: &mut Option<Failure>,
    ) {
        let namespace = object.as_ref().map_or(&self.policy.name().namespace, |it| &it.namespace);
        metrics::deletion(self.policy, resource, namespace, self.plan.propagation, outcome.is_ok());
        let related = object.map(|Identity { namespace, name, uid, .. }| {
            let (api_version, kind) =
                (resource.kind.api_version().into(), resource.kind.kind.clone());
            Reference { api_version, kind, namespace, name, uid, ..Reference::default() }
        });
        let failure = outcome.err();
        self.controller.announce(self.policy, related, failure.as_ref().map(|it| &*it.message));
        *outage = outage.take().or(failure.filter(|it| it.is_passing));
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn a_run_is_due_once_however_many_were_missed() {
        let hourly: Schedule = "0 * * * *".parse().unwrap();
        let time = |clock: &str| format!("2030-01-01T{clock}:00Z").parse::<Timestamp>().unwrap();
        let mut document = value!({"metadata": {"creationTimestamp": time("00:30").to_string()}});
        assert_eq!(next_run(&hourly, &document, None), Some(time("01:00")));
        document.set_at(&LAST_RUN, time("02:00").to_string());
        assert_eq!(next_run(&hourly, &document, None), Some(time("03:00")));
        assert_eq!(next_run(&hourly, &document, Some(time("09:10"))), Some(time("10:00")));
    }

    #[test]
    fn only_the_namespaces_that_a_policy_names_are_listed() {
        let document = value!({"apiVersion": "kyverno.io/v2", "kind": "ClusterCleanupPolicy", "metadata": {"name": "p"}, "spec": {
            "schedule": "* * * * *",
            "match": {"any": [
                {"resources": {"kinds": ["Pod", "Secret"], "namespaces": ["a"]}},
                {"resources": {"kinds": ["Pod"], "namespaces": ["b"]}},
                {"resources": {"kinds": ["Secret"], "namespaces": ["team-*"]}},
            ]},
        }});
        let set = kanon_cluster::policies::Snapshot::default().updated([document]).set;
        let named = |kind| {
            let kind = kanon_engine::GroupVersionKind::new("v1", kind);
            named_namespaces(set.policies().next()?, &ApiResource { kind, ..Default::default() })
        };
        assert_eq!([named("Pod"), named("Secret")], [Some(["a".into(), "b".into()].into()), None]);
    }
}
