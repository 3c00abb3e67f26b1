//! One classic rule: match, context, preconditions, exceptions, and then its body.

use std::borrow::Cow;
use std::sync::Arc;

use kanon_api::classic as api;
use kanon_value::{Budget, Commons, FieldPath, Shared, Str, Value, message};

use super::autogen::ControllerGroup;
use super::cause::Exemption;
use super::compiler::Part;
use super::logic::{RuleBody, RuleLogic};
use super::matching::{Candidate, FilterUse, MatchAndExclude};
use super::prerequisites::NotEntered;
use super::validate::CheckResult;
use super::variables::Scope;
use super::{Cause, Compiler, Fault, exception};
use crate::evaluation::{Memo, PolicyOutput, Run};
use crate::trace::{Clause, Event, Tracer};
use crate::{
    Actions, FieldError, Footprint, GroupVersionKind, Interest, KindSelector, ObjectName,
    Operation, Outcome, Reads, Request, RuleResult, Stage, User, budget, pod_security,
};

const RULE_STEPS: usize = 32;

#[derive(Debug)]
pub struct Rule {
    name: Str,
    source: Arc<api::Rule>,
    /// For a rule made by autogen, the kinds that it was made for.
    controllers: Option<Shared<ControllerGroup>>,
    matching: Shared<MatchAndExclude>,
    logic: Shared<Part<RuleLogic>>,
    reads: Reads,
}

static MATCHING: Commons<MatchAndExclude> = Commons::new();

/// A rule that matched, as its body sees it.
pub(crate) struct RuleRun<'a> {
    pub run: Run<'a>,
    pub scope: Scope<'a>,
    pub name: &'a Str,
    pub actions: Actions,
    pub path: &'a Arc<FieldPath>,
}

impl RuleRun<'_> {
    pub fn result(&self, outcome: Outcome, cause: crate::Cause) -> RuleResult {
        RuleResult::new(self.name.clone(), outcome, cause, self.actions, self.path.clone())
    }

    pub fn error(&self, fault: Fault) -> RuleResult {
        self.classic(Outcome::Error, Cause::Fault(fault))
    }

    pub(super) fn classic(&self, outcome: Outcome, cause: Cause) -> RuleResult {
        self.result(outcome, crate::Cause::Classic(cause))
    }

    fn excepted(&self, exceptions: Vec<ObjectName>, exemption: Exemption) -> RuleResult {
        let result = self
            .classic(Outcome::Skip, Cause::Excepted { exceptions: exceptions.clone(), exemption });
        RuleResult { exceptions, ..result }
    }
}

