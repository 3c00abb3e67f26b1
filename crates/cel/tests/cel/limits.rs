//! Every bound refuses what is past it, and what is just inside fits a thread's default stack.

use kanon_cel::{Arena, Env, Evaluation};
use kanon_value::{Budget, Exhausted};

use crate::fixture::{Recorder, answer, kyverno, pod};

const MEMORY: &str = "error: operation cancelled: memory limit exceeded";

fn run(env: &Env, source: &str) -> String {
    let run = || answer(env, &pod(), &Recorder::default(), source);
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, run).unwrap().join().unwrap())
}

fn nest(before: &str, core: &str, after: &str, levels: usize) -> String {
    [&before.repeat(levels), core, &after.repeat(levels)].concat()
}

/// `last`, where `x` is `first` after `step` has been applied to it `times`.
fn compound(first: &str, step: &str, times: usize, last: &str) -> String {
    format!("cel.bind(x, {first}, {})", nest(&format!("cel.bind(x, {step}, "), last, ")", times))
}

#[test]
fn nesting() {
    for (before, after, levels) in [
        ("(", ")", 245),
        ("[", "]", 245),
        ("{'a': ", "}", 245),
        ("Object{a: ", "}", 245),
        ("string(", ")", 245),
        ("object.?a[?", "]", 245),
        ("false ? '' : ", "", 245),
        ("", " + 'a'", 245),
        ("", ".trim()", 245),
        ("cel.bind(x, 1, ", ")", 245),
        ("[1].map(x, ", ")", 195),
        ("dyn(true && ", ")", 120),
    ] {
        let inside = run(&kyverno(), &nest(before, "object.kind", after, levels));
        assert!(!inside.starts_with("refused"), "{before}{after}: {inside}");
        let outside = run(&kyverno(), &nest(before, "object.kind", after, 2_000));
        assert_eq!(outside, "refused: expression recursion limit exceeded: 250", "{before}{after}");
    }
}

#[test]
fn chains_of_variables_and_bindings() {
    const TOO_DEEP: &str = "expression and its variables nest deeper than 400 levels";
    let mut env = kyverno();
    env.define_variable("v", env.compile(&compound("object", "[x]", 40, "x == x")).unwrap());
    let mut deepest = env.clone();
    let refusal = loop {
        match env.compile("[1].all(x, variables.v)") {
            Ok(program) => {
                deepest = env.clone();
                env.define_variable("v", program);
            }
            Err(error) => break error,
        }
    };
    assert_eq!(refusal.issues()[0].message, TOO_DEEP);
    assert_eq!(run(&deepest, "[1].all(x, variables.v)"), "true");
    let deep_steps = compound("1", &nest("int(", "x", ")", 100), 100, "x");
    assert_eq!(run(&kyverno(), &deep_steps), format!("refused: {TOO_DEEP}"));
}

#[test]
fn long_sources() {
    assert_eq!(run(&kyverno(), &vec!["object.kind == 'Pod'"; 4_000].join("&&")), "true");
    let refused = "refused: expression code point size exceeds limit: size: 100001, limit 100000";
    assert_eq!(run(&kyverno(), &"1".repeat(100_001)), refused);
    let mut env = kyverno();
    (0..200).for_each(|index| {
        env.define_variable(&format!("v{index}"), kyverno().compile("1").unwrap())
    });
    let refused = "refused: expression may read variables more than 10000 times";
    assert_eq!(run(&env, &format!("[{}]", "variables,".repeat(60))), refused);
}

#[test]
fn runaway_expressions() {
    let doubled = |last| compound("object", "[x, x]", 60, last);
    let too_large = "error: operation cancelled: result size limit exceeded";
    for (source, expected) in [
        (compound("object.kind", "x + x", 60, "x"), MEMORY),
        (compound("[object]", "x + x", 60, "x"), MEMORY),
        (compound("object.kind", "x.replace('', x)", 6, "x"), MEMORY),
        (doubled("json.marshal(x)"), too_large),
    ] {
        assert_eq!(run(&kyverno(), &source), expected, "{source}");
    }
    assert!(run(&kyverno(), &doubled("x")).ends_with('…'));
}

#[test]
fn one_budget_is_shared_and_its_end_is_not_absorbed() {
    for source in [
        "lists.range(999).all(a, lists.range(999).all(b, object.nope || true)) || true",
        &compound("object.kind", "[x, x]", 60, "x == x"),
        &compound("object.kind", "{'a': x, 'b': x}", 60, "[x].exists(y, y in [x])"),
        &compound("object.kind", "[x, x]", 60, "dyn(x).flatten(100)"),
        &compound("object.kind", "[x, x]", 60, "'%s'.format([x])"),
        "lists.range(9999).distinct()",
        "lists.range(1000).all(i, !'a'.matches('\\\\pL{3}' + string(i)) || true)",
        "lists.range(200).all(i, has(resource.Get('v1', 'pods', '', 'a').metadata)) || true",
    ] {
        let (program, next) =
            (kyverno().compile(source).unwrap(), kyverno().compile("true").unwrap());
        let (arena, inputs, host) = (Arena::new(), [pod()], Recorder::default());
        let budget = Budget::new(100_000, Budget::BYTES);
        let evaluation = Evaluation::new(&arena, &inputs, &host).with_budget(&budget);
        assert!(evaluation.run(&program).unwrap_err().is_limit(), "{source}");
        assert_eq!(budget.check(), Err(Exhausted::Steps(100_000)));
        assert!(evaluation.run(&next).unwrap_err().is_limit());
    }
}

#[test]
fn building_a_list_takes_linear_cost() {
    let source = "lists.range(100000).map(x, x + 1).filter(x, x % 2 == 0).size()";
    assert_eq!(run(&kyverno(), source), "50000");
}
