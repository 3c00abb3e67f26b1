//! A compiled policy of any CEL kind: which requests it selects, and running it.

use kanon_api::Typed;
use kanon_api::admission::{MatchCondition, MatchResources, OperationType};
use kanon_api::cel::AutogenStatus;
use kanon_cel::Effect;
use kanon_value::{Commons, FieldPath, Shared, Str, Value};
use rustc_hash::FxHashSet;

use super::authorizing::Authorizing;
use super::autogen;
use super::cause::{Fault, SPEC};
use super::compiler::{Compiler, spec_field};
use super::deleting::Deleting;
use super::expression::Expression;
use super::frame::NAMESPACE_OBJECT;
use super::generating::Generating;
use super::image_validating::ImageValidating;
use super::matching::{self, Candidate};
use super::mutating::Mutating;
use super::native::{NativeMutating, NativeValidating};
use super::spec::{Spec, Switches};
use super::validating::Validating;
use crate::evaluation::{PolicyOutput, Run};
use crate::trace::{Clause, Event};
use crate::{
    Actions, FieldError, MAX_POLICY_BYTES, Origin, Outcome, Payload, PolicyKind, Reads, Request,
    RuleResult, Stage, Stop, Traits, budget,
};

/// The requests that a policy, or autogen on its behalf, selects.
#[derive(Clone, Debug)]
pub struct MatchCriteria {
    pub constraints: MatchResources,
    pub conditions: Vec<MatchCondition>,
    /// Those of `conditions` that a webhook may have. The API server compiles `namespaceObject`
    /// there, but leaves it null, and it does not show a workload as its Pod.
    pub webhook_conditions: Vec<MatchCondition>,
}

#[derive(Debug)]
enum Body {
    Validating(Validating),
    Authorizing(Authorizing),
    Mutating(Box<Mutating>),
    Generating(Generating),
    Deleting(Deleting),
    ImageValidating(ImageValidating),
    NativeValidating(NativeValidating),
    NativeMutating(NativeMutating),
}

#[derive(Debug)]
pub struct CelPolicy {
    spec: Spec,
    logic: Shared<Logic>,
    /// What the policy selects as written, then each group of controllers that autogen adds.
    selections: Box<[Shared<MatchCriteria>]>,
    actions: Actions,

    /// Whether a native policy generated from this one does its work at admission.
    delegated: bool,
}

static CRITERIA: Commons<MatchCriteria> = Commons::new();
static LOGIC: Commons<Logic> = Commons::new();

/// A policy's expressions, which its copies for other resources or namespaces share.
#[derive(Debug)]
struct Logic {
    body: Body,
    /// The expressions that may read or write objects.
    lookups: Vec<(FieldPath, Str)>,
    /// See [`MatchCriteria::webhook_conditions`]: as written, and for what autogen adds.
    webhook_conditions: [Vec<MatchCondition>; 2],
    reads: Reads,
    weight: usize,
    errors: Vec<FieldError>,
}

impl Logic {
    fn of(kind: PolicyKind, spec: &Spec, document: &Value) -> Shared<Self> {
        let mut source = document.at(&["spec"]).clone();
        // What the other kinds compile to may depend on what they select.
        if matches!(spec, Spec::Validating(_)) {
            source.remove_at(&["matchConstraints"]);
        }
        let inputs = Value::from_iter([source, kind.as_str().into()]);
        LOGIC.get_or_make(&inputs, || Self::compile(spec, kind.is_namespaced()))
    }

    fn compile(spec: &Spec, namespaced: bool) -> Self {
        let (body, Compiler { expressions, reads, weight, errors, .. }) =
            Body::compile(spec, namespaced);
        let conditions_without = |needs_engine: fn(&Expression) -> bool| {
            let left_out = expressions.iter().filter(|it| needs_engine(it));
            let left_out: FxHashSet<&Str> = left_out.map(|it| &it.source).collect();
            spec.conditions()
                .iter()
                .filter(|it| !left_out.contains(&it.expression))
                .cloned()
                .collect()
        };
        let has_lookup = |it: &&Expression| it.uses(Effect::Resource) || it.uses(Effect::Generator);
        let lookups = expressions.iter().filter(has_lookup);
        Self {
            lookups: lookups.map(|it| (FieldPath::clone(&it.path), it.source.clone())).collect(),
            webhook_conditions: [
                conditions_without(|it| it.reads(NAMESPACE_OBJECT)),
                conditions_without(|it| it.reads(NAMESPACE_OBJECT) || it.reads_pod_template()),
            ],
            body,
            reads,
            weight,
            errors,
        }
    }
}

