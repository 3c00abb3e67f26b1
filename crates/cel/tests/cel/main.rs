//! The crate's tests, through its public interface.
#![expect(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    clippy::string_slice,
    reason = "a test fails by panicking"
)]

mod conformance;
mod extensions;
mod fixture;
mod interface;
mod kubernetes;
mod kyverno;
mod language;
mod limits;
mod payload;
mod property;
mod textproto;
