//! `kanon exception`: writes exceptions for a refused resource, and proves that they work.

use std::io::Write;
use std::process::ExitCode;

use jiff::{SignedDuration, Timestamp};
use kanon_advisor::exception::{Obstacle, Terms, draft, obstacles};
use kanon_advisor::explain::rendered;
use kanon_advisor::workload::{Answer, label};
use kanon_api::meta::ObjectReference;
use kanon_engine::{ExceptionScope, ObjectName, checks};
use kanon_offline::simulation::{Item, Simulation, overlay};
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
    let writer = Writer {
        items: loaded.items(),
        simulation: loaded.simulation,
        expires_at,
        audited: args.audited,
    };
    let written = Failure::gather(subjects.iter().map(|subject| writer.write(&subject.value)))?;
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

struct Writer {
    simulation: Simulation,
    items: Vec<Item>,
    expires_at: Timestamp,
    audited: bool,
}

impl Writer {
    fn answers(&self, object: &Value, exceptions: &[Item]) -> Result<Vec<Answer>> {
        let runner = self.simulation.runner(&overlay(&self.items, exceptions));
        Ok(self.simulation.answers(&runner, object)?)
    }

    /// The exceptions for `object` and a sentence on what was checked, or `None` if it needs none.
    fn write(&self, object: &Value) -> Result<Option<(Vec<Value>, String)>> {
        let resource = ObjectReference::of(object);
        let namespace = match &self.simulation.settings.exceptions {
            ExceptionScope::Namespace(honoured) => honoured.clone(),
            _ if resource.namespace.is_empty() => "default".into(),
            _ => resource.namespace.clone(),
        };
        let terms = Terms {
            namespace,
            expires_at: self.expires_at,
            audited: self.audited,
            by_control: true,
        };
        let before = self.answers(object, &[])?;
        let found = obstacles(&before, &terms);
        if found.is_empty() {
            return Ok(None);
        }
        if resource.name.is_empty() {
            let message = format!("a {} has no metadata.name to select it by", resource.kind);
            return Err(Failure::new(message));
        }
        let mut remaining = Vec::new();
        // Some Pod security controls can only be waived with their whole rule.
        for by_control in [true, false] {
            let exceptions = draft(object, &found, &Terms { by_control, ..terms.clone() });
            let items = Failure::gather(exceptions.iter().map(compile))?;
            let after = self.answers(object, &items)?;
            remaining = obstacles(&after, &terms).iter().map(|it| self.still_refused(it)).collect();
            if remaining.is_empty() {
                self.check_narrow(object, &items)?;
                return Ok(Some((exceptions, self.proof(&resource, &after))));
            }
        }
        remaining.truncate(1);
        Failure::check(remaining).map(|()| None)
    }

    fn still_refused(&self, Obstacle { submission, result, rule }: &Obstacle<'_>) -> Diagnostic {
        let (resource, policy) = (label(&ObjectReference::of(&submission.object)), &result.policy);
        let help = match &self.simulation.settings.exceptions {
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
        let (kind, name, message) = (policy.kind(), policy.name(), rule.message());
        Diagnostic::error(format!(
            "with an exception, {kind} {name} still refuses {resource}: {message}"
        ))
        .help(help)
    }

    /// A copy under another name must get nothing from the exceptions.
    fn check_narrow(&self, object: &Value, exceptions: &[Item]) -> Result<()> {
        let mut other = object.clone();
        other.set_at(&["metadata", "name"], format!("not{}", ObjectName::of(object).name));
        let names: Vec<_> = exceptions.iter().map(|(_, it)| ObjectName::of(&it.value)).collect();
        let answers = self.answers(&other, exceptions)?;
        let mut used =
            answers.iter().flat_map(Answer::rules).flat_map(|(_, rule)| &rule.exceptions);
        let too_wide = used.find(|name| names.contains(name));
        Failure::check(too_wide.map(|name| {
            Diagnostic::error(format!("the exception {name} would cover other resources"))
        }))
    }

    fn proof(&self, resource: &ObjectReference, answers: &[Answer]) -> String {
        let makes_pods = answers.iter().any(|answer| answer.submission.user.is_some());
        let admitted = if makes_pods { "and its Pods are" } else { "is" };
        format!(
            "Checked: {} {admitted} admitted until {}, and a copy under another name is not covered.",
            label(resource),
            self.expires_at
        )
    }
}

/// Compiles and checks a draft, as a cluster would before it stores one.
fn compile(exception: &Value) -> Result<Item> {
    let (compiled, document) =
        kanon_engine::compile(exception)
            .zip(rendered(exception, "draft"))
            .ok_or_else(|| Failure::new("cannot write an exception for this resource"))?;
    let errors = compiled.as_ref().map_or_else(Clone::clone, checks::offline);
    Failure::check(errors.iter().map(|error| Diagnostic::field(&document, error)))?;
    let compiled = compiled.map_err(|_| Failure::new("the exception does not compile"))?;
    Ok((compiled, document))
}
