//! From a review to its answer, with no I/O of its own.

use std::sync::Arc;
use std::time::Instant;

use kanon_client::WebhookKind;
use kanon_client::metadata::is_managed;
use kanon_cluster::config::Config;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::triggers::{Backlogged, Triggers};
use kanon_engine::{
    Environment, Evaluation, GroupVersionResource, Operation, Outcome, Policy, PolicyResult,
    PolicySet, Request, ResourceName, Rules, Stage, patch,
};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::messages::{self, Finding};
use super::placement::Placement;
use super::pool::Dependency;
use super::review::{self, Answer, ReviewError};
use super::route::{Family, Hook, ResourceRoute};

const NAMESPACE_CONTROLLER: &str = "system:serviceaccount:kube-system:namespace-controller";

/// The flags that change an answer.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub ignore_failures: bool,
    /// The webhooks do not follow the policies, so no policy has its own.
    pub fixed_webhooks: bool,
    /// What the names of the users who may change managed resources start with, if those are protected.
    pub managers: Option<String>,
    pub background_user: Option<Str>,
}

/// What a request's evaluation needs besides the review.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Needs {
    pub roles: bool,
    pub managed_fields: bool,
    /// The answer waits for a lookup.
    pub lookups: bool,
    /// Some rules that only audit need a lookup, so [`Gate::audit`] runs them after the answer.
    pub audit: bool,
    /// A namespaced policy takes part, whose author is not trusted with a serving thread.
    pub confinement: bool,
}

pub(super) struct Decision {
    pub answer: Answer,
    pub object: Value,
    pub results: Vec<PolicyResult>,
}

struct Member {
    placement: Placement,
    /// These count the exceptions that name the policy too.
    needs: Needs,
}

impl Member {
    /// Whether the rules that only audit are left until after the answer.
    fn defers_audit(&self, stage: Stage) -> bool {
        let validates = stage == Stage::Validate
            || stage == Stage::VerifyImages && self.placement.family == Family::Classic;
        validates && self.needs.lookups && !self.placement.warns
    }

    fn answers(&self, stage: Stage) -> bool {
        self.placement.enforces || !self.defers_audit(stage)
    }

    fn audits_later(&self, stage: Stage) -> bool {
        self.defers_audit(stage)
            && (self.placement.family == Family::Classic || !self.placement.enforces)
    }
}

/// Decides requests by one set of policies and settings.
pub struct Gate {
    set: Arc<PolicySet>,
    config: Arc<Config>,
    options: Options,
    /// By the policy's address, which `set` keeps alive.
    members: FxHashMap<usize, Member>,
    /// What any member needs, so that most requests need not ask each.
    needs: Needs,
}

fn address(policy: &Policy) -> usize {
    std::ptr::from_ref(policy).addr()
}

/// The stages that a webhook runs, and those that it leaves to the background controller.
fn stages(hook: &Hook) -> (&'static [Stage], &'static [Stage]) {
    match (hook.family, hook.kind) {
        (Family::Classic, WebhookKind::Mutating) => (&[Stage::Mutate, Stage::VerifyImages], &[]),
        (Family::Classic, WebhookKind::Validating) => {
            (&[Stage::Validate], &[Stage::Generate, Stage::MutateExisting])
        }
        (Family::Mutating, WebhookKind::Mutating) => (&[Stage::Mutate], &[]),
        (Family::Mutating, WebhookKind::Validating) => (&[], &[Stage::MutateExisting]),
        (Family::Generating, _) => (&[], &[Stage::Generate]),
        (Family::ImageValidating, WebhookKind::Mutating) => (&[Stage::VerifyImages], &[]),
        (Family::Validating | Family::ImageValidating, _) => (&[Stage::Validate], &[]),
    }
}

impl Gate {
    pub fn new(set: Arc<PolicySet>, config: Arc<Config>, options: Options) -> Self {
        let mut any = Needs { roles: config.needs_roles(), ..Needs::default() };
        let member = |policy: &Arc<Policy>| {
            let placement = Placement::of(policy, &options)?;
            let reads = set.reads_of(policy);
            let needs = Needs {
                roles: reads.roles,
                managed_fields: reads.managed_fields,
                lookups: reads.lookups,
                audit: false,
                confinement: policy.kind().is_namespaced(),
            };
            any.confinement |= needs.confinement;
            any.roles |= needs.roles;
            any.managed_fields |= needs.managed_fields;
            any.lookups |= needs.lookups;
            Some((address(policy), Member { placement, needs }))
        };
        let members = set.policies().filter_map(member).collect();
        Self { set, config, options, members, needs: any }
    }

