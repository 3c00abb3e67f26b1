//! The webhooks in a cluster: gathers what a request needs, picks the thread, and tells the observers.

mod call;
mod follow_up;
mod shadow;

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures::future::BoxFuture;
use kanon_cluster::config::Config;
use kanon_cluster::environment::ClusterEnvironment;
use kanon_cluster::policy_share;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_cluster::triggers::Triggers;
use kanon_decisions::{Recorder, Ticket};
use kanon_engine::admission::AdmissionChain;
use kanon_runtime::share::Shares;
use kanon_runtime::tasks;
use kanon_telemetry::metrics;
use kanon_value::Str;
use tracing::Instrument;

use self::call::WebhookCall;
use crate::pool::{Dependency, Job, Pool, RequestBacklog};
use crate::resource_webhook::{self, Answered, Failure, Parsed, ReviewContext};
use crate::review::Answer;
use crate::roles::Bindings;
use crate::route::Route;
use crate::{AdmissionSettings, checked};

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
    settings: AdmissionSettings,
    triggers: Option<Box<dyn Triggers>>,
    decisions: Arc<Recorder>,
}

fn chain(cluster: &Cluster, config: &Config, settings: &AdmissionSettings) -> AdmissionChain {
    let set = cluster.snapshot().set.clone();
    let chain = resource_webhook::chain(set, config, settings.options.clone());
    // A shadow has one webhook for many, so the API server cannot apply each one's conditions.
    match cluster.settings.is_shadow {
        true => chain.with_webhook_match(
            config.webhooks.webhook_match(&cluster.settings.namespace).0.into(),
        ),
        false => chain,
    }
}

impl Service {
    /// Returns once everything that the current policies need is in memory.
    pub async fn start(
        cluster: Arc<Cluster>,
        settings: AdmissionSettings,
        triggers: Option<Box<dyn Triggers>>,
        decisions: Arc<Recorder>,
    ) -> Arc<Self> {
        let (mut snapshots, mut configs) = (cluster.snapshots(), cluster.configs());

        let audits = settings.max_audit_workers.saturating_add(settings.max_audit_capacity);
        let mut config = cluster.config();
        let service = Arc::new(Self {
            chain: ArcSwap::from_pointee(chain(&cluster, &config, &settings)),
            bindings: Bindings::new(cluster.lookups.client().clone()),
            backlog: RequestBacklog::new(cluster.settings.memory.reviews),
            lookups: Pool::new("admission lookups", 96, 48),
            namespaced_lookups: Pool::new("lookups of namespaced policies", 32, 4),
            checks: Pool::new("policy checks", 4, 1),
            slow: Pool::new("slow reviews", 16, (kanon_runtime::threads() / 2).max(2)),
            audits: Pool::new(
                "admission audits",
                settings.max_audit_workers,
                settings.max_audit_workers / 2,
            ),
            waiting_audits: Shares::new(audits, audits / 2),
            triggers,
            decisions,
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
            self.chain.store(Arc::new(chain(&self.cluster, config, &self.settings)));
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
        let (namespace, subject) = (received.namespace, OnceLock::new());
        let call = WebhookCall { service: self, namespace, deadline, subject };
        let answered = match route {
            Route::Resource(route) => resource_webhook::answer(&call, route, received.body).await,
            Route::Shadow(round) => {
                return Ok(self.shadow(round, call.parse(received.body).await?).await);
            }
            route => self.check(&route, call.parse(received.body).await?, deadline).await,
        };
        let elapsed = began.elapsed();
        let answered = answered.inspect_err(|failure| {
            call.subject.get().into_iter().for_each(|it| self.record_failure(it, failure, elapsed));
        })?;
        let ticket = self.decisions.open(answered.call(elapsed), answered.evidence.as_ref());
        let response =
            answered.answer.to_review(&answered.request.uid, ticket.as_ref().map(Ticket::id));
        self.log(path, &answered);
        // This thread runs the new task next, once it has written the response.
        let follow_up = self.clone().follow_up(answered, ticket, webhook, elapsed);
        tasks::spawn_isolated(follow_up.in_current_span());
        Ok(response)
    }

    /// The pool for an evaluation that has `lookups`, or that is merely slow.
    fn pool_for(&self, lookups: Option<Option<Dependency>>) -> (&Pool, Option<Dependency>) {
        match lookups {
            None => (&self.slow, None),
            Some(None) => (&self.namespaced_lookups, None),
            Some(dependency) => (&self.lookups, dependency),
        }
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
}
