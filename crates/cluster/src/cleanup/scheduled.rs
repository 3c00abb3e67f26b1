//! Runs cleanup policies and DeletingPolicies on their schedules.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_engine::cel_policy::Spec;
use kanon_engine::checks::Schedule;
use kanon_engine::report::Reference;
use kanon_engine::{ApiResource, Effect, Evaluation, Outcome, Policy, PolicySet, Request, Stage};
use kanon_value::{Str, Value};
use parking_lot::Mutex;

use super::{WORKERS, sleep_before};
use crate::api::{Collection, Propagation};
use crate::background::{Failure, Witness, matched_resources, stored_request};
use crate::events::{Action, Event, Events, Reason, Source};
use crate::metadata;
use crate::policies::{Key, Stored, write_status};
use crate::queue::Queue;
use crate::state::Cluster;
use crate::telemetry::{Redactor, metrics};

/// How many objects are decided together, sharing the answers to their API calls.
const BATCH: usize = 100;
const LOOKUP_PATIENCE: Duration = Duration::from_secs(120);
const LAST_RUN: [&str; 2] = ["status", "lastExecutionTime"];

struct Controller<'a> {
    cluster: &'a Arc<Cluster>,
    events: &'a Events,
    queue: Queue<Key>,
    /// Each policy's UID and last run, which its status shows only later.
    last_runs: Mutex<BTreeMap<Key, (Str, Timestamp)>>,
}

pub async fn run(cluster: &Arc<Cluster>, events: &Events) {
    let queue = Queue::new("cleanup-controller", &cluster.observers);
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
}

impl<'a> Plan<'a> {
    fn of(policy: &'a Policy) -> Option<Self> {
        if let Some(spec) = policy.as_cleanup().map(|cleanup| cleanup.spec()) {
            let propagation = spec.deletion_propagation_policy.map(Into::into);
            return Some(Self {
                schedule: &spec.schedule,
                propagation,
                label_selector: String::new(),
            });
        }
        let Spec::Deleting(spec) = policy.as_cel()?.spec() else { return None };
        let selector = spec.match_constraints.as_ref().and_then(|it| it.object_selector.as_ref());
        Some(Self {
            schedule: &spec.schedule,
            propagation: spec.deletion_propagation_policy.map(Into::into),
            label_selector: selector.map(|selector| selector.to_query()).unwrap_or_default(),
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
        let pass = Pass { controller: self, set: &snapshot.set, policy, plan };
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
    fn announce(&self, policy: &Policy, object: Option<&Value>, error: Option<&str>) {
        let (verb, done) = if policy.as_cleanup().is_some() {
            ("clean up", "cleaned up")
        } else {
            ("delete", "deleted")
        };
        let related = object.map(Reference::of);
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
        let note = Redactor::of(object).redact(note.into());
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
            note,
        });
    }
}

/// One passing failure is enough to have the run repeated. The queue logs it.
fn note_outage(failures: &mut Vec<Failure>, failure: Failure, object: &Value) {
    if failure.is_passing && !failures.iter().any(|known| known.is_passing) {
        failures.push(failure.redacted(&Redactor::of([object])));
    }
}

/// One run of one policy.
struct Pass<'a> {
    controller: &'a Controller<'a>,
    set: &'a Arc<PolicySet>,
    policy: &'a Arc<Policy>,
    plan: Plan<'a>,
}

