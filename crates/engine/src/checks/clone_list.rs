//! The sources of a `cloneList` are all in one namespace, or all in none.

use kanon_api::builtin::by_kind;
use kanon_api::classic as api;
use kanon_value::{FieldPath, Str, wildcard};

use super::review::Review;
use crate::KindSelector;

pub(super) fn check(list: &api::CloneList, path: &FieldPath, review: &mut Review<'_>) {
    if list.selector.as_ref().is_some_and(|it| wildcard::contains_wildcard(&it.to_query())) {
        review.refuse(&path.join("selector"), "wildcard characters `*/?` not supported");
    }
    if list.kinds.is_empty() {
        return;
    }
    let (at_kinds, at_namespace) = (path.join("kinds"), path.join("namespace"));
    let is_cluster_wide =
        |kind: &&Str| review.is_namespaced(&KindSelector::parse(kind), &at_kinds) == Some(false);
    let cluster_wide: Vec<_> = list.kinds.iter().filter(is_cluster_wide).collect();
    if let Some(home) = review.home {
        for kind in &cluster_wide {
            review.forbid(
                &at_kinds,
                format!("the source in cloneList must be a namespaced resource: {kind}"),
            );
        }
        if list.namespace != home {
            let detail = format!(
                "a namespaced policy cannot clone resources from other namespace, expected: {home}, received: {}",
                list.namespace
            );
            review.forbid(&at_namespace, detail);
        }
    }
    if cluster_wide.is_empty() {
        // With no cluster to ask, only Kubernetes' own kinds are known to need a namespace.
        let is_known = |kind: &Str| {
            by_kind("", &KindSelector::parse(kind).kind).is_some_and(|it| it.namespaced)
        };
        if list.namespace.is_empty()
            && (review.context.cluster.is_some() || list.kinds.iter().any(is_known))
        {
            review.forbid(&at_namespace, "namespace is required for namespaced target resources");
        }
    } else if cluster_wide.len() < list.kinds.len() {
        review.forbid(&at_kinds, "mixed scope of target resources is forbidden");
    } else if !list.namespace.is_empty() {
        review.forbid(&at_namespace, "namespace is forbidden for cluster-wide target resources");
    }
}
