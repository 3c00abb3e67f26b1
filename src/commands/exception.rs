//! `kanon exception`: writes exceptions for a refused resource, and proves that they work.

use std::io::Write;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use kanon_advisor::workload::label;
use kanon_api::meta::ObjectReference;
use kanon_engine::ExceptionScope;
use kanon_offline::simulation::{CheckedExceptions, ExceptionError, ExceptionWriter};
use kanon_offline::world::Emulation;
use kanon_value::{Value, value, yaml};

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{self, ClusterFlag, Sources};
use crate::output::{self, Syntax, text};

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
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Syntax,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let loaded = args.sources.load(args.cluster.is_given(), Emulation::Cluster, &[])?;
    let named = args.cluster.object();
    let subjects = loaded.subjects(named, &args.sources.cluster_options)?;
    let expires_at = Timestamp::from_second(loaded.simulation.world.now.as_second())
        .and_then(|now| now.checked_add(args.expires_in))
        .map_err(|error| Failure::new(format!("--expires-in: {error}")))?;
    let writer = ExceptionWriter {
        simulation: &loaded.simulation,
        items: &loaded.items(),
        expires_at,
        audited: args.audited,
    };
    let written = Failure::gather(subjects.iter().map(|subject| {
        let scope = &loaded.simulation.settings.exceptions;
        let written = writer.write(&subject.value).map_err(|error| failure(error, scope))?;
        Ok(written.map(|CheckedExceptions { exceptions, makes_pods }| {
            (exceptions, proof(&subject.value, makes_pods, expires_at))
        }))
    }))?;
    let (exceptions, proofs): (Vec<_>, Vec<_>) = written.into_iter().flatten().unzip();
    let exceptions = exceptions.concat();
    if exceptions.is_empty() {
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
    Ok(ExitCode::SUCCESS)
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
