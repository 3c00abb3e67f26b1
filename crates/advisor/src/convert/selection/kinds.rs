//! The kinds and operations that a rule is about, and the resource rules that select them.

use kanon_api::schema::Schema;
use kanon_api::{PodController, builtin};
use kanon_engine::{ApiResource, Catalog, KindSelector, Operation};
use kanon_value::{Str, Value, value, wildcard};

use crate::convert::Unsupported;
use crate::convert::cel::{Cel, any, raw};
use crate::convert::variables::scope::operation;
use crate::convert::variables::term::Shape;

const WITH_SPEC: &str =
    "Pod Deployment DaemonSet StatefulSet ReplicaSet Job CronJob Service PersistentVolumeClaim";

/// A resource that a kind stands for.
#[derive(Clone, Debug)]
pub struct Resource {
    pub selector: KindSelector,
    group: Str,
    version: Str,
    pub plural: Str,
    /// Whether neither Kubernetes nor a given CRD has the kind.
    pub is_guessed: bool,
    is_namespaced: bool,
    schema: Option<Schema>,
}

impl Resource {
    pub fn named(name: &str, catalog: &Catalog) -> Result<Vec<Self>, Unsupported> {
        let selector = KindSelector::parse(name);
        let is_partly_wild = |part: &&Str| *part != "*" && wildcard::contains_wildcard(part);
        let KindSelector { group, version, kind, subresource, .. } = &selector;
        if [group, version, kind, subresource].iter().any(is_partly_wild) {
            return Err(format!("resource rules cannot express the wildcard in `{name}`").into());
        }
        let is_meant =
            |it: &&ApiResource| it.kind.kind == *kind && wildcard::matches(group, &it.kind.group);
        let mut known = Vec::from_iter(catalog.resources().filter(is_meant));
        known.sort_by_key(|it| it.kind.version != *version);
        let mut found = Vec::<Self>::new();
        for ApiResource { kind, plural, namespaced, .. } in known {
            let is_core = kind.group.is_empty() && version == "*";
            if found.iter().all(|it| it.group != kind.group) {
                found.push(Self {
                    selector: selector.clone(),
                    group: kind.group.clone(),
                    version: if is_core { &kind.version } else { version }.clone(),
                    plural: plural.clone(),
                    is_guessed: false,
                    is_namespaced: *namespaced,
                    schema: catalog
                        .schema(kind)
                        .filter(|_| matches!(subresource.as_str(), "" | "status")),
                });
            }
        }
        if found.is_empty() {
            found.push(Self {
                selector: selector.clone(),
                group: group.clone(),
                version: version.clone(),
                plural: if kind == "*" { kind.clone() } else { builtin::guess_plural(kind) },
                is_guessed: kind != "*",
                is_namespaced: false,
                schema: None,
            });
        }
        Ok(found)
    }

    /// The one resource of a kind that a rule reads or writes.
    pub fn of(api_version: &str, kind: &str, catalog: &Catalog) -> Result<Self, Unsupported> {
        if api_version.is_empty() || format!("{api_version}{kind}").contains(['{', '*', '?']) {
            return Err("this is converted only with a plain apiVersion and kind".into());
        }
        let (group, _) = builtin::group_and_version(api_version);
        let all = Self::named(&format!("{api_version}/{kind}"), catalog)?;
        let own = all.into_iter().find(|it| it.group == group || it.is_guessed);
        own.map(|it| Self { group: group.into(), ..it })
            .ok_or_else(|| format!("{api_version} has no {kind}").into())
    }

    pub fn api_version(&self) -> String {
        [self.group.as_str(), &self.version].join("/").trim_start_matches('/').into()
    }

    pub fn guess_note(&self) -> Option<String> {
        let (kind, plural) = (&self.selector.kind, &self.plural);
        self.is_guessed.then(|| {
            format!("the plural of {kind} is taken to be {plural}; if it is another, the policy misses this kind: give the CRD with --crd-paths or --cluster")
        })
    }

    pub fn is_pod(&self) -> bool {
        self.group.is_empty() && self.plural == "pods" && self.selector.subresource.is_empty()
    }

    pub fn is_cluster_scoped(&self) -> bool {
        self.plural != "*" && !self.is_guessed && !self.is_namespaced
    }

    pub fn may_lack_namespace(&self) -> bool {
        self.is_cluster_scoped() || self.plural == "*"
    }

