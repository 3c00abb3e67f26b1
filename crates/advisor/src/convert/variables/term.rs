//! A value that a classic rule reads, as CEL: where it is, when it is there, and its type.

use kanon_api::schema::{Schema, Type};
use kanon_value::{Str, Value};

use super::image_fields::ImagePart;
use crate::convert::cel::{self, Cel, Relation, TRUE, all, call, choice, raw};

/// What is known of a value's type.
#[derive(Clone, Debug)]
pub enum Shape {
    Of(Type),
    List(Box<Shape>),
    /// The same place in each of the kinds that have it.
    Schemas(Vec<Schema>),
    /// To a classic rule an object with `items`, and in CEL those items. With their plural.
    Listing(Box<Shape>, String),
    /// Text to a classic rule, and a duration in CEL.
    Duration,
    /// Something that a classic rule reads by other fields than CEL does.
    Image(ImagePart),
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
            Value::List(items) => return Self::list_of(Self::common(items.iter().map(Self::of))),
            Value::Map(_) => Type::Map,
        })
    }

    /// The first of `shapes`, if all are of its type.
    pub fn common(shapes: impl IntoIterator<Item = Self>) -> Self {
        let common = |a: Self, b: Self| if a.kind() == b.kind() { a } else { Self::ANY };
        shapes.into_iter().reduce(common).unwrap_or(Self::ANY)
    }

    pub fn schema(&self) -> Option<&Schema> {
        if let Self::Schemas(schemas) = self { schemas.first() } else { None }
    }

    pub fn kind(&self) -> Type {
        match self {
            Self::Of(kind) => *kind,
            Self::Duration => Type::String,
            Self::Image(_) | Self::Listing(..) => Type::Object,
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
    pub optional: Option<Cel>,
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
    /// A list that may hold nulls, at any depth.
    WithNulls,
    /// `{a: b}`.
    Fields(Vec<(Str, Term)>),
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

    pub fn list(parts: Vec<Self>) -> Self {
        let literals: Option<Vec<_>> = parts.iter().map(|it| it.as_literal().cloned()).collect();
        if let Some(literals) = literals {
            return Self::literal(&literals.into());
        }
        let value = cel::list(parts.iter().map(Self::or_null), false);
        let shape = Shape::list_of(Shape::common(parts.iter().map(|it| it.shape.clone())));
        Self { origin: TermOrigin::Parts(parts), ..Self::new(value, shape) }
    }

    pub fn map(fields: Vec<(Str, Self)>) -> Self {
        let entries = fields.iter().map(|(key, it)| (cel::string(key), it.or_null()));
        let term = Self::of(cel::map(entries, false), Type::Map);
        Self { origin: TermOrigin::Fields(fields), ..term }
    }

    pub fn absent() -> Self {
        Self::literal(&Value::Null)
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
        let known = match (&self.origin, &self.shape) {
            (TermOrigin::Literal(value), _) => Term::literal(value.at(&[key])),
            (TermOrigin::Fields(fields), _) => {
                let found = fields.iter().find(|(name, _)| name == key);
                found.map_or_else(Self::absent, |(_, term)| term.clone())
            }
            (_, Shape::Listing(items, plural)) if key == "items" => {
                return Self { name: plural.clone(), shape: (**items).clone(), ..self.clone() };
            }
            (_, Shape::Listing(..)) => Self::absent(),
            (_, Shape::Image(part)) => return part.field(self, key),
            _ if is_identifier(key) => {
                let value = self.value.then(raw(format!(".{key}")));
                self.select(call("has", &value), value, &format!(".?{key}"), self.shape.field(key))
            }
            _ => Self { shape: self.shape.field(key), ..self.entry(&cel::string(key)) },
        };
        Self { name: key.into(), ..known }
    }

    /// The field whose name is computed.
    pub fn entry(&self, key: &Cel) -> Self {
        if let Shape::Image(ImagePart::ByContainer) = self.shape {
            return ImagePart::of_container(self, key);
        }
        let shape = match self.as_literal().and_then(Value::as_map) {
            Some(map) => Shape::common(map.values().map(Shape::of)),
            None => self.shape.values(),
        };
        let value = self.value.then(cel::group("[", [key.clone()], "]"));
        self.select(key.is_in(&self.value), value, &format!("[?{key}]"), shape)
    }

    fn select(&self, has: Cel, value: Cel, step: &str, shape: Shape) -> Self {
        let chain = if self.present == TRUE { Some(&self.value) } else { self.optional.as_ref() };
        Self {
            present: all([self.present.clone(), has]),
            not_null: self.not_null.clone(),
            optional: chain.map(|chain| chain.then(raw(step))),
            ..Self::new(value, shape)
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

    /// A negative index counts from the end.
    pub fn index(&self, index: i64) -> Self {
        let size = call("size", &self.value);
        match index {
            0.. => self.item_at(&raw(index.to_string())),
            _ => {
                let back = raw(index.unsigned_abs().to_string());
                let item = self.item_at(&raw(format!("{size} - {back}"))).found();
                item.only_if(all([self.present.clone(), size.compare(Relation::AtLeast, back)]))
            }
        }
    }

    pub fn item_at(&self, index: &Cel) -> Self {
        let is_long = call("size", &self.value).compare(Relation::Greater, index.clone());
        let value = self.value.then(raw(format!("[{index}]")));
        let item = self.select(is_long.clone(), value, &format!("[?{index}]"), self.shape.item());
        Self { not_null: all([self.not_null.clone(), is_long]), ..item }
    }

    /// The opposite of `present`, in the fewest words.
    pub fn absence(&self) -> Cel {
        match (&self.present, &self.optional) {
            (Cel::And(_), Some(chain)) => !chain.method("hasValue", ""),
            (present, _) => !present.clone(),
        }
    }

    pub fn or_value(&self, default: Cel) -> Cel {
        match &self.optional {
            Some(chain) if self.present != TRUE => chain.method_with("orValue", [default]),
            _ => choice(self.present.clone(), self.value.clone(), default),
        }
    }

    /// As [`Self::or_value`], for a default of another type.
    pub fn or_other(&self, default: Cel) -> Cel {
        match self.optional.is_some() || self.present == TRUE {
            true => self.or_value(default),
            false => choice(self.present.clone(), self.value.clone().dynamic(), default.dynamic()),
        }
    }

    /// Null where a classic rule reads null, and an error where it gets one.
    pub fn or_null(&self) -> Cel {
        match &self.not_null {
            Cel::Bool(true) => self.value.clone(),
            same if *same == self.present => self.or_other(raw("null")),
            not_null => choice(not_null.clone(), self.value.clone().dynamic(), raw("null")),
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
        match (&self.shape, self.kind()) {
            (Shape::Duration, _) => call("string", &self.value),
            (_, Type::String) => self.value.clone(),
            (_, Type::List | Type::Map | Type::Object) => call("json.marshal", &self.value),
            _ => call("string", &self.value),
        }
    }

    /// As it is written into a longer string.
    pub fn printed(&self) -> Cel {
        choice(self.not_null.clone(), self.text(), cel::string("null"))
    }
}
