//! Words each lookup as a question, once for writing a transcript and for playing it back. The
//! wording is stored, so changing it makes the answers in kept requests unknown.

use std::cell::RefCell;
use std::net::IpAddr;

use jiff::Timestamp;
use kanon_api::meta::LabelSelector;
use kanon_api::trust::{
    Answer, Attestor, Check, Failure, Image, ImageData, ManifestSource, Reuse, SignedManifests,
};
use kanon_engine::admission::placement::fingerprint;
use kanon_engine::images::ImageService;
use kanon_engine::{
    ApiResource, Environment, HttpRequest, HttpResponse, Interruption, KindSelector, LookupError,
    Method, Policy, PolicyId, ResourceName, ResourceQuery,
};
use kanon_value::{Str, Value, to_value};

use super::answers::{Transcribed, TranscribedError};
use super::{Lookup, LookupFailure, Playback, RANDOM, Transcript};

pub enum TranscriptEnvironment<'a> {
    Live(&'a dyn Environment, &'a RefCell<Transcript>),
    /// With the policy that asks.
    Kept(&'a Playback, Option<PolicyId>),
}

/// Its text, and what is sent with it.
type Question = (String, Value);

fn plain(text: String) -> Question {
    (text, Value::Null)
}

fn sent(method: Method, address: &str, body: Option<&Value>) -> Question {
    let method = if method == Method::Get { "GET" } else { "POST" };
    (format!("{method} {address}"), body.cloned().unwrap_or_default())
}

fn objects_of(resource: &ApiResource, namespace: &str) -> String {
    let ApiResource { kind, plural, subresource, .. } = resource;
    let slash = if subresource.is_empty() { "" } else { "/" };
    format!("{} {plural}{slash}{subresource} {namespace}/", kind.api_version())
}

/// Keys and certificates are long, and the policy has them.
fn digest(attestor: &Attestor) -> Value {
    format!("{:016x}", fingerprint(&to_value(attestor).unwrap_or_default().to_string())).into()
}

fn references<'a>(images: impl Iterator<Item = &'a Image>) -> String {
    Vec::from_iter(images.map(|image| image.reference.as_str())).join(" ")
}

impl TranscriptEnvironment<'_> {
    fn ask<T: Transcribed, E: TranscribedError>(
        &self,
        question: impl FnOnce() -> Question,
        ask: impl FnOnce(&dyn Environment) -> Result<T, E>,
    ) -> Result<T, E> {
        match *self {
            Self::Live(environment, transcript) => {
                let answered = ask(environment);
                if transcript.borrow().keeps_lookups {
                    let (question, body) = question();
                    let (failure, answer) = match answered.as_ref().map_err(E::write) {
                        Ok(answer) => (None, answer.write()),
                        Err((failure, message)) => (Some(failure), message.into()),
                    };
                    let question = question.into();
                    let lookup =
                        Lookup { question, body, answer, failure, times: 1, masked: false };
                    transcript.borrow_mut().add(lookup);
                }
                answered
            }
            Self::Kept(playback, policy) => {
                let (question, body) = question();
                let read = |lookup: &Lookup| match lookup.failure {
                    None => T::read(&lookup.answer).map(Ok),
                    Some(failure) => Some(Err(E::read(failure, lookup.answer.as_str()?.into()))),
                };
                playback.next(&question, body).and_then(read).unwrap_or_else(|| {
                    playback.note_miss(policy, &question);
                    Err(E::read(LookupFailure::Failed, format!("{question} was not recorded")))
                })
            }
        }
    }

    fn ask_for_objects(
        &self,
        question: impl FnOnce() -> Question,
        ask: impl FnOnce(&dyn Environment) -> Result<Value, LookupError>,
    ) -> Result<Value, LookupError> {
        let answer = self.ask(question, ask)?;
        if let Self::Live(_, transcript) = self {
            transcript.borrow_mut().note_secrets(&answer);
        }
        Ok(answer)
    }

    fn ask_registry<T: Transcribed>(
        &self,
        question: impl FnOnce() -> Question,
        ask: impl FnOnce(&dyn ImageService) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.ask(question, |it| ask(it.images().map_err(Failure::unavailable)?))
    }
}

