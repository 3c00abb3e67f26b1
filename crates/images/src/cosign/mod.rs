//! Cosign's signatures and attestations: where they are stored, and what they must say.

mod envelope_entry;
mod evidence;
mod identity;
mod rekor;
mod verifier;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::trust::{Cosign, Layout};
use kanon_value::{Str, Value};

use self::evidence::Content;
pub use self::evidence::Evidence;
use self::verifier::Signed;
pub use self::verifier::Verifier;
use crate::client::{Verification, check_annotations, summarise};
use crate::registry::{Digest, Location, MAX_ITEMS, Manifest, Repository, TagOrDigest};
use crate::{Result, parse_json, refuse};

const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNATURE_TYPE: &str = "application/vnd.dev.cosign.artifact.sig.v1+json";
const CREATED: &str = "org.opencontainers.image.created";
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

pub struct Signatures {
    /// Each is a signature, or why it cannot be read.
    all: Vec<Result<Evidence>>,
    /// Those of other predicate types count too.
    has_bundles: bool,
}

pub type FoundSignatures = Result<Arc<Signatures>>;

pub struct Question<'a> {
    /// Where the image is.
    pub home: Repository<'a>,
    /// Where its signatures are.
    pub repository: Repository<'a>,
    pub subject: &'a Digest,
    pub trust: &'a Cosign,
    pub annotations: &'a [(Str, Str)],
    /// `None` asks for a signature of the image.
    pub predicate_type: Option<&'a str>,
}

impl Question<'_> {
    /// One signature is enough. Conditions must hold for every attestation, so none may be missed.
    pub async fn answer(&self) -> Result<Verification> {
        let verifier = Verifier::new(self.repository.client, self.trust).await?;
        let is_attestation = self.predicate_type.is_some();
        let suffix = if is_attestation { ".att" } else { ".sig" };
        let tag = Some(self.subject.tag(&self.trust.tag_prefix, suffix));
        let places = match self.trust.layout {
            Layout::TagsFirst => vec![tag, None],
            Layout::BundlesFirst => vec![None, tag],
            Layout::BundlesOnly => vec![None],
        };
        let (mut verified, mut failures) = (Vec::new(), Vec::new());
        for tag in places {
            let found = match self.search(tag).await {
                Ok(found) => found,
                Err(failure) if failure.is_unavailable() || is_attestation => return Err(failure),
                Err(failure) => {
                    failures.push(failure);
                    continue;
                }
            };
            for evidence in &found.all {
                match self.examine(&verifier, evidence).await {
                    Ok(None) => {}
                    Ok(Some(Verified { signed: Signed { until, .. }, .. })) if !is_attestation => {
                        return Ok(Verification { until, ..Verification::default() });
                    }
                    Ok(Some(attestation)) => verified.push(attestation),
                    Err(failure) if failure.is_unavailable() && is_attestation => {
                        return Err(failure);
                    }
                    Err(failure) => failures.push(failure),
                }
            }
            // As in cosign 3, an older signature does not make up for bundles that fail.
            if self.trust.layout == Layout::BundlesFirst && found.has_bundles && verified.is_empty()
            {
                break;
            }
        }
        match (self.predicate_type, failures.is_empty()) {
            _ if !verified.is_empty() => Ok(oldest_first(verified)),
            (None, true) => refuse!("no signatures found"),
            (None, false) => Err(summarise(failures).context("no matching signatures")),
            (Some(wanted), true) => refuse!("attestions not found for predicate type {wanted}"),
            (Some(_), false) => Err(summarise(failures).context("no matching attestations")),
        }
    }

    /// `None` if `evidence` is not the kind of thing asked for.
    async fn examine(
        &self,
        verifier: &Verifier<'_>,
        evidence: &Result<Evidence>,
    ) -> Result<Option<Verified>> {
        let evidence = evidence.as_ref().map_err(Clone::clone)?;
        let Some(content) = self.signed_content(evidence)? else { return Ok(None) };
        let signed = verifier.verify(evidence, self.subject).await?;
        check_annotations(&content.annotations, self.annotations)?;
        // Whoever names the image chooses the digest, and a signature of a free hash can be forged.
        if matches!(evidence.content, Content::Manifest) {
            self.home.descriptor(self.subject).await?;
        }
        Ok(Some(Verified {
            content,
            signed,
            created: evidence.created,
            is_bundle: evidence.is_bundle(),
        }))
    }

    /// What `evidence` says about the image, or `None` if it is not the kind of thing asked for.
    fn signed_content(&self, evidence: &Evidence) -> Result<Option<SignedContent>> {
        if self.trust.layout == Layout::BundlesOnly && !evidence.is_bundle() {
            return Ok(None);
        }
        match (&evidence.content, self.predicate_type) {
            (Content::Message(_) | Content::Manifest, Some(_)) => Ok(None),
            (Content::Manifest, None) if self.trust.layout == Layout::BundlesOnly => {
                Ok(Some(SignedContent::default()))
            }
            (Content::Manifest, None) => refuse!("bundle does not contain a DSSE envelope"),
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

struct Verified {
    content: SignedContent,
    signed: Signed,
    created: Option<Timestamp>,
    is_bundle: bool,
}

/// A policy that reads one statement reads the last. Without signing times, bundles are the newer,
/// and go by their manifests' dates: registries list them in no order.
fn oldest_first(mut verified: Vec<Verified>) -> Verification {
    let has_times = verified.iter().all(|it| it.signed.time.is_some());
    verified.sort_by_key(|it| (it.signed.time.filter(|_| has_times), it.is_bundle, it.created));
    Verification {
        until: verified.iter().filter_map(|it| it.signed.until).min(),
        bytes: verified.iter().map(|it| it.content.bytes).sum(),
        statements: verified.into_iter().map(|it| it.content.statement).collect(),
    }
}

impl SignatureLocation {
    async fn fetch(&self, repository: Repository<'_>) -> Result<Signatures> {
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
        let dated = |manifest: &Manifest| manifest.annotations.get(CREATED)?.parse().ok();
        let (layers, dates): (Vec<_>, Vec<_>) = (manifests.iter())
            .filter(|manifest| {
                may_be_wanted(manifest.annotations.get("dev.sigstore.bundle.predicateType"))
            })
            .flat_map(|manifest| manifest.layers.iter().map(|layer| (layer, dated(manifest))))
            .filter(|(layer, _)| may_be_wanted(layer.annotations.get("predicateType")))
            .unzip();
        let contents = repository.blobs(&layers, MAX_ITEMS).await?;
        let read = |(layer, bytes): (&&crate::registry::Descriptor, Result<bytes::Bytes>)| {
            if layer.media_type.starts_with(BUNDLE_TYPE) {
                Evidence::of_bundle(&bytes?)
            } else {
                Evidence::of_layer(layer, bytes?)
            }
        };
        Ok(Signatures {
            all: (layers.iter().zip(contents).map(read).zip(dates))
                .map(|(evidence, created)| Ok(Evidence { created, ..evidence? }))
                .collect(),
            has_bundles: manifests.iter().any(|it| it.artifact_type().starts_with(BUNDLE_TYPE)),
        })
    }
}
