//! MutatingPolicy, on the request's object and on stored targets.

use std::cell::OnceCell;

use kanon_api::cel::MutatingPolicySpec;
use kanon_cel::Libraries;
use kanon_value::Value;

use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, kyverno_libraries, spec_field};
use super::exception;
use super::expression::{Conditions, Scope};
use super::frame::{Dialect, Frame, NAMESPACE_OBJECT, NULL, OBJECT, OLD_OBJECT, REQUEST};
use super::merge::Atomics;
use super::mutation::Mutation;
use super::policy::BodyResult;
use super::targets::{StoredTarget, Targets};
use super::validating::Annotations;
use crate::evaluation::Run;
use crate::trace::Event;
use crate::{Effect, FailurePolicy, Operation, Origin, Outcome, Request, RuleResult};

#[derive(Debug)]
pub(super) struct Mutating {
    conditions: Conditions,
    targets: Targets,
    target_conditions: Conditions,
    mutations: Vec<Mutation>,
    atomics: Atomics,
    annotations: Annotations,
}

impl Mutating {
    pub fn compile(spec: &MutatingPolicySpec, namespaced: bool) -> (Self, Compiler) {
        let mut compiler = Compiler::kyverno(kyverno_libraries(namespaced) | Libraries::MUTATION);
        // A native policy, which may be generated from this one, has no variables in its conditions.
        let early = (spec.autogen.mutating_admission_policy.enabled)
            .then(|| compiler.conditions(&spec.match_conditions, &spec_field("matchConditions")));
        compiler.variables(&spec.variables, &spec_field("variables"));
        compiler.reads.lookups |= spec.evaluation.mutate_existing.enabled;
        let mut body = Self {
            conditions: early.unwrap_or_else(|| {
                compiler.conditions(&spec.match_conditions, &spec_field("matchConditions"))
            }),
            targets: Targets::compile(&mut compiler, spec),
            target_conditions: compiler
                .conditions(&spec.target_match_conditions, &spec_field("targetMatchConditions")),
            mutations: Mutation::compile_all(
                &mut compiler,
                &spec.mutations,
                spec.match_constraints.as_ref(),
            ),
            atomics: if spec.evaluation.use_server_side_apply {
                Atomics::Replace
            } else {
                Atomics::Refuse
            },
            annotations: Annotations::compile(&mut compiler, &spec.audit_annotations),
        };
        // An object that fails the match conditions is not a target. A stored object has no old
        // version.
        if !body.targets.are_named {
            let inherited =
                body.conditions.0.iter().filter(|condition| !condition.reads(OLD_OBJECT));
            body.target_conditions.0.extend(inherited.cloned());
        }
        (body, compiler)
    }

    pub fn run(&self, run: Run<'_>) -> BodyResult {
        if self.targets.are_named && run.request.origin == Origin::Admission {
            run.tracer.record(|| {
                Event::NoResult("the policy mutates its targets, not the request's object")
            });
            return BodyResult::default();
        }
        self.mutate(Frame::new(run, Dialect::Kyverno), run.object, &self.conditions).for_origin(run)
    }

    /// A pass if the request meets the match conditions, and no result if it does not.
    pub fn check_trigger(&self, run: Run<'_>) -> Option<RuleResult> {
        let frame = Frame::new(run, Dialect::Kyverno).with(OBJECT, run.subject());
        match self.conditions.first_false(&Scope::new(&frame)) {
            Ok(None) => Some(Reason::Succeeded.result(Outcome::Pass, "", &SPEC)),
            Ok(Some(_)) => {
                let reason = "the trigger does not meet the match conditions";
                run.tracer.record(|| Event::NoResult(reason));
                None
            }
            Err(fault) => Some(failure(fault)),
        }
    }

    pub fn run_on_targets(&self, run: Run<'_>) -> Vec<RuleResult> {
        match self.targets.find(run) {
            Ok(targets) => {
                let results = targets.into_iter().filter_map(|target| {
                    let shared = target.object.weight();
                    self.mutate_target(run, target)
                        .map(|result| (result.weight().saturating_sub(shared), result))
                });
                results
                    .map_while(|(bytes, result)| run.budget.hold(bytes).ok().map(|()| result))
                    .collect()
            }
            Err(fault) => vec![failure(fault)],
        }
    }

    fn mutate_target(
        &self,
        run: Run<'_>,
        StoredTarget { resource, object }: StoredTarget,
    ) -> Option<RuleResult> {
        let own_request = run.subject().is_null().then(|| {
            let request = Request::create(Origin::Background, object.clone(), &resource.plural);
            Value::from(
                Request { operation: Operation::Update, ..request }.admission_request(&object),
            )
        });
        let mut frame = Frame::new(run, Dialect::Kyverno).with(OBJECT, &object);
        frame = frame.with(OLD_OBJECT, &NULL).with(NAMESPACE_OBJECT, &NULL);
        if let Some(request) = &own_request {
            frame = frame.with(REQUEST, request);
        }
        let BodyResult { result, patched } = self.mutate(frame, &object, &self.target_conditions);
        let effects = Vec::from_iter(patched.map(|patched| Effect::MutateTarget {
            resource,
            original: object,
            patched,
        }));
        result.map(|result| match effects.first() {
            Some(Effect::MutateTarget { original, patched, .. })
                if identity(original) != identity(patched) =>
            {
                failure(Fault::new(
                    &SPEC,
                    "a mutation may not change a target's kind, name or namespace",
                ))
            }
            _ => RuleResult { effects, ..result },
        })
    }

    fn mutate(&self, frame: Frame<'_>, object: &Value, conditions: &Conditions) -> BodyResult {
        let revisions = vec![OnceCell::new(); self.mutations.len()];
        let frame = frame.with_revisions(&revisions);
        let scope = Scope::new(&frame);
        let decide = || {
            if let Some(exempt) = exception::exemption(&scope, FailurePolicy::Fail)? {
                return Ok(exempt.into());
            }
            if let Some(unmet) = conditions.first_false(&scope)? {
                return Ok(Reason::ConditionsNotMet.result(Outcome::Skip, "", unmet).into());
            }
            let mut current = object;
            // A DELETE has no object to change.
            for (mutation, revision) in
                self.mutations.iter().zip(&revisions).filter(|_| !object.is_null())
            {
                let mutated = mutation.apply(&scope, current, self.atomics)?;
                current = revision.get_or_init(|| mutated);
            }
            let properties = self.annotations.evaluate(&scope)?;
            let result =
                RuleResult { properties, ..Reason::Succeeded.result(Outcome::Pass, "", &SPEC) };
            Ok(BodyResult { result: Some(result), patched: Some(current.clone()) })
        };
        decide().unwrap_or_else(|fault| failure(fault).into())
    }
}

fn failure(fault: Fault) -> RuleResult {
    fault.within("failed to evaluate policy").result(Outcome::Error, "evaluation")
}

fn identity(object: &Value) -> [&str; 4] {
    [&["apiVersion"][..], &["kind"], &["metadata", "namespace"], &["metadata", "name"]]
        .map(|path| object.str_at(path))
}

impl BodyResult {
    /// A scan changes nothing: an object that a mutation would change fails instead.
    pub(super) fn for_origin(self, run: Run<'_>) -> Self {
        match self.patched {
            Some(patched) if run.request.origin == Origin::Scan && patched != *run.object => {
                Reason::MutationNotApplied.result(Outcome::Fail, "", &SPEC).into()
            }
            _ => self,
        }
    }
}
