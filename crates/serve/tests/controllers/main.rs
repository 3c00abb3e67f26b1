//! The controllers, each against an in-process API server. The clock is paused, so waiting is free.

#![cfg(test)]

mod background;
mod certificates;
mod cleanup;
mod events;
mod global_context;
mod harness;
mod leader_election;
mod native_policies;
mod policy_status;
mod recorder;
mod reports;
mod ttl;
mod webhooks;
