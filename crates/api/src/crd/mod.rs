//! The CustomResourceDefinitions, made from the resource types.

mod columns;
mod definitions;
mod open_api;

use kanon_value::{FieldPath, Value, value};

pub(crate) use self::definitions::VersionState;
use self::definitions::{Definition, KINDS, OPEN_REPORTS, SchemaKinds};
use crate::FieldError;
use crate::builtin::{Resource, Subresource, group_and_version};
use crate::typed::{Shape, ShapeErrors};

/// The CRDs that kanon needs, sorted by name.
pub fn crds() -> Vec<Value> {
    render(KINDS)
}

/// The CRDs of OpenReports, which a cluster may already have from elsewhere.
pub fn open_reports_crds() -> Vec<Value> {
    render(std::slice::from_ref(&OPEN_REPORTS))
}

/// Refuses a whole document as an API server with these CRDs would on creating it, and so ignores its
/// `status`. A document of any other kind passes.
pub fn validate(document: &Value) -> Result<(), Vec<FieldError>> {
    let (group, version) = group_and_version(document.str_at(&["apiVersion"]));
    let kind = document.str_at(&["kind"]);
    let Some((kinds, definition)) =
        definitions().find(|(kinds, own)| kinds.group == group && own.kind == kind)
    else {
        return Ok(());
    };
    if !definition.served_versions().any(|served| served == version) {
        let served = definition.served_versions().collect::<Vec<_>>().join(", ");
        let cause = format!("{kind} has no version {version:?}: expected one of {served}");
        return Err(vec![FieldError::new(&FieldPath::of(&["apiVersion"]), cause)]);
    }
    let mut document = document.clone();
    document.remove_at(&["status"]);
    ShapeErrors::of(&document, &Shape::Record(&kinds.document), &FieldPath::root()).into_result()
}

/// What an API server with these CRDs lists in discovery.
pub(crate) fn resources() -> impl Iterator<Item = Resource> {
    definitions().flat_map(|(kinds, definition)| {
        let (group, kind) = (kinds.group, definition.kind);
        definition.served_versions().map(move |version| Resource {
            group,
            version,
            kind,
            plural: definition.plural,
            namespaced: definition.namespaced,
            short_names: definition.short_names.to_vec(),
            subresources: Vec::from_iter(kinds.has_status().then_some(Subresource {
                name: "status",
                group,
                version,
                kind,
            })),
        })
    })
}

fn definitions() -> impl Iterator<Item = (&'static SchemaKinds, &'static Definition)> {
    let all = KINDS.iter().chain([&OPEN_REPORTS]);
    all.flat_map(|kinds| kinds.definitions.iter().map(move |definition| (kinds, definition)))
}

fn render(all: &'static [SchemaKinds]) -> Vec<Value> {
    let mut crds = Vec::new();
    for kinds in all {
        let schema = open_api::document_schema(kinds);
        crds.extend(
            kinds
                .definitions
                .iter()
                .map(|definition| render_one(kinds, definition, schema.clone())),
        );
    }
    crds.sort_by(|a, b| a.str_at(&["metadata", "name"]).cmp(b.str_at(&["metadata", "name"])));
    crds
}

fn render_one(kinds: &SchemaKinds, definition: &Definition, mut schema: Value) -> Value {
    let Definition { kind, plural, .. } = definition;
    let mut crd = value!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{}", kinds.group)},
        "spec": {
            "group": kinds.group,
            "scope": if definition.namespaced { "Namespaced" } else { "Cluster" },
            "names": {"kind": kind, "listKind": format!("{kind}List"), "plural": plural, "singular": kind.to_lowercase()},
        },
    });
    for (key, names) in [("shortNames", definition.short_names), ("categories", kinds.categories)] {
        if !names.is_empty() {
            crd.set_at(&["spec", "names", key], Value::from_iter(names.iter().copied()));
        }
    }
    schema.set_at(&["description"], definition.description);
    let versions = definition
        .versions
        .iter()
        .map(|&(name, state)| render_version(kinds, name, state, &schema));
    crd.set_at(&["spec", "versions"], Value::from_iter(versions));
    crd
}

fn render_version(kinds: &SchemaKinds, name: &str, state: VersionState, schema: &Value) -> Value {
    let mut version = value!({"name": name, "served": state != VersionState::Retired, "storage": state == VersionState::Stored});
    version.set_at(&["schema", "openAPIV3Schema"], schema.clone());
    if state == VersionState::Deprecated {
        version.set_at(&["deprecated"], true);
    }
    if kinds.has_status() {
        version.set_at(&["subresources", "status"], Value::empty_map());
    }
    if !kinds.columns.is_empty() {
        version.set_at(
            &["additionalPrinterColumns"],
            Value::from_iter(kinds.columns.iter().map(|column| column.render())),
        );
    }
    version
}
