//! How reports, events, metrics and the background controller hear of what the process does.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use kanon_engine::{PolicyResult, Request};
use kanon_value::Value;

use crate::api::Collection;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WebhookKind {
    Mutating,
    Validating,
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reconciled {
    Done,
    Requeued,
}

/// Every method is called on an async thread, and must not block.
pub trait Observer: Send + Sync {
    /// Called for every review, after the answer was sent and after any audit that was put off until then has run.
    fn reviewed(&self, _review: &Arc<Reviewed>) {}

    /// `verb` is `Get`, `List`, `Watch`, `Create`, `Update`, `Patch` or `Delete`.
    fn api_called(&self, _verb: &'static str, _collection: &Collection) {}

    fn reconciled(&self, _controller: &'static str, _outcome: Reconciled) {}

    /// Work was dropped because the queue named `circuit` is full.
    fn shed(&self, _circuit: &'static str) {}
}

#[derive(Clone, Default)]
pub struct Observers(Arc<ArcSwap<Vec<Arc<dyn Observer>>>>);

impl Observers {
    pub fn add(&self, observer: Arc<dyn Observer>) {
        self.0.rcu(|known| known.iter().chain([&observer]).cloned().collect::<Vec<_>>());
    }

    pub fn each(&self, call: impl Fn(&dyn Observer)) {
        self.0.load().iter().for_each(|observer| call(observer.as_ref()));
    }
}
