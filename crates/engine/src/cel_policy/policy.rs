//! A compiled policy of any CEL kind: choosing the variant for a request, and running it.

use kanon_api::admission::{MatchCondition, MatchResources, OperationType};
use kanon_api::cel::AutogenStatus;
use kanon_cel::Effect;
use kanon_value::{FieldPath, Map, Str, Value};
use rustc_hash::FxHashSet;

use super::authorizing::Authorizing;
use super::autogen;
use super::cause::SPEC;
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

/// The requests that one variant of a policy is for.
#[derive(Clone, Debug)]
pub struct MatchCriteria {
    pub constraints: MatchResources,
    pub conditions: Vec<MatchCondition>,
    /// Those of `conditions` that a webhook may have. The API server compiles `namespaceObject`
    /// there, but leaves it null.
    pub webhook_conditions: Vec<MatchCondition>,
}

#[derive(Debug)]
enum VariantBody {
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
struct Variant {
    selection: MatchCriteria,
    body: VariantBody,
    /// The expressions that may read or write objects.
    lookups: Vec<(FieldPath, Str)>,
}

#[derive(Debug)]
pub struct CelPolicy {
    spec: Spec,
    /// The policy as written, then what autogen derived. No two select the same request.
    variants: Vec<Variant>,
    actions: Actions,

    /// Whether a native policy generated from this one does its work at admission.
    delegated: bool,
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

impl Variant {
    fn compile(spec: &Spec, namespaced: bool) -> Result<(Self, Reads, usize), Vec<FieldError>> {
        fn wrap<T>(
            wrap: fn(T) -> VariantBody,
            (body, compiler): (T, Compiler),
        ) -> (VariantBody, Compiler) {
            (wrap(body), compiler)
        }
        let (body, mut compiler) = match (spec, spec.payload()) {
            (Spec::Validating(spec), Payload::Http | Payload::Envoy) => {
                wrap(VariantBody::Authorizing, Authorizing::compile(spec))
            }
            (Spec::Validating(spec), _) => {
                wrap(VariantBody::Validating, Validating::compile(spec, namespaced))
            }
            (Spec::Mutating(spec), _) => wrap(
                |body| VariantBody::Mutating(Box::new(body)),
                Mutating::compile(spec, namespaced),
            ),
            (Spec::Generating(spec), _) => {
                wrap(VariantBody::Generating, Generating::compile(spec, namespaced))
            }
            (Spec::Deleting(spec), _) => {
                wrap(VariantBody::Deleting, Deleting::compile(spec, namespaced))
            }
            (Spec::NativeValidating(spec), _) => {
                wrap(VariantBody::NativeValidating, NativeValidating::compile(spec))
            }
            (Spec::NativeMutating(spec), _) => {
                wrap(VariantBody::NativeMutating, NativeMutating::compile(spec))
            }
            (Spec::ImageValidating(spec), _) => {
                wrap(VariantBody::ImageValidating, ImageValidating::compile(spec, namespaced))
            }
        };
        let mut constraints = spec.constraints().cloned().unwrap_or_default();
        // No API server takes a native rule without operations, but Kyverno's tests have them.
        if matches!(spec, Spec::NativeValidating(_) | Spec::NativeMutating(_)) {
            let unset =
                constraints.resource_rules.iter_mut().filter(|rule| rule.operations.is_empty());
            unset.for_each(|rule| rule.operations.push(OperationType::All));
        }
        compiler
            .errors
            .extend(matching::selector_errors(&constraints, &spec_field("matchConstraints")));
        let expressions = || compiler.expressions.iter();
        let reading_namespace: FxHashSet<&Str> =
            expressions().filter(|it| it.reads(NAMESPACE_OBJECT)).map(|it| &it.source).collect();
        let conditions = spec.conditions().to_vec();
        let mut webhook_conditions = conditions.clone();
        webhook_conditions.retain(|it| !reading_namespace.contains(&it.expression));
        let has_lookup = |it: &&Expression| it.uses(Effect::Resource) || it.uses(Effect::Generator);
        let lookups = expressions()
            .filter(has_lookup)
            .map(|it| (FieldPath::clone(&it.path), it.source.clone()))
            .collect();
        let selection = MatchCriteria { constraints, conditions, webhook_conditions };
        let compiled = (
            Self { selection, body, lookups },
            std::mem::take(&mut compiler.reads),
            compiler.weight,
        );
        compiler.finish(compiled)
    }
}

impl CelPolicy {
    pub(crate) fn compile(
        kind: PolicyKind,
        document: &Value,
    ) -> Result<(Self, Traits, usize), Vec<FieldError>> {
        let spec = Spec::decode(kind, document)?;
        let (written, reads, written_weight) = Variant::compile(&spec, kind.is_namespaced())?;
        let mut traits = Traits { reads, ..spec.traits() };
        let mut variants = vec![written];
        let mut weight = written_weight;
        for (name, config) in autogen::derive(&spec) {
            // Each variant takes about as much as the first.
            weight += written_weight + config.spec.weight();
            if weight > MAX_POLICY_BYTES {
                return Err(budget::too_large());
            }
            let derived = Spec::decode(kind, &Map::from_iter([("spec", config.spec)]).into());
            let in_context = |error: FieldError| {
                FieldError::new(&error.path, format!("autogen ({name}): {}", error.cause))
            };
            let compiled =
                derived.and_then(|derived| Variant::compile(&derived, kind.is_namespaced()));
            let (variant, reads, _) = compiled
                .map_err(|errors| errors.into_iter().map(in_context).collect::<Vec<_>>())?;
            variants.push(variant);
            traits.reads.include(&reads);
        }
        // The index knows only of Kubernetes requests and their operations.
        let unconstrained = MatchResources::default();
        let is_indexed =
            spec.payload() == Payload::Kubernetes && !matches!(spec, Spec::Deleting(_));
        for (stage, variant) in spec
            .stages(kind.family())
            .iter()
            .flat_map(|stage| variants.iter().map(move |one| (*stage, one)))
        {
            let constraints =
                if is_indexed { &variant.selection.constraints } else { &unconstrained };
            traits.interests.extend(matching::interests(constraints, stage));
        }
        let delegated = document.at(&["status", "generated"]).as_bool() == Some(true);
        Ok((Self { actions: spec.actions(), spec, variants, delegated }, traits, weight))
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
        self.variants.first().map_or(&[], |written| &written.lookups)
    }

