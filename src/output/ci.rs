//! Results in the formats that CI systems read, each with its file and line.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kanon_advisor::lint::Lint;
use kanon_engine::{Outcome, Policy};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Spool, text};
use crate::load::STDIN_NAME;

const ESCAPED_IN_URI: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
/// A comment on a pull request holds 65,536 characters.
const MOST_MARKDOWN_BYTES: usize = 60_000;
const LONGEST_CELL: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Sarif,
    Junit,
    Github,
    Gitlab,
    Markdown,
}

/// How `check` and `lint` print their findings.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum FindingsFormat {
    Text,
    Json,
    Sarif,
    Junit,
    Github,
    Gitlab,
    Markdown,
}

impl FindingsFormat {
    pub fn for_ci(self) -> Option<Format> {
        match self {
            Self::Text | Self::Json => None,
            Self::Sarif => Some(Format::Sarif),
            Self::Junit => Some(Format::Junit),
            Self::Github => Some(Format::Github),
            Self::Gitlab => Some(Format::Gitlab),
            Self::Markdown => Some(Format::Markdown),
        }
    }
}

/// Lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Spot {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

/// A lint, a policy's rule, or something else that can have findings.
#[derive(Clone, Debug, Default)]
pub struct Check {
    /// A code, or a policy and its rule.
    pub id: String,
    /// What it is for, on one line.
    pub summary: String,
    pub description: String,
    /// As a policy's annotation has it, from `low` to `critical`.
    pub severity: String,
}

impl Check {
    pub fn new(id: impl Into<String>, summary: &str) -> Self {
        Self { id: id.into(), summary: summary.into(), ..Self::default() }
    }

    pub fn of_lint(lint: &Lint) -> Self {
        Self::new(lint.code, lint.summary)
    }

    pub fn of_rule(policy: &Policy, rule: &str) -> Self {
        let has_name = policy.kind().has_rules() && !rule.is_empty();
        let id =
            if has_name { format!("{}/{rule}", policy.name()) } else { policy.name().to_string() };
        let [summary, description, severity] = ["title", "description", "severity"]
            .map(|key| policy.annotation(&format!("policies.kyverno.io/{key}")));
        Self {
            summary: summary.unwrap_or(&id).into(),
            description: description.unwrap_or_default().trim().into(),
            severity: severity.unwrap_or_default().to_lowercase(),
            id,
        }
    }

    fn descriptor(&self) -> Value {
        let description =
            if self.description.is_empty() { &self.summary } else { &self.description };
        // The scores by which GitHub sorts alerts into the same four classes.
        let scores = [("critical", "9.5"), ("high", "8.0"), ("medium", "5.5"), ("low", "2.0")];
        let score = scores.into_iter().find(|it| it.0 == self.severity);
        let properties = score.map(|it| json!({"security-severity": it.1, "tags": ["security"]}));
        json!({
            "id": self.id,
            "shortDescription": sarif_text(&self.summary),
            "fullDescription": sarif_text(description),
            "help": sarif_text(description),
            "properties": properties.unwrap_or(json!({})),
        })
    }
}

/// What one check said about one subject.
pub struct Record {
    pub check: Check,
    pub subject: String,
    /// What else tells it from the check's other findings, and stays as lines move.
    pub detail: String,
    pub outcome: Outcome,
    pub message: String,
    /// Where to fix it, and then what else is involved.
    pub spots: Vec<Spot>,
}

pub struct Log {
    format: Format,
    items: Spool,
    checks: BTreeMap<String, Check>,
    counts: BTreeMap<Outcome, usize>,
    /// How often each fingerprint has come up.
    fingerprints: FxHashMap<[u8; 32], usize>,
    markdown_bytes: usize,
    left_out: usize,
}

impl Log {
    pub fn new(format: Format) -> Self {
        let (items, checks, counts, fingerprints) = Default::default();
        Self { format, items, checks, counts, fingerprints, markdown_bytes: 0, left_out: 0 }
    }

