//! Warns of expectations that pass without having checked anything.

use kanon_engine::{Outcome, PolicySet, RuleResult};
use kanon_offline::world::is_rule_or_its_autogen;
use kanon_value::FieldPath;

use super::fixture::Subject;
use super::suite::{Expectation, Suite};
use crate::diagnostic::Diagnostic;
use crate::load::Written;

/// What went unchecked in one expectation.
pub struct Vacuous<'a> {
    suite: &'a Suite,
    expectation: &'a Expectation,
    set: &'a PolicySet,
    never_ran: Vec<String>,
    not_compared: Vec<String>,
    warnings: Vec<Diagnostic>,
}

impl<'a> Vacuous<'a> {
    pub fn new(suite: &'a Suite, expectation: &'a Expectation, set: &'a PolicySet) -> Self {
        Self {
            suite,
            expectation,
            set,
            never_ran: Vec::new(),
            not_compared: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn never_ran(&mut self, subject: &Subject) {
        self.never_ran.push(subject.label.clone());
    }

    /// The rule ran, but the file of expected objects lacks this one.
    pub fn not_compared(&mut self, subject: &Subject) {
        self.not_compared.push(subject.label.clone());
    }

    /// A generate rule passes by matching, even if `error` then kept it from generating.
    pub fn did_not_generate(&mut self, subject: &Subject, error: &RuleResult) {
        let message = format!(
            "rule {:?} could not generate for {}: {}",
            error.rule,
            subject.label,
            error.message()
        );
        self.warnings.push(self.warning(message, &self.expectation.path.join("rule")));
    }

    pub fn no_such_resource<'s>(
        &mut self,
        written: &Written,
        subjects: impl Iterator<Item = &'s Subject>,
    ) {
        let name = written.text.rsplit('/').next().unwrap_or_default();
        let subjects: Vec<&Subject> = subjects.collect();
        let closest =
            kanon_api::closest(name, subjects.iter().map(|subject| subject.name.name.as_str()));
        let warning = self.warning(
            format!("no resource that was evaluated or patched is called {:?}", written.text),
            &written.path,
        );
        let closest = subjects.iter().find(|subject| Some(subject.name.name.as_str()) == closest);
        self.warnings.push(
            match closest.filter(|subject| subject.name.to_string() != written.text) {
                Some(subject) => warning.help(format!("did you mean \"{}\"?", subject.name)),
                None => warning,
            },
        );
    }

    pub fn no_such_kind(&mut self, checked: &Subject) {
        let (wanted, found) = (&self.expectation.kind, &checked.kind.kind);
        let message =
            format!("{} is a {found}, not a {wanted}, and is checked anyway", checked.name);
        self.warnings.push(self.warning(message, &self.expectation.path.join("kind")));
    }

    pub fn has_unintended_misses(&self) -> bool {
        !self.never_ran.is_empty() && self.why_it_never_ran().is_some()
    }

    pub fn into_warnings(mut self) -> Vec<Diagnostic> {
        let Expectation { path, rule, policy, .. } = self.expectation;
        if !self.never_ran.is_empty()
            && let Some((field, help)) = self.why_it_never_ran()
        {
            let what = if rule.is_empty() {
                format!("policy {policy:?}")
            } else {
                format!("rule {rule:?}")
            };
            let message = format!(
                "this result passes, but {what} never ran on {}",
                self.never_ran.join(", ")
            );
            self.warnings.push(self.warning(message, &path.join(field)).help(help));
        }
        if !self.not_compared.is_empty() {
            let message =
                format!("this result is not checked for {}", self.not_compared.join(", "));
            let file = self.expectation.patched.iter().chain(&self.expectation.generated).next();
            let help =
                "the file has no such resource: add it, or set `failOnMissingResources: true`";
            self.warnings
                .push(self.warning(message, file.map_or(path, |file| &file.path)).help(help));
        }
        self.warnings
    }

    /// The field to look at, and why. Expecting `skip` of a rule that exists is the way to say that
    /// it does not match, so that draws no warning.
    fn why_it_never_ran(&self) -> Option<(&'static str, String)> {
        let Expectation { rule, outcome, .. } = self.expectation;
        let mut policies = self
            .set
            .policies()
            .filter(|policy| policy.name().name == self.expectation.policy_name())
            .peekable();
        if policies.peek().is_none() {
            return Some(("policy", "the policy is invalid".into()));
        }
        let names: Vec<&str> = policies
            .filter_map(|policy| policy.as_rules())
            .flat_map(|policy| policy.rules())
            .map(|rule| rule.name().as_ref())
            .collect();
        if !rule.is_empty()
            && !names.is_empty()
            && !names.iter().any(|name| is_rule_or_its_autogen(name, rule))
        {
            let hint =
                kanon_api::closest(rule, names).map(|name| format!("; did you mean {name:?}?"));
            return Some((
                "rule",
                format!("the policy has no such rule{}", hint.unwrap_or_default()),
            ));
        }
        let help = "it does not match the resource, or found nothing to check; if that is intended, expect `skip`";
        (*outcome != Outcome::Skip).then(|| ("result", help.into()))
    }

    fn warning(&self, message: String, path: &FieldPath) -> Diagnostic {
        Diagnostic::warning(message).at(self.suite.locate(path))
    }
}
