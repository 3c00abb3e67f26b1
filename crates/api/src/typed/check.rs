//! Checks a value as an API server checks it against a CRD. Shapes are not recursive, so the depth
//! of the walk does not depend on the value.

use std::collections::HashSet;

use kanon_value::{FieldPath, Map, Segment, Value, duration};

use super::primitives::parse_time;
use super::{Constraint, Field, Record, Shape};
use crate::FieldError;

pub(super) const REQUIRED: &str = "this field is required";

/// A document with more invalid or more unknown fields than this is refused without listing them all.
const MAX_FINDINGS: usize = 100;

/// No field or enumeration has a longer name, so comparing a longer word would only waste time.
const LONGEST_MISSPELLING: usize = 64;

/// The candidate that `word` is most likely a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > LONGEST_MISSPELLING {
        return None;
    }
    let word = word.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= word.len().max(candidate.len()) / 3)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// Everything that is wrong with a value.
pub(crate) struct ShapeErrors {
    pub invalid: Vec<FieldError>,
    pub unknown: Vec<FieldError>,
    path: FieldPath,
}

impl ShapeErrors {
    pub fn of(value: &Value, shape: &Shape, at: &FieldPath) -> Self {
        let mut findings = Self { invalid: Vec::new(), unknown: Vec::new(), path: at.clone() };
        match (value, shape) {
            (Value::Null, Shape::Record(_)) => findings.check(&Value::empty_map(), shape, false),
            (Value::Null, _) => {}
            _ => findings.check(value, shape, false),
        }
        findings
    }

    /// Unknown fields come first, since a misspelt field is often why another is missing.
    pub fn into_errors(mut self) -> Vec<FieldError> {
        self.unknown.append(&mut self.invalid);
        self.unknown
    }

