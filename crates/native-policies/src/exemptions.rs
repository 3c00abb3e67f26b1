//! What the ConfigMap exempts from the webhooks, in the terms of a native policy.

use kanon_api::Typed;
use kanon_api::admission::{MatchCondition, MatchResources};
use kanon_api::meta::LabelSelector;
use kanon_client::Catalog;
use kanon_cluster::config::Config;
use kanon_engine::admission::{ResourceFilter, UserPatterns};
use kanon_engine::{KindSelector, ResourceName};
use kanon_value::{Str, Value, wildcard};

use crate::Native;
use crate::from_cel::quoted;

pub const NAMESPACE: &str = "request.?namespace.orValue('')";
const NAME: &str = "request.?name.orValue('')";

/// Makes `native` pass over what the webhooks, with these `selectors`, never show a policy. The
/// error says what stands in the way.
pub fn add(
    native: &mut Native,
    config: &Config,
    selectors: [LabelSelector; 2],
    is_classic: bool,
    catalog: &Catalog,
) -> Result<(), String> {
    if config.exclusions.needs_roles() {
        return Err(
            "the ConfigMap exempts users by their roles, which a native policy cannot see".into()
        );
    }
    for (field, selector) in ["namespaceSelector", "objectSelector"].into_iter().zip(selectors) {
        if !selector.is_empty() {
            native.binding.set_at(&["matchResources", field], selector.encode());
        }
    }
    let mut conditions = native.policy.list_at(&["matchConditions"]).to_vec();
    let mut push = |name: String, expression: String| {
        let name = format!("kyverno.io/{name}").into();
        conditions.push(MatchCondition { name, expression: expression.into() }.encode());
    };
    // Only the classic policies' webhooks have these.
    for (index, condition) in
        config.webhooks.match_conditions.iter().enumerate().filter(|_| is_classic)
    {
        push(format!("match-condition-{index}"), condition.str_at(&["expression"]).into());
    }
    let [excluded, included] = config.exclusions.users().map(users);
    match (excluded, included) {
        (None, _) => {}
        (Some(excluded), None) => push("excluded-users".into(), format!("!({excluded})")),
        (Some(excluded), Some(included)) => {
            push("excluded-users".into(), format!("!({excluded}) || {included}"))
        }
    }
    let constraints = MatchResources::read(native.policy.at(&["matchConstraints"]));
    let mut filters: Vec<_> = config
        .exclusions
        .resource_filters()
        .filter_map(|it| filtered(it, &constraints, catalog))
        .collect();
    filters.sort();
    filters.dedup();
    if !filters.is_empty() {
        push(
            "resource-filters".into(),
            format!("![{}].exists(filtered, filtered)", filters.join(", ")),
        );
    }
    if !conditions.is_empty() {
        native.policy.set_at(&["matchConditions"], Value::from(conditions));
    }
    Ok(())
}

/// A test of `subject` against a wildcard, or `None` if everything passes.
fn matches(subject: &str, pattern: &str) -> Option<String> {
    if !wildcard::contains_wildcard(pattern) {
        return Some(format!("{subject} == {}", quoted(pattern)));
    }
    let part = |letter: char| match letter {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        _ if letter.is_ascii_punctuation() => format!(r"\{letter}"),
        _ => letter.into(),
    };
    let regex = format!("(?s)^{}$", pattern.chars().map(part).collect::<String>());
    (pattern != "*").then(|| format!("{subject}.matches({})", quoted(&regex)))
}

fn all(tests: impl IntoIterator<Item = Option<String>>) -> String {
    let tests: Vec<String> = tests.into_iter().flatten().collect();
    if tests.is_empty() { "true".into() } else { tests.join(" && ") }
}

fn users(subjects: &UserPatterns) -> Option<String> {
    let of_name = |name: &Str| all([matches("request.userInfo.?username.orValue('')", name)]);
    let of_group = |group: &Str| {
        format!("request.userInfo.?groups.orValue([]).exists(it, {})", all([matches("it", group)]))
    };
    let tests: Vec<_> = subjects
        .usernames
        .iter()
        .map(of_name)
        .chain(subjects.groups.iter().map(of_group))
        .collect();
    (!tests.is_empty()).then(|| tests.join(" || "))
}

/// The requests that `filter` hides, unless `constraints` select none of them anyway.
fn filtered(
    filter: &ResourceFilter,
    constraints: &MatchResources,
    catalog: &Catalog,
) -> Option<String> {
    let is_selected = |group: &str, plural: &str| {
        constraints.resource_rules.iter().any(|rule| {
            let mut resources = rule.resources.iter().filter_map(|it| it.split('/').next());
            rule.api_groups.iter().any(|it| it == "*" || it == group)
                && resources.any(|it| it == "*" || it == plural)
        })
    };
    let is = |group: &str, plural: &str| {
        format!(
            "request.resource.group == {} && request.resource.resource == {}",
            quoted(group),
            quoted(plural)
        )
    };
    // The request for a subresource does not name its parent's kind, so plurals are compared.
    let resource = if filter.kind.kind == "*" {
        matches("request.resource.group", &filter.kind.group)
    } else {
        let parent = KindSelector { subresource: Str::default(), ..filter.kind.clone() };
        let served = catalog.select(ResourceName::Kind(&parent));
        let named =
            served.iter().map(|it| (it.resource.kind.group.as_str(), it.resource.plural.as_str()));
        let named =
            named.filter(|(group, _)| filter.groups.is_none_or(|groups| groups.contains(group)));
        let mut tests: Vec<_> = named
            .filter(|(group, plural)| is_selected(group, plural))
            .map(|(group, plural)| is(group, plural))
            .collect();
        tests.dedup();
        Some((!tests.is_empty()).then(|| format!("({})", tests.join(" || ")))?)
    };
    let mut place = all([matches(NAMESPACE, &filter.namespace), matches(NAME, &filter.name)]);
    if is_selected("", "namespaces") {
        let itself = all([Some(is("", "namespaces")), matches(NAME, &filter.namespace)]);
        place = format!("({place} || {itself})");
    }
    Some(all([
        resource,
        matches("request.resource.version", &filter.kind.version),
        matches("request.?subResource.orValue('')", &filter.kind.subresource),
        Some(place),
    ]))
}
