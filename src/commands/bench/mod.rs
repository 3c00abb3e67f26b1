//! `kanon bench`: which rules cost the most.

mod ledger;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use kanon_api::meta::ObjectReference;
use kanon_engine::{Origin, Payload};
use kanon_offline::runner::RequestOptions;
use kanon_offline::world::Emulation;
use serde::Serialize;

use self::ledger::{Cost, Ledger, Round, RuleName, nanoseconds};
use crate::diagnostic::{Failure, Result};
use crate::load::{ClusterFlag, Sources};
use crate::output::{self, Cell, Palette, Progress, Table, TextOrJson, Tone, text};

/// Times each rule on your resources, and lists the costliest first
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    cluster: ClusterFlag,
    /// How often each resource is evaluated, lookups included. The median counts
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..=1000))]
    rounds: u16,
    /// How many rules to list [default: 20, or in JSON all]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: TextOrJson,
}

const LISTED_AS_TEXT: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Ranking {
    resources: usize,
    rounds: u16,
    /// Of every rule, listed or not.
    #[serde(rename = "totalNanoseconds", serialize_with = "nanoseconds")]
    total: Duration,
    rules: Vec<Cost>,
    unlisted_rules: usize,
    /// The policies that had no result for any resource, whose real cost is therefore unknown.
    without_results: Vec<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let loaded = args.sources.load(args.cluster.is_given(), Emulation::ApiCalls, &[])?;
    let named = args.cluster.object();
    let subjects = loaded.subjects(named, &args.sources.admission.cluster_options)?;
    let runner = loaded.simulation.runner(&loaded.items());
    if runner.set.policies().len() == 0 {
        return Err(Failure::new("found no policy"));
    }
    // One thread, so that rules do not compete with each other for a core or its caches.
    let (mut ledger, mut progress) = (Ledger::default(), Progress::new("resources", None));
    for object in subjects.iter().map(|subject| &subject.value) {
        let user = loaded.simulation.user_for(object, None);
        let rounds: Vec<Round> = (0..args.rounds).map(|_| Round::default()).collect();
        for round in &rounds {
            let options = RequestOptions {
                user: Some(&user),
                stopwatch: Some(round),
                ..RequestOptions::default()
            };
            // Without a cluster every policy is timed, also one that is not for admission.
            if args.cluster.is_given() {
                runner.admit(&runner.prepare(object, Origin::Admission, options)?, options);
            } else {
                runner.apply(object, Payload::Kubernetes, options)?;
            }
        }
        ledger.add(&ObjectReference::of(object), rounds);
        progress.advance();
    }
    drop(progress);

    let mut rules = ledger.ranking();
    let answered = rules.iter().filter(|cost| cost.results > 0);
    let answered: BTreeSet<_> = answered.map(|it| (it.name.kind, it.name.policy.clone())).collect();
    let policies = runner.set.policies().map(|it| (it.kind().as_str(), it.name().to_string()));
    let silent = policies.filter(|policy| !answered.contains(policy));
    let (total, timed) = (rules.iter().map(|cost| cost.total).sum(), rules.len());
    let unless_asked = if args.output == TextOrJson::Text { LISTED_AS_TEXT } else { timed };
    rules.truncate(args.top.map_or(unless_asked, NonZeroUsize::get));
    let ranking = Ranking {
        resources: subjects.len(),
        rounds: args.rounds,
        total,
        unlisted_rules: timed - rules.len(),
        rules,
        without_results: silent.map(|(kind, name)| format!("{kind} {name}")).collect(),
    };
    let mut out = output::stdout();
    match args.output {
        TextOrJson::Json => output::json(&mut out, &ranking)?,
        TextOrJson::Text => print(&mut out, &ranking)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn print(out: &mut dyn Write, ranking: &Ranking) -> io::Result<()> {
    let mut table = Table::new(["POLICY", "RULE", "SHARE", "TOTAL", "RESULTS", "SLOWEST"]);
    for Cost { name, total, results, errors, slowest, slowest_resource } in &ranking.rules {
        let RuleName { kind, policy, rule } = name;
        let ObjectReference { kind: resource_kind, namespace, name, .. } = slowest_resource;
        let share = total.div_duration_f64(ranking.total.max(Duration::from_nanos(1)));
        let (results, tone) = match errors {
            0 => (results.to_string(), Tone::Plain),
            _ => (format!("{results} ({})", text::count(*errors, "error", "errors")), Tone::Bad),
        };
        let resource = format!("{namespace}/{resource_kind}/{name}");
        let plain = |content: &str| Cell::new(content, Tone::Plain);
        table.push([
            plain(policy),
            plain(&if rule.is_empty() { format!("({kind})") } else { rule.to_string() }),
            plain(&format!("{:.1}%", 100.0 * share)),
            plain(&format!("{total:.1?}")),
            Cell::new(&results, tone),
            plain(&format!("{slowest:.1?} {}", resource.trim_start_matches('/'))),
        ]);
    }
    if !ranking.rules.is_empty() {
        table.write(out, Palette::for_stdout())?;
    }
    if ranking.unlisted_rules > 0 {
        let rest = text::count(ranking.unlisted_rules, "cheaper rule", "cheaper rules");
        writeln!(out, "{rest} not shown: raise --top")?;
    }
    let resources = text::count(ranking.resources, "resource", "resources");
    let each = ranking.total.div_f64(ranking.resources.max(1) as f64);
    writeln!(out, "{:.1?} for {resources}, or {each:.1?} for each", ranking.total)?;
    if !ranking.without_results.is_empty() {
        let policies = ranking.without_results.join(", ");
        writeln!(out, "No result for any resource: {}", text::line(&policies))?;
    }
    Ok(())
}