    pub fn add(&mut self, mut record: Record) -> io::Result<()> {
        // CI systems show a result at its first place, which must be a file of the repository.
        record.spots.sort_by_key(|spot| spot.file == STDIN_NAME);
        *self.counts.entry(record.outcome).or_default() += 1;
        let level = match record.outcome {
            Outcome::Fail | Outcome::Error => Some("error"),
            Outcome::Warn => Some("warning"),
            Outcome::Pass | Outcome::Skip => None,
        };
        let item = match (self.format, level) {
            (Format::Junit, _) => return self.items.push(&record.test_case()),
            (_, None) => return Ok(()),
            (Format::Github, Some(level)) => return self.items.push(&record.annotation(level)),
            (Format::Markdown, Some(level)) => return self.add_row(&record.row(level)),
            (Format::Sarif, Some(level)) => record.result(level, &self.fingerprint(&record)),
            (Format::Gitlab, Some(_)) => record.issue(&self.fingerprint(&record)),
        };
        self.checks.entry(record.check.id.clone()).or_insert(record.check);
        let separator = if self.items.is_empty() { "" } else { "," };
        self.items.push(&text::lines(&format!("{separator}\n{item}")))
    }

    fn add_row(&mut self, row: &str) -> io::Result<()> {
        self.markdown_bytes += row.len();
        if self.markdown_bytes > MOST_MARKDOWN_BYTES {
            self.left_out += 1;
            return Ok(());
        }
        self.items.push(row)
    }

    /// GitLab drops a finding whose fingerprint it has seen, so those that are alike are numbered.
    fn fingerprint(&mut self, Record { check, subject, detail, .. }: &Record) -> String {
        let digest: [u8; 32] = Sha256::digest(format!("{}\0{subject}\0{detail}", check.id)).into();
        let count = self.fingerprints.entry(digest).or_default();
        *count += 1;
        format!("{}:{count}", hex::encode(digest.split_at(16).0))
    }

    /// `suite` names the JUnit test suite, and heads the Markdown.
    pub fn write(self, suite: &str, out: &mut dyn Write) -> io::Result<()> {
        let rest = format!("\n{} left out.\n", text::count(self.left_out, "more is", "more are"));
        let (head, tail) = match self.format {
            Format::Github => (String::new(), ""),
            Format::Gitlab => ("[".into(), "\n]\n"),
            Format::Sarif => (self.sarif_head(), "\n]}]}\n"),
            Format::Junit => (self.junit_head(suite), " </testsuite>\n</testsuites>\n"),
            Format::Markdown => {
                (self.markdown_head(suite), if self.left_out > 0 { &*rest } else { "" })
            }
        };
        out.write_all(text::lines(&head).as_bytes())?;
        self.items.write_to(out)?;
        out.write_all(tail.as_bytes())
    }

    fn count(&self, outcome: Outcome) -> usize {
        self.counts.get(&outcome).copied().unwrap_or(0)
    }

    fn sarif_head(&self) -> String {
        let rules: Vec<Value> = self.checks.values().map(Check::descriptor).collect();
        let tool = json!({"driver": {"name": "kanon", "version": env!("CARGO_PKG_VERSION"), "rules": rules}});
        format!(
            r#"{{"$schema":"https://json.schemastore.org/sarif-2.1.0.json","version":"2.1.0","runs":[{{"tool":{tool},"columnKind":"unicodeCodePoints","results":["#
        )
    }

    fn markdown_head(&self, title: &str) -> String {
        let errors =
            text::count(self.count(Outcome::Fail) + self.count(Outcome::Error), "error", "errors");
        let warnings = text::count(self.count(Outcome::Warn), "warning", "warnings");
        let columns = "\n| Level | Where | Check | Subject | Message |\n|---|---|---|---|---|\n";
        format!(
            "### {title}: {errors}, {warnings}\n{}",
            if self.items.is_empty() { "" } else { columns }
        )
    }

