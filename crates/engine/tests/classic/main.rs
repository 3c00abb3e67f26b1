//! Classic policies, through the engine's public interface.
#![expect(clippy::unwrap_used, reason = "a test stops at the first surprise")]

mod budget;
mod cases;
mod copies;
mod harness;
mod index;
mod limits;
mod lookups;
mod properties;
mod reads;
