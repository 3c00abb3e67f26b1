//! What admission and the controllers share: one process's view of the cluster ([`state::Cluster`]),
//! the lookups of policies, events, work queues and leader election.

pub mod config;
pub mod cost;
pub mod environment;
pub mod events;
pub mod exception_flags;
pub mod failure;
pub mod global_context;
pub mod installation;
mod leader;
pub mod memory;
pub mod observer;
pub mod outbound;
pub mod policies;
pub mod policy_metrics;
pub mod policy_share;
pub mod queue;
pub mod recent;
pub mod recording;
pub mod registry;
pub mod settings;
pub mod state;
pub mod stored;
pub mod supervision;
pub mod transcript;
pub mod triggers;
pub mod ttl;
