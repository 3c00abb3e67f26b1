//! Results in the formats that CI systems read, each with its file and line.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kanon_engine::Outcome;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::{Spool, text};

const ESCAPED_IN_URI: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Sarif,
    Junit,
    Github,
}

/// Lines and columns count from 1, and columns count characters.
#[derive(Clone, Debug)]
pub struct Spot {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

/// What one check said about one subject.
pub struct Record {
    /// A lint's code, or a policy and its rule.
    pub check: String,
    /// What the check is for.
    pub summary: String,
    pub subject: String,
    pub outcome: Outcome,
    pub message: String,
    /// Where to fix it, and then what else is involved.
    pub spots: Vec<Spot>,
}

pub struct Log {
    format: Format,
    items: Spool,
    summaries: BTreeMap<String, String>,
    counts: BTreeMap<Outcome, usize>,
}

impl Log {
    pub fn new(format: Format) -> Self {
        let (items, summaries, counts) = Default::default();
        Self { format, items, summaries, counts }
    }

    pub fn add(&mut self, record: Record) -> io::Result<()> {
        *self.counts.entry(record.outcome).or_default() += 1;
        let level = match record.outcome {
            Outcome::Fail | Outcome::Error => Some("error"),
            Outcome::Warn => Some("warning"),
            Outcome::Pass | Outcome::Skip => None,
        };
        match (self.format, level) {
            (Format::Junit, _) => self.items.push(&record.test_case()),
            (_, None) => Ok(()),
            (Format::Github, Some(level)) => self.items.push(&record.annotation(level)),
            (Format::Sarif, Some(level)) => {
                let separator = if self.items.is_empty() { "" } else { "," };
                self.items.push(&text::lines(&format!("{separator}\n{}", record.result(level))))?;
                self.summaries.insert(record.check, record.summary);
                Ok(())
            }
        }
    }

    /// `suite` names the JUnit test suite.
    pub fn write(self, suite: &str, out: &mut dyn Write) -> io::Result<()> {
        let (head, tail) = match self.format {
            Format::Github => (String::new(), ""),
            Format::Sarif => (self.sarif_head(), "\n]}]}\n"),
            Format::Junit => (self.junit_head(suite), " </testsuite>\n</testsuites>\n"),
        };
        out.write_all(text::lines(&head).as_bytes())?;
        self.items.write_to(out)?;
        out.write_all(tail.as_bytes())
    }

    fn sarif_head(&self) -> String {
        let rule = |(id, summary)| json!({"id": id, "shortDescription": {"text": summary}});
        let rules: Vec<Value> = self.summaries.iter().map(rule).collect();
        let tool = json!({"driver": {"name": "kanon", "version": env!("CARGO_PKG_VERSION"), "rules": rules}});
        format!(
            r#"{{"$schema":"https://json.schemastore.org/sarif-2.1.0.json","version":"2.1.0","runs":[{{"tool":{tool},"columnKind":"unicodeCodePoints","results":["#
        )
    }

    fn junit_head(&self, suite: &str) -> String {
        let [failures, errors, skipped] = [Outcome::Fail, Outcome::Error, Outcome::Skip]
            .map(|outcome| self.counts.get(&outcome).copied().unwrap_or(0));
        let tests: usize = self.counts.values().sum();
        let counts = format!(r#"tests="{tests}" failures="{failures}" errors="{errors}""#);
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n \
             <testsuite name=\"{suite}\" {counts} skipped=\"{skipped}\">\n"
        )
    }
}

impl Record {
    fn text(&self) -> String {
        format!("{}: {}", self.subject, self.message)
    }

    fn result(&self, level: &str) -> Value {
        let mut locations = self.spots.iter().map(|Spot { file, line, column }| {
            let scheme = if file.starts_with('/') { "file://" } else { "" };
            let uri = format!("{scheme}{}", utf8_percent_encode(file, ESCAPED_IN_URI));
            let region = json!({"startLine": line, "startColumn": column});
            json!({"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}})
        });
        json!({
            "ruleId": self.check,
            "level": level,
            "message": {"text": self.text()},
            "locations": Vec::from_iter(locations.next()),
            "relatedLocations": Vec::from_iter(locations),
        })
    }

    fn test_case(&self) -> String {
        let [check, subject, message] =
            [&self.check, &self.subject, &self.message].map(|it| text::xml(it));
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
        format!("::{level} {place}title={}::{}\n", property(&self.check), data(&self.text()))
    }
}
