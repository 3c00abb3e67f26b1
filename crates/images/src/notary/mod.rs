//! Notary signatures, at the specification's `strict` level: integrity, authenticity, authentic
//! timestamp, expiry and revocation are all enforced.

mod envelope;

use jiff::Timestamp;
use kanon_api::trust::Failure;
use kanon_value::Str;
use x509_cert::der::oid::db::rfc5280;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, KeyUsages};

use self::envelope::Envelope;
use crate::client::{Verification, check_annotations};
use crate::pki::{Certificate, revocation, timestamp};
use crate::registry::{Digest, MAX_ITEMS, Repository};
use crate::{Result, parse_json, refuse};

const SIGNATURE_TYPE: &str = "application/vnd.cncf.notary.signature";

pub struct Notary<'a> {
    repository: Repository<'a>,
    trusted: Vec<Certificate>,
    timestamp_authorities: Vec<Certificate>,
    annotations: &'a [(Str, Str)],
}

impl<'a> Notary<'a> {
    pub fn new(
        repository: Repository<'a>,
        trusted: &str,
        timestamps: &str,
        annotations: &'a [(Str, Str)],
    ) -> Result<Self> {
        let parse = |pem| {
            Certificate::all_in(pem)
                .map_err(|failure| failure.context("failed to parse certificates"))
        };
        let timestamp_authorities =
            if timestamps.is_empty() { Vec::new() } else { parse(timestamps)? };
        Ok(Self { repository, trusted: parse(trusted)?, timestamp_authorities, annotations })
    }

    pub async fn verify(&self, subject: &Digest) -> Result<Verification> {
        let signatures = self.repository.referrers(subject, &|kind| kind == SIGNATURE_TYPE).await?;
        let layers: Vec<_> =
            signatures.iter().filter_map(|(_, manifest)| manifest.layers.first()).collect();
        if layers.is_empty() {
            refuse!(
                "no signature is associated with {subject}, make sure the artifact was signed successfully"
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
        Err(crate::client::summarise(failures).context("signature verification failed"))
    }

    /// Returns the time at which the answer would change.
    async fn check(&self, envelope: &Envelope, subject: &Digest) -> Result<Option<Timestamp>> {
        let (target, chain) =
            (envelope.payload.at(&["targetArtifact"]), envelope.certificates.as_slice());
        if target.str_at(&["digest"]) != subject.as_str() {
            refuse!("the signature is of another artifact");
        }
        if !chain.iter().any(|certificate| self.trusted.contains(certificate)) {
            refuse!("signature is not produced by a trusted signer");
        }
        check_chain(chain)?;
        let now = Timestamp::now();
        if let Some(expiry) = envelope.expiry.filter(|expiry| *expiry <= now) {
            refuse!("digital signature has expired on {expiry}");
        }
        let (time, chain_end) = match &envelope.timestamp {
            _ if self.timestamp_authorities.is_empty() => {
                (now, chain.iter().map(Certificate::not_after).min())
            }
            Some(token) => {
                (timestamp::verify(token, &envelope.signature, &self.timestamp_authorities)?, None)
            }
            None => refuse!("no timestamp countersignature was found in the signature envelope"),
        };
        chain.iter().try_for_each(|certificate| certificate.check_valid_at(time))?;
        check_annotations(target.at(&["annotations"]), self.annotations)?;
        for (certificate, issuer) in chain.iter().zip(chain.iter().skip(1)).rev() {
            revocation::check(
                &*self.repository.client.options.policy_transport,
                certificate,
                issuer,
            )
            .await?;
        }
        Ok(envelope.expiry.into_iter().chain(chain_end).min())
    }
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
        let read = async {
            let until = match notary {
                Some(notary) => notary.verify(&digest).await?.until,
                None => None,
            };
            let [layer] = manifest.layers.as_slice() else {
                refuse!("a referrer must have exactly one layer")
            };
            let bytes = repository.blob(layer).await?;
            Ok(Verification {
                statements: vec![parse_json(&bytes, "the referrer")?],
                bytes: bytes.len(),
                until,
            })
        };
        match read.await {
            Err(failure) => failures.push(failure),
            proof => return proof,
        }
    }
    if failures.is_empty() {
        failures.push(Failure::Refused(format!(
            "no matching attestations found with type {artifact_type}"
        )));
    }
    Err(crate::client::summarise(failures))
}

/// The specification's rules for a chain: in order, from a code-signing leaf to a self-signed root.
fn check_chain(chain: &[Certificate]) -> Result<()> {
    const NOT_CODE_SIGNING: [x509_cert::spki::ObjectIdentifier; 5] = [
        rfc5280::ID_KP_SERVER_AUTH,
        rfc5280::ID_KP_CLIENT_AUTH,
        rfc5280::ID_KP_EMAIL_PROTECTION,
        rfc5280::ID_KP_TIME_STAMPING,
        rfc5280::ID_KP_OCSP_SIGNING,
    ];
    for (position, certificate) in chain.iter().enumerate() {
        let name = certificate.name();
        if !certificate.is_issued_by(chain.get(position + 1).unwrap_or(certificate)) {
            refuse!("the certificate chain is broken at {name:?}");
        }
        let usage = certificate.extension::<KeyUsage>().map(|usage| usage.0).unwrap_or_default();
        let fits = match position.checked_sub(1) {
            None => {
                !certificate.is_authority()
                    && usage.contains(KeyUsages::DigitalSignature)
                    && (usage - KeyUsages::DigitalSignature - KeyUsages::NonRepudiation).is_empty()
                    && !certificate.usages().iter().any(|usage| NOT_CODE_SIGNING.contains(usage))
            }
            Some(authorities_below) => {
                let allows = |limit: u8| usize::from(limit) >= authorities_below;
                let constraints = certificate.extension::<BasicConstraints>();
                usage.contains(KeyUsages::KeyCertSign)
                    && constraints.is_some_and(|found| {
                        found.ca && found.path_len_constraint.is_none_or(allows)
                    })
            }
        };
        if !fits {
            refuse!(
                "certificate {name:?} may not {}",
                if position == 0 { "sign code" } else { "issue this chain" }
            );
        }
    }
    Ok(())
}