    pub fn ephemeral_containers(&self) -> Self {
        let selector =
            KindSelector { subresource: "ephemeralcontainers".into(), ..self.selector.clone() };
        Self { selector, ..self.clone() }
    }

    /// For a guess, also the plural that Kubernetes' clients guess, which some CRDs then have.
    fn entries(&self) -> Vec<String> {
        let naive = match self.selector.kind.to_lowercase() {
            kind if kind.ends_with('s') => kind + "es",
            kind => {
                kind.strip_suffix('y').map_or_else(|| format!("{kind}s"), |it| format!("{it}ies"))
            }
        };
        let plurals = [self.plural.to_string()].into_iter().chain(self.is_guessed.then_some(naive));
        plurals
            .map(|plural| {
                format!("{plural}/{}", self.selector.subresource).trim_end_matches('/').into()
            })
            .collect()
    }
}

/// `resourceRules`, with one for all the resources that share a group, a version and operations.
pub fn resource_rules(wanted: &[(Resource, Vec<Operation>)]) -> Value {
    let mut rules: Vec<(_, Vec<String>)> = Vec::new();
    let entries =
        wanted.iter().flat_map(|it| it.0.entries().into_iter().map(move |entry| (it, entry)));
    for ((resource, operations), entry) in entries {
        let key = (&resource.group, &resource.version, operations.as_slice());
        match rules.iter_mut().find(|(known, _)| *known == key) {
            Some((_, entries)) if entries.contains(&entry) => {}
            Some((_, entries)) => entries.push(entry),
            None => rules.push((key, vec![entry])),
        }
    }
    let rules = rules.into_iter().map(|((group, version, operations), resources)| {
        let operations: Vec<_> = operations.iter().map(|operation| operation.as_str()).collect();
        let mut rule =
            value!({"apiGroups": [group], "apiVersions": [version], "resources": resources});
        if !operations.is_empty() {
            rule.set_at(&["operations"], value!(operations));
        }
        rule
    });
    rules.collect()
}

/// What `object` is to the expressions of a converted policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    AsSent,
    /// A Pod, also under Kyverno's autogen, which rewrites the text of expressions.
    Autogen,
    /// A Pod or a workload, in which the expressions find the Pod themselves.
    Workloads,
    /// A stored object, with no request.
    Stored,
}

/// What is known of the requests that an expression will see.
#[derive(Clone, Debug)]
pub struct MatchedRequests {
    pub resources: Vec<Resource>,
    /// The workloads that autogen added to a rule for Pods.
    pub controllers: Vec<&'static PodController>,
    pub operations: Vec<Operation>,
    pub view: View,
    pub is_namespaced: bool,
    /// A mutation runs before `generateName` has given a name.
    pub may_be_unnamed: bool,
    pub shape: Shape,
}

impl MatchedRequests {
    pub fn new(resources: Vec<Resource>, operations: Vec<Operation>, view: View) -> Self {
        let schemas: Option<Vec<_>> = resources.iter().map(|it| it.schema.clone()).collect();
        let is_namespaced = resources.iter().all(|resource| resource.is_namespaced);
        let shape = schemas.map_or(Shape::ANY, Shape::Schemas);
        Self {
            resources,
            controllers: Vec::new(),
            operations,
            view,
            is_namespaced,
            may_be_unnamed: false,
            shape,
        }
    }

    pub fn kind(&self) -> Cel {
        raw(if self.view == View::Stored { "object.kind" } else { "request.kind.kind" })
    }

    /// For each place in which the objects have a Pod or a Pod template, the kinds that have it
    /// there. `None` if some have none.
    pub fn templates(&self) -> Option<Vec<(Cel, &'static [&'static str])>> {
        let added = self.controllers.iter().filter(|_| self.view == View::Workloads);
        let kinds = self.resources.iter().map(|it| it.selector.kind.as_str());
        let mut places: Vec<(Cel, &[&str])> = Vec::new();
        for kind in kinds.chain(added.map(|it| it.kind)) {
            let (test, keys) = (self.kind().equals(kind), PodController::template_of(kind)?);
            match places.iter_mut().find(|(_, known)| *known == keys) {
                Some((kinds, _)) => *kinds = any([kinds.clone(), test]),
                None => places.push((test, keys)),
            }
        }
        // The last needs no test, and most kinds share it.
        places.sort_by_key(|(_, keys)| *keys == PodController::TEMPLATE);
        Some(places)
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
        if is_open { test } else { test.given(&self.kind(), &possible) }
    }
}
