//! What the schemas say about a value's type.

use std::collections::VecDeque;

use kanon_api::closest;
use kanon_api::schema::{Schema, Type};
use kanon_engine::ApiResource;
use kanon_value::{Map, Str, Value};

use crate::lint::kinds::Kinds;

/// A value with more alternatives than this counts as unknown.
const MAX_ALTERNATIVES: usize = 64;
/// How many fields to look at for one that was written at the wrong level.
const MAX_SEARCHED: usize = 400;
const MAX_LABEL_BYTES: usize = 200;
const MAX_CONSTANTS: usize = 64;

#[derive(Clone)]
struct Alternative {
    schema: Schema,
    /// How many lists an expression has put around it.
    lists: usize,
}

impl Alternative {
    /// For a value that no kind declares.
    fn of(schema: Map) -> Self {
        Self { schema: Schema::from_open_api(&schema.into()), lists: 0 }
    }

    fn value_type(&self) -> Type {
        if self.lists > 0 { Type::List } else { self.schema.value_type() }
    }

    fn takes_any_field(&self) -> bool {
        match self.value_type() {
            Type::Any => true,
            Type::Object => self.schema.keeps_unknown_fields() || self.schema.fields().is_empty(),
            _ => false,
        }
    }
}

/// One of several schemas. The default has none, and stands for any value.
#[derive(Clone, Default)]
pub(super) struct Shape {
    alternatives: Vec<Alternative>,
    /// Such as `Pod.spec.containers[]`. Without a schema, it is the known end of the path.
    label: String,
    /// What the policy itself writes for it, or for its items: a constant, or a field's default.
    constants: Vec<Str>,
    is_constant: bool,
}

impl Shape {
    pub fn of(known_kinds: &Kinds, kinds: Option<Vec<&ApiResource>>) -> Self {
        let kinds = kinds.unwrap_or_default();
        let mut names: Vec<&str> = kinds.iter().map(|known| known.kind.kind.as_str()).collect();
        names.dedup();
        let label = match names.as_slice() {
            [only] => (*only).to_owned(),
            several => format!("({})", several.join("|")),
        };
        let schemas = kinds
            .iter()
            .map(|it| Some(Alternative { schema: known_kinds.schema(&it.kind)?, lists: 0 }));
        Self::new(schemas.collect::<Option<_>>().unwrap_or_default(), label)
    }

    fn new(alternatives: Vec<Alternative>, label: String) -> Self {
        let is_bounded = alternatives.len() <= MAX_ALTERNATIVES && label.len() <= MAX_LABEL_BYTES;
        if is_bounded { Self { alternatives, label, ..Self::default() } } else { Self::default() }
    }

    /// A value of which only the name is known.
    pub fn named(label: &str) -> Self {
        Self::new(Vec::new(), label.into())
    }

    /// A string that is one of `values`, or any if there are none.
    pub fn string(label: &str, values: &[&str]) -> Self {
        let values: Vec<Value> = values.iter().map(|it| Value::from(*it)).collect();
        let schema = Map::from_iter([("type", Value::from("string")), ("enum", values.into())]);
        Self::new(vec![Alternative::of(schema)], label.into())
    }

    /// The field of a request, besides its objects and its user.
    pub fn of_request(name: &str) -> Self {
        let label = format!("request.{name}");
        match name {
            "operation" => Self::string(&label, &["CONNECT", "CREATE", "DELETE", "UPDATE"]),
            "name" | "namespace" => Self::string(&label, &[]),
            _ => Self::named(&label),
        }
    }

    pub fn of_constants(texts: impl IntoIterator<Item = impl Into<Str>>) -> Self {
        let constants = texts.into_iter().take(MAX_CONSTANTS).map(Into::into).collect();
        Self { constants, is_constant: true, ..Self::default() }
    }

    /// This value, or `default` where it is absent.
    pub fn or_default(mut self, default: &Self) -> Self {
        let room = MAX_CONSTANTS.saturating_sub(self.constants.len());
        self.constants.extend(default.constants.iter().take(room).cloned());
        self
    }

    pub fn constants(&self) -> &[Str] {
        &self.constants
    }

    /// Its constants, if it is nothing else.
    pub fn written(&self) -> &[Str] {
        if self.is_constant { &self.constants } else { &[] }
    }

    pub fn has_constant(&self, text: &str) -> bool {
        self.constants.iter().any(|own| own == text)
    }

    /// All that it may be. It is empty unless every alternative has an enum.
    pub fn enum_values(&self) -> Vec<&str> {
        let each = self.alternatives.iter().map(|it| {
            Some(it.schema.enum_values()).filter(|values| it.lists == 0 && !values.is_empty())
        });
        let mut values = each.collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        values.retain(|value| !value.is_empty());
        values.sort_unstable();
        values.dedup();
        values
    }

