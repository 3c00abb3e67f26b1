//! Which webhook runs a policy. The registration and the server both go by this, so they agree.

use aws_lc_rs::digest::{SHA256, digest};
use kanon_api::Typed;
use kanon_api::admission::{MatchPolicy, ReinvocationPolicy, ValidationAction};
use kanon_api::classic::FailureAction;
use kanon_api::meta::{LabelSelector, SelectorOperator};
use kanon_cluster::config::namespace_selector;
use kanon_engine::cel_policy::{CelPolicy, Spec};
use kanon_engine::classic::RulePolicy;
use kanon_engine::{FailurePolicy, Policy, PolicyKind};

use crate::Options;
use crate::route::{Family, Hook, Members, ResourceRoute};

#[derive(Clone, Debug)]
pub struct Placement {
    pub family: Family,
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
}

impl Placement {
    /// `None` for a policy that takes no part in admission, or that the API server enforces itself.
    pub fn of(policy: &Policy, options: &Options) -> Option<Self> {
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

    fn of_rules(policy: &RulePolicy, failure_policy: FailurePolicy, options: &Options) -> Self {
        let spec = policy.spec();
        let mut actions = Vec::from_iter(
            spec.validation_failure_action_overrides.iter().filter_map(|it| it.action),
        );
        let or_default =
            |action: Option<FailureAction>| action.unwrap_or(spec.validation_failure_action);
        for rule in &spec.rules {
            actions
                .extend(rule.verify_images.iter().map(|images| or_default(images.failure_action)));
            if let Some(validation) = &rule.validate {
                actions.push(or_default(validation.failure_action));
                actions
                    .extend(validation.failure_action_overrides.iter().filter_map(|it| it.action));
            }
        }
        let has_conditions =
            spec.webhook_configuration.as_ref().is_some_and(|it| !it.match_conditions.is_empty());
        Self {
            family: Family::Classic,
            failure_policy,
            fine_grained: has_conditions && !options.fixed_webhooks,
            group: 0,
            reinvoked: true,
            enforces: actions.contains(&FailureAction::Enforce),
            warns: spec.emit_warning,
            skips_background_requests: false,
        }
    }

    fn of_cel(policy: &Policy, cel: &CelPolicy, failure_policy: FailurePolicy) -> Option<Self> {
        let (family, actions) = match cel.spec() {
            Spec::Validating(spec) => (Family::Validating, spec.validation_actions.as_slice()),
            Spec::ImageValidating(spec) => {
                (Family::ImageValidating, spec.validation_actions.as_slice())
            }
            Spec::Mutating(_) => (Family::Mutating, [].as_slice()),
            Spec::Generating(_) => (Family::Generating, [].as_slice()),
            Spec::Deleting(_) | Spec::NativeValidating(_) | Spec::NativeMutating(_) => return None,
        };
        let written = cel.selections().next()?;
        let [namespaces, objects] = selectors(policy).map(|selector| selector.encode());
        let reinvoked = matches!(cel.spec(), Spec::Mutating(it) if it.reinvocation_policy == Some(ReinvocationPolicy::IfNeeded));
        let again = if reinvoked { "IfNeeded" } else { "" };
        Some(Self {
            family,
            reinvoked,
            failure_policy,
            fine_grained: !written.conditions.is_empty()
                || written.constraints.match_policy == Some(MatchPolicy::Exact)
                || policy.traits().timeout_seconds.is_some(),
            group: fingerprint(&format!("{failure_policy:?}{namespaces}{objects}{again}")),
            enforces: actions.is_empty() || actions.contains(&ValidationAction::Deny),
            warns: actions.contains(&ValidationAction::Warn),
            skips_background_requests: family == Family::Mutating
                && cel.switches().skip_background_requests,
        })
    }

    pub fn belongs_to(&self, policy: &Policy, hook: &Hook) -> bool {
        self.family == hook.family
            && hook.namespaced.is_none_or(|namespaced| namespaced == policy.kind().is_namespaced())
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
                Members::Named(names) => names.split('/').any(|name| name == policy.name().name),
                Members::Group(group) => self.group == *group && !self.fine_grained,
            }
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

/// The same in every process and every release, since it is written to the cluster.
pub fn fingerprint(text: &str) -> u64 {
    digest(&SHA256, text.as_bytes())
        .as_ref()
        .first_chunk()
        .map_or(0, |bytes| u64::from_be_bytes(*bytes))
}
