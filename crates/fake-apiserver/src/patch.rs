//! How patches change an object.

use kanon_value::Value;

/// JSON Merge Patch (RFC 7386).
pub fn merge(target: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_map() else {
        *target = patch.clone();
        return;
    };
    if target.as_map().is_none() {
        *target = Value::empty_map();
    }
    for (key, value) in fields {
        let mut field = target.remove_at(&[key]).unwrap_or_default();
        if !value.is_null() {
            merge(&mut field, value);
            target.set_at(&[key], field);
        }
    }
}

/// Removes what a manager applied `previously`, and no longer applies `now`.
pub fn remove_dropped(target: &mut Value, previously: &Value, now: &Value) {
    for (key, before) in previously.as_map().into_iter().flatten() {
        let Some(field) = target.get_mut(key) else { continue };
        remove_dropped(field, before, now.at(&[key]));
        // A map stays for the keys that others have put in it.
        if now.get(key).is_none() && field.as_map().is_none_or(|rest| rest.is_empty()) {
            target.remove_at(&[key]);
        }
    }
}
