//! What Kyverno's command line makes of the results that a cluster's controllers would act on.

use std::sync::Arc;

use kanon_api::admission::MatchResources;
use kanon_api::meta::LabelSelector;
use kanon_engine::{
    Actions, Cause, Effect, GroupVersionKind, Outcome, Payload, Policy, PolicyKind, Request,
    RuleResult, Stage, labels,
};
use kanon_value::{FieldPath, Value};

use super::Response;
use super::response::is_error_in;
use crate::world::World;

pub fn complete(response: &mut Response<'_>, request: &Request, world: &World) {
    let Response { policy, stage, rules, object, excused, unmatched_answers } = response;
    let kind = policy.kind();
    match stage {
        Stage::Mutate if !kind.is_native() => {
            *unmatched_answers = count_unmatched_answers(policy, request)
        }
        Stage::Validate
            if rules.is_empty()
                && matches!(
                    kind,
                    PolicyKind::ValidatingPolicy | PolicyKind::NamespacedValidatingPolicy
                ) =>
        {
            *unmatched_answers = count_unmatched_answers(policy, request)
        }
        Stage::Generate if kind.has_rules() => {
            for rule in rules {
                label_generated(policy, rule, object);
                // The rule passes by matching. What it then needs, such as its source, is often not at hand.
                if is_error_in(rule, Stage::Generate) {
                    excused.push(rule.clone());
                    (rule.outcome, rule.cause) = (Outcome::Pass, Cause::Worded("".into()));
                }
            }
        }
        Stage::Delete if policy.as_cleanup().is_some() => {
            *rules = vec![match rules.pop() {
                Some(rule) if rule.outcome == Outcome::Error => {
                    RuleResult { rule: policy.name().name.clone(), ..rule }
                }
                Some(rule) if rule.outcome == Outcome::Pass => {
                    worded(policy, Outcome::Pass, "resource matched")
                }
                _ => worded(policy, Outcome::Fail, "resource did not match"),
            }];
        }
        // What is deleted should not rest on a guessed plural.
        Stage::Delete
            if request.payload == Payload::Kubernetes
                && world
                    .resource_of(&request.kind)
                    .is_none_or(|resource| resource.kind != request.kind) =>
        {
            let (kind, version) = (object.str_at(&["kind"]), object.str_at(&["apiVersion"]));
            let cause =
                format!("no matches for kind {kind:?} in version {version:?}: give its CRD");
            *rules = vec![worded(policy, Outcome::Error, &cause)];
        }
        _ => {}
    }
}

/// Kyverno passes over a variant that does not match only if it has one resource rule, and no other
/// constraint.
fn count_unmatched_answers(policy: &Policy, request: &Request) -> usize {
    let Some(policy) = policy.as_cel().filter(|_| request.payload == Payload::Kubernetes) else {
        return 0;
    };
    let is_plain = |constraints: &MatchResources| {
        [&constraints.namespace_selector, &constraints.object_selector]
            .into_iter()
            .flatten()
            .all(LabelSelector::is_empty)
            && constraints.exclude_resource_rules.is_empty()
            && matches!(constraints.resource_rules.as_slice(), [rule] if rule.resource_names.is_empty())
    };
    let matched = policy.selection_of(request);
    let variants = policy.selections().enumerate();
    variants.filter(|(index, it)| Some(*index) != matched && !is_plain(&it.constraints)).count()
}

fn worded(policy: &Policy, outcome: Outcome, message: &str) -> RuleResult {
    let path = Arc::new(FieldPath::of(&["spec"]));
    RuleResult::new(
        policy.name().name.clone(),
        outcome,
        Cause::Worded(message.into()),
        Actions::AUDIT,
        path,
    )
}

/// Adds the labels by which the background controller knows what a classic rule generated.
fn label_generated(policy: &Policy, rule: &mut RuleResult, trigger: &Value) {
    let kind = GroupVersionKind::of(trigger);
    let namespace = trigger.str_at(&["metadata", "namespace"]);
    for effect in &mut rule.effects {
        if let Effect::Generate { object, .. } = effect {
            let mut own = object.at(&["metadata", "labels"]).as_map().cloned().unwrap_or_default();
            labels::add_policy(&mut own, policy.name(), Some(&rule.rule));
            labels::add_object(
                &mut own,
                "trigger",
                &kind,
                namespace,
                trigger.str_at(&["metadata", "uid"]),
            );
            object.set_at(&["metadata", "labels"], own);
        }
    }
}
