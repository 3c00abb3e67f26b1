//! Reads the command line's own file formats as Kyverno does: a field's name in any case, a number
//! or boolean where a string is wanted, and no unknown fields.

use kanon_api::FieldError;
use kanon_value::{Document, FieldPath, Map, Str, Value};

use crate::diagnostic::{Diagnostic, Failure, Result};

/// A string, and the field that held it.
#[derive(Clone, Debug)]
pub struct Written {
    pub text: Str,
    pub path: FieldPath,
}

/// One object of a document. A mistake is recorded and read as the default, so that all are found.
pub struct Fields<'a> {
    entries: &'a [(Str, Value)],
    path: FieldPath,
    known: Vec<&'static str>,
    errors: Vec<FieldError>,
}

/// A warning if `document` lacks the `apiVersion` and `kind` that Kyverno now demands.
pub fn old_schema_notice(document: &Document, kind: &str) -> Option<Diagnostic> {
    ["apiVersion", "kind"].iter().any(|key| document.value.str_at(&[key]).is_empty()).then(|| {
        Diagnostic::warning(format!("{} uses a deprecated schema", document.source().name()))
            .help(format!("start it with `apiVersion: cli.kyverno.io/v1alpha1` and `kind: {kind}`"))
    })
}

impl<'a> Fields<'a> {
    /// Reads `document` with `read`, which must ask for every field that it may have.
    pub fn of<T>(document: &'a Document, read: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let mut errors = Vec::new();
        let result = Self::read(&document.value, FieldPath::root(), &mut errors, read);
        Failure::check(errors.iter().map(|error| Diagnostic::field(document, error)))
            .map(|()| result)
    }

    fn read<T>(
        value: &'a Value,
        path: FieldPath,
        errors: &mut Vec<FieldError>,
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let entries = value.as_map().map(Map::entries).unwrap_or_default();
        let mut fields = Self { entries, path, known: Vec::new(), errors: Vec::new() };
        let result = read(&mut fields);
        if !matches!(value, Value::Map(_) | Value::Null) {
            errors.push(mismatch(&fields.path, "an object", value));
            return result;
        }
        for (key, _) in entries
            .iter()
            .filter(|(key, _)| !fields.known.iter().any(|name| key.eq_ignore_ascii_case(name)))
        {
            let closest = kanon_api::closest(key, fields.known.iter().copied());
            let hint = closest.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default();
            errors.push(FieldError::new(
                &fields.path.join(key.clone()),
                format!("unknown field {key:?}{hint}"),
            ));
        }
        errors.append(&mut fields.errors);
        result
    }

    pub fn path(&self) -> &FieldPath {
        &self.path
    }

    /// The field, unless it is absent or null.
    fn find(&mut self, name: &'static str) -> Option<(&'a Value, FieldPath)> {
        self.known.push(name);
        let (key, value) = self
            .entries
            .iter()
            .rfind(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null())?;
        Some((value, self.path.join(key.clone())))
    }

    pub fn has(&mut self, name: &'static str) -> bool {
        self.find(name).is_some()
    }

