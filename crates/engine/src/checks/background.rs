//! A rule that runs without a request may not depend on who sent one.

use super::filters;
use super::review::Review;
use super::rules::Rule;
use super::variables::Use;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let advice = if rule.spec.background {
        "only select variables are allowed in background mode. Set spec.background=false to disable background mode for this policy rule"
    } else if rule.runs_on_policy_update() && !rule.variables.is_empty() {
        "only select variables are allowed in on policy update. Set spec.mutateExistingOnPolicyUpdate=false to disable update policy mode for this policy rule"
    } else {
        return;
    };
    for (filter, path) in rule.filters() {
        for path in filters::user_fields(filter).map(|field| path.join(field)) {
            let shown = path.to_string().replace('.', "/");
            review.refuse(&path, format!("{advice}: invalid variable used at path: {shown}"));
        }
    }
    // A mutation of existing resources remembers the request that triggered it.
    let mut mutations = rule.spec.rules.iter().flat_map(|rule| &rule.mutate);
    if mutations.any(|mutation| !mutation.targets.is_empty()) {
        return;
    }
    for variable in rule.variables.iter().filter(|variable| selects_user(variable)) {
        let cause = format!("{advice}: variable {{{{{}}}}} is not allowed", variable.expression);
        review.refuse(&variable.path, cause);
    }
}

fn selects_user(variable: &Use) -> bool {
    variable.selected.iter().any(|path| {
        matches!(
            Vec::from_iter(path.iter().map(|key| key.as_str())).as_slice(),
            ["serviceAccountName" | "serviceAccountNamespace", ..]
                | ["request", "userInfo" | "roles" | "clusterRoles", ..]
        )
    })
}
