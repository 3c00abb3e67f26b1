//! Where a workload keeps its Pod templates, and how a template and its Pod correspond.

use kanon_api::schema::{Schema, Type};
use kanon_api::{PodController, builtin};
use kanon_value::{FieldPath, Map, Segment, Str, Value};

/// Each template costs as much as a request of its own.
pub const MAX_POD_TEMPLATES: usize = 1000;

/// The fields that a Pod takes from its workload.
const INHERITED: [&str; 3] = ["generateName", "name", "namespace"];

/// Starts the name that a container without one has in the Pod.
const UNNAMED: &str = "unnamed-in-template-";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the object has more than {MAX_POD_TEMPLATES} Pod templates")]
pub struct TooManyTemplates;

/// One Pod template of a workload.
#[derive(Clone, Debug, PartialEq)]
pub struct PodTemplate {
    pub path: FieldPath,
    /// Null if there is nothing at `path`.
    pub content: Value,
    /// The first part of `path` that the workload lacks.
    missing: Option<FieldPath>,
}

impl PodTemplate {
    /// A built-in controller has one. In a custom resource, each map with `spec.containers` is one.
    pub fn all_in(workload: &Value) -> Result<Vec<Self>, TooManyTemplates> {
        let (group, _) = builtin::group_and_version(workload.str_at(&["apiVersion"]));
        let kind = workload.str_at(&["kind"]);
        if let Some(controller) = PodController::of(group, kind) {
            let path = controller.template.iter().copied().map(Str::new_static).collect();
            return Ok(vec![Self::at(workload, path)]);
        }
        let mut found = Vec::new();
        let is_same = |it: &builtin::Resource| it.kind == kind && it.group == group;
        if !builtin::resources().iter().any(is_same) {
            for (key, field) in workload.as_map().into_iter().flatten() {
                if is_content(key) {
                    search(field, &mut FieldPath::of(&[key]), &mut found)?;
                }
            }
        }
        Ok(found)
    }

    pub(super) fn at(workload: &Value, path: FieldPath) -> Self {
        if let Some(content) = workload.resolve(&path) {
            return Self { content: content.clone(), path, missing: None };
        }
        let start = |length| FieldPath::from_iter(path.segments().iter().take(length).cloned());
        let missing =
            (1..=path.segments().len()).map(start).find(|it| workload.resolve(it).is_none());
        Self { path, content: Value::Null, missing }
    }

    /// Whether a custom resource with this schema has a place for one.
    pub fn is_declared_in(schema: &Schema) -> bool {
        fn declares(schema: &Schema) -> bool {
            let containers = schema.field("spec").and_then(|spec| spec.field("containers"));
            containers.is_some_and(|it| it.value_type() == Type::List)
                || schema.items().or_else(|| schema.values()).is_some_and(|it| declares(&it))
                || schema.fields().iter().any(|(_, field)| declares(field))
        }
        schema.fields().iter().any(|(key, field)| is_content(key) && declares(field))
    }

    /// The Pod that `workload` would make, but with the workload's `apiVersion`, `kind` and `status`,
    /// by which policies tell what they were sent.
    pub fn pod(&self, workload: &Value) -> Value {
        let mut metadata = self.content.at(&["metadata"]).as_map().cloned().unwrap_or_default();
        for key in INHERITED.into_iter().filter(|key| self.inherits(key)) {
            match workload.at(&["metadata", key]) {
                Value::Null => metadata.remove(key),
                own => metadata.insert(Str::new_static(key), own.clone()),
            };
        }
        let fields = [
            ("apiVersion", workload.at(&["apiVersion"]).clone()),
            ("kind", workload.at(&["kind"]).clone()),
            ("metadata", metadata.into()),
            ("spec", with_named_containers(self.content.at(&["spec"]))),
            ("status", workload.at(&["status"]).clone()),
        ];
        Map::of_fields(fields.map(|(key, value)| (key, Some(value).filter(|it| !it.is_null()))))
            .into()
    }

    fn inherits(&self, key: &str) -> bool {
        key == "namespace" || self.content.str_at(&["metadata", key]).is_empty()
    }

    /// The template that makes the Pod `after`, where this one made `before`.
    pub(super) fn changed(&self, before: &Value, after: &Value) -> Value {
        let mut content = self.content.clone();
        for field in ["metadata", "spec"] {
            match after.at(&[field]) {
                same if same == before.at(&[field]) => {}
                Value::Null => drop(content.remove_at(&[field])),
                changed => content.set_at(&[field], changed.clone()),
            }
        }
        if content.at(&["spec"]) != self.content.at(&["spec"]) {
            let containers =
                content.get_mut("spec").and_then(|it| it.get_mut("containers")?.as_list_mut());
            for container in containers.into_iter().flatten() {
                if container.str_at(&["name"]).starts_with(UNNAMED) {
                    container.remove_at(&["name"]);
                }
            }
        }
        for keys in INHERITED.map(|key| ["metadata", key]) {
            match self.content.at(&keys) {
                _ if after.at(&keys) != before.at(&keys) => {}
                Value::Null => drop(content.remove_at(&keys)),
                own => content.set_at(&keys, own.clone()),
            }
        }
        content
    }

