//! `kanon report`: compliance, from policy reports.

mod html;
mod tables;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use kanon_advisor::compliance::{Compliance, Inventory, Results, is_report};
use kanon_cluster::ttl::{TTL_LABEL, Ttl};
use kanon_engine::{ApiResource, Compiled, Exception, ObjectName};
use kanon_offline::simulation::Item;
use kanon_offline::world::RemoteCluster;

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::CLUSTER;
use crate::load::{self, ClusterOptions, Depth, Place, Unparsed, resources};
use crate::output::{self, Palette};
use crate::parallel;

const DOCUMENTS_PER_BATCH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    Markdown,
    Html,
}

/// Sums up policy reports by policy, namespace and severity
///
/// It also names the policies that have judged nothing, and the state of each exception.
#[derive(clap::Args)]
pub struct Args {
    /// Files or folders of reports, policies and exceptions, or - for standard input
    #[arg(value_name = "PATH", required_unless_present = "cluster")]
    paths: Vec<PathBuf>,
    /// Read the reports, policies and exceptions from a cluster
    #[arg(short, long, conflicts_with = "paths", help_heading = CLUSTER)]
    cluster: bool,
    /// Exit with 1 if the rate, pass / (pass + fail), is below this percentage
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    fail_under: Option<f64>,
    /// An exception that ends within this time is expiring
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = load::duration)]
    expiring_within: SignedDuration,
    /// The time by which exceptions are judged, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster_options: ClusterOptions,
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or_else(|| "expected a number from 0 to 100".into())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let namespace = args.cluster_options.namespace.as_deref();
    let (mut results, items) = match args.cluster {
        true => read_cluster(
            &args.cluster_options.kubeconfig.connect()?,
            namespace.unwrap_or_default(),
        )?,
        false => read_files(&args.paths)?,
    };
    namespace.into_iter().for_each(|namespace| results.keep_namespace(namespace));
    let is_in_scope = |name: &ObjectName| {
        namespace.is_none_or(|it| name.namespace.is_empty() || name.namespace == it)
    };
    let now = args.now.unwrap_or_else(|| {
        Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
    });
    let mut inventory = Inventory {
        now,
        policies: Vec::new(),
        exceptions: Vec::new(),
        notice: args.expiring_within,
    };
    for (item, _) in &items {
        match item {
            Compiled::Policy(it)
                if is_in_scope(it.name()) && kanon_engine::scan::is_reported(it) =>
            {
                inventory.policies.push(it);
            }
            Compiled::Exception(it) if is_in_scope(it.name()) => {
                inventory.exceptions.push((it.document(), end_of(it, now)));
            }
            _ => {}
        }
    }
    let (compliance, mut out) = (Compliance::new(results, &inventory), output::stdout());
    match args.output {
        Format::Text => tables::text(&mut out, &compliance, Palette::for_stdout())?,
        Format::Json => output::json(&mut out, &compliance)?,
        Format::Csv => tables::csv(&mut out, &compliance)?,
        Format::Markdown => tables::markdown(&mut out, &compliance)?,
        Format::Html => html::write(&mut out, &compliance)?,
    }
    out.flush()?;
    if compliance.results.is_empty() {
        Diagnostic::warning("there are no results, so the rate says nothing").print();
    }
    match args.fail_under.filter(|least| compliance.summary.exact_rate() < *least) {
        Some(least) => Err(Failure::new(format!(
            "the rate is {:.1}, which is under {least}",
            compliance.summary.rate
        ))),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// Its `expiresAt`, or the time at which its TTL label has it deleted.
fn end_of(exception: &Exception, now: Timestamp) -> Option<Timestamp> {
    let metadata = exception.document().at(&["metadata"]);
    let created = metadata.str_at(&["creationTimestamp"]).parse().unwrap_or(now);
    let ttl = metadata.str_at(&["labels", TTL_LABEL]).parse::<Ttl>().ok();
    exception.expires_at().into_iter().chain(ttl.and_then(|ttl| ttl.end(created))).min()
}

fn read_cluster(cluster: &RemoteCluster, namespace: &str) -> Result<(Results, Vec<Item>)> {
    let holds_reports = |resource: &ApiResource| {
        matches!(resource.kind.group.as_str(), "wgpolicyk8s.io" | "openreports.io")
            && (resource.namespaced || namespace.is_empty())
    };
    let resources: Vec<_> = cluster.listable().into_iter().filter(holds_reports).collect();
    if resources.is_empty() {
        let error = Diagnostic::error("the cluster serves no policy reports");
        return Err(error.help("`kanon apply --cluster --policy-report` makes one").into());
    }
    let mut results = Results::default();
    for resource in &resources {
        cluster.each_page(resource, namespace, &mut |reports| {
            reports.iter().try_for_each(|report| {
                let name = ObjectName::of(report);
                results
                    .add(report)
                    .map_err(|error| Failure::new(format!("the report {name}: {error}")))
            })
        })?;
    }
    Ok((results, load::installed_policies(cluster)?))
}

fn read_files(paths: &[PathBuf]) -> Result<(Results, Vec<Item>)> {
    let (mut results, mut items, mut reports) = (Results::default(), Vec::new(), 0_usize);
    for path in paths {
        let unparsed = resources::unparsed(&Place::new(path), Depth::Recursive)?;
        parallel::in_order(&unparsed, DOCUMENTS_PER_BATCH, Unparsed::parse_items, |documents| {
            for document in documents? {
                if is_report(&document.value) {
                    reports += 1;
                    results.add(&document.value).map_err(|it| Diagnostic::field(&document, &it))?;
                }
                match kanon_engine::compile(&document.value) {
                    Some(Ok(compiled)) => items.push((compiled, document)),
                    Some(Err(errors)) => {
                        Failure::check(errors.iter().map(|it| Diagnostic::field(&document, it)))?;
                    }
                    None => {}
                }
            }
            Ok(())
        })?;
    }
    if reports == 0 {
        let help = "`kubectl get policyreports,clusterpolicyreports -A -o yaml` and `kanon apply -p` print them";
        return Err(Diagnostic::error("found no policy report").help(help).into());
    }
    Ok((results, items))
}
