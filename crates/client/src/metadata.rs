//! What several controllers read in any object's `metadata`.

use kanon_value::Value;

pub use kanon_engine::labels::{MANAGED_BY, MANAGER, is_managed};

pub fn managed_selector() -> String {
    format!("{MANAGED_BY}={MANAGER}")
}

pub fn is_terminating(object: &Value) -> bool {
    !object.at(&["metadata", "deletionTimestamp"]).is_null()
}

pub fn uid(object: &Value) -> &str {
    object.str_at(&["metadata", "uid"])
}

/// Drops kubectl's copy of the whole object, which doubles its size and repeats a Secret's data.
pub fn without_last_applied(mut object: Value) -> Value {
    object.remove_at(&[
        "metadata",
        "annotations",
        "kubectl.kubernetes.io/last-applied-configuration",
    ]);
    object
}
