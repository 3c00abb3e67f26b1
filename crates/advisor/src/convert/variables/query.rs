//! JMESPath as CEL.

use kanon_api::schema::Type;
use kanon_jmespath::{Comparison, Expression, Node};
use kanon_value::{Value, wildcard};

use super::functions;
use super::image_fields::ImagePart;
use super::scope::{QUOTED_OBJECTS, Scope};
use super::template::Marks;
use super::term::{Shape, Term, TermOrigin};
use crate::convert::cel::{self, Cel, FALSE, Relation, TRUE, all, any, choice, raw};
use crate::convert::{MAX_DEPTH, Unsupported, within_limit};

type Translated = Result<Term, Unsupported>;

/// Without an `input`, the query reads the variables.
pub fn translate(source: &str, input: Option<&Term>, scope: &Scope<'_>) -> Translated {
    let (marks, marked) = Marks::take(source)?;
    translate_marked(&marked, &marks, input, scope)
}

/// `source` has `marks` in place of the variables inside it.
pub fn translate_marked(
    source: &str,
    marks: &Marks,
    input: Option<&Term>,
    scope: &Scope<'_>,
) -> Translated {
    let source = QUOTED_OBJECTS
        .iter()
        .fold(source.to_owned(), |source, (quoted, root)| source.replace(quoted, root));
    let expression = Expression::parse(source.trim()).map_err(|error| error.to_string())?;
    Reader { scope, marks, current: input, depth: 0 }.read(expression.ast())
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    scope: &'a Scope<'a>,
    marks: &'a Marks,
    current: Option<&'a Term>,
    depth: usize,
}

/// The keys of `a.b.c`.
fn plain_path(mut node: &Node) -> Option<Vec<&str>> {
    let mut keys = Vec::new();
    while let Node::Child(left, right) = node {
        let Node::Field(key) = &**right else { return None };
        keys.push(key.as_str());
        node = left;
    }
    let Node::Field(first) = node else { return None };
    keys.push(first.as_str());
    keys.reverse();
    Some(keys).filter(|keys| !keys.iter().any(|key| Marks::is_in(key)))
}

fn flag(value: Cel) -> Term {
    Term::of(value, Type::Boolean)
}