fn matching(rule: &api::Rule, path: &FieldPath) -> MatchAndExclude {
    let usage = [FilterUse::RuleMatch, FilterUse::RuleExclude];
    MatchAndExclude::new(&rule.r#match, rule.exclude.as_deref(), path, usage)
}

impl Rule {
    /// `written` is the value that `source` was decoded from, at `index` in the rules of `spec`.
    pub(super) fn compile(
        (mut source, written): (Arc<api::Rule>, &Value),
        index: usize,
        spec: &api::Spec,
        compiler: &mut Compiler,
    ) -> Option<Self> {
        let path = FieldPath::of(&["spec", "rules"]).join(index);
        if source.mutate.as_deref().is_some_and(|it| *it == api::Mutation::default()) {
            Arc::make_mut(&mut source).mutate = None;
        }
        if source.generate.as_deref().is_some_and(|it| *it == api::Generation::default()) {
            Arc::make_mut(&mut source).generate = None;
        }
        let bodies = [
            source.validate.is_some(),
            source.mutate.is_some(),
            source.generate.is_some(),
            !source.verify_images.is_empty(),
        ];
        let problem = match bodies.into_iter().filter(|present| *present).count() {
            0 => Some("No operation defined in the rule"),
            1 => None,
            _ => Some("Multiple operations defined in the rule"),
        };
        if let Some(problem) = problem {
            let advice =
                "only one operation (mutate,validate,generate,verifyImages) is allowed per rule";
            compiler.error(&path, format!("{problem} '{}', {advice}", source.name));
            return None;
        }
        let logic = RuleLogic::shared((&source, written), path, spec, compiler)?;
        compiler.note_filters(source.exclude.as_deref().into_iter().chain([&source.r#match]));
        let inputs = Value::from_iter([
            written.at(&["match"]).clone(),
            written.at(&["exclude"]).clone(),
            index.into(),
        ]);
        Some(Self {
            name: source.name.clone(),
            controllers: None,
            matching: MATCHING.get_or_make(&inputs, || matching(&source, &logic.path)),
            reads: std::mem::take(&mut compiler.reads),
            source,
            logic,
        })
    }

    pub(super) fn for_controllers(&self, group: &Shared<ControllerGroup>) -> Option<Self> {
        let name = group.name_for(&self.source)?;
        let inputs = Value::from_iter([self.matching.source().clone(), group.source().clone()]);
        let retargeted = || matching(&group.derive(&self.source, &name), self.path());
        Some(Self {
            matching: MATCHING.get_or_make(&inputs, retargeted),
            name,
            source: self.source.clone(),
            controllers: Some(group.clone()),
            logic: self.logic.clone(),
            reads: self.reads.clone(),
        })
    }

    pub fn name(&self) -> &Str {
        &self.name
    }

    /// The rule as written, or the one that autogen made it from.
    pub fn source(&self) -> &api::Rule {
        &self.source
    }

    /// As [`Self::source`], but one that autogen made has its own name and kinds.
    pub fn with_own_kinds(&self) -> Cow<'_, api::Rule> {
        match &self.controllers {
            Some(group) => Cow::Owned(group.derive(&self.source, &self.name)),
            None => Cow::Borrowed(&self.source),
        }
    }

    /// How the policy's status shows a rule that autogen made.
    pub fn autogen_status(&self) -> Option<Value> {
        Some(self.controllers.as_ref()?.for_status(&self.with_own_kinds()))
    }

    pub(super) fn broken_expressions(&self) -> &[FieldError] {
        if let RuleBody::Cel(cel) = &self.logic.body { &cel.errors } else { &[] }
    }

    /// Where the rule, or the one that autogen made it from, is in the policy.
    pub fn path(&self) -> &FieldPath {
        &self.logic.path
    }

    /// Without what the policy's `matchConditions` and exceptions read.
    pub fn reads(&self) -> &Reads {
        &self.reads
    }

    pub fn is_autogen(&self) -> bool {
        self.controllers.is_some()
    }

    /// The kinds that `match` names.
    pub fn kinds(&self) -> impl Iterator<Item = &KindSelector> {
        self.matching.included.kinds()
    }

    pub fn has_stage(&self, stage: Stage) -> bool {
        match &self.logic.body {
            RuleBody::Validate(_)
            | RuleBody::PodSecurity(_)
            | RuleBody::Cel(_)
            | RuleBody::Manifests(_) => stage == Stage::Validate,
            RuleBody::Mutate(_) => stage == Stage::Mutate,
            RuleBody::MutateExisting(..) => stage == Stage::MutateExisting,
            RuleBody::Generate(_) => stage == Stage::Generate,
            RuleBody::VerifyImages(images) => {
                stage == Stage::VerifyImages
                    || (stage == Stage::Validate && images.has_validate_checks())
            }
        }
    }

    /// What a failure of this rule would do to `request`.
    pub fn actions(&self, request: &Request) -> Actions {
        self.actions_within(request, &budget::spare())
    }

    pub(super) fn actions_within(&self, request: &Request, budget: &Budget<'_>) -> Actions {
        self.logic.enforcement.actions(request, budget)
    }

    /// Whether `match` and `exclude` select `object`, which is the request's object or its old one.
    /// If that is too costly to tell, the answer is yes, and the evaluation decides.
    pub fn selects(&self, request: &Request, object: &Value) -> bool {
        self.may_select(request, object, &budget::spare())
    }

    pub(super) fn may_select(
        &self,
        request: &Request,
        object: &Value,
        budget: &Budget<'_>,
    ) -> bool {
        self.is_for_kind(request)
            && (self.matching.contains(Candidate { request, object, budget, is_cleanup: false })
                || budget.check().is_err())
    }

    pub(super) fn is_for_kind(&self, request: &Request) -> bool {
        let is_named = |it: &KindSelector| it.is_plural || it.kind == request.kind.kind;
        self.controllers.as_ref().is_none_or(|group| {
            group.selectors.iter().any(|it| is_named(it) && it.matches_kind(&request.kind))
        })
    }

    pub(crate) fn add_to(&self, footprint: &mut Footprint) {
        let is_for_pods = self.source.r#match.filters().all(|it| it.resources.kinds == ["Pod"]);
        match &self.logic.body {
            RuleBody::Validate(validation) if is_for_pods => {
                self.logic.prerequisites.add_to(footprint, None);
                validation.add_to(footprint);
            }
            _ => drop(footprint.read_anything()),
        }
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = Interest> {
        Stage::ALL
            .into_iter()
            .filter(|stage| self.has_stage(*stage))
            .flat_map(|stage| self.matching.included.interests(stage))
    }

    /// Adds this rule's results to `findings`, and gives the object if the rule changed it.
    pub(super) fn run(&self, run: &Run<'_>, output: &mut PolicyOutput) -> Option<Value> {
        run.tracer
            .record(|| Event::RuleStarted { rule: self.name().clone(), path: self.path().clone() });
        // A budget that has run out says that every rule matches.
        let is_selected = |budget| self.may_select(run.request, run.subject(), budget);
        if !is_selected(run.budget)
            || (run.budget.check().is_err() && !is_selected(run.allowance.spare))
        {
            run.tracer.record(|| self.explain_miss(run));
            return None;
        }
        let (first, actions) =
            (output.rules.len(), self.actions_within(run.request, run.allowance.spare));
        let mut patched =
            run.budget.spend(RULE_STEPS).ok().and_then(|()| match self.is_autogen() {
                true => self.decide_for_pods(run, actions, output),
                false => self.decide(run, actions, output),
            });
        if run.stage == Stage::VerifyImages {
            patched.iter_mut().for_each(|object| run.images.annotate(object));
        }
        let results = output.rules.get(first..).unwrap_or_default();
        if let Err(stop) = run.allowance.keep(results, run.object, patched.as_ref()) {
            let (name, cause) = (self.name().clone(), crate::Cause::Stopped(stop));
            output.rules.truncate(first);
            output.rules.push(RuleResult::new(
                name,
                Outcome::Error,
                cause,
                actions,
                self.logic.path.clone(),
            ));
            patched = None;
        }
        for result in output.rules.iter().skip(first) {
            run.tracer.record(|| Event::Result(Box::new(result.clone())));
        }
        patched
    }

    fn decide_for_pods(
        &self,
        run: &Run<'_>,
        actions: Actions,
        output: &mut PolicyOutput,
    ) -> Option<Value> {
        let decided = run.for_each_pod(self.reads().pod_template, |pod| {
            let mut own = PolicyOutput::default();
            own.patched = self.decide(pod, actions, &mut own);
            own
        });
        match decided {
            Ok(PolicyOutput { mut rules, patched }) => {
                output.rules.append(&mut rules);
                patched
            }
            Err(error) => {
                let (name, path, scope) = (self.name(), &self.logic.path, Scope::new(run));
                let rule = RuleRun { run: *run, scope, name, actions, path };
                output.rules.push(rule.error(Fault::fatal(error)));
                None
            }
        }
    }

    fn decide(&self, run: &Run<'_>, actions: Actions, output: &mut PolicyOutput) -> Option<Value> {
        let (first, _scope) = (output.rules.len(), run.budget.scope());
        let entered = self.enter(run, |scope| {
            let rule =
                RuleRun { run: *run, scope, name: self.name(), actions, path: &self.logic.path };
            let patched = self.run_body(&rule, &mut output.rules);
            self.add_properties(output.rules.get_mut(first..).unwrap_or_default(), scope);
            patched
        });
        entered.unwrap_or_else(|not_entered| {
            let (outcome, cause) = match not_entered {
                NotEntered::Unmet(_) if matches!(self.logic.body, RuleBody::Generate(_)) => {
                    (Outcome::Skip, Cause::NotSelected)
                }
                NotEntered::Unmet(_) => (Outcome::Skip, not_entered.into_cause()),
                NotEntered::Fault(_) => (Outcome::Error, not_entered.into_cause()),
            };
            output.rules.push(RuleResult::new(
                self.name().clone(),
                outcome,
                crate::Cause::Classic(cause),
                actions,
                self.logic.path.clone(),
            ));
            self.add_properties(output.rules.get_mut(first..).unwrap_or_default(), Scope::new(run));
            None
        })
    }

    fn explain_miss(&self, run: &Run<'_>) -> Event {
        match &self.controllers {
            Some(group) if !self.is_for_kind(run.request) => {
                let wanted = group.selectors.iter().map(|it| it.kind.clone()).collect();
                let found = run.request.kind.kind.clone().into();
                Event::NotMatched(vec![Clause {
                    path: self.path().join("match"),
                    subject: "kind",
                    wanted,
                    found,
                }])
            }
            _ => self.matching.explain(Candidate::of(run)),
        }
    }

    fn enter<T>(
        &self,
        run: &Run<'_>,
        inside: impl FnOnce(Scope<'_>) -> T,
    ) -> Result<T, NotEntered> {
        let (of_policy, of_rule) = (
            run.environment.policy_presets(run.policy),
            run.environment.rule_presets(run.policy, self.name()),
        );
        if of_policy.is_none() && of_rule.is_none() {
            return self.logic.prerequisites.enter(Scope::new(run), inside);
        }
        let values =
            of_policy.into_iter().chain(of_rule.map(|presets| &presets.values)).flatten().cloned();
        // Outside a `foreach`, each of `foreachValues` has its first value.
        let lists = of_rule.into_iter().flat_map(|presets| &presets.foreach_values);
        let firsts =
            lists.filter_map(|(key, list)| Some((key.clone(), list.as_list()?.first()?.clone())));
        let frame = Scope::new(run).with_presets(&values.chain(firsts).collect::<Vec<_>>());
        let foreach_values = of_rule.map(|presets| &presets.foreach_values);
        self.logic.prerequisites.enter(frame.scope().with_foreach_values(foreach_values), inside)
    }

    fn add_properties(&self, results: &mut [RuleResult], scope: Scope<'_>) {
        let Some(template) = &self.logic.properties else { return };
        let rendered = template.render(scope).and_then(|properties| Fault::decode(&properties));
        let properties = rendered.unwrap_or_else(|_| self.source.report_properties.clone());
        let properties: Vec<(Str, Str)> = properties
            .into_iter()
            .map(|(key, text)| (key, message::abridged(text).into()))
            .collect();
        if scope.run.budget.hold(results.len() * size_of_val(properties.as_slice())).is_ok() {
            results.iter_mut().for_each(|result| result.properties.extend(properties.clone()));
        }
    }

    fn run_body(&self, rule: &RuleRun<'_>, results: &mut Vec<RuleResult>) -> Option<Value> {
        let run = &rule.run;
        if let RuleBody::Validate(_) | RuleBody::PodSecurity(_) = self.logic.body {
            results.extend(self.validate(rule).map(|result| match result.outcome {
                Outcome::Fail if self.is_existing_violation(run) => {
                    rule.classic(Outcome::Skip, Cause::ExistingViolation)
                }
                _ => result,
            }));
            return None;
        }
        if let Some(excepted) = self.whole_exemption(rule) {
            results.push(excepted);
            return None;
        }
        match &self.logic.body {
            RuleBody::Validate(_) | RuleBody::PodSecurity(_) => {}
            RuleBody::Cel(cel) => results.extend(cel.run(*run, rule.name, rule.actions)),
            RuleBody::Manifests(manifests) => results.extend(manifests.validate(rule)),
            RuleBody::Mutate(_) if run.object.is_null() => {
                run.tracer.record(|| Event::NoResult("there is no object to mutate on DELETE"))
            }
            RuleBody::Mutate(mutation) => {
                let (outcome, cause, patched) = mutation.run(run.object, true, rule.scope);
                results.push(RuleResult {
                    policy_path: self.path().join("mutate").into(),
                    body: Some(Stage::Mutate),
                    ..rule.classic(outcome, cause)
                });
                return patched;
            }
            RuleBody::MutateExisting(mutation, targets) => {
                results.extend(targets.run(mutation, rule))
            }
            RuleBody::Generate(generation) => {
                let (effects, failure) = generation.run(rule.scope);
                let result = failure.map_or_else(
                    || rule.classic(Outcome::Pass, Cause::Selected),
                    |fault| rule.error(fault),
                );
                results.push(RuleResult {
                    effects,
                    policy_path: self.path().join("generate").into(),
                    body: Some(Stage::Generate),
                    ..result
                });
            }
            RuleBody::VerifyImages(images) if run.stage == Stage::Validate => {
                results.extend(images.validate(rule))
            }
            RuleBody::VerifyImages(images) => {
                let PolicyOutput { rules, patched } = images.verify(rule);
                results.extend(rules);
                return patched;
            }
        }
        None
    }

    fn whole_exemption(&self, rule: &RuleRun<'_>) -> Option<RuleResult> {
        let names: Vec<_> = exception::applicable(rule.name, rule.scope)
            .iter()
            .map(|(exception, _)| exception.name().clone())
            .collect();
        let is_generate = matches!(self.logic.body, RuleBody::Generate(_));
        let exemption =
            if is_generate { Exemption::WholeRuleOfPodSecurityOrGenerate } else { Exemption::Rule };
        (!names.is_empty()).then(|| rule.excepted(names, exemption))
    }

    /// The bodies to which `allowExistingViolations` applies.
    fn validate(&self, rule: &RuleRun<'_>) -> Option<RuleResult> {
        match &self.logic.body {
            RuleBody::Validate(validation) => self.whole_exemption(rule).or_else(|| {
                let CheckResult { outcome, cause, path } = validation.run(rule.name, rule.scope)?;
                Some(RuleResult::new(
                    rule.name.clone(),
                    outcome,
                    crate::Cause::Classic(cause),
                    rule.actions,
                    path.clone(),
                ))
            }),
            RuleBody::PodSecurity(pod_security) => check_pod_security(pod_security, rule),
            _ => None,
        }
    }

    /// Whether this is an update of an object that would fail the rule if it were created now.
    fn is_existing_violation(&self, run: &Run<'_>) -> bool {
        let allowed = self
            .source
            .validate
            .as_ref()
            .is_some_and(|validate| validate.allow_existing_violations);
        if !allowed
            || !self.logic.enforcement.is_enforced_without_overrides()
            || run.request.operation != Operation::Update
            || run.request.old_object.is_null()
        {
            return false;
        }
        let (owner, run) = (run.owner, run.whole());
        let old = &run.request.old_object;
        let (kind, object) = (GroupVersionKind::of(old), old.clone());
        let request = Request {
            operation: Operation::Create,
            kind,
            subresource: "".into(),
            object,
            old_object: Value::Null,
            ..run.request.clone()
        };
        // Who created it is not known, so a rule about certain users tolerates nothing.
        let stranger =
            User { username: "kyverno:kyverno-invalid-controller".into(), ..User::default() };
        let run = Run {
            request: &request,
            object: old,
            memo: &Memo::default(),
            tracer: Tracer::default(),
            ..*run
        };
        let fails = |run: &Run<'_>| {
            let validate = |scope: Scope<'_>| {
                let (name, path) = (self.name(), &self.logic.path);
                self.validate(&RuleRun { run: *run, scope, name, actions: Actions::DENY, path })
            };
            self.enter(run, validate).ok().flatten().is_some_and(|it| it.outcome == Outcome::Fail)
        };
        self.may_select(&Request { user: stranger, ..request.clone() }, old, run.budget)
            && match owner {
                Some(it) => run.with_pod(&it.template().path, self.reads().pod_template, fails),
                None => fails(&run),
            }
    }
}

fn check_pod_security(standard: &api::PodSecurity, rule: &RuleRun<'_>) -> Option<RuleResult> {
    if rule.run.request.operation == Operation::Delete {
        rule.run.tracer.record(|| Event::NoResult("Pod security is not checked on DELETE"));
        return None;
    }
    let exceptions = exception::applicable(rule.name, rule.scope);
    if let Some((whole, _)) = exceptions.iter().find(|(_, body)| body.pod_security().is_empty()) {
        return Some(
            rule.excepted(vec![whole.name().clone()], Exemption::WholeRuleOfPodSecurityOrGenerate),
        );
    }
    let exempt: Vec<_> =
        exceptions.iter().flat_map(|(_, body)| body.pod_security()).cloned().collect();
    let report = match pod_security::check(standard, &rule.run, &exempt) {
        Ok(report) => report,
        Err(error) => return Some(rule.error(Fault::invalid(error))),
    };
    let properties = report.properties(&rule.run.settings.default_registry);
    let names = exceptions.iter().map(|(exception, _)| exception.name().clone()).collect();
    let result = if report.exempted() {
        rule.excepted(names, Exemption::PodSecurityControls)
    } else {
        let outcome = if report.allowed() { Outcome::Pass } else { Outcome::Fail };
        let cause = Cause::PodSecurity { rule: rule.name.clone(), report: Box::new(report) };
        RuleResult { partial_exceptions: names, ..rule.classic(outcome, cause) }
    };
    Some(RuleResult { properties, ..result })
}
