//! Running expressions, and telling the trace about each.

use std::cell::RefCell;
use std::sync::Arc;

use kanon_api::admission::MatchCondition;
use kanon_cel::{Derivation, Effect, EvalError, Evaluation, Libraries, Output, Program, Step};
use kanon_value::{Budget, FieldPath, Str, Value};
use rustc_hash::FxHashSet;

use super::cause::Fault;
use super::compiler::Compiler;
use super::frame::{Dialect, Frame, OBJECT, OLD_OBJECT, REQUEST};
use crate::evaluation::Run;
use crate::trace::{Event, SubExpression};
use crate::{FieldError, Reads};

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub path: Arc<FieldPath>,
    pub source: Str,
    /// Or why it does not compile.
    pub program: Result<Program, String>,
}

impl Expression {
    pub fn uses(&self, effect: Effect) -> bool {
        self.program.as_ref().is_ok_and(|program| program.uses(effect))
    }

    pub fn reads(&self, slot: usize) -> bool {
        self.program.as_ref().is_ok_and(|program| program.reads(slot))
    }

    /// Whether its value for a workload may differ from that for the workload's Pod.
    pub fn reads_pod_template(&self) -> bool {
        let Ok(program) = &self.program else { return true };
        let mut objects = [(OBJECT, "object"), (OLD_OBJECT, "oldObject")].into_iter();
        objects.any(|(slot, in_request)| {
            program.may_read(REQUEST, &[in_request])
                || !program
                    .reads_only(slot, &[&["apiVersion"], &["kind"], &["metadata", "namespace"]])
        })
    }
}

/// A series of expressions that share their `variables`.
pub(crate) struct Scope<'a> {
    pub frame: &'a Frame<'a>,
    evaluation: Evaluation<'a>,
    traced_variables: RefCell<FxHashSet<Str>>,
}

impl<'a> Scope<'a> {
    pub fn new(frame: &'a Frame<'a>) -> Self {
        Self::within(frame, frame.run.budget)
    }

    pub fn within(frame: &'a Frame<'a>, budget: &'a Budget<'a>) -> Self {
        Self {
            frame,
            evaluation: Evaluation::new(&frame.arena, frame, frame).with_budget(budget),
            traced_variables: RefCell::default(),
        }
    }

    pub fn run(&self, expression: &'a Expression) -> Result<Output<'a>, Fault> {
        self.frame.run.budget.owe(4);
        let program = match &expression.program {
            Ok(program) => program,
            Err(cause) => {
                return Err(Fault::new(
                    &expression.path,
                    format_args!("compilation error: {cause}"),
                ));
            }
        };
        let output = if self.frame.run.tracer.is_on() {
            self.trace(expression, program)
        } else {
            self.evaluation.run(program)
        };
        output.map_err(|error| self.fault(expression, &error))
    }

    pub fn holds(&self, expression: &'a Expression) -> Result<bool, Fault> {
        self.run(expression)?.to_bool().map_err(|error| self.fault(expression, &error))
    }

    pub fn json(&self, expression: &'a Expression) -> Result<Value, Fault> {
        self.to_json(self.run(expression)?).map_err(|error| self.fault(expression, &error))
    }

    pub fn to_json(&self, output: Output<'_>) -> Result<Value, EvalError> {
        self.evaluation.to_json(output)
    }

    /// Reading a large value is cheap, so a policy could otherwise have it copied thousands of times.
    pub fn pay_for_copy(&self, expression: &Expression, bytes: usize) -> Result<(), Fault> {
        self.frame.run.budget.hold(bytes).map_err(|error| self.fault(expression, &error.into()))
    }

    #[cold]
    fn fault(&self, Expression { path, source, .. }: &Expression, error: &EvalError) -> Fault {
        match self.frame.dialect {
            Dialect::Kyverno => Fault::new(path, error),
            Dialect::Native | Dialect::ClassicRule => {
                Fault::new(path, format_args!("expression '{source}' resulted in error: {error}"))
            }
        }
    }

    #[cold]
    fn trace(
        &self,
        expression: &Expression,
        program: &'a Program,
    ) -> Result<Output<'a>, EvalError> {
        let tracer = self.frame.run.tracer;
        let mut steps = Vec::new();
        self.evaluation.counts_shared_json.set(tracer.is_printed());
        let output = self.evaluation.trace(program, &mut steps);
        // Any value may have been computed from a Secret's data, so only the decisions are shown.
        let hidden = self.frame.has_seen_secret();
        let shown = |value: Result<Value, String>| match value {
            Ok(value) if hidden && value.as_bool().is_none() => Ok("(hidden)".into()),
            other => other,
        };
        let parts = |steps: Vec<Step>| {
            let part = |Step { span, value }| SubExpression { span, value: shown(value) };
            steps.into_iter().map(part).collect()
        };
        for Derivation { name, source, value, steps } in self.evaluation.take_derivations() {
            tracer.record(|| Event::Derivation {
                name,
                source,
                value: shown(value),
                parts: parts(steps),
            });
        }
        let mut traced = self.traced_variables.borrow_mut();
        let is_new = |name: &Str| !traced.contains(name) && traced.insert(name.clone());
        let variables = tracer.is_printed().then(|| self.evaluation.variables(is_new));
        for (name, value) in variables.into_iter().flatten() {
            tracer.record(|| Event::Variable {
                expression: format!("variables.{name}").into(),
                value: shown(value),
            });
        }
        tracer.record(|| Event::Expression {
            path: FieldPath::clone(&expression.path),
            source: expression.source.clone(),
            value: shown(output.clone().map(Output::describe).map_err(|error| error.to_string())),
            parts: parts(steps),
        });
        output
    }
}

