//! Which webhook runs a policy. The registration and the server both go by this, so they agree.

use kanon_api::Typed;
use kanon_api::admission::{MatchPolicy, ReinvocationPolicy, ValidationAction};
use kanon_api::classic::FailureAction;
use kanon_api::meta::{LabelSelector, LabelSelectorRequirement, SelectorOperator};
use kanon_value::Str;
use sha2::{Digest, Sha256};

use super::AdmissionFlags;
use super::route::{Hook, Members, ResourceRoute};
use crate::cel_policy::{CelPolicy, Spec};
use crate::classic::RulePolicy;
use crate::{Actions, FailurePolicy, Policy, PolicyFamily, PolicyKind, Stage};

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub family: PolicyFamily,
    /// After `--forceFailurePolicyIgnore`.
    pub failure_policy: FailurePolicy,
    /// Whether it has a webhook to itself.
    pub fine_grained: bool,
    /// Equal for the CEL policies of one kind that can share a webhook.
    pub group: u64,
    /// Whether it mutates again after a later webhook has changed the object.
    pub reinvoked: bool,
    /// Whether some validation of it can refuse a request.
    pub enforces: bool,
    /// Whether the validations that refuse nothing still become warnings.
    pub warns: bool,
    /// Whether it leaves the background controller's own writes alone.
    pub skips_background_requests: bool,
    /// Whether its family's mutating webhook has work for it.
    mutates: bool,
    /// Whether the validating one has.
    validates: bool,
}

impl Placement {
    /// `None` for a policy that takes no part in admission, or that the API server enforces itself.
    pub fn of(policy: &Policy, options: &AdmissionFlags) -> Option<Self> {
        let generated = |path: &[&str]| policy.document().at(path).as_bool() == Some(true);
        let is_native = generated(&["status", "generated"])
            || policy.kind() == PolicyKind::ClusterPolicy
                && generated(&["status", "validatingadmissionpolicy", "generated"]);
        if !policy.traits().admission || is_native {
            return None;
        }
        let failure_policy = if options.ignore_failures {
            FailurePolicy::Ignore
        } else {
            policy.traits().failure_policy
        };
        match policy.as_rules() {
            Some(rules) => Some(Self::of_rules(rules, failure_policy, options)),
            None => Self::of_cel(policy, policy.as_cel()?, failure_policy),
        }
    }

    fn of_rules(
        policy: &RulePolicy,
        failure_policy: FailurePolicy,
        options: &AdmissionFlags,
    ) -> Self {
        let spec = policy.spec();
        let has_conditions =
            spec.webhook_configuration.as_ref().is_some_and(|it| !it.match_conditions.is_empty());
        Self {
            family: PolicyFamily::Rules,
            failure_policy,
            fine_grained: has_conditions && !options.fixed_webhooks,
            group: 0,
            reinvoked: true,
            enforces: classic_actions(policy).contains(&FailureAction::Enforce),
            warns: spec.emit_warning,
            skips_background_requests: false,
            mutates: true,
            validates: true,
        }
    }

    fn of_cel(policy: &Policy, cel: &CelPolicy, failure_policy: FailurePolicy) -> Option<Self> {
        let family = policy.kind().family();
        let actions = match cel.spec() {
            Spec::Validating(spec) => spec.validation_actions.as_slice(),
            Spec::ImageValidating(spec) => spec.validation_actions.as_slice(),
            Spec::Mutating(_) | Spec::Generating(_) => &[],
            Spec::Deleting(_) | Spec::NativeValidating(_) | Spec::NativeMutating(_) => return None,
        };
        let written = cel.selections().next()?;
        let [namespaces, objects] = selectors(policy).map(|selector| selector.encode());
        let reinvoked = asks_for_reinvocation(policy);
        let again = if reinvoked { "IfNeeded" } else { "" };
        // An ImageValidatingPolicy mutates only to pin digests, and a MutatingPolicy validates nothing.
        let mutates = !matches!(cel.spec(), Spec::ImageValidating(it) if !it.validation_configurations.mutate_digest);
        let validates = family != PolicyFamily::Mutating || policy.has_stage(Stage::MutateExisting);
        let on_failure = failure_policy.as_str();
        Some(Self {
            family,
            mutates,
            validates,
            reinvoked,
            failure_policy,
            fine_grained: !written.conditions.is_empty()
                || written.constraints.match_policy == Some(MatchPolicy::Exact)
                || policy.traits().timeout_seconds.is_some(),
            group: fingerprint(&format!("{on_failure}{namespaces}{objects}{again}")),
            enforces: actions.is_empty() || actions.contains(&ValidationAction::Deny),
            warns: actions.contains(&ValidationAction::Warn),
            skips_background_requests: family == PolicyFamily::Mutating
                && cel.switches().skip_background_requests,
        })
    }

