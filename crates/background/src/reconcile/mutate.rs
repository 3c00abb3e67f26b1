//! Runs mutate-existing rules and MutatingPolicies for one trigger.

use kanon_client::ApiError;
use kanon_cluster::failure::Failure;
use kanon_engine::{Operation, Request, RuleResult};

use super::{Evaluated, Job};
use crate::plan::Progress;
use crate::plan::mutate::{Mutation, plan, target};
use crate::report::as_reported;
use crate::rules::Rule;
use crate::update_request::evidence::version;

/// How many evaluations in a row may end in conflicts, with no target written.
const MAX_CONFLICT_ROUNDS: u32 = 3;

enum Patched {
    Written,
    Unchanged,
    /// The target was patched before, is gone, or is filtered out.
    Skipped,
    Conflict,
}

pub async fn for_request(
    job: &Job<'_>,
    rules: &[Rule<'_>],
    mut request: Request,
    progress: &mut Progress,
) -> Result<(), Failure> {
    // Classic mutations copy the version that the update replaced, to restart a workload.
    if job.task.policy.is_classic() && request.operation == Operation::Update {
        request.object.set_at(&["metadata", "resourceVersion"], version(&request.old_object));
    }
    patch_all(job, rules, request, true, progress).await
}

/// Evaluates and writes until each rule has patched each of its targets once. A target that has
/// changed since it was read is evaluated again.
pub(super) async fn patch_all(
    job: &Job<'_>,
    rules: &[Rule<'_>],
    request: Request,
    is_requested: bool,
    progress: &mut Progress,
) -> Result<(), Failure> {
    let mut rounds = 0;
    loop {
        let evaluated = &job.evaluate(request.clone()).await?;
        let done_before = progress.len();
        let mut failures = Vec::new();
        let mut on_trigger = Vec::new();
        let mut has_conflict = false;
        for result in &evaluated.result.rules {
            let Some(rule) = rules.iter().find(|rule| rule.gave(result)) else { continue };
            let failure = match patch(job, rule, evaluated, result, progress).await {
                Ok(Patched::Conflict) => {
                    has_conflict = true;
                    continue;
                }
                Ok(Patched::Skipped) => continue,
                Ok(Patched::Unchanged) if !is_requested => continue,
                Ok(Patched::Written | Patched::Unchanged) => None,
                Err(failure) => Some(job.failed(rule, evaluated, failure)),
            };
            // Kyverno reports a classic rule on its trigger, and a MutatingPolicy on its target.
            let reported = as_reported(result, failure.as_ref());
            if rule.is_classic() {
                on_trigger.push(reported);
            } else if let Some((_, original, _)) = target(result) {
                job.reporter().results(original, &evaluated.result, vec![reported]);
            }
            failures.extend(failure);
        }
        job.reporter().results(&request.object, &evaluated.result, on_trigger);
        rounds = if progress.len() > done_before { 0 } else { rounds + 1 };
        if has_conflict && rounds < MAX_CONFLICT_ROUNDS {
            continue;
        }
        let conflict =
            has_conflict.then(|| ApiError::Conflict("a target keeps changing".into()).into());
        return Failure::of_all(failures.into_iter().chain(conflict));
    }
}

async fn patch(
    job: &Job<'_>,
    rule: &Rule<'_>,
    evaluated: &Evaluated,
    result: &RuleResult,
    progress: &mut Progress,
) -> Result<Patched, Failure> {
    let config = job.context.cluster.config();
    match plan(rule, result, &evaluated.lookups, progress, &config)? {
        Mutation::Unchanged => Ok(Patched::Unchanged),
        Mutation::Skip => Ok(Patched::Skipped),
        Mutation::Write { collection, object, step } => {
            match job.writer().replace(&collection, &object).await {
                Ok(()) => {
                    target(result).inspect(|(_, original, _)| job.reporter().applied(original));
                    progress.insert(step);
                    Ok(Patched::Written)
                }
                Err(ApiError::Conflict(_)) => Ok(Patched::Conflict),
                Err(ApiError::NotFound(_)) => Ok(Patched::Skipped),
                Err(error) => Err(error.into()),
            }
        }
    }
}
