//! Makes a request of an object, and hands it to the engine.

mod plurals;
mod presentation;
mod response;

use std::sync::{Arc, OnceLock};

use kanon_cluster::transcript::Playback;
use kanon_engine::admission::kyverno_cli::{self, Step};
use kanon_engine::admission::{AdmissionChain, AdmitOptions, Decision, Exclusion, Foresight, Part};
use kanon_engine::classic::split_dotted;
use kanon_engine::scan::ScanOptions;
use kanon_engine::stopwatch::Stopwatch;
use kanon_engine::trace::Trace;
use kanon_engine::{
    ApiResource, Environment, Evaluation, GroupVersionKind, ObjectName, Operation, Origin, Payload,
    Policy, PolicyResult, PolicySet, Request, RuleResult, Rules, Settings, Stage, User, admit,
    assess_exceptions, scan,
};
use kanon_value::{Map, Str, Value};

use self::plurals::NamedPlurals;
pub use self::response::{Response, generated};
use crate::Result;
use crate::simulation::Footprints;
use crate::world::{Variables, World, add_name_label, hide_name_label, take_operation};

/// Whether `policy` asks for `subresource` by its name.
pub fn names_subresource(policy: &Policy, subresource: &ApiResource) -> bool {
    let rules = policy.as_rules().into_iter().flat_map(|it| it.rules());
    let selections = policy.as_cel().into_iter().flat_map(|it| it.selections());
    let name = &subresource.subresource;
    rules
        .flat_map(|rule| rule.kinds())
        .any(|it| it.subresource == *name && it.matches_kind(&subresource.kind))
        || selections.flat_map(|it| &it.constraints.resource_rules).any(|rule| {
            subresource.is_listed_in(rule)
                && rule.resources.iter().any(|it| it.split_once('/').is_some_and(|it| it.1 == name))
        })
}

/// How an object is put to the policies.
#[derive(Clone, Copy, Default)]
pub struct RequestOptions<'a> {
    /// Without one, the values file's counts, and then CREATE.
    pub operation: Option<Operation>,
    /// What an UPDATE replaces, if not the object itself.
    pub stored: Option<&'a Value>,
    /// The subresource that the object was read from.
    pub subresource: Option<&'a ApiResource>,
    /// In place of the world's.
    pub user: Option<&'a User>,
    /// For [`Runner::apply`]: whether to find out which exceptions are needed.
    pub assesses_exceptions: bool,
    pub trace: Option<&'a Trace>,
    pub stopwatch: Option<&'a dyn Stopwatch>,
    pub foresight: Option<Foresight<'a>>,
}

impl<'a> RequestOptions<'a> {
    fn for_part(self, part: Part<'a>) -> AdmitOptions<'a> {
        let Self { trace, stopwatch, foresight, .. } = self;
        AdmitOptions { part, trace, stopwatch, foresight, is_late: None }
    }
}

/// A request as a cluster would make it, with the values file's variables for it.
pub struct Prepared {
    pub request: Request,
    variables: Variables,
}

impl Prepared {
    /// Keeps lookups from finding the request's own object, which a cluster has not stored yet.
    pub(crate) fn hide_object(&mut self) {
        let Request { kind, object, .. } = &self.request;
        self.variables.unborn = Some((kind.kind.clone(), ObjectName::of(object)));
    }

    /// Whether `policy` has made a lookup that the files could not answer.
    pub(crate) fn lacks_lookup(&self, policy: &Policy) -> bool {
        self.variables.is_unanswered(policy)
    }
}

pub struct Runner {
    pub set: Arc<PolicySet>,
    pub world: Arc<World>,
    pub(crate) chain: AdmissionChain,
    /// Those of Kyverno's command line.
    steps: Vec<Step>,
    plurals: NamedPlurals,
    footprints: OnceLock<Footprints>,
}

impl Runner {
    /// With the settings of Kyverno's command line.
    pub fn new(set: PolicySet, world: World) -> Self {
        let settings = Settings::kyverno_cli();
        let chain =
            AdmissionChain::new(set.into(), settings, Default::default(), Default::default());
        Self::of_chain(chain, Arc::new(world))
    }

    pub(crate) fn of_chain(chain: AdmissionChain, world: Arc<World>) -> Self {
        let mut steps = kyverno_cli::steps(chain.set());
        steps.retain(|step| world.has_targets || step.stage != Stage::MutateExisting);
        Self {
            set: chain.set().clone(),
            plurals: NamedPlurals::of(chain.set()),
            footprints: OnceLock::new(),
            world,
            chain,
            steps,
        }
    }

