//! The variables and functions that only an ImageValidatingPolicy has.

use std::cell::{Cell, OnceCell, RefCell};

use kanon_api::cel as api;
use kanon_api::trust::{Answer, Attestor, Check, Failure, Image, Reuse, Scheme, SecretName};
use kanon_cel::{Env, HostError, Type};
use kanon_value::{ImageReference, Str, Value};
use rustc_hash::FxHashMap;

use super::ImageValidating;
use crate::LookupError;
use crate::cel_policy::expression::Scope;
use crate::cel_policy::frame::{Extension, FIRST_FREE_SLOT};
use crate::evaluation::Run;
use crate::images::{attestor_spec, image_metadata_with, lookup};

const IMAGES: usize = FIRST_FREE_SLOT;
const ATTESTORS: usize = FIRST_FREE_SLOT + 1;
const ATTESTATIONS: usize = FIRST_FREE_SLOT + 2;

pub fn declare(env: &mut Env) {
    let (text, attestors) = (|| Type::String, || Type::list(Type::Dyn));
    env.declare("images", Type::map(text(), Type::list(text())), IMAGES);
    env.declare("attestors", Type::map(text(), Type::Dyn), ATTESTORS);
    env.declare("attestations", Type::map(text(), text()), ATTESTATIONS);
    env.declare_function("verifyImageSignatures", vec![text(), attestors()], Type::Int);
    env.declare_function(
        "verifyAttestationSignatures",
        vec![text(), text(), attestors()],
        Type::Int,
    );
    env.declare_function("extractPayload", vec![text(), text()], Type::Dyn);
    env.declare_function("getImageData", vec![text()], Type::Dyn);
}

/// The variables alone, for the expressions that a verification itself depends on.
pub struct Variables<'a> {
    pub policy: &'a ImageValidating,
    pub images: &'a Value,
}

impl Extension for Variables<'_> {
    fn value(&self, slot: usize) -> Option<&Value> {
        match slot {
            IMAGES => Some(self.images),
            ATTESTORS => Some(&self.policy.attestor_values),
            ATTESTATIONS => Some(&self.policy.attestation_names),
            _ => None,
        }
    }

    fn call(&self, function: &str, _: &[Value]) -> Result<Value, HostError> {
        Err(HostError::Failed(format!("{function} may not be used in an attestor")))
    }
}

/// An image as written, an attestation's name, and an attestor's index.
type VerificationKey = (Str, Option<Str>, usize);

/// An attestor, and the Secrets for its repository.
type EvaluatedAttestor = (Attestor, Vec<SecretName>);

/// One run of the validations.
pub struct Functions<'a> {
    variables: Variables<'a>,
    run: Run<'a>,
    matched: &'a [Str],
    reuse: Reuse,
    attestors: Vec<OnceCell<Result<EvaluatedAttestor, Failure>>>,
    answers: RefCell<FxHashMap<VerificationKey, Answer>>,
    /// By image and attestation; `None` if verification was tried and failed.
    payloads: RefCell<FxHashMap<(Str, Str), Option<Value>>>,
    /// Whether a cached refusal or statement was used.
    pub is_stale: Cell<bool>,
    /// Why a count may be too low.
    pub undercounted: RefCell<Option<Failure>>,
    /// The outage that made a call an error.
    pub interrupted: RefCell<Option<Failure>>,
}

impl Extension for Functions<'_> {
    fn value(&self, slot: usize) -> Option<&Value> {
        self.variables.value(slot)
    }

    fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, HostError> {
        use Value::{List, String};
        let credentials = self.variables.policy.credentials.as_ref();
        let answer = match (function, arguments) {
            ("verifyImageSignatures", [String(image), List(attestors)]) => {
                self.count(image, None, attestors)
            }
            ("verifyAttestationSignatures", [String(image), String(name), List(attestors)]) => {
                self.count(image, Some(name), attestors)
            }
            ("extractPayload", [String(image), String(name)]) => self
                .payload(image, name)
                .map_err(|failure| failure.context("failed to get payload")),
            ("getImageData", [String(image)]) => image_metadata_with(&self.run, image, credentials)
                .map_err(|error| match error {
                    LookupError::Failed(_) => Failure::unavailable(error),
                    _ => Failure::refused(error),
                })
                .map_err(|failure| failure.context("failed to get imagedata")),
            _ => Err(Failure::Refused(format!("no such overload: {function}"))),
        };
        if let Err(failure @ Failure::Unavailable(_)) = &answer {
            self.interrupted.replace(Some(failure.clone()));
        }
        answer.map_err(|failure| HostError::Failed(failure.to_string()))
    }
}

