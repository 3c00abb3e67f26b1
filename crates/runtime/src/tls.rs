//! Which servers a TLS client believes.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use x509_parser::time::ASN1Time;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("invalid PEM: {0}")]
    Pem(#[from] pem::Error),
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("SSL_CERT_FILE: {0}")]
    File(String),
    #[error(transparent)]
    Rustls(#[from] Error),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Trust {
    /// The system's store, or `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    #[default]
    System,
    /// The certificates in this PEM text.
    Only(Arc<[u8]>),
    /// For plain HTTP: loading the system's store costs more than most requests.
    Nobody,
    /// The connection is encrypted, but anyone may be at its other end.
    Anyone,
}

impl Trust {
    pub fn client_config(&self) -> Result<ClientConfig, TlsError> {
        static SYSTEM: LazyLock<Result<Arc<Trusted>, String>> = LazyLock::new(Trusted::of_system);
        let trusted = match self {
            Self::System => Some(SYSTEM.clone().map_err(TlsError::File)?),
            Self::Only(pem) => Some(Trusted::new(certificates_in(pem)?)),
            Self::Nobody => Some(Trusted::new(Vec::new())),
            Self::Anyone => None,
        };
        let provider = crypto::aws_lc_rs::default_provider();
        let verifier = Verifier { trusted, algorithms: provider.signature_verification_algorithms };
        Ok(ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }
}

#[derive(Debug)]
struct Trusted {
    anchors: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

/// Editors on Windows start a file with a byte order mark.
fn certificates_in(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    if all.is_empty() { Err(TlsError::NoCertificate) } else { Ok(all) }
}

impl Trusted {
    /// The library passes over a file that it cannot use, and nobody would learn why.
    fn of_system() -> Result<Arc<Self>, String> {
        let mut all = rustls_native_certs::load_native_certs().certs;
        if let Some(path) = std::env::var("SSL_CERT_FILE").ok().filter(|path| !path.is_empty()) {
            let pem = std::fs::read(&path).map_err(|error| format!("{path}: {error}"))?;
            all.extend(certificates_in(&pem).map_err(|error| format!("{path}: {error}"))?);
            all.sort_by(|one, other| one.as_ref().cmp(other.as_ref()));
            all.dedup();
        }
        Ok(Self::new(all))
    }

    fn new(certificates: Vec<CertificateDer<'static>>) -> Arc<Self> {
        let mut anchors = RootCertStore::empty();
        anchors.add_parsable_certificates(certificates.iter().cloned());
        Arc::new(Self { anchors, certificates })
    }
}

/// webpki's rules, except that a trusted certificate may be the server's own, as in Go and OpenSSL.
/// `openssl req -x509` marks such a certificate as an authority, which webpki refuses in a server.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Arc<Trusted>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(trusted) = &self.trusted {
            let parsed = ParsedCertificate::try_from(leaf)?;
            if trusted.certificates.contains(leaf) {
                check_dates_and_purpose(leaf, now)?;
            } else if is_self_issued(leaf) {
                // webpki would only say that an authority is no server.
                return Err(CertificateError::UnknownIssuer.into());
            } else {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &trusted.anchors,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.trusted {
            Some(_) => crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms),
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_self_issued(der: &[u8]) -> bool {
    x509_parser::parse_x509_certificate(der)
        .is_ok_and(|(_, it)| it.is_ca() && it.issuer == it.subject)
}

fn check_dates_and_purpose(der: &[u8], now: UnixTime) -> Result<(), CertificateError> {
    let (_, certificate) =
        x509_parser::parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    let purposes = certificate.extended_key_usage().map_err(|_| CertificateError::BadEncoding)?;
    let now = ASN1Time::from_timestamp(now.as_secs().cast_signed())
        .map_err(|_| CertificateError::Expired)?;
    if now < certificate.validity.not_before {
        Err(CertificateError::NotValidYet)
    } else if now > certificate.validity.not_after {
        Err(CertificateError::Expired)
    } else if purposes.is_some_and(|it| !it.value.server_auth && !it.value.any) {
        Err(CertificateError::InvalidPurpose)
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, KeyPair, date_time_ymd,
    };

    use super::*;

    fn self_signed(adjust: fn(&mut CertificateParams)) -> CertificateDer<'static> {
        let mut params = CertificateParams::new(["own.test".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        adjust(&mut params);
        params.self_signed(&KeyPair::generate().unwrap()).unwrap().into()
    }

    fn is_believed(served: &CertificateDer, trusted: &CertificateDer<'static>, name: &str) -> bool {
        let verifier = Verifier {
            trusted: Some(Trusted::new(vec![trusted.clone()])),
            algorithms: crypto::aws_lc_rs::default_provider().signature_verification_algorithms,
        };
        let name = name.try_into().unwrap();
        verifier.verify_server_cert(served, &[], &name, &[], UnixTime::now()).is_ok()
    }

    #[test]
    fn a_trusted_authority_may_serve_under_its_own_name() {
        let own = self_signed(|_| {});
        assert!(is_believed(&own, &own, "own.test"));
        assert!(!is_believed(&own, &own, "other.test"));
        assert!(!is_believed(&self_signed(|_| {}), &own, "own.test"));
    }

    #[test]
    fn its_dates_and_purpose_still_count() {
        for unfit in [
            self_signed(|it| it.not_after = date_time_ymd(2001, 1, 1)),
            self_signed(|it| it.not_before = date_time_ymd(3001, 1, 1)),
            self_signed(|it| it.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth]),
        ] {
            assert!(!is_believed(&unfit, &unfit, "own.test"));
        }
    }

    #[test]
    fn a_bundle_without_a_certificate_is_an_error() {
        let config = Trust::Only(b"text".as_slice().into()).client_config();
        assert!(matches!(config, Err(TlsError::NoCertificate)));
    }

    #[test]
    fn a_bundle_may_start_with_a_byte_order_mark() {
        let own = rcgen::generate_simple_self_signed(["own.test".to_owned()]).unwrap().cert;
        let found = certificates_in(format!("\u{feff}{}", own.pem()).as_bytes()).unwrap();
        assert_eq!(found, [own.der().clone()]);
    }
}
