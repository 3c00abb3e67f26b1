//! Policies and resources that are too large to write out as cases.

use kanon_engine::Outcome;
use kanon_value::{Map, Value, value};

use crate::harness::{evaluate, policy_set};

fn assert_error(rules: Value, spec: Value, wanted: &str) {
    let mut case = Value::from(Map::from_iter([("rules", rules)]));
    case.set_at(&["object", "spec"], spec);
    let (results, _) = evaluate(&case, &policy_set(&case).unwrap(), None);
    let last = results.last().unwrap().rules.last().unwrap();
    let message = last.message();
    assert!(last.outcome == Outcome::Error && message.contains(wanted), "{message:.300}");
}

fn denying(key: &str) -> Value {
    value!({"deny": {"conditions": [{"key": key, "operator": "Equals", "value": 1}]}})
}

#[test]
fn a_long_chain_of_context_entries_does_not_overflow_the_stack() {
    let chains: [fn(usize) -> Value; 3] = [
        |n| value!({"name": format!("v{}", n + 1), "variable": {"jmesPath": format!("v{n}")}}),
        |n| value!({"name": format!("v{}", n + 1), "variable": {"value": [format!("{{{{v{n}}}}}")]}}),
        |_| value!({"name": "v5000", "apiCall": {"urlPath": "/api"}}),
    ];
    for entry in chains {
        let context: Value = (0..5000).map(entry).collect();
        let rules = value!([{"context": context, "validate": denying("{{v5000}}")}]);
        assert_error(rules, Value::Null, "more than 100 context entries, lists and maps deep");
    }
}

#[test]
fn variables_in_a_resource_cannot_exhaust_the_stack_memory_or_time() {
    let rules = value!([{"validate": denying("{{request.object.spec.read}}")}]);
    let nested =
        (0..190).fold(value!("{{request.object.spec.read}}"), |inner, _| vec![inner].into());
    assert_error(rules.clone(), value!({"read": nested}), "lists and maps deep");

    let (long, many) = ("x".repeat(1 << 20), |text: &str| vec![text.to_owned(); 1000]);
    for read in [
        value!(many("a{{request.object.spec.long}}")),
        value!(many("{{starts_with(request.object.spec.long, 'y')}}")),
        value!({long.clone(): many("{{'a'}}")}),
    ] {
        assert_error(rules.clone(), value!({"read": read, "long": long}), "limit");
    }
}

#[test]
fn mutations_cannot_double_an_object_without_end() {
    let rule = |n: usize| {
        let spec = value!({format!("copy{n}"): "{{request.object.spec}}"});
        value!({"name": format!("r{n}"), "mutate": {"patchStrategicMerge": {"spec": spec}}})
    };
    let spec = value!({"text": "x".repeat(100_000)});
    assert_error((0..60).map(rule).collect(), spec, "larger than 16 MiB");
}
