//! The gate in a cluster: gathers what a request needs, picks the thread, and tells the observers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::future::BoxFuture;
use kanon_engine::{PolicyResult, Request};
use kanon_value::Value;
use tracing::Instrument;

use super::cost::{self, LARGE_BODY_BYTES, MAX_WEIGHT, SlowLanes};
use super::gate::Decision;
use super::pool::{Budget, Job, Pool};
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

const AUDIT_PATIENCE: Duration = Duration::from_secs(30);

/// Why a review got no answer. The API server then applies the webhook's failure policy.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Malformed(#[from] ReviewError),
    #[error("the review would take more than {MAX_WEIGHT} bytes once parsed")]
    TooHeavy,
    #[error("too many {0} are in progress")]
    Overloaded(&'static str),
    #[error("cannot evaluate the request: {0}")]
    Unavailable(String),
}

pub struct Service {
    cluster: Arc<Cluster>,
    gate: ArcSwap<Gate>,
    bindings: Bindings,
    lookups: Pool,
    /// Apart from `lookups`, so that a policy whose lookups hang can still be repaired.
    checks: Pool,
    audits: Pool,
    /// These two keep the threads that serve connections free for the ordinary requests.
    large: Pool,
    slow: Pool,
    slow_lanes: SlowLanes,
    /// `None` without the admission role.
    handover: Option<Handover>,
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
    pub(crate) async fn start(cluster: Arc<Cluster>, events: Events) -> Arc<Self> {
        let (mut snapshots, mut configs) = (cluster.snapshots(), cluster.configs());
        let (args, budget) = (&cluster.args, &Budget::new());
        let service = Arc::new(Self {
            gate: ArcSwap::from_pointee(Gate::new(
                cluster.snapshot().set.clone(),
                cluster.config(),
                Options::of(args),
            )),
            bindings: Bindings::new(cluster.lookups.client().clone()),
            lookups: Pool::new("admission lookups", 64, 512, budget).with_lanes(4),
            checks: Pool::new("policy checks", 4, 256, budget),
            large: Pool::new("large reviews", 2, 512, budget).with_lanes(1),
            slow: Pool::new("slow reviews", 1, 256, budget).with_lanes(1),
            slow_lanes: SlowLanes::new(),
            audits: Pool::new(
                "admission audits",
                args.max_audit_workers,
                args.max_audit_capacity,
                budget,
            ),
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
        body: Bytes,
        patience: Duration,
    ) -> Result<Vec<u8>, Failure> {
        let began = Instant::now();
        let deadline = began + patience;
        let request = self.parse(&body, deadline, review::read).await?;
        let (webhook, path) = (route.kind(), route.label());
        let answered = match route {
            Route::Resource(route) => self.judge(route, request, body, deadline).await?,
            Route::Check(_) if request.subresource.is_empty() => {
                let cluster = self.cluster.clone();
                let job = Job { lane: 0, weight: cost::weight(&body), deadline };
                drop(body);
                let check = self.run(&self.checks, job, move |environment| {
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

    /// Runs `work` on one of `pool`'s threads. Boxed, so that it adds nothing to an ordinary request.
    fn run<'a, T: Send + 'static>(
        &'a self,
        pool: &'a Pool,
        job: Job,
        work: impl FnOnce(&ClusterEnvironment<'_>) -> T + Send + 'static,
    ) -> BoxFuture<'a, Result<T, Failure>> {
        Box::pin(async move {
            telemetry::metrics::offered(pool.name);
            let Some(turn) = pool.turn(job).await else {
                self.cluster.observers.each(|observer| observer.shed(pool.name));
                return Err(Failure::Overloaded(pool.name));
            };
            let patience = job.deadline.saturating_duration_since(Instant::now());
            let evaluation = self.cluster.evaluate("", patience, move |environment| {
                let _turn = turn;
                work(environment)
            });
            evaluation.await.map_err(|error| Failure::Unavailable(error.to_string()))
        })
    }

    async fn parse(
        &self,
        body: &Bytes,
        deadline: Instant,
        read: impl FnOnce(&[u8]) -> Result<Request, ReviewError> + Send + 'static,
    ) -> Result<Request, Failure> {
        if body.len() <= LARGE_BODY_BYTES {
            return Ok(read(body)?);
        }
        let (weight, body) = (cost::weight(body), body.clone());
        if weight > MAX_WEIGHT {
            return Err(Failure::TooHeavy);
        }
        Ok(self.run(&self.large, Job { lane: 0, weight, deadline }, move |_| read(&body)).await??)
    }

    async fn judge(
        &self,
        route: ResourceRoute,
        mut request: Request,
        body: Bytes,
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
            let restore = move |body: &[u8]| {
                review::restore_managed_fields(&mut request, body).map(|()| request)
            };
            request = self.parse(&body, deadline, restore).await?;
        }
        if !request.is_for_namespace() {
            request.namespace_object =
                before(deadline, "read the namespace", self.cluster.namespace(&request.namespace))
                    .await?;
        }
        let home = cost::lane_of_namespace(&request.namespace);
        let pool = if needs.lookups {
            Some((&self.lookups, gate.lane(&route, &request)))
        } else if body.len() > LARGE_BODY_BYTES {
            Some((&self.large, home))
        } else {
            self.slow_lanes.contains(home).then_some((&self.slow, home))
        };
        let weight = if pool.is_some() || needs.audit { cost::weight(&body) } else { 0 };
        // A request that hangs must not keep other large bodies from being read.
        drop(body);
        let decide = move |environment: &ClusterEnvironment<'_>| {
            let began = Instant::now();
            let decision =
                gate.decide(&route, &request, environment, needs.lookups.then_some(deadline));
            let asked = Some(Asked { gate, route, audit: needs.audit.then_some(weight) });
            (Answered { request, decision, asked }, began.elapsed())
        };
        let (mut answered, elapsed) = match pool {
            Some((pool, lane)) => self.run(pool, Job { lane, weight, deadline }, decide).await?,
            None => decide(&self.cluster.lookups.without_blocking()),
        };
        if pool.is_none_or(|(pool, _)| std::ptr::eq(pool, &self.slow)) {
            self.slow_lanes.record(home, elapsed);
        }
        if let (Some(handover), Some(Asked { gate, route, .. })) = (&self.handover, &answered.asked)
            && answered.decision.answer.is_allowed()
            && let Err(full) = gate.hand_over(handover, route, &answered.request, deadline).await
        {
            answered.decision.answer = Answer::refuse(full.to_string());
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

    async fn follow_up(self: Arc<Self>, mut reviewed: Reviewed, asked: Option<Asked>) {
        if let Some(Asked { gate, route, audit: Some(weight) }) =
            asked.filter(|_| reviewed.allowed && !reviewed.request.dry_run)
        {
            let (request, object) = (reviewed.request.clone(), reviewed.object.clone());
            let audit = move |environment: &ClusterEnvironment<'_>| {
                gate.audit(&route, &request, &object, environment)
            };
            let job = Job { lane: 0, weight, deadline: Instant::now() + AUDIT_PATIENCE };
            match self.run(&self.audits, job, audit).await {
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
