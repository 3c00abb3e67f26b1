//! The form of `match` and `exclude`, for rules, cleanup policies and exceptions.

use kanon_api::classic as api;
use kanon_api::meta::LabelSelector;
use kanon_value::{FieldPath, wildcard};

use super::review::{Review, each};
use super::rules::Rule;
use crate::KindSelector;

type Located<'m> = Vec<(&'m api::ResourceFilter, FieldPath)>;

pub(super) fn of<'m>(block: &'m api::MatchResources, path: &FieldPath) -> Located<'m> {
    let bare = (!block.filter.is_empty()).then(|| (&block.filter, path.clone()));
    each(&block.any, path, "any").chain(each(&block.all, path, "all")).chain(bare).collect()
}

pub(super) fn of_both<'m>(
    r#match: &'m api::MatchResources,
    exclude: Option<&'m api::MatchResources>,
    parent: &FieldPath,
) -> Located<'m> {
    let mut filters = of(r#match, &parent.join("match"));
    filters.extend(exclude.into_iter().flat_map(|exclude| of(exclude, &parent.join("exclude"))));
    filters
}

/// The fields of `filter` that are about who sent a request, and are set.
pub(super) fn user_fields(filter: &api::ResourceFilter) -> impl Iterator<Item = &'static str> {
    let sizes = [filter.roles.len(), filter.cluster_roles.len(), filter.subjects.len()];
    let fields = ["roles", "clusterRoles", "subjects"].into_iter().zip(sizes);
    fields.filter(|(_, size)| *size > 0).map(|(field, _)| field)
}

pub(super) fn forbid_users(
    filter: &api::ResourceFilter,
    path: &FieldPath,
    review: &mut Review<'_>,
) {
    for field in user_fields(filter) {
        review.forbid(&path.join(field), "Usage of user info is forbidden");
    }
}

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let blocks = [("match", Some(&rule.rule.r#match)), ("exclude", rule.rule.exclude.as_deref())];
    for (key, block) in blocks {
        if let Some(api::MatchResources { any, all, filter }) = block
            && any.len() + all.len() > 0
            && !filter.resources.is_empty()
        {
            let cause = format!("can't specify any/all together with {key} resources");
            review.refuse(&rule.path.join(key), cause);
        }
    }
    for (filter, path) in rule.filters() {
        check_filter(filter, &path, review);
    }
}

pub(super) fn check_filter(
    filter: &api::ResourceFilter,
    path: &FieldPath,
    review: &mut Review<'_>,
) {
    check_users(filter, path, review);
    let (resources, path) = (&filter.resources, path.join("resources"));
    if let Some(selector) = &resources.selector {
        check_selector(selector, &path.join("selector"), review);
    }
    if review.home.is_none() {
        return;
    }
    if !resources.namespaces.is_empty() {
        let detail = "Filtering namespaces not allowed in namespaced policies";
        review.forbid(&path.join("namespaces"), detail);
    }
    for (kind, path) in each(&resources.kinds, &path, "kinds") {
        if review.is_namespaced(&KindSelector::parse(kind), &path) == Some(false) {
            let detail = format!("Cluster wide resource '{kind}' not allowed in namespaced policy");
            review.forbid(&path, detail);
        }
    }
}

fn check_users(filter: &api::ResourceFilter, path: &FieldPath, review: &mut Review<'_>) {
    for (subject, path) in each(&filter.subjects, path, "subjects") {
        match subject.kind.as_str() {
            "ServiceAccount" if subject.namespace.is_empty() => {
                let detail = "namespace is required when Kind is ServiceAccount";
                review.require(&path.join("namespace"), detail);
            }
            "User" | "Group" | "ServiceAccount" => {}
            other => {
                let detail = "kind must be 'User', 'Group', or 'ServiceAccount'";
                review.invalid(&path.join("kind"), other, detail);
            }
        }
        if subject.name.is_empty() {
            review.require(&path.join("name"), "a subject needs a name");
        }
    }
    for (role, path) in each(&filter.roles, path, "roles") {
        if role.matches(':').count() != 1 {
            review.invalid(&path, role.clone(), "Role is expected to be in namespace:name format");
        }
    }
}

fn check_selector(selector: &LabelSelector, path: &FieldPath, review: &mut Review<'_>) {
    let mut labels = selector.match_labels.iter().flat_map(|(key, value)| [key, value]);
    if selector.is_empty() {
        review.refuse(path, "The requirements are not specified in selector");
    } else if !labels.any(|text| wildcard::contains_wildcard(text)) {
        review.accept(selector.validate(path));
    }
}
