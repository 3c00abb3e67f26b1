//! Patterns and patches on generated input.

use kanon_engine::{Outcome, patch};
use kanon_value::{Map, Value, value};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::harness::{evaluate, policy_set, request};

const KEYS: &[&str] = &["name", "containers", "image", "ports", "a/b", "~", "0"];
const ANCHORED_KEYS: &[&str] = &[
    "name",
    "containers",
    "image",
    "ports",
    "(name)",
    "<(image)",
    "=(ports)",
    "^(containers)",
    "X(0)",
    "+(image)",
    "$patch",
];
const TEXTS: &[&str] = &["web", "db", "", "é", "1Gi", "5m"];
const OPERATORS: &[&str] = &[
    "web",
    "*",
    "?*",
    "!db",
    ">1Gi",
    "1-5",
    "1!-5",
    "a|b&!c",
    "{{request.object.spec}}",
    "x{{ @ }}",
    "{{nothing}}",
    "{{",
    "$(./../name)",
    "$(",
    "delete",
    "replace",
];

fn tree(keys: &'static [&'static str], texts: &'static [&'static str]) -> BoxedStrategy<Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        (-2..9i64).prop_map(Value::from),
        select(texts).prop_map(Value::from),
    ];
    let branches = move |inner: BoxedStrategy<Value>| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((select(keys), inner), 0..4)
                .prop_map(|entries| Map::from_iter(entries).into()),
        ]
    };
    leaf.prop_recursive(4, 32, 4, branches).boxed()
}

fn operation() -> impl Strategy<Value = Value> {
    let pointer = || {
        prop::collection::vec(
            select(&["name", "containers", "0", "1", "-", "-1", "~0", ""][..]),
            0..4,
        )
    };
    let join = |tokens: Vec<&str>| {
        tokens.iter().fold("/spec".to_owned(), |path, token| path + "/" + token)
    };
    (select(&["add", "remove", "replace", "move", "copy", "test"][..]), pointer(), pointer(), tree(KEYS, TEXTS))
        .prop_map(move |(op, path, from, value)| value!({ "op": op, "path": join(path), "from": join(from), "value": value }))
}

/// The patch that admission would return must rebuild exactly what the engine made.
fn check_mutation(mutate: &Value, spec: &Value) -> Result<(), TestCaseError> {
    let case = value!({ "rules": [{ "mutate": mutate }], "object": { "spec": spec } });
    let set =
        policy_set(&case).map_err(|_| TestCaseError::reject("the policy does not compile"))?;
    let (before, (results, after)) = (request(&case).object, evaluate(&case, &set, None));
    prop_assert_eq!(results.iter().any(|result| result.has(Outcome::Pass)), before != after);
    prop_assert_eq!(patch::apply(&before, &patch::diff(&before, &after)), Ok(after));
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::with_cases(500) })]

    #[test]
    fn a_diff_rebuilds_its_target(before in tree(KEYS, TEXTS), after in tree(KEYS, TEXTS)) {
        prop_assert_eq!(patch::apply(&before, &patch::diff(&before, &after)), Ok(after));
    }

    #[test]
    fn any_pattern_gives_one_result(pattern in tree(ANCHORED_KEYS, OPERATORS), spec in tree(KEYS, TEXTS)) {
        let case = value!({ "rules": [{ "validate": { "pattern": { "spec": pattern } } }], "object": { "spec": spec } });
        let (results, _) = evaluate(&case, &policy_set(&case).unwrap(), None);
        let messages: Vec<String> = results.iter().flat_map(|result| &result.rules).map(|rule| rule.message()).collect();
        prop_assert!(matches!(messages.as_slice(), [message] if !message.is_empty()), "{messages:?}");
    }

    #[test]
    fn a_merge_is_returned_as_a_patch(overlay in tree(ANCHORED_KEYS, OPERATORS), spec in tree(KEYS, TEXTS)) {
        check_mutation(&value!({ "patchStrategicMerge": { "spec": overlay } }), &spec)?;
    }

    #[test]
    fn a_json_patch_is_returned_as_a_patch(operations in prop::collection::vec(operation(), 1..3), spec in tree(KEYS, TEXTS)) {
        check_mutation(&value!({ "patchesJson6902": Value::from(operations).to_string() }), &spec)?;
    }
}
