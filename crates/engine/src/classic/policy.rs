//! ClusterPolicy and Policy: a list of rules, with those that autogen adds.

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_value::{FieldPath, Segment, Shared, Str, Value};
use rustc_hash::FxHashSet;

use super::autogen::ControllerGroup;
use super::{Cause, Compiler, Fault, Rule, autogen};
use crate::cel_policy::Conditions;
use crate::evaluation::{Memo, PolicyOutput, Run};
use crate::stopwatch::MATCH_CONDITIONS;
use crate::trace::Event;
use crate::{FieldError, Outcome, Reads, RuleResult, Rules, Stage, Traits};

#[derive(Debug)]
pub struct RulePolicy {
    spec: api::Spec,
    rules: Box<[Rule]>,
    match_conditions: Option<Conditions>,
    gaps: Vec<FieldError>,
    /// The names of the rules that `gaps` are about.
    left_out: Vec<Str>,
}

impl RulePolicy {
    /// Leaves out the rules that do not compile, unless that is all of them.
    pub(crate) fn compile(document: &Value) -> Result<(Self, Traits, usize), Vec<FieldError>> {
        let (spec, mut gaps) = decode_partly(document)?;
        let mut compiler = Compiler::new();
        let (rules, left_out) = compile_rules(&spec, document, &mut compiler, &mut gaps);
        if rules.is_empty() {
            compiler.errors.append(&mut gaps);
        }
        let mut reads = Reads::default();
        rules.iter().for_each(|rule| reads.include(rule.reads()));
        let of_rules = spec.rules.iter().flat_map(|rule| &rule.validate);
        reads.namespace_labels |= (of_rules.flat_map(|it| &it.failure_action_overrides))
            .chain(&spec.validation_failure_action_overrides)
            .any(|it| it.namespace_selector.is_some());
        let webhook = spec.webhook_configuration.as_ref();
        let match_conditions =
            webhook.filter(|webhook| !webhook.match_conditions.is_empty()).and_then(|webhook| {
                let path = FieldPath::of(&["spec", "webhookConfiguration", "matchConditions"]);
                let (conditions, of_conditions, weight) =
                    compiler.accept(Conditions::compile(&webhook.match_conditions, &path))?;
                reads.include(&of_conditions);
                compiler.hold(weight).then_some(conditions)
            });
        let failure_policy =
            webhook.and_then(|webhook| webhook.failure_policy).or(spec.failure_policy);

        let traits = Traits {
            admission: spec.admission,
            background: spec.background,
            failure_policy: failure_policy.unwrap_or_default(),
            timeout_seconds: webhook
                .and_then(|webhook| webhook.timeout_seconds)
                .or(spec.webhook_timeout_seconds),
            reads,
            interests: rules.iter().flat_map(Rule::interests).collect(),
        };
        let weight = compiler.finish().map_err(|errors| [gaps.clone(), errors].concat())?;
        Ok((Self { spec, rules: rules.into(), match_conditions, gaps, left_out }, traits, weight))
    }

    pub(crate) fn has_match_conditions(&self) -> bool {
        self.match_conditions.is_some()
    }

    pub(crate) fn gaps(&self) -> &[FieldError] {
        &self.gaps
    }

    /// The names of the rules that the policy has, and that are not in force.
    pub fn left_out(&self) -> &[Str] {
        &self.left_out
    }

    /// The CEL expressions that do not compile. Their rules stay in force, and fail.
    pub fn broken_expressions(&self) -> impl Iterator<Item = &FieldError> {
        self.rules.iter().filter(|rule| !rule.is_autogen()).flat_map(Rule::broken_expressions)
    }

    pub fn spec(&self) -> &api::Spec {
        &self.spec
    }

