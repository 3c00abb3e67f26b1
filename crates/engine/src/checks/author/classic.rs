//! The rights that a Policy or a CleanupPolicy uses.

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_value::{FieldPath, Value};

use super::metadata_only::is_metadata_only;
use super::{ANY, Objects, Rights};
use crate::api_path::ApiPath;
use crate::{KindSelector, Policy, Stage};

pub(super) fn collect(policy: &Policy, rights: &mut Rights<'_, '_>) {
    if let Some(cleanup) = policy.as_cleanup() {
        let path = FieldPath::of(&["spec"]);
        for objects in matched(&cleanup.spec().r#match, &path, rights) {
            rights.need(&["list", "delete"], &objects);
        }
        contexts(&cleanup.spec().encode(), &path, rights);
    }
    let Some(body) = policy.as_rules() else { return };
    for rule in body.rules() {
        let (source, path) = (rule.with_own_kinds(), rule.path());
        let is_metadata_only = is_metadata_only(policy, body.spec(), rule);
        for objects in matched(&source.r#match, path, rights).into_iter().map(Objects::parent) {
            // Even a pass or a fail reveals something about the object.
            if !is_metadata_only || objects.may_be("", |resource| resource == "secrets") {
                rights.need(&["get"], &objects);
            }
            if rule.has_stage(Stage::Mutate) || rule.has_stage(Stage::VerifyImages) {
                rights.need_to_write(&["update"], &objects, &Value::Null);
            }
        }
        let encoded = source.encode();
        contexts(&encoded, path, rights);
        rights.path = path.clone();
        rights.need_secrets_of(encoded.at(&["verifyImages"]));
        rights.need_secrets_of(encoded.at(&["validate", "manifests"]));
        let parameters =
            source.validate.as_ref().and_then(|it| it.cel.as_ref()?.param_kind.as_ref());
        for objects in
            parameters.map_or_else(Vec::new, |it| rights.of_kind(&it.api_version, &it.kind))
        {
            rights.need(&["get", "list"], &objects);
        }
        rights.path = path.join("mutate");
        for api::Target { resource, .. } in source.mutate.iter().flat_map(|it| &it.targets) {
            for objects in rights.of_kind(&resource.api_version, &resource.kind) {
                rights.need_to_write(
                    &["get", "update"],
                    &objects.named(&resource.name),
                    &Value::Null,
                );
            }
        }
        rights.path = path.join("generate");
        if let Some(generation) = &source.generate {
            let own = generation.foreach.is_empty().then_some(&generation.pattern);
            for pattern in generation.foreach.iter().map(|each| &each.pattern).chain(own) {
                generated(pattern, generation.synchronize, rights);
            }
        }
    }
}

fn matched(
    block: &api::MatchResources,
    parent: &FieldPath,
    rights: &mut Rights<'_, '_>,
) -> Vec<Objects> {
    rights.path = parent.join("match");
    let lacks_kinds = |filter: &api::ResourceFilter| filter.resources.kinds.is_empty();
    if block.any.iter().any(lacks_kinds) || block.filters().all(lacks_kinds) {
        return vec![Objects::any()];
    }
    let kinds = block.filters().flat_map(|filter| &filter.resources.kinds);
    let parent = |kind| KindSelector { subresource: "".into(), ..KindSelector::parse(kind) };
    kinds.flat_map(|kind| rights.of_selector(&parent(kind))).collect()
}

fn generated(pattern: &api::GeneratePattern, synchronize: bool, rights: &mut Rights<'_, '_>) {
    let verbs: &[_] = if synchronize { &["create", "update", "delete"] } else { &["create"] };
    let api::GeneratePattern { target, data, clone, clone_list } = pattern;
    for kind in &clone_list.kinds {
        for objects in rights.of_kind("", kind) {
            rights.need(&["list"], &objects);
            rights.need_to_write(verbs, &objects, &Value::Null);
        }
    }
    if clone_list.kinds.is_empty() || !clone.name.is_empty() {
        let content = data.as_ref().filter(|_| clone.name.is_empty()).unwrap_or(&Value::Null);
        for objects in rights.of_kind(&target.api_version, &target.kind) {
            if !clone.name.is_empty() {
                rights.need(&["get"], &objects.clone().named(&clone.name));
            }
            rights.need_to_write(verbs, &objects.named(&target.name), content);
        }
    }
}

/// The context entries of a rule, and of the loops and targets in it.
fn contexts(holder: &Value, path: &FieldPath, rights: &mut Rights<'_, '_>) {
    for (index, entry) in holder.list_at(&["context"]).iter().enumerate() {
        rights.path = path.join("context").join(index);
        rights.need_secrets_of(entry.at(&["imageRegistry"]));
        if let Some(name) = entry.at(&["configMap", "name"]).as_str() {
            rights.need(&["get"], &Objects::new("", "configmaps").named(name));
        }
        let url_path = entry.str_at(&["apiCall", "urlPath"]);
        if url_path.is_empty() {
            continue;
        }
        let objects = ApiPath::intended(url_path, &crate::budget::for_compiling()).map_or_else(
            Objects::any,
            |it| {
                Objects::new(
                    &it.group,
                    format!("{}/{}", it.resource, it.subresource).trim_end_matches('/'),
                )
                .named(&it.name)
            },
        );
        match (entry.str_at(&["apiCall", "method"]), objects.name.is_empty()) {
            ("POST", _) => rights.need_to_write(&["create"], &objects, &Value::Null),
            (_, true) if objects.subresource.is_empty() || objects.resource == ANY => {
                rights.need(&["get", "list"], &objects)
            }
            _ => rights.need(&["get"], &objects),
        }
    }
    for key in ["validate", "mutate", "generate"] {
        holder.get(key).into_iter().for_each(|body| contexts(body, &path.join(key), rights));
    }
    for key in ["foreach", "targets"] {
        for (index, inner) in holder.list_at(&[key]).iter().enumerate() {
            contexts(inner, &path.join(key).join(index), rights);
        }
    }
}
