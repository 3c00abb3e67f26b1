//! A server's certificate and its CA, kept in two Secrets as Kyverno and cert-manager keep them.

mod controller;
mod material;
mod renewal;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use kanon_client::{Change, Client, Collection, Mirror};
use kanon_runtime::tasks;
use kanon_value::Value;
use material::{Certificate, Material};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use tokio::sync::{mpsc, watch};
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum KeyAlgorithm {
    #[value(name = "RSA")]
    Rsa,
    #[value(name = "ECDSA")]
    Ecdsa,
    #[value(name = "Ed25519")]
    Ed25519,
}

/// Where one server's certificates are kept, and what they are for.
#[derive(Clone, Debug)]
pub struct ServerIdentity {
    pub namespace: String,
    pub ca_secret: String,
    pub tls_secret: String,
    /// Names and addresses; the first is the common name.
    pub hosts: Vec<String>,
    pub algorithm: KeyAlgorithm,
    pub renew_before: Duration,
}

/// The CAs that a client of the server must trust.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bundle(Vec<Certificate>);

impl Bundle {
    /// As a webhook's `caBundle`; `None` before there are a CA and a certificate to serve.
    pub fn encoded(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| material::encode(&self.0))
    }
}

#[derive(Debug)]
struct Serving {
    key: Arc<CertifiedKey>,
    expires: Timestamp,
}

#[derive(Debug, Default)]
struct Current {
    serving: ArcSwapOption<Serving>,
    bundle: watch::Sender<Bundle>,
}

impl Current {
    /// Takes in the two Secrets. It is `false` if the server's is there but of no use.
    fn load(&self, authority: Option<&Value>, server: Option<&Value>) -> bool {
        let loaded = server.and_then(|server| serving(Material::read(server)));
        let is_usable = loaded.is_some() || server.is_none();
        if let Some(loaded) = loaded {
            self.serving.store(Some(Arc::new(loaded)));
        }
        let mut trusted = authority.map(|it| Material::read(it).certificates).unwrap_or_default();
        // cert-manager does not issue a certificate again when its CA gets a new key.
        for issuer in server.map(|it| material::certificates_in(it, "ca.crt")).unwrap_or_default() {
            if !trusted.contains(&issuer) {
                trusted.push(issuer);
            }
        }
        // Webhooks are registered once there is a bundle, and their calls need a certificate.
        let can_serve = self.serving.load().is_some();
        if can_serve && !trusted.is_empty() && self.bundle.borrow().0 != trusted {
            self.bundle.send_replace(Bundle(trusted));
        }
        is_usable
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.serving.load().as_ref().map(|serving| serving.key.clone())
    }
}

/// Serves what the Secrets hold, and goes on with the last good certificate when they hold none.
pub struct CertificateManager {
    identity: ServerIdentity,
    client: Client,
    secrets: Collection,
    /// The CA's Secret and the server's.
    mirrors: [Mirror; 2],
    current: Arc<Current>,
}

impl CertificateManager {
    pub fn start(client: &Client, identity: ServerIdentity) -> Arc<Self> {
        let secrets = Collection::new("v1", "secrets").in_namespace(&identity.namespace);
        let mirrors = [&identity.ca_secret, &identity.tls_secret]
            .map(|name| Mirror::start(client, secrets.clone().named(name)));
        let current = Arc::default();
        let certificates =
            Arc::new(Self { identity, client: client.clone(), secrets, mirrors, current });
        let follower = certificates.clone();
        let mut changes = certificates.changes();
        tasks::spawn("certificates", async move {
            follower.load();
            while changes.recv().await.is_some() {
                follower.load();
            }
        });
        certificates
    }

    /// TLS 1.2 or later, with AEAD ciphers only: rustls has no others.
    pub fn acceptor(
        &self,
        clients: Option<Arc<dyn ClientCertVerifier>>,
    ) -> Result<TlsAcceptor, rustls::Error> {
        let builder = rustls::ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ));
        let mut config = builder
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(clients.unwrap_or_else(WebPkiClientVerifier::no_client_auth))
            .with_cert_resolver(self.current.clone());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    pub fn has_valid_certificate(&self) -> bool {
        self.current
            .serving
            .load()
            .as_ref()
            .is_some_and(|serving| Timestamp::now() < serving.expires)
    }

    pub fn bundles(&self) -> watch::Receiver<Bundle> {
        self.current.bundle.subscribe()
    }

    fn changes(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, changes) = mpsc::unbounded_channel();
        self.mirrors.iter().for_each(|mirror| mirror.send_changes_to(sender.clone()));
        changes
    }

    fn load(&self) {
        let ServerIdentity { namespace, ca_secret, tls_secret, .. } = &self.identity;
        let [authority, server] = &self.mirrors;
        let authority = authority.get(namespace, ca_secret);
        let server = server.get(namespace, tls_secret);
        if !self.current.load(authority.as_ref(), server.as_ref()) {
            tracing::error!(secret = tls_secret, "the Secret holds no certificate with its key");
        }
    }
}

fn serving(Material { certificates, key }: Material) -> Option<Serving> {
    let expires = certificates.first()?.expires;
    let chain = certificates.into_iter().map(|certificate| certificate.der).collect();
    let key =
        CertifiedKey::from_der(chain, key?, &rustls::crypto::aws_lc_rs::default_provider()).ok()?;
    Some(Serving { key: Arc::new(key), expires })
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn the_issuer_of_the_served_certificate_stays_trusted_when_its_ca_is_replaced() {
        let algorithm = KeyAlgorithm::Ecdsa;
        let now = Timestamp::now();
        let [old, new] = [(); 2].map(|()| Material::new_authority(algorithm, now).unwrap());
        let mut server =
            value!({"data": old.issue(&["kanon".into()], algorithm, now).unwrap().to_data()});
        server.set_at(&["data", "ca.crt"], material::encode(&old.certificates));
        let current = Current::default();
        current.load(Some(&value!({"data": new.to_data()})), Some(&server));
        assert_eq!(current.bundle.borrow().0, [new.certificates, old.certificates].concat());
    }

    #[test]
    fn there_is_no_bundle_to_register_before_a_certificate_is_served() {
        let algorithm = KeyAlgorithm::Ecdsa;
        let now = Timestamp::now();
        let authority = Material::new_authority(algorithm, now).unwrap();
        let server = authority.issue(&["kanon".into()], algorithm, now).unwrap();
        let [authority, server, empty] =
            [authority, server, Material::default()].map(|it| value!({"data": it.to_data()}));
        let current = Current::default();
        let states = [None, Some(&empty), Some(&server), None].map(|server| {
            (current.load(Some(&authority), server), current.bundle.borrow().encoded().is_some())
        });
        assert_eq!(states, [(true, false), (false, false), (true, true), (true, true)]);
    }
}
