//! Walks the tree, borrowing from the input wherever a result is a part of it.

use std::borrow::Cow;
use std::cell::OnceCell;

use kanon_value::{Budget, Map, Str, Value};

use crate::functions::Arguments;
use crate::{Call, Comparison, Error, Host, Node, Root, Slice};

type Found<'v> = Result<Cow<'v, Value>, Error>;

const NULL: Found<'static> = Ok(Cow::Owned(Value::Null));

/// What a list or map takes apart from its members.
pub(crate) const COLLECTION_BYTES: usize = 48;

/// What `@` stands for.
#[derive(Clone, Copy)]
pub(crate) enum Current<'v> {
    Root(&'v dyn Root),
    Value(&'v Value),
}

pub(crate) struct Evaluator<'h> {
    pub host: &'h dyn Host,
    pub budget: &'h Budget<'h>,
    /// Holds the first few entries that the root produced, so that paths into them can borrow.
    loaded: [OnceCell<Value>; 4],
}

impl<'h> Evaluator<'h> {
    pub fn new(host: &'h dyn Host, budget: &'h Budget<'h>) -> Self {
        Self { host, budget, loaded: Default::default() }
    }

    pub fn evaluate<'v>(&'v self, node: &'v Node, current: Current<'v>) -> Found<'v> {
        self.budget.spend(1)?;
        match node {
            Node::Current | Node::Identity => match current {
                Current::Root(root) => root.whole().map(Cow::Owned),
                Current::Value(value) => Ok(Cow::Borrowed(value)),
            },
            Node::Literal(value) => Ok(Cow::Borrowed(value)),
            Node::Field(name) => self.field(name, current),
            Node::Index(index) => item(current, *index).map_or(NULL, |it| Ok(Cow::Borrowed(it))),
            Node::Slice(slice) => self.slice(slice, current),
            Node::Child(left, right) => self.child(left, right, current),
            Node::Pipe(left, right) => self.pipe(left, right, current),
            Node::Or(left, right) => self.or(left, right, current),
            Node::And(left, right) => self.and(left, right, current),
            Node::Not(operand) => self.or_null(operand, current).map(|it| flag(!is_truthy(&it))),
            Node::Compare(how, left, right) => self.compare(*how, left, right, current),
            Node::Flatten(source) => self.flatten(source, &Node::Identity, current),
            Node::Projection { source, body } => self.project_list(source, body, current),
            Node::ValueProjection { source, body } => self.project_map(source, body, current),
            Node::Filter { source, body, condition } => {
                self.filter(source, condition, body, current)
            }
            Node::List(_) | Node::Map(_) if matches!(current, Current::Value(Value::Null)) => NULL,
            Node::List(items) => self.list(items, current),
            Node::Map(entries) => self.map(entries, current),
            Node::Call(call) => self.call(call, current),
            Node::Reference(_) => Err(Error::invalid("`&` is only for the argument of a function")),
        }
    }

    /// Reads a missing key as null, as every operator does but `.`, `[0]` and the right of `&&`.
    pub fn or_null<'v>(&'v self, node: &'v Node, current: Current<'v>) -> Found<'v> {
        missing_as_null(self.evaluate(node, current))
    }

    /// The source of `[]`, `[?…]` and `.*`, where Kyverno reads a failed call as null too.
    fn leniently<'v>(&'v self, node: &'v Node, current: Current<'v>) -> Found<'v> {
        match self.evaluate(node, current) {
            Err(Error::NotFound(_) | Error::Invalid(_)) => NULL,
            other => other,
        }
    }

    fn field<'v>(&'v self, name: &Str, current: Current<'v>) -> Found<'v> {
        let found = match current {
            Current::Value(Value::Map(map)) => {
                self.budget.owe(name.len() / 16);
                map.get(name).map(Cow::Borrowed)
            }
            Current::Value(_) => return NULL,
            Current::Root(root) => root.field(name)?.map(|value| {
                match self.loaded.iter().find(|slot| slot.get().is_none()) {
                    Some(slot) => Cow::Borrowed(slot.get_or_init(|| value)),
                    None => Cow::Owned(value),
                }
            }),
        };
        found.ok_or_else(|| Error::NotFound(name.clone()))
    }

    fn apply<'v>(&'v self, node: &'v Node, input: Cow<'v, Value>) -> Found<'v> {
        match input {
            Cow::Borrowed(input) => self.evaluate(node, Current::Value(input)),
            Cow::Owned(input) => {
                Ok(Cow::Owned(self.evaluate(node, Current::Value(&input))?.into_owned()))
            }
        }
    }

    fn child<'v>(&'v self, left: &'v Node, right: &'v Node, current: Current<'v>) -> Found<'v> {
        match left {
            // `@.name` must not load every entry of the root.
            Node::Current | Node::Identity => self.evaluate(right, current),
            _ => self.apply(right, self.evaluate(left, current)?),
        }
    }

    fn pipe<'v>(&'v self, left: &'v Node, right: &'v Node, current: Current<'v>) -> Found<'v> {
        missing_as_null(self.apply(right, self.or_null(left, current)?))
    }

    fn or<'v>(&'v self, left: &'v Node, right: &'v Node, current: Current<'v>) -> Found<'v> {
        let left = self.or_null(left, current)?;
        if is_truthy(&left) { Ok(left) } else { self.or_null(right, current) }
    }

    fn and<'v>(&'v self, left: &'v Node, right: &'v Node, current: Current<'v>) -> Found<'v> {
        let left = self.or_null(left, current)?;
        if is_truthy(&left) { self.evaluate(right, current) } else { Ok(left) }
    }

    fn compare(
        &self,
        how: Comparison,
        left: &Node,
        right: &Node,
        current: Current<'_>,
    ) -> Found<'_> {
        let (left, right) = (self.or_null(left, current)?, self.or_null(right, current)?);
        Ok(flag(match (how, left.as_f64().zip(right.as_f64())) {
            (Comparison::Equal | Comparison::NotEqual, _) => {
                if left.type_name() == right.type_name() {
                    self.budget.spend_on_whole(&right)?;
                }
                (left == right) == (how == Comparison::Equal)
            }
            (_, None) => return NULL,
            (Comparison::Less, Some((left, right))) => left < right,
            (Comparison::LessOrEqual, Some((left, right))) => left <= right,
            (Comparison::Greater, Some((left, right))) => left > right,
            (Comparison::GreaterOrEqual, Some((left, right))) => left >= right,
        }))
    }

    fn slice(&self, slice: &Slice, current: Current<'_>) -> Found<'_> {
        let Current::Value(Value::List(items)) = current else { return NULL };
        let step = slice.step.unwrap_or(1);
        if step == 0 {
            return Err(Error::invalid("Invalid slice, step cannot be 0"));
        }
        self.budget.hold(size_of_val(items.as_slice()))?;
        let length = items.len() as i64;
        // Going backwards, the item at `start` is the last of the range and the one at `stop` is out.
        let bound = |index: i64| {
            let from_start = if index < 0 { index + length } else { index };
            from_start.saturating_add((step < 0).into()).clamp(0, length) as usize
        };
        let (low, high) =
            if step < 0 { (slice.stop, slice.start) } else { (slice.start, slice.stop) };
        let range = low.map_or(0, bound)..high.map_or(items.len(), bound);
        let chosen = items.get(range).unwrap_or_default().iter().cloned();
        let stride = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
        Ok(Cow::Owned(if step < 0 {
            chosen.rev().step_by(stride).collect()
        } else {
            chosen.step_by(stride).collect()
        }))
    }

    fn flatten(&self, source: &Node, body: &Node, current: Current<'_>) -> Found<'_> {
        let source = self.leniently(source, current)?;
        let Some(items) = source.as_list() else { return NULL };
        self.budget.spend(items.len())?;
        self.project(&mut items.iter().flat_map(spread), None, body)
    }

    fn project_list(&self, source: &Node, body: &Node, current: Current<'_>) -> Found<'_> {
        if let Node::Flatten(source) = source {
            return self.flatten(source, body, current);
        }
        let source = self.or_null(source, current)?;
        source.as_list().map_or(NULL, |items| self.project(&mut items.iter(), None, body))
    }

    fn project_map(&self, source: &Node, body: &Node, current: Current<'_>) -> Found<'_> {
        let source = self.leniently(source, current)?;
        source.as_map().map_or(NULL, |map| self.project(&mut map.values(), None, body))
    }

    fn filter(
        &self,
        source: &Node,
        condition: &Node,
        body: &Node,
        current: Current<'_>,
    ) -> Found<'_> {
        let source = self.leniently(source, current)?;
        source
            .as_list()
            .map_or(NULL, |items| self.project(&mut items.iter(), Some(condition), body))
    }

    fn project(
        &self,
        members: &mut dyn Iterator<Item = &Value>,
        condition: Option<&Node>,
        body: &Node,
    ) -> Found<'_> {
        let mut results = Vec::new();
        for member in members.map(Current::Value) {
            if let Some(condition) = condition {
                let _scope = self.budget.scope();
                if !is_truthy(&*self.or_null(condition, member)?) {
                    continue;
                }
            }
            let result = self.or_null(body, member)?;
            if !result.is_null() {
                self.budget.hold(size_of::<Value>())?;
                results.push(result.into_owned());
            }
        }
        self.budget.hold(COLLECTION_BYTES)?;
        Ok(Cow::Owned(results.into()))
    }

    fn list(&self, items: &[Node], current: Current<'_>) -> Found<'_> {
        let mut results = Vec::with_capacity(items.len());
        for item in items {
            results.push(self.or_null(item, current)?.into_owned());
        }
        self.built(results.into())
    }

    fn map(&self, entries: &[(Str, Node)], current: Current<'_>) -> Found<'_> {
        let mut results = Vec::with_capacity(entries.len());
        for (key, value) in entries {
            results.push((key.clone(), self.or_null(value, current)?.into_owned()));
        }
        self.built(Map::from_entries(results).into())
    }

    fn call(&self, call: &Call, current: Current<'_>) -> Found<'_> {
        let scope = self.budget.scope();
        let mut values = Vec::with_capacity(call.arguments.len());
        for argument in &call.arguments {
            let value = match argument {
                Node::Reference(_) => NULL,
                _ => self.or_null(argument, current),
            }?;
            self.budget.spend_on_surface(&value)?;
            values.push(value);
        }
        let arguments = Arguments { call, values: &values, evaluator: self };
        let result = self.built(call.function()?.apply(&arguments)?)?;
        scope.keep(&result)?;
        Ok(result)
    }

    fn built(&self, value: Value) -> Found<'_> {
        self.budget.spend_on_whole(&value)?;
        self.budget.hold(match &value {
            Value::String(text) => text.len(),
            Value::List(items) => COLLECTION_BYTES + size_of_val(items.as_slice()),
            Value::Map(map) => COLLECTION_BYTES + size_of_val(map.entries()),
            _ => 0,
        })?;
        Ok(Cow::Owned(value))
    }
}

fn missing_as_null(found: Found<'_>) -> Found<'_> {
    if let Err(Error::NotFound(_)) = found { NULL } else { found }
}

fn flag(flag: bool) -> Cow<'static, Value> {
    Cow::Owned(flag.into())
}

fn is_truthy(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(flag) => *flag,
        Value::Int(_) | Value::Float(_) => true,
        Value::String(text) => !text.is_empty(),
        Value::List(items) => !items.is_empty(),
        Value::Map(map) => !map.is_empty(),
    }
}

fn item(current: Current<'_>, index: i64) -> Option<&Value> {
    let Current::Value(Value::List(items)) = current else { return None };
    let index = if index < 0 { index + items.len() as i64 } else { index };
    items.get(usize::try_from(index).ok()?)
}

/// The items of a list, or any other value alone.
fn spread(value: &Value) -> &[Value] {
    value.as_list().unwrap_or(std::slice::from_ref(value))
}