impl Pass<'_> {
    async fn run(&self) -> Result<(), Failure> {
        let (catalog, mut failures) = (self.controller.cluster.discovery.catalog(), Vec::new());
        for resource in matched_resources(self.policy, &catalog) {
            if catalog.of_kind(&resource.kind).is_some_and(|served| served.supports("delete")) {
                let listed = self.clean(&resource, &mut failures).await;
                failures.extend(
                    listed.err().inspect(|failure| self.account(&resource, None, Some(failure))),
                );
            }
        }
        Failure::of_all(failures)
    }

    /// Fails if the list does. An outage on an object goes to `failures`.
    async fn clean(
        &self,
        resource: &ApiResource,
        failures: &mut Vec<Failure>,
    ) -> Result<(), Failure> {
        let cluster = self.controller.cluster;
        let collection = Collection::of(resource)
            .in_namespace(&self.policy.name().namespace)
            .with_managed_fields();
        let mut objects = cluster.client.pager(collection.labelled(&self.plan.label_selector));
        loop {
            let mut batch = Vec::new();
            while batch.len() < BATCH
                && let Some(object) = objects.next().await?
            {
                let mut request = stored_request(resource, object);
                if self.is_eligible(&request) {
                    request.namespace_object = cluster.namespace(&request.namespace).await?;
                    batch.push(request);
                }
            }
            let is_last = batch.len() < BATCH;
            for (object, verdict) in self.decide(batch).await? {
                // A long run must not outlive the policy that it was started for.
                if !cluster
                    .snapshot()
                    .get(self.policy)
                    .and_then(Stored::policy)
                    .is_some_and(|it| Arc::ptr_eq(it, self.policy))
                {
                    return Ok(());
                }
                let outcome = match verdict {
                    Ok(()) => self.delete(resource, &object).await,
                    Err(failure) => Err(failure),
                };
                if outcome != Ok(false) {
                    self.account(resource, Some(&object), outcome.as_ref().err());
                }
                if let Err(failure) = outcome {
                    note_outage(failures, failure, &object);
                }
            }
            if is_last {
                return Ok(());
            }
        }
    }

    fn is_eligible(&self, request: &Request) -> bool {
        let (cluster, object) = (self.controller.cluster, &request.object);
        let is_protected = cluster.args.protect_managed_resources && metadata::is_managed(object);
        !is_protected
            && !metadata::is_terminating(object)
            && !cluster.config().filters(&request.kind, "", &request.namespace, &request.name)
    }

    /// The objects that should go, and those that could not be decided.
    async fn decide(
        &self,
        batch: Vec<Request>,
    ) -> Result<Vec<(Value, Result<(), Failure>)>, Failure> {
        let cluster = self.controller.cluster;
        let (set, policy, config) = (self.set.clone(), self.policy.clone(), cluster.config());
        let verdicts = cluster.evaluate(
            policy.name().namespace.clone(),
            LOOKUP_PATIENCE,
            move |environment| {
                let witness = Witness::new(environment);
                let decide = |request: Request| {
                    let result = Evaluation::new(&set, &request, &witness, &config.engine)
                        .run_policy(Stage::Delete, &policy);
                    let (rule, lookups) = (result.rules.first(), witness.take_notes());
                    let problem = match rule? {
                        rule if rule.outcome == Outcome::Error => Some(rule.message()),
                        rule if !rule.effects.contains(&Effect::Delete) => return None,
                        _ => lookups.failure.map(|error| format!("a lookup failed: {error}")),
                    };
                    let failure =
                        problem.map(|message| Failure { message, is_passing: lookups.outage });
                    Some((request.object, failure.map_or(Ok(()), Err)))
                };
                batch.into_iter().filter_map(decide).collect()
            },
        );
        Ok(verdicts.await?)
    }

    async fn delete(&self, resource: &ApiResource, object: &Value) -> Result<bool, Failure> {
        let Reference { namespace, name, uid, .. } = Reference::of(object);
        let collection = Collection::of(resource).in_namespace(&namespace);
        Ok(self
            .controller
            .cluster
            .client
            .delete(&collection, &name, &uid, self.plan.propagation)
            .await?)
    }

    fn account(&self, resource: &ApiResource, object: Option<&Value>, failure: Option<&Failure>) {
        let namespace = object.map_or(self.policy.name().namespace.as_str(), |it| {
            it.str_at(&["metadata", "namespace"])
        });
        metrics::deletion(
            self.policy,
            resource,
            namespace,
            self.plan.propagation,
            failure.is_none(),
        );
        self.controller.announce(
            self.policy,
            object,
            failure.map(|failure| failure.message.as_str()),
        );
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
    fn an_outage_counts_after_a_refusal_and_quotes_no_secret() {
        let secret = value!({"kind": "Secret", "stringData": {"token": "hush"}});
        let outage = |message: &str| Failure { message: message.into(), is_passing: true };
        let mut failures = vec![Failure::lasting("forbidden")];
        for failure in [Failure::lasting("refused"), outage("GET /hush"), outage("again")] {
            note_outage(&mut failures, failure, &secret);
        }
        assert_eq!(failures, [Failure::lasting("forbidden"), outage("GET /**REDACTED**")]);
    }
}
