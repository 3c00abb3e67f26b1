//! A policy whose footprint finds two Pods alike gives them the same verdict.

use std::path::PathBuf;

use fastrand::Rng;
use kanon_advisor::workload::user_named;
use kanon_engine::{Catalog, Compiled, Footprint, Outcome, Payload, PolicySet, Stage};
use kanon_offline::runner::{RequestOptions, Runner};
use kanon_offline::simulation::{Item, Simulation, Verdict, Violation};
use kanon_offline::world::{Network, Store, World};
use kanon_value::{FieldPath, Segment, Source, Value, value};
use rayon::prelude::*;

use crate::corpus::read;
use crate::workloads::{pods_in, policies_and_suites, workloads};

const SEED: u64 = 1;
const PODS: usize = 8;

fn fields_of(value: &Value, path: &FieldPath, found: &mut Vec<FieldPath>) {
    let fields = value.as_map().into_iter().flatten().map(|(key, it)| (key.clone().into(), it));
    let items = value.list_at(&[]).iter().enumerate().map(|(at, it)| (Segment::from(at), it));
    for (segment, child) in fields.chain(items) {
        found.push(path.join(segment.clone()));
        fields_of(child, &path.join(segment), found);
    }
}

/// `pod` with each field in turn removed, replaced, or given one more member.
fn neighbours(pod: &Value) -> Vec<Value> {
    let mut fields = Vec::new();
    fields_of(pod, &FieldPath::root(), &mut fields);
    let fixed = [&["apiVersion"][..], &["kind"], &["metadata"], &["metadata", "namespace"]];
    fields.retain(|field| fixed.iter().all(|it| *field != FieldPath::of(it)));
    let changes = |field: &FieldPath| {
        let other = match pod.resolve(field).unwrap() {
            Value::Bool(flag) => Value::from(!flag),
            Value::Int(number) => (number ^ 1).into(),
            Value::List(items) => items.iter().cloned().chain([value!({"name": "more"})]).collect(),
            Value::Map(map) => {
                let mut more = Value::Map(map.clone());
                more.set_at(&["more"], "text");
                more
            }
            _ => "other".into(),
        };
        let mut changed = [(); 3].map(|()| pod.clone());
        changed[0].remove_path(field);
        *changed[1].resolve_mut(field).unwrap() = Value::Null;
        *changed[2].resolve_mut(field).unwrap() = other;
        changed
    };
    fields.iter().flat_map(changes).collect()
}

/// How many neighbours of `pods` the footprint found alike, and how many had another verdict.
/// `None` if `document` has no footprint.
fn compare(document: &Value, pods: &[Value]) -> Option<[usize; 2]> {
    let compiled = kanon_engine::compile(document)?.ok()?;
    let Compiled::Policy(policy) = &compiled else { return None };
    let footprint = Footprint::of(policy).filter(|it| it.validations() > 0)?;
    if policy.has_stage(Stage::Mutate) {
        return None;
    }
    let world = World::new(Network::new(false, Vec::new()));
    let runner = Runner::new(PolicySet::from_iter([compiled]), world);
    let outcomes = |pod: &Value| -> Vec<Outcome> {
        let responses = runner.apply(pod, Payload::Kubernetes, RequestOptions::default()).unwrap();
        let validations = responses.iter().filter(|it| it.stage == Stage::Validate);
        validations.flat_map(|it| &it.rules).map(|it| it.outcome).collect()
    };
    let (mut alike, mut flipped) = (0, 0);
    for pod in pods {
        let expected = outcomes(pod);
        for other in neighbours(pod) {
            let found = outcomes(&other);
            // A rule that `match` passes over, by a name or a label, has no result.
            let is_flip = found.len() == expected.len() && found != expected;
            let is_alike = footprint.agrees(pod, &other);
            assert!(!(is_alike && is_flip), "{document}\ntells {pod}\nfrom {other}");
            alike += usize::from(is_alike);
            flipped += usize::from(is_flip);
        }
    }
    Some([alike, flipped])
}

/// Each policy of the library, with some of the Pods from its suites.
fn library() -> Vec<(Value, Vec<Value>)> {
    let ((files, suites), catalog) = (policies_and_suites(), Catalog::built_in());
    let with_pods = |(number, file): (usize, &PathBuf)| {
        let own = suites.iter().filter(|it| it.starts_with(file.parent().unwrap()));
        let pods = own.flat_map(|it| pods_in(it, &catalog));
        let pods = Rng::with_seed((SEED << 32) | number as u64).choose_multiple(pods, PODS);
        Vec::from_iter(read(file).into_iter().map(|document| (document, pods.clone())))
    };
    files.par_iter().enumerate().flat_map(with_pods).collect()
}

