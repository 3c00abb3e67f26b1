//! Labels and annotations are strings, so a pattern or patch that says `true` or `1` is a mistake.

use kanon_value::{FieldPath, Value};

use super::review::{Review, each};
use super::rules::Rule;

const CAUSE: &str = "labels and annotations supports only string values, \"use double quotes around the non string values\"";

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    for (section, key) in [("validate", "pattern"), ("mutate", "patchStrategicMerge")] {
        let (body, path) = (rule.source.at(&[section]), rule.path.join(section));
        let looped = each(body.list_at(&["foreach"]), &path, "foreach");
        let holders = [(body, path.clone())].into_iter().chain(looped);
        // Of the entries of a `foreach`, Kyverno looks at the first that has an overlay.
        let first = holders.filter_map(|(it, path)| Some((it.get(key)?, path.join(key)))).take(1);
        for (overlay, path) in first.chain(each(body.list_at(&["anyPattern"]), &path, "anyPattern"))
        {
            check_overlay(overlay, &path, review);
        }
    }
}

fn check_overlay(overlay: &Value, path: &FieldPath, review: &mut Review<'_>) {
    let own = overlay.get("metadata").is_some();
    let keys: &[&str] = if own { &["metadata"] } else { &["spec", "template", "metadata"] };
    for field in ["labels", "annotations"] {
        let entries = overlay.at(keys).at(&[field]).as_map().into_iter().flatten();
        for (key, _) in entries.filter(|(_, value)| value.as_str().is_none()) {
            review.refuse(&path.concat(&FieldPath::of(keys)).join(field).join(key.clone()), CAUSE);
        }
    }
}