impl Reader<'_> {
    fn read(self, node: &Node) -> Translated {
        if self.depth > MAX_DEPTH {
            return Err("the expression nests too deeply".into());
        }
        let term = match (self.current, plain_path(node)) {
            (None, Some(path)) => self.scope.resolve(&path)?,
            _ => Self { depth: self.depth + 1, ..self }.step(node)?,
        };
        within_limit(&[&term.value, &term.present])?;
        Ok(term)
    }

    fn on(self, input: &Term, node: &Node) -> Translated {
        Reader { current: Some(input), ..self }.read(node)
    }

    fn step(self, node: &Node) -> Translated {
        let current = || self.current.cloned().map_or_else(|| self.scope.resolve(&["@"]), Ok);
        match node {
            Node::Current | Node::Identity => current(),
            Node::Literal(Value::String(text)) if Marks::is_in(text) => {
                self.marks.literal(text, self.scope)
            }
            Node::Literal(value) => {
                if value.as_str().is_some_and(wildcard::contains_wildcard) {
                    self.scope.has_wildcards();
                }
                Ok(Term::literal(value))
            }
            Node::Field(key) if Marks::is_in(key) => {
                let key = self.marks.value(key, self.scope)?;
                let has_key = any([!key.not_null.clone(), key.present.clone()]);
                if has_key != TRUE {
                    self.scope.may_fail();
                }
                Ok(current()?.entry(&key.printed()))
            }
            Node::Field(key) => Ok(current()?.member(key)),
            Node::Index(index) => Ok(current()?.index(*index)),
            Node::Child(left, right) => self.child(&self.read(left)?, right),
            Node::Pipe(left, right) => {
                Ok(self.on(&self.read(left)?.missing_as_null(), right)?.missing_as_null())
            }
            Node::Or(left, right) => Ok(or(&self.read(left)?, &self.read(right)?)),
            Node::And(left, right) => {
                let (left, right) = (self.read(left)?, self.read(right)?);
                Ok(match [left.kind(), right.kind()] {
                    [Type::Boolean, Type::Boolean] => flag(all([truthy(&left), truthy(&right)])),
                    _ => either(truthy(&left), &right, &left),
                })
            }
            Node::Not(operand) => Ok(flag(!self.test(operand)?)),
            Node::Compare(how, left, right) => {
                Ok(compare(*how, &self.read(left)?, &self.read(right)?))
            }
            Node::Flatten(source) => Ok(flatten(self.read(source)?, self.scope)),
            Node::Projection { source, body } => self.project(self.read(source)?, None, body),
            Node::Filter { source, body, condition } => {
                self.project(self.read(source)?, Some(condition), body)
            }
            Node::ValueProjection { source, body } => {
                let map = self.read(source)?;
                let values = functions::values(&map.found(), self.scope);
                self.project(values.only_if(map.present), None, body)
            }
            Node::List(items) => {
                let parts = items.iter().map(|item| Ok(self.read(item)?.missing_as_null()));
                parts.collect::<Result<_, _>>().map(Term::list)
            }
            Node::Map(entries) => {
                let field = |(key, node): &(_, _)| {
                    Ok((Clone::clone(key), self.read(node)?.missing_as_null()))
                };
                entries.iter().map(field).collect::<Result<_, _>>().map(Term::map)
            }
            Node::Call(call) => {
                let arguments = call.arguments.iter().map(|argument| self.read(argument));
                functions::call(&call.name, &arguments.collect::<Result<Vec<_>, _>>()?, self.scope)
            }
            Node::Slice(_) | Node::Reference(_) => {
                Err("slices and `&` in JMESPath are not converted".into())
            }
        }
    }

    /// Whether `node` is true in JMESPath's sense.
    fn test(self, node: &Node) -> Result<Cel, Unsupported> {
        let inner = Self { depth: self.depth + 1, ..self };
        match node {
            Node::And(a, b) if self.depth < MAX_DEPTH => Ok(all([inner.test(a)?, inner.test(b)?])),
            Node::Or(a, b) if self.depth < MAX_DEPTH => Ok(any([inner.test(a)?, inner.test(b)?])),
            _ => Ok(truthy(&self.read(node)?)),
        }
    }

    fn child(self, left: &Term, right: &Node) -> Translated {
        if left.present == TRUE || matches!(right, Node::Field(_) | Node::Index(_) | Node::List(_))
        {
            return self.on(left, right);
        }
        let term = self.on(&left.found(), right)?;
        let not_null = all([left.not_null.clone(), term.not_null.clone()]);
        Ok(Term { not_null, ..term.only_if(left.present.clone()) })
    }

    fn project(self, list: Term, condition: Option<&Node>, body: &Node) -> Translated {
        if !matches!(list.kind(), Type::List | Type::Any) {
            return Ok(Term::absent());
        }
        let (scope, variable, mut item) = self.scope.each(&list);
        if let TermOrigin::WithNulls = list.origin {
            item = item.clone().only_if(item.value.compare(Relation::NotEqual, raw("null")));
        }
        let reader = Reader { scope: &scope, current: Some(&item), ..self };
        let wanted = condition.map_or(Ok(TRUE), |condition| reader.test(condition))?;
        let result = reader.read(body)?;
        let (kept, is_same) = (all([wanted, result.present.clone()]), result.value == item.value);
        let shape = Shape::list_of(result.shape.clone());
        if kept == TRUE && is_same {
            return Ok(Term { shape, ..list.missing_as_null() });
        }
        let apply = |mut list: Cel| {
            if kept != TRUE {
                list = list.each("filter", &variable, kept.clone());
            }
            if is_same { list } else { list.each("map", &variable, result.value.clone()) }
        };
        Ok(Term {
            present: list.present.clone(),
            not_null: list.present.clone(),
            or_empty: Some(apply(list.list_or_empty())),
            origin: match result.origin {
                TermOrigin::Parts(_) => TermOrigin::WithNulls,
                _ => TermOrigin::Other,
            },
            name: if is_same { list.name.clone() } else { plural(&result.name) },
            ..Term::new(apply(list.members().clone()), shape)
        })
    }
}

