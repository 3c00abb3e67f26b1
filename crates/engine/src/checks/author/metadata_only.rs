//! A rule that judges only the name and labels of what admission shows it. It reads nothing with a
//! controller's rights, and its results can tell its author nothing else about an object.

use kanon_api::classic as api;
use kanon_cel::ast::Expr;
use kanon_value::Value;

use crate::Policy;
use crate::classic::{Rule, has_markup};

const RULE_FIELDS: &[&str] = &["name", "match", "exclude", "validate", "skipBackgroundRequests"];
const VALIDATE_FIELDS: &[&str] =
    &["pattern", "message", "failureAction", "allowExistingViolations"];

pub(super) fn is_metadata_only(policy: &Policy, spec: &api::Spec, rule: &Rule) -> bool {
    // An autogen rule has the path of the rule that it was made from.
    let Some(written) = policy.document().resolve(rule.path()) else { return false };
    let pattern = written.at(&["validate", "pattern"]);
    let source = rule.source();
    let mut filters =
        source.r#match.filters().chain(source.exclude.iter().flat_map(|it| it.filters()));
    let mut conditions = spec.webhook_configuration.iter().flat_map(|it| &it.match_conditions);
    !policy.traits().background
        && has_only(written, RULE_FIELDS)
        && has_only(written.at(&["validate"]), VALIDATE_FIELDS)
        && has_only(pattern, &["metadata"])
        && has_only(pattern.at(&["metadata"]), &["name", "labels"])
        && !has_markup(written)
        && filters.all(|filter| filter.resources.annotations.is_empty())
        && conditions
            .all(|it| kanon_cel::parse(&it.expression).is_ok_and(|it| reads_only_metadata(&it)))
}

fn has_only(value: &Value, fields: &[&str]) -> bool {
    value.as_map().is_some_and(|map| map.keys().all(|key| fields.contains(&key.as_str())))
}

fn reads_only_metadata(expression: &Expr) -> bool {
    match expression.dotted_name() {
        Some(name) => matches!(
            Vec::from_iter(name.split('.')).as_slice(),
            ["object" | "oldObject", "metadata", "name" | "labels", ..]
        ),
        None => expression.children().into_iter().all(reads_only_metadata),
    }
}
