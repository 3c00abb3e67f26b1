//! A rule's `match` and `exclude` as match constraints, and a condition for what those cannot say.

use kanon_api::PodController;
use kanon_api::Typed;
use kanon_api::classic::MatchResources;
use kanon_engine::classic::FilterUse;
use kanon_engine::{Catalog, FieldError, Operation};
use kanon_value::{FieldPath, Value, wildcard};

use super::filters::MatchBlock;
use super::kinds::{MatchedRequests, Resource, View, resource_rules};
use crate::convert::cel::{Cel, FALSE, all};
use crate::convert::variables::scope::Scope;

pub struct MatchAndExclude<'a> {
    included: MatchBlock<'a>,
    excluded: Option<MatchBlock<'a>>,
    wanted: Vec<(Resource, Vec<Operation>)>,
    namespace_selector: Option<Value>,
    path: FieldPath,
}

impl<'a> MatchAndExclude<'a> {
    /// `parent` has the two blocks.
    pub fn new(
        (included, excluded): (&'a MatchResources, Option<&'a MatchResources>),
        uses: [FilterUse; 2],
        parent: &FieldPath,
        catalog: &Catalog,
    ) -> Result<Self, FieldError> {
        let (path, [of_match, of_exclude]) = (parent.join("match"), uses);
        let included = MatchBlock::new(included, &path, of_match);
        let excluded = excluded.map(|it| MatchBlock::new(it, &parent.join("exclude"), of_exclude));
        let mut wanted = Vec::new();
        for filter in &included.filters {
            let (kinds, at) =
                (&filter.source.resources.kinds, filter.path.join("resources").join("kinds"));
            if kinds.is_empty() && !included.needs_all {
                return Err(FieldError::new(
                    &filter.path,
                    "a filter without kinds is not converted",
                ));
            }
            for (index, kind) in kinds.iter().enumerate() {
                let resources =
                    Resource::named(kind, catalog).map_err(|why| why.at(&at.join(index)))?;
                wanted
                    .extend(resources.into_iter().map(|resource| (resource, filter.operations())));
            }
            // Under `all`, the kinds of any one filter include everything that can match.
            if included.needs_all && !wanted.is_empty() {
                break;
            }
        }
        let mut audience = Self { included, excluded, wanted, namespace_selector: None, path };
        audience.namespace_selector = audience.common_namespace_selector();
        for filter in &mut audience.included.filters {
            filter.is_constrained = audience.namespace_selector.is_some();
        }
        Ok(audience)
    }

    /// The selector of every filter, if match constraints would read it as the filters do.
    fn common_namespace_selector(&self) -> Option<Value> {
        let filters = &self.included.filters;
        let selectors: Vec<_> = filters
            .iter()
            .filter_map(|it| it.source.resources.namespace_selector.as_ref())
            .collect();
        let first = selectors.first()?;
        let is_shared = selectors.iter().all(|it| it == first)
            && (self.included.needs_all || selectors.len() == filters.len());
        let is_wild = first.match_labels.iter().any(|(key, value)| {
            wildcard::contains_wildcard(key) || wildcard::contains_wildcard(value)
        });
        let may_lack_namespace = self.wanted.iter().any(|(it, _)| it.may_lack_namespace());
        (is_shared && !is_wild && !may_lack_namespace).then(|| first.encode())
    }

    /// Keeps the operations that `is_wanted` accepts. Only a subresource is ever connected to.
    pub fn narrow(&mut self, is_wanted: impl Fn(Operation) -> bool) -> Result<(), FieldError> {
        for (resource, operations) in &mut self.wanted {
            let connects = !resource.selector.subresource.is_empty();
            operations.retain(|it| is_wanted(*it) && (connects || *it != Operation::Connect));
        }
        self.wanted.retain(|(_, operations)| !operations.is_empty());
        if self.wanted.is_empty() {
            return Err(FieldError::new(
                &self.path,
                "the rule checks no request of any kind and operation",
            ));
        }
        Ok(())
    }

    pub fn target(&self, view: View) -> MatchedRequests {
        let is_wanted =
            |it: &Operation| self.wanted.iter().any(|(_, operations)| operations.contains(it));
        let resources = self.wanted.iter().map(|(resource, _)| resource.clone()).collect();
        MatchedRequests::new(
            resources,
            Operation::ALL.into_iter().filter(is_wanted).collect(),
            view,
        )
    }

    /// Whether the constraints are ones that a ValidatingPolicy's autogen starts from.
    pub fn is_only_pods(&self) -> bool {
        let operations = self.wanted.first().map(|(_, operations)| operations);
        self.wanted.iter().all(|(resource, own)| resource.is_pod() && Some(own) == operations)
    }

    /// With `controllers`, whose templates are mutated or read, in the place of autogen.
    pub fn constraints(
        &self,
        controllers: &[&PodController],
        mutates: bool,
        catalog: &Catalog,
    ) -> Value {
        let of_pods = self.wanted.first().map_or(&[][..], |(_, operations)| operations);
        let added = controllers.iter().filter_map(|it| {
            // A Job's template cannot be changed.
            let is_wanted = |operation: &Operation| {
                !(mutates && it.kind == "Job" && *operation == Operation::Update)
            };
            let operations = Vec::from_iter(of_pods.iter().copied().filter(is_wanted));
            let resource = Resource::of(&it.api_version(), it.kind, catalog).ok()?;
            (!operations.is_empty()).then_some((resource, operations))
        });
        self.constraints_for(&Vec::from_iter(self.wanted.iter().cloned().chain(added)))
    }

    pub fn stored_constraints(&self) -> Value {
        self.constraints_for(&Vec::from_iter(
            self.wanted.iter().map(|it| (it.0.clone(), Vec::new())),
        ))
    }

    /// For `kubectl debug`, which a classic rule for Pods also checks.
    pub fn ephemeral_constraints(&self) -> Option<Value> {
        let (pods, _) = self
            .wanted
            .iter()
            .find(|(it, operations)| it.is_pod() && operations.contains(&Operation::Update))?;
        Some(self.constraints_for(&[(pods.ephemeral_containers(), vec![Operation::Update])]))
    }

    fn constraints_for(&self, wanted: &[(Resource, Vec<Operation>)]) -> Value {
        let mut constraints = Value::empty_map();
        constraints.set_at(&["resourceRules"], resource_rules(wanted));
        if let Some(selector) = &self.namespace_selector {
            constraints.set_at(&["namespaceSelector"], selector.clone());
        }
        constraints
    }

    pub fn included(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        for note in self.wanted.iter().filter_map(|(it, _)| it.guess_note()) {
            scope.note(&self.path, &note);
        }
        let details = self
            .included
            .filters
            .iter()
            .map(|it| it.details(scope))
            .collect::<Result<Vec<_>, _>>()?;
        let is_uniform = details.iter().all(|it| Some(it) == details.first());
        if is_uniform && (!self.included.needs_all || details.len() == 1) {
            return Ok(all(details));
        }
        Ok(scope.target.settle_kind(self.included.test(scope)?))
    }

    /// All of `match` but its `namespaceSelector`, where no constraints have been applied.
    pub fn included_whole(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        self.included.test(scope)
    }

    pub fn excluded(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        let test = self.excluded.as_ref().map_or(Ok(FALSE), |excluded| excluded.test(scope))?;
        Ok(scope.target.settle_kind(test))
    }
}