/// Expressions that must all be true.
#[derive(Debug, Default)]
pub(crate) struct Conditions(pub(super) Vec<Expression>);

impl Conditions {
    /// Compiles a classic policy's `webhookConfiguration.matchConditions`, with what they read and weigh.
    pub fn compile(
        conditions: &[MatchCondition],
        path: &FieldPath,
    ) -> Result<(Self, Reads, usize), Vec<FieldError>> {
        let mut compiler = Compiler::kubernetes(Libraries::BASE, false);
        let conditions = compiler.conditions(conditions, path);
        let compiled = (conditions, std::mem::take(&mut compiler.reads), compiler.weight);
        compiler.finish(compiled)
    }

    /// Whether the conditions from [`Conditions::compile`] hold.
    pub fn hold(&self, run: Run<'_>) -> Result<bool, String> {
        let frame = Frame::new(run, Dialect::ClassicRule);
        self.first_false(&Scope::new(&frame))
            .map(|unmet| unmet.is_none())
            .map_err(|fault| fault.text.into())
    }

    pub fn may_block(&self) -> bool {
        self.0.iter().any(|condition| condition.program.as_ref().is_ok_and(Program::may_block))
    }

    /// The path of the first condition that is false. A false one outweighs errors in the others.
    pub(super) fn first_false<'a>(
        &'a self,
        scope: &Scope<'a>,
    ) -> Result<Option<&'a Arc<FieldPath>>, Fault> {
        let mut faults = Vec::new();
        for condition in &self.0 {
            match scope.holds(condition) {
                Ok(true) => {}
                Ok(false) => return Ok(Some(&condition.path)),
                Err(fault) if scope.frame.run.budget.hold(fault.text.len()).is_err() => {
                    return Err(fault);
                }
                Err(fault) => faults.push(fault),
            }
        }
        let Some(first) = faults.first() else { return Ok(None) };
        let texts: Vec<&str> = faults.iter().map(|fault| fault.text.as_str()).collect();
        Err(match scope.frame.dialect {
            Dialect::Native | Dialect::ClassicRule if texts.len() > 1 => {
                Fault::new(&first.path, format_args!("[{}]", texts.join(", ")))
            }
            _ => Fault::new(&first.path, texts.join("; ")),
        })
    }
}
