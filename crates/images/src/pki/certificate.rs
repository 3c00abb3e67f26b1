use std::time::Duration;

use jiff::Timestamp;
use rustls_pki_types::{CertificateDer, UnixTime};
use x509_cert::TbsCertificate;
use x509_cert::der::asn1::{UintRef, Utf8StringRef};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::oid::db::rfc5912;
use x509_cert::der::{Decode, DecodeOwned, Encode};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{
    AuthorityInfoAccessSyntax, BasicConstraints, CrlDistributionPoints, ExtendedKeyUsage, KeyUsage,
    SubjectAltName,
};
use x509_cert::spki::ObjectIdentifier;

use super::{PublicKey, instant, pem, pem_blocks};
use crate::{OrRefuse, Result, decode_base64, refuse};

/// Path building grows quickly with the number of certificates that a signature may bring.
const MAX_CHAIN: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    der: CertificateDer<'static>,
    parsed: x509_cert::Certificate,
}

impl Certificate {
    pub fn from_der(der: &[u8]) -> Result<Self> {
        Ok(Self {
            parsed: x509_cert::Certificate::from_der(der).or_refuse("invalid certificate")?,
            der: der.to_vec().into(),
        })
    }

    /// The certificates that came with a signature.
    pub fn chain<'a>(certificates: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Self>> {
        let chain = certificates
            .into_iter()
            .take(MAX_CHAIN + 1)
            .map(Self::from_der)
            .collect::<Result<Vec<_>>>()?;
        if chain.len() > MAX_CHAIN {
            refuse!("certificate chain too long, maximum allowed is {MAX_CHAIN}");
        }
        Ok(chain)
    }

    /// One or more certificates in PEM, which Kyverno also takes in base64.
    pub fn all_in(text: &str) -> Result<Vec<Self>> {
        let decoded = decode_base64(text, "").ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let blocks = pem_blocks(decoded.as_deref().unwrap_or(text), "CERTIFICATE")?;
        if blocks.is_empty() {
            refuse!("no certificates found in PEM");
        }
        blocks.iter().map(|der| Self::from_der(der)).collect()
    }

    pub fn to_pem(&self) -> String {
        pem("CERTIFICATE", &self.der)
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub(super) fn fields(&self) -> &TbsCertificate {
        &self.parsed.tbs_certificate
    }

    pub fn name(&self) -> String {
        match self.fields().subject.to_string() {
            empty if empty.is_empty() => self.alternative_names().join(", "),
            subject => subject,
        }
    }

    pub fn key(&self) -> Result<PublicKey> {
        PublicKey::from_info(self.fields().subject_public_key_info.clone())
    }

    /// The size of the modulus in whole bytes, if the key is RSA.
    pub fn rsa_key_bytes(&self) -> Option<usize> {
        let key = &self.fields().subject_public_key_info;
        let [modulus, _] = <[UintRef<'_>; 2]>::from_der(key.subject_public_key.raw_bytes()).ok()?;
        (key.algorithm.oid == rfc5912::RSA_ENCRYPTION).then_some(modulus.as_bytes().len())
    }

    pub fn not_before(&self) -> Timestamp {
        instant(self.fields().validity.not_before.to_unix_duration())
    }

    pub fn not_after(&self) -> Timestamp {
        instant(self.fields().validity.not_after.to_unix_duration())
    }

    pub fn check_valid_at(&self, time: Timestamp) -> Result<()> {
        let (start, end) = (self.not_before(), self.not_after());
        if !(start.as_second()..=end.as_second()).contains(&time.as_second()) {
            refuse!(
                "certificate {:?} is valid from {start} to {end}, not at {time:.0}",
                self.name()
            );
        }
        Ok(())
    }

    pub fn extension<T: DecodeOwned + AssociatedOid>(&self) -> Option<T> {
        self.fields().get().ok().flatten().map(|(_, extension)| extension)
    }

    pub fn is_critical<T: AssociatedOid>(&self) -> bool {
        self.fields().extensions.iter().flatten().any(|one| one.extn_id == T::OID && one.critical)
    }

    /// [`Self::extension`] finds none that is malformed or repeated, which would lift its restriction.
    pub fn check_extensions(&self) -> Result<()> {
        let fields = self.fields();
        (fields.get::<BasicConstraints>().and(fields.get::<KeyUsage>()))
            .and(fields.get::<ExtendedKeyUsage>())
            .and(fields.get::<AuthorityInfoAccessSyntax>())
            .and(fields.get::<CrlDistributionPoints>())
            .map(drop)
            .or_refuse(&format!("certificate {:?} has an invalid extension", self.name()))
    }

    pub fn raw_extension(&self, oid: ObjectIdentifier) -> Option<&[u8]> {
        let extension =
            self.fields().extensions.iter().flatten().find(|extension| extension.extn_id == oid)?;
        Some(extension.extn_value.as_bytes())
    }

    pub fn is_authority(&self) -> bool {
        self.extension::<BasicConstraints>().is_some_and(|constraints| constraints.ca)
    }

    /// Empty if the certificate does not restrict them.
    pub fn usages(&self) -> Vec<ObjectIdentifier> {
        self.extension::<ExtendedKeyUsage>().map(|usages| usages.0).unwrap_or_default()
    }

    pub fn alternative_names(&self) -> Vec<String> {
        let names = self.extension::<SubjectAltName>().map(|names| names.0).unwrap_or_default();
        let text = |name| match name {
            GeneralName::Rfc822Name(text)
            | GeneralName::DnsName(text)
            | GeneralName::UniformResourceIdentifier(text) => Some(text.to_string()),
            GeneralName::OtherName(other) => {
                Some(other.value.decode_as::<Utf8StringRef<'_>>().ok()?.to_string())
            }
            _ => None,
        };
        names.into_iter().filter_map(text).collect()
    }

    pub fn is_self_issued(&self) -> bool {
        self.fields().issuer == self.fields().subject
    }

    pub fn is_issued_by(&self, issuer: &Self) -> bool {
        let x509_cert::Certificate { tbs_certificate, signature_algorithm, signature } =
            &self.parsed;
        tbs_certificate.issuer == issuer.fields().subject
            && tbs_certificate.signature == *signature_algorithm
            && issuer
                .key()
                .is_ok_and(|key| key.verifies_x509(signature_algorithm, tbs_certificate, signature))
    }

    /// Whether signatures lead from here to one of `trusted`, at whatever time and for whatever use.
    pub fn descends_from<'a>(
        &self,
        trusted: impl Iterator<Item = &'a Self> + Clone,
        intermediates: &[Self],
    ) -> bool {
        let mut unused = Vec::from_iter(intermediates.iter().filter(|one| one.is_authority()));
        let mut reached = vec![self];
        while let Some(next) = reached.pop() {
            if trusted.clone().any(|one| one == next || next.is_issued_by(one)) {
                return true;
            }
            reached.extend(unused.extract_if(.., |one| next.is_issued_by(one)));
        }
        false
    }

    /// As [`Self::path_to`], but returns the DER of the key that signed this certificate.
    pub fn verify_path(
        &self,
        trusted: &[&Self],
        intermediates: &[Self],
        usage: &'static ObjectIdentifier,
        time: Timestamp,
    ) -> Result<Vec<u8>> {
        let path = self.path_to(trusted, intermediates, usage, time)?;
        let issuer = path.get(1).unwrap_or(self);
        issuer.fields().subject_public_key_info.to_der().or_refuse("invalid public key")
    }

    /// The chain from this certificate to one of `trusted` that is valid at `time` for `usage`.
    pub(super) fn path_to(
        &self,
        trusted: &[&Self],
        intermediates: &[Self],
        usage: &'static ObjectIdentifier,
        time: Timestamp,
    ) -> Result<Vec<Self>> {
        const FAILED: &str = "cert verification failed";
        self.check_valid_at(time)?;
        // `openssl req -x509` makes an authority, which webpki refuses as a signer even if it is pinned.
        if trusted.contains(&self) && self.is_issued_by(self) && self.is_authority() {
            if !self.usages().is_empty() && !self.usages().contains(usage) {
                refuse!("{FAILED}: certificate {:?} is for another purpose", self.name());
            }
            return Ok(vec![self.clone()]);
        }
        // webpki asks nothing of an anchor, so whatever another trusted certificate issued is none.
        let (lower, top): (Vec<&Self>, Vec<&Self>) = trusted.iter().partition(|one| {
            !one.is_self_issued() && trusted.iter().any(|other| one.is_issued_by(other))
        });
        let intermediates = Vec::from_iter(lower.into_iter().chain(intermediates));
        // A pinned leaf certificate is trusted itself, but not as an issuer.
        let (trusted, anchors): (Vec<&Self>, Vec<_>) = (top.into_iter())
            .filter(|one| (one.is_authority() || *one == self) && one.check_valid_at(time).is_ok())
            .filter_map(|one| Some((one, webpki::anchor_from_trusted_cert(&one.der).ok()?)))
            .unzip();
        let encoded = Vec::from_iter(intermediates.iter().map(|one| one.der.clone()));
        let time = UnixTime::since_unix_epoch(Duration::from_secs(
            time.as_second().try_into().unwrap_or_default(),
        ));
        let usage = webpki::KeyUsage::required_if_present(usage.as_bytes());
        let leaf = webpki::EndEntityCert::try_from(&self.der).or_refuse("invalid certificate")?;
        let algorithms = webpki::ALL_VERIFICATION_ALGS;
        let path =
            match leaf.verify_for_usage(algorithms, &anchors, &encoded, time, usage, None, None) {
                Err(webpki::Error::UnknownIssuer) => {
                    refuse!("{FAILED}: certificate signed by unknown authority")
                }
                path => path.or_refuse(FAILED)?,
            };
        let between = (path.intermediate_certificates())
            .filter_map(|used| intermediates.iter().copied().find(|one| one.der == used.der()));
        let root = trusted.into_iter().zip(&anchors).find(|(_, anchor)| *anchor == path.anchor());
        let root = root.map(|(root, _)| root).filter(|root| *root != self);
        let limit = root.and_then(|root| root.extension::<BasicConstraints>()?.path_len_constraint);
        if limit.is_some_and(|limit| path.intermediate_certificates().count() > limit.into()) {
            refuse!("{FAILED}: the chain is longer than its root allows");
        }
        let issuers = Vec::from_iter(between.chain(root));
        let may_issue =
            |one: &Self| one.extension::<KeyUsage>().is_none_or(|it| it.key_cert_sign());
        if let Some(unfit) = issuers.iter().find(|one| !may_issue(one)) {
            refuse!("{FAILED}: certificate {:?} may not issue certificates", unfit.name());
        }
        Ok(std::iter::once(self).chain(issuers).cloned().collect())
    }
}
