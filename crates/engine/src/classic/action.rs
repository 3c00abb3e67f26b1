//! Whether a failed rule is enforced or audited, which may depend on the namespace.

use kanon_api::classic::{self as api, FailureAction};
use kanon_value::{Budget, Str, wildcard};

use super::matching::Selector;
use crate::{Actions, Request};

#[derive(Debug)]
struct Override {
    action: FailureAction,
    namespaces: Vec<Str>,
    selector: Option<Selector>,
}

#[derive(Debug)]
pub(super) struct Enforcement {
    overrides: Vec<Override>,
    otherwise: FailureAction,
}

impl Enforcement {
    /// The rule's overrides come first, then its action, then the policy's overrides and action.
    pub fn new(rule: &api::Rule, spec: &api::Spec) -> Self {
        let of_images = rule.verify_images.iter().filter_map(|entry| entry.failure_action);
        let own = match (&rule.validate, &rule.mutate) {
            (Some(validate), _) => validate.failure_action,
            // A mutation has no action, and its errors follow the failure policy.
            (None, Some(_)) => Some(FailureAction::Enforce),
            (None, None) => of_images.max_by_key(|action| *action == FailureAction::Enforce),
        };
        let of_rule = rule.validate.iter().flat_map(|validate| &validate.failure_action_overrides);
        let of_policy = spec.validation_failure_action_overrides.iter().filter(|_| own.is_none());
        let compile = |source: &api::FailureActionOverride| {
            let selector = source.namespace_selector.as_ref().map(Selector::new);
            Some(Override {
                action: source.action?,
                namespaces: source.namespaces.clone(),
                selector,
            })
        };
        Self {
            overrides: of_rule.chain(of_policy).filter_map(compile).collect(),
            otherwise: own.unwrap_or(spec.validation_failure_action),
        }
    }

    /// If `budget` runs out before that is known, a failure denies.
    pub fn actions(&self, request: &Request, budget: &Budget<'_>) -> Actions {
        let namespace = if request.is_for_namespace() { "" } else { &request.namespace };
        let applies = |entry: &&Override| {
            (entry.namespaces.is_empty()
                || wildcard::matches_any_within(&entry.namespaces, namespace, budget))
                && entry
                    .selector
                    .as_ref()
                    .is_none_or(|selector| selector.matches(request.namespace_labels(), budget))
        };
        match self.overrides.iter().find(applies).map_or(self.otherwise, |entry| entry.action) {
            FailureAction::Enforce => Actions::DENY,
            FailureAction::Audit if !self.overrides.is_empty() && budget.check().is_err() => {
                Actions::DENY
            }
            FailureAction::Audit => Actions::AUDIT,
        }
    }

    pub fn is_enforced_without_overrides(&self) -> bool {
        self.otherwise == FailureAction::Enforce
    }
}
