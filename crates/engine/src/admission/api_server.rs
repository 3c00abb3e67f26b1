//! A whole request, as the API server takes it through the webhooks that kanon registers.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::placement::asks_for_reinvocation;
use super::route::{HOOKS, Hook, Members, ResourceRoute, Round};
use super::{
    AdmissionChain, AdmitOptions, Decision, Exclusion, Part, append, merge_audited, messages,
};
use crate::set::{EVERYWHERE, Span};
use crate::trace::{Event, Tracer};
use crate::{Environment, Outcome, Policy, PolicyFamily, PolicyId, PolicyResult, Request, Stage};

/// What the API server calls with a request.
enum Callee {
    NativePolicy(PolicyId),
    Webhook(ResourceRoute),
}

struct Invocation {
    callee: Callee,
    /// Whether its `reinvocationPolicy` is `IfNeeded`.
    is_reinvocable: bool,
    /// Whether it was called, and the object has not changed since.
    has_seen_object: bool,
    /// Whether it is to be called in the second round.
    is_due: bool,
}

impl Invocation {
    fn new(callee: Callee, is_reinvocable: bool) -> Self {
        Self { callee, is_reinvocable, has_seen_object: false, is_due: false }
    }
}

struct ApiServer<'a> {
    chain: &'a AdmissionChain,
    environment: &'a dyn Environment,
    options: AdmitOptions<'a>,
    /// With the mutations so far.
    request: Request,
    decision: Decision,
}

pub(super) fn admit(
    chain: &AdmissionChain,
    request: &Request,
    environment: &dyn Environment,
    options: AdmitOptions<'_>,
) -> Decision {
    let decision = Decision::default();
    let mut server = ApiServer { chain, environment, options, request: request.clone(), decision };
    if !matches!(options.part, Part::Answer { is_mutated: true } | Part::Round(Round::Validating)) {
        server.mutate();
    }
    let mutations = server.decision.results.len();
    if !matches!(options.part, Part::Round(Round::Mutating)) {
        if chain.has_native_policies {
            let native = server.run_native_policies(Stage::Validate, EVERYWHERE);
            server.adopt(native, server.decision.is_allowed());
        }
        let called = server.call_validating_webhooks();
        if matches!(options.part, Part::WholeRequest) {
            server.run_background_work(&called);
        }
    }
    // These do not depend on each other, and a cluster runs them in no particular order.
    if let Some(rest) = server.decision.results.get_mut(mutations..) {
        rest.sort_by_key(|result| (result.stage, result.policy.kind()));
    }
    Decision { object: server.request.object, ..server.decision }
}

