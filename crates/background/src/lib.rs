//! Generate and mutate-existing, for classic and CEL policies alike. The engine says what should
//! exist, and this writes it.
//!
//! Work arrives in three ways, and is serialised for each policy and trigger:
//!
//! - Admission hands a request over as an UpdateRequest (`handover`, `requests`). That is the only
//!   work that cannot be found again, so it alone is stored. It is done once the API server shows
//!   that the request took place (`evidence`).
//! - A sweep lists a policy's triggers when it changes, at start-up and at intervals (`sweep`).
//! - Watches notice that a target or its source changed (`downstream`).
//!
//! The last two *visit* the stored trigger, with no request. Labels count only with a `signature`.

mod announce;
mod backlog;
mod claims;
mod confirm;
mod content;
mod downstream;
mod evidence;

mod filing;
mod generate;
mod handover;
mod labels;
mod ledger;
mod lineage;
mod locks;
mod mutate;
mod order;
mod recent;
mod removal;
mod requests;
mod restore;
mod room;
mod rules;
mod signature;
mod sweep;
mod visit;

mod write;

use std::sync::Arc;
use std::time::{Duration, Instant};

use downstream::Downstream;
pub use handover::Handover;
use kanon_api::meta::ResourceSpec;
use kanon_cluster::events::Events;
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::state::Cluster;
use kanon_cluster::witness::{Notes, Witness};
use kanon_engine::{
    ApiResource, Effect, Evaluation, GroupVersionKind, Policy, PolicyResult, Request, Stage,
};
use kanon_telemetry::metrics;
use kanon_value::{Str, Value};
use lineage::Lineage;
use locks::Locks;
use recent::Recent;
use room::Room;
use rules::PolicyId;
use rustc_hash::FxHashSet;
use signature::Key;

const LOOKUP_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub struct BackgroundSettings {
    pub workers: usize,
    /// How often policies are applied again to the objects that exist.
    pub reconcile_interval: Duration,
}

/// Puts results in the policy report of a stored object. It must not block.
pub type Reporter = Box<dyn Fn(&Value, &[PolicyResult]) + Send + Sync>;

/// Runs for as long as this process leads the background role.
pub async fn run(
    cluster: Arc<Cluster>,
    settings: BackgroundSettings,
    events: Events,
    report: Reporter,
) {
    let key = Arc::new(Key::load(&cluster).await);
    let controller = Controller {
        downstream: Downstream::new(&cluster, key.clone()),
        key,
        locks: Locks::default(),
        acted: Recent::default(),
        lineage: Lineage::default(),
        cluster,
        settings,
        events,
        report,
    };
    tokio::join!(
        requests::run(&controller),
        sweep::run(&controller),
        controller.run_visits(),
        controller.run_claims()
    );
}

struct Controller {
    cluster: Arc<Cluster>,
    events: Events,
    settings: BackgroundSettings,
    report: Reporter,
    downstream: Downstream,
    key: Arc<Key>,
    locks: Locks,
    /// For each write that was acted on, the UID of its UpdateRequest.
    acted: Recent<Str>,
    lineage: Lineage,
}

/// One policy's work for one trigger.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Task {
    policy: PolicyId,
    /// Empty for what is not stored, such as an exec into a Pod.
    trigger_uid: Str,
    /// Whose share it takes: that of the policy's namespace, or else of the trigger's.
    namespace: Str,
}

impl Task {
    fn new(policy: &PolicyId, trigger: &ResourceSpec) -> Self {
        let home = &policy.name.namespace;
        let namespace = if home.is_empty() { &trigger.namespace } else { home }.clone();
        Self { policy: policy.clone(), trigger_uid: trigger.uid.clone(), namespace }
    }
}

/// A task being worked on.
struct Job<'a> {
    task: &'a Task,
    snapshot: &'a Snapshot,
    policy: &'a Arc<Policy>,
    trigger: &'a ResourceSpec,
    room: &'a Room<'a>,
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
    async fn evaluate(&self, job: &Job<'_>, mut request: Request) -> Result<Evaluated, Failure> {
        request.namespace_object = self.cluster.namespace(&request.namespace).await?;
        let evaluated = self.evaluate_once(job, request).await?;
        if job.room.has_room_for(evaluated.weight()) {
            return Ok(evaluated);
        }
        // To wait with the effects would take the very memory that is waited for.
        let Evaluated { request, result, lookups } = evaluated;
        drop((result, lookups));
        job.room.take_turn().await;
        self.evaluate_once(job, request).await
    }

    async fn evaluate_once(&self, job: &Job<'_>, request: Request) -> Result<Evaluated, Failure> {
        let (set, policy, stage) =
            (job.snapshot.set.clone(), job.policy.clone(), job.task.policy.stage());
        let (config, namespace) = (self.cluster.config(), job.room.namespace.clone());
        let evaluated = self.cluster.evaluate(namespace, LOOKUP_PATIENCE, move |environment| {
            let witness = Witness::new(environment).without_operation(request.uid.is_empty());
            let started = Instant::now();
            let result = Evaluation::new(&set, &request, &witness, &config.engine)
                .run_policy(stage, &policy);
            metrics::evaluation(&request, std::slice::from_ref(&result), started.elapsed());
            let evaluated = Evaluated { request, result, lookups: witness.take_notes() };
            environment.take_interruption().map_or(Ok(evaluated), Err)
        });
        // What an interrupted evaluation leaves out says nothing.
        evaluated.await?.map_err(|interruption| {
            let message = interruption.to_string();
            announce::failure(&self.events, job.policy, stage, "", job.trigger, &message);
            Failure::lasting(message)
        })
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

impl Evaluated {
    fn weight(&self) -> usize {
        let weight = |effect: &Effect| match effect {
            Effect::Generate { object, .. } => object.weight(),
            Effect::MutateTarget { original, patched, .. } => original.weight() + patched.weight(),
            Effect::Delete => 0,
        };
        self.result.rules.iter().flat_map(|rule| &rule.effects).map(weight).sum()
    }
}

impl Job<'_> {
    fn is_generating(&self) -> bool {
        self.task.policy.stage() == Stage::Generate
    }
}
