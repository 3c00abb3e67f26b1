//! What is wrong with a policy's validations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kanon_engine::{Outcome, Policy, RuleResult};
use kanon_value::{FieldPath, Segment, Str, Value};

use super::shrink::{boundary, shrink};
use super::trial::{Case, Trial, objects, rule_of};
use super::{Example, Finding, Problem, twins};

/// For each way in which a rule passes or fails.
const MOST_WAYS: usize = 12;
/// Fewer verdicts than this say too little about a rule that has only one kind of them.
const ENOUGH_VERDICTS: usize = 200;

#[derive(Default)]
struct Seen {
    /// An object for each different result.
    ways: BTreeMap<(Outcome, String), Value>,
    counts: BTreeMap<Outcome, usize>,
    place: Arc<FieldPath>,
}

impl Seen {
    fn with(&self, outcome: Outcome) -> impl Iterator<Item = &Value> + Clone {
        self.ways.iter().filter(move |it| it.0.0 == outcome).map(|it| it.1)
    }

    fn count(&self, outcome: Outcome) -> usize {
        self.counts.get(&outcome).copied().unwrap_or_default()
    }
}

pub struct Validations<'a> {
    trial: &'a Trial<'a>,
    policy: &'a Arc<Policy>,
    rules: BTreeMap<Str, Seen>,
    visits: usize,
}

impl<'a> Validations<'a> {
    pub fn new(trial: &'a Trial<'a>, policy: &'a Arc<Policy>) -> Self {
        Self { trial, policy, rules: BTreeMap::new(), visits: 0 }
    }

    pub fn has_verdicts(&self) -> bool {
        self.rules.values().any(|it| it.counts.keys().any(|outcome| *outcome != Outcome::Skip))
    }

    /// Whether some rule has only passed, or only failed.
    pub fn is_one_sided(&self) -> bool {
        self.rules
            .values()
            .any(|it| (it.count(Outcome::Pass) == 0) != (it.count(Outcome::Fail) == 0))
    }

    /// Returns a summary of the results.
    pub fn visit(&mut self, object: &Value) -> String {
        self.visits += 1;
        let mut summary = String::new();
        for result in self.trial.validate(self.policy, &Case::create(object)) {
            let field = result.cause.resource_path().unwrap_or_default();
            let keys = field.segments().iter().filter(|it| matches!(it, Segment::Key(_)));
            let mut way = format!(
                "{} {} {:?}",
                object.str_at(&["kind"]),
                result.policy_path,
                Vec::from_iter(keys)
            );
            summary += &format!("{} {} {way};", result.rule, result.outcome);
            let seen = self.rules.entry(rule_of(self.policy, &result)).or_default();
            let count = seen.counts.entry(result.outcome).or_default();
            *count += 1;
            // CEL's results name no field, so a few more objects are kept as they come.
            if count.is_power_of_two() {
                way += &count.to_string();
            }
            if seen.with(result.outcome).count() < MOST_WAYS {
                seen.ways.entry((result.outcome, way)).or_insert_with(|| object.clone());
            }
            seen.place = result.policy_path;
        }
        summary
    }

    /// `is_thorough` says that whatever the policy reads could be varied.
    pub fn findings(&self, is_thorough: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (rule, seen) in &self.rules {
            findings.extend(self.error(rule, seen));
            findings.extend(self.deletion(rule, seen));
            findings.extend(self.constant(rule, seen).filter(|_| is_thorough));
            findings.extend(self.twins(rule, seen));
        }
        findings
    }

    fn result(
        &self,
        rule: &Str,
        case: &Case,
        wanted: impl Fn(&RuleResult) -> bool,
    ) -> Option<RuleResult> {
        let results = self.trial.validate(self.policy, case);
        results.into_iter().find(|it| rule_of(self.policy, it) == *rule && wanted(it))
    }

    fn finding(
        &self,
        problem: Problem,
        rule: &Str,
        result: &RuleResult,
        examples: Vec<Example>,
    ) -> Finding {
        let (policy, place) = (self.policy.clone(), FieldPath::clone(&result.policy_path));
        Finding { problem, policy, rule: rule.clone(), place, detail: result.message(), examples }
    }

    fn error(&self, rule: &Str, seen: &Seen) -> Option<Finding> {
        let error =
            |it: &Value| self.result(rule, &Case::create(it), |it| it.outcome == Outcome::Error);
        let object =
            self.trial.smallest(seen.with(Outcome::Error).next()?, |it| error(it).is_some());
        let example = Example::new("The rule ends in an error", Case::create(&object));
        Some(self.finding(Problem::Error, rule, &error(&object)?, vec![example]))
    }

    fn deletion(&self, rule: &Str, seen: &Seen) -> Option<Finding> {
        if self.policy.document().to_string().contains("DELETE") {
            return None;
        }
        let refusal = |object: &Value| self.result(rule, &Case::delete(object), objects);
        let mut tried = seen.with(Outcome::Pass).chain(seen.with(Outcome::Fail));
        let object = tried.find(|it| refusal(it).is_some())?;
        let object = self.trial.smallest(object, |it| refusal(it).is_some());
        let example = Example::new("Once stored, it cannot be deleted", Case::delete(&object));
        Some(self.finding(Problem::Deletion, rule, &refusal(&object)?, vec![example]))
    }

