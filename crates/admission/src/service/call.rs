//! One call of a webhook: gathers what the request needs, and picks the thread.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use kanon_cluster::cost::LARGE_BODY_BYTES;
use kanon_cluster::transcript::Transcript;
use kanon_cluster::triggers::Backlogged;
use kanon_decisions::Evidence;
use kanon_engine::admission::route::ResourceRoute;
use kanon_engine::admission::{AdmissionChain, Decision, Needs};
use kanon_engine::{Environment, GroupVersionKind, Interruption, Policy, Request, User};
use kanon_telemetry::metrics;
use kanon_value::{Str, Value, json};
use rustc_hash::FxBuildHasher;

use super::Service;
use crate::pool::{Dependency, Job};
use crate::resource_webhook::{Decided, Failure, Parsed, ReviewContext, decide};
use crate::roles::TooManyBindings;

pub struct WebhookCall<'a> {
    pub service: &'a Service,
    /// Whose share a large body uses before it is parsed.
    pub namespace: Str,
    pub deadline: Instant,
    /// Who asked for what, once that is known, for the record of a call that gets no answer.
    pub subject: OnceLock<Request>,
}

impl WebhookCall<'_> {
    /// Called before any step that can fail, so that it costs an ordinary request nothing.
    fn note_subject(&self, request: &Request) {
        self.subject.get_or_init(|| {
            let (mut object, metadata) = (Value::Null, request.subject().at(&["metadata"]));
            for key in ["generateName", "labels", "ownerReferences"] {
                object.set_at(&["metadata", key], metadata.at(&[key]).clone());
            }
            Request {
                operation: request.operation,
                kind: request.kind.clone(),
                resource: request.resource.clone(),
                subresource: request.subresource.clone(),
                name: request.name.clone(),
                namespace: request.namespace.clone(),
                user: User { username: request.user.username.clone(), ..User::default() },
                dry_run: request.dry_run,
                object,
                ..Request::default()
            }
        });
    }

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
        let Self { service, namespace, deadline, .. } = self;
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
        self.note_subject(request);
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
        self.note_subject(request);
        let index = async { self.service.bindings.index().await.ok_or("stopped") };
        let index = before(self.deadline, "list the role bindings", index).await?;
        if !index.covers(&request.namespace) {
            return Err(Failure::Unavailable(TooManyBindings.to_string()));
        }
        index.fill(&mut request.user, &request.namespace);
        Ok(())
    }

    async fn namespace(&self, request: &Request) -> Result<Value, Failure> {
        let namespace = self.service.cluster.namespace(&request.namespace);
        let namespace = before(self.deadline, "read the namespace", namespace).await;
        namespace.inspect_err(|_| self.note_subject(request))
    }

    async fn restore_managed_fields(&self, parsed: Parsed) -> Result<Parsed, Failure> {
        if parsed.room.is_none() {
            return Ok(parsed.with_managed_fields()?);
        }
        self.note_subject(&parsed.request);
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
    ) -> Result<Decided, Failure> {
        let Self { service, deadline, .. } = *self;
        let namespace = parsed.request.namespace.clone();
        let wants_lookups = service.decisions.wants_lookups();
        let is_ordinary = !needs.lookups && !needs.confinement && parsed.room.is_none();
        let at_once = |environment: &dyn Environment| match wants_lookups {
            true => transcribed(chain, route, &parsed.request, environment, needs, true, None),
            false => (decide(chain, route, &parsed.request, environment, None), None),
        };
        if is_ordinary
            && let Some((decision, evidence)) =
                service.cluster.evaluate_at_once(&namespace, at_once)
        {
            return Ok((parsed.request, decision, evidence));
        }
        self.note_subject(&parsed.request);
        let (pool, dependency) =
            service.pool_for(needs.lookups.then(|| dependency(chain, route, &parsed.request)));
        let weight = parsed.weight();
        let request = parsed.request;
        // A request that hangs must not keep other large bodies from being read.
        drop(parsed.body);
        let cluster = service.cluster.clone();
        let mut chain = chain.clone();
        let route = route.clone();
        let job = self.job(&namespace, dependency);
        let decided = service.run(pool, job, weight, move |environment| {
            loop {
                let decide = || {
                    transcribed(
                        &chain,
                        &route,
                        &request,
                        environment,
                        needs,
                        wants_lookups,
                        Some(deadline),
                    )
                };
                let (decision, evidence) = if is_ordinary {
                    cluster.slow_namespaces.timed(&namespace, decide)
                } else {
                    decide()
                };
                if environment.take_interruption() != Some(Interruption::PolicyGone) {
                    return (request, decision, evidence);
                }
                // A policy that was deleted must not refuse the request by having been stopped.
                let snapshot = cluster.snapshot();
                chain = Arc::new(chain.without(|policy| snapshot.get(policy).is_none()));
            }
        });
        decided.await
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

/// Decides, and notes what the decision rested on.
fn transcribed(
    chain: &Arc<AdmissionChain>,
    route: &ResourceRoute,
    request: &Request,
    environment: &dyn Environment,
    needs: Needs,
    keeps_lookups: bool,
    deadline: Option<Instant>,
) -> (Decision, Option<Evidence>) {
    let (mut transcript, was_late) = (Transcript::new(keeps_lookups), Cell::new(false));
    let is_late = || {
        was_late.set(deadline.is_some_and(|deadline| Instant::now() >= deadline));
        was_late.get()
    };
    let decision =
        transcript.of(environment, |it| decide(chain, route, request, it, Some(&is_late)));
    let evidence = Evidence {
        chain: chain.clone(),
        route: route.clone(),
        has_roles: needs.roles,
        has_managed_fields: needs.managed_fields,
        clock: environment.now(),
        is_late: was_late.get(),
        transcript,
    };
    (decision, Some(evidence))
}

/// Stands for the policies whose lookups the answer waits for. It is `None` if a namespaced policy is
/// among them: those have one share between them, however many their authors write.
pub(super) fn dependency(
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
