//! The object types of admission policies' variables and results.

use crate::Type;
use crate::types::Fields;

pub(crate) const JSON_PATCH: &str = "JSONPatch";
const APPLY_CONFIGURATION: &str = "Object";

fn strings(names: &'static [&'static str]) -> impl Iterator<Item = (&'static str, Type)> {
    names.iter().map(|name| (*name, Type::String))
}

fn request(extra: &'static [&'static str]) -> Type {
    let kind = Type::object("kubernetes.GroupVersionKind", strings(&["group", "version", "kind"]));
    let resource =
        Type::object("kubernetes.GroupVersionResource", strings(&["group", "version", "resource"]));
    let user = strings(&["username", "uid"]).chain([
        ("groups", Type::list(Type::String)),
        ("extra", Type::map(Type::String, Type::list(Type::String))),
    ]);
    let fields = strings(&["subResource", "requestSubResource", "name", "namespace", "operation"])
        .chain([
            ("kind", kind.clone()),
            ("requestKind", kind),
            ("resource", resource.clone()),
            ("requestResource", resource),
            ("userInfo", Type::object("kubernetes.UserInfo", user)),
            ("dryRun", Type::Bool),
            ("options", Type::Dyn),
        ])
        .chain(extra.iter().map(|name| (*name, Type::Dyn)));
    Type::object("kubernetes.AdmissionRequest", fields)
}

fn namespace() -> Type {
    let finalizers = ("finalizers", Type::list(Type::String));
    let metadata =
        strings(&["name", "generateName", "namespace", "UID", "resourceVersion"]).chain([
            ("labels", Type::map(Type::String, Type::String)),
            ("annotations", Type::map(Type::String, Type::String)),
            ("creationTimestamp", Type::Timestamp),
            ("deletionTimestamp", Type::Timestamp),
            ("deletionGracePeriodSeconds", Type::Int),
            ("generation", Type::Int),
            finalizers.clone(),
        ]);
    let condition = strings(&["status", "type", "message", "reason"])
        .chain([("lastTransitionTime", Type::Timestamp)]);
    let status = [
        ("conditions", Type::list(Type::object("kubernetes.NamespaceCondition", condition))),
        ("phase", Type::String),
    ];
    let fields = [
        ("metadata", Type::object("kubernetes.NamespaceMetadata", metadata)),
        ("spec", Type::object("kubernetes.NamespaceSpec", [finalizers])),
        ("status", Type::object("kubernetes.NamespaceStatus", status)),
    ];
    Type::object("kubernetes.Namespace", fields)
}

/// A clone of a type that is built once.
macro_rules! shared {
    ($build:expr) => {{
        static TYPE: std::sync::LazyLock<Type> = std::sync::LazyLock::new(|| $build);
        Type::clone(&TYPE)
    }};
}
pub(crate) use shared;

impl Type {
    /// `request` in native admission policies.
    pub fn admission_request() -> Self {
        shared!(request(&[]))
    }

    /// `request` in Kyverno's policies, which also has `object` and `oldObject`.
    pub fn kyverno_request() -> Self {
        shared!(request(&["object", "oldObject"]))
    }

    /// `namespaceObject`.
    pub fn namespace() -> Self {
        shared!(namespace())
    }

    /// `exceptions`, with `allowedImages` and `allowedValues`.
    pub fn exceptions() -> Self {
        let list = |name| (name, Type::list(Type::String));
        Type::object("libs.Exception", ["allowedImages", "allowedValues"].map(list))
    }

    /// `Object`, the result of an apply configuration.
    pub fn apply_configuration() -> Self {
        Type::with_fields(APPLY_CONFIGURATION, Fields::Open)
    }

    /// `JSONPatch`. A mutation gives a list of them.
    pub fn json_patch() -> Self {
        let fields = strings(&["op", "path", "from"]).chain([("value", Type::Dyn)]);
        Type::zeroed_object(JSON_PATCH, fields)
    }

    /// The type that `name{...}` builds in a mutation.
    pub(crate) fn mutation(name: &str) -> Option<Self> {
        if name == JSON_PATCH {
            return Some(Self::json_patch());
        }
        (name.split('.').next() == Some(APPLY_CONFIGURATION))
            .then(|| Type::with_fields(name, Fields::Open))
    }
}
