//! The checks against Kyverno's policy library, and against what its Chainsaw scenarios expect.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use kanon_value::{Source, Value};

use super::in_cluster;
use crate::checks::{Context, check};
use crate::{ObjectName, PolicyKind};

/// The library's policies that Kyverno refuses too: the first for fields that do not exist, and the
/// others for setting `mutateDigest` while they only audit.
const INVALID_IN_LIBRARY: [&str; 8] = [
    "schedule-based-quotas",
    "require-vulnerability-scan",
    "verify-image-cve-2022-42889",
    "verify-image-gcpkms",
    "verify-image-slsa",
    "verify-sbom-cyclonedx",
    "verify-tekton-taskrun-signatures",
    "verify-tekton-taskrun-vuln-scan",
];

/// Files on which the checks and their scenario disagree, by a part of their path.
const DISAGREEMENTS: &[&str] = &[
    // They need rights, flags or CRDs that the test's cluster does not model.
    "/auth-check/",
    "/permissions/no-permission/",
    "generate/validation/policy/permissions/",
    "cel/http/",
    "generate-events-upon-fail-generation/",
    "policy-pass-2-no-ns-cluster-target.yaml",
    // They name unknown kinds, which Kyverno itself accepts with a warning.
    "background-subresource/policy-1.yaml",
    "background-subresource/policy-2.yaml",
    "webhooks/scale/",
    "webhooks/unknown-kind/",
    // Its expression does not compile: it has a stray character.
    "mutating-policies/subresources/",
];

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn corpus(folder: &str) -> PathBuf {
    Path::new(&std::env::var("KANON_CORPUS").unwrap()).join(folder)
}

fn documents(file: &Path) -> Vec<Value> {
    let source = std::fs::read(file).ok().and_then(|bytes| Source::new("", bytes).ok());
    source.iter().flat_map(Source::documents).flatten().map(|document| document.value).collect()
}

fn is_checked(document: &Value) -> bool {
    PolicyKind::of(document).is_some()
        || matches!(document.str_at(&["kind"]), "PolicyException" | "GlobalContextEntry")
}

#[test]
#[ignore = "needs the public corpus"]
fn the_library_is_accepted_but_for_what_kyverno_refuses() {
    let library = corpus("policies");
    let (mut count, mut refused) = (0, BTreeMap::new());
    for file in files(&library) {
        let name = file.strip_prefix(&library).unwrap().to_str().unwrap();
        if name.ends_with(".yaml") && !name.starts_with('.') && !name.contains("/.") {
            for policy in documents(&file).iter().filter(|document| is_checked(document)) {
                count += 1;
                let stem = file.file_stem().unwrap().display().to_string();
                refused.extend(check(policy, &Context::default()).refusal().map(|why| (stem, why)));
            }
        }
    }
    println!("{count} policies");
    let unexpected = INVALID_IN_LIBRARY.iter().find(|name| refused.remove(**name).is_none());
    assert!(
        count > 600 && unexpected.is_none() && refused.is_empty(),
        "{unexpected:?} {refused:#?}"
    );
}

/// The files that a scenario creates, in order, each with whether that is to fail.
fn creations(scenario: &Value) -> impl Iterator<Item = (&str, bool)> {
    scenario.list_at(&["spec", "steps"]).iter().flat_map(|step| {
        let bindings = step.list_at(&["use", "with", "bindings"]).iter();
        let templated = bindings
            .filter(|binding| binding.str_at(&["name"]) == "file")
            .filter(|_| step.str_at(&["use", "template"]).contains("create-policy"))
            .map(|binding| (binding.str_at(&["value"]), false));
        templated.chain(step.list_at(&["try"]).iter().filter_map(creation))
    })
}

fn creation(operation: &Value) -> Option<(&str, bool)> {
    let written = operation.get("apply").or(operation.get("create"));
    let script = operation.str_at(&["script", "content"]).trim();
    let scripted =
        script.split_once("kubectl apply -f ").and_then(|it| it.1.split_whitespace().next());
    let file = written.map(|it| it.str_at(&["file"])).or(scripted)?;
    let text = operation.to_string();
    let fails = ["($error != null)\":true", "($error)\":\""].iter().any(|sign| text.contains(sign));
    // What a script makes of a failure is known only if its check says so.
    (fails || written.is_some()).then_some((file, fails))
}

#[test]
#[ignore = "needs the public corpus"]
fn scenarios_get_the_verdicts_that_they_expect() {
    let root = corpus("kyverno/test/conformance/chainsaw");
    let (mut counts, mut disagreements) = ([0, 0], BTreeMap::new());
    for test in files(&root).iter().filter(|file| file.ends_with("chainsaw-test.yaml")) {
        let mut stored = HashMap::new();
        for (file, fails) in documents(test).iter().flat_map(creations) {
            let file = test.with_file_name(file);
            let created: Vec<_> = documents(&file).into_iter().filter(is_checked).collect();
            let refusal = created.iter().find_map(|document| {
                let key = (document.at(&["kind"]).clone(), ObjectName::of(document));
                let refusal = in_cluster(document, stored.get(&key), "").refusal();
                if refusal.is_none() && !fails {
                    stored.insert(key, document.clone());
                }
                refusal
            });
            if !created.is_empty() {
                counts[usize::from(fails)] += 1;
                if refusal.is_some() != fails {
                    let name = file.strip_prefix(&root).unwrap().display().to_string();
                    disagreements.insert(name, refusal);
                }
            }
        }
    }
    println!("to accept and to refuse: {counts:?}; {} disagree", disagreements.len());
    assert!(counts[0] > 800 && counts[1] > 80);
    for listed in DISAGREEMENTS {
        assert!(disagreements.keys().any(|name| name.contains(listed)), "{listed} now agrees");
    }
    disagreements.retain(|name, _| !DISAGREEMENTS.iter().any(|listed| name.contains(listed)));
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}
