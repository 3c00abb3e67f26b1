//! Makes random objects out of the fields and constants that a policy mentions.

use std::collections::BTreeMap;

use fastrand::Rng;
use kanon_api::schema::{Schema, Type};
use kanon_value::{Map, Str, Value};

use super::dictionary::Dictionary;
use super::format::Format;
use super::recipe::{self, Ingredient};

const DEEPEST: usize = 12;
const LONGEST_LIST: i64 = 12;
/// Where Pods are, which a policy for Pods does not mention.
const WAYS_DOWN: [&str; 4] = ["spec", "template", "jobTemplate", "containers"];
const RESOURCES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
/// The API server gives the values of these annotations and labels a meaning, and checks them.
const CHECKED_KEYS: [&str; 4] = [
    "kubernetes.io/config.mirror",
    "pod-security.kubernetes.io/",
    "apparmor.security.",
    "seccomp.security.",
];

pub struct Maker {
    pub random: Rng,
    dictionary: Dictionary,
    texts: BTreeMap<Format, Vec<Str>>,
    /// How likely a field that the policy mentions is to be there.
    density: f32,
    /// Whether the policy may read a field, or test for a value, that no recipe covers.
    pub is_partial: bool,
}

impl Maker {
    pub fn new(dictionary: Dictionary, seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            dictionary,
            texts: BTreeMap::new(),
            density: 0.0,
            is_partial: false,
        }
    }

    /// `object` with some fields added, changed or removed: a few, or if `is_leap` many.
    pub fn vary(&mut self, object: &Value, schema: &Schema, is_leap: bool) -> Value {
        self.density = 0.3 + 0.7 * self.random.f32();
        let rate = if is_leap { 1.0 } else { 0.05 + 0.2 * self.random.f32() };
        let mut object = self.vary_fields(object, schema, rate, 0);
        if let Some(schema) = schema.field("metadata") {
            let metadata = self.vary_fields(object.at(&["metadata"]), &schema, rate, 1);
            object.set_at(&["metadata"], metadata);
        }
        for field in ["name", "namespace"] {
            if !object.at(&["metadata", field]).is_null() && self.random.f32() < rate / 3.0 {
                object.set_at(&["metadata", field], self.text(Format::Name));
            }
        }
        object
    }

    fn vary_fields(&mut self, value: &Value, schema: &Schema, rate: f32, depth: usize) -> Value {
        let mut fields = value.as_map().cloned().unwrap_or_default();
        let (recipe, is_custom) = (recipe::of(schema), schema.type_name().is_empty());
        // A custom kind's schema may allow values that no format here gives.
        self.is_partial |= is_custom;
        for (name, inner) in schema.fields() {
            let is_way_down = WAYS_DOWN.contains(&name.as_str());
            let is_mentioned = self.dictionary.words.contains(&name);
            let is_fixed = depth == 0
                && matches!(name.as_str(), "apiVersion" | "kind" | "metadata")
                || schema.type_name() == "meta.v1.ObjectMeta"
                    && matches!(name.as_str(), "name" | "namespace");
            let ingredient = match recipe.and_then(|recipe| recipe.fields.get(&name)) {
                _ if is_fixed || depth > DEEPEST => continue,
                Some(ingredient) => ingredient,
                None if is_custom && name != "status" => &Ingredient::Format(Format::Any),
                None => {
                    // Beside `containers`, ephemeral ones are tried as twins.
                    let is_twin = name == "ephemeralContainers"
                        && self.dictionary.words.contains("containers");
                    self.is_partial |= is_mentioned && !is_twin;
                    continue;
                }
            };
            if let (Ingredient::Choices(choices), true) = (ingredient, is_mentioned) {
                let all = inner.items().unwrap_or_else(|| inner.clone()).enum_values().len();
                self.is_partial |= all == 0 || all > choices.len();
            }
            let is_rival = recipe.is_some_and(|it| it.one_of.contains_key(&name));
            let is_label = name == "metadata"
                && ["labels", "annotations"].iter().any(|it| self.dictionary.words.contains(*it));
            if !(is_mentioned || is_way_down || is_rival || is_label) {
                continue;
            }
            let old = fields.get(&name).cloned();
            let is_nested = matches!(ingredient, Ingredient::Format(Format::Any))
                && old.as_ref().is_some_and(|it| it.as_map().is_some() || it.as_list().is_some());
            let density = if is_rival && !is_mentioned { 0.1 } else { self.density };
            if is_nested && (is_way_down || self.random.f32() >= rate / 4.0) {
                fields.insert(
                    name,
                    self.vary_within(&old.unwrap_or_default(), &inner, rate, depth + 1),
                );
            } else if self.random.f32() >= rate && !is_nested {
            } else if is_way_down || self.random.f32() < density {
                if let Some(recipe) = recipe.filter(|_| is_rival) {
                    fields.retain(|key, _| !recipe.one_of.contains_key(key));
                }
                fields.insert(name, self.make(ingredient, &inner, depth + 1));
            } else {
                fields.remove(&name);
            }
        }
        fields.into()
    }

    fn vary_within(&mut self, value: &Value, schema: &Schema, rate: f32, depth: usize) -> Value {
        let any = Ingredient::Format(Format::Any);
        match (value, schema.items()) {
            (Value::List(items), Some(item)) => {
                let mut items =
                    Vec::from_iter(items.iter().map(|it| self.vary_within(it, &item, rate, depth)));
                if items.len() < 2 && self.random.f32() < rate / 4.0 {
                    items.extend((0..self.length()).map(|_| self.make(&any, &item, depth)));
                }
                items.into()
            }
            (Value::Map(_), _) if schema.value_type() == Type::Object => {
                self.vary_fields(value, schema, rate, depth)
            }
            _ if self.random.f32() < rate => self.make(&any, schema, depth),
            _ => value.clone(),
        }
    }

    fn make(&mut self, ingredient: &Ingredient, schema: &Schema, depth: usize) -> Value {
        if let Some(item) = schema.items() {
            let count = self.length();
            let mut items = Vec::from_iter((0..count).map(|_| self.make(ingredient, &item, depth)));
            if item.value_type() != Type::Object {
                items.dedup();
            }
            return items.into();
        }
        let format = match ingredient {
            Ingredient::Choices(choices) => {
                return self.random.choice(choices).cloned().unwrap_or_default();
            }
            Ingredient::Format(format) => *format,
        };
        match (format, schema.value_type()) {
            (Format::Labels, _) => self.map(Format::Key, Format::LabelValue),
            (Format::Annotations, _) => self.map(Format::Key, Format::Text),
            (Format::Data, _) => self.map(Format::DataKey, Format::Text),
            (Format::Resources, _) => {
                let mut amounts = Map::new();
                for name in RESOURCES {
                    let is_mentioned = self.dictionary.words.contains(name)
                        || self.dictionary.texts.contains(name);
                    if self.random.f32() < if is_mentioned { self.density } else { 0.1 } {
                        amounts.insert(name, self.text(Format::Quantity));
                    }
                }
                amounts.into()
            }
            (Format::Port, _) => self.number().clamp(1, 65535).into(),
            (Format::Number, _) | (Format::Any, Type::Integer | Type::Number) => {
                self.number().into()
            }
            (Format::Any, Type::Boolean) => self.random.bool().into(),
            (Format::Any, Type::Object) => self.vary_fields(&Value::Null, schema, 1.0, depth),
            (Format::Any, Type::Map)
                if schema.values().is_some_and(|it| it.value_type() == Type::String) =>
            {
                self.map(Format::Key, Format::Text)
            }
            (Format::Any, Type::Map | Type::Any) => Value::empty_map(),
            (Format::Any, _) => match self.random.choice(schema.enum_values()) {
                Some(listed) => listed.into(),
                None => self.text(Format::Text).into(),
            },
            (format, _) => self.text(format).into(),
        }
    }

    fn map(&mut self, keys: Format, values: Format) -> Value {
        let mut map = Map::new();
        let most = if self.random.u8(..8) == 0 { 64 } else { 6 };
        for _ in 0..self.random.u8(1..most) {
            let key = self.text(keys);
            if CHECKED_KEYS.iter().any(|checked| key.contains(checked)) {
                self.is_partial = true;
            } else {
                map.insert(key, self.text(values));
            }
        }
        map.into()
    }

    fn length(&mut self) -> i64 {
        match self.random.u8(..32) {
            0 => self.number().clamp(1, LONGEST_LIST),
            1..8 => 2,
            _ => 1,
        }
    }

    fn number(&mut self) -> i64 {
        let named = self.random.choice(&self.dictionary.numbers).filter(|_| self.random.bool());
        let usual = self.random.choice([0, 1, 2, 80, 1000, 50_000]);
        named.copied().or(usual).unwrap_or_default().clamp(0, i32::MAX.into())
    }

    fn text(&mut self, format: Format) -> Str {
        let Dictionary { texts, words, .. } = &self.dictionary;
        let named = self.texts.entry(format).or_insert_with(|| {
            // An expression may name a label as a field, or a registry without an image.
            let words = words.iter().filter(|_| format == Format::Key).cloned();
            let images = (texts.iter().filter(|it| format == Format::Image && it.contains('.')))
                .map(|registry| Str::from(format!("{registry}/app:1")));
            texts
                .iter()
                .cloned()
                .chain(words)
                .chain(images)
                .filter(|it| format.allows(it))
                .collect()
        });
        let usual = self.random.choice(format.usual()).copied().unwrap_or_default();
        let named = self.random.choice(named.iter()).filter(|_| self.random.u8(..3) > 0);
        named.cloned().unwrap_or_else(|| usual.into())
    }
}