    pub fn belongs_to(&self, policy: &Policy, hook: &Hook) -> bool {
        self.family == hook.family
            && (if hook.is_mutating { self.mutates } else { self.validates })
            && hook.namespaced.is_none_or(|namespaced| namespaced == policy.kind().is_namespaced())
    }

    /// What selects the policy, and those that share its webhook.
    pub(super) fn members(&self, policy: &Policy) -> Members {
        match (self.family, self.fine_grained) {
            (PolicyFamily::Rules, true) => Members::One(self.failure_policy, policy.name().clone()),
            (PolicyFamily::Rules, false) => Members::Shared(self.failure_policy),
            (_, true) => Members::Named(policy.name().name.clone()),
            (_, false) => Members::Group(self.group),
        }
    }

    /// Sorts as the names of one hook's webhooks do, which is the order in which they are called.
    pub(super) fn name_suffix(&self, policy: &Policy) -> (FailurePolicy, Option<String>, u64) {
        match self.fine_grained {
            true => (self.failure_policy, Some(policy.name().to_string().replace('/', "-")), 0),
            false => (self.failure_policy, None, self.group),
        }
    }

    pub fn is_run_by(&self, policy: &Policy, route: &ResourceRoute) -> bool {
        self.belongs_to(policy, route.hook)
            && match &route.members {
                Members::All => true,
                Members::Namespaced => policy.kind().is_namespaced(),
                Members::Shared(failure_policy) => {
                    self.failure_policy == *failure_policy && !self.fine_grained
                }
                Members::One(_, name) => policy.name() == name,
                Members::Named(names) => {
                    let own = policy.name().name.as_bytes();
                    names.as_bytes().split(|it| *it == b'/').any(|name| name == own)
                }
                Members::Group(group) => self.group == *group && !self.fine_grained,
            }
    }
}

fn classic_actions(policy: &RulePolicy) -> Vec<FailureAction> {
    let spec = policy.spec();
    let overrides = spec.validation_failure_action_overrides.iter();
    let mut actions = Vec::from_iter(overrides.filter_map(|it| it.action));
    let or_default =
        |action: Option<FailureAction>| action.unwrap_or(spec.validation_failure_action);
    for rule in &spec.rules {
        actions.extend(rule.verify_images.iter().map(|images| or_default(images.failure_action)));
        if let Some(validation) = &rule.validate {
            actions.push(or_default(validation.failure_action));
            actions.extend(validation.failure_action_overrides.iter().filter_map(|it| it.action));
        }
    }
    actions
}

/// Everything that a failed validation of `policy` does in some rule or namespace. A native policy
/// leaves that to its bindings.
pub fn failure_actions(policy: &Policy) -> Actions {
    let classic = policy.as_rules().map(classic_actions).unwrap_or_default();
    match policy.as_cel().map(CelPolicy::spec) {
        Some(spec @ (Spec::Validating(_) | Spec::ImageValidating(_))) => spec.actions(),
        _ => Actions {
            deny: classic.contains(&FailureAction::Enforce),
            audit: classic.contains(&FailureAction::Audit),
            warn: false,
        },
    }
}

/// The namespace and object selectors that a CEL policy's webhook may have.
pub fn selectors(policy: &Policy) -> [LabelSelector; 2] {
    let constraints =
        policy.as_cel().and_then(|cel| cel.selections().next()).map(|written| &written.constraints);
    let namespaces = match policy.name().namespace.as_str() {
        "" => constraints.and_then(|constraints| constraints.namespace_selector.clone()),
        home => Some(namespace_selector(SelectorOperator::In, vec![home.into()])),
    };
    [namespaces, constraints.and_then(|constraints| constraints.object_selector.clone())]
        .map(Option::unwrap_or_default)
}

pub fn namespace_selector(operator: SelectorOperator, values: Vec<Str>) -> LabelSelector {
    let key = "kubernetes.io/metadata.name".into();
    let match_expressions = vec![LabelSelectorRequirement { key, operator, values }];
    LabelSelector { match_expressions, ..LabelSelector::default() }
}

/// The same in every process and every release, since it is written to the cluster.
pub fn fingerprint(text: &str) -> u64 {
    Sha256::digest(text).as_slice().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

pub(super) fn asks_for_reinvocation(policy: &Policy) -> bool {
    let written = match policy.as_cel().map(CelPolicy::spec) {
        Some(Spec::Mutating(spec)) => spec.reinvocation_policy,
        Some(Spec::NativeMutating(spec)) => spec.reinvocation_policy,
        _ => None,
    };
    written == Some(ReinvocationPolicy::IfNeeded)
}
