//! What one evaluation, and compiling one policy, may spend.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};

use kanon_engine::{
    Compiled, Environment, Evaluation, Interruption, Limits, MAX_POLICY_BYTES, Origin, Outcome,
    Policy, PolicyResult, PolicySet, Request, Settings, Stage, Stop, compile, compile_partly,
};
use kanon_value::{Map, Value, message, value, yaml};

const SMALL: Limits = Limits { steps: 200_000, bytes: 4 << 20 };

/// Counts the questions, and says no from some question on.
#[derive(Default)]
struct Supervisor {
    refuses_after: Option<usize>,
    questions: Cell<usize>,
    most_bytes: Cell<usize>,
    asked_about: RefCell<String>,
}

impl Environment for Supervisor {
    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::UNIX_EPOCH
    }

    fn random_seed(&self) -> u64 {
        1
    }

    fn proceed(&self, policy: &Policy, bytes: usize) -> Result<(), Interruption> {
        self.questions.update(|count| count + 1);
        self.most_bytes.update(|most| most.max(bytes));
        self.asked_about.replace(policy.name().name.to_string());
        match self.refuses_after {
            Some(allowed) if self.questions.get() > allowed => Err(Interruption::Deadline),
            _ => Ok(()),
        }
    }
}

fn classic(kind: &str, name: &str, bodies: &[Value]) -> Value {
    let rule = |(index, body): (usize, &Value)| {
        let mut rule = body.clone();
        rule.set_at(&["name"], format!("r{index}"));
        if rule.get("match").is_none() {
            rule.set_at(&["match"], value!({"any": [{"resources": {"kinds": ["ConfigMap"]}}]}));
        }
        rule
    };
    let rules: Value = bodies.iter().enumerate().map(rule).collect();
    value!({"apiVersion": "kyverno.io/v1", "kind": kind, "metadata": {"name": name, "namespace": "a"}, "spec": {"rules": rules}})
}

fn validating(mut spec: Value) -> Value {
    let rule = value!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    spec.set_at(&["matchConstraints", "resourceRules"], vec![rule]);
    value!({"apiVersion": "policies.kyverno.io/v1beta1", "kind": "ValidatingPolicy", "metadata": {"name": "p"}, "spec": spec})
}

fn run(documents: &[Value], limits: Limits, supervisor: &Supervisor) -> Vec<PolicyResult> {
    let items = Vec::from_iter((0..1000).map(|item| item.to_string()));
    let labels: Map = items.iter().map(|item| (format!("l{item}"), "v")).collect();
    let object = value!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"name": "c", "namespace": "a", "annotations": Value::from(labels)},
        "data": {"items": items.join(","), "blob": "x".repeat(100_000)},
    });
    let set: PolicySet = documents.iter().map(|it| compile(it).unwrap().unwrap()).collect();
    let request = Request::create(Origin::Admission, object, "configmaps");
    let settings = Settings { limits, ..Settings::default() };
    let mut evaluation = Evaluation::new(&set, &request, supervisor, &settings);
    Stage::ALL.into_iter().flat_map(|stage| evaluation.run(stage, |_| true)).collect()
}

fn stops(documents: &[Value], limits: Limits) -> Vec<Option<Stop>> {
    run(documents, limits, &Supervisor::default()).iter().map(PolicyResult::stop).collect()
}

fn equals(key: &str, value: &str) -> Value {
    value!({"all": [{"key": key, "operator": "Equals", "value": value}]})
}

fn for_each_item(mut body: Value) -> Value {
    body.set_at(&["list"], "split(request.object.data.items, ',')");
    value!({"foreach": [body]})
}

fn endless() -> Value {
    let never = value!({"deny": {"conditions": equals("{{element}}", "never")}});
    value!({"validate": for_each_item(for_each_item(for_each_item(never)))})
}

fn cheap() -> Value {
    value!({"validate": {"pattern": {"data": {"items": "?*"}}}})
}

