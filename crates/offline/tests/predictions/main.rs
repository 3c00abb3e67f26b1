//! `explain` and `impact` predict what the webhooks answer, and a workload's result predicts its Pod's.
//! A replay repeats what they answered.

#![expect(clippy::unwrap_used, reason = "a test stops at its first surprise")]

mod api_server;
mod cases;
mod comparison;
mod corpus;
mod precedents;
mod replay;
mod workloads;
