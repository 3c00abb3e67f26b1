//! Whether one signature is authentic: its key, the time at which it was made, and its certificate.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::trust::{Cosign, Failure, HashAlgorithm, KeySource, Signer, TrustRoot};
use kanon_value::Str;
use sigstore_verify::types::{
    self, Artifact, ArtifactDigest, Bundle, DerPublicKey, KindVersion, TransparencyLogEntry, pae,
};
use sigstore_verify::{PublicKeyVerificationPolicy, VerificationPolicy};
use x509_cert::der::oid::db::rfc5280::ID_KP_CODE_SIGNING;
use x509_cert::ext::pkix::SignedCertificateTimestampList;

use super::evidence::{Content, Evidence, LogProof};
use super::identity;
use super::rekor::{self, VerifiedSignature};
use crate::pki::{Certificate, PublicKey, sct, timestamp};
use crate::registry::Digest;
use crate::trust_root::{Authority, Root};
use crate::{Client, OrRefuse, Result, refuse};

pub struct Verifier<'a> {
    client: &'a Client,
    trust: &'a Cosign,
    /// The only keys that may have signed, if the policy names any.
    keys: Vec<PublicKey>,
    /// These four stand in for their part of the trust root.
    roots: Option<Authority>,
    timestamp_authority: Option<Authority>,
    rekor_key: String,
    certificate_log_key: String,
}