#[test]
fn nothing_turns_running_out_into_a_verdict() {
    let slow = "regex_match('(x+x+){40}y', request.object.data.blob)";
    let wildcard = format!("*{}y*", "x?".repeat(1000));
    let variable = format!("{{{{ {slow} || 'a' }}}}");
    let many = Vec::from_iter((0..1000).map(|item| format!("*{item}y")));
    let wanted: Map = (0..1000).map(|item| (format!("l{item}*"), "v")).collect();
    let split = "{{split(request.object.data.items, ',')}}";
    let bodies = [
        endless(),
        value!({"preconditions": equals(&variable, "b"), "validate": {"deny": {}}}),
        value!({"context": [{"name": "v", "variable": {"jmesPath": slow, "default": "a"}}], "validate": {"deny": {"conditions": equals("{{v}}", "b")}}}),
        value!({"validate": {"anyPattern": [{"data": {"blob": wildcard}}, {"data": {"blob": "*"}}]}}),
        value!({"validate": {"pattern": {"data": {"blob": format!("!{wildcard}")}}}}),
        value!({"validate": {"message": variable, "deny": {}}}),
        value!({"validate": {"deny": {"conditions": [{"key": split, "operator": "AnyIn", "value": many}]}}}),
        value!({"mutate": {"patchStrategicMerge": {"data": {"(blob)": wildcard, "a": "b"}}}}),
        value!({"mutate": for_each_item(for_each_item(value!({"patchStrategicMerge": {"data": {"a": "b"}}})))}),
        value!({"match": {"resources": {"kinds": ["ConfigMap"], "annotations": Value::from(wanted)}}, "validate": {"deny": {}}}),
    ];
    let endless_cel = "lists.range(999).all(a, lists.range(999).all(b, object.kind != '')) || true";
    let conditions =
        value!([{"name": "a", "expression": endless_cel}, {"name": "b", "expression": "false"}]);
    let cel = [
        validating(value!({"validations": [{"expression": endless_cel}]})),
        validating(
            value!({"failurePolicy": "Ignore", "matchConditions": conditions, "validations": [{"expression": "true"}]}),
        ),
    ];
    for policy in bodies.map(|body| classic("ClusterPolicy", "p", &[body])).into_iter().chain(cel) {
        let results = run(std::slice::from_ref(&policy), SMALL, &Supervisor::default());
        let [PolicyResult { rules, patched: None, .. }] = results.as_slice() else {
            panic!("{results:?} of {:.300}", policy.to_string())
        };
        let found: Vec<_> = rules.iter().map(|rule| (rule.outcome, rule.message())).collect();
        let message = "the evaluation exceeded the limit of 200000 steps for one policy";
        assert_eq!(found, [(Outcome::Error, message.into())], "{:.300}", policy.to_string());
    }
}

#[test]
fn an_exception_that_runs_out_exempts_nothing() {
    let conditions = value!({"all": [{"key": "{{request.object.data.blob}}", "operator": "NotEquals", "value": format!("*{}y*", "x?".repeat(1000))}]});
    let exception = value!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e", "namespace": "a"}, "spec": {
        "exceptions": [{"policyName": "p", "ruleNames": ["r0"]}],
        "match": {"any": [{"resources": {"kinds": ["ConfigMap"]}}]},
        "conditions": conditions,
    }});
    let documents = [classic("ClusterPolicy", "p", &[cheap()]), exception];
    assert_eq!(stops(&documents, SMALL), [Some(Stop::Steps(SMALL.steps))]);
}

#[test]
fn the_later_rules_that_match_have_no_verdict_either() {
    let other = value!({"match": {"resources": {"kinds": ["ConfigMap"], "names": ["other"]}}, "validate": {"deny": {}}});
    let policy = classic("ClusterPolicy", "p", &[cheap(), endless(), other, cheap()]);
    let results = run(&[policy], SMALL, &Supervisor::default());
    let found: Vec<_> = results[0].rules.iter().map(|it| (it.rule.as_str(), it.outcome)).collect();
    assert_eq!(found, [("r0", Outcome::Pass), ("r1", Outcome::Error), ("r3", Outcome::Error)]);
}

#[test]
fn namespaced_policies_share_a_budget_that_is_not_the_clusters() {
    let policies = [
        classic("ClusterPolicy", "a", &[endless()]),
        classic("Policy", "b", &[cheap()]),
        classic("Policy", "c", &[endless()]),
        classic("Policy", "d", &[cheap()]),
        classic("ClusterPolicy", "e", &[cheap()]),
    ];
    let shared = Some(Stop::SharedSteps(SMALL.steps));
    assert_eq!(
        stops(&policies, SMALL),
        [Some(Stop::Steps(SMALL.steps)), None, shared, shared, None]
    );
}

