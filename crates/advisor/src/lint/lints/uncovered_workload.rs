use kanon_api::PodController;
use kanon_engine::classic::CONTROLLERS_ANNOTATION;
use kanon_engine::{ApiResource, Policy, Stage};
use kanon_value::FieldPath;

use super::{Lint, LintedDocument, Reporter, Severity};

pub(super) static LINT: Lint = Lint {
    code: "K106",
    name: "uncovered-workload",
    summary: "A custom kind makes Pods, and a Pod policy does not check it",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    // An author who switched autogen off wants no controller checked.
    let Some(policy) = subject.policy().filter(|it| validates_controllers(it)) else { return };
    let is_missed = |resource: &&ApiResource| !policy.could_match(resource);
    let missed = subject.linter.known_kinds.catalog.custom_workloads().filter(is_missed);
    let mut names = Vec::from_iter(missed.map(|it| format!("{}.{}", it.plural, it.kind.group)));
    names.sort();
    names.dedup();
    if names.is_empty() {
        return;
    }
    let path = match policy.kind().has_rules() {
        true => FieldPath::of(&["metadata", "annotations", CONTROLLERS_ANNOTATION]),
        false => FieldPath::of(&["spec", "autogen", "podControllers", "controllers"]),
    };
    let message =
        format!("{} are admitted unchecked, and only their Pods are caught", names.join(", "));
    let usual = Vec::from_iter(PodController::known_to_cel().map(|it| it.plural)).join(", ");
    report.add(
        &path,
        message,
        format!("list them in `{path}`, beside those of {usual} that you want"),
    );
}

fn validates_controllers(policy: &Policy) -> bool {
    match (policy.as_rules(), policy.as_cel()) {
        (Some(classic), _) => {
            classic.rules().iter().any(|rule| rule.is_autogen() && rule.has_stage(Stage::Validate))
        }
        (_, cel) => {
            policy.has_stage(Stage::Validate) && cel.is_some_and(|it| it.selections().len() > 1)
        }
    }
}
