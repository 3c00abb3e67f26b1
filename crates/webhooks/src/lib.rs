//! The webhook configurations, which tell the API server when to ask kanon.

mod address;
mod configuration;
mod controller;
mod fixed;
mod heartbeat;
mod namespaced;
mod owner;
mod probe;
mod refusals;
mod registrar;
mod removal;
mod resources;
mod rules;
mod settings;
mod shadow;
mod store;
#[cfg(test)]
mod tests;
mod versions;

pub use address::Address;
pub use controller::{Progress, register};
pub use heartbeat::beat;
use kanon_admission::https::paths;
pub use probe::{ProbeError, probe};
pub use removal::{RemovalError, remove};
pub use resources::resource_configuration;
pub use settings::Registration;
