//! Cosign's signatures and attestations: where they are stored, and what they must say.

mod evidence;
mod identity;
mod rekor;
mod verifier;

use std::sync::Arc;
use std::time::Duration;

use kanon_api::trust::{Cosign, Failure, Layout};
use kanon_value::{Str, Value};

use self::evidence::Content;
pub use self::evidence::Evidence;
pub use self::verifier::Verifier;
use crate::client::{Verification, check_annotations, summarise};
use crate::registry::{Digest, Location, MAX_ITEMS, Repository, TagOrDigest};
use crate::{Result, parse_json, refuse};

const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNATURE_TYPE: &str = "application/vnd.dev.cosign.artifact.sig.v1+json";
/// The predicate of the bundles that `cosign sign` makes.
const SIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// Where signatures may be stored. Attestors that read one location at the same time share the
/// download.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct SignatureLocation {
    location: Location,
    subject: Digest,
    /// `None` for the referrers.
    tag: Option<Str>,
    predicate_type: Option<Str>,
}

/// Each is a signature, or why it cannot be read.
pub type FoundSignatures = Result<Arc<Vec<Result<Evidence>>>>;

pub struct Question<'a> {
    pub repository: Repository<'a>,
    pub subject: &'a Digest,
    pub trust: &'a Cosign,
    pub annotations: &'a [(Str, Str)],
    /// `None` asks for a signature of the image.
    pub predicate_type: Option<&'a str>,
}

impl Question<'_> {
    pub async fn answer(&self) -> Result<Verification> {
        let verifier = Verifier::new(self.repository.client, self.trust).await?;
        let tag = Some(self.subject.tag(
            &self.trust.tag_prefix,
            if self.predicate_type.is_some() { ".att" } else { ".sig" },
        ));
        let places = match self.trust.layout {
            Layout::TagsFirst => vec![tag, None],
            Layout::BundlesFirst => vec![None, tag],
            Layout::BundlesOnly => vec![None],
        };
        let mut failures = Vec::new();
        for tag in places {
            match self.search(tag).await {
                Ok(found) => {
                    if let Some(proof) = self.examine(&verifier, &found, &mut failures).await {
                        return proof;
                    }
                }
                Err(failure) if failure.is_unavailable() => return Err(failure),
                Err(failure) => failures.push(failure),
            }
        }
        Err(match (self.predicate_type, failures.is_empty()) {
            (None, true) => Failure::refused("no signatures found"),
            (None, false) => summarise(failures).context("no matching signatures"),
            (Some(wanted), true) => {
                Failure::Refused(format!("attestions not found for predicate type {wanted}"))
            }
            (Some(_), false) => summarise(failures).context("no matching attestations"),
        })
    }

    /// One signature is enough. Conditions must hold for every attestation, so none may be missed.
    async fn examine(
        &self,
        verifier: &Verifier<'_>,
        found: &[Result<Evidence>],
        failures: &mut Vec<Failure>,
    ) -> Option<Result<Verification>> {
        let mut proof = Verification::default();
        for evidence in found {
            let checked = async {
                let evidence = evidence.as_ref().map_err(Clone::clone)?;
                let Some(signed_content) = self.signed_content(evidence)? else { return Ok(None) };
                let until = verifier.verify(evidence, self.subject).await?;
                check_annotations(&signed_content.annotations, self.annotations)?;
                Ok::<_, Failure>(Some((signed_content, until)))
            };
            match checked.await {
                Ok(None) => {}
                Ok(Some((_, until))) if self.predicate_type.is_none() => {
                    return Some(Ok(Verification { until, ..proof }));
                }
                Ok(Some((signed_content, until))) => {
                    proof.until = proof.until.into_iter().chain(until).min();
                    proof.bytes += signed_content.bytes;
                    proof.statements.push(signed_content.statement);
                }
                Err(failure) if failure.is_unavailable() && self.predicate_type.is_some() => {
                    return Some(Err(failure));
                }
                Err(failure) => failures.push(failure),
            }
        }
        (!proof.statements.is_empty()).then_some(Ok(proof))
    }

    /// What `evidence` says about the image, or `None` if it is not the kind of thing asked for.
    fn signed_content(&self, evidence: &Evidence) -> Result<Option<SignedContent>> {
        if self.trust.layout == Layout::BundlesOnly && !evidence.is_bundle() {
            return Ok(None);
        }
        match (&evidence.content, self.predicate_type) {
            (Content::Message(_) | Content::Manifest, Some(_)) => Ok(None),
            (Content::Manifest, None) => Ok(Some(SignedContent::default())),
            (Content::Message(payload), None) => {
                let payload = parse_json(payload, "the signed payload")?;
                // Go reads JSON keys in any case, and early versions of cosign capitalised them.
                let [digest, early] = [
                    ["critical", "image", "docker-manifest-digest"],
                    ["Critical", "Image", "Docker-manifest-digest"],
                ];
                if ![digest, early].iter().any(|path| payload.str_at(path) == self.subject.as_str())
                {
                    refuse!("invalid or missing digest in claim: {}", payload.str_at(&digest));
                }
                let annotations = payload
                    .get("optional")
                    .or(payload.get("Optional"))
                    .cloned()
                    .unwrap_or_default();
                Ok(Some(SignedContent { annotations, ..SignedContent::default() }))
            }
            (Content::Envelope { .. }, None) if !evidence.is_bundle() => Ok(None),
            (Content::Envelope { payload_type, payload, .. }, _) => {
                if payload_type != "application/vnd.in-toto+json" {
                    refuse!("invalid payloadType {payload_type} on envelope");
                }
                let statement = parse_json(payload, "the statement")?;
                if self
                    .wanted_predicate()
                    .is_some_and(|wanted| wanted != statement.str_at(&["predicateType"]))
                {
                    return Ok(None);
                }
                let (algorithm, hex) = self.subject.parts();
                let Some(subject) = statement
                    .list_at(&["subject"])
                    .iter()
                    .find(|one| one.str_at(&["digest", algorithm]) == hex)
                else {
                    refuse!("no matching subject digest found");
                };
                Ok(Some(SignedContent {
                    annotations: subject.at(&["annotations"]).clone(),
                    bytes: payload.len(),
                    statement,
                }))
            }
        }
    }

    fn wanted_predicate(&self) -> Option<&str> {
        self.predicate_type.or((self.trust.layout == Layout::TagsFirst).then_some(SIGN_PREDICATE))
    }

    async fn search(&self, tag: Option<Str>) -> FoundSignatures {
        let (location, subject) = (self.repository.location.clone(), self.subject.clone());
        let search = SignatureLocation {
            location,
            subject,
            tag,
            predicate_type: self.wanted_predicate().map(Into::into),
        };
        let fetch = Box::pin(async { search.fetch(self.repository).await.map(Arc::new) });
        self.repository.client.searches.get_or_load(&search, Duration::ZERO, fetch).await
    }
}

