//! Runs programs.

mod arena;
mod loops;
pub(crate) mod node;
pub(crate) mod operators;
mod path;
mod tree;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;

pub use arena::Arena;
use kanon_value::{Str, Value, go};

use self::node::Node;
use crate::error::Fallible;
use crate::limits::{COST_BUDGET, MAX_MEMORY, MAX_RESULT_SIZE, MAX_TRACE_STEPS};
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

/// The state that a policy's expressions share for one request: the cost budget, and the values of
/// `variables`.
pub struct Evaluation<'a> {
    arena: &'a Arena,
    activation: &'a dyn Activation,
    pub(crate) host: &'a dyn Host,
    /// Negative once it has run out.
    budget: Cell<i64>,
    memory: Cell<usize>,
    variables: RefCell<Vec<Option<(&'a Variable, Outcome<'a>)>>>,
    /// The computed patterns whose compilation has been paid for.
    pub(crate) patterns: RefCell<BTreeSet<&'a str>>,
    pub(crate) random_state: Cell<Option<u64>>,
    steps: RefCell<Vec<Step>>,
    /// How much the steps' values weigh.
    traced_size: Cell<usize>,
}

impl<'a> Evaluation<'a> {
    pub fn new(arena: &'a Arena, activation: &'a dyn Activation, host: &'a dyn Host) -> Self {
        Self {
            arena,
            activation,
            host,
            budget: Cell::new(COST_BUDGET.cast_signed()),
            memory: Cell::new(MAX_MEMORY),
            variables: RefCell::default(),
            patterns: RefCell::default(),
            random_state: Cell::default(),
            steps: RefCell::default(),
            traced_size: Cell::default(),
        }
    }

    /// Replaces [`COST_BUDGET`].
    pub fn with_budget(self, budget: u64) -> Self {
        self.budget.set(budget.try_into().unwrap_or(i64::MAX));
        self
    }

    /// What is left to spend.
    pub fn budget(&self) -> u64 {
        self.budget.get().try_into().unwrap_or(0)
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
    /// thousand. Constants are left out, and so are the parts of `variables.*`.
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

    /// The `variables.*` that have been evaluated, in the order of their definition.
    pub fn variables(&self) -> Vec<(Str, Result<Value, String>)> {
        let known = self.variables.borrow();
        let known = known.iter().flatten();
        known.map(|(variable, outcome)| (variable.name.clone(), describe(outcome))).collect()
    }

    fn record(&self, node: &Node, outcome: &Outcome<'a>) {
        let mut steps = self.steps.borrow_mut();
        if steps.len() >= MAX_TRACE_STEPS || self.traced_size.get() > MAX_RESULT_SIZE {
            return;
        }
        let mut converter = Converter::default();
        if let Ok(value) = outcome {
            // Only the size is wanted, and it counts whether or not the value is JSON.
            converter.convert(*value).ok();
        }
        self.traced_size.update(|size| size + converter.size);
        steps.push(Step { span: node.span.clone(), value: describe(outcome) });
    }

    /// Spends without looking: the next [`charge`](Self::charge) notices. Whatever repeats charges.
    #[inline]
    fn spend(&self, cost: usize) {
        self.budget.update(|budget| budget.saturating_sub_unsigned(cost as u64));
    }

    #[inline]
    pub(crate) fn charge(&self, cost: usize) -> Fallible<()> {
        self.spend(cost);
        if self.budget.get() < 0 { Err(EvalError::limit("actual cost")) } else { Ok(()) }
    }

    /// Converts a value for a library or the host, at the cost of its size.
    pub(crate) fn json(&self, value: Val<'_>) -> Fallible<Value> {
        let mut converter = Converter::default();
        let converted = converter.convert(value);
        self.charge(converter.size / 4)?;
        converted
    }

    fn variable(&self, variable: &'a Variable) -> Outcome<'a> {
        // Two clones of an environment may have given one slot to different variables.
        if let Some(Some((known, outcome))) = self.variables.borrow().get(variable.slot)
            && std::ptr::eq(*known, variable)
        {
            return outcome.clone();
        }
        let outcome = self.run_node(&variable.program.0.root).map_err(|cause| {
            if cause.is_limit() || !variable.named_in_errors {
                return cause;
            }
            let name = go::quote(&variable.name);
            EvalError::new(format_args!("composited variable {name} fails to evaluate: {cause}"))
        });
        let mut known = self.variables.borrow_mut();
        if known.len() <= variable.slot {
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
