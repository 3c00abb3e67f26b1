//! Rows in each output format.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kanon_advisor::coverage::Coverage;
use kanon_value::{Map, Value, value, yaml};

use super::judge::{Row, Verdict};
use crate::output::{self, Cell, Palette, Table, Tone, result_columns, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Markdown,
    Junit,
}

impl Row {
    /// Every column after the ID.
    fn texts(&self) -> [&str; 6] {
        [
            &self.policy,
            &self.rule,
            &self.resource,
            self.verdict.as_str(),
            &self.reason,
            &self.message,
        ]
    }
}

pub fn table(
    out: &mut dyn Write,
    rows: &[Row],
    detailed: bool,
    palette: Palette,
) -> io::Result<()> {
    let mut table = Table::of_results(detailed);
    for row in rows {
        let verdict = match row.verdict {
            Verdict::Pass => Tone::Good,
            Verdict::Fail => Tone::Bad,
            Verdict::Skip => Tone::Doubtful,
        };
        let reason = if row.checked.is_some() { Tone::Plain } else { Tone::Doubtful };
        let tones = [Tone::Name, Tone::Name, Tone::Name, verdict, reason, Tone::Plain];
        table.push_numbered(
            row.texts().into_iter().zip(tones).map(|(text, tone)| Cell::new(text, tone)),
        );
    }
    table.write(out, palette)
}

/// One document with all of `rows`.
pub fn document(
    out: &mut dyn Write,
    format: Format,
    rows: &[Row],
    detailed: bool,
    coverage: Option<&Coverage>,
) -> io::Result<()> {
    let data = || match coverage.map(|coverage| coverage.rules().collect::<Vec<_>>()) {
        Some(rules) => value!({"results": records(rows, detailed), "coverage": rules}),
        None => records(rows, detailed),
    };
    match format {
        Format::Json => output::json(out, &data()),
        Format::Yaml => write!(out, "{}", yaml::to_string(&data())),
        Format::Markdown => markdown(out, rows, detailed),
        Format::Junit => junit(out, rows, detailed),
    }
}

fn records(rows: &[Row], detailed: bool) -> Value {
    let record = |(id, row): (usize, &Row)| -> Map {
        let keys = result_columns(detailed)
            .map(|column| if column == "MESSAGE" { "Message" } else { column });
        keys.zip([Value::from(id)].into_iter().chain(row.texts().map(Value::from))).collect()
    };
    (1..).zip(rows).map(record).collect()
}

fn markdown(out: &mut dyn Write, rows: &[Row], detailed: bool) -> io::Result<()> {
    let columns: Vec<&str> = result_columns(detailed).collect();
    writeln!(out, "| {} |\n|{}", columns.join(" | "), "----|".repeat(columns.len()))?;
    for (id, row) in (1_usize..).zip(rows) {
        let cells: Vec<String> =
            row.texts().into_iter().take(columns.len() - 1).map(text::markdown).collect();
        writeln!(out, "| {id} | {} |", cells.join(" | "))?;
    }
    Ok(())
}

fn junit(out: &mut dyn Write, rows: &[Row], detailed: bool) -> io::Result<()> {
    let mut suites: BTreeMap<&str, Vec<&Row>> = BTreeMap::new();
    rows.iter().for_each(|row| suites.entry(&row.policy).or_default().push(row));
    let failures = |rows: &[&Row]| rows.iter().filter(|row| row.verdict == Verdict::Fail).count();
    let all_failures: usize = suites.values().map(|rows| failures(rows)).sum();
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, r#"<testsuites tests="{}" failures="{all_failures}">"#, rows.len())?;
    for (policy, rows) in suites {
        writeln!(
            out,
            r#" <testsuite name="{}" tests="{}" failures="{}">"#,
            text::xml(policy),
            rows.len(),
            failures(&rows)
        )?;
        for row in rows {
            let [policy, rule, resource, _, reason, message] = row.texts().map(text::xml);
            let mut body =
                format!("Reason: {reason}\nPolicy: {policy}\nRule: {rule}\nResource: {resource}");
            if detailed {
                body = format!("{body}\nMessage: {message}");
            }
            writeln!(out, r#"  <testcase classname="{rule}" name="{resource}">"#)?;
            match row.verdict {
                Verdict::Fail => {
                    writeln!(out, r#"   <failure message="{reason}">{body}</failure>"#)?
                }
                Verdict::Pass | Verdict::Skip => {
                    writeln!(out, "   <system-out>{body}</system-out>")?
                }
            }
            writeln!(out, "  </testcase>")?;
        }
        writeln!(out, " </testsuite>")?;
    }
    writeln!(out, "</testsuites>")
}
