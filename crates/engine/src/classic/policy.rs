//! ClusterPolicy and Policy: a list of rules, with those that autogen adds.

use kanon_api::classic as api;
use kanon_value::{FieldPath, Value};

use super::{Cause, Compiler, Fault, Rule, autogen, mentions, reads_roles};
use crate::cel_policy::Conditions;
use crate::evaluation::{Findings, Memo, Run};
use crate::stopwatch::MATCH_CONDITIONS;
use crate::trace::Event;
use crate::{FailurePolicy, FieldError, Outcome, RuleResult, Rules, Stage, Traits};

#[derive(Debug)]
pub struct RulePolicy {
    spec: api::Spec,
    rules: Box<[Rule]>,
    match_conditions: Option<Conditions>,
}

impl RulePolicy {
    pub(crate) fn compile(document: &Value) -> Result<(Self, Traits), Vec<FieldError>> {
        let spec: api::Spec = kanon_api::decode_spec(document)?;
        let mut compiler = Compiler::new(document);
        let rules = compile_rules(&spec, document, &mut compiler);
        let webhook = spec.webhook_configuration.as_ref();
        let match_conditions =
            webhook.filter(|webhook| !webhook.match_conditions.is_empty()).and_then(|webhook| {
                let path = FieldPath::of(&["spec", "webhookConfiguration", "matchConditions"]);
                compiler.accept(Conditions::compile(&webhook.match_conditions, &path))
            });
        let failure_policy =
            webhook.and_then(|webhook| webhook.failure_policy).or(spec.failure_policy);
        let is_ignored = failure_policy == Some(kanon_api::admission::FailurePolicy::Ignore);
        let traits = Traits {
            admission: spec.admission,
            background: spec.background,
            failure_policy: if is_ignored { FailurePolicy::Ignore } else { FailurePolicy::Fail },
            timeout_seconds: webhook
                .and_then(|webhook| webhook.timeout_seconds)
                .or(spec.webhook_timeout_seconds),
            needs_lookups: compiler.needs_lookups
                || match_conditions.as_ref().is_some_and(Conditions::needs_lookups),
            needs_roles: reads_roles(document),
            needs_managed_fields: compiler.needs_managed_fields
                || mentions(document.at(&["spec"]), "managedFields"),
            interests: rules.iter().flat_map(Rule::interests).collect(),
        };
        compiler.finish((Self { spec, rules: rules.into(), match_conditions }, traits))
    }

    pub fn spec(&self) -> &api::Spec {
        &self.spec
    }

    /// The rules as written, and then those that autogen made.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn run(&self, run: Run<'_>) -> Findings {
        let mut findings = Findings::default();
        let is_wanted = |rule: &Rule| {
            run.rules == Rules::All
                || rule.actions(run.request).deny == (run.rules == Rules::Enforced)
        };
        // Under `applyRules: One` a rule decides whether later ones run, so those before the last
        // wanted rule run too, and their results are dropped.
        let is_first_only = self.spec.apply_rules == api::ApplyRules::One;
        let end = if is_first_only {
            self.rules.iter().rposition(is_wanted).map_or(0, |last| last + 1)
        } else {
            self.rules.len()
        };
        let rules = self
            .rules
            .iter()
            .take(end)
            .filter(|rule| rule.has_stage(run.stage) && (is_first_only || is_wanted(rule)));
        let hold = self.match_conditions.as_ref().map(|conditions| conditions.hold(run));
        match hold.inspect(|_| run.lap(MATCH_CONDITIONS, &[])).unwrap_or(Ok(true)) {
            Ok(true) => {}
            Ok(false) => return findings,
            Err(error) => {
                let cause = crate::Cause::Classic(Cause::Fault(
                    Fault::invalid(error).during("failed to evaluate matchConditions"),
                ));
                for rule in rules.filter(|rule| rule.selects(run.request, run.subject())) {
                    let (name, actions, path) =
                        (rule.name().clone(), rule.actions(run.request), rule.path().clone());
                    findings.push(
                        run.tracer,
                        RuleResult::new(name, Outcome::Error, cause.clone(), actions, path.into()),
                    );
                }
                run.lap(MATCH_CONDITIONS, &findings.rules);
                return findings;
            }
        }
        let mut changed: Option<(Value, Memo)> = None;
        let mut stopped_by = None;
        for rule in rules {
            if let Some(reason) = stopped_by {
                run.tracer.record(|| Event::RuleStarted {
                    rule: rule.name().clone(),
                    path: rule.path().clone(),
                });
                run.tracer.record(|| Event::NoResult(reason));
                continue;
            }
            let earlier = findings.rules.len();
            let patched = match &changed {
                Some((object, memo)) => rule.run(&Run { object, memo, ..run }, &mut findings),
                None => rule.run(&run, &mut findings),
            };
            run.lap(rule.name(), findings.rules.get(earlier..).unwrap_or_default());
            if let Some(object) = patched {
                changed = Some((object, Memo::default()));
            }
            // A generate rule that failed still applied: the next must not take its place.
            let applied = |result: &RuleResult| match result.outcome {
                Outcome::Error => run.stage == Stage::Generate,
                outcome => outcome != Outcome::Skip,
            };
            if is_first_only && findings.rules.iter().any(applied) {
                stopped_by = Some("an earlier rule applied, and applyRules is One");
            }
            let patch_failed = |result: &RuleResult| {
                result.outcome == Outcome::Error
                    && result.policy_path.segments().last() == Some(&"mutate".into())
            };
            if findings.rules.last().is_some_and(patch_failed) {
                stopped_by = Some("the patch of an earlier rule failed");
            }
        }
        if is_first_only && run.rules != Rules::All {
            findings.rules.retain(|result| result.actions.deny == (run.rules == Rules::Enforced));
        }
        Findings { patched: changed.map(|(object, _)| object), ..findings }
    }
}

fn compile_rules(spec: &api::Spec, document: &Value, compiler: &mut Compiler) -> Vec<Rule> {
    let written = || {
        spec.rules
            .iter()
            .enumerate()
            .map(|(index, rule)| (rule, FieldPath::of(&["spec", "rules"]).join(index)))
    };
    let mut rules: Vec<Rule> = written()
        .filter_map(|(rule, path)| Rule::compile(rule.clone(), path, None, spec, compiler))
        .collect();
    // Autogen would only repeat each error.
    if !compiler.errors.is_empty() {
        return rules;
    }
    let annotation =
        document.at(&["metadata", "annotations", autogen::CONTROLLERS_ANNOTATION]).as_str();
    let families = autogen::families(spec, annotation);
    for (rule, path) in written() {
        for (family, rewritten) in
            families.iter().filter_map(|family| Some((family, family.rewrite(rule)?)))
        {
            // Policies exported from old releases hold their generated rules in the spec.
            rules.retain(|earlier| earlier.is_autogen() || *earlier.name() != rewritten.name);
            compiler.wrapper_depth = family.template.len();
            rules.extend(Rule::compile(
                rewritten,
                path.clone(),
                Some(family.kinds.clone()),
                spec,
                compiler,
            ));
        }
    }
    rules
}
