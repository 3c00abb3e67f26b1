//! What the API server makes of a manifest before any policy sees it.

use kanon_api::schema::{Schema, Type};
use kanon_engine::workload::PodTemplate;
use kanon_engine::{Catalog, GroupVersionKind};
use kanon_value::{Map, Str, Value, value};

/// Maps that charts often leave null, as in a bare `annotations:`.
const MAP_FIELDS: [&str; 6] =
    ["annotations", "data", "labels", "matchLabels", "nodeSelector", "stringData"];

/// Go writes these fields even when they are null, each with the type that has it.
const ALWAYS_WRITTEN: [(&str, &str); 6] = [
    ("core.v1.GRPCAction", "service"),
    ("core.v1.ProjectedVolumeSource", "sources"),
    ("discovery.k8s.io/v1:EndpointSlice", "endpoints"),
    ("discovery.k8s.io/v1:EndpointSlice", "ports"),
    ("rbac.authorization.k8s.io/v1:ClusterRole", "rules"),
    ("rbac.authorization.k8s.io/v1:Role", "rules"),
];

pub(super) const NAME_LABEL: [&str; 3] = ["metadata", "labels", "kubernetes.io/metadata.name"];

/// Drops the nulls that the API server drops.
pub fn as_received(object: &mut Value, catalog: &Catalog) {
    if has_null(object) {
        match catalog.schema(&GroupVersionKind::of(object)) {
            Some(schema) => drop_nulls(object, &schema),
            None => drop_likely_nulls(object),
        }
    }
}

/// Gives a Namespace the label with its name, and leaves any other object alone.
pub(crate) fn add_name_label(object: &mut Value) {
    let name = object.at(&["metadata", "name"]).clone();
    if object.str_at(&["kind"]) == "Namespace"
        && object.str_at(&["apiVersion"]) == "v1"
        && !name.is_null()
    {
        object.set_at(&NAME_LABEL, name);
    }
}

/// One that has only its name, and that label.
pub(super) fn bare_namespace(name: &str) -> Value {
    let (name, [.., label]) = (Some(Value::from(name)), NAME_LABEL);
    let labels = Map::of_fields([(label, name.clone())]);
    let metadata = Map::of_fields([("labels", Some(labels.into())), ("name", name)]);
    let [api_version, kind] = ["v1", "Namespace"].map(|it| Some(Str::new_static(it).into()));
    Map::of_fields([
        ("apiVersion", api_version),
        ("kind", kind),
        ("metadata", Some(metadata.into())),
    ])
    .into()
}

/// Takes that label from `object` again, unless `manifest` has it, so that it is not shown as a change.
pub(crate) fn hide_name_label(object: &mut Value, manifest: &Value) {
    if manifest.at(&NAME_LABEL).is_null() && GroupVersionKind::of(manifest).is_namespace() {
        object.remove_at(&NAME_LABEL);
        let labels = ["metadata", "labels"];
        if manifest.at(&labels).is_null() && *object.at(&labels) == Value::empty_map() {
            object.remove_at(&labels);
        }
    }
}

fn has_null(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(has_null),
        Value::Map(map) => map.values().any(has_null),
        other => other.is_null(),
    }
}

fn drop_nulls(value: &mut Value, schema: &Schema) {
    if let Some(fields) = value.as_map_mut() {
        fields.retain(|key, field| match (schema.field(key), &*field) {
            (_, Value::Null) if ALWAYS_WRITTEN.contains(&(schema.type_name(), key)) => true,
            (None, Value::Null) => schema.keeps_unknown_fields(),
            (Some(of_field), Value::Null) if !of_field.is_nullable() => {
                // Go reads a null label as an empty one.
                *field = "".into();
                schema.value_type() == Type::Map && of_field.value_type() == Type::String
            }
            (of_field, _) => {
                of_field.inspect(|of_field| drop_nulls(field, of_field));
                true
            }
        });
    } else if let Some((items, schema)) = value.as_list_mut().zip(schema.items()) {
        items.iter_mut().for_each(|item| drop_nulls(item, &schema));
    }
}

/// Without its CRD, a null may be one that the resource keeps, as in a Helm release's values.
fn drop_likely_nulls(object: &mut Value) {
    fn drop_null_maps(value: &mut Value) {
        if let Some(map) = value.as_map_mut() {
            map.retain(|key, field| !(field.is_null() && MAP_FIELDS.contains(&key.as_str())));
            map.values_mut().for_each(drop_null_maps);
        }
        value.as_list_mut().into_iter().flatten().for_each(drop_null_maps);
    }
    drop_null_maps(object);
    drop_nulls(
        object,
        &Schema::from_open_api(&value!({"x-kubernetes-preserve-unknown-fields": true})),
    );
    for PodTemplate { path, .. } in PodTemplate::all_in(object).unwrap_or_default() {
        if let Some((template, pod)) = object.resolve_mut(&path).zip(Schema::of("v1", "Pod")) {
            drop_nulls(template, &pod);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(mut object: Value, crds: &[Value]) -> Value {
        let mut catalog = Catalog::built_in();
        crds.iter().for_each(|crd| catalog.add_crd(crd));
        as_received(&mut object, &catalog);
        object
    }

    #[test]
    fn a_built_in_kind_keeps_no_null() {
        let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": null, "labels": {"a": null}},
            "spec": {"volumes": null, "containers": [{"name": "a", "env": null, "securityContext": {"privileged": null}}]}});
        let pod = received(pod, &[]);
        assert_eq!(*pod.at(&["metadata"]), value!({"labels": {"a": ""}}));
        assert_eq!(
            *pod.at(&["spec"]),
            value!({"containers": [{"name": "a", "securityContext": {}}]})
        );
    }

    #[test]
    fn a_role_keeps_its_null_rules() {
        let role =
            value!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "rules": null});
        assert_eq!(received(role.clone(), &[]), role);
    }

    #[test]
    fn a_custom_resource_keeps_the_nulls_that_its_schema_may_allow() {
        let fleet = value!({"apiVersion": "example.com/v1", "kind": "Fleet", "spec": {
            "size": null, "limit": null, "values": {"a": null}, "pod": {"spec": {"containers": [{"env": null}]}},
        }});
        let unknown = received(fleet.clone(), &[]);
        assert_eq!(unknown.at(&["spec"]).get("size"), Some(&Value::Null));
        assert_eq!(unknown.list_at(&["spec", "pod", "spec", "containers"]), [value!({})]);
        let fields = value!({
            "size": {"type": "integer"}, "limit": {"type": "integer", "nullable": true},
            "values": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        });
        let schema = value!({"openAPIV3Schema": {"properties": {"spec": {"type": "object", "properties": fields}}}});
        let crd = value!({"spec": {
            "group": "example.com", "names": {"kind": "Fleet", "plural": "fleets"}, "versions": [{"name": "v1", "schema": schema}],
        }});
        let mut known = received(fleet, &[crd]);
        known.remove_at(&["spec", "pod"]);
        assert_eq!(*known.at(&["spec"]), value!({"limit": null, "values": {"a": null}}));
    }
}
