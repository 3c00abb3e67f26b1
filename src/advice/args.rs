//! The flags that the advising commands share.

use std::path::PathBuf;

use clap::ArgAction;
use jiff::{SignedDuration, Timestamp};
use kanon_cluster::ttl::Ttl;
use kanon_engine::ExceptionScope;

use crate::headings::{CLUSTER, INPUT, REQUEST};
use crate::world::{Kubeconfig, WorldOptions};

/// Reads `30d`, `2w` or `12h`.
pub fn duration(text: &str) -> Result<SignedDuration, String> {
    match text.parse() {
        Ok(Ttl::AfterCreation(duration)) if duration.is_positive() => Ok(duration),
        _ => Err("expected a positive duration such as 30d or 12h".into()),
    }
}

#[derive(clap::Args)]
pub struct ClusterOptions {
    /// The namespace to read
    #[arg(short, long, help_heading = CLUSTER)]
    pub namespace: Option<String>,
    #[command(flatten)]
    pub kubeconfig: Kubeconfig,
}

#[derive(clap::Args)]
pub struct ClusterFlag {
    /// Use a cluster's policies and settings, and with KIND/NAME, one of its objects
    #[arg(short, long, value_name = "KIND/NAME", help_heading = CLUSTER)]
    cluster: Option<Option<String>>,
}

impl ClusterFlag {
    pub fn is_given(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn object(&self) -> Option<&str> {
        self.cluster.as_ref()?.as_deref()
    }
}

#[derive(clap::Args)]
pub struct Sources {
    /// Files or folders of policies and exceptions. With --cluster they are added to the installed
    /// ones, and replace those of the same name
    #[arg(value_name = "POLICY", required_unless_present = "cluster")]
    pub policies: Vec<PathBuf>,
    /// Files or folders of resources, or - for standard input
    #[arg(short, long = "resource", value_name = "PATH", value_delimiter = ',',
        required_unless_present = "cluster", help_heading = INPUT)]
    pub resources: Vec<PathBuf>,
    /// Files or folders of PolicyExceptions
    #[arg(short, long = "exception", value_name = "PATH", value_delimiter = ',', help_heading = INPUT)]
    pub exceptions: Vec<PathBuf>,
    /// Whether exceptions count [default: as the cluster's admission controller says, or else true]
    #[arg(long, value_name = "BOOL", default_missing_value = "true", num_args = 0..=1,
        require_equals = true, action = ArgAction::Set, help_heading = INPUT)]
    enable_policy_exception: Option<bool>,
    /// The namespace whose exceptions count [default: as the cluster's admission controller says, or else *]
    #[arg(long, value_name = "NAMESPACE", help_heading = INPUT)]
    exception_namespace: Option<String>,

    /// The user who makes the request
    #[arg(long = "as", value_name = "USER", help_heading = REQUEST)]
    pub user: Option<String>,
    /// A group of that user
    #[arg(long = "as-group", value_name = "GROUP", requires = "user", help_heading = REQUEST)]
    pub groups: Vec<String>,
    /// The time of the request, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", help_heading = REQUEST)]
    pub now: Option<Timestamp>,

    #[command(flatten)]
    pub world: WorldOptions,
    #[command(flatten)]
    pub cluster_options: ClusterOptions,
}

impl Sources {
    /// What the flags make of the `installed` setting.
    pub fn exception_scope(&self, installed: ExceptionScope) -> ExceptionScope {
        match (self.enable_policy_exception, self.exception_namespace.as_deref()) {
            (Some(false), _) => ExceptionScope::Disabled,
            (_, Some("*")) => ExceptionScope::Everywhere,
            (_, Some("")) => ExceptionScope::Unset,
            (_, Some(namespace)) => ExceptionScope::Namespace(namespace.into()),
            (Some(true), None) if installed == ExceptionScope::Disabled => ExceptionScope::Unset,
            (_, None) => installed,
        }
    }
}
