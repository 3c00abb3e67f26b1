//! Computes at compile time what depends on no request.

use jiff::Timestamp;
use kanon_value::{Budget, Value};

use crate::eval::node::{Constant, Node, Op};
use crate::val::json::Converter;
use crate::{Arena, Evaluation, Host};

/// Never asked, since a function with an effect is not folded.
struct NoHost;

impl Host for NoHost {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn random_seed(&self) -> u64 {
        0
    }
}

/// Replaces `node` with its value, if it has one that can be known now. An error is left to happen
/// at run time, where another operand may absorb it.
pub(super) fn fold(node: &mut Node, budget: &Budget<'_>) {
    if budget.check().is_err() || !node.is_foldable() {
        return;
    }
    let constant = {
        let (arena, inputs) = (Arena::new(), <[Value; 0]>::default());
        let value =
            Evaluation::new(&arena, &inputs, &NoHost).with_budget(budget).run_node(node).ok();
        let mut converter = Converter { budget: Some(budget), ..Converter::default() };
        value.and_then(|value| Constant::of(value, &mut converter))
    };
    if let Some(constant) = constant.filter(|_| budget.check().is_ok()) {
        node.op = Op::Constant(constant);
    }
}
