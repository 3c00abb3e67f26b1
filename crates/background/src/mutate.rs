//! Writes the patches of mutate-existing rules and MutatingPolicies.

use kanon_client::{ApiError, Collection};
use kanon_engine::{ApiResource, Effect, ObjectName, Outcome, Request, RuleResult};
use kanon_value::{Str, Value};

use crate::announce::as_reported;
use crate::rules::Rule;
use crate::{Controller, Evaluated, Failure, Job, Progress};

/// How often to evaluate again, while the targets keep changing and none could be written.
const FRUITLESS_ROUNDS: u32 = 3;

impl Controller {
    /// Evaluates and writes until each rule has patched each of its targets once. A patch is sent
    /// with the version that it was computed from, so a target that changed is evaluated again.
    pub(crate) async fn mutate(
        &self,
        job: &Job<'_>,
        rules: &[Rule<'_>],
        request: Request,
        is_requested: bool,
        progress: &mut Progress,
    ) -> Result<(), Failure> {
        let mut fruitless = 0;
        loop {
            let (evaluated, done_before) =
                (self.evaluate(job, request.clone()).await?, progress.len());
            let (mut failures, mut on_trigger, mut has_conflict) = (Vec::new(), Vec::new(), false);
            for result in &evaluated.result.rules {
                let Some(rule) = rules.iter().find(|rule| rule.gave(result)) else { continue };
                let outcome = match self.patch(job, rule, &evaluated, result, progress).await {
                    Ok(Patched::Conflict) => {
                        has_conflict = true;
                        continue;
                    }
                    Ok(Patched::Settled) => continue,
                    Ok(Patched::Nothing) if !is_requested => continue,
                    outcome => {
                        outcome.map_err(|failure| self.failed(job, rule, &evaluated, failure))
                    }
                };
                // Kyverno reports a classic rule on its trigger, and a MutatingPolicy on its target.
                let reported = as_reported(result, outcome.as_ref().err());
                match target(result) {
                    _ if rule.is_classic() => on_trigger.push(reported),
                    Some((_, original, _)) => self.report(original, &evaluated, vec![reported]),
                    None => {}
                }
                failures.extend(outcome.err());
            }
            self.report(&request.object, &evaluated, on_trigger);
            fruitless = if progress.len() > done_before { 0 } else { fruitless + 1 };
            if has_conflict && fruitless < FRUITLESS_ROUNDS {
                continue;
            }
            let conflict =
                has_conflict.then(|| ApiError::Conflict("a target keeps changing".into()).into());
            return Failure::of_all(failures.into_iter().chain(conflict));
        }
    }

    async fn patch(
        &self,
        job: &Job<'_>,
        rule: &Rule<'_>,
        evaluated: &Evaluated,
        result: &RuleResult,
        progress: &mut Progress,
    ) -> Result<Patched, Failure> {
        if matches!(result.outcome, Outcome::Error | Outcome::Fail) {
            return Err(Failure {
                message: result.message(),
                is_passing: evaluated.lookups.outage,
            });
        }
        let Some((resource, original, patched)) = target(result) else {
            return Ok(Patched::Nothing);
        };
        let name = ObjectName::of(original);
        let collection = Collection::of(resource).in_namespace(&name.namespace);
        let step = (
            Str::from(rule.name),
            format!("{collection}/{}/{}", name.name, resource.subresource).into(),
        );
        if progress.contains(&step) {
            return Ok(Patched::Settled);
        }
        let is_filtered = !rule.is_classic()
            && self.cluster.config().filters(
                &resource.kind,
                &resource.subresource,
                &name.namespace,
                &name.name,
            );
        if patched == original || is_filtered {
            return Ok(if is_filtered { Patched::Settled } else { Patched::Nothing });
        }
        let (mut object, version) = (patched.clone(), ["metadata", "resourceVersion"]);
        object.set_at(&version, original.at(&version).clone());
        self.lineage.writing(&object, job.depth);
        match self.cluster.client.replace(&collection, &object).await {
            Ok(_) => self.applied(job, original),
            Err(ApiError::Conflict(_)) => return Ok(Patched::Conflict),
            Err(ApiError::NotFound(_)) => return Ok(Patched::Settled),
            Err(error) => return Err(error.into()),
        }
        progress.insert(step);
        Ok(Patched::Now)
    }
}

enum Patched {
    Now,
    /// The rule changes nothing.
    Nothing,
    /// The target needs no more attention: it was patched before, is gone, or is filtered out.
    Settled,
    Conflict,
}

fn target(result: &RuleResult) -> Option<(&ApiResource, &Value, &Value)> {
    result.effects.iter().find_map(|effect| match effect {
        Effect::MutateTarget { resource, original, patched } => Some((resource, original, patched)),
        _ => None,
    })
}
