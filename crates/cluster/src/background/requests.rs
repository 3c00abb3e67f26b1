//! Works through the stored UpdateRequests, and removes each when it is done.

use std::time::{Duration, Instant};

use kanon_api::Typed;
use kanon_api::update_request::{State, UpdateRequestStatus};
use kanon_engine::{Operation, Request};
use kanon_value::{Map, Str, Value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::handover::is_background_user;
use super::ledger::{FIRST_REPAIR_PAUSE, Reasons};
use super::lineage::LONGEST_CHAIN;
use super::order::{self, Action, Order};
use super::rules::Rule;
use super::{Controller, Failure, Job, Progress, announce};
use crate::api::{ApiError, Collection, Mirror};
use crate::metadata;
use crate::queue::Queue;
use crate::telemetry::metrics;

/// The API server gives a write 34 seconds, its admission included.
const WRITE_PATIENCE: Duration = Duration::from_secs(35);
/// How far this process's view of the policies may lag behind admission's.
const POLICY_PATIENCE: Duration = Duration::from_secs(3);
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub async fn run(controller: &Controller) {
    let cluster = &controller.cluster;
    let collection = order::collection(cluster);
    let requests = Requests {
        controller,
        waiting: Mirror::start_trimmed(
            &cluster.client,
            collection.clone().metadata_only(),
            revision,
        ),
        collection,
        queue: Queue::new("background", &cluster.observers),
        attempts: Mutex::default(),
    };
    let work = requests.queue.run(cluster.args.gen_workers, |name| requests.reconcile(name));
    tokio::join!(requests.follow(), work);
}

/// Changes with the spec, and not with the status.
fn revision(document: Value) -> Value {
    let kept =
        ["name", "uid", "generation"].map(|key| (key, document.at(&["metadata", key]).clone()));
    Map::from_iter(kept).into()
}

/// How far one revision of an UpdateRequest has come.
struct Attempt {
    revision: Value,
    began: Instant,
    /// For each order; `None` once it is done.
    progress: Vec<Option<Progress>>,
    /// The trigger as it was last acted on.
    acted_on: Option<Value>,
    /// Stands in for the old object of an update that was merged into one already acted on.
    old_object: Option<Value>,
}

enum Step {
    Done,
    /// Too early to tell, for this reason.
    Wait(&'static str),
}

struct Requests<'a> {
    controller: &'a Controller,
    collection: Collection,
    waiting: Mirror,
    queue: Queue<Str>,
    attempts: Mutex<FxHashMap<Str, Attempt>>,
}

impl Requests<'_> {
    async fn follow(&self) {
        let mut changes = self.waiting.changes();
        self.waiting.all().iter().for_each(|it| self.queue.add(it.str_at(&["name"]).into()));
        loop {
            if changes.is_empty() {
                metrics::update_requests(self.collection.namespace(), self.waiting.count());
            }
            let Some(change) = changes.recv().await else { return };
            self.queue.add(change.name.name);
        }
    }

    async fn reconcile(&self, name: Str) -> Result<(), Failure> {
        let client = &self.controller.cluster.client;
        let document = match self.waiting.get(self.collection.namespace(), &name) {
            Some(_) => client.find(&self.collection, &name).await?,
            None => None,
        };
        let earlier = self.attempts.lock().remove(&name);
        let Some(document) = document else { return Ok(()) };
        let is_finished = matches!(document.str_at(&["status", "state"]), "Completed" | "Skip");
        let catalog = self.controller.cluster.discovery.catalog();
        let orders = if is_finished { Vec::new() } else { Order::read(&document, &catalog) };
        let mut attempt = Attempt::resume(earlier, &document, orders.len());
        let outcome = self.advance(&orders, &mut attempt).await;
        let waited = attempt.began.elapsed();
        self.attempts.lock().insert(name.clone(), attempt);
        match outcome {
            Ok(Step::Done) => {}
            Ok(Step::Wait(reason)) => {
                if waited > POLICY_PATIENCE {
                    self.show_failure(document, reason, 0).await;
                }
                self.queue.add_after(name, (waited / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT));
                return Ok(());
            }
            Err(failure) if failure.is_final(self.queue.failures(&name)) => {
                let policy = document.str_at(&["spec", "policy"]);
                tracing::error!(policy, error = %failure, "giving up an UpdateRequest");
            }
            Err(failure) => {
                self.show_failure(document, &failure.message, self.queue.failures(&name)).await;
                return Err(failure);
            }
        }
        match client.delete_unchanged(&self.collection, &document).await {
            // More work was merged in, which the watch brings.
            Ok(_) | Err(ApiError::Conflict(_)) => {
                self.queue.add_after(name, LONGEST_WAIT);
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn show_failure(&self, mut document: Value, message: &str, retries: u32) {
        let shown = UpdateRequestStatus::read(document.at(&["status"]));
        let status = UpdateRequestStatus {
            state: State::Failed,
            message: message.into(),
            retry_count: retries.into(),
            ..shown.clone()
        };
        if status != shown {
            document.set_at(&["status"], status.encode());
            let statuses = self.collection.clone().subresource("status");
            if let Err(error) = self.controller.cluster.client.replace(&statuses, &document).await {
                tracing::debug!(%error, "cannot write the status of an UpdateRequest");
            }
        }
    }

    async fn advance(&self, orders: &[Order], attempt: &mut Attempt) -> Result<Step, Failure> {
        let (mut failures, mut step) = (Vec::new(), Step::Done);
        let mut all_progress = std::mem::take(&mut attempt.progress);
        for (order, slot) in orders.iter().zip(&mut all_progress) {
            let Some(progress) = slot else { continue };
            match self.controller.carry_out(order, attempt, progress).await {
                Ok(Step::Done) => *slot = None,
                Ok(wait) => step = wait,
                Err(failure) => failures.push(failure),
            }
        }
        attempt.progress = all_progress;
        Failure::of_all(failures).map(|()| step)
    }
}

impl Attempt {
    fn resume(earlier: Option<Self>, document: &Value, orders: usize) -> Self {
        let revision = revision(document.clone());
        let old_object = match earlier {
            Some(earlier) if earlier.revision == revision => return earlier,
            Some(earlier) if earlier.revision.get("uid") == revision.get("uid") => {
                earlier.acted_on.or(earlier.old_object)
            }
            _ => None,
        };
        let progress = vec![Some(Progress::default()); orders];
        Self { revision, began: Instant::now(), progress, acted_on: None, old_object }
    }
}

/// What became of an admitted request.
#[derive(Debug, PartialEq, Eq)]
enum Fate {
    Stored,
    /// Not stored so far: a later webhook may still refuse it, or has.
    Unknown,
    /// Its object has since been deleted.
    Overtaken,
}

fn version(object: &Value) -> &str {
    object.str_at(&["metadata", "resourceVersion"])
}

fn fate(request: &Request, stored: Option<&Value>) -> Fate {
    // A mutating webhook sees a new object before it has a UID.
    let uid = metadata::uid(request.subject());
    match (request.operation, stored.filter(|it| uid.is_empty() || metadata::uid(it) == uid)) {
        (Operation::Create, None) => Fate::Unknown,
        (Operation::Update, None) => Fate::Overtaken,
        (Operation::Update, Some(stored)) if version(stored) == version(&request.object) => {
            Fate::Unknown
        }
        (Operation::Delete, Some(stored)) if !metadata::is_terminating(stored) => Fate::Unknown,
        _ => Fate::Stored,
    }
}

impl Controller {
    async fn carry_out(
        &self,
        order: &Order,
        attempt: &mut Attempt,
        progress: &mut Progress,
    ) -> Result<Step, Failure> {
        let (task, waited) = (&order.task(), attempt.began.elapsed());
        if let Action::Remove(kinds) = &order.action {
            return self.remove(order, kinds).await.map(|()| Step::Done);
        }
        let _lock = self.lock(task).await;
        let snapshot = &*self.cluster.snapshot();
        let policy = match order.policy.stored(snapshot).map(|stored| stored.policy()) {
            Some(Some(policy)) => policy,
            Some(None) => return Err(Failure::lasting("the policy does not compile")),
            None if waited < POLICY_PATIENCE => return Ok(Step::Wait("the policy does not exist")),
            None => return Ok(Step::Done),
        };
        let mut rules = Rule::all(policy, order.policy.stage());
        rules.retain(|rule| order.rules.iter().any(|name| name == rule.name));
        let mut job = Job { task, snapshot, policy, trigger: &order.trigger, depth: 0 };
        let Action::Admitted(request) = &order.action else {
            if !rules.iter().any(|rule| rule.synchronize || rule.existing) {
                return Ok(Step::Done);
            }
            if waited < FIRST_REPAIR_PAUSE {
                return Ok(Step::Wait("a target is being deleted"));
            }
            for rule in rules.iter().filter(|rule| rule.synchronize) {
                self.downstream.ledger().record(task, job.trigger).bind(rule.name);
            }
            let reasons = Reasons { swept: true, disturbed: true, policy_changed: false };
            return self.visit(&job, rules, reasons, progress).await.map(|()| Step::Done);
        };
        let mut request = Request::clone(request);
        match self.confirm(&job, &mut request).await? {
            Fate::Stored => {}
            Fate::Unknown if waited < WRITE_PATIENCE => {
                return Ok(Step::Wait(
                    "the request has not changed its object; it may have been refused",
                ));
            }
            // The last of several merged updates was refused, but an earlier one was not.
            Fate::Unknown
                if request.operation == Operation::Update
                    && version(&request.object) != version(&request.old_object) => {}
            Fate::Unknown | Fate::Overtaken => return Ok(Step::Done),
        }
        if request.operation == Operation::Update {
            request.old_object = attempt.old_object.clone().unwrap_or(request.old_object);
            attempt.acted_on = Some(request.object.clone());
        }
        if is_background_user(&self.cluster.args, &request.user.username) {
            job.depth = self.lineage.depth(request.subject());
        }
        if job.depth >= LONGEST_CHAIN {
            let message = format!(
                "stopped: it keeps being triggered by the writes of policies, {LONGEST_CHAIN} in a row"
            );
            tracing::error!(policy = %policy.name(), trigger = %job.trigger.name, "{message}");
            announce::failure(
                &self.events,
                policy,
                order.policy.stage(),
                "",
                job.trigger,
                &message,
            );
        } else if job.is_generating() {
            self.generate_for(&job, &rules, request, progress).await?;
        } else {
            self.mutate(&job, &rules, request, true, progress).await?;
        }
        Ok(Step::Done)
    }

    /// Looks for the effect of `request`, and puts the stored object in it. A subresource, or an
    /// object that has no name yet, cannot be looked for.
    async fn confirm(&self, job: &Job<'_>, request: &mut Request) -> Result<Fate, Failure> {
        if !request.subresource.is_empty() || job.trigger.name.is_empty() {
            return Ok(Fate::Stored);
        }
        let collection =
            Collection::new(&request.object_kind.api_version(), &request.resource.resource);
        let stored = match self
            .cluster
            .client
            .find(&collection.in_namespace(&job.trigger.namespace), &job.trigger.name)
            .await
        {
            // Kyverno asks for no right to read the trigger of a mutation.
            Err(ApiError::Forbidden(_)) if !job.is_generating() => return Ok(Fate::Stored),
            Err(error @ ApiError::Forbidden(_)) => {
                let message = format!("cannot read the trigger: {error}");
                announce::failure(
                    &self.events,
                    job.policy,
                    job.task.policy.stage(),
                    "",
                    job.trigger,
                    &message,
                );
                return Err(Failure::lasting(message));
            }
            stored => stored?,
        };
        let fate = fate(request, stored.as_ref());
        if let Some(mut stored) = stored.filter(|_| request.operation != Operation::Delete) {
            // Classic mutations copy the version that the update replaced, to restart a workload.
            let replaced = version(&request.object);
            if job.task.policy.is_classic() && !job.is_generating() && !replaced.is_empty() {
                stored.set_at(&["metadata", "resourceVersion"], replaced);
            }
            request.object = stored;
        }
        Ok(fate)
    }
}

#[cfg(test)]
mod tests {
    use kanon_engine::Origin;
    use kanon_value::value;

    use super::*;

    #[test]
    fn a_request_counts_once_the_stored_object_shows_it() {
        use {Fate::*, Operation::*};
        let object = |uid, version| value!({"metadata": {"uid": uid, "resourceVersion": version}});
        let mut terminating = object("a", "2");
        terminating.set_at(&["metadata", "deletionTimestamp"], "now");
        for (operation, stored, expected) in [
            (Create, None, Unknown),
            (Create, Some(object("other", "1")), Unknown),
            (Create, Some(object("a", "1")), Stored),
            (Update, Some(object("a", "1")), Unknown),
            (Update, Some(object("a", "2")), Stored),
            (Update, Some(object("other", "2")), Overtaken),
            (Delete, Some(object("a", "2")), Unknown),
            (Delete, Some(terminating), Stored),
            (Delete, Some(object("other", "2")), Stored),
            (Delete, None, Stored),
        ] {
            let request =
                Request::create(Origin::Background, object("a", "1"), "").with_operation(operation);
            assert_eq!(fate(&request, stored.as_ref()), expected, "{operation} {stored:?}");
        }
    }
}
