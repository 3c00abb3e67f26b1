//! The notation of declarations: `<target>.name|alias(parameter, ...) result`. `A` and `B` stand
//! for any type. A declaration that ends in `for int|uint` is repeated with each in place of `T`.

use std::sync::Arc;

use super::{kyverno, payload};
use crate::Type;

pub(crate) struct Signature {
    pub is_member: bool,
    /// With the target first.
    pub parameters: Vec<Type>,
    pub result: Type,
    /// How many type variables it has.
    pub variables: usize,
}

/// The target, if any, the names, and what follows the opening parenthesis.
fn split(declaration: &'static str) -> Option<(Option<&'static str>, &'static str, &'static str)> {
    let (target, rest) = match declaration.strip_prefix('<') {
        Some(member) => member.split_once(">.").map(|(target, rest)| (Some(target), rest))?,
        None => (None, declaration),
    };
    rest.split_once('(').map(|(names, rest)| (target, names, rest))
}

pub(super) fn names(declaration: &'static str) -> impl Iterator<Item = &'static str> {
    split(declaration).into_iter().flat_map(|parts| parts.1.split('|'))
}

pub(super) fn parse(declaration: &'static str) -> Option<Vec<Signature>> {
    let (declaration, choices) = declaration.split_once(" for ").unwrap_or((declaration, ""));
    let (target, _, rest) = split(declaration)?;
    let signature = |choice| {
        let mut reader = Reader { rest, choice, variables: 0 };
        let mut parameters = Vec::new();
        if let Some(target) = target {
            parameters.push(reader.whole(target)?);
        }
        parameters.extend(reader.list()?);
        let result = reader.whole(reader.rest)?;
        Some(Signature {
            is_member: target.is_some(),
            parameters,
            result,
            variables: reader.variables,
        })
    };
    choices.split('|').map(signature).collect()
}

struct Reader {
    rest: &'static str,
    choice: &'static str,
    variables: usize,
}

impl Reader {
    fn eat(&mut self, symbol: char) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest).is_some()
    }

    /// The type that is all of `text`.
    fn whole(&mut self, text: &'static str) -> Option<Type> {
        let rest = std::mem::replace(&mut self.rest, text);
        let ty = self.one().filter(|_| self.rest.is_empty());
        self.rest = rest;
        ty
    }

    /// Types up to a closing parenthesis.
    fn list(&mut self) -> Option<Vec<Type>> {
        let mut types = Vec::new();
        while !self.eat(')') {
            types.push(self.one()?);
            self.eat(',');
        }
        Some(types)
    }

    fn variable(&mut self, index: usize) -> Type {
        self.variables = self.variables.max(index + 1);
        Type::Variable(index)
    }

    fn one(&mut self) -> Option<Type> {
        let text = self.rest.trim_start();
        let (name, rest) =
            text.split_at_checked(text.find(['(', ')', ',']).unwrap_or(text.len()))?;
        self.rest = rest;
        let parameters = if self.eat('(') { self.list()? } else { Vec::new() };
        Some(match (name, parameters.as_slice()) {
            ("T", []) => self.whole(self.choice)?,
            ("A", []) => self.variable(0),
            ("B", []) => self.variable(1),
            ("dyn", []) => Type::Dyn,
            ("any", []) => Type::Any,
            ("bool", []) => Type::Bool,
            ("int", []) => Type::Int,
            ("uint", []) => Type::Uint,
            ("double", []) => Type::Double,
            ("string", []) => Type::String,
            ("bytes", []) => Type::Bytes,
            ("timestamp", []) => Type::Timestamp,
            ("duration", []) => Type::Duration,
            ("list", [element]) => Type::list(element.clone()),
            ("map", [key, value]) => Type::map(key.clone(), value.clone()),
            ("optional", [value]) => Type::optional(value.clone()),
            ("type", [inner]) => Type::Type(Arc::new(inner.clone())),
            (kyverno::scalars::SERVICE_ACCOUNT, []) => kyverno::scalars::service_account_type(),
            (_, []) if name.contains('.') => {
                payload::object_type(name).unwrap_or(Type::Opaque(name))
            }
            _ => return None,
        })
    }
}