#[test]
fn an_interruption_ends_the_policy_at_once() {
    let supervisor = Supervisor { refuses_after: Some(3), ..Supervisor::default() };
    let results = run(&[classic("Policy", "p", &[endless()])], Limits::default(), &supervisor);
    assert_eq!(results[0].rules[0].interruption(), Some(Interruption::Deadline));
    assert_eq!((supervisor.questions.get(), supervisor.asked_about.take()), (4, "p".into()));
}

#[test]
fn what_is_kept_counts_across_policies_and_what_is_dropped_does_not() {
    let limits = Limits { steps: Limits::default().steps, ..SMALL };
    let copies = |kind, name, count: usize| {
        let copy = value!({"list": format!("split(request.object.data.items, ',')[:{count}]"), "apiVersion": "v1", "kind": "ConfigMap", "name": "c{{element}}", "namespace": "a", "data": {"data": {"v": "{{element}}{{request.object.data.blob}}"}}});
        classic(kind, name, &[value!({"generate": {"foreach": [copy]}})])
    };
    let supervisor = Supervisor::default();
    let results = run(&[copies("ClusterPolicy", "p", 1000)], limits, &supervisor);
    assert_eq!(results[0].stop(), Some(Stop::Bytes(limits.bytes)));
    assert!(results[0].rules[0].effects.is_empty());
    assert!((limits.bytes * 3 / 4..=limits.bytes).contains(&supervisor.most_bytes.get()));

    let policies = [
        copies("Policy", "a", 15),
        copies("Policy", "b", 15),
        copies("ClusterPolicy", "c", 30),
        copies("ClusterPolicy", "d", 30),
    ];
    let [half, whole] = [limits.bytes / 2, limits.bytes].map(|it| Some(Stop::Bytes(it)));
    assert_eq!(stops(&policies, limits), [None, half, None, whole]);

    let key = "{{element}}{{request.object.data.blob}}";
    let passing = for_each_item(value!({"deny": {"conditions": equals(key, "never")}}));
    assert_eq!(stops(&[classic("Policy", "p", &[value!({"validate": passing})])], limits), [None]);
}

/// Runs `body` on a Pod with `count` containers, and counts the steps by the supervisor's questions.
fn on_containers(body: &Value, count: usize) -> (usize, PolicyResult) {
    let container =
        |it| value!({"name": format!("c{it}"), "image": format!("i{it}"), "args": ["a"]});
    let containers = Value::from_iter((0..count).map(container));
    let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {"containers": containers}});
    let mut body = body.clone();
    body.set_at(&["match"], value!({"any": [{"resources": {"kinds": ["Pod"]}}]}));
    let set =
        PolicySet::from_iter(compile(&classic("ClusterPolicy", "p", &[body])).map(Result::unwrap));
    let (request, settings) =
        (Request::create(Origin::Admission, pod, "pods"), Settings::default());
    let supervisor = Supervisor::default();
    let mut evaluation = Evaluation::new(&set, &request, &supervisor, &settings);
    let result = Stage::ALL.map(|stage| evaluation.run(stage, |_| true)).concat().remove(0);
    assert!(!result.has(Outcome::Error), "{result:?}");
    (supervisor.questions.get(), result)
}

#[track_caller]
fn assert_linear(body: &Value, count: usize) -> PolicyResult {
    let ((few, result), (many, _)) = (on_containers(body, count), on_containers(body, 10 * count));
    assert!(few > 1 && many <= 13 * few, "{few} and {many} for {body}");
    result
}

#[test]
fn set_operators_take_linear_steps() {
    let (names, images) =
        ("{{request.object.spec.containers[].name}}", "{{request.object.spec.containers[].image}}");
    // Each has to look at every key.
    let cases = [
        ("In", names),
        ("NotIn", names),
        ("AllIn", names),
        ("AnyNotIn", names),
        ("AnyIn", images),
        ("AllNotIn", images),
    ];
    for (operator, value) in cases {
        let conditions = value!({"all": [{"key": names, "operator": operator, "value": value}]});
        assert_linear(&value!({"validate": {"deny": {"conditions": conditions}}}), 3000);
    }
}

