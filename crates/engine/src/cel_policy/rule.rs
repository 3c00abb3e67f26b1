//! A classic rule's `validate.cel`, with its `celPreconditions`.

use std::sync::Arc;

use kanon_api::admission::{ParamKind, ParamRef, ParameterNotFoundAction};
use kanon_api::classic::{Cel, Rule};
use kanon_cel::Libraries;
use kanon_value::{FieldPath, Str, Value};

use super::binding;
use super::cause::{Fault, Reason};
use super::compiler::Compiler;
use super::frame::Dialect;
use super::native::{Validator, ValidatorResult};
use crate::evaluation::Run;
use crate::trace::Event;
use crate::{Actions, FieldError, LookupError, Outcome, Reads, RuleResult};

#[derive(Debug)]
pub(crate) struct RuleValidation {
    path: Arc<FieldPath>,
    parameters: Option<(ParamKind, ParamRef)>,
    validator: Validator,
    pub reads: Reads,
    pub weight: usize,
    /// Of the expressions that do not compile.
    pub errors: Vec<FieldError>,
}

impl RuleValidation {
    /// As in Kyverno, an expression that does not compile leaves the policy in force, and fails the rule.
    pub fn compile(rule: &Rule, message: &Str, cel: &Cel, rule_path: &FieldPath) -> Self {
        let path = rule_path.join("validate").join("cel");
        let parameters = cel.param_kind.clone().zip(cel.param_ref.clone());
        let mut compiler = Compiler::kubernetes(Libraries::BASE, parameters.is_some());
        compiler.variables(&cel.variables, &path.join("variables"));
        let mut validations = cel.expressions.clone();
        for validation in validations.iter_mut().filter(|validation| validation.message.is_empty())
        {
            validation.message = message.clone();
        }
        let validator = Validator::compile(
            &mut compiler,
            (&rule.cel_preconditions, &rule_path.join("celPreconditions")),
            (&validations, &path.join("expressions")),
        );
        let Compiler { mut reads, weight, errors, .. } = compiler;
        reads.lookups |= parameters.is_some();
        Self { path: path.into(), parameters, validator, reads, weight, errors }
    }

    pub fn run(&self, run: Run<'_>, rule_name: &Str, actions: Actions) -> Option<RuleResult> {
        let status =
            run.policy.document().at(&["status", "validatingadmissionpolicy", "generated"]);
        if status.as_bool() == Some(true) {
            run.tracer.record(|| {
                Event::NoResult("the API server runs the native policy generated from this one")
            });
            return None;
        }
        let rule = rule_name.clone();
        let result = match self.find_parameters(run) {
            Ok(None) => self.decide(run, &[Value::Null], rule),
            Ok(Some(parameters)) => self.decide(run, &parameters, rule),
            Err(error) => Fault::new(&self.path, error)
                .within("error in parameterized resource")
                .result(Outcome::Error, rule),
        };
        Some(RuleResult { actions, ..result })
    }

    fn find_parameters(&self, run: Run<'_>) -> Result<Option<Vec<Value>>, LookupError> {
        let Some((kind, reference)) = &self.parameters else { return Ok(None) };
        let found = binding::parameters(run, kind, reference)?;
        if found.is_empty()
            && reference.parameter_not_found_action == Some(ParameterNotFoundAction::Deny)
        {
            return Err(LookupError::NotFound("no params found".into()));
        }
        Ok(Some(found))
    }

    fn decide(&self, run: Run<'_>, parameters: &[Value], rule: Str) -> RuleResult {
        let mut skipped = None;
        for params in parameters.iter().take_while(|_| run.budget.check().is_ok()) {
            match self.validator.judge(run, Dialect::ClassicRule, params) {
                Ok(ValidatorResult::Admitted) => {}
                Ok(ValidatorResult::ConditionsNotMet(path)) => skipped = Some(path),
                Ok(ValidatorResult::Denied(reason, path)) => {
                    return reason.result(Outcome::Fail, rule, &path);
                }
                Err(fault) => return fault.result(Outcome::Fail, rule),
            }
        }
        match skipped {
            Some(path) => Reason::RulePreconditionsNotMet.result(Outcome::Skip, rule, &path),
            None => Reason::RulePassed(rule.clone()).result(Outcome::Pass, rule, &self.path),
        }
    }
}
