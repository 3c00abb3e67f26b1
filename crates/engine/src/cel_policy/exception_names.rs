//! The namespaces and names that an exception's conditions compare an object with. For any other
//! object a condition is false, which outweighs an error, so the exception need not be asked.

use kanon_cel::Activation;
use kanon_cel::ast::{Expr, ExprKind, Literal, Operator};
use kanon_value::Str;

use super::expression::Conditions;
use super::frame::{Frame, OBJECT, REQUEST};
use crate::{ObjectName, exception_index};

const NAMESPACE: &[&[&str]] = &[&["request", "namespace"], &["object", "metadata", "namespace"]];
const NAME: &[&[&str]] = &[&["object", "metadata", "name"]];

/// What `conditions` may select. An empty namespace or name stands for any.
pub(super) fn objects(conditions: &Conditions) -> Vec<ObjectName> {
    let compiled = conditions.0.iter().filter(|it| it.program.is_ok());
    let trees = Vec::from_iter(compiled.filter_map(|it| kanon_cel::parse(&it.source).ok()));
    let of = |fields| trees.iter().find_map(|tree| required_texts(tree, fields));
    exception_index::objects(of(NAMESPACE).as_deref(), of(NAME).as_deref())
}

/// The namespace and name that conditions read in `frame`, where each is plainly one text.
pub(super) fn compared<'a>(frame: &'a Frame<'_>) -> (Option<&'a str>, Option<&'a str>) {
    let text = |slot, keys: &[&str]| frame.value(slot)?.at(keys).as_str();
    let namespace = text(OBJECT, &["metadata", "namespace"]);
    (
        namespace.filter(|_| namespace == text(REQUEST, &["namespace"])),
        text(OBJECT, &["metadata", "name"]),
    )
}

/// `condition` is false if `fields` hold a text that is none of these.
fn required_texts(condition: &Expr, fields: &[&[&str]]) -> Option<Vec<Str>> {
    let is_field = |it: &Expr| path_read(it).is_some_and(|path| fields.contains(&path.as_slice()));
    match &condition.kind {
        ExprKind::And(operands) => operands.iter().find_map(|it| required_texts(it, fields)),
        ExprKind::Or(operands) => {
            let each = operands.iter().map(|it| required_texts(it, fields));
            Some(each.collect::<Option<Vec<_>>>()?.concat())
        }
        ExprKind::Binary { operator: Operator::Equal, left, right } => {
            let other = if is_field(left) { right } else { is_field(right).then_some(left)? };
            Some(vec![text_of(other)?])
        }
        ExprKind::Binary { operator: Operator::In, left, right } if is_field(left) => {
            let ExprKind::List(items) = &right.kind else { return None };
            let texts: Option<Vec<_>> = items.iter().map(|it| text_of(&it.value)).collect();
            texts.filter(|it| !it.is_empty())
        }
        _ => None,
    }
}

fn text_of(expr: &Expr) -> Option<Str> {
    if let ExprKind::Literal(Literal::String(text)) = &expr.kind {
        Some(text.clone())
    } else {
        None
    }
}

/// The variable and fields of `a.b.c`, or of `a.?b.c.orValue("text")`.
fn path_read(expr: &Expr) -> Option<Vec<&str>> {
    let (mut expr, has_default) = match &expr.kind {
        ExprKind::Call { target: Some(target), function, arguments }
            if function == "orValue" && arguments.iter().all(|it| text_of(it).is_some()) =>
        {
            (&**target, true)
        }
        _ => (expr, false),
    };
    let (mut path, mut is_optional) = (Vec::new(), false);
    while let ExprKind::Select { operand, field, optional } = &expr.kind {
        path.push(field.as_str());
        (expr, is_optional) = (operand, is_optional || *optional);
    }
    let ExprKind::Ident(variable) = &expr.kind else { return None };
    path.push(variable);
    path.reverse();
    (is_optional == has_default).then_some(path)
}
