use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use kanon_advisor::lint::Severity;
use kanon_engine::Outcome;
use serde_json::json;

use super::baseline::{Entry, Identity};
use super::finding::{Finding, Subject};
use super::{Args, Report};
use crate::diagnostic::Diagnostic;
use crate::load::repository::Repository;
use crate::output::ci::{self, Check, FindingsFormat, Log, Record, Spot};
use crate::output::{self, Palette, text};

/// Without `--all`.
const MOST_SHOWN: usize = 100;
const MOST_NAMED: usize = 3;

/// How many findings of one severity may be shown, unless all are.
pub fn most_shown(args: &Args) -> Option<usize> {
    (args.output_format == FindingsFormat::Text && !args.all).then_some(MOST_SHOWN)
}

pub fn write(
    args: &Args,
    report: &Report,
    repository: &Repository,
    out: &mut dyn Write,
) -> io::Result<()> {
    match (args.output_format, args.output_format.for_ci()) {
        (_, Some(format)) => {
            for_ci(args, format, report, out)?;
            out.flush()?;
            summary(args, report, repository, &mut output::stderr())
        }
        (FindingsFormat::Json, _) => as_json(report, repository, out),
        _ => snippets(args, report, out).and_then(|()| summary(args, report, repository, out)),
    }
}

/// `Deployment prod/web in overlays/prod, and 2 more`.
fn subjects_of(finding: &Finding) -> String {
    let name = |Subject { label, unit, .. }: &Subject| match unit {
        Some(unit) => format!("{label} in {unit}"),
        None => label.clone(),
    };
    let mut names = Vec::from_iter(finding.subjects.iter().take(MOST_NAMED).map(name));
    let rest = finding.subjects.len().saturating_sub(MOST_NAMED);
    names.extend((rest > 0).then(|| format!("and {rest} more")));
    let owner =
        finding.made_kind.as_ref().map(|kind| format!("the {kind}s of ")).unwrap_or_default();
    format!("{owner}{}", names.join(", "))
}

fn missing_field(finding: &Finding) -> Option<String> {
    finding.is_missing.then(|| format!("{} is not set", finding.field))
}

fn snippets(args: &Args, report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let most = most_shown(args).unwrap_or(usize::MAX);
    let mut room = BTreeMap::from([
        (Severity::Error, most),
        (Severity::Warning, most.saturating_sub(report.count(Severity::Error))),
    ]);
    let mut hidden = BTreeMap::<(Severity, &str), usize>::new();
    for finding in &report.findings {
        let Some(room) = room.get_mut(&finding.severity).filter(|it| **it > 0) else {
            *hidden.entry((finding.severity, &finding.check.id)).or_default() += 1;
            continue;
        };
        *room -= 1;
        let title =
            Diagnostic::error(&finding.message).severity(finding.severity).code(&finding.check.id);
        let is_file = |it: &Subject| it.label == it.file || it.file.is_empty();
        let subjects = (!finding.subjects.iter().all(is_file))
            .then(|| format!("for {}", subjects_of(finding)));
        let noted =
            missing_field(finding).into_iter().chain(subjects).fold(title, Diagnostic::note);
        let helped = finding.help.iter().fold(noted, Diagnostic::help);
        helped.at(finding.location.clone()).write(out, Palette::for_stdout())?;
    }
    if hidden.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "{} not shown; --all shows them:",
        text::count(hidden.values().sum(), "more finding is", "more findings are")
    )?;
    for ((severity, check), count) in hidden {
        writeln!(out, "{count:7} {}[{}]", severity.as_str(), text::line(check))?;
    }
    writeln!(out)
}

/// Overlays, and releases of charts.
fn rendered(repository: &Repository) -> [usize; 2] {
    [false, true].map(|charts| {
        repository.units.iter().filter(|it| it.name.is_some() && it.is_chart() == charts).count()
    })
}

