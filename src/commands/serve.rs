use std::process::ExitCode;

use kanon_cluster::serve::Args;

use crate::diagnostic::{Failure, Result};

pub fn run(mut args: Args) -> Result<ExitCode> {
    args.advice = Some(kanon_advisor::lint::admission_warnings);
    kanon_cluster::serve::run(args, || mimalloc::collect(true))
        .map(|()| ExitCode::SUCCESS)
        .map_err(Failure::new)
}