#[test]
#[ignore = "needs the public corpus"]
fn no_library_policy_reads_more_than_its_footprint() {
    let counts: Vec<_> = library().par_iter().filter_map(|it| compare(&it.0, &it.1)).collect();
    let [alike, flipped] = [0, 1].map(|at| counts.iter().map(|it| it[at]).sum::<usize>());
    println!("{} policies, {alike} Pods alike, {flipped} with another verdict", counts.len());
    assert!(counts.len() > 100 && alike > 10_000 && flipped > 1000);
}

/// What `policy` says to `workload` and to what is made of it. With `is_thorough`, a variable that
/// nothing reads keeps every verdict from being reused.
fn violations(policy: &Value, workload: &Value, is_thorough: bool) -> Vec<Violation> {
    let source = Source::new("", policy.to_string()).unwrap();
    let document = source.documents().next().unwrap().unwrap();
    let item: Item = (kanon_engine::compile(policy).unwrap().unwrap(), document);
    let mut world = World { user: user_named("me"), ..World::new(Network::new(false, Vec::new())) };
    if is_thorough {
        world.values.global.insert("unread", true);
    }
    let simulation = Simulation::new(world, None, [&item].into_iter()).unwrap();
    simulation.deploy(&simulation.runner(&[item]), workload, &Store::default()).unwrap().violations
}

#[test]
#[ignore = "needs the public corpus"]
fn reusing_verdicts_changes_no_finding_of_a_library_policy() {
    let check = |(policy, pods): &(Value, Vec<Value>)| {
        let Ok(Compiled::Policy(compiled)) = kanon_engine::compile(policy)? else { return None };
        Footprint::of(&compiled)?;
        let mut count = 0;
        for (workload, _) in pods.iter().take(3).flat_map(workloads) {
            let [found, expected] = [false, true].map(|is_thorough| {
                let describe = |it: Violation| (it.rule, it.verdict, it.field, it.made_kind);
                Vec::from_iter(violations(policy, &workload, is_thorough).into_iter().map(describe))
            });
            assert_eq!(found, expected, "{policy}\n{workload}");
            count += found.len();
        }
        Some(count)
    };
    assert!(library().par_iter().filter_map(check).sum::<usize>() > 1000);
}

fn classic(rule: Value) -> Value {
    let mut whole = value!({"name": "r", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]}});
    rule.as_map().unwrap().iter().for_each(|(key, it)| whole.set_at(&[key], it.clone()));
    value!({
        "apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"},
        "spec": {"validationFailureAction": "Enforce", "background": false, "rules": [whole]},
    })
}

fn denies_unless(query: &str, expected: Value) -> Value {
    let condition =
        value!({"key": format!("{{{{ {query} }}}}"), "operator": "NotEquals", "value": expected});
    value!({"deny": {"conditions": {"all": [condition]}}})
}

fn jmespath(query: &str, expected: impl Into<Value>) -> Value {
    classic(value!({"validate": denies_unless(query, expected.into())}))
}

fn in_each(list: &str, mut check: Value) -> Value {
    check.set_at(&["list"], list);
    classic(value!({"validate": {"foreach": [check]}}))
}

fn pattern(pattern: Value) -> Value {
    classic(value!({"validate": {"pattern": pattern}}))
}

fn cel(expression: &str) -> Value {
    let pods = value!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let all = "object.spec.containers + object.spec.?initContainers.orValue([])";
    value!({
        "apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"},
        "spec": {
            "matchConstraints": {"resourceRules": [pods]},
            "variables": [{"name": "all", "expression": all}],
            "validations": [{"expression": expression}],
        },
    })
}

fn pod_spec(argument: &str) -> Value {
    let container = value!({"name": "a", "image": "a:1", "args": [argument], "securityContext": {"privileged": false}});
    value!({"containers": [container], "restartPolicy": "Never"})
}

