//! Reads one policy's events, rule by rule.

use kanon_engine::report;
use kanon_engine::trace::{Clause, Event};
use kanon_engine::{Cause, Effect, Outcome, RuleResult, Stage, classic};
use kanon_value::Str;
use rustc_hash::FxHashMap;

use super::field::{Field, PolicyContext, Role};
use super::steps::{Steps, has_key};
use super::{Change, ExplainedResult, RuleExplanation, Step, clause, exception};

pub(super) fn explain_all<'e>(
    scene: &PolicyContext<'_>,
    runs: impl Iterator<Item = &'e [Event]>,
) -> Vec<RuleExplanation> {
    let mut blocks: Vec<(Str, &[Event])> = Vec::new();
    for run in runs {
        let has_rules = run.iter().any(|event| matches!(event, Event::RuleStarted { .. }));
        for block in run.chunk_by(|_, next| !matches!(next, Event::RuleStarted { .. })) {
            match block {
                [Event::RuleStarted { rule, .. }, events @ ..] => {
                    blocks.push((rule.clone(), events))
                }
                // What comes before the rules matters only if it kept them from running.
                events if !has_rules => blocks.push((Str::default(), events)),
                _ => {}
            }
        }
    }
    let mut owners = FxHashMap::default();
    owners.extend(blocks.iter().enumerate().rev().map(|(at, (rule, _))| (rule.as_str(), at)));
    let mut results = vec![Vec::new(); blocks.len()];
    for result in &scene.result.rules {
        let name = match scene.policy().kind().is_native() {
            true => result.properties.last().map_or("", |(_, binding)| binding.as_str()),
            false => result.rule.as_str(),
        };
        // A result that no rule claims goes to the last.
        let owner = owners.get(name).copied().unwrap_or(blocks.len().saturating_sub(1));
        results.get_mut(owner).into_iter().for_each(|it| it.push(result));
    }
    let explain_one =
        |((name, events), own): (&(Str, &[Event]), Vec<_>)| explain(scene, name, events, &own);
    let mut rules: Vec<RuleExplanation> = blocks.iter().zip(results).map(explain_one).collect();
    let has_failed = scene.result.has(Outcome::Error) || scene.result.has(Outcome::Fail);
    if scene.result.stage == Stage::Mutate && scene.result.patched.is_none() && has_failed {
        for rule in rules.iter_mut().filter(|rule| !rule.changes.is_empty()) {
            rule.changes.clear();
            let text = "what it changed is dropped, because a mutation of this policy failed";
            rule.steps.push(Step::decisive(text, []));
        }
    }
    // Only classic mutations are traced rule by rule.
    if let Some(patched) = &scene.result.patched
        && rules.iter().all(|rule| rule.changes.is_empty())
        && let Some(rule) = rules.iter_mut().rfind(|rule| !rule.results.is_empty())
    {
        rule.changes.push(Change::new(Some(scene.object), patched));
    }
    rules
}

