//! Warns of a rule that a write through `/scale` or `/status` would bypass.

use super::review::Review;
use super::rules::Rule;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let mut validation = rule.source.at(&["validate"]).clone();
    validation.remove_at(&["deny"]);
    let text = format!("{validation}{}", rule.source.at(&["mutate"]));
    let filters = rule.filters();
    let targets = rule.rule.mutate.iter().flat_map(|it| &it.targets).map(|it| &it.resource.kind);
    let kinds = filters.iter().flat_map(|(filter, _)| &filter.resources.kinds).chain(targets);
    for (field, subresource, signs) in [
        ("replicas", "scale", &["replicas"][..]),
        ("status", "status", &[".status", "\"status\":"]),
    ] {
        if signs.iter().any(|sign| text.contains(sign))
            && !kinds.clone().any(|kind| kind.to_lowercase().contains(subresource))
        {
            review.warn(format!(
                "You are matching on {field} but not including the {subresource} subresource in the policy."
            ));
        }
    }
}
