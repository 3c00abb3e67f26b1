//! The checks of a ClusterPolicy or Policy, in the order in which their errors are shown.

use std::collections::HashSet;

use kanon_api::classic as api;
use kanon_value::{FieldPath, Value};

use super::review::{Review, each};
use super::{
    background, cel_fields, conditions, context_entries, empty_match, filters, generate,
    immutable_fields, kinds, labels, mutate, overrides, permissions, pod_security, references,
    spec, subresources, validate, variables, verify_images,
};
use crate::classic::{autogen_obstacle, has_nested_json_patch};

/// One rule as written.
pub(super) struct Rule<'a> {
    pub spec: &'a api::Spec,
    pub rule: &'a api::Rule,
    /// The same rule, untyped.
    pub source: &'a Value,
    pub path: FieldPath,
    pub variables: Vec<variables::Use>,
}

impl Rule<'_> {
    pub fn mutation(&self) -> Option<&api::Mutation> {
        self.rule.mutate.as_deref().filter(|it| **it != api::Mutation::default())
    }

    pub fn generation(&self) -> Option<&api::Generation> {
        self.rule.generate.as_deref().filter(|it| **it != api::Generation::default())
    }

    pub fn runs_on_policy_update(&self) -> bool {
        self.mutation().is_some_and(|mutation| {
            let own = mutation.mutate_existing_on_policy_update;
            own.unwrap_or(self.spec.mutate_existing_on_policy_update)
        })
    }

    /// The filters of `match`, then those of `exclude`.
    pub fn filters(&self) -> Vec<(&api::ResourceFilter, FieldPath)> {
        filters::of_both(&self.rule.r#match, self.rule.exclude.as_deref(), &self.path)
    }

    pub fn matched_kinds(&self) -> impl Iterator<Item = &str> {
        self.rule.r#match.filters().flat_map(|filter| &filter.resources.kinds).map(|it| &**it)
    }
}

/// Where a JSON patch is not nested, it turns autogen off for the whole policy.
fn check_autogen(rule: &Rule<'_>, review: &mut Review<'_>) {
    let is_for_pods = rule.matched_kinds().any(|kind| kind == "Pod");
    if is_for_pods
        && rule.mutation().is_some_and(has_nested_json_patch)
        && autogen_obstacle(rule.spec).is_none()
    {
        review.warn(format!("{}: no rule is generated for Pod controllers, since a JSON patch would be applied to the template and again to its Pods", rule.path));
    }
}

const CHECKS: &[fn(&Rule<'_>, &mut Review<'_>)] = &[
    background::check,
    variables::check,
    references::check,
    empty_match::check,
    filters::check,
    kinds::check,
    context_entries::check,
    conditions::check,
    validate::check,
    check_autogen,
    pod_security::check,
    mutate::check,
    generate::check,
    verify_images::check,
    labels::check,
    subresources::check,
    cel_fields::check,
    permissions::check,
];

pub(super) fn check(spec: &api::Spec, review: &mut Review<'_>) {
    spec::check(spec, review);
    overrides::check(spec, review);
    immutable_fields::check(spec, review);
    let mut names = HashSet::new();
    let sources = review.document.list_at(&["spec", "rules"]);
    for ((rule, path), source) in each(&spec.rules, &FieldPath::of(&["spec"]), "rules").zip(sources)
    {
        if !names.insert(&rule.name) {
            review.refuse(&path.join("name"), format!("Duplicate rule name: '{}'", rule.name));
        }
        let rule = Rule { spec, rule, source, variables: variables::uses(source, &path), path };
        CHECKS.iter().for_each(|check| check(&rule, review));
    }
}
