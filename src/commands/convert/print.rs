//! The converted documents, and what there is to say about them.

use std::io::Write;

use kanon_advisor::convert::{Comparison, Remark, SideResult};
use kanon_engine::Outcome;
use kanon_value::{Document, Value, value, yaml};

use super::{Checked, Entry};
use crate::diagnostic::{Diagnostic, Location, Result};
use crate::load::Policies;
use crate::output::{self, text};

fn source_of<'a>(remark: &Remark, policies: &'a Policies) -> Option<&'a Document> {
    policies.items().iter().map(|(_, document)| document).find(|it| it.value == remark.document)
}

/// The documents go to standard output, and all else to standard error.
pub fn yaml(entries: &[Entry<'_>], policies: &Policies, has_samples: bool) -> Result<()> {
    let mut out = output::stdout();
    for document in entries.iter().flat_map(Entry::documents) {
        write!(out, "---\n{}", yaml::to_string_unfolded(document))?;
    }
    out.flush()?;
    let locate =
        |remark: &Remark| source_of(remark, policies).map(|it| Location::of(it, &remark.path));
    for entry in entries {
        let name = entry.policy.name();
        for obstacle in entry.obstacles() {
            Diagnostic::error(format!("cannot convert {name}: {}", obstacle.message))
                .at(locate(obstacle))
                .print();
        }
        for note in entry.notes() {
            Diagnostic::warning(&note.message).at(locate(note)).print();
        }
        for Checked { resource, operation, comparison } in entry.differences() {
            let Comparison { rule, classic, converted } = comparison;
            Diagnostic::error(format!(
                "the verdicts of {name}/{rule} differ on {operation} of {resource}\nclassic:   {} ({})\nconverted: {} ({})",
                classic.outcome, classic.message, converted.outcome, converted.message
            ))
            .print();
        }
        let is_untried = entry.checked.iter().all(|checked| {
            checked.comparison.agrees() && checked.comparison.classic.outcome == Outcome::Skip
        });
        if has_samples && entry.conversion.is_ok() && is_untried {
            Diagnostic::warning(format!(
                "{name} applies to none of the resources, so nothing was compared"
            ))
            .print();
        }
    }
    let converted = entries.iter().filter(|entry| entry.conversion.is_ok()).count();
    let compared: usize = entries.iter().map(|entry| entry.checked.len()).sum();
    let different = entries.iter().flat_map(Entry::differences).count();
    let comparison = match has_samples {
        true => format!(
            "Compared {}: {different} different.",
            text::count(compared, "verdict", "verdicts")
        ),
        false => "To compare verdicts, give --resource or --test.".into(),
    };
    let (mut err, total) = (output::stderr(), text::count(entries.len(), "policy", "policies"));
    writeln!(err, "Converted {converted} of {total}. {comparison}")?;
    Ok(err.flush()?)
}

pub fn json(entries: &[Entry<'_>], policies: &Policies) -> Result<()> {
    let remarks = |remarks: &[Remark]| -> Value {
        let encode = |remark: &Remark| {
            let source = source_of(remark, policies);
            value!({
                "message": remark.message,
                "field": remark.path.to_string(),
                "file": source.map(|it| it.source().name()),
                "line": source.map(|it| it.source().position(it.key_span(&remark.path).start).line),
            })
        };
        remarks.iter().map(encode).collect()
    };
    let verdict = |it: &SideResult| value!({"result": it.outcome.as_str(), "message": it.message});
    let encode_verdicts = |Checked { resource, operation, comparison }: &Checked| {
        value!({
            "resource": resource,
            "operation": operation,
            "rule": comparison.rule,
            "classic": verdict(&comparison.classic),
            "converted": verdict(&comparison.converted),
            "same": comparison.agrees(),
        })
    };
    let encode = |entry: &Entry<'_>| {
        value!({
            "policy": entry.policy.name().to_string(),
            "converted": entry.conversion.is_ok(),
            "documents": entry.documents(),
            "obstacles": remarks(entry.obstacles()),
            "notes": remarks(entry.notes()),
            "verdicts": entry.checked.iter().map(encode_verdicts).collect::<Value>(),
        })
    };
    let mut out = output::stdout();
    output::json(&mut out, &value!({"policies": entries.iter().map(encode).collect::<Value>()}))?;
    Ok(out.flush()?)
}
