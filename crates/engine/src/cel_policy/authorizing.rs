//! A ValidatingPolicy in HTTP or Envoy mode: the first validation that gives a response decides.

use kanon_api::cel::{EvaluationMode, ValidatingPolicySpec};
use kanon_cel::{Env, Libraries, Type};
use kanon_value::Value;

use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, spec_field};
use super::expression::{Conditions, Expression, Scope};
use super::frame::{Frame, OBJECT};
use crate::evaluation::Run;
use crate::{FailurePolicy, Outcome, RuleResult};

#[derive(Debug)]
pub(super) struct Authorizing {
    conditions: Conditions,
    responses: Vec<Expression>,
}

impl Authorizing {
    pub fn compile(spec: &ValidatingPolicySpec) -> (Self, Compiler) {
        let (libraries, request, response) = match spec.evaluation.mode {
            EvaluationMode::Envoy => {
                (Libraries::ENVOY_MODE, Type::envoy_request(), Type::envoy_response())
            }
            _ => (Libraries::HTTP_MODE, Type::http_request(), Type::http_response()),
        };
        let mut compiler = Compiler::new(Env::new(libraries));
        compiler.env.declare("object", request, OBJECT);
        let conditions =
            compiler.conditions(&spec.match_conditions, &spec_field("matchConditions"));
        compiler.variables(&spec.variables, &spec_field("variables"));
        let accepted = [response, Type::Null];
        let responses = spec.validations.iter().enumerate().map(|(index, validation)| {
            let path = spec_field("validations").join(index).join("expression");
            compiler.expression(&validation.expression, path, &accepted)
        });
        (Self { conditions, responses: responses.collect() }, compiler)
    }

    pub fn run(&self, run: Run<'_>) -> RuleResult {
        let frame = Frame::of_payload(run);
        let name = run.policy.name().name.clone();
        match self.decide(&Scope::new(&frame)) {
            Ok(Some((expression, response))) => match denial(&response) {
                Some(reason) => reason.result(Outcome::Fail, name, &expression.path),
                None => Reason::RequestAllowed.result(Outcome::Pass, name, &expression.path),
            },
            Err(fault) if run.policy.traits().failure_policy == FailurePolicy::Fail => {
                fault.result(Outcome::Error, name)
            }
            Ok(None) | Err(_) => Reason::RequestUndecided.result(Outcome::Skip, name, &SPEC),
        }
    }

    fn decide<'a>(&'a self, scope: &Scope<'a>) -> Result<Option<(&'a Expression, Value)>, Fault> {
        if self.conditions.first_false(scope)?.is_some() {
            return Ok(None);
        }
        for expression in &self.responses {
            match scope.json(expression)? {
                Value::Null => {}
                response => return Ok(Some((expression, response))),
            }
        }
        Ok(None)
    }
}

/// Only a response that says so allows a request.
fn denial(response: &Value) -> Option<Reason> {
    let has = |field: &str| !response.at(&[field]).is_null();
    // Envoy goes by the gRPC status, in which 0 is OK.
    let is_ok = response.at(&["status", "code"]).as_i64().unwrap_or(0) == 0;
    if has("ok") || is_ok && (has("ok_response") || has("status") && !has("denied_response")) {
        return None;
    }
    Some(match response.get("denied") {
        Some(denied) => Reason::DeniedBecause(denied.str_at(&["reason"]).into()),
        None => Reason::DeniedWithStatus(
            response.at(&["denied_response", "status", "code"]).as_i64().unwrap_or(0),
        ),
    })
}
