//! The gate in a cluster: gathers what a request needs, picks the thread, and tells the observers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::future::BoxFuture;
use kanon_cluster::environment::ClusterEnvironment;
use kanon_cluster::policy_share;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_cluster::triggers::Triggers;
use kanon_engine::{Interruption, PolicyResult, Request};
use kanon_runtime::share::{Permit, Shares};
use kanon_runtime::tasks;
use kanon_telemetry::{Reviewed, metrics};
use kanon_value::{Str, Value, json};
use tracing::Instrument;

use crate::cost::{LARGE_BODY_BYTES, SlowNamespaces};
use crate::gate::{Decision, Needs};
use crate::pool::{Backlog, Dependency, Job, Pool};
use crate::review::{self, Answer};
use crate::roles::Bindings;
use crate::route::{ResourceRoute, Route};
use crate::{AdmissionSettings, Gate, ReviewError, checked};

const AUDIT_PATIENCE: Duration = Duration::from_secs(30);
/// Keeps the audits to a part of the backlog, so that they leave room for requests.
const AUDITS: Dependency = Dependency::MAX;

/// The body of a review.
pub struct Received {
    pub body: Bytes,
    /// Whose share a large body uses before it is parsed.
    pub namespace: Str,
}

/// Why a review got no answer. The API server then applies the webhook's failure policy.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Malformed(#[from] ReviewError),
    #[error("the review would take more than {0} bytes once parsed")]
    TooHeavy(usize),
    #[error("too many {0} are in progress")]
    Overloaded(&'static str),
    #[error("cannot evaluate the request: {0}")]
    Unavailable(String),
}

pub struct Service {
    cluster: Arc<Cluster>,
    gate: ArcSwap<Gate>,
    bindings: Bindings,
    backlog: Backlog,
    lookups: Pool,
    namespaced_lookups: Pool,
    /// Apart from `lookups`, so that a policy whose lookups hang can still be repaired.
    checks: Pool,
    audits: Pool,
    waiting_audits: Shares,
    /// Keeps the threads that serve connections free for the ordinary requests.
    slow: Pool,
    slow_namespaces: SlowNamespaces,
    /// `None` without the admission role.
    settings: AdmissionSettings,
    triggers: Option<Box<dyn Triggers>>,
}

/// A review that has been parsed.
struct Parsed {
    request: Request,
    body: Bytes,
    /// A large review's part of the memory for objects.
    room: Option<Arc<Permit>>,
}

impl Parsed {
    /// What it counts for in the backlog. A large review has been counted already.
    fn weight(&self) -> usize {
        if self.room.is_some() { 0 } else { json::weight(&self.body) }
    }
}

/// What is left to do for a request once it is answered.
struct Answered {
    request: Request,
    decision: Decision,
    asked: Option<Asked>,
}

/// By which gate and route policies were asked.
struct Asked {
    gate: Arc<Gate>,
    route: ResourceRoute,
    /// The request's weight, if some audits wait.
    audit: Option<usize>,
}

impl Answered {
    fn without_policies(request: Request, answer: Answer) -> Self {
        Self {
            decision: Decision { answer, object: request.object.clone(), results: Vec::new() },
            request,
            asked: None,
        }
    }
}

impl Service {
    /// Returns once everything that the current policies need is in memory.
    pub async fn start(
        cluster: Arc<Cluster>,
        settings: AdmissionSettings,
        triggers: Option<Box<dyn Triggers>>,
    ) -> Arc<Self> {
        let (mut snapshots, mut configs) = (cluster.snapshots(), cluster.configs());

        let audits = settings.max_audit_workers.saturating_add(settings.max_audit_capacity);
        let service = Arc::new(Self {
            gate: ArcSwap::from_pointee(Gate::new(
                cluster.snapshot().set.clone(),
                cluster.config(),
                settings.options.clone(),
            )),
            bindings: Bindings::new(cluster.lookups.client().clone()),
            backlog: Backlog::new(cluster.settings.memory.reviews),
            lookups: Pool::new("admission lookups", 96, 48),
            namespaced_lookups: Pool::new("lookups of namespaced policies", 32, 4),
            checks: Pool::new("policy checks", 4, 1),
            slow: Pool::new("slow reviews", 16, (kanon_runtime::threads() / 2).max(2)),
            slow_namespaces: SlowNamespaces::new(),
            audits: Pool::new(
                "admission audits",
                settings.max_audit_workers,
                settings.max_audit_workers / 2,
            ),
            waiting_audits: Shares::new(audits, audits / 2),
            triggers,
            settings,
            cluster,
        });
        let follower = service.clone();
        tasks::spawn("admission policies", async move {
            while tokio::select! { it = snapshots.changed() => it.is_ok(), it = configs.changed() => it.is_ok() }
            {
                follower.replace_gate();
            }
        });
        if service.watches_roles() {
            service.bindings.index().await;
        }
        service
    }

