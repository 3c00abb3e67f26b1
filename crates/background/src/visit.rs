//! Applies a policy to a stored trigger, with no request behind it.

use kanon_api::admission::OperationType;
use kanon_api::meta::ResourceSpec;
use kanon_client::{Collection, metadata};
use kanon_cluster::stored::stored_request;
use kanon_engine::{GroupVersionKind, Operation, Origin, Request};
use kanon_value::Str;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::ledger::Reasons;
use crate::room::Room;
use crate::rules::{Rule, lists};
use crate::{Controller, Failure, Job, Progress, Task, order};

impl Controller {
    pub(crate) async fn run_visits(&self) {
        let unfinished = Mutex::default();
        let workers = self.settings.workers;
        self.downstream.visits().run(workers, |task| self.visit_queued(task, &unfinished)).await;
    }

    async fn visit_queued(
        &self,
        task: Task,
        unfinished: &Mutex<FxHashMap<Task, Progress>>,
    ) -> Result<(), Failure> {
        let _lock = self.locks.lock(&task).await;
        let (task, snapshot) = (&task, &*self.cluster.snapshot());
        let mut progress = unfinished.lock().remove(task).unwrap_or_default();
        let reasons = self.downstream.ledger().take_reasons(task);
        let trigger = self.downstream.ledger().get(task).map(|record| record.trigger.clone());
        let (Some(trigger), Some(policy)) = (&trigger, task.policy.find(snapshot)) else {
            self.downstream.ledger().retire(task);
            return Ok(());
        };
        let room = &Room::new(&self.cluster, task.namespace.clone());
        let job = Job { task, snapshot, policy, trigger, room, depth: 0 };
        match self.visit(&job, Rule::all(policy, task.policy.stage()), reasons, &mut progress).await
        {
            Err(failure) if failure.is_hopeless(self.downstream.visits().failures(task)) => {
                let (policy, trigger) = (policy.name(), &trigger.name);
                tracing::error!(%policy, %trigger, error = %failure, "giving up until the next sweep");
                Ok(())
            }
            Err(failure) => {
                self.downstream.ledger().schedule(task, trigger, reasons);
                unfinished.lock().insert(task.clone(), progress);
                Err(failure)
            }
            Ok(()) => Ok(()),
        }
    }

    pub(crate) async fn visit(
        &self,
        job: &Job<'_>,
        mut rules: Vec<Rule<'_>>,
        reasons: Reasons,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        rules.retain(|rule| match (reasons.swept, rule.synchronize) {
            (true, _) if rule.existing => true,
            // Only running a GeneratingPolicy shows which kinds it may have generated.
            (true, true) => !rule.is_classic() || self.is_bound(job, rule),
            (false, true) => reasons.disturbed && self.is_bound(job, rule),
            (_, false) => false,
        });
        let request = if rules.is_empty() { None } else { self.present(job).await? };
        let outcome = match request {
            Some(request) if job.is_generating() => {
                let job = Job { trigger: &order::reference(&request.object), ..*job };
                self.generate_again(&job, &rules, request, reasons).await
            }
            Some(request) => self.mutate(job, &rules, request, false, progress).await,
            None if !reasons.swept && !reasons.disturbed => Ok(()),
            // Its targets stay: after a restore from a backup, every trigger has a new UID.
            None => {
                self.downstream.ledger().retire(job.task);
                Ok(())
            }
        };
        self.downstream.ledger().tidy(job.task);
        outcome
    }

    /// The request that stands for the stored trigger, unless that is gone, going or filtered out.
    pub(crate) async fn present(&self, job: &Job<'_>) -> Result<Option<Request>, Failure> {
        let ResourceSpec { api_version, kind, namespace, name, uid } = job.trigger;
        if uid.is_empty() {
            // A MutatingPolicy can find its targets without a trigger.
            let without_trigger = !job.is_generating() && !job.task.policy.is_classic();
            let namespace = job.policy.name().namespace.clone();
            return Ok(without_trigger.then(|| Request {
                origin: Origin::Background,
                namespace,
                ..Request::default()
            }));
        }
        // Labels can name any trigger.
        if *namespace != job.task.namespace {
            return Ok(None);
        }
        let catalog = self.cluster.discovery.catalog();
        let Some(served) = catalog.of_kind(&GroupVersionKind::new(api_version, kind)) else {
            return Ok(None);
        };
        let collection = Collection::of(&served.resource).in_namespace(namespace);
        let known =
            self.downstream.ledger().get(job.task).map(|record| record.trigger.name.clone());
        let name = match known.into_iter().chain([name.clone()]).find(|name| !name.is_empty()) {
            None if served.resource.kind.is_namespace()
                && let Some(name) = self.namespace_of_uid(uid) =>
            {
                Some(name)
            }
            None => self.name_of_uid(collection.clone(), uid).await?,
            name => name,
        };
        let Some(name) = name.filter(|name| {
            !self.cluster.config().filters(&served.resource.kind, "", namespace, name)
        }) else {
            return Ok(None);
        };
        let stored = job.room.find(&collection, &name).await?;
        job.room.keep(stored.as_ref());
        let Some(stored) =
            stored.filter(|it| metadata::uid(it) == uid && !metadata::is_terminating(it))
        else {
            return Ok(None);
        };
        let mut request = stored_request(&served.resource, stored);
        let user = self.downstream.ledger().get(job.task).and_then(|record| record.user.clone());
        request.user = user.as_deref().cloned().unwrap_or_default();
        if !job.is_generating() && lists(job.policy, OperationType::Update) {
            request = request.with_operation(Operation::Update);
        }
        Ok(Some(request))
    }

    fn namespace_of_uid(&self, uid: &str) -> Option<Str> {
        let namespace =
            self.cluster.namespaces.all().into_iter().find(|it| metadata::uid(it) == uid)?;
        Some(namespace.str_at(&["metadata", "name"]).into())
    }

    /// Labels name triggers and sources by UID, which the API cannot look up.
    pub(crate) async fn name_of_uid(
        &self,
        collection: Collection,
        uid: &str,
    ) -> Result<Option<Str>, Failure> {
        let mut objects = self.cluster.client.pager(collection.metadata_only());
        while let Some(object) = objects.next_unparsed().await? {
            if object.identity.uid == uid {
                return Ok(Some(object.identity.name));
            }
        }
        Ok(None)
    }
}
