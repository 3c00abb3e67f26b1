use std::process::ExitCode;

use kanon_cluster::serve::Args;

use crate::diagnostic::{Failure, Result};

pub fn run(args: Args) -> Result<ExitCode> {
    kanon_cluster::serve::run(args).map(|()| ExitCode::SUCCESS).map_err(Failure::new)
}
