//! Discovery without a cluster: Kubernetes' own resources, and the CRDs that the user gave.

use kanon_api::builtin;
use kanon_engine::{ApiResource, GroupVersionKind, ResourceName};
use kanon_value::{Str, Value};

#[derive(Default)]
pub struct Catalog {
    custom: Vec<ApiResource>,
}

fn built_in(resource: &builtin::Resource) -> ApiResource {
    let kind = GroupVersionKind {
        group: resource.group.into(),
        version: resource.version.into(),
        kind: resource.kind.into(),
    };
    ApiResource {
        kind,
        plural: resource.plural.into(),
        subresource: Str::default(),
        namespaced: resource.namespaced,
    }
}

fn selects(name: ResourceName<'_>, resource: &ApiResource) -> bool {
    match name {
        ResourceName::Kind(selector) => selector.matches_kind(&resource.kind),
        ResourceName::Plural { api_version, plural } => {
            resource.plural == plural && resource.kind.api_version() == api_version
        }
    }
}

impl Catalog {
    pub(super) fn add_crd(&mut self, crd: &Value) {
        let spec = crd.at(&["spec"]);
        let (group, kind) = (spec.str_at(&["group"]), spec.str_at(&["names", "kind"]));
        self.custom.extend(spec.list_at(&["versions"]).iter().map(|version| ApiResource {
            kind: GroupVersionKind {
                group: group.into(),
                version: version.str_at(&["name"]).into(),
                kind: kind.into(),
            },
            plural: spec.str_at(&["names", "plural"]).into(),
            subresource: Str::default(),
            namespaced: spec.str_at(&["scope"]) != "Cluster",
        }));
    }

    /// The resource of `kind`, in that version or another.
    pub fn find(&self, kind: &GroupVersionKind) -> Option<ApiResource> {
        let custom = self
            .custom
            .iter()
            .filter(|known| known.kind.kind == kind.kind && known.kind.group == kind.group);
        let custom = custom.max_by_key(|known| known.kind.version == kind.version);
        let is_kind =
            |known: &&builtin::Resource| kind.kind == known.kind && kind.group == known.group;
        let in_version = |known: &&builtin::Resource| kind.version == known.version;
        let mut of_kind = builtin::resources().iter().filter(is_kind);
        custom
            .cloned()
            .or_else(|| of_kind.clone().find(in_version).or_else(|| of_kind.next()).map(built_in))
    }

    /// An unknown kind is taken to have a namespace.
    pub fn is_namespaced(&self, kind: &GroupVersionKind) -> bool {
        self.find(kind).is_none_or(|resource| resource.namespaced)
    }

    pub fn plural(&self, kind: &GroupVersionKind) -> Str {
        self.find(kind)
            .map_or_else(|| builtin::guess_plural(&kind.kind).into(), |resource| resource.plural)
    }

    /// What `name` selects among the known resources and the kinds of `samples`.
    pub fn select<'a>(
        &self,
        name: ResourceName<'_>,
        samples: impl Iterator<Item = &'a Value>,
    ) -> Vec<ApiResource> {
        let known = self.custom.iter().cloned().chain(builtin::resources().iter().map(built_in));
        let mut selected: Vec<ApiResource> =
            known.filter(|resource| selects(name, resource)).collect();
        for sample in samples {
            let kind = GroupVersionKind::of(sample);
            let namespaced = !sample.str_at(&["metadata", "namespace"]).is_empty();
            let seen = ApiResource {
                plural: self.plural(&kind),
                kind,
                subresource: Str::default(),
                namespaced,
            };
            if selects(name, &seen) && selected.iter().all(|resource| resource.kind != seen.kind) {
                selected.push(seen);
            }
        }
        selected
    }
}
