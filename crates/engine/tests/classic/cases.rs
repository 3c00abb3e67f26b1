//! Runs every case in `tests/cases`.

use std::fs;

use kanon_engine::trace::{Event, Trace};
use kanon_engine::{Effect, PolicyResult};
use kanon_value::{Value, wildcard, yaml};

use crate::harness::{evaluate, policy_set};

fn lines(results: &[PolicyResult]) -> Vec<String> {
    let rules = results.iter().flat_map(|result| &result.rules);
    rules.map(|rule| format!("{} {}: {}", rule.rule, rule.outcome, rule.message())).collect()
}

fn effects(results: &[PolicyResult]) -> Value {
    let object = |effect: &Effect| match effect {
        Effect::Generate { object, .. } | Effect::MutateTarget { patched: object, .. } => {
            object.clone()
        }
        Effect::Delete => "delete".into(),
    };
    results
        .iter()
        .flat_map(|result| &result.rules)
        .flat_map(|rule| &rule.effects)
        .map(object)
        .collect()
}

fn check(case: &Value) -> Result<(), String> {
    let expect = |key: &str, found: &[String]| {
        let wanted = case.list_at(&[key]);
        let fits =
            |(wanted, found): (&Value, &String)| wildcard::matches(wanted.as_str().unwrap(), found);
        if wanted.len() == found.len() && wanted.iter().zip(found).all(fits) {
            Ok(())
        } else {
            Err(format!("{key}: {found:#?}"))
        }
    };
    let set = match policy_set(case) {
        Ok(set) => expect("errors", &[]).map(|()| set)?,
        Err(errors) => {
            return expect("errors", &errors.iter().map(ToString::to_string).collect::<Vec<_>>());
        }
    };
    let (results, object) = evaluate(case, &set, None);
    expect("results", &lines(&results))?;
    for (key, found) in
        [("patchedSpec", object.at(&["spec"]).clone()), ("effects", effects(&results))]
    {
        if case.get(key).is_some_and(|wanted| *wanted != found) {
            return Err(format!("{key}: {found}"));
        }
    }
    let denied = results.iter().any(|PolicyResult { policy, stage, rules, .. }| {
        let failure_policy = policy.traits().failure_policy;
        rules.iter().any(|rule| rule.blocks(policy.kind().family(), *stage, failure_policy, false))
    });
    if case.get("denied").is_some_and(|wanted| wanted.as_bool() != Some(denied)) {
        return Err(format!("denied: {denied}"));
    }
    let trace = Trace::default();
    expect("results", &lines(&evaluate(case, &set, Some(&trace)).0))
        .map_err(|error| format!("with a trace, {error}"))?;
    let gives_cause = |event: &Event| {
        matches!(
            event,
            Event::Result(_) | Event::NotMatched(_) | Event::Excluded(_) | Event::NoResult(_)
        )
    };
    if trace.take().iter().any(gives_cause) {
        Ok(())
    } else {
        Err("the trace gives no cause".into())
    }
}

#[test]
fn every_case_gives_its_results() {
    let (mut count, mut failures) = (0, Vec::new());
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_none_or(|extension| extension != "yaml") {
            continue;
        }
        let cases = yaml::parse(&fs::read_to_string(&path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        for case in cases.as_list().unwrap() {
            count += 1;
            failures.extend(
                check(case).err().map(|error| {
                    format!("{}: {}: {error}", path.display(), case.str_at(&["case"]))
                }),
            );
        }
    }
    assert!(
        count > 0 && failures.is_empty(),
        "{} of {count} cases failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
}
