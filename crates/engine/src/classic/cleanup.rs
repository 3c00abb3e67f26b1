//! CleanupPolicy and ClusterCleanupPolicy: whether one stored object should go.

use std::sync::Arc;

use kanon_api::classic as api;
use kanon_value::{FieldPath, Map, Str, Value};

use super::cause::Exemption;
use super::conditions::Conditions;
use super::matching::{Candidate, FilterUse, MatchAndExclude};
use super::variables::{ContextEntries, Scope};
use super::{Cause, Compiler, Fault, exception};
use crate::evaluation::{PolicyOutput, Run};
use crate::trace::Event;
use crate::{
    Actions, Effect, FieldError, KindSelector, ObjectName, Outcome, RuleResult, Stage, Traits,
};

#[derive(Debug)]
pub struct CleanupPolicy {
    spec: api::CleanupSpec,
    path: Arc<FieldPath>,
    matching: MatchAndExclude,
    context: ContextEntries,
    conditions: Conditions,
}

impl CleanupPolicy {
    pub(crate) fn compile(document: &Value) -> Result<(Self, Traits, usize), Vec<FieldError>> {
        let spec: api::CleanupSpec = kanon_api::decode_spec(document)?;
        let mut compiler = Compiler::new();
        let path = FieldPath::of(&["spec"]);
        let matching = MatchAndExclude::new(
            &spec.r#match,
            spec.exclude.as_ref(),
            &path,
            [FilterUse::CleanupMatch, FilterUse::Exemption],
        );
        let context = ContextEntries::compile(&spec.context, &path, &mut compiler);
        let conditions = compiler.conditions(spec.conditions.as_ref(), &path.join("conditions"));
        // The conditions see the object as `target`.
        compiler.reads.note_object_field(&[]);
        let traits = Traits {
            reads: std::mem::take(&mut compiler.reads),
            interests: matching.included.interests(Stage::Delete),
            ..Traits::default()
        };
        Ok((
            Self { spec, path: Arc::new(path), matching, context, conditions },
            traits,
            compiler.finish()?,
        ))
    }

    pub fn spec(&self) -> &api::CleanupSpec {
        &self.spec
    }

    /// The kinds that `match` names.
    pub fn kinds(&self) -> impl Iterator<Item = &KindSelector> {
        self.matching.included.kinds()
    }

    pub(crate) fn run(&self, run: Run<'_>) -> PolicyOutput {
        let mut output = PolicyOutput::default();
        if run.stage != Stage::Delete {
            return output;
        }
        run.tracer
            .record(|| Event::RuleStarted { rule: Str::default(), path: (*self.path).clone() });
        let candidate = Candidate::of(&run);
        if !self.matching.contains(candidate) && run.budget.check().is_ok() {
            run.tracer.record(|| self.matching.explain(candidate));
            return output;
        }
        let mut exceptions = Vec::new();
        let verdict = self.conditions_hold(Scope::new(&run), &mut exceptions);
        let (outcome, cause, effects) = match verdict {
            Ok(_) if !exceptions.is_empty() => {
                let (exceptions, exemption) = (exceptions.clone(), Exemption::Rule);
                (Outcome::Skip, Cause::Excepted { exceptions, exemption }, Vec::new())
            }
            Ok(true) => (Outcome::Pass, Cause::Selected, vec![Effect::Delete]),
            Ok(false) => (Outcome::Skip, Cause::NotSelected, Vec::new()),
            Err(fault) => (Outcome::Error, Cause::Fault(fault), Vec::new()),
        };
        let (outcome, cause, effects) = match run.allowance.check() {
            Ok(()) => (outcome, crate::Cause::Classic(cause), effects),
            Err(stop) => (Outcome::Error, crate::Cause::Stopped(stop), Vec::new()),
        };
        let result =
            RuleResult::new(Str::default(), outcome, cause, Actions::AUDIT, self.path.clone());
        output.push(run.tracer, RuleResult { effects, exceptions, ..result });
        output
    }

    /// If they do, it also finds the `exceptions` that apply.
    fn conditions_hold(
        &self,
        scope: Scope<'_>,
        exceptions: &mut Vec<ObjectName>,
    ) -> Result<bool, Fault> {
        let run = scope.run;
        let presets = scope
            .with_presets(run.environment.policy_presets(run.policy).map_or(&[], Map::entries));
        let target =
            presets.scope().with_values(Map::from_iter([("target", run.subject().clone())]));
        let context = target.scope().with_context(&self.context)?;
        let hold = self.conditions.hold_all_first(context.scope())?;
        if hold {
            *exceptions = exception::sparing(context.scope())?;
        }
        Ok(hold)
    }
}
