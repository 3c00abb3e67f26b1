//! A generate rule has one source, and a target that is fully named and within its policy's reach.

use kanon_api::classic as api;
use kanon_value::FieldPath;

use super::review::{Review, each};
use super::rules::Rule;
use super::{clone_list, patterns};
use crate::KindSelector;

/// What the rule generates: the entries of its `foreach`, or else the one thing.
pub(super) fn patterns<'r>(rule: &'r Rule<'_>) -> Vec<(&'r api::GeneratePattern, FieldPath)> {
    let path = rule.path.join("generate");
    match rule.generation() {
        None => Vec::new(),
        Some(it) if it.foreach.is_empty() => vec![(&it.pattern, path)],
        Some(it) => each(&it.foreach, &path, "foreach").map(|(it, at)| (&it.pattern, at)).collect(),
    }
}

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let Some(api::Generation { pattern, foreach, .. }) = rule.generation() else { return };
    let path = rule.path.join("generate");
    let sources = [
        pattern.data.is_some(),
        pattern.clone != api::CloneFrom::default(),
        !pattern.clone_list.kinds.is_empty(),
        !foreach.is_empty(),
    ];
    if sources.into_iter().filter(|is_set| *is_set).count() > 1 {
        let detail =
            "only one of generate patterns(data, clone, cloneList and foreach) can be specified";
        return review.forbid(&path, detail);
    }
    if rule.rule.r#match.filter.resources.kinds.contains(&pattern.target.kind) {
        let cause = "generation kind and match resource kind should not be the same";
        review.refuse(&path.join("kind"), cause);
    }
    if let Some(data) = &pattern.data {
        patterns::check_generated(data, &path.join("data"), review);
    }
    for (pattern, path) in patterns(rule) {
        check_target(pattern, &path, review);
        clone_list::check(&pattern.clone_list, &path.join("cloneList"), review);
        let api::GeneratePattern { target, clone, clone_list, .. } = pattern;
        let names = [
            &target.kind,
            &target.api_version,
            &clone.namespace,
            &clone.name,
            &clone_list.namespace,
        ];
        if names.into_iter().chain(&clone_list.kinds).any(|name| name.contains("{{")) {
            review.warn(format!(
                "variables in {path}.clone/cloneList would lead to incorrect synchronization behavior"
            ));
        }
    }
}

fn check_target(pattern: &api::GeneratePattern, path: &FieldPath, review: &mut Review<'_>) {
    let (target, at_namespace) = (&pattern.target, path.join("namespace"));
    if pattern.clone_list.kinds.is_empty() {
        let fields =
            [("kind", &target.kind), ("name", &target.name), ("apiVersion", &target.api_version)];
        for (field, _) in fields.into_iter().filter(|(_, text)| text.is_empty()) {
            review.forbid(&path.join(field), format!("{field} can not be empty"));
        }
    }
    let kind = KindSelector::in_api_version(&target.api_version, &target.kind);
    let is_namespaced =
        if target.kind.is_empty() { None } else { review.is_namespaced(&kind, path) };
    if let Some(cause) = review.home.and_then(|home| reach_problem(pattern, is_namespaced, home)) {
        review.forbid(&at_namespace, format!("target resource scope mismatched: {cause}"));
    }
    // With no cluster to ask, only Kubernetes' own kinds are known to need a namespace.
    let known = || kanon_api::builtin::by_kind(&target.api_version, &target.kind);
    if !target.namespace.is_empty() {
        if is_namespaced == Some(false) {
            review.forbid(
                &at_namespace,
                "target namespace must not be set for a cluster-wide resource",
            );
        }
    } else if is_namespaced.or_else(|| Some(known()?.namespaced)) == Some(true) {
        review.forbid(&at_namespace, "target namespace must be set for a namespaced resource");
    }
}

fn reach_problem(
    pattern: &api::GeneratePattern,
    is_namespaced: Option<bool>,
    home: &str,
) -> Option<String> {
    let api::GeneratePattern { target, clone, .. } = pattern;
    let (action, namespace) = if is_namespaced == Some(false) {
        return Some(format!(
            "the target must be a namespaced resource: {}/{}",
            target.api_version, target.kind
        ));
    } else if target.namespace != home {
        ("generate resources in", &target.namespace)
    } else if !clone.name.is_empty() && clone.namespace != home {
        ("clone resources from", &clone.namespace)
    } else {
        return None;
    };
    Some(format!(
        "a namespaced policy cannot {action} other namespaces, expected: {home}, received: {namespace}"
    ))
}
