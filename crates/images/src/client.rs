use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::trust::{
    Answer, Check, Credentials, Failure, Image, ImageData, Reuse, Scheme, SecretName, TrustRoot,
};
use kanon_value::{Str, Value};
use tokio::time::Instant;

use crate::cache::{Cache, Keep};
use crate::cloud::Clouds;
use crate::keys::FetchedKey;
use crate::notary::{self, Notary};
use crate::registry::{Artifact, Connections, Layer, Location, Repository, TagOrDigest};
use crate::{Network, Result, SecretData, Secrets, Transport, cosign, refuse, trust_root};

/// A parsed JSON document takes about this many times the bytes of its text.
const PARSED_SIZE: usize = 3;
const MAX_REASONS: usize = 5;

pub struct Options {
    /// For registries, clouds and the operator's TUF mirror.
    pub transport: Arc<dyn Transport>,
    /// For the addresses that a policy or a certificate gives.
    pub policy_transport: Arc<dyn Transport>,
    pub secrets: Option<Arc<dyn Secrets>>,
    /// Used after a policy's own.
    pub credentials: Credentials,
    pub trust_root: TrustRoot,
    /// How many verdicts are kept, and for how long.
    pub cache_size: usize,
    pub cache_lifetime: Duration,
    /// The variables that configure Docker, the clouds and a private Sigstore.
    pub environment: HashMap<String, String>,
}

impl Options {
    /// The defaults, with no Secrets and an empty environment.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self {
            policy_transport: transport.clone(),
            transport,
            secrets: None,
            credentials: Credentials::default(),
            trust_root: TrustRoot::Configured,
            cache_size: 1000,
            cache_lifetime: Duration::from_secs(3600),
            environment: HashMap::new(),
        }
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

/// The real network and this process's environment.
impl Default for Options {
    fn default() -> Self {
        let variables = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self { environment: variables.collect(), ..Self::new(Arc::new(Network::default())) }
    }
}

/// A successful verification.
#[derive(Default)]
pub(crate) struct Verification {
    pub statements: Vec<Value>,
    /// The length of their text.
    pub bytes: usize,
    /// When a certificate or signature that it rests on expires.
    pub until: Option<Timestamp>,
}

pub struct Client {
    pub(crate) options: Options,
    pub(crate) connections: Connections,
    pub(crate) clouds: Clouds,
    pub(crate) secrets: Cache<SecretName, Result<Arc<SecretData>>>,
    pub(crate) roots: trust_root::Sources,
    pub(crate) searches: Cache<cosign::SignatureLocation, cosign::FoundSignatures>,
    pub(crate) keys: Cache<Str, Result<FetchedKey>>,
    tags: Cache<Image, Result<Str>>,
    descriptions: Cache<Image, Result<ImageData>>,
    /// The key holds the digest, the public key itself, and every other setting.
    verdicts: Cache<Check, Result<Vec<Value>>>,
}

impl Client {
    pub fn new(options: Options) -> Self {
        Self {
            connections: Connections::default(),
            clouds: Clouds::new(&options),
            secrets: Cache::new(64),
            roots: trust_root::Sources::default(),
            searches: Cache::new(0),
            keys: Cache::new(256),
            tags: Cache::new(0),
            descriptions: Cache::new(options.cache_size),
            verdicts: Cache::new(options.cache_size),
            options,
        }
    }

    /// The digest that `image` has now. A tag can move, so the answer is never kept.
    pub async fn resolve(&self, image: &Image) -> Result<Str> {
        let (location, target) = Location::of(image)?;
        let resolve = Box::pin(async {
            Ok(self.repository(&location).resolve(&target).await?.as_str().into())
        });
        self.tags.get_or_load(image, Duration::ZERO, resolve).await
    }

    pub async fn describe(&self, image: &Image) -> Result<ImageData> {
        let (location, _) = Location::of(image)?;
        let pinned =
            Image { reference: location.with_digest(&self.resolve(image).await?), ..image.clone() };
        let describe = Box::pin(async {
            let data =
                async { self.repository(&location).describe(&Location::of(&pinned)?.1).await }
                    .await;
            let keep = data.as_ref().map_or(Keep::NOT, |data| {
                let length: usize = [&data.index, &data.manifest, &data.config]
                    .map(|part| part.to_string().len())
                    .iter()
                    .sum();
                Keep { lifetime: self.options.cache_lifetime, bytes: length * PARSED_SIZE }
            });
            (data, keep)
        });
        self.descriptions.get_usable_or_load(&pinned, |_| true, describe).await
    }