impl ApiServer<'_> {
    fn runs_itself(&self, policy: &Policy) -> bool {
        policy.kind().is_native() && !matches!(self.options.part, Part::Round(_))
    }

    fn policies(&self, stage: Stage) -> Vec<&Arc<Policy>> {
        let set = &self.chain.set;
        // A trace also says why the policies for other kinds do not match.
        match self.options.trace {
            Some(_) => set.policies().filter(|policy| policy.has_stage(stage)).collect(),
            None => set.candidates(stage, &self.request).collect(),
        }
    }

    /// The webhooks that have a policy for this request, in the order of their names, and whether
    /// each is reinvoked.
    fn webhooks(&self, is_mutating: bool) -> Vec<(ResourceRoute, bool)> {
        let mut by_name = BTreeMap::new();
        for stage in Stage::ALL.into_iter().filter(|it| it.is_mutating() == is_mutating) {
            let mut previous = None;
            for policy in self.policies(stage) {
                let Some(placement) = self.chain.placement(policy) else { continue };
                // Most policies share the webhooks of the one before.
                let placed = Some((policy.kind(), placement));
                if std::mem::replace(&mut previous, placed) == placed && !placement.fine_grained {
                    continue;
                }
                let runs = |hook: &&Hook| {
                    placement.belongs_to(policy, hook)
                        && (hook.stages().contains(&stage) || hook.triggers().contains(&stage))
                };
                for hook in HOOKS.iter().filter(runs) {
                    let name = (hook.name, placement.name_suffix(policy), hook.path);
                    by_name.entry(name).or_insert_with(|| {
                        let members = placement.members(policy);
                        (ResourceRoute { hook, members }, placement.reinvoked)
                    });
                }
            }
        }
        by_name.into_values().collect()
    }

    /// `None` if the request does not reach the webhook's policies, and is not refused either.
    fn call(&self, route: &ResourceRoute) -> Option<Decision> {
        let Self { chain, environment, options, request, .. } = self;
        let has_conditions = route.hook.family == PolicyFamily::Rules
            && !matches!(&route.members, Members::One(_, name) if name.namespace.is_empty());
        if chain.unmet_selectors(request).next().is_some()
            || has_conditions && !chain.unmet_conditions(request, *environment).is_empty()
        {
            return None;
        }
        match chain.screen(route, request) {
            Some(screened) => Some(screened).filter(|it| !it.is_allowed()),
            None => Some(chain.decide(route, request, *environment, *options)),
        }
    }

    /// Calls a webhook, and adds what it audits after its answer.
    fn call_and_audit(&self, route: &ResourceRoute) -> Option<Decision> {
        let mut decision = self.call(route)?;
        if self.chain.needs.lookups && matches!(self.options.part, Part::WholeRequest) {
            let Self { chain, environment, options, request, .. } = self;
            let mut audited = chain.audit(route, request, &decision.object, *environment, *options);
            audited.iter_mut().for_each(|result| result.patched = None);
            merge_audited(&mut decision.results, audited);
        }
        Some(decision)
    }

    /// Takes on one answer. Its messages count only if the API server `has_asked` for it, which it
    /// does not after a refusal.
    fn adopt(&mut self, answer: Decision, has_asked: bool) {
        let Decision { refusal, warnings, results, .. } = &mut self.decision;
        if has_asked {
            *refusal = refusal.take().or(answer.refusal);
            for warning in answer.warnings {
                if !warnings.contains(&warning) {
                    warnings.push(warning);
                }
            }
        }
        append(results, answer.results);
        self.request.object = answer.object;
    }

    fn run_native_policies(&self, stage: Stage, spans: &[Span]) -> Decision {
        let Self { chain, request, environment, options, .. } = self;
        let mut evaluation = chain.evaluation(request, *environment, *options).within(spans);
        let mut results = evaluation.run(stage, |it| self.runs_itself(it));
        self.chain.mark_refusals(&mut results, self.options);
        let (refusal, warnings) = messages::of_native_policies(&results);
        Decision { refusal, warnings, object: evaluation.object().clone(), results }
    }

    /// The native policies and then the webhooks, one after the other. Those that ask for it are
    /// called a second time if another has changed the object since.
    fn mutate(&mut self) {
        let native = self.policies(Stage::Mutate).into_iter().filter(|it| self.runs_itself(it));
        let native = native
            .map(|it| Invocation::new(Callee::NativePolicy(it.id()), asks_for_reinvocation(it)));
        let webhooks = self.webhooks(true).into_iter();
        let webhooks =
            webhooks.map(|(route, reinvoked)| Invocation::new(Callee::Webhook(route), reinvoked));
        let mut invocations = Vec::from_iter(native.chain(webhooks));
        for index in 0..invocations.len() {
            let next = invocations.get(index);
            if let Some(answer) = next.and_then(|it| self.invoke(&it.callee, Self::call_and_audit))
            {
                self.note_call(&mut invocations, index, &answer);
                self.adopt(answer, self.decision.is_allowed());
            }
        }
        if !self.decision.is_allowed() || !invocations.iter().any(|it| it.is_due) {
            return;
        }
        Tracer(self.options.trace).record(|| Event::Reinvocation);
        for index in 0..invocations.len() {
            let due = invocations.get(index).filter(|it| it.is_due);
            if let Some(mut answer) = due.and_then(|it| self.invoke(&it.callee, Self::call)) {
                self.note_call(&mut invocations, index, &answer);
                // The others would repeat the first round.
                answer.results.retain(|result| result.patched.is_some() || result.refuses());
                self.adopt(answer, self.decision.is_allowed());
            }
        }
    }

    fn invoke(
        &self,
        callee: &Callee,
        call_webhook: fn(&Self, &ResourceRoute) -> Option<Decision>,
    ) -> Option<Decision> {
        match callee {
            Callee::NativePolicy(id) => {
                Some(self.run_native_policies(Stage::Mutate, &[self.chain.set.span_of(*id)]))
            }
            Callee::Webhook(route) => call_webhook(self, route),
        }
    }

    fn note_call(&self, invocations: &mut [Invocation], called: usize, answer: &Decision) {
        if answer.object != self.request.object {
            for invocation in invocations.iter_mut() {
                invocation.is_due |= std::mem::take(&mut invocation.has_seen_object);
            }
        }
        if let Some(invocation) = invocations.get_mut(called).filter(|it| it.is_reinvocable) {
            // The API server applies a CEL policy's selectors and match conditions before it calls.
            let applied = |result: &PolicyResult| {
                result
                    .rules
                    .iter()
                    .any(|it| it.outcome != Outcome::Skip || !it.exceptions.is_empty())
            };
            let is_classic = matches!(&invocation.callee, Callee::Webhook(route) if route.hook.family == PolicyFamily::Rules);
            invocation.has_seen_object = is_classic || answer.results.iter().any(applied);
        }
    }

    /// All at once, so each one's warnings count. Gives those that the request reached.
    fn call_validating_webhooks(&mut self) -> Vec<ResourceRoute> {
        let has_asked = self.decision.is_allowed();
        let mut called = Vec::new();
        for (route, _) in self.webhooks(false) {
            if let Some(answer) = self.call_and_audit(&route) {
                self.adopt(answer, has_asked);
                called.push(route);
            }
        }
        called
    }

    /// What the controllers do once the object is stored: the work that the `called` webhooks hand
    /// over, and that of the policies which have no webhook.
    fn run_background_work(&mut self, called: &[ResourceRoute]) {
        let Self { chain, environment, options, request, decision } = self;
        let mut evaluation = chain.evaluation(request, *environment, *options);
        for stage in [Stage::Generate, Stage::MutateExisting, Stage::Delete] {
            let handed_over = LazyCell::new(|| {
                let routes = called.iter().filter(|route| route.hook.triggers().contains(&stage));
                FxHashSet::from_iter(routes.flat_map(|route| chain.run_by(route, request)))
            });
            let is_wanted = |policy: &Policy| match chain.placement(policy) {
                Some(_) => handed_over.contains(&policy.id()),
                None => stage == Stage::Delete || !chain.exclusions.cover(request),
            };
            decision.results.append(&mut evaluation.run(stage, is_wanted));
        }
    }
}

