//! The admission server and the controllers.
//!
//! [`serve::run`] builds one `state::Cluster`, the state that every role shares, and starts the
//! roles on it. The command line uses [`api`], [`environment`] and [`outbound`] on their own.

pub mod admission;
pub mod api;
mod background;
mod backoff;
mod certificates;
mod cleanup;
pub mod config;
pub mod environment;
mod events;
mod global_context;
mod https;
mod leader;
mod memory;
mod metadata;
mod native_policies;
mod observer;
pub mod outbound;
pub mod policies;
mod policy_share;
mod policy_status;
mod queue;
pub mod registry;
mod reports;
pub mod serve;
mod share;
mod state;
pub mod storage_version;
mod supervision;
mod tasks;
mod telemetry;
mod webhooks;

// The advising commands predict what the controllers do, by asking the controllers' own code.
pub use cleanup::{TTL_LABEL, Ttl};
pub use reports::{exception_scope, is_reported, scan_stages};
pub use telemetry::Redactor;

/// An error followed by its causes, which HTTP libraries leave out of their own message.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
