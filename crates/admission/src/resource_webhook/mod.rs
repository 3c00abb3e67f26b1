//! From the bytes of a resource webhook's AdmissionReview to the bytes of its answer.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use kanon_cluster::config::Config;
use kanon_cluster::triggers::Backlogged;
use kanon_decisions::{Call, Evidence};
use kanon_engine::admission::route::ResourceRoute;
use kanon_engine::admission::{
    AdmissionChain, AdmissionFlags, AdmitOptions, Decision, Needs, Part,
};
use kanon_engine::{
    Environment, GroupVersionKind, GroupVersionResource, PolicyResult, PolicySet, Request,
    ResourceName, admit, patch,
};
use kanon_runtime::share::Permit;
use kanon_value::{Value, json};

use crate::review::{self, Answer, ReviewError};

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

/// A review that has been parsed.
pub(crate) struct Parsed {
    pub request: Request,
    pub body: Bytes,
    /// A large review's part of the memory for objects.
    pub room: Option<Arc<Permit>>,
}

impl Parsed {
    pub fn new(body: Bytes, room: Option<Arc<Permit>>) -> Result<Self, ReviewError> {
        Ok(Self { request: review::read(&body)?, body, room })
    }

    pub fn with_managed_fields(mut self) -> Result<Self, ReviewError> {
        review::restore_managed_fields(&mut self.request, &self.body).map(|()| self)
    }

    /// What it counts for in the backlog. A large review has been counted already.
    pub fn weight(&self) -> usize {
        if self.room.is_some() { 0 } else { json::weight(&self.body) }
    }
}

/// A request with its answer, and what is left to do for it.
pub(crate) struct Answered {
    pub request: Request,
    pub answer: Answer,
    /// After the mutations.
    pub object: Value,
    pub results: Vec<PolicyResult>,
    /// `None` if no policy ran, or nothing is known of it that a record would need.
    pub evidence: Option<Evidence>,
    pub audit: Option<PendingAudit>,
    pub room: Option<Arc<Permit>>,
}

/// Some rules are to run once the answer is sent: those that only audit, and those that an exception
/// applied to, to learn whether it was needed.
pub(crate) struct PendingAudit {
    pub chain: Arc<AdmissionChain>,
    pub route: ResourceRoute,
}

impl Answered {
    pub fn without_policies(request: Request, answer: Answer, room: Option<Arc<Permit>>) -> Self {
        let object = request.object.clone();
        Self { request, answer, object, results: Vec::new(), evidence: None, audit: None, room }
    }

    pub fn call(&self, elapsed: Duration) -> Call<'_> {
        let Self { request, answer: Answer { refusal, warnings, patch }, object, results, .. } =
            self;
        let refusal = refusal.as_deref();
        Call { request, object, refusal, failure: None, warnings, patch, results, elapsed }
    }
}

pub(crate) type Decided = (Request, Decision, Option<Evidence>);

/// What a request needs of the cluster, and the threads on which its work is done.
pub(crate) trait ReviewContext {
    fn chain(&self) -> Arc<AdmissionChain>;

    async fn parse(&self, body: Bytes) -> Result<Parsed, Failure>;

    /// Classic policies name a subresource by its parent's kind, which the review does not give.
    async fn parent_kind(&self, request: &Request) -> Result<GroupVersionKind, Failure>;

    async fn add_roles(&self, request: &mut Request) -> Result<(), Failure>;

    async fn namespace(&self, request: &Request) -> Result<Value, Failure>;

    async fn restore_managed_fields(&self, parsed: Parsed) -> Result<Parsed, Failure>;

    /// Calls [`decide`] on a thread that suits `needs`.
    async fn decide(
        &self,
        chain: &Arc<AdmissionChain>,
        route: &ResourceRoute,
        parsed: Parsed,
        needs: Needs,
    ) -> Result<Decided, Failure>;

    /// Stores the background work that an allowed request causes for this route's policies.
    async fn hand_over(
        &self,
        chain: &AdmissionChain,
        route: &ResourceRoute,
        request: &Request,
    ) -> Result<(), Backlogged>;
}

pub fn chain(set: Arc<PolicySet>, config: &Config, options: AdmissionFlags) -> AdmissionChain {
    AdmissionChain::new(set, config.engine.clone(), config.exclusions.clone(), options)
}

pub(crate) fn decide(
    chain: &AdmissionChain,
    route: &ResourceRoute,
    request: &Request,
    environment: &dyn Environment,
    is_late: Option<&dyn Fn() -> bool>,
) -> Decision {
    let options = AdmitOptions { part: Part::Webhook(route), is_late, ..AdmitOptions::default() };
    admit(chain, request, environment, options)
}