    pub fn is_built_in(&self) -> bool {
        !self.is_unknown() && self.alternatives.iter().all(|it| !it.schema.type_name().is_empty())
    }

    pub fn is_list(&self) -> bool {
        self.value_type() == Some(Type::List)
    }

    /// Whether it is a string, a number or a boolean.
    pub fn is_single(&self) -> bool {
        match self.value_type() {
            Some(Type::String | Type::Integer | Type::Number | Type::Boolean | Type::Scalar) => {
                true
            }
            Some(_) => false,
            None => !self.written().is_empty(),
        }
    }

    /// The items of a list, or else the value itself.
    pub fn members(&self) -> Self {
        if self.is_list() { self.items() } else { self.clone() }
    }

    pub fn label(&self) -> &str {
        &self.label
    }

    pub fn is_unknown(&self) -> bool {
        self.alternatives.is_empty()
    }

    /// The type, if all alternatives agree on it.
    pub fn value_type(&self) -> Option<Type> {
        let first = self.alternatives.first()?.value_type();
        self.alternatives.iter().all(|other| other.value_type() == first).then_some(first)
    }

    pub fn or(&self, other: &Self) -> Self {
        if self.is_unknown() || other.is_unknown() {
            return Self::default();
        }
        let alternatives = [&self.alternatives[..], &other.alternatives[..]].concat();
        Self::new(alternatives, self.label.clone()).or_default(self).or_default(other)
    }

    /// `None` if no alternative can have the field.
    pub fn field(&self, name: &str) -> Option<Self> {
        let mut found = Vec::new();
        for alternative in &self.alternatives {
            match alternative.schema.field(name).filter(|_| alternative.lists == 0) {
                Some(schema) => found.push(Alternative { schema, lists: 0 }),
                None if alternative.takes_any_field() => {
                    return Some(Self::named(&format!("{}.{name}", self.label)));
                }
                None => {}
            }
        }
        (self.is_unknown() || !found.is_empty())
            .then(|| Self::new(found, format!("{}.{name}", self.label)))
    }

    /// The items of a list. Of anything else, nothing is known.
    pub fn items(&self) -> Self {
        let items = self.alternatives.iter().map(|Alternative { schema, lists }| {
            Some(match lists.checked_sub(1) {
                Some(lists) => Alternative { schema: schema.clone(), lists },
                None => Alternative { schema: schema.items()?, lists: 0 },
            })
        });
        let is_made = self.alternatives.first().is_some_and(|first| first.lists > 0);
        let label = if is_made { self.label.clone() } else { format!("{}[]", self.label) };
        let mut alternatives: Vec<_> = items.collect::<Option<_>>().unwrap_or_default();
        if is_made && alternatives.iter().any(|it| it.value_type() == Type::Any) {
            alternatives.clear();
        }
        Self { is_constant: self.is_constant, ..Self::new(alternatives, label).or_default(self) }
    }

    pub fn listed(mut self) -> Self {
        if self.is_unknown() {
            self.alternatives.push(Alternative::of(Map::default()));
        }
        self.alternatives.iter_mut().for_each(|alternative| alternative.lists += 1);
        self
    }

    /// Why [`field`](Self::field) gave nothing, and what was probably meant.
    pub fn why_not(&self, name: &str) -> (String, Option<String>) {
        let label = &self.label;
        match self.value_type() {
            Some(Type::List) => {
                let items = self.items();
                let advice = (!items.is_unknown() && items.field(name).is_some())
                    .then(|| format!("`{name}` is a field of each item"));
                (format!("{label} is a list, and has no field `{name}`"), advice)
            }
            _ => (format!("{label} has no field `{name}`"), self.meant_by(name)),
        }
    }

    fn meant_by(&self, name: &str) -> Option<String> {
        let fields: Vec<(Str, Schema)> =
            self.alternatives.iter().flat_map(|it| it.schema.fields()).collect();
        let similar = closest(name, fields.iter().map(|(field, _)| field.as_str()));
        let meant = similar.map(String::from).or_else(|| deeper(name, &fields))?;
        Some(format!("did you mean `{meant}`?"))
    }
}

/// The shortest path below `fields` that ends in `name`.
fn deeper(name: &str, fields: &[(Str, Schema)]) -> Option<String> {
    let mut queue: VecDeque<(String, Schema)> =
        fields.iter().map(|(field, schema)| (field.to_string(), schema.clone())).collect();
    for _ in 0..MAX_SEARCHED {
        let (path, schema) = queue.pop_front()?;
        let (path, schema) = schema.items().map_or((path.clone(), schema), |it| (path + "[]", it));
        for (field, child) in schema.fields() {
            if field == name {
                return Some(format!("{path}.{name}"));
            }
            queue.push_back((format!("{path}.{field}"), child));
        }
    }
    None
}
