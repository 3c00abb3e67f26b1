//! What is wrong with a policy's mutations, alone or beside other policies.

use std::collections::BTreeMap;
use std::sync::Arc;

use kanon_engine::{Outcome, Policy, Stage};
use kanon_value::{FieldPath, Value};

use super::shrink::difference;
use super::trial::{Case, Trial, objects, rule_of};
use super::{Example, Finding, Problem};

/// Each is tried against every other policy.
const MOST_OBJECTS: usize = 20;

pub struct Mutations<'a> {
    trial: &'a Trial<'a>,
    policy: &'a Arc<Policy>,
    /// An object for each different place that is changed.
    changed: BTreeMap<String, Value>,
    failing: Option<Value>,
}

impl<'a> Mutations<'a> {
    pub fn new(trial: &'a Trial<'a>, policy: &'a Arc<Policy>) -> Self {
        Self { trial, policy, changed: BTreeMap::new(), failing: None }
    }

    pub fn has_verdicts(&self) -> bool {
        !self.changed.is_empty() || self.failing.is_some()
    }

    /// Returns a summary of the results.
    pub fn visit(&mut self, object: &Value) -> String {
        let request = self.trial.request(&Case::create(object));
        let result = self.trial.run(self.policy, Stage::Mutate, &request);
        if result.has(Outcome::Error) {
            self.failing.get_or_insert_with(|| object.clone());
        }
        let mut summary =
            String::from_iter(result.rules.iter().map(|it| format!("{} {};", it.rule, it.outcome)));
        if let Some(patched) = result.patched.filter(|it| *it != request.object) {
            summary +=
                &format!("{} {}", object.str_at(&["kind"]), difference(&request.object, &patched));
            if self.changed.len() < MOST_OBJECTS {
                self.changed.entry(summary.clone()).or_insert_with(|| object.clone());
            }
        }
        summary
    }

    pub fn findings(&self, others: &[&Arc<Policy>]) -> Vec<Finding> {
        let (trial, policy) = (self.trial, self.policy);
        let request = |object: &Value| trial.request(&Case::create(object));
        let error = |object: &Value| {
            let results = trial.run(policy, Stage::Mutate, &request(object)).rules;
            Some(results.into_iter().find(|it| it.outcome == Outcome::Error)?.message())
        };
        let unsettled = |object: &Value| {
            let once = trial.mutate(policy, &request(object))?;
            let twice = trial.mutate(policy, &once)?;
            Some(format!("a second run changes {} again", place_of(&once.object, &twice.object)))
        };
        let undone = |object: &Value| {
            let once = trial
                .mutate(policy, &request(object))
                .filter(|it| trial.mutate(policy, it).is_none())?;
            others.iter().filter(|it| it.has_stage(Stage::Mutate)).find_map(|other| {
                let theirs = trial.mutate(other, &once)?;
                let again = trial.mutate(policy, &theirs)?;
                let place = place_of(&theirs.object, &again.object);
                (again.object == once.object)
                    .then(|| format!("{} changes {place} back", other.name()))
            })
        };
        let refused = |object: &Value| {
            let before = request(object);
            let after = trial.mutate(policy, &before)?;
            others.iter().chain([&policy]).filter(|it| it.has_stage(Stage::Validate)).find_map(
                |other| {
                    let refusal = |request| {
                        trial.run(other, Stage::Validate, request).rules.into_iter().find(objects)
                    };
                    let message = refusal(&after).filter(|_| refusal(&before).is_none())?.message();
                    Some(format!(
                        "{} admits the object, but not what this makes of it: {message}",
                        other.name()
                    ))
                },
            )
        };
        let changed = || self.changed.values();
        [
            self.find(Problem::Error, self.failing.iter(), error),
            self.find(Problem::Unsettled, changed(), unsettled),
            self.find(Problem::Undone, changed(), undone),
            self.find(Problem::MutationRefused, changed(), refused),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn find<'v>(
        &self,
        problem: Problem,
        mut objects: impl Iterator<Item = &'v Value>,
        describe: impl Fn(&Value) -> Option<String>,
    ) -> Option<Finding> {
        let object = objects.find(|it| describe(it).is_some())?;
        let object = self.trial.smallest(object, |it| describe(it).is_some());
        let case = Case::create(&object);
        let results = self.trial.run(self.policy, Stage::Mutate, &self.trial.request(&case)).rules;
        let wanted = if problem == Problem::Error { Outcome::Error } else { Outcome::Pass };
        let result = results.iter().find(|it| it.outcome == wanted);
        Some(Finding {
            problem,
            policy: self.policy.clone(),
            rule: result.map(|it| rule_of(self.policy, it)).unwrap_or_default(),
            place: result.map_or_else(FieldPath::root, |it| FieldPath::clone(&it.policy_path)),
            detail: describe(&object)?,
            examples: vec![Example::new("Before any mutation", case)],
        })
    }
}

fn place_of(one: &Value, other: &Value) -> String {
    Some(difference(one, other))
        .filter(|it| !it.is_root())
        .map_or("the object".into(), |it| it.to_string())
}
