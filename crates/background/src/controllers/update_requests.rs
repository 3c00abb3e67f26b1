//! Works through the stored UpdateRequests, and removes each when it is done.

use std::time::Duration;

use kanon_api::Typed;
use kanon_api::update_request::{State, UpdateRequestStatus};
use kanon_client::{ApiError, Collection, metadata};
use kanon_cluster::failure::Failure;
use kanon_cluster::queue::Queue;
use kanon_cluster::recent::Recent;
use kanon_engine::Request;
use kanon_telemetry::metrics;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::confirm;
use crate::index::FIRST_REPAIR_PAUSE;
use crate::memory::JobMemory;
use crate::plan::Progress;
use crate::reconcile::{Context, Job, deleted_rules, generate, mutate, trigger};
use crate::rules::Rule;
use crate::update_request::backlog::{self, Backlog, Usage};
use crate::update_request::evidence::{Evidence, FirstRead, WRITE_SECONDS, WriteKind, WriteStatus};
use crate::update_request::{self, Action, WorkItem};
use crate::writer::LONGEST_CHAIN;

const WRITE_TIMEOUT: Duration = Duration::from_secs(WRITE_SECONDS);
/// How far this process's view of the policies may lag behind admission's.
const POLICY_TIMEOUT: Duration = Duration::from_secs(3);
const SHORTEST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(4);
const NOT_WRITTEN: &str = "the request has not changed its object; it may have been refused";

/// The namespace whose quota an UpdateRequest counts against, and its name.
type Key = (Str, Str);

pub async fn run(context: &Context) {
    let cluster = &context.cluster;
    let queue = |name| Queue::new(name).by_namespace(|key: &Key| key.0.clone());
    let requests = UpdateRequests {
        context,
        collection: update_request::collection(cluster),
        backlog: Backlog::start(cluster),
        queue: queue("background"),
        first_reads: queue("background-reads"),
        attempts: Mutex::default(),
        processed: Mutex::default(),
    };
    tokio::join!(
        requests.follow(),
        requests.queue.run(context.settings.workers, |key| requests.reconcile(key)),
        requests.first_reads.run(context.settings.workers, |key| requests.first_read(key)),
    );
}

/// How far one revision of an UpdateRequest has come.
struct Attempt {
    /// Its entry in the backlog, which does not change with the status.
    revision: Value,
    began: Instant,
    /// For each work item; `None` once it is done.
    progress: Vec<Option<Progress>>,
    /// Whether its request was seen to have taken place.
    is_confirmed: bool,
    /// Whether it waits for the right to read the trigger.
    cannot_read_trigger: bool,
}

enum Step {
    Done,
    /// Too early to tell, for this reason.
    Wait(&'static str),
}

struct UpdateRequests<'a> {
    context: &'a Context,
    collection: Collection,
    backlog: Backlog,
    queue: Queue<Key>,
    /// Apart from `queue`, since admission waits for these.
    first_reads: Queue<Key>,
    attempts: Mutex<FxHashMap<Str, Attempt>>,
    /// For each write that was acted on, the UID of its UpdateRequest.
    processed: Mutex<Recent<Str>>,
}

