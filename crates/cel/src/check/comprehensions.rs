//! Macros. Their types and errors are those of the expressions that cel-go expands them into.

use kanon_value::Str;

use super::{Checker, Local, Typed, typed};
use crate::Type;
use crate::ast::{Comprehension, Expr, Macro};
use crate::eval::node::{Loop, Op};

impl Checker<'_> {
    pub(super) fn bind(
        &mut self,
        expr: &Expr,
        name: &Str,
        value: &Expr,
        body: &Expr,
    ) -> Box<Typed> {
        let deepest = std::mem::replace(&mut self.deepest, self.depth);
        let value = self.check(value);
        let depth = self.deepest - self.depth;
        self.deepest = self.deepest.max(deepest);
        self.locals.push(Local { name: name.clone(), ty: value.ty, depth });
        let body = self.check(body);
        self.locals.pop();
        typed(expr, Op::Bind(Box::new([value.node, body.node])), body.ty)
    }

    pub(super) fn comprehension(&mut self, expr: &Expr, written: &Comprehension) -> Box<Typed> {
        let range = self.check(&written.range);
        let outer = self.locals.len();
        let first = self.declare_variables(expr, written, &range.ty);
        // A loop's frames are about twice an operator's.
        self.depth += 1;
        let filter = written.filter.as_ref().map(|filter| self.check(filter));
        let body = self.check(&written.body);
        self.depth -= 1;
        self.locals.truncate(outer);
        self.finish_comprehension(expr, written, first, (range, filter, body))
    }

    /// Gives the type of the first variable.
    fn declare_variables(&mut self, expr: &Expr, written: &Comprehension, range: &Type) -> Type {
        let (first, second) = match range {
            _ if matches!(written.kind, Macro::OptMap | Macro::OptFlatMap) => {
                (self.operator(expr, "hasValue", &[range]), Type::Dyn)
            }
            Type::List(element) if written.second.is_some() => (Type::Int, Type::clone(element)),
            Type::List(element) => (Type::clone(element), Type::Dyn),
            Type::Map(entry) => (entry.0.clone(), entry.1.clone()),
            Type::Dyn | Type::Any | Type::Error | Type::Variable(_) => {
                self.types.assign(&Type::Dyn, range);
                (Type::Dyn, Type::Dyn)
            }
            other => {
                let message = format!(
                    "expression of type '{}' cannot be range of a comprehension (must be list, map, \
                     or dynamic)",
                    self.types.settle(other)
                );
                self.report(&written.range, message);
                (Type::Error, Type::Error)
            }
        };
        self.locals.push(Local { name: written.variable.clone(), ty: first.clone(), depth: 0 });
        self.locals.extend(written.second.clone().map(|name| Local { name, ty: second, depth: 0 }));
        first
    }

    fn finish_comprehension(
        &mut self,
        expr: &Expr,
        written: &Comprehension,
        first: Type,
        (range, filter, body): (Box<Typed>, Option<Box<Typed>>, Box<Typed>),
    ) -> Box<Typed> {
        let ty = match written.kind {
            Macro::All | Macro::Exists => {
                self.require_bool(&written.body, &body.ty);
                Type::Bool
            }
            Macro::ExistsOne => {
                self.require_condition(expr, &body.ty, &Type::Int);
                Type::Bool
            }
            Macro::Filter => {
                let list = Type::list(first);
                self.require_condition(expr, &body.ty, &list);
                list
            }
            Macro::Map => Type::list(body.ty.clone()),
            Macro::TransformMap => Type::map(first, body.ty.clone()),
            Macro::TransformMapEntry => {
                let so_far = Type::map(self.types.fresh(), self.types.fresh());
                self.operator(expr, "cel.@mapInsert", &[&so_far, &body.ty])
            }
            Macro::SortBy => {
                let keys = Type::list(body.ty.clone());
                self.operator(expr, "@sortByAssociatedKeys", &[&range.ty, &keys])
            }
            Macro::OptMap => Type::optional(body.ty.clone()),
            Macro::OptFlatMap => {
                let none = Type::optional(self.types.fresh());
                self.operator(expr, "_?_:_", &[&Type::Bool, &body.ty, &none])
            }
        };
        if let Some(filter) = &filter {
            self.require_condition(expr, &filter.ty, &ty);
        }
        let comprehension = Loop {
            kind: written.kind,
            range: range.node,
            has_second: written.second.is_some(),
            filter: filter.map(|filter| filter.node),
            body: body.node,
        };
        typed(expr, Op::Loop(Box::new(comprehension)), ty)
    }

    fn require_condition(&mut self, expr: &Expr, condition: &Type, gathered: &Type) {
        if *condition != Type::Bool {
            self.operator(expr, "_?_:_", &[condition, gathered, gathered]);
        }
    }
}