/// What a body found: its one result, if any, and the object as it should become.
#[derive(Default)]
pub(super) struct BodyResult {
    pub result: Option<RuleResult>,
    pub patched: Option<Value>,
}

impl From<Option<RuleResult>> for BodyResult {
    fn from(result: Option<RuleResult>) -> Self {
        Self { result, patched: None }
    }
}

impl From<RuleResult> for BodyResult {
    fn from(result: RuleResult) -> Self {
        Some(result).into()
    }
}

impl From<BodyResult> for PolicyOutput {
    fn from(BodyResult { result, patched }: BodyResult) -> Self {
        Self { rules: Vec::from_iter(result), patched }
    }
}

impl Body {
    fn compile(spec: &Spec, namespaced: bool) -> (Self, Compiler) {
        fn wrap<T>(wrap: fn(T) -> Body, (body, compiler): (T, Compiler)) -> (Body, Compiler) {
            (wrap(body), compiler)
        }
        match (spec, spec.payload()) {
            (Spec::Validating(spec), Payload::Http | Payload::Envoy) => {
                wrap(Body::Authorizing, Authorizing::compile(spec))
            }
            (Spec::Validating(spec), _) => {
                wrap(Body::Validating, Validating::compile(spec, namespaced))
            }
            (Spec::Mutating(spec), _) => {
                wrap(|body| Body::Mutating(Box::new(body)), Mutating::compile(spec, namespaced))
            }
            (Spec::Generating(spec), _) => {
                wrap(Body::Generating, Generating::compile(spec, namespaced))
            }
            (Spec::Deleting(spec), _) => wrap(Body::Deleting, Deleting::compile(spec, namespaced)),
            (Spec::NativeValidating(spec), _) => {
                wrap(Body::NativeValidating, NativeValidating::compile(spec))
            }
            (Spec::NativeMutating(spec), _) => {
                wrap(Body::NativeMutating, NativeMutating::compile(spec))
            }
            (Spec::ImageValidating(spec), _) => {
                wrap(Body::ImageValidating, ImageValidating::compile(spec, namespaced))
            }
        }
    }

    fn run(&self, run: Run<'_>) -> BodyResult {
        match self {
            Self::Validating(body) => body.run(run).into(),
            Self::Authorizing(body) => body.run(run).into(),
            Self::Mutating(body) => body.run(run),
            Self::Generating(body) => body.run(run).into(),
            Self::Deleting(body) => body.run(run).into(),
            Self::ImageValidating(body) => body.run(run),
            Self::NativeValidating(body) => body.run(run).into(),
            Self::NativeMutating(body) => body.run(run),
        }
    }
}

fn selections(spec: &Spec, logic: &Logic) -> Box<[Shared<MatchCriteria>]> {
    let mut constraints = spec.constraints().cloned().unwrap_or_default();
    // No API server takes a native rule without operations, but Kyverno's tests have them.
    if matches!(spec, Spec::NativeValidating(_) | Spec::NativeMutating(_)) {
        let unset = constraints.resource_rules.iter_mut().filter(|rule| rule.operations.is_empty());
        unset.for_each(|rule| rule.operations.push(OperationType::All));
    }
    let criteria = |constraints: MatchResources, webhook_conditions: &Vec<MatchCondition>| {
        let (conditions, webhook_conditions) =
            (spec.conditions().to_vec(), webhook_conditions.clone());
        let inputs = [constraints.encode(), conditions.encode(), webhook_conditions.encode()];
        let made = || MatchCriteria { constraints, conditions, webhook_conditions };
        CRITERIA.get_or_make(&Value::from_iter(inputs), made)
    };
    let [as_written, for_workloads] = &logic.webhook_conditions;
    let groups =
        autogen::groups(spec).into_iter().map(|it| criteria(it.constraints, for_workloads));
    std::iter::once(criteria(constraints, as_written)).chain(groups).collect()
}

