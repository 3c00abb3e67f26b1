//! A value that a classic rule reads, as CEL: where it is, when it is there, and its type.

use kanon_api::schema::{Schema, Type};
use kanon_value::Value;

use super::cel::{self, Cel, Relation, TRUE, all, call, choice, quote, raw};

/// What is known of a value's type.
#[derive(Clone, Debug)]
pub enum Shape {
    Of(Type),
    List(Box<Shape>),
    /// The same place in each of the kinds that have it.
    Schemas(Vec<Schema>),
}

impl Shape {
    pub const ANY: Self = Self::Of(Type::Any);
    pub const TEXT: Self = Self::Of(Type::String);

    pub fn list_of(item: Self) -> Self {
        Self::List(Box::new(item))
    }

    fn of(value: &Value) -> Self {
        Self::Of(match value {
            Value::Null => Type::Any,
            Value::Bool(_) => Type::Boolean,
            Value::Int(_) => Type::Integer,
            Value::Float(_) => Type::Number,
            Value::String(_) => Type::String,
            Value::List(items) => return Self::list_of(items.first().map_or(Self::ANY, Self::of)),
            Value::Map(_) => Type::Map,
        })
    }

    pub fn kind(&self) -> Type {
        match self {
            Self::Of(kind) => *kind,
            Self::List(_) => Type::List,
            Self::Schemas(schemas) => {
                let common = |a, b| if a == b { a } else { Type::Any };
                schemas.iter().map(Schema::value_type).reduce(common).unwrap_or(Type::Any)
            }
        }
    }

    fn step(&self, step: impl Fn(&Schema) -> Option<Schema>) -> Self {
        match self {
            Self::Schemas(schemas) => Self::Schemas(schemas.iter().filter_map(step).collect()),
            _ => Self::ANY,
        }
    }

    pub fn field(&self, key: &str) -> Self {
        self.step(|schema| schema.field(key).or_else(|| schema.values()))
    }

    pub fn values(&self) -> Self {
        self.step(Schema::values)
    }

    pub fn item(&self) -> Self {
        if let Self::List(item) = self { (**item).clone() } else { self.step(Schema::items) }
    }
}

#[derive(Clone, Debug)]
pub struct Term {
    /// An error in CEL unless `present` holds.
    pub value: Cel,
    pub present: Cel,
    /// False where a classic rule reads null. Where only `present` is false, it gets an error.
    pub not_null: Cel,
    /// The same as an optional, such as `object.spec.?volumes`.
    pub optional: Option<String>,
    /// The same list, but empty where it is not present.
    pub or_empty: Option<Cel>,
    pub shape: Shape,
    /// What the resource calls it, to name a loop's variable after.
    pub name: String,
    pub origin: TermOrigin,
}

/// What a term was made from, where that changes how it is used.
#[derive(Clone, Debug)]
pub enum TermOrigin {
    Other,
    Literal(Value),
    /// `[a, b]`.
    Parts(Vec<Term>),
    /// `keys(map)`.
    Keys(Cel),
    /// `collection || ''`.
    BlankIfEmpty,
    /// Kubernetes accepts no resource in which this is empty.
    NeverEmpty,
}

pub fn is_identifier(key: &str) -> bool {
    key.starts_with(|first: char| first.is_ascii_alphabetic())
        && key.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
        && !matches!(key, "in" | "true" | "false" | "null")
}

impl Term {
    pub fn new(value: Cel, shape: Shape) -> Self {
        Self {
            value,
            present: TRUE,
            not_null: TRUE,
            optional: None,
            or_empty: None,
            shape,
            name: String::new(),
            origin: TermOrigin::Other,
        }
    }

    pub fn of(value: Cel, kind: Type) -> Self {
        Self::new(value, Shape::Of(kind))
    }

    pub fn literal(value: &Value) -> Self {
        let term = Self::new(cel::literal(value), Shape::of(value));
        Self { origin: TermOrigin::Literal(value.clone()), ..term }
            .only_if(Cel::Bool(!value.is_null()))
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let TermOrigin::Literal(value) = &self.origin { Some(value) } else { None }
    }

    pub fn kind(&self) -> Type {
        self.shape.kind()
    }

    /// Null unless `condition` holds.
    pub fn only_if(self, condition: Cel) -> Self {
        if condition == TRUE {
            return self;
        }
        Self {
            present: all([condition.clone(), self.present]),
            not_null: all([condition, self.not_null]),
            optional: None,
            or_empty: None,
            ..self
        }
    }

    /// For use where its presence has been tested.
    pub fn found(&self) -> Self {
        Self { present: TRUE, not_null: TRUE, optional: None, or_empty: None, ..self.clone() }
    }

    /// As most operators read it: a missing key is null, and no error.
    pub fn missing_as_null(self) -> Self {
        Self { not_null: self.present.clone(), ..self }
    }

    pub fn field(&self, key: &str) -> Self {
        let parent = self.value.operand();
        let (value, step, has) = if is_identifier(key) {
            let value = raw(format!("{parent}.{key}"));
            (value.clone(), format!(".?{key}"), call("has", &value))
        } else {
            let (value, has) = (format!("{parent}[{}]", quote(key)), cel::string(key));
            (raw(value), format!("[?{}]", quote(key)), has.is_in(&self.value))
        };
        let chain = if self.present == TRUE { Some(parent) } else { self.optional.clone() };
        Self {
            present: all([self.present.clone(), has]),
            not_null: self.not_null.clone(),
            optional: chain.map(|chain| chain + &step),
            name: key.into(),
            ..Self::new(value, self.shape.field(key))
        }
    }

    /// [`Self::field`], knowing that a Pod's spec always has containers.
    pub fn member(&self, key: &str) -> Self {
        let field = self.field(key);
        if key == "containers" && self.present == TRUE && field.kind() == Type::List {
            Self { origin: TermOrigin::NeverEmpty, ..field.found() }
        } else {
            field
        }
    }

    pub fn index(&self, index: i64) -> Self {
        let is_long = call("size", &self.value).compare(Relation::Greater, raw(index.to_string()));
        Self {
            present: all([self.present.clone(), is_long.clone()]),
            not_null: all([self.not_null.clone(), is_long]),
            ..Self::new(raw(format!("{}[{index}]", self.value.operand())), self.shape.item())
        }
    }

    pub fn or_value(&self, default: Cel) -> Cel {
        match &self.optional {
            Some(chain) if self.present != TRUE => raw(format!("{chain}.orValue({default})")),
            _ => choice(self.present.clone(), self.value.clone(), default),
        }
    }

    pub fn list_or_empty(&self) -> Cel {
        self.or_empty.clone().unwrap_or_else(|| self.or_value(raw("[]")))
    }

    /// What to search or loop over: a map stands for its keys.
    pub fn members(&self) -> &Cel {
        if let TermOrigin::Keys(map) = &self.origin { map } else { &self.value }
    }

    pub fn text(&self) -> Cel {
        if self.kind() == Type::String { self.value.clone() } else { call("string", &self.value) }
    }
}
