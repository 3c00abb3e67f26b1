//! An `exclude` may not take away all that a filter of `match` selects.

use kanon_api::classic as api;
use kanon_api::meta::LabelSelector;
use kanon_value::wildcard;

use super::review::Review;
use super::rules::Rule;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    if cancels(&rule.rule.r#match, rule.rule.exclude.as_deref()) {
        review.refuse(&rule.path.join("exclude"), "Rule is matching an empty set");
    }
}

pub(super) fn cancels(
    r#match: &api::MatchResources,
    exclude: Option<&api::MatchResources>,
) -> bool {
    match exclude {
        Some(exclude) if !exclude.any.is_empty() => {
            r#match.any.iter().any(|filter| exclude.any.contains(filter))
        }
        Some(exclude) => !exclude.filter.is_empty() && covers(&exclude.filter, &r#match.filter),
        None => false,
    }
}

/// Whether `wide` certainly selects whatever `narrow` does.
fn covers(wide: &api::ResourceFilter, narrow: &api::ResourceFilter) -> bool {
    let (outer, inner) = (&wide.resources, &narrow.resources);
    let is_named = |name: &str| wildcard::matches_any(&outer.names, name);
    lists(&wide.roles, &narrow.roles)
        && lists(&wide.cluster_roles, &narrow.cluster_roles)
        && lists(&wide.subjects, &narrow.subjects)
        && lists(&outer.kinds, &inner.kinds)
        && lists(&outer.namespaces, &inner.namespaces)
        && lists(&outer.operations, &inner.operations)
        && (outer.name.is_empty() || wildcard::matches(&outer.name, &inner.name))
        && (outer.names.is_empty()
            || !inner.names.is_empty() && inner.names.iter().all(|name| is_named(name)))
        && same(outer.selector.as_ref(), inner.selector.as_ref())
        && same(outer.namespace_selector.as_ref(), inner.namespace_selector.as_ref())
        && outer.annotations == inner.annotations
}

/// An empty list stands for everything.
fn lists<T: PartialEq>(wide: &[T], narrow: &[T]) -> bool {
    wide.is_empty() || !narrow.is_empty() && narrow.iter().all(|item| wide.contains(item))
}

fn same(a: Option<&LabelSelector>, b: Option<&LabelSelector>) -> bool {
    a.map(LabelSelector::to_query) == b.map(LabelSelector::to_query)
}
