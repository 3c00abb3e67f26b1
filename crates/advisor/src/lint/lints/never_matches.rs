use kanon_engine::KindSelector;
use kanon_value::wildcard;

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::kinds::Kinds;
use crate::lint::operations;
use crate::lint::part::Part;

pub(super) static LINT: Lint = Lint {
    code: "K102",
    name: "never-matches",
    summary: "A rule or filter that no request can satisfy",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

/// The subresources that are only ever connected to.
const STREAMS: [&str; 4] = ["attach", "exec", "portforward", "proxy"];

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let known_kinds = &subject.linter.known_kinds;
    for rule in subject.rules() {
        check_operations(&rule, report);
        check_all(&rule.at(&["match"]), report);
        rule.at(&["match"]).filters().iter().for_each(|it| check_filter(it, known_kinds, report));
    }
    for rule in subject.resource_rules() {
        check_resource_rule(&rule, subject, report);
    }
}

fn check_operations(rule: &Part<'_>, report: &mut Reporter<'_>) {
    let (matched, passing) = (operations::matched(rule), operations::of_rule(rule));
    if matched.is_empty() {
        let message = "no request has the operations of all these filters";
        report.add(&rule.at(&["match", "all"]).path, message, "use `any` in place of `all`");
    } else if passing.is_empty() {
        let message = format!("these preconditions are false for {}", matched.join(" and "));
        let help = "make `operations` and the conditions on `request.operation` agree";
        report.add(&rule.at(&["preconditions"]).path, message, help);
    } else if let (Some(pattern), ["DELETE"]) =
        (rule.at(&["validate"]).patterns().first(), &*passing)
    {
        let message = "a pattern is not checked on DELETE, and this rule runs on nothing else";
        report.add(&pattern.path, message, "use `deny` with conditions on `request.oldObject`");
    }
}

fn check_all(block: &Part<'_>, report: &mut Reporter<'_>) {
    let kinds_of = |filter: &Part<'_>| -> Vec<_> {
        let kinds = filter.at(&["resources"]).texts("kinds");
        kinds.into_iter().map(|kind| KindSelector::parse(kind).kind).collect()
    };
    let mut lists: Vec<_> = block.items(&["all"]).iter().map(kinds_of).collect();
    lists.retain(|list| !list.is_empty() && !list.iter().any(|it| wildcard::contains_wildcard(it)));
    if let Some(first) = lists.first()
        && !first.iter().any(|kind| lists.iter().all(|list| list.contains(kind)))
    {
        let message = "no resource is of the kinds of all these filters";
        report.add(&block.at(&["all"]).path, message, "use `any` in place of `all`");
    }
}

fn check_filter(filter: &Part<'_>, known_kinds: &Kinds, report: &mut Reporter<'_>) {
    let subresources: Vec<_> =
        filter.texts("kinds").into_iter().map(|it| KindSelector::parse(it).subresource).collect();
    check_streams(filter, subresources.iter().map(|it| it.as_str()), report);
    let Some(kinds) = known_kinds.exactly(&filter.items(&["kinds"])) else { return };
    let (selector, namespaces) = (filter.at(&["namespaceSelector"]), filter.texts("namespaces"));
    if selector.is_set() && kinds.iter().all(|known| known.kind.kind == "Namespace") {
        let message = "a `namespaceSelector` never matches a Namespace";
        report.add(&selector.path, message, "use `selector` for a Namespace's own labels");
    }
    if !namespaces.is_empty()
        && !namespaces.iter().any(|pattern| wildcard::matches(pattern, ""))
        && kinds.iter().all(|known| !known.namespaced && known.kind.kind != "Namespace")
    {
        let message = "these kinds are cluster-scoped, so they are in none of these namespaces";
        // A custom kind of the same name may have a namespace.
        report.add(&filter.at(&["namespaces"]).path, message, "remove `namespaces`").is_sure =
            false;
    }
}

fn check_streams<'s>(
    owner: &Part<'_>,
    subresources: impl Iterator<Item = &'s str>,
    report: &mut Reporter<'_>,
) {
    let (mut subresources, listed) = (subresources.peekable(), owner.texts("operations"));
    if subresources.peek().is_some()
        && subresources.all(|name| STREAMS.contains(&name))
        && !listed.is_empty()
        && !listed.iter().any(|operation| matches!(*operation, "CONNECT" | "*"))
    {
        let message = "the only operation on these subresources is CONNECT";
        report.add(&owner.at(&["operations"]).path, message, "write `operations: [CONNECT]`");
    }
}

fn check_resource_rule(rule: &Part<'_>, subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let resources = rule.texts("resources");
    let subresources = resources.iter().map(|entry| entry.split_once('/').unwrap_or_default().1);
    check_streams(rule, subresources, report);
    let Some(kinds) = subject.linter.known_kinds.exactly_of_rules(std::slice::from_ref(rule))
    else {
        return;
    };
    let scope = rule.at(&["scope"]);
    if matches!(scope.text(), "Cluster" | "Namespaced")
        && kinds.iter().all(|known| known.namespaced == (scope.text() == "Cluster"))
    {
        let message = format!("none of these resources has the scope {}", scope.text());
        report.add(&scope.path, message, "remove `scope`");
    }
}
