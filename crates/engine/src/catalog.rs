//! Which resources exist: those that an API server serves, or without one, Kubernetes' own and the
//! CRDs at hand.

use kanon_api::builtin;
use kanon_api::schema::Schema;
use kanon_value::{Str, Value, is_same_name};
use rustc_hash::FxHashMap;

use crate::workload::PodTemplate;
use crate::{ApiResource, GroupVersionKind, GroupVersionResource, ResourceName};

/// A resource or subresource, in one version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Served {
    pub resource: ApiResource,
    /// Whether no version that the server prefers has this resource.
    pub preferred: bool,
    verbs: u8,
}

const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

impl Served {
    pub fn new<'a>(resource: ApiResource, verbs: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            resource,
            preferred: false,
            verbs: verbs.into_iter().fold(0, |bits, verb| bits | verb_bit(verb)),
        }
    }

    pub fn supports(&self, verb: &str) -> bool {
        self.verbs & verb_bit(verb) != 0
    }
}

fn verb_bit(verb: &str) -> u8 {
    VERBS.iter().position(|known| *known == verb).map_or(0, |position| 1 << position)
}

/// Resources in the order of preference.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog {
    served: Vec<Served>,
    kinds: FxHashMap<GroupVersionResource, GroupVersionKind>,
    /// The CRDs that were added, by each version's kind.
    definitions: FxHashMap<GroupVersionKind, Value>,
}

impl FromIterator<Served> for Catalog {
    fn from_iter<I: IntoIterator<Item = Served>>(served: I) -> Self {
        let mut catalog = Self::default();
        let mut first_versions = FxHashMap::default();
        for mut entry in served {
            let ApiResource { kind, plural, .. } = &entry.resource;
            let first = first_versions
                .entry((kind.group.clone(), plural.clone()))
                .or_insert(kind.version.clone());
            entry.preferred = *first == kind.version;
            catalog.kinds.insert(entry.resource.group_version_resource(), kind.clone());
            catalog.served.push(entry);
        }
        catalog
    }
}

impl FromIterator<ApiResource> for Catalog {
    /// Nothing is known of their verbs.
    fn from_iter<I: IntoIterator<Item = ApiResource>>(resources: I) -> Self {
        resources.into_iter().map(|resource| Served::new(resource, [])).collect()
    }
}

impl ResourceName<'_> {
    /// A plural may end in `/subresource`.
    pub fn selects(self, resource: &ApiResource) -> bool {
        match self {
            Self::Kind(selector) => selector.matches(&resource.kind, &resource.subresource),
            Self::Plural { api_version, plural } => {
                plural.split_once('/').unwrap_or((plural, ""))
                    == (&resource.plural, &resource.subresource)
                    && resource.kind.api_version() == api_version
            }
        }
    }
}

impl Catalog {
    /// Kubernetes' and Kyverno's own resources, without their subresources.
    pub fn built_in() -> Self {
        let resource = |known: &builtin::Resource| ApiResource {
            kind: GroupVersionKind {
                group: Str::new_static(known.group),
                version: Str::new_static(known.version),
                kind: Str::new_static(known.kind),
            },
            plural: Str::new_static(known.plural),
            subresource: Str::default(),
            namespaced: known.namespaced,
        };
        builtin::resources().iter().map(resource).collect()
    }

    /// Adds each version of a CustomResourceDefinition, in place of what was known of it.
    pub fn add_crd(&mut self, crd: &Value) {
        let spec = crd.at(&["spec"]);
        let versions = spec.list_at(&["versions"]).iter();
        let is_named = !spec.str_at(&["names", "plural"]).is_empty();
        for (position, version) in versions.filter(|_| is_named).enumerate() {
            let kind = GroupVersionKind {
                group: spec.str_at(&["group"]).into(),
                version: version.str_at(&["name"]).into(),
                kind: spec.str_at(&["names", "kind"]).into(),
            };
            let resource = ApiResource {
                kind: kind.clone(),
                plural: spec.str_at(&["names", "plural"]).into(),
                subresource: Str::default(),
                namespaced: spec.str_at(&["scope"]) != "Cluster",
            };
            self.served.retain(|served| served.resource.kind != kind);
            self.kinds.insert(resource.group_version_resource(), kind.clone());
            self.served.push(Served { preferred: position == 0, ..Served::new(resource, []) });
            self.definitions.insert(kind, crd.clone());
        }
    }

    /// That of a built-in kind, or from a CRD that was added.
    pub fn schema(&self, kind: &GroupVersionKind) -> Option<Schema> {
        match self.definitions.get(kind) {
            Some(crd) => Schema::from_crd(crd, &kind.version),
            None => Schema::of(&kind.api_version(), &kind.kind),
        }
    }

    /// The resources of the added CRDs that have a place for a Pod template.
    pub fn custom_workloads(&self) -> impl Iterator<Item = &ApiResource> {
        self.resources().filter(|it| {
            self.definitions.contains_key(&it.kind)
                && self.schema(&it.kind).is_some_and(|schema| PodTemplate::is_declared_in(&schema))
        })
    }

    /// The resources, without the subresources.
    pub fn resources(&self) -> impl Iterator<Item = &ApiResource> + Clone {
        self.served.iter().map(|served| &served.resource).filter(|it| it.subresource.is_empty())
    }

    /// The resource of `kind`, in that version or else another.
    pub fn find(&self, kind: &GroupVersionKind) -> Option<&ApiResource> {
        let mut versions = self
            .resources()
            .filter(|it| is_same_name(&it.kind.kind, &kind.kind) && it.kind.group == kind.group);
        versions.clone().find(|it| it.kind.version == kind.version).or_else(|| versions.next())
    }

    /// An unknown kind is taken to have a namespace.
    pub fn is_namespaced(&self, kind: &GroupVersionKind) -> bool {
        self.find(kind).is_none_or(|resource| resource.namespaced)
    }

    /// That of an unknown kind is a guess.
    pub fn plural(&self, kind: &GroupVersionKind) -> Str {
        self.find(kind).map_or_else(|| builtin::guess_plural(&kind.kind), |it| it.plural.clone())
    }

    pub fn all(&self) -> &[Served] {
        &self.served
    }

    /// What `name` selects, preferred versions first. A plural may end in `/subresource`.
    pub fn select(&self, name: ResourceName<'_>) -> Vec<&Served> {
        let mut selected: Vec<&Served> =
            self.served.iter().filter(|served| name.selects(&served.resource)).collect();
        selected.sort_by_key(|served| !served.preferred);
        selected
    }

    /// The resource whose objects have exactly this kind.
    pub fn of_kind(&self, kind: &GroupVersionKind) -> Option<&Served> {
        let mut namesakes =
            self.served.iter().filter(|it| is_same_name(&it.resource.kind.kind, &kind.kind));
        namesakes.find(|it| it.resource.kind == *kind && it.resource.subresource.is_empty())
    }

    pub fn kind_of(&self, resource: &GroupVersionResource) -> Option<&GroupVersionKind> {
        self.kinds.get(resource)
    }
}
