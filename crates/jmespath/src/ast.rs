use kanon_value::{Str, Value};

use crate::{Effect, Error, Function};

/// The syntax tree. Where a node has a source and a body, the body is applied to each member.
#[derive(Debug)]
pub enum Node {
    /// `@`.
    Current,
    /// The current value, where the syntax implies it.
    Identity,
    Literal(Value),
    Field(Str),
    Index(i64),
    Slice(Slice),
    /// `left.right`, or `left[0]` when the right is an index or a slice.
    Child(Box<Node>, Box<Node>),
    Pipe(Box<Node>, Box<Node>),
    Or(Box<Node>, Box<Node>),
    And(Box<Node>, Box<Node>),
    Not(Box<Node>),
    Compare(Comparison, Box<Node>, Box<Node>),
    /// `source[]`, without the projection that follows.
    Flatten(Box<Node>),
    /// `source[*].body`.
    Projection {
        source: Box<Node>,
        body: Box<Node>,
    },
    /// `source.*.body`.
    ValueProjection {
        source: Box<Node>,
        body: Box<Node>,
    },
    /// `source[?condition].body`.
    Filter {
        source: Box<Node>,
        body: Box<Node>,
        condition: Box<Node>,
    },
    List(Vec<Node>),
    Map(Vec<(Str, Node)>),
    Call(Box<Call>),
    /// `&node`.
    Reference(Box<Node>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slice {
    pub start: Option<i64>,
    pub stop: Option<i64>,
    pub step: Option<i64>,
}

#[derive(Debug)]
pub struct Call {
    pub name: Str,
    pub arguments: Vec<Node>,
    pub(crate) offset: usize,
    function: Option<&'static Function>,
}

impl Call {
    pub(crate) fn new(name: Str, arguments: Vec<Node>, offset: usize) -> Self {
        let function = crate::functions().find(|function| function.name == name);
        Self { name, arguments, offset, function }
    }

    pub(crate) fn effect(&self) -> Option<Effect> {
        self.function?.effect
    }

    /// The function, if it exists and takes this many arguments.
    pub(crate) fn function(&self) -> Result<&'static Function, Error> {
        let unknown = || Error::Invalid(format!("unknown function: {}", self.name));
        let function = self.function.ok_or_else(unknown)?;
        function.check_arity(self.arguments.len()).map(|()| function)
    }
}

impl Node {
    /// Calls `visit` on this node and on every node under it.
    pub fn walk<'n>(&'n self, visit: &mut dyn FnMut(&'n Node)) {
        visit(self);
        self.for_each_child(&mut |child| child.walk(visit));
    }

    pub(crate) fn for_each_child<'n>(&'n self, visit: &mut dyn FnMut(&'n Node)) {
        match self {
            Self::Current
            | Self::Identity
            | Self::Literal(_)
            | Self::Field(_)
            | Self::Index(_)
            | Self::Slice(_) => {}
            Self::Not(only) | Self::Flatten(only) | Self::Reference(only) => visit(only),
            Self::Child(left, right)
            | Self::Pipe(left, right)
            | Self::Or(left, right)
            | Self::And(left, right)
            | Self::Compare(_, left, right)
            | Self::Projection { source: left, body: right }
            | Self::ValueProjection { source: left, body: right } => {
                visit(left);
                visit(right);
            }
            Self::Filter { source, body, condition } => {
                [source, body, condition].into_iter().for_each(|child| visit(child));
            }
            Self::List(items) => items.iter().for_each(visit),
            Self::Map(entries) => entries.iter().for_each(|(_, value)| visit(value)),
            Self::Call(call) => call.arguments.iter().for_each(visit),
        }
    }

    pub(crate) fn height(&self) -> usize {
        let mut highest = 0;
        self.for_each_child(&mut |child| highest = child.height().max(highest));
        highest + 1
    }
}
