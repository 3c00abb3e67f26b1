//! Runs the policies of one stage on one request.

use std::cell::RefCell;
use std::sync::Arc;

use kanon_value::{Budget, Value};

use crate::access::Access;
use crate::budget::{Accounts, Allowance};
use crate::cel_policy::{Binding, Conditions};
use crate::exception_index::ExceptionIndex;
use crate::policy::{ExceptionBody, PolicyBody};
use crate::set::{EVERYWHERE, IndexedPolicy, Span};
use crate::stopwatch::Stopwatch;
use crate::trace::{Event, ExceptionMiss, Trace, Tracer};
use crate::{
    Environment, Exception, ExceptionScope, ObjectName, Outcome, Policy, PolicyResult, PolicySet,
    Request, RuleResult, Settings, Stage, cel_policy, classic, images, workload,
};

/// Which classic rules run in the `Validate` and `VerifyImages` stages, by their action for the
/// request. Admission answers on the enforced ones, and audits afterwards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rules {
    #[default]
    All,
    Enforced,
    Audited,
    /// The one at this position among a policy's rules, and those that decide whether it runs.
    At(usize),
}

pub struct Evaluation<'a> {
    rules: Rules,
    /// Whether [`Self::run`] gives the policies without a result too.
    lists_unmatched: bool,
    set: &'a PolicySet,
    /// The positions in `set` at which [`Self::run`] looks for policies.
    spans: &'a [Span],
    request: &'a Request,
    environment: &'a dyn Environment,
    settings: &'a Settings,
    tracer: Tracer<'a>,
    stopwatch: Option<&'a dyn Stopwatch>,
    object: Value,
    memo: Memo,
    images: images::Verified,
    accounts: Accounts,
    partial_exceptions: RefCell<Vec<ObjectName>>,
}

/// Work on the current object that policies share. It is dropped when the object changes.
#[derive(Default)]
pub(crate) struct Memo {
    pub classic: classic::Memo,
    pub cel: cel_policy::Memo,
    pub pods: workload::Pods,
}

/// What one policy sees while it runs.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub policy: &'a Policy,
    pub stage: Stage,
    pub rules: Rules,
    pub request: &'a Request,
    /// The request's object after the mutations so far; null on DELETE.
    pub object: &'a Value,
    /// For the clock, random numbers, presets and images. Cluster and network go through `access`.
    pub environment: &'a dyn Environment,
    pub access: Access<'a>,
    pub allowance: &'a Allowance<'a>,
    /// That of `allowance`.
    pub budget: &'a Budget<'a>,
    pub settings: &'a Settings,
    pub tracer: Tracer<'a>,
    pub stopwatch: Option<&'a dyn Stopwatch>,
    /// Those that name the policy, in force or not: see [`Run::exception_out_of_force`].
    pub exceptions: &'a [Arc<Exception>],
    pub exception_index: &'a ExceptionIndex,
    /// Where a CEL policy notes those that applied and let it run.
    pub partial_exceptions: &'a RefCell<Vec<ObjectName>>,
    pub bindings: &'a [Arc<Binding>],
    pub memo: &'a Memo,
    /// What `VerifyImages` found, for `Validate` in the same evaluation.
    pub images: &'a images::Verified,
    /// Set if `object` is the Pod that a workload would make.
    pub owner: Option<&'a workload::Owner<'a>>,
}

/// What one policy found.
#[derive(Default)]
pub(crate) struct PolicyOutput {
    pub rules: Vec<RuleResult>,
    pub patched: Option<Value>,
}

impl PolicyOutput {
    pub fn push(&mut self, tracer: Tracer<'_>, result: RuleResult) {
        tracer.record(|| Event::Result(Box::new(result.clone())));
        self.rules.push(result);
    }
}

