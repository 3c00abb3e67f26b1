//! Reads a CEL expression as a test of one value against constants.

use kanon_cel::ast::{Expr, ExprKind, Literal, Operator};

use crate::lint::reads::junction::{Junction, Test};

/// The tests that `node` joins by `junction`, through any parentheses.
pub(super) fn joined(node: &Expr, junction: Junction, source: &str) -> Vec<Test> {
    match (&node.kind, junction) {
        (ExprKind::Or(operands), Junction::Or) | (ExprKind::And(operands), Junction::And) => {
            operands.iter().flat_map(|operand| joined(operand, junction, source)).collect()
        }
        _ => test(node, source).into_iter().collect(),
    }
}

fn test(node: &Expr, source: &str) -> Option<Test> {
    let written = |subject: &Expr| source.get(subject.span.clone()).map(String::from);
    let of = |subject, values| {
        Some(Test { subject: written(subject)?, is_negated: false, values, are_globs: false })
    };
    match &node.kind {
        ExprKind::Not(inner) => test(inner, source).map(Test::negated),
        ExprKind::Binary { operator: Operator::In, left, right } => {
            let ExprKind::List(items) = &right.kind else { return None };
            of(left, items.iter().map(|it| constant(&it.value)).collect::<Option<_>>()?)
        }
        ExprKind::Binary {
            operator: sign @ (Operator::Equal | Operator::NotEqual),
            left,
            right,
        } => {
            let equality = match constant(right) {
                Some(value) => of(left, vec![value]),
                None => of(right, vec![constant(left)?]),
            };
            if *sign == Operator::Equal { equality } else { equality.map(Test::negated) }
        }
        ExprKind::Call { target: Some(target), function, arguments } => {
            let (subject, piece) = (written(target)?, constant(arguments.first()?)?);
            match function.as_str() {
                "startsWith" => Test::of_ends(subject, &piece, ""),
                "endsWith" => Test::of_ends(subject, "", &piece),
                _ => None,
            }
        }
        _ => None,
    }
}

fn constant(node: &Expr) -> Option<String> {
    match &node.kind {
        ExprKind::Literal(Literal::String(text)) => Some(text.to_string()),
        ExprKind::Literal(Literal::Int(number)) => Some(number.to_string()),
        ExprKind::Literal(Literal::Bool(flag)) => Some(flag.to_string()),
        _ => None,
    }
}
