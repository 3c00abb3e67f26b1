//! A cleanup policy runs on a schedule, with no request and few kinds of context.

use kanon_api::classic as api;
use kanon_value::{FieldPath, Str};

use super::permissions::RequiredRights;
use super::review::{Review, each};
use super::{Controller, empty_match, filters, schedule, spec};

pub(super) fn check(policy: &api::CleanupSpec, review: &mut Review<'_>) {
    let path = FieldPath::of(&["spec"]);
    spec::check_name(review);
    schedule::check("cleanupPolicy", review);
    for (entry, path) in each(&policy.context, &path, "context") {
        if entry.image_registry.is_some() {
            review.refuse(&path, "ImageRegistry is not allowed in CleanUp Policy");
        } else if entry.config_map.is_some() {
            review.refuse(&path, "ConfigMap is not allowed in CleanUp Policy");
        }
    }
    for (filter, path) in filters::of_both(&policy.r#match, policy.exclude.as_ref(), &path) {
        filters::forbid_users(filter, &path, review);
        filters::check_filter(filter, &path, review);
    }
    if empty_match::cancels(&policy.r#match, policy.exclude.as_ref()) {
        review.refuse(&path.join("exclude"), "CleanupPolicy is matching an empty set");
    }
    for (filter, path) in filters::of(&policy.r#match, &path.join("match")) {
        for (kind, path) in each(&filter.resources.kinds, &path.join("resources"), "kinds") {
            check_rights(kind, &filter.resources.names, &path, review);
        }
    }
}

fn check_rights(kind: &str, names: &[Str], path: &FieldPath, review: &mut Review<'_>) {
    let namespace = review.home.unwrap_or_default();
    let mut names = names.iter().map(Str::as_str).chain(names.is_empty().then_some(""));
    let need = RequiredRights {
        namespace,
        ..RequiredRights::new(Controller::Cleanup, &["delete", "list"], kind)
    };
    if let Some(lack) = names.find_map(|name| RequiredRights { name, ..need }.lack(path, review)) {
        let (verb, remedy) = (lack.verbs.first().unwrap_or(&"delete"), lack.remedy());
        review.refuse(
            path,
            format!("cleanup controller has no permission to {verb} kind {kind}. {remedy}"),
        );
    }
}
