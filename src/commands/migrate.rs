use std::io::Write;
use std::process::ExitCode;

use kanon_client::storage_version;

use crate::diagnostic::{Failure, Result};
use crate::load::Kubeconfig;
use crate::output::{self, text};

/// Rewrites the objects of CRDs in their storage version, so that older versions can be dropped
#[derive(clap::Args)]
pub struct Args {
    /// A CRD's name, such as policyexceptions.kyverno.io
    #[arg(long = "resource", required = true, value_delimiter = ',')]
    resources: Vec<String>,
    #[command(flatten)]
    kubeconfig: Kubeconfig,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let cluster = args.kubeconfig.connect()?;
    let mut out = output::stdout();
    for name in args.resources.iter().map(|name| name.trim()) {
        writeln!(out, "migrating resource: {} ...", text::line(name))?;
        out.flush()?;
        let connection = cluster.connection();
        let migrated =
            connection.block_on(storage_version::migrate(connection.lookups.client(), name));
        match migrated.map_err(|error| Failure::new(format!("cannot migrate {name}: {error}")))? {
            Some(count) => writeln!(out, "rewrote {}", text::count(count, "object", "objects"))?,
            None => writeln!(out, "stored version is already up to date, nothing to do")?,
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
