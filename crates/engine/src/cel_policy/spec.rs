//! The typed spec of each kind, and what the kinds have in common.

use kanon_api::admission::{
    MatchCondition, MatchResources, MutatingAdmissionPolicySpec, ValidatingAdmissionPolicySpec,
    ValidationAction,
};
use kanon_api::cel::{
    DeletingPolicySpec, EvaluationMode, GeneratingPolicySpec, ImageValidatingPolicySpec,
    MutatingPolicySpec, PodControllers, ValidatingPolicySpec,
};
use kanon_api::{Typed, decode_spec};
use kanon_value::{FieldPath, Str, Value};

use crate::{Actions, FailurePolicy, FieldError, Payload, PolicyFamily, PolicyKind, Stage, Traits};

/// A namespaced kind has the spec of its cluster-wide twin.
#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    Validating(Box<ValidatingPolicySpec>),
    Mutating(Box<MutatingPolicySpec>),
    Generating(Box<GeneratingPolicySpec>),
    Deleting(Box<DeletingPolicySpec>),
    ImageValidating(Box<ImageValidatingPolicySpec>),
    NativeValidating(Box<ValidatingAdmissionPolicySpec>),
    NativeMutating(Box<MutatingAdmissionPolicySpec>),
}

/// How the cluster is to run a policy. A switch that a kind lacks is off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches {
    pub synchronize: bool,
    pub generate_existing: bool,
    /// Whether generated objects outlive the policy.
    pub orphan_downstream: bool,
    pub mutate_existing: bool,
    /// Whether the background controller's own writes are to be passed over.
    pub skip_background_requests: bool,
    pub server_side_apply: bool,
    /// Whether it mutates objects other than those that it matches.
    pub has_targets: bool,
    /// Whether a native admission policy is to be generated from it.
    pub native_policy: bool,
}

impl Spec {
    pub(super) fn decode(kind: PolicyKind, document: &Value) -> Result<Self, Vec<FieldError>> {
        Ok(match kind.family() {
            PolicyFamily::Validating => Self::Validating(Box::new(decode_spec(document)?)),
            PolicyFamily::Mutating => Self::Mutating(Box::new(decode_spec(document)?)),
            PolicyFamily::Generating => Self::Generating(Box::new(decode_spec(document)?)),
            PolicyFamily::Deleting => Self::Deleting(Box::new(decode_spec(document)?)),
            PolicyFamily::ImageValidating => {
                Self::ImageValidating(Box::new(decode_spec(document)?))
            }
            PolicyFamily::NativeValidating => {
                Self::NativeValidating(Box::new(decode_spec(document)?))
            }
            PolicyFamily::NativeMutating => Self::NativeMutating(Box::new(decode_spec(document)?)),
            PolicyFamily::Rules | PolicyFamily::Cleanup => {
                return Err(vec![FieldError::new(
                    &FieldPath::of(&["kind"]),
                    format!("{kind} is not a CEL policy"),
                )]);
            }
        })
    }

    pub(super) fn encode(&self) -> Value {
        match self {
            Self::Validating(spec) => spec.encode(),
            Self::Mutating(spec) => spec.encode(),
            Self::Generating(spec) => spec.encode(),
            Self::Deleting(spec) => spec.encode(),
            Self::ImageValidating(spec) => spec.encode(),
            Self::NativeValidating(spec) => spec.encode(),
            Self::NativeMutating(spec) => spec.encode(),
        }
    }

    /// `matchConstraints`, as written.
    pub fn constraints(&self) -> Option<&MatchResources> {
        self.selection().0.as_ref()
    }

    /// `matchConditions`, as written.
    pub fn conditions(&self) -> &[MatchCondition] {
        self.selection().1
    }

    /// `autogen.podControllers`, for the kinds that have it.
    pub(super) fn pod_controllers(&self) -> Option<&Option<PodControllers>> {
        match self {
            Self::Validating(spec) => Some(&spec.autogen.pod_controllers),
            Self::Mutating(spec) => Some(&spec.autogen.pod_controllers),
            Self::ImageValidating(spec) => Some(&spec.autogen.pod_controllers),
            _ => None,
        }
    }

    /// `autogen.podControllers.controllers`, as written.
    pub(super) fn named_controllers(&self) -> Option<&[Str]> {
        self.pod_controllers()?.as_ref()?.controllers.as_deref()
    }

