//! JMESPath in Kyverno's dialect, which tells a missing key from a null one and adds functions.

mod ast;

mod error;
mod evaluator;
mod functions;
mod lexer;
mod outline;
mod parser;
mod paths;

use std::borrow::Cow;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

pub use ast::{Call, Comparison, Node, Slice};

pub use error::{Error, ParseError};
use evaluator::{Current, Evaluator};
pub use functions::{Effect, Function, Type, functions};
use kanon_value::{Budget, Str, Value};

/// What the functions that are not pure need from outside.
pub trait Host {
    fn now(&self) -> jiff::Timestamp;

    /// Asked for once by each call of `random`.
    fn random_seed(&self) -> u64;

    fn default_registry(&self) -> &str;

    /// Whether `image_normalize` writes the default registry into an image that names none.
    fn adds_default_registry(&self) -> bool {
        true
    }

    /// The addresses of a host name, for `is_external_url`.
    fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        Err(format!("lookup {name}: host names are not resolved here"))
    }
}

/// A map to search whose entries are produced on demand.
pub trait Root {
    fn field(&self, name: &str) -> Result<Option<Value>, Error>;

    /// Every entry, for an expression such as `keys(@)`.
    fn whole(&self) -> Result<Value, Error>;
}

/// A parsed expression. Clones are cheap.
#[derive(Clone)]
pub struct Expression {
    text: Str,
    tree: Arc<Node>,
}

impl Expression {
    /// Checks syntax only: as in Kyverno, a wrong call fails when it is reached.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        Ok(Self { text: text.into(), tree: Arc::new(parser::parse(text)?) })
    }

    /// Finds the first call of an unknown function, or with a wrong number of arguments.
    pub fn check(&self) -> Result<(), ParseError> {
        let mut result = Ok(());
        self.tree.walk(&mut |node| {
            if let (Node::Call(call), Ok(())) = (node, &result) {
                result = call.function().map(drop).map_err(|error| ParseError {
                    message: error.to_string(),
                    offset: call.offset,
                });
            }
        });
        result
    }

    /// Searches with a budget of its own.
    pub fn search(&self, data: &Value, host: &dyn Host) -> Result<Value, Error> {
        self.search_within(data, host, &Budget::default())
    }

    /// The result stays held in `budget`, as far as the search built it.
    pub fn search_within(
        &self,
        data: &Value,
        host: &dyn Host,
        budget: &Budget<'_>,
    ) -> Result<Value, Error> {
        self.evaluate(Current::Value(data), host, budget)
    }

    pub fn search_in(
        &self,
        root: &dyn Root,
        host: &dyn Host,
        budget: &Budget<'_>,
    ) -> Result<Value, Error> {
        self.evaluate(Current::Root(root), host, budget)
    }

    fn evaluate(
        &self,
        current: Current<'_>,
        host: &dyn Host,
        budget: &Budget<'_>,
    ) -> Result<Value, Error> {
        let scope = budget.scope();
        let found = Evaluator::new(host, budget).evaluate(&self.tree, current).map(Cow::into_owned);
        budget.check()?;
        found.and_then(|found| Ok(scope.keep(&found).map(|()| found)?))
    }

    /// About the most bytes that `text` takes once it is parsed.
    pub fn weight(text: &str) -> usize {
        let tokens = text.bytes().filter(u8::is_ascii_punctuation).count();
        128 + 3 * text.len() + 2 * size_of::<Node>() * tokens
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn ast(&self) -> &Node {
        &self.tree
    }

    /// Whether it calls a function that has `effect`.
    pub fn uses(&self, effect: Effect) -> bool {
        let mut found = false;
        self.tree.walk(&mut |node| {
            found |= matches!(node, Node::Call(call) if call.effect() == Some(effect));
        });
        found
    }

    /// The key paths under which lies everything that this reads from its input, sorted. An empty
    /// path stands for the whole input.
    pub fn field_paths(&self) -> Vec<Vec<Str>> {
        paths::read_by(&self.tree)
    }

    /// The first keys of [`field_paths`](Self::field_paths).
    pub fn root_fields(&self) -> Vec<Str> {
        let mut fields: Vec<_> =
            self.field_paths().into_iter().filter_map(|path| path.into_iter().next()).collect();
        fields.dedup();
        fields
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl fmt::Debug for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Expression").field(&self.text).finish()
    }
}