    fn constant(&self, rule: &Str, seen: &Seen) -> Option<Finding> {
        let [passes, fails, skips] =
            [Outcome::Pass, Outcome::Fail, Outcome::Skip].map(|it| seen.count(it));
        // A rule may select what it refuses by its match or its preconditions alone.
        let selects = skips > 0 || fails + seen.count(Outcome::Error) < self.visits;
        let is_plain_ban = self.policy.document().resolve(&seen.place).is_some_and(|it| {
            *it == Value::empty_map() || it.as_str().is_some_and(|it| it.trim() == "false")
        });
        let (problem, outcome, label) = match (passes, fails) {
            (ENOUGH_VERDICTS.., 0) if seen.count(Outcome::Error) == 0 => {
                (Problem::NeverFails, Outcome::Pass, "One that passes")
            }
            (0, ENOUGH_VERDICTS..) if !selects && !is_plain_ban => {
                (Problem::NeverPasses, Outcome::Fail, "One that fails")
            }
            _ => return None,
        };
        let result = |it: &Value| self.result(rule, &Case::create(it), |it| it.outcome == outcome);
        let object = self.trial.smallest(seen.with(outcome).next()?, |it| result(it).is_some());
        let finding = self.finding(
            problem,
            rule,
            &result(&object)?,
            vec![Example::new(label, Case::create(&object))],
        );
        // A CEL policy that passes names no expression.
        let is_whole = finding.place == FieldPath::of(&["spec"]);
        let place =
            if is_whole { finding.place.join("validations") } else { finding.place.clone() };
        Some(Finding {
            detail: format!("none found in {} objects", passes + fails),
            place,
            ..finding
        })
    }

    fn twins(&self, rule: &Str, seen: &Seen) -> Vec<Finding> {
        let failure =
            |it: &Value| self.result(rule, &Case::create(it), |it| it.outcome == Outcome::Fail);
        let is_refused = |object: &Value| {
            let results = self
                .trial
                .validate(self.policy, &Case::create(&self.trial.completed(object.clone())?));
            let own = Vec::from_iter(results.iter().filter(|it| rule_of(self.policy, it) == *rule));
            (!own.iter().any(|it| it.outcome == Outcome::Error))
                .then(|| own.iter().any(|it| objects(it)))
        };
        let keeps = |[good, bad]: [Value; 2]| {
            let pair = [self.trial.completed(good)?, self.trial.completed(bad)?];
            let passes =
                self.result(rule, &Case::create(&pair[0]), |it| it.outcome == Outcome::Pass);
            (passes.is_some() && failure(&pair[1]).is_some()).then_some(pair)
        };
        let (mut findings, mut found) = (Vec::new(), BTreeSet::new());
        for (bad, good) in seen.with(Outcome::Fail).zip(seen.with(Outcome::Pass).cycle()) {
            if good.get("kind") != bad.get("kind") {
                continue;
            }
            let Some(pair) =
                boundary(good.clone(), bad, &is_refused, &FieldPath::root()).and_then(keeps)
            else {
                continue;
            };
            let [good, bad] = shrink(pair, keeps);
            let Some(result) = failure(&bad) else { continue };
            for (problem, twin) in twins::of(self.trial, &good, &bad) {
                let is_admitted = !self.trial.validate(self.policy, &twin).iter().any(objects);
                if is_admitted
                    && !self.is_meant(problem, &good, &twin, rule)
                    && found.insert(problem)
                {
                    let examples = vec![
                        Example::new("Refused", Case::create(&bad)),
                        Example::new("Admitted", twin),
                    ];
                    findings.push(self.finding(problem, rule, &result, examples));
                }
            }
        }
        findings
    }

    /// Whether the policy shows that it means to admit the twin.
    fn is_meant(&self, problem: Problem, good: &Value, twin: &Case, rule: &Str) -> bool {
        let document = self.policy.document();
        match problem {
            Problem::Controller => {
                self.policy.annotation("pod-policies.kyverno.io/autogen-controllers").is_some()
                    || !document.at(&["spec", "autogen", "podControllers"]).is_null()
            }
            Problem::SecondItem => {
                let list = super::shrink::difference(good, &twin.object);
                let is_refused_without = |object: &Value, path: &FieldPath| {
                    let mut object = object.clone();
                    object.remove_path(path);
                    let case = self.trial.completed(object).map(|it| Case::create(&it));
                    case.is_none_or(|it| self.result(rule, &it, objects).is_some())
                };
                // A rule that refuses the list's absence asks for one good item, and the twin has it.
                let wants_one = list.segments().last() != Some(&"containers".into())
                    && is_refused_without(good, &list);
                // Under the other name that it needed, the item may be no violation.
                wants_one || !is_refused_without(&twin.object, &list.join(0))
            }
            _ => false,
        }
    }
}
