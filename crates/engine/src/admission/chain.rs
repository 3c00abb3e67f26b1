//! One call of one webhook.

use std::sync::Arc;

use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use super::placement::Placement;
use super::route::{ResourceRoute, Round};
use super::spans::Spans;
use super::{AdmitOptions, Decision, Exclusions, WebhookMatch, append, messages};
use crate::labels::is_managed;
use crate::set::Span;
use crate::{
    Environment, Evaluation, FailurePolicy, Operation, Policy, PolicyFamily, PolicyId,
    PolicyResult, PolicySet, Request, Rules, Settings, Stage,
};

const NAMESPACE_CONTROLLER: &str = "system:serviceaccount:kube-system:namespace-controller";

/// The admission controller's flags that change an answer.
#[derive(Clone, Debug, Default)]
pub struct AdmissionFlags {
    /// `--forceFailurePolicyIgnore`.
    pub ignore_failures: bool,
    /// The webhooks do not follow the policies, so no policy has its own.
    pub fixed_webhooks: bool,
    /// With `--protectManagedResources`, what the names of the users who may change those start with.
    pub managers: Option<String>,
    /// The background controller's user name.
    pub background_user: Option<Str>,
}

/// What a request's evaluation needs besides the AdmissionReview.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub roles: bool,
    pub managed_fields: bool,
    /// The answer waits for a lookup.
    pub lookups: bool,
    /// Some rules that only audit need a lookup, so [`AdmissionChain::audit`] runs them after the answer.
    pub audit: bool,
    /// A namespaced policy takes part, whose author is not trusted with a serving thread.
    pub confinement: bool,
}

/// A policy that some webhook runs.
#[derive(Clone)]
pub(super) struct Member {
    pub placement: Placement,
    /// These count the exceptions that name the policy too.
    needs: Needs,
}

impl Member {
    fn of(set: &PolicySet, policy: &Policy, options: &AdmissionFlags) -> Option<Self> {
        let placement = Placement::of(policy, options)?;
        let reads = set.reads_of(policy);
        let needs = Needs {
            roles: reads.roles,
            managed_fields: reads.managed_fields,
            lookups: reads.lookups,
            audit: false,
            confinement: policy.kind().is_namespaced(),
        };
        Some(Self { placement, needs })
    }

    /// Whether the rules that only audit are left until after the answer.
    fn defers_audit(&self, stage: Stage) -> bool {
        let validates = stage == Stage::Validate
            || stage == Stage::VerifyImages && self.placement.family == PolicyFamily::Rules;
        validates && self.needs.lookups && !self.placement.warns
    }

    fn answers(&self, stage: Stage) -> bool {
        self.placement.enforces || !self.defers_audit(stage)
    }

    fn audits_later(&self, stage: Stage) -> bool {
        self.defers_audit(stage)
            && (self.placement.family == PolicyFamily::Rules || !self.placement.enforces)
    }
}

/// A set of policies, assigned to webhooks, with the settings under which they decide.
#[derive(Clone)]
pub struct AdmissionChain {
    pub(super) set: Arc<PolicySet>,
    pub(super) settings: Settings,
    pub(super) exclusions: Exclusions,
    pub(super) webhook_match: Arc<WebhookMatch>,
    options: AdmissionFlags,
    members: FxHashMap<PolicyId, Member>,
    spans: Spans,
    /// What any member needs, so that most requests need not ask each.
    pub(super) needs: Needs,
    pub(super) has_native_policies: bool,
}

impl AdmissionChain {
    pub fn new(
        set: Arc<PolicySet>,
        settings: Settings,
        exclusions: Exclusions,
        options: AdmissionFlags,
    ) -> Self {
        let members: FxHashMap<_, _> = set
            .policies()
            .filter_map(|policy| Some((policy.id(), Member::of(&set, policy, &options)?)))
            .collect();
        let any = |needs: fn(&Needs) -> bool| members.values().any(|member| needs(&member.needs));
        let needs = Needs {
            roles: exclusions.needs_roles() || any(|it| it.roles),
            managed_fields: any(|it| it.managed_fields),
            lookups: any(|it| it.lookups),
            audit: false,
            confinement: any(|it| it.confinement),
        };
        let spans = Spans::of(&set, |it| members.get(&it.id()).map(|it| &it.placement));
        let has_native_policies = set.policies().any(|it| it.kind().is_native());
        let webhook_match = Arc::default();
        Self {
            set,
            settings,
            exclusions,
            webhook_match,
            options,
            members,
            spans,
            needs,
            has_native_policies,
        }
    }