impl<'a> Run<'a> {
    /// The object, or on DELETE the old one.
    pub fn subject(&self) -> &'a Value {
        if self.object.is_null() { &self.request.old_object } else { self.object }
    }

    pub fn lap(&self, rule: &str, results: &[RuleResult]) {
        if let Some(stopwatch) = self.stopwatch {
            stopwatch.lap(self.policy, rule, results);
        }
    }

    /// Why `exception` exempts nothing at this moment, whatever it selects.
    pub fn exception_out_of_force(&self, exception: &Exception) -> Option<ExceptionMiss> {
        match &self.settings.exceptions {
            ExceptionScope::Disabled => Some(ExceptionMiss::Disabled),
            ExceptionScope::Unset if matches!(exception.body, ExceptionBody::Classic(_)) => {
                Some(ExceptionMiss::WrongNamespace { honoured: None })
            }
            ExceptionScope::Namespace(honoured) if *honoured != exception.name().namespace => {
                Some(ExceptionMiss::WrongNamespace { honoured: Some(honoured.clone()) })
            }
            _ => exception
                .expires_at()
                .filter(|end| *end <= self.environment.now())
                .map(ExceptionMiss::Expired),
        }
    }
}

impl<'a> Evaluation<'a> {
    pub fn new(
        set: &'a PolicySet,
        request: &'a Request,
        environment: &'a dyn Environment,
        settings: &'a Settings,
    ) -> Self {
        Self {
            rules: Rules::default(),
            lists_unmatched: false,
            set,
            spans: EVERYWHERE,
            request,
            environment,
            settings,
            tracer: Tracer::default(),
            stopwatch: None,
            object: request.object.clone(),
            memo: Memo::default(),
            images: images::Verified::default(),
            accounts: Accounts::default(),
            partial_exceptions: RefCell::default(),
        }
    }

    /// Records every step in `trace`. The index is then bypassed, so that the trace also says why a
    /// policy for other kinds did not match; the results are the same.
    #[must_use]
    pub fn traced(self, trace: &'a Trace) -> Self {
        Self { tracer: Tracer(Some(trace)), ..self }
    }

    /// With a trace, each policy that ran is among the results, so that it can be explained.
    #[must_use]
    pub(crate) fn observed(
        self,
        trace: Option<&'a Trace>,
        stopwatch: Option<&'a dyn Stopwatch>,
    ) -> Self {
        Self { tracer: Tracer(trace), lists_unmatched: trace.is_some(), stopwatch, ..self }
    }

    #[must_use]
    pub(crate) fn within(self, spans: &'a [Span]) -> Self {
        Self { spans, ..self }
    }

    /// Applies to the stages that run from now on.
    pub fn restrict(&mut self, rules: Rules) {
        self.rules = rules;
    }

    /// The request's object after the mutations so far.
    pub fn object(&self) -> &Value {
        &self.object
    }

    /// Runs `stage` of the policies that `wanted` accepts, each seeing the mutations of those before
    /// it. Policies without a result are left out.
    pub fn run(&mut self, stage: Stage, wanted: impl Fn(&Policy) -> bool) -> Vec<PolicyResult> {
        let Self { set, spans, .. } = *self;
        let entries: Vec<&IndexedPolicy> = if self.tracer.is_on() {
            set.entries_at(spans).filter(|entry| entry.policy.has_stage(stage)).collect()
        } else {
            set.candidates_in(&[stage], self.request, spans).collect()
        };
        let mut results = Vec::with_capacity(entries.len());
        for entry in entries.into_iter().filter(|entry| wanted(&entry.policy)) {
            let PolicyOutput { rules, patched } = self.run_entry(stage, entry);
            if !rules.is_empty() || patched.is_some() || self.lists_unmatched {
                results.push(PolicyResult { policy: entry.policy.clone(), stage, rules, patched });
            }
        }
        self.settle(&mut results);
        results
    }

    /// An image that one policy requires may have been verified by a later one.
    pub(crate) fn settle(&self, results: &mut [PolicyResult]) {
        self.images.settle(results);
    }

    /// Whether one of `conditions` is false, when they run as a part of `policy`.
    pub(crate) fn is_false(&self, conditions: &Conditions, policy: &Arc<Policy>) -> bool {
        let hold = |entry| self.with_run(Stage::Validate, entry, |run| conditions.hold(run));
        self.set.entry(policy).map(hold) == Some(Ok(false))
    }

