//! Where past decisions are read from, and which of them.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use kanon_cluster::installation::ADMISSION_LABEL;
use kanon_decisions::history::{Archive, Database, Filter, History, Period, PodLogs, PodLogsError};
use kanon_decisions::{DatabaseUrl, Gap};
use kanon_offline::world::RemoteCluster;
use kanon_value::{Source, Str};

use super::{Place, duration};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::DECISIONS;
use crate::output::text;

#[derive(clap::Args)]
pub struct HistoryOptions {
    /// Read decisions from this PostgreSQL database. Its password may be in $PGPASSWORD
    #[arg(long, value_name = "URL", value_parser = DatabaseUrl::parser(), help_heading = DECISIONS)]
    pub database: Option<DatabaseUrl>,
    /// The namespace that kanon runs in [default: the one that its webhooks name, or else kyverno]
    #[arg(long, value_name = "NAMESPACE", help_heading = DECISIONS)]
    kyverno_namespace: Option<Str>,
}

#[derive(clap::Args)]
pub struct TimeRange {
    /// Only decisions since then: a duration such as 1h or 30d, a date in UTC, or a time
    #[arg(long, value_name = "WHEN", value_parser = moment, help_heading = DECISIONS)]
    since: Option<Timestamp>,
    /// Only decisions before then
    #[arg(long, value_name = "WHEN", value_parser = moment, help_heading = DECISIONS)]
    until: Option<Timestamp>,
    /// Only those of the cluster that has this name in its records
    #[arg(long, value_name = "NAME", help_heading = DECISIONS)]
    cluster_name: Option<Str>,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    (ago().or_else(|| text.parse().ok()).or_else(in_utc))
        .ok_or("expected a duration such as 1h or 30d, a date such as 2030-01-31, or a time such as 2030-01-31T12:00:00Z")
}

impl TimeRange {
    pub fn filter(&self, namespace: Option<&str>) -> Result<Filter> {
        let Self { since, until, cluster_name } = self;
        if since.zip(*until).is_some_and(|(since, until)| since >= until) {
            return Err(Failure::new("--since must be earlier than --until"));
        }
        let (cluster, namespace) = (cluster_name.clone(), namespace.map(Into::into));
        Ok(Filter { since: *since, until: *until, cluster, namespace, ..Filter::default() })
    }
}

pub struct OpenHistory {
    pub history: History,
    /// What could not be read. The command goes on without it, and then fails with these.
    pub errors: Vec<Diagnostic>,
}

/// The text of each file that `paths` name.
pub fn sources(paths: &[PathBuf]) -> Result<impl Iterator<Item = Result<Arc<Source>>>> {
    let places = Failure::gather(paths.iter().map(|path| Place::new(path).files()))?;
    Ok(places.into_iter().flatten().map(|place| place.source()))
}

impl OpenHistory {
    /// Gives the number of lines that it found.
    pub fn read(archive: &mut Archive, source: &Source, errors: &mut Vec<Diagnostic>) -> usize {
        let (found, unreadable) = archive.read(source.text());
        errors.extend(
            unreadable.iter().map(|it| Diagnostic::error(format!("{}:{it}", source.name()))),
        );
        found + unreadable.len()
    }
}

impl HistoryOptions {
    /// The database, or else the `files`, or else the logs in `cluster`.
    pub fn open(&self, files: &[PathBuf], cluster: Option<&RemoteCluster>) -> Result<OpenHistory> {
        let mut errors = Vec::new();
        let history = match (&self.database, files, cluster) {
            (Some(url), [], _) => History::Database(Database::open(url)?),
            (Some(_), ..) => {
                return Err(Failure::new("give files of decisions or --database, not both"));
            }
            (None, [], Some(cluster)) => {
                let logs = pod_logs(cluster, &self.namespace_in(cluster), None)?;
                errors.extend(logs.problems.iter().map(Diagnostic::error));
                History::Archive(logs.archive)
            }
            (None, [], None) => {
                return Err(Failure::new(
                    "say where the decisions are: in files, --cluster or --database",
                ));
            }
            (None, ..) => {
                let mut archive = Archive::default();
                for source in sources(files)? {
                    match source {
                        Ok(it) if OpenHistory::read(&mut archive, &it, &mut errors) > 0 => {}
                        Ok(it) => {
                            Diagnostic::warning(format!("found no decision in {}", it.name()))
                                .print()
                        }
                        Err(unreadable) => {
                            let help =
                                "a compressed log can be piped in: zcat FILE | kanon decisions -";
                            errors.extend(
                                unreadable.into_errors().into_iter().map(|it| it.help(help)),
                            );
                        }
                    }
                }
                History::Archive(archive)
            }
        };
        Ok(OpenHistory { history, errors })
    }

    pub fn namespace_in(&self, cluster: &RemoteCluster) -> Str {
        self.kyverno_namespace.clone().unwrap_or_else(|| cluster.installation_namespace())
    }
}

pub fn pod_logs(
    cluster: &RemoteCluster,
    namespace: &str,
    since: Option<Timestamp>,
) -> Result<PodLogs> {
    let connection = cluster.connection();
    let client = connection.lookups.client();
    let logs = connection.block_on(PodLogs::read(client, namespace, ADMISSION_LABEL, since));
    logs.map_err(|error| match error {
        PodLogsError::NoPods(_) => {
            Diagnostic::error(error).help("--kyverno-namespace names another").into()
        }
        _ => Failure::new(error),
    })
}

/// What could be seen of the period that `filter` asks for, in lines that are safe to print.
pub fn describe_period(period: &Period, filter: &Filter) -> Vec<String> {
    let seen = match period.from.zip(period.to) {
        Some((from, to)) if filter.since.is_some_and(|since| since < from) => {
            format!("Seen: only from {from:.0} to {to:.0}. Nothing earlier is known.")
        }
        Some((from, to)) => format!("Seen: from {from:.0} to {to:.0}."),
        None => "Seen: nothing of that period or cluster.".into(),
    };
    [seen].into_iter().chain(period.gaps.iter().map(describe_gap)).collect()
}

pub fn describe_gap(gap: &Gap) -> String {
    format!("Missing: {}.", text::line(&gap.to_string()))
}
