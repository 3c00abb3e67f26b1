use std::cell::Cell;

use jiff::Timestamp;
use kanon_api::trust::{
    Answer, Attestor, Check, Failure, Image, ImageData, ManifestSource, Reuse, Scheme,
    SignedManifests,
};
use kanon_engine::images::ImageService;
use kanon_engine::{HttpRequest, HttpResponse, LookupError, Method};
use kanon_value::to_value;

use super::*;

/// Its answer to `/count` changes after two calls.
#[derive(Default)]
struct Changing(Cell<i64>);

impl Environment for Changing {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn random_seed(&self) -> u64 {
        fastrand::u64(..)
    }

    fn call_api(&self, _: Method, path: &str, _: Option<&Value>) -> Result<Value, LookupError> {
        match path {
            "/count" => Ok((self.0.replace(self.0.get() + 1) / 2).into()),
            "/secrets" => {
                Ok(value!({"kind": "SecretList", "items": [{"data": {"a": "Y2FuYXJ5"}}]}))
            }
            "/large" => Ok(value!({"kind": "Secret", "data": {"a": "a".repeat(MAX_BYTES)}})),
            _ => Err(LookupError::NotFound("no such path".into())),
        }
    }

    fn call_service(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        Ok(HttpResponse { status: 418, body: request.url.clone().into() })
    }

    fn global_context(&self, _: &str, projection: &str) -> Result<Value, LookupError> {
        let secrets = value!([{"kind": "Secret", "data": {"a": "Y2FuYXJ5"}}]);
        Ok(if projection.is_empty() { secrets } else { "canary".into() })
    }

    fn images(&self) -> Result<&dyn ImageService, LookupError> {
        Ok(self)
    }
}

impl ImageService for Changing {
    fn is_online(&self) -> bool {
        true
    }

    fn resolve(&self, _: &[Image]) -> Vec<Result<Str, Failure>> {
        vec![Ok("sha256:1".into()), Err(Failure::unavailable("down"))]
    }

    fn verify(&self, checks: &[Check], _: Reuse) -> Vec<Answer> {
        let is_trusted = checks[0].attestor.repository.is_empty();
        let verdict = if is_trusted { Ok(vec![1.into()]) } else { Err(Failure::refused("no")) };
        vec![Answer { verdict, reused: true }]
    }

    fn describe(&self, _: &Image) -> Result<ImageData, Failure> {
        Ok(ImageData {
            digest: "sha256:1".into(),
            config: value!({"a": 1}),
            ..ImageData::default()
        })
    }

    fn open_manifests(&self, _: &ManifestSource, _: &Attestor) -> Result<SignedManifests, Failure> {
        Ok(SignedManifests { documents: vec![1.into()], signer: "ci".into() })
    }
}

fn ask_everything(environment: &dyn Environment) -> String {
    let paths = ["/count", "/count", "/count", "/missing"];
    let api = paths.map(|path| environment.call_api(Method::Get, path, None));
    let call = |url: &str| HttpRequest { url: url.into(), ..HttpRequest::default() };
    let services = ["[1]", "not JSON"].map(|url| environment.call_service(&call(url)));
    let (registry, image) = (environment.images().unwrap(), Image::default());
    let attestor = |repository: &str| Attestor {
        scheme: Scheme::Unsigned,
        repository: repository.into(),
        annotations: Vec::new(),
    };
    let check = |it| Check { image: image.clone(), attestor: attestor(it), attestation: None };
    let images = (
        registry.resolve(&[image.clone(), image.clone()]),
        ["", "other"].map(|it| registry.verify(&[check(it)], Reuse::Passes)),
        registry.describe(&image),
        registry.open_manifests(&ManifestSource::Image(image.clone()), &attestor("")),
    );
    format!("{:?}", (api, services, images, [(); 2].map(|()| environment.random_seed())))
}

#[test]
fn stored_lookups_are_answered_as_they_were_and_in_order() {
    let mut transcript = Transcript::new(true);
    let then = transcript.of(&Changing::default(), ask_everything);
    let stored = Vec::<Lookup>::deserialize(&to_value(transcript.lookups()).unwrap()).unwrap();
    let playback = Playback::new(Timestamp::UNIX_EPOCH, &stored);
    assert_eq!(ask_everything(&playback.environment()), then);
    let other = playback.environment().call_api(Method::Post, "/count", None);
    assert_eq!(other, Err(LookupError::Failed("POST /count was not recorded".into())));
}

#[test]
fn secrets_that_were_looked_up_are_redacted_also_when_nothing_is_kept() {
    let redacted = |path| {
        let mut transcript = Transcript::new(false);
        transcript.of(&Changing::default(), |it| it.call_api(Method::Get, path, None)).unwrap();
        assert!(transcript.lookups().is_empty());
        transcript.redactor([]).redact("a canary".into())
    };
    assert_eq!(
        ["/count", "/secrets", "/large"].map(redacted),
        ["a canary", "a **REDACTED**", "**REDACTED**"]
    );
}

#[test]
fn a_projection_of_secrets_is_not_kept() {
    let mut transcript = Transcript::new(true);
    transcript.of(&Changing::default(), |it| it.global_context("e", "decoded")).unwrap();
    assert!(transcript.lookups().is_empty());
    assert_eq!(transcript.redactor([]).redact("canary".into()), "**REDACTED**");
}
