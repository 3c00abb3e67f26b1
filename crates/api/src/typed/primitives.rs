//! [`Typed`] for scalars and containers.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kanon_value::{Map, Str, Value};

use super::{Shape, Typed};

macro_rules! scalars {
    ($($type:ty: $shape:ident, |$value:ident| $read:expr, |$this:ident| $encode:expr;)+) => {$(
        impl Typed for $type {
            const SHAPE: Shape = Shape::$shape;

            fn read($value: &Value) -> Self {
                $read.unwrap_or_default()
            }

            fn encode(&self) -> Value {
                let $this = self;
                $encode.into()
            }
        }
    )+};
}

scalars! {
    bool: Bool, |value| value.as_bool(), |flag| *flag;
    i32: Int32, |value| value.as_i64().and_then(|number| i32::try_from(number).ok()), |number| *number;
    i64: Int64, |value| value.as_i64(), |number| *number;
    usize: Int64, |value| value.as_i64().and_then(|number| usize::try_from(number).ok()), |number| *number;
    Str: String, |value| if let Value::String(text) = value { Some(text.clone()) } else { None }, |text| text.clone();
    Timestamp: Time, |value| value.as_str().and_then(parse_time), |time| format!("{time:.0}");
}

/// RFC 3339 only: jiff alone also takes a space for the `T`, no seconds, and a zone's name.
pub(super) fn parse_time(text: &str) -> Option<Timestamp> {
    let bytes = text.as_bytes();
    let has_zone = matches!(bytes, [.., b'Z'] | [.., b'+' | b'-', _, _, b':', _, _]);
    let has_seconds = matches!(bytes.get(10..17), Some([b'T', _, _, b':', _, _, b':']));
    (has_zone && has_seconds).then(|| text.parse().ok())?
}

impl Typed for Value {
    const SHAPE: Shape = Shape::Any;
    const OPTIONAL: bool = true;

    fn read(value: &Value) -> Self {
        value.clone()
    }

    fn encode(&self) -> Value {
        self.clone()
    }
}

impl<T: Typed> Typed for Option<T> {
    const SHAPE: Shape = T::SHAPE;
    const OPTIONAL: bool = true;

    fn read(value: &Value) -> Self {
        if value.is_null() { None } else { Some(T::read(value)) }
    }

    fn encode(&self) -> Value {
        match self {
            Some(inner) => inner.encode(),
            None => Value::Null,
        }
    }
}

macro_rules! pointers {
    ($($pointer:ident),+) => {$(
        impl<T: Typed> Typed for $pointer<T> {
            const SHAPE: Shape = T::SHAPE;
            const OPTIONAL: bool = T::OPTIONAL;

            fn read(value: &Value) -> Self {
                Self::new(T::read(value))
            }

            fn encode(&self) -> Value {
                T::encode(self)
            }
        }
    )+};
}

pointers!(Arc, Box);

// Plain loops: these are compiled once for each item type, and an iterator chain costs several times more.
impl<T: Typed> Typed for Vec<T> {
    const SHAPE: Shape = Shape::List(&T::SHAPE);

    fn read(value: &Value) -> Self {
        let values = value.as_list().unwrap_or_default();
        let mut items = Self::with_capacity(values.len());
        for item in values {
            items.push(T::read(item));
        }
        items
    }

    fn encode(&self) -> Value {
        let mut values = Vec::with_capacity(self.len());
        for item in self {
            values.push(item.encode());
        }
        values.into()
    }
}

impl<T: Typed> Typed for BTreeMap<Str, T> {
    const SHAPE: Shape = Shape::Map(&T::SHAPE);

    fn read(value: &Value) -> Self {
        let mut entries = Self::new();
        for (key, entry) in value.as_map().map(Map::entries).unwrap_or_default() {
            if !entry.is_null() {
                entries.insert(key.clone(), T::read(entry));
            }
        }
        entries
    }

    fn encode(&self) -> Value {
        let mut entries = Vec::with_capacity(self.len());
        for (key, entry) in self {
            entries.push((key.clone(), entry.encode()));
        }
        Map::from_entries(entries).into()
    }
}