#[derive(Default)]
struct SignedContent {
    statement: Value,
    annotations: Value,
    bytes: usize,
}

impl SignatureLocation {
    async fn fetch(&self, repository: Repository<'_>) -> Result<Vec<Result<Evidence>>> {
        let manifests = match &self.tag {
            Some(tag) => Vec::from_iter(repository.manifest(&TagOrDigest::Tag(tag.clone())).await?),
            None => {
                let wanted = |kind: &str| kind.starts_with(BUNDLE_TYPE) || kind == SIGNATURE_TYPE;
                repository
                    .referrers(&self.subject, &wanted)
                    .await?
                    .into_iter()
                    .map(|(_, manifest)| manifest)
                    .collect()
            }
        };
        // The labels are not signed. They only save fetching an SBOM to read a signature.
        let may_be_wanted = |label: Option<&String>| {
            label.zip(self.predicate_type.as_ref()).is_none_or(|(label, wanted)| label == wanted)
        };
        let layers: Vec<_> = (manifests.iter())
            .filter(|manifest| {
                may_be_wanted(manifest.annotations.get("dev.sigstore.bundle.predicateType"))
            })
            .flat_map(|manifest| &manifest.layers)
            .filter(|layer| may_be_wanted(layer.annotations.get("predicateType")))
            .collect();
        let contents = repository.blobs(&layers, MAX_ITEMS).await?;
        let read = |(layer, bytes): (&&crate::registry::Descriptor, Result<bytes::Bytes>)| {
            if layer.media_type.starts_with(BUNDLE_TYPE) {
                Evidence::of_bundle(&bytes?)
            } else {
                Evidence::of_layer(layer, bytes?)
            }
        };
        Ok(layers.iter().zip(contents).map(read).collect())
    }
}
