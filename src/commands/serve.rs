use std::process::ExitCode;

use kanon_serve::Args;

use crate::diagnostic::{Failure, Result};

pub fn run(args: Args) -> Result<ExitCode> {
    kanon_serve::run(args, || mimalloc::collect(true))
        .map(|()| ExitCode::SUCCESS)
        .map_err(Failure::new)
}
