//! `kanon report`: compliance, from policy reports.

mod html;
mod refusals;
mod tables;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgAction;
use jiff::{SignedDuration, Timestamp};
use kanon_advisor::compliance::{Compliance, Inventory, Results, is_report};
use kanon_advisor::workload::{Owners, owner_of};
use kanon_api::meta::ObjectReference;
use kanon_client::Collection;
use kanon_cluster::ttl::end_of;
use kanon_decisions::cluster_name;
use kanon_engine::{ApiResource, Compiled, ObjectName};
use kanon_offline::simulation::{AdmissionController, Item};
use kanon_offline::world::RemoteCluster;
use kanon_value::Str;

use self::refusals::Refusals;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::{CLUSTER, DECISIONS};
use crate::load::{
    self, ClusterOptions, Depth, HistoryOptions, Place, TimeRange, Unparsed, resources,
};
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
/// It also names the policies that have judged nothing, and the state of each exception. With
/// decisions it adds the refusals, by default those of the last 30 days.
#[derive(clap::Args)]
#[command(mut_arg("cluster_name", |arg| arg.help("What the cluster is called, also in the decisions")))]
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
    /// For how long a use at admission keeps an exception needed
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = load::duration)]
    used_within: SignedDuration,
    /// Add the refusals in these files of decisions, or without any, in the cluster's logs
    #[arg(long, value_name = "FILE", num_args = 0..=1, action = ArgAction::Append, help_heading = DECISIONS)]
    decisions: Option<Vec<PathBuf>>,
    #[command(flatten)]
    history: HistoryOptions,
    #[command(flatten)]
    range: TimeRange,
    /// The time by which exceptions are judged, such as 2030-01-31T12:00:00Z
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster_options: ClusterOptions,
}

#[derive(serde::Serialize)]
struct Report {
    #[serde(flatten)]
    compliance: Compliance,
    refusals: Option<Refusals>,
}

#[derive(Default)]
struct Inputs {
    results: Results,
    items: Vec<Item>,
    owners: Owners,
}

fn percentage(text: &str) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or_else(|| "expected a number from 0 to 100".into())
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let namespace = args.cluster_options.namespace.as_deref();
    let cluster = args.cluster.then(|| args.cluster_options.kubeconfig.connect()).transpose()?;
    let Inputs { mut results, items, owners } = match &cluster {
        Some(cluster) => read_cluster(cluster, namespace.unwrap_or_default())?,
        None => read_files(&args.paths)?,
    };
    let mut filter = args.range.filter(namespace)?;
    let mut title = filter.cluster.clone();
    if let Some(cluster) = cluster.as_ref().filter(|_| title.is_none()) {
        (title, filter.cluster) = names_of(cluster);
    }
    let files = args.decisions.as_deref().or(args.history.database.as_ref().map(|_| &[][..]));
    let history = files.map(|files| args.history.open(files, cluster.as_ref())).transpose()?;
    let refusals = history.as_ref().map(|it| Refusals::new(&it.history, filter)).transpose()?;
    namespace.into_iter().for_each(|namespace| results.keep_namespace(namespace));
    let is_in_scope = |name: &ObjectName| {
        namespace.is_none_or(|it| name.namespace.is_empty() || name.namespace == it)
    };
    let now = args.now.unwrap_or_else(|| {
        Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
    });
    let mut inventory = Inventory {
        now,
        cluster: title,
        owners,
        used_within: args.used_within,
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
    let report = Report { compliance: Compliance::new(results, &inventory), refusals };
    let (compliance, mut out) = (&report.compliance, output::stdout());
    match args.output {
        Format::Text => tables::text(&mut out, &report, Palette::for_stdout())?,
        Format::Json => output::json(&mut out, &report)?,
        Format::Csv => tables::csv(&mut out, compliance)?,
        Format::Markdown => tables::markdown(&mut out, &report)?,
        Format::Html => html::write(&mut out, &report)?,
    }
    out.flush()?;
    if compliance.results.is_empty() {
        Diagnostic::warning("there are no results, so the rate says nothing").print();
    }
    Failure::check(history.into_iter().flat_map(|it| it.errors))?;
    match args.fail_under.filter(|least| compliance.summary.exact_rate() < *least) {
        Some(least) => Err(Failure::new(format!(
            "the rate is {:.1}, which is under {least}",
            compliance.summary.rate
        ))),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// What to call `cluster`, and what its decisions call it. A reader of reports may be unable to tell.
fn names_of(cluster: &RemoteCluster) -> (Option<Str>, Option<Str>) {
    let given = AdmissionController::read(cluster).ok().flatten().and_then(|it| it.cluster_name);
    let kube_system =
        cluster.find(&Collection::new("v1", "namespaces"), "kube-system").ok().flatten();
    let recorded = cluster_name(given.as_deref(), &kube_system.unwrap_or_default());
    let title = given.as_deref().unwrap_or(cluster.connection().lookups.client().server());
    (Some(title.into()), Some(recorded).filter(|name| !name.is_empty()))
}

fn read_cluster(cluster: &RemoteCluster, namespace: &str) -> Result<Inputs> {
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
    let mut owners = Owners::default();
    let owned = [
        ("v1", "Pod", "pods"),
        ("apps/v1", "ReplicaSet", "replicasets"),
        ("batch/v1", "Job", "jobs"),
    ];
    for (api_version, kind, plural) in
        owned.into_iter().filter(|it| results.has_kind(it.1) || results.has_kind("Pod"))
    {
        match cluster
            .all(&Collection::new(api_version, plural).in_namespace(namespace).metadata_only())
        {
            Ok(objects) => objects.iter().for_each(|object| {
                owners.add(
                    &ObjectReference { kind: kind.into(), ..ObjectReference::of(object) },
                    owner_of(object),
                );
            }),
            Err(error) => Diagnostic::warning(error)
                .help(format!("each {kind} counts as a workload of its own"))
                .print(),
        }
    }
    Ok(Inputs { results, items: load::installed_policies(cluster)?, owners })
}

fn read_files(paths: &[PathBuf]) -> Result<Inputs> {
    let (Inputs { mut results, mut items, mut owners }, mut reports) = (Inputs::default(), 0_usize);
    for path in paths {
        let unparsed = resources::unparsed(&Place::new(path), Depth::Recursive)?;
        parallel::in_order(&unparsed, DOCUMENTS_PER_BATCH, Unparsed::parse_items, |documents| {
            for document in documents? {
                if is_report(&document.value) {
                    reports += 1;
                    results.add(&document.value).map_err(|it| Diagnostic::field(&document, &it))?;
                }
                owners.add(&ObjectReference::of(&document.value), owner_of(&document.value));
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
    Ok(Inputs { results, items, owners })
}