impl UpdateRequests<'_> {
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
        let queue = if backlog::is_delegated(entry) { &self.first_reads } else { &self.queue };
        queue.add((Usage::read(entry).namespace(), entry.str_at(&["name"]).into()));
    }

    /// One that is too heavy or too deep to parse is removed, or it would use up quota for good.
    async fn read(&self, memory: &JobMemory<'_>, name: &str) -> Result<Option<Value>, Failure> {
        let client = &self.context.cluster.client;
        let Some(stored) = client.find_unparsed(&self.collection, name).await? else {
            return Ok(None);
        };
        match memory.parse(&stored).await {
            Ok(document) => Ok(Some(document)),
            Err(error) => {
                tracing::error!(name, %error, "giving up an UpdateRequest");
                client.delete_version(&self.collection, &stored.identity, None).await?;
                Ok(None)
            }
        }
    }

    fn items(&self, document: &Value) -> Result<Vec<WorkItem>, Failure> {
        if matches!(document.str_at(&["status", "state"]), "Completed" | "Skip") {
            return Ok(Vec::new());
        }
        // A newer release wrote it, and may be about to lead.
        WorkItem::read(document, &self.context.cluster.discovery.catalog())
            .map_err(|error| Failure::transient(error.to_string()))
    }

    /// Makes the first read, for which admission lacks the right.
    async fn first_read(&self, (namespace, name): Key) -> Result<(), Failure> {
        let memory = &JobMemory::new(&self.context.cluster, namespace);
        let Some(mut document) = self.read(memory, &name).await? else { return Ok(()) };
        if let Some(WorkItem { action: Action::Admitted(request, Some(evidence)), .. }) =
            self.items(&document)?.pop()
            && evidence.first_read == FirstRead::Delegated
        {
            memory.keep(Some(&document));
            confirm::first_read(memory, &request, *evidence).await.write(&mut document);
            match self.context.cluster.client.replace(&self.collection, &document).await {
                Ok(_) | Err(ApiError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn reconcile(&self, key: Key) -> Result<(), Failure> {
        let cluster = &self.context.cluster;
        let (namespace, name) = &key;
        let memory = &JobMemory::new(cluster, namespace.clone());
        let document = match self.backlog.waiting.get(self.collection.namespace(), name) {
            Some(_) => self.read(memory, name).await?,
            None => None,
        };
        let Some(document) = document else {
            self.attempts.lock().remove(name);
            return Ok(());
        };
        memory.keep(Some(&document));
        let items = self.items(&document)?;
        let revision = backlog::entry(document.clone());
        let owner = Usage::read(&revision).owner;
        let mut attempt = Attempt::resume(self.attempts.lock().remove(name), revision, items.len());
        let outcome = self.advance(memory, &items, &mut attempt).await;
        let waited = attempt.began.elapsed();
        let failures = self.queue.failures(&key);
        // Requests that cannot be confirmed must not fill the quota, and get real ones refused.
        let wastes_quota = attempt.cannot_read_trigger
            && self.backlog.used_by(&owner)
                > backlog::quota(cluster.config().update_request_threshold) / 2;
        self.attempts.lock().insert(name.clone(), attempt);
        match outcome {
            Ok(Step::Done) => {}
            Ok(Step::Wait(reason)) => {
                if waited > POLICY_TIMEOUT {
                    self.show_failure(document, reason, 0).await;
                }
                self.queue.add_after(key, (waited / 2).clamp(SHORTEST_WAIT, LONGEST_WAIT));
                return Ok(());
            }
            Err(failure) if failure.should_give_up(failures) || wastes_quota => {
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
            if let Err(error) = self.context.cluster.client.replace(&statuses, &document).await {
                tracing::debug!(%error, "cannot write the status of an UpdateRequest");
            }
        }
    }

    async fn advance(
        &self,
        memory: &JobMemory<'_>,
        items: &[WorkItem],
        attempt: &mut Attempt,
    ) -> Result<Step, Failure> {
        let mut failures = Vec::new();
        let mut step = Step::Done;
        let mut all_progress = std::mem::take(&mut attempt.progress);
        for (item, slot) in items.iter().zip(&mut all_progress) {
            let Some(progress) = slot else { continue };
            match self.process(memory, item, attempt, progress).await {
                Ok(Step::Done) => *slot = None,
                Ok(wait) => step = wait,
                Err(failure) => failures.push(failure),
            }
        }
        attempt.progress = all_progress;
        Failure::of_all(failures).map(|()| step)
    }

    async fn process(
        &self,
        memory: &JobMemory<'_>,
        item: &WorkItem,
        attempt: &mut Attempt,
        progress: &mut Progress,
    ) -> Result<Step, Failure> {
        let task = &item.task();
        let waited = attempt.began.elapsed();
        if let Action::DeleteDownstream(kinds, listed) = &item.action {
            memory.release();
            return deleted_rules::delete_downstreams(self.context, item, kinds, listed)
                .await
                .map(|()| Step::Done);
        }
        let _lock = match self.context.locks.try_lock(task) {
            Some(lock) => lock,
            // The job that has the lock may be waiting for this one's memory.
            None if memory.has_reservation() => {
                return Ok(Step::Wait("the trigger is being worked on"));
            }
            None => self.context.locks.lock(task).await,
        };
        let snapshot = &*self.context.cluster.snapshot();
        let policy = match item.policy.stored(snapshot).map(|stored| stored.policy()) {
            Some(Some(policy)) => policy,
            Some(None) => return Err(Failure::permanent("the policy does not compile")),
            None if waited < POLICY_TIMEOUT => return Ok(Step::Wait("the policy does not exist")),
            None => return Ok(Step::Done),
        };
        let rules = Rule::named(policy, item.policy.stage(), &item.rules);
        let job = Job {
            context: self.context,
            task,
            snapshot,
            policy,
            trigger: &item.trigger,
            memory,
            depth: 0,
        };
        match &item.action {
            Action::Admitted(request, evidence) => {
                let request = Request::clone(request);
                self.process_admitted(job, &rules, request, evidence.as_deref(), attempt, progress)
                    .await
            }
            _ if !rules.iter().any(|rule| rule.synchronize || rule.existing) => Ok(Step::Done),
            _ if waited < FIRST_REPAIR_PAUSE => Ok(Step::Wait("a target is being deleted")),
            action => {
                let status = match action {
                    Action::Restore(proof) => confirm::downstream_loss(&job, proof).await?,
                    _ => WriteStatus::Stored,
                };
                match status {
                    WriteStatus::Pending => return Ok(attempt.wait_for_write()),
                    WriteStatus::Stored => trigger::restore(&job, rules, progress).await?,
                    WriteStatus::Superseded | WriteStatus::Refuted => {}
                }
                Ok(Step::Done)
            }
        }
    }

    async fn process_admitted(
        &self,
        mut job: Job<'_>,
        rules: &[Rule<'_>],
        mut request: Request,
        evidence: Option<&Evidence>,
        attempt: &mut Attempt,
        progress: &mut Progress,
    ) -> Result<Step, Failure> {
        // Admission replaces these before it answers.
        if evidence
            .is_some_and(|it| matches!(it.first_read, FirstRead::Delegated | FirstRead::Differs))
        {
            return Ok(attempt.wait_for_write());
        }
        let status = confirm::second_read(&job, &mut request, evidence).await;
        attempt.cannot_read_trigger =
            !attempt.is_confirmed && status.as_ref().is_err_and(Failure::lacks_right);
        let took_place = match status? {
            WriteStatus::Refuted => return Ok(Step::Done),
            WriteStatus::Pending if attempt.is_confirmed => return Ok(Step::Done),
            WriteStatus::Pending => return Ok(attempt.wait_for_write()),
            _ if attempt.is_confirmed => true,
            WriteStatus::Superseded => false,
            WriteStatus::Stored => evidence.is_none_or(|evidence| {
                let uid = attempt.revision.str_at(&["uid"]);
                confirm::is_first(&mut self.processed.lock(), job.task, &request, evidence, uid)
            }),
        };
        attempt.is_confirmed = took_place && evidence.is_some();
        if crate::is_own(&self.context.cluster, &request) {
            job.depth = self.context.chains.depth(request.subject());
        }
        if !took_place
            && evidence.is_some_and(|it| it.first_read == FirstRead::Unread)
            && !metadata::is_terminating(&request.old_object)
            && (WriteKind::of(&request) == WriteKind::Eviction
                || request.object.is_null() && rules.iter().any(|rule| rule.triggers_on_delete))
        {
            let message =
                "passed over a deletion: no controller could read the trigger before it went";
            job.reporter().failure("", message);
        }
        if job.depth >= LONGEST_CHAIN {
            let message = format!(
                "stopped: it keeps being triggered by the writes of policies, {LONGEST_CHAIN} in a row"
            );
            tracing::error!(policy = %job.policy.name(), trigger = %job.trigger.name, "{message}");
            job.reporter().failure("", &message);
        } else if job.is_generating() && (took_place || rules.iter().any(|rule| rule.synchronize)) {
            generate::for_request(&job, rules, request, took_place, progress).await?;
        } else if took_place {
            mutate::for_request(&job, rules, request, progress).await?;
        }
        Ok(Step::Done)
    }
}

impl Attempt {
    fn resume(earlier: Option<Self>, revision: Value, items: usize) -> Self {
        match earlier {
            Some(it) if it.revision == revision => it,
            // Another review of the write that is being acted on adds nothing.
            Some(it) if it.is_confirmed && it.revision.get("uid") == revision.get("uid") => it,
            _ => Self {
                revision,
                began: Instant::now(),
                progress: vec![Some(Progress::default()); items],
                is_confirmed: false,
                cannot_read_trigger: false,
            },
        }
    }

    /// What is left to do for a request that has not taken place.
    fn wait_for_write(&self) -> Step {
        if self.began.elapsed() < WRITE_TIMEOUT { Step::Wait(NOT_WRITTEN) } else { Step::Done }
    }
}
