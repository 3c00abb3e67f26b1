//! The public corpus: each test suite's resources, under its own policies and some of other suites.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use kanon_advisor::impact::enforced;
use kanon_engine::{Catalog, Compiled, GroupVersionKind, PolicyKind, Stage};
use kanon_offline::simulation::Item;
use kanon_value::{Value, value, yaml};
use rayon::prelude::*;

use crate::comparison::{Compared, compare, item};

const SEED: u64 = 1;
const OBJECTS_OF_A_SUITE: usize = 3;
/// How many other suites lend their policies: this many that mutate, and as many of any sort.
const LENDERS: usize = 3;

pub struct Suite {
    pub file: PathBuf,
    pub items: Vec<Item>,
    pub objects: Vec<Value>,
}

pub fn find_suites(folder: &Path, files: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            find_suites(&entry.path(), files);
        } else if entry.file_name() == "kyverno-test.yaml" {
            files.push(entry.path());
        }
    }
}

pub fn read(file: &Path) -> Vec<Value> {
    yaml::parse_all(&fs::read_to_string(file).unwrap_or_default()).unwrap_or_default()
}

/// Most of the corpus only audits, so some policies are made to refuse, and some to warn.
fn vary(document: Value, random: &mut Rng) -> Value {
    let Some(kind) = PolicyKind::of(&document) else { return document };
    let mut document = if random.u8(..3) == 0 { enforced(&document) } else { document };
    match random.u8(..3) {
        0 if kind.has_rules() => document.set_at(&["spec", "emitWarning"], true),
        0 if kind.as_str().ends_with("ValidatingPolicy") => {
            document.set_at(&["spec", "validationActions"], value!(["Warn"]))
        }
        _ => {}
    }
    if random.bool() && kind.family().stages().iter().any(|stage| *stage <= Stage::Validate) {
        document.set_at(&["spec", "failurePolicy"], "Ignore");
    }
    document
}

/// The API server runs the native policies, and the test must not reach the network.
fn is_usable((item, document): &Item) -> bool {
    let text = document.value.to_string();
    let may_call_out =
        ["\"service\":", "\"manifests\":", "is_external_url"].iter().any(|it| text.contains(it));
    match item {
        Compiled::Policy(policy) => {
            !(policy.kind().is_native()
                || policy.has_stage(Stage::VerifyImages)
                || policy.traits().reads.http
                || may_call_out)
        }
        Compiled::Exception(exception) => !exception.reads().lookups,
        Compiled::Binding(_) => false,
    }
}

/// As the API server would pass it on; `None` if it does not serve the kind.
fn as_received(mut object: Value, catalog: &Catalog) -> Option<Value> {
    let resource = &catalog.of_kind(&GroupVersionKind::of(&object))?.resource;
    let name = object.at(&["metadata", "name"]).as_str()?.to_owned();
    if !resource.namespaced {
        object.remove_at(&["metadata", "namespace"]);
    } else if object.str_at(&["metadata", "namespace"]).is_empty() {
        object.set_at(&["metadata", "namespace"], "default");
    }
    if resource.kind.is_namespace() {
        object.set_at(&["metadata", "labels", "kubernetes.io/metadata.name"], name);
    }
    Some(object)
}

impl Suite {
    fn load(file: &Path, catalog: &Catalog, random: &mut Rng) -> Option<Self> {
        let suite = read(file).into_iter().next()?;
        let documents = |field: &str| {
            let paths = suite.list_at(&[field]).iter().filter_map(Value::as_str);
            Vec::from_iter(paths.flat_map(|path| read(&file.with_file_name("").join(path))))
        };
        let policies = documents("policies").into_iter().chain(documents("exceptions"));
        let items = policies.filter_map(|it| item(&vary(it, random))).filter(is_usable).collect();
        let objects = documents("resources").into_iter().filter_map(|it| as_received(it, catalog));
        let objects = random.choose_multiple(objects, OBJECTS_OF_A_SUITE);
        Some(Self { file: file.into(), items, objects })
    }

    fn mutates(&self) -> bool {
        let mutates =
            |(item, _): &Item| matches!(item, Compiled::Policy(it) if it.has_stage(Stage::Mutate));
        self.items.iter().any(mutates)
    }
}

pub fn random(number: usize) -> Rng {
    Rng::with_seed((SEED << 32) | number as u64)
}

pub fn suites() -> Vec<Suite> {
    let mut files = Vec::new();
    find_suites(Path::new(&std::env::var("KANON_CORPUS").unwrap()), &mut files);
    files.sort();
    let catalog = Catalog::built_in();
    let load = |(number, file): (usize, &PathBuf)| Suite::load(file, &catalog, &mut random(number));
    files.par_iter().enumerate().filter_map(load).collect()
}

#[test]
#[ignore = "needs the public corpus"]
fn explain_and_impact_predict_the_webhooks_for_the_corpus() {
    let suites = suites();
    let run = |(number, suite): (usize, &Suite)| {
        let mut random = random(number);
        let mut lenders = random.choose_multiple(suites.iter(), LENDERS);
        lenders.extend(random.choose_multiple(suites.iter().filter(|it| it.mutates()), LENDERS));
        let items =
            Vec::from_iter(lenders.into_iter().chain([suite]).flat_map(|it| it.items.clone()));
        let mut compared = compare(&items, &Value::Null, &suite.objects);
        for difference in compared.iter_mut().flat_map(|it| &mut it.differences) {
            *difference = format!("{}: {difference}", suite.file.display());
        }
        compared
    };
    let compared: Vec<Compared> = suites.par_iter().enumerate().flat_map_iter(run).collect();

    let count = |holds: fn(&Compared) -> bool| compared.iter().filter(|it| holds(it)).count();
    let refused = count(|it| !it.outcome.refusals.is_empty());
    let warned = count(|it| !it.outcome.warnings.is_empty());
    let mutated = count(|it| it.outcome.refusals.is_empty() && it.outcome.object != it.sent);
    println!("{} requests: {refused} refused, {warned} warned, {mutated} mutated", compared.len());
    let differences = Vec::from_iter(compared.iter().flat_map(|it| it.differences.clone()));
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!([refused, warned, mutated].iter().all(|count| *count > 500));
}