fn plural(name: &str) -> String {
    if name.ends_with('s') { name.into() } else { format!("{name}s") }
}

fn flatten(list: Term, scope: &Scope<'_>) -> Term {
    if let TermOrigin::Parts(parts) = &list.origin {
        return concatenate(parts, scope);
    }
    let shape = match list.shape.item() {
        item if item.kind() == Type::List => item,
        item if item.kind() == Type::Any => Shape::list_of(Shape::ANY),
        _ => return list,
    };
    let has_nulls = matches!(list.origin, TermOrigin::WithNulls);
    Term {
        value: list.value.method("flatten", ""),
        or_empty: Some(list.list_or_empty().method("flatten", "")),
        optional: None,
        origin: if has_nulls { TermOrigin::WithNulls } else { TermOrigin::Other },
        shape,
        ..list
    }
}

/// `[a, b][]`.
fn concatenate(parts: &[Term], scope: &Scope<'_>) -> Term {
    let is_by_container = |it: &Term| matches!(it.shape, Shape::Image(ImagePart::ByContainer));
    let as_list = |part: &Term| match part.kind() {
        _ if is_by_container(part) => (part.list_or_empty(), part.shape.clone()),
        Type::List | Type::Any => (part.list_or_empty(), part.shape.item()),
        _ => {
            let alone = cel::list([part.value.clone().dynamic()], true);
            (choice(part.present.clone(), alone, raw("[]")), part.shape.clone())
        }
    };
    let (lists, items): (Vec<_>, Vec<_>) = parts.iter().map(as_list).unzip();
    let name = parts.first().map(|it| it.name.clone()).unwrap_or_default();
    let mut joined = cel::sum(lists);
    if parts.len() > 1 && parts.iter().all(|it| it.name.ends_with("ontainers")) {
        joined = scope.shared("allContainers", joined);
    }
    if parts.iter().all(is_by_container) {
        joined = cel::list([joined], true);
    }
    let has_items = parts.iter().any(|part| matches!(part.origin, TermOrigin::NeverEmpty));
    Term {
        name,
        origin: if has_items { TermOrigin::NeverEmpty } else { TermOrigin::Other },
        ..Term::new(joined, Shape::list_of(Shape::common(items)))
    }
}

fn truthy(term: &Term) -> Cel {
    let differs = |empty: &str| term.value.compare(Relation::NotEqual, raw(empty));
    let holds = match term.kind() {
        Type::Boolean if term.present == TRUE => term.value.clone(),
        Type::Boolean => return term.or_value(FALSE),
        Type::String | Type::Scalar => !term.value.equals(""),
        Type::Integer | Type::Number => TRUE,
        Type::List | Type::Map | Type::Object => !term.value.is_empty(),
        Type::Any => all(["null", "false", "''", "[]", "{}"].map(differs)),
    };
    all([term.present.clone(), holds])
}

/// One of two values, which may differ in type.
fn either(condition: Cel, then: &Term, otherwise: &Term) -> Term {
    let shape = Shape::common([then.shape.clone(), otherwise.shape.clone()]);
    let [first, second] = [then, otherwise].map(|it| it.value.clone().dynamic());
    let is_implied = condition.clone().conjuncts().starts_with(&then.present.clone().conjuncts());
    let has_first = if is_implied { TRUE } else { then.present.clone() };
    let present = choice(condition.clone(), has_first, otherwise.present.clone());
    Term { name: then.name.clone(), ..Term::new(choice(condition, first, second), shape) }
        .only_if(present)
}

