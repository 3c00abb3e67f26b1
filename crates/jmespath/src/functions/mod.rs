//! The function table. Each family's file lists its own rows.

mod arithmetic;
mod collections;
mod encodings;
mod layout;
mod network;
mod ordering;
mod strings;
mod time;
mod versions;

use std::borrow::Cow;
use std::fmt;

use kanon_value::{Budget, Map, Str, Value, go, message};

use crate::evaluator::{Current, Evaluator};
use crate::{Call, Error, Node};

type Outcome = Result<Value, Error>;

const CALL_STEPS: usize = 8;

/// Every function, JMESPath's own and Kyverno's, family by family.
pub fn functions() -> impl Iterator<Item = &'static Function> {
    let families = [
        strings::FUNCTIONS,
        collections::FUNCTIONS,
        ordering::FUNCTIONS,
        arithmetic::FUNCTIONS,
        encodings::FUNCTIONS,
        time::FUNCTIONS,
        versions::FUNCTIONS,
        network::FUNCTIONS,
    ];
    families.into_iter().flatten()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Any,
    Bool,
    Number,
    String,
    Array,
    Numbers,
    Strings,
    Object,
    Reference,
}

const ANY: &[Type] = &[Type::Any];
const NUMBER: &[Type] = &[Type::Number];
const STRING: &[Type] = &[Type::String];
const ARRAY: &[Type] = &[Type::Array];
const OBJECT: &[Type] = &[Type::Object];
const REFERENCE: &[Type] = &[Type::Reference];
const STRING_OR_NUMBER: &[Type] = &[Type::String, Type::Number];

impl Type {
    fn name(self) -> &'static str {
        match self {
            Self::Any => "any",
            Self::Bool => "bool",
            Self::Number => "number",
            Self::String => "string",
            Self::Array => "array",
            Self::Numbers => "array[number]",
            Self::Strings => "array[string]",
            Self::Object => "object",
            Self::Reference => "expref",
        }
    }

    fn admits(self, value: &Value) -> bool {
        match (self, value) {
            (Self::Any, _)
            | (Self::Bool, Value::Bool(_))
            | (Self::Number, Value::Int(_) | Value::Float(_))
            | (Self::String, Value::String(_))
            | (Self::Array, Value::List(_))
            | (Self::Object, Value::Map(_)) => true,
            (Self::Numbers, Value::List(items)) => items.iter().all(|it| Self::Number.admits(it)),
            (Self::Strings, Value::List(items)) => items.iter().all(|it| Self::String.admits(it)),
            _ => false,
        }
    }
}

/// What a function needs from the [`crate::Host`], besides its settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Clock,
    Random,
    NameResolution,
}

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    /// The types that each argument may have.
    pub parameters: &'static [&'static [Type]],
    pub returns: Type,
    pub note: &'static str,
    /// Whether the JMESPath specification defines it, rather than Kyverno.
    pub is_standard: bool,
    pub effect: Option<Effect>,
    /// Whether the last parameter repeats.
    is_variadic: bool,
    run: fn(&Arguments<'_>) -> Outcome,
}

impl Function {
    const fn new(
        name: &'static str,
        parameters: &'static [&'static [Type]],
        returns: Type,
        note: &'static str,
        run: fn(&Arguments<'_>) -> Outcome,
    ) -> Self {
        Self {
            name,
            parameters,
            returns,
            note,
            is_standard: false,
            effect: None,
            is_variadic: false,
            run,
        }
    }

    const fn with_effect(self, effect: Effect) -> Self {
        Self { effect: Some(effect), ..self }
    }

    const fn standard(self) -> Self {
        Self { is_standard: true, ..self }
    }

