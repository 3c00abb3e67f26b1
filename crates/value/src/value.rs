use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{FieldPath, Map, Segment};

/// An immutable string that clones in constant time, without allocating when it is short.
pub type Str = smol_str::SmolStr;

/// A JSON value. Clones share their contents; changing one copies only the path to the change.
#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    String(Str),
    List(Arc<Vec<Value>>),
    Map(Arc<Map>),
}

static NULL: Value = Value::Null;

impl Value {
    pub fn empty_map() -> Self {
        Map::new().into()
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Neither a list nor a map.
    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::List(_) | Self::Map(_))
    }

    pub fn as_bool(&self) -> Option<bool> {
        if let Self::Bool(flag) = self { Some(*flag) } else { None }
    }

    /// An integer, or a float that is exactly one.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Int(number) => Some(number),
            Self::Float(number) => exact_integer(number),
            _ => None,
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        if let Self::List(items) = self { Some(items) } else { None }
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    pub fn as_list_mut(&mut self) -> Option<&mut Vec<Value>> {
        if let Self::List(items) = self { Some(Arc::make_mut(items)) } else { None }
    }

    pub fn as_map_mut(&mut self) -> Option<&mut Map> {
        if let Self::Map(map) = self { Some(Arc::make_mut(map)) } else { None }
    }

    /// The value of `key`, or `None` if it is absent or this is not a map.
    #[inline]
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Value> {
        self.get(key)?;
        self.as_map_mut()?.get_mut(key)
    }

    /// The value under nested `keys`, or null if any is absent.
    pub fn at(&self, keys: &[&str]) -> &Value {
        keys.iter().try_fold(self, |value, key| value.get(key)).unwrap_or(&NULL)
    }

    /// The string under nested `keys`, or `""`, as Kubernetes reads an unset string.
    pub fn str_at(&self, keys: &[&str]) -> &str {
        self.at(keys).as_str().unwrap_or_default()
    }

    /// The list under nested `keys`, or an empty one.
    pub fn list_at(&self, keys: &[&str]) -> &[Value] {
        self.at(keys).as_list().unwrap_or_default()
    }

    /// Sets the value under nested `keys`, putting a map in place of anything else on the way.
    pub fn set_at(&mut self, keys: &[&str], value: impl Into<Value>) {
        let Some((key, rest)) = keys.split_first() else {
            *self = value.into();
            return;
        };
        if self.as_map().is_none() {
            *self = Self::empty_map();
        }
        if let Some(child) = self.as_map_mut().and_then(|map| map.get_or_insert_null(key)) {
            child.set_at(rest, value);
        }
    }

    /// Removes and returns the value under nested `keys`.
    pub fn remove_at(&mut self, keys: &[&str]) -> Option<Value> {
        match keys {
            [] => None,
            [key] => self.get(key).is_some().then(|| self.as_map_mut()?.remove(key))?,
            [key, rest @ ..] => self.get_mut(key)?.remove_at(rest),
        }
    }

    pub fn resolve(&self, path: &FieldPath) -> Option<&Value> {
        path.segments().iter().try_fold(self, |value, segment| match segment {
            Segment::Key(key) => value.get(key),
            Segment::Index(index) => value.as_list()?.get(*index),
        })
    }

    pub fn resolve_mut(&mut self, path: &FieldPath) -> Option<&mut Value> {
        path.segments().iter().try_fold(self, |value, segment| match segment {
            Segment::Key(key) => value.get_mut(key),
            Segment::Index(index) => value.as_list_mut()?.get_mut(*index),
        })
    }

    /// Removes the field or list item at `path`, if it is there.
    pub fn remove_path(&mut self, path: &FieldPath) -> Option<Value> {
        let mut parent = path.clone();
        match (parent.pop()?, self.resolve_mut(&parent)?) {
            (Segment::Key(key), parent) => parent.remove_at(&[&key]),
            (Segment::Index(index), parent) => {
                parent.as_list_mut().filter(|items| index < items.len()).map(|it| it.remove(index))
            }
        }
    }

    /// The JSON name of this value's type, for messages.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "boolean",
            Self::Int(_) | Self::Float(_) => "number",
            Self::String(_) => "string",
            Self::List(_) => "array",
            Self::Map(_) => "object",
        }
    }
}

fn exact_integer(number: f64) -> Option<i64> {
    let in_range = (i64::MIN as f64..i64::MAX as f64).contains(&number);
    (in_range && number.fract() == 0.0).then_some(number as i64)
}

/// JSON equality: `1` equals `1.0`.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a == b || a.to_bits() == b.to_bits(),
            (Self::Int(a), Self::Float(b)) | (Self::Float(b), Self::Int(a)) => {
                exact_integer(*b) == Some(*a)
            }
            (Self::String(a), Self::String(b)) => a == b,
            (Self::List(a), Self::List(b)) => Arc::ptr_eq(a, b) || a == b,
            (Self::Map(a), Self::Map(b)) => Arc::ptr_eq(a, b) || a == b,
            _ => false,
        }
    }
}

impl Eq for Value {}

impl Hash for Value {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Null => 0u8.hash(state),
            Self::Bool(flag) => (1u8, flag).hash(state),
            Self::Int(number) => (2u8, number).hash(state),
            Self::Float(number) => match exact_integer(*number) {
                Some(integer) => (2u8, integer).hash(state),
                None => (3u8, number.to_bits()).hash(state),
            },
            Self::String(text) => (4u8, text).hash(state),
            Self::List(items) => (5u8, items).hash(state),
            Self::Map(map) => (6u8, map).hash(state),
        }
    }
}

/// Compact JSON, with sorted keys.
impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&crate::json::to_string(self))
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

macro_rules! convert {
    ($($source:ty => |$name:ident| $value:expr;)+) => {$(
        impl From<$source> for Value {
            fn from($name: $source) -> Self {
                $value
            }
        }
    )+};
}

convert! {
    bool => |flag| Self::Bool(flag);
    i32 => |number| Self::Int(number.into());
    i64 => |number| Self::Int(number);
    u64 => |number| i64::try_from(number).map_or(Self::Float(number as f64), Self::Int);
    usize => |number| Self::from(number as u64);
    f64 => |number| Self::Float(number);
    &str => |text| Self::String(text.into());
    String => |text| Self::String(text.into());
    Str => |text| Self::String(text);
    Vec<Value> => |items| Self::List(Arc::new(items));
    Map => |map| Self::Map(Arc::new(map));
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Collects into a list.
impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        items.into_iter().map(Into::into).collect::<Vec<_>>().into()
    }
}
