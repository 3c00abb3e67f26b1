//! JMESPath as CEL.

use kanon_api::schema::Type;
use kanon_jmespath::{Comparison, Expression, Node};
use kanon_value::Value;

use super::cel::{self, Cel, FALSE, Relation, TRUE, all, any, choice, raw};
use super::scope::Scope;
use super::term::{Shape, Term, TermOrigin};
use super::{MAX_DEPTH, Unsupported, functions, within_limit};

type Translated = Result<Term, Unsupported>;

/// Without an `input`, the query reads the variables.
pub fn translate(source: &str, input: Option<&Term>, scope: &Scope<'_>) -> Translated {
    if source.contains("{{") {
        return Err("a variable inside a JMESPath expression is not converted".into());
    }
    if scope.target.has_autogen && source.contains("bject\"") {
        return Err("a quoted `object` hides this from autogen, which is not converted".into());
    }
    let expression = Expression::parse(source.trim()).map_err(|error| error.to_string())?;
    Reader { scope, current: input, depth: 0 }.read(expression.ast())
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    scope: &'a Scope<'a>,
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
    Some(keys)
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
        let current = || self.current.ok_or("`@` is converted only inside an expression");
        match node {
            Node::Current | Node::Identity => Ok(current()?.clone()),
            Node::Literal(value) => Ok(Term::literal(value)),
            Node::Field(key) => Ok(current()?.member(key)),
            Node::Index(index @ 0..) => Ok(current()?.index(*index)),
            Node::Child(left, right) => self.child(&self.read(left)?, right),
            Node::Pipe(left, right) => {
                Ok(self.on(&self.read(left)?.missing_as_null(), right)?.missing_as_null())
            }
            Node::Or(left, right) => or(&self.read(left)?, &self.read(right)?),
            Node::And(left, right) => match (self.read(left)?, self.read(right)?) {
                (left, right) if [left.kind(), right.kind()] == [Type::Boolean; 2] => {
                    Ok(flag(all([truthy(&left)?, truthy(&right)?])))
                }
                _ => Err("`&&` is converted only between booleans, or in a filter".into()),
            },
            Node::Not(operand) => Ok(flag(!self.test(operand)?)),
            Node::Compare(how, left, right) => compare(*how, &self.read(left)?, &self.read(right)?),
            Node::Flatten(source) => flatten(self.read(source)?),
            Node::Projection { source, body } => self.project(self.read(source)?, None, body),
            Node::Filter { source, body, condition } => {
                self.project(self.read(source)?, Some(condition), body)
            }
            Node::List(items) => {
                let parts =
                    items.iter().map(|item| self.read(item)).collect::<Result<Vec<_>, _>>()?;
                let values: Vec<_> = parts.iter().map(|part| part.value.to_string()).collect();
                let list = Term::of(raw(format!("[{}]", values.join(", "))), Type::List);
                Ok(Term { origin: TermOrigin::Parts(parts), ..list })
            }
            Node::Call(call) => {
                // A nested variable is substituted first, so it reads the variables.
                let current = self.current.filter(|_| call.name != functions::AS_TEXT);
                let reader = Self { current, ..self };
                let arguments = call.arguments.iter().map(|argument| reader.read(argument));
                functions::call(&call.name, &arguments.collect::<Result<Vec<_>, _>>()?, self.scope)
            }
            Node::Index(_) | Node::Slice(_) => {
                Err("slices and negative indexes are not converted".into())
            }
            Node::ValueProjection { .. } | Node::Map(_) | Node::Reference(_) => {
                Err("`.*`, `{…}` and `&` in JMESPath are not converted".into())
            }
        }
    }

    /// Whether `node` is true in JMESPath's sense.
    fn test(self, node: &Node) -> Result<Cel, Unsupported> {
        let inner = Self { depth: self.depth + 1, ..self };
        match node {
            Node::And(a, b) if self.depth < MAX_DEPTH => Ok(all([inner.test(a)?, inner.test(b)?])),
            Node::Or(a, b) if self.depth < MAX_DEPTH => Ok(any([inner.test(a)?, inner.test(b)?])),
            _ => truthy(&self.read(node)?),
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
            return Err("this projects something that is not a list".into());
        }
        let (scope, variable, item) = self.scope.each(&list);
        let reader = Reader { scope: &scope, current: Some(&item), depth: self.depth };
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
            name: if is_same { list.name.clone() } else { plural(&result.name) },
            ..Term::new(apply(list.members().clone()), shape)
        })
    }
}

fn plural(name: &str) -> String {
    if name.ends_with('s') { name.into() } else { format!("{name}s") }
}