    /// What the policy selects as written, then what each of autogen's variants selects.
    pub fn selections(&self) -> impl ExactSizeIterator<Item = &MatchCriteria> + Clone {
        self.variants.iter().map(|variant| &variant.selection)
    }

    /// Which of [`Self::selections`] has constraints that select `request`.
    pub fn selection_of(&self, request: &Request) -> Option<usize> {
        let candidate = self.candidate(request, &request.object);
        self.selections().position(|selection| candidate.is_selected(&selection.constraints))
    }

    /// The value of `status.autogen`.
    pub fn autogen(&self) -> AutogenStatus {
        let configs =
            autogen::derive(&self.spec).into_iter().map(|(name, config)| (name.into(), config));
        AutogenStatus { configs: configs.collect() }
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
        let mut report = |mut result: RuleResult| {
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
        let Some(variant) = self.select(run) else { return output };
        if self.delegated && run.request.origin == Origin::Admission {
            run.tracer.record(|| {
                Event::NoResult("the API server runs the native policy generated from this one")
            });
            return output;
        }
        let BodyResult { mut result, mut patched } = match &variant.body {
            VariantBody::Validating(body) => body.run(run).into(),
            VariantBody::Authorizing(body) => body.run(run).into(),
            VariantBody::Mutating(body) => body.run(run),
            VariantBody::Generating(body) => body.run(run).into(),
            VariantBody::Deleting(body) => body.run(run).into(),
            VariantBody::ImageValidating(body) => body.run(run),
            VariantBody::NativeValidating(body) => body.run(run).into(),
            VariantBody::NativeMutating(body) => body.run(run),
        };
        drop(working);
        // A native policy has no result only if no binding selects the request.
        let is_unbound = result.is_none() && run.policy.kind().is_native();
        if !is_unbound
            && let Err(stop) = run.allowance.keep(result.as_slice(), run.object, patched.as_ref())
        {
            (result, patched) = (Some(stopped(result, stop)), None);
        }
        if let Some(result) = result {
            report(result);
        }
        PolicyOutput { patched, ..output }
    }

    /// A Pod controller may be the trigger, but the targets are mutated by the policy as written.
    fn mutate_existing(&self, run: Run<'_>) -> Vec<RuleResult> {
        let Some(Variant { body: VariantBody::Mutating(written), .. }) = self.variants.first()
        else {
            return Vec::new();
        };
        if run.subject().is_null() {
            return written.run_on_targets(run, None);
        }
        match self.select(run) {
            Some(Variant { body: VariantBody::Mutating(trigger), .. }) => {
                written.run_on_targets(run, Some(trigger))
            }
            _ => Vec::new(),
        }
    }

    fn candidate<'a>(&self, request: &'a Request, object: &'a Value) -> Candidate<'a> {
        let candidate = Candidate::of(request, object);
        if matches!(self.spec, Spec::Deleting(_)) {
            Candidate { operation: None, ..candidate }
        } else {
            candidate
        }
    }

    fn select(&self, run: Run<'_>) -> Option<&Variant> {
        let request = run.request;
        let is_deleting = matches!(self.spec, Spec::Deleting(_));
        match (self.payload(), request.payload) {
            (Payload::Kubernetes, Payload::Kubernetes) => {}
            (wanted, found) if wanted == found => return self.variants.first(),
            (_, Payload::Json) if is_deleting => return self.variants.first(),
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
        let selected = self
            .variants
            .iter()
            .find(|variant| candidate.is_selected(&variant.selection.constraints));
        if selected.is_none() {
            let alternatives = self.selections().map(|selection| &selection.constraints);
            run.tracer.record(|| candidate.miss(alternatives, &spec_field("matchConstraints")));
        }
        selected
    }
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
