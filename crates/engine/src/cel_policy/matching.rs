//! Whether `matchConstraints` select a request, and if not, why.

use std::sync::Arc;

use kanon_api::Typed;
use kanon_api::admission::{
    MatchResources, NamedRuleWithOperations as Rule, OperationType, Scope, split_resource,
};
use kanon_value::{FieldPath, Map, Str, Value};

use crate::trace::{Clause, Event};
use crate::{
    FieldError, GroupVersionResource, Interest, Operation, Operations, Request, ResourceKey, Stage,
};

/// The API server gives it to every Namespace, with the name as its value.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Each pair of a resource and a namespace takes room in the index, and adds to a policy's weight.
const MAX_INDEXED_PAIRS: usize = 256;

/// What constraints are compared with.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub resource: &'a GroupVersionResource,
    pub subresource: &'a str,
    pub name: &'a str,
    pub namespace: &'a str,
    /// `None` for a stored object, which every operation selects.
    pub operation: Option<Operation>,
    pub object: &'a Value,
    pub old_object: &'a Value,
    pub namespace_object: &'a Value,
}

/// One of the things that a resource rule tests.
#[derive(Clone, Copy)]
enum Facet {
    Resource,
    Group,
    Version,
    Operation,
    Scope,
    Name,
}

impl Facet {
    const ALL: [Self; 6] =
        [Self::Resource, Self::Group, Self::Version, Self::Operation, Self::Scope, Self::Name];
}

impl<'a> Candidate<'a> {
    /// `object` stands in for the request's own.
    pub fn of(request: &'a Request, object: &'a Value) -> Self {
        Self {
            resource: &request.resource,
            subresource: &request.subresource,
            name: &request.name,
            namespace: &request.namespace,
            operation: Some(request.operation),
            object,
            old_object: &request.old_object,
            namespace_object: &request.namespace_object,
        }
    }

    pub fn is_selected(&self, constraints: &MatchResources) -> bool {
        let fits = |rule| Facet::ALL.into_iter().all(|facet| self.fits(rule, facet));
        (constraints.resource_rules.is_empty() || constraints.resource_rules.iter().any(fits))
            && !constraints.exclude_resource_rules.iter().any(fits)
            && self.fits_namespace_selector(constraints)
            && self.fits_object_selector(constraints)
    }

    fn fits(&self, rule: &Rule, facet: Facet) -> bool {
        match facet {
            Facet::Resource => rule.has_resource(&self.resource.resource, self.subresource),
            Facet::Group => rule.has_group(&self.resource.group),
            Facet::Version => rule.has_version(&self.resource.version),
            Facet::Operation => {
                self.operation.is_none_or(|operation| lists_operation(rule, operation))
            }
            Facet::Scope => {
                rule.scope.is_none_or(|scope| scope == Scope::All || scope == self.scope())
            }
            Facet::Name if rule.resource_names.is_empty() => true,
            Facet::Name if self.name.is_empty() => {
                let prefix = self.object.str_at(&["metadata", "generateName"]);
                rule.resource_names.iter().any(|name| prefix.starts_with(name.as_str()))
            }
            Facet::Name => rule.resource_names.iter().any(|name| name == self.name),
        }
    }

    pub fn is_namespace(&self) -> bool {
        self.resource.resource == "namespaces" && self.resource.group.is_empty()
    }

    fn scope(&self) -> Scope {
        if self.namespace.is_empty() || self.is_namespace() {
            Scope::Cluster
        } else {
            Scope::Namespaced
        }
    }

    fn labels(&self) -> &Value {
        (if self.object.is_null() { self.old_object } else { self.object })
            .at(&["metadata", "labels"])
    }

    /// A Namespace is selected by its own labels, and an unknown one by the label that all have.
    fn namespace_labels(&self) -> Value {
        match self.namespace_object {
            _ if self.is_namespace() => self.labels().clone(),
            Value::Null => Map::from_iter([(NAME_LABEL, self.namespace)]).into(),
            namespace => namespace.at(&["metadata", "labels"]).clone(),
        }
    }

    fn fits_namespace_selector(&self, constraints: &MatchResources) -> bool {
        constraints.namespace_selector.as_ref().is_none_or(|selector| {
            selector.is_empty()
                || (self.namespace.is_empty() && !self.is_namespace())
                || selector.matches(&self.namespace_labels())
        })
    }

    fn fits_object_selector(&self, constraints: &MatchResources) -> bool {
        constraints.object_selector.as_ref().is_none_or(|selector| {
            let selects = |object: &Value| {
                !object.is_null() && selector.matches(object.at(&["metadata", "labels"]))
            };
            selector.is_empty() || selects(self.object) || selects(self.old_object)
        })
    }

