//! Where a field is, in a way that holds when lists are patched or reordered.

use std::fmt;

use kanon_value::{FieldPath, Segment, Str, Value};

/// The fields that tell a list's items apart.
const ITEM_KEYS: [&str; 4] = ["name", "containerPort", "port", "key"];

#[derive(Clone, Debug, PartialEq)]
enum Step {
    Key(Str),
    /// The item that has this value in this field.
    Item(&'static str, Value),
    /// The item that is this scalar.
    Member(Value),
    Index(usize),
}

/// A path that selects a list's item by its name, where it has one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Address(Vec<Step>);

impl Address {
    pub fn of(object: &Value, path: &FieldPath) -> Self {
        let mut parent = Some(object);
        let step = |segment: &Segment| match segment {
            Segment::Key(key) => {
                parent = parent.and_then(|it| it.get(key));
                Step::Key(key.clone())
            }
            Segment::Index(index) => {
                let items = parent.and_then(Value::as_list).unwrap_or_default();
                parent = items.get(*index);
                let named = parent.and_then(Step::naming);
                named
                    .filter(|it| it.position_in(items) == Some(*index))
                    .unwrap_or(Step::Index(*index))
            }
        };
        Self(path.segments().iter().map(step).collect())
    }

    #[must_use]
    pub fn concat(&self, rest: &Self) -> Self {
        Self([&self.0[..], &rest.0].concat())
    }

    /// What is left of it below a field that is `depth` steps down.
    #[must_use]
    pub fn below(&self, depth: usize) -> Self {
        Self(self.0.get(depth..).unwrap_or_default().to_vec())
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }

    pub fn has_key_at(&self, depth: usize, key: &str) -> bool {
        matches!(self.0.get(depth), Some(Step::Key(own)) if own == key)
    }

    /// The field's path in `object`, as far as that has it.
    pub fn nearest_in(&self, mut object: &Value) -> FieldPath {
        let follow = |step: &Step| {
            if let Step::Key(key) = step {
                object = object.get(key)?;
                return Some(Segment::Key(key.clone()));
            }
            let items = object.as_list()?;
            let index = step.position_in(items)?;
            object = items.get(index)?;
            Some(index.into())
        };
        self.0.iter().map_while(follow).collect()
    }

    pub fn value_in<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        let path = self.nearest_in(object);
        object.resolve(&path).filter(|_| path.segments().len() == self.depth())
    }
}

impl Step {
    fn naming(item: &Value) -> Option<Self> {
        let is_scalar = |it: &&Value| it.as_str().is_some() || it.as_i64().is_some();
        let field = |key| Some(Self::Item(key, item.get(key).filter(is_scalar)?.clone()));
        let member = || Some(item).filter(is_scalar).cloned().map(Self::Member);
        ITEM_KEYS.into_iter().find_map(field).or_else(member)
    }

    fn position_in(&self, items: &[Value]) -> Option<usize> {
        match self {
            Self::Key(_) => None,
            Self::Item(key, value) => items.iter().position(|it| it.get(key) == Some(value)),
            Self::Member(value) => items.iter().position(|it| it == value),
            Self::Index(index) => Some(*index).filter(|it| *it < items.len()),
        }
    }
}

/// `spec.containers[name=app].args[2]`. A scalar item may be a password, so only a constant is spelt out.
impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(position, step)| match step {
            Step::Key(key) => write!(out, "{}{key}", if position == 0 { "" } else { "." }),
            Step::Item(key, Value::String(name)) => write!(out, "[{key}={name}]"),
            Step::Item(key, number) => write!(out, "[{key}={number}]"),
            Step::Member(Value::String(it))
                if it.bytes().all(|it| matches!(it, b'A'..=b'Z' | b'_')) =>
            {
                write!(out, "[{it}]")
            }
            Step::Member(_) => out.write_str("[]"),
            Step::Index(index) => write!(out, "[{index}]"),
        })
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn an_item_is_found_by_its_name_in_another_order() {
        let rendered =
            value!({"containers": [{"name": "new"}, {"name": "app", "add": ["A", "B"]}]});
        let path = FieldPath::of(&["containers"]).join(1).join("add").join(1);
        let address = Address::of(&rendered, &path);
        assert_eq!(address.to_string(), "containers[name=app].add[B]");
        let base = value!({"containers": [{"name": "app", "add": ["B"]}]});
        assert_eq!(address.nearest_in(&base).pointer(), "/containers/0/add/0");
        let other = value!({"containers": [{"name": "x"}, {"name": "y"}]});
        assert_eq!(address.nearest_in(&other).pointer(), "/containers");
        assert_eq!(address.value_in(&other), None);
    }

    #[test]
    fn the_second_of_two_namesakes_keeps_its_index() {
        let object = value!({"env": [{"name": "A"}, {"name": "A"}]});
        assert_eq!(Address::of(&object, &FieldPath::of(&["env"]).join(1)).to_string(), "env[1]");
    }
}
