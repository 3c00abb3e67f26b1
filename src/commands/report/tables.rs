//! Compliance for a terminal, as Markdown and as CSV.

use std::io::{self, Write};

use kanon_advisor::compliance::{Compliance, ExceptionState, Group, Row, Tally};
use kanon_api::report::Summary;
use kanon_engine::Outcome;

use super::Report;
use super::refusals::Series;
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
    let has_actions = groups.iter().any(|group| !group.action.is_empty());
    let row = |Group { name, action, tally }: &Group| {
        let Tally { counts: Summary { pass, fail, warn, error, skip }, rate, .. } = *tally;
        let count =
            |count: usize, tone| (count.to_string(), if count == 0 { Tone::Plain } else { tone });
        let mut cells = vec![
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
            (format!("{} of {}", tally.failing_workloads, tally.workloads), Tone::Plain),
        ];
        cells.extend(has_actions.then(|| (action.to_string(), Tone::Plain)));
        cells
    };
    let columns = [subject, "PASS", "FAIL", "WARN", "ERROR", "SKIP", "RATE", "WORKLOADS FAILING"];
    Section {
        title: format!("By {}", subject.to_lowercase()),
        columns: columns.into_iter().chain(has_actions.then_some("ACTION")).collect(),
        rows: groups.iter().map(row).collect(),
    }
}

fn refusals_by(subject: &'static str, all: &[Series]) -> Section {
    let row = |it: &Series| {
        let name = if it.name.is_empty() { "(none)" } else { &it.name };
        vec![(name.into(), Tone::Name), (it.total.to_string(), Tone::Bad)]
    };
    let title = format!("Refusals by {}", subject.to_lowercase());
    Section { title, columns: vec![subject, "REFUSED"], rows: all.iter().map(row).collect() }.cut()
}

fn sections(Report { compliance, refusals }: &Report) -> Vec<Section> {
    let silent = compliance.silent_policies.iter().map(|it| {
        vec![(it.policy.to_string(), Tone::Name), (it.explanation.clone(), Tone::Doubtful)]
    });
    let exceptions = compliance.exceptions.iter().map(|it| {
        let tone = match it.state {
            ExceptionState::Expired => Tone::Bad,
            ExceptionState::NoLongerNeeded | ExceptionState::NotSeen => Tone::Doubtful,
            ExceptionState::Needed => Tone::Good,
        };
        let (soon, ending) =
            if it.expiring { (", expiring", Tone::Doubtful) } else { ("", Tone::Plain) };
        let needed_by = match it.needed_by.as_slice() {
            [first, others @ ..] if !others.is_empty() => {
                format!("{first} and {} more", others.len())
            }
            few => few.concat(),
        };
        vec![
            (it.name.clone(), Tone::Name),
            (it.description.clone(), tone),
            (needed_by, Tone::Plain),
            (it.last_used.map(|time| format!("{time:.0}")).unwrap_or_default(), Tone::Plain),
            (it.days_left.map_or("no expiry".into(), |days| format!("{days}{soon}")), ending),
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
            &[
                "EXCEPTION",
                "STATE",
                "NEEDED BY",
                "LAST ADMITTED",
                "DAYS LEFT",
                "RESULTS",
                "POLICIES",
            ],
            exceptions.collect(),
        ),
        section("Failures", &["RESOURCE", "POLICY", "MESSAGE"], failures.collect()).cut(),
    ];
    sections.extend(
        refusals
            .iter()
            .flat_map(|it| [refusals_by("POLICY", &it.policies), refusals_by("USER", &it.users)]),
    );
    sections.retain(|section| !section.rows.is_empty());
    sections
}

/// The lines above the tables.
fn totals(Report { compliance, refusals }: &Report) -> Vec<String> {
    let Tally { counts, rate, workloads, failing_workloads } = compliance.summary;
    let Summary { pass, fail, warn, error, skip } = counts;
    let mut lines = vec![
        format!(
            "Rate {rate:.1}: pass {pass}, fail {fail}, warn {warn}, error {error}, skip {skip}"
        ),
        format!("Workloads: {failing_workloads} of {workloads} failing"),
    ];
    lines.extend(compliance.cluster.iter().map(|name| format!("Cluster: {}", text::line(name))));
    if let Some(refusals) = refusals {
        lines.push(format!("Refused requests: {}", refusals.all.total));
        lines.extend(refusals.notes.iter().cloned());
    }
    lines
}

pub fn text(out: &mut dyn Write, report: &Report, palette: Palette) -> io::Result<()> {
    totals(report)
        .iter()
        .try_for_each(|line| writeln!(out, "{}", palette.paint(Tone::Heading, line)))?;
    for Section { title, columns, rows } in sections(report) {
        writeln!(out, "\n{}", palette.paint(Tone::Heading, title))?;
        let mut table = Table::new(columns);
        rows.iter()
            .for_each(|row| table.push(row.iter().map(|(cell, tone)| Cell::new(cell, *tone))));
        table.write(out, palette)?;
    }
    Ok(())
}

pub fn markdown(out: &mut dyn Write, report: &Report) -> io::Result<()> {
    writeln!(out, "# Compliance at {}", report.compliance.time)?;
    totals(report).iter().try_for_each(|line| writeln!(out, "\n{}", text::markdown(line)))?;
    for Section { title, columns, rows } in sections(report) {
        let rule = "---|".repeat(columns.len());
        writeln!(out, "\n## {title}\n\n| {} |\n|{rule}", columns.join(" | "))?;
        for row in rows {
            let cells: Vec<String> = row.iter().map(|(cell, _)| text::markdown(cell)).collect();
            writeln!(out, "| {} |", cells.join(" | "))?;
        }
    }
    Ok(())
}

pub const RESULT_COLUMNS: [&str; 12] = [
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
    "workload",
    "action",
];

/// In the order of [`RESULT_COLUMNS`].
pub fn cells(row: &Row) -> [&str; 12] {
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
        workload,
        action,
        ..
    } = row;
    [
        result.as_str(),
        policy,
        rule,
        severity,
        category,
        namespace,
        kind,
        name,
        message,
        exceptions,
        workload,
        action,
    ]
}

pub fn csv(out: &mut dyn Write, compliance: &Compliance) -> io::Result<()> {
    let mut lines = [RESULT_COLUMNS].into_iter().chain(compliance.results.iter().map(cells));
    lines.try_for_each(|cells| write!(out, "{}\r\n", cells.map(text::csv).join(",")))
}
