//! `kanon impact`: what enforcing some policies would do to the objects that exist.

mod print;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use kanon_advisor::impact::{Assessment, Impact, enforced};
use kanon_advisor::workload::controller_of;
use kanon_engine::{ApiResource, Policy, PolicySet};
use kanon_offline::runner::could_match;
use kanon_offline::simulation::{Item, overlay};
use kanon_offline::world::{Emulation, RemoteCluster};
use kanon_value::Value;

use self::print::print;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::CLUSTER;
use crate::load::{self, Sources};
use crate::output::{self, Palette, Progress, TextOrJson};
use crate::parallel;

/// Says what would be refused, changed, generated or deleted if policies were enforced
///
/// It compares them with the cluster's installed policies, or with --baseline. Nothing is written.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Read the resources and the installed policies from a cluster
    #[arg(short, long, requires = "policies", conflicts_with = "resources", help_heading = CLUSTER)]
    cluster: bool,
    /// Files or folders of the policies and exceptions that the given ones replace as a whole
    #[arg(short, long, value_name = "PATH", value_delimiter = ',')]
    baseline: Vec<PathBuf>,
    /// Leave a policy in Audit mode as it is, instead of enforcing it
    #[arg(long)]
    as_written: bool,
    /// Exit with 1 if anything would be refused or deleted
    #[arg(long)]
    exit_code: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let baseline = load::load_policies(&args.baseline, &[])?;
    let loaded = args.sources.load(args.cluster, Emulation::Cluster, &baseline)?;
    let simulation = &loaded.simulation;
    let given =
        loaded.given.iter().map(|it| if args.as_written { Ok(it.clone()) } else { enforce(it) });
    let given = Failure::gather(given)?;
    let (base, kept) = match baseline.as_slice() {
        [] => (loaded.installed.as_slice(), loaded.installed.as_slice()),
        baseline => (baseline, &[] as &[Item]),
    };
    let before = simulation.runner(&overlay(base, &[]));
    let after = simulation.runner(&overlay(kept, &given));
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
    let namespace = args.sources.cluster_options.namespace.as_deref();
    if let Some(cluster) = &simulation.world.cluster {
        let mut resources = affected(cluster, &before.set, &after.set)?;
        resources.retain(|resource| resource.namespaced || namespace.is_none());
        for resource in &resources {
            cluster.each_page(resource, namespace.unwrap_or_default(), &mut consume)?;
        }
    } else {
        let subjects = loaded.subjects(None, &args.sources.cluster_options)?;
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
fn affected(
    cluster: &RemoteCluster,
    before: &PolicySet,
    after: &PolicySet,
) -> Result<Vec<ApiResource>> {
    let mut resources = cluster.listable();
    let exceptions = |set: &PolicySet, policy| {
        Vec::from_iter(set.exceptions_of(policy).iter().map(|it| it.id()))
    };
    let is_unchanged = |policy| {
        [before, after].iter().all(|set| set.contains(Policy::id(policy)))
            && exceptions(before, policy) == exceptions(after, policy)
            && before.bindings_of(policy) == after.bindings_of(policy)
    };
    let changed: Vec<_> =
        before.policies().chain(after.policies()).filter(|it| !is_unchanged(it)).collect();
    let is_matched = |resource: &ApiResource| changed.iter().any(|it| could_match(it, resource));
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
