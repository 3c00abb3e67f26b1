//! DeletingPolicy: whether a stored object should go.

use kanon_api::cel::DeletingPolicySpec;
use kanon_cel::Env;

use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, kyverno_libraries, spec_field};
use super::exception;
use super::expression::{Conditions, Scope};
use super::frame::{Dialect, Frame, NAMESPACE_OBJECT, OBJECT};
use super::matching::Candidate;
use crate::evaluation::Run;
use crate::{Effect, Outcome, RuleResult};

#[derive(Debug)]
pub(super) struct Deleting {
    conditions: Conditions,
    /// For exceptions that read the policy's variables.
    env: Env,
}

impl Deleting {
    pub fn compile(spec: &DeletingPolicySpec, namespaced: bool) -> (Self, Compiler) {
        let mut compiler = Compiler::kyverno(kyverno_libraries(namespaced));
        compiler.variables(&spec.variables, &spec_field("variables"));
        let conditions = compiler.conditions(&spec.conditions, &spec_field("conditions"));
        (Self { conditions, env: compiler.env.clone() }, compiler)
    }

    pub fn run(&self, run: Run<'_>) -> RuleResult {
        self.decide(run)
            .unwrap_or_else(|fault| fault.result(Outcome::Error, run.policy.name().name.clone()))
    }

    fn decide(&self, run: Run<'_>) -> Result<RuleResult, Fault> {
        let recompiled = exception::listed(run.exceptions)
            .map(|(_, body)| body.recompile(|| Compiler::new(self.env.clone())));
        let recompiled: Vec<_> = recompiled.collect();
        let is_namespace = Candidate::of(run.request, run.object).is_namespace();
        let namespace = if is_namespace { run.subject() } else { &run.request.namespace_object };
        let frame = Frame::new(run, Dialect::Kyverno)
            .with(OBJECT, run.subject())
            .with(NAMESPACE_OBJECT, namespace);
        let scope = Scope::new(&frame);
        let name = run.policy.name().name.clone();
        let mut exceptions = Vec::new();
        for ((exception, body), recompiled) in exception::listed(run.exceptions).zip(&recompiled) {
            if exception::applies(
                &scope,
                exception,
                recompiled.as_ref().unwrap_or(&body.conditions),
            )? {
                exceptions.push(exception.name().clone());
            }
        }
        if !exceptions.is_empty() {
            return Ok(RuleResult {
                exceptions,
                ..Reason::NotDeletable.result(Outcome::Fail, name, &SPEC)
            });
        }
        Ok(match self.conditions.first_false(&scope)? {
            Some(unmet) => Reason::NotDeletable.result(Outcome::Fail, name, unmet),
            None => RuleResult {
                effects: vec![Effect::Delete],
                ..Reason::Deletable.result(Outcome::Pass, name, &SPEC)
            },
        })
    }
}
