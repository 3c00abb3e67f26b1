//! `kanon lint`: finds mistakes in policies and exceptions without running them.

mod inputs;
mod print;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::ArgGroup;
use jiff::Timestamp;
use kanon_advisor::lint::{Finding, Linter, Severity};
use kanon_value::Document;

use super::check::ignorable;
use crate::diagnostic::{Failure, Result};
use crate::headings::CLUSTER;
use crate::load::{FolderOptions, Kubeconfig};
use crate::output::ci::FindingsFormat;
use crate::output::{self, Palette};
use crate::parallel;

/// Finds mistakes in policies and exceptions, without running them
///
/// Exits with 1 if there is an error, which is something that a cluster would refuse.
#[derive(clap::Args)]
#[command(group = ArgGroup::new("subjects").args(["paths", "cluster"]).multiple(true).required(true))]
#[command(mut_arg("kubeconfig", |arg| arg.requires("cluster")))]
#[command(mut_arg("context", |arg| arg.requires("cluster")))]
pub struct Args {
    /// Files or folders of policies and exceptions, or - for standard input
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Use a cluster's kinds, schemas and policies; without a PATH, check what is installed there
    #[arg(short, long, help_heading = CLUSTER)]
    cluster: bool,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
    /// CustomResourceDefinitions, besides those among the PATHs
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    crd_paths: Vec<PathBuf>,
    /// Warnings to leave out, by code or name
    #[arg(long, value_name = "LINT", value_delimiter = ',', value_parser = |word: &str| ignorable(word, false))]
    ignore: Vec<&'static str>,
    /// Also exit with 1 if there is a warning
    #[arg(long)]
    strict: bool,
    /// How to print the findings
    #[arg(short, long, alias = "output", value_name = "FORMAT", default_value = "text")]
    output_format: FindingsFormat,
    /// Print without colour
    #[arg(long)]
    remove_color: bool,
    #[command(flatten)]
    folders: FolderOptions,
}

struct Checked<'a> {
    document: &'a Document,
    findings: Vec<Finding>,
}

impl Args {
    fn fails_on(&self, finding: &Finding) -> bool {
        self.strict || finding.severity == Severity::Error
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.remove_color {
        Palette::remove_color();
    }
    let mut linter = Linter::new(Timestamp::now());
    let documents = inputs::load(args, &mut linter)?;
    let ignored = inputs::ignored(args)?;
    let checked = parallel::map(&documents, |document| {
        let mut findings = linter.check(&document.value)?;
        findings.retain(|finding| {
            finding.severity == Severity::Error || !ignored.contains(&finding.lint.code)
        });
        findings.sort_by_cached_key(|finding| finding.span(document).start);
        Some(Checked { document, findings })
    });
    let checked: Vec<Checked<'_>> = checked.into_iter().flatten().collect();
    if checked.is_empty() && !args.paths.is_empty() {
        let paths: Vec<_> = args.paths.iter().map(|path| path.to_string_lossy()).collect();
        return Err(Failure::new(format!("found no policy or exception in {}", paths.join(", "))));
    }
    let mut out = output::stdout();
    print::write(args, &checked, &mut out)?;
    out.flush()?;
    let fails = checked.iter().flat_map(|it| &it.findings).any(|finding| args.fails_on(finding));
    Ok(if fails { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