    /// Answers the AdmissionReview `body`, sent to a resource webhook's `path` such as `/validate/fail`.
    ///
    /// It lets benchmarks and fuzzers take the server's steps without a cluster. The server also
    /// adds the Namespace and the user's roles, picks a thread and hands over background work.
    pub fn review(
        &self,
        path: &str,
        body: &[u8],
        environment: &dyn Environment,
    ) -> Result<Vec<u8>, ReviewError> {
        let route = ResourceRoute::parse(path).ok_or(ReviewError::UnknownPath)?;
        let mut request = review::read(body)?;
        if !request.subresource.is_empty() {
            let GroupVersionResource { group, version, resource: plural } = &request.resource;
            let api_version = format!("{group}/{version}");
            let api_version = api_version.trim_start_matches('/');
            let found = environment.discover(ResourceName::Plural { api_version, plural });
            request.kind =
                found.into_iter().flatten().next().map_or(request.kind, |parent| parent.kind);
        }
        if let Some(answer) = self.screen(&route, &request) {
            return Ok(answer.to_review(&request.uid));
        }
        if self.needs(&route, &request).managed_fields {
            review::restore_managed_fields(&mut request, body)?;
        }
        Ok(self.decide(&route, &request, environment, None).answer.to_review(&request.uid))
    }

    pub(super) fn is_for(&self, set: &Arc<PolicySet>, config: &Arc<Config>) -> bool {
        Arc::ptr_eq(&self.set, set) && Arc::ptr_eq(&self.config, config)
    }

    /// This gate, without the policies that `snapshot` no longer has.
    pub(super) fn without_deleted(&self, snapshot: &Snapshot) -> Self {
        let mut gate = Self::new(self.set.clone(), self.config.clone(), self.options.clone());
        for deleted in self.set.policies().filter(|policy| snapshot.get(policy).is_none()) {
            gate.members.remove(&address(deleted));
        }
        gate
    }

    pub(super) fn ever_needs_roles(&self) -> bool {
        self.needs.roles
    }

    fn member(&self, policy: &Policy, route: &ResourceRoute, request: &Request) -> Option<&Member> {
        let member = self
            .members
            .get(&address(policy))
            .filter(|member| member.placement.is_run_by(policy, route))?;
        let skipped = member.placement.skips_background_requests
            && self.options.background_user.as_ref() == Some(&request.user.username);
        (!skipped).then_some(member)
    }

    pub(super) fn needs(&self, route: &ResourceRoute, request: &Request) -> Needs {
        let mut needs = Needs { roles: self.config.needs_roles(), ..Needs::default() };
        if self.needs == Needs::default() {
            return needs;
        }
        let (run, triggered) = stages(route.hook);
        for &stage in run.iter().chain(triggered) {
            for member in self
                .set
                .candidates(stage, request)
                .filter_map(|policy| self.member(policy, route, request))
            {
                needs.roles |= member.needs.roles;
                needs.managed_fields |= member.needs.managed_fields;
                needs.lookups |=
                    member.needs.lookups && run.contains(&stage) && member.answers(stage);
                needs.audit |= member.audits_later(stage);
                needs.confinement |= member.needs.confinement;
            }
        }
        needs
    }

    /// Which policies' lookups the answer waits for. It is `None` if a namespaced policy is among
    /// them: those have one share between them, however many their authors write.
    pub(super) fn dependency(
        &self,
        route: &ResourceRoute,
        request: &Request,
    ) -> Option<Dependency> {
        let mut dependency: Dependency = 0;
        for &stage in stages(route.hook).0 {
            for policy in self.set.candidates(stage, request) {
                let member = self.member(policy, route, request);
                match member.is_some_and(|it| it.needs.lookups && it.answers(stage)) {
                    true if policy.kind().is_namespaced() => return None,
                    true => dependency = dependency.rotate_left(7) ^ address(policy) as Dependency,
                    false => {}
                }
            }
        }
        Some(dependency)
    }

    /// Stores the background work that an allowed request causes for this route's policies.
    pub(super) async fn hand_over(
        &self,
        triggers: &dyn Triggers,
        route: &ResourceRoute,
        request: &Request,
        deadline: Instant,
    ) -> Result<(), Backlogged> {
        let (_, triggered) = stages(route.hook);
        if triggered.is_empty() {
            return Ok(());
        }
        let is_member = |policy: &Policy| self.member(policy, route, request).is_some();
        triggers.offer(&self.set, triggered, request, &is_member, deadline).await
    }

