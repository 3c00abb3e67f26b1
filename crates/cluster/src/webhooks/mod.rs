//! The webhook configurations, which tell the API server when to ask kanon.

mod configuration;
mod fixed;
mod heartbeat;
mod registrar;
mod removal;
mod resources;
mod rules;
#[cfg(test)]
mod tests;

pub use heartbeat::beat;
pub use registrar::{Progress, register};
pub use removal::{RemovalError, remove};