    /// Accepts fields that change nothing.
    pub fn ignore(&mut self, names: &[&'static str]) {
        self.known.extend(names);
    }

    /// Accepts `apiVersion`, `kind` and `metadata`, and refuses a document of another kind.
    pub fn expect_kind(&mut self, kind: &str) {
        self.ignore(&["apiVersion", "metadata"]);
        let found = self.text("kind");
        if !found.is_empty()
            && !found.to_lowercase().starts_with(kind.trim_end_matches('s').to_lowercase().as_str())
        {
            self.refuse("kind", format!("expected {kind}, found {found}"));
        }
    }

    /// Refuses a file that a later release has written.
    pub fn expect_version(&mut self, known: i64) {
        if let Some(other) = self.integer("version").filter(|version| *version != known) {
            self.refuse("version", format!("this kanon reads version {known}, found {other}"));
        }
    }

    pub fn refuse(&mut self, name: &'static str, cause: impl ToString) {
        let path = self.find(name).map_or_else(|| self.path.join(name), |(_, path)| path);
        self.errors.push(FieldError::new(&path, cause));
    }

    fn convert<T>(
        &mut self,
        found: (&Value, FieldPath),
        wanted: &str,
        read: fn(&Value) -> Option<T>,
    ) -> Option<T> {
        let converted = read(found.0);
        self.errors.extend(converted.is_none().then(|| mismatch(&found.1, wanted, found.0)));
        converted
    }

    fn scalar<T>(
        &mut self,
        name: &'static str,
        wanted: &str,
        read: fn(&Value) -> Option<T>,
    ) -> Option<T> {
        let found = self.find(name)?;
        self.convert(found, wanted, read)
    }

    fn string(&mut self, found: (&Value, FieldPath)) -> Option<Written> {
        let path = found.1.clone();
        let text = self.convert(found, "a string", text_of)?;
        Some(Written { text: text.trim().into(), path }).filter(|written| !written.text.is_empty())
    }

    fn items(&mut self, name: &'static str) -> Vec<(&'a Value, FieldPath)> {
        let Some((value, path)) = self.find(name) else { return Vec::new() };
        self.errors.extend(value.as_list().is_none().then(|| mismatch(&path, "a list", value)));
        value
            .as_list()
            .unwrap_or_default()
            .iter()
            .enumerate()
            .map(|(index, item)| (item, path.join(index)))
            .collect()
    }

    pub fn value(&mut self, name: &'static str) -> Value {
        self.find(name).map(|(value, _)| value.clone()).unwrap_or_default()
    }

    pub fn flag(&mut self, name: &'static str) -> bool {
        self.scalar(name, "true or false", Value::as_bool).unwrap_or_default()
    }

    pub fn integer(&mut self, name: &'static str) -> Option<i64> {
        self.scalar(name, "an integer", Value::as_i64)
    }

    pub fn map(&mut self, name: &'static str) -> Map {
        self.scalar(name, "an object", |value| value.as_map().cloned()).unwrap_or_default()
    }

    /// A map whose values are all strings.
    pub fn labels(&mut self, name: &'static str) -> Map {
        let path = self.path.join(name);
        let mut labels = self.map(name);
        labels.retain(|key, value| {
            *value = self
                .convert((value, path.join(key.clone())), "a string", text_of)
                .unwrap_or_default()
                .into();
            true
        });
        labels
    }

    /// A string that is not empty.
    pub fn written(&mut self, name: &'static str) -> Option<Written> {
        let found = self.find(name)?;
        self.string(found)
    }

    pub fn all_written(&mut self, name: &'static str) -> Vec<Written> {
        self.items(name).into_iter().filter_map(|item| self.string(item)).collect()
    }

    pub fn text(&mut self, name: &'static str) -> Str {
        self.written(name).map(|written| written.text).unwrap_or_default()
    }

    pub fn required_text(&mut self, name: &'static str) -> Str {
        let (before, text) = (self.errors.len(), self.text(name));
        if text.is_empty() && self.errors.len() == before {
            self.refuse(name, "this field is required");
        }
        text
    }

    pub fn texts(&mut self, name: &'static str) -> Vec<Str> {
        self.all_written(name).into_iter().map(|written| written.text).collect()
    }

    /// A list of objects of any shape.
    pub fn objects(&mut self, name: &'static str) -> Vec<Value> {
        let object = |value: &Value| value.as_map().map(|_| value.clone());
        self.items(name)
            .into_iter()
            .filter_map(|item| self.convert(item, "an object", object))
            .collect()
    }

    /// A list of objects that each have an `apiVersion` and a `kind`.
    pub fn manifests(&mut self, name: &'static str) -> Vec<Value> {
        let manifest =
            |value: &Value| super::resources::check_type(value).is_ok().then(|| value.clone());
        let wanted = "a resource with an apiVersion and a kind";
        self.items(name)
            .into_iter()
            .filter_map(|item| self.convert(item, wanted, manifest))
            .collect()
    }

    pub fn record<T>(
        &mut self,
        name: &'static str,
        read: impl FnOnce(&mut Self) -> T,
    ) -> Option<T> {
        let (value, path) = self.find(name)?;
        Some(Self::read(value, path, &mut self.errors, read))
    }

    pub fn records<T>(
        &mut self,
        name: &'static str,
        mut read: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        let items = self.items(name).into_iter();
        items.map(|(value, path)| Self::read(value, path, &mut self.errors, &mut read)).collect()
    }
}

fn text_of(value: &Value) -> Option<Str> {
    match value {
        Value::Null => Some(Str::default()),
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Int(_) | Value::Float(_) => Some(value.to_string().into()),
        Value::List(_) | Value::Map(_) => None,
    }
}

fn mismatch(path: &FieldPath, wanted: &str, found: &Value) -> FieldError {
    FieldError::new(path, format!("expected {wanted}, found {}", found.type_name()))
}
