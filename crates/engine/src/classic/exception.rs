//! `kyverno.io` PolicyExceptions.

use std::sync::Arc;

use kanon_api::classic as api;
use kanon_value::{FieldPath, Str, Value, wildcard};

use super::conditions::Conditions;
use super::matching::{Candidate, FilterUse, MatchBlock};
use super::variables::Scope;
use super::{Compiler, Fault};
use crate::policy::ExceptionBody;
use crate::trace::{Event, ExceptionMiss};
use crate::{Exception, FieldError, ObjectName, Origin, Policy, Reads};

#[derive(Debug)]
pub(crate) struct RuleException {
    spec: api::ExceptionSpec,
    selection: MatchBlock,
    conditions: Conditions,
}

impl RuleException {
    pub fn compile(document: &Value) -> Result<(Self, Reads, usize), Vec<FieldError>> {
        let spec: api::ExceptionSpec = kanon_api::decode_spec(document)?;
        let mut compiler = Compiler::new();
        let selection = MatchBlock::new(
            &spec.r#match,
            &FieldPath::of(&["spec", "match"]),
            FilterUse::Exemption,
        );
        let conditions =
            compiler.conditions(spec.conditions.as_ref(), &FieldPath::of(&["spec", "conditions"]));
        compiler.note_filters([&spec.r#match]);
        let reads = std::mem::take(&mut compiler.reads);
        Ok((Self { spec, selection, conditions }, reads, compiler.finish()?))
    }

    /// The policies that it lists.
    pub fn policies(&self) -> impl Iterator<Item = ObjectName> {
        let names = self.spec.exceptions.iter().flat_map(|it| readings(&it.policy_name));
        names.map(|(namespace, name)| ObjectName { namespace: namespace.into(), name: name.into() })
    }

    /// What it may select. An empty namespace or name stands for any.
    pub fn objects(&self) -> Vec<ObjectName> {
        self.selection.objects()
    }

    pub fn pod_security(&self) -> &[api::PodSecurityStandard] {
        &self.spec.pod_security
    }

    fn entries_for(&self, policy: &Policy) -> impl Iterator<Item = (usize, &api::ExceptedRules)> {
        let wanted = (policy.name().namespace.as_str(), policy.name().name.as_str());
        let names = move |name: &str| readings(name).any(|it| it == wanted);
        self.spec.exceptions.iter().enumerate().filter(move |(_, entry)| names(&entry.policy_name))
    }

    /// Why this does not cover `rule` here. Without a trace, the first reason is enough.
    fn misses(&self, exception: &Exception, rule: &Str, scope: Scope<'_>) -> Vec<ExceptionMiss> {
        let run = scope.run;
        run.budget.owe(self.spec.exceptions.len() + self.spec.pod_security.len());
        let mut misses: Vec<_> = run.exception_out_of_force(exception).into_iter().collect();
        if run.request.origin == Origin::Scan && self.spec.background == Some(false) {
            misses.push(ExceptionMiss::NotInBackground);
        }
        // A cleanup policy has no rules to list.
        if run.policy.kind().has_rules()
            && !self
                .entries_for(run.policy)
                .any(|(_, entry)| wildcard::matches_any_within(&entry.rule_names, rule, run.budget))
        {
            let index = self.entries_for(run.policy).next().map_or(0, |(index, _)| index);
            let path = FieldPath::of(&["spec", "exceptions"]).join(index).join("ruleNames");
            misses.push(ExceptionMiss::RuleNotListed { path, rule: rule.clone() });
        }
        let candidate = Candidate::of(run.whole());
        if !self.selection.selects(candidate) {
            misses
                .extend(self.selection.explain(candidate).into_iter().map(ExceptionMiss::Mismatch));
        }
        if misses.is_empty() || run.tracer.is_on() {
            let path = || FieldPath::of(&["spec", "conditions"]);
            let workload = scope.with_workload();
            match self.conditions.hold_all_first(workload.as_ref().map_or(scope, |it| it.scope())) {
                Ok(true) => {}
                Ok(false) => misses.push(ExceptionMiss::ConditionFalse { path: path() }),
                Err(fault) => misses
                    .push(ExceptionMiss::ConditionError { path: path(), error: fault.to_string() }),
            }
        }
        misses
    }
}

/// The namespaces and names that a `policyName` may stand for.
fn readings(policy_name: &str) -> impl Iterator<Item = (&str, &str)> {
    policy_name.split_once('/').into_iter().chain([("", policy_name)])
}

/// The exceptions that cover `rule` for this request.
pub(super) fn applicable<'a>(
    rule: &Str,
    scope: Scope<'a>,
) -> Vec<(&'a Arc<Exception>, &'a RuleException)> {
    let run = scope.run;
    let candidate = Candidate::of(run.whole());
    let covering = |exception: &'a Arc<Exception>| {
        run.budget.spend(1).ok()?;
        let ExceptionBody::Classic(body) = &exception.body else { return None };
        if !run.tracer.is_on() && !body.selection.selects(candidate) {
            return None;
        }
        run.tracer.record(|| Event::ExceptionStarted(exception.clone()));
        let misses = body.misses(exception, rule, scope);
        let covers = misses.is_empty();
        run.tracer.record(|| Event::ExceptionEnded(misses));
        covers.then_some((exception, body))
    };
    let object = || (Some(candidate.namespace()), Some(candidate.name()));
    run.exceptions_for(object).into_iter().filter_map(covering).collect()
}

/// The exceptions that spare the object from a cleanup policy. It is an error if one might.
pub(super) fn sparing(scope: Scope<'_>) -> Result<Vec<ObjectName>, Fault> {
    let (run, mut names) = (scope.run, Vec::new());
    for exception in run.exceptions {
        let ExceptionBody::Classic(body) = &exception.body else { continue };
        run.tracer.record(|| Event::ExceptionStarted(exception.clone()));
        let misses = body.misses(exception, &Str::default(), scope);
        run.tracer.record(|| Event::ExceptionEnded(misses.clone()));
        match misses.as_slice() {
            [] => names.push(exception.name().clone()),
            [ExceptionMiss::ConditionError { error, .. }] => {
                let name = exception.name();
                return Err(Fault::invalid(format!("cannot evaluate exception {name}: {error}")));
            }
            _ => {}
        }
    }
    Ok(names)
}
