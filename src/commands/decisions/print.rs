//! Decisions as a table, as JSON and as CSV. A long list is printed as it is read.

use std::io::{self, Write};

use kanon_decisions::history::{Counts, Dimension, Filter, Period, Sums};
use kanon_decisions::{DecisionResult, Gap, Record, RuleRecord};
use kanon_value::Str;
use unicode_width::UnicodeWidthStr;

use crate::load::{describe_gap, describe_period};
use crate::output::{self, Cell, Palette, Table, Tone, text};

const COLUMNS: [&str; 9] =
    ["TIME", "ID", "RESULT", "COUNT", "CLUSTER", "NAMESPACE", "WORKLOAD", "REQUEST", "USER"];
const CLUSTER_COLUMN: usize = 4;
const CSV_COLUMNS: [&str; 19] = [
    "time",
    "lastTime",
    "id",
    "count",
    "result",
    "cluster",
    "user",
    "operation",
    "dryRun",
    "namespace",
    "kind",
    "name",
    "subresource",
    "workload",
    "policy",
    "policyGeneration",
    "rule",
    "message",
    "exceptions",
];
/// This many rows share the widths of their columns.
const ROWS_AT_A_TIME: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
    Csv,
}

pub struct Printer<'a> {
    out: &'a mut dyn Write,
    format: Format,
    filter: &'a Filter,
    palette: Palette,
    is_following: bool,
    /// Rows of the table whose widths are not settled.
    waiting: Vec<Record>,
    /// Those under the last heading.
    widths: [usize; COLUMNS.len()],
    /// The only one so far, or `None` once there are several.
    cluster: Option<Option<Str>>,
    records: usize,
    requests: u64,
}

fn tone(result: DecisionResult) -> Tone {
    match result {
        DecisionResult::Refused | DecisionResult::Error => Tone::Bad,
        DecisionResult::Warned | DecisionResult::Excepted => Tone::Doubtful,
        DecisionResult::Admitted => Tone::Good,
    }
}

/// Why it came to its result, in lines that are safe to print.
pub fn cause_lines(record: &Record) -> Vec<String> {
    let of_rule = |it: &RuleRecord| {
        let rule = format!("{}/{}", it.policy, it.rule);
        let exceptions = it.exceptions.join(", ");
        let what = match it.exceptions_needed {
            _ if it.result != DecisionResult::Excepted => it.message.to_string(),
            Some(false) => format!("the exception {exceptions} applied, and was not needed"),
            _ => format!("waived by the exception {exceptions}"),
        };
        let result = if it.result == record.result {
            String::new()
        } else {
            format!(" ({})", it.result.as_str())
        };
        format!("{}{result}: {what}", rule.trim_end_matches('/'))
    };
    let own = (!record.message.is_empty()).then(|| record.message.to_string());
    let omitted =
        (record.omitted_rules > 0).then(|| format!("and {} more rules", record.omitted_rules));
    let lines = own.into_iter().chain(record.rules.iter().map(of_rule)).chain(omitted);
    lines
        .map(|line| text::line(&Vec::from_iter(line.split_whitespace()).join(" ")).into())
        .collect()
}

