//! The background controller: generate and mutate-existing, for classic and CEL policies alike.
//!
//! The words are Kyverno's. A *trigger* is the object that a rule matches, a *downstream* is an
//! object that it generates, a *source* is one that it clones, and a *target* is one that it mutates.
//!
//! | Module | Job |
//! |---|---|
//! | `admission` | Runs in the admission controller, and stores an UpdateRequest for each trigger |
//! | `update_request` | Their stored form, their quotas, and the evidence that a request took place |
//! | `controllers` | The work queues: UpdateRequests, policy resyncs, triggers, adoptions |
//! | `reconcile` | For one policy and trigger: reads, evaluates, and passes each plan to the writer |
//! | `plan` | Pure functions that decide what to create, update, delete or leave |
//! | `writer` | Makes the writes, each with a precondition where Kubernetes offers one |
//! | `watches`, `index` | Follow downstreams and sources, and queue the triggers that need a repair |
//! | `preview` | Says what a start would write, for `kanon compare` |
//! | `ownership` | A downstream's labels, which count only with kanon's signature |
//!
//! Only an admitted request cannot be found again after a crash, so only it needs an UpdateRequest.

mod admission;
mod controllers;
mod index;
mod memory;
mod ownership;
mod plan;
pub mod preview;
mod reconcile;
mod report;
mod rules;
mod update_request;
mod watches;
mod writer;

use std::sync::Arc;
use std::time::Duration;

pub use admission::Submitter;
use kanon_cluster::events::Events;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_engine::{PolicyResult, Request};
use kanon_value::Value;

#[derive(Clone, Copy, Debug)]
pub struct BackgroundSettings {
    pub workers: usize,
    /// How often policies are applied again to the objects that exist.
    pub reconcile_interval: Duration,
}

/// Puts results in the policy report of a stored object. It must not block.
pub type Recorder = Box<dyn Fn(&Value, &[PolicyResult]) + Send + Sync>;

/// Runs for as long as this process leads the background role.
pub async fn run(
    cluster: Arc<Cluster>,
    settings: BackgroundSettings,
    events: Events,
    recorder: Recorder,
) {
    let context = &reconcile::Context::load(cluster, settings, events, recorder).await;
    tokio::join!(
        controllers::update_requests::run(context),
        controllers::policies::run(context),
        controllers::triggers::run(context),
        controllers::adoptions::run(context),
    );
}

/// Whether the background controller itself made `request`.
fn is_own(cluster: &Cluster, request: &Request) -> bool {
    cluster.settings.user_of(Role::Background) == Some(request.user.username.as_str())
}
