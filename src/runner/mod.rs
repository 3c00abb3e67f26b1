//! Runs every policy on one resource: in the order of Kyverno's command line, or as a cluster does.

mod presentation;
mod response;

use std::sync::Arc;

use kanon_engine::classic::split_dotted;
use kanon_engine::stopwatch::Stopwatch;
use kanon_engine::trace::Trace;
use kanon_engine::{
    ApiResource, Evaluation, GroupVersionKind, Operation, Origin, Payload, Policy, PolicyKind,
    PolicySet, Request, Settings, Stage, Subject, User,
};
use kanon_value::{Map, Value};
use rustc_hash::FxHashSet;

pub use self::response::{Response, generated};
use crate::diagnostic::Result;
use crate::load::take_operation;
use crate::world::{View, World};

const RULES: &[PolicyKind] = &[PolicyKind::ClusterPolicy, PolicyKind::Policy];
const MUTATING: &[PolicyKind] = &[PolicyKind::MutatingPolicy, PolicyKind::NamespacedMutatingPolicy];
const VALIDATING: &[PolicyKind] =
    &[PolicyKind::ValidatingPolicy, PolicyKind::NamespacedValidatingPolicy];
const IMAGE_VALIDATING: &[PolicyKind] =
    &[PolicyKind::ImageValidatingPolicy, PolicyKind::NamespacedImageValidatingPolicy];

/// Each phase sees the mutations of those before it.
const PHASES: [(Stage, &[PolicyKind]); 13] = [
    (Stage::Mutate, RULES),
    (Stage::VerifyImages, RULES),
    (Stage::Validate, RULES),
    (Stage::Mutate, &[PolicyKind::MutatingAdmissionPolicy]),
    (Stage::Mutate, MUTATING),
    (Stage::MutateExisting, MUTATING),
    (Stage::Validate, VALIDATING),
    (Stage::Generate, &[PolicyKind::GeneratingPolicy, PolicyKind::NamespacedGeneratingPolicy]),
    (Stage::Generate, RULES),
    (Stage::Validate, &[PolicyKind::ValidatingAdmissionPolicy]),
    (Stage::Validate, IMAGE_VALIDATING),
    (Stage::Delete, &[PolicyKind::DeletingPolicy, PolicyKind::NamespacedDeletingPolicy]),
    (Stage::Delete, &[PolicyKind::ClusterCleanupPolicy, PolicyKind::CleanupPolicy]),
];

/// Whether `policy` could have a result for an object of `resource`.
pub fn could_match(policy: &Policy, resource: &ApiResource) -> bool {
    policy.traits().interests.iter().any(|interest| match &interest.subject {
        Subject::Kind(kind) => *kind == resource.kind.kind,
        Subject::Resource(plural) => *plural == resource.plural,
        Subject::Anything => true,
    })
}

/// How a resource is put to the policies.
#[derive(Clone, Copy, Default)]
pub struct Question<'a> {
    pub payload: Payload,
    /// Without one, the values file's counts, and then CREATE.
    pub operation: Option<Operation>,
    /// What an UPDATE replaces, if not the resource itself.
    pub stored: Option<&'a Value>,
    /// In place of the world's.
    pub user: Option<&'a User>,
    pub trace: Option<&'a Trace>,
    pub stopwatch: Option<&'a dyn Stopwatch>,
}

struct Step {
    policy: Arc<Policy>,
    stage: Stage,
}

impl Step {
    /// A classic policy's rules for existing objects answer together with its other mutate rules.
    fn stages(&self) -> impl Iterator<Item = Stage> {
        let with_targets = self.stage == Stage::Mutate && self.policy.kind().has_rules();
        let stages = [self.stage].into_iter().chain(with_targets.then_some(Stage::MutateExisting));
        stages.filter(|stage| self.policy.has_stage(*stage))
    }

    fn runs_for(&self, origin: Origin) -> bool {
        match origin {
            Origin::CommandLine => true,
            Origin::Scan => kanon_reports::scan_stages(&self.policy).contains(&self.stage),
            Origin::Admission | Origin::Background => {
                let is_for_payloads =
                    self.policy.as_cel().is_some_and(|cel| cel.payload() != Payload::Kubernetes);
                !is_for_payloads
                    && (self.policy.traits().admission
                        || self.policy.kind().is_native()
                        || self.stage > Stage::Validate)
            }
        }
    }