    pub fn into_result(self) -> Result<(), Vec<FieldError>> {
        let errors = self.into_errors();
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    fn refuse(&mut self, cause: String) {
        if self.invalid.len() < MAX_FINDINGS {
            self.invalid.push(FieldError { path: self.path.clone(), cause });
        }
    }

    fn within(&mut self, segment: impl Into<Segment>, check: impl FnOnce(&mut Self)) {
        if self.invalid.len() == MAX_FINDINGS {
            return;
        }
        self.path.push(segment);
        check(self);
        self.path.pop();
    }

    fn check(&mut self, value: &Value, shape: &Shape, open: bool) {
        match (shape, value) {
            (Shape::Any, _) | (Shape::Bool, Value::Bool(_)) | (Shape::String, Value::String(_)) => {
            }
            (Shape::Int32 | Shape::Int64, Value::Int(_) | Value::Float(_)) => {
                match value.as_i64() {
                    Some(number)
                        if matches!(shape, Shape::Int64) || i32::try_from(number).is_ok() => {}
                    Some(_) => self.refuse(format!("{value} is out of range")),
                    None => self.refuse(format!("expected an integer, found {value}")),
                }
            }
            (Shape::Time, Value::String(text)) => {
                if parse_time(text).is_none() {
                    self.refuse(format!(
                        "{value} is not an RFC 3339 time, such as \"2030-01-31T12:00:00Z\""
                    ));
                }
            }
            (Shape::Enum { names, .. }, Value::String(name)) => {
                if !names.contains(&name.as_str()) {
                    let hint = suggestion(name, names);
                    self.refuse(format!(
                        "unsupported value {value}: expected one of {}{hint}",
                        names.join(", ")
                    ));
                }
            }
            (Shape::List(item_shape), Value::List(items)) => {
                for (index, item) in items.iter().enumerate() {
                    self.within(index, |this| this.check(item, item_shape, open));
                }
            }
            (Shape::Map(entry_shape), Value::Map(entries)) => {
                for (key, entry) in entries.iter().filter(|(_, entry)| !entry.is_null()) {
                    self.within(key.clone(), |this| this.check(entry, entry_shape, open));
                }
            }
            (Shape::Record(record), Value::Map(entries)) => {
                if !open {
                    self.find_unknown(entries, record);
                }
                if let Some(constraint) = record.constraint {
                    self.check_constraint(value, constraint);
                }
                record.for_each_field(&mut |field| match field.given(value) {
                    Some(given) => self.within(field.name(), |this| this.check_field(given, field)),
                    None if field.required => {
                        self.within(field.name(), |this| this.refuse(REQUIRED.into()))
                    }
                    None => {}
                });
            }
            _ => self.refuse(mismatch(shape, value)),
        }
    }

    fn find_unknown(&mut self, entries: &Map, record: &Record) {
        let room = MAX_FINDINGS - self.unknown.len();
        for key in entries.keys().filter(|key| record.field(key).is_none()).take(room) {
            let mut names = Vec::new();
            record.for_each_field(&mut |field| names.push(field.name()));
            let cause = format!("unknown field {key:?}{}", suggestion(key, &names));
            self.unknown.push(FieldError { path: self.path.join(key.clone()), cause });
        }
    }

    fn check_constraint(&mut self, value: &Value, constraint: Constraint) {
        let given = |keys: &[&str]| keys.iter().filter(|key| !value.at(&[key]).is_null()).count();
        match constraint {
            Constraint::ExactlyOne(keys) if given(keys) != 1 => {
                self.refuse(format!("exactly one of {} must be set", keys.join(", ")));
            }
            Constraint::NotTogether(keys) if given(keys) == keys.len() => {
                self.refuse(format!("{} cannot be set together", keys.join(" and ")));
            }
            _ => {}
        }
    }

    fn check_field(&mut self, value: &Value, field: &Field) {
        self.check(value, field.shape, field.open);
        if let (Some(minimum), Some(number)) = (field.minimum, value.as_i64())
            && number < minimum
        {
            self.refuse(format!("must be at least {minimum}"));
        }
        if let (Some(limit), Some(text)) = (field.max_length, value.as_str())
            && text.chars().count() > limit
        {
            self.refuse(format!("must not be longer than {limit} characters"));
        }
        if field.duration && value.as_str().is_some_and(|text| duration::parse(text).is_err()) {
            self.refuse(format!("{value} is not a duration, such as \"90s\" or \"1h30m\""));
        }
        if field.non_empty && (value.as_str() == Some("") || value.as_list() == Some(&[])) {
            self.refuse("must not be empty".into());
        }
        if field.unique || field.keyed_by_name {
            self.find_duplicates(value.as_list().unwrap_or_default(), field);
        }
    }

    fn find_duplicates(&mut self, items: &[Value], field: &Field) {
        let (what, keys): (_, &[&str]) =
            if field.keyed_by_name { ("name", &["name"]) } else { ("value", &[]) };
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            if let Some(identity) = item.at(keys).as_str()
                && !seen.insert(identity)
            {
                self.within(index, |this| this.refuse(format!("duplicate {what} {identity:?}")));
            }
        }
    }
}

fn suggestion(word: &str, names: &[&str]) -> String {
    closest(word, names.iter().copied())
        .map(|name| format!("; did you mean {name:?}?"))
        .unwrap_or_default()
}

fn mismatch(shape: &Shape, value: &Value) -> String {
    let expected = match shape {
        Shape::Bool => "true or false",
        Shape::Int32 | Shape::Int64 => "an integer",
        Shape::String | Shape::Time | Shape::Enum { .. } => "a string",
        Shape::List(_) => "a list",
        Shape::Any | Shape::Map(_) | Shape::Record(_) => "an object",
    };
    let found = match value {
        Value::Bool(_) | Value::Int(_) | Value::Float(_) if matches!(shape, Shape::String) => {
            return format!("expected a string, found {value}; put it in quotes");
        }
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Int(_) | Value::Float(_) => "a number",
        Value::String(_) => "a string",
        Value::List(_) => "a list",
        Value::Map(_) => "an object",
    };
    format!("expected {expected}, found {found}")
}
