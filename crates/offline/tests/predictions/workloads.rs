//! However a Pod policy spells its paths, a workload gets the verdict and the mutation of its Pod.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use kanon_api::PodController;
use kanon_engine::classic::CONTROLLERS_ANNOTATION;
use kanon_engine::{Catalog, Compiled, Outcome, Payload, Policy, PolicySet, Stage};
use kanon_offline::runner::{RequestOptions, Runner};
use kanon_offline::world::{Network, World, as_received};
use kanon_value::{FieldPath, Value, value, yaml};
use rayon::prelude::*;

use crate::corpus::{find_suites, read};

const SEED: u64 = 1;
const OWN_PODS: usize = 3;
const OTHER_PODS: usize = 2;
const RESPELLINGS: usize = 3;
const CUSTOM: [&str; 2] = ["rollouts.v1alpha1.argoproj.io", "jobsets"];

/// A workload of each kind whose one template is `pod`'s, and where that is.
pub fn workloads(pod: &Value) -> Vec<(Value, FieldPath)> {
    let mut template = value!({"metadata": pod.at(&["metadata"]), "spec": pod.at(&["spec"])});
    let [name, namespace] = ["name", "namespace"].map(|key| template.remove_at(&["metadata", key]));
    let workload = |api_version: &str, kind: &str, keys: &[&str], content: Value| {
        let metadata = value!({"name": name, "namespace": namespace, "labels": {"of": "workload"}});
        let mut object = value!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        object.set_at(keys, content);
        (object, FieldPath::of(keys))
    };
    let built_in =
        |it: &PodController| workload(&it.api_version(), it.kind, it.template, template.clone());
    let rollout =
        workload("argoproj.io/v1alpha1", "Rollout", &["spec", "template"], template.clone());
    let jobs = value!([{"name": "a", "template": {"spec": {"template": template}}}]);
    let (set, jobs) =
        workload("jobset.x-k8s.io/v1alpha2", "JobSet", &["spec", "replicatedJobs"], jobs);
    let set = (set, jobs.join(0).concat(&FieldPath::of(&["template", "spec", "template"])));
    PodController::ALL.iter().map(built_in).chain([rollout, set]).collect()
}

/// Writes each `object.spec` and `object.metadata` in another way that means the same.
fn respelt(value: &Value, is_cel: bool, random: &mut Rng) -> Value {
    match value {
        Value::List(items) => items.iter().map(|it| respelt(it, is_cel, random)).collect(),
        Value::Map(map) => {
            let field = |(key, it): &(_, Value)| {
                let is_cel =
                    is_cel || matches!(kanon_value::Str::as_str(key), "cel" | "celPreconditions");
                (key.clone(), respelt(it, is_cel, random))
            };
            Value::from(map.iter().map(field).collect::<kanon_value::Map>())
        }
        Value::String(text) => {
            let root = if is_cel { "object" } else { "request.object" };
            let respell = |text: String, field: &str| {
                let ways = match is_cel {
                    true => [
                        format!("object[\"{field}\"]."),
                        format!("dyn(object).{field}."),
                        format!("object.?{field}.orValue({{}})."),
                        format!("object\n  .{field}."),
                    ],
                    false => [
                        format!("\"request\".object.{field}."),
                        format!("request.object.\"{field}\"."),
                        format!("(request.object).{field}."),
                        format!("(request.object | {field})."),
                    ],
                };
                let mut pieces = text
                    .split(&format!("{root}.{field}."))
                    .map(str::to_owned)
                    .collect::<Vec<_>>()
                    .into_iter();
                let first = pieces.next().unwrap();
                pieces.fold(first, |text, piece| text + random.choice(&ways).unwrap() + &piece)
            };
            ["spec", "metadata"].into_iter().fold(text.to_string(), respell).into()
        }
        other => other.clone(),
    }
}

/// `document` for every kind of workload, if it compiles and autogen applies to it.
fn for_all_workloads(document: &Value) -> Option<PolicySet> {
    let names = Vec::from_iter(PodController::ALL.iter().map(|it| it.plural).chain(CUSTOM));
    let mut document = document.clone();
    match document.str_at(&["kind"]) {
        "ClusterPolicy" | "Policy" => {
            document.set_at(&["metadata", "annotations", CONTROLLERS_ANNOTATION], names.join(","))
        }
        _ => document
            .set_at(&["spec", "autogen", "podControllers", "controllers"], Value::from_iter(names)),
    }
    let compiled = kanon_engine::compile(&document)?.ok()?;
    let Compiled::Policy(policy) = &compiled else { return None };
    let has_autogen = policy.as_cel().is_some_and(|it| it.selections().len() > 1)
        || policy.as_rules().is_some_and(|it| {
            it.rules().iter().any(|rule| rule.is_autogen()) && it.broken_expressions().count() == 0
        });
    has_autogen.then(|| PolicySet::from_iter([compiled]))
}

