use kanon_api::builtin;
use kanon_api::schema::{ListKey, ListType, Schema, Type};

use crate::yaml;

/// Follows a dotted path, in which `[]` is a list's item.
fn at(root: &Schema, path: &str) -> Schema {
    let step =
        |schema: Schema, name| if name == "[]" { schema.items() } else { schema.field(name) };
    path.split('.').try_fold(root.clone(), step).unwrap_or_else(|| panic!("no {path}"))
}

fn field_names(schema: &Schema) -> Vec<String> {
    schema.fields().iter().map(|(name, _)| name.to_string()).collect()
}

#[test]
fn lists_of_a_pod_merge_by_their_keys() {
    let pod = at(&Schema::of("apps/v1", "Deployment").unwrap(), "spec.template");
    let ports = at(&pod, "spec.containers.[].ports");
    assert_eq!((ports.patch_merges(), ports.patch_merge_key()), (true, Some("containerPort")));
    let ListType::Map(keys) = ports.list_type() else { panic!("{ports:?}") };
    assert_eq!(keys[1], ListKey { name: "protocol".into(), default: Some("TCP".into()) });

    let tolerations = at(&pod, "spec.tolerations");
    assert!(!tolerations.patch_merges() && tolerations.is_atomic());
    assert_eq!(at(&pod, "metadata.finalizers").list_type(), ListType::Set);
}

#[test]
fn types_and_atomicity_are_known() {
    let deployment = Schema::of("apps/v1", "Deployment").unwrap();
    for (path, value_type, atomic) in [
        ("spec", Type::Object, false),
        ("spec.selector", Type::Object, true),
        ("spec.replicas", Type::Integer, false),
        ("metadata.labels", Type::Map, false),
        ("metadata.labels.anything", Type::String, false),
        ("metadata.managedFields.[].fieldsV1", Type::Any, false),
        ("spec.template.spec.nodeSelector", Type::Map, true),
        ("spec.template.spec.containers", Type::List, false),
        ("spec.template.spec.containers.[].resources.limits.cpu", Type::Scalar, false),
    ] {
        let schema = at(&deployment, path);
        assert_eq!((schema.value_type(), schema.is_atomic()), (value_type, atomic), "{path}");
    }
    assert!(deployment.field("colour").is_none());
    assert_eq!(field_names(&deployment), ["apiVersion", "kind", "metadata", "spec", "status"]);
}

#[test]
fn a_string_may_have_an_enum() {
    let pod = Schema::of("v1", "Pod").unwrap();
    let policy = at(&pod, "spec.containers.[].imagePullPolicy");
    assert_eq!(policy.enum_values(), ["Always", "IfNotPresent", "Never"]);
    assert!(at(&pod, "spec.nodeName").enum_values().is_empty());

    let modes = at(&Schema::of("v1", "PersistentVolumeClaim").unwrap(), "spec.accessModes");
    assert!(modes.enum_values().is_empty());
    assert!(at(&modes, "[]").enum_values().contains(&"ReadWriteOnce"));

    let custom = Schema::from_open_api(&yaml("properties: {size: {type: string, enum: [S, L]}}"));
    assert_eq!(at(&custom, "size").enum_values(), ["S", "L"]);
}

#[test]
fn every_kubernetes_resource_has_a_schema() {
    let is_custom = |group: &str| {
        ["kyverno.io", "wgpolicyk8s.io", "openreports.io"].iter().any(|end| group.ends_with(end))
    };
    for resource in builtin::resources() {
        let found = Schema::of(&resource.api_version(), resource.kind).is_some();
        assert_eq!(found, !is_custom(resource.group), "{resource:?}");
    }
}

#[test]
fn a_removed_version_has_the_preferred_one_s_schema() {
    assert!(Schema::of("batch/v1beta1", "CronJob").is_some());
    assert!(Schema::of("example.com/v1", "CronJob").is_none());
}

#[test]
fn a_crd_gives_the_same_answers() {
    let crd = yaml(
        "spec:
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        type: object
        properties:
          size: {x-kubernetes-int-or-string: true}
          plain: {type: array, items: {type: string}}
          tags: {type: object, additionalProperties: {type: boolean}, x-kubernetes-map-type: atomic}
          template: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
          ports:
            type: array
            x-kubernetes-list-type: map
            x-kubernetes-list-map-keys: [port]
            items: {type: object, properties: {port: {type: integer, default: 80}}}",
    );
    assert!(Schema::from_crd(&crd, "v2").is_none());
    let root = Schema::from_crd(&crd, "v1").unwrap();
    assert_eq!(
        field_names(&root),
        ["apiVersion", "kind", "metadata", "plain", "ports", "size", "tags", "template"]
    );
    assert_eq!(
        at(&root, "ports").list_type(),
        ListType::Map(vec![ListKey { name: "port".into(), default: Some(80.into()) }])
    );
    assert_eq!(at(&root, "plain").list_type(), ListType::Atomic);
    assert_eq!(at(&root, "size").value_type(), Type::Scalar);
    assert_eq!(at(&root, "tags.any").value_type(), Type::Boolean);
    assert!(at(&root, "tags").is_atomic());
    assert!(at(&root, "template").keeps_unknown_fields() && !root.keeps_unknown_fields());
    assert_eq!(at(&root, "template.metadata.ownerReferences").patch_merge_key(), Some("uid"));
}
