//! ValidatingPolicy, and the validations and audit annotations that other kinds share with it.

use kanon_api::admission::{self, AuditAnnotation};
use kanon_api::cel::{EvaluationMode, ValidatingPolicySpec};
use kanon_cel::Type;
use kanon_value::{FieldPath, Str, message};

use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, kyverno_libraries, spec_field};
use super::exception;
use super::expression::{Conditions, Expression, Scope};
use super::frame::{Dialect, Frame};
use crate::evaluation::Run;
use crate::trace::Event;
use crate::{FailurePolicy, Origin, Outcome, RuleResult};

/// The report property that says which validation decided.
const INDEX_PROPERTY: &str = "cel.validationIndex";

#[derive(Debug)]
pub(super) struct Validation {
    pub check: Expression,
    pub message: Str,
    pub message_expression: Option<Expression>,
}

impl Validation {
    pub fn compile_all(
        compiler: &mut Compiler,
        validations: &[admission::Validation],
        path: &FieldPath,
    ) -> Vec<Self> {
        let compile = |(index, validation): (usize, &admission::Validation)| {
            let field = |name| path.join(index).join(name);
            let message = Some(&validation.message_expression).filter(|source| !source.is_empty());
            Self {
                check: compiler.expression(
                    &validation.expression,
                    field("expression"),
                    &[Type::Bool],
                ),
                message: validation.message.clone(),
                message_expression: message.map(|source| {
                    compiler.expression(source, field("messageExpression"), &[Type::String])
                }),
            }
        };
        validations.iter().enumerate().map(compile).collect()
    }

    /// Why the validation at `index` failed, in the words of Kyverno's own kinds.
    pub fn reason<'a>(&'a self, scope: &Scope<'a>, index: usize) -> Reason {
        let message = match self.message_expression.as_ref().map(|expression| scope.run(expression))
        {
            None => self.message.clone(),
            Some(Err(_)) if !self.message.is_empty() => self.message.clone(),
            Some(Err(fault)) => fault.within("failed to evaluate message expression").text,
            Some(Ok(output)) => output.to_str().map_or_else(
                |error| format!("failed to convert message expression to string: {error}").into(),
                |text| message::abridged(text).into(),
            ),
        };
        if message.is_empty() { Reason::ValidationFalse(index) } else { Reason::Stated(message) }
    }
}

/// `auditAnnotations`, which become properties of the report entry.
#[derive(Debug, Default)]
pub(super) struct Annotations(Vec<(Str, Expression)>);

impl Annotations {
    pub fn compile(compiler: &mut Compiler, annotations: &[AuditAnnotation]) -> Self {
        let compile = |(index, annotation): (usize, &AuditAnnotation)| {
            let path = spec_field("auditAnnotations").join(index).join("valueExpression");
            (
                annotation.key.clone(),
                compiler.expression(
                    &annotation.value_expression,
                    path,
                    &[Type::String, Type::Null, Type::Dyn],
                ),
            )
        };
        Self(annotations.iter().enumerate().map(compile).collect())
    }

    /// Those that are neither null nor empty.
    pub fn evaluate<'a>(&'a self, scope: &Scope<'a>) -> Result<Vec<(Str, Str)>, Fault> {
        let mut properties = Vec::new();
        for (key, expression) in &self.0 {
            let text = scope.run(expression).and_then(|output| match output.to_str() {
                _ if output.is_null() => Ok(""),
                text => text.map_err(|error| Fault::new(&expression.path, error)),
            });
            let text = text
                .map(message::abridged)
                .and_then(|text| scope.pay_for_copy(expression, text.len()).map(|()| text));
            match text
                .map_err(|fault| {
                    fault.within(format_args!("failed to evaluate auditAnnotation '{key}'"))
                })?
                .as_str()
            {
                "" => {}
                text => properties.push((key.clone(), text.into())),
            }
        }
        Ok(properties)
    }
}

#[derive(Debug)]
pub(super) struct Validating {
    conditions: Conditions,
    validations: Vec<Validation>,
    annotations: Annotations,
    reads_payload: bool,
}

impl Validating {
    pub fn compile(spec: &ValidatingPolicySpec, namespaced: bool) -> (Self, Compiler) {
        let mut compiler = Compiler::kyverno(kyverno_libraries(namespaced));
        let conditions =
            compiler.conditions(&spec.match_conditions, &spec_field("matchConditions"));
        compiler.variables(&spec.variables, &spec_field("variables"));
        let validations =
            Validation::compile_all(&mut compiler, &spec.validations, &spec_field("validations"));
        let reads_payload = spec.evaluation.mode == EvaluationMode::Json;
        let annotations = Annotations::compile(
            &mut compiler,
            if reads_payload { &[] } else { &spec.audit_annotations },
        );
        (Self { conditions, validations, annotations, reads_payload }, compiler)
    }

    pub fn run(&self, run: Run<'_>) -> Option<RuleResult> {
        let frame = if self.reads_payload {
            Frame::of_payload(run)
        } else {
            Frame::new(run, Dialect::Kyverno)
        };
        let failed = |fault: Fault| {
            Some(fault.within("failed to load context").result(Outcome::Error, "evaluation"))
        };
        self.decide(&Scope::new(&frame)).unwrap_or_else(failed)
    }

    fn decide<'a>(&'a self, scope: &Scope<'a>) -> Result<Option<RuleResult>, Fault> {
        let run = scope.frame.run;
        let on_error = run.policy.traits().failure_policy;
        if let Some(exempt) = exception::exemption(scope, on_error)? {
            return Ok(Some(exempt));
        }
        let unmet = match self.conditions.first_false(scope) {
            Err(fault) if on_error == FailurePolicy::Ignore => Some(fault.path),
            unmet => unmet?.cloned(),
        };
        match unmet {
            None => self.validate(scope).map(Some),
            Some(_) if run.request.origin == Origin::Scan => {
                run.tracer
                    .record(|| Event::NoResult("a scan leaves out what the match conditions skip"));
                Ok(None)
            }
            Some(path) => Ok(Some(Reason::ConditionsNotMet.result(Outcome::Skip, "", &path))),
        }
    }

    fn validate<'a>(&'a self, scope: &Scope<'a>) -> Result<RuleResult, Fault> {
        for (index, validation) in self.validations.iter().enumerate() {
            let failure = match scope.holds(&validation.check) {
                Ok(true) => continue,
                Ok(false) => {
                    let result = validation.reason(scope, index).result(
                        Outcome::Fail,
                        "",
                        &validation.check.path,
                    );
                    self.annotations
                        .evaluate(scope)
                        .map(|properties| RuleResult { properties, ..result })
                }
                Err(fault) => Err(fault),
            };
            let mut result =
                failure.unwrap_or_else(|fault| fault.within("error").result(Outcome::Error, ""));
            if result.property(INDEX_PROPERTY).is_none() {
                result.properties.push((INDEX_PROPERTY.into(), index.to_string().into()));
            }
            return Ok(result);
        }
        let properties = self.annotations.evaluate(scope)?;
        Ok(RuleResult { properties, ..Reason::Succeeded.result(Outcome::Pass, "", &SPEC) })
    }
}