    /// The rules as written, and then those that autogen made.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub(crate) fn run(&self, run: Run<'_>) -> PolicyOutput {
        let mut output = PolicyOutput::default();
        let is_by_action = matches!(run.rules, Rules::Enforced | Rules::Audited);
        let is_wanted = |rule: &Rule| {
            !is_by_action
                || rule.actions_within(run.request, run.allowance.spare).deny
                    == (run.rules == Rules::Enforced)
        };
        // Under `applyRules: One` a rule decides whether later ones run, so those before the last
        // wanted rule run too, and their results are dropped.
        let is_first_only = self.spec.apply_rules == api::ApplyRules::One;
        let range = match (run.rules, is_first_only) {
            (Rules::At(position), true) => 0..position + 1,
            (Rules::At(position), false) => position..position + 1,
            (_, true) => 0..self.rules.iter().rposition(is_wanted).map_or(0, |last| last + 1),
            (_, false) => 0..self.rules.len(),
        };
        let rules = (self.rules.get(range).unwrap_or_default().iter())
            .filter(|rule| rule.has_stage(run.stage) && (is_first_only || is_wanted(rule)));
        let hold = self.match_conditions.as_ref().map(|conditions| conditions.hold(run));
        match hold.inspect(|_| run.lap(MATCH_CONDITIONS, &[])).unwrap_or(Ok(true)) {
            // Each rule then says so.
            _ if run.budget.check().is_err() => {}
            Ok(true) => {}
            Ok(false) => return output,
            Err(error) => {
                let fault = Fault::invalid(error).during("failed to evaluate matchConditions");
                for rule in rules
                    .filter(|rule| rule.may_select(run.request, run.subject(), run.allowance.spare))
                {
                    let (name, actions, path) = (
                        rule.name().clone(),
                        rule.actions_within(run.request, run.allowance.spare),
                        rule.path().clone(),
                    );
                    let cause = crate::Cause::Classic(Cause::Fault(fault.clone()));
                    let mut result =
                        RuleResult::new(name, Outcome::Error, cause, actions, path.into());
                    if let Err(stop) =
                        run.allowance.keep(std::slice::from_ref(&result), run.object, None)
                    {
                        result.cause = crate::Cause::Stopped(stop);
                    }
                    output.push(run.tracer, result);
                }
                run.lap(MATCH_CONDITIONS, &output.rules);
                return output;
            }
        }
        let mut changed: Option<(Value, Memo)> = None;
        let mut stopped_by = None;
        for rule in rules {
            if let Some(reason) = stopped_by {
                if rule.is_for_kind(run.request) {
                    run.tracer.record(|| Event::RuleStarted {
                        rule: rule.name().clone(),
                        path: rule.path().clone(),
                    });
                    run.tracer.record(|| Event::NoResult(reason));
                }
                continue;
            }
            let earlier = output.rules.len();
            let patched = match &changed {
                Some((object, memo)) => rule.run(&Run { object, memo, ..run }, &mut output),
                None => rule.run(&run, &mut output),
            };
            run.lap(rule.name(), output.rules.get(earlier..).unwrap_or_default());
            if let Some(object) = patched {
                changed = Some((object, Memo::default()));
            }
            // A generate rule that failed still applied: the next must not take its place.
            let applied = |result: &RuleResult| match result.outcome {
                Outcome::Error => run.stage == Stage::Generate,
                outcome => outcome != Outcome::Skip,
            };
            if is_first_only && output.rules.iter().skip(earlier).any(applied) {
                stopped_by = Some("an earlier rule applied, and applyRules is One");
            }
            let patch_failed = |result: &RuleResult| {
                result.outcome == Outcome::Error && result.body == Some(Stage::Mutate)
            };
            if output.rules.last().is_some_and(patch_failed) {
                stopped_by = Some("the patch of an earlier rule failed");
            }
        }
        if is_first_only && is_by_action {
            output.rules.retain(|result| result.actions.deny == (run.rules == Rules::Enforced));
        }
        PolicyOutput { patched: changed.map(|(object, _)| object), ..output }
    }
}

/// The rule that `error` is in.
fn rule_index(error: &FieldError) -> Option<usize> {
    match error.path.segments() {
        [_, Segment::Key(key), Segment::Index(index), ..] if key == "rules" => Some(*index),
        _ => None,
    }
}

/// The spec, with only the name of each rule that cannot be decoded, and the errors of those.
fn decode_partly(document: &Value) -> Result<(api::Spec, Vec<FieldError>), Vec<FieldError>> {
    let errors = match kanon_api::decode_spec(document) {
        Ok(spec) => return Ok((spec, Vec::new())),
        Err(errors) => errors,
    };
    let mut rules = document.list_at(&["spec", "rules"]).to_vec();
    for error in &errors {
        let Some(rule) = rule_index(error).and_then(|index| rules.get_mut(index)) else {
            return Err(errors);
        };
        *rule = kanon_value::value!({"name": rule.str_at(&["name"]), "match": {}});
    }
    let mut rest = document.clone();
    rest.set_at(&["spec", "rules"], rules);
    match kanon_api::decode_spec(&rest) {
        Ok(spec) => Ok((spec, errors)),
        Err(_) => Err(errors),
    }
}

/// The rules that compile, and the names of the others, whose errors are added to `gaps`.
fn compile_rules(
    spec: &api::Spec,
    document: &Value,
    compiler: &mut Compiler,
    gaps: &mut Vec<FieldError>,
) -> (Vec<Rule>, Vec<Str>) {
    let undecoded: Vec<usize> = gaps.iter().filter_map(rule_index).collect();
    let overrides = spec.validation_failure_action_overrides.encode().weight();
    let sources = document.list_at(&["spec", "rules"]);
    let weight =
        |index: usize| size_of::<api::Rule>() + sources.get(index).map_or(0, Value::weight);
    let (mut rules, mut left_out, mut derived) = (Vec::new(), Vec::new(), Vec::new());
    let annotation =
        document.at(&["metadata", "annotations", autogen::CONTROLLERS_ANNOTATION]).as_str();
    let groups = autogen::controller_groups(spec, annotation);
    for (index, source) in spec.rules.iter().enumerate() {
        // A rule that did not compile may have left some.
        compiler.reads = Reads::default();
        let written = sources.get(index).unwrap_or(&Value::Null);
        let rule = (!undecoded.contains(&index) && compiler.hold(2 * (weight(index) + overrides)))
            .then(|| Rule::compile((source.clone(), written), index, spec, compiler))
            .flatten()
            .filter(|_| compiler.errors.is_empty());
        gaps.append(&mut compiler.errors);
        let Some(rule) = rule else {
            left_out.push(source.name.clone());
            continue;
        };
        let has_room = |group: &&Shared<ControllerGroup>| {
            let filters = source.r#match.filters().count()
                + source.exclude.iter().flat_map(|it| it.filters()).count();
            compiler.hold(weight(index) + 2 * filters * size_of_val(group.selectors.as_slice()))
        };
        derived.extend(groups.iter().filter(has_room).filter_map(|it| rule.for_controllers(it)));
        rules.push(rule);
    }
    // Policies exported from old releases hold their generated rules in the spec.
    let generated: FxHashSet<&Str> = derived.iter().map(Rule::name).collect();
    rules.retain(|rule| !generated.contains(rule.name()));
    rules.append(&mut derived);
    (rules, left_out)
}