impl<'a> Functions<'a> {
    /// `matched` has every image in `images`.
    pub fn new(variables: Variables<'a>, run: Run<'a>, matched: &'a [Str], reuse: Reuse) -> Self {
        let attestors = variables.policy.attestors.iter().map(|_| OnceCell::new()).collect();
        let (answers, payloads, is_stale, undercounted, interrupted) = Default::default();
        Self {
            variables,
            run,
            matched,
            reuse,
            attestors,
            answers,
            payloads,
            is_stale,
            undercounted,
            interrupted,
        }
    }

    /// How many of `attestors` signed `image`, or made the attestation.
    fn count(
        &self,
        image: &Str,
        attestation: Option<&Str>,
        attestors: &[Value],
    ) -> Result<Value, Failure> {
        let policy = self.variables.policy;
        if !policy
            .references
            .select(self.run, image)
            .map_err(|fault| Failure::refused(fault.text))?
        {
            return Ok(0.into());
        }
        let index_of = |wanted: &Value| {
            let index = policy
                .attestors
                .iter()
                .position(|(source, _)| source.name == wanted.str_at(&["name"]));
            index.ok_or_else(|| Failure::refused("expected one of the policy's attestors"))
        };
        let indexes = attestors.iter().map(index_of).collect::<Result<Vec<_>, _>>()?;
        self.ask(image, attestation.map(|name| self.attestation(name)).transpose()?, &indexes)?;

        let answers = self.answers.borrow();
        let (mut count, mut undecided, mut payload) = (0, None, None);
        for index in &indexes {
            let answer = answers
                .get(&(image.clone(), attestation.cloned(), *index))
                .ok_or_else(lookup::no_answer)?;
            self.is_stale.set(self.is_stale.get() || lookup::is_stale(answer));
            match &answer.verdict {
                Ok(statements) => (count, payload) = (count + 1, statements.last().cloned()),
                Err(failure) if failure.is_unavailable() => {
                    undecided = Some(
                        failure.clone().context(format_args!("failed to verify image {image}")),
                    )
                }
                Err(failure) => self.trace_refusal(image, *index, failure),
            }
        }
        if let Some(failure) = undecided {
            if count == 0 {
                return Err(failure);
            }
            self.undercounted.replace(Some(failure));
        }
        if let Some(name) = attestation {
            let mut payloads = self.payloads.borrow_mut();
            let kept = payloads.entry((image.clone(), name.clone())).or_default();
            *kept = payload.or(kept.take());
        }
        if !indexes.is_empty() {
            self.run.images.note_attempt(self.run.policy, image, count > 0);
        }
        Ok(Value::Int(count))
    }

    /// Keeps the reason, which the count does not give.
    fn trace_refusal(&self, image: &str, index: usize, failure: &Failure) {
        let name =
            self.variables.policy.attestors.get(index).map_or("", |(source, _)| &source.name);
        self.run.tracer.record(|| crate::trace::Event::Variable {
            expression: format!("attestors.{name} on {image}").into(),
            value: Err(failure.to_string()),
        });
    }

    /// Expressions go through the images one by one, so the first call verifies them all in one batch.
    fn ask(
        &self,
        image: &Str,
        attestation: Option<&api::Attestation>,
        indexes: &[usize],
    ) -> Result<(), Failure> {
        let key = |image: &Str, index: usize| {
            (image.clone(), attestation.map(|attestation| attestation.name.clone()), index)
        };
        let mut indexes = indexes.to_vec();
        indexes.retain(|index| !self.answers.borrow().contains_key(&key(image, *index)));
        if indexes.is_empty() {
            return Ok(());
        }
        let images =
            if self.matched.contains(image) { self.matched } else { std::slice::from_ref(image) };
        let pinned = self.variables.policy.pinned(&self.run, images)?;
        let (mut keys, mut checks) = (Vec::new(), Vec::new());
        for index in indexes {
            let (attestor, secrets) = self.attestor(index)?;
            let attestation = attestation
                .map(|attestation| attestor_spec::attestation_type(attestation, attestor))
                .transpose()?;
            for (written, pinned) in images.iter().zip(&pinned) {
                match pinned.clone() {
                    Ok(mut image) => {
                        image.credentials.secrets.splice(..0, secrets.iter().cloned());
                        keys.push(key(written, index));
                        checks.push(Check {
                            image,
                            attestor: attestor.clone(),
                            attestation: attestation.clone(),
                        });
                    }
                    Err(failure) => drop(self.answers.borrow_mut().insert(
                        key(written, index),
                        Answer { verdict: Err(failure), reused: false },
                    )),
                }
            }
        }
        self.answers
            .borrow_mut()
            .extend(keys.into_iter().zip(lookup::answers(&self.run, &checks, self.reuse)));
        Ok(())
    }

