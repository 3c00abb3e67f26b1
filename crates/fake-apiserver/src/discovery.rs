//! Which resources are served.

use kanon_api::builtin::{self, Resource};
use kanon_value::{Value, value};

pub struct Discovery {
    resources: Vec<&'static Resource>,
    /// Counts the changes.
    pub etag: u64,
}

/// Kubernetes' stable resources, and every CRD that kanon knows.
impl Default for Discovery {
    fn default() -> Self {
        let is_served = |resource: &&Resource| {
            let is_built_in = !resource.group.contains('.') || resource.group.ends_with(".k8s.io");
            !is_built_in
                || !resource.version.contains("alpha") && !resource.version.contains("beta")
        };
        Self { resources: builtin::resources().iter().filter(is_served).collect(), etag: 1 }
    }
}

impl Discovery {
    pub fn add(&mut self, resource: Resource) {
        self.resources.push(Box::leak(Box::new(resource)));
        self.etag += 1;
    }

    pub fn remove(&mut self, name: &str) {
        let removed = self.by_name(name);
        self.resources.retain(|it| (it.group, it.plural) != (removed.group, removed.plural));
        self.etag += 1;
    }

    pub fn find(&self, group: &str, version: &str, plural: &str) -> Option<&'static Resource> {
        let mut all = self.resources.iter().copied();
        all.find(|it| (it.plural, it.group, it.version) == (plural, group, version))
    }

    /// `name` is a plural, perhaps followed by a dot and the group.
    pub fn by_name(&self, name: &str) -> &'static Resource {
        let is_named = |it: &&Resource| match name.split_once('.') {
            Some(plural_and_group) => plural_and_group == (it.plural, it.group),
            None => name == it.plural,
        };
        let mut all = self.resources.iter().copied().chain(builtin::resources());
        all.find(is_named).unwrap_or_else(|| panic!("there is no resource {name}"))
    }

    pub fn of_object(&self, object: &Value) -> &'static Resource {
        let api_version = object.str_at(&["apiVersion"]);
        let kind = object.str_at(&["kind"]);
        let mut all = self.resources.iter().copied();
        all.find(|it| it.kind == kind && it.api_version() == api_version)
            .unwrap_or_else(|| panic!("{api_version} {kind} is not served"))
    }

    /// The aggregated document at `/api` if `is_core`, and else at `/apis`.
    pub fn document(&self, is_core: bool) -> Value {
        let resources = self.resources.iter().filter(|it| it.group.is_empty() == is_core);
        let groups = grouped(resources.copied(), |it| it.group).map(|(name, resources)| {
            let versions = grouped(resources, |it| it.version).map(|(version, resources)| {
                let resources = Value::from_iter(resources.into_iter().map(describe));
                value!({"version": version, "resources": resources})
            });
            value!({"metadata": {"name": name}, "versions": Value::from_iter(versions)})
        });
        value!({"kind": "APIGroupDiscoveryList", "items": Value::from_iter(groups)})
    }
}

/// In the order of each key's first appearance, which is the order of preference.
fn grouped(
    resources: impl IntoIterator<Item = &'static Resource>,
    key: fn(&Resource) -> &'static str,
) -> impl Iterator<Item = (&'static str, Vec<&'static Resource>)> {
    let mut groups: Vec<(&str, Vec<_>)> = Vec::new();
    for resource in resources {
        match groups.iter_mut().find(|(known, _)| *known == key(resource)) {
            Some((_, members)) => members.push(resource),
            None => groups.push((key(resource), vec![resource])),
        }
    }
    groups.into_iter()
}

fn describe(resource: &Resource) -> Value {
    let verbs: &[&str] = match resource.kind {
        "ComponentStatus" => &["get", "list"],
        kind if kind == "Binding" || kind.ends_with("Review") => &["create"],
        _ => &["get", "list", "watch", "create", "update", "patch", "delete"],
    };
    let subresources = resource.subresources.iter();
    let subresources = subresources
        .map(|it| value!({"subresource": it.name, "verbs": ["get", "update", "patch"]}));
    value!({
        "resource": resource.plural,
        "responseKind": {"kind": resource.kind},
        "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
        "verbs": verbs,
        "subresources": Value::from_iter(subresources),
    })
}
