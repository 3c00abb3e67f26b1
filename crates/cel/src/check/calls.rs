//! Operators and calls: which overloads apply, and what they give.

use kanon_value::{duration, re2};

use super::unify::instantiate;
use super::{Checker, Typed, invalid, issue_at, typed};
use crate::ast::{Expr, ExprKind, Literal, Operator};
use crate::eval::node::{Constant, Fallback, Item, LibraryCall, Node, Op};
use crate::library::{self, Overload, Signature};
use crate::val::{Instant, Val};
use crate::{Effect, Libraries, Type};

/// A call, once it is known whether its target is a value or a namespace.
struct Site<'x> {
    expr: &'x Expr,
    name: &'x str,
    is_member: bool,
    /// As written, without the target.
    arguments: &'x [Expr],
    /// With the target first.
    checked: Vec<Typed>,
}

impl Checker<'_> {
    /// The result of `signature`, if it takes these arguments.
    fn try_signature(&mut self, signature: &Signature, arguments: &[&Type]) -> Option<Type> {
        if signature.parameters.len() != arguments.len() {
            return None;
        }
        let arguments = arguments.iter().copied();
        if signature.variables == 0 {
            let applies = self.types.assign_all(arguments.zip(&signature.parameters));
            return applies.then(|| signature.result.clone());
        }
        let first = self.types.fresh_block(signature.variables);
        let parameters: Vec<_> =
            signature.parameters.iter().map(|ty| instantiate(ty, first)).collect();
        let applies = self.types.assign_all(arguments.zip(&parameters));
        applies.then(|| self.types.resolve(&instantiate(&signature.result, first)))
    }

    fn no_overload(&mut self, expr: &Expr, name: &str, is_member: bool, arguments: &[&Type]) {
        let mut types = arguments.iter().map(|ty| self.types.settle(ty).to_string());
        let target =
            is_member.then(|| types.next()).flatten().map(|ty| ty + ".").unwrap_or_default();
        let rest = types.collect::<Vec<_>>().join(", ");
        self.report(
            expr,
            format!("found no matching overload for '{name}' applied to '{target}({rest})'"),
        );
    }

    /// The type of an operation that the evaluator has built in.
    pub(super) fn operator(&mut self, expr: &Expr, name: &str, arguments: &[&Type]) -> Type {
        let signatures = library::operator(name);
        let results = signatures.iter().filter_map(|it| self.try_signature(it, arguments));
        results.reduce(common_result).unwrap_or_else(|| {
            self.no_overload(expr, name, signatures.iter().any(|it| it.is_member), arguments);
            Type::Error
        })
    }

    pub(super) fn unary(
        &mut self,
        expr: &Expr,
        name: &str,
        operand: &Expr,
        op: fn(Box<Node>) -> Op,
    ) -> Box<Typed> {
        let operand = self.check(operand);
        let ty = self.operator(expr, name, &[&operand.ty]);
        typed(expr, op(Box::new(operand.node)), ty)
    }

    pub(super) fn binary(
        &mut self,
        expr: &Expr,
        operator: Operator,
        left: &Expr,
        right: &Expr,
    ) -> Box<Typed> {
        let is_in_nothing = operator == Operator::In && right.kind == ExprKind::List(Vec::new());
        let (left, right) = (self.check(left), self.check(right));
        let ty = self.operator(expr, operator.function(), &[&left.ty, &right.ty]);
        if is_in_nothing {
            // cel-go does not evaluate the left side, so an error there does not count.
            return typed(expr, Op::Constant(Constant::Json(false.into())), ty);
        }
        typed(expr, Op::Binary(operator, Box::new([left.node, right.node])), ty)
    }

    pub(super) fn conditional(&mut self, expr: &Expr, [a, b, c]: [&Expr; 3]) -> Box<Typed> {
        let (a, b, c) = (self.check(a), self.check(b), self.check(c));
        let ty = self.operator(expr, "_?_:_", &[&a.ty, &b.ty, &c.ty]);
        typed(expr, Op::Conditional(Box::new([a.node, b.node, c.node])), ty)
    }

    pub(super) fn require_bool(&mut self, expr: &Expr, ty: &Type) -> bool {
        let is_bool = self.types.assign(ty, &Type::Bool);
        if !is_bool {
            self.mismatch(expr, &Type::Bool, ty);
        }
        is_bool
    }

    pub(super) fn logic(&mut self, expr: &Expr, decisive: bool, written: &[Expr]) -> Box<Typed> {
        let mut operands = Vec::with_capacity(written.len());
        let mut ty = Type::Bool;
        for operand in written {
            let checked = self.check(operand);
            if !self.require_bool(operand, &checked.ty) {
                ty = Type::Error;
            }
            operands.push(checked.node);
        }
        typed(expr, Op::Logic { decisive, operands }, ty)
    }

    fn is_function(&self, name: &str) -> bool {
        library::overloads(name, self.env.libraries).next().is_some()
            || self.env.functions.iter().any(|function| function.name == name)
    }

    /// `a.b.f`, if that names a function.
    fn qualified(&self, target: Option<&Expr>, function: &str) -> Option<String> {
        let name = target?.dotted_name()? + "." + function;
        self.is_function(name.trim_start_matches('.')).then_some(name)
    }

    pub(super) fn call(
        &mut self,
        expr: &Expr,
        target: Option<&Expr>,
        function: &str,
        arguments: &[Expr],
    ) -> Box<Typed> {
        let qualified = self.qualified(target, function);
        let target = target.filter(|_| qualified.is_none());
        let name = qualified.as_deref().unwrap_or(function).trim_start_matches('.');
        let was_in_format = self.in_format;
        self.in_format |= name == "format";
        let mut checked = Vec::with_capacity(arguments.len() + 1);
        for argument in target.into_iter().chain(arguments) {
            checked.push(*self.check(argument));
        }
        self.in_format = was_in_format;
        self.resolve(Site { expr, name, is_member: target.is_some(), arguments, checked })
    }

    fn resolve(&mut self, mut site: Site<'_>) -> Box<Typed> {
        let is_lenient = self.env.libraries.contains(Libraries::LENIENT_OR_VALUE);
        match (site.name, site.is_member, site.checked.len()) {
            ("or", true, _) => return self.fallback(site, Fallback::Or),
            ("orValue", true, 2) if is_lenient => {
                return self.fallback(site, Fallback::LenientOrValue);
            }
            ("orValue", true, _) => return self.fallback(site, Fallback::OrValue),
            ("math.least" | "math.greatest", _, 3..) => self.pack_numbers(&mut site),
            _ => {}
        }
        if !self.is_function(site.name) {
            return self.undeclared(site.expr, site.name);
        }
        let types: Vec<&Type> = site.checked.iter().map(|argument| &argument.ty).collect();
        let mut overloads = Vec::new();
        let mut result = None;
        for overload in library::overloads(site.name, self.env.libraries) {
            if overload.signature.is_member == site.is_member
                && let Some(ty) = self.try_signature(&overload.signature, &types)
            {
                overloads.push(overload);
                result = result.into_iter().chain([ty]).reduce(common_result);
            }
        }
        if let Some(result) = result {
            return self.library_call(site, overloads, result);
        }
        let declared = self.env.functions.iter().find(|function| {
            (function.name, false, function.parameters.len())
                == (site.name, site.is_member, types.len())
                && self.types.assign_all(types.iter().copied().zip(&function.parameters))
        });
        let Some(function) = declared else {
            self.no_overload(site.expr, site.name, site.is_member, &types);
            return invalid(site.expr);
        };
        self.usage.effects.insert(Effect::Function);
        let arguments = site.checked.into_iter().map(|argument| argument.node).collect();
        typed(
            site.expr,
            Op::HostCall(Box::new((function.name, arguments))),
            function.result.clone(),
        )
    }

    fn fallback(&mut self, site: Site<'_>, kind: Fallback) -> Box<Typed> {
        let types: Vec<&Type> = site.checked.iter().map(|argument| &argument.ty).collect();
        let ty = match kind {
            Fallback::LenientOrValue => {
                self.types.assign_all(types.into_iter().map(|ty| (ty, &Type::Dyn)));
                Type::Dyn
            }
            _ => self.operator(site.expr, site.name, &types),
        };
        match <[Typed; 2]>::try_from(site.checked) {
            Ok([optional, other]) => {
                typed(site.expr, Op::Fallback(kind, Box::new([optional.node, other.node])), ty)
            }
            Err(_) => invalid(site.expr),
        }
    }

    /// `math.least(a, b, c)` is `math.least([a, b, c])`.
    fn pack_numbers(&mut self, site: &mut Site<'_>) {
        let types = site.checked.iter().map(|argument| argument.ty.clone());
        let element = types.reduce(common_result).unwrap_or(Type::Dyn);
        let items =
            site.checked.drain(..).map(|it| Item { node: it.node, optional: false }).collect();
        site.checked.push(*typed(site.expr, Op::List(items), Type::list(element)));
    }

    fn library_call(
        &mut self,
        site: Site<'_>,
        overloads: Vec<&'static Overload>,
        result: Type,
    ) -> Box<Typed> {
        self.usage.effects.extend(overloads.iter().filter_map(|overload| overload.function.effect));
        let first_argument = match site.checked.get(1).and_then(|it| it.node.constant()) {
            Some(Val::String(text)) => Some(text),
            _ => None,
        };
        if overloads.iter().any(|it| it.function.effect == Some(Effect::GlobalContext)) {
            self.usage.global_entries.insert(first_argument.map(Into::into));
        }
        let has_constant_pattern = first_argument.is_some();
        self.check_literal_arguments(&site);
        let mut arguments: Vec<Node> = site.checked.into_iter().map(|it| it.node).collect();
        if site.name == "dyn"
            && let Some(node) = arguments.pop()
        {
            return Box::new(Typed { node, ty: result });
        }
        typed(
            site.expr,
            Op::Call(Box::new(LibraryCall { overloads, arguments, has_constant_pattern })),
            result,
        )
    }

    fn check_literal_arguments(&mut self, site: &Site<'_>) {
        if !self.env.libraries.contains(Libraries::STRICT_LITERALS) {
            return;
        }
        let Some(last @ Expr { kind: ExprKind::Literal(Literal::String(text)), .. }) =
            site.arguments.last()
        else {
            return;
        };
        let is_valid = match site.name {
            "duration" => duration::parse(text).is_ok(),
            "timestamp" => Instant::parse(text).is_ok(),
            "matches" | "find" | "findAll" => re2::check(text).is_ok(),
            _ => true,
        };
        if !is_valid {
            self.literal_issues.push(issue_at(last, format!("invalid {} argument", site.name)));
        }
    }
}

/// What a call gives when either of two overloads may run.
fn common_result(first: Type, second: Type) -> Type {
    if first.is_dyn() || first == second { first } else { Type::Dyn }
}
