//! One policy's work for one trigger: reads what the planners need, and has their plans written.

pub mod deleted_rules;
pub mod generate;
mod locks;
pub mod mutate;
pub mod trigger;

use std::sync::Arc;
use std::time::{Duration, Instant};

use kanon_api::meta::ResourceSpec;
use kanon_client::Collection;
use kanon_cluster::events::Events;
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::recording::{LookupLog, RecordingEnvironment};
use kanon_cluster::state::Cluster;
use kanon_cluster::transcript::Transcript;
use kanon_engine::{
    ApiResource, Effect, Evaluation, GroupVersionKind, Outcome, Policy, PolicyResult, Request,
    Stage,
};
use kanon_telemetry::{Redactor, metrics};
use kanon_value::Str;
use parking_lot::MutexGuard;

use self::locks::Locks;
use crate::index::Index;
use crate::memory::JobMemory;
use crate::ownership::signature::Key;
use crate::plan::Known;
use crate::report::Reporter;
use crate::rules::{Rule, Task};
use crate::watches::Watches;
use crate::writer::{WriteChains, Writer};
use crate::{BackgroundSettings, Recorder};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(120);

/// What the controllers share, for one term of leadership.
pub struct Context {
    pub cluster: Arc<Cluster>,
    pub settings: BackgroundSettings,
    pub events: Events,
    recorder: Recorder,
    pub key: Arc<Key>,
    pub watches: Watches,
    pub locks: Locks,
    pub chains: WriteChains,
}

impl Context {
    /// Waits for the signing key.
    pub async fn load(
        cluster: Arc<Cluster>,
        settings: BackgroundSettings,
        events: Events,
        recorder: Recorder,
    ) -> Self {
        let key = Arc::new(Key::load(&cluster).await);
        Self {
            watches: Watches::new(&cluster, key.clone()),
            locks: Locks::default(),
            chains: WriteChains::default(),
            cluster,
            settings,
            events,
            recorder,
            key,
        }
    }

    pub fn index(&self) -> MutexGuard<'_, Index> {
        self.watches.index().lock()
    }

    /// Runs a planner, with the index locked.
    fn plan<T>(&self, policies: &Snapshot, planner: impl FnOnce(Known<'_>) -> T) -> T {
        planner(Known { index: &self.index(), key: &self.key, policies })
    }

    fn writer<'a>(&'a self, memory: &'a JobMemory<'a>, depth: u32) -> Writer<'a> {
        let Self { cluster, key, watches, chains, .. } = self;
        Writer { client: &cluster.client, key, index: watches.index(), chains, memory, depth }
    }

    /// The resource of `kind`, also if its CRD is newer than the last poll.
    pub async fn resource(&self, kind: &GroupVersionKind) -> Result<ApiResource, Failure> {
        let mut catalog = self.cluster.discovery.catalog();
        if catalog.of_kind(kind).is_none() {
            catalog = self.cluster.discovery.refresh().await?;
        }
        catalog.of_kind(kind).map(|served| served.resource.clone()).ok_or_else(|| {
            let (kind, version) = (&kind.kind, kind.api_version());
            Failure::permanent(format!("the server has no resource of kind {kind} in {version}"))
        })
    }

    /// Labels name triggers and sources by UID, which the API cannot look up.
    pub async fn name_of_uid(
        &self,
        collection: Collection,
        uid: &str,
    ) -> Result<Option<Str>, Failure> {
        let mut objects = self.cluster.client.pager(collection.metadata_only());
        while let Some(object) = objects.next_unparsed().await? {
            if object.identity.uid == uid {
                return Ok(Some(object.identity.name));
            }
        }
        Ok(None)
    }
}

/// A task that is being worked on, under its lock.
pub struct Job<'a> {
    pub context: &'a Context,
    pub task: &'a Task,
    pub snapshot: &'a Snapshot,
    pub policy: &'a Arc<Policy>,
    pub trigger: &'a ResourceSpec,
    pub memory: &'a JobMemory<'a>,
    /// How many of kanon's own writes in a row led to it.
    pub depth: u32,
}

impl Job<'_> {
    pub fn is_generating(&self) -> bool {
        self.task.policy.stage() == Stage::Generate
    }

    fn is_tracked(&self, rule: &Rule<'_>) -> bool {
        rule.synchronize && self.context.index().is_tracked(self.task, rule.name)
    }

    fn track(&self, rule: &Rule<'_>) {
        self.context.index().record(self.task, self.trigger).track(rule.name);
    }

    pub fn writer(&self) -> Writer<'_> {
        self.context.writer(self.memory, self.depth)
    }

    pub fn reporter(&self) -> Reporter<'_> {
        let Context { events, recorder, .. } = self.context;
        let stage = self.task.policy.stage();
        Reporter { events, recorder, policy: self.policy, stage, trigger: self.trigger }
    }

    /// Reports that `rule` failed, and gives `failure` back without Secret data.
    fn failed(&self, rule: &Rule<'_>, evaluated: &Evaluated, failure: Failure) -> Failure {
        let failure = evaluated.redact(failure);
        self.reporter().failure(rule.name, &failure.message);
        failure
    }

    pub async fn evaluate(&self, mut request: Request) -> Result<Evaluated, Failure> {
        request.namespace_object = self.context.cluster.namespace(&request.namespace).await?;
        let evaluated = self.evaluate_once(request).await?;
        if self.memory.fits(evaluated.weight()) {
            return Ok(evaluated);
        }
        // The effects are dropped first, since they take the memory that is waited for.
        let Evaluated { request, result, lookups } = evaluated;
        drop((result, lookups));
        self.memory.reserve().await;
        self.evaluate_once(request).await
    }

    async fn evaluate_once(&self, request: Request) -> Result<Evaluated, Failure> {
        let cluster = &self.context.cluster;
        let set = self.snapshot.set.clone();
        let policy = self.policy.clone();
        let stage = self.task.policy.stage();
        let config = cluster.config();
        let namespace = self.memory.namespace.clone();
        let evaluated = cluster.evaluate(namespace, LOOKUP_TIMEOUT, move |environment| {
            let (mut transcript, started) = (Transcript::default(), Instant::now());
            let (mut result, lookups) = transcript.of(environment, |environment| {
                let recording = RecordingEnvironment::new(environment);
                let mut evaluation = Evaluation::new(&set, &request, &recording, &config.engine);
                (evaluation.run_policy(stage, &policy), recording.take_log())
            });
            metrics::evaluation(&request, std::slice::from_ref(&result), started.elapsed());
            // A clone has read Secrets, and mostly has nothing to say.
            if result.has(Outcome::Error) {
                transcript.redactor([]).redact_results(std::slice::from_mut(&mut result));
            }
            let evaluated = Evaluated { request, result, lookups };
            environment.take_interruption().map_or(Ok(evaluated), Err)
        });
        // An interrupted evaluation may have left out downstreams, so none of its results count.
        evaluated.await?.map_err(|interruption| {
            let message = interruption.to_string();
            self.reporter().failure("", &message);
            Failure::permanent(message)
        })
    }
}

pub struct Evaluated {
    request: Request,
    pub result: PolicyResult,
    pub lookups: LookupLog,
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

    /// `failure` without the data of the Secrets that the evaluation was about.
    fn redact(&self, failure: Failure) -> Failure {
        let objects = [&self.request.object, &self.request.old_object];
        failure.redacted(&Redactor::of_results(&objects, std::slice::from_ref(&self.result)))
    }
}
