//! Which anchors a pattern may hold.

use kanon_value::{FieldPath, Value};

use super::review::Review;
use super::variables::walk;
use crate::classic::Anchor;

pub(super) fn check_validation(pattern: &Value, path: &FieldPath, review: &mut Review<'_>) {
    check_anchors(pattern, path, review, |anchor, key, value| match (anchor, value.as_list()) {
        (Anchor::Add, _) => Some(format!("unsupported anchor {key}")),
        (Anchor::Existence, None) => Some("existence anchor should have value of type list".into()),
        (Anchor::Existence, Some([])) => {
            Some("existence anchor: should have at least one value".into())
        }
        _ => None,
    });
}

pub(super) fn check_generated(data: &Value, path: &FieldPath, review: &mut Review<'_>) {
    check_anchors(data, path, review, |_, key, _| {
        Some(format!("anchors not supported on generate resources: unsupported anchor {key}"))
    });
}

fn check_anchors(
    pattern: &Value,
    path: &FieldPath,
    review: &mut Review<'_>,
    problem: fn(Anchor, &str, &Value) -> Option<String>,
) {
    walk(pattern, &mut path.clone(), &mut |path, value| {
        for (key, child) in value.as_map().into_iter().flatten() {
            if let Some(cause) = Anchor::split(key).0.and_then(|anchor| problem(anchor, key, child))
            {
                review.refuse(&path.join(key.clone()), cause);
            }
        }
    });
}