    const fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    pub(crate) fn check_arity(&self, count: usize) -> Result<(), Error> {
        match self.parameters.len() {
            // Kyverno ignores the arguments of a function that takes none.
            0 => Ok(()),
            least if self.is_variadic && count < least => Err(Error::invalid("Invalid arity.")),
            exact if !self.is_variadic && count != exact => {
                Err(Error::invalid("incorrect number of args"))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn apply(&self, arguments: &Arguments<'_>) -> Outcome {
        let given = arguments.call.arguments.iter().zip(arguments.values);
        for ((node, value), types) in given.zip(self.parameters.iter().cycle()) {
            let (fits, shown) = match node {
                Node::Reference(_) => (*types == REFERENCE, &Value::from("&expression")),
                _ => (types.iter().any(|kind| kind.admits(value)), &**value),
            };
            if !fits {
                arguments.budget().ensure_room_for_text(shown)?;
                let names: Vec<_> = types.iter().map(|kind| go::quote(kind.name())).collect();
                return Err(Error::Invalid(format!(
                    "Invalid type for: {}, expected: []jmespath.JpType{{{}}}",
                    message::abridged(go::display(shown)),
                    names.join(", ")
                )));
            }
        }
        arguments.budget().spend(CALL_STEPS)?;
        (self.run)(arguments)
    }
}

/// The signature, such as `split(string, string) array[string]`.
impl fmt::Display for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let choice =
            |types: &&[Type]| types.iter().map(|it| it.name()).collect::<Vec<_>>().join("|");
        let parameters = self.parameters.iter().map(choice).collect::<Vec<_>>().join(", ");
        let more = if self.is_variadic { ", ..." } else { "" };
        write!(formatter, "{}({parameters}{more}) {}", self.name, self.returns.name())
    }
}

/// The arguments of one call. Their number and types are checked before a function sees them, so
/// the accessors' defaults are never used.
pub(crate) struct Arguments<'a> {
    pub call: &'a Call,
    pub values: &'a [Cow<'a, Value>],
    pub evaluator: &'a Evaluator<'a>,
}

impl Arguments<'_> {
    fn budget(&self) -> &Budget<'_> {
        self.evaluator.budget
    }

    /// An argument that the function may read all of, paid for.
    fn whole(&self, index: usize) -> Result<&Value, Error> {
        self.budget().spend_on_whole(self.value(index))?;
        Ok(self.value(index))
    }

    fn value(&self, index: usize) -> &Value {
        self.values.get(index).map_or(const { &Value::Null }, |value| value)
    }

    fn text(&self, index: usize) -> &str {
        self.value(index).as_str().unwrap_or_default()
    }

    /// A string, or a number written out.
    fn spelled(&self, index: usize) -> Str {
        spell(self.value(index)).unwrap_or_default()
    }

    fn number(&self, index: usize) -> f64 {
        self.value(index).as_f64().unwrap_or_default()
    }

    fn list(&self, index: usize) -> &[Value] {
        self.value(index).as_list().unwrap_or_default()
    }

    fn entries(&self, index: usize) -> &[(Str, Value)] {
        self.value(index).as_map().map(Map::entries).unwrap_or_default()
    }

    /// The `&expression` at `index`, applied to each of `items`.
    fn applied(&self, index: usize, items: &[Value]) -> Result<Vec<Value>, Error> {
        let Some(Node::Reference(node)) = self.call.arguments.get(index) else {
            return Ok(Vec::new());
        };
        self.budget().ensure_room(size_of_val(items))?;
        let mut results = Vec::with_capacity(items.len());
        for item in items {
            results.push(self.evaluator.or_null(node, Current::Value(item))?.into_owned());
        }
        Ok(results)
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        Error::Invalid(format!("JMESPath function '{}': {cause}", self.call.name))
    }

    fn wrong_type(&self, position: usize, wanted: &str) -> Error {
        self.error(format!("argument #{position} is not of type {wanted}"))
    }
}

/// A scalar as text. A number has all its digits, and no exponent.
fn spell(value: &Value) -> Option<Str> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(flag.to_string().into()),
        Value::Int(number) => Some(number.to_string().into()),
        other => other.as_f64().map(|number| number.to_string().into()),
    }
}

/// A computed number, as an integer if it is one.
fn number(number: f64) -> Outcome {
    if !number.is_finite() {
        return Err(Error::invalid("the result is not a finite number"));
    }
    let float = Value::Float(number);
    Ok(float.as_i64().map_or(float, Value::Int))
}
