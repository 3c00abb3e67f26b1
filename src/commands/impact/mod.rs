//! `kanon impact`: what enforcing some policies would do to the objects that exist.

mod print;
mod print_replay;
mod replay;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgAction;
use kanon_advisor::impact::{Assessment, Impact, enforced};
use kanon_advisor::workload::controller_of;
use kanon_engine::{ApiResource, PolicySet};
use kanon_offline::simulation::{Item, enforce_audited, overlay};
use kanon_offline::world::{Emulation, RemoteCluster};
use kanon_value::Value;

use self::print::print;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::{CLUSTER, DECISIONS};
use crate::load::{self, HistoryOptions, Sources, TimeRange};
use crate::output::{self, Palette, Progress, TextOrJson};
use crate::parallel;

/// Says what would be refused, changed, generated or deleted if policies were enforced
///
/// It compares them with the cluster's installed policies, or with --baseline. Without any, it
/// enforces the installed ones that only audit. Nothing is written.
#[derive(clap::Args)]
#[command(mut_arg("policies", |arg| arg.required_unless_present("replay")))]
#[command(mut_arg("resources", |arg| arg.required_unless_present("replay")))]
#[command(mut_args = |arg| match arg.get_id().as_str() {
    "database" | "since" | "until" | "cluster_name" => arg.requires("replay"),
    _ => arg,
})]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Read the resources and the installed policies from a cluster
    #[arg(short, long, conflicts_with = "resources", help_heading = CLUSTER)]
    cluster: bool,
    /// Files or folders of the policies and exceptions that the given ones replace as a whole
    #[arg(short, long, value_name = "PATH", value_delimiter = ',')]
    baseline: Vec<PathBuf>,
    /// Judge past requests instead of stored objects: those kept in --database, or those in a file
    /// of kept requests or a Kubernetes audit log
    #[arg(long, value_name = "FILE", num_args = 0..=1, action = ArgAction::Append, help_heading = DECISIONS)]
    replay: Option<Vec<PathBuf>>,
    #[command(flatten)]
    history: HistoryOptions,
    #[command(flatten)]
    range: TimeRange,
    /// Leave a policy in Audit mode as it is, instead of enforcing it
    #[arg(long)]
    as_written: bool,
    /// Exit with 1 if anything would be refused or deleted
    #[arg(long)]
    exit_code: bool,
    /// The format of the output
    #[arg(short, long, alias = "output-format", value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let baseline = load::load_policies(&args.baseline, &[], &args.sources.admission.folders)?;
    let loaded = args.sources.load(args.cluster, Emulation::Cluster, &baseline)?;
    let simulation = &loaded.simulation;
    let given =
        loaded.given.iter().map(|it| if args.as_written { Ok(it.clone()) } else { enforce(it) });
    let given = Failure::gather(given)?;
    let proposal = Proposal { given, replaces_all: !baseline.is_empty() };
    let base = overlay(if baseline.is_empty() { &loaded.installed } else { &baseline }, &[]);
    if let Some(files) = &args.replay {
        let base = (args.cluster || !baseline.is_empty()).then_some(base);
        return replay::run(args, files, simulation, base, &proposal);
    }
    if proposal.given.is_empty() && (args.as_written || enforce_audited(&base).is_empty()) {
        let cause = if args.as_written {
            "--as-written leaves them as they are"
        } else {
            "none of the installed ones audits"
        };
        return Err(Failure::new(format!("no policy is given, and {cause}")));
    }
    let (before, after) =
        (simulation.runner(&base), simulation.runner(&proposal.applied_to(&base)));
    let assess = |object: &Value| {
        let answers = |runner| simulation.answers(runner, object);
        Ok(Assessment::new(object, &answers(&before)?, &answers(&after)?))
    };
    let (mut assessments, mut progress) = (Vec::new(), Progress::new("resources", None));
    let mut consume = |objects: Vec<Value>| -> Result<()> {
        for assessment in parallel::map(&objects, assess) {
            let assessment: Result<Assessment> = assessment;
            assessments.push(assessment?);
            progress.advance();
        }
        Ok(())
    };
    let namespace = args.sources.admission.cluster_options.namespace.as_deref();
    if let Some(cluster) = &simulation.world.cluster {
        let mut resources = affected(cluster, &before.set, &after.set)?;
        resources.retain(|resource| resource.namespaced || namespace.is_none());
        for resource in &resources {
            cluster.each_page(resource, namespace.unwrap_or_default(), &mut consume)?;
        }
    } else {
        let subjects = loaded.subjects(None, &args.sources.admission.cluster_options)?;
        let objects = subjects.into_iter().map(|document| document.value);
        let is_in_scope =
            |it: &Value| namespace.is_none_or(|name| it.str_at(&["metadata", "namespace"]) == name);
        consume(objects.filter(is_in_scope).collect())?;
    }
    drop(progress);
    let (impact, mut out) = (Impact::new(assessments), output::stdout());
    match args.output {
        TextOrJson::Json => output::json(&mut out, &impact)?,
        TextOrJson::Text => print(&mut out, &impact, Palette::for_stdout())?,
    }
    out.flush()?;
    Ok(if args.exit_code && impact.is_disruptive() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The change that is asked about.
struct Proposal {
    /// Without any, the policies that audit are to be enforced.
    given: Vec<Item>,
    replaces_all: bool,
}

impl Proposal {
    fn applied_to(&self, base: &[Item]) -> Vec<Item> {
        match self.given.as_slice() {
            [] => overlay(base, &enforce_audited(base)),
            given if self.replaces_all => overlay(&[], given),
            given => overlay(base, given),
        }
    }
}

fn enforce((written, document): &Item) -> Result<Item> {
    match kanon_engine::compile(&enforced(&document.value)) {
        Some(Ok(compiled)) => Ok((compiled, document.clone())),
        Some(Err(errors)) => {
            Failure::check(errors.iter().map(|it| Diagnostic::field(document, it)))
                .map(|()| (written.clone(), document.clone()))
        }
        None => Ok((written.clone(), document.clone())),
    }
}

/// The resources that a policy could match which is not the same in both sets, and if that includes
/// something that a controller makes, the controllers.
pub(super) fn affected(
    cluster: &RemoteCluster,
    before: &PolicySet,
    after: &PolicySet,
) -> Result<Vec<ApiResource>> {
    let mut resources = cluster.listable();
    let changed: Vec<_> = before
        .policies()
        .chain(after.policies())
        .filter(|it| !before.agrees_on(it, after))
        .collect();
    let is_matched = |resource: &ApiResource| changed.iter().any(|it| it.could_match(resource));
    let needs_controllers = resources
        .iter()
        .any(|it| matches!(it.kind.kind.as_str(), "Pod" | "ReplicaSet" | "Job") && is_matched(it));
    let custom = if needs_controllers { cluster.custom_workloads()? } else { Vec::new() };
    resources.retain(|it| {
        is_matched(it)
            || needs_controllers && controller_of(&it.kind).is_some()
            || custom.contains(it)
    });
    Ok(resources)
}
