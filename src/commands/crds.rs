use std::io::Write;
use std::process::ExitCode;

use kanon_api::crd;
use kanon_value::yaml;

use crate::diagnostic::Result;
use crate::output;

/// Prints the CustomResourceDefinitions, for `kubectl apply --server-side -f -`
#[derive(clap::Args)]
pub struct Args {
    /// Also print those of openreports.io, which `serve --openreportsEnabled` needs
    #[arg(long)]
    openreports: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut out = output::stdout();
    for definition in crd::crds()
        .into_iter()
        .chain(args.openreports.then(crd::open_reports_crds).into_iter().flatten())
    {
        write!(out, "---\n{}", yaml::to_string(&definition))?;
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
