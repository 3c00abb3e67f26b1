//! Each `$( )` must point at a value in its rule.

use kanon_value::FieldPath;

use super::review::Review;
use super::rules::Rule;
use super::variables::{keys_below, walk};
use crate::classic::resolve_references;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let budget = crate::budget::for_compiling();
    walk(rule.source, &mut FieldPath::root(), &mut |path, value| {
        let Some(text) = value.as_str().filter(|text| text.contains("$(")) else { return };
        let here: Vec<String> = path.segments().iter().map(ToString::to_string).collect();
        let keys = keys_below(path, &FieldPath::root());
        if let Err(cause) = resolve_references(text, rule.source, &here, &budget)
            && !keys.starts_with(&["verifyImages", "attestations", "conditions"])
        {
            let cause = format!(
                "policy contains invalid variables: variable substitution failed for rule {}: {cause}. Write \\$( for a literal $(",
                rule.rule.name
            );
            review.refuse(&rule.path.concat(path), cause);
        }
    });
}
