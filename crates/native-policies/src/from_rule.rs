//! A ClusterPolicy with one CEL rule as a ValidatingAdmissionPolicy.

use kanon_api::Typed;
use kanon_api::admission::{
    MatchCondition, MatchResources, NamedRuleWithOperations, OperationType,
    ValidatingAdmissionPolicyBindingSpec, ValidatingAdmissionPolicySpec, ValidationAction,
};
use kanon_api::classic::{self, ExceptionSpec, FailureAction, ResourceDescription, ResourceFilter};
use kanon_api::meta::{LabelSelector, LabelSelectorRequirement, SelectorOperator};
use kanon_client::Catalog;
use kanon_engine::{Exception, KindSelector, ResourceName};
use kanon_value::{Str, wildcard};

use crate::Native;
use crate::exemptions::NAMESPACE;
use crate::from_cel::quoted;

const EVERY_OPERATION: [OperationType; 4] =
    [OperationType::Create, OperationType::Update, OperationType::Connect, OperationType::Delete];

fn refuse_if(holds: bool, feature: &str) -> Result<(), String> {
    if holds { Err(format!("{feature} is not applicable")) } else { Ok(()) }
}

/// The error says what stands in the way.
pub fn translate(
    policy_name: &str,
    spec: &classic::Spec,
    exceptions: &[&Exception],
    catalog: &Catalog,
) -> Result<Native, String> {
    let [rule] = spec.rules.as_slice() else {
        return Err("multiple rules are not applicable".into());
    };
    let (validate, cel) = rule
        .validate
        .as_ref()
        .and_then(|it| Some((it, it.cel.as_ref()?)))
        .ok_or("it has no CEL rule")?;
    let has_overrides = !spec.validation_failure_action_overrides.is_empty()
        || !validate.failure_action_overrides.is_empty();
    refuse_if(has_overrides, "overriding the failure action")?;
    refuse_if(!spec.admission, "admission: false")?;
    let conditions = spec.webhook_configuration.iter().flat_map(|it| &it.match_conditions);
    refuse_if(conditions.count() > 0, "webhookConfiguration.matchConditions")?;
    refuse_if(rule.preconditions.is_some(), "a rule with preconditions")?;

    let mut constraints = included(&rule.r#match, catalog)?;
    let mut excluded = Vec::from_iter(rule.exclude.as_deref().cloned());
    for exception in exceptions {
        let exception = ExceptionSpec::read(exception.document().at(&["spec"]));
        let own = exception.exceptions.iter().filter(|it| it.policy_name == policy_name);
        if own.flat_map(|it| &it.rule_names).any(|name| wildcard::matches(name, &rule.name)) {
            refuse_if(
                exception.exceptions.iter().any(|it| it.rule_names.len() > 1),
                "multiple ruleNames in PolicyException",
            )?;
            refuse_if(exception.conditions.is_some(), "Conditions in PolicyException")?;
            excluded.push(exception.r#match);
        }
    }
    let mut match_conditions = rule.cel_preconditions.clone();
    for exclusion in &excluded {
        exclude(
            exclusion,
            catalog,
            &mut constraints.exclude_resource_rules,
            &mut match_conditions,
        )?;
    }

    let policy = ValidatingAdmissionPolicySpec {
        param_kind: cel.param_kind.clone(),
        match_constraints: Some(constraints),
        match_conditions,
        variables: cel.variables.clone(),
        validations: cel.expressions.clone(),
        audit_annotations: cel.audit_annotations.clone(),
        failure_policy: None,
    };
    let validation_actions = match validate.failure_action.unwrap_or(spec.validation_failure_action)
    {
        FailureAction::Enforce => vec![ValidationAction::Deny],
        FailureAction::Audit => vec![ValidationAction::Audit, ValidationAction::Warn],
    };
    let binding = ValidatingAdmissionPolicyBindingSpec {
        param_ref: cel.param_ref.clone(),
        validation_actions,
        ..Default::default()
    };
    Ok(Native { policy: policy.encode(), binding: binding.encode() })
}

/// The alternatives of a `match` or an `exclude`, if each is about nothing but what a native rule is.
fn descriptions(block: &classic::MatchResources) -> Result<Vec<&ResourceDescription>, String> {
    refuse_if(block.all.len() > 1, "multiple 'all'")?;
    refuse_if(
        block.filters().any(ResourceFilter::has_user_info),
        "Roles / ClusterRoles / Subjects",
    )?;
    let descriptions: Vec<_> = block.filters().map(|filter| &filter.resources).collect();
    for it in &descriptions {
        refuse_if(!it.annotations.is_empty(), "Annotations in resource description")?;
        let mut names = it.names.iter().chain([&it.name]).chain(&it.namespaces);
        refuse_if(
            names.any(|name| wildcard::contains_wildcard(name)),
            "a wildcard in a name or namespace",
        )?;
    }
    Ok(descriptions)
}

fn included(block: &classic::MatchResources, catalog: &Catalog) -> Result<MatchResources, String> {
    let (descriptions, mut constraints) = (descriptions(block)?, MatchResources::default());
    let first = descriptions.first().ok_or("it matches nothing")?;
    // A native policy has one pair of selectors for all of its rules.
    let has_selector =
        descriptions.iter().any(|it| it.selector.is_some() || it.namespace_selector.is_some());
    let differ = descriptions.iter().any(|it| it.namespaces != first.namespaces);
    refuse_if(
        differ || (has_selector && descriptions.len() > 1),
        "Namespaces / NamespaceSelector / ObjectSelector across multiple resources",
    )?;
    for description in &descriptions {
        add_rules(description, catalog, &mut constraints.resource_rules)?;
    }
    constraints.object_selector = first.selector.clone();
    constraints.namespace_selector = first.namespace_selector.clone();
    if !first.namespaces.is_empty() {
        let (key, values) = ("kubernetes.io/metadata.name".into(), first.namespaces.clone());
        let selector = constraints.namespace_selector.get_or_insert_with(LabelSelector::default);
        selector.match_expressions.push(LabelSelectorRequirement {
            key,
            operator: SelectorOperator::In,
            values,
        });
    }
    Ok(constraints)
}

fn exclude(
    block: &classic::MatchResources,
    catalog: &Catalog,
    rules: &mut Vec<NamedRuleWithOperations>,
    conditions: &mut Vec<MatchCondition>,
) -> Result<(), String> {
    for it in descriptions(block)? {
        refuse_if(
            it.selector.is_some() || it.namespace_selector.is_some(),
            "NamespaceSelector / ObjectSelector in the exclude block",
        )?;
        if it.namespaces.is_empty() {
            add_rules(it, catalog, rules)?;
        } else {
            let is_narrowed = !(it.kinds.is_empty() && it.names.is_empty() && it.name.is_empty());
            refuse_if(is_narrowed, "excluding a resource within a namespace")?;
            conditions.push(outside(it, conditions.len()));
            let (kinds, names) = (vec!["v1/Namespace".into()], it.namespaces.clone());
            add_rules(
                &ResourceDescription { kinds, names, name: Str::default(), ..it.clone() },
                catalog,
                rules,
            )?;
        }
    }
    Ok(())
}

/// False for what is in the namespaces that `excluded` names. A resource rule can name only the
/// Namespaces themselves.
fn outside(excluded: &ResourceDescription, index: usize) -> MatchCondition {
    let namespaces: Vec<_> = excluded.namespaces.iter().map(|it| quoted(it)).collect();
    let operations: Vec<_> = excluded.operations.iter().map(|it| quoted(it.as_str())).collect();
    let mut test = format!("{NAMESPACE} in [{}]", namespaces.join(", "));
    if !operations.is_empty() {
        test += &format!(" && request.operation in [{}]", operations.join(", "));
    }
    MatchCondition {
        name: format!("kyverno.io/excluded-namespaces-{index}").into(),
        expression: format!("!({test})").into(),
    }
}

/// Adds each kind to the rule that agrees with it in all else, or as a new rule.
fn add_rules(
    description: &ResourceDescription,
    catalog: &Catalog,
    rules: &mut Vec<NamedRuleWithOperations>,
) -> Result<(), String> {
    refuse_if(description.kinds.is_empty(), "a filter without kinds")?;
    let mut operations: Vec<_> =
        description.operations.iter().filter_map(|it| OperationType::parse(it.as_str())).collect();
    if operations.is_empty() {
        operations = EVERY_OPERATION.to_vec();
    }
    let names = description.names.iter().chain([&description.name]).filter(|name| !name.is_empty());
    let template = NamedRuleWithOperations {
        operations,
        resource_names: names.cloned().collect(),
        ..Default::default()
    };
    for kind in &description.kinds {
        let (group, version, resources) = resolve(kind, catalog)?;
        let rule = NamedRuleWithOperations {
            api_groups: vec![group],
            api_versions: vec![version],
            ..template.clone()
        };
        match rules.iter_mut().find(|known| {
            NamedRuleWithOperations { resources: Vec::new(), ..(**known).clone() } == rule
        }) {
            Some(known) => {
                known.resources.extend(resources);
                known.resources.sort();
                known.resources.dedup();
            }
            None => rules.push(NamedRuleWithOperations { resources, ..rule }),
        }
    }
    Ok(())
}

fn resolve(kind: &str, catalog: &Catalog) -> Result<(Str, Str, Vec<Str>), String> {
    if kind == "*" {
        return Ok(("*".into(), "*".into(), vec!["*".into()]));
    }
    let mut served = catalog.select(ResourceName::Kind(&KindSelector::parse(kind)));
    // With `matchPolicy: Equivalent`, one version stands for all.
    served.dedup_by_key(|it| {
        (&it.resource.kind.group, &it.resource.plural, &it.resource.subresource)
    });
    let [only] = served.as_slice() else { return Err(format!("no unique match for kind {kind}")) };
    let resource = &only.resource;
    let resources = match (resource.plural.as_str(), resource.subresource.as_str()) {
        ("pods", "") => vec!["pods".into(), "pods/ephemeralcontainers".into()],
        (plural, "") => vec![plural.into()],
        (plural, subresource) => vec![format!("{plural}/{subresource}").into()],
    };
    Ok((resource.kind.group.clone(), resource.kind.version.clone(), resources))
}
