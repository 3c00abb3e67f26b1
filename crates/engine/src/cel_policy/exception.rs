//! `policies.kyverno.io` PolicyExceptions.

use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::cel::{ExceptionSpec, ExemptResult};
use kanon_api::decode_spec;
use kanon_value::{FieldPath, Str, Value};

use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, kyverno_libraries, spec_field};
use super::exception_names;
use super::expression::{Conditions, Scope};
use super::frame::{Frame, allowances};
use crate::policy::ExceptionBody;
use crate::trace::{Event, ExceptionMiss};
use crate::{
    Exception, FailurePolicy, FieldError, ObjectName, Outcome, PolicyFamily, PolicyKind, Reads,
    RuleResult,
};

#[derive(Debug)]
pub(crate) struct CelException {
    spec: ExceptionSpec,
    pub(super) conditions: Conditions,
    /// Of the exceptions that apply, the highest chooses the reported result.
    priority: u64,
}

impl CelException {
    pub fn compile(document: &Value) -> Result<(Self, Reads, usize), Vec<FieldError>> {
        let spec: ExceptionSpec = decode_spec(document)?;
        let kinds = || spec.policy_refs.iter().filter_map(|policy| PolicyKind::named(&policy.kind));
        let compile = |namespaced| {
            let mut compiler = Compiler::kyverno(kyverno_libraries(namespaced));
            (compiler.conditions(&spec.match_conditions, &spec_field("matchConditions")), compiler)
        };
        let (conditions, mut compiler) = match compile(false) {
            (_, compiler)
                if !compiler.errors.is_empty() && kinds().any(PolicyKind::is_namespaced) =>
            {
                compile(true)
            }
            compiled => compiled,
        };
        if !compiler.errors.is_empty() {
            // Dropping a broken exception would let a DeletingPolicy delete what it protects. It may
            // also read that policy's variables, which are not known here.
            if !kinds().any(|kind| kind.family() == PolicyFamily::Deleting) {
                return Err(compiler.errors);
            }
            compiler.reads.note_object_field(&[]);
            compiler.reads.global_entries.insert(None);
        }
        let priority = document
            .str_at(&["metadata", "labels", "polex.kyverno.io/priority"])
            .parse()
            .unwrap_or(0);
        Ok((Self { spec, conditions, priority }, compiler.reads, compiler.weight))
    }

    /// What it may select. An empty namespace or name stands for any.
    pub fn objects(&self) -> Vec<ObjectName> {
        exception_names::objects(&self.conditions)
    }

    /// The kinds and names of the policies that it lists.
    pub fn policies(&self) -> impl Iterator<Item = (PolicyKind, &Str)> {
        let listed = self.spec.policy_refs.iter();
        listed.filter_map(|it| Some((PolicyKind::named(&it.kind)?, &it.name)))
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        self.spec.expires_at
    }

    /// The conditions as `compiler` sees them, if they did not compile on their own.
    pub(super) fn recompile(&self, compiler: impl FnOnce() -> Compiler) -> Option<Conditions> {
        let is_broken = self.conditions.0.iter().any(|condition| condition.program.is_err());
        is_broken.then(|| {
            compiler().conditions(&self.spec.match_conditions, &spec_field("matchConditions"))
        })
    }

    /// A partial exception lets the policy run, and hands it images and values to allow.
    fn is_partial(&self) -> bool {
        !self.spec.images.is_empty() || !self.spec.allowed_values.is_empty()
    }
}

/// The exceptions of the CEL group among `exceptions`.
pub(super) fn listed<'a>(
    exceptions: impl IntoIterator<Item = &'a Arc<Exception>>,
) -> impl Iterator<Item = (&'a Arc<Exception>, &'a CelException)> {
    exceptions.into_iter().filter_map(|exception| match &exception.body {
        ExceptionBody::Cel(body) => Some((exception, body)),
        ExceptionBody::Classic(_) => None,
    })
}

