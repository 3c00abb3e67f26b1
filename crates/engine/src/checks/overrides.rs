//! No namespace may be overridden to both Audit and Enforce.

use kanon_api::classic as api;
use kanon_value::{FieldPath, Str, wildcard};

use super::review::{Review, each};

pub(super) fn check(spec: &api::Spec, review: &mut Review<'_>) {
    const POLICY_WIDE: &str = "validationFailureActionOverrides";
    let path = FieldPath::of(&["spec"]);
    if review.home.is_some() {
        if !spec.validation_failure_action_overrides.is_empty() {
            let detail = format!("Use of {POLICY_WIDE} is supported only with ClusterPolicy");
            review.forbid(&path.join(POLICY_WIDE), detail);
        }
        return;
    }
    check_list(&spec.validation_failure_action_overrides, &path, POLICY_WIDE, review);
    for (rule, path) in each(&spec.rules, &path, "rules") {
        if let Some(validate) = &rule.validate {
            let path = path.join("validate");
            check_list(&validate.failure_action_overrides, &path, "failureActionOverrides", review);
        }
    }
}

fn check_list(
    overrides: &[api::FailureActionOverride],
    parent: &FieldPath,
    key: &'static str,
    review: &mut Review<'_>,
) {
    let (mut audited, mut enforced) = (Vec::<&Str>::new(), Vec::new());
    for (entry, path) in each(overrides, parent, key) {
        let (same, opposite) = match entry.action {
            None => return review.refuse(&path.join("action"), "invalid action"),
            Some(api::FailureAction::Audit) => (&mut audited, &enforced),
            Some(api::FailureAction::Enforce) => (&mut enforced, &audited),
        };
        let mut pairs = entry.namespaces.iter().flat_map(|a| opposite.iter().map(move |b| (a, *b)));
        if let Some(cause) = pairs.find_map(|(a, b)| conflict(a, b).or_else(|| conflict(b, a))) {
            review.refuse(&path.join("namespaces"), cause);
        }
        same.extend(&entry.namespaces);
    }
}

fn conflict(pattern: &str, other: &str) -> Option<String> {
    wildcard::matches(pattern, other).then(|| {
        match [pattern, other].map(wildcard::contains_wildcard) {
            [false, _] => format!("conflicting namespaces found: {other}"),
            [_, false] => format!("wildcard pattern '{pattern}' matches with namespace '{other}'"),
            _ => format!("wildcard pattern '{pattern}' conflicts with the pattern '{other}'"),
        }
    })
}