    /// For deciding whole requests. A webhook has no use for it: the API server has applied it.
    #[must_use]
    pub fn with_webhook_match(self, webhook_match: Arc<WebhookMatch>) -> Self {
        Self { webhook_match, ..self }
    }

    /// The same settings, for other policies.
    #[must_use]
    pub fn with_set(&self, set: Arc<PolicySet>) -> Self {
        Self::new(set, self.settings.clone(), self.exclusions.clone(), self.options.clone())
            .with_webhook_match(self.webhook_match.clone())
    }

    /// The same policies, with nothing that keeps a request from them.
    #[must_use]
    pub fn without_exclusions(&self) -> Self {
        Self { exclusions: Exclusions::default(), webhook_match: Arc::default(), ..self.clone() }
    }

    /// This chain, in which no webhook runs the policies that `is_deleted` selects.
    #[must_use]
    pub fn without(&self, is_deleted: impl Fn(&Policy) -> bool) -> Self {
        let mut chain = self.clone();
        for deleted in self.set.policies().filter(|policy| is_deleted(policy)) {
            chain.members.remove(&deleted.id());
        }
        chain
    }

    pub fn set(&self) -> &Arc<PolicySet> {
        &self.set
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn flags(&self) -> &AdmissionFlags {
        &self.options
    }

    pub fn ever_needs_roles(&self) -> bool {
        self.needs.roles
    }

    /// Whether the webhook at `route` runs `policy`, or hands over its work, for this request.
    pub fn runs(&self, policy: &Policy, route: &ResourceRoute, request: &Request) -> bool {
        self.member(policy, route, request).is_some()
    }

    /// All those for which [`Self::runs`] holds.
    pub(super) fn run_by(&self, route: &ResourceRoute, request: &Request) -> Vec<PolicyId> {
        let spans = self.spans.around(route);
        let policies = self.set.entries_at(&spans).map(|it| &it.policy);
        policies.filter(|it| self.runs(it, route, request)).map(|it| it.id()).collect()
    }

    pub(super) fn placement(&self, policy: &Policy) -> Option<&Placement> {
        self.members.get(&policy.id()).map(|member| &member.placement)
    }

    fn member(&self, policy: &Policy, route: &ResourceRoute, request: &Request) -> Option<&Member> {
        if policy.kind().family() != route.hook.family {
            return None;
        }
        let member = self
            .members
            .get(&policy.id())
            .filter(|member| member.placement.is_run_by(policy, route))?;
        let skipped = member.placement.skips_background_requests
            && self.options.background_user.as_ref() == Some(&request.user.username);
        (!skipped).then_some(member)
    }

    /// The policies of the webhook at `route` that could have a result for `request` in `stage`.
    fn due<'a>(
        &'a self,
        route: &'a ResourceRoute,
        request: &'a Request,
        stage: Stage,
        spans: &[Span],
    ) -> impl Iterator<Item = (&'a Arc<Policy>, &'a Member)> + use<'a> {
        let candidates = self.set.candidates_in(&[stage], request, spans);
        candidates.filter_map(|it| Some((&it.policy, self.member(&it.policy, route, request)?)))
    }

    pub fn needs(&self, route: &ResourceRoute, request: &Request) -> Needs {
        let mut needs = Needs { roles: self.exclusions.needs_roles(), ..Needs::default() };
        if self.needs == Needs::default() {
            return needs;
        }
        let (run, spans) = (route.hook.stages(), self.spans.around(route));
        for &stage in run.iter().chain(route.hook.triggers()) {
            for (_, member) in self.due(route, request, stage, &spans) {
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

    /// What all the webhooks of `round` need together.
    pub fn needs_of_round(&self, round: Round, request: &Request) -> Needs {
        let each = round.routes().map(|route| self.needs(&route, request));
        each.fold(Needs::default(), |all, needs| Needs {
            roles: all.roles || needs.roles,
            managed_fields: all.managed_fields || needs.managed_fields,
            lookups: all.lookups || needs.lookups,
            audit: false,
            confinement: all.confinement || needs.confinement,
        })
    }

    /// The policies whose lookups the answer waits for.
    pub fn awaited<'a>(
        &'a self,
        route: &'a ResourceRoute,
        request: &'a Request,
    ) -> impl Iterator<Item = &'a Arc<Policy>> {
        let spans = self.spans.around(route);
        route.hook.stages().iter().flat_map(move |&stage| {
            let due = self.due(route, request, stage, &spans);
            due.filter(move |(_, it)| it.needs.lookups && it.answers(stage)).map(|it| it.0)
        })
    }

    /// The decision on a request that no policy may see.
    pub fn screen(&self, route: &ResourceRoute, request: &Request) -> Option<Decision> {
        let Request { kind, user, operation, .. } = request;
        let is_delete = *operation == Operation::Delete;
        if is_delete && route.hook.is_mutating && route.hook.family != PolicyFamily::Mutating {
            return Some(Decision::allow(request));
        }
        if let Some(managers) = &self.options.managers
            && (is_managed(&request.object) || is_managed(&request.old_object))
            && !(user.username.starts_with(managers)
                || is_delete && user.username == NAMESPACE_CONTROLLER)
        {
            let refusal = "A kyverno managed resource can only be modified by kyverno";
            return Some(Decision { refusal: Some(refusal.into()), ..Decision::allow(request) });
        }
        let is_own_queue = kind.kind == "UpdateRequest" && kind.group == "kyverno.io";
        (is_own_queue || self.exclusions.cover(request)).then(|| Decision::allow(request))
    }

    pub(super) fn evaluation<'a>(
        &'a self,
        request: &'a Request,
        environment: &'a dyn Environment,
        options: AdmitOptions<'a>,
    ) -> Evaluation<'a> {
        Evaluation::new(&self.set, request, environment, &self.settings)
            .observed(options.trace, options.stopwatch)
    }

    /// Runs what the answer to a request that passed [`Self::screen`] depends on.
    pub(super) fn decide(
        &self,
        route: &ResourceRoute,
        request: &Request,
        environment: &dyn Environment,
        options: AdmitOptions<'_>,
    ) -> Decision {
        let spans = self.spans.around(route);
        let mut evaluation = self.evaluation(request, environment, options).within(&spans);
        let member = |policy: &Policy| self.member(policy, route, request);
        let mut results = Vec::new();
        for &stage in route.hook.stages() {
            evaluation.restrict(Rules::All);
            let answers_whole = |it: &Member| !it.audits_later(stage);
            let foresight = options.foresight.filter(|_| stage == Stage::Validate);
            let foresight = foresight.map(|knows| (knows, evaluation.object().clone()));
            let is_wanted = |policy: &Policy| {
                !foresight.as_ref().is_some_and(|(knows, object)| knows(policy, object))
                    && member(policy).is_some_and(answers_whole)
            };
            append(&mut results, evaluation.run(stage, is_wanted));
            if self.needs.lookups {
                evaluation.restrict(Rules::Enforced);
                let answers_part = |it: &Member| it.answers(stage) && it.audits_later(stage);
                append(
                    &mut results,
                    evaluation.run(stage, |it| member(it).is_some_and(answers_part)),
                );
            }
        }
        self.mark_refusals(&mut results, options);
        let (refusal, warnings) = messages::of_webhook(route.hook.family, request, &results);
        Decision { refusal, warnings, object: evaluation.object().clone(), results }
    }

    /// Sets [`crate::RuleResult::refuses`].
    pub(super) fn mark_refusals(&self, results: &mut [PolicyResult], options: AdmitOptions<'_>) {
        let is_late = options.is_late.is_some_and(|is_late| is_late());
        for PolicyResult { policy, stage, rules, .. } in results {
            let failure_policy = match self.options.ignore_failures {
                true => FailurePolicy::Ignore,
                false => policy.traits().failure_policy,
            };
            for rule in rules {
                rule.refuses = rule.blocks(policy.kind().family(), *stage, failure_policy, is_late);
            }
        }
    }

    /// Runs the rules that a webhook's decision left out, on the `object` that it admitted.
    pub fn audit(
        &self,
        route: &ResourceRoute,
        request: &Request,
        object: &Value,
        environment: &dyn Environment,
        options: AdmitOptions<'_>,
    ) -> Vec<PolicyResult> {
        let request = Request { object: object.clone(), ..request.clone() };
        let spans = self.spans.around(route);
        let mut evaluation = self.evaluation(&request, environment, options).within(&spans);
        evaluation.restrict(Rules::Audited);
        let run = |&stage: &Stage| {
            evaluation.run(stage, |policy| {
                self.member(policy, route, &request).is_some_and(|it| it.audits_later(stage))
            })
        };
        route.hook.stages().iter().flat_map(run).collect()
    }
}
