//! Comparisons, `in`, and the functions that match strings.

use kanon_cel::ast::{Expr, ExprKind, Operator};
use kanon_value::Str;

use super::{Reader, described, literal_type};
use crate::lint::reads::constant::Syntax;
use crate::lint::reads::{Flaw, FlawKind, Shape, comparison};

const EACH_ITEM: &str = "test each item with `all` or `exists`, or use `value in list`";

impl Reader<'_, '_> {
    pub(super) fn method(&mut self, node: &Expr, function: &str, field: &Expr, argument: &Expr) {
        let (field, argument) = (self.read(field), self.read(argument));
        let syntax = match function {
            "startsWith" | "endsWith" | "contains" => Syntax::Piece,
            "matches" | "find" | "findAll" => Syntax::Regex,
            _ => return,
        };
        let site = &mut self.site(node);
        if !comparison::check_list(&field, &argument, EACH_ITEM, site) {
            comparison::check_constants(&field, &argument, syntax, site);
        }
    }

    /// `item in list`.
    pub(super) fn find(&mut self, node: &Expr, item: &Expr, list: &Expr) {
        let (item, list) = (self.read(item), self.read(list));
        let (members, site) = (list.items(), &mut self.site(node));
        // A list of lists has no constants of its own to go by.
        let is_flat = !matches!(&node.kind, ExprKind::Binary { right, .. }
            if right.children().iter().any(|it| matches!(it.kind, ExprKind::List(_))));
        if list.is_list() && is_flat && !comparison::check_list(&item, &members, EACH_ITEM, site) {
            comparison::check_equality(&item, &members, site);
        }
    }

    pub(super) fn compare(&mut self, node: &Expr, operator: Operator, left: &Expr, right: &Expr) {
        let (first, second) = (self.read(left), self.read(right));
        self.check_type(node, &first, right);
        self.check_type(node, &second, left);
        let site = &mut self.site(node);
        let has_literal = literal_type(left).or(literal_type(right)).is_some();
        if !has_literal && comparison::check_list(&first, &second, EACH_ITEM, site) {
            return;
        }
        if !matches!(operator, Operator::Equal | Operator::NotEqual) {
            let help = "write `quantity(a).compareTo(quantity(b))`, and compare that with 0";
            comparison::check_order(&first, &second, help, site);
        } else if !first.is_list() && !second.is_list() {
            comparison::check_equality(&first, &second, site);
        } else if first.is_list() && second.is_list() {
            comparison::check_equality(&first.items(), &second.items(), site);
        }
    }

    fn check_type(&mut self, node: &Expr, shape: &Shape, constant: &Expr) {
        let Some(found) = shape.value_type().and_then(described) else { return };
        let Some(written) = literal_type(constant).filter(|written| *written != found) else {
            return;
        };
        self.flaws.add(Flaw {
            kind: FlawKind::TypeMismatch,
            path: self.path.clone(),
            message: format!("{} is {found}, but is compared with {written}", shape.label()),
            help: format!("compare it with {found}: values of different types are never equal"),
            excerpt: self.source.get(node.span.clone()).map(Str::from),
            is_sure: true,
        });
    }
}