    fn attestor(&self, index: usize) -> Result<&EvaluatedAttestor, Failure> {
        let policy = self.variables.policy;
        let ((source, expressions), cell) = policy
            .attestors
            .get(index)
            .zip(self.attestors.get(index))
            .ok_or_else(lookup::no_answer)?;
        let evaluate = || {
            let mut source = source.clone();
            let frame = policy.frame(self.run).with_extension(&self.variables);
            let scope = Scope::new(&frame);
            for ((_, field, _), expression) in
                attestor_spec::expressions(&mut source).into_iter().zip(expressions)
            {
                // An empty subject or trusted root would mean that there is none, and trust more.
                match scope.json(expression).map_err(|fault| Failure::refused(fault.text))? {
                    Value::String(text) if !text.is_empty() => *field = text,
                    _ => {
                        return Err(Failure::Refused(format!(
                            "{} must give a string that is not empty",
                            expression.path
                        )));
                    }
                }
            }
            attestor_spec::attestor(&self.run, &source)
        };
        let within = |failure: &Failure| {
            failure.clone().context(format_args!("failed to evaluate attestor {}", source.name))
        };
        cell.get_or_init(evaluate).as_ref().map_err(within)
    }

    fn attestation(&self, name: &str) -> Result<&api::Attestation, Failure> {
        let found =
            self.variables.policy.attestations.iter().find(|attestation| attestation.name == name);
        found.ok_or_else(|| Failure::Refused(format!("attestation not found in policy: {name}")))
    }

    /// A referrer that the policy has not tried to verify is read as it is.
    fn payload(&self, image: &Str, name: &Str) -> Result<Value, Failure> {
        let referrer = match (
            self.payloads.borrow().get(&(image.clone(), name.clone())),
            &self.attestation(name)?.referrer,
        ) {
            (Some(Some(payload)), _) => return Ok(payload.clone()),
            (Some(None), _) => {
                return Err(Failure::Refused(format!(
                    "attestation {name} of {image} failed verification"
                )));
            }
            (None, None) => {
                return Err(Failure::refused(
                    "intoto attestation payload cannot be fetch before verifying intoto attestation",
                ));
            }
            (None, Some(referrer)) => referrer.r#type.clone(),
        };
        let image = self
            .variables
            .policy
            .pinned(&self.run, std::slice::from_ref(image))?
            .pop()
            .ok_or_else(lookup::no_answer)??;
        let attestor = Attestor {
            scheme: Scheme::Unsigned,
            repository: Str::default(),
            annotations: Vec::new(),
        };
        let answer = lookup::answers(
            &self.run,
            &[Check { image, attestor, attestation: Some(referrer) }],
            self.reuse,
        )
        .pop()
        .ok_or_else(lookup::no_answer)?;
        self.is_stale.set(self.is_stale.get() || lookup::is_stale(&answer));
        answer.verdict?.pop().ok_or_else(lookup::no_answer)
    }
}

impl ImageValidating {
    /// Each of `images` as `repository@digest`.
    pub(super) fn pinned(
        &self,
        run: &Run<'_>,
        images: &[Str],
    ) -> Result<Vec<Result<Image, Failure>>, Failure> {
        let credentials = lookup::credentials(run, self.credentials.as_ref())?;
        let parsed: Vec<_> = images
            .iter()
            .map(|image| ImageReference::parse(image, &run.settings.default_registry))
            .collect();
        let image = |reference: String| Image {
            reference: reference.into(),
            credentials: credentials.clone(),
        };
        let wanted: Vec<Image> =
            parsed.iter().flatten().map(|reference| image(reference.to_string())).collect();
        let mut digests = lookup::digests(run, &wanted).into_iter();
        let pin = |parsed: Result<ImageReference, _>| {
            let repository = parsed.map_err(Failure::refused)?.repository();
            Ok(image(format!("{repository}@{}", digests.next().ok_or_else(lookup::no_answer)??)))
        };
        Ok(parsed.into_iter().map(pin).collect())
    }
}
