//! Serializes a record with its fields in the order of their declaration, as Go writes JSON.

use kanon_value::Value;
use serde::{Serialize, Serializer};

use super::Shape;

/// An encoded value, and the shape of its type.
pub(crate) struct InOrder<'a>(pub &'a Value, pub &'a Shape);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self(Value::Map(map), Shape::Record(record)) => {
                let mut fields = Vec::with_capacity(map.len());
                record.for_each_field(&mut |field| {
                    let value = map.get(field.name());
                    fields.extend(value.map(|value| (field.name(), InOrder(value, field.shape))));
                });
                serializer.collect_map(fields)
            }
            Self(Value::List(items), Shape::List(shape)) => {
                serializer.collect_seq(items.iter().map(|item| InOrder(item, shape)))
            }
            Self(value, _) => value.serialize(serializer),
        }
    }
}