/// Each passes a template, and refuses the Pod for what the controller or the API server adds.
fn refusing_only_the_pod() -> Vec<Value> {
    let no_mounts = denies_unless("!(element.volumeMounts)", true.into());
    vec![
        pattern(value!({"spec": {"X(serviceAccountName)": "null"}})),
        pattern(value!({"spec": {"containers": [{"X(volumeMounts)": "null"}]}})),
        pattern(value!({"metadata": {"name": "job"}})),
        in_each("request.object.spec.containers", value!({"pattern": {"X(volumeMounts)": "null"}})),
        in_each("request.object.spec.[initContainers, containers][]", no_mounts.clone()),
        in_each("request.object.spec.containers[0]", no_mounts.clone()),
        in_each("request.object.spec.containers[?name == 'a']", no_mounts),
        jmespath("!(request.object.spec.containers[].volumeMounts[])", true),
        jmespath("request.object.spec.[containers][][] | [*].volumeMounts | !@", true),
        jmespath("contains(keys(request.object.spec), 'volumes')", false),
        jmespath("!(request.object.spec.*[].projected)", true),
        jmespath(
            "[base64_decode('e3sgIShyZXF1ZXN0Lm9iamVjdC5zcGVjLnZvbHVtZXMpIH19')]",
            value!([true]),
        ),
        jmespath("contains(to_string(request.object), 'kube-api-access')", false),
        jmespath("request.object.spec.{v: volumes}.v || 'none'", "none"),
        jmespath("request.object.kind == 'Pod'", false),
        jmespath("request.kind.kind == 'Pod'", false),
        jmespath("serviceAccountName == 'job-controller'", false),
        jmespath("contains(keys(request.object.{{ 'spec' }}), 'volumes')", false),
        cel("!has(object.spec.volumes)"),
        cel("!('volumes' in object.spec)"),
        cel("object.spec.all(key, key != 'volumes')"),
        cel("object.spec.all(key, field, key != 'volumes')"),
        cel("!object.spec[?'vol' + 'umes'].hasValue()"),
        cel("variables.all.all(it, !has(it.volumeMounts))"),
        cel("variables.all.all(it, it.all(key, key != 'volumeMounts'))"),
        cel("variables.all.map(it, it).all(object, !has(object.volumeMounts))"),
        cel("!has([object.spec][0].volumes)"),
        cel("cel.bind(it, object.spec, !has(it.volumes))"),
        cel("!has(.object.spec.volumes)"),
        cel("!has(request.object.spec.volumes)"),
        cel("request.kind.kind != 'Pod'"),
    ]
}

/// The kinds, of those made for a CronJob, that `policy` refuses.
fn refused_kinds(policy: &Value, pod_spec: Value) -> Vec<String> {
    let cron_job = value!({
        "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "job", "namespace": "n"},
        "spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": pod_spec}}}},
    });
    let refused = violations(policy, &cron_job, false)
        .into_iter()
        .filter(|it| it.verdict == Verdict::Refused);
    let mut kinds = Vec::from_iter(refused.map(|it| it.made_kind.unwrap_or_default().to_string()));
    kinds.dedup();
    kinds
}

#[test]
fn a_template_that_passes_does_not_answer_for_what_its_pod_adds() {
    for policy in refusing_only_the_pod() {
        let kinds = refused_kinds(&policy, pod_spec("a"));
        assert!(kinds == ["Pod"] || kinds == ["Job"], "{kinds:?} for {policy}");
    }
}

#[test]
fn a_variable_in_the_template_may_read_what_its_pod_adds() {
    let policy = jmespath("request.object.spec.containers[].args[]", value!(["none"]));
    let argument = "{{ request.object.spec.serviceAccountName || 'none' }}";
    assert_eq!(refused_kinds(&policy, pod_spec(argument)), ["Pod"]);
}

#[test]
fn a_template_does_not_answer_for_a_rule_that_passed_it_over_or_a_mutated_pod() {
    let refusal = value!({"pattern": {"spec": {"restartPolicy": "Always"}}});
    let mut policy = pattern(value!({"spec": {"restartPolicy": "Never"}}));
    let by_controller = value!({"subjects": [{"kind": "User", "name": "*:job-controller"}], "resources": {"kinds": ["Pod"]}});
    let rule = value!({"name": "s", "match": {"any": [by_controller]}, "validate": refusal});
    let add = |policy: &mut Value, rule| {
        let rules = policy.resolve_mut(&FieldPath::of(&["spec", "rules"])).unwrap();
        rules.as_list_mut().unwrap().push(rule);
    };
    let mut mutating = policy.clone();
    add(&mut policy, rule);
    assert_eq!(refused_kinds(&policy, pod_spec("a")), ["Pod"]);
    let patch = value!({"patchStrategicMerge": {"spec": {"restartPolicy": "OnFailure"}}});
    add(&mut mutating, value!({"name": "m", "match": {"any": [by_controller]}, "mutate": patch}));
    assert_eq!(refused_kinds(&mutating, pod_spec("a")), ["Pod"]);
}

#[test]
fn a_footprint_holds_what_decides_and_little_else() {
    let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "n"}, "spec": pod_spec("a")});
    let privileged = "securityContext.privileged";
    for policy in [
        pattern(value!({"spec": {"containers": [{"securityContext": {"privileged": false}}]}})),
        jmespath(
            &format!("request.object.spec.[initContainers, containers][].{privileged}"),
            value!([false]),
        ),
        in_each(
            "request.object.spec.containers[]",
            denies_unless(&format!("element.{privileged}"), false.into()),
        ),
        cel(&format!("variables.all.all(it, !it.{privileged})")),
    ] {
        let [alike, flipped] = compare(&policy, std::slice::from_ref(&pod)).unwrap();
        assert!(alike >= 18 && flipped >= 3, "{alike} and {flipped} for {policy}");
    }
    refusing_only_the_pod().iter().for_each(|it| _ = compare(it, std::slice::from_ref(&pod)));
}
