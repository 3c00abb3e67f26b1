//! An exception must name a policy. Its author is warned if the server will not honour it.

use kanon_api::{cel, classic};
use kanon_value::FieldPath;

use super::review::{Review, each};
use super::{filters, pod_security};
use crate::ExceptionScope;

pub(super) fn check_classic(spec: &classic::ExceptionSpec, review: &mut Review<'_>) {
    let path = FieldPath::of(&["spec"]);
    for (filter, path) in filters::of(&spec.r#match, &path.join("match")) {
        if spec.background != Some(false) {
            filters::forbid_users(filter, &path, review);
        }
        filters::check_filter(filter, &path, review);
    }
    for (entry, path) in each(&spec.exceptions, &path, "exceptions") {
        if entry.policy_name.is_empty() {
            review.require(&path.join("policyName"), "An exception requires a policy name");
        }
    }
    for (exclusion, path) in each(&spec.pod_security, &path, "podSecurity") {
        pod_security::check_exclusion(exclusion, &path, review);
    }
    if review.context.settings.is_some_and(|it| it.exceptions == ExceptionScope::Unset) {
        review.warn("The exceptionNamespace flag is not set");
    }
    check_honoured(review);
}

pub(super) fn check_cel(spec: &cel::ExceptionSpec, review: &mut Review<'_>) {
    let path = FieldPath::of(&["spec"]);
    if spec.policy_refs.is_empty() {
        review.refuse(&path.join("policyRefs"), "must specify at least one policy ref");
    }
    for (reference, path) in each(&spec.policy_refs, &path, "policyRefs") {
        for (field, text) in [("name", &reference.name), ("kind", &reference.kind)] {
            if text.is_empty() {
                review.invalid(&path.join(field), "", format!("must specify policy {field}"));
            }
        }
    }
    check_honoured(review);
}

fn check_honoured(review: &mut Review<'_>) {
    let namespace = review.document.str_at(&["metadata", "namespace"]);
    match review.context.settings.map(|settings| &settings.exceptions) {
        Some(ExceptionScope::Disabled) => {
            review.warn("PolicyException resources would not be processed until it is enabled.");
        }
        Some(ExceptionScope::Namespace(honoured)) if honoured != namespace => {
            review.warn("PolicyException resource namespace must match the defined namespace.");
        }
        _ => {}
    }
}
