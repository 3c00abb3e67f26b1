//! A mutation has one kind of patch, and targets that its policy may reach.

use kanon_value::{FieldPath, Value};

use super::json_patch;
use super::review::{Review, each};
use super::rules::Rule;

const ONE_PATCH: &str = "only one of `patchStrategicMerge` or `patchesJson6902` is allowed";

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let Some(mutation) = rule.mutation() else { return };
    let (source, path) = (rule.source.at(&["mutate"]), rule.path.join("mutate"));
    match (patch_count(source), mutation.foreach.len()) {
        (1.., 1..) => review.refuse(
            &path,
            "only one of `foreach`, `patchStrategicMerge`, or `patchesJson6902` is allowed",
        ),
        (2.., _) => review.refuse(&path, ONE_PATCH),
        _ => check_loops(source, &path, review),
    }
    json_patch::check(rule, &mutation.patches_json6902, review);

    let on_update = rule.spec.mutate_existing_on_policy_update || rule.runs_on_policy_update();
    if on_update && mutation.targets.is_empty() {
        let detail = "mutate.targets has to be specified when mutateExistingOnPolicyUpdate is set";
        review.forbid(&path, detail);
    }
    for (target, path) in each(&mutation.targets, &path, "targets") {
        let namespace = &target.resource.namespace;
        if review.home.is_some_and(|home| !namespace.is_empty() && namespace != home) {
            review.invalid(
                &path.join("namespace"),
                namespace.clone(),
                "This field can be ignored or should have value of the namespace where the policy is being created",
            );
        }
    }
}

fn patch_count(source: &Value) -> usize {
    usize::from(!source.at(&["patchStrategicMerge"]).is_null())
        + usize::from(!source.str_at(&["patchesJson6902"]).is_empty())
}

/// Kyverno looks no further than the first entry that nests.
fn check_loops(holder: &Value, path: &FieldPath, review: &mut Review<'_>) {
    for (foreach, path) in each(holder.list_at(&["foreach"]), path, "foreach") {
        if !foreach.list_at(&["foreach"]).is_empty() {
            let has = |key| !foreach.at(&[key]).is_null();
            if patch_count(foreach) > 0 || has("context") || has("preconditions") {
                review.refuse(&path, "a nested foreach cannot contain other declarations");
            }
            return check_loops(foreach, &path, review);
        }
        if patch_count(foreach) != 1 {
            review.refuse(&path, ONE_PATCH);
        }
    }
}