    /// The same world, for other policies.
    pub fn with_set(&self, set: PolicySet) -> Self {
        Self::of_chain(self.chain.with_set(set.into()), self.world.clone())
    }

    /// `None` if a values file has a say in the verdicts.
    pub(crate) fn footprints(&self) -> Option<&Footprints> {
        let is_plain = !self.world.values.has_variables();
        is_plain.then(|| self.footprints.get_or_init(|| Footprints::of(&self.set)))
    }

    pub(crate) fn without_exclusions(&self) -> Self {
        Self::of_chain(self.chain.without_exclusions(), self.world.clone())
    }

    /// All policies get the same request, so what the values file changes in it for one counts for all.
    pub fn prepare(
        &self,
        object: &Value,
        origin: Origin,
        options: RequestOptions<'_>,
    ) -> Result<Prepared> {
        let values = &self.world.values;
        let name = object.str_at(&["metadata", "name"]);
        let mut shared = values.global.clone();
        let mut own: Vec<(Str, Map)> = Vec::new();
        let policies = self.set.policies().take_while(|_| !values.policies.is_empty());
        for policy in policies.filter(|policy| policy.kind().has_rules()) {
            let policy = &policy.name().name;
            own.extend(values.own_variables(policy, name).map(|it| (policy.clone(), it.clone())));
        }
        let mut operation = options.operation;
        for variables in own.iter_mut().map(|(_, variables)| variables).chain([&mut shared]) {
            operation = take_operation(variables, operation);
        }
        let mut request =
            self.request(object.clone(), origin, RequestOptions { operation, ..options })?;
        for variables in [&shared].into_iter().chain(own.iter().map(|(_, variables)| variables)) {
            overlay(&mut request, variables);
        }
        Ok(Prepared { request, variables: Variables { shared, own, ..Variables::default() } })
    }

    /// What a cluster would do with the request.
    pub fn admit(&self, prepared: &Prepared, options: RequestOptions<'_>) -> Decision {
        let environment = self.world.environment(&prepared.variables);
        let options = options.for_part(Part::WholeRequest);
        let mut decision = admit(&self.chain, &prepared.request, &environment, options);
        // A MutatingPolicy would only say that it finds none of its targets.
        decision.results.retain(|result| {
            self.world.has_targets
                || result.stage != Stage::MutateExisting
                || result.policy.kind().has_rules()
        });
        decision
    }

    /// What some validations of one `policy` say if the request has this `object`.
    pub(crate) fn validate(
        &self,
        prepared: &Prepared,
        (policy, rules): (&Arc<Policy>, Rules),
        object: &Value,
        trace: Option<&Trace>,
    ) -> Vec<RuleResult> {
        let environment = self.world.environment(&prepared.variables);
        let request = Request { object: object.clone(), ..prepared.request.clone() };
        let evaluation = Evaluation::new(&self.set, &request, &environment, self.chain.settings());
        let mut evaluation = trace.into_iter().fold(evaluation, Evaluation::traced);
        evaluation.restrict(rules);
        evaluation.run_policy(Stage::Validate, policy).rules
    }

    pub(crate) fn exclusions_of(&self, prepared: &Prepared) -> Vec<Exclusion> {
        self.chain.exclusions_of(&prepared.request, &self.world.environment(&prepared.variables))
    }

    pub(crate) fn scan(&self, prepared: &Prepared, trace: &Trace) -> Vec<PolicyResult> {
        let environment = self.world.environment(&prepared.variables);
        let options = ScanOptions { trace: Some(trace), ..ScanOptions::default() };
        scan(&self.set, &prepared.request, &environment, self.chain.settings(), options)
    }

