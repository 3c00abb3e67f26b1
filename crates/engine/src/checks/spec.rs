//! The name, annotations and policy-wide fields of a classic policy.

use kanon_api::PodController;
use kanon_api::classic as api;
use kanon_value::{FieldPath, Value};

use super::review::Review;
use crate::classic::CONTROLLERS_ANNOTATION;

/// The name becomes the value of a label.
const MAX_NAME_LENGTH: usize = 63;

pub(super) fn check(spec: &api::Spec, review: &mut Review<'_>) {
    check_name(review);
    if review.home.is_none() && !review.document.str_at(&["metadata", "namespace"]).is_empty() {
        let path = FieldPath::of(&["metadata", "namespace"]);
        review.refuse(&path, "A clusterpolicy should not have the namespace defined");
    }
    check_autogen(spec, review);
    check_webhook(spec, review);
    check_modes(spec, review);
    check_action_spelling(review);
    if spec.generate_existing_on_policy_update.is_some() {
        replaced("generateExistingOnPolicyUpdate", "spec.generate[*].generateExisting", review);
    }
}

pub(super) fn check_name(review: &mut Review<'_>) {
    if review.document.str_at(&["metadata", "name"]).len() > MAX_NAME_LENGTH {
        let cause = format!("Too long: may not be more than {MAX_NAME_LENGTH} bytes");
        review.refuse(&FieldPath::of(&["metadata", "name"]), cause);
    }
}

fn replaced(field: &str, replacement: &str, review: &mut Review<'_>) {
    let detail = format!("remove the deprecated field and use {replacement} instead");
    review.forbid(&FieldPath::of(&["spec", field]), detail);
}

fn check_autogen(spec: &api::Spec, review: &mut Review<'_>) {
    let keys = ["metadata", "annotations", CONTROLLERS_ANNOTATION];
    let is_for_pods = |rule: &api::Rule| {
        let mut kinds = rule.r#match.filters().flat_map(|it| &it.resources.kinds).peekable();
        kinds.peek().is_some() && kinds.all(|kind| crate::KindSelector::parse(kind).kind == "Pod")
    };
    match review.document.at(&keys).as_str() {
        None | Some("none") => {}
        Some("all") => review.forbid(
            &FieldPath::of(&keys),
            "Autogen annotation does not support 'all' anymore, remove the annotation or set it to a valid value",
        ),
        Some(listed) => {
            let lists = |wanted| listed.split(',').any(|kind| kind.eq_ignore_ascii_case(wanted));
            // As in Kyverno, leaving out the controllers that people seldom create is fine.
            let kinds = PodController::ALL.iter().map(|it| it.kind);
            let mut usual =
                kinds.filter(|kind| !matches!(*kind, "ReplicaSet" | "ReplicationController"));
            if spec.rules.iter().any(|rule| is_for_pods(rule)) && !usual.all(lists) {
                review.warn(
                    "Policies that match Pods apply to all Pods including those created and managed by controllers excluded from autogen. Use preconditions to exclude the Pods managed by controllers which are excluded from autogen.",
                );
            }
        }
    }
}

fn check_webhook(spec: &api::Spec, review: &mut Review<'_>) {
    let webhook = spec.webhook_configuration.as_ref();
    let timeout = webhook.and_then(|webhook| webhook.timeout_seconds);
    if spec.webhook_timeout_seconds.and(timeout).is_some() {
        replaced("webhookTimeoutSeconds", "spec.webhookConfiguration.timeoutSeconds", review);
    }
    if spec.failure_policy.and(webhook.and_then(|webhook| webhook.failure_policy)).is_some() {
        replaced("failurePolicy", "spec.webhookConfiguration.failurePolicy", review);
    }
    check_timeout(&["spec", "webhookTimeoutSeconds"], review);
    check_timeout(&["spec", "webhookConfiguration", "timeoutSeconds"], review);
}

/// The API server would refuse the whole webhook configuration over one such value.
pub(super) fn check_timeout(keys: &[&str], review: &mut Review<'_>) {
    if let Some(seconds @ (..1 | 31..)) = review.document.at(keys).as_i64() {
        let detail = "the timeout value must be between 1 and 30 seconds";
        review.invalid(&FieldPath::of(keys), seconds, detail);
    }
}

fn check_modes(spec: &api::Spec, review: &mut Review<'_>) {
    let cause = if spec.admission {
        return;
    } else if !spec.background {
        "disabling both admission and background processing is not allowed"
    } else if spec.rules.iter().any(|rule| rule.validate.is_none()) {
        "disabling admission processing is only allowed with validation policies"
    } else {
        return;
    };
    review.refuse(&FieldPath::of(&["spec", "admission"]), cause);
}

fn check_action_spelling(review: &mut Review<'_>) {
    let is_old = |holder: &Value, action: &str, overrides: &str| {
        let overridden = holder.list_at(&[overrides]).iter().map(|it| it.str_at(&["action"]));
        overridden.chain([holder.str_at(&[action])]).any(|it| matches!(it, "enforce" | "audit"))
    };
    let spec = review.document.at(&["spec"]);
    let mut validations = spec.list_at(&["rules"]).iter().map(|rule| rule.at(&["validate"]));
    if is_old(spec, "validationFailureAction", "validationFailureActionOverrides")
        || validations.any(|it| is_old(it, "failureAction", "failureActionOverrides"))
    {
        review.warn(
            "Validation failure actions enforce/audit are deprecated, use Enforce/Audit instead.",
        );
    }
}
