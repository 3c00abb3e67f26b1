//! The resource types, their CRDs, and Kubernetes' own schemas.
//!
//! Each type is declared once, with its defaults, constraints and descriptions. Decoding, encoding
//! and the CRDs all follow from that declaration, so they cannot disagree.

#[macro_use]
mod typed;

pub mod admission;
pub mod builtin;
pub mod cel;
pub mod classic;
pub mod crd;
pub mod exception_status;
mod field_error;
pub mod global_context;
pub mod meta;
mod pod_controller;
pub mod policy_kind;
pub mod report;
pub mod schema;
pub mod trust;
pub mod update_request;

pub use field_error::FieldError;
pub use pod_controller::PodController;
pub use typed::{Typed, closest, decode, decode_lenient, decode_spec};
