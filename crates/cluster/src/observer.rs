//! How reports and events hear of the reviews that this process answers.

use std::sync::Arc;

use arc_swap::ArcSwap;
use kanon_telemetry::Reviewed;

pub trait Observer: Send + Sync {
    /// Called after the answer was sent and any deferred audit has run. It must
    /// not block.
    fn reviewed(&self, review: &Arc<Reviewed>);
}

#[derive(Default)]
pub struct Observers(ArcSwap<Vec<Arc<dyn Observer>>>);

impl Observers {
    pub fn add(&self, observer: Arc<dyn Observer>) {
        self.0.rcu(|known| known.iter().chain([&observer]).cloned().collect::<Vec<_>>());
    }

    pub fn reviewed(&self, review: &Arc<Reviewed>) {
        self.0.load().iter().for_each(|observer| observer.reviewed(review));
    }
}
