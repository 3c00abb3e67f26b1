//! Whether one signature is authentic: its key, the time at which it was made, and its certificate.

use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::trust::{Cosign, Failure, HashAlgorithm, KeySource, Log, Signer};
use sigstore_verify::types::{Artifact, ArtifactDigest, Bundle, DerPublicKey, KindVersion, pae};
use sigstore_verify::{PublicKeyVerificationPolicy, VerificationPolicy};
use x509_cert::der::oid::db::rfc5280::ID_KP_CODE_SIGNING;

use super::evidence::{Content, Evidence, LogProof};
use super::identity;
use super::rekor::VerifiedSignature;
use crate::pki::{Certificate, PublicKey, sct, timestamp};
use crate::registry::Digest;
use crate::trust_root::{Authority, Root};
use crate::{Client, OrRefuse, Result, refuse};

pub struct Verifier<'a> {
    client: &'a Client,
    trust: &'a Cosign,
    /// The one key that may have signed, if the policy names one.
    key: Option<PublicKey>,
    roots: Option<Authority>,
    timestamp_authority: Option<Authority>,
}

impl<'a> Verifier<'a> {
    /// Keys that are stored elsewhere must have been fetched.
    pub async fn new(client: &'a Client, trust: &'a Cosign) -> Result<Self> {
        let authority = |pem: &str, what: &str| {
            let parsed = (!pem.is_empty()).then(|| Authority::from_pem(pem)).transpose();
            parsed.map_err(|failure| failure.context(format_args!("failed to load {what}")))
        };
        let timestamp_authority = authority(&trust.timestamp_chain, "the TSA certificate chain")?;
        let mut verifier = Self { client, trust, key: None, roots: None, timestamp_authority };
        match &trust.signer {
            Signer::Key(KeySource::Pem(pem)) => {
                let key = PublicKey::from_pem(pem)
                    .map_err(|failure| failure.context("failed to load public key from PEM"))?;
                verifier.key = Some(key);
            }
            Signer::Key(_) => refuse!("the key was not fetched"),
            Signer::Authority { roots, .. } => {
                verifier.roots = authority(roots, "Root certificates")?
            }
            Signer::Certificate { certificate, chain } => {
                let certificates = authority(certificate, "the certificate")?
                    .map(|all| all.certificates)
                    .unwrap_or_default();
                let Some((leaf, intermediates)) = certificates.split_first() else {
                    refuse!("the certificate is empty")
                };
                verifier.roots = authority(chain, "the certificate chain")?;
                if verifier.roots.is_some() {
                    verifier.check_certificate(leaf, intermediates, &[leaf.not_before()]).await?;
                }
                verifier.key = Some(leaf.key()?);
            }
        }
        Ok(verifier)
    }

    /// `subject` is what a bundle must be about. Returns the time at which the answer would change.
    pub async fn verify(&self, evidence: &Evidence, subject: &Digest) -> Result<Option<Timestamp>> {
        let key = match (&self.key, evidence.certificates.first()) {
            (Some(key), _) => key.clone(),
            (None, Some(leaf)) => leaf.key()?,
            (None, None) => refuse!("no certificate found on signature"),
        };
        let Some(signature) =
            evidence.signatures.iter().find(|one| self.is_signature(one, &key, evidence, subject))
        else {
            refuse!("invalid signature when validating ASN.1 encoded signature");
        };
        let mut times = self.stamped_times(evidence, signature).await?;
        if !self.trust.rekor.ignored {
            times.extend(
                self.logged_time(&VerifiedSignature { evidence, signature, key: &key }, subject)
                    .await?,
            );
        }
        let Some((leaf, intermediates)) = evidence.certificates.split_first() else {
            return Ok(None);
        };
        if times.is_empty() && self.key.is_none() && !self.trust.rekor.ignored {
            refuse!("the signature has no trusted timestamp");
        }
        let until = times.is_empty().then(|| leaf.not_after());
        times.extend(until.map(|_| Timestamp::now()));
        if let Signer::Authority { identities, extensions, .. } = &self.trust.signer {
            self.check_certificate(leaf, intermediates, &times).await?;
            identity::check(leaf, identities, extensions)?;
        } else {
            times.iter().try_for_each(|time| leaf.check_valid_at(*time))?;
        }
        Ok(until)
    }

    fn is_signature(
        &self,
        signature: &[u8],
        key: &PublicKey,
        evidence: &Evidence,
        subject: &Digest,
    ) -> bool {
        let of = |message: &[u8]| {
            let (named, usual) = (self.trust.hash, key.usual_hash());
            // The default is also what a policy gets when it names no hash.
            let is_open = named == HashAlgorithm::default();
            key.verifies(named, message, signature)
                || (is_open && usual != named && key.verifies(usual, message, signature))
        };
        match &evidence.content {
            Content::Message(message) => of(message),
            Content::Envelope { payload_type, payload, .. } => of(&pae(payload_type, payload)),
            Content::Manifest => hex::decode(subject.parts().1)
                .is_ok_and(|hashed| key.verifies_hash(subject.algorithm(), &hashed, signature)),
        }
    }

