use kanon_engine::PolicyFamily;
use kanon_value::{FieldPath, Value};

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::operations;
use crate::lint::part::Part;

pub(super) static LINT: Lint = Lint {
    code: "K103",
    name: "never-scanned",
    summary: "A background rule that no scan can trigger",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let is_on = |keys: &[&str]| *subject.spec().value.at(keys) != Value::Bool(false);
    let is_checking =
        |rule: &&Part<'_>| ["validate", "verifyImages"].iter().any(|it| rule.at(&[it]).is_set());
    for rule in subject.rules().iter().filter(is_checking).filter(|_| is_on(&["background"])) {
        let block =
            if operations::matched(rule).contains(&"CREATE") { "preconditions" } else { "match" };
        let filters = rule.at(&[block]).filters();
        let listed = filters.iter().map(|it| it.at(&["operations"])).find(Part::is_set);
        let path = listed.unwrap_or_else(|| rule.at(&[block])).path;
        check_operations(&operations::of_rule(rule), &path, "spec.background", report);
    }
    let rules = subject.resource_rules();
    if let Some(first) = rules.first()
        && matches!(
            subject.policy_family(),
            Some(PolicyFamily::Validating | PolicyFamily::ImageValidating)
        )
        && is_on(&["evaluation", "background", "enabled"])
    {
        let (operations, path) =
            (operations::of_resource_rules(&rules), first.path.join("operations"));
        check_operations(&operations, &path, "spec.evaluation.background.enabled", report);
    }
}

/// Nobody expects a report from a rule about deleting or connecting.
fn check_operations(
    operations: &[&str],
    path: &FieldPath,
    switch: &str,
    report: &mut Reporter<'_>,
) {
    if operations.contains(&"UPDATE") && !operations.contains(&"CREATE") {
        let message = format!(
            "a scan presents each object as a CREATE, so it never triggers a rule for {} only",
            operations.join(" and ")
        );
        report.add(path, message, format!("add CREATE, or set `{switch}: false`"));
    }
}