fn cells(record: &Record) -> [String; COLUMNS.len()] {
    let object = &record.object;
    let dry_run = if record.dry_run { " (dry run)" } else { "" };
    let request = format!("{} {}/{}", record.operation, object.kind, object.subresource);
    let cells = [
        format!("{:.0}", record.time),
        record.id.to_string(),
        record.result.as_str().into(),
        record.count.to_string(),
        record.cluster.to_string(),
        object.namespace.to_string(),
        record.workload_name().into(),
        format!("{}{dry_run}", request.trim_end_matches('/')),
        record.user.to_string(),
    ];
    cells.map(|cell| if cell.is_empty() { "-".into() } else { text::line(&cell).into() })
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut dyn Write, format: Format, filter: &'a Filter) -> Self {
        let (is_following, waiting, widths, records, requests) = Default::default();
        let (palette, cluster) = (Palette::for_stdout(), Some(None));
        Self {
            out,
            format,
            filter,
            palette,
            is_following,
            waiting,
            widths,
            cluster,
            records,
            requests,
        }
    }

    fn csv(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        let cells = Vec::from_iter(cells.into_iter().map(|cell| text::csv(cell.as_ref())));
        write!(self.out, "{}\r\n", cells.join(","))
    }

    fn json(&mut self, before: &str, value: &impl serde::Serialize) -> io::Result<()> {
        write!(self.out, "{before}{}", text::lines(&serde_json::to_string(value)?))
    }

    /// Standard output is left to the records where a program may read it.
    fn note(&mut self, lines: &[String]) -> io::Result<()> {
        match self.format {
            Format::Table => lines.iter().try_for_each(|line| writeln!(self.out, "{line}")),
            _ => lines.iter().try_for_each(|line| writeln!(output::stderr(), "{line}")),
        }
    }

    pub fn start(&mut self, period: &Period, sums: &Sums, by: &[Dimension]) -> io::Result<()> {
        match self.format {
            Format::Json => {
                self.json("{\n  \"period\": ", period)?;
                self.json(",\n  \"total\": ", &sums.total)?;
                write!(
                    self.out,
                    ",\n  \"{}\": [",
                    if by.is_empty() { "decisions" } else { "groups" }
                )
            }
            Format::Csv if by.is_empty() => self.csv(CSV_COLUMNS),
            _ => Ok(()),
        }
    }

    /// In place of [`Self::start`]. JSON then has one record a line.
    pub fn follow(&mut self, period: &Period) -> io::Result<()> {
        self.is_following = true;
        self.note(&describe_period(period, self.filter))?;
        if self.format == Format::Csv { self.csv(CSV_COLUMNS) } else { Ok(()) }
    }

    pub fn gap(&mut self, gap: &Gap) -> io::Result<()> {
        self.flush()?;
        self.note(&[describe_gap(gap)])
    }

    pub fn record(&mut self, record: Record) -> io::Result<()> {
        self.records += 1;
        self.requests = self.requests.saturating_add(record.count);
        match self.format {
            Format::Json if self.is_following => {
                self.json("", &record).and_then(|()| writeln!(self.out))
            }
            Format::Json => {
                self.json(if self.records == 1 { "\n    " } else { ",\n    " }, &record)
            }
            Format::Csv => self.csv_rows(&record),
            Format::Table => {
                self.waiting.push(record);
                if self.waiting.len() < ROWS_AT_A_TIME { Ok(()) } else { self.flush() }
            }
        }
    }

    /// One for each rule that the filter selects.
    fn csv_rows(&mut self, record: &Record) -> io::Result<()> {
        let Record { id, cluster, user, operation, object, workload, .. } = record;
        let selected =
            record.rules.iter().filter(|it| self.filter.selects_rule(it.result, &it.policy));
        let mut rules = Vec::from_iter(selected.map(Some));
        if rules.is_empty() {
            rules.push(record.rules.first());
        }
        let [time, last] = [record.time, record.last_time].map(|time| format!("{time:.3}"));
        let (count, dry_run) = (record.count.to_string(), record.dry_run.to_string());
        rules.into_iter().try_for_each(|rule| {
            let result = rule.map_or(record.result, |it| it.result).as_str();
            let own = [&*time, &last, id, &count, result, cluster, user, operation, &dry_run];
            let about =
                [&*object.namespace, &object.kind, &object.name, &object.subresource, workload];
            let cause = match rule {
                Some(it) => [
                    &*it.policy,
                    &it.policy_generation.to_string(),
                    &it.rule,
                    &it.message,
                    &it.exceptions.join(" "),
                ]
                .map(String::from),
                None => ["", "", "", &record.message, ""].map(String::from),
            };
            self.csv(own.into_iter().chain(about).chain(cause.iter().map(String::as_str)))
        })
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let records = std::mem::take(&mut self.waiting);
        let rows = Vec::from_iter(records.iter().map(cells));
        for record in &records {
            self.cluster
                .take_if(|only| *only.get_or_insert(record.cluster.clone()) != record.cluster);
        }
        let mut widths = self.widths;
        for (column, (width, heading)) in widths.iter_mut().zip(COLUMNS).enumerate() {
            let widest =
                rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width()).max();
            if let Some(widest) =
                widest.filter(|_| column != CLUSTER_COLUMN || self.cluster.is_none())
            {
                *width = widest.max(heading.len()).max(*width);
            }
        }
        if std::mem::replace(&mut self.widths, widths) != widths {
            self.row(COLUMNS.map(String::from), Tone::Heading)?;
        }
        for (record, row) in records.iter().zip(rows) {
            self.row(row, tone(record.result))?;
            cause_lines(record).iter().try_for_each(|line| writeln!(self.out, "  {line}"))?;
        }
        self.out.flush()
    }

    fn row(&mut self, cells: [String; COLUMNS.len()], tone: Tone) -> io::Result<()> {
        let shown = cells.iter().zip(self.widths).filter(|(_, width)| *width > 0);
        let line = String::from_iter(
            shown.map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width())),
        );
        writeln!(self.out, "{}", self.palette.paint(tone, line.trim_end()))
    }

    /// The most requests first, but periods in their order.
    fn groups(&mut self, sums: &Sums, by: &[Dimension]) -> io::Result<()> {
        let mut groups = Vec::from_iter(&sums.groups);
        if !matches!(by.first(), Some(Dimension::Day | Dimension::Hour)) {
            groups.sort_by_key(|(_, counts)| std::cmp::Reverse(counts.values().sum::<u64>()));
        }
        let results = self.filter.results();
        let names = by.iter().map(|it| it.as_str()).chain(results.iter().map(|it| it.as_str()));
        let numbers = |counts: &Counts| {
            Vec::from_iter(results.iter().map(|it| counts.get(it).copied().unwrap_or_default()))
        };
        let texts = |(key, counts): &(&Vec<Str>, &Counts)| {
            Vec::from_iter(
                key.iter()
                    .map(ToString::to_string)
                    .chain(numbers(counts).iter().map(u64::to_string)),
            )
        };
        match self.format {
            Format::Csv => {
                self.csv(names).and_then(|()| groups.iter().try_for_each(|it| self.csv(texts(it))))
            }
            Format::Json => groups.iter().enumerate().try_for_each(|(index, (key, counts))| {
                let values = key
                    .iter()
                    .map(|it| it.as_str().into())
                    .chain(numbers(counts).into_iter().map(Into::into));
                let group = serde_json::Map::from_iter(names.clone().map(String::from).zip(values));
                self.json(if index == 0 { "\n    " } else { ",\n    " }, &group)
            }),
            Format::Table if groups.is_empty() => Ok(()),
            Format::Table => {
                let heading = Vec::from_iter(names.map(str::to_uppercase));
                let mut table = Table::new(heading.iter().map(String::as_str));
                let cell = |text: &String| {
                    Cell::new(if text.is_empty() { "-" } else { text }, Tone::Plain)
                };
                groups.iter().for_each(|group| table.push(texts(group).iter().map(cell)));
                table.write(self.out, self.palette)
            }
        }
    }

    pub fn finish(&mut self, period: &Period, sums: &Sums, by: &[Dimension]) -> io::Result<()> {
        if by.is_empty() { self.flush() } else { self.groups(sums, by) }?;
        let total = sums.total.values().fold(0, |sum: u64, count| sum.saturating_add(*count));
        let counts =
            Vec::from_iter(sums.total.iter().map(|(it, count)| format!("{} {count}", it.as_str())));
        match (self.format, total) {
            (Format::Json, _) => return writeln!(self.out, "\n  ]\n}}"),
            (Format::Csv, _) => {}
            (Format::Table, 0) => writeln!(self.out, "No decision matches.")?,
            (Format::Table, _) if by.is_empty() && self.requests < total => {
                let shown = text::count(self.records, "record is", "records are");
                writeln!(
                    self.out,
                    "\nRequests: {}. The latest {shown} shown; --limit 0 lists all.",
                    counts.join(", ")
                )?;
            }
            (Format::Table, _) => writeln!(self.out, "\nRequests: {}.", counts.join(", "))?,
        }
        self.note(&describe_period(period, self.filter))
    }
}