    /// If the policy names a timestamp authority, the timestamps must verify against it. The trust
    /// root's authorities only supply a time, which a bare key does not need.
    async fn stamped_times(&self, evidence: &Evidence, signature: &[u8]) -> Result<Vec<Timestamp>> {
        let is_required = self.timestamp_authority.is_some()
            && (evidence.is_bundle() || !evidence.timestamps.is_empty());
        let stamped = match &evidence.content {
            Content::Envelope { encoded, .. } if !evidence.is_bundle() => encoded,
            _ => signature,
        };
        let root;
        let authorities = match &self.timestamp_authority {
            Some(own) => std::slice::from_ref(own),
            None if evidence.timestamps.is_empty() || evidence.certificates.is_empty() => &[],
            None => {
                root = self.root().await?;
                root.timestamp_authorities.as_slice()
            }
        };
        let (mut times, mut failure) = (Vec::new(), Failure::refused("the signature has none"));
        for (token, authority) in evidence
            .timestamps
            .iter()
            .flat_map(|token| authorities.iter().map(move |one| (token, one)))
        {
            match timestamp::verify(token, stamped, &authority.certificates) {
                Ok(time) => times.extend(Some(time).filter(|time| authority.is_trusted_at(*time))),
                Err(other) => failure = other,
            }
        }
        if is_required && times.is_empty() {
            return Err(failure.context("unable to verify RFC3161 timestamp"));
        }
        Ok(times)
    }

    /// Checks that the signature is in the log. Rekor 2 gives no time.
    async fn logged_time(
        &self,
        logged: &VerifiedSignature<'_>,
        subject: &Digest,
    ) -> Result<Option<Timestamp>> {
        let url = &self.trust.rekor.url;
        let entries = match &logged.evidence.log {
            LogProof::Bundle(bundle) => {
                return self.check_bundle_log(bundle, logged.key, subject).await;
            }
            LogProof::Entry(entry) => vec![entry.clone()],
            LogProof::Absent if url.is_empty() => Vec::new(),
            LogProof::Absent => logged.look_up(&*self.client.options.policy_transport, url).await?,
        };
        let mut verified = Err(Failure::refused("signature not found in transparency log"));
        for entry in entries {
            verified = verified.or(entry.verify(logged, &*self.log_root(&self.trust.rekor).await?));
        }
        verified.map(Some)
    }

    /// Inclusion proofs, checkpoints and the entries' agreement with the bundle.
    async fn check_bundle_log(
        &self,
        bundle: &Bundle,
        key: &PublicKey,
        subject: &Digest,
    ) -> Result<Option<Timestamp>> {
        const FAILED: &str = "failed to verify log inclusion";
        let mut bundle = bundle.clone();
        let has_certificate = bundle.signing_certificate().is_some();
        let material = &mut bundle.verification_material;
        if material.tlog_entries.is_empty() {
            refuse!("signature not found in transparency log");
        }
        let mut root = self.log_root(&self.trust.rekor).await?.document().clone();
        // The library refuses timestamps of authorities that it does not know, but wants one for a certificate in Rekor 2.
        if !has_certificate
            || material
                .tlog_entries
                .iter()
                .any(|entry| entry.kind_version != KindVersion::HashedRekordV002)
        {
            material.timestamp_verification_data.rfc3161_timestamps.clear();
        } else if !self.trust.rekor.key.is_empty() {
            root.timestamp_authorities
                .clone_from(&self.root().await?.document().timestamp_authorities);
        }
        let artifact = || -> Result<Artifact<'static>> {
            let hashed = sigstore_verify::types::Sha256Hash::from_hex(subject.parts().1)
                .or_refuse(FAILED)?;
            Ok(Artifact::Digest(ArtifactDigest::from(hashed)))
        };
        let library = sigstore_verify::Verifier::new(&root).or_refuse("invalid trusted root")?;
        let verified = if has_certificate {
            library.verify(
                artifact()?,
                &bundle,
                &VerificationPolicy::any_identity().skip_certificate_chain(),
            )
        } else {
            library.verify(
                artifact()?,
                &bundle,
                &PublicKeyVerificationPolicy::new(DerPublicKey::new(key.der().to_vec())),
            )
        };
        Ok(verified.or_refuse(FAILED)?.integrated_time())
    }

    async fn check_certificate(
        &self,
        leaf: &Certificate,
        intermediates: &[Certificate],
        times: &[Timestamp],
    ) -> Result<()> {
        let root;
        let authorities = if let Some(own) = &self.roots {
            std::slice::from_ref(own)
        } else {
            root = self.root().await?;
            root.authorities.as_slice()
        };
        let mut issuer_key = Vec::new();
        for &time in times {
            let trusted = authorities
                .iter()
                .filter(|one| one.is_trusted_at(time))
                .flat_map(|one| &one.certificates);
            issuer_key = leaf.verify_path(
                &Vec::from_iter(trusted),
                intermediates,
                &ID_KP_CODE_SIGNING,
                time,
            )?;
        }
        if self.trust.certificate_log.ignored {
            return Ok(());
        }
        let logs = self.log_root(&self.trust.certificate_log).await?;
        sct::verify(leaf, &issuer_key, &|id, time| logs.certificate_log_key(id, time))
    }

    async fn root(&self) -> Result<Arc<Root>> {
        self.client.trust_root(&self.trust.root).await
    }

    async fn log_root(&self, log: &Log) -> Result<Arc<Root>> {
        if log.key.is_empty() { self.root().await } else { Root::of_log(log).map(Arc::new) }
    }
}
