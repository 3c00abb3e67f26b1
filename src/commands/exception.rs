//! `kanon exception`: writes exceptions for a refused resource, and proves that they work.

use std::io::Write;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use kanon_advisor::exception::object_name;
use kanon_advisor::workload::{is_made_by_controller, label};
use kanon_api::meta::ObjectReference;
use kanon_engine::{ExceptionScope, ObjectName, PolicySet};
use kanon_offline::simulation::{CheckedExceptions, ExceptionError, ExceptionWriter};
use kanon_offline::world::Emulation;
use kanon_value::{Value, value, yaml};
use rustc_hash::FxHashMap;

use super::impact::affected;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{self, ClusterFlag, Loaded, Sources};
use crate::output::{self, Syntax, text};
use crate::parallel;

/// Writes the narrowest PolicyException that lets a refused resource in
///
/// It is printed only once the resource, and the Pods that it makes, are admitted with it.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    cluster: ClusterFlag,
    /// How long the exception lasts
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = load::duration)]
    expires_in: SignedDuration,
    /// Also waive the failures that are only audited
    #[arg(long)]
    audited: bool,
    /// Write them for everything that fails today, audited or not; with --cluster, for all its objects
    #[arg(long)]
    all: bool,
    /// The format of the output
    #[arg(short, long, alias = "output-format", value_name = "FORMAT", default_value = "yaml")]
    output: Syntax,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let loaded = args.sources.load(args.cluster.is_given(), Emulation::Cluster, &[])?;
    let subjects = subjects(args, &loaded)?;
    let expires_at = Timestamp::from_second(loaded.simulation.world.now.as_second())
        .and_then(|now| now.checked_add(args.expires_in))
        .map_err(|error| Failure::new(format!("--expires-in: {error}")))?;
    let writer = ExceptionWriter {
        simulation: &loaded.simulation,
        items: &loaded.items(),
        expires_at,
        audited: args.audited || args.all,
    };
    let mut written = parallel::map(&subjects, |subject| {
        let scope = &loaded.simulation.settings.exceptions;
        let written = writer.write(subject).map_err(|error| failure(error, scope))?;
        Ok(written.map(|CheckedExceptions { exceptions, makes_pods }| {
            (exceptions, proof(subject, makes_pods, expires_at))
        }))
    });
    if args.all {
        Failure::gather(written.extract_if(.., |it| it.is_err()))
            .map(drop)
            .unwrap_or_else(|it| it.defer());
    }
    let (exceptions, proofs): (Vec<_>, Vec<_>) =
        Failure::gather(written)?.into_iter().flatten().unzip();
    let exceptions = with_own_names(exceptions.concat());
    if exceptions.is_empty() && !args.all {
        let error = Diagnostic::error("nothing is refused, so there is nothing to waive");
        let help = "--audited also waives the failures that are only audited";
        return Err(if args.audited { error } else { error.help(help) }.into());
    }
    let mut out = output::stdout();
    match args.output {
        Syntax::Json => output::json(
            &mut out,
            &value!({"apiVersion": "v1", "kind": "List", "items": exceptions}),
        )?,
        Syntax::Yaml => {
            let documents: Vec<String> = exceptions.iter().map(yaml::to_string_unfolded).collect();
            write!(out, "{}", text::lines(&documents.join("---\n")))?;
        }
    }
    out.flush()?;
    let mut notes = output::stderr();
    proofs.iter().try_for_each(|proof| writeln!(notes, "{}", text::line(proof)))?;
    if args.all {
        let (violators, judged) = (proofs.len(), text::count(subjects.len(), "object", "objects"));
        writeln!(notes, "Wrote exceptions for {violators} of {judged}.")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn subjects(args: &Args, loaded: &Loaded) -> Result<Vec<Value>> {
    let (named, options) = (args.cluster.object(), &args.sources.admission.cluster_options);
    let is_whole_cluster = args.all && named.is_none() && args.sources.resources.is_empty();
    let Some(cluster) = loaded.simulation.world.cluster.as_ref().filter(|_| is_whole_cluster)
    else {
        return Ok(loaded.subjects(named, options)?.into_iter().map(|it| it.value).collect());
    };
    let (mut objects, namespace) = (Vec::new(), options.namespace.as_deref());
    let set = loaded.simulation.runner(&loaded.items()).set;
    for resource in affected(cluster, &PolicySet::default(), &set)?
        .iter()
        .filter(|it| it.namespaced || namespace.is_none())
    {
        cluster.each_page(
            resource,
            namespace.unwrap_or_default(),
            &mut |page: Vec<Value>| -> Result<()> {
                // A workload's exceptions cover what its controller makes.
                for mut object in page.into_iter().filter(|it| !is_made_by_controller(it)) {
                    object.remove_at(&["metadata", "managedFields"]);
                    objects.push(object);
                }
                Ok(())
            },
        )?;
    }
    Ok(objects)
}

/// Names are made of parts that may hold hyphens, and of two namesakes a cluster keeps one.
fn with_own_names(mut exceptions: Vec<Value>) -> Vec<Value> {
    let mut taken = FxHashMap::default();
    exceptions.retain_mut(|exception| {
        let ObjectName { namespace, name } = ObjectName::of(exception);
        let mut names = (1..).map(|number| match number {
            1 => name.to_string(),
            _ => object_name(&[&number.to_string(), &name]),
        });
        let spec = exception.at(&["spec"]).clone();
        let key = |name: &String| {
            (namespace.clone(), name.clone(), exception.str_at(&["apiVersion"]).to_owned())
        };
        let own = names
            .find(|name| taken.get(&key(name)).is_none_or(|it| *it == spec))
            .unwrap_or_default();
        let is_new = taken.insert(key(&own), spec).is_none();
        exception.set_at(&["metadata", "name"], own);
        is_new
    });
    exceptions
}

fn proof(object: &Value, makes_pods: bool, expires_at: Timestamp) -> String {
    let resource = label(&ObjectReference::of(object));
    let admitted = if makes_pods { "and its Pods are" } else { "is" };
    format!(
        "Checked: {resource} {admitted} admitted until {expires_at}, and a copy under another name is not covered."
    )
}

fn failure(error: ExceptionError, scope: &ExceptionScope) -> Failure {
    match &error {
        ExceptionError::Invalid(document, errors) => {
            let fields = errors.iter().map(|error| Diagnostic::field(document, error));
            Failure::check(fields).err().unwrap_or_else(|| Failure::new(&error))
        }
        ExceptionError::StillRefused { policy, .. } => {
            let help = match scope {
                _ if policy.kind().is_native() => {
                    "Kubernetes' own policies take no exceptions: narrow the binding"
                }
                ExceptionScope::Disabled => {
                    "exceptions are off: the admission controller needs --enablePolicyException=true"
                }
                ExceptionScope::Unset if policy.kind().has_rules() => {
                    "kyverno.io exceptions count only if the admission controller has --exceptionNamespace"
                }
                _ => "`kanon explain` shows where the rule stops",
            };
            Diagnostic::error(error.to_string()).help(help).into()
        }
        _ => Failure::new(error),
    }
}
