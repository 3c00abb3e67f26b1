//! Computes at compile time what depends on no request.

use jiff::Timestamp;
use kanon_value::Value;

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
pub(super) fn fold(node: &mut Node, budget: &mut u64) {
    if *budget == 0 || !node.is_foldable() {
        return;
    }
    let constant = {
        let (arena, inputs) = (Arena::new(), <[Value; 0]>::default());
        let evaluation = Evaluation::new(&arena, &inputs, &NoHost).with_budget(*budget);
        let value = evaluation.run_node(node).ok();
        let mut converter = Converter::default();
        let constant = value.and_then(|value| Constant::of(value, &mut converter));
        *budget = evaluation.budget().saturating_sub(converter.size as u64 / 16);
        constant
    };
    if let Some(constant) = constant {
        node.op = Op::Constant(constant);
    }
}
