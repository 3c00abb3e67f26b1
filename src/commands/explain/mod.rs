//! `kanon explain`: what each rule did with a resource, and why.

mod print;

use std::io::Write;
use std::process::ExitCode;

use kanon_advisor::explain::{Case, PolicyExplanation, explain};
use kanon_engine::report::Reference;
use kanon_engine::trace::Trace;
use kanon_engine::{Operation, Origin, Payload, Policy, PolicyResult};
use kanon_value::{Document, Str, wildcard};
use serde::Serialize;

use crate::advice::{self, CLUSTER, REQUEST, Situation, Sources, TextOrJson};
use crate::diagnostic::{Failure, Result};
use crate::load::take_operation;
use crate::output::{self, Palette};
use crate::runner::{Question, Runner};

/// Says what each rule does with a resource, and why
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Use a cluster's policies and settings, and with KIND/NAME, one of its objects
    #[arg(short, long, value_name = "KIND/NAME", help_heading = CLUSTER)]
    cluster: Option<Option<String>>,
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
    resource: Reference,
    operation: &'static str,
    user: Str,
    background: bool,
    refused: bool,
    /// The admission controller's settings that keep the request from its policies.
    hidden_by: Vec<String>,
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
    let origin = match (args.background, &args.cluster) {
        (true, _) => Origin::Scan,
        (false, Some(_)) => Origin::Admission,
        (false, None) => Origin::CommandLine,
    };
    let situation = Situation::load(&args.sources, args.cluster.is_some(), origin, &[])?;
    let named = args.cluster.as_ref().and_then(Option::as_deref);
    let subjects = situation.subjects(named, &args.sources.cluster_options)?;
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
        resource: &Document,
    ) -> Result<Explanation> {
        let (object, origin, trace) = (&resource.value, situation.origin, Trace::default());
        let asked = self.operation.or(self.background.then_some(Operation::Create));
        let operation =
            take_operation(&mut situation.world.values.variables(None, "").clone(), asked);
        let stored = if operation == Operation::Update { situation.stored(object)? } else { None };
        let user = situation.user_for(object, None);
        let question = Question {
            operation: asked,
            stored: stored.as_ref(),
            user: Some(&user),
            trace: Some(&trace),
            ..Question::default()
        };
        let results = advice::results(runner, object, question)?;
        let case = Case { resource, origin, documents, results: &results, events: &trace.take() };
        let hidden_by = situation.hidden_by(object, &user)?;
        let (mut policies, mut refused) = (Vec::new(), false);
        for (explanation, result) in explain(&case).into_iter().zip(&results) {
            let mut verdicts = explanation.rules.iter().flat_map(|rule| &rule.results);
            refused |= (hidden_by.is_empty() || !advice::needs_webhook(result))
                && verdicts.any(|verdict| verdict.refuses);
            policies.extend(self.shows(&result.policy).then_some(explanation));
        }
        let has_run = |policy: &Policy| {
            results.iter().any(|it: &PolicyResult| std::ptr::eq(&*it.policy, policy))
        };
        let idle = runner.set.policies().filter(|policy| self.shows(policy) && !has_run(policy));
        let not_run = idle.map(|policy| NotRun {
            kind: policy.kind().as_str(),
            name: policy.name().to_string(),
            reason: why_not_run(policy, origin),
        });
        Ok(Explanation {
            resource: Reference::of(object),
            operation: operation.as_str(),
            user: user.username.clone(),
            background: self.background,
            refused,
            hidden_by,
            policies,
            not_run: not_run.collect(),
        })
    }
}

fn why_not_run(policy: &Policy, origin: Origin) -> &'static str {
    let traits = policy.traits();
    match origin {
        _ if policy.as_cel().is_some_and(|cel| cel.payload() != Payload::Kubernetes) => {
            "its evaluation.mode is not Kubernetes"
        }
        Origin::Scan if !traits.background => "it is not for background scans",
        Origin::Scan => "a scan runs none of its rules",
        Origin::Admission if !traits.admission => "it is not for admission",
        _ => "it has no rule for this request",
    }
}
