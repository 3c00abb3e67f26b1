//! `kanon explain`: what each rule did with a resource, and why.

mod kept;
mod print;
mod suite;

use std::io::Write;
use std::process::ExitCode;

use clap::ArgGroup;
use kanon_engine::{Operation, Payload};
use kanon_offline::simulation::{ExplainOptions, Explanation};
use kanon_offline::world::Emulation;
use kanon_value::{Document, FieldPath};

use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::headings::REQUEST;
use crate::load::{ClusterFlag, PayloadOptions, Sources};
use crate::output::{self, Palette, TextOrJson};

/// Says what each rule does with a resource, and why
#[derive(clap::Args)]
#[command(mut_arg("resources", |arg| arg.required_unless_present_any(PayloadOptions::IDS).required_unless_present("decision")))]
#[command(mut_arg("policies", |arg| arg.required_unless_present("decision")))]
#[command(mut_arg("database", |arg| arg.requires("decision")))]
#[command(group = ArgGroup::new("payloads")
    .args(PayloadOptions::IDS)
    .multiple(true)
    .conflicts_with_all(["cluster", "background", "operation"]))]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    payloads: PayloadOptions,
    #[command(flatten)]
    cluster: ClusterFlag,
    /// CREATE, UPDATE, DELETE or CONNECT [default: CREATE]
    #[arg(long, value_parser = |text: &str| text.to_uppercase().parse::<Operation>(), help_heading = REQUEST)]
    operation: Option<Operation>,
    /// Show the resource as a background scan sees it: a CREATE by nobody
    #[arg(long, conflicts_with_all = ["operation", "user", "userinfo"], help_heading = REQUEST)]
    background: bool,
    #[command(flatten)]
    kept: kept::Options,
    /// Show only the policies whose name matches this wildcard pattern
    #[arg(short, long, value_name = "NAME")]
    policy: Option<String>,
    /// Also show the steps that decided nothing, and the rules for other kinds
    #[arg(short, long)]
    all: bool,
    /// The format of the output
    #[arg(short, long, alias = "output-format", value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if let Some(id) = &args.kept.decision {
        return kept::run(id, args);
    }
    let emulation = if args.background { Emulation::Cluster } else { Emulation::ApiCalls };
    let loaded = args.sources.load(args.cluster.is_given(), emulation, &[])?;
    let named = args.cluster.object();
    let mut subjects = args.payloads.load()?;
    if subjects.is_empty() || !args.sources.resources.is_empty() {
        let resources = loaded.subjects(named, &args.sources.admission.cluster_options)?;
        subjects.splice(..0, resources.into_iter().map(|it| (Payload::Kubernetes, it)));
    }
    let is_review =
        |(_, it): &&(_, Document)| loaded.simulation.world.review_in(&it.value).is_some();
    if (args.operation.is_some() || args.sources.admission.user.is_some())
        && let Some((_, review)) = subjects.iter().find(is_review)
    {
        let error = "an AdmissionReview has its own user and operation, so none can be given";
        return Err(Diagnostic::error(error)
            .at(Location::of(review, &FieldPath::default()))
            .into());
    }
    let items = loaded.items();
    let runner = loaded.simulation.runner(&items);
    let options = ExplainOptions {
        operation: args.operation,
        background: args.background,
        policy: args.policy.as_deref(),
        ..ExplainOptions::default()
    };
    if !runner.set.policies().any(|policy| options.shows(policy)) {
        let pattern = args.policy.as_ref().map(|name| format!(" called {name:?}"));
        return Err(Failure::new(format!("found no policy{}", pattern.unwrap_or_default())));
    }
    let listed = if args.cluster.is_given() { &items } else { &loaded.given };
    let documents: Vec<Document> = listed.iter().map(|(_, document)| document.clone()).collect();
    let explanations = subjects.iter().map(|&(payload, ref subject)| {
        let options = ExplainOptions { payload, ..options };
        loaded.simulation.explain(&runner, &documents, subject, options).map_err(
            |error| match error {
                kanon_offline::Error::Review(invalid) => {
                    let field = FieldPath::of(&Vec::from_iter(invalid.field.split('.')));
                    Diagnostic::error(invalid).at(Location::of(subject, &field)).into()
                }
                other => Failure::from(other),
            },
        )
    });
    print(explanations, args).map(|()| ExitCode::SUCCESS)
}

fn print(mut explanations: impl Iterator<Item = Result<Explanation>>, args: &Args) -> Result<()> {
    let mut out = output::stdout();
    match args.output {
        TextOrJson::Json => output::json(&mut out, &Failure::gather(explanations)?)?,
        TextOrJson::Text => {
            let mut printer = print::Printer::new(&mut out, Palette::for_stdout(), args.all);
            printer.opens_with_cause = args.cluster.is_given() || args.kept.decision.is_some();
            explanations.try_for_each(|it| Ok::<_, Failure>(printer.explanation(&it?)?))?;
        }
    }
    Ok(out.flush()?)
}