    /// Why none of `alternatives`, each of which stands at `path`, selects this: the clauses of the
    /// one that comes closest.
    pub fn miss<'c>(
        &self,
        alternatives: impl Iterator<Item = &'c MatchResources>,
        path: &FieldPath,
    ) -> Event {
        let misses =
            alternatives.map(|constraints| (self.unmet_clauses(constraints, path), constraints));
        match misses.min_by_key(|(clauses, _)| distance(clauses)) {
            Some((clauses, constraints)) if clauses.is_empty() => {
                Event::Excluded(self.exclusions(constraints, path))
            }
            closest => Event::NotMatched(closest.map(|(clauses, _)| clauses).unwrap_or_default()),
        }
    }

    fn unmet_clauses(&self, constraints: &MatchResources, path: &FieldPath) -> Vec<Clause> {
        let unmet = |(index, rule)| -> Vec<Clause> {
            let facets = Facet::ALL.into_iter().filter(|facet| !self.fits(rule, *facet));
            facets
                .map(|facet| self.clause(rule, facet, &path.join("resourceRules").join(index)))
                .collect()
        };
        let rules = constraints.resource_rules.iter().enumerate();
        let mut clauses =
            rules.map(unmet).min_by_key(|clauses| distance(clauses)).unwrap_or_default();
        if !self.fits_namespace_selector(constraints) {
            let (wanted, found) =
                (constraints.namespace_selector.encode(), self.namespace_labels());
            clauses.push(Clause {
                path: path.join("namespaceSelector"),
                subject: "namespace labels",
                wanted,
                found,
            });
        }
        if !self.fits_object_selector(constraints) {
            let (wanted, found) = (constraints.object_selector.encode(), self.labels().clone());
            clauses.push(Clause {
                path: path.join("objectSelector"),
                subject: "labels",
                wanted,
                found,
            });
        }
        clauses
    }

    fn exclusions(&self, constraints: &MatchResources, path: &FieldPath) -> Vec<Clause> {
        let rules = constraints.exclude_resource_rules.iter().enumerate();
        let excluding =
            rules.filter(|(_, rule)| Facet::ALL.into_iter().all(|facet| self.fits(rule, facet)));
        let clause = |(index, rule): (usize, &Rule)| {
            let facet = if rule.resource_names.is_empty() { Facet::Resource } else { Facet::Name };
            self.clause(rule, facet, &path.join("excludeResourceRules").join(index))
        };
        excluding.map(clause).collect()
    }

    fn clause(&self, rule: &Rule, facet: Facet, path: &FieldPath) -> Clause {
        let GroupVersionResource { group, version, resource } = self.resource.clone();
        let (field, subject, found): (_, _, Value) = match facet {
            Facet::Resource if self.subresource.is_empty() => {
                ("resources", "resource", resource.into())
            }
            Facet::Resource => {
                ("resources", "resource", format!("{resource}/{}", self.subresource).into())
            }
            Facet::Group => ("apiGroups", "API group", group.into()),
            Facet::Version => ("apiVersions", "API version", version.into()),
            Facet::Operation => {
                ("operations", "operation", self.operation.map(Operation::as_str).into())
            }
            Facet::Scope => ("scope", "scope", self.scope().as_str().into()),
            Facet::Name => ("resourceNames", "name", self.name.into()),
        };
        Clause {
            path: path.join(field),
            subject,
            wanted: rule.encode().at(&[field]).clone(),
            found,
        }
    }
}

/// A rule for the right resource is closer than any for another.
fn distance(unmet: &[Clause]) -> (bool, usize) {
    (unmet.iter().any(|clause| clause.subject == "resource"), unmet.len())
}

fn lists_operation(rule: &Rule, operation: Operation) -> bool {
    let named = match operation {
        Operation::Create => OperationType::Create,
        Operation::Update => OperationType::Update,
        Operation::Delete => OperationType::Delete,
        Operation::Connect => OperationType::Connect,
    };
    rule.has_operation(named)
}

/// The only namespaces that `constraints` select, if they list a few. One is the empty name, since
/// no selector rules out what is in no namespace.
fn named_namespaces(constraints: &MatchResources) -> Option<Arc<[Str]>> {
    let names = constraints.namespace_selector.as_ref()?.required_values(NAME_LABEL)?;
    let resources: usize = constraints.resource_rules.iter().map(|it| it.resources.len()).sum();
    (resources * names.len() <= MAX_INDEXED_PAIRS)
        .then(|| names.iter().cloned().chain([Str::default()]).collect())
}

/// The requests that `constraints` might select.
pub(super) fn interests(constraints: &MatchResources, stage: Stage) -> Vec<Interest> {
    let named = named_namespaces(constraints);
    let of_rule = |rule: &Rule| {
        let operations = Operation::ALL
            .into_iter()
            .filter(|operation| lists_operation(rule, *operation))
            .collect();
        let interest = |entry: &Str| {
            let (resource, namespaces) = match split_resource(entry).0 {
                "*" => (ResourceKey::Anything, None),
                // A Namespace is selected by its own labels, whichever namespace the request names.
                plural @ "namespaces" => (ResourceKey::Resource(plural.into()), None),
                plural => (ResourceKey::Resource(plural.into()), named.clone()),
            };
            Interest { stage, resource, operations, namespaces }
        };
        rule.resources.iter().map(interest).collect::<Vec<_>>()
    };
    match constraints.resource_rules.as_slice() {
        [] => vec![Interest {
            stage,
            resource: ResourceKey::Anything,
            operations: Operations::ALL,
            namespaces: None,
        }],
        rules => rules.iter().flat_map(of_rule).collect(),
    }
}

/// What is wrong with the selectors of `constraints`, which stand at `path`.
pub(super) fn selector_errors(constraints: &MatchResources, path: &FieldPath) -> Vec<FieldError> {
    [
        ("namespaceSelector", &constraints.namespace_selector),
        ("objectSelector", &constraints.object_selector),
    ]
    .into_iter()
    .filter_map(|(field, selector)| selector.as_ref()?.validate(&path.join(field)).err())
    .flatten()
    .collect()
}