#[test]
fn mutations_of_every_element_take_linear_steps() {
    let merge = |item| value!({"patchStrategicMerge": {"spec": {"containers": [item]}}});
    let operation = |text: &str| value!({"patchesJson6902": format!("- {{{text}}}")});
    let by_name = merge(value!({"name": "{{element.name}}", "tty": true}));
    let mut argument = operation(
        "op: replace, path: '/spec/containers/{{elementIndex0}}/args/{{elementIndex1}}', value: b",
    );
    argument.set_at(&["list"], "element.args");
    let label = value!({"labels": {"{{element.name}}": "a"}});
    let changes = [
        (by_name, value!({"tty": true})),
        (merge(value!({"(name)": "{{element.name}}", "+(tty)": true})), value!({"tty": true})),
        (merge(value!({"(image)": "{{element.image}}", "image": "b"})), value!({"image": "b"})),
        (merge(value!({"(name)": "{{element.name}}", "+(image)": "b"})), value!({})),
        (
            value!({"patchStrategicMerge": {"metadata": label, "spec": {"containers": [{"<(image)": "{{element.image}}"}]}}}),
            value!({}),
        ),
        (
            operation("op: add, path: '/spec/containers/{{elementIndex}}/tty', value: true"),
            value!({"tty": true}),
        ),
        (value!({"foreach": [argument]}), value!({"args": ["b"]})),
    ];
    let each = |mut body: Value| {
        body.set_at(&["list"], "request.object.spec.containers");
        value!({"mutate": {"foreach": [body]}})
    };
    let at_once =
        (value!({"mutate": merge(value!({"(name)": "*", "tty": true}))}), value!({"tty": true}));
    for (body, change) in
        changes.map(|(body, change)| (each(body), change)).into_iter().chain([at_once])
    {
        let Some(patched) = assert_linear(&body, 500).patched else {
            assert_eq!(change, value!({}));
            continue;
        };
        let expected = (0..500).map(|it| {
            let mut container =
                value!({"name": format!("c{it}"), "image": format!("i{it}"), "args": ["a"]});
            change
                .as_map()
                .unwrap()
                .iter()
                .for_each(|(key, it)| container.set_at(&[key], it.clone()));
            container
        });
        assert_eq!(patched.list_at(&["spec", "containers"]), Vec::from_iter(expected), "{body}");
    }
    let removed = assert_linear(
        &each(operation("op: remove, path: '/spec/containers/{{elementIndex}}'")),
        500,
    );
    assert_eq!(removed.patched.unwrap().at(&["spec", "containers"]), &value!([]));
}

#[test]
fn a_loop_holds_what_it_adds_and_not_what_it_overwrites() {
    let text = "{{element}}{{request.object.data.blob}}";
    let limits = Limits { steps: Limits::default().steps, ..SMALL };
    for (key, stop) in [("same", None), ("k{{element}}", Some(Stop::Bytes(SMALL.bytes)))] {
        let operations = format!("- {{op: add, path: '/data/{key}', value: '{text}'}}");
        for body in [
            value!({"patchStrategicMerge": {"data": {key: text}}}),
            value!({"patchesJson6902": operations}),
        ] {
            let policy = classic("ClusterPolicy", "p", &[value!({"mutate": for_each_item(body)})]);
            assert_eq!(stops(&[policy], limits), [stop]);
        }
    }
}

#[test]
fn a_long_message_is_cut_before_it_is_kept() {
    let denying =
        value!({"validate": {"message": "{{request.object.data.blob}}".repeat(5), "deny": {}}});
    let results =
        run(&[classic("Policy", "p", &[denying])], Limits::default(), &Supervisor::default());
    let rule = &results[0].rules[0];
    assert_eq!(rule.message(), "x".repeat(message::MAX_BYTES) + message::CUT_MARK);
    assert!(rule.outcome == Outcome::Fail && rule.weight() < 2 * message::MAX_BYTES);
}

#[test]
fn a_small_policy_cannot_compile_to_a_large_one() {
    let (long, copies) = ("x".repeat(100_000), vec!["$(/a)"; 1000]);
    let bodies = [
        value!({"validate": {"pattern": {"a": long, "b": copies}}}),
        value!({"validate": {"pattern": {long.clone(): vec!["{{a}}"; 1000]}}}),
        value!({"validate": {"pattern": {"a": "|".repeat(500_000)}}}),
    ];
    for body in bodies {
        let errors =
            compile_partly(&classic("Policy", "p", &[cheap(), body])).unwrap().unwrap_err();
        assert!(errors.iter().any(|it| it.cause.contains("limit of 32 MiB")), "{errors:?}");
    }
    let weight = |expression: &str| {
        let policy =
            validating(value!({"validations": vec![value!({"expression": expression}); 100]}));
        compile(&policy).unwrap().unwrap().weight()
    };
    assert!(weight("object.a in lists.range(50000)") < 4 * weight("object.a in lists.range(5)"));
}

