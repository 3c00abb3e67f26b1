//! Each kind of workload that autogen is told to cover must be served.

use super::review::Review;
use crate::workload::CustomController;

pub(super) fn check(review: &mut Review<'_>) {
    // A policy can still be edited once a CRD is gone.
    let stored = review.context.old.map(CustomController::all_in).unwrap_or_default();
    for controller in CustomController::all_in(review.document) {
        if stored.iter().all(|old| old.name != controller.name)
            && review
                .discover(&controller.selector, &controller.path)
                .is_some_and(|it| it.is_empty())
        {
            review.refuse(&controller.path, controller.unknown(controller.resembles([])).cause);
        }
    }
}
