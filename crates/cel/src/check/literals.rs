//! Scalar, list, map and object literals.

use kanon_value::Value;

use super::unify::most_general;
use super::{Checker, Typed, invalid, issue_at, typed};
use crate::ast::{Element, Expr, Field, Literal};
use crate::eval::node::{Constant, Item, Node, Op};
use crate::library::payload::envoy;
use crate::{Issue, Libraries, Type};

/// An element of a literal: its type, and where to complain.
pub(super) struct Sibling(Type, Issue);

pub(super) fn scalar(expr: &Expr, literal: &Literal) -> Box<Typed> {
    let (constant, ty) = match literal {
        Literal::Null => (Constant::Json(Value::Null), Type::Null),
        Literal::Bool(flag) => (Constant::Json((*flag).into()), Type::Bool),
        Literal::Int(number) => (Constant::Json((*number).into()), Type::Int),
        Literal::Uint(number) => (Constant::Uint(*number), Type::Uint),
        Literal::Double(number) => (Constant::Json((*number).into()), Type::Double),
        Literal::String(text) => (Constant::Json(text.clone().into()), Type::String),
        Literal::Bytes(bytes) => (Constant::Bytes(bytes.as_slice().into()), Type::Bytes),
    };
    typed(expr, Op::Constant(constant), ty)
}

pub(super) fn field_name(name: &str) -> Node {
    Node { op: Op::Constant(Constant::Json(name.into())), span: 0..0 }
}

/// The elements, keys or values of one literal.
#[derive(Default)]
struct Column {
    joined: Option<Type>,
    siblings: Vec<Sibling>,
}

impl Checker<'_> {
    /// An element, with the type of what it adds to its literal.
    fn element(&mut self, element: &Element) -> Box<Typed> {
        let mut checked = self.check(&element.value);
        match &checked.ty {
            _ if !element.optional => {}
            Type::Optional(inner) => checked.ty = Type::clone(inner),
            Type::Dyn | Type::Any | Type::Error => {}
            other => self.mismatch(&element.value, &Type::optional(other.clone()), other),
        }
        checked
    }

    fn join(&mut self, column: &mut Column, expr: &Expr, ty: Type) {
        column.joined = Some(match column.joined.take() {
            None => ty.clone(),
            Some(earlier) if self.types.assign(&earlier, &ty) => {
                most_general(&earlier, &ty).clone()
            }
            Some(_) => Type::Dyn,
        });
        if self.env.libraries.contains(Libraries::STRICT_LITERALS) && !self.in_format {
            column.siblings.push(Sibling(ty, issue_at(expr, String::new())));
        }
    }

    fn close(&mut self, column: Column) -> Type {
        if column.siblings.len() > 1 {
            self.siblings.push(column.siblings);
        }
        column.joined.unwrap_or_else(|| self.types.fresh())
    }

    pub(super) fn check_siblings(&mut self) {
        for siblings in self.siblings.drain(..) {
            let mut settled = siblings.into_iter().map(|it| (self.types.settle(&it.0), it.1));
            if let Some((expected, _)) = settled.next()
                && let Some((found, place)) = settled.find(|(ty, _)| *ty != expected)
            {
                let message = format!("expected type '{expected}' but found '{found}'");
                self.literal_issues.push(Issue { message, ..place });
            }
        }
    }

    pub(super) fn list(&mut self, expr: &Expr, elements: &[Element]) -> Box<Typed> {
        let mut column = Column::default();
        let mut items = Vec::with_capacity(elements.len());
        for element in elements {
            let checked = self.element(element);
            self.join(&mut column, &element.value, checked.ty);
            items.push(Item { node: checked.node, optional: element.optional });
        }
        typed(expr, Op::List(items), Type::list(self.close(column)))
    }

    pub(super) fn map(&mut self, expr: &Expr, entries: &[(Expr, Element)]) -> Box<Typed> {
        let (mut keys, mut values) = (Column::default(), Column::default());
        let mut items = Vec::with_capacity(entries.len());
        for (key_expr, element) in entries {
            let (key, value) = (self.check(key_expr), self.element(element));
            self.join(&mut keys, key_expr, key.ty);
            self.join(&mut values, &element.value, value.ty);
            items.push((key.node, Item { node: value.node, optional: element.optional }));
        }
        typed(expr, Op::Map(items), Type::map(self.close(keys), self.close(values)))
    }

    pub(super) fn object(&mut self, expr: &Expr, name: &str, fields: &[Field]) -> Box<Typed> {
        let has = |library| self.env.libraries.contains(library);
        let ty = (Type::mutation(name).filter(|_| has(Libraries::MUTATION)))
            .or_else(|| envoy::response_part(name).filter(|_| has(Libraries::ENVOY_RESPONSE)));
        let Some(ty) = ty else { return self.undeclared(expr, name) };
        let Type::Object(object) = &ty else { return invalid(expr) };
        let mut items = Vec::with_capacity(fields.len());
        for field in fields {
            let value = self.element(&field.element);
            self.check_field(field, object.field(&field.name), &value.ty);
            let item = Item { node: value.node, optional: field.element.optional };
            items.push((field_name(&field.name), item));
        }
        typed(expr, Op::Object(Box::new((name.into(), items))), ty)
    }

    fn check_field(&mut self, field: &Field, declared: Option<Type>, found: &Type) {
        let name = &field.name;
        let message = match declared {
            None => format!("undefined field '{name}'"),
            Some(declared) if self.types.assign(&declared, found) => return,
            Some(declared) => {
                let found = self.types.settle(found);
                format!(
                    "expected type of field '{name}' is '{declared}' but provided type is '{found}'"
                )
            }
        };
        self.report_issue(Issue {
            anchor: field.anchor,
            ..issue_at(&field.element.value, message)
        });
    }
}