    fn selection(&self) -> (&Option<MatchResources>, &[MatchCondition]) {
        match self {
            Self::Validating(spec) => (&spec.match_constraints, &spec.match_conditions),
            Self::Mutating(spec) => (&spec.match_constraints, &spec.match_conditions),
            Self::Generating(spec) => (&spec.match_constraints, &spec.match_conditions),
            Self::Deleting(spec) => (&spec.match_constraints, &[]),
            Self::ImageValidating(spec) => (&spec.match_constraints, &spec.match_conditions),
            Self::NativeValidating(spec) => (&spec.match_constraints, &spec.match_conditions),
            Self::NativeMutating(spec) => (&spec.match_constraints, &spec.match_conditions),
        }
    }

    pub(super) fn payload(&self) -> Payload {
        let mode = match self {
            Self::Validating(spec) => spec.evaluation.mode,
            Self::ImageValidating(spec) => spec.evaluation.mode,
            _ => EvaluationMode::Kubernetes,
        };
        match mode {
            EvaluationMode::Kubernetes => Payload::Kubernetes,
            EvaluationMode::Json => Payload::Json,
            EvaluationMode::Http => Payload::Http,
            EvaluationMode::Envoy => Payload::Envoy,
        }
    }

    /// The stages of `family` that this policy has.
    pub(super) fn stages(&self, family: PolicyFamily) -> &'static [Stage] {
        match self {
            Self::Mutating(spec) if !spec.evaluation.mutate_existing.enabled => &[Stage::Mutate],
            _ => family.stages(),
        }
    }

    /// What a failure or an error does. A native policy's binding has the last word.
    pub(crate) fn actions(&self) -> Actions {
        match self {
            Self::Validating(spec) => actions(&spec.validation_actions),
            Self::ImageValidating(spec) => actions(&spec.validation_actions),
            Self::Mutating(_) | Self::NativeValidating(_) | Self::NativeMutating(_) => {
                Actions::DENY
            }
            Self::Generating(_) | Self::Deleting(_) => Actions::default(),
        }
    }

    /// The traits that do not depend on expressions or constraints.
    pub(super) fn traits(&self) -> Traits {
        // Three kinds have these fields, each in a type of its own.
        macro_rules! settings {
            ($spec:ident) => {{
                let (modes, webhook) = (&$spec.evaluation, Some(&$spec.webhook_configuration));
                (modes.admission.enabled, modes.background.enabled, $spec.failure_policy, webhook)
            }};
        }
        let (admission, background, failure_policy, webhook) = match self {
            Self::Validating(spec) => settings!(spec),
            Self::Mutating(spec) => settings!(spec),
            Self::ImageValidating(spec) => settings!(spec),
            Self::Generating(spec) => {
                let ignore = Some(FailurePolicy::Ignore);
                (
                    spec.evaluation.admission.enabled,
                    false,
                    ignore,
                    Some(&spec.webhook_configuration),
                )
            }
            Self::Deleting(_) => (false, false, None, None),
            Self::NativeValidating(spec) => (false, true, spec.failure_policy, None),
            Self::NativeMutating(spec) => (false, true, spec.failure_policy, None),
        };
        let in_cluster = self.payload() == Payload::Kubernetes;
        Traits {
            admission: admission && in_cluster,
            background: background && in_cluster,
            failure_policy: failure_policy.unwrap_or_default(),
            timeout_seconds: webhook.and_then(|webhook| webhook.timeout_seconds),
            ..Traits::default()
        }
    }

    pub(super) fn switches(&self) -> Switches {
        let off = Switches::default();
        match self {
            Self::Validating(spec) => {
                Switches { native_policy: spec.autogen.validating_admission_policy.enabled, ..off }
            }
            Self::Mutating(spec) => Switches {
                mutate_existing: spec.evaluation.mutate_existing.enabled,
                skip_background_requests: spec.evaluation.skip_background_requests,
                server_side_apply: spec.evaluation.use_server_side_apply,
                has_targets: spec.target_match_constraints.as_ref().is_some_and(|targets| {
                    !targets.expression.is_empty() || !targets.resources.resource_rules.is_empty()
                }),
                native_policy: spec.autogen.mutating_admission_policy.enabled,
                ..off
            },
            Self::Generating(spec) => Switches {
                synchronize: spec.evaluation.synchronize.enabled,
                generate_existing: spec.evaluation.generate_existing.enabled,
                orphan_downstream: spec.evaluation.orphan_downstream_on_policy_delete.enabled,
                skip_background_requests: spec.evaluation.skip_background_requests,
                server_side_apply: spec.use_server_side_apply,
                ..off
            },
            _ => off,
        }
    }
}

/// `validationActions`; none means Deny.
pub(super) fn actions(listed: &[ValidationAction]) -> Actions {
    Actions {
        deny: listed.is_empty() || listed.contains(&ValidationAction::Deny),
        audit: listed.contains(&ValidationAction::Audit),
        warn: listed.contains(&ValidationAction::Warn),
    }
}