/// When an authentic signature was made, if a log or an authority says, and when the answer changes.
#[derive(Debug)]
pub struct Signed {
    pub time: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl<'a> Verifier<'a> {
    /// Keys that are stored elsewhere must have been fetched.
    pub async fn new(client: &'a Client, trust: &'a Cosign) -> Result<Self> {
        let authority = |pem: &str, what: &str| {
            let parsed = (!pem.is_empty()).then(|| Authority::from_pem(pem)).transpose();
            parsed.map_err(|failure| failure.context(format_args!("failed to load {what}")))
        };
        // cosign's variables name a private instance's files, for policies that name no other.
        let or_file = async |own: &str, variable: &str| match client.options.variable(variable) {
            Some(file) if own.is_empty() && trust.root == TrustRoot::Configured => {
                let text = tokio::fs::read_to_string(file).await;
                match text.or_refuse(&format!("{variable}: {file}"))? {
                    text if text.is_empty() => refuse!("{variable}: {file} is empty"),
                    text => Ok(text),
                }
            }
            _ => Ok(own.to_owned()),
        };
        let timestamps = or_file(&trust.timestamp_chain, "SIGSTORE_TSA_CERTIFICATE_FILE").await?;
        let mut verifier = Self {
            client,
            trust,
            keys: Vec::new(),
            roots: None,
            timestamp_authority: authority(&timestamps, "the TSA certificate chain")?,
            rekor_key: or_file(&trust.rekor.key, "SIGSTORE_REKOR_PUBLIC_KEY").await?,
            certificate_log_key: or_file(
                &trust.certificate_log.key,
                "SIGSTORE_CT_LOG_PUBLIC_KEY_FILE",
            )
            .await?,
        };
        let key = |pem: &Str| {
            PublicKey::from_pem(pem)
                .map_err(|failure| failure.context("failed to load public key from PEM"))
        };
        match &trust.signer {
            Signer::Key(KeySource::Pem(pem)) => verifier.keys = vec![key(pem)?],
            Signer::Key(KeySource::Versions(all)) if !all.is_empty() => {
                verifier.keys = all.iter().map(key).collect::<Result<_>>()?
            }
            Signer::Key(_) => refuse!("the key was not fetched"),
            Signer::Authority { roots, .. } => {
                let roots = or_file(roots, "SIGSTORE_ROOT_FILE").await?;
                verifier.roots = authority(&roots, "Root certificates")?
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
                verifier.keys = vec![leaf.key()?];
            }
        }
        Ok(verifier)
    }

    /// `subject` is what a bundle must be about.
    pub async fn verify(&self, evidence: &Evidence, subject: &Digest) -> Result<Signed> {
        let certified;
        let keys = match (self.keys.as_slice(), evidence.certificates.first()) {
            ([], None) => refuse!("no certificate found on signature"),
            ([], Some(leaf)) => {
                certified = [leaf.key()?];
                &certified
            }
            (keys, _) => keys,
        };
        let mut pairs =
            keys.iter().flat_map(|key| evidence.signatures.iter().map(move |it| (key, it)));
        let Some((key, signature)) =
            pairs.find(|(key, signature)| self.is_signature(signature, key, evidence, subject))
        else {
            refuse!("invalid signature when validating ASN.1 encoded signature");
        };
        self.check_signer(evidence, key)?;
        if let (true, [leaf, intermediates @ ..]) = (self.keys.is_empty(), &*evidence.certificates)
        {
            self.check_authority(leaf, intermediates).await?;
        }
        let mut times = self.stamped_times(evidence, signature).await?;
        if !self.trust.rekor.ignored {
            let stamped = times.first().copied();
            times.extend(
                self.logged_time(&VerifiedSignature { evidence, signature, key }, subject, stamped)
                    .await?,
            );
        }
        let time = times.iter().copied().min();
        let Some((leaf, intermediates)) = evidence.certificates.split_first() else {
            return Ok(Signed { time, until: None });
        };
        if times.is_empty() && self.keys.is_empty() && !self.trust.rekor.ignored {
            refuse!("the signature has no trusted timestamp");
        }
        let until = times.is_empty().then(|| leaf.not_after());
        times.extend(until.map(|_| Timestamp::now()));
        times.iter().try_for_each(|time| leaf.check_valid_at(*time))?;
        if self.keys.is_empty() {
            self.check_certificate(leaf, intermediates, &times).await?;
        }
        Ok(Signed { time, until })
    }

    /// What needs no service comes first, so that no outage can hide a wrong signer.
    fn check_signer(&self, evidence: &Evidence, key: &PublicKey) -> Result<()> {
        let Some(leaf) = evidence.certificates.first() else { return Ok(()) };
        match &self.trust.signer {
            // A chain of the policy's own says by itself who may sign.
            Signer::Authority { roots, identities, extensions } => {
                if evidence.is_bundle() && (roots.is_empty() || !identities.is_empty()) {
                    identity::require_whole(identities)?;
                }
                identity::check(leaf, identities, extensions, evidence.is_bundle())
            }
            Signer::Key(_) if evidence.is_bundle() => {
                refuse!("expected key signature, not certificate")
            }
            // One ECDSA signature fits several keys, so the log's entry could name another.
            _ if (evidence.is_bundle() || !self.trust.rekor.ignored) && leaf.key()? != *key => {
                refuse!("both public key and certificate were provided but did not match")
            }
            _ => Ok(()),
        }
    }

    /// Anyone can make an authority, so an unknown one is refused even if no newer root can be had.
    async fn check_authority(
        &self,
        leaf: &Certificate,
        intermediates: &[Certificate],
    ) -> Result<()> {
        let is_under = |authorities: &[Authority]| {
            leaf.descends_from(authorities.iter().flat_map(|one| &one.certificates), intermediates)
        };
        let is_known = match &self.roots {
            Some(own) => is_under(std::slice::from_ref(own)),
            None => match self.root(|root| is_under(&root.authorities)).await {
                Ok(root) => is_under(&root.authorities),
                Err(_) => is_under(&self.root(|_| true).await?.authorities),
            },
        };
        if !is_known {
            refuse!("cert verification failed: certificate signed by unknown authority");
        }
        Ok(())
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
        let is_required = !self.trust.timestamp_chain.is_empty()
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
                root = self.root(|_| true).await?;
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
        stamped: Option<Timestamp>,
    ) -> Result<Option<Timestamp>> {
        let url = &self.trust.rekor.url;
        let entries = match &logged.evidence.log {
            LogProof::Bundle(bundle, envelope_entries) => {
                for entry in envelope_entries {
                    let root = self.rekor_root(std::slice::from_ref(&entry.0)).await?;
                    entry.verify(logged, &root, stamped.unwrap_or_else(Timestamp::now))?;
                }
                let has_others = !bundle.verification_material.tlog_entries.is_empty();
                if envelope_entries.is_empty() || has_others {
                    return self.check_bundle_log(bundle, logged.key, subject).await;
                }
                return Ok(None);
            }
            LogProof::Entry(entry) => vec![entry.clone()],
            LogProof::Absent if url.is_empty() => Vec::new(),
            LogProof::Absent => logged.look_up(&*self.client.options.policy_transport, url).await?,
        };
        let mut verified = Err(Failure::refused("signature not found in transparency log"));
        for entry in entries {
            let id = entry.log_id()?;
            let root = self.log_root(&self.rekor_key, &[], |root| root.has_rekor(&id)).await?;
            verified = verified.or(entry.verify(logged, &root));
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
        if !has_certificate && material.tlog_entries.iter().any(rekor::names_certificate) {
            refuse!("the log entry is of another signature");
        }
        let mut root = self.rekor_root(&material.tlog_entries).await?.document().clone();
        // The library refuses timestamps of authorities that it does not know, but wants one for a certificate in Rekor 2.
        if !has_certificate
            || material
                .tlog_entries
                .iter()
                .any(|entry| entry.kind_version != KindVersion::HashedRekordV002)
        {
            material.timestamp_verification_data.rfc3161_timestamps.clear();
        } else if let Some(own) = &self.timestamp_authority {
            root.timestamp_authorities = vec![own.as_timestamp_authority()?];
        } else if !self.rekor_key.is_empty() {
            root.timestamp_authorities
                .clone_from(&self.root(|_| true).await?.document().timestamp_authorities);
        }
        let artifact = || -> Result<Artifact<'static>> {
            let algorithm = match subject.algorithm() {
                HashAlgorithm::Sha512 => types::HashAlgorithm::Sha2512,
                _ => types::HashAlgorithm::Sha2256,
            };
            let hashed = hex::decode(subject.parts().1).or_refuse(FAILED)?;
            Ok(Artifact::Digest(ArtifactDigest::new(algorithm, hashed).or_refuse(FAILED)?))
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
            root = self.root(|_| true).await?;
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
        let check = |logs: &Root| {
            sct::verify(leaf, &issuer_key, &|id, time| logs.certificate_log_key(id, time))
        };
        let has_none = leaf.extension::<SignedCertificateTimestampList>().is_none();
        let knows = |root: &Root| has_none || check(root).is_ok();
        check(&*self.log_root(&self.certificate_log_key, &[], knows).await?)
    }

    async fn root(&self, knows: impl Fn(&Root) -> bool) -> Result<Arc<Root>> {
        self.client.trust_root(&self.trust.root, knows).await
    }

    async fn rekor_root(&self, entries: &[TransparencyLogEntry]) -> Result<Arc<Root>> {
        let checkpoints =
            entries.iter().filter_map(|it| it.inclusion_proof.as_ref()?.checkpoint.checkpoint());
        let origins = BTreeSet::from_iter(checkpoints.map(|checkpoint| checkpoint.origin()));
        let knows =
            |root: &Root| entries.iter().all(|it| root.has_rekor(it.log_id.key_id.as_bytes()));
        self.log_root(&self.rekor_key, &Vec::from_iter(origins), knows).await
    }

    async fn log_root(
        &self,
        key: &str,
        origins: &[&str],
        knows: impl Fn(&Root) -> bool,
    ) -> Result<Arc<Root>> {
        if key.is_empty() {
            self.root(knows).await
        } else {
            Root::of_log(key, origins).map(Arc::new)
        }
    }
}
