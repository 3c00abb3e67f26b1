mod cases;
mod documents;
mod library;
mod pages;
mod scenarios;
mod values_in_cel;
mod values_in_rules;

use std::fs;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use kanon_value::yaml;

use super::{Finding, Linter};

fn now() -> Timestamp {
    "2027-01-01T00:00:00Z".parse().unwrap()
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn read(path: &str) -> String {
    fs::read_to_string(in_repository(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
}

fn lint_with(mut linter: Linter, text: &str) -> Vec<Finding> {
    let documents = yaml::parse_all(text).unwrap_or_else(|error| panic!("{error} in\n{text}"));
    documents.iter().for_each(|document| linter.learn(document));
    documents.iter().filter_map(|document| linter.check(document)).flatten().collect()
}

fn lint(text: &str) -> Vec<Finding> {
    lint_with(Linter::new(now()), text)
}

fn describe(findings: &[Finding]) -> Vec<String> {
    let line = |it: &Finding| format!("{} {}: {}; {}", it.lint.code, it.path, it.message, it.help);
    findings.iter().map(line).collect()
}

/// What is wrong, unless each finding starts with the code of its `wanted` and holds the rest of it.
fn difference(findings: &[Finding], wanted: &[&str]) -> Option<String> {
    let found = describe(findings);
    let fits = |(found, wanted): (&String, &&str)| {
        let (code, text) = wanted.split_once(' ').unwrap_or((wanted, ""));
        found.starts_with(code) && found.contains(text)
    };
    let agree = found.len() == wanted.len() && found.iter().zip(wanted).all(fits);
    (!agree).then(|| format!("wanted {wanted:#?}, found {found:#?}"))
}

#[track_caller]
fn expect(text: &str, wanted: &[&str]) -> Vec<Finding> {
    let findings = lint(text);
    if let Some(difference) = difference(&findings, wanted) {
        panic!("{difference} in\n{text}");
    }
    findings
}
