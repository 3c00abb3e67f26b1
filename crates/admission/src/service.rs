//! The webhooks in a cluster: gathers what a request needs, picks the thread, and tells the observers.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::future::BoxFuture;
use kanon_cluster::config::Config;
use kanon_cluster::environment::ClusterEnvironment;
use kanon_cluster::policy_share;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_cluster::triggers::{Backlogged, Triggers};
use kanon_engine::admission::route::ResourceRoute;
use kanon_engine::admission::{AdmissionChain, AdmitOptions, Decision, Needs, merge_audited};
use kanon_engine::{GroupVersionKind, Interruption, Policy, PolicyResult, Request};
use kanon_runtime::share::{Permit, Shares};
use kanon_runtime::tasks;
use kanon_telemetry::{Reviewed, metrics};
use kanon_value::{Str, Value, json};
use rustc_hash::FxBuildHasher;
use tracing::Instrument;

use crate::cost::{LARGE_BODY_BYTES, SlowNamespaces};
use crate::pool::{Dependency, Job, Pool, RequestBacklog};
use crate::resource_webhook::{
    self, Answered, Failure, Parsed, PendingAudit, ReviewContext, decide,
};
use crate::review::Answer;
use crate::roles::{Bindings, TooManyBindings};
use crate::route::Route;
use crate::{AdmissionSettings, checked};

const AUDIT_TIMEOUT: Duration = Duration::from_secs(30);
/// Keeps the audits to a part of the backlog, so that they leave room for requests.
const AUDITS: Dependency = Dependency::MAX;

/// The body of a review.
pub struct Received {
    pub body: Bytes,
    /// Whose share a large body uses before it is parsed.
    pub namespace: Str,
}

pub struct Service {
    cluster: Arc<Cluster>,
    chain: ArcSwap<AdmissionChain>,
    bindings: Bindings,
    backlog: RequestBacklog,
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

impl Service {
    /// Returns once everything that the current policies need is in memory.
    pub async fn start(
        cluster: Arc<Cluster>,
        settings: AdmissionSettings,
        triggers: Option<Box<dyn Triggers>>,
    ) -> Arc<Self> {
        let (mut snapshots, mut configs) = (cluster.snapshots(), cluster.configs());

        let audits = settings.max_audit_workers.saturating_add(settings.max_audit_capacity);
        let mut config = cluster.config();
        let service = Arc::new(Self {
            chain: ArcSwap::from_pointee(resource_webhook::chain(
                cluster.snapshot().set.clone(),
                &config,
                settings.options.clone(),
            )),
            bindings: Bindings::new(cluster.lookups.client().clone()),
            backlog: RequestBacklog::new(cluster.settings.memory.reviews),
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
                follower.replace_chain(&mut config);
            }
        });
        if service.watches_roles() {
            service.bindings.index().await;
        }
        service
    }

    /// `config` is the one that the chain was made with.
    fn replace_chain(&self, config: &mut Arc<Config>) {
        let set = self.cluster.snapshot().set.clone();
        let old_config = std::mem::replace(config, self.cluster.config());
        if !(Arc::ptr_eq(self.chain.load().set(), &set) && Arc::ptr_eq(&old_config, config)) {
            let chain = resource_webhook::chain(set, config, self.settings.options.clone());
            self.chain.store(Arc::new(chain));
            if self.watches_roles() {
                self.bindings.start();
            }
        }
    }

    fn watches_roles(&self) -> bool {
        self.cluster.settings.has(Role::Admission) && self.chain.load().ever_needs_roles()
    }

    /// Answers a review. Its evaluation ends at the `deadline`.
    pub async fn answer(
        self: &Arc<Self>,
        route: Route,
        received: Received,
        deadline: Instant,
    ) -> Result<Vec<u8>, Failure> {
        let began = Instant::now();
        let webhook = route.kind();
        let path = route.label();
        let call = WebhookCall { service: self, namespace: received.namespace, deadline };
        let (response, answered) = match route {
            Route::Resource(route) => resource_webhook::answer(&call, route, received.body).await?,
            route => {
                let answered =
                    self.check(&route, call.parse(received.body).await?, deadline).await?;
                (answered.response(), Some(answered))
            }
        };
        let Some(Answered { request, answer, object, results, audit, room }) = answered else {
            return Ok(response);
        };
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
        tasks::spawn_isolated(self.clone().follow_up(reviewed, audit, room).in_current_span());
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
        let timeout = job.deadline.saturating_duration_since(Instant::now());
        let evaluation = self.cluster.evaluate(job.namespace, timeout, move |environment| {
            let _turn = turn;
            work(environment)
        });
        evaluation.await.map_err(|error| Failure::Unavailable(error.to_string()))
    }

