//! Compares a mutated or generated object with the one that a test expects.

use kanon_engine::Catalog;
use kanon_engine::{GroupVersionKind, ObjectName};
use kanon_value::{Map, Str, Value, yaml};
use rustc_hash::FxHashMap;
use similar::TextDiff;

use super::suite::Suite;
use crate::diagnostic::Result;
use crate::load::{Written, resources};

type Identity = (GroupVersionKind, ObjectName);

fn identity(object: &Value) -> Identity {
    (GroupVersionKind::of(object), ObjectName::of(object))
}

pub enum Comparison {
    Equal,
    /// The file has no object of that kind and name.
    Missing,
    /// A unified diff from the expected object to the actual one.
    Different(String),
}

/// The files that a suite's expectations name, by their path as written. Each is read when it is first
/// compared with, since Kyverno accepts a wrong path until then.
#[derive(Default)]
pub struct ExpectedObjects(FxHashMap<Str, FxHashMap<Identity, Value>>);

impl ExpectedObjects {
    pub fn compare(
        &mut self,
        suite: &Suite,
        catalog: &Catalog,
        file: &Written,
        actual: &Value,
    ) -> Result<Comparison> {
        if !self.0.contains_key(&file.text) {
            let documents = suite.open(file, |place| resources::load(place, catalog))?;
            let objects = documents
                .into_iter()
                .rev()
                .map(|document| (identity(&document.value), document.value));
            self.0.insert(file.text.clone(), objects.collect());
        }
        let Some(expected) =
            self.0.get(&file.text).and_then(|objects| objects.get(&identity(actual)))
        else {
            return Ok(Comparison::Missing);
        };
        let (expected, actual) = (comparable(expected), comparable(actual));
        if expected == actual {
            return Ok(Comparison::Equal);
        }
        let (expected, actual) = (yaml::to_string(&expected), yaml::to_string(&actual));
        Ok(Comparison::Different(
            TextDiff::from_lines(&expected, &actual).unified_diff().to_string(),
        ))
    }
}

/// Without the labels that Kyverno adds to what it generates, and without empty values.
fn comparable(object: &Value) -> Value {
    let mut object = object.clone();
    let labels =
        object.get_mut("metadata").and_then(|metadata| metadata.get_mut("labels")?.as_map_mut());
    if let Some(labels) = labels {
        labels.retain(|key, value| {
            !key.starts_with("generate.kyverno.io/")
                && key != "kubernetes.io/metadata.name"
                && (key != "app.kubernetes.io/managed-by" || value.as_str() != Some("kyverno"))
        });
    }
    pruned(&object).unwrap_or_default()
}

fn pruned(value: &Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::List(items) => Some(items.iter().filter_map(pruned).collect::<Vec<_>>())
            .filter(|items| !items.is_empty())
            .map(Value::from),
        Value::Map(map) => {
            let kept: Map =
                map.iter().filter_map(|(key, field)| Some((key.clone(), pruned(field)?))).collect();
            (!kept.is_empty()).then(|| kept.into())
        }
        scalar => Some(scalar.clone()),
    }
}
