//! How admission passes on the generate and mutate-existing work that a request causes.

use std::time::Instant;

use futures::future::BoxFuture;
use kanon_engine::{Policy, PolicySet, Request, Stage};

/// The request must be refused, since its work cannot be stored.
#[derive(Debug, thiserror::Error)]
pub enum Backlogged {
    #[error(
        "too many UpdateRequests are waiting: a namespace may have {0}, and fewer while the cluster has more than updateRequestThreshold; try again later"
    )]
    Waiting(usize),
    #[error("too many UpdateRequests of this namespace are being stored; try again later")]
    Storing,
}

pub trait Triggers: Send + Sync {
    /// Stores the work that an allowed `request` causes in `stages`, for the policies that `wanted`
    /// accepts. Call it before answering: the object then cannot exist without its work.
    fn offer<'a>(
        &'a self,
        set: &'a PolicySet,
        stages: &'a [Stage],
        request: &'a Request,
        wanted: &'a (dyn Fn(&Policy) -> bool + Sync),
        deadline: Instant,
    ) -> BoxFuture<'a, Result<(), Backlogged>>;
}
