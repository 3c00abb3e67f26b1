use std::io::Write;
use std::process::ExitCode;

use kanon_value::{value, yaml};

use crate::diagnostic::Result;
use crate::output::{self, Syntax};

/// Prints the version, and the time and commit of the build if it recorded them
#[derive(clap::Args)]
pub struct Args {
    /// Print a document in this syntax
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Syntax>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let version = env!("CARGO_PKG_VERSION");
    let time = option_env!("KANON_BUILD_TIME").unwrap_or("---");
    let commit = option_env!("KANON_BUILD_COMMIT").unwrap_or("---");
    let document = value!({"version": version, "time": time, "gitCommitId": commit});
    let mut out = output::stdout();
    match args.output {
        None => writeln!(out, "Version: {version}\nTime: {time}\nGit commit ID: {commit}"),
        Some(Syntax::Json) => output::json(&mut out, &document),
        Some(Syntax::Yaml) => write!(out, "{}", yaml::to_string(&document)),
    }?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
