//! The operations of a rule's `patchesJson6902`. Compiling checks its YAML.

use kanon_value::yaml;

use super::review::Review;
use super::rules::Rule;

pub(super) fn check(rule: &Rule<'_>, patch: &str, review: &mut Review<'_>) {
    if patch.is_empty() {
        return;
    }
    if rule.rule.r#match.filter.resources.kinds.iter().any(|kind| kind == "Pod") {
        review.warn(
            "Pods managed by workload controllers should not be directly mutated using policies. Use the autogen feature or write policies that match Pod controllers.",
        );
    }
    // A variable outside quotes is not YAML until it is substituted.
    let operations = yaml::parse(patch).unwrap_or_default();
    for operation in operations.list_at(&[]) {
        let (name, pointer) = (operation.str_at(&["op"]), operation.str_at(&["path"]));
        let cause = match name {
            _ if !(pointer.starts_with('/') || pointer.starts_with("{{")) => {
                format!("path must begin with a forward slash: {pointer}")
            }
            "add" | "replace" | "test" if operation.get("value").is_none() => {
                format!("invalid value: the operation {name} at {pointer} has no value")
            }
            "add" | "replace" | "test" | "remove" | "move" | "copy" => continue,
            other => format!("unexpected kind: {other}"),
        };
        review.refuse(&rule.path.join("mutate").join("patchesJson6902"), cause);
    }
}
