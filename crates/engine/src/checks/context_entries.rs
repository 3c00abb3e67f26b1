//! The names and required fields of a rule's context entries.

use kanon_api::classic as api;
use kanon_value::{FieldPath, ImageReference};

use super::review::{Review, each};
use super::rules::Rule;

const BUILT_IN: [&str; 6] = [
    "images",
    "request",
    "serviceAccountName",
    "serviceAccountNamespace",
    "element",
    "elementIndex",
];

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let entries = &rule.rule.context;
    if !entries.is_empty() && rule.rule.validate.as_ref().is_some_and(|it| it.cel.is_some()) {
        let cause = "context variables are not supported for CEL expressions in validate rules";
        return review.refuse(&rule.path.join("context"), cause);
    }
    for (entry, path) in each(entries, &rule.path, "context") {
        let (name, root) = (&entry.name, entry.name.split('.').next().unwrap_or_default());
        if name.is_empty() {
            review.refuse(&path, "a name is required for context entries");
        } else if BUILT_IN.contains(&root) {
            let cause = format!(
                "entry name {name} is invalid as it conflicts with a pre-defined variable {root}"
            );
            review.refuse(&path.join("name"), cause);
        }
        if let Some(cause) = source_problem(entry) {
            review.refuse(&path, cause);
        }
        check_confined(entry, &path, review);
    }
}

fn source_problem(entry: &api::ContextEntry) -> Option<String> {
    let missing =
        |what: &str, kind: &str| Some(format!("a {what} is required for {kind} context entry"));
    match entry {
        api::ContextEntry { config_map: Some(it), .. } if it.name.is_empty() => {
            missing("name", "configMap")
        }
        api::ContextEntry { config_map: Some(it), .. } if it.namespace.is_empty() => {
            missing("namespace", "configMap")
        }
        api::ContextEntry { global_reference: Some(it), .. } if it.name.is_empty() => {
            missing("name", "globalReference")
        }
        api::ContextEntry { api_call: Some(it), .. }
            if it.call.service.is_some() && !it.call.url_path.is_empty() =>
        {
            Some("a URLPath cannot be used for service API calls".into())
        }
        api::ContextEntry { image_registry: Some(it), .. } if !it.reference.contains("{{") => {
            let error = ImageReference::parse(&it.reference, "docker.io").err()?;
            Some(format!("bad image: {}: {error}", it.reference))
        }
        api::ContextEntry { variable: Some(it), .. } if it.jmes_path.is_empty() => match (
            &it.value,
            &it.default,
        ) {
            (None, _) => Some("a variable must define a value or a jmesPath expression".into()),
            (_, Some(_)) => Some(
                "a variable must define a default value only when a jmesPath expression is defined"
                    .into(),
            ),
            _ => None,
        },
        _ => None,
    }
}

/// The engine enforces this after substitution. This check tells the policy's author earlier.
fn check_confined(entry: &api::ContextEntry, path: &FieldPath, review: &mut Review<'_>) {
    if let (Some(home), Some(api::ConfigMapReference { namespace, .. })) =
        (review.home, &entry.config_map)
        && !(namespace == home || namespace.is_empty() || namespace.contains("{{"))
    {
        let detail = format!(
            "a namespaced policy cannot read ConfigMaps of other namespaces, expected: {home}, received: {namespace}"
        );
        review.forbid(&path.join("configMap").join("namespace"), detail);
    }
}
