use std::io::{self, Write};

use kanon_advisor::lint::{Finding, IGNORE_ANNOTATION, Severity};
use kanon_engine::{ObjectName, Outcome};
use kanon_value::{Document, FieldPath};
use serde_json::json;

use super::{Args, Checked};
use crate::diagnostic::{Diagnostic, Location};
use crate::output::ci::{self, Check, FindingsFormat, Log, Record, Spot};
use crate::output::{Palette, text};

pub fn write(args: &Args, checked: &[Checked<'_>], out: &mut dyn Write) -> io::Result<()> {
    match (args.output_format, args.output_format.for_ci()) {
        (_, Some(format)) => for_ci(args, format, checked, out),
        (FindingsFormat::Json, _) => as_json(checked, out),
        _ => snippets(checked, out),
    }
}

fn findings<'a>(checked: &'a [Checked<'_>]) -> impl Iterator<Item = (&'a Document, &'a Finding)> {
    checked.iter().flat_map(|it| it.findings.iter().map(move |finding| (it.document, finding)))
}

fn count(checked: &[Checked<'_>], severity: Severity) -> usize {
    findings(checked).filter(|(_, finding)| finding.severity == severity).count()
}

fn location(document: &Document, finding: &Finding) -> Location {
    Location::within(document, finding.span(document))
}

fn snippets(checked: &[Checked<'_>], out: &mut dyn Write) -> io::Result<()> {
    for (document, finding) in findings(checked) {
        let replacement =
            finding.replacement.iter().map(|yaml| format!(":\n\n{}", yaml.trim_end()));
        let diagnostic = Diagnostic::error(&finding.message)
            .severity(finding.severity)
            .code(finding.lint.code)
            .at(location(document, finding))
            .help(format!("{}{}", finding.help, replacement.collect::<String>()));
        diagnostic.write(out, Palette::for_stdout())?;
    }
    writeln!(
        out,
        "Checked {}: {}, {}",
        text::count(checked.len(), "document", "documents"),
        text::count(count(checked, Severity::Error), "error", "errors"),
        text::count(count(checked, Severity::Warning), "warning", "warnings"),
    )?;
    match findings(checked).find(|(_, finding)| finding.severity == Severity::Warning) {
        Some((_, Finding { lint, .. })) => {
            writeln!(
                out,
                "To accept a warning, annotate its document with `{IGNORE_ANNOTATION}: {}`",
                lint.code
            )
        }
        None => Ok(()),
    }
}

fn as_json(checked: &[Checked<'_>], out: &mut dyn Write) -> io::Result<()> {
    let item = |(document, finding): (&Document, &Finding)| {
        let Spot { file, line, column } = location(document, finding).spot();
        let ObjectName { namespace, name } = ObjectName::of(&document.value);
        json!({
            "code": finding.lint.code,
            "lint": finding.lint.name,
            "severity": finding.severity.as_str(),
            "message": finding.message,
            "help": finding.help,
            "replacement": finding.replacement,
            "kind": document.value.str_at(&["kind"]),
            "namespace": namespace,
            "name": name,
            "path": finding.path.to_string(),
            "file": file,
            "line": line,
            "column": column,
        })
    };
    let report = json!({
        "documents": checked.len(),
        "errors": count(checked, Severity::Error),
        "warnings": count(checked, Severity::Warning),
        "findings": findings(checked).map(item).collect::<Vec<_>>(),
    });
    writeln!(out, "{}", text::lines(&format!("{report:#}")))
}

fn for_ci(
    args: &Args,
    format: ci::Format,
    checked: &[Checked<'_>],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut log = Log::new(format);
    for Checked { document, findings } in checked {
        let subject =
            format!("{} {}", document.value.str_at(&["kind"]), ObjectName::of(&document.value));
        if findings.is_empty() {
            log.add(Record {
                check: Check::new("lint", ""),
                detail: String::new(),
                subject: subject.clone(),
                outcome: Outcome::Pass,
                message: String::new(),
                spots: vec![Location::of(document, &FieldPath::root()).spot()],
            })?;
        }
        for finding in findings {
            log.add(Record {
                check: Check::of_lint(finding.lint),
                detail: String::new(),
                subject: format!("{subject}, {}", finding.path),
                outcome: if args.fails_on(finding) { Outcome::Fail } else { Outcome::Warn },
                message: format!("{}\nhelp: {}", finding.message, finding.help),
                spots: vec![location(document, finding).spot()],
            })?;
        }
    }
    log.write("kanon lint", out)
}
