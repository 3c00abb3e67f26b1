//! The static description of a type: what its CRD says about it.

use kanon_value::{Map, Value};

use super::Typed;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Any,
    Bool,
    Int32,
    Int64,
    String,
    /// RFC 3339.
    Time,
    Enum {
        names: &'static [&'static str],
        /// Whether the CRD lists the names. If not, the empty string is an absent value.
        listed: bool,
    },
    List(&'static Shape),
    Map(&'static Shape),
    Record(&'static Record),
}

#[derive(Debug)]
pub struct Record {
    pub(crate) description: &'static str,
    fields: &'static [Field],
    pub(crate) constraint: Option<Constraint>,
}

/// Which of a record's fields may be given at once.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Constraint {
    ExactlyOne(&'static [&'static str]),
    NotTogether(&'static [&'static str]),
}

impl Record {
    pub(crate) const fn new(description: &'static str, fields: &'static [Field]) -> Self {
        Self { description, fields, constraint: None }
    }

    pub(crate) const fn with(self, constraint: Constraint) -> Self {
        Self { constraint: Some(constraint), ..self }
    }

    /// Visits each field, with those of inline records in their place.
    pub(crate) fn for_each_field(&self, visit: &mut dyn FnMut(&'static Field)) {
        for field in self.fields {
            match field.inline_record() {
                Some(record) => record.for_each_field(visit),
                None => visit(field),
            }
        }
    }

    pub(crate) fn field(&self, key: &str) -> Option<&'static Field> {
        self.fields.iter().find_map(|field| match field.inline_record() {
            Some(record) => record.field(key),
            None => (field.key.as_bytes() == key.as_bytes()).then_some(field),
        })
    }

    /// The object that has one of `values` for each field.
    pub(crate) fn encode(&self, values: &mut [Value]) -> Value {
        let written = self.fields.iter().zip(&*values).filter(|(field, it)| field.is_written(it));
        let mut entries = Vec::with_capacity(written.count());
        for (field, value) in self.fields.iter().zip(values.iter_mut().map(std::mem::take)) {
            match value {
                Value::Map(inner) if field.inline => entries.extend(inner.iter().cloned()),
                _ if field.is_written(&value) => entries.push((field.name().into(), value)),
                _ => {}
            }
        }
        Map::from_entries(entries).into()
    }
}

/// A field's default.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Literal {
    Bool(bool),
    Int(i64),
    Text(&'static str),
    EmptyObject,
}

impl Literal {
    pub fn to_value(self) -> Value {
        match self {
            Self::Bool(flag) => flag.into(),
            Self::Int(number) => number.into(),
            Self::Text(text) => text.into(),
            Self::EmptyObject => Value::empty_map(),
        }
    }
}

/// A field of a record. The `const` methods are the options of `#[field(..)]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    key: Key,
    pub description: &'static str,
    pub shape: &'static Shape,
    pub default: Option<Literal>,
    pub required: bool,
    pub minimum: Option<i64>,
    pub max_length: Option<usize>,
    pub non_empty: bool,
    /// The string is a Go duration.
    pub duration: bool,
    /// Fields that the shape does not list are kept, and not refused.
    pub open: bool,
    /// The list's items are told apart by their `name`.
    pub keyed_by_name: bool,
    /// The list's items are all different.
    pub unique: bool,
    /// Server-side apply replaces the object whole.
    pub atomic: bool,
    inline: bool,
    write_empty: bool,
}

impl Field {
    pub const fn of<T: Typed>(rust_name: &str, description: &'static str) -> Self {
        Self::new(rust_name, description, const { &T::SHAPE }, T::OPTIONAL)
    }

    const fn new(
        rust_name: &str,
        description: &'static str,
        shape: &'static Shape,
        write_empty: bool,
    ) -> Self {
        Self {
            key: Key::camel_case(rust_name),
            description,
            shape,
            default: None,
            required: false,
            minimum: None,
            max_length: None,
            non_empty: false,
            duration: false,
            open: false,
            keyed_by_name: false,
            unique: false,
            atomic: false,
            inline: false,
            write_empty,
        }
    }