/// Each result, by the name of the rule that was written, and the object after the mutations.
fn judged(runner: &Runner, object: &Value) -> (Vec<(String, Outcome)>, Value) {
    let responses = runner.apply(object, Payload::Kubernetes, RequestOptions::default()).unwrap();
    let rules = responses.iter().flat_map(|it| &it.rules);
    let name = |rule: &str| rule.replace("autogen-cronjob-", "").replace("autogen-", "");
    // Autogen cuts long names.
    let results = rules.map(|it| (name(&it.rule).chars().take(47).collect(), it.outcome)).collect();
    let mutated =
        responses.iter().rfind(|it| it.stage == Stage::Mutate).map_or(object, |it| &it.object);
    (results, mutated.clone())
}

/// Such a policy tells a workload from a Pod on purpose, or has rules that are not for Pods.
fn tells_kinds_apart(policy: &Policy) -> bool {
    let text = policy.document().at(&["spec"]).to_string();
    let rules = policy.as_rules().map(|it| it.rules()).unwrap_or_default();
    let derived = |path: &FieldPath| rules.iter().filter(|it| it.path() == path).count() > 1;
    ["bject.kind", "request.kind", "bject.apiVersion", "bject\\\".meta"]
        .iter()
        .any(|it| text.contains(it))
        || policy.traits().reads.pod_template
        || !rules.iter().all(|rule| derived(rule.path()))
}

#[derive(Debug, Default)]
struct Tally {
    policies: usize,
    left_out: usize,
    spellings: usize,
    workloads: usize,
    failed: usize,
    mutated: usize,
    differences: Vec<String>,
}

impl Tally {
    fn check(&mut self, document: &Value, pods: &[Value], random: &mut Rng) {
        let Some(written) = for_all_workloads(document) else { return };
        if written.policies().any(|it| tells_kinds_apart(it)) {
            return self.left_out += 1;
        }
        self.policies += 1;
        let is_cel = written.policies().all(|it| it.as_cel().is_some());
        let others = (0..RESPELLINGS).map(|_| respelt(document, is_cel, random));
        let others = others.filter(|it| it != document).filter_map(|it| for_all_workloads(&it));
        for set in [written].into_iter().chain(others) {
            self.spellings += 1;
            let mut world = World::new(Network::new(false, Vec::new()));
            world.random_seed = Some(SEED);
            let runner = Runner::new(set, world);
            pods.iter().for_each(|pod| self.compare(&runner, pod));
        }
    }

    fn compare(&mut self, runner: &Runner, pod: &Value) {
        let (results, mutated) = judged(runner, pod);
        for ((workload, _), (expected, _)) in workloads(pod).into_iter().zip(workloads(&mutated)) {
            let found = judged(runner, &workload);
            self.workloads += 1;
            self.failed += usize::from(found.0.iter().any(|it| it.1 == Outcome::Fail));
            self.mutated += usize::from(found.1 != workload);
            if (&found.0, &found.1) != (&results, &expected) {
                let policy = runner.set.policies().next().unwrap().document();
                self.differences
                    .push(format!("{policy}\n  gives {found:?}\n  for {results:?}, {expected}"));
            }
        }
    }

    #[track_caller]
    fn assert_no_difference(&self) {
        let first = self.differences.iter().step_by(9).take(20).cloned().collect::<Vec<_>>();
        assert!(first.is_empty(), "{} differences:\n{}", self.differences.len(), first.join("\n"));
    }
}

pub fn pods_in(file: &Path, catalog: &Catalog) -> Vec<Value> {
    let as_pod = |object: Value| {
        let template = object.at(PodController::template_of(object.str_at(&["kind"]))?);
        let mut pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": template.at(&["metadata"]), "spec": template.get("spec")?});
        let namespace = object.at(&["metadata", "namespace"]).as_str().unwrap_or("default");
        pod.set_at(&["metadata", "name"], object.at(&["metadata"]).get("name")?.clone());
        pod.set_at(&["metadata", "namespace"], namespace);
        as_received(&mut pod, catalog);
        (!pod.list_at(&["spec", "containers"]).is_empty()).then_some(pod)
    };
    let suite = read(file).into_iter().next().unwrap_or_default();
    let paths = suite.list_at(&["resources"]).iter().filter_map(Value::as_str);
    paths.flat_map(|path| read(&file.with_file_name("").join(path))).filter_map(as_pod).collect()
}

