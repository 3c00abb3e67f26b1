//! Policy reports, written without holding their entries in memory.

use std::collections::BTreeMap;
use std::io::{self, Write};

use kanon_api::Typed;
use kanon_api::report::{Format, Report, ReportResult, Summary};
use kanon_engine::{ObjectName, Outcome};
use kanon_value::{Map, Value, yaml};

use crate::output::{Spool, Syntax, text};

pub fn document(value: &Value, syntax: Syntax) -> String {
    match syntax {
        Syntax::Yaml => yaml::to_string(value),
        Syntax::Json => text::lines(&value.to_string()).into_owned(),
    }
}

/// `entry` as an item of a list.
pub fn item(entry: &ReportResult, syntax: Syntax) -> io::Result<String> {
    Ok(match syntax {
        Syntax::Yaml => yaml::to_string(&vec![entry.encode()].into()),
        Syntax::Json => text::lines(&serde_json::to_string(entry)?).into_owned(),
    })
}

/// One merged report for the cluster-wide policies, then one for each namespaced policy.
pub struct Reports {
    syntax: Syntax,
    by_policy: BTreeMap<Option<ObjectName>, (Summary, Spool)>,
}

impl Reports {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, by_policy: BTreeMap::new() }
    }

    pub fn add(
        &mut self,
        policy: Option<ObjectName>,
        outcome: Outcome,
        item: &str,
    ) -> io::Result<()> {
        let (summary, items) = self.by_policy.entry(policy).or_default();
        summary.count(outcome);
        if self.syntax == Syntax::Json && !items.is_empty() {
            items.push(",")?;
        }
        items.push(item)
    }

    pub fn write(self, out: &mut dyn Write) -> io::Result<()> {
        for (policy, (summary, items)) in self.by_policy {
            let (kind, metadata) = match policy {
                None => ("ClusterReport", Map::from_iter([("name", "merged")])),
                Some(ObjectName { namespace, name }) => {
                    writeln!(out, "---")?;
                    ("PolicyReport", Map::from_iter([("name", name), ("namespace", namespace)]))
                }
            };
            let mut head = Format::OpenReports
                .document(metadata.into(), &Report { summary, ..Report::default() });
            head.set_at(&["kind"], kind);
            let (head, tail) = match self.syntax {
                Syntax::Yaml => (yaml::to_string(&head) + "results:\n", ""),
                Syntax::Json => {
                    // In the order in which Kyverno prints them.
                    let members = ["kind", "apiVersion", "metadata", "source"]
                        .map(|key| format!(r#""{key}":{}"#, head.at(&[key])));
                    let summary = serde_json::to_string(&summary)?;
                    (format!(r#"{{{},"summary":{summary},"results":["#, members.join(",")), "]}")
                }
            };
            out.write_all(text::lines(&head).as_bytes())?;
            items.write_to(out)?;
            writeln!(out, "{tail}")?;
        }
        Ok(())
    }
}