    /// Runs `stage` of one of the set's policies. A policy of another set has no results.
    pub fn run_policy(&mut self, stage: Stage, policy: &Arc<Policy>) -> PolicyResult {
        let PolicyOutput { rules, patched } =
            self.set.entry(policy).map(|entry| self.run_entry(stage, entry)).unwrap_or_default();
        PolicyResult { policy: policy.clone(), stage, rules, patched }
    }

    fn run_entry(&mut self, stage: Stage, entry: &IndexedPolicy) -> PolicyOutput {
        self.tracer.record(|| Event::PolicyStarted { policy: entry.policy.clone(), stage });
        let mut output = self.with_run(stage, entry, |run| run.evaluate());
        let mut partial = self.partial_exceptions.take();
        if !partial.is_empty() {
            partial.sort();
            partial.dedup();
            output.rules.iter_mut().for_each(|rule| rule.partial_exceptions.clone_from(&partial));
        }
        let has_failed = |rule: &RuleResult| matches!(rule.outcome, Outcome::Error | Outcome::Fail);
        // A policy whose mutation fails halfway changes nothing.
        output.patched.take_if(|patched| {
            *patched == self.object
                || stage == Stage::Mutate
                    && !self.settings.keeps_failed_mutations
                    && output.rules.iter().any(has_failed)
        });
        if let Some(patched) = &output.patched {
            self.object = patched.clone();
            self.memo = Memo::default();
        }
        output
    }

    fn with_run<T>(
        &self,
        stage: Stage,
        entry: &IndexedPolicy,
        work: impl FnOnce(Run<'_>) -> T,
    ) -> T {
        let IndexedPolicy { policy, exceptions, exception_index, bindings } = entry;
        let own = self.environment.for_policy(policy);
        let environment: &dyn Environment = match &own {
            Some(own) => own.as_ref(),
            None => self.environment,
        };
        let is_restricted = matches!(stage, Stage::Validate | Stage::VerifyImages);
        self.accounts.with_allowance(policy, environment, self.settings.limits, |allowance| {
            work(Run {
                policy,
                stage,
                rules: if is_restricted { self.rules } else { Rules::All },
                request: self.request,
                object: &self.object,
                environment,
                access: Access::new(environment, policy, self.settings, &allowance.budget),
                allowance,
                budget: &allowance.budget,
                settings: self.settings,
                tracer: self.tracer,
                stopwatch: self.stopwatch,
                exceptions,
                exception_index,
                partial_exceptions: &self.partial_exceptions,
                bindings,
                memo: &self.memo,
                images: &self.images,
                owner: None,
            })
        })
    }
}

impl Run<'_> {
    fn evaluate(self) -> PolicyOutput {
        if !self.is_in_policy_namespace() {
            return PolicyOutput::default();
        }
        self.stopwatch.inspect(|stopwatch| stopwatch.start());
        let output = match &self.policy.body {
            PolicyBody::Rules(rules) => rules.run(self),
            PolicyBody::Cleanup(cleanup) => cleanup.run(self),
            PolicyBody::Cel(cel) => cel.run(self),
        };
        if !matches!(self.policy.body, PolicyBody::Rules(_)) {
            self.lap("", &output.rules);
        }
        output
    }

    /// A namespaced policy sees only the objects in its namespace, which the Namespace itself is not.
    fn is_in_policy_namespace(&self) -> bool {
        let Some(home) =
            self.access.home().filter(|_| self.request.payload == crate::Payload::Kubernetes)
        else {
            return true;
        };
        let found =
            if self.request.is_for_namespace() { "" } else { self.request.namespace.as_str() };
        if found != home {
            self.tracer.record(|| {
                let path = kanon_value::FieldPath::of(&["metadata", "namespace"]);
                let clause = crate::trace::Clause {
                    path,
                    subject: "namespace",
                    wanted: home.into(),
                    found: found.into(),
                };
                Event::NotMatched(vec![clause])
            });
        }
        found == home
    }
}
