//! The resource types, their CRDs, and Kubernetes' own schemas.

mod field_error;
pub mod trust;

pub use field_error::FieldError;
