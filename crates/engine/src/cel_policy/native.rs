//! Kubernetes' ValidatingAdmissionPolicy and MutatingAdmissionPolicy.

use std::sync::Arc;

use kanon_api::admission::{
    self, MatchCondition, MutatingAdmissionPolicySpec, ParamKind, ParameterNotFoundAction,
    ValidatingAdmissionPolicySpec,
};
use kanon_cel::Libraries;
use kanon_value::{FieldPath, Map, Value};

use super::binding::{self, Binding};
use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, spec_field};
use super::expression::{Conditions, Scope};
use super::frame::{Dialect, Frame, NAMESPACE_OBJECT, NULL, OBJECT, PARAMS};
use super::merge::Atomics;
use super::mutation::Mutation;
use super::policy::BodyResult;
use super::validating::Validation;
use crate::evaluation::Run;
use crate::trace::Event;
use crate::{FailurePolicy, LookupError, Outcome, RuleResult};

/// Kubernetes falls back to the plain message when an expression gives a longer one.
const MAX_MESSAGE_BYTES: usize = 5 * 1024;

/// Match conditions and validations as Kubernetes runs them; also a classic rule's `validate.cel`.
#[derive(Debug)]
pub(super) struct Validator {
    conditions: Conditions,
    validations: Vec<Validation>,
}

pub(super) enum ValidatorResult {
    Admitted,
    ConditionsNotMet(Arc<FieldPath>),
    Denied(Reason, Arc<FieldPath>),
}

impl Validator {
    pub fn compile(
        compiler: &mut Compiler,
        conditions: (&[MatchCondition], &FieldPath),
        validations: (&[admission::Validation], &FieldPath),
    ) -> Self {
        Self {
            conditions: compiler.conditions(conditions.0, conditions.1),
            validations: Validation::compile_all(compiler, validations.0, validations.1),
        }
    }

    pub fn judge(
        &self,
        run: Run<'_>,
        dialect: Dialect,
        params: &Value,
    ) -> Result<ValidatorResult, Fault> {
        if let Some(unmet) =
            unmet_condition(&self.conditions, Frame::new(run, dialect).with(PARAMS, params))?
        {
            return Ok(ValidatorResult::ConditionsNotMet(unmet));
        }
        let frame = Frame::new(run, dialect).with(PARAMS, params);
        let scope = Scope::new(&frame);
        for Validation { check, message, message_expression } in &self.validations {
            if !scope.holds(check)? {
                let computed = message_expression
                    .as_ref()
                    .and_then(|expression| scope.run(expression).ok()?.to_str().ok());
                let is_usable = |text: &&str| {
                    !text.is_empty() && text.len() <= MAX_MESSAGE_BYTES && !text.contains('\n')
                };
                let reason =
                    match computed.map(str::trim).filter(is_usable).unwrap_or(message.trim()) {
                        "" => Reason::NativeExpressionFalse(check.source.clone()),
                        text if text == message => Reason::Stated(message.clone()),
                        text => Reason::Stated(text.into()),
                    };
                return Ok(ValidatorResult::Denied(reason, check.path.clone()));
            }
        }
        Ok(ValidatorResult::Admitted)
    }
}

/// Kubernetes evaluates match conditions apart, and without the namespace.
fn unmet_condition(
    conditions: &Conditions,
    frame: Frame<'_>,
) -> Result<Option<Arc<FieldPath>>, Fault> {
    if conditions.0.is_empty() {
        return Ok(None);
    }
    let frame = frame.with(NAMESPACE_OBJECT, &NULL);
    let ignores_errors = frame.dialect == Dialect::Native
        && frame.run.policy.traits().failure_policy == FailurePolicy::Ignore;
    match conditions.first_false(&Scope::new(&frame)) {
        Err(fault) if ignores_errors => Ok(Some(fault.path)),
        unmet => Ok(unmet?.cloned()),
    }
}

/// The kind of a policy's parameters, if it has any.
#[derive(Debug)]
struct Parameters(Option<ParamKind>);

impl Parameters {
    /// The values that `params` takes in turn.
    fn values(&self, run: Run<'_>, binding: Option<&Binding>) -> Result<Vec<Value>, Fault> {
        let (Some(kind), Some(reference)) = (&self.0, binding.and_then(Binding::param_ref)) else {
            return Ok(vec![Value::Null]);
        };
        let fault =
            |cause: &dyn std::fmt::Display| Fault::new(&spec_field("paramKind").into(), cause);
        let found = match binding::parameters(run, kind, reference) {
            Err(LookupError::NotFound(_) | LookupError::NotServed(_)) => Vec::new(),
            found => found.map_err(|error| fault(&error).within("failed to collect params"))?,
        };
        if found.is_empty()
            && reference.parameter_not_found_action != Some(ParameterNotFoundAction::Allow)
        {
            return Err(fault(
                &"no params found for a binding whose parameterNotFoundAction is Deny",
            ));
        }
        // Kubernetes runs a policy once for each object that a selector finds. Kyverno hands it one
        // list instead, and a policy that reads `params.items` was written for that.
        let is_list = run.policy.traits().reads.param_list
            && reference.selector.is_some()
            && !found.is_empty();
        Ok(if is_list { vec![Map::from_iter([("items", found)]).into()] } else { found })
    }
}

