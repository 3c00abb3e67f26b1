//! Generate and mutate-existing, for classic and CEL policies alike. The engine says what should
//! exist, and this writes it.
//!
//! Work arrives in three ways, and is serialised for each policy and trigger:
//!
//! - Admission hands a request over as an UpdateRequest (`handover`, `requests`). That is the only
//!   work that cannot be found again, so it alone is stored.
//! - A sweep lists a policy's triggers when it changes, at start-up and at intervals (`sweep`).
//! - Watches notice that a target or its source changed (`downstream`).
//!
//! The last two *visit* the stored trigger, with no request.

mod announce;
mod content;
mod downstream;
mod failure;
mod generate;
mod handover;
mod labels;
mod ledger;
mod lineage;
mod mutate;
mod order;
mod removal;
mod requests;
mod rules;
mod sweep;
mod visit;
mod witness;
mod write;

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use downstream::Downstream;
pub(crate) use failure::Failure;
pub use handover::{Backlogged, Handover};
use kanon_api::meta::ResourceSpec;
use kanon_engine::{
    ApiResource, Evaluation, GroupVersionKind, Policy, PolicyResult, Request, Stage,
};
use kanon_value::Str;
use lineage::Lineage;
use rules::PolicyId;
pub(crate) use rules::{matched_resources, stored_request};
use rustc_hash::{FxBuildHasher, FxHashSet};
use tokio::sync::{Mutex, MutexGuard};
use witness::Notes;
pub(crate) use witness::Witness;

use crate::events::Events;
use crate::policies::Snapshot;
use crate::reports::Recorder;
use crate::state::Cluster;
use crate::telemetry::metrics;

const LOOKUP_PATIENCE: Duration = Duration::from_secs(120);
const LOCKS: u8 = u8::MAX;

/// Runs for as long as this process leads the background role.
pub async fn run(cluster: Arc<Cluster>, events: Events, recorder: Recorder) {
    let controller = Controller {
        downstream: Downstream::new(&cluster),
        locks: (0..=LOCKS).map(|_| Mutex::new(())).collect(),
        lineage: Lineage::default(),
        cluster,
        events,
        recorder,
    };
    tokio::join!(requests::run(&controller), sweep::run(&controller), controller.run_visits());
}

struct Controller {
    cluster: Arc<Cluster>,
    events: Events,
    recorder: Recorder,
    downstream: Downstream,
    /// Each is shared by the tasks that hash to it.
    locks: Vec<Mutex<()>>,
    lineage: Lineage,
}

/// One policy's work for one trigger.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Task {
    policy: PolicyId,
    /// Empty for what is not stored, such as an exec into a Pod.
    trigger_uid: Str,
}

/// A task being worked on.
struct Job<'a> {
    task: &'a Task,
    snapshot: &'a Snapshot,
    policy: &'a Arc<Policy>,
    trigger: &'a ResourceSpec,
    /// How many of kanon's own writes in a row led to it.
    depth: u32,
}

/// The steps that succeeded, each as a rule and its target. A retry must not repeat them, since a
/// rule may append to a list or make up a name.
type Progress = FxHashSet<(Str, Str)>;

struct Evaluated {
    request: Request,
    result: PolicyResult,
    lookups: Notes,
}

impl Controller {
    async fn lock(&self, task: &Task) -> Option<MutexGuard<'_, ()>> {
        let slot = FxBuildHasher.hash_one(task) % self.locks.len() as u64;
        Some(self.locks.get(slot as usize)?.lock().await)
    }

    async fn evaluate(&self, job: &Job<'_>, mut request: Request) -> Result<Evaluated, Failure> {
        request.namespace_object = self.cluster.namespace(&request.namespace).await?;
        let (set, policy, stage) =
            (job.snapshot.set.clone(), job.policy.clone(), job.task.policy.stage());
        let config = self.cluster.config();
        let evaluated =
            self.cluster.evaluate(request.namespace.clone(), LOOKUP_PATIENCE, move |environment| {
                let witness = Witness::new(environment).without_operation(request.uid.is_empty());
                let started = Instant::now();
                let result = Evaluation::new(&set, &request, &witness, &config.engine)
                    .run_policy(stage, &policy);
                metrics::evaluation(&request, std::slice::from_ref(&result), started.elapsed());
                Evaluated { request, result, lookups: witness.take_notes() }
            });
        Ok(evaluated.await?)
    }

    /// The resource of `kind`, also if its CRD is newer than the last poll.
    async fn resource(&self, kind: &GroupVersionKind) -> Result<ApiResource, Failure> {
        let mut catalog = self.cluster.discovery.catalog();
        if catalog.of_kind(kind).is_none() {
            catalog = self.cluster.discovery.refresh().await?;
        }
        catalog.of_kind(kind).map(|served| served.resource.clone()).ok_or_else(|| {
            let (kind, version) = (&kind.kind, kind.api_version());
            Failure::lasting(format!("the server has no resource of kind {kind} in {version}"))
        })
    }
}

impl Job<'_> {
    fn is_generating(&self) -> bool {
        self.task.policy.stage() == Stage::Generate
    }
}
