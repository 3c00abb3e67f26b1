//! Answers AdmissionReviews.
//!
//! A [`Gate`] decides, with no cluster or runtime. The service around it supplies what only a cluster
//! knows, and chooses the thread.

mod checked;
mod cost;
mod gate;
pub mod https;
mod messages;
pub mod placement;
mod pool;
mod review;
mod roles;
pub mod route;
mod service;
mod settings;

use cost::LARGE_BODY_BYTES;
pub use gate::{Gate, Options};
pub use review::ReviewError;
pub use roles::Index as RoleIndex;
pub use service::Service;
use service::{Failure, Received};
pub use settings::{AdmissionSettings, Advice};