#[test]
fn a_rule_that_does_not_compile_leaves_the_others_in_force() {
    let broken = [
        value!({"validate": {"deny": {"conditions": equals("{{a b}}", "c")}}}),
        value!({"validate": {"failureAction": 1}}),
    ];
    for broken in broken {
        let document = classic("ClusterPolicy", "p", &[broken.clone(), cheap()]);
        let Some(Ok(Compiled::Policy(policy))) = compile_partly(&document) else { panic!() };
        let body = policy.as_rules().unwrap();
        assert_eq!(Vec::from_iter(body.rules().iter().map(|rule| rule.name())), ["r1"]);
        assert_eq!(body.left_out(), ["r0"]);
        assert_eq!(compile(&document).unwrap().unwrap_err(), policy.gaps());
        assert!(compile_partly(&classic("ClusterPolicy", "p", &[broken])).unwrap().is_err());
    }
}

fn yaml_files(folder: &Path, found: &mut Vec<PathBuf>) {
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_string_lossy().into_owned();
        if path.is_dir() && !name.starts_with('.') {
            yaml_files(&path, found);
        } else if name.ends_with(".yaml") {
            found.push(path);
        }
    }
}

/// As large as etcd stores: 100 containers with 250 variables each.
fn largest_pod() -> Value {
    let container = |index: usize| {
        let variable = |n| value!({"name": format!("VARIABLE_{n}"), "value": format!("value-of-variable-{index}-{n}")});
        value!({
            "name": format!("c{index}"), "image": format!("registry.example.com/team/app{index}:1.0"),
            "env": Value::from_iter((0..250).map(variable)),
            "ports": [{"containerPort": 8000 + index}],
            "volumeMounts": [{"name": format!("v{index}"), "mountPath": "/data"}],
        })
    };
    let volume = |index| value!({"name": format!("v{index}"), "emptyDir": {}});
    value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "default", "labels": {"app": "a"}}, "spec": {
        "containers": Value::from_iter((0..100).map(container)),
        "volumes": Value::from_iter((0..100).map(volume)),
    }})
}

#[test]
#[ignore = "needs KANON_CORPUS"]
fn the_library_stays_far_below_the_limits_on_the_largest_pod() {
    let (mut files, pod) = (Vec::new(), largest_pod());
    yaml_files(&Path::new(&std::env::var("KANON_CORPUS").unwrap()).join("policies"), &mut files);
    assert!(pod.json_size() > 1_400_000 && files.len() > 500);
    let request = Request::create(Origin::Admission, pod, "pods");
    let mut costs = Vec::new();
    for file in files {
        let documents = yaml::parse_all(&std::fs::read_to_string(&file).unwrap());
        for compiled in documents.iter().flatten().filter_map(|it| compile(it)?.ok()) {
            assert!(compiled.weight() < MAX_POLICY_BYTES / 64, "{}", file.display());
            let (set, supervisor) = (PolicySet::from_iter([compiled]), Supervisor::default());
            let is_enough = |steps: &u64| {
                // A quarter of the memory that a controller of 128 MiB gives.
                let settings = Settings {
                    limits: Limits { steps: *steps, bytes: 5 << 20 },
                    ..Settings::default()
                };
                let mut evaluation = Evaluation::new(&set, &request, &supervisor, &settings);
                let results = Stage::ALL.map(|stage| evaluation.run(stage, |_| true)).concat();
                results.iter().all(|result| result.stop().is_none())
            };
            let steps =
                [50, 20, 10].map(|part| Limits::default().steps / part).into_iter().find(is_enough);
            costs.push((steps.unwrap_or(u64::MAX), supervisor.most_bytes.get(), file.clone()));
        }
    }
    costs.sort_by_key(|cost| std::cmp::Reverse(cost.1));
    println!("the most bytes: {:#?}", &costs[..4]);
    costs.sort_by_key(|cost| std::cmp::Reverse(cost.0));
    println!("the most steps: {:#?}", &costs[..2]);
    assert!(costs[0].0 <= Limits::default().steps / 10);
}