impl CelPolicy {
    pub(crate) fn compile(
        kind: PolicyKind,
        document: &Value,
    ) -> Result<(Self, Traits, usize), Vec<FieldError>> {
        let spec = Spec::decode(kind, document)?;
        let logic = Logic::of(kind, &spec, document);
        let selections = selections(&spec, &logic);
        let weight = logic.weight + selections.iter().map(|it| it.source().weight()).sum::<usize>();
        if weight > MAX_POLICY_BYTES {
            return Err(budget::too_large());
        }
        let mut errors = logic.errors.clone();
        let path = spec_field("matchConstraints");
        errors
            .extend(spec.constraints().iter().flat_map(|it| matching::selector_errors(it, &path)));
        if !errors.is_empty() {
            return Err(errors);
        }
        let mut traits = Traits { reads: logic.reads.clone(), ..spec.traits() };
        let mut selectors = selections.iter().flat_map(|it| &it.constraints.namespace_selector);
        traits.reads.namespace_labels = selectors.any(|selector| !selector.is_empty());
        // The index knows only of Kubernetes requests and their operations.
        let unconstrained = MatchResources::default();
        let is_indexed =
            spec.payload() == Payload::Kubernetes && !matches!(spec, Spec::Deleting(_));
        for (stage, selection) in spec
            .stages(kind.family())
            .iter()
            .flat_map(|stage| selections.iter().map(move |one| (*stage, one)))
        {
            let constraints = if is_indexed { &selection.constraints } else { &unconstrained };
            traits.interests.extend(matching::interests(constraints, stage));
        }
        let delegated = document.at(&["status", "generated"]).as_bool() == Some(true);
        let actions = spec.actions();
        Ok((Self { spec, logic, selections, actions, delegated }, traits, weight))
    }

    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// What `evaluation.mode` asks for. A DeletingPolicy also takes JSON.
    pub fn payload(&self) -> Payload {
        self.spec.payload()
    }

    pub fn switches(&self) -> Switches {
        self.spec.switches()
    }

    /// The expressions, as written, that may read or write objects.
    pub(crate) fn expressions_with_lookups(&self) -> &[(FieldPath, Str)] {
        &self.logic.lookups
    }

    /// What the policy selects as written, then each group of controllers that autogen adds.
    pub fn selections(&self) -> impl ExactSizeIterator<Item = &MatchCriteria> + Clone {
        self.selections.iter().map(|it| &**it)
    }

    /// Which of [`Self::selections`] has constraints that select `request`.
    pub fn selection_of(&self, request: &Request) -> Option<usize> {
        let candidate = self.candidate(request, &request.object);
        self.selections().position(|selection| candidate.is_selected(&selection.constraints))
    }

    /// The value of `status.autogen`.
    pub fn autogen(&self) -> AutogenStatus {
        let groups = autogen::groups(&self.spec).into_iter();
        AutogenStatus {
            configs: groups.map(|it| (it.name.into(), it.for_status(&self.spec))).collect(),
        }
    }

    pub(crate) fn run(&self, run: Run<'_>) -> PolicyOutput {
        let mut output = PolicyOutput::default();
        if !self.spec.stages(run.policy.kind().family()).contains(&run.stage) {
            return output;
        }
        if !run.policy.kind().is_native() {
            run.tracer
                .record(|| Event::RuleStarted { rule: "".into(), path: FieldPath::of(&["spec"]) });
        }
        let report = |mut result: RuleResult| {
            if result.actions == Actions::default() {
                result.actions = self.actions;
            }
            output.push(run.tracer, result);
        };
        let working = run.budget.scope();
        if run.stage == Stage::MutateExisting {
            let mut results = self.mutate_existing(run);
            drop(working);
            if let Err(stop) = run.allowance.keep(&results, run.object, None) {
                results = vec![stopped(None, stop)];
            }
            results.into_iter().for_each(report);
            return output;
        }
        let Some(selected) = self.select(run) else { return output };
        if self.delegated && run.request.origin == Origin::Admission {
            run.tracer.record(|| {
                Event::NoResult("the API server runs the native policy generated from this one")
            });
            return output;
        }
        let (BodyResult { mut result, mut patched }, others) = match selected {
            Selected::AsWritten => (self.logic.body.run(run), Vec::new()),
            Selected::Workload => {
                let PolicyOutput { mut rules, patched } =
                    for_each_pod(run, |pod| self.logic.body.run(pod));
                (BodyResult { result: rules.pop(), patched }, rules)
            }
        };
        drop(working);
        // A native policy has no result only if no binding selects the request.
        let is_unbound = result.is_none() && run.policy.kind().is_native();
        if !is_unbound
            && let Err(stop) = run.allowance.keep(result.as_slice(), run.object, patched.as_ref())
        {
            (result, patched) = (Some(stopped(result, stop)), None);
        }
        others.into_iter().chain(result).for_each(report);
        PolicyOutput { patched, ..output }
    }

