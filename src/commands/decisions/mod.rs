//! `kanon decisions`: who was refused, and why.

mod follow;
mod print;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgGroup;
use kanon_decisions::DecisionResult;
use kanon_decisions::history::{Dimension, Filter, History};
use kanon_value::Str;

pub use self::print::cause_lines;
use self::print::{Format, Printer};
use crate::diagnostic::{Failure, Result};
use crate::headings::{CLUSTER, DECISIONS};
use crate::load::{ClusterOptions, HistoryOptions, OpenHistory, TimeRange};
use crate::output;

/// More than this is of no use in a terminal.
const TABLE_ROWS: usize = 100;

/// Lists and sums admission's refusals, warnings, errors and uses of exceptions
///
/// It reads them from a cluster's logs, from exported logs, or from a database, and says which
/// period it could see.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").args(["files", "cluster", "database"]).required(true))]
#[command(mut_arg("namespace", |arg| arg.help("Only decisions in this namespace").help_heading(DECISIONS)))]
pub struct Args {
    /// Logs of the admission controller, as any log system exports them, or - for standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read the logs of a cluster's admission controller
    #[arg(short, long, help_heading = CLUSTER)]
    cluster: bool,
    #[command(flatten)]
    history: HistoryOptions,
    #[command(flatten)]
    range: TimeRange,
    /// Only those of this user, which may have wildcards
    #[arg(long, value_name = "NAME", help_heading = DECISIONS)]
    user: Option<Str>,
    /// Only those that this policy caused, which may have wildcards
    #[arg(short, long, value_name = "NAME", help_heading = DECISIONS)]
    policy: Option<Str>,
    /// Only those with one of these results [default: all but admitted]
    #[arg(long, value_delimiter = ',', ignore_case = true, help_heading = DECISIONS)]
    result: Vec<DecisionResult>,
    /// Sum them by these, instead of listing them
    #[arg(long, value_name = "FIELD", value_delimiter = ',', ignore_case = true)]
    by: Vec<Dimension>,
    /// List only the latest records, or with 0 all [default: 100 in a table, and otherwise all]
    #[arg(long, value_name = "N", conflicts_with = "by")]
    limit: Option<usize>,
    /// Go on listing new decisions
    #[arg(short, long, conflicts_with_all = ["files", "by", "until"])]
    follow: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    cluster_options: ClusterOptions,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let filter = Filter {
        user: args.user.clone(),
        policy: args.policy.clone(),
        results: args.result.clone(),
        ..args.range.filter(args.cluster_options.namespace.as_deref())?
    };
    let cluster = args.cluster.then(|| args.cluster_options.kubeconfig.connect()).transpose()?;
    let OpenHistory { history, errors } = args.history.open(&args.files, cluster.as_ref())?;
    let limit =
        args.limit.or((args.output == Format::Table).then_some(TABLE_ROWS)).filter(|it| *it > 0);
    let mut out = output::stdout();
    let mut printer = Printer::new(&mut out, args.output, &filter);
    if args.follow {
        errors.iter().for_each(|error| error.print());
        let logs = cluster.as_ref().map(|cluster| (cluster, args.history.namespace_in(cluster)));
        return follow::run(&history, logs, &filter, limit, &mut printer);
    }
    list(&history, &filter, &args.by, limit, &mut printer)?;
    out.flush()?;
    Failure::check(errors).map(|()| ExitCode::SUCCESS)
}

fn list(
    history: &History,
    filter: &Filter,
    by: &[Dimension],
    limit: Option<usize>,
    printer: &mut Printer<'_>,
) -> Result<()> {
    let (period, sums) = (history.period(filter)?, history.sums(filter, by)?);
    printer.start(&period, &sums, by)?;
    if by.is_empty() {
        history.each(filter, limit, |record| Ok::<_, Failure>(printer.record(record)?))?;
    }
    Ok(printer.finish(&period, &sums, by)?)
}
