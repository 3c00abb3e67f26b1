use std::sync::Arc;

use kanon_api::closest;
use kanon_engine::Policy;
use kanon_value::{Value, wildcard};

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::Linter;
use crate::lint::finding::suggest;
use crate::lint::known_policies::{full_name, has_rules};
use crate::lint::part::Part;
use crate::lint::subject::DocumentType;

pub(super) static LINT: Lint = Lint {
    code: "K301",
    name: "dangling-exception",
    summary: "An exception that names no policy or rule",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let linter = subject.linter;
    // Exceptions are often kept apart from their policies.
    if linter.policies.all.is_empty() && !linter.known_kinds.is_complete {
        return;
    }
    if let Some(spec) = subject.spec_of(DocumentType::RuleException) {
        spec.items(&["exceptions"]).iter().for_each(|entry| check_entry(entry, linter, report));
    }
    if let Some(spec) = subject.spec_of(DocumentType::CelException) {
        spec.items(&["policyRefs"]).iter().for_each(|entry| check_reference(entry, linter, report));
    }
}

/// The policy that an entry of a classic exception names, if it is known and compiles.
pub(super) fn policy_of(entry: &Part<'_>, linter: &Linter) -> Option<Arc<Policy>> {
    linter.policies.compiled(entry.value.str_at(&["policyName"]))
}

fn check_entry(entry: &Part<'_>, linter: &Linter, report: &mut Reporter<'_>) {
    let name = entry.at(&["policyName"]);
    if !linter.policies.has_classic(name.text()) {
        let help = match namesake(linter, name.text()) {
            Some(policy) if has_rules(policy) => suggest(Some(full_name(policy)), ""),
            Some(policy) => format!(
                "a {} needs a PolicyException of policies.kyverno.io",
                policy.str_at(&["kind"])
            ),
            None => similar(linter, name.text()),
        };
        report.add(
            &name.path,
            format!("there is no ClusterPolicy or Policy `{}`", name.text()),
            help,
        );
    }
    let policy = policy_of(entry, linter);
    let Some(policy) = policy.as_ref().and_then(|policy| policy.as_rules()) else { return };
    let rules = || policy.rules().iter().map(|rule| rule.name().as_str());
    for listed in entry.items(&["ruleNames"]) {
        if !rules().any(|rule| wildcard::matches(listed.text(), rule)) {
            let all = format!("its rules are {}", rules().collect::<Vec<_>>().join(", "));
            let message = format!("`{}` has no rule `{}`", name.text(), listed.text());
            report.add(&listed.path, message, suggest(closest(listed.text(), rules()), &all));
        }
    }
}

fn check_reference(entry: &Part<'_>, linter: &Linter, report: &mut Reporter<'_>) {
    let [kind, name] = ["kind", "name"].map(|key| entry.value.str_at(&[key]));
    if !linter.policies.has_other(kind, name) {
        let (field, help) = match namesake(linter, name) {
            Some(policy) if has_rules(policy) => (
                "kind",
                format!("a {} needs a PolicyException of kyverno.io", policy.str_at(&["kind"])),
            ),
            Some(policy) => ("kind", suggest(Some(policy.str_at(&["kind"])), "")),
            None => ("name", similar(linter, name)),
        };
        report.add(&entry.path.join(field), format!("this names no policy: {kind} `{name}`"), help);
    }
}

fn namesake<'l>(linter: &'l Linter, name: &str) -> Option<&'l Value> {
    let name = name.rsplit('/').next()?;
    linter.policies.all.iter().find(|policy| policy.str_at(&["metadata", "name"]) == name)
}

fn similar(linter: &Linter, name: &str) -> String {
    let names = linter.policies.all.iter().map(|policy| policy.str_at(&["metadata", "name"]));
    suggest(closest(name, names), "remove this entry, or lint the policy together with it")
}