impl Environment for TranscriptEnvironment<'_> {
    fn now(&self) -> Timestamp {
        match self {
            Self::Live(environment, _) => environment.now(),
            Self::Kept(playback, _) => playback.now,
        }
    }

    fn random_seed(&self) -> u64 {
        let draw = |it: &dyn Environment| Ok::<_, LookupError>(it.random_seed());
        match self {
            // Any number is as good as the one that would have been drawn.
            Self::Kept(playback, _) if !playback.knows(RANDOM) => 0,
            _ => self.ask(|| plain(RANDOM.into()), draw).unwrap_or_default(),
        }
    }

    fn for_policy<'a>(&'a self, policy: &'a Policy) -> Option<Box<dyn Environment + 'a>> {
        let Self::Kept(playback, _) = self else { return None };
        Some(Box::new(TranscriptEnvironment::Kept(playback, Some(policy.id()))))
    }

    fn proceed(&self, policy: &Policy, bytes: usize) -> Result<(), Interruption> {
        match self {
            Self::Live(environment, _) => environment.proceed(policy, bytes),
            Self::Kept(..) => Ok(()),
        }
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        let question = || match name {
            ResourceName::Kind(KindSelector { group, version, kind, subresource, .. }) => {
                format!("discover kind {group}/{version}/{kind}/{subresource}")
            }
            ResourceName::Plural { api_version, plural } => {
                format!("discover {api_version} {plural}")
            }
        };
        match self {
            Self::Kept(playback, _)
                if !playback.knows(&question())
                    && let Some(built_in) = Playback::built_in(name) =>
            {
                Ok(built_in)
            }
            _ => self.ask(|| plain(question()), |it| it.discover(name)),
        }
    }

    fn get(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, LookupError> {
        let question = || plain(format!("get {}{name}", objects_of(resource, namespace)));
        self.ask_for_objects(question, |it| it.get(resource, namespace, name))
    }

    fn list(&self, query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        let question = || {
            let selector = query.selector.map(LabelSelector::to_query).unwrap_or_default();
            plain(format!("list {}{selector}", objects_of(query.resource, query.namespace)))
        };
        let listed = self.ask_for_objects(question, |it| it.list(query).map(Value::from))?;
        Ok(listed.list_at(&[]).to_vec())
    }

    fn call_api(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, LookupError> {
        self.ask_for_objects(|| sent(method, path, body), |it| it.call_api(method, path, body))
    }

    /// Headers are left out of the question, since they carry credentials.
    fn call_service(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        let question = || sent(request.method, &request.url, request.body.as_ref());
        self.ask(question, |it| it.call_service(request))
    }

    fn resolve_host(&self, name: &str) -> Result<Vec<IpAddr>, LookupError> {
        self.ask(|| plain(format!("resolve {name}")), |it| it.resolve_host(name))
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, LookupError> {
        // Nothing tells which parts of a projection of Secrets are their data, so it is not kept.
        if let Self::Live(environment, transcript) = self
            && !projection.is_empty()
            && let Ok(whole) = environment.global_context(name, "")
            && transcript.borrow_mut().note_secrets(&whole)
        {
            return environment.global_context(name, projection);
        }
        let question = || plain(format!("global context {name} {projection}").trim_end().into());
        self.ask_for_objects(question, |it| it.global_context(name, projection))
    }

    fn images(&self) -> Result<&dyn ImageService, LookupError> {
        match self {
            Self::Live(environment, _) => environment.images().map(|_| self as &dyn ImageService),
            Self::Kept(..) => Ok(self),
        }
    }
}

impl ImageService for TranscriptEnvironment<'_> {
    fn is_online(&self) -> bool {
        match self {
            Self::Live(environment, _) => environment.images().is_ok_and(|it| it.is_online()),
            Self::Kept(..) => true,
        }
    }

    fn resolve(&self, images: &[Image]) -> Vec<Result<Str, Failure>> {
        let question = || plain(format!("digest of {}", references(images.iter())));
        (self.ask_registry(question, |it| Ok(it.resolve(images))))
            .unwrap_or_else(|failure| vec![Err(failure); images.len()])
    }

    fn verify(&self, checks: &[Check], reuse: Reuse) -> Vec<Answer> {
        let question = || {
            let wanted = |it: &Check| [digest(&it.attestor), it.attestation.clone().into()];
            let images = references(checks.iter().map(|check| &check.image));
            (format!("verify {images}"), checks.iter().flat_map(wanted).collect())
        };
        (self.ask_registry(question, |it| Ok(it.verify(checks, reuse))))
            .unwrap_or_else(|it| vec![Answer { verdict: Err(it), reused: false }; checks.len()])
    }

    fn describe(&self, image: &Image) -> Result<ImageData, Failure> {
        let question = || plain(format!("describe {}", image.reference));
        self.ask_registry(question, |it| it.describe(image))
    }

    fn open_manifests(
        &self,
        source: &ManifestSource,
        attestor: &Attestor,
    ) -> Result<SignedManifests, Failure> {
        let place = match source {
            ManifestSource::Annotations { .. } => "the annotations",
            ManifestSource::Image(image) => &image.reference,
        };
        let question = || (format!("signed manifests in {place}"), digest(attestor));
        self.ask_registry(question, |it| it.open_manifests(source, attestor))
    }
}
