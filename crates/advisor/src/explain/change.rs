//! What a rule would write.

use kanon_api::meta::ObjectReference;
use kanon_engine::patch;
use kanon_value::{Value, yaml};
use serde::Serialize;
use similar::TextDiff;

use super::field::{is_secret, masked};

const CONTEXT_LINES: usize = 2;

#[derive(Debug, Serialize)]
pub struct Change {
    pub resource: ObjectReference,
    /// Whether the rule creates it.
    pub generated: bool,
    /// A JSON Patch.
    pub patch: Vec<Value>,
    /// A unified diff of the YAML.
    pub diff: String,
}

impl Change {
    pub(super) fn new(before: Option<&Value>, after: &Value) -> Self {
        let (old, new) = (before.map(shown), shown(after));
        let texts = (old.as_ref().map(yaml::to_string).unwrap_or_default(), yaml::to_string(&new));
        let diff = TextDiff::from_lines(&texts.0, &texts.1);
        Self {
            resource: ObjectReference::of(after),
            generated: before.is_none(),
            patch: patch::diff(&old.unwrap_or_else(Value::empty_map), &new),
            diff: diff.unified_diff().context_radius(CONTEXT_LINES).to_string(),
        }
    }
}

/// A Secret keeps its keys. Its annotations may hold a copy of its data.
fn shown(object: &Value) -> Value {
    let mut object = object.clone();
    if is_secret(&object) {
        for path in [&["data"] as &[&str], &["stringData"], &["metadata", "annotations"]] {
            if !object.at(path).is_null() {
                object.set_at(path, masked(object.at(path)));
            }
        }
    }
    object
}