    /// A workload may be the trigger, if one of its Pods meets the match conditions.
    fn mutate_existing(&self, run: Run<'_>) -> Vec<RuleResult> {
        let Body::Mutating(body) = &self.logic.body else { return Vec::new() };
        if !run.subject().is_null() {
            let checked = match self.select(run) {
                None => return Vec::new(),
                Some(Selected::AsWritten) => Vec::from_iter(body.check_trigger(run)),
                Some(Selected::Workload) => {
                    for_each_pod(run, |it| body.check_trigger(it).into()).rules
                }
            };
            if checked.first().is_none_or(|result| result.outcome != Outcome::Pass) {
                return checked;
            }
        }
        body.run_on_targets(run)
    }

    fn candidate<'a>(&self, request: &'a Request, object: &'a Value) -> Candidate<'a> {
        let candidate = Candidate::of(request, object);
        if matches!(self.spec, Spec::Deleting(_)) {
            Candidate { operation: None, ..candidate }
        } else {
            candidate
        }
    }

    fn select(&self, run: Run<'_>) -> Option<Selected> {
        let request = run.request;
        let is_deleting = matches!(self.spec, Spec::Deleting(_));
        match (self.payload(), request.payload) {
            (Payload::Kubernetes, Payload::Kubernetes) => {}
            (wanted, found) if wanted == found => return Some(Selected::AsWritten),
            (_, Payload::Json) if is_deleting => return Some(Selected::AsWritten),
            (wanted, found) => {
                run.tracer.record(|| {
                    let (wanted, found) = (mode_name(wanted).into(), mode_name(found).into());
                    let path = spec_field("evaluation").join("mode");
                    Event::NotMatched(vec![Clause { path, subject: "payload", wanted, found }])
                });
                return None;
            }
        }
        if self.spec.constraints().is_none() && !run.policy.kind().is_native() {
            run.tracer.record(|| Event::NoResult("the policy has no matchConstraints"));
            return None;
        }
        let candidate = self.candidate(request, run.object);
        let selected = self.selections().position(|it| candidate.is_selected(&it.constraints));
        if selected.is_none() {
            let alternatives = self.selections().map(|selection| &selection.constraints);
            run.tracer.record(|| candidate.miss(alternatives, &spec_field("matchConstraints")));
        }
        selected
            .map(|position| if position == 0 { Selected::AsWritten } else { Selected::Workload })
    }
}

enum Selected {
    AsWritten,
    /// By autogen.
    Workload,
}

fn for_each_pod(run: Run<'_>, judge: impl Fn(Run<'_>) -> BodyResult) -> PolicyOutput {
    let shows_template = run.policy.traits().reads.pod_template;
    run.for_each_pod(shows_template, |pod| judge(*pod).into()).unwrap_or_else(|error| {
        BodyResult::from(Fault::new(&SPEC, error).result(Outcome::Error, "evaluation")).into()
    })
}

/// The error that replaces `result` when the evaluation was stopped.
fn stopped(result: Option<RuleResult>, stop: Stop) -> RuleResult {
    let (rule, actions) = result.map(|result| (result.rule, result.actions)).unwrap_or_default();
    RuleResult::new(rule, Outcome::Error, crate::Cause::Stopped(stop), actions, SPEC.clone())
}

fn mode_name(payload: Payload) -> &'static str {
    match payload {
        Payload::Kubernetes => "Kubernetes",
        Payload::Json => "Json",
        Payload::Http => "Http",
        Payload::Envoy => "Envoy",
    }
}
