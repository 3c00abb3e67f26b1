//! Answers AdmissionReviews.
//!
//! The engine decides. `resource_webhook` takes a review to it and its decision back, and the
//! [`Service`] supplies what only a cluster knows, and chooses the thread.

mod checked;
pub mod https;
mod pool;
mod resource_webhook;
mod review;
mod roles;
pub mod route;
mod service;
mod settings;

pub use resource_webhook::{Failure, answer_review, chain};
pub use review::ReviewError;

use service::Received;
pub use service::Service;
pub use settings::{AdmissionSettings, Advice};
