//! Why the API server would refuse a manifest before any policy sees it.

use kanon_api::closest;
use kanon_api::schema::Schema;
use kanon_engine::{Catalog, GroupVersionKind};
use kanon_value::{FieldPath, Segment, Value};

use crate::world::{ChangeCause, Mistyped, Reception, ServerChange, World};

/// Kubernetes' own groups that have a dot. No CRD adds a kind to these, or to a group without one.
const CLOSED_GROUPS: [&str; 9] = [
    "admissionregistration.k8s.io",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "networking.k8s.io",
    "rbac.authorization.k8s.io",
    "storage.k8s.io",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlawKind {
    UnknownKind,
    UnknownField,
    InvalidValue,
}

#[derive(Debug)]
pub struct Flaw {
    pub kind: FlawKind,
    pub field: FieldPath,
    pub message: String,
    /// What was probably meant.
    pub meant: Option<String>,
}

impl Flaw {
    fn new(kind: FlawKind, field: FieldPath, message: impl Into<String>) -> Self {
        Self { kind, field, message: message.into(), meant: None }
    }
}

/// Makes `object` what the server hands to admission, unless it cannot read it at all.
pub(super) fn receive(object: &mut Value, world: &World) -> Vec<Flaw> {
    let kind = GroupVersionKind::of(object);
    if let Some(flaw) = missing_field(object).or_else(|| unknown_kind(&kind, world)) {
        return vec![flaw];
    }
    let schema = world.schema_or_any(&kind);
    let mut unknown = Vec::new();
    let mut note = |change: &ServerChange<'_>| {
        if change.cause == ChangeCause::UnknownField {
            unknown.extend(unknown_field(&kind, &schema, &change.path()));
        }
        true
    };
    let mut mistyped = Reception::new(&mut note).receive(object, &schema);
    mistyped.retain(|it| !is_filled_in_later(&it.found));
    let mistyped = mistyped.into_iter().map(|Mistyped { field, needed, found }| {
        let found = found.type_name();
        Flaw::new(FlawKind::InvalidValue, field, format!("expected {needed}, found {found}"))
    });
    mistyped.chain(unknown).collect()
}

/// By Flux or `envsubst`, or by decrypting it.
fn is_filled_in_later(value: &Value) -> bool {
    value.as_str().is_some_and(|it| it.starts_with('$') || it.starts_with("ENC["))
}

fn missing_field(object: &Value) -> Option<Flaw> {
    let has_prefix = !object.at(&["metadata", "generateName"]).is_null();
    let required: [&[&str]; 3] = [&["apiVersion"], &["kind"], &["metadata", "name"]];
    let is_missing = |keys: &&[&str]| match object.at(keys) {
        Value::Null => keys.len() == 1 || !has_prefix,
        Value::String(text) => text.is_empty(),
        _ => keys.len() == 1,
    };
    let field = FieldPath::of(required.into_iter().find(is_missing)?);
    let message = format!("this manifest has no {field}");
    Some(Flaw::new(FlawKind::InvalidValue, field, message))
}

fn unknown_kind(kind: &GroupVersionKind, world: &World) -> Option<Flaw> {
    let catalog: &Catalog = &world.catalog;
    if catalog.of_kind(kind).is_some() || world.is_served(kind) {
        return None;
    }
    let known = catalog.resources().map(|it| &it.kind);
    let in_group = known.clone().filter(|it| it.group == kind.group);
    let is_closed = !kind.group.contains('.') || CLOSED_GROUPS.contains(&kind.group.as_str());
    let is_near = |it: &&GroupVersionKind| {
        is_closed || it.group == kind.group || strsim::osa_distance(&it.group, &kind.group) == 1
    };
    let namesakes = known.filter(|it| it.kind == kind.kind).filter(is_near);
    let similar = closest(&kind.kind, in_group.map(|it| it.kind.as_str()));
    let (field, meant) = match (namesakes.min_by_key(|it| it.group != kind.group), similar) {
        (Some(namesake), _) => ("apiVersion", Some(namesake.api_version())),
        // The CRDs at hand may be only some of their group's, such as TCPRoute without TLSRoute.
        (None, Some(similar)) if is_closed || is_slip(&kind.kind, similar) => {
            ("kind", Some(similar.into()))
        }
        (None, _) if is_closed => ("kind", None),
        (None, _) => return None,
    };
    let message = format!("{} has no kind `{}`", kind.api_version(), kind.kind);
    Some(Flaw { meant, ..Flaw::new(FlawKind::UnknownKind, FieldPath::of(&[field]), message) })
}

fn is_slip(typed: &str, known: &str) -> bool {
    strsim::osa_distance(&typed.to_lowercase(), &known.to_lowercase()) <= 1
}

fn unknown_field(kind: &GroupVersionKind, schema: &Schema, field: &FieldPath) -> Option<Flaw> {
    let (Segment::Key(name), parents) = field.segments().split_last()? else { return None };
    // SOPS keeps its keys there, and takes them out when it decrypts.
    if name == "sops" && parents.is_empty() {
        return None;
    }
    let parent = parents.iter().try_fold(schema.clone(), |schema, segment| match segment {
        Segment::Key(key) => schema.field(key),
        Segment::Index(_) => schema.items(),
    });
    let siblings = parent.map(|it| it.fields()).unwrap_or_default();
    let meant = closest(name, siblings.iter().map(|it| it.0.as_str())).map(Into::into);
    let message = format!("{} has no field `{name}` here", kind.kind);
    Some(Flaw { meant, ..Flaw::new(FlawKind::UnknownField, field.clone(), message) })
}
