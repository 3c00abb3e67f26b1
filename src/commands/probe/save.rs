//! Writes the findings as test suites, and the objects that were made. Nothing is ever replaced.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::iter;
use std::path::{Path, PathBuf};

use kanon_decisions::{KeptAnswer, KeptRequest};
use kanon_engine::{Operation, Policy, Request};
use kanon_offline::probe::{Finding, Probe, Problem, Remedy};
use kanon_value::{FieldPath, Value, to_value, value, yaml};

use super::{Report, print};
use crate::commands::test::{self, Reach, Suite};
use crate::diagnostic::{Failure, Result};
use crate::load::{Place, Policies};
use crate::output::{self, text};

const TEST_FILE: &str = "kyverno-test.yaml";
const LONGEST_FILE_NAME: usize = 160;

/// Hands out names, with a number after one that is taken.
#[derive(Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    fn unique(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = self.0.len();
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        name
    }

    /// Has only letters, digits and dashes, so it leads nowhere else.
    pub fn for_file(&mut self, wanted: &str) -> String {
        let words = wanted.split(|it: char| !it.is_ascii_alphanumeric());
        let mut name = Vec::from_iter(words.filter(|it| !it.is_empty())).join("-").to_lowercase();
        name.truncate(LONGEST_FILE_NAME);
        self.unique(&name)
    }
}

/// The absolute path of `folder`, which then exists.
pub fn folder(folder: &Path) -> Result<PathBuf> {
    let made = fs::create_dir_all(folder).and_then(|()| folder.canonicalize());
    made.map_err(|error| Failure::unwritable(folder, error))
}

/// Leaves out repeats, and renames namesakes, which a report could not tell apart.
pub fn objects(path: &Path, objects: Vec<Value>) -> Result<()> {
    let (mut seen, mut names) = (BTreeSet::new(), Names::default());
    let written = File::create_new(path).map(BufWriter::new).and_then(|mut file| {
        for mut object in objects.into_iter().filter(|it| seen.insert(it.to_string())) {
            let name = names.unique(object.str_at(&["metadata", "name"]));
            object.set_at(&["metadata", "name"], name);
            writeln!(file, "---\n{object}")?;
        }
        file.flush()
    });
    written.map_err(|error| Failure::unwritable(path, error))
}

/// A folder in `given` for each finding. Standard error says what became of each.
pub fn tests(given: &Path, probe: &Probe<'_>, report: &Report<'_>) -> Result<()> {
    let (root, mut names, mut out) = (folder(given)?, Names::default(), output::stderr());
    for finding in &report.findings {
        let wanted = format!("{} {}", print::subject(finding), finding.problem.describe().0);
        let name = names.for_file(&wanted);
        let (path, shown) = (root.join(&name), given.join(&name));
        let saved = match suite(&path, finding, probe, report) {
            _ if path.symlink_metadata().is_ok() => Err(format!("{} exists", shown.display())),
            Ok((remedy, files)) if write_if_failing(&path, &files)? => Ok(remedy),
            Ok(_) => Err("`kanon test` does not show it with the policy's file alone".into()),
            Err(cause) => Err(cause.into()),
        };
        let line = match saved {
            Ok(Remedy { outcome, is_guess, .. }) => {
                let doubt = if is_guess { ", which is a guess" } else { "" };
                format!("Saved {}: it expects {outcome}{doubt}", shown.display())
            }
            Err(cause) => format!("Not saved: {wanted}: {cause}"),
        };
        writeln!(out, "{}", text::line(&line))?;
    }
    Ok(out.flush()?)
}

