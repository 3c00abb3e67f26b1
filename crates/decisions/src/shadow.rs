//! What a shadow would have answered, in a form that can be compared with Kyverno's log. It is stored,
//! so neither a field nor a digest may change. It holds no value of the object.

use std::collections::BTreeSet;

use kanon_engine::admission::route::Round;
use kanon_engine::admission::{Decision, policy_warning};
use kanon_engine::{Request, patch};
use kanon_telemetry::shortened;
use kanon_value::{Str, Value, value};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const MOST_PATHS: usize = 32;
const PATH_BYTES: usize = 128;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shadowed {
    pub round: Round,
    /// The [`request_digest`].
    pub request: Str,
    /// `None` if the request could not be evaluated.
    #[serde(default)]
    pub answer: Option<RoundAnswer>,
    /// Whether the write went on first, so that a lookup may have seen it.
    #[serde(default)]
    pub late: bool,
}

/// What one round of webhooks did to a request, whatever the wording.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RoundAnswer {
    /// Policies' names. An empty one stands for a message that names none.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub refused_by: BTreeSet<Str>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub warned_by: BTreeSet<Str>,
    /// The digest of the mutated object; empty if it is unchanged.
    #[serde(skip_serializing_if = "str::is_empty")]
    pub object: Str,
    /// The first of the changed fields, as JSON pointers.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub changed: BTreeSet<Str>,
}

impl RoundAnswer {
    /// Of a refusal, only the policies count.
    pub fn new<'a>(
        request: &Request,
        refused_by: BTreeSet<Str>,
        warnings: impl IntoIterator<Item = &'a str>,
        mutated: &Value,
    ) -> Self {
        if !refused_by.is_empty() {
            return Self { refused_by, ..Self::default() };
        }
        let operations = patch::diff(&essence(&request.object), &essence(mutated));
        let paths = operations.iter().map(|it| shortened(it.str_at(&["path"]).into(), PATH_BYTES));
        let warned_by =
            warnings.into_iter().map(|it| policy_warning(it).unwrap_or_default().into());
        Self {
            refused_by,
            warned_by: warned_by.collect(),
            object: if operations.is_empty() {
                Str::default()
            } else {
                digest(&as_logged(mutated))
            },
            changed: paths.take(MOST_PATHS).collect(),
        }
    }

    pub fn of(round: Round, request: &Request, decision: &Decision) -> Self {
        let refusing = decision.results.iter().filter(|it| it.refuses());
        // No mutating webhook is called after one that refuses.
        let refusing = refusing.take(if round == Round::Mutating { 1 } else { usize::MAX });
        let mut refused_by = BTreeSet::from_iter(refusing.map(|it| it.policy.name().name.clone()));
        if refused_by.is_empty() && !decision.is_allowed() {
            refused_by.insert(Str::default());
        }
        Self::new(
            request,
            refused_by,
            decision.warnings.iter().map(String::as_str),
            &decision.object,
        )
    }
}

/// Equal for all calls of one round that get the same object. The API server gives each its own UID.
pub fn request_digest(round: Round, request: &Request) -> Str {
    let Request { user, operation, resource, subresource, namespace, name, dry_run, .. } = request;
    digest(&value!([
        round == Round::Mutating,
        user.username,
        operation.as_str(),
        resource.group,
        resource.resource,
        subresource,
        namespace,
        name,
        *dry_run,
        request.old_object.str_at(&["metadata", "resourceVersion"]),
        as_logged(&request.object)
    ]))
}

/// `object` without what the API server drops or keeps for itself.
pub fn essence(object: &Value) -> Value {
    fn is_void(key: &str, value: &Value) -> bool {
        match value {
            Value::Map(map) => {
                map.is_empty() && matches!(key, "metadata" | "labels" | "annotations")
            }
            _ => value.is_null() || value.as_list().is_some_and(<[Value]>::is_empty),
        }
    }
    fn prune(value: &mut Value) {
        value.as_list_mut().into_iter().flatten().for_each(prune);
        if let Some(map) = value.as_map_mut() {
            map.values_mut().for_each(prune);
            map.retain(|key, value| !is_void(key, value));
        }
    }
    let mut object = object.clone();
    object.remove_at(&["metadata", "managedFields"]);
    prune(&mut object);
    object
}

/// Kyverno's log gives every object the request's namespace. It hides the values of a Secret, and a
/// digest of them could be guessed.
pub fn as_logged(object: &Value) -> Value {
    let mut object = object.clone();
    object.remove_at(&["metadata", "namespace"]);
    let mut object = essence(&object);
    if object.str_at(&["kind"]) == "Secret" {
        for path in [&["data"] as &[&str], &["stringData"], &["metadata", "annotations"]] {
            let Some(mut map) = object.at(path).as_map().cloned() else { continue };
            map.values_mut().for_each(|value| *value = "".into());
            object.set_at(path, map);
        }
    }
    object
}

fn digest(value: &Value) -> Str {
    hex::encode(Sha256::digest(value.to_string()).get(..12).unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use kanon_engine::Origin;

    use super::*;

    fn secret(password: &str) -> Request {
        let object = value!({"apiVersion": "v1", "kind": "Secret", "data": {"password": password},
            "metadata": {"name": "s", "namespace": "a", "annotations": {"applied": password}, "labels": {}}});
        Request::create(Origin::Admission, object, "secrets")
    }

    #[test]
    fn a_digest_never_changes_and_says_nothing_of_a_secret() {
        for password in ["aHVudGVyMg==", "**REDACTED**"] {
            assert_eq!(
                request_digest(Round::Mutating, &secret(password)),
                "0db28050a39a6c05ef6abf9d"
            );
        }
    }

    #[test]
    fn a_change_is_named_by_its_path_and_an_empty_field_is_none() {
        let request = secret("a");
        let answer = |path: &[&str], value: Value| {
            let mut mutated = request.object.clone();
            mutated.set_at(path, value);
            RoundAnswer::new(&request, BTreeSet::new(), [], &mutated)
        };
        assert_eq!(answer(&["metadata", "finalizers"], value!([])), RoundAnswer::default());
        assert_eq!(
            answer(&["data", "password"], "b".into()).changed,
            ["/data/password".into()].into()
        );
    }
}
