use std::time::Duration;

use kanon_client::WebhookKind;
use kanon_engine::{PolicyResult, Request};
use kanon_value::Value;

/// One answered AdmissionReview.
#[derive(Clone, Debug)]
pub struct Reviewed {
    pub webhook: WebhookKind,
    /// It may be a dry run, which must leave nothing behind.
    pub request: Request,
    /// The request's object after this webhook's mutations.
    pub object: Value,
    pub results: Vec<PolicyResult>,
    pub allowed: bool,
    /// From the review's last byte to the answer.
    pub elapsed: Duration,
}
