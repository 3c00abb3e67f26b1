//! Follows CEL expressions from `object`, which the compiler takes to be of any type.

use kanon_api::admission::EXPRESSION_FIELDS;
use kanon_api::schema::Type;
use kanon_cel::ast::{Comprehension, Expr, ExprKind, Literal, Macro, Operator};
use kanon_engine::checks;
use kanon_value::{FieldPath, Segment, Str};

use super::{Flaw, FlawKind, Flaws, Shape};
use crate::lint::part::Part;

/// Whether the field at `path` holds CEL.
pub(in crate::lint) fn is_expression(path: &FieldPath) -> bool {
    matches!(path.segments().last(), Some(Segment::Key(key))
        if EXPRESSION_FIELDS.contains(&key.as_str()))
}

/// Checks the `variables` of `part` in order, and then every other expression in it.
pub(super) fn check(part: &Part<'_>, object: &Shape, flaws: &mut Flaws) {
    if object.is_unknown() {
        return;
    }
    let locals = ["object", "oldObject"].map(|name| (name.into(), object.clone())).into();
    let mut reader =
        Reader { locals, variables: Vec::new(), source: "", path: FieldPath::root(), flaws };
    for variable in part.items(&["variables"]) {
        let expression = variable.at(&["expression"]);
        let shape = reader.check(expression.text(), &expression.path);
        reader.variables.push((variable.value.str_at(&["name"]), shape));
    }
    checks::walk(part.value, &mut part.path.clone(), &mut |path, value| {
        if let Some(source) = value.as_str().filter(|_| is_expression(path)) {
            reader.check(source, path);
        }
    });
}

struct Reader<'a, 'f> {
    /// The innermost last.
    locals: Vec<(Str, Shape)>,
    variables: Vec<(&'a str, Shape)>,
    source: &'a str,
    path: FieldPath,
    flaws: &'f mut Flaws,
}

impl<'a> Reader<'a, '_> {
    fn check(&mut self, source: &'a str, path: &FieldPath) -> Shape {
        (self.source, self.path) = (source, path.clone());
        kanon_cel::parse(source).map(|expression| self.read(&expression)).unwrap_or_default()
    }

    fn read(&mut self, node: &Expr) -> Shape {
        match &node.kind {
            ExprKind::Ident(name) => {
                let local = self.locals.iter().rfind(|(own, _)| own == name);
                return local.map(|(_, shape)| shape.clone()).unwrap_or_default();
            }
            ExprKind::Select { operand, field, .. } => return self.select(node, operand, field),
            ExprKind::Has { operand, field } => drop(self.select(node, operand, field)),
            ExprKind::Index { operand, index, .. } => {
                if let ExprKind::Literal(Literal::String(field)) = &index.kind {
                    return self.select(node, operand, field);
                }
                self.read(index);
                return self.read(operand).items();
            }
            ExprKind::Call { target, function, arguments } => {
                match (target.as_deref(), function.as_str(), arguments.as_slice()) {
                    (Some(value), "orValue", [default]) => return self.either(value, default),
                    (Some(value), "value", []) | (None, "dyn", [value]) => return self.read(value),
                    _ => self.read_children(node),
                }
            }
            ExprKind::Binary { operator: Operator::Add, left, right } => {
                return self.either(left, right);
            }
            ExprKind::Binary { operator, left, right } if is_comparison(*operator) => {
                self.compare(node, left, right);
                self.compare(node, right, left);
            }
            ExprKind::Conditional { condition, then, otherwise } => {
                self.read(condition);
                return self.either(then, otherwise);
            }
            ExprKind::Comprehension(inner) => return self.comprehend(inner),
            ExprKind::Bind { name, value, body } => {
                let value = self.read(value);
                self.locals.push((name.clone(), value));
                let result = self.read(body);
                self.locals.pop();
                return result;
            }
            _ => self.read_children(node),
        }
        Shape::default()
    }

    fn read_children(&mut self, node: &Expr) {
        for child in node.children() {
            self.read(child);
        }
    }

    fn select(&mut self, node: &Expr, operand: &Expr, field: &str) -> Shape {
        if matches!(&operand.kind, ExprKind::Ident(name) if name == "variables") {
            let variable = self.variables.iter().find(|(name, _)| *name == field);
            return variable.map(|(_, shape)| shape.clone()).unwrap_or_default();
        }
        let parent = self.read(operand);
        // Kubernetes spells reserved words and punctuation in a field's name with two underscores.
        if field.contains("__") {
            return Shape::default();
        }
        self.flaws.field(&parent, field, &self.path, self.source.get(node.span.clone()))
    }

    /// A value that is one of the two, or both joined. A constant is taken to fit the other.
    fn either(&mut self, first: &Expr, second: &Expr) -> Shape {
        match (self.read(first), self.read(second)) {
            (shape, _) if is_placeholder(second, &shape) => shape,
            (_, shape) if is_placeholder(first, &shape) => shape,
            (first, second) => first.or(&second),
        }
    }

    fn comprehend(&mut self, inner: &Comprehension) -> Shape {
        let (range, outer) = (self.read(&inner.range), self.locals.len());
        let element = match inner.kind {
            Macro::OptMap | Macro::OptFlatMap => range.clone(),
            _ => range.items(),
        };
        self.locals.push((inner.variable.clone(), Shape::default()));
        self.locals.push((inner.second.as_ref().unwrap_or(&inner.variable).clone(), element));
        if let Some(filter) = &inner.filter {
            self.read(filter);
        }
        let body = self.read(&inner.body);
        self.locals.truncate(outer);
        match inner.kind {
            Macro::Filter | Macro::SortBy if range.value_type() == Some(Type::List) => range,
            Macro::Map => body.listed(),
            _ => Shape::default(),
        }
    }

    fn compare(&mut self, node: &Expr, field: &Expr, constant: &Expr) {
        let shape = self.read(field);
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

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};
    matches!(operator, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
}

/// `[]`, `{}`, null, or a constant of the type that `shape` has.
fn is_placeholder(node: &Expr, shape: &Shape) -> bool {
    match &node.kind {
        ExprKind::List(items) => items.is_empty(),
        ExprKind::Map(entries) => entries.is_empty(),
        ExprKind::Literal(Literal::Null) => true,
        _ => literal_type(node)
            .is_some_and(|own| shape.value_type().and_then(described) == Some(own)),
    }
}

fn described(found: Type) -> Option<&'static str> {
    match found {
        Type::Object | Type::Map => Some("an object"),
        Type::List => Some("a list"),
        Type::String => Some("a string"),
        Type::Integer | Type::Number => Some("a number"),
        Type::Boolean => Some("a boolean"),
        Type::Scalar | Type::Any => None,
    }
}

fn literal_type(node: &Expr) -> Option<&'static str> {
    described(match &node.kind {
        ExprKind::Literal(Literal::Bool(_)) => Type::Boolean,
        ExprKind::Literal(Literal::String(_)) => Type::String,
        ExprKind::Literal(Literal::Int(_) | Literal::Uint(_) | Literal::Double(_)) => Type::Number,
        _ => Type::Any,
    })
}
