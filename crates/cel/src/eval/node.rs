//! The tree that is evaluated: names are resolved, and constants computed.

use std::ops::Range;
use std::sync::Arc;

use kanon_value::{Str, Value};

use crate::Type;
use crate::ast::{Macro, Operator};
use crate::library::Overload;
use crate::program::Variable;
use crate::val::json::Converter;
use crate::val::{Instant, List, Map, Opaque, Val};

pub(crate) struct Node {
    pub op: Op,
    pub span: Range<usize>,
}

pub(crate) enum Op {
    Constant(Constant),
    Input {
        slot: usize,
        name: &'static str,
    },
    /// A macro's variable, by how many others were bound after it.
    Local(usize),
    Variable(Arc<Variable>),
    Path(Box<Path>),
    Not(Box<Node>),
    Negate(Box<Node>),
    Binary(Operator, Box<[Node; 2]>),
    /// `||` when `decisive` is true, and `&&` when it is false.
    Logic {
        decisive: bool,
        operands: Vec<Node>,
    },
    Conditional(Box<[Node; 3]>),
    Fallback(Fallback, Box<[Node; 2]>),
    List(Vec<Item>),
    Map(Vec<(Node, Item)>),
    Object(Box<(Str, Vec<(Node, Item)>)>),
    Loop(Box<Loop>),
    /// The value, which is evaluated when first read, and the body.
    Bind(Box<[Node; 2]>),
    Call(Box<LibraryCall>),
    HostCall(Box<(&'static str, Vec<Node>)>),
}

/// What stands in for an empty optional.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fallback {
    Or,
    OrValue,
    LenientOrValue,
}

pub(crate) struct Item {
    pub node: Node,
    pub optional: bool,
}

/// A run of selections and indexes.
pub(crate) struct Path {
    pub root: Node,
    pub steps: Vec<PathStep>,
    /// `has()`: only whether the last step finds something.
    pub tests_presence: bool,
}

pub(crate) struct PathStep {
    pub key: Key,
    pub optional: bool,
}

pub(crate) enum Key {
    Field(Str),
    /// A field of this type, in an object whose absent fields read as zero.
    ZeroedField(Str, Type),
    Index(Node),
}

pub(crate) struct Loop {
    pub kind: Macro,
    pub range: Node,
    pub has_second: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

pub(crate) struct LibraryCall {
    /// Those that the argument types allow. The first that the values fit is run.
    pub overloads: Vec<&'static Overload>,
    pub arguments: Vec<Node>,
    /// Whether the second argument is a constant.
    pub has_constant_pattern: bool,
}

pub(crate) enum Constant {
    Json(Value),
    Uint(u64),
    Bytes(Box<[u8]>),
    Timestamp(Instant),
    Duration(i64),
    Type(Str),
    Opaque(Box<Opaque>),
    EmptyOptional,
}

impl Constant {
    #[inline]
    pub fn value(&self) -> Val<'_> {
        match self {
            Self::Json(value) => value.into(),
            Self::Uint(number) => Val::Uint(*number),
            Self::Bytes(bytes) => Val::Bytes(bytes),
            Self::Timestamp(instant) => Val::Timestamp(*instant),
            Self::Duration(nanoseconds) => Val::Duration(*nanoseconds),
            Self::Type(name) => Val::Type(name),
            Self::Opaque(opaque) => Val::Opaque(opaque),
            Self::EmptyOptional => Val::NONE,
        }
    }

    /// `None` for a value that no constant holds exactly.
    pub fn of(value: Val<'_>, converter: &mut Converter<'_>) -> Option<Self> {
        Some(match value {
            Val::Uint(number) => Self::Uint(number),
            Val::Bytes(bytes) => Self::Bytes(bytes.into()),
            Val::Timestamp(instant) => Self::Timestamp(instant),
            Val::Duration(nanoseconds) => Self::Duration(nanoseconds),
            Val::Type(name) => Self::Type(name.into()),
            Val::Opaque(opaque) => Self::Opaque(Box::new(opaque.clone())),
            Val::Optional(None) => Self::EmptyOptional,
            _ if is_json(value) => Self::Json(converter.convert(value).ok()?),
            _ => return None,
        })
    }
}

fn is_json(value: Val<'_>) -> bool {
    match value {
        Val::List(List::Built(items)) => items.iter().copied().all(is_json),
        Val::Map(Map::Built(entries)) => entries.iter().all(|entry| is_json(entry.1)),
        Val::Null | Val::Bool(_) | Val::Int(_) | Val::Double(_) | Val::String(_) => true,
        other => matches!(other, Val::List(_) | Val::Map(_)),
    }
}

impl Node {
    pub fn constant(&self) -> Option<Val<'_>> {
        if let Op::Constant(constant) = &self.op { Some(constant.value()) } else { None }
    }

    /// Whether it is a pure operation on constants.
    pub fn is_foldable(&self) -> bool {
        let known = |node: &Node| node.constant().is_some();
        match &self.op {
            Op::Not(operand) | Op::Negate(operand) => known(operand),
            Op::Binary(_, operands) => operands.iter().all(known),
            Op::List(items) => items.iter().all(|item| known(&item.node)),
            Op::Map(entries) => entries.iter().all(|(key, item)| known(key) && known(&item.node)),
            Op::Call(call) => {
                call.arguments.iter().all(known)
                    && call.overloads.iter().all(|overload| overload.function.effect.is_none())
            }
            _ => false,
        }
    }
}
