//! Client certificates, for API servers that can be set up to present one.

use std::io;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use x509_parser::prelude::{FromDer, X509Certificate};

pub struct ClientAuthentication {
    /// It lets callers without a certificate connect, since a kubelet's probes have none.
    pub verifier: Arc<dyn ClientCertVerifier>,
    names: Vec<String>,
}

impl ClientAuthentication {
    /// Admits certificates from the CAs in `pem` that have one of `names`, or any name if it is empty.
    pub fn new(pem: &str, names: Vec<String>) -> io::Result<Self> {
        let invalid =
            |error: &dyn std::error::Error| io::Error::other(format!("--webhookClientCA: {error}"));
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            roots.add(certificate.map_err(|it| invalid(&it))?).map_err(|it| invalid(&it))?;
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
        let verifier = builder.allow_unauthenticated().build().map_err(|it| invalid(&it))?;
        Ok(Self { verifier, names })
    }

    /// Whether the caller whose verified `certificate` this is may send reviews.
    pub(super) fn admits(&self, certificate: Option<&CertificateDer<'_>>) -> bool {
        let Some(Ok((_, certificate))) = certificate.map(|it| X509Certificate::from_der(it)) else {
            return false;
        };
        let mut names = certificate.subject().iter_common_name().filter_map(|it| it.as_str().ok());
        self.names.is_empty() || names.any(|name| self.names.iter().any(|it| it == name))
    }
}
