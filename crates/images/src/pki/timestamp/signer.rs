//! One signer of a token: which certificate it names, and what it signed.

use cms::content_info::CmsVersion;
use cms::signed_data::{SignerIdentifier, SignerInfo};
use der::asn1::OctetString;
use der::oid::db::{rfc5911, rfc5912};
use der::{Any, DecodeOwned, Encode, Sequence};
use jiff::Timestamp;
use kanon_api::trust::HashAlgorithm;
use x509_cert::ext::pkix::SubjectKeyIdentifier;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::{AlgorithmIdentifierOwned, ObjectIdentifier};
use x509_cert::time::Time;

use super::{INVALID, TST_INFO, hash_algorithm};
use crate::pki::{Certificate, hash, instant};
use crate::{OrRefuse, Result, refuse};

const SIGNATURE_ALGORITHMS: [ObjectIdentifier; 8] = [
    rfc5912::RSA_ENCRYPTION,
    rfc5912::ID_RSASSA_PSS,
    rfc5912::SHA_256_WITH_RSA_ENCRYPTION,
    rfc5912::SHA_384_WITH_RSA_ENCRYPTION,
    rfc5912::SHA_512_WITH_RSA_ENCRYPTION,
    rfc5912::ECDSA_WITH_SHA_256,
    rfc5912::ECDSA_WITH_SHA_384,
    rfc5912::ECDSA_WITH_SHA_512,
];

/// RFC 5035. The first certificate is the signer's.
#[derive(Sequence)]
struct SigningCertificateV2 {
    certificates: Vec<CertificateId>,
    policies: Option<Any>,
}

#[derive(Sequence)]
struct CertificateId {
    algorithm: Option<AlgorithmIdentifierOwned>,
    hash: OctetString,
    issued: Option<IssuerAndSerial>,
}

#[derive(Sequence)]
struct IssuerAndSerial {
    issuer: Vec<GeneralName>,
    serial: SerialNumber,
}

pub struct Signer<'a>(pub &'a SignerInfo);

impl Signer<'_> {
    pub fn has(&self, certificate: &Certificate) -> bool {
        let fields = certificate.fields();
        match &self.0.sid {
            SignerIdentifier::IssuerAndSerialNumber(id) => {
                fields.issuer == id.issuer && fields.serial_number == id.serial_number
            }
            SignerIdentifier::SubjectKeyIdentifier(id) => {
                certificate.extension::<SubjectKeyIdentifier>().as_ref() == Some(id)
            }
        }
    }

    /// Notary takes only the first version of a signer, with RSA or ECDSA.
    pub fn check_form(&self) -> Result<()> {
        let SignerInfo { version, sid, signature_algorithm, .. } = self.0;
        if !matches!((version, sid), (CmsVersion::V1, SignerIdentifier::IssuerAndSerialNumber(_))) {
            refuse!("{INVALID}: unsupported version of SignerInfo");
        }
        if !SIGNATURE_ALGORITHMS.contains(&signature_algorithm.oid) {
            refuse!("{INVALID}: unsupported signature algorithm {}", signature_algorithm.oid);
        }
        Ok(())
    }

    /// The signer's identifier is not signed. Without this attribute, another certificate for the
    /// same key could stand in for a revoked one.
    pub fn check_names(&self, certificate: &Certificate) -> Result<()> {
        let named: Option<SigningCertificateV2> =
            self.attribute(rfc5911::ID_AA_SIGNING_CERTIFICATE_V_2)?;
        let Some(id) = named.as_ref().and_then(|named| named.certificates.first()) else {
            refuse!("{INVALID}: it has no SigningCertificateV2")
        };
        let algorithm = id.algorithm.as_ref().map_or(Ok(HashAlgorithm::Sha256), hash_algorithm)?;
        let fields = certificate.fields();
        let is_issued_so = |IssuerAndSerial { issuer, serial }: &IssuerAndSerial| {
            *serial == fields.serial_number
                && matches!(issuer.first(), Some(GeneralName::DirectoryName(name)) if *name == fields.issuer)
        };
        if hash(algorithm, certificate.der()).as_ref() != id.hash.as_bytes()
            || !id.issued.as_ref().is_none_or(is_issued_so)
        {
            refuse!("{INVALID}: its SigningCertificateV2 names another certificate");
        }
        Ok(())
    }

    pub fn signing_time(&self) -> Result<Option<Timestamp>> {
        let time = self.attribute::<Time>(rfc5911::ID_SIGNING_TIME)?;
        Ok(time.map(|time| instant(time.to_unix_duration())))
    }

    /// The signature is of the attributes, which hold the type and hash of `content`.
    pub fn check_signature(&self, content: &[u8], certificate: &Certificate) -> Result<()> {
        let algorithm = hash_algorithm(&self.0.digest_alg)?;
        if self.attribute(rfc5911::ID_CONTENT_TYPE)? != Some(TST_INFO) {
            refuse!("{INVALID}: its signed content type is not TSTInfo");
        }
        let digest = self.attribute::<OctetString>(rfc5911::ID_MESSAGE_DIGEST)?;
        if digest.is_none_or(|digest| digest.as_bytes() != hash(algorithm, content).as_ref()) {
            refuse!("{INVALID}: its signed digest is not its content's");
        }
        let signed = self.0.signed_attrs.to_der().or_refuse(INVALID)?;
        if !certificate.key()?.verifies(algorithm, &signed, self.0.signature.as_bytes()) {
            refuse!("the timestamp's signature is invalid");
        }
        Ok(())
    }

    fn attribute<T: DecodeOwned>(&self, id: ObjectIdentifier) -> Result<Option<T>> {
        let Some(attributes) = &self.0.signed_attrs else {
            refuse!("{INVALID}: it has no signed attributes")
        };
        let value = attributes.iter().find(|one| one.oid == id).and_then(|one| one.values.get(0));
        let decoded = value.map(|value| T::from_der(&value.to_der()?)).transpose();
        decoded.or_refuse(&format!("{INVALID}: attribute {id}"))
    }
}