impl AdmissionChain {
    /// Every setting that keeps `request` from some webhook's policies.
    pub fn exclusions_of(
        &self,
        request: &Request,
        environment: &dyn Environment,
    ) -> Vec<Exclusion> {
        let mut found = self.exclusions.reasons(request);
        found.extend(self.unmet_selectors(request));
        found.extend(self.unmet_conditions(request, environment));
        found
    }

    fn unmet_selectors(&self, request: &Request) -> impl Iterator<Item = Exclusion> + use<> {
        self.webhook_match.unmet_selectors(request)
    }

    /// A condition that ends in an error keeps nothing out. The conditions are on the classic
    /// policies' webhooks, so they run with the rights and the budget of one of those.
    fn unmet_conditions(&self, request: &Request, environment: &dyn Environment) -> Vec<Exclusion> {
        let conditions = &self.webhook_match.conditions;
        let classic = self.set.policies().filter(|policy| policy.kind().has_rules());
        let policy = (!conditions.is_empty()).then(|| classic.min_by_key(|policy| policy.kind()));
        let Some(policy) = policy.flatten() else { return Vec::new() };
        let evaluation = self.evaluation(request, environment, AdmitOptions::default());
        let unmet = conditions.iter().filter(|(_, it)| evaluation.is_false(it, policy));
        unmet.map(|(name, _)| Exclusion::MatchCondition(name.clone())).collect()
    }
}
