//! Finds the fields that a step is about, in the policy, the exception and the resource.

use std::ops::Range;

use kanon_api::meta::ObjectReference;
use kanon_engine::{ObjectName, Policy, PolicyResult};
use kanon_value::{Document, FieldPath, Source, Value, yaml};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::{Case, Computed, brief};
use crate::workload::label;

const HIDDEN: &str = "(hidden)";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Policy,
    Binding,
    Exception,
    Resource,
}

/// A field, or if it is absent, the nearest one above it.
#[derive(Clone, Debug, Serialize)]
pub struct Field {
    #[serde(rename = "in")]
    pub role: Role,
    pub path: String,
    pub file: String,
    pub line: usize,
    #[serde(skip)]
    pub document: Document,
    /// Bytes of the document's source.
    #[serde(skip)]
    pub span: Range<usize>,
}

impl Field {
    pub(super) fn new(role: Role, document: &Document, path: &FieldPath) -> Self {
        let (key, value) = (document.key_span(path), document.span(path));
        Self {
            role,
            path: path.to_string(),
            file: document.source().name().into(),
            line: document.source().position(key.start).line,
            document: document.clone(),
            span: key.start..value.end.max(key.end),
        }
    }

    /// Points at the first of `texts` that the field has as it was written.
    pub(super) fn narrowed(mut self, texts: &[&str]) -> Self {
        let source = self.document.source();
        let written = source.text().get(self.span.clone()).unwrap_or_default();
        let found = texts
            .iter()
            .filter(|text| !text.is_empty())
            .find_map(|text| written.find(text).map(|start| (self.span.start + start, text.len())));
        if let Some((start, length)) = found {
            (self.span, self.line) = (start..start + length, source.position(start).line);
        }
        self
    }
}

/// `object` as if it had been read from a YAML file, for one that comes from no file.
pub fn rendered(object: &Value, origin: &str) -> Option<Document> {
    let name = format!("{} ({origin})", label(&ObjectReference::of(object)));
    let source = Source::new(name, yaml::to_string_unfolded(object)).ok()?;
    let mut document = source.pieces().first()?.parse().ok()??;
    document.value = object.clone();
    Some(document)
}

pub(super) fn is_secret(object: &Value) -> bool {
    object.str_at(&["kind"]) == "Secret"
}

/// A map of a Secret, with nothing but its keys.
pub(super) fn masked(map: &Value) -> Value {
    let Some(mut map) = map.as_map().cloned() else { return HIDDEN.into() };
    map.values_mut().for_each(|value| *value = HIDDEN.into());
    map.into()
}

/// Those of the policies, exceptions and bindings.
pub struct Documents<'a> {
    all: &'a [Document],
    by_name: FxHashMap<ObjectName, Vec<usize>>,
}

impl<'a> Documents<'a> {
    pub fn new(all: &'a [Document]) -> Self {
        let mut by_name = FxHashMap::<_, Vec<_>>::default();
        for (position, document) in all.iter().enumerate() {
            by_name.entry(ObjectName::of(&document.value)).or_default().push(position);
        }
        Self { all, by_name }
    }

    /// The first that has `value`, with its position.
    pub fn find(&self, value: &Value) -> Option<(usize, &'a Document)> {
        let namesakes = self.by_name.get(&ObjectName::of(value))?.iter();
        namesakes.filter_map(|at| Some((*at, self.all.get(*at)?))).find(|it| it.1.value == *value)
    }
}

/// What one policy saw.
pub(super) struct PolicyContext<'a> {
    pub case: &'a Case<'a>,
    pub result: &'a PolicyResult,
    /// The resource after the mutations of earlier policies.
    pub object: &'a Value,
    /// Any value may have been computed from a Secret's data, so only decisions are shown.
    pub is_secret: bool,
}

impl<'a> PolicyContext<'a> {
    pub fn new(case: &'a Case<'a>, result: &'a PolicyResult, object: &'a Value) -> Self {
        let is_secret = is_secret(object) || result.policy.traits().reads.secrets;
        Self { case, result, object, is_secret }
    }

    pub fn policy(&self) -> &'a Policy {
        &self.result.policy
    }

    pub fn in_document(&self, role: Role, document: &Value, path: &FieldPath) -> Option<Field> {
        Some(Field::new(role, self.case.documents.find(document)?.1, path))
    }

    pub fn in_policy(&self, path: &FieldPath) -> Option<Field> {
        self.in_document(Role::Policy, self.policy().document(), path)
    }

    pub fn in_binding(&self, name: &str, path: &FieldPath) -> Option<Field> {
        let kind = format!("{}Binding", self.policy().kind());
        let written = self.case.documents.all.iter().find(|known| {
            known.value.str_at(&["kind"]) == kind
                && known.value.str_at(&["metadata", "name"]) == name
        })?;
        Some(Field::new(Role::Binding, written, path))
    }

    /// No line of a Secret is shown: any may hold its data.
    pub fn in_resource(&self, path: &FieldPath) -> Option<Field> {
        let written = self.case.resource;
        if is_secret(self.object) {
            None
        } else if written.value.resolve(path) == self.object.resolve(path) {
            Some(Field::new(Role::Resource, written, path))
        } else {
            Some(Field::new(Role::Resource, &rendered(self.object, "mutated")?, path))
        }
    }

    pub fn computed(&self, value: &Result<Value, String>) -> Computed {
        match value {
            Ok(value) if self.is_secret && value.as_bool().is_none() => {
                Computed::Value(HIDDEN.into())
            }
            Ok(value) => Computed::Value(value.clone()),
            Err(error) => Computed::Error(self.error(error).into()),
        }
    }

    pub fn error<'e>(&self, error: &'e str) -> &'e str {
        if self.is_secret { HIDDEN } else { error }
    }

    pub fn brief(&self, value: &Value) -> String {
        if self.is_secret { HIDDEN.into() } else { brief(value) }
    }
}
