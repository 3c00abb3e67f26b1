//! On every test suite of the public corpus, `explain` agrees with `apply` and leaves nothing unexplained.

use std::fs;
use std::path::{Path, PathBuf};

use assert_cmd::Command;
use kanon_value::{Value, json, yaml};
use rayon::prelude::*;

use crate::sandbox::Run;

fn find_suites(folder: &Path, suites: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            find_suites(&entry.path(), suites);
        } else if entry.file_name() == "kyverno-test.yaml" {
            suites.push(entry.path());
        }
    }
}

/// The suite's inputs, as the flags that both commands take.
fn arguments(suite: &Value) -> Vec<String> {
    let fields = [
        ("policies", ""),
        ("resources", "--resource="),
        ("exceptions", "--exception="),
        ("variables", "--values-file="),
        ("userinfo", "--userinfo="),
        ("context", "--context-file="),
        ("targetResources", "--target-resource="),
        ("paramResources", "--parameter-resource="),
        ("jsonPayload", "--json="),
        ("jsonPayloads", "--json="),
        ("httpPayloads", "--http-payload="),
        ("envoyPayloads", "--envoy-payload="),
    ];
    let of_field = |(field, flag): (&str, &str)| {
        let value = suite.at(&[field]);
        let paths = value.as_list().unwrap_or(std::slice::from_ref(value)).iter();
        paths.filter_map(Value::as_str).map(|path| format!("{flag}{path}")).collect::<Vec<_>>()
    };
    fields.into_iter().flat_map(of_field).collect()
}

fn verdict(policy: &str, resource: &Value, result: &Value) -> String {
    let [kind, namespace, name] = ["kind", "namespace", "name"].map(|key| resource.str_at(&[key]));
    let policy = policy.rsplit('/').next().unwrap();
    // A report does not name a payload.
    if resource.str_at(&["apiVersion"]).is_empty() {
        return format!("{policy} {}", result.str_at(&["result"]));
    }
    format!("{policy} {kind} {namespace}/{name} {}", result.str_at(&["result"]))
}

fn has_cause(rule: &Value) -> bool {
    let is_true = |value: &Value, key| value.at(&[key]).as_bool() == Some(true);
    rule.list_at(&["steps"]).iter().any(|step| is_true(step, "decisive"))
        || rule.list_at(&["exceptions"]).iter().any(|exception| is_true(exception, "applies"))
}

/// How many verdicts were compared and what was wrong, or `None` if `apply` cannot run the suite.
fn compare(file: &Path) -> Option<(usize, Vec<String>)> {
    let suite = yaml::parse_all(&fs::read_to_string(file).ok()?).ok()?.into_iter().next()?;
    let kanon = |flags: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kanon"));
        command.current_dir(file.parent().unwrap()).env("RAYON_NUM_THREADS", "1");
        Run::of(command.args(flags).args(arguments(&suite)))
    };
    let scratch = tempfile::tempdir().unwrap();
    let objects = format!("--output={}/objects.yaml", scratch.path().display());
    let applied =
        kanon(&["apply", "-p", "--output-format=json", "--exceptions-within-policies", &objects]);
    if applied.stderr.lines().any(|line| line.starts_with("error")) {
        return None;
    }
    let reports = applied.stdout.lines().filter_map(|line| json::parse(line.as_bytes()).ok());
    let entries = reports.flat_map(|report| report.list_at(&["results"]).to_vec());
    let mut expected: Vec<String> = entries
        .map(|it| verdict(it.str_at(&["policy"]), &it.list_at(&["resources"])[0], &it))
        .collect();
    let explained = kanon(&["explain", "--output=json"]);
    let Ok(explanations) = json::parse(explained.stdout.as_bytes()) else {
        return Some((0, vec![explained.stderr]));
    };
    let mut found = Vec::new();
    let mut problems = Vec::new();
    let mut generating = Vec::new();
    let mut has_targets = false;
    for explanation in explanations.list_at(&[]) {
        for policy in explanation.list_at(&["policies"]) {
            let (name, resource) = (policy.str_at(&["name"]), explanation.at(&["resource"]));
            match (policy.str_at(&["kind"]), policy.str_at(&["stage"])) {
                ("ClusterPolicy" | "Policy", "generate") => {
                    generating.extend(name.rsplit('/').next())
                }
                ("MutatingPolicy", "mutateExisting") => has_targets = true,
                _ => {}
            }
            if policy.list_at(&["rules"]).is_empty() {
                problems.push(format!("nothing is said of {name} on {resource}"));
            }
            for rule in policy.list_at(&["rules"]) {
                let results = rule.list_at(&["results"]);
                found.extend(results.iter().map(|result| verdict(name, resource, result)));
                if results.iter().all(|it| it.str_at(&["result"]) != "pass") && !has_cause(rule) {
                    problems.push(format!("no cause in {name} on {resource}: {rule}"));
                }
            }
        }
    }
    // As Kyverno's command line does, `apply` passes a generate rule that matches, whatever it then
    // lacks, and also runs a MutatingPolicy on the resource that only triggers it.
    for verdicts in [&mut expected, &mut found] {
        for verdict in verdicts
            .iter_mut()
            .filter(|it| generating.iter().any(|name| it.split(' ').next() == Some(*name)))
        {
            *verdict = verdict.replace(" error", " pass");
        }
        verdicts.sort();
        if has_targets {
            verdicts.dedup();
        }
    }
    if expected != found {
        problems.push(format!("apply says {expected:?}, explain {found:?}"));
    }
    Some((expected.len(), problems.iter().map(|it| format!("{}: {it}", file.display())).collect()))
}

#[test]
#[ignore = "needs the public corpus"]
fn explain_agrees_with_apply_and_has_a_cause_for_all_but_a_pass() {
    let mut suites = Vec::new();
    find_suites(Path::new(&std::env::var("KANON_CORPUS").unwrap()), &mut suites);
    let (counts, problems): (Vec<usize>, Vec<_>) =
        suites.par_iter().filter_map(|it| compare(it)).unzip();
    let (verdicts, problems) = (counts.iter().sum::<usize>(), problems.concat());
    println!("{verdicts} verdicts in {} of {} suites", counts.len(), suites.len());
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    assert!(counts.len() * 10 >= suites.len() * 9 && verdicts > 3000);
}
