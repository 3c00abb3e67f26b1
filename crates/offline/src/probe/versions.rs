//! Where two versions of a set of policies disagree.

use std::sync::Arc;

use kanon_engine::{Policy, Stage};
use kanon_value::{FieldPath, Value};

use super::shrink::difference;
use super::trial::{Case, Trial, objects};
use super::{Example, Finding, Problem};

/// The object as `trial`'s policies would store it, or why they object to it.
fn decide(trial: &Trial<'_>, object: &Value) -> Result<Value, String> {
    let mut request = trial.request(&Case::create(object));
    for stage in [Stage::Mutate, Stage::Validate] {
        for policy in
            trial.set.policies().filter(|it| it.has_stage(stage) && !it.traits().reads.lookups)
        {
            let result = trial.run(policy, stage, &request);
            if let Some(refusal) = result.rules.iter().find(|it| objects(it)) {
                return Err(format!("{}: {}", policy.name(), refusal.message()));
            }
            request.object = result.patched.unwrap_or(request.object);
        }
    }
    Ok(request.object)
}

pub fn disagreement(new: &Trial<'_>, old: &Trial<'_>, object: &Value) -> Option<(Problem, String)> {
    match (decide(old, object), decide(new, object)) {
        (Ok(_), Err(cause)) => Some((Problem::NewlyRefused, cause)),
        (Err(cause), Ok(_)) => Some((Problem::NewlyAdmitted, cause)),
        (Ok(before), Ok(after)) if before != after => {
            let field = difference(&before, &after);
            let [before, after] =
                [before, after].map(|it| it.resolve(&field).cloned().unwrap_or_default());
            Some((Problem::MutatedDifferently, format!("{field} was {before}, and is {after}")))
        }
        _ => None,
    }
}

pub fn finding(
    new: &Trial<'_>,
    old: &Trial<'_>,
    policy: &Arc<Policy>,
    object: Value,
) -> Option<Finding> {
    let (problem, _) = disagreement(new, old, &object)?;
    let holds = |it: &Value| disagreement(new, old, it).is_some_and(|it| it.0 == problem);
    let object = new.smallest(&object, holds);
    Some(Finding {
        problem,
        policy: policy.clone(),
        rule: Default::default(),
        place: FieldPath::of(&["metadata", "name"]),
        detail: disagreement(new, old, &object)?.1,
        examples: vec![Example::new("The two versions disagree", Case::create(&object))],
    })
}