fn summary(
    args: &Args,
    report: &Report,
    repository: &Repository,
    out: &mut dyn Write,
) -> io::Result<()> {
    let is_verbose = args.admission.folders.verbose;
    if is_verbose {
        repository.passed_over_lines().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    obsolete(&report.baseline.obsolete, args.all, out)?;
    let mut reasons = BTreeMap::<_, usize>::new();
    repository.passed_over.iter().for_each(|it| *reasons.entry(it.1).or_default() += 1);
    if !reasons.is_empty() {
        let counts = Vec::from_iter(
            reasons.iter().map(|(reason, count)| format!("{count} {}", reason.describe().0)),
        );
        let paths = text::count(repository.passed_over.len(), "path", "paths");
        writeln!(
            out,
            "Passed over {paths} ({}){}",
            counts.join(", "),
            if is_verbose { "" } else { "; --verbose says why" }
        )?;
    }
    if report.excluded > 0 {
        let objects = text::count(report.excluded, "object", "objects");
        writeln!(
            out,
            "The admission controller leaves out {objects}, as it does all in kube-system"
        )?;
    }
    let [overlays, charts] = rendered(repository);
    let some = |count, one, many| (count > 0).then(|| text::count(count, one, many));
    let others = [
        some(overlays, "kustomization", "kustomizations"),
        some(charts, "chart", "charts"),
        some(repository.suites.len(), "suite", "suites"),
    ];
    let others = Vec::from_iter(others.into_iter().flatten()).join(", ");
    writeln!(
        out,
        "Checked {} against {}{}: {}, {}{}",
        text::count(report.objects, "object", "objects"),
        text::count(report.policies.len(), "policy", "policies"),
        if others.is_empty() { others } else { format!(" ({others})") },
        text::count(report.count(Severity::Error), "error", "errors"),
        text::count(report.count(Severity::Warning), "warning", "warnings"),
        match report.baseline.accepted {
            0 => String::new(),
            accepted => format!(", and {accepted} in the baseline"),
        }
    )
}

fn obsolete(entries: &[Entry], shows_all: bool, out: &mut dyn Write) -> io::Result<()> {
    if entries.is_empty() {
        return Ok(());
    }
    let count = text::count(entries.len(), "entry", "entries");
    writeln!(out, "{count} of the baseline can go, with --write-baseline:")?;
    for Entry { file, identity, .. } in
        entries.iter().take(if shows_all { usize::MAX } else { MOST_SHOWN })
    {
        let Identity { check, subject, field, .. } = identity;
        writeln!(
            out,
            "  {}",
            text::line(format!("{file}: {check} for {subject} {field}").trim_end())
        )?;
    }
    Ok(())
}

/// One in the output of a tool, or in a cluster, is of no use to a reader.
fn policy_spot(finding: &Finding) -> Option<&Spot> {
    finding.policy_spot.as_ref().filter(|it| Path::new(&it.file).is_file())
}

fn as_json(report: &Report, repository: &Repository, out: &mut dyn Write) -> io::Result<()> {
    let subject = |it: &Subject| json!({"name": it.label, "in": it.unit});
    let item = |finding: &Finding| {
        let spot = finding.spot();
        json!({
            "check": finding.check.id,
            "severity": finding.severity.as_str(),
            "message": finding.message,
            "help": finding.help,
            "file": spot.as_ref().map(|it| &it.file),
            "line": spot.as_ref().map(|it| it.line),
            "column": spot.as_ref().map(|it| it.column),
            "field": finding.field,
            "missing": finding.is_missing,
            "subjects": Vec::from_iter(finding.subjects.iter().map(subject)),
            "madeKind": finding.made_kind,
            "policy": policy_spot(finding).map(|it| json!({"file": it.file, "line": it.line})),
        })
    };
    let passed_over = repository
        .passed_over
        .iter()
        .map(|(place, reason)| json!({"path": place.to_string(), "reason": reason.describe().0}));
    let [kustomizations, charts] = rendered(repository);
    output::json(
        out,
        &json!({
            "errors": report.count(Severity::Error),
            "warnings": report.count(Severity::Warning),
            "objects": report.objects,
            "excluded": report.excluded,
            "policies": report.policies.len(),
            "kustomizations": kustomizations,
            "charts": charts,
            "suites": repository.suites.len(),
            "findings": Vec::from_iter(report.findings.iter().map(item)),
            "baseline": {"accepted": report.baseline.accepted, "obsolete": report.baseline.obsolete},
            "passedOver": Vec::from_iter(passed_over),
        }),
    )
}

fn for_ci(args: &Args, format: ci::Format, report: &Report, out: &mut dyn Write) -> io::Result<()> {
    let mut log = Log::new(format);
    let mut findings = Vec::from_iter(&report.findings);
    // GitHub shows only the first annotations, and a comment only the first rows.
    findings.sort_by_key(|it| it.severity);
    for finding in findings {
        let remarks = missing_field(finding)
            .into_iter()
            .chain(finding.help.iter().map(|it| format!("help: {it}")));
        // A finding of a whole file, or of none, still needs a place.
        let start = finding.subjects.first().map(|it| Spot {
            file: if it.file.is_empty() { ".".into() } else { it.file.clone() },
            line: 1,
            column: 1,
        });
        log.add(Record {
            check: Check::clone(&finding.check),
            subject: subjects_of(finding),
            detail: finding.field.clone(),
            outcome: if args.strict || finding.severity == Severity::Error {
                Outcome::Fail
            } else {
                Outcome::Warn
            },
            message: Vec::from_iter([finding.message.clone()].into_iter().chain(remarks))
                .join("\n"),
            spots: finding
                .spot()
                .or(start)
                .into_iter()
                .chain(policy_spot(finding).cloned())
                .collect(),
        })?;
    }
    // A test report without a test counts as broken.
    if report.findings.is_empty() {
        let (detail, message, spots) = Default::default();
        let subject = text::count(report.objects, "object", "objects");
        log.add(Record {
            check: Check::new("check", ""),
            subject,
            outcome: Outcome::Pass,
            detail,
            message,
            spots,
        })?;
    }
    log.write("kanon check", out)
}
