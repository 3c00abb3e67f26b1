use kanon_engine::KindSelector;
use kanon_engine::classic::Rule;
use kanon_value::wildcard;

use super::dangling_exception::policy_of;
use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K302",
    name: "controllers-not-excepted",
    summary: "An exception for a Pod rule that misses the Pod controllers",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let Some(spec) = subject.spec_of(DocumentType::RuleException) else { return };
    let entries = spec.at(&["match"]).kinds();
    let kinds: Vec<_> = entries.iter().map(|kind| KindSelector::parse(kind.text()).kind).collect();
    let covers = |rule: &Rule| {
        let rule = rule.with_own_kinds();
        let wanted = rule.r#match.filters().flat_map(|filter| &filter.resources.kinds);
        let mut wanted = wanted.map(|kind| KindSelector::parse(kind).kind);
        kinds.is_empty() || wanted.any(|it| kinds.iter().any(|own| wildcard::matches(own, &it)))
    };
    let mut lacks_kinds = false;
    for entry in spec.items(&["exceptions"]) {
        let policy = policy_of(&entry, subject.linter);
        let Some(policy) = policy.as_ref().and_then(|policy| policy.as_rules()) else { continue };
        let names = entry.texts("ruleNames");
        let lists = |rule: &Rule| names.iter().any(|name| wildcard::matches(name, rule.name()));
        for written in policy.rules().iter().filter(|rule| !rule.is_autogen() && lists(rule)) {
            let is_derived = |rule: &&Rule| rule.is_autogen() && rule.path() == written.path();
            let derived: Vec<&Rule> = policy.rules().iter().filter(is_derived).collect();
            // One that names some controllers is taken to name those that it means.
            let is_pod_only = !derived.is_empty() && !derived.iter().any(|rule| covers(rule));
            lacks_kinds |= is_pod_only && covers(written);
            let has_listed = derived.iter().any(|rule| lists(rule));
            let is_needed = |rule: &Rule| covers(rule) || (is_pod_only && !has_listed);
            let missing = derived.iter().filter(|rule| is_needed(rule) && !lists(rule));
            let missing: Vec<&str> = missing.map(|rule| rule.name().as_str()).collect();
            if !missing.is_empty() {
                let message = format!(
                    "`{}` checks Pod controllers under names that are not listed",
                    written.name()
                );
                report.add(
                    &entry.path.join("ruleNames"),
                    message,
                    format!("add {}", missing.join(" and ")),
                );
            }
        }
    }
    if let Some(first) = entries.first().filter(|_| lacks_kinds) {
        let message = "this excepts Pods, but the Deployment, Job or other controller that makes them still fails";
        let help = "add the controller's kind; names and selectors then apply to the controller itself, not to its template";
        report.add(&first.path, message, help);
    }
}
