//! An update may not change what ties a generate rule to the resources that it made.

use kanon_api::classic as api;
use kanon_value::FieldPath;

use super::review::Review;

pub(super) fn check(spec: &api::Spec, review: &mut Review<'_>) {
    let Some(Ok(old)) = review.context.old.map(kanon_api::decode_spec::<api::Spec>) else { return };
    let synchronizes = old.rules.iter().flat_map(|rule| &rule.generate).any(|it| it.synchronize);
    let (old_rules, old_targets) = fixed_parts(&old, synchronizes);
    let (rules, targets) = fixed_parts(spec, synchronizes);
    if !old_targets.iter().all(|target| targets.contains(target)) {
        review.warn(
            "no synchronization will be performed to the old target resource upon policy updates: changes in the generate rule pattern could result in stale targets",
        );
    } else if !old_rules.iter().all(|rule| rules.contains(rule)) {
        review.refuse(
            &FieldPath::of(&["spec", "rules"]),
            "changes of immutable fields of a rule spec in a generate rule is disallowed",
        );
    }
}

/// Of each generate rule: what surrounds `generate`, and what it names as its target and source.
fn fixed_parts(spec: &api::Spec, with_match: bool) -> (Vec<api::Rule>, Vec<api::GeneratePattern>) {
    let split = |rule: &api::Rule| {
        let generation =
            rule.generate.as_deref().filter(|it| **it != api::Generation::default())?;
        let r#match = if with_match { rule.r#match.clone() } else { Default::default() };
        let target = api::GeneratePattern { data: None, ..generation.pattern.clone() };
        Some((api::Rule { generate: None, r#match, ..rule.clone() }, target))
    };
    spec.rules.iter().filter_map(|rule| split(rule)).unzip()
}
