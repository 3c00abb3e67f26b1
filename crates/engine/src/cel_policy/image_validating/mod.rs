//! ImageValidatingPolicy: pins images in one stage, and verifies them in the next. Nothing is
//! passed between the two, so there is nothing to forge.

mod functions;
mod references;

use kanon_api::PodController;
use kanon_api::Typed;
use kanon_api::cel::{self as api, EvaluationMode, ImageValidatingPolicySpec};
use kanon_api::classic::ImageRegistryCredentials;
use kanon_api::trust::{Failure, Image, Reuse};
use kanon_cel::{Activation, Type};
use kanon_value::{Map, Str, Value, wildcard};

use self::functions::{Functions, Variables};
use self::references::References;
use super::cause::{Fault, Reason, SPEC};
use super::compiler::{Compiler, kyverno_libraries, spec_field};
use super::exception;
use super::expression::{Conditions, Expression, Scope};
use super::frame::{Dialect, EXCEPTIONS, Frame, NULL};
use super::policy::BodyResult;
use super::validating::{Annotations, Validation};
use crate::evaluation::Run;
use crate::images::{self, Extractors, attestor_spec};
use crate::trace::Event;
use crate::{Cause, FailurePolicy, Origin, Outcome, RuleResult, Stage};

#[derive(Debug)]
pub(super) struct ImageValidating {
    conditions: Conditions,
    references: References,
    extractors: Vec<(Str, Expression)>,
    /// Each with its expressions, in the order of [`attestor_spec::expressions`].
    attestors: Vec<(api::Attestor, Vec<Expression>)>,
    attestor_values: Value,
    attestations: Vec<api::Attestation>,
    attestation_names: Value,
    validations: Vec<Validation>,
    annotations: Annotations,
    credentials: Option<ImageRegistryCredentials>,
    settings: api::ValidationConfigurations,
    reads_payload: bool,
}

impl ImageValidating {
    pub fn compile(spec: &ImageValidatingPolicySpec, namespaced: bool) -> (Self, Compiler) {
        let mut compiler = Compiler::kyverno(kyverno_libraries(namespaced));
        compiler.reads.lookups = true;
        // The images of a Pod are read without an expression.
        compiler.reads.spec = true;
        let conditions =
            compiler.conditions(&spec.match_conditions, &spec_field("matchConditions"));
        functions::declare(&mut compiler.env);
        compiler.variables(&spec.variables, &spec_field("variables"));
        let lists = [Type::list(Type::String), Type::list(Type::Dyn), Type::Dyn];
        let extractors = (spec.images.iter().enumerate())
            .map(|(index, one)| {
                (
                    one.name.clone(),
                    compiler.expression(
                        &one.expression,
                        spec_field("images").join(index).join("expression"),
                        &lists,
                    ),
                )
            })
            .collect();
        let mut attestors = Vec::new();
        for (index, attestor) in spec.attestors.iter().enumerate() {
            let path = |rest: Vec<Str>| {
                spec_field("attestors").join(index).concat(&rest.into_iter().collect())
            };
            let expressions = (attestor_spec::expressions(&mut attestor.clone()).into_iter())
                .map(|(source, _, rest)| compiler.expression(&source, path(rest), &[]))
                .collect();
            attestors.push((attestor.clone(), expressions));
        }
        let policy = Self {
            conditions,
            references: References::compile(&spec.match_image_references, &mut compiler),
            extractors,
            attestors,
            attestor_values: spec
                .attestors
                .iter()
                .map(|one| (one.name.clone(), one.encode()))
                .collect::<Map>()
                .into(),
            attestations: spec.attestations.clone(),
            attestation_names: spec
                .attestations
                .iter()
                .map(|one| (one.name.clone(), one.name.clone()))
                .collect::<Map>()
                .into(),
            validations: Validation::compile_all(
                &mut compiler,
                &spec.validations,
                &spec_field("validations"),
            ),
            annotations: Annotations::compile(&mut compiler, &spec.audit_annotations),
            credentials: spec.credentials.clone(),
            settings: spec.validation_configurations.clone(),
            reads_payload: spec.evaluation.mode == EvaluationMode::Json,
        };
        (policy, compiler)
    }

    pub fn run(&self, run: Run<'_>) -> BodyResult {
        // A scan judges the object as it is stored.
        let may_pin = self.settings.mutate_digest
            && !self.reads_payload
            && run.request.origin != Origin::Scan;
        let decided = match run.stage {
            Stage::VerifyImages if !may_pin => return BodyResult::default(),
            Stage::VerifyImages => self.pin(run),
            _ => self.decide(run).map(BodyResult::from),
        };
        decided.unwrap_or_else(|fault| error(&run, fault).into())
    }

