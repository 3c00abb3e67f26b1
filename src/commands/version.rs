use std::io::Write;
use std::process::ExitCode;

use crate::diagnostic::Result;
use crate::output;

/// Prints the version, and the time and commit of the build if it recorded them
#[derive(clap::Args)]
pub struct Args {}

pub fn run() -> Result<ExitCode> {
    let mut out = output::stdout();
    writeln!(out, "Version: {}", env!("CARGO_PKG_VERSION"))?;
    writeln!(out, "Time: {}", option_env!("KANON_BUILD_TIME").unwrap_or("---"))?;
    writeln!(out, "Git commit ID: {}", option_env!("KANON_BUILD_COMMIT").unwrap_or("---"))?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
