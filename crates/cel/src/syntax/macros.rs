//! Tells macros from calls, by their name and number of arguments.

use kanon_value::Str;

use super::Parsed;
use crate::Issue;
use crate::ast::{Comprehension, Expr, ExprKind, Macro};

fn misuse(expr: &Expr, message: impl Into<String>) -> Box<Issue> {
    Box::new(Issue { message: message.into(), span: expr.span.clone(), anchor: expr.anchor })
}

/// A macro, and whether it has a second variable.
fn comprehension(name: &str, arguments: usize) -> Option<(Macro, bool)> {
    Some(match (name, arguments) {
        ("all", 2 | 3) => (Macro::All, arguments == 3),
        ("exists", 2 | 3) => (Macro::Exists, arguments == 3),
        ("exists_one" | "existsOne", 2 | 3) => (Macro::ExistsOne, arguments == 3),
        ("filter", 2) => (Macro::Filter, false),
        ("map", 2 | 3) => (Macro::Map, false),
        ("transformList", 3 | 4) => (Macro::Map, true),
        ("transformMap", 3 | 4) => (Macro::TransformMap, true),
        ("transformMapEntry", 3 | 4) => (Macro::TransformMapEntry, true),
        ("sortBy", 2) => (Macro::SortBy, false),
        ("optMap", 2) => (Macro::OptMap, false),
        ("optFlatMap", 2) => (Macro::OptFlatMap, false),
        _ => return None,
    })
}

fn simple_name(expr: Expr, complaint: &str) -> Parsed<Str> {
    match expr.kind {
        ExprKind::Ident(name) => Ok(name),
        _ => Err(misuse(&expr, complaint)),
    }
}

fn has(argument: Expr) -> Parsed<ExprKind> {
    match argument.kind {
        ExprKind::Select { operand, field, optional: false } => {
            Ok(ExprKind::Has { operand, field })
        }
        _ => Err(misuse(&argument, "invalid argument to has() macro")),
    }
}

fn bind([name, value, body]: [Expr; 3]) -> Parsed<ExprKind> {
    let name = simple_name(name, "cel.bind() variable names must be simple identifiers")?;
    Ok(ExprKind::Bind { name, value: Box::new(value), body: Box::new(body) })
}

fn expand(kind: Macro, has_second: bool, range: Expr, arguments: Vec<Expr>) -> Parsed<ExprKind> {
    let complaint = match kind {
        Macro::Filter | Macro::Map | Macro::SortBy if !has_second => {
            "argument is not an identifier"
        }
        Macro::OptMap => "optMap() variable name must be a simple identifier",
        Macro::OptFlatMap => "optFlatMap() variable name must be a simple identifier",
        _ => "argument must be a simple name",
    };
    let mut arguments = arguments.into_iter();
    let (Some(first), Some(body)) = (arguments.next(), arguments.next_back()) else {
        return Err(misuse(&range, complaint));
    };
    let variable = simple_name(first, complaint)?;
    let second = match has_second.then(|| arguments.next()).flatten() {
        Some(second) if matches!(&second.kind, ExprKind::Ident(name) if *name == variable) => {
            return Err(misuse(&second, format!("duplicate variable name: {variable}")));
        }
        second => second.map(|second| simple_name(second, complaint)).transpose()?,
    };
    let filter = arguments.next();
    let comprehension = Comprehension { kind, range, variable, second, filter, body };
    Ok(ExprKind::Comprehension(Box::new(comprehension)))
}

pub(super) fn call(
    target: Option<Box<Expr>>,
    function: Str,
    mut arguments: Vec<Expr>,
) -> Parsed<ExprKind> {
    let Some(target) = target else {
        let is_has = function == "has" && arguments.len() == 1;
        return match arguments.pop_if(|_| is_has) {
            Some(argument) => has(argument),
            None => Ok(ExprKind::Call { target, function, arguments }),
        };
    };
    if function == "bind" && matches!(&target.kind, ExprKind::Ident(name) if name == "cel") {
        match arguments.try_into() {
            Ok(parts) => return bind(parts),
            Err(unchanged) => arguments = unchanged,
        }
    }
    match comprehension(&function, arguments.len()) {
        Some((kind, has_second)) => expand(kind, has_second, *target, arguments),
        None => Ok(ExprKind::Call { target: Some(target), function, arguments }),
    }
}