    pub async fn verify(&self, check: &Check, reuse: Reuse) -> Answer {
        let started = Instant::now();
        let answer = self.answer(check, reuse).await;
        // The key may have been replaced since it was fetched.
        let is_refused = matches!(answer.verdict, Err(Failure::Refused(_))) && !answer.reused;
        if is_refused && self.forget_key(&check.attestor, started) {
            let again = self.answer(check, Reuse::PassesAndRefusals).await;
            // With the same key, what is kept is the refusal from a moment ago.
            return Answer { reused: again.reused && again.verdict != answer.verdict, ..again };
        }
        answer
    }

    async fn answer(&self, check: &Check, reuse: Reuse) -> Answer {
        let check = match self.with_key(&check.attestor).await {
            Ok(Cow::Borrowed(_)) => Cow::Borrowed(check),
            Ok(Cow::Owned(attestor)) => Cow::Owned(Check { attestor, ..check.clone() }),
            Err(failure) => return Answer { verdict: Err(failure), reused: false },
        };
        let mut reused = false;
        let usable = |verdict: &Result<_>| {
            reused = reuse.allows(verdict);
            reused
        };
        let load = async {
            let proof = Box::pin(self.prove(&check)).await;
            let keep = self.keep(&proof);
            (proof.map(|proof| proof.statements), keep)
        };
        let verdict = self.verdicts.get_usable_or_load(&check, usable, load).await;
        Answer { verdict, reused }
    }

    /// The layers whose media type is `wanted`.
    pub async fn pull(&self, image: &Image, wanted: &dyn Fn(&str) -> bool) -> Result<Vec<Layer>> {
        let (location, target) = Location::of(image)?;
        self.repository(&location).pull(&target, wanted).await
    }

    /// Returns the artifact's digest.
    pub async fn push(&self, image: &Image, artifact: &Artifact) -> Result<Str> {
        let (location, target) = Location::of(image)?;
        Ok(self.repository(&location).push(&target, artifact).await?.as_str().into())
    }

    fn repository<'a>(&'a self, location: &'a Location) -> Repository<'a> {
        Repository { client: self, location }
    }

    fn keep(&self, proof: &Result<Verification>) -> Keep {
        let lifetime = self.options.cache_lifetime;
        match proof {
            Err(Failure::Unavailable(_)) => Keep::NOT,
            Err(Failure::Refused(_)) => Keep::small(lifetime),
            Ok(Verification { bytes, until, .. }) => {
                let left = until.map(|until| {
                    until.duration_since(Timestamp::now()).try_into().unwrap_or_default()
                });
                Keep {
                    lifetime: lifetime.min(left.unwrap_or(lifetime)),
                    bytes: bytes * PARSED_SIZE,
                }
            }
        }
    }

    async fn prove(&self, Check { image, attestor, attestation }: &Check) -> Result<Verification> {
        let (home, TagOrDigest::Digest(subject)) = Location::of(image)? else {
            refuse!("the image has no digest")
        };
        let location = match attestor.repository.as_str() {
            "" => home.clone(),
            other => Location::parse(other, &image.credentials)?.0,
        };
        let home = self.repository(&home);
        let (repository, subject, annotations) =
            (self.repository(&location), &subject, attestor.annotations.as_slice());
        match (&attestor.scheme, attestation.as_deref()) {
            (Scheme::Cosign(trust), predicate_type) => {
                cosign::Question { home, repository, subject, trust, annotations, predicate_type }
                    .answer()
                    .await
            }
            (Scheme::Notary { certificates, timestamp_certificates }, artifact_type) => {
                let notary =
                    Notary::new(repository, certificates, timestamp_certificates, annotations)?;
                match artifact_type {
                    Some(artifact_type) => {
                        notary::referrer(repository, subject, artifact_type, Some(&notary)).await
                    }
                    None => notary.verify(&home.descriptor(subject).await?).await,
                }
            }
            (Scheme::Unsigned, Some(artifact_type)) => {
                notary::referrer(repository, subject, artifact_type, None).await
            }
            (Scheme::Unsigned, None) => refuse!("the attestor names no signer"),
        }
    }
}

pub(crate) fn check_annotations(signed: &Value, wanted: &[(Str, Str)]) -> Result<()> {
    if !wanted.iter().all(|(key, value)| signed.at(&[key]).as_str() == Some(value)) {
        refuse!("no signature matched the required annotations");
    }
    Ok(())
}

/// Why none of an image's signatures would do, at a length that fits in a message.
pub(crate) fn summarise(mut failures: Vec<Failure>) -> Failure {
    failures.sort_by_cached_key(|failure| (!failure.is_unavailable(), failure.to_string()));
    failures.dedup();
    failures.truncate(MAX_REASONS);
    Failure::join(&failures)
}
