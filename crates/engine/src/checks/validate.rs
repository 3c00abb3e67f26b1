//! A `validate` block, and each `foreach` in it, has exactly one type of check.

use kanon_api::classic as api;
use kanon_value::{FieldPath, Value};

use super::patterns;
use super::review::{Review, each};
use super::rules::Rule;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let cel = rule.rule.validate.as_ref().and_then(|validate| validate.cel.as_ref());
    if cel.is_none() && !rule.rule.cel_preconditions.is_empty() {
        let cause = "celPrecondition can only be used with validate.cel";
        review.refuse(&rule.path.join("celPreconditions"), cause);
    }
    if rule.rule.validate.is_none() {
        return;
    }
    let (source, path) = (rule.source.at(&["validate"]), rule.path.join("validate"));
    let bodies = ["pattern", "anyPattern", "deny", "foreach", "podSecurity", "cel", "manifests"];
    check_one_of(&bodies, "pattern, anyPattern, deny, foreach, cel", source, &path, review);
    patterns::check_validation(source.at(&["pattern"]), &path.join("pattern"), review);
    patterns::check_validation(source.at(&["anyPattern"]), &path.join("anyPattern"), review);
    check_loops(source, &path, review);
    if let Some(cel) = cel {
        check_parameters(cel, &path.join("cel"), review);
    }
}

fn check_one_of(
    keys: &[&str],
    names: &str,
    source: &Value,
    path: &FieldPath,
    review: &mut Review<'_>,
) {
    let is_set = |key: &&&str| !source.at(&[key]).is_null();
    match keys.iter().filter(is_set).count() {
        0 => review.refuse(path, format!("one of {names} must be specified")),
        1 => {}
        _ => review.refuse(path, format!("only one of {names} can be specified")),
    }
}

fn check_loops(holder: &Value, path: &FieldPath, review: &mut Review<'_>) {
    for (foreach, path) in each(holder.list_at(&["foreach"]), path, "foreach") {
        if foreach.str_at(&["list"]).is_empty() {
            review.refuse(&path, "foreach.list is required");
        }
        let names = "pattern, anyPattern, deny, or a nested foreach";
        check_one_of(&["pattern", "anyPattern", "deny", "foreach"], names, foreach, &path, review);
        check_loops(foreach, &path, review);
    }
}

fn check_parameters(cel: &api::Cel, path: &FieldPath, review: &mut Review<'_>) {
    let cause = match (&cel.param_kind, &cel.param_ref) {
        (None, None) => return,
        (None, _) => "cel.paramKind is required",
        (Some(kind), _) if kind.api_version.is_empty() => "cel.paramKind.apiVersion is required",
        (Some(kind), _) if kind.kind.is_empty() => "cel.paramKind.kind is required",
        (_, None) => "cel.paramRef is required",
        (_, Some(reference)) if reference.name.is_empty() == reference.selector.is_none() => {
            "one of cel.paramRef.name or cel.paramRef.selector must be set"
        }
        (_, Some(reference)) if reference.parameter_not_found_action.is_none() => {
            "cel.paramRef.parameterNotFoundAction is required"
        }
        _ => return,
    };
    review.refuse(path, cause);
}
