//! The footprint of a JMESPath expression.

use kanon_jmespath::Node;

use super::{Footprint, Parts};
use crate::classic::has_variables;

impl Footprint {
    /// `element` is that of the `foreach` around `node`. Only selections and projections are
    /// followed: anything else reads its operands whole.
    pub(crate) fn of_jmespath(
        &mut self,
        node: &Node,
        current: &Parts,
        element: Option<&Parts>,
    ) -> Parts {
        let of = |footprint: &mut Self, node, current: &Parts| {
            footprint.of_jmespath(node, current, element)
        };
        let operands = match node {
            Node::Current | Node::Identity => return current.clone(),
            Node::Field(name) => {
                let element = element.filter(|_| name == "element" && current.are_variables());
                return element.cloned().unwrap_or_else(|| self.field(current, name));
            }
            Node::Child(left, right) | Node::Pipe(left, right) => {
                let left = of(self, left, current);
                return of(self, right, &left);
            }
            Node::Flatten(source) => {
                let source = of(self, source, current);
                let items = self.items(&source);
                return self.spread(&items).in_list();
            }
            Node::Projection { source, body } => {
                let source = of(self, source, current);
                let items = self.items(&source);
                return of(self, body, &items).in_list();
            }
            Node::List(items) => {
                let items = Vec::from_iter(items.iter().map(|it| of(self, it, current)));
                return self.either(items).in_list();
            }
            Node::Index(_) | Node::Slice(_) => return self.read_whole(current),
            Node::Literal(value) if !has_variables(value) => Vec::new(),
            Node::Call(call) if matches!(call.name.as_str(), "contains" | "keys" | "length") => {
                call.arguments.iter().collect()
            }
            // These can make up a text with variables, which is then substituted.
            Node::Literal(_) | Node::Map(_) | Node::Call(_) | Node::Reference(_) => {
                return self.read_anything();
            }
            // These bodies see only what is read whole.
            Node::ValueProjection { source, body } | Node::Filter { source, body, .. } => {
                of(self, body, &Parts::default());
                vec![&**source]
            }
            Node::Not(operand) => vec![&**operand],
            Node::Or(left, right) | Node::And(left, right) | Node::Compare(_, left, right) => {
                vec![&**left, &**right]
            }
        };
        for operand in operands {
            let parts = of(self, operand, current);
            self.read_whole(&parts);
        }
        Parts::default()
    }
}
