//! Notary signatures, at the specification's `strict` level: integrity, authenticity, authentic
//! timestamp, expiry and revocation are all enforced.

mod chain;
pub mod envelope;
pub mod trust;

use jiff::Timestamp;
use kanon_api::trust::Failure;
use kanon_value::{Str, Value};

use self::envelope::Envelope;
use self::trust::TrustStores;
use crate::client::{Verification, check_annotations, summarise};
use crate::gzip::gunzip;
use crate::pki::revocation;
use crate::registry::{Descriptor, Digest, MAX_ITEMS, Manifest, Repository};
use crate::{Result, parse_json, refuse};

const SIGNATURE_TYPE: &str = "application/vnd.cncf.notary.signature";

pub struct Notary<'a> {
    /// Where the signatures are.
    repository: Repository<'a>,
    stores: TrustStores,
    annotations: &'a [(Str, Str)],
}

impl<'a> Notary<'a> {
    pub fn new(
        repository: Repository<'a>,
        trusted: &str,
        timestamps: &str,
        annotations: &'a [(Str, Str)],
    ) -> Result<Self> {
        Ok(Self { repository, stores: TrustStores::parse(trusted, timestamps)?, annotations })
    }

    pub async fn verify(&self, subject: &Descriptor) -> Result<Verification> {
        let digest = Digest::parse(&subject.digest)?;
        let signatures = self.repository.referrers(&digest, &|kind| kind == SIGNATURE_TYPE).await?;
        let layers: Vec<_> =
            signatures.iter().filter_map(|(_, manifest)| manifest.layers.first()).collect();
        if layers.is_empty() {
            refuse!(
                "no signature is associated with {digest}, make sure the artifact was signed successfully"
            );
        }
        let mut failures = Vec::new();
        for (layer, bytes) in layers.iter().zip(self.repository.blobs(&layers, MAX_ITEMS).await?) {
            let verified =
                async { self.check(&Envelope::open(&layer.media_type, &bytes?)?, subject).await };
            match verified.await {
                Ok(until) => return Ok(Verification { until, ..Verification::default() }),
                Err(failure) => failures.push(failure),
            }
        }
        Err(summarise(failures).context("signature verification failed"))
    }

    /// Returns the time at which the answer would change.
    async fn check(&self, envelope: &Envelope, subject: &Descriptor) -> Result<Option<Timestamp>> {
        let target = envelope.payload.at(&["targetArtifact"]);
        check_target(target, subject)?;
        let trusted = self.stores.check(envelope)?;
        check_annotations(target.at(&["annotations"]), self.annotations)?;
        let transport = &*self.repository.client.options.policy_transport;
        revocation::check(transport, &[&envelope.certificates, &trusted.timestamp_chain]).await?;
        Ok(trusted.until)
    }
}

fn check_target(target: &Value, subject: &Descriptor) -> Result<()> {
    if target.str_at(&["digest"]) != subject.digest {
        refuse!("the signature is of another artifact");
    }
    let size = target.at(&["size"]).as_i64().and_then(|size| usize::try_from(size).ok());
    if size != Some(subject.size) || target.str_at(&["mediaType"]) != subject.media_type {
        refuse!("the signature gives the artifact another size or media type");
    }
    Ok(())
}

/// The content of the first referrer of `artifact_type` that `notary`, if there is one, accepts.
pub async fn referrer(
    repository: Repository<'_>,
    subject: &Digest,
    artifact_type: &str,
    notary: Option<&Notary<'_>>,
) -> Result<Verification> {
    let mut failures = Vec::new();
    for (digest, manifest) in repository.referrers(subject, &|kind| kind == artifact_type).await? {
        match read_referrer(repository, &digest, &manifest, notary).await {
            // After an outage this may still be the first, and a later one may say otherwise.
            Err(failure) if !failure.is_unavailable() => failures.push(failure),
            answer => return answer,
        }
    }
    if failures.is_empty() {
        failures.push(Failure::Refused(format!(
            "no matching attestations found with type {artifact_type}"
        )));
    }
    Err(summarise(failures))
}

async fn read_referrer(
    repository: Repository<'_>,
    digest: &Digest,
    manifest: &Manifest,
    notary: Option<&Notary<'_>>,
) -> Result<Verification> {
    let [layer] = manifest.layers.as_slice() else {
        refuse!("a referrer must have exactly one layer")
    };
    let until = match notary {
        Some(notary) => notary.verify(&repository.descriptor(digest).await?).await?.until,
        None => None,
    };
    let content = gunzip(&repository.blob(layer).await?)?;
    let statements = vec![parse_json(&content, "the referrer")?];
    Ok(Verification { statements, bytes: content.len(), until })
}
