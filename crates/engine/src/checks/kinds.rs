//! A rule must name kinds; `*` is for simple rules about metadata; a scan has no subresources.

use kanon_value::{FieldPath, Value, yaml};

use super::filters;
use super::review::{Review, each};
use super::rules::Rule;
use crate::KindSelector;

const METADATA_ONLY: &str = "policy can only deal with the metadata field of the resource if the rule does not match any kind";

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    check_present(rule, review);
    for (filter, path) in rule.filters() {
        let (kinds, path) = (&filter.resources.kinds, path.join("resources"));
        if !kinds.iter().any(|kind| kind == "*") {
            each(kinds, &path, "kinds")
                .for_each(|(kind, at)| check_served(kind, &at, rule, review));
        } else if let Some(cause) = wildcard_problem(rule, kinds.len()) {
            review.refuse(&path.join("kinds"), cause);
        }
    }
}

fn check_present(rule: &Rule<'_>, review: &mut Review<'_>) {
    let (block, path) = (&rule.rule.r#match, rule.path.join("match"));
    let mut filters = filters::of(block, &path);
    filters.truncate(block.any.len() + block.all.len());
    if filters.is_empty() {
        filters.push((&block.filter, path));
    }
    for (filter, path) in filters.into_iter().filter(|it| it.0.resources.kinds.is_empty()) {
        let cause = if filter.resources.is_empty() {
            "match resources not specified"
        } else if touches_only_metadata(rule.source) {
            "at least one element must be specified in a kind block, the kind attribute is mandatory when working with the resources element"
        } else {
            METADATA_ONLY
        };
        review.refuse(&path.join("resources"), cause);
    }
}

fn check_served(kind: &str, path: &FieldPath, rule: &Rule<'_>, review: &mut Review<'_>) {
    let Some(resources) = review.discover(&KindSelector::parse(kind), path) else { return };
    let is_scanned = rule.spec.background && rule.rule.validate.is_some();
    if resources.is_empty() {
        review.warn(format!(
            "the kind defined in the all match resource is invalid: unable to convert GVK to GVR for kinds {kind}"
        ));
    } else if is_scanned && resources.iter().any(|resource| !resource.subresource.is_empty()) {
        review.refuse(path, format!("background scan enabled with subresource {kind}"));
    }
}

fn wildcard_problem(rule: &Rule<'_>, kind_count: usize) -> Option<&'static str> {
    let loops = rule.rule.validate.as_ref().is_some_and(|validate| !validate.foreach.is_empty());
    let listed_conditions = rule.source.list_at(&["validate", "deny", "conditions"]);
    let reads_beyond_metadata = |condition: &Value| {
        let key = condition.str_at(&["key"]);
        let variables = || key.split("{{").skip(1).map(str::trim_start);
        let is_of_request =
            |it: &str| it.starts_with("request.") || it.starts_with("serviceAccountName");
        !key.contains("request.object.metadata.")
            && (key.contains("request.object.spec") || !variables().any(is_of_request))
    };
    if rule.spec.background {
        Some(
            "wildcard policy not allowed in background mode. Set spec.background=false to disable background mode for this policy rule",
        )
    } else if kind_count > 1 {
        Some("wildcard policy can not deal with more than one kind")
    } else if loops || rule.generation().is_some() || !rule.rule.verify_images.is_empty() {
        Some("wildcard policy does not support rule type")
    } else if !touches_only_metadata(rule.source)
        || listed_conditions.iter().any(reads_beyond_metadata)
    {
        Some(METADATA_ONLY)
    } else {
        None
    }
}

fn touches_only_metadata(rule: &Value) -> bool {
    let overlays = [rule.at(&["mutate", "patchStrategicMerge"]), rule.at(&["validate", "pattern"])];
    let overlays = overlays.into_iter().chain(rule.list_at(&["validate", "anyPattern"]));
    // Kyverno looks into a JSON patch only when it is written as JSON.
    let patch =
        Some(rule.str_at(&["mutate", "patchesJson6902"])).filter(|it| it.trim().starts_with('['));
    let operations = patch.and_then(|patch| yaml::parse(patch).ok()).unwrap_or_default();
    overlays.filter_map(Value::as_map).flat_map(|map| map.keys()).all(|key| key == "metadata")
        && operations.list_at(&[]).iter().all(|it| it.str_at(&["path"]).starts_with("/metadata"))
}
