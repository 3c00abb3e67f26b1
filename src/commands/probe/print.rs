use std::io::{self, Write};

use kanon_engine::{Operation, Outcome};
use kanon_offline::probe::{Case, Example, Finding};
use kanon_value::{FieldPath, yaml};
use serde_json::json;

use super::Report;
use crate::diagnostic::Diagnostic;
use crate::output::ci::{Check, FindingsFormat, Format, Log, Record};
use crate::output::{self, Palette, text};

pub fn write(format: FindingsFormat, report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    match (format, format.for_ci()) {
        (_, Some(format)) => for_ci(format, report, out),
        (FindingsFormat::Json, _) => as_json(report, out),
        _ => as_text(report, out),
    }
}

pub fn subject(finding: &Finding) -> String {
    Check::of_rule(&finding.policy, &finding.rule).id
}

fn examples(finding: &Finding) -> String {
    let describe = |Example { label, case }: &Example| {
        let how = match (case.operation, case.subresource) {
            (Operation::Update, "") => ", as an update of an object that passes".into(),
            (Operation::Update, subresource) => format!(", as an update of {subresource}"),
            _ => String::new(),
        };
        format!("# {label}{how}\n{}", yaml::to_string(&case.object))
    };
    Vec::from_iter(finding.examples.iter().map(describe)).join("---\n")
}

fn as_text(report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    for finding in &report.findings {
        let (name, summary) = finding.problem.describe();
        Diagnostic::error(format!("{}: {summary}", subject(finding)))
            .code(name)
            .at(report.locate(&finding.policy, &finding.place))
            .note(&finding.detail)
            .write(out, Palette::for_stdout())?;
        writeln!(out, "{}", text::lines(&examples(finding)))?;
    }
    for (policy, cause) in &report.not_probed {
        writeln!(out, "Not probed: {}: {cause}", text::line(&policy.name().to_string()))?;
    }
    let found = match report.findings.len() {
        0 => "none found".into(),
        count => text::count(count, "finding", "findings"),
    };
    let (policies, objects) =
        (report.probed.len(), text::count(report.objects, "object", "objects"));
    writeln!(out, "Probed {}: {found} in {objects}", text::count(policies, "policy", "policies"))
}

fn as_json(report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    let example =
        |Example { label, case: Case { operation, subresource, object, stored } }: &Example| json!({"label": label, "operation": operation.as_str(), "subresource": subresource, "object": object, "oldObject": stored});
    let finding = |finding: &Finding| {
        let (problem, summary) = finding.problem.describe();
        let spot = report.locate(&finding.policy, &finding.place).map(|it| it.spot());
        json!({
            "problem": problem,
            "summary": summary,
            "policy": finding.policy.name().to_string(),
            "rule": finding.rule,
            "detail": finding.detail,
            "file": spot.as_ref().map(|it| &it.file),
            "line": spot.as_ref().map(|it| it.line),
            "examples": Vec::from_iter(finding.examples.iter().map(example)),
        })
    };
    let not_probed = (report.not_probed.iter()).map(
        |(policy, cause)| json!({"policy": policy.name().to_string(), "reason": cause.to_string()}),
    );
    let report = json!({
        "policies": report.probed.len(),
        "objects": report.objects,
        "findings": Vec::from_iter(report.findings.iter().map(finding)),
        "notProbed": Vec::from_iter(not_probed),
    });
    output::json(out, &report)
}

fn for_ci(format: Format, report: &Report<'_>, out: &mut dyn Write) -> io::Result<()> {
    let mut log = Log::new(format);
    for finding in &report.findings {
        let (name, summary) = finding.problem.describe();
        log.add(Record {
            check: Check::new(name, summary),
            subject: subject(finding),
            detail: String::new(),
            outcome: Outcome::Fail,
            message: format!("{summary}\n{}\n{}", finding.detail, examples(finding)),
            spots: Vec::from_iter(
                report.locate(&finding.policy, &finding.place).map(|it| it.spot()),
            ),
        })?;
    }
    let clean = report
        .probed
        .iter()
        .filter(|policy| !report.findings.iter().any(|it| it.policy.id() == policy.id()));
    let skipped =
        report.not_probed.iter().map(|(policy, cause)| (policy, Outcome::Skip, cause.to_string()));
    for (policy, outcome, message) in
        clean.map(|it| (it, Outcome::Pass, String::new())).chain(skipped)
    {
        log.add(Record {
            check: Check::new("probe", ""),
            subject: policy.name().to_string(),
            detail: String::new(),
            outcome,
            message,
            spots: Vec::from_iter(report.locate(policy, &FieldPath::root()).map(|it| it.spot())),
        })?;
    }
    log.write("kanon probe", out)
}
