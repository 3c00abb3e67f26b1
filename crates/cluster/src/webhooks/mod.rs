//! The webhook configurations, which tell the API server when to ask kanon.

mod configuration;
mod fixed;
mod heartbeat;
mod namespaced;
mod owner;
mod paths;
mod registrar;
mod removal;
mod resources;
mod rules;
mod store;
#[cfg(test)]
mod tests;
mod versions;

pub use heartbeat::beat;
pub use paths::{RegisteredPaths, without_secret};
pub use registrar::{Progress, register};
pub use removal::{RemovalError, remove};
pub use resources::global_selectors;
