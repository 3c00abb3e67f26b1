//! Reads a JMESPath expression as a test of one value against a constant.

use kanon_jmespath::{Comparison, Node};

use crate::lint::reads::constant::text_of;
use crate::lint::reads::junction::{Junction, Test};

/// The tests that `node` joins by `junction`.
pub(super) fn joined(node: &Node, junction: Junction) -> Vec<Test> {
    match (node, junction) {
        (Node::Or(left, right), Junction::Or) | (Node::And(left, right), Junction::And) => {
            [left, right].into_iter().flat_map(|side| joined(side, junction)).collect()
        }
        _ => test(node).into_iter().collect(),
    }
}

/// Equal for equal paths. A call also prints where it stands, and so equals no other.
fn describe(subject: &Node) -> String {
    format!("{subject:?}")
}

fn test(node: &Node) -> Option<Test> {
    match node {
        Node::Not(inner) => test(inner).map(Test::negated),
        Node::Compare(sign @ (Comparison::Equal | Comparison::NotEqual), left, right) => {
            let ((subject, Node::Literal(value)) | (Node::Literal(value), subject)) =
                (&**left, &**right)
            else {
                return None;
            };
            Some(Test {
                subject: describe(subject),
                is_negated: *sign == Comparison::NotEqual,
                values: vec![text_of(value)?],
                are_globs: false,
            })
        }
        Node::Call(call) => {
            let [subject, Node::Literal(piece)] = call.arguments.as_slice() else { return None };
            let subject = describe(subject);
            match call.name.as_str() {
                "starts_with" => Test::of_ends(subject, piece.as_str()?, ""),
                "ends_with" => Test::of_ends(subject, "", piece.as_str()?),
                _ => None,
            }
        }
        _ => None,
    }
}