fn explain(
    scene: &PolicyContext<'_>,
    name: &Str,
    mut events: &[Event],
    results: &[&RuleResult],
) -> RuleExplanation {
    let gravest = results.iter().copied().max_by_key(|result| match result.outcome {
        Outcome::Skip => 0,
        Outcome::Pass => 1,
        Outcome::Warn | Outcome::Fail | Outcome::Error => 2,
    });
    let mut rule = RuleExplanation { name: name.clone(), matched: true, ..Default::default() };
    // A tolerated violation is a skip, but its steps are those of a failure.
    let is_tolerated = gravest
        .is_some_and(|it| matches!(it.cause, Cause::Classic(classic::Cause::ExistingViolation)));
    let outcome = gravest.map(|result| if is_tolerated { Outcome::Fail } else { result.outcome });
    let mut steps = Steps::new(scene, Role::Policy, scene.policy().document(), outcome);
    while let [event, rest @ ..] = events {
        events = rest;
        match event {
            Event::ExceptionStarted(started) => {
                let end = rest.iter().position(|it| matches!(it, Event::ExceptionEnded(_)));
                let (inside, after) = rest.split_at(end.unwrap_or(rest.len()));
                if let [Event::ExceptionEnded(misses), after @ ..] = after {
                    rule.exceptions.push(exception::explain(scene, started, inside, misses));
                    events = after;
                }
            }
            Event::NotMatched(clauses) => not_matched(scene, clauses, &mut rule),
            Event::Excluded(clauses) => {
                rule.matched = false;
                let step =
                    |it: &Clause| clause::excluding(scene, it, clause_field(scene, name, it));
                rule.steps.extend(clauses.iter().map(step));
            }
            Event::Mutated { before, after } if results.iter().all(|it| it.effects.is_empty()) => {
                rule.changes.push(Change::new(Some(before), after));
            }
            other => steps.add(other),
        }
    }
    rule.steps.append(&mut steps.finish());
    if let Some(result) =
        gravest.filter(|_| is_tolerated || !rule.steps.iter().any(|step| step.decisive))
    {
        rule.steps.extend(last_word(scene, result));
    }
    for result in results {
        let entry = report::result(scene.policy(), result, jiff::Timestamp::UNIX_EPOCH);
        let refuses = result.refuses;
        rule.results.push(ExplainedResult {
            result: entry.result,
            refuses,
            message: entry.message,
        });
        rule.changes.extend(result.effects.iter().filter_map(|effect| match effect {
            Effect::Generate { object, .. } => Some(Change::new(None, object)),
            Effect::MutateTarget { original, patched, .. } => {
                (original != patched).then(|| Change::new(Some(original), patched))
            }
            Effect::Delete => None,
        }));
    }
    rule
}

fn clause_field(scene: &PolicyContext<'_>, rule: &str, clause: &Clause) -> Option<Field> {
    if has_key(&clause.path, "matchResources") {
        scene.in_binding(rule, &clause.path)
    } else {
        scene.in_policy(&clause.path)
    }
}

fn not_matched(scene: &PolicyContext<'_>, clauses: &[Clause], rule: &mut RuleExplanation) {
    rule.matched = false;
    rule.other_kind = clauses.iter().all(|it| clause::is_for_other_kind(it, clauses));
    for unmet in clauses {
        let decisive = match rule.other_kind {
            true => matches!(unmet.subject, "kind" | "resource"),
            false => !clause::is_for_other_kind(unmet, clauses),
        };
        let step = clause::unmet(scene, unmet, clause_field(scene, &rule.name, unmet));
        rule.steps.push(Step { decisive, ..step });
    }
    if let Some(step) = clause::missing_autogen(scene, clauses) {
        rule.other_kind = false;
        rule.steps.push(step);
    }
}

/// The cause of a result that no comparison in the trace accounts for.
fn last_word(scene: &PolicyContext<'_>, result: &RuleResult) -> Option<Step> {
    let text = match (&result.cause, result.outcome) {
        _ if !result.exceptions.is_empty() => return None,
        (Cause::Classic(classic::Cause::ExistingViolation), _) => {
            "the object failed this rule before the update, and allowExistingViolations is on"
        }
        (Cause::Classic(classic::Cause::Unchanged), _) => {
            "the patch changes nothing: the values are there already, or its anchors select nothing"
        }
        (Cause::Classic(classic::Cause::NoElementChanged), _) => {
            "the patch changes no element of the foreach list"
        }
        (_, Outcome::Fail) => "this check failed",
        (_, Outcome::Error) => "the evaluation stopped here",
        (_, Outcome::Pass | Outcome::Warn | Outcome::Skip) => return None,
    };
    let in_resource = result.cause.resource_path().and_then(|path| scene.in_resource(&path));
    Some(Step::decisive(text, [scene.in_policy(&result.policy_path), in_resource]))
}