    fn replace_gate(&self) {
        let (set, config) = (self.cluster.snapshot().set.clone(), self.cluster.config());
        if !self.gate.load().is_for(&set, &config) {
            self.gate.store(Arc::new(Gate::new(set, config, self.settings.options.clone())));
            if self.watches_roles() {
                self.bindings.start();
            }
        }
    }

    fn watches_roles(&self) -> bool {
        self.cluster.settings.has(Role::Admission) && self.gate.load().ever_needs_roles()
    }

    /// Answers a review. Its evaluation ends at the `deadline`.
    pub async fn answer(
        self: &Arc<Self>,
        route: Route,
        received: Received,
        deadline: Instant,
    ) -> Result<Vec<u8>, Failure> {
        let began = Instant::now();
        let parsed = match (self.parse(received, deadline).await, &route) {
            // Under `failurePolicy: Ignore` an error would let it past every policy and every scan.
            (
                Err(Failure::Malformed(ref error @ review::ReviewError::TooDeep { ref uid })),
                Route::Resource(_),
            ) => {
                return Ok(Answer::refuse(error.to_string()).to_review(uid));
            }
            (parsed, _) => parsed?,
        };
        let (webhook, path, room) = (route.kind(), route.label(), parsed.room.clone());
        let answered = match route {
            Route::Resource(route) => self.judge(route, parsed, deadline).await?,
            Route::Check(_) if parsed.request.subresource.is_empty() => {
                self.check(parsed, deadline).await?
            }
            Route::Ttl => {
                let answer = checked::ttl_label(&parsed.request.object);
                Answered::without_policies(parsed.request, answer)
            }
            Route::Check(_) | Route::Accept(_) => {
                Answered::without_policies(parsed.request, Answer::default())
            }
        };
        let Answered { request, decision: Decision { answer, object, results }, asked } = answered;
        let response = answer.to_review(&request.uid);
        self.log(path, &request, &answer);
        let reviewed = Reviewed {
            webhook,
            request,
            object,
            results,
            allowed: answer.is_allowed(),
            elapsed: began.elapsed(),
        };
        // This thread runs the new task next, once it has written the response.
        tasks::spawn_isolated(self.clone().follow_up(reviewed, asked, room).in_current_span());
        Ok(response)
    }

