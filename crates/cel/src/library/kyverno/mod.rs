//! Kyverno's libraries.

pub(super) mod data;
pub(super) mod generator;
pub(super) mod image;
pub(super) mod lookups;
pub(super) mod resource;
pub(super) mod scalars;

use crate::{EvalError, HostError};

/// `failed to ACTION: CAUSE`, as the libraries that reach the cluster word it.
fn failed_to(action: &str, cause: &HostError) -> EvalError {
    let denied = if matches!(cause, HostError::Forbidden(_)) { "permission denied: " } else { "" };
    EvalError::new(format_args!("failed to {action}: {denied}{cause}"))
}
