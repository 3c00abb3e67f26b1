//! Finding the stored objects that a MutatingPolicy changes.

use std::sync::Arc;

use kanon_api::admission::split_resource;
use kanon_api::admission::{MatchResources, NamedRuleWithOperations};
use kanon_api::cel::MutatingPolicySpec;
use kanon_cel::Type;
use kanon_value::{FieldPath, Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::cause::Fault;
use super::compiler::{Compiler, spec_field};
use super::expression::{Expression, Scope};
use super::frame::{Dialect, Frame, NULL, OBJECT};
use super::matching::{self, Candidate};
use crate::evaluation::Run;
use crate::trace::Event;
use crate::{ApiResource, KindSelector, LookupError, ObjectName, ResourceName};

pub(super) struct StoredTarget {
    pub resource: ApiResource,
    pub object: Value,
}

#[derive(Debug)]
pub(super) struct Targets {
    constraints: MatchResources,
    path: Arc<FieldPath>,
    /// Gives the targets instead of the constraints, which then only name a subresource.
    expression: Option<Expression>,
    /// Whether `targetMatchConstraints` name them. Otherwise they are what the policy matches.
    pub are_named: bool,
}

impl Targets {
    pub fn compile(compiler: &mut Compiler, spec: &MutatingPolicySpec) -> Self {
        let path = spec_field("targetMatchConstraints");
        let named = spec.target_match_constraints.clone().unwrap_or_default();
        compiler.errors.extend(matching::selector_errors(&named.resources, &path));
        let accepted = [Type::map(Type::String, Type::Any), Type::map(Type::String, Type::Dyn)];
        let expression = Some(&named.expression)
            .filter(|source| !source.is_empty())
            .map(|source| compiler.expression(source, path.join("expression"), &accepted));
        if expression.is_some() || !named.resources.resource_rules.is_empty() {
            return Self {
                constraints: named.resources,
                path: path.into(),
                expression,
                are_named: true,
            };
        }
        let constraints = spec.match_constraints.clone().unwrap_or_default();
        Self {
            constraints,
            path: spec_field("matchConstraints").into(),
            expression,
            are_named: false,
        }
    }

    /// All the targets, or an error if any could not be looked up.
    pub fn find(&self, run: Run<'_>) -> Result<Vec<StoredTarget>, Fault> {
        let targets = match &self.expression {
            Some(expression) => self.evaluate(run, expression)?,
            None => self
                .list(run)
                .map_err(|error| Fault::new(&self.path, error).within("failed to fetch targets"))?,
        };
        if targets.is_empty() {
            run.tracer.record(|| Event::NoResult("the policy selects no stored object to mutate"));
        }
        Ok(targets)
    }

    fn evaluate(&self, run: Run<'_>, expression: &Expression) -> Result<Vec<StoredTarget>, Fault> {
        if run.subject().is_null() && expression.reads(OBJECT) {
            return Ok(Vec::new());
        }
        let found = Scope::new(&Frame::new(run, Dialect::Kyverno).with(OBJECT, run.subject()))
            .json(expression)?;
        run.budget.hold(found.weight()).map_err(|error| Fault::new(&expression.path, error))?;
        let objects = match found.get("items").and_then(Value::as_list) {
            Some(items) if found.str_at(&["metadata", "name"]).is_empty() => items,
            _ if found.is_null() => &[],
            _ => std::slice::from_ref(&found),
        };
        let target = |object: &Value| {
            let kind = KindSelector::in_api_version(
                object.str_at(&["apiVersion"]),
                object.str_at(&["kind"]),
            );
            let mut resource = run.access.resource(ResourceName::Kind(&kind))?;
            run.access.check_namespace(object.str_at(&["metadata", "namespace"]))?;
            run.access.namespace_for(&resource, object.str_at(&["metadata", "namespace"]))?;
            let mut entries =
                self.constraints.resource_rules.iter().flat_map(|rule| &rule.resources);
            let named = entries.find(|entry| split_resource(entry).0 == resource.plural);
            resource.subresource = named.map_or("", |entry| split_resource(entry).1).into();
            Ok(StoredTarget { resource, object: object.clone() })
        };
        let targets: Result<_, LookupError> = objects.iter().map(target).collect();
        targets.map_err(|error| Fault::new(&expression.path, error))
    }

    fn list(&self, run: Run<'_>) -> Result<Vec<StoredTarget>, LookupError> {
        let mut resources = Vec::new();
        for rule in &self.constraints.resource_rules {
            resources.extend(served(run, rule)?);
        }
        let (mut targets, mut seen) = (Vec::new(), FxHashSet::default());
        let mut namespaces = FxHashMap::<Str, Value>::default();
        for resource in resources {
            let stored = ApiResource { subresource: Str::default(), ..resource.clone() };
            let group_version_resource = resource.group_version_resource();
            for object in run.access.list(&stored, "", self.constraints.object_selector.as_ref())? {
                run.budget.spend(16 + run.policy.weight() / 1024)?;
                let name = ObjectName::of(&object);
                if !namespaces.contains_key(&name.namespace) {
                    namespaces
                        .insert(name.namespace.clone(), self.namespace(run, &name.namespace)?);
                }
                let candidate = Candidate {
                    resource: &group_version_resource,
                    subresource: &resource.subresource,
                    name: &name.name,
                    namespace: &name.namespace,
                    operation: None,
                    object: &object,
                    old_object: &NULL,
                    namespace_object: namespaces.get(&name.namespace).unwrap_or(&NULL),
                };
                // One object may be served in several versions, and selected by several rules.
                let key = (
                    resource.kind.group.clone(),
                    resource.plural.clone(),
                    resource.subresource.clone(),
                );
                if candidate.is_selected(&self.constraints) && seen.insert((key, name)) {
                    targets.push(StoredTarget { resource: resource.clone(), object });
                }
            }
        }
        Ok(targets)
    }

    /// The Namespace of that name, if the selector needs it and it is known.
    fn namespace(&self, run: Run<'_>, name: &str) -> Result<Value, LookupError> {
        if name.is_empty()
            || self
                .constraints
                .namespace_selector
                .as_ref()
                .is_none_or(|selector| selector.is_empty())
        {
            return Ok(Value::Null);
        }
        let resource = run
            .access
            .resource(ResourceName::Plural { api_version: "v1", plural: "namespaces" })?;
        // Only the labels are compared, so a namespaced policy learns nothing by this.
        match run.environment.get(&resource, "", name) {
            Err(LookupError::NotFound(_) | LookupError::NotServed(_)) => Ok(Value::Null),
            found => found,
        }
    }
}

/// The served resources that `rule` names.
fn served(run: Run<'_>, rule: &NamedRuleWithOperations) -> Result<Vec<ApiResource>, LookupError> {
    let mut named = Vec::new();
    for (group, version) in
        rule.api_groups.iter().flat_map(|group| rule.api_versions.iter().map(move |v| (group, v)))
    {
        let every_kind = KindSelector {
            is_plural: false,
            group: group.clone(),
            version: version.clone(),
            kind: "*".into(),
            subresource: "".into(),
        };
        let available = run.access.discover(ResourceName::Kind(&every_kind))?;
        for (plural, subresource) in rule.resources.iter().map(|entry| split_resource(entry)) {
            run.budget.spend(available.len())?;
            run.budget.hold(size_of::<ApiResource>())?;
            if plural == "*" || subresource == "*" {
                return Err(LookupError::Failed(
                    "the resources to mutate must be named, without a wildcard".into(),
                ));
            }
            let found = available.iter().filter(|resource| resource.plural == plural);
            named.extend(found.map(|resource| ApiResource {
                subresource: subresource.into(),
                ..resource.clone()
            }));
        }
    }
    Ok(named)
}