/// The library keeps each policy in a folder of its own, in a file of the folder's name.
fn find_policies(folder: &Path, files: &mut Vec<PathBuf>) {
    for path in std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.is_dir() && !name.starts_with('.') {
            find_policies(&path, files);
        } else if name.ends_with(".yaml") {
            files.push(path);
        }
    }
}

/// The library's files of each, sorted.
pub fn policies_and_suites() -> (Vec<PathBuf>, Vec<PathBuf>) {
    let library = Path::new(&std::env::var("KANON_CORPUS").unwrap()).join("policies");
    let (mut files, mut suites) = (Vec::new(), Vec::new());
    find_policies(&library, &mut files);
    find_suites(&library, &mut suites);
    files.sort();
    suites.sort();
    (files, suites)
}

#[test]
#[ignore = "needs the public corpus"]
fn each_library_policy_judges_a_workload_as_its_pod() {
    let ((files, suites), catalog) = (policies_and_suites(), Catalog::built_in());
    let pods: Vec<Vec<Value>> = suites.par_iter().map(|it| pods_in(it, &catalog)).collect();
    let check = |(number, file): (usize, &PathBuf)| {
        let mut random = Rng::with_seed((SEED << 32) | number as u64);
        let own = suites.iter().zip(&pods).filter(|(it, _)| it.starts_with(file.parent().unwrap()));
        let mut chosen = random.choose_multiple(own.flat_map(|(_, pods)| pods).cloned(), OWN_PODS);
        chosen
            .extend(random.choose_multiple(pods.iter().flatten(), OTHER_PODS).into_iter().cloned());
        let mut tally = Tally::default();
        read(file).iter().for_each(|document| tally.check(document, &chosen, &mut random));
        tally
    };
    let mut all = Tally::default();
    for mut it in files.par_iter().enumerate().map(check).collect::<Vec<_>>() {
        all.policies += it.policies;
        all.left_out += it.left_out;
        all.spellings += it.spellings;
        all.workloads += it.workloads;
        all.failed += it.failed;
        all.mutated += it.mutated;
        all.differences.append(&mut it.differences);
    }
    all.assert_no_difference();
    println!("{all:?}");
    assert!(all.policies > 10 * all.left_out && all.spellings > 2 * all.policies);
    assert!(all.failed > 1000 && all.mutated > 1000);
}

const POLICIES: &str = r#"
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: classic}
spec:
  rules:
  - name: label
    match: &pods {any: [{resources: {kinds: [Pod]}}]}
    preconditions: {all: [{key: "{{ request.object.spec.hostPID || `false` }}", operator: Equals, value: true}]}
    mutate:
      patchStrategicMerge: {metadata: {labels: {pod: "{{ request.object.metadata.name }}"}}}
  - name: deny
    match: *pods
    validate:
      deny: {conditions: [{key: "{{ request.object.spec.containers[0].image }}", operator: Equals, value: "{{ request.object.metadata.namespace }}"}]}
  - name: cel
    match: *pods
    validate:
      cel: {expressions: [{expression: "object.spec.containers[0].image != object.metadata.name"}]}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: validating}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}
  matchConditions: [{name: named, expression: "object.metadata.name.startsWith('w')"}]
  variables: [{name: subobject, expression: "{'spec': object.spec.containers}"}]
  validations: [{expression: "size(variables.subobject.spec) > 0 && !object.spec.?hostPID.orValue(false)"}]
---
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata: {name: mutating}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}
  variables: [{name: image, expression: "object.spec.containers[0].image"}]
  mutations:
  - patchType: JSONPatch
    jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/spec/priorityClassName', value: variables.image}]"}
  - patchType: ApplyConfiguration
    applyConfiguration:
      expression: >-
        has(object.spec.hostPID) ? Object{metadata: Object.metadata{labels: {'host': object.metadata.name}}}
        : Object{spec: Object.spec{containers: [Object.spec.containers{name: 'a', tty: true}]}}
"#;

#[test]
fn each_kind_of_policy_judges_a_workload_as_its_pod() {
    let pod = |name: &str, mut spec: Value, image: &str| {
        spec.set_at(&["containers"], value!([{"name": "a", "image": image}]));
        value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "shop"}, "spec": spec})
    };
    let pods = [pod("web", value!({"hostPID": true}), "shop"), pod("db", value!({}), "db")];
    let (mut tally, mut random) = (Tally::default(), Rng::with_seed(SEED));
    yaml::parse_all(POLICIES).unwrap().iter().for_each(|it| tally.check(it, &pods, &mut random));
    tally.assert_no_difference();
    assert!(
        tally.policies == 3 && tally.spellings > 6 && tally.failed > 0 && tally.mutated > 0,
        "{tally:?}"
    );
}