fn flatten(list: Term) -> Translated {
    if let TermOrigin::Parts(parts) = &list.origin {
        let is_list = |part: &&Term| matches!(part.kind(), Type::List | Type::Any);
        let first = parts.first().filter(|_| parts.iter().all(|part| is_list(&part)));
        let first = first.ok_or("only lists are converted inside `[a, b][]`")?;
        let has_items = parts.iter().any(|part| matches!(part.origin, TermOrigin::NeverEmpty));
        return Ok(Term {
            name: first.name.clone(),
            origin: if has_items { TermOrigin::NeverEmpty } else { TermOrigin::Other },
            ..Term::new(
                Cel::Sum(parts.iter().map(Term::list_or_empty).collect()),
                first.shape.clone(),
            )
        });
    }
    let shape = match list.shape.item() {
        item if item.kind() == Type::List => item,
        item if item.kind() == Type::Any => Shape::list_of(Shape::ANY),
        _ => return Ok(list),
    };
    Ok(Term {
        value: list.value.method("flatten", ""),
        or_empty: Some(list.list_or_empty().method("flatten", "")),
        optional: None,
        origin: TermOrigin::Other,
        shape,
        ..list
    })
}

fn truthy(term: &Term) -> Result<Cel, Unsupported> {
    let holds = match term.kind() {
        Type::Boolean if term.present == TRUE => term.value.clone(),
        Type::Boolean => return Ok(term.or_value(FALSE)),
        Type::String => !term.value.equals(""),
        Type::Integer | Type::Number => TRUE,
        Type::List | Type::Map | Type::Object => !term.value.is_empty(),
        Type::Scalar | Type::Any => return Err(Unsupported::untyped(term)),
    };
    Ok(all([term.present.clone(), holds]))
}

fn or(left: &Term, right: &Term) -> Translated {
    let defaulted = |value, shape| Term { name: left.name.clone(), ..Term::new(value, shape) };
    let blank =
        |value| Term { origin: TermOrigin::BlankIfEmpty, ..defaulted(value, left.shape.clone()) };
    let is_blank = right.as_literal().and_then(Value::as_str) == Some("");
    let is_empty = [raw("[]"), raw("{}"), FALSE].contains(&right.value);
    Ok(match (left.kind(), right.kind()) {
        _ if matches!(left.origin, TermOrigin::NeverEmpty) => left.clone(),
        (Type::List, _) if is_blank => blank(left.list_or_empty()),
        (Type::Map | Type::Object, _) if is_blank => blank(left.or_value(raw("{}"))),
        (Type::List | Type::Any, Type::List) if is_empty => {
            defaulted(left.list_or_empty(), Shape::list_of(left.shape.item()))
        }
        (Type::Boolean, Type::Boolean) => flag(any([truthy(left)?, truthy(right)?])),
        (Type::String | Type::Scalar | Type::Any, _) if is_blank => {
            defaulted(left.or_value(cel::string("")), left.shape.clone())
        }
        (Type::Map | Type::Object | Type::Any, Type::Map | Type::Boolean) if is_empty => {
            defaulted(left.or_value(right.value.clone()), left.shape.clone())
        }
        (Type::Integer | Type::Number | Type::Scalar, _) if right.present == TRUE => {
            let shape = if left.kind() == right.kind() { left.kind() } else { Type::Scalar };
            defaulted(left.or_value(right.value.clone()), Shape::Of(shape))
        }
        (Type::String, Type::String) => {
            let is_set = !left.or_value(cel::string("")).equals("");
            let value = choice(is_set.clone(), left.value.clone(), right.value.clone());
            defaulted(value, Shape::TEXT).only_if(any([is_set, right.present.clone()]))
        }
        (Type::Any, _) => return Err(Unsupported::untyped(left)),
        _ => return Err("`||` between values of these types is not converted".into()),
    })
}

fn compare(how: Comparison, left: &Term, right: &Term) -> Translated {
    let both = all([left.present.clone(), right.present.clone()]);
    let relation = match how {
        Comparison::Equal | Comparison::NotEqual => {
            let same = match right.as_literal().and_then(Value::as_str) {
                Some(text) => left.value.equals(text),
                None => left.value.compare(Relation::Equal, right.value.clone()),
            };
            let neither = all([!left.present.clone(), !right.present.clone()]);
            let equal = any([all([both, same]), neither]);
            return Ok(flag(if how == Comparison::Equal { equal } else { !equal }));
        }
        Comparison::Less => Relation::Less,
        Comparison::LessOrEqual => Relation::AtMost,
        Comparison::Greater => Relation::Greater,
        Comparison::GreaterOrEqual => Relation::AtLeast,
    };
    match [left, right].into_iter().find(|it| !matches!(it.kind(), Type::Integer | Type::Number)) {
        Some(other) => Err(Unsupported::untyped(other)),
        None => Ok(flag(left.value.compare(relation, right.value.clone())).only_if(both)),
    }
}