    /// How an input of kind `payload` is shown to the policy, if at all. A ValidatingPolicy for JSON
    /// also reads Kubernetes resources, as plain JSON.
    fn presents(&self, payload: Payload) -> Option<Payload> {
        use PolicyKind::*;
        let wanted = self.policy.as_cel().map_or(Payload::Kubernetes, |policy| policy.payload());
        match (payload, wanted, self.policy.kind()) {
            _ if payload == wanted => Some(payload),
            (Payload::Kubernetes, Payload::Json, ValidatingPolicy | NamespacedValidatingPolicy)
            | (Payload::Json, _, DeletingPolicy | ImageValidatingPolicy) => Some(Payload::Json),
            _ => None,
        }
    }
}

/// Steps in a row that see the same request.
struct Batch<'a> {
    payload: Payload,
    /// Those of classic policies.
    variables: Option<&'a Map>,
    steps: Vec<&'a Step>,
}

pub struct Runner {
    pub set: PolicySet,
    pub world: Arc<World>,
    origin: Origin,
    settings: Settings,
    steps: Vec<Step>,
}

impl Runner {
    pub fn new(set: PolicySet, world: World) -> Self {
        Self::for_origin(Origin::CommandLine, set, Arc::new(world), Settings::default())
    }

    /// In a cluster, only the policies for `origin` run, and every mutation precedes any validation.
    pub fn for_origin(
        origin: Origin,
        set: PolicySet,
        world: Arc<World>,
        settings: Settings,
    ) -> Self {
        let phases =
            PHASES.iter().filter(|(stage, _)| *stage != Stage::MutateExisting || world.has_targets);
        let steps = phases.flat_map(|&(stage, kinds)| {
            let policies = set.policies().filter(|policy| kinds.contains(&policy.kind()));
            policies.map(move |policy| Step { policy: policy.clone(), stage })
        });
        let mut steps: Vec<Step> =
            steps.filter(|step| step.stages().next().is_some() && step.runs_for(origin)).collect();
        if origin != Origin::CommandLine {
            steps.sort_by_key(|step| step.stage);
        }
        Self { set, world, origin, settings, steps }
    }

