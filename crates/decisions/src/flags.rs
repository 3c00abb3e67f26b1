//! The flags of `kanon serve` for decisions. The command line also reads them from a Pod.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use kanon_cluster::ttl::Ttl;
use kanon_value::{Quantity, Str, Value};

use crate::DatabaseUrl;

#[derive(Clone, Debug, clap::Args)]
#[command(rename_all = "camelCase")]
pub struct DecisionFlags {
    /// Log each refusal, warning, error and use of an exception as a line of JSON
    #[arg(long, default_value_t = true, help_heading = "Decisions")]
    pub decision_log: bool,
    /// What the records call this cluster [default: the UID of the namespace kube-system]
    #[arg(long, help_heading = "Decisions")]
    pub cluster_name: Option<String>,
    /// Also write the records to this PostgreSQL database
    #[arg(long, env = "KANON_DECISION_DATABASE", value_name = "URL", hide_env_values = true,
        value_parser = DatabaseUrl::parser(), group = "decision_store", help_heading = "Decisions")]
    pub decision_database: Option<DatabaseUrl>,
    /// Also write the records to this file, which no other replica may use
    #[arg(long, value_name = "FILE", group = "decision_store", help_heading = "Decisions")]
    pub decision_file: Option<PathBuf>,
    /// Keep whole requests in the database or file: refusals, all, or refusals and a share such as 5%
    #[arg(long, value_name = "WHICH", help_heading = "Decisions")]
    pub decision_keep: Option<Keep>,
    /// Mask the values of fields and environment variables with these names, such as *password*
    #[arg(long, value_name = "NAME", value_delimiter = ',', help_heading = "Decisions")]
    pub decision_mask: Vec<Str>,
    /// How long the database keeps this cluster's records
    #[arg(long, default_value = "90d", value_parser = age, help_heading = "Decisions")]
    pub decision_max_age: Duration,
    /// How much of them the database or the file keeps
    #[arg(long, default_value = "10Gi", value_parser = size, help_heading = "Decisions")]
    pub decision_max_size: u64,
}

impl DecisionFlags {
    /// `None` if the container's arguments do not tell.
    pub fn of_container(container: &Value) -> Option<Self> {
        let arguments = container.list_at(&["args"]).iter().filter_map(Value::as_str);
        kanon_flags::parse_known(arguments).ok()
    }

    /// Whether requests are to be kept, and there is nowhere to keep them.
    pub fn lacks_store(&self) -> bool {
        self.decision_keep.is_some()
            && self.decision_database.is_none()
            && self.decision_file.is_none()
    }
}

/// What the records call a cluster that has this `--clusterName`.
pub fn cluster_name(flag: Option<&str>, kube_system: &Value) -> Str {
    flag.filter(|it| !it.is_empty()).unwrap_or(kube_system.str_at(&["metadata", "uid"])).into()
}

/// Refusals and errors are kept, and this share of all other writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Keep(pub f64);

impl FromStr for Keep {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let percent = match text {
            "refusals" => Some(0.0),
            "all" => Some(100.0),
            _ => text.strip_suffix('%').and_then(|number| number.trim().parse().ok()),
        };
        let percent = percent.filter(|it| (0.0..=100.0).contains(it));
        percent.map(|it| Self(it / 100.0)).ok_or("expected refusals, all, or a share such as 5%")
    }
}

fn age(text: &str) -> Result<Duration, &'static str> {
    match text.parse() {
        Ok(Ttl::AfterCreation(age)) if age.as_hours() >= 1 => Ok(age.unsigned_abs()),
        _ => Err("expected a duration of at least an hour, such as 90d"),
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = text.parse::<Quantity>().ok().map(|it| it.as_f64() as u64);
    bytes.filter(|it| *it >= 1 << 20).ok_or("expected a size of at least 1Mi, such as 10Gi")
}
