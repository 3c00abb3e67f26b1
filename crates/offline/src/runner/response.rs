//! One policy's answer, and the objects that come of it.

use std::sync::Arc;

use kanon_engine::{Effect, Outcome, Policy, RuleResult, Stage};
use kanon_value::Value;

/// What one policy said in one stage. It has no rules if the policy did not match.
pub struct Response<'a> {
    pub policy: &'a Arc<Policy>,
    pub stage: Stage,
    pub rules: Vec<RuleResult>,
    /// The resource after this policy.
    pub object: Value,
    /// The errors of the generate rules that pass in `rules`, although they generated too little.
    pub excused: Vec<RuleResult>,
    /// Kyverno prints the resource once for each variant of a CEL policy, autogen's included. This
    /// counts those that it prints although they do not match.
    pub unmatched_answers: usize,
}

impl<'a> Response<'a> {
    pub(super) fn new(policy: &'a Arc<Policy>, stage: Stage, object: Value) -> Self {
        Self { policy, stage, rules: Vec::new(), object, excused: Vec::new(), unmatched_answers: 0 }
    }

    /// Whether a classic rule had an error while changing the resource, which is then not printed.
    pub fn mutation_failed(&self) -> bool {
        self.rules.iter().any(|rule| is_error_in(rule, Stage::Mutate))
    }

    pub fn generated(&self) -> impl Iterator<Item = &Value> {
        self.rules.iter().flat_map(generated)
    }

    /// Each target as it would become, and the rule that changed it.
    pub fn patched_targets(&self) -> impl Iterator<Item = (&Value, &RuleResult)> {
        self.rules.iter().flat_map(|rule| {
            rule.effects.iter().filter_map(move |effect| match effect {
                Effect::MutateTarget { patched, .. } => Some((patched, rule)),
                _ => None,
            })
        })
    }
}

/// Whether `rule` is an error in that `body` of a classic rule, and not in its context or preconditions.
pub(super) fn is_error_in(rule: &RuleResult, body: Stage) -> bool {
    rule.outcome == Outcome::Error && rule.body == Some(body)
}

pub fn generated(rule: &RuleResult) -> impl Iterator<Item = &Value> {
    rule.effects.iter().filter_map(|effect| {
        if let Effect::Generate { object, .. } = effect { Some(object) } else { None }
    })
}
