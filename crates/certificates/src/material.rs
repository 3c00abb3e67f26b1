//! Reads and makes keys and certificates.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::{SignedDuration, Timestamp};
use kanon_value::{Value, value};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};

use crate::KeyAlgorithm;

pub const DAY: Duration = Duration::from_secs(24 * 3600);
const AUTHORITY_LIFE: Duration = DAY.saturating_mul(365);
pub const SERVER_LIFE: Duration = DAY.saturating_mul(150);
/// A new certificate is valid from this long ago, for clocks that lag.
const BACKDATING: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    pub der: CertificateDer<'static>,
    pub issued: Timestamp,
    pub expires: Timestamp,
}

impl Certificate {
    fn read(der: CertificateDer<'static>) -> Option<Self> {
        let validity = X509Certificate::from_der(&der).ok()?.1.validity().clone();
        let [begins, expires] = [validity.not_before, validity.not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        Some(Self {
            der,
            issued: begins.checked_add(SignedDuration::try_from(BACKDATING).ok()?).ok()?,
            expires,
        })
    }

    fn parsed(&self) -> Option<X509Certificate<'_>> {
        X509Certificate::from_der(&self.der).ok().map(|(_, parsed)| parsed)
    }

    pub fn is_signed_by(&self, authority: &Self) -> bool {
        let both = self.parsed().zip(authority.parsed());
        both.is_some_and(|(own, authority)| {
            own.verify_signature(Some(authority.public_key())).is_ok()
        })
    }

    pub fn is_for(&self, host: &str) -> bool {
        let Some(parsed) = self.parsed() else { return false };
        let names = parsed.subject_alternative_name().ok().flatten();
        names.iter().flat_map(|names| &names.value.general_names).any(|name| {
            match (name, host.parse()) {
                (GeneralName::DNSName(name), Err(_)) => name.eq_ignore_ascii_case(host),
                (GeneralName::IPAddress(bytes), Ok(IpAddr::V4(address))) => {
                    *bytes == address.octets()
                }
                (GeneralName::IPAddress(bytes), Ok(IpAddr::V6(address))) => {
                    *bytes == address.octets()
                }
                _ => false,
            }
        })
    }
}

/// What a TLS Secret holds. Whatever cannot be read is left out.
#[derive(Default)]
pub struct Material {
    pub certificates: Vec<Certificate>,
    pub key: Option<PrivateKeyDer<'static>>,
}

fn field(secret: &Value, key: &str) -> Vec<u8> {
    BASE64_STANDARD.decode(secret.str_at(&["data", key])).unwrap_or_default()
}

pub fn certificates_in(secret: &Value, key: &str) -> Vec<Certificate> {
    CertificateDer::pem_slice_iter(&field(secret, key))
        .map_while(Result::ok)
        .filter_map(Certificate::read)
        .collect()
}

/// The certificates as a Secret or a webhook configuration holds them: PEM, in base 64.
pub fn encode(certificates: &[Certificate]) -> String {
    BASE64_STANDARD
        .encode(certificates.iter().map(|it| to_pem("CERTIFICATE", &it.der)).collect::<String>())
}

fn to_pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

impl Material {
    pub fn read(secret: &Value) -> Self {
        let mut certificates = certificates_in(secret, "tls.crt");
        if certificates.is_empty() {
            certificates = certificates_in(secret, "rootCA.crt");
        }
        Self { certificates, key: PrivateKeyDer::from_pem_slice(&field(secret, "tls.key")).ok() }
    }

    /// A Secret's `data`.
    pub fn to_data(&self) -> Value {
        let key = self.key.as_ref().map(|key| {
            let label = match key {
                PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
                PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
                _ => "PRIVATE KEY",
            };
            BASE64_STANDARD.encode(to_pem(label, key.secret_der()))
        });
        value!({"tls.crt": encode(&self.certificates), "tls.key": key.unwrap_or_default()})
    }

    /// The newest certificate that the key belongs to, with that key.
    pub fn own(&self) -> Option<(&Certificate, KeyPair)> {
        let key = KeyPair::try_from(self.key.as_ref()?).ok()?;
        let public = key.subject_public_key_info();
        let mut newest_first = self.certificates.iter().rev();
        Some((
            newest_first
                .find(|it| it.parsed().is_some_and(|parsed| parsed.public_key().raw == public))?,
            key,
        ))
    }

    pub fn new_authority(algorithm: KeyAlgorithm, now: Timestamp) -> Result<Self, rcgen::Error> {
        let (key, mut params) =
            (new_key(algorithm)?, params("*.kyverno.svc", &[], now, AUTHORITY_LIFE)?);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Self::of(&params.self_signed(&key)?, &key)
    }

    /// A server's certificate for `hosts`, signed by this authority.
    pub fn issue(
        &self,
        hosts: &[String],
        algorithm: KeyAlgorithm,
        now: Timestamp,
    ) -> Result<Self, rcgen::Error> {
        let (authority, authority_key) = self.own().ok_or(rcgen::Error::CouldNotParseKeyPair)?;
        let name = hosts.first().map_or("kanon", String::as_str);
        let (key, mut params) = (new_key(algorithm)?, params(name, hosts, now, SERVER_LIFE)?);
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        params.use_authority_key_identifier_extension = true;
        Self::of(
            &params.signed_by(&key, &Issuer::from_ca_cert_der(&authority.der, authority_key)?)?,
            &key,
        )
    }

    fn of(certificate: &rcgen::Certificate, key: &KeyPair) -> Result<Self, rcgen::Error> {
        let certificate = Certificate::read(certificate.der().clone())
            .ok_or(rcgen::Error::CouldNotParseCertificate)?;
        Ok(Self {
            certificates: vec![certificate],
            key: Some(PrivateKeyDer::Pkcs8(key.serialize_der().into())),
        })
    }
}

fn new_key(algorithm: KeyAlgorithm) -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(match algorithm {
        KeyAlgorithm::Rsa => &rcgen::PKCS_RSA_SHA256,
        KeyAlgorithm::Ecdsa => &rcgen::PKCS_ECDSA_P256_SHA256,
        KeyAlgorithm::Ed25519 => &rcgen::PKCS_ED25519,
    })
}

fn params(
    name: &str,
    hosts: &[String],
    now: Timestamp,
    life: Duration,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(now.as_second().unsigned_abs());
    params.not_before = (now - BACKDATING).into();
    params.not_after = (now + life).into();
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    Ok(params)
}
