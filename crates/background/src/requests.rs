//! Works through the stored UpdateRequests, and removes each when it is done.

use std::time::{Duration, Instant};

use kanon_api::Typed;
use kanon_api::update_request::{State, UpdateRequestStatus};
use kanon_client::{ApiError, Collection, metadata};
use kanon_cluster::queue::Queue;
use kanon_engine::Request;
use kanon_telemetry::metrics;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::backlog::{self, Backlog, Charge};
use crate::confirm::with_replaced_version;
use crate::evidence::{Before, Evidence, Fate, Trace, WRITE_SECONDS};
use crate::handover::is_background_user;
use crate::ledger::FIRST_REPAIR_PAUSE;
use crate::lineage::LONGEST_CHAIN;
use crate::order::{self, Action, Order};
use crate::room::Room;
use crate::rules::Rule;
use crate::{Controller, Failure, Job, Progress, announce};

const WRITE_PATIENCE: Duration = Duration::from_secs(WRITE_SECONDS);
/// How far this process's view of the policies may lag behind admission's.
const POLICY_PATIENCE: Duration = Duration::from_secs(3);
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(4);
const NOT_WRITTEN: &str = "the request has not changed its object; it may have been refused";

/// Whose share an UpdateRequest takes, and its name.
type Key = (Str, Str);

pub async fn run(controller: &Controller) {
    let cluster = &controller.cluster;
    let queue = |name| Queue::new(name).by_namespace(|key: &Key| key.0.clone());
    let requests = Requests {
        controller,
        collection: order::collection(cluster),
        backlog: Backlog::start(cluster),
        queue: queue("background"),
        questions: queue("background-reads"),
        attempts: Mutex::default(),
    };
    tokio::join!(
        requests.follow(),
        requests.queue.run(controller.settings.workers, |key| requests.reconcile(key)),
        requests.questions.run(controller.settings.workers, |key| requests.answer(key)),
    );
}

/// How far one revision of an UpdateRequest has come.
struct Attempt {
    /// Its entry in the backlog, which does not change with the status.
    revision: Value,
    began: Instant,
    /// For each order; `None` once it is done.
    progress: Vec<Option<Progress>>,
    /// Whether its request was seen to have taken place.
    is_confirmed: bool,
    /// Whether it waits for the right to read the trigger.
    is_blind: bool,
}

enum Step {
    Done,
    /// Too early to tell, for this reason.
    Wait(&'static str),
}

struct Requests<'a> {
    controller: &'a Controller,
    collection: Collection,
    backlog: Backlog,
    queue: Queue<Key>,
    /// Apart from `queue`, since admission waits for these.
    questions: Queue<Key>,
    attempts: Mutex<FxHashMap<Str, Attempt>>,
}