    fn frame<'r>(&self, run: Run<'r>) -> Frame<'r> {
        if self.reads_payload { Frame::of_payload(run) } else { Frame::new(run, Dialect::Kyverno) }
    }

    /// `Some` if the policy goes no further, with its result if it has one.
    fn stop<'a>(&'a self, scope: &Scope<'a>) -> Result<Option<Option<RuleResult>>, Fault> {
        let run = scope.frame.run;
        let on_error = run.policy.traits().failure_policy;
        let is_met = match self.conditions.first_false(scope) {
            Err(_) if on_error == FailurePolicy::Ignore => false,
            unmet => unmet?.is_none(),
        };
        if !is_met {
            run.tracer.record(|| Event::NoResult("the match conditions are not met"));
            return Ok(Some(None));
        }
        Ok(exception::exemption(scope, on_error)?.map(Some))
    }

    /// Whether `image` matches, and is not one that an exception lists.
    fn is_about(&self, frame: &Frame<'_>, image: &str) -> Result<bool, Fault> {
        let excepted = frame
            .value(EXCEPTIONS)
            .map_or(&[][..], |exceptions| exceptions.list_at(&["allowedImages"]));
        let is_excepted = excepted
            .iter()
            .filter_map(Value::as_str)
            .any(|pattern| wildcard::matches_within(pattern, image, frame.run.budget));
        Ok(!is_excepted && self.references.select(frame.run, image)?)
    }

    fn pin(&self, run: Run<'_>) -> Result<BodyResult, Fault> {
        let frame = self.frame(run);
        if self.stop(&Scope::new(&frame))?.is_some() {
            return Ok(BodyResult::default());
        }
        let mut tagged = Vec::new();
        for found in
            Extractors::default().find(&run, None).map_err(|cause| Fault::new(&SPEC, cause))?
        {
            if !found.is_pinned() && self.is_about(&frame, &found.name())? {
                tagged.push(found);
            }
        }
        let names: Vec<Str> = tagged.iter().map(|found| found.name()).collect();
        let (mut patched, mut failures) = (run.object.clone(), Vec::new());
        for (found, digest) in tagged.iter().zip(self.digests(&run, &names)?) {
            match digest {
                Ok(digest) => found.pin(&mut patched, &digest),
                Err(failure) => failures.push(failure),
            }
        }
        let result = match Failure::join(&failures) {
            _ if failures.is_empty() => None,
            Failure::Refused(cause) => Some(error(&run, Fault::new(&SPEC, cause))),
            unavailable => Some(outage(&run, unavailable)),
        };
        Ok(BodyResult { result, patched: Some(patched) })
    }

    fn digests(&self, run: &Run<'_>, images: &[Str]) -> Result<Vec<Result<Str, Failure>>, Fault> {
        let pinned = self.pinned(run, images).map_err(|failure| Fault::new(&SPEC, failure))?;
        let digest = |(image, pinned): (&Str, Result<Image, Failure>)| match pinned {
            Ok(pinned) => Ok(pinned.reference.rsplit('@').next().unwrap_or_default().into()),
            Err(failure) => {
                Err(failure.context(format_args!("failed to resolve digest for image {image}")))
            }
        };
        Ok(images.iter().zip(pinned).map(digest).collect())
    }

    fn decide(&self, run: Run<'_>) -> Result<Option<RuleResult>, Fault> {
        let frame = self.frame(run);
        let scope = Scope::new(&frame);
        if let Some(result) = self.stop(&scope)? {
            return Ok(result);
        }
        let (images, matched) = self.images(&scope)?;
        let unpinned = self.check_digests(run, &matched)?;
        if unpinned.as_ref().is_some_and(|result| result.outcome == Outcome::Fail) {
            return Ok(unpinned);
        }
        let attempt = |reuse| {
            let functions =
                Functions::new(Variables { policy: self, images: &images }, run, &matched, reuse);
            let result = {
                let allowed = frame.value(EXCEPTIONS).unwrap_or(&NULL);
                let inner = self.frame(run).with_extension(&functions).with(EXCEPTIONS, allowed);
                self.validate(&Scope::new(&inner), &matched)
            };
            let result = match (result, functions.undercounted.take(), functions.interrupted.take())
            {
                (Ok(result), ..) if result.outcome == Outcome::Pass => return (result, false),
                (_, Some(failure), _) | (Err(_), _, Some(failure)) => outage(&run, failure),
                (result, ..) => result.unwrap_or_else(|fault| error(&run, fault)),
            };
            (result, functions.is_stale.get())
        };
        let result = match attempt(Reuse::PassesAndRefusals) {
            (_, true) => attempt(Reuse::Passes).0,
            (result, false) => result,
        };
        // An outage of one registry must not admit an image that another registry refused.
        Ok(unpinned.filter(|_| result.outcome == Outcome::Pass).or(Some(result)))
    }

    /// The `images` variable, and each image in it once.
    fn images<'a>(&'a self, scope: &Scope<'a>) -> Result<(Value, Vec<Str>), Fault> {
        let mut groups = if self.reads_payload { Map::new() } else { containers(&scope.frame.run) };
        for (name, expression) in &self.extractors {
            let found = scope.json(expression)?;
            if !found
                .as_list()
                .is_some_and(|items| items.iter().all(|item| item.as_str().is_some()))
            {
                return Err(Fault::new(
                    &expression.path,
                    format_args!("images.{name} must be a list of strings"),
                ));
            }
            groups.insert(name.clone(), found);
        }
        let mut matched = Vec::new();
        for group in groups.values_mut() {
            let mut kept = Vec::new();
            for image in group.as_list().unwrap_or_default().iter().filter_map(Value::as_str) {
                scope
                    .frame
                    .run
                    .budget
                    .hold(2 * (size_of::<Value>() + image.len()))
                    .map_err(|it| Fault::new(&SPEC, it))?;
                if self.is_about(scope.frame, image)? {
                    kept.push(Str::from(image));
                }
            }
            matched.extend(kept.iter().cloned());
            *group = kept.into_iter().collect();
        }
        let mut seen = rustc_hash::FxHashSet::default();
        matched.retain(|image| seen.insert(image.clone()));
        Ok((groups.into(), matched))
    }

    /// If a registry's outage is all that kept images from being pinned, the result is that outage.
    fn check_digests(&self, run: Run<'_>, matched: &[Str]) -> Result<Option<RuleResult>, Fault> {
        let lacks_digest = |image: &&Str| self.settings.verify_digest && !image.contains('@');
        let tagged: Vec<Str> = matched.iter().filter(lacks_digest).cloned().collect();
        let was_tried = self.settings.mutate_digest && run.request.origin == Origin::Admission;
        let digests =
            if was_tried && !tagged.is_empty() { self.digests(&run, &tagged)? } else { Vec::new() };
        let outages: Vec<Failure> = digests
            .into_iter()
            .map_while(Result::err)
            .take_while(Failure::is_unavailable)
            .collect();
        let Some(image) = tagged.get(outages.len()) else {
            return Ok((!outages.is_empty()).then(|| outage(&run, Failure::join(&outages))));
        };
        let reason = Reason::Stated(format!("image {image} does not have a digest").into());
        Ok(Some(reason.result(Outcome::Fail, run.policy.name().name.clone(), &SPEC)))
    }

    fn validate<'a>(&'a self, scope: &Scope<'a>, matched: &[Str]) -> Result<RuleResult, Fault> {
        let run = scope.frame.run;
        let name = run.policy.name().name.clone();
        let mut result = Reason::Succeeded.result(Outcome::Pass, name.clone(), &SPEC);
        for (index, validation) in self.validations.iter().enumerate() {
            if !scope.holds(&validation.check)? {
                result = validation.reason(scope, index).result(
                    Outcome::Fail,
                    name,
                    &validation.check.path,
                );
                break;
            }
        }
        if result.outcome == Outcome::Pass
            && self.settings.required
            && let Some(cause) = run.images.lacking(run.policy, matched)
        {
            (result.outcome, result.cause) = (Outcome::Fail, Cause::Image(cause));
        }
        Ok(RuleResult { properties: self.annotations.evaluate(scope)?, ..result })
    }
}

