//! Answers AdmissionReviews.
//!
//! A [`Gate`] decides, with no cluster or runtime. The service around it supplies what only a cluster
//! knows, and chooses the thread.

mod checked;
mod cost;
mod gate;
mod messages;
pub(crate) mod placement;
mod pool;
mod review;
mod roles;
pub(crate) mod route;
mod service;

pub(crate) use cost::LARGE_BODY_BYTES;
pub use gate::{Gate, Options};
pub use review::ReviewError;
pub use roles::Index as RoleIndex;
pub(crate) use service::{Failure, Received, Service};
