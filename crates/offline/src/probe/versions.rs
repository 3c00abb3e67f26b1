//! Where two versions of a set of policies disagree.

use std::sync::Arc;

use kanon_engine::admission::kyverno_cli::{self, Step};
use kanon_engine::admission::{AdmissionChain, AdmitOptions, Part};
use kanon_engine::{Outcome, Policy, PolicySet, Stage, admit};
use kanon_value::{FieldPath, Value};

use super::shrink::difference;
use super::trial::{Case, Trial, objects};
use super::{Example, Finding, Problem};
use crate::world::{Emulation, Variables};

struct Version {
    chain: AdmissionChain,
    steps: Vec<Step>,
}

/// What a version makes of an object that it does not refuse.
#[derive(PartialEq)]
struct Admitted {
    object: Value,
    /// What it generates, changes or deletes.
    writes: Vec<Value>,
}

pub struct Versions<'a> {
    trial: &'a Trial<'a>,
    new: Version,
    old: Version,
    /// Whether the world's files stand for a whole cluster.
    answers_lookups: bool,
}

impl<'a> Versions<'a> {
    pub fn new(trial: &'a Trial<'a>, new: &PolicySet, old: &PolicySet) -> Self {
        let answers_lookups = trial.world.emulation == Emulation::Cluster;
        let version = |set: &PolicySet, other: &PolicySet| {
            let mut steps = kyverno_cli::steps(set);
            // A cluster runs MutatingPolicies by name.
            steps.chunk_by_mut(|a, b| a.policy.kind() == b.policy.kind()).for_each(|same| {
                same.sort_by_key(|it| (it.stage, it.policy.name().clone()));
            });
            let is_shared =
                |it: &Policy| other.policies().any(|own| own.document() == it.document());
            steps.retain(|it| {
                answers_lookups || !it.policy.traits().reads.lookups || !is_shared(&it.policy)
            });
            let (exclusions, flags) = Default::default();
            let chain = AdmissionChain::new(
                Arc::new(set.clone()),
                trial.settings.clone(),
                exclusions,
                flags,
            );
            Version { chain, steps }
        };
        Self { trial, new: version(new, old), old: version(old, new), answers_lookups }
    }

    /// The error says why `version` objects. `None` if that takes a lookup which nothing answers.
    /// `is_judged` is set if some policy has a result.
    fn decide(
        &self,
        version: &Version,
        object: &Value,
        is_judged: &mut bool,
    ) -> Option<Result<Admitted, String>> {
        let (request, variables) =
            (self.trial.request(&Case::create(object)), Variables::default());
        let options =
            AdmitOptions { part: Part::KyvernoCli(&version.steps), ..AdmitOptions::default() };
        let decision =
            admit(&version.chain, &request, &self.trial.world.environment(&variables), options);
        let mut writes = Vec::new();
        for result in &decision.results {
            let is_unanswered =
                !self.answers_lookups || variables.has_unanswered() && result.has(Outcome::Error);
            if result.policy.traits().reads.lookups && is_unanswered {
                return None;
            }
            *is_judged = true;
            let is_admission = result.stage <= Stage::Validate;
            if let Some(refusal) = result.rules.iter().find(|it| is_admission && objects(it)) {
                return Some(Err(format!("{}: {}", result.policy.name(), refusal.message())));
            }
            writes.extend(
                result
                    .rules
                    .iter()
                    .flat_map(|it| &it.effects)
                    .filter_map(|it| it.written(&request.object))
                    .cloned(),
            );
        }
        writes.sort_by_cached_key(Value::to_string);
        Some(Ok(Admitted { object: decision.object, writes }))
    }

    pub fn disagreement(&self, object: &Value, is_judged: &mut bool) -> Option<(Problem, String)> {
        let change = |before: &Value, after: &Value| {
            let field = difference(before, after);
            let [before, after] = [before, after].map(|it| {
                kanon_value::message::cut(it.resolve(&field).unwrap_or(&Value::Null), 200)
            });
            format!("{field} was {before}, and is {after}")
        };
        match (
            self.decide(&self.old, object, is_judged)?,
            self.decide(&self.new, object, is_judged)?,
        ) {
            (Ok(_), Err(cause)) => Some((Problem::NewlyRefused, cause)),
            (Err(cause), Ok(_)) => Some((Problem::NewlyAdmitted, cause)),
            (Ok(before), Ok(after)) if before.object != after.object => {
                Some((Problem::MutatedDifferently, change(&before.object, &after.object)))
            }
            (Ok(before), Ok(after)) if before != after => {
                let [before, after] =
                    [before, after].map(|it| kanon_value::value!({"writes": it.writes}));
                Some((Problem::WritesDifferently, change(&before, &after)))
            }
            _ => None,
        }
    }

    pub fn finding(&self, policy: &Arc<Policy>, object: Value) -> Option<Finding> {
        let disagreement = |it: &Value| self.disagreement(it, &mut false);
        let (problem, _) = disagreement(&object)?;
        let object =
            self.trial.smallest(&object, |it| disagreement(it).is_some_and(|it| it.0 == problem));
        Some(Finding {
            problem,
            policy: policy.clone(),
            rule: Default::default(),
            place: FieldPath::of(&["metadata", "name"]),
            detail: disagreement(&object)?.1,
            examples: vec![Example::new("The two versions disagree", Case::create(&object))],
        })
    }
}