/// Each file's name and text.
type Files = Vec<(&'static str, String)>;

fn suite(
    path: &Path,
    finding: &Finding,
    probe: &Probe<'_>,
    report: &Report<'_>,
) -> Result<(Remedy, Files), &'static str> {
    let remedy = probe.remedy(finding)?;
    let Remedy { request, policy, rule, outcome, is_guess } = &remedy;
    let mut policies = Vec::new();
    for policy in [&finding.policy, policy] {
        let file = file_of(policy, report).ok_or("no file holds the policy as it was probed")?;
        policies.push(relative(path, &file));
    }
    policies.dedup();
    let mut files = vec![("resource.yaml", yaml::to_string(request.subject()))];
    let mut row = value!({"policy": policy.name().to_string(), "result": outcome.as_str()});
    if !rule.is_empty() {
        row.set_at(&["rule"], rule.clone());
    }
    if request.operation == Operation::Delete {
        row.set_at(&["operation"], request.operation.as_str());
    }
    if finding.problem == Problem::Unsettled {
        row.set_at(&["patchedResources"], "resource.yaml");
    }
    let (name, summary) = finding.problem.describe();
    let mut test = value!({
        "apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": name},
        "policies": policies, "resources": ["resource.yaml"], "results": [row],
    });
    // Only with a kept request is there an old object, and does a row fail if its rule does not match.
    if request.operation == Operation::Update || finding.problem == Problem::Controller {
        test.set_at(&["keptRequest"], "request.yaml");
        files.push(("request.yaml", kept(request, probe).ok_or("its request cannot be written")?));
    }
    let doubt =
        if *is_guess { "# The result is a guess: put the one that you mean.\n" } else { "" };
    let test = yaml::to_string(&test);
    files.push((TEST_FILE, format!("# Found by kanon probe: {summary}.\n{doubt}{test}")));
    Ok((remedy, files))
}

/// `None` for a policy that was rendered, cloned or piped in.
fn file_of(policy: &Policy, report: &Report<'_>) -> Option<PathBuf> {
    let file = fs::canonicalize(report.locate(policy, &FieldPath::root())?.spot().file).ok();
    let (file, mut held) = (file.filter(|it| it.is_file())?, Policies::default());
    held.add(&Place::new(&file), false, &mut Vec::new()).ok()?;
    held.set().policies().any(|it| it.document() == policy.document()).then_some(file)
}

/// Both paths are absolute.
fn relative(folder: &Path, file: &Path) -> String {
    let shared = iter::zip(folder, file).take_while(|(one, other)| one == other).count();
    let up = folder.iter().skip(shared).map(|_| "..".into());
    Vec::from_iter(up.chain(file.iter().skip(shared).map(|it| it.to_string_lossy()))).join("/")
}

fn kept(request: &Request, probe: &Probe<'_>) -> Option<String> {
    let request = Request { uid: "probe".into(), ..request.clone() };
    let mut sent = Value::from(request.admission_request(&Value::Null));
    sent.remove_at(&["object"]);
    let kept = KeptRequest {
        schema: KeptRequest::SCHEMA.into(),
        id: request.uid,
        cluster: "".into(),
        clock: probe.world.now,
        webhook: "".into(),
        request: sent,
        parent: None,
        roles: None,
        managed_fields: false,
        namespace: request.namespace_object,
        lookups: Vec::new(),
        policies: Vec::new(),
        late: false,
        masked: false,
        share: None,
        answer: KeptAnswer::default(),
    };
    Some(yaml::to_string(&to_value(&kept).ok()?))
}

/// A suite that passes with the mistake in place would mislead, and is taken back.
fn write_if_failing(path: &Path, files: &Files) -> Result<bool> {
    let written = fs::create_dir(path)
        .and_then(|()| files.iter().try_for_each(|(name, text)| fs::write(path.join(name), text)));
    written.map_err(|error| Failure::unwritable(path, error))?;
    let suites = Suite::load(&Place::new(path.join(TEST_FILE))).unwrap_or_default();
    let fails = suites.iter().any(
        |it| matches!(test::failed_rows(it, Reach::Nothing), Ok(Some(rows)) if !rows.is_empty()),
    );
    if !fails {
        fs::remove_dir_all(path).map_err(|error| Failure::unwritable(path, error))?;
    }
    Ok(fails)
}
