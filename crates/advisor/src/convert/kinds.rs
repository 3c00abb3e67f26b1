//! The kinds and operations that a rule is about, and the resource rules that select them.

use kanon_api::builtin;
use kanon_api::schema::Schema;
use kanon_engine::{GroupVersionKind, KindSelector, Operation};
use kanon_value::{Str, Value, value, wildcard};

use super::Unsupported;
use super::cel::{Cel, raw};
use super::scope::operation;
use super::term::Shape;

const WITH_SPEC: &str =
    "Pod Deployment DaemonSet StatefulSet ReplicaSet Job CronJob Service PersistentVolumeClaim";

/// A resource that a kind stands for.
#[derive(Clone, Debug)]
pub struct Resource {
    pub selector: KindSelector,
    group: Str,
    version: Str,
    /// `*` if neither Kubernetes nor a given CRD has the kind.
    plural: Str,
    is_namespaced: bool,
    schema: Option<Schema>,
}

impl Resource {
    pub fn named(name: &str, crds: &[Value]) -> Result<Vec<Self>, Unsupported> {
        let selector = KindSelector::parse(name);
        let is_partly_wild = |part: &&Str| *part != "*" && wildcard::contains_wildcard(part);
        if [&selector.group, &selector.version, &selector.subresource].iter().any(is_partly_wild) {
            return Err(format!("resource rules cannot express the wildcard in `{name}`").into());
        }
        let mut found = Vec::<Self>::new();
        let mut offer = |kind: GroupVersionKind,
                         plural: &str,
                         is_namespaced,
                         schema: &dyn Fn() -> Option<Schema>| {
            let is_meant =
                kind.kind == selector.kind && wildcard::matches(&selector.group, &kind.group);
            if is_meant && found.iter().all(|known| known.group != kind.group) {
                let is_core = kind.group.is_empty() && selector.version == "*";
                found.push(Self {
                    selector: selector.clone(),
                    version: if is_core { kind.version } else { selector.version.clone() },
                    group: kind.group,
                    plural: plural.into(),
                    is_namespaced,
                    schema: schema().filter(|_| selector.subresource.is_empty()),
                });
            }
        };
        for crd in crds {
            let spec = crd.at(&["spec"]);
            let version = spec.list_at(&["versions"]).last().map_or("", |it| it.str_at(&["name"]));
            let api_version = format!("{}/{version}", spec.str_at(&["group"]));
            let kind = GroupVersionKind::new(&api_version, spec.str_at(&["names", "kind"]));
            let is_namespaced = spec.str_at(&["scope"]) != "Cluster";
            offer(kind, spec.str_at(&["names", "plural"]), is_namespaced, &|| {
                Schema::from_crd(crd, version)
            });
        }
        for known in builtin::resources() {
            let api_version = known.api_version();
            let kind = GroupVersionKind::new(&api_version, known.kind);
            offer(kind, known.plural, known.namespaced, &|| Schema::of(&api_version, known.kind));
        }
        if found.is_empty() {
            if selector.kind != "*" && !selector.subresource.is_empty() {
                return Err(
                    format!("the plural of {} is not known: give its CRD", selector.kind).into()
                );
            }
            let (group, version) = (selector.group.clone(), selector.version.clone());
            found.push(Self {
                selector,
                group,
                version,
                plural: "*".into(),
                is_namespaced: false,
                schema: None,
            });
        }
        Ok(found)
    }

    /// Whether its resource rule selects more than the kind.
    pub fn is_unknown(&self) -> bool {
        self.plural == "*" && self.selector.kind != "*"
    }

    pub fn is_pod(&self) -> bool {
        self.group.is_empty() && self.plural == "pods" && self.selector.subresource.is_empty()
    }

    pub fn is_cluster_scoped(&self) -> bool {
        self.plural != "*" && !self.is_namespaced
    }

    pub fn ephemeral_containers(&self) -> Self {
        let selector =
            KindSelector { subresource: "ephemeralcontainers".into(), ..self.selector.clone() };
        Self { selector, ..self.clone() }
    }

    fn entry(&self) -> String {
        match self.selector.subresource.as_str() {
            "" => self.plural.to_string(),
            subresource => format!("{}/{subresource}", self.plural),
        }
    }
}

/// `resourceRules`, with one for all the resources that share a group, a version and operations.
pub fn resource_rules(wanted: &[(Resource, Vec<Operation>)]) -> Value {
    let mut rules: Vec<(_, Vec<String>)> = Vec::new();
    for (resource, operations) in wanted {
        let (key, entry) =
            ((&resource.group, &resource.version, operations.as_slice()), resource.entry());
        match rules.iter_mut().find(|(known, _)| *known == key) {
            Some((_, entries)) if entries.contains(&entry) => {}
            Some((_, entries)) => entries.push(entry),
            None => rules.push((key, vec![entry])),
        }
    }
    let rules = rules.into_iter().map(|((group, version, operations), resources)| {
        let operations: Vec<_> = operations.iter().map(|operation| operation.as_str()).collect();
        value!({"apiGroups": [group], "apiVersions": [version], "operations": operations, "resources": resources})
    });
    rules.collect()
}

pub fn request_kind() -> Cel {
    raw("request.kind.kind")
}

/// What is known of the requests that an expression will see.
#[derive(Clone, Debug)]
pub struct MatchedRequests {
    pub resources: Vec<Resource>,
    pub operations: Vec<Operation>,
    /// Whether the expressions must also work under Kyverno's autogen, which rewrites their text.
    pub has_autogen: bool,
    pub is_namespaced: bool,
    pub shape: Shape,
}

impl MatchedRequests {
    pub fn new(resources: Vec<Resource>, operations: Vec<Operation>, has_autogen: bool) -> Self {
        let schemas: Option<Vec<_>> = resources.iter().map(|it| it.schema.clone()).collect();
        let is_namespaced = resources.iter().all(|resource| resource.is_namespaced);
        let shape = schemas.map_or(Shape::ANY, Shape::Schemas);
        Self { resources, operations, has_autogen, is_namespaced, shape }
    }

    pub fn has_subresources(&self) -> bool {
        self.resources.iter().any(|resource| !resource.selector.subresource.is_empty())
    }

    pub fn always_has_spec(&self) -> bool {
        self.resources.iter().all(|resource| {
            resource.schema.is_some()
                && WITH_SPEC.split(' ').any(|kind| kind == resource.selector.kind)
        })
    }

    pub fn is_about_roles(&self) -> bool {
        self.resources.iter().any(|it| matches!(it.selector.kind.as_str(), "Role" | "ClusterRole"))
    }

    /// Drops the tests of the operation that are settled already.
    pub fn settle(&self, test: Cel) -> Cel {
        let possible: Vec<_> = self.operations.iter().map(|operation| operation.as_str()).collect();
        test.given(&operation(), &possible)
    }

    /// Drops the tests of the kind that are settled for `resources`.
    pub fn settle_kind(&self, test: Cel) -> Cel {
        let possible: Vec<_> = self.resources.iter().map(|it| it.selector.kind.as_str()).collect();
        let is_open = possible.iter().any(|kind| wildcard::contains_wildcard(kind));
        if is_open { test } else { test.given(&request_kind(), &possible) }
    }
}
