//! Writes a kept request as a test suite that expects what was decided then.

use std::fs;
use std::io::Write;
use std::path::Path;

use kanon_engine::{Outcome, PolicyResult, report};
use kanon_offline::replay::{KeptCall, PoliciesThen};
use kanon_value::{Map, Value, to_value, value, yaml};

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::output::{self, text};

/// Without what the API server and the controllers added.
fn as_written(stored: &Value) -> String {
    let mut document = stored.clone();
    document.remove_at(&["status"]);
    for field in ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"] {
        document.remove_at(&["metadata", field]);
    }
    yaml::to_string(&document)
}

pub fn save(
    folder: &Path,
    call: &KeptCall,
    then: &PoliciesThen,
    results: &[PolicyResult],
) -> Result<()> {
    let (mut policies, mut exceptions, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    fn add<T: PartialEq>(list: &mut Vec<T>, item: T) {
        list.extend(Some(item).filter(|item| !list.contains(item)));
    }
    for PolicyResult { policy, rules, .. } in results {
        for rule in
            rules.iter().filter(|it| it.outcome != Outcome::Skip || !it.exceptions.is_empty())
        {
            add(&mut policies, as_written(policy.document()));
            let listed = then.chain.set().exceptions_of(policy).iter();
            let applied = listed.filter(|it| rule.all_exceptions().any(|name| name == it.name()));
            applied.for_each(|exception| add(&mut exceptions, as_written(exception.document())));
            let outcome = report::result(policy, rule, call.kept.clock).result;
            let mut row = Map::from_iter([
                ("policy", policy.name().to_string()),
                ("result", outcome.to_string()),
            ]);
            if policy.kind().has_rules() {
                row.insert("rule", rule.rule.clone());
            }
            add(&mut expected, Value::from(row));
        }
    }
    if expected.is_empty() {
        return Err(Failure::new("no rule judged this request, so a test would check nothing"));
    }
    let mut test = value!({
        "apiVersion": "cli.kyverno.io/v1alpha1", "kind": "Test", "metadata": {"name": format!("decision-{}", call.kept.id)},
        "policies": ["policies.yaml"], "resources": ["resource.yaml"], "keptRequest": "request.yaml", "results": expected,
    });
    let mut request = to_value(&call.kept).map_err(Failure::new)?;
    let subject = if call.request.object.is_null() { "oldObject" } else { "object" };
    request.remove_at(&["request", subject]);
    let mut files = vec![
        ("policies.yaml", policies.join("---\n")),
        ("resource.yaml", yaml::to_string(call.request.subject())),
        ("request.yaml", yaml::to_string(&request)),
    ];
    if !exceptions.is_empty() {
        test.set_at(&["exceptions"], value!(["exceptions.yaml"]));
        files.push(("exceptions.yaml", exceptions.join("---\n")));
    }
    files.push(("kyverno-test.yaml", yaml::to_string(&test)));
    if let Some(taken) =
        files.iter().map(|(name, _)| folder.join(name)).find(|path| path.symlink_metadata().is_ok())
    {
        return Err(Diagnostic::error(format!("{} exists already", taken.display()))
            .help("name another folder")
            .into());
    }
    let written = fs::create_dir_all(folder).and_then(|()| {
        files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
    });
    written
        .map_err(|error| Failure::new(format!("cannot write to {}: {error}", folder.display())))?;
    let folder = folder.display().to_string();
    Ok(writeln!(output::stderr(), "Wrote a suite: `kanon test {}` runs it.", text::line(&folder))?)
}
