use std::process::ExitCode;

use kanon_serve::Args;

use crate::diagnostic::{Failure, Result};

pub fn run(args: Args) -> Result<ExitCode> {
    // A delay would end only with further allocations, so a quiet process would keep its last peak.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    kanon_serve::run(args).map(|()| ExitCode::SUCCESS).map_err(Failure::new)
}
