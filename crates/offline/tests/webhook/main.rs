//! `explain` and `impact` predict what the webhooks answer: the same refusal, warnings and object.

#![expect(clippy::unwrap_used, reason = "a test stops at its first surprise")]

mod api_server;
mod cases;
mod comparison;
mod corpus;
