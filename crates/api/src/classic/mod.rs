//! `kyverno.io`: ClusterPolicy and Policy, the cleanup policies, and their PolicyException. One type
//! reads every served version.

mod cleanup;
mod conditions;
mod context;
mod exception;
mod generate;
mod matching;
mod mutate;
mod policy;
mod status;
mod validate;
mod verify_images;

pub use cleanup::*;
pub use conditions::*;
pub use context::*;
pub use exception::*;
pub use generate::*;
pub use matching::*;
pub use mutate::*;
pub use policy::*;
pub use status::*;
pub use validate::*;
pub use verify_images::*;
