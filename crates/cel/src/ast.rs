//! The syntax tree. Macros keep their written form, and every node knows its place in the source.

use std::ops::Range;

use kanon_value::Str;

/// An expression.
#[derive(Clone, Debug, PartialEq)]
pub struct Expr {
    pub kind: ExprKind,
    /// Bytes of the source, without any enclosing parentheses.
    pub span: Range<usize>,
    /// The byte that an error about this node points at: its operator, dot or opening bracket.
    pub anchor: usize,
    /// The longest path down from here, which bounds every recursion over the tree.
    pub(crate) height: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Literal(Literal),
    /// A name, with its leading dot if it has one.
    Ident(Str),
    /// `operand.field`, or `operand.?field`.
    Select {
        operand: Box<Expr>,
        field: Str,
        optional: bool,
    },
    /// `has(operand.field)`.
    Has {
        operand: Box<Expr>,
        field: Str,
    },
    /// `operand[index]`, or `operand[?index]`.
    Index {
        operand: Box<Expr>,
        index: Box<Expr>,
        optional: bool,
    },
    /// `function(arguments)`, or `target.function(arguments)`. The target may turn out to be a
    /// namespace, as in `json.unmarshal(text)`.
    Call {
        target: Option<Box<Expr>>,
        function: Str,
        arguments: Vec<Expr>,
    },
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary {
        operator: Operator,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// `a && b && ...`, with two operands or more.
    And(Vec<Expr>),
    /// `a || b || ...`, with two operands or more.
    Or(Vec<Expr>),
    Conditional {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    List(Vec<Element>),
    Map(Vec<(Expr, Element)>),
    /// `Type.name{field: value}`.
    Object {
        type_name: Str,
        fields: Vec<Field>,
    },
    Comprehension(Box<Comprehension>),
    /// `cel.bind(name, value, body)`.
    Bind {
        name: Str,
        value: Box<Expr>,
        body: Box<Expr>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    String(Str),
    Bytes(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    In,
}

impl Operator {
    /// The name that messages use: `_+_`.
    pub(crate) fn function(self) -> &'static str {
        match self {
            Self::Add => "_+_",
            Self::Subtract => "_-_",
            Self::Multiply => "_*_",
            Self::Divide => "_/_",
            Self::Remainder => "_%_",
            Self::Equal => "_==_",
            Self::NotEqual => "_!=_",
            Self::Less => "_<_",
            Self::LessOrEqual => "_<=_",
            Self::Greater => "_>_",
            Self::GreaterOrEqual => "_>=_",
            Self::In => "@in",
        }
    }
}

/// A value in a list, map or object. With `?` it is an optional, and is left out when empty.
#[derive(Clone, Debug, PartialEq)]
pub struct Element {
    pub value: Expr,
    pub optional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: Str,
    /// The byte of the colon.
    pub anchor: usize,
    pub element: Element,
}

/// `range.macro(variable[, second][, filter], body)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Comprehension {
    pub kind: Macro,
    pub range: Expr,
    /// The element or key; beside `second`, the index or key.
    pub variable: Str,
    pub second: Option<Str>,
    pub filter: Option<Expr>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Macro {
    All,
    Exists,
    ExistsOne,
    Filter,
    /// `map` and `transformList`.
    Map,
    TransformMap,
    TransformMapEntry,
    SortBy,
    OptMap,
    OptFlatMap,
}

impl Expr {
    /// The expressions directly inside this one, in the order of the source.
    pub fn children(&self) -> Vec<&Expr> {
        match &self.kind {
            ExprKind::Literal(_) | ExprKind::Ident(_) => Vec::new(),
            ExprKind::Select { operand, .. }
            | ExprKind::Has { operand, .. }
            | ExprKind::Not(operand)
            | ExprKind::Negate(operand) => vec![operand],
            ExprKind::Index { operand: left, index: right, .. }
            | ExprKind::Binary { left, right, .. }
            | ExprKind::Bind { value: left, body: right, .. } => vec![left, right],
            ExprKind::Call { target, arguments, .. } => {
                target.as_deref().into_iter().chain(arguments).collect()
            }
            ExprKind::And(operands) | ExprKind::Or(operands) => operands.iter().collect(),
            ExprKind::Conditional { condition, then, otherwise } => {
                vec![condition, then, otherwise]
            }
            ExprKind::List(elements) => elements.iter().map(|element| &element.value).collect(),
            ExprKind::Map(entries) => {
                entries.iter().flat_map(|(key, element)| [key, &element.value]).collect()
            }
            ExprKind::Object { fields, .. } => {
                fields.iter().map(|field| &field.element.value).collect()
            }
            ExprKind::Comprehension(inner) => {
                [&inner.range].into_iter().chain(&inner.filter).chain([&inner.body]).collect()
            }
        }
    }

    /// Visits this expression and then all those inside it.
    pub fn walk<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        visit(self);
        for child in self.children() {
            child.walk(visit);
        }
    }

    /// The operand and the field, if this selects or tests a field whose name is written out.
    pub fn selection(&self) -> Option<(&Expr, &str)> {
        match &self.kind {
            ExprKind::Select { operand, field, .. } | ExprKind::Has { operand, field } => {
                Some((operand, field))
            }
            ExprKind::Index { operand, index, .. } => match &index.kind {
                ExprKind::Literal(Literal::String(field)) => Some((operand, field)),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn is_name(&self, wanted: &str) -> bool {
        matches!(&self.kind, ExprKind::Ident(name) if name == wanted)
    }

    /// `a.b.c`, if this is a name followed only by plain field selections.
    pub fn dotted_name(&self) -> Option<String> {
        match &self.kind {
            ExprKind::Ident(name) => Some(name.to_string()),
            ExprKind::Select { operand, field, optional: false } => {
                operand.dotted_name().map(|name| name + "." + field)
            }
            _ => None,
        }
    }
}
