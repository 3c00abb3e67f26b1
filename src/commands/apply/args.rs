use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{ArgAction, ArgGroup};
use kanon_value::duration;

use crate::diagnostic::WarningOptions;
use crate::headings::{CLUSTER, INPUT};
use crate::load::PayloadOptions;
use crate::load::{Kubeconfig, WorldOptions};
use crate::output::{Syntax, ci};

const OUTPUT: &str = "Output";
const GIT: &str = "Git";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    Yaml,
    Json,
    Sarif,
    Junit,
    Github,
}

impl OutputFormat {
    pub fn syntax(self) -> Syntax {
        if self == Self::Json { Syntax::Json } else { Syntax::Yaml }
    }

    pub fn for_ci(self) -> Option<ci::Format> {
        match self {
            Self::Yaml | Self::Json => None,
            Self::Sarif => Some(ci::Format::Sarif),
            Self::Junit => Some(ci::Format::Junit),
            Self::Github => Some(ci::Format::Github),
        }
    }
}

/// Applies policies to resources, from files or from a cluster
///
/// A flag that takes files may be repeated, and takes a list with commas.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("subjects")
    .arg("resources")
    .args(PayloadOptions::IDS)
    .arg("cluster")
    .multiple(true)
    .required(true))]
pub struct Args {
    /// Files or folders of policies, git URLs, or - for standard input
    #[arg(required = true, value_name = "POLICY")]
    pub policies: Vec<PathBuf>,

    /// Files or folders of resources, or - for standard input; with --cluster, names of resources
    #[arg(short, long = "resource", alias = "resources", value_name = "PATH", value_delimiter = ',', help_heading = INPUT)]
    pub resources: Vec<PathBuf>,
    /// Also read the subfolders of a --resource folder
    #[arg(short = 'R', long, help_heading = INPUT)]
    pub recursive: bool,
    #[command(flatten)]
    pub payloads: PayloadOptions,
    /// Files or folders of PolicyExceptions
    #[arg(short, long = "exception", alias = "exceptions", value_name = "PATH", value_delimiter = ',', help_heading = INPUT)]
    pub exceptions: Vec<PathBuf>,
    /// Use the PolicyExceptions among the resources
    #[arg(long, alias = "exceptions-with-resources", help_heading = INPUT)]
    pub exceptions_within_resources: bool,
    /// Use the PolicyExceptions among the policies
    #[arg(long, help_heading = INPUT)]
    pub exceptions_within_policies: bool,

    #[command(flatten)]
    pub world: WorldOptions,

    /// Read the resources from a cluster, which is never written to
    #[arg(short, long, help_heading = CLUSTER)]
    pub cluster: bool,
    /// Read only this namespace
    #[arg(short, long, help_heading = CLUSTER)]
    pub namespace: Option<String>,
    /// Read the cluster-scoped resources, and of the others only those in --namespace
    #[arg(long, help_heading = CLUSTER)]
    pub cluster_wide_resources: bool,
    #[command(flatten)]
    pub kubeconfig: Kubeconfig,
    /// How many resources to ask for at a time
    #[arg(long, value_name = "COUNT", default_value = "100", help_heading = CLUSTER)]
    pub batch_size: NonZeroUsize,
    /// Warn of a kind that cannot be listed, instead of stopping
    #[arg(long, value_name = "BOOL", default_value_t = true, default_missing_value = "true", num_args = 0..=1,
        require_equals = true, action = ArgAction::Set, help_heading = CLUSTER)]
    pub continue_on_error: bool,
    /// Print how many resources were evaluated, and how long that took
    #[arg(long, help_heading = CLUSTER)]
    pub show_performance: bool,

    /// Write mutated and generated resources to this .yaml file, or else folder
    #[arg(short, long, value_name = "PATH", help_heading = OUTPUT)]
    pub output: Option<PathBuf>,
    /// Print only the final resources on standard output, for piping to kubectl
    #[arg(short = 'i', long, help_heading = OUTPUT)]
    pub stdin: bool,
    /// Print the results as a policy report
    #[arg(short, long, help_heading = OUTPUT)]
    pub policy_report: bool,
    /// Print a PolicyException for each failure
    #[arg(long, help_heading = OUTPUT)]
    pub generate_exceptions: bool,
    /// How long generated exceptions live; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "720h", value_parser = duration::parse, help_heading = OUTPUT)]
    pub generated_exception_ttl: i64,
    /// The syntax of a report or of exceptions; sarif, junit and github print the results for CI
    #[arg(long, value_name = "FORMAT", default_value = "yaml", help_heading = OUTPUT)]
    pub output_format: OutputFormat,
    /// Print the results as a table
    #[arg(short, long, help_heading = OUTPUT)]
    pub table: bool,
    /// Show each result's message in the table
    #[arg(long, help_heading = OUTPUT)]
    pub detailed_results: bool,
    /// Print without colour
    #[arg(long, help_heading = OUTPUT)]
    pub remove_color: bool,
    /// Count a failure that would not block admission as a warning
    #[arg(long, help_heading = OUTPUT)]
    pub audit_warn: bool,
    /// The exit code when there are warnings, but no failures or errors
    #[arg(long, value_name = "CODE", default_value_t = 0, help_heading = OUTPUT)]
    pub warn_exit_code: u8,
    /// Also exit with --warn-exit-code when nothing passed
    #[arg(long, help_heading = OUTPUT)]
    pub warn_no_pass: bool,
    #[command(flatten)]
    pub warnings: WarningOptions,

    /// The branch of a git URL, which then ends in a folder
    #[arg(short = 'b', long, value_name = "BRANCH", help_heading = GIT)]
    pub git_branch: Option<String>,
    /// The user name for a git URL
    #[arg(long, help_heading = GIT)]
    pub username: Option<String>,
    /// The password or token for a git URL
    #[arg(long, help_heading = GIT)]
    pub password: Option<String>,

    /// Accepted for Kyverno's sake: an error is a result, and never stops the run
    #[arg(long = "continue-on-fail", hide = true)]
    _continue_on_fail: bool,
    /// Accepted for Kyverno's sake: every core is used
    #[arg(long = "concurrent", hide = true)]
    _concurrent: Option<i64>,
}
