//! The work queues. The work for one policy and trigger runs under one lock, whichever has it.

pub mod adoptions;
mod confirm;
pub mod policies;
pub mod triggers;
pub mod update_requests;
