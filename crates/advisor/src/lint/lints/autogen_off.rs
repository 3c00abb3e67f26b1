use kanon_api::PodController;
use kanon_engine::PolicyFamily;
use kanon_engine::classic::{CONTROLLERS_ANNOTATION, RulePolicy, autogen_obstacle};
use kanon_engine::workload::CustomController;
use kanon_engine::{KindSelector, Policy};

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::part::Part;

pub(super) static LINT: Lint = Lint {
    code: "K104",
    name: "autogen-off",
    summary: "A Pod rule that lost its rules for Pod controllers",
    severity: Severity::Warning,
    warns_on_admission: false,
    check,
};

const CONSEQUENCE: &str = "a Deployment is admitted unchecked, and only its Pods are caught";

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let Some(policy) = subject.policy() else { return };
    check_names(subject, report);
    match policy.as_rules() {
        Some(rules) => check_classic(subject, rules, report),
        None => check_cel(subject, policy, report),
    }
}

fn check_names(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    let kinds = &subject.linter.known_kinds;
    for controller in CustomController::all_in(&subject.document) {
        let meant = controller.resembles(kinds.catalog.resources().map(|it| &it.kind));
        let is_certain = kinds.is_complete || meant.is_some();
        if kinds.select(&controller.selector).is_empty()
            && (is_certain || controller.is_bare_plural())
        {
            let help = "for a custom kind, give its CRD, or write PLURAL.VERSION.GROUP";
            let finding = report.add(&controller.path, controller.unknown(meant).cause, help);
            if is_certain {
                finding.severity = Severity::Error;
            }
        }
    }
}

fn check_classic(subject: &LintedDocument<'_>, policy: &RulePolicy, report: &mut Reporter<'_>) {
    let annotation = subject.root().at(&["metadata", "annotations", CONTROLLERS_ANNOTATION]);
    let rules = subject.rules();
    let kinds_of = |rule: &Part<'_>| -> Vec<_> {
        rule.at(&["match"]).kinds().iter().map(|kind| KindSelector::parse(kind.text())).collect()
    };
    // An author who switched it off, or wrote rules for the controllers, needs no warning.
    if annotation.text() == "none"
        || policy.rules().iter().any(|rule| rule.is_autogen())
        || rules.iter().flat_map(kinds_of).any(|it| PodController::named(&it.kind).is_some())
    {
        return;
    }
    let obstacle = autogen_obstacle(policy.spec());
    for (rule, typed) in rules.iter().zip(&policy.spec().rules) {
        let kinds = kinds_of(rule);
        let is_for_pods = kinds.iter().all(|it| it.kind == "Pod" && it.subresource.is_empty());
        if !is_for_pods || typed.validate.is_none() {
            continue;
        }
        // A rule that picks its Pods by name or label is meant for Pods.
        let bare = kanon_api::classic::Rule { exclude: None, ..(**typed).clone() };
        let alone = kanon_api::classic::Spec { rules: vec![bare.into()], ..Default::default() };
        if autogen_obstacle(&alone).is_some() {
            continue;
        }
        let name = &typed.name;
        if let Some(obstacle) = &obstacle {
            let message = format!("this turns autogen off for rule `{name}`: {CONSEQUENCE}");
            let help = "move this rule to a policy of its own, or turn its names, selectors and annotations into preconditions";
            report.add(obstacle, message, help);
            return;
        }
        if let Some(kind) = rule.at(&["match"]).kinds().first().filter(|it| it.text() != "Pod") {
            let message = format!("`{}` does not turn autogen on: {CONSEQUENCE}", kind.text());
            report.add(&kind.path, message, "write `Pod`");
        }
    }
}

fn check_cel(subject: &LintedDocument<'_>, policy: &Policy, report: &mut Reporter<'_>) {
    let rules = subject.resource_rules();
    if rules.is_empty() || rules.iter().any(|rule| rule.texts("resources") != ["pods"]) {
        return;
    }
    let chosen = subject.spec().items(&["autogen", "podControllers", "controllers"]);
    let is_off = subject.spec().at(&["autogen", "podControllers", "controllers"]).is_set()
        && chosen.iter().all(|entry| entry.text() == "none");
    let constraints = subject.spec().at(&["matchConstraints"]);
    let picks_pods =
        constraints.at(&["objectSelector"]).value.as_map().is_some_and(|it| !it.is_empty())
            || rules.iter().any(|rule| !rule.texts("resourceNames").is_empty());
    let is_expected = !chosen.is_empty()
        || (subject.policy_family() == Some(PolicyFamily::Validating) && !picks_pods);
    let is_plain =
        |rule: &Part<'_>| rule.texts("apiGroups") == [""] && rule.texts("apiVersions") == ["v1"];
    let excluded = constraints.at(&["excludeResourceRules"]);
    let obstacle = match rules.as_slice() {
        [only] if is_plain(only) && !picks_pods && !excluded.is_set() => return,
        [only] if !is_plain(only) => &only.path,
        _ => &constraints.path,
    };
    if is_expected
        && !is_off
        && policy.as_cel().is_some_and(|policy| policy.autogen().configs.is_empty())
    {
        let help =
            "match `pods` of `[\"\"]` and `[v1]` in one rule, and narrow it with `matchConditions`";
        report.add(obstacle, format!("this turns autogen off: {CONSEQUENCE}"), help);
    }
}
