//! The gate in a cluster: gathers what a request needs, picks the thread, and tells the observers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use kanon_engine::{PolicyResult, Request};
use kanon_value::Value;
use tokio::sync::Semaphore;
use tracing::Instrument;

use super::gate::Decision;
use super::review::{self, Answer};
use super::roles::Bindings;
use super::route::{ResourceRoute, Route};
use super::{Gate, Options, ReviewError, checked};
use crate::background::Handover;
use crate::environment::ClusterEnvironment;
use crate::events::Events;
use crate::observer::Reviewed;
use crate::state::Cluster;
use crate::telemetry;

const LOOKUP_THREADS: usize = 64;
const WAITING_FOR_LOOKUPS: usize = 512;
const AUDIT_PATIENCE: Duration = Duration::from_secs(30);

/// Why a review got no answer. The API server then applies the webhook's failure policy.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Malformed(#[from] ReviewError),
    #[error("too many requests are waiting for lookups")]
    Overloaded,
    #[error("cannot evaluate the request: {0}")]
    Unavailable(String),
}

/// Blocking threads, with a bounded line in front of them.
struct Pool {
    name: &'static str,
    places: Semaphore,
    threads: Arc<Semaphore>,
}

impl Pool {
    fn new(name: &'static str, threads: usize, waiting: usize) -> Self {
        let threads = threads.clamp(1, 256);
        let places = Semaphore::new(threads.saturating_add(waiting).min(Semaphore::MAX_PERMITS));
        Self { name, places, threads: Arc::new(Semaphore::new(threads)) }
    }

    async fn run<T: Send + 'static>(
        &self,
        cluster: &Arc<Cluster>,
        deadline: Instant,
        work: impl FnOnce(&ClusterEnvironment<'_>) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        let shed = || {
            cluster.observers.each(|observer| observer.shed(self.name));
            Failure::Overloaded
        };
        telemetry::metrics::offered(self.name);
        let _place = self.places.try_acquire().map_err(|_| shed())?;
        let thread =
            tokio::time::timeout_at(deadline.into(), self.threads.clone().acquire_owned()).await;
        let thread = thread.ok().and_then(Result::ok).ok_or_else(shed)?;
        // The thread keeps its permit, also when the client hangs up and this future is dropped.
        let evaluation = cluster.evaluate(
            deadline.saturating_duration_since(Instant::now()),
            move |environment| {
                let _thread = thread;
                work(environment)
            },
        );
        evaluation.await.map_err(|error| Failure::Unavailable(error.to_string()))
    }
}

pub struct Service {
    cluster: Arc<Cluster>,
    gate: ArcSwap<Gate>,
    bindings: Bindings,
    lookups: Pool,
    /// Apart from `lookups`, so that a policy whose lookups hang can still be repaired.
    checks: Pool,
    audits: Pool,
    /// `None` without the admission role.
    handover: Option<Handover>,
}

