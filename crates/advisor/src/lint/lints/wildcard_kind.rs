use kanon_engine::PolicyFamily;
use kanon_engine::{FailurePolicy, KindSelector};

use super::{Lint, LintedDocument, Reporter, Severity};

pub(super) static LINT: Lint = Lint {
    code: "K105",
    name: "wildcard-kind",
    summary: "Every kind is matched under failurePolicy Fail",
    severity: Severity::Warning,
    warns_on_admission: true,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let mut wildcards: Vec<_> =
        subject.rules().iter().flat_map(|it| it.at(&["match"]).kinds()).collect();
    wildcards.retain(|entry| {
        let KindSelector { group, kind, subresource, .. } = KindSelector::parse(entry.text());
        group == "*" && kind == "*" && matches!(subresource.as_str(), "" | "*")
    });
    for rule in subject.resource_rules().iter().filter(|it| it.texts("apiGroups").contains(&"*")) {
        wildcards.extend(
            rule.items(&["resources"]).into_iter().filter(|it| matches!(it.text(), "*" | "*/*")),
        );
    }
    // These never run in a webhook that can fail closed.
    let is_exempt =
        matches!(subject.policy_family(), Some(PolicyFamily::Generating | PolicyFamily::Deleting));
    // The API server tests these itself, and lets other requests through.
    let narrowing = [
        ["matchConstraints", "namespaceSelector"],
        ["matchConstraints", "objectSelector"],
        ["webhookConfiguration", "matchConditions"],
    ];
    let is_narrowed = narrowing.iter().any(|keys| {
        let part = subject.spec().at(keys);
        !(part.entries().is_empty() && part.items(&[]).is_empty())
    });
    if let Some(first) = wildcards.first()
        && !is_exempt
        && !is_narrowed
        && subject.policy().is_some_and(|policy| {
            let traits = policy.traits();
            !policy.kind().is_native()
                && !policy.kind().is_namespaced()
                && traits.admission
                && traits.failure_policy == FailurePolicy::Fail
        })
    {
        let message = "while kanon is down, this blocks requests for every kind";
        let field = if subject.rules().is_empty() { "spec" } else { "spec.webhookConfiguration" };
        report.add(
            &first.path,
            message,
            format!("list the kinds, or set `{field}.failurePolicy: Ignore`"),
        );
    }
}
