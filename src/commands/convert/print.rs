//! The converted documents, and what there is to say about them.

use std::collections::BTreeMap;
use std::io::Write;

use kanon_advisor::convert::{Comparison, Remark, SideResult};
use kanon_engine::Outcome;
use kanon_offline::probe::Finding;
use kanon_value::{Document, FieldPath, Value, value};

use super::files::{laid_out, with_comments};
use super::{Checked, Converted, Entry};
use crate::diagnostic::{Diagnostic, Location, Result};
use crate::output::{self, text};

fn source_of<'a>(remark: &Remark, converted: &Converted<'a>) -> Option<&'a Document> {
    converted.sources().find(|it| it.value == remark.document)
}

fn describe(side: &SideResult) -> String {
    let objects = side.objects.iter().map(|it| format!("\n           {it}"));
    format!("{} ({}){}", side.outcome, side.message, objects.collect::<String>())
}

/// Each different note once, at its first place, so that the common ones do not bury the rest.
fn notes(converted: &Converted<'_>) {
    let mut by_message = BTreeMap::<&str, Vec<(&Remark, &str)>>::new();
    for entry in &converted.entries {
        for note in entry.notes() {
            by_message.entry(&note.message).or_default().push((note, &entry.name));
        }
    }
    for (message, notes) in by_message {
        let [(first, _), others @ ..] = notes.as_slice() else { continue };
        let place = source_of(first, converted).map(|it| Location::of(it, &first.path));
        let warning = Diagnostic::warning(message).at(place);
        let also = others.iter().map(|(note, name)| format!("also in {name}, at {}", note.path));
        also.fold(warning, Diagnostic::note).print();
    }
}

fn remarks(entry: &Entry<'_>, converted: &Converted<'_>, has_samples: bool) {
    let locate =
        |remark: &Remark| source_of(remark, converted).map(|it| Location::of(it, &remark.path));
    let name = &entry.name;
    for obstacle in entry.obstacles() {
        Diagnostic::error(format!("cannot convert {name}: {}", obstacle.message))
            .at(locate(obstacle))
            .print();
    }
    for Finding { problem, detail, examples, .. } in &entry.found {
        let (code, summary) = problem.describe();
        let example = examples.iter().map(|it| laid_out(&it.case.object, &[])).collect::<String>();
        Diagnostic::warning(format!("{name}: {summary}"))
            .code(code)
            .at(Location::of(entry.document, &FieldPath::of(&["metadata", "name"])))
            .note(detail)
            .help(format!("this object shows it:\n{}", example.trim_end()))
            .print();
    }
    for Checked { resource, operation, comparison } in entry.differences() {
        let Comparison { rule, classic, converted, .. } = comparison;
        let [classic, converted] = [classic, converted].map(describe);
        Diagnostic::error(format!(
            "the verdicts of {name}/{rule} differ on {operation} of {resource}\nclassic:   {classic}\nconverted: {converted}"
        ))
        .print();
    }
    let is_untried = entry
        .checked
        .iter()
        .all(|it| it.comparison.agrees && it.comparison.classic.outcome == Outcome::Skip);
    if has_samples && entry.conversion.is_ok() && is_untried {
        Diagnostic::warning(format!(
            "{name} applies to none of the resources, or they do not answer its lookups, so nothing was compared"
        ))
        .print();
    }
}

/// The documents go to standard output unless they were `written` to so many files, and all else to
/// standard error.
pub fn yaml(converted: &Converted<'_>, written: Option<usize>, has_samples: bool) -> Result<()> {
    let (mut out, entries) = (output::stdout(), &converted.entries);
    for source in converted.sources().filter(|_| written.is_none()) {
        for text in with_comments(source, &converted.successors(&source.value)) {
            write!(out, "---\n{text}")?;
        }
    }
    out.flush()?;
    notes(converted);
    entries.iter().for_each(|entry| remarks(entry, converted, has_samples));
    let sum = |count: fn(&Entry<'_>) -> usize| entries.iter().map(count).sum::<usize>();
    let (mut err, total) = (output::stderr(), text::count(entries.len(), "policy", "policies"));
    write!(err, "Converted {} of {total}.", sum(|it| it.conversion.is_ok().into()))?;
    if has_samples {
        let compared = text::count(sum(|it| it.checked.len()), "verdict", "verdicts");
        write!(err, " Compared {compared}: {} different.", sum(|it| it.differences().count()))?;
    }
    if sum(|it| it.made) > 0 {
        let found = text::count(sum(|it| it.found.len()), "difference", "differences");
        write!(
            err,
            " Found {found} in {}.",
            text::count(sum(|it| it.made), "made object", "made objects")
        )?;
    }
    if let Some(written) = written {
        write!(err, " Wrote {}.", text::count(written, "file", "files"))?;
    }
    writeln!(
        err,
        "{}",
        if has_samples { "" } else { " To compare on your own, give --resource or --test." }
    )?;
    Ok(err.flush()?)
}

pub fn json(converted: &Converted<'_>) -> Result<()> {
    let remarks = |remarks: &[Remark]| -> Value {
        let encode = |remark: &Remark| {
            let source = source_of(remark, converted);
            value!({
                "message": remark.message,
                "field": remark.path.to_string(),
                "file": source.map(|it| it.source().name()),
                "line": source.map(|it| it.source().position(it.key_span(&remark.path).start).line),
            })
        };
        remarks.iter().map(encode).collect()
    };
    let verdict = |it: &SideResult| value!({"result": it.outcome.as_str(), "message": it.message, "objects": it.objects});
    let encode_verdicts = |Checked { resource, operation, comparison }: &Checked| {
        value!({
            "resource": resource,
            "operation": operation,
            "rule": comparison.rule,
            "classic": verdict(&comparison.classic),
            "converted": verdict(&comparison.converted),
            "same": comparison.agrees,
        })
    };
    let difference = |it: &Finding| value!({"problem": it.problem.describe().0, "detail": it.detail, "object": it.examples.first().map(|it| &it.case.object)});
    let encode = |entry: &Entry<'_>| {
        value!({
            "policy": entry.name,
            "converted": entry.conversion.is_ok(),
            "documents": entry.documents().iter().map(|it| it.value.clone()).collect::<Value>(),
            "obstacles": remarks(entry.obstacles()),
            "notes": remarks(entry.notes()),
            "verdicts": entry.checked.iter().map(encode_verdicts).collect::<Value>(),
            "madeObjects": entry.made,
            "differences": entry.found.iter().map(difference).collect::<Value>(),
        })
    };
    let mut out = output::stdout();
    output::json(
        &mut out,
        &value!({"policies": converted.entries.iter().map(encode).collect::<Value>()}),
    )?;
    Ok(out.flush()?)
}
