mod documents;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use kanon_value::yaml;

use self::documents::{ClusterRole, Exception, MetricsConfig, Test, UserInfo, Values};
use crate::diagnostic::{Failure, Result};
use crate::output;

/// Writes a test, values or user-info file, an exception, a role or a metrics ConfigMap
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    document: Document,
    /// The file to write; by default standard output
    #[arg(short, long, global = true)]
    output: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Document {
    ClusterRole(ClusterRole),
    Exception(Exception),
    MetricsConfig(MetricsConfig),
    Test(Test),
    UserInfo(UserInfo),
    Values(Values),
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let text = yaml::to_string(&match &args.document {
        Document::ClusterRole(role) => role.document(),
        Document::Exception(exception) => exception.document()?,
        Document::MetricsConfig(config) => config.document(),
        Document::Test(test) => test.document()?,
        Document::UserInfo(user) => user.document(),
        Document::Values(values) => values.document()?,
    });
    match &args.output {
        Some(path) => {
            std::fs::write(path, text).map_err(|error| Failure::unwritable(path, error))?
        }
        None => {
            let mut out = output::stdout();
            out.write_all(text.as_bytes())?;
            out.flush()?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
