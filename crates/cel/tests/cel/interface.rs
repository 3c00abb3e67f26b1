//! Variables, usage, traces and results.

use std::sync::Arc;

use kanon_cel::{Arena, Effect, Env, Evaluation, Output, Type};
use kanon_value::{Value, value};

use crate::fixture::{Recorder, check_with, kyverno, pod};

fn define(env: &mut Env, name: &str, source: &str) {
    env.define_variable(name, env.compile(source).unwrap());
}

fn with_output<T>(object: &Value, source: &str, read: impl FnOnce(Output<'_>) -> T) -> T {
    let program = kyverno().compile(source).unwrap();
    let (arena, inputs, host) = (Arena::new(), [object.clone()], Recorder::default());
    read(Evaluation::new(&arena, &inputs, &host).run(&program).unwrap())
}

#[test]
fn a_variable_is_evaluated_once_and_only_if_read() {
    let mut env = kyverno();
    define(&mut env, "a", "resource.Get('v1', 'pods', 'n', 'a').metadata.name");
    define(&mut env, "unread", "resource.Get('v1', 'pods', 'n', 'b')");
    define(&mut env, "twice", "variables.a + variables.a");
    let programs = ["variables.twice", "variables.?a.value()"].map(|it| env.compile(it).unwrap());
    let (arena, inputs, host) = (Arena::new(), [pod()], Recorder::default());
    let evaluation = Evaluation::new(&arena, &inputs, &host);
    assert_eq!(
        programs.each_ref().map(|it| evaluation.run(it).unwrap().to_str().unwrap()),
        ["aa", "a"]
    );
    assert_eq!(*host.calls.borrow(), ["get v1 pods in 'n' a"]);
    assert_eq!(
        evaluation.variables(|_| true),
        [("a".into(), Ok("a".into())), ("twice".into(), Ok("aa".into()))]
    );
}

#[test]
fn clones_of_an_environment_keep_their_own_variables() {
    let programs = ["1", "2"].map(|source| {
        let mut env = kyverno();
        define(&mut env, "x", source);
        env.compile("variables.x").unwrap()
    });
    let (arena, inputs, host) = (Arena::new(), [pod()], Recorder::default());
    let evaluation = Evaluation::new(&arena, &inputs, &host);
    assert_eq!(programs.each_ref().map(|it| evaluation.run(it).unwrap().to_string()), ["1", "2"]);
}

#[test]
fn declarations() {
    let mut env = kyverno();
    env.declare("request", Type::kyverno_request(), 1);
    env.declare_function("verify", vec![Type::String, Type::list(Type::Dyn)], Type::String);
    define(&mut env, "plain", "object.nope");
    env.name_variables_in_errors();
    define(&mut env, "named", "variables.plain");
    let table = r#"
        variables.plain => error: no such key: nope
        variables.named => error: composited variable "named" fails to evaluate: no such key: nope
        request.userInfo.username => error: no such attribute(s): request
        request.user => refused: undefined field 'user'
        verify(object.kind, [1]) => "verified [\"Pod\", [1]]"
        verify(1) => refused: found no matching overload for 'verify' applied to '(int)'
    "#;
    check_with(&env, &pod(), &Recorder::default(), table);
    let program = env.compile("verify('', [])").unwrap();
    assert!(program.uses(Effect::Function) && program.may_block());
}

#[test]
fn usage_includes_variables() {
    let mut env = kyverno();
    define(&mut env, "labels", "object.metadata.labels");
    define(&mut env, "remote", "http.Get('https://a.test')");
    let may_read =
        |source: &str| env.compile(source).unwrap().may_read(0, &["metadata", "managedFields"]);
    let many: Vec<_> = (0..300).map(|index| format!("object.f{index}")).collect();
    let many = format!("[object.metadata.managedFields, {}]", many.join(", "));
    for source in [
        "object",
        "object.metadata[object.kind]",
        "has(object.metadata.managedFields)",
        "dyn(object).metadata",
        &many,
    ] {
        assert!(may_read(source), "{source}");
    }
    for source in [
        "variables.labels",
        "has(object.metadata)",
        "object.?metadata['name']",
        "[1].map(object, object)",
    ] {
        assert!(!may_read(source), "{source}");
    }
    let local = env.compile("[variables.labels, dyn(time.now())]").unwrap();
    assert!(local.reads(0) && local.uses(Effect::Clock) && !local.may_block());
    assert!(env.compile("variables.remote").unwrap().may_block());
}

#[test]
fn a_trace_has_each_part_in_order() {
    let source = "object.spec.containers.exists(c, c.name == 'a' && c.nope)";
    let program = kyverno().compile(source).unwrap();
    let (arena, inputs, host) = (Arena::new(), [pod()], Recorder::default());
    let mut steps = Vec::new();
    assert!(Evaluation::new(&arena, &inputs, &host).trace(&program, &mut steps).is_err());
    let steps: Vec<_> = steps.into_iter().map(|step| (&source[step.span], step.value)).collect();
    let missing = || Err("no such key: nope".to_owned());
    assert_eq!(
        steps[1..4],
        [("c.name", Ok("a".into())), ("c.name == 'a'", Ok(true.into())), ("c.nope", missing())]
    );
    assert_eq!(steps.last(), Some(&(source, missing())));
}

#[test]
fn json_is_shared_with_the_input() {
    let pod = pod();
    let patches =
        with_output(&pod, "[JSONPatch{op: 'add', value: object.spec}]", |it| it.to_json().unwrap());
    let patch = &patches.as_list().unwrap()[0];
    assert_eq!(*patch, value!({"op": "add", "value": pod.at(&["spec"])}));
    assert!(
        matches!((patch.at(&["value"]), pod.at(&["spec"])), (Value::Map(a), Value::Map(b)) if Arc::ptr_eq(a, b))
    );
}

#[test]
fn what_has_no_json_form() {
    for source in ["{1: 2}", "0.0 / 0.0", "optional.none()", "int"] {
        assert!(with_output(&pod(), source, |output| output.to_json().is_err()), "{source}");
    }
    assert_eq!(with_output(&pod(), "{1: 2}", |output| output.describe()), value!("{1: 2}"));
    let error = with_output(&pod(), "object.kind", |output| output.to_bool().unwrap_err());
    assert_eq!(error.to_string(), "unsupported native conversion from string to 'bool'");
}

#[test]
fn initialisers_are_named_after_their_fields() {
    let names = |source| {
        with_output(&pod(), source, |it| it.check_object_names().map_err(|it| it.to_string()))
    };
    assert_eq!(names("Object{spec: Object.spec{containers: [Object.spec.containers{}]}}"), Ok(()));
    let expected = "unexpected type name \"Object.x\", expected \"Object.spec.a\", which matches \
                    field name path from root Object type";
    assert_eq!(names("[JSONPatch{value: Object.spec{a: Object.x{}}}]"), Err(expected.into()));
}