/// Runs `decide` for each binding that selects the request, or once if the policy has none. A report
/// has room for one result, so the gravest is kept, and of equals the last.
fn for_each_binding(
    run: Run<'_>,
    property: &str,
    mut decide: impl FnMut(Option<&Binding>) -> Result<RuleResult, Fault>,
) -> Option<RuleResult> {
    let unbound = run.bindings.is_empty().then_some(None);
    let bindings = run.bindings.iter().map(|binding| Some(&**binding)).chain(unbound);
    let results = bindings.filter_map(|binding| {
        let rule = || binding.map(Binding::name).cloned().unwrap_or_default();
        run.tracer.record(|| Event::RuleStarted { rule: rule(), path: FieldPath::of(&["spec"]) });
        if binding.is_some_and(|binding| !binding.selects(run)) {
            return None;
        }
        let decided = decide(binding).and_then(|result| {
            run.budget.check().map(|()| result).map_err(|it| Fault::new(&SPEC, it))
        });
        let mut result = decided.unwrap_or_else(|fault| fault.result(Outcome::Error, ""));
        result.rule = run.policy.name().name.clone();
        if let Some(binding) = binding {
            result.actions = binding.actions;
            result.properties.push((property.into(), binding.name().clone()));
        }
        Some(result)
    });
    results.max_by_key(|result| {
        let is_bad = matches!(result.outcome, Outcome::Fail | Outcome::Error);
        (is_bad, is_bad && result.actions.deny, result.outcome == Outcome::Fail)
    })
}

#[derive(Debug)]
pub(super) struct NativeValidating {
    parameters: Parameters,
    validator: Validator,
}

impl NativeValidating {
    pub fn compile(spec: &ValidatingAdmissionPolicySpec) -> (Self, Compiler) {
        let mut compiler = Compiler::kubernetes(Libraries::BASE, spec.param_kind.is_some());
        compiler.variables(&spec.variables, &spec_field("variables"));
        let validator = Validator::compile(
            &mut compiler,
            (&spec.match_conditions, &spec_field("matchConditions")),
            (&spec.validations, &spec_field("validations")),
        );
        let parameters = Parameters(spec.param_kind.clone());
        compiler.reads.lookups |= spec.param_kind.is_some();
        // The API server accepted it, perhaps with a newer library: what does not compile is a result.
        compiler.errors.clear();
        (Self { parameters, validator }, compiler)
    }

    pub fn run(&self, run: Run<'_>) -> Option<RuleResult> {
        for_each_binding(run, "binding", |binding| {
            let (mut skipped, mut admitted) = (None, false);
            for params in self.parameters.values(run, binding)? {
                match self.validator.judge(run, Dialect::Native, &params)? {
                    ValidatorResult::Denied(reason, path) => {
                        return Ok(reason.result(Outcome::Fail, "", &path));
                    }
                    ValidatorResult::ConditionsNotMet(path) => skipped = Some(path),
                    ValidatorResult::Admitted => admitted = true,
                }
            }
            Ok(match skipped.filter(|_| !admitted) {
                Some(path) => Reason::NativeConditionsNotMet.result(Outcome::Skip, "", &path),
                None => Reason::NativeAdmitted.result(Outcome::Pass, "", &SPEC),
            })
        })
    }
}

#[derive(Debug)]
pub(super) struct NativeMutating {
    parameters: Parameters,
    conditions: Conditions,
    mutations: Vec<Mutation>,
}

impl NativeMutating {
    pub fn compile(spec: &MutatingAdmissionPolicySpec) -> (Self, Compiler) {
        let mut compiler = Compiler::kubernetes(Libraries::MUTATION, spec.param_kind.is_some());
        compiler.variables(&spec.variables, &spec_field("variables"));
        let body = Self {
            parameters: Parameters(spec.param_kind.clone()),
            conditions: compiler.conditions(&spec.match_conditions, &spec_field("matchConditions")),
            mutations: Mutation::compile_all(
                &mut compiler,
                &spec.mutations,
                spec.match_constraints.as_ref(),
            ),
        };
        compiler.reads.lookups |= spec.param_kind.is_some();
        compiler.tolerate_broken_expressions();
        (body, compiler)
    }

    pub fn run(&self, run: Run<'_>) -> BodyResult {
        let mut object = run.object.clone();
        let result = for_each_binding(run, "mapBinding", |binding| {
            let (mut current, mut skipped, mut applied) = (object.clone(), None, false);
            for params in self.parameters.values(run, binding)? {
                let frame =
                    Frame::new(run, Dialect::Native).with(OBJECT, &current).with(PARAMS, &params);
                match unmet_condition(&self.conditions, frame)? {
                    Some(unmet) => skipped = Some(unmet),
                    None => (current, applied) = (self.mutate(run, current, &params)?, true),
                }
            }
            let result = match skipped.filter(|_| !applied) {
                Some(path) => Reason::NativeConditionsNotMet.result(Outcome::Skip, "", &path),
                None => Reason::NativeMutated.result(Outcome::Pass, "", &SPEC),
            };
            let verdict = BodyResult { result: None, patched: Some(current) }.for_origin(run);
            object = verdict.patched.unwrap_or_else(|| object.clone());
            Ok(verdict.result.unwrap_or(result))
        });
        BodyResult { result, patched: Some(object) }
    }

    /// Each mutation sees the one before it, and evaluates the variables anew.
    fn mutate(&self, run: Run<'_>, object: Value, params: &Value) -> Result<Value, Fault> {
        self.mutations.iter().filter(|_| !run.object.is_null()).try_fold(
            object,
            |object, mutation| {
                let frame =
                    Frame::new(run, Dialect::Native).with(OBJECT, &object).with(PARAMS, params);
                mutation.apply(&Scope::new(&frame), &object, Atomics::Refuse)
            },
        )
    }
}