    fn shed(&self, name: &'static str) -> Failure {
        metrics::shed(name);
        Failure::Overloaded(name)
    }

    /// Answers a webhook that is about kanon's own resources.
    async fn check(
        &self,
        route: &Route,
        parsed: Parsed,
        deadline: Instant,
    ) -> Result<Answered, Failure> {
        let weight = parsed.weight();
        let Parsed { request, body, room } = parsed;
        drop(body);
        if !(matches!(route, Route::Check(_)) && request.subresource.is_empty()) {
            let answer = if *route == Route::Ttl {
                checked::ttl_label(&request.object)
            } else {
                Answer::default()
            };
            return Ok(Answered::without_policies(request, answer, room));
        }
        let cluster = self.cluster.clone();
        let advice = self.settings.advice;
        let job = Job { namespace: request.namespace.clone(), dependency: None, deadline };
        let check = self.run(&self.checks, job, weight, move |environment| {
            let answer = match policy_share::excess(
                policy_share::Tenancy::of(&cluster.settings),
                &cluster.snapshot(),
                &request,
            ) {
                Some(excess) => Answer::refuse(excess.to_string()),
                None => checked::document(advice, &cluster, &request, environment),
            };
            Answered::without_policies(request, answer, room)
        });
        check.await
    }

    async fn follow_up(
        self: Arc<Self>,
        mut reviewed: Reviewed,
        audit: Option<PendingAudit>,
        mut room: Option<Arc<Permit>>,
    ) {
        if let Some(audit) = audit.filter(|_| reviewed.allowed && !reviewed.request.dry_run) {
            // The backlog counts it from here on, so that a slow audit delays no large review.
            room.take();
            match self.audit(audit, &reviewed).await {
                Ok(results) => merge_audited(&mut reviewed.results, results),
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
        PendingAudit { chain, route, weight }: PendingAudit,
        reviewed: &Reviewed,
    ) -> Result<Vec<PolicyResult>, Failure> {
        let request = reviewed.request.clone();
        let object = reviewed.object.clone();
        let deadline = Instant::now() + AUDIT_TIMEOUT;
        let mut job =
            Job { namespace: request.namespace.clone(), dependency: Some(AUDITS), deadline };
        kanon_telemetry::metrics::offered(self.audits.name);
        let counted = self.waiting_audits.try_take(job.namespace.clone(), 1);
        let waiting = counted.zip(self.backlog.enter(&job, weight));
        let _waiting = waiting.ok_or_else(|| self.shed(self.audits.name))?;
        job.dependency = None;
        self.on_thread(&self.audits, job, move |environment| {
            chain.audit(&route, &request, &object, environment, AdmitOptions::default())
        })
        .await
    }

    fn log(&self, path: &str, request: &Request, answer: &Answer) {
        let settings = &self.settings;
        let allowed = answer.is_allowed();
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

/// One call of a webhook.
struct WebhookCall<'a> {
    service: &'a Service,
    /// Whose share a large body uses before it is parsed.
    namespace: Str,
    deadline: Instant,
}

impl WebhookCall<'_> {
    fn job(&self, namespace: &Str, dependency: Option<Dependency>) -> Job {
        Job { namespace: namespace.clone(), dependency, deadline: self.deadline }
    }
}

impl ReviewContext for WebhookCall<'_> {
    fn chain(&self) -> Arc<AdmissionChain> {
        self.service.chain.load_full()
    }

    async fn parse(&self, body: Bytes) -> Result<Parsed, Failure> {
        const NAME: &str = "large reviews";
        if body.len() <= LARGE_BODY_BYTES {
            return Ok(Parsed::new(body, None)?);
        }
        let Self { service, namespace, deadline } = self;
        let objects = &service.cluster.objects;
        let weight = json::weight(&body);
        if weight > objects.largest() {
            return Err(Failure::TooHeavy(objects.largest()));
        }
        metrics::offered(NAME);
        let room =
            tokio::time::timeout_at((*deadline).into(), objects.take(namespace.clone(), weight));
        let room = Some(Arc::new(room.await.map_err(|_| service.shed(NAME))?));
        Ok(service
            .run(&service.slow, self.job(namespace, None), 0, |_| Parsed::new(body, room))
            .await??)
    }

    async fn parent_kind(&self, request: &Request) -> Result<GroupVersionKind, Failure> {
        let discovery = &self.service.cluster.discovery;
        let mut catalog = discovery.catalog();
        if catalog.kind_of(&request.resource).is_none() {
            catalog =
                before(self.deadline, "list the served resources", discovery.refresh()).await?;
        }
        let plural = &request.resource.resource;
        let unknown = || Failure::Unavailable(format!("the server has no resource {plural:?}"));
        catalog.kind_of(&request.resource).cloned().ok_or_else(unknown)
    }

    async fn add_roles(&self, request: &mut Request) -> Result<(), Failure> {
        let index = async { self.service.bindings.index().await.ok_or("stopped") };
        let index = before(self.deadline, "list the role bindings", index).await?;
        if !index.covers(&request.namespace) {
            return Err(Failure::Unavailable(TooManyBindings.to_string()));
        }
        index.fill(&mut request.user, &request.namespace);
        Ok(())
    }

    async fn namespace(&self, name: &str) -> Result<Value, Failure> {
        before(self.deadline, "read the namespace", self.service.cluster.namespace(name)).await
    }

    async fn restore_managed_fields(&self, parsed: Parsed) -> Result<Parsed, Failure> {
        if parsed.room.is_none() {
            return Ok(parsed.with_managed_fields()?);
        }
        let job = self.job(&parsed.request.namespace, None);
        Ok(self.service.run(&self.service.slow, job, 0, |_| parsed.with_managed_fields()).await??)
    }

    /// On this thread if that is quick, and otherwise on one of the namespace's share.
    async fn decide(
        &self,
        chain: &Arc<AdmissionChain>,
        route: &ResourceRoute,
        parsed: Parsed,
        needs: Needs,
    ) -> Result<(Request, Decision), Failure> {
        let Self { service, deadline, .. } = *self;
        let namespace = parsed.request.namespace.clone();
        let is_ordinary = !needs.lookups && !needs.confinement && parsed.room.is_none();
        if is_ordinary && !service.slow_namespaces.contains(&namespace) {
            let environment = service.cluster.lookups.without_blocking();
            let began = Instant::now();
            let decision = decide(chain, route, &parsed.request, &environment, None);
            service.slow_namespaces.record(&namespace, began.elapsed());
            if environment.take_interruption().is_none() {
                return Ok((parsed.request, decision));
            }
        }
        let (pool, dependency) =
            match needs.lookups.then(|| dependency(chain, route, &parsed.request)) {
                None => (&service.slow, None),
                Some(None) => (&service.namespaced_lookups, None),
                Some(dependency) => (&service.lookups, dependency),
            };
        let weight = parsed.weight();
        let request = parsed.request;
        // A request that hangs must not keep other large bodies from being read.
        drop(parsed.body);
        let cluster = service.cluster.clone();
        let mut chain = chain.clone();
        let route = route.clone();
        let decided =
            service.run(pool, self.job(&namespace, dependency), weight, move |environment| {
                let began = Instant::now();
                let is_late = || Instant::now() >= deadline;
                loop {
                    let decision = decide(&chain, &route, &request, environment, Some(&is_late));
                    if environment.take_interruption() != Some(Interruption::PolicyGone) {
                        return (request, decision, began.elapsed());
                    }
                    // A policy that was deleted must not refuse the request by having been stopped.
                    let snapshot = cluster.snapshot();
                    chain = Arc::new(chain.without(|policy| snapshot.get(policy).is_none()));
                }
            });
        let (request, decision, elapsed) = decided.await?;
        if is_ordinary {
            service.slow_namespaces.record(&namespace, elapsed);
        }
        Ok((request, decision))
    }

    async fn hand_over(
        &self,
        chain: &AdmissionChain,
        route: &ResourceRoute,
        request: &Request,
    ) -> Result<(), Backlogged> {
        let Some(triggers) = &self.service.triggers else { return Ok(()) };
        let is_member = |policy: &Policy| chain.runs(policy, route, request);
        triggers.offer(chain.set(), route.hook.triggers(), request, &is_member, self.deadline).await
    }
}

/// Stands for the policies whose lookups the answer waits for. It is `None` if a namespaced policy is
/// among them: those have one share between them, however many their authors write.
fn dependency(
    chain: &AdmissionChain,
    route: &ResourceRoute,
    request: &Request,
) -> Option<Dependency> {
    chain.awaited(route, request).try_fold(0, |others: Dependency, policy| {
        (!policy.kind().is_namespaced())
            .then(|| others.rotate_left(7) ^ FxBuildHasher.hash_one(policy.id()))
    })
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