    /// For a key that is not the Rust name in camel case.
    pub const fn rename(self, key: &str) -> Self {
        Self { key: Key::camel_case(key), ..self }
    }

    pub const fn required(self) -> Self {
        Self { required: true, write_empty: true, ..self }
    }

    pub const fn default(self, default: Literal) -> Self {
        Self { default: Some(default), write_empty: true, ..self }
    }

    pub const fn minimum(self, minimum: i64) -> Self {
        Self { minimum: Some(minimum), ..self }
    }

    pub const fn max_length(self, characters: usize) -> Self {
        Self { max_length: Some(characters), ..self }
    }

    pub const fn non_empty(self) -> Self {
        Self { non_empty: true, ..self }
    }

    pub const fn duration(self) -> Self {
        Self { duration: true, ..self }
    }

    pub const fn open(self) -> Self {
        Self { open: true, ..self }
    }

    pub const fn keyed_by_name(self) -> Self {
        Self { keyed_by_name: true, ..self }
    }

    pub const fn unique(self) -> Self {
        Self { unique: true, ..self }
    }

    pub const fn atomic(self) -> Self {
        Self { atomic: true, ..self }
    }

    /// The record's fields sit directly in its parent.
    pub const fn inline(self) -> Self {
        Self { inline: true, ..self }
    }

    /// Zero, false and empty are written too.
    pub const fn write_empty(self) -> Self {
        Self { write_empty: true, ..self }
    }

    /// For a field that Rust keeps as a [`Value`], although it must fit `shape`.
    pub const fn shaped(self, shape: &'static Shape) -> Self {
        Self { shape, ..self }
    }

    pub fn name(&self) -> &str {
        str::from_utf8(self.key.as_bytes()).unwrap_or_default()
    }

    fn inline_record(&self) -> Option<&'static Record> {
        match self.shape {
            Shape::Record(record) if self.inline => Some(record),
            _ => None,
        }
    }

    /// The value that `parent` gives this field.
    pub fn given<'a>(&self, parent: &'a Value) -> Option<&'a Value> {
        parent.get(self.name()).filter(|value| match (self.shape, value) {
            (_, Value::Null) => false,
            (Shape::Enum { listed: false, .. }, Value::String(name)) => !name.is_empty(),
            _ => true,
        })
    }

    /// Reads this field's value in `parent`, or else its default.
    pub fn read<T: Typed>(&self, parent: &Value) -> T {
        match if self.inline { Some(parent) } else { self.given(parent) } {
            Some(value) => T::read(value),
            None => T::read(&self.default.map(Literal::to_value).unwrap_or_default()),
        }
    }

    fn is_written(&self, value: &Value) -> bool {
        match value {
            Value::Null => false,
            _ if self.write_empty => true,
            Value::Bool(flag) => *flag,
            Value::Int(_) | Value::Float(_) => value.as_i64() != Some(0),
            Value::String(text) => !text.is_empty(),
            Value::List(items) => !items.is_empty(),
            Value::Map(entries) => !entries.is_empty(),
        }
    }
}

/// A JSON key, worked out during compilation.
#[derive(Clone, Copy, Debug)]
struct Key {
    bytes: [u8; 39],
    length: u8,
}

impl Key {
    #[expect(
        clippy::indexing_slicing,
        reason = "runs during compilation, where a long name stops the build"
    )]
    const fn camel_case(rust_name: &str) -> Self {
        let mut rest = match rust_name.as_bytes() {
            [b'r', b'#', keyword @ ..] => keyword,
            name => name,
        };
        let mut key = Self { bytes: [0; 39], length: 0 };
        loop {
            (key.bytes[key.length as usize], rest) = match rest {
                [] => return key,
                [b'_', initial, tail @ ..] => (initial.to_ascii_uppercase(), tail),
                [letter, tail @ ..] => (*letter, tail),
            };
            key.length += 1;
        }
    }

    fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length.into()).unwrap_or_default()
    }
}
