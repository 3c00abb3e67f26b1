//! Compliance for a terminal, as Markdown and as CSV.

use std::io::{self, Write};

use kanon_advisor::compliance::{Compliance, ExceptionState, Group, Row, Tally};
use kanon_api::report::Summary;
use kanon_engine::Outcome;

use crate::output::{Cell, Palette, Table, Tone, text};

/// Of namespaces and of failures. JSON, CSV and HTML have them all.
const MOST_ROWS: usize = 20;

struct Section {
    title: String,
    columns: Vec<&'static str>,
    rows: Vec<Vec<(String, Tone)>>,
}

impl Section {
    fn cut(mut self) -> Self {
        if self.rows.len() > MOST_ROWS {
            self.title = format!("{} (the first {MOST_ROWS} of {})", self.title, self.rows.len());
            self.rows.truncate(MOST_ROWS);
        }
        self
    }
}

fn by_group(subject: &'static str, groups: &[Group], unnamed: &str) -> Section {
    let row = |Group { name, tally }: &Group| {
        let Tally { counts: Summary { pass, fail, warn, error, skip }, rate } = *tally;
        let count =
            |count: usize, tone| (count.to_string(), if count == 0 { Tone::Plain } else { tone });
        vec![
            (if name.is_empty() { unnamed.into() } else { name.to_string() }, Tone::Name),
            count(pass, Tone::Plain),
            count(fail, Tone::Bad),
            count(warn, Tone::Doubtful),
            count(error, Tone::Bad),
            count(skip, Tone::Plain),
            match (pass, fail) {
                (0, 0) => ("none judged".into(), Tone::Doubtful),
                (_, 0) => (format!("{rate:.1}"), Tone::Good),
                _ => (format!("{rate:.1}"), Tone::Bad),
            },
        ]
    };
    Section {
        title: format!("By {}", subject.to_lowercase()),
        columns: vec![subject, "PASS", "FAIL", "WARN", "ERROR", "SKIP", "RATE"],
        rows: groups.iter().map(row).collect(),
    }
}

fn sections(compliance: &Compliance) -> Vec<Section> {
    let silent = compliance.silent_policies.iter().map(|it| {
        vec![(it.policy.to_string(), Tone::Name), (it.explanation.clone(), Tone::Doubtful)]
    });
    let exceptions = compliance.exceptions.iter().map(|it| {
        let tone = match it.state {
            ExceptionState::Expired => Tone::Bad,
            ExceptionState::Expiring | ExceptionState::Unused => Tone::Doubtful,
            ExceptionState::Live => Tone::Good,
        };
        vec![
            (it.name.clone(), Tone::Name),
            (it.state.to_string(), tone),
            (it.days_left.map_or("no expiry".into(), |days| days.to_string()), Tone::Plain),
            (it.results.to_string(), Tone::Plain),
            (it.policies.join(", "), Tone::Plain),
        ]
    });
    let failures = compliance.results.iter().filter(|row| row.result == Outcome::Fail).map(|row| {
        let separator = if row.namespace.is_empty() { "" } else { "/" };
        let resource = format!("{} {}{separator}{}", row.kind, row.namespace, row.name);
        vec![
            (resource, Tone::Name),
            (row.policy.to_string(), Tone::Name),
            (row.message.to_string(), Tone::Plain),
        ]
    });
    let section = |title: &str, columns: &[&'static str], rows| Section {
        title: title.into(),
        columns: columns.into(),
        rows,
    };
    let has_severities = compliance.severities.iter().any(|group| !group.name.is_empty());
    let mut sections = vec![
        section("Not known to be complied with", &["POLICY", "WHY"], silent.collect()),
        by_group("POLICY", &compliance.policies, ""),
        by_group("NAMESPACE", &compliance.namespaces, "(cluster-scoped)").cut(),
        by_group("SEVERITY", if has_severities { &compliance.severities } else { &[] }, "(none)"),
        section(
            "Exceptions",
            &["EXCEPTION", "STATE", "DAYS LEFT", "RESULTS", "POLICIES"],
            exceptions.collect(),
        ),
        section("Failures", &["RESOURCE", "POLICY", "MESSAGE"], failures.collect()).cut(),
    ];
    sections.retain(|section| !section.rows.is_empty());
    sections
}

fn totals(Tally { counts, rate }: Tally) -> String {
    let Summary { pass, fail, warn, error, skip } = counts;
    format!("Rate {rate:.1}: pass {pass}, fail {fail}, warn {warn}, error {error}, skip {skip}")
}

pub fn text(out: &mut dyn Write, compliance: &Compliance, palette: Palette) -> io::Result<()> {
    writeln!(out, "{}", palette.paint(Tone::Heading, totals(compliance.summary)))?;
    for Section { title, columns, rows } in sections(compliance) {
        writeln!(out, "\n{}", palette.paint(Tone::Heading, title))?;
        let mut table = Table::new(columns);
        rows.iter()
            .for_each(|row| table.push(row.iter().map(|(cell, tone)| Cell::new(cell, *tone))));
        table.write(out, palette)?;
    }
    Ok(())
}

pub fn markdown(out: &mut dyn Write, compliance: &Compliance) -> io::Result<()> {
    writeln!(out, "# Compliance at {}\n\n{}", compliance.time, totals(compliance.summary))?;
    for Section { title, columns, rows } in sections(compliance) {
        let rule = "---|".repeat(columns.len());
        writeln!(out, "\n## {title}\n\n| {} |\n|{rule}", columns.join(" | "))?;
        for row in rows {
            let cells: Vec<String> = row.iter().map(|(cell, _)| text::markdown(cell)).collect();
            writeln!(out, "| {} |", cells.join(" | "))?;
        }
    }
    Ok(())
}

pub const RESULT_COLUMNS: [&str; 10] = [
    "result",
    "policy",
    "rule",
    "severity",
    "category",
    "namespace",
    "kind",
    "name",
    "message",
    "exceptions",
];

/// In the order of [`RESULT_COLUMNS`].
pub fn cells(row: &Row) -> [&str; 10] {
    let Row {
        result,
        policy,
        rule,
        severity,
        category,
        namespace,
        kind,
        name,
        message,
        exceptions,
        ..
    } = row;
    [result.as_str(), policy, rule, severity, category, namespace, kind, name, message, exceptions]
}

pub fn csv(out: &mut dyn Write, compliance: &Compliance) -> io::Result<()> {
    let mut lines = [RESULT_COLUMNS].into_iter().chain(compliance.results.iter().map(cells));
    lines.try_for_each(|cells| write!(out, "{}\r\n", cells.map(text::csv).join(",")))
}
