//! Runs programs.

mod arena;
mod loops;
pub(crate) mod node;
pub(crate) mod operators;
mod path;
mod tree;

use std::cell::{Cell, RefCell};

use std::ops::Range;

pub use arena::Arena;
use kanon_value::{Budget, Str, Value, go};

use self::node::Node;
use crate::error::Fallible;
use crate::limits::{MAX_RESULT_SIZE, MAX_TRACE_STEPS};
use crate::program::Variable;
use crate::val::json::Converter;
use crate::val::{Outcome, Val};
use crate::{Activation, EvalError, Host, Output, Program};

/// A part of an expression, and what it came to.
#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    /// Bytes of the program's source.
    pub span: Range<usize>,
    pub value: Result<Value, String>,
}

/// How one of `variables` came to its value.
#[derive(Clone, Debug, PartialEq)]
pub struct Derivation {
    pub name: Str,
    pub source: Str,
    pub value: Result<Value, String>,
    pub steps: Vec<Step>,
}

/// The state that a policy's expressions share for one request: the cost budget, and the values of
/// `variables`.
pub struct Evaluation<'a> {
    arena: &'a Arena,
    activation: &'a dyn Activation,
    pub(crate) host: &'a dyn Host,
    pub(crate) budget: &'a Budget<'a>,
    variables: RefCell<Vec<Option<(&'a Variable, Outcome<'a>)>>>,
    pub(crate) random_state: Cell<Option<u64>>,
    steps: RefCell<Vec<Step>>,
    derivations: RefCell<Vec<Derivation>>,
    /// How much the steps' values weigh.
    traced_size: Cell<usize>,
    /// Whether that includes the JSON that they share with the inputs, as it must if they are printed.
    pub counts_shared_json: Cell<bool>,
}

impl<'a> Evaluation<'a> {
    pub fn new(arena: &'a Arena, activation: &'a dyn Activation, host: &'a dyn Host) -> Self {
        Self {
            arena,
            activation,
            host,
            budget: &arena.budget,
            variables: RefCell::default(),

            random_state: Cell::default(),
            steps: RefCell::default(),
            derivations: RefCell::default(),
            traced_size: Cell::default(),
            counts_shared_json: true.into(),
        }
    }

    /// Pays from `budget`, and holds in it what the arena does, instead of having a budget of its own.
    #[must_use]
    pub fn with_budget(self, budget: &'a Budget<'a>) -> Self {
        Self { budget, ..self }
    }

    #[inline]
    pub fn run(&self, program: &'a Program) -> Result<Output<'a>, EvalError> {
        self.run_node(&program.0.root).map(Output)
    }

    pub(crate) fn run_node(&self, node: &'a Node) -> Outcome<'a> {
        self.charge(0)?;
        self.eval::<false>(node, None)
    }

    /// As [`run`](Self::run), and appends each part of the expression as it finishes, up to a
    /// thousand. Constants are left out, and the parts of `variables.*` are in their derivations.
    pub fn trace(
        &self,
        program: &'a Program,
        steps: &mut Vec<Step>,
    ) -> Result<Output<'a>, EvalError> {
        self.charge(0)?;
        self.traced_size.set(0);
        let outcome = self.eval::<true>(&program.0.root, None);
        steps.append(&mut self.steps.borrow_mut());
        outcome.map(Output)
    }

    /// The wanted `variables.*` that have been evaluated, in the order of their definition.
    pub fn variables(
        &self,
        mut is_wanted: impl FnMut(&Str) -> bool,
    ) -> Vec<(Str, Result<Value, String>)> {
        let known = self.variables.borrow();
        let known = known.iter().flatten().filter(|(variable, _)| is_wanted(&variable.name));
        known.map(|(variable, outcome)| (variable.name.clone(), describe(outcome))).collect()
    }

    /// Those of the variables that traces have evaluated since the last call, each after those it reads.
    pub fn take_derivations(&self) -> Vec<Derivation> {
        self.derivations.take()
    }

    #[cold]
    fn derive(&self, Variable { name, program, .. }: &'a Variable) -> Outcome<'a> {
        let outer = self.steps.take();
        let outcome = self.charge(0).and_then(|()| self.eval::<true>(&program.0.root, None));
        let (name, source, steps) =
            (name.clone(), (*program.0.source).into(), self.steps.replace(outer));
        let value = steps.last().map_or(Ok(Value::Null), |it| it.value.clone());
        self.derivations.borrow_mut().push(Derivation { name, source, value, steps });
        outcome
    }

    fn record(&self, node: &Node, outcome: &Outcome<'a>) {
        let mut steps = self.steps.borrow_mut();
        if steps.len() >= MAX_TRACE_STEPS || self.traced_size.get() > MAX_RESULT_SIZE {
            return;
        }
        let mut converter =
            Converter { skips_shared: !self.counts_shared_json.get(), ..Converter::default() };
        // The size counts whether or not the value is JSON.
        let value = match outcome.as_ref().map(|value| (value, converter.convert(*value))) {
            Ok((Val::List(_) | Val::Map(_) | Val::String(_) | Val::Bool(_), Ok(json))) => Ok(json),
            _ => describe(outcome),
        };
        self.traced_size.update(|size| size + converter.size);
        steps.push(Step { span: node.span.clone(), value });
    }

    /// Spends without looking: the next [`charge`](Self::charge) notices. Whatever repeats charges.
    #[inline]
    fn spend(&self, cost: usize) {
        self.budget.owe(cost);
    }

    #[inline]
    pub(crate) fn charge(&self, cost: usize) -> Fallible<()> {
        Ok(self.budget.spend(cost)?)
    }

    /// Converts a value that a library or the host needs for the moment.
    pub(crate) fn json(&self, value: Val<'_>) -> Fallible<Value> {
        let _scope = self.budget.scope();
        self.to_json(Output(value))
    }

    /// As [`Output::to_json`], and the copy is held in the budget.
    pub fn to_json(&self, output: Output<'_>) -> Result<Value, EvalError> {
        Converter { budget: Some(self.budget), ..Converter::default() }.convert(output.0)
    }

    fn variable<const TRACE: bool>(&self, variable: &'a Variable) -> Outcome<'a> {
        // Two clones of an environment may have given one slot to different variables.
        if let Some(Some((known, outcome))) = self.variables.borrow().get(variable.slot)
            && std::ptr::eq(*known, variable)
        {
            return outcome.clone();
        }
        let outcome =
            if TRACE { self.derive(variable) } else { self.run_node(&variable.program.0.root) };
        let outcome = outcome.map_err(|cause| {
            if cause.is_limit() || !variable.named_in_errors {
                return cause;
            }
            let name = go::quote(&variable.name);
            EvalError::new(format_args!("composited variable {name} fails to evaluate: {cause}"))
        });
        let mut known = self.variables.borrow_mut();
        if known.len() <= variable.slot {
            self.spend(variable.slot / 4);
            known.resize(variable.slot + 1, None);
        }
        if let Some(place) = known.get_mut(variable.slot) {
            *place = Some((variable, outcome.clone()));
        }
        outcome
    }
}

fn describe(outcome: &Outcome<'_>) -> Result<Value, String> {
    outcome.as_ref().map(|value| Output(*value).describe()).map_err(ToString::to_string)
}
