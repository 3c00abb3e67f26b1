//! `policies.kyverno.io`: the five CEL kinds and their PolicyException. A namespaced kind has the
//! spec of its cluster-wide twin, and all versions are alike.

mod exception;
mod images;
mod policies;
mod settings;
mod status;

pub use exception::*;
pub use images::*;
pub use policies::*;
pub use settings::*;
pub use status::*;
