//! `kanon explain --decision`: a past request, as it was decided then.

use std::path::PathBuf;
use std::process::ExitCode;

use kanon_offline::replay::{KeptCall, PolicyVersions};
use kanon_offline::simulation::ExplainOptions;

use super::{Args, suite};
use crate::commands::decisions::cause_lines;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::headings::DECISIONS;
use crate::load::{HistoryOptions, OpenHistory};

#[derive(clap::Args)]
pub struct Options {
    /// Explain a kept request, with the policies and the lookups' answers of its time
    #[arg(long, value_name = "ID", help_heading = DECISIONS,
        conflicts_with_all = ["policies", "resources", "exceptions", "payloads", "background", "operation", "user", "now"])]
    pub decision: Option<String>,
    /// Read it from these files, which --decisionFile wrote
    #[arg(long, value_name = "FILE", value_delimiter = ',', requires = "decision", help_heading = DECISIONS)]
    decisions: Vec<PathBuf>,
    #[command(flatten)]
    history: HistoryOptions,
    /// Also write it to this folder, as a suite for `kanon test`
    #[arg(long, value_name = "DIR", requires = "decision", help_heading = DECISIONS)]
    save_test: Option<PathBuf>,
}

pub fn run(id: &str, args: &Args) -> Result<ExitCode> {
    let options = &args.kept;
    let cluster = args
        .cluster
        .is_given()
        .then(|| args.sources.admission.cluster_options.kubeconfig.connect())
        .transpose()?;
    let OpenHistory { history, errors } =
        options.history.open(&options.decisions, cluster.as_ref())?;
    let text = match history.find(id.trim())? {
        Some((_, Some(text))) => text,
        Some((record, None)) => {
            let causes = cause_lines(&record).join("; ");
            let error = format!(
                "only the record of {id} is here, which says {}: {causes}",
                record.result.as_str()
            );
            let help = match record.kept {
                true => "its whole request is in the store: give --database or --decisions",
                false => {
                    "whole requests are kept with the chart's decisions.keep, or --decisionKeep"
                }
            };
            return Err(Diagnostic::error(error).help(help).into());
        }
        None => {
            errors.iter().for_each(Diagnostic::print);
            return Err(Diagnostic::error(format!("found no decision {id:?}"))
                .help("`kanon decisions` lists the ids")
                .into());
        }
    };
    let call = KeptCall::parse(id, &text)?;
    let then = PolicyVersions::new(&history).get(&call.kept.policies)?;
    let shown = ExplainOptions { policy: args.policy.as_deref(), ..ExplainOptions::default() };
    let explained = call.explain(&then, shown);
    let (explanation, results) =
        explained.ok_or_else(|| Failure::new(format!("the decision {id} has no object")))?;
    let is_reproduced = explanation.kept.as_ref().is_some_and(|it| it.recorded_answer.is_none());
    super::print([Ok(explanation)].into_iter(), args)?;
    if let Some(folder) = &options.save_test {
        if !is_reproduced {
            return Err(Failure::new(
                "wrote no suite: it would expect another answer than was given",
            ));
        }
        suite::save(folder, &call, &then, &results)?;
    }
    Ok(ExitCode::SUCCESS)
}
