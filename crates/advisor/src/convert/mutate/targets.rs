//! A rule with `targets` as a MutatingPolicy for each of them.

use kanon_api::Typed;
use kanon_api::classic::{Mutation, Target};
use kanon_engine::classic::has_markup;
use kanon_engine::{FieldError, PolicyFamily};
use kanon_value::{FieldPath, Value, value, wildcard};

use super::patches;
use crate::convert::Unsupported;
use crate::convert::cel::{self, Cel, Relation, TRUE, all};
use crate::convert::conditions::{self, OnMissing};
use crate::convert::rule::{Draft, Drafts, Frame, SourceRule, set_list};
use crate::convert::selection::filters;
use crate::convert::selection::kinds::{MatchedRequests, Resource, View, resource_rules};
use crate::convert::selection::match_conditions::MatchConditions;
use crate::convert::variables::lookups::Collection;
use crate::convert::variables::scope::Scope;
use crate::convert::variables::template;
use crate::convert::variables::term::{Shape, Term};

pub fn convert(rule: &SourceRule<'_>, mutation: &Mutation) -> Result<Drafts, FieldError> {
    let frame = Frame::new(rule, View::AsSent, |it| rule.is_triggered_by(it))?;
    let mut policies = Vec::new();
    for (index, target) in mutation.targets.iter().enumerate() {
        let spec = spec(&frame, mutation, target, &rule.path(&["mutate", "targets"]).join(index))?;
        let suffix =
            if mutation.targets.len() == 1 { String::new() } else { format!("-{}", index + 1) };
        let conditions = frame.conditions(&frame.with_context(frame.scope())?)?;
        let drafts = frame.policies(PolicyFamily::Mutating, spec, conditions);
        policies.extend(drafts.into_iter().map(|draft| Draft { suffix: suffix.clone(), ..draft }));
    }
    Ok(frame.finish(policies))
}

fn spec(
    frame: &Frame<'_>,
    mutation: &Mutation,
    target: &Target,
    path: &FieldPath,
) -> Result<Value, FieldError> {
    let (rule, wanted) = (frame.rule, &target.resource);
    let resource = Resource::of(&wanted.api_version, &wanted.kind, rule.source.catalog)
        .map_err(|why| why.at(path))?;
    let stored = MatchedRequests::new(vec![resource.clone()], Vec::new(), View::Stored);
    let owner = frame.scope().about(&stored);
    let of_trigger = frame.with_context(frame.scope().with_variables().at_target())?;
    let scope =
        of_trigger.clone().with("target", owner.object()).with_context(&target.context, path)?;
    resource.guess_note().iter().for_each(|note| scope.note(path, note));

    let mut conditions = MatchConditions::default();
    let mut constraints =
        value!({"resourceRules": resource_rules(&[(resource.clone(), Vec::new())])});
    if mutation
        .mutate_existing_on_policy_update
        .unwrap_or(rule.spec.mutate_existing_on_policy_update)
    {
        // With no request behind it, each target is its own trigger.
        let audience = &frame.audience;
        conditions.add(
            "trigger",
            all([
                audience.included_whole(&scope)?,
                !audience.excluded(&scope)?,
                frame.preconditions(&scope)?,
            ]),
            &scope,
        );
        scope.note(path, "with no request, as when it is created, the MutatingPolicy changes only a target that is also its trigger");
    } else {
        let found = expression(frame, &resource, target).map_err(|why| why.at(path))?;
        constraints.set_at(&["expression"], found.pretty());
    }
    conditions.add(
        "target",
        is_wanted(target, &owner, &of_trigger).map_err(|why| why.at(path))?,
        &scope,
    );
    let gate = path.join("preconditions");
    conditions.add(
        "require",
        conditions::translate(target.preconditions.as_ref(), OnMissing::Error, &gate, &scope)?,
        &scope,
    );
    let mut spec = value!({
        "evaluation": {"mutateExisting": {"enabled": true}},
        "targetMatchConstraints": constraints,
        "mutations": patches(mutation, &rule.path(&["mutate"]), &scope, &owner)?,
    });
    set_list(&mut spec, "targetMatchConditions", conditions.into_values());
    Ok(spec)
}

fn is_exact(pattern: &str) -> bool {
    !pattern.is_empty() && !wildcard::contains_wildcard(&template::literal_text(pattern))
}

/// Finds the targets. It reads `object`, the trigger, so that nothing is found if there is none.
fn expression(frame: &Frame<'_>, resource: &Resource, target: &Target) -> Result<Cel, Unsupported> {
    let scope = frame.with_context(frame.scope()).map_err(|error| error.cause)?;
    let (name, namespace) = (&target.resource.name, &target.resource.namespace);
    let has_namespace = is_exact(namespace) || !scope.home.is_empty();
    let namespace = match has_namespace {
        true if !namespace.is_empty() => template::text(namespace, &scope)?,
        true => Term::literal(&scope.home.into()),
        false => Term::literal(&"".into()),
    };
    let collection = Collection::of(resource, namespace, &scope)?;
    let found = match is_exact(name) && (has_namespace || resource.is_cluster_scoped()) {
        true => collection.call("resource.Get", Some(template::text(name, &scope)?.value)),
        false => collection.call("resource.List", None),
    };
    let found = scope.bind_all(found);
    Ok(if found.mentions("object") {
        found
    } else {
        cel::group("cel.bind(trigger, object, ", [found], ")")
    })
}

fn is_wanted(target: &Target, owner: &Scope<'_>, scope: &Scope<'_>) -> Result<Cel, Unsupported> {
    let metadata = owner.top_field(&owner.object(), "metadata");
    let fits = |key: &str, pattern: &str| {
        let own = Term::new(metadata.field(key).or_value(cel::string("")), Shape::TEXT).value;
        let wanted = template::text(pattern, scope)?;
        Ok::<_, Unsupported>(match wanted.as_literal().and_then(Value::as_str) {
            Some("") => TRUE,
            Some(pattern) => own.fits(pattern),
            None if is_exact(pattern) => own.compare(Relation::Equal, wanted.value),
            None => own.fits_computed(&wanted.value),
        })
    };
    let is_selected = match &target.selector {
        Some(selector) if has_markup(&selector.encode()) => {
            return Err("a variable in a target's selector is not converted".into());
        }
        Some(selector) => filters::selects(selector, &metadata.field("labels")),
        None => TRUE,
    };
    Ok(all([
        fits("namespace", &target.resource.namespace)?,
        fits("name", &target.resource.name)?,
        is_selected,
    ]))
}
