//! Kyverno's labels on the objects that its controllers write.

use kanon_value::{Map, Value};

use crate::{GroupVersionKind, ObjectName};

/// The label, and its value, on what kanon or Kyverno wrote.
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGER: &str = "kyverno";

/// What the labels that say why an object was generated start with.
pub const GENERATE_PREFIX: &str = "generate.kyverno.io/";
/// On a GeneratingPolicy, the classic rule whose objects it inherits: see [`replacing`].
pub const REPLACES_ANNOTATION: &str = "kanon/replaces";
pub const POLICY_NAME: &str = "generate.kyverno.io/policy-name";
pub const POLICY_NAMESPACE: &str = "generate.kyverno.io/policy-namespace";
pub const RULE_NAME: &str = "generate.kyverno.io/rule-name";

pub fn is_managed(object: &Value) -> bool {
    object.str_at(&["metadata", "labels", MANAGED_BY]) == MANAGER
}

/// Says that `policy` generated the object: with its `rule`, if it is a classic one.
pub fn add_policy(labels: &mut Map, policy: &ObjectName, rule: Option<&str>) {
    labels.insert(MANAGED_BY, MANAGER);
    labels.insert(POLICY_NAME, policy.name.clone());
    labels.insert(POLICY_NAMESPACE, policy.namespace.clone());
    if let Some(rule) = rule {
        labels.insert(RULE_NAME, rule);
    }
}

/// Names the object that has the `role` of `trigger` or `source` for a generated one.
pub fn add_object(
    labels: &mut Map,
    role: &str,
    kind: &GroupVersionKind,
    namespace: &str,
    uid: &str,
) {
    let fields = [
        ("group", kind.group.as_str()),
        ("version", &kind.version),
        ("kind", &kind.kind),
        ("namespace", namespace),
        ("uid", uid),
    ];
    for (field, text) in fields {
        labels.insert(format!("{GENERATE_PREFIX}{role}-{field}"), text);
    }
}

/// The value of [`REPLACES_ANNOTATION`] for `rule` of the ClusterPolicy or Policy called `policy`.
pub fn replacing(policy: &str, rule: &str) -> String {
    format!("v1/{policy}/{rule}")
}