    /// Runs every policy in the order of Kyverno's command line. There each classic policy has a
    /// request of its own, since a values file may change that for one policy.
    pub fn apply(
        &self,
        object: &Value,
        payload: Payload,
        options: RequestOptions<'_>,
    ) -> Result<Vec<Response<'_>>> {
        let values = &self.world.values;
        let name = object.str_at(&["metadata", "name"]);
        let own_variables = |Step { policy, .. }: &Step| {
            policy.kind().has_rules().then(|| values.variables(&policy.name().name, name))
        };
        let shares_request = |first: &Step, second: &Step| {
            first.presents(payload) == second.presents(payload)
                && own_variables(first) == own_variables(second)
        };
        let mut responses = Vec::with_capacity(self.steps.len());
        let (manifest, mut object) = (object, object.clone());
        let playback = self.world.kept.as_ref().map(|(it, _)| Playback::new(it.clock, &it.lookups));
        for steps in self.steps.chunk_by(shares_request) {
            let Some(first) = steps.first() else { continue };
            let Some(payload) = first.presents(payload) else { continue };
            let (request, variables) =
                self.manifest(object, payload, own_variables(first), options)?;
            let variables = Variables { shared: variables, ..Variables::default() };
            let (of_world, as_kept) =
                (self.world.environment(&variables), playback.as_ref().map(Playback::environment));
            let environment = as_kept.as_ref().map_or(&of_world as &dyn Environment, |it| it);
            let decision = admit(
                &self.chain,
                &request,
                environment,
                options.for_part(Part::KyvernoCli(steps)),
            );
            let mut results = decision.results.into_iter().peekable();
            object = request.subject().clone();
            let mut shown = object.clone();
            hide_name_label(&mut shown, manifest);
            for Step { policy, stage } in steps {
                let mut rules = Vec::new();
                if let Some(mut result) = results.next_if(|result| result.is_of(policy, *stage)) {
                    if options.assesses_exceptions
                        && result.has_exceptions()
                        && !request.object.is_null()
                    {
                        let request = Request { object: object.clone(), ..request.clone() };
                        let settings = self.chain.settings();
                        assess_exceptions(&mut result, &self.set, &request, environment, settings);
                    }
                    if let Some(patched) = result.patched {
                        (object, shown) = (patched.clone(), patched);
                        hide_name_label(&mut shown, manifest);
                    }
                    rules = result.rules;
                }
                let mut response =
                    Response { rules, ..Response::new(policy, *stage, shown.clone()) };
                presentation::complete(&mut response, &request, &self.world);
                responses.push(response);
            }
        }
        Ok(responses)
    }

    /// The request that the classic `policy` sees in [`Self::apply`].
    pub fn request_for(
        &self,
        policy: &Policy,
        object: &Value,
        operation: Option<Operation>,
    ) -> Result<Request> {
        let name = object.str_at(&["metadata", "name"]);
        let variables = self.world.values.variables(&policy.name().name, name);
        let options = RequestOptions { operation, ..RequestOptions::default() };
        Ok(self.manifest(object.clone(), Payload::Kubernetes, Some(variables), options)?.0)
    }

    /// A request as Kyverno's command line makes it, and the variables that are left to set. Only a
    /// classic policy's `own` variables change the object.
    fn manifest(
        &self,
        object: Value,
        payload: Payload,
        own: Option<&Map>,
        options: RequestOptions<'_>,
    ) -> Result<(Request, Map)> {
        let mut variables = own.unwrap_or(&self.world.values.global).clone();
        let operation = take_operation(&mut variables, options.operation);
        let mut request = match payload {
            Payload::Kubernetes => {
                self.request(object, Origin::Manifest, RequestOptions { operation, ..options })?
            }
            _ => Request { payload, object, ..Request::default() },
        };
        if own.is_some() {
            overlay(&mut request, &variables);
        }
        Ok((request, variables))
    }

    fn request(
        &self,
        mut object: Value,
        origin: Origin,
        options: RequestOptions<'_>,
    ) -> Result<Request> {
        add_name_label(&mut object);
        if let Some((_, kept)) = &self.world.kept {
            return Ok(match kept.operation {
                Operation::Delete => Request { old_object: object, ..kept.clone() },
                _ => Request { object, ..kept.clone() },
            });
        }
        let World { values, user, .. } = &*self.world;
        let kind = GroupVersionKind::of(&object);
        let plural = self
            .world
            .resource_of(&kind)
            .map_or_else(|| self.plurals.for_kind(&kind), |resource| resource.plural);
        let operation = options.operation.unwrap_or_default();
        let mut request = Request::create(origin, object, &plural).with_operation(operation);
        if let Some(stored) = options.stored.filter(|_| operation == Operation::Update) {
            request.old_object = stored.clone();
        }
        if let Some(subresource) = options.subresource {
            request.kind = subresource.kind.clone();
            request.resource = subresource.group_version_resource();
            request.subresource = subresource.subresource.clone();
        } else if let Some(subresource) = values.subresource(&kind) {
            request.kind = subresource.parent.clone();
            request.resource.group = subresource.parent.group.clone();
            request.resource.version = subresource.parent.version.clone();
            request.resource.resource = subresource.parent_plural.clone();
            request.subresource = subresource.name.clone();
        }
        request.user = options.user.unwrap_or(user).clone();
        request.namespace_object = self.world.namespace(&request.namespace)?;
        Ok(request)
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