/// What is left to do for a request once it is answered.
struct Answered {
    request: Request,
    decision: Decision,
    /// If policies were asked: by which gate and route, and whether some audits wait.
    asked: Option<(Arc<Gate>, ResourceRoute, bool)>,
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
    pub(crate) async fn start(cluster: Arc<Cluster>, events: Events) -> Arc<Self> {
        let (mut snapshots, mut configs) = (cluster.snapshots(), cluster.configs());
        let args = &cluster.args;
        let service = Arc::new(Self {
            gate: ArcSwap::from_pointee(Gate::new(
                cluster.snapshot().set.clone(),
                cluster.config(),
                Options::of(args),
            )),
            bindings: Bindings::new(cluster.lookups.client().clone()),
            lookups: Pool::new("admission lookups", LOOKUP_THREADS, WAITING_FOR_LOOKUPS),
            checks: Pool::new("policy checks", 4, WAITING_FOR_LOOKUPS),
            audits: Pool::new("admission audits", args.max_audit_workers, args.max_audit_capacity),
            handover: args
                .has(crate::serve::Role::Admission)
                .then(|| Handover::start(&cluster, events)),
            cluster,
        });
        let follower = service.clone();
        tokio::spawn(async move {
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
            self.gate.store(Arc::new(Gate::new(set, config, Options::of(&self.cluster.args))));
            if self.watches_roles() {
                self.bindings.start();
            }
        }
    }

    fn watches_roles(&self) -> bool {
        self.cluster.args.has(crate::serve::Role::Admission) && self.gate.load().ever_needs_roles()
    }

    /// Answers the review in `body`. Its lookups end after `patience`.
    pub async fn answer(
        self: &Arc<Self>,
        route: Route,
        body: &[u8],
        patience: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let began = Instant::now();
        let (request, deadline) = (review::read(body)?, began + patience);
        let (webhook, path) = (route.kind(), route.label());
        let answered = match route {
            Route::Resource(route) => self.judge(route, request, body, deadline).await?,
            Route::Check(_) if request.subresource.is_empty() => {
                let cluster = self.cluster.clone();
                let check = self.checks.run(&self.cluster, deadline, move |environment| {
                    let answer = checked::document(&cluster, &request, environment);
                    Answered::without_policies(request, answer)
                });
                check.await?
            }
            Route::Ttl => {
                let answer = checked::ttl_label(&request.object);
                Answered::without_policies(request, answer)
            }
            Route::Check(_) | Route::Accept(_) => {
                Answered::without_policies(request, Answer::default())
            }
        };
        let Answered { request, decision: Decision { answer, object, results }, asked } = answered;
        let response = answer.to_review(&request.uid);
        self.log(path, &request, &answer);
        let reviewed = Reviewed {
            webhook,
            path: kanon_value::Str::new_static(path),
            family: asked.as_ref().map(|(_, route, _)| route.hook.family),
            request,
            object,
            results,
            allowed: answer.is_allowed(),
            elapsed: began.elapsed(),
        };
        // This thread runs the new task next, once it has written the response.
        tokio::spawn(self.clone().follow_up(reviewed, asked).in_current_span());
        Ok(response)
    }

    async fn judge(
        &self,
        route: ResourceRoute,
        mut request: Request,
        body: &[u8],
        deadline: Instant,
    ) -> Result<Answered, Failure> {
        let gate = self.gate.load_full();
        if !request.subresource.is_empty() {
            self.find_parent_kind(&mut request, deadline).await?;
        }
        let needs = gate.needs(&route, &request);
        if needs.roles {
            let index = before(deadline, "list the role bindings", async {
                self.bindings.index().await.ok_or("stopped")
            });
            index.await?.fill(&mut request.user, &request.namespace);
        }
        if let Some(answer) = gate.screen(&route, &request) {
            return Ok(Answered::without_policies(request, answer));
        }
        if needs.managed_fields {
            review::restore_managed_fields(&mut request, body)?;
        }
        if !(request.kind.kind == "Namespace" && request.kind.group.is_empty()) {
            request.namespace_object =
                before(deadline, "read the namespace", self.cluster.namespace(&request.namespace))
                    .await?;
        }
        let decide = move |environment: &ClusterEnvironment<'_>| {
            let decision =
                gate.decide(&route, &request, environment, needs.lookups.then_some(deadline));
            Answered { request, decision, asked: Some((gate, route, needs.audit)) }
        };
        let answered = if needs.lookups {
            self.lookups.run(&self.cluster, deadline, decide).await?
        } else {
            decide(&self.cluster.lookups.without_blocking())
        };
        if let (Some(handover), Some((gate, route, _))) = (&self.handover, &answered.asked)
            && answered.decision.answer.is_allowed()
        {
            gate.hand_over(handover, route, &answered.request).await;
        }
        Ok(answered)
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
        asked: Option<(Arc<Gate>, ResourceRoute, bool)>,
    ) {
        if let Some((gate, route, true)) =
            asked.filter(|_| reviewed.allowed && !reviewed.request.dry_run)
        {
            let (request, object) = (reviewed.request.clone(), reviewed.object.clone());
            let audit = move |environment: &ClusterEnvironment<'_>| {
                gate.audit(&route, &request, &object, environment)
            };
            match Box::pin(self.audits.run(&self.cluster, Instant::now() + AUDIT_PATIENCE, audit))
                .await
            {
                Ok(results) => merge(&mut reviewed.results, results),
                Err(error) => {
                    tracing::warn!(%error, "a request was not audited; the next scan covers it")
                }
            }
        }
        let reviewed = Arc::new(reviewed);
        self.cluster.observers.each(|observer| observer.reviewed(&reviewed));
    }

    fn log(&self, path: &str, request: &Request, answer: &Answer) {
        let (args, allowed) = (&self.cluster.args, answer.is_allowed());
        let Request { uid, kind, namespace, name, operation, .. } = request;
        tracing::debug!(path, %uid, kind = %kind.kind, %namespace, %name, %operation, allowed, "answered");
        // A message or a patch may quote the object, so nothing but its identity is safe to log.
        if kind.kind == "Secret" {
            if args.dump_payload {
                tracing::info!(path, %uid, kind = "Secret", %namespace, %name, %operation, allowed, "admission request dump");
            }
            return;
        }
        if args.dump_payload {
            let request = Value::from(request.admission_request(&request.object));
            tracing::info!(path, %request, allowed, refusal = answer.refusal, warnings = ?answer.warnings, "admission request dump");
        }
        if args.dump_patches && !answer.patch.is_empty() {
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