/// Whether `exception`, which has these `conditions`, applies now.
pub(super) fn applies<'a>(
    scope: &Scope<'a>,
    exception: &Arc<Exception>,
    conditions: &'a Conditions,
) -> Result<bool, Fault> {
    let run = scope.frame.run;
    run.budget.owe(4 + exception.weight / 1024);
    let out_of_force = run.exception_out_of_force(exception);
    run.tracer.record(|| Event::ExceptionStarted(exception.clone()));
    if let Some(miss) = out_of_force {
        run.tracer.record(|| {
            Event::ExceptionEnded([vec![miss], other_misses(scope, conditions, None)].concat())
        });
        return Ok(false);
    }
    let unmet = conditions.first_false(scope);
    run.tracer.record(|| {
        Event::ExceptionEnded(match &unmet {
            Ok(None) => Vec::new(),
            Ok(Some(path)) => {
                let first = ExceptionMiss::ConditionFalse { path: FieldPath::clone(path) };
                [vec![first], other_misses(scope, conditions, Some(path))].concat()
            }
            Err(Fault { path, text }) => {
                vec![ExceptionMiss::ConditionError {
                    path: FieldPath::clone(path),
                    error: text.to_string(),
                }]
            }
        })
    });
    unmet.map(|unmet| unmet.is_none()).map_err(|fault| Fault { path: SPEC.clone(), ..fault })
}

/// For a trace, the false conditions that the decision did not get to: all, or those `after` one.
/// They have a cost budget of their own and make no lookup, so that tracing changes no result.
#[cold]
fn other_misses<'a>(
    scope: &Scope<'a>,
    conditions: &'a Conditions,
    after: Option<&FieldPath>,
) -> Vec<ExceptionMiss> {
    let budget = crate::budget::spare();
    let apart = Scope::within(scope.frame, &budget);
    let start = conditions.0.iter().position(|it| Some(&*it.path) == after).map_or(0, |at| at + 1);
    let rest = conditions.0.iter().skip(start).filter(|_| !conditions.may_block());
    rest.filter(|condition| matches!(apart.holds(condition), Ok(false)))
        .map(|condition| ExceptionMiss::ConditionFalse { path: FieldPath::clone(&condition.path) })
        .collect()
}

/// The result that takes the policy's place if an exception exempts the request from all of it.
/// Otherwise the partial ones that apply become the scope's `exceptions`.
pub(super) fn exemption(
    scope: &Scope<'_>,
    on_error: FailurePolicy,
) -> Result<Option<RuleResult>, Fault> {
    let mut applying = Vec::new();
    let mut is_exempt = false;
    let Frame { run, dialect, .. } = *scope.frame;
    if run.exceptions.is_empty() {
        return Ok(None);
    }
    let of_workload = run.owner.map(|owner| Frame::new(*owner.run, dialect));
    let object = || exception_names::compared(of_workload.as_ref().unwrap_or(scope.frame));
    for (exception, body) in listed(run.exceptions_for(object)) {
        let applies = match run.owner {
            Some(owner) => {
                applies(&Scope::new(&Frame::new(*owner.run, dialect)), exception, &body.conditions)
            }
            None => applies(scope, exception, &body.conditions),
        };
        match applies {
            Ok(true) => {
                is_exempt |= !body.is_partial();
                applying.push((exception.name(), body));
            }
            Err(fault) if on_error == FailurePolicy::Fail && !is_exempt => return Err(fault),
            Ok(false) | Err(_) => {}
        }
    }
    if is_exempt {
        let first_highest = applying.iter().rev().max_by_key(|(_, body)| body.priority);
        let passed =
            first_highest.is_some_and(|(_, body)| body.spec.report_result == ExemptResult::Pass);
        return Ok(Some(exempt(
            passed,
            applying.into_iter().map(|(name, _)| name.clone()).collect(),
        )));
    }
    if !applying.is_empty() {
        let images =
            applying.iter().flat_map(|(_, body)| body.spec.images.iter().cloned()).collect();
        let values = applying
            .iter()
            .flat_map(|(_, body)| body.spec.allowed_values.iter().cloned())
            .collect();
        run.partial_exceptions.borrow_mut().extend(applying.iter().map(|it| it.0.clone()));
        scope.frame.allowances.get_or_init(|| allowances(images, values));
    }
    Ok(None)
}

pub(super) fn exempt(passed: bool, by: Vec<ObjectName>) -> RuleResult {
    let outcome = if passed { Outcome::Pass } else { Outcome::Skip };
    RuleResult {
        exceptions: by.clone(),
        ..Reason::Exempt { passed, by }.result(outcome, "exception", &SPEC)
    }
}