pub(crate) async fn answer(
    context: &impl ReviewContext,
    route: ResourceRoute,
    body: Bytes,
) -> Result<Answered, Failure> {
    let mut parsed = match context.parse(body).await {
        // Under `failurePolicy: Ignore` an error would let it past every policy and every scan.
        Err(Failure::Malformed(ref error @ ReviewError::TooDeep(ref request))) => {
            let answer = Answer::refuse(error.to_string());
            return Ok(Answered::without_policies(Request::clone(request), answer, None));
        }
        parsed => parsed?,
    };
    let chain = context.chain();
    let room = parsed.room.clone();
    let request = &mut parsed.request;
    if !request.subresource.is_empty() {
        request.kind = context.parent_kind(request).await?;
    }
    let needs = chain.needs(&route, request);
    if needs.roles {
        context.add_roles(request).await?;
    }
    // A request that no policy may see must not wait for its Namespace or for a thread.
    if let Some(Decision { refusal, .. }) = chain.screen(&route, request) {
        let answer = Answer { refusal, ..Answer::default() };
        return Ok(Answered::without_policies(parsed.request, answer, room));
    }
    if !request.is_for_namespace() {
        request.namespace_object = context.namespace(request).await?;
    }
    if needs.managed_fields {
        parsed = context.restore_managed_fields(parsed).await?;
    }
    let (request, decision, evidence) = context.decide(&chain, &route, parsed, needs).await?;
    let Decision { refusal, warnings, object, results } = decision;
    let mut answer = Answer { refusal, warnings, patch: Vec::new() };
    if answer.is_allowed() && route.hook.is_mutating && !request.object.is_null() {
        answer.patch = patch::diff(&request.object, &object);
    }
    if answer.is_allowed()
        && !route.hook.triggers().is_empty()
        && let Err(full) = context.hand_over(&chain, &route, &request).await
    {
        answer = Answer::refuse(full.to_string());
    }
    let has_audit = needs.audit || results.iter().any(PolicyResult::has_exceptions);
    let audit = (has_audit && answer.is_allowed() && !request.dry_run)
        .then_some(PendingAudit { chain, route });
    Ok(Answered { request, answer, object, results, evidence, audit, room })
}

/// Answers the AdmissionReview `body`, sent to a resource webhook's `path` such as `/validate/fail`,
/// as the server does but without a cluster. The object is in `namespace`, the user has no roles,
/// and no background work is stored.
pub fn answer_review(
    chain: &Arc<AdmissionChain>,
    path: &str,
    body: impl Into<Bytes>,
    namespace: &Value,
    environment: &dyn Environment,
) -> Result<Vec<u8>, Failure> {
    let route = ResourceRoute::parse(path).ok_or(ReviewError::UnknownPath)?;
    let context = WithoutCluster { chain, namespace, environment };
    let answered = answer(&context, route, body.into()).now_or_never();
    let Answered { answer, request, .. } =
        answered.ok_or_else(|| Failure::Unavailable("there is nothing to wait for".into()))??;
    Ok(answer.to_review(&request.uid, None))
}

/// Does everything at once, on the caller's thread.
struct WithoutCluster<'a> {
    chain: &'a Arc<AdmissionChain>,
    namespace: &'a Value,
    environment: &'a dyn Environment,
}

impl ReviewContext for WithoutCluster<'_> {
    fn chain(&self) -> Arc<AdmissionChain> {
        self.chain.clone()
    }

    async fn parse(&self, body: Bytes) -> Result<Parsed, Failure> {
        Ok(Parsed::new(body, None)?)
    }

    async fn parent_kind(&self, request: &Request) -> Result<GroupVersionKind, Failure> {
        let GroupVersionResource { group, version, resource: plural } = &request.resource;
        let api_version = format!("{group}/{version}");
        let api_version = api_version.trim_start_matches('/');
        let found = self.environment.discover(ResourceName::Plural { api_version, plural });
        Ok(found.into_iter().flatten().next().map_or_else(|| request.kind.clone(), |it| it.kind))
    }

    async fn add_roles(&self, _: &mut Request) -> Result<(), Failure> {
        Ok(())
    }

    async fn namespace(&self, _: &Request) -> Result<Value, Failure> {
        Ok(self.namespace.clone())
    }

    async fn restore_managed_fields(&self, parsed: Parsed) -> Result<Parsed, Failure> {
        Ok(parsed.with_managed_fields()?)
    }

    async fn decide(
        &self,
        chain: &Arc<AdmissionChain>,
        route: &ResourceRoute,
        Parsed { request, .. }: Parsed,
        _: Needs,
    ) -> Result<Decided, Failure> {
        let decision = decide(chain, route, &request, self.environment, None);
        Ok((request, decision, None))
    }

    async fn hand_over(
        &self,
        _: &AdmissionChain,
        _: &ResourceRoute,
        _: &Request,
    ) -> Result<(), Backlogged> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
