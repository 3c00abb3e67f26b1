//! Follows CEL expressions from `object`, which the compiler takes to be of any type.

mod joined;
mod operands;

use kanon_api::admission::EXPRESSION_FIELDS;
use kanon_api::schema::Type;
use kanon_cel::ast::{Comprehension, Element, Expr, ExprKind, Field, Literal, Macro, Operator};
use kanon_engine::checks;
use kanon_value::{FieldPath, Segment, Str};

use self::joined::joined;
use super::junction::{self, Junction};
use super::{Flaws, Shape, Site, constant, message};
use crate::lint::part::Part;

/// Whether the field at `path` holds CEL.
pub(in crate::lint) fn is_expression(path: &FieldPath) -> bool {
    matches!(path.segments().last(), Some(Segment::Key(key))
        if EXPRESSION_FIELDS.contains(&key.as_str()))
}

/// Checks the `variables` of `part` in order, and then every other expression in it.
pub(super) fn check(part: &Part<'_>, object: &Shape, flaws: &mut Flaws) {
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
        let part = Part { value, path: path.clone() };
        if value.get("expression").is_some() {
            let message = part.at(&["message"]);
            message::check(message.text(), &mut reader.flaws.at(&message.path, None));
        } else if value.as_list().is_some() && ALL_MUST_HOLD.iter().any(|it| ends_in(path, it)) {
            check_together(&part, reader.flaws);
        }
    });
}

const ALL_MUST_HOLD: [&str; 5] =
    ["celPreconditions", "conditions", "expressions", "matchConditions", "validations"];

fn ends_in(path: &FieldPath, wanted: &str) -> bool {
    matches!(path.segments().last(), Some(Segment::Key(key)) if key == wanted)
}

/// A list of expressions is an "and". One that is at odds with itself is reported on its own.
fn check_together(list: &Part<'_>, flaws: &mut Flaws) {
    let tests = list.value.list_at(&[]).iter().filter_map(|item| {
        let source = item.str_at(&["expression"]);
        let mut tests = joined(&kanon_cel::parse(source).ok()?, Junction::And, source);
        tests.pop().filter(|_| tests.is_empty())
    });
    let help = "each must hold; write one expression with `||` or `in`";
    junction::check(Junction::And, tests, help, &mut flaws.at(&list.path, None));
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
            ExprKind::Literal(Literal::String(text)) => return self.string(node, text),
            ExprKind::List(items) => return self.list(items),
            ExprKind::Or(_) => self.junction(node, Junction::Or, "join them with `&&`"),
            ExprKind::And(_) => {
                self.junction(node, Junction::And, "join them with `||`, or use `in`")
            }
            ExprKind::Object { type_name, fields } => self.object(type_name, fields),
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
                    (Some(field), _, [argument]) => self.method(node, function, field, argument),
                    (None, "matches", [field, regex]) => self.method(node, function, field, regex),
                    _ => self.read_children(node),
                }
            }
            ExprKind::Binary { operator: Operator::Add, left, right } => {
                return self.add(left, right);
            }
            ExprKind::Binary { operator: Operator::In, left, right } => {
                self.find(node, left, right)
            }
            ExprKind::Binary { operator, left, right } if is_comparison(*operator) => {
                self.compare(node, *operator, left, right);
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

    fn site(&mut self, node: &Expr) -> Site<'_> {
        self.flaws.at(&self.path, self.source.get(node.span.clone()))
    }

    fn string(&mut self, node: &Expr, text: &Str) -> Shape {
        if ends_in(&self.path, "messageExpression") {
            message::check(text, &mut self.site(node));
        }
        Shape::of_constants([text.clone()])
    }

    fn list(&mut self, items: &[Element]) -> Shape {
        let items: Vec<Shape> = items.iter().map(|item| self.read(&item.value)).collect();
        Shape::of_constants(items.iter().flat_map(Shape::written).cloned()).listed()
    }

    fn junction(&mut self, node: &Expr, kind: Junction, help: &str) {
        junction::check(kind, joined(node, kind, self.source), help, &mut self.site(node));
        self.read_children(node);
    }

    /// In a mutation, `Object.spec.containers{..}` names its place in the object.
    fn object(&mut self, type_name: &str, fields: &[Field]) {
        let mut steps = type_name.split('.');
        let root = self.locals.first().filter(|_| steps.next() == Some("Object"));
        let root = root.map(|(_, object)| object.clone()).unwrap_or_default();
        let shape = steps.fold(root, |shape, step| shape.field(step).unwrap_or_default().members());
        for Field { name, element, .. } in fields {
            let field = shape.field(name).unwrap_or_default().members();
            for text in self.read(&element.value).written() {
                constant::check_enum(text, false, &field, &mut self.site(&element.value));
            }
        }
    }

    fn add(&mut self, left: &Expr, right: &Expr) -> Shape {
        // Joined strings are no longer the field or the constant that they were made of.
        match self.either(left, right) {
            sum if sum.value_type() == Some(Type::String) => Shape::string("the joined text", &[]),
            sum if matches!(sum.value_type(), None | Some(Type::Scalar)) => Shape::default(),
            sum => sum,
        }
    }

    fn select(&mut self, node: &Expr, operand: &Expr, field: &str) -> Shape {
        if operand.is_name("request") && !self.locals.iter().any(|(own, _)| own == "request") {
            return Shape::of_request(field);
        }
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
            (shape, default) if is_placeholder(second, &shape) => shape.or_default(&default),
            (default, shape) if is_placeholder(first, &shape) => shape.or_default(&default),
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
        ExprKind::Literal(Literal::String(_))
            if shape.is_unknown() || shape.value_type() == Some(Type::Scalar) =>
        {
            true
        }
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