    /// Runs `work` for a request of `weight` bytes on one of `pool`'s threads. Boxed, so that it adds
    /// nothing to an ordinary request.
    fn run<'a, T: Send + 'static>(
        &'a self,
        pool: &'a Pool,
        job: Job,
        weight: usize,
        work: impl FnOnce(&ClusterEnvironment<'_>) -> T + Send + 'static,
    ) -> BoxFuture<'a, Result<T, Failure>> {
        Box::pin(async move {
            kanon_telemetry::metrics::offered(pool.name);
            let _waiting = self.backlog.enter(&job, weight).ok_or_else(|| self.shed(pool.name))?;
            self.on_thread(pool, job, work).await
        })
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        pool: &Pool,
        job: Job,
        work: impl FnOnce(&ClusterEnvironment<'_>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = pool.turn(&job).await.ok_or_else(|| self.shed(pool.name))?;
        let patience = job.deadline.saturating_duration_since(Instant::now());
        let evaluation = self.cluster.evaluate(job.namespace, patience, move |environment| {
            let _turn = turn;
            work(environment)
        });
        evaluation.await.map_err(|error| Failure::Unavailable(error.to_string()))
    }

    fn shed(&self, name: &'static str) -> Failure {
        metrics::shed(name);
        Failure::Overloaded(name)
    }

    async fn parse(&self, received: Received, deadline: Instant) -> Result<Parsed, Failure> {
        const NAME: &str = "large reviews";
        let Received { body, namespace } = received;
        if body.len() <= LARGE_BODY_BYTES {
            return Ok(Parsed { request: review::read(&body)?, body, room: None });
        }
        let (objects, weight) = (&self.cluster.objects, json::weight(&body));
        if weight > objects.largest() {
            return Err(Failure::TooHeavy(objects.largest()));
        }
        kanon_telemetry::metrics::offered(NAME);
        let room =
            tokio::time::timeout_at(deadline.into(), objects.take(namespace.clone(), weight));
        let room = Some(Arc::new(room.await.map_err(|_| self.shed(NAME))?));
        let job = Job { namespace, dependency: None, deadline };
        let read = self.run(&self.slow, job, 0, move |_| {
            review::read(&body).map(|request| Parsed { request, body, room })
        });
        Ok(read.await??)
    }

    async fn restore_managed_fields(
        &self,
        mut parsed: Parsed,
        job: Job,
    ) -> Result<Parsed, Failure> {
        let is_large = parsed.room.is_some();
        let restore = move || {
            review::restore_managed_fields(&mut parsed.request, &parsed.body).map(|()| parsed)
        };
        Ok(if is_large { self.run(&self.slow, job, 0, |_| restore()).await? } else { restore() }?)
    }

    async fn check(&self, parsed: Parsed, deadline: Instant) -> Result<Answered, Failure> {
        let (cluster, weight) = (self.cluster.clone(), parsed.weight());
        let request = parsed.request;
        let advice = self.settings.advice;
        let job = Job { namespace: request.namespace.clone(), dependency: None, deadline };
        drop(parsed.body);
        let check = self.run(&self.checks, job, weight, move |environment| {
            let answer = match policy_share::excess(
                policy_share::Tenancy::of(&cluster.settings),
                &cluster.snapshot(),
                &request,
            ) {
                Some(excess) => Answer::refuse(excess.to_string()),
                None => checked::document(advice, &cluster, &request, environment),
            };
            Answered::without_policies(request, answer)
        });
        check.await
    }

    async fn judge(
        &self,
        route: ResourceRoute,
        mut parsed: Parsed,
        deadline: Instant,
    ) -> Result<Answered, Failure> {
        let gate = self.gate.load_full();
        let request = &mut parsed.request;
        if !request.subresource.is_empty() {
            self.find_parent_kind(request, deadline).await?;
        }
        let needs = gate.needs(&route, request);
        if needs.roles {
            let index = before(deadline, "list the role bindings", async {
                self.bindings.index().await.ok_or("stopped")
            });
            let index = index.await?;
            index.covers(&request.namespace).map_err(|it| Failure::Unavailable(it.to_string()))?;
            index.fill(&mut request.user, &request.namespace);
        }
        if let Some(answer) = gate.screen(&route, request) {
            return Ok(Answered::without_policies(parsed.request, answer));
        }
        if !request.is_for_namespace() {
            request.namespace_object =
                before(deadline, "read the namespace", self.cluster.namespace(&request.namespace))
                    .await?;
        }
        if needs.managed_fields {
            let job = Job { namespace: request.namespace.clone(), dependency: None, deadline };
            parsed = self.restore_managed_fields(parsed, job).await?;
        }
        let audit = needs.audit.then(|| json::weight(&parsed.body));
        let (request, mut decision) = self.decide(&gate, &route, parsed, needs, deadline).await?;
        if let Some(triggers) = self.triggers.as_deref().filter(|_| decision.answer.is_allowed())
            && let Err(full) = gate.hand_over(triggers, &route, &request, deadline).await
        {
            decision.answer = Answer::refuse(full.to_string());
        }
        Ok(Answered { request, decision, asked: Some(Asked { gate, route, audit }) })
    }

    /// Decides on this thread if that is quick, and otherwise on one of the namespace's share.
    async fn decide(
        &self,
        gate: &Arc<Gate>,
        route: &ResourceRoute,
        parsed: Parsed,
        needs: Needs,
        deadline: Instant,
    ) -> Result<(Request, Decision), Failure> {
        let namespace = parsed.request.namespace.clone();
        let is_ordinary = !needs.lookups && !needs.confinement && parsed.room.is_none();
        if is_ordinary && !self.slow_namespaces.contains(&namespace) {
            let (environment, began) = (self.cluster.lookups.without_blocking(), Instant::now());
            let decision = gate.decide(route, &parsed.request, &environment, None);
            self.slow_namespaces.record(&namespace, began.elapsed());
            if environment.take_interruption().is_none() {
                return Ok((parsed.request, decision));
            }
        }
        let (pool, dependency) =
            match needs.lookups.then(|| gate.dependency(route, &parsed.request)) {
                None => (&self.slow, None),
                Some(None) => (&self.namespaced_lookups, None),
                Some(dependency) => (&self.lookups, dependency),
            };
        let (weight, request) = (parsed.weight(), parsed.request);
        // A request that hangs must not keep other large bodies from being read.
        drop(parsed.body);
        let (cluster, mut gate, route) = (self.cluster.clone(), gate.clone(), route.clone());
        let job = Job { namespace: namespace.clone(), dependency, deadline };
        let decided = self.run(pool, job, weight, move |environment| {
            let began = Instant::now();
            loop {
                let decision = gate.decide(&route, &request, environment, Some(deadline));
                if environment.take_interruption() != Some(Interruption::PolicyGone) {
                    return (request, decision, began.elapsed());
                }
                // A policy that was deleted must not refuse the request by having been stopped.
                gate = Arc::new(gate.without_deleted(&cluster.snapshot()));
            }
        });
        let (request, decision, elapsed) = decided.await?;
        if is_ordinary {
            self.slow_namespaces.record(&namespace, elapsed);
        }
        Ok((request, decision))
    }

    /// Classic policies name a subresource by its parent's kind, which the review does not give.
    async fn find_parent_kind(
        &self,
        request: &mut Request,
        deadline: Instant,
    ) -> Result<(), Failure> {
        let mut catalog = self.cluster.discovery.catalog();
        if catalog.kind_of(&request.resource).is_none() {
            catalog =
                before(deadline, "list the served resources", self.cluster.discovery.refresh())
                    .await?;
        }
        let unknown = || {
            Failure::Unavailable(format!(
                "the server has no resource {:?}",
                request.resource.resource
            ))
        };
        request.kind = catalog.kind_of(&request.resource).ok_or_else(unknown)?.clone();
        Ok(())
    }

    async fn follow_up(
        self: Arc<Self>,
        mut reviewed: Reviewed,
        asked: Option<Asked>,
        mut room: Option<Arc<Permit>>,
    ) {
        if let Some(Asked { gate, route, audit: Some(weight) }) =
            asked.filter(|_| reviewed.allowed && !reviewed.request.dry_run)
        {
            // The backlog counts it from here on, so that a slow audit delays no large review.
            room.take();
            match self.audit(gate, route, &reviewed, weight).await {
                Ok(results) => merge(&mut reviewed.results, results),
                Err(error) => {
                    tracing::warn!(%error, "a request was not audited; the next scan covers it")
                }
            }
        }
        let reviewed = Arc::new(reviewed);
        kanon_telemetry::reviewed(&reviewed);
        self.cluster.observers.reviewed(&reviewed);
    }

    async fn audit(
        &self,
        gate: Arc<Gate>,
        route: ResourceRoute,
        reviewed: &Reviewed,
        weight: usize,
    ) -> Result<Vec<PolicyResult>, Failure> {
        let (request, object) = (reviewed.request.clone(), reviewed.object.clone());
        let (namespace, deadline) = (request.namespace.clone(), Instant::now() + AUDIT_PATIENCE);
        let mut job = Job { namespace, dependency: Some(AUDITS), deadline };
        kanon_telemetry::metrics::offered(self.audits.name);
        let counted = self.waiting_audits.try_take(job.namespace.clone(), 1);
        let waiting = counted.zip(self.backlog.enter(&job, weight));
        let _waiting = waiting.ok_or_else(|| self.shed(self.audits.name))?;
        job.dependency = None;
        self.on_thread(&self.audits, job, move |environment| {
            gate.audit(&route, &request, &object, environment)
        })
        .await
    }

    fn log(&self, path: &str, request: &Request, answer: &Answer) {
        let (settings, allowed) = (&self.settings, answer.is_allowed());
        let Request { uid, kind, namespace, name, operation, .. } = request;
        tracing::debug!(path, %uid, kind = %kind.kind, %namespace, %name, %operation, allowed, "answered");
        // A message or a patch may quote the object, so nothing but its identity is safe to log.
        if kind.kind == "Secret" {
            if settings.dump_payload {
                tracing::info!(path, %uid, kind = "Secret", %namespace, %name, %operation, allowed, "admission request dump");
            }
            return;
        }
        if settings.dump_payload {
            let request = Value::from(request.admission_request(&request.object));
            tracing::info!(path, %request, allowed, refusal = answer.refusal, warnings = ?answer.warnings, "admission request dump");
        }
        if settings.dump_patches && !answer.patch.is_empty() {
            tracing::info!(path, %uid, patch = ?answer.patch, "generated patches");
        }
    }
}

async fn before<T, E: std::fmt::Display>(
    deadline: Instant,
    purpose: &str,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, Failure> {
    match tokio::time::timeout_at(deadline.into(), work).await {
        Ok(result) => {
            result.map_err(|error| Failure::Unavailable(format!("cannot {purpose}: {error}")))
        }
        Err(_) => Err(Failure::Unavailable(format!("cannot {purpose} in time"))),
    }
}

/// Keeps to one result for each policy and stage.
fn merge(results: &mut Vec<PolicyResult>, audited: Vec<PolicyResult>) {
    for later in audited {
        match results
            .iter_mut()
            .find(|known| Arc::ptr_eq(&known.policy, &later.policy) && known.stage == later.stage)
        {
            Some(known) => known.rules.extend(later.rules),
            None => results.push(later),
        }
    }
}
