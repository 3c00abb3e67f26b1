//! A rule's `match` and `exclude` as match constraints, and a condition for what those cannot say.

use kanon_api::Typed;
use kanon_api::classic::Rule;
use kanon_engine::{FieldError, Operation};
use kanon_value::{FieldPath, Value, wildcard};

use super::cel::{Cel, FALSE, all};
use super::filters::{FilterUse, MatchBlock};
use super::kinds::{MatchedRequests, Resource, resource_rules};
use super::scope::Scope;

pub struct MatchAndExclude<'a> {
    included: MatchBlock<'a>,
    excluded: Option<MatchBlock<'a>>,
    wanted: Vec<(Resource, Vec<Operation>)>,
    namespace_selector: Option<Value>,
    path: FieldPath,
}

impl<'a> MatchAndExclude<'a> {
    pub fn new(rule: &'a Rule, rule_path: &FieldPath, crds: &[Value]) -> Result<Self, FieldError> {
        let path = rule_path.join("match");
        let included = MatchBlock::new(&rule.r#match, &path, FilterUse::Match);
        let excluded = rule
            .exclude
            .as_ref()
            .map(|it| MatchBlock::new(it, &rule_path.join("exclude"), FilterUse::Exclude));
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
                    Resource::named(kind, crds).map_err(|why| why.at(&at.join(index)))?;
                wanted
                    .extend(resources.into_iter().map(|resource| (resource, filter.operations())));
            }
            // Under `all`, the kinds of any one filter include everything that can match.
            if included.needs_all && !wanted.is_empty() {
                break;
            }
        }
        let mut audience = Self { included, excluded, wanted, namespace_selector: None, path };
        audience.namespace_selector = audience.common_namespace_selector()?;
        Ok(audience)
    }

    fn common_namespace_selector(&self) -> Result<Option<Value>, FieldError> {
        let filters = &self.included.filters;
        let selectors: Vec<_> = filters
            .iter()
            .filter_map(|it| it.source.resources.namespace_selector.as_ref())
            .collect();
        let Some(first) = selectors.first() else { return Ok(None) };
        let is_shared = selectors.iter().all(|it| it == first)
            && (self.included.needs_all || selectors.len() == filters.len());
        let is_wild = first.match_labels.iter().any(|(key, value)| {
            wildcard::contains_wildcard(key) || wildcard::contains_wildcard(value)
        });
        let may_have_no_namespace =
            |(it, _): &(Resource, _)| it.is_cluster_scoped() || it.selector.kind == "*";
        if is_shared && !is_wild && !self.wanted.iter().any(may_have_no_namespace) {
            return Ok(Some(first.encode()));
        }
        let why = "a namespaceSelector is converted only if every filter has the same one, without wildcards, for kinds that have a namespace";
        Err(FieldError::new(&self.path, why))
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

    pub fn target(&self, has_autogen: bool) -> MatchedRequests {
        let is_wanted =
            |it: &Operation| self.wanted.iter().any(|(_, operations)| operations.contains(it));
        let resources = self.wanted.iter().map(|(resource, _)| resource.clone()).collect();
        MatchedRequests::new(
            resources,
            Operation::ALL.into_iter().filter(is_wanted).collect(),
            has_autogen,
        )
    }

    /// Whether the constraints are ones that a ValidatingPolicy's autogen starts from.
    pub fn is_only_pods(&self) -> bool {
        let operations = self.wanted.first().map(|(_, operations)| operations);
        self.wanted.iter().all(|(resource, own)| resource.is_pod() && Some(own) == operations)
    }

    pub fn constraints(&self) -> Value {
        self.constraints_for(&self.wanted)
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
        let unknown: Vec<_> = self
            .wanted
            .iter()
            .filter(|(it, _)| it.is_unknown())
            .map(|(it, _)| it.selector.kind.as_str())
            .collect();
        if !unknown.is_empty() {
            let note = format!(
                "the plural of {} is not known, so the converted policy selects every resource and then tests its kind; give the CRD for a narrow rule",
                unknown.join(", ")
            );
            scope.note(&self.path, &note);
            return self.included.test(scope);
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

    pub fn excluded(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        let test = self.excluded.as_ref().map_or(Ok(FALSE), |excluded| excluded.test(scope))?;
        Ok(scope.target.settle_kind(test))
    }
}
