//! Writes shapes as structural OpenAPI schemas.

use kanon_value::{Map, Value, value};

use super::definitions::SchemaKinds;
use crate::typed::{Constraint, Field, Record, Shape};

const KEEP_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// The places where a status repeats a part of the spec, and that part. The copy has no descriptions,
/// which keeps each CRD small enough for the annotation that `kubectl apply` stores it in.
const AUTOGEN_COPIES: [(&[&str], &[&str]); 2] = [
    (&["rules", "items"], &["properties", "rules", "items"]),
    (&["configs", "additionalProperties", "properties", "spec"], &[]),
];

pub fn document_schema(kinds: &SchemaKinds) -> Value {
    let mut schema = Value::from(Writer { describe: true }.record(&kinds.document));
    // The API server has its own schema for metadata, and allows a CRD no other.
    schema.set_at(&["properties", "metadata"], value!({"type": "object"}));

    let spec = kinds
        .document
        .field("spec")
        .map(|spec| Writer { describe: false }.field(spec))
        .unwrap_or_default();
    for (copy, original) in AUTOGEN_COPIES {
        let copy =
            [&["properties", "status", "properties", "autogen", "properties"], copy].concat();
        if !schema.at(&copy).is_null() {
            schema.set_at(&copy, spec.at(original).clone());
        }
    }
    schema
}

#[derive(Clone, Copy)]
struct Writer {
    describe: bool,
}

impl Writer {
    fn shape(self, shape: &Shape) -> Map {
        let of_type = |name: &str, detail: Option<(&str, Value)>| {
            [("type", name.into())].into_iter().chain(detail).collect()
        };
        match shape {
            Shape::Any => Map::from_iter([(KEEP_UNKNOWN, true)]),
            Shape::Bool => of_type("boolean", None),
            Shape::Int32 => of_type("integer", Some(("format", "int32".into()))),
            Shape::Int64 => of_type("integer", Some(("format", "int64".into()))),
            Shape::String | Shape::Enum { listed: false, .. } => of_type("string", None),
            Shape::Time => of_type("string", Some(("format", "date-time".into()))),
            Shape::Enum { names, .. } => of_type("string", Some(("enum", strings(names)))),
            Shape::List(items) => of_type("array", Some(("items", self.shape(items).into()))),
            Shape::Map(values) => {
                of_type("object", Some(("additionalProperties", self.shape(values).into())))
            }
            Shape::Record(record) => self.record(record),
        }
    }

    fn record(self, record: &Record) -> Map {
        let (mut properties, mut required) = (Map::new(), Vec::new());
        record.for_each_field(&mut |field| {
            properties.insert(field.name(), self.field(field));
            if field.required {
                required.push(field.name());
            }
        });
        let mut schema =
            Map::from_iter([("type", Value::from("object")), ("properties", properties.into())]);
        if !required.is_empty() {
            schema.insert("required", strings(&required));
        }
        let requiring = |keys: &[&str]| Map::from_iter([("required", strings(keys))]);
        match record.constraint {
            Some(Constraint::ExactlyOne(keys)) => {
                schema.insert("oneOf", Value::from_iter(keys.chunks(1).map(requiring)))
            }
            Some(Constraint::NotTogether(keys)) => schema.insert("not", requiring(keys)),
            None => None,
        };
        self.add_description(&mut schema, record.description);
        schema
    }

    fn field(self, field: &Field) -> Value {
        let mut schema = self.shape(field.shape);
        let smallest = if matches!(field.shape, Shape::List(_)) { "minItems" } else { "minLength" };
        let keywords: [(&str, Option<Value>); 10] = [
            ("default", field.default.map(|default| default.to_value())),
            ("minimum", field.minimum.map(Value::from)),
            ("maxLength", field.max_length.map(Value::from)),
            (smallest, field.non_empty.then(|| 1.into())),
            ("format", field.duration.then(|| "duration".into())),
            (KEEP_UNKNOWN, field.open.then(|| true.into())),
            ("x-kubernetes-map-type", field.atomic.then(|| "atomic".into())),
            ("x-kubernetes-list-type", field.unique.then(|| "set".into())),
            ("x-kubernetes-list-type", field.keyed_by_name.then(|| "map".into())),
            ("x-kubernetes-list-map-keys", field.keyed_by_name.then(|| strings(&["name"]))),
        ];
        for (keyword, value) in keywords {
            if let Some(value) = value {
                schema.insert(keyword, value);
            }
        }
        self.add_description(&mut schema, field.description);
        schema.into()
    }

    fn add_description(self, schema: &mut Map, doc_comment: &str) {
        if self.describe && !doc_comment.is_empty() {
            schema.insert("description", doc_comment.trim());
        }
    }
}

fn strings(texts: &[&str]) -> Value {
    texts.iter().copied().collect()
}