impl Requests<'_> {
    async fn follow(&self) {
        let mut changes = self.backlog.waiting.changes();
        self.backlog.waiting.all().iter().for_each(|entry| self.add(entry));
        loop {
            if changes.is_empty() {
                metrics::update_requests(self.collection.namespace(), self.backlog.waiting.count());
            }
            let Some(change) = changes.recv().await else { return };
            change.new.or(change.old).inspect(|entry| self.add(entry));
        }
    }

    fn add(&self, entry: &Value) {
        let queue = if backlog::is_asked(entry) { &self.questions } else { &self.queue };
        queue.add((Charge::read(entry).namespace(), entry.str_at(&["name"]).into()));
    }

    /// One that is too heavy or too deep to parse is removed, or it would take its share for good.
    async fn read(&self, room: &Room<'_>, name: &str) -> Result<Option<Value>, Failure> {
        let client = &self.controller.cluster.client;
        let Some(stored) = client.find_unparsed(&self.collection, name).await? else {
            return Ok(None);
        };
        match room.parse(&stored).await {
            Ok(document) => Ok(Some(document)),
            Err(error) => {
                tracing::error!(name, %error, "giving up an UpdateRequest");
                client.delete_version(&self.collection, &stored.identity, None).await?;
                Ok(None)
            }
        }
    }

    fn orders(&self, document: &Value) -> Result<Vec<Order>, Failure> {
        if matches!(document.str_at(&["status", "state"]), "Completed" | "Skip") {
            return Ok(Vec::new());
        }
        // A newer release wrote it, and may be about to lead.
        Order::read(document, &self.controller.cluster.discovery.catalog())
            .map_err(|error| Failure::passing(error.to_string()))
    }

    /// Makes the first read, for which admission lacks the right.
    async fn answer(&self, (namespace, name): Key) -> Result<(), Failure> {
        let room = &Room::new(&self.controller.cluster, namespace);
        let Some(mut document) = self.read(room, &name).await? else { return Ok(()) };
        if let Some(Order { action: Action::Admitted(request, Some(evidence)), .. }) =
            self.orders(&document)?.pop()
            && evidence.before == Before::Asked
        {
            room.keep(Some(&document));
            self.controller.read_before(room, &request, *evidence).await.write(&mut document);
            match self.controller.cluster.client.replace(&self.collection, &document).await {
                Ok(_) | Err(ApiError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn reconcile(&self, key: Key) -> Result<(), Failure> {
        let (cluster, (namespace, name)) = (&self.controller.cluster, &key);
        let room = &Room::new(cluster, namespace.clone());
        let document = match self.backlog.waiting.get(self.collection.namespace(), name) {
            Some(_) => self.read(room, name).await?,
            None => None,
        };
        let Some(document) = document else {
            self.attempts.lock().remove(name);
            return Ok(());
        };
        room.keep(Some(&document));
        let (orders, revision) = (self.orders(&document)?, backlog::entry(document.clone()));
        let owner = Charge::read(&revision).owner;
        let mut attempt =
            Attempt::resume(self.attempts.lock().remove(name), revision, orders.len());
        let outcome = self.advance(room, &orders, &mut attempt).await;
        let (waited, failures) = (attempt.began.elapsed(), self.queue.failures(&key));
        // What may never have happened must not get real requests refused.
        let is_in_the_way = attempt.is_blind
            && self.backlog.used_by(&owner)
                > backlog::share(cluster.config().update_request_threshold) / 2;
        self.attempts.lock().insert(name.clone(), attempt);
        match outcome {
            Ok(Step::Done) => {}
            Ok(Step::Wait(reason)) => {
                if waited > POLICY_PATIENCE {
                    self.show_failure(document, reason, 0).await;
                }
                self.queue.add_after(key, (waited / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT));
                return Ok(());
            }
            Err(failure) if failure.is_hopeless(failures) || is_in_the_way => {
                let policy = document.str_at(&["spec", "policy"]);
                tracing::error!(policy, error = %failure, "giving up an UpdateRequest");
            }
            Err(failure) => {
                self.show_failure(document, &failure.message, failures).await;
                return Err(failure);
            }
        }
        match cluster.client.delete_unchanged(&self.collection, &document).await {
            // More work was merged in, which the watch brings.
            Ok(_) | Err(ApiError::Conflict(_)) => {
                self.queue.add_after(key, LONGEST_WAIT);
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

    async fn advance(
        &self,
        room: &Room<'_>,
        orders: &[Order],
        attempt: &mut Attempt,
    ) -> Result<Step, Failure> {
        let (mut failures, mut step) = (Vec::new(), Step::Done);
        let mut all_progress = std::mem::take(&mut attempt.progress);
        for (order, slot) in orders.iter().zip(&mut all_progress) {
            let Some(progress) = slot else { continue };
            match self.controller.carry_out(room, order, attempt, progress).await {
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
    fn resume(earlier: Option<Self>, revision: Value, orders: usize) -> Self {
        match earlier {
            Some(it) if it.revision == revision => it,
            // Another review of the write that is being acted on adds nothing.
            Some(it) if it.is_confirmed && it.revision.get("uid") == revision.get("uid") => it,
            _ => Self {
                revision,
                began: Instant::now(),
                progress: vec![Some(Progress::default()); orders],
                is_confirmed: false,
                is_blind: false,
            },
        }
    }

    /// What is left to do for a request that has not taken place.
    fn wait_for_write(&self) -> Step {
        if self.began.elapsed() < WRITE_PATIENCE { Step::Wait(NOT_WRITTEN) } else { Step::Done }
    }
}

impl Controller {
    async fn carry_out(
        &self,
        room: &Room<'_>,
        order: &Order,
        attempt: &mut Attempt,
        progress: &mut Progress,
    ) -> Result<Step, Failure> {
        let (task, waited) = (&order.task(), attempt.began.elapsed());
        if let Action::Remove(kinds, listed) = &order.action {
            room.end_turn();
            return self.remove(order, kinds, listed).await.map(|()| Step::Done);
        }
        let _lock = match self.locks.try_lock(task) {
            Some(lock) => lock,
            // The job that has the lock may be waiting for this one's turn.
            None if room.has_turn() => return Ok(Step::Wait("the trigger is being worked on")),
            None => self.locks.lock(task).await,
        };
        let snapshot = &*self.cluster.snapshot();
        let policy = match order.policy.stored(snapshot).map(|stored| stored.policy()) {
            Some(Some(policy)) => policy,
            Some(None) => return Err(Failure::lasting("the policy does not compile")),
            None if waited < POLICY_PATIENCE => return Ok(Step::Wait("the policy does not exist")),
            None => return Ok(Step::Done),
        };
        let mut rules = Rule::all(policy, order.policy.stage());
        rules.retain(|rule| order.rules.iter().any(|name| name == rule.name));
        let job = Job { task, snapshot, policy, trigger: &order.trigger, room, depth: 0 };
        match &order.action {
            Action::Admitted(request, evidence) => {
                let (request, evidence) = (Request::clone(request), evidence.as_deref());
                self.act_on(job, &rules, request, evidence, attempt, progress).await
            }
            _ if !rules.iter().any(|rule| rule.synchronize || rule.existing) => Ok(Step::Done),
            _ if waited < FIRST_REPAIR_PAUSE => Ok(Step::Wait("a target is being deleted")),
            Action::Restore(proof) => match self.restore(&job, rules, proof, progress).await? {
                Fate::Pending => Ok(attempt.wait_for_write()),
                _ => Ok(Step::Done),
            },
            _ => self.visit_bound(&job, rules, progress).await.map(|()| Step::Done),
        }
    }

    async fn act_on(
        &self,
        mut job: Job<'_>,
        rules: &[Rule<'_>],
        mut request: Request,
        evidence: Option<&Evidence>,
        attempt: &mut Attempt,
        progress: &mut Progress,
    ) -> Result<Step, Failure> {
        // Admission settles these before it answers.
        if evidence.is_some_and(|it| matches!(it.before, Before::Asked | Before::Otherwise)) {
            return Ok(attempt.wait_for_write());
        }
        let fate = self.confirm(&job, &mut request, evidence).await;
        attempt.is_blind = !attempt.is_confirmed && fate.as_ref().is_err_and(Failure::lacks_right);
        let took_place = match fate? {
            Fate::Never => return Ok(Step::Done),
            Fate::Pending if attempt.is_confirmed => return Ok(Step::Done),
            Fate::Pending => return Ok(attempt.wait_for_write()),
            _ if attempt.is_confirmed => true,
            Fate::Superseded => false,
            Fate::Stored => evidence.is_none_or(|evidence| {
                self.is_first(&job, &request, evidence, attempt.revision.str_at(&["uid"]))
            }),
        };
        attempt.is_confirmed = took_place && evidence.is_some();
        let (policy, stage) = (job.policy, job.task.policy.stage());
        if is_background_user(&self.cluster.settings, &request.user.username) {
            job.depth = self.lineage.depth(request.subject());
        }
        if !took_place
            && evidence.is_some_and(|it| it.before == Before::Unread)
            && !metadata::is_terminating(&request.old_object)
            && (Trace::of(&request) == Trace::Eviction
                || request.object.is_null() && rules.iter().any(|rule| rule.fires_on_delete))
        {
            let message =
                "passed over a deletion: no controller could read the trigger before it went";
            announce::failure(&self.events, policy, stage, "", job.trigger, message);
        }
        if job.depth >= LONGEST_CHAIN {
            let message = format!(
                "stopped: it keeps being triggered by the writes of policies, {LONGEST_CHAIN} in a row"
            );
            tracing::error!(policy = %policy.name(), trigger = %job.trigger.name, "{message}");
            announce::failure(&self.events, policy, stage, "", job.trigger, &message);
        } else if job.is_generating() && (took_place || rules.iter().any(|rule| rule.synchronize)) {
            self.generate_for(&job, rules, request, took_place, progress).await?;
        } else if took_place {
            self.mutate(&job, rules, with_replaced_version(&job, request), true, progress).await?;
        }
        Ok(Step::Done)
    }
}
