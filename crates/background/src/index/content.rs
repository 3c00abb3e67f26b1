//! Comparing a desired object with a stored one.

use std::hash::{DefaultHasher, Hash, Hasher};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kanon_engine::patch;
use kanon_value::{Map, Str, Value};

use crate::ownership::signature;

/// Kubernetes' controllers would put these annotations back as fast as they were removed.
const CONTROLLER_ANNOTATIONS: [&str; 5] = [
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "pv.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "volume.kubernetes.io/",
];
/// Other controllers set these, so they stay unless the policy sets its own.
const SHARED_METADATA: [&str; 2] = ["finalizers", "ownerReferences"];

fn is_controllers(annotation: &str) -> bool {
    CONTROLLER_ANNOTATIONS.iter().any(|prefix| annotation.starts_with(prefix))
}

fn tags(object: &Value, field: &str) -> Map {
    object.at(&["metadata", field]).as_map().cloned().unwrap_or_default()
}

/// The part of `object` that a policy decides.
fn content(object: &Value) -> Value {
    let mut fields = object.as_map().cloned().unwrap_or_default();
    fields.retain(|key, _| !matches!(key.as_str(), "apiVersion" | "kind" | "status"));
    let mut annotations = tags(object, "annotations");
    annotations.retain(|key, _| !is_controllers(key) && key != signature::ANNOTATION);
    let tags = [("annotations", annotations), ("labels", tags(object, "labels"))];
    fields.insert("metadata", Map::from_iter(tags));
    fields.into()
}

pub fn hash(value: &Value) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Changes when somebody edits what a policy decides, and not with the object's status.
pub fn fingerprint(object: &Value) -> u64 {
    hash(&content(object))
}

/// Whether writing `desired` certainly changes nothing. The server's defaults make this say no.
pub fn is_same(desired: &Value, stored: &Value) -> bool {
    let agrees = |field: &str| {
        let wanted = desired.at(&["metadata", field]);
        wanted.is_null() || wanted == stored.at(&["metadata", field])
    };
    content(desired) == content(stored) && SHARED_METADATA.into_iter().all(agrees)
}

/// Whether `stored` has all that `desired` asks for, and perhaps more.
pub fn is_covered(desired: &Value, stored: &Value) -> bool {
    fn within(wanted: &Value, found: &Value) -> bool {
        match (wanted, found) {
            (Value::Map(fields), _) => {
                fields.iter().all(|(key, wanted)| within(wanted, found.at(&[key])))
            }
            (Value::List(wanted), Value::List(found)) => {
                wanted.iter().all(|wanted| found.iter().any(|found| within(wanted, found)))
            }
            _ => wanted.is_null() || wanted == found,
        }
    }
    within(&content(desired), &content(stored))
}

/// The fields that writing `desired` would change, apart from its owner's labels. One that only `stored`
/// has may be a default, so it counts only where the API server sets none.
pub fn changed_fields(desired: &Value, stored: &Value, keeps_others: bool) -> Vec<Str> {
    let mut desired = desired.clone();
    for (key, text) in desired.remove_at(&["stringData"]).iter().filter_map(Value::as_map).flatten()
    {
        desired.set_at(&["data", key], BASE64_STANDARD.encode(text.as_str().unwrap_or_default()));
    }
    let changes = |operation: &Value| {
        let path = operation.str_at(&["path"]);
        let is_item = path.rsplit('/').next().is_some_and(|last| last.parse::<usize>().is_ok());
        let is_never_default =
            is_item || ["/metadata/", "/data", "/binaryData"].iter().any(|it| path.starts_with(it));
        let is_void = match operation.at(&["value"]) {
            Value::Map(map) => map.is_empty(),
            value => value.is_null() || value.as_list().is_some_and(<[Value]>::is_empty),
        };
        let changes = match operation.str_at(&["op"]) {
            "remove" => {
                is_never_default && !keeps_others && !path.ends_with("kubernetes.io~1metadata.name")
            }
            "add" => !is_void,
            _ => true,
        };
        (changes && !path.starts_with("/metadata/labels/generate.kyverno.io~1"))
            .then(|| path.into())
    };
    patch::diff(&content(stored), &content(&desired)).iter().filter_map(changes).collect()
}

/// `desired` with the preconditions that let it be written only over `stored`.
pub fn at_version_of(desired: &Value, stored: &Value) -> Value {
    let mut object = desired.clone();
    for field in ["uid", "resourceVersion"] {
        object.set_at(&["metadata", field], stored.at(&["metadata", field]).clone());
    }
    object
}

/// `desired` with the precondition that lets a server-side apply create it, but not take it over.
/// The API server ignores the version when it creates, and etcd gives no object its first revision.
pub fn only_if_absent(desired: &Value) -> Value {
    let mut object = desired.clone();
    object.set_at(&["metadata", "resourceVersion"], "1");
    object
}

/// What to send so that `stored`, and no later version of it, becomes `desired`.
pub fn replacement(desired: &Value, stored: &Value) -> Value {
    let mut object = at_version_of(desired, stored);
    for field in
        SHARED_METADATA.into_iter().filter(|field| desired.at(&["metadata", field]).is_null())
    {
        if let Some(kept) = stored.at(&["metadata"]).get(field) {
            object.set_at(&["metadata", field], kept.clone());
        }
    }
    for (key, text) in tags(stored, "annotations") {
        if is_controllers(&key) {
            object.set_at(&["metadata", "annotations", &key], text);
        }
    }
    object
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn desired() -> Value {
        value!({"metadata": {"name": "a", "labels": {"l": "1"}}, "spec": {"ports": [{"port": 1}]}})
    }

    fn stored() -> Value {
        value!({
            "metadata": {
                "name": "a", "uid": "u", "resourceVersion": "7", "labels": {"l": "1"}, "finalizers": ["f"],
                "annotations": {"deployment.kubernetes.io/revision": "2"},
            },
            "spec": {"ports": [{"port": 1}]},
            "status": {"ready": true},
        })
    }

    #[test]
    fn what_kubernetes_maintains_is_no_difference() {
        assert!(is_same(&desired(), &stored()));
        assert_eq!(fingerprint(&desired()), fingerprint(&stored()));
    }

    #[test]
    fn an_addition_is_a_difference_that_still_covers() {
        for path in [&["spec", "extra"][..], &["metadata", "labels", "x"], &["data"]] {
            let mut edited = stored();
            edited.set_at(path, "x");
            assert!(!is_same(&desired(), &edited) && is_covered(&desired(), &edited));
            assert_ne!(fingerprint(&edited), fingerprint(&stored()));
            assert!(!is_covered(&edited, &stored()));
        }
    }

    #[test]
    fn a_replacement_keeps_the_identity_and_what_other_controllers_set() {
        let mut edited = stored();
        edited.set_at(&["metadata", "annotations", "note"], "x");
        let mut expected = stored();
        expected.remove_at(&["status"]);
        assert_eq!(replacement(&desired(), &edited), expected);
    }
}