fn error(run: &Run<'_>, fault: Fault) -> RuleResult {
    match run.stage {
        Stage::VerifyImages => {
            fault.within("failed to update digest").result(Outcome::Error, "mutateDigest")
        }
        _ => fault.within("failed to evaluate policy").result(Outcome::Error, "evaluation"),
    }
}

/// The one kind of error that `failurePolicy: Ignore` admits.
fn outage(run: &Run<'_>, failure: Failure) -> RuleResult {
    let result = error(run, Fault::new(&SPEC, failure));
    RuleResult { cause: Cause::Image(images::Cause::Outage(result.message())), ..result }
}

/// The images of a Pod or a Pod controller, as written, by list.
fn containers(run: &Run<'_>) -> Map {
    let resource = &run.request.resource;
    let is_it = |group, plural| resource.group == group && resource.resource == plural;
    let controller = || PodController::known_to_cel().find(|it| is_it(it.group, it.plural));
    let is_pod = run.owner.is_some() || is_it("", "pods");
    let template = if is_pod { Some(&[][..]) } else { controller().map(|it| it.template) };
    let Some(template) = template else { return Map::new() };
    let images = |list| {
        run.subject()
            .at(template)
            .list_at(&["spec", list])
            .iter()
            .filter_map(|container| container.get("image"))
            .cloned()
            .collect()
    };
    ["containers", "ephemeralContainers", "initContainers"]
        .into_iter()
        .map(|list| -> (_, Value) { (list, images(list)) })
        .collect()
}