    /// Without an `operation`, the values file's counts, and then CREATE.
    pub fn run(
        &self,
        object: &Value,
        payload: Payload,
        operation: Option<Operation>,
    ) -> Result<Vec<Response<'_>>> {
        self.ask(object, Question { payload, operation, ..Question::default() })
    }

    pub fn ask(&self, object: &Value, question: Question<'_>) -> Result<Vec<Response<'_>>> {
        let Question { payload, operation, stored, user, .. } = question;
        let mut responses = Vec::with_capacity(self.steps.len());
        let mut object = object.clone();
        for batch in self.batches(&object, payload) {
            let mut variables =
                batch.variables.unwrap_or(self.world.values.variables(None, "")).clone();
            let operation = take_operation(&mut variables, operation);
            let mut request = self.request(object, batch.payload, operation)?;
            if let Some(stored) = stored.filter(|_| operation == Operation::Update) {
                request.old_object = stored.clone();
            }
            if let Some(user) = user {
                request.user = user.clone();
            }
            if batch.variables.is_some() {
                overlay(&mut request, &variables);
            }
            object = self.run_batch(&batch, &request, &variables, question, &mut responses);
        }
        Ok(responses)
    }

    /// The request that the classic `policy` would see, with what the values file changes in it.
    pub fn request_for(
        &self,
        policy: &Policy,
        object: &Value,
        operation: Option<Operation>,
    ) -> Result<Request> {
        let name = object.str_at(&["metadata", "name"]);
        let mut variables = self.world.values.variables(Some(&policy.name().name), name).clone();
        let operation = take_operation(&mut variables, operation);
        let mut request = self.request(object.clone(), Payload::Kubernetes, operation)?;
        overlay(&mut request, &variables);
        Ok(request)
    }

    fn batches(&self, object: &Value, payload: Payload) -> Vec<Batch<'_>> {
        let (mut batches, name) = (Vec::<Batch>::new(), object.str_at(&["metadata", "name"]));
        for step in &self.steps {
            let Some(payload) = step.presents(payload) else { continue };
            let policy =
                Some(step.policy.name().name.as_str()).filter(|_| step.policy.kind().has_rules());
            let variables = policy.map(|policy| self.world.values.variables(Some(policy), name));
            match batches.last_mut() {
                Some(last) if last.payload == payload && last.variables == variables => {
                    last.steps.push(step)
                }
                _ => batches.push(Batch { payload, variables, steps: vec![step] }),
            }
        }
        batches
    }

    fn request(&self, object: Value, payload: Payload, operation: Operation) -> Result<Request> {
        let World { values, catalog, user, .. } = &*self.world;
        if payload != Payload::Kubernetes {
            return Ok(Request { payload, object, ..Request::default() });
        }
        let kind = GroupVersionKind::of(&object);
        let plural = self
            .world
            .resource_of(&kind)
            .map_or_else(|| catalog.plural(&kind), |resource| resource.plural);
        let mut request = Request::create(self.origin, object, &plural).with_operation(operation);
        if let Some(subresource) = values.subresource(&kind) {
            request.kind = subresource.parent.clone();
            request.resource.group = subresource.parent.group.clone();
            request.resource.version = subresource.parent.version.clone();
            request.resource.resource = subresource.parent_plural.clone();
            request.subresource = subresource.name.clone();
        }
        request.user = user.clone();
        request.namespace_object = self.world.namespace(&request.namespace)?;
        Ok(request)
    }

    /// Returns the resource after the batch's mutations.
    fn run_batch<'a>(
        &'a self,
        batch: &Batch<'a>,
        request: &Request,
        variables: &Map,
        Question { trace, stopwatch, .. }: Question<'_>,
        responses: &mut Vec<Response<'a>>,
    ) -> Value {
        let view = View::new(&self.world, variables);
        let mut evaluation = Evaluation::new(&self.set, request, &view, &self.settings);
        if let Some(trace) = trace {
            evaluation = evaluation.traced(trace);
        }
        if let Some(stopwatch) = stopwatch {
            evaluation = evaluation.timed(stopwatch);
        }
        let mut candidates = (None, FxHashSet::default());
        let mut image_results = None;
        let mut object = request.subject().clone();
        for step in &batch.steps {
            view.turn_to(&step.policy);
            let mut rules = Vec::new();
            for stage in step.stages() {
                if candidates.0 != Some(stage) {
                    candidates = (
                        Some(stage),
                        self.set.candidates(stage, request).map(Arc::as_ptr).collect(),
                    );
                }
                if IMAGE_VALIDATING.contains(&step.policy.kind()) {
                    // These run as one, since an image that one requires may be verified by a later one.
                    let results = image_results.get_or_insert_with(|| {
                        evaluation.run(stage, |policy| IMAGE_VALIDATING.contains(&policy.kind()))
                    });
                    let own =
                        results.extract_if(.., |result| Arc::ptr_eq(&result.policy, &step.policy));
                    rules.extend(own.flat_map(|result| result.rules));
                } else if batch.payload != Payload::Kubernetes
                    || trace.is_some()
                    || candidates.1.contains(&Arc::as_ptr(&step.policy))
                {
                    let result = evaluation.run_policy(stage, &step.policy);
                    object = result.patched.unwrap_or(object);
                    if rules.is_empty() { rules = result.rules } else { rules.extend(result.rules) }
                }
            }
            let mut response = Response {
                policy: &step.policy,
                stage: step.stage,
                rules,
                object: object.clone(),
                excused: Vec::new(),
                silent_forms: 0,
            };
            if self.origin == Origin::CommandLine {
                presentation::complete(&mut response, request, &self.world);
            }
            responses.push(response);
        }
        object
    }
}

/// A variable such as `request.object.spec.replicas` changes the resource itself, also for patterns.
fn overlay(request: &mut Request, variables: &Map) {
    for (name, value) in variables {
        for (prefix, object) in [
            ("request.object.", &mut request.object),
            ("request.oldObject.", &mut request.old_object),
        ] {
            if let Some(path) = name.strip_prefix(prefix).filter(|_| !object.is_null()) {
                object.set_at(&split_dotted(path), value.clone());
            }
        }
    }
}