    fn junit_head(&self, suite: &str) -> String {
        let [failures, errors, skipped] =
            [Outcome::Fail, Outcome::Error, Outcome::Skip].map(|it| self.count(it));
        let tests: usize = self.counts.values().sum();
        let counts = format!(r#"tests="{tests}" failures="{failures}" errors="{errors}""#);
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n \
             <testsuite name=\"{suite}\" {counts} skipped=\"{skipped}\">\n"
        )
    }
}

/// Even in SARIF's plain text, `[a](b)` is a link.
fn sarif_text(text: &str) -> Value {
    match text.contains("](") {
        true => json!({"text": text.replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]")}),
        false => json!({"text": text}),
    }
}

impl Record {
    fn text(&self) -> String {
        format!("{}: {}", self.subject, self.message)
    }

    fn result(&self, level: &str, fingerprint: &str) -> Value {
        let mut locations = self.spots.iter().map(|Spot { file, line, column }| {
            let scheme = if file.starts_with('/') { "file://" } else { "" };
            let uri = format!("{scheme}{}", utf8_percent_encode(file, ESCAPED_IN_URI));
            let region = json!({"startLine": line, "startColumn": column});
            json!({"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}})
        });
        json!({
            "ruleId": self.check.id,
            "level": level,
            "message": sarif_text(&self.text()),
            "partialFingerprints": {"kanon/v1": fingerprint},
            "locations": Vec::from_iter(locations.next()),
            "relatedLocations": Vec::from_iter(locations),
        })
    }

    /// Of GitLab's code quality report.
    fn issue(&self, fingerprint: &str) -> Value {
        let severity = match (self.outcome, self.check.severity.as_str()) {
            (Outcome::Warn, _) => "minor",
            (_, "critical" | "high") => "critical",
            _ => "major",
        };
        let (path, line) =
            self.spots.first().map_or((".", 1), |it| (it.file.trim_start_matches("./"), it.line));
        json!({
            "check_name": self.check.id,
            "description": self.text(),
            "fingerprint": fingerprint,
            "severity": severity,
            "location": {"path": path, "lines": {"begin": line}},
        })
    }

    fn row(&self, level: &str) -> String {
        let place =
            self.spots.first().map_or_else(String::new, |it| format!("{}:{}", it.file, it.line));
        let cell =
            |it: &String| text::markdown_code(it.split_at(it.floor_char_boundary(LONGEST_CELL)).0);
        let cells = [&place, &self.check.id, &self.subject, &self.message].map(cell);
        format!("| {level} | {} |\n", cells.join(" | "))
    }

    fn test_case(&self) -> String {
        let [check, subject, message] =
            [&self.check.id, &self.subject, &self.message].map(|it| text::xml(it));
        let place = self.spots.first().map_or_else(String::new, |Spot { file, line, .. }| {
            format!(r#" file="{}" line="{line}""#, text::xml(file))
        });
        let spots = self.spots.iter().map(|it| format!("\n{}:{}:{}", it.file, it.line, it.column));
        let details = format!("{message}{}", text::xml(&spots.collect::<String>()));
        let headline = message.lines().next().unwrap_or_default();
        let body = match self.outcome {
            Outcome::Pass => String::new(),
            Outcome::Skip => format!(r#"<skipped message="{headline}"/>"#),
            Outcome::Warn => format!("<system-out>warning: {details}</system-out>"),
            Outcome::Fail => format!(r#"<failure message="{headline}">{details}</failure>"#),
            Outcome::Error => format!(r#"<error message="{headline}">{details}</error>"#),
        };
        format!("  <testcase classname=\"{check}\" name=\"{subject}\"{place}>{body}</testcase>\n")
    }

    /// A workflow command. A line break in it would let a message start another.
    fn annotation(&self, level: &str) -> String {
        let data = |it: &str| text::lines(it).replace('%', "%25").replace('\n', "%0A");
        let property = |it: &str| data(it).replace(':', "%3A").replace(',', "%2C");
        let place = self.spots.first().map_or_else(String::new, |Spot { file, line, column }| {
            format!("file={},line={line},col={column},", property(file))
        });
        format!("::{level} {place}title={}::{}\n", property(&self.check.id), data(&self.text()))
    }
}