fn or(left: &Term, right: &Term) -> Term {
    let defaulted = |value, shape| Term { name: left.name.clone(), ..Term::new(value, shape) };
    let blank =
        |value| Term { origin: TermOrigin::BlankIfEmpty, ..defaulted(value, left.shape.clone()) };
    let is_blank = right.as_literal().and_then(Value::as_str) == Some("");
    let is_empty = ["[]", "{}", "false"].contains(&right.value.to_string().as_str());
    match (left.kind(), right.kind()) {
        _ if matches!(left.origin, TermOrigin::NeverEmpty) => left.clone(),
        _ if right.present == FALSE => left.found().only_if(truthy(left)),
        (Type::List, _) if is_blank => blank(left.list_or_empty()),
        (Type::Map | Type::Object, _) if is_blank => blank(left.or_value(raw("{}"))),
        (Type::List | Type::Any, Type::List) if is_empty => {
            defaulted(left.list_or_empty(), Shape::list_of(left.shape.item()))
        }
        (Type::Boolean, Type::Boolean) => flag(any([truthy(left), truthy(right)])),
        (Type::String | Type::Scalar | Type::Any, _) if is_blank => {
            defaulted(left.or_value(cel::string("")), left.shape.clone())
        }
        (Type::Map | Type::Object | Type::Any, Type::Map | Type::Boolean) if is_empty => {
            defaulted(left.or_value(right.value.clone()), left.shape.clone())
        }
        (Type::Integer | Type::Number | Type::Scalar, _) if right.present == TRUE => {
            let shape = if left.kind() == right.kind() { left.kind() } else { Type::Scalar };
            defaulted(left.or_other(right.value.clone()), Shape::Of(shape))
        }
        (Type::String, Type::String) => {
            let is_set = !left.or_value(cel::string("")).equals("");
            let value = choice(is_set.clone(), left.value.clone(), right.value.clone());
            defaulted(value, Shape::TEXT).only_if(any([is_set, right.present.clone()]))
        }
        _ => either(truthy(left), left, right),
    }
}

fn compare(how: Comparison, left: &Term, right: &Term) -> Term {
    let both = all([left.present.clone(), right.present.clone()]);
    let relation = match how {
        Comparison::Equal | Comparison::NotEqual => {
            let is_known =
                ![left, right].iter().any(|it| matches!(it.kind(), Type::Any | Type::Scalar));
            let is_number = |it: &Term| matches!(it.kind(), Type::Integer | Type::Number);
            let same = match right.as_literal().and_then(Value::as_str) {
                _ if is_known
                    && left.kind() != right.kind()
                    && !is_number(left)
                    && left.kind() != Type::Object =>
                {
                    FALSE
                }
                Some(text) => left.value.equals(text),
                None => left.value.compare(Relation::Equal, right.value.clone()),
            };
            let neither = all([!left.present.clone(), !right.present.clone()]);
            let equal = any([all([both, same]), neither]);
            return flag(if how == Comparison::Equal { equal } else { !equal });
        }
        Comparison::Less => Relation::Less,
        Comparison::LessOrEqual => Relation::AtMost,
        Comparison::Greater => Relation::Greater,
        Comparison::GreaterOrEqual => Relation::AtLeast,
    };
    // Only numbers have an order.
    let is_number = |it: &Term| match it.kind() {
        Type::Integer | Type::Number => TRUE,
        Type::Any | Type::Scalar => {
            any(["int", "double"].map(|name| functions::has_type(it, name)))
        }
        _ => FALSE,
    };
    let is_ordered = all([both, is_number(left), is_number(right)]);
    flag(left.value.compare(relation, right.value.clone())).only_if(is_ordered)
}
