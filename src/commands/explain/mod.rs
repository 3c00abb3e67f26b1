//! `kanon explain`: what each rule did with a resource, and why.

mod print;

use std::io::Write;
use std::process::ExitCode;

use clap::ArgGroup;
use kanon_advisor::explain::{Case, PolicyExplanation, explain};
use kanon_engine::report::Reference;
use kanon_engine::trace::Trace;
use kanon_engine::{Operation, Origin, Payload, Policy, PolicyResult};
use kanon_value::{Document, Str, wildcard};
use serde::Serialize;

use crate::advice::{self, ClusterFlag, Hidden, Situation, Sources};
use crate::diagnostic::{Failure, Result};
use crate::headings::REQUEST;
use crate::load::{PayloadOptions, take_operation};
use crate::output::{self, Palette, TextOrJson};
use crate::runner::{Question, Runner};

/// Says what each rule does with a resource, and why
#[derive(clap::Args)]
#[command(mut_arg("resources", |arg| arg.required_unless_present_any(PayloadOptions::IDS)))]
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
    /// Show only the policies whose name matches this wildcard pattern
    #[arg(short, long, value_name = "NAME")]
    policy: Option<String>,
    /// Also show the steps that decided nothing, and the rules for other kinds
    #[arg(short, long)]
    all: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    /// For a payload, its mode as the kind and its file as the name.
    resource: Reference,
    /// Empty for a payload.
    operation: &'static str,
    user: Str,
    background: bool,
    refused: bool,
    /// The admission controller's settings that keep the request from its policies.
    hidden_by: Vec<String>,
    /// Those that keep it from the classic policies only.
    hidden_from_classic_by: Vec<String>,
    policies: Vec<PolicyExplanation>,
    not_run: Vec<NotRun>,
}

#[derive(Serialize)]
struct NotRun {
    kind: &'static str,
    name: String,
    reason: &'static str,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let origin = match (args.background, args.cluster.is_given()) {
        (true, _) => Origin::Scan,
        (false, true) => Origin::Admission,
        (false, false) => Origin::CommandLine,
    };
    let situation = Situation::load(&args.sources, args.cluster.is_given(), origin, &[])?;
    let named = args.cluster.object();
    let mut subjects = args.payloads.load()?;
    if subjects.is_empty() || !args.sources.resources.is_empty() {
        let resources = situation.subjects(named, &args.sources.cluster_options)?;
        subjects.splice(..0, resources.into_iter().map(|it| (Payload::Kubernetes, it)));
    }
    let items = situation.items();
    let runner = situation.runner(&items);
    if !runner.set.policies().any(|policy| args.shows(policy)) {
        let pattern = args.policy.as_ref().map(|name| format!(" called {name:?}"));
        return Err(Failure::new(format!("found no policy{}", pattern.unwrap_or_default())));
    }
    let documents: Vec<Document> = items.into_iter().map(|(_, document)| document).collect();
    let mut explanations =
        subjects.iter().map(|subject| args.explain(&situation, &runner, &documents, subject));
    let mut out = output::stdout();
    match args.output {
        TextOrJson::Json => output::json(&mut out, &Failure::gather(explanations)?)?,
        TextOrJson::Text => {
            let mut printer = print::Printer::new(&mut out, Palette::for_stdout(), args.all);
            explanations.try_for_each(|it| Ok::<_, Failure>(printer.explanation(&it?)?))?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn shows(&self, policy: &Policy) -> bool {
        self.policy.as_ref().is_none_or(|pattern| wildcard::matches(pattern, &policy.name().name))
    }

    fn explain(
        &self,
        situation: &Situation,
        runner: &Runner,
        documents: &[Document],
        &(payload, ref resource): &(Payload, Document),
    ) -> Result<Explanation> {
        let (object, origin, trace) = (&resource.value, situation.origin, Trace::default());
        let asked = self.operation.or(self.background.then_some(Operation::Create));
        let operation =
            take_operation(&mut situation.world.values.variables(None, "").clone(), asked);
        let stored = if operation == Operation::Update { situation.stored(object)? } else { None };
        let user = situation.user_for(object, None);
        let question = Question {
            payload,
            operation: asked,
            stored: stored.as_ref(),
            user: Some(&user),
            trace: Some(&trace),
            ..Question::default()
        };
        let results = advice::results(runner, object, question)?;
        let case = Case { resource, origin, documents, results: &results, events: &trace.take() };
        let hidden = situation.hidden(object, question)?;
        let (mut policies, mut refused) = (Vec::new(), false);
        for (explanation, result) in explain(&case).into_iter().zip(&results) {
            let mut verdicts = explanation.rules.iter().flat_map(|rule| &rule.results);
            refused |= !hidden.covers(result) && verdicts.any(|verdict| verdict.refuses);
            policies.extend(self.shows(&result.policy).then_some(explanation));
        }
        let has_run = |policy: &Policy| {
            results.iter().any(|it: &PolicyResult| std::ptr::eq(&*it.policy, policy))
        };
        let idle = runner.set.policies().filter(|policy| self.shows(policy) && !has_run(policy));
        let not_run = idle.map(|policy| NotRun {
            kind: policy.kind().as_str(),
            name: policy.name().to_string(),
            reason: why_not_run(policy, origin, payload),
        });
        let of_payload = |mode: &str| {
            let (kind, name) = (format!("{mode} payload").into(), resource.source().name().into());
            (Reference { kind, name, ..Reference::default() }, "")
        };
        let (resource, operation) = match payload {
            Payload::Kubernetes => (Reference::of(object), operation.as_str()),
            Payload::Json => of_payload("JSON"),
            Payload::Http => of_payload("HTTP"),
            Payload::Envoy => of_payload("Envoy"),
        };
        let Hidden { from_all, from_classic } = hidden;
        Ok(Explanation {
            resource,
            operation,
            user: user.username.clone(),
            background: self.background,
            refused,
            hidden_by: from_all,
            hidden_from_classic_by: from_classic,
            policies,
            not_run: not_run.collect(),
        })
    }
}

fn why_not_run(policy: &Policy, origin: Origin, payload: Payload) -> &'static str {
    let (traits, mode) = (policy.traits(), policy.as_cel().map(|cel| cel.payload()));
    match origin {
        _ if mode.unwrap_or_default() != payload => match payload {
            Payload::Kubernetes => "its evaluation.mode is not Kubernetes",
            Payload::Json => "its evaluation.mode is not JSON",
            Payload::Http => "its evaluation.mode is not HTTP",
            Payload::Envoy => "its evaluation.mode is not Envoy",
        },
        Origin::Scan if !traits.background => "it is not for background scans",
        Origin::Scan => "a scan runs none of its rules",
        Origin::Admission if !traits.admission => "it is not for admission",
        _ => "it has no rule for this request",
    }
}