    /// The answer to a request that no policy may see.
    pub(super) fn screen(&self, route: &ResourceRoute, request: &Request) -> Option<Answer> {
        let Request { kind, subresource, namespace, name, user, operation, .. } = request;
        let is_delete = *operation == Operation::Delete;
        if is_delete
            && route.hook.kind == WebhookKind::Mutating
            && route.hook.family != Family::Mutating
        {
            return Some(Answer::default());
        }
        if let Some(managers) = &self.options.managers
            && (is_managed(&request.object) || is_managed(&request.old_object))
            && !(user.username.starts_with(managers)
                || is_delete && user.username == NAMESPACE_CONTROLLER)
        {
            return Some(Answer::refuse(
                "A kyverno managed resource can only be modified by kyverno",
            ));
        }
        let is_own_queue = kind.kind == "UpdateRequest" && kind.group == "kyverno.io";
        (is_own_queue
            || self.config.excludes(user)
            || self.config.filters(kind, subresource, namespace, name))
        .then(Answer::default)
    }

    /// `deadline` is the environment's.
    pub(super) fn decide(
        &self,
        route: &ResourceRoute,
        request: &Request,
        environment: &dyn Environment,
        deadline: Option<Instant>,
    ) -> Decision {
        let mut withdrawn: Vec<PolicyResult> = Vec::new();
        let (object, mut results) = loop {
            let is_wanted = |policy: &Policy| {
                !withdrawn.iter().any(|result| address(&result.policy) == address(policy))
            };
            let (object, mut results) = self.run(route, request, environment, is_wanted);
            // A policy whose mutation fails halfway changes nothing, so the others run again without it.
            let Some(position) = results.iter().position(is_half_applied) else {
                break (object, results);
            };
            withdrawn.push(PolicyResult { patched: None, ..results.swap_remove(position) });
        };
        results.append(&mut withdrawn);
        let placed = results
            .iter()
            .filter_map(|result| Some((result, self.members.get(&address(&result.policy))?)));
        let findings = placed.flat_map(|(result, Member { placement, .. })| {
            result.rules.iter().map(move |rule| Finding { result, rule, placement })
        });
        let out_of_time = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        let mut answer = messages::answer(route.hook.family, request, findings, out_of_time);
        if answer.is_allowed()
            && route.hook.kind == WebhookKind::Mutating
            && !request.object.is_null()
        {
            answer.patch = patch::diff(&request.object, &object);
        }
        Decision { answer, object, results }
    }

    /// Runs what the answer depends on. `may_mutate` can withdraw a policy's mutations.
    fn run(
        &self,
        route: &ResourceRoute,
        request: &Request,
        environment: &dyn Environment,
        may_mutate: impl Fn(&Policy) -> bool,
    ) -> (Value, Vec<PolicyResult>) {
        let mut evaluation = Evaluation::new(&self.set, request, environment, &self.config.engine);
        let mut results = Vec::new();
        for &stage in stages(route.hook).0 {
            let member = |policy: &Policy| {
                self.member(policy, route, request)
                    .filter(|_| stage != Stage::Mutate || may_mutate(policy))
            };
            evaluation.restrict(Rules::All);
            results.append(
                &mut evaluation
                    .run(stage, |policy| member(policy).is_some_and(|it| !it.audits_later(stage))),
            );
            if self.needs.lookups {
                evaluation.restrict(Rules::Enforced);
                let answers_part = |it: &Member| it.answers(stage) && it.audits_later(stage);
                results.append(
                    &mut evaluation.run(stage, |policy| member(policy).is_some_and(answers_part)),
                );
            }
        }
        (evaluation.object().clone(), results)
    }

    /// Runs the rules that [`Self::decide`] left out, on the `object` that it admitted.
    pub(super) fn audit(
        &self,
        route: &ResourceRoute,
        request: &Request,
        object: &Value,
        environment: &dyn Environment,
    ) -> Vec<PolicyResult> {
        let request = Request { object: object.clone(), ..request.clone() };
        let mut evaluation = Evaluation::new(&self.set, &request, environment, &self.config.engine);
        evaluation.restrict(Rules::Audited);
        let run = |&stage: &Stage| {
            evaluation.run(stage, |policy| {
                self.member(policy, route, &request).is_some_and(|it| it.audits_later(stage))
            })
        };
        stages(route.hook).0.iter().flat_map(run).collect()
    }
}

fn is_half_applied(result: &PolicyResult) -> bool {
    result.stage == Stage::Mutate
        && result.patched.is_some()
        && (result.has(Outcome::Error) || result.has(Outcome::Fail))
}

#[cfg(test)]
mod tests;