    /// Where the Pod's `field` is in the workload.
    pub fn locate(&self, field: &FieldPath) -> FieldPath {
        let key = |position| match field.segments().get(position) {
            Some(Segment::Key(key)) => key.as_str(),
            _ => "",
        };
        match (key(0), key(1)) {
            ("apiVersion" | "kind" | "status", _) => field.clone(),
            ("metadata", key) if INHERITED.contains(&key) && self.inherits(key) => field.clone(),
            _ if let Some(missing) = &self.missing => missing.clone(),
            ("metadata", _) if self.content.at(&["metadata"]).is_null() => {
                self.path.join("metadata")
            }
            _ => self.path.concat(field),
        }
    }
}

/// Some controllers, such as Knative's, name a container themselves. Merging and `images` need a name.
fn with_named_containers(spec: &Value) -> Value {
    let mut named = spec.clone();
    for (index, container) in spec.list_at(&["containers"]).iter().enumerate() {
        if container.as_map().is_some_and(|it| it.get("name").is_none())
            && let Some(own) = named.resolve_mut(&FieldPath::of(&["containers"]).join(index))
        {
            own.set_at(&["name"], format!("{UNNAMED}{index}"));
        }
    }
    named
}

fn is_content(key: &Str) -> bool {
    !matches!(key.as_str(), "metadata" | "status")
}

fn search(
    value: &Value,
    path: &mut FieldPath,
    found: &mut Vec<PodTemplate>,
) -> Result<(), TooManyTemplates> {
    if !value.list_at(&["spec", "containers"]).is_empty() {
        found.push(PodTemplate { path: path.clone(), content: value.clone(), missing: None });
        return if found.len() > MAX_POD_TEMPLATES { Err(TooManyTemplates) } else { Ok(()) };
    }
    let fields = value.as_map().into_iter().flatten().map(|(key, it)| (key.clone().into(), it));
    let items = value.list_at(&[]).iter().enumerate().map(|(at, it)| (Segment::from(at), it));
    for (segment, child) in fields.chain(items) {
        path.push(segment);
        search(child, path, found)?;
        path.pop();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn template() -> Value {
        value!({"spec": {"containers": [{"name": "a"}]}})
    }

    fn custom(spec: &Value) -> Value {
        value!({"apiVersion": "example.com/v1", "kind": "Fleet", "metadata": {"name": "f", "namespace": "n"},
            "spec": spec, "status": {"last": template()}})
    }

    #[test]
    fn templates_are_found_by_their_shape_in_custom_resources_only() {
        let paths = |object: &Value| {
            Vec::from_iter(
                PodTemplate::all_in(object).unwrap().iter().map(|it| it.path.to_string()),
            )
        };
        let mut object = custom(&value!({"head": template(), "groups": [{}, {"pod": template()}]}));
        assert_eq!(paths(&object), ["spec.groups[1].pod", "spec.head"]);
        assert!(paths(&custom(template().at(&["spec"]))).is_empty());
        object.set_at(&["apiVersion"], "kyverno.io/v1");
        object.set_at(&["kind"], "ClusterPolicy");
        assert!(paths(&object).is_empty());
    }

    #[test]
    fn there_is_a_limit_to_their_number() {
        let with = |count| PodTemplate::all_in(&custom(&vec![template(); count].into()));
        assert!(with(MAX_POD_TEMPLATES).is_ok());
        assert_eq!(with(MAX_POD_TEMPLATES + 1), Err(TooManyTemplates));
    }

    #[test]
    fn what_a_pod_inherits_is_not_written_back() {
        let workload = custom(&value!({"head": template()}));
        let template = PodTemplate::all_in(&workload).unwrap().remove(0);
        let before = template.pod(&workload);
        assert_eq!(*before.at(&["metadata"]), value!({"name": "f", "namespace": "n"}));
        assert_eq!(template.changed(&before, &before), template.content);
        let mut after = before.clone();
        after.set_at(&["metadata", "labels", "a"], "b");
        assert_eq!(
            *template.changed(&before, &after).at(&["metadata"]),
            value!({"labels": {"a": "b"}})
        );
    }
}
