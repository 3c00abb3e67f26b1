//! Notary signatures for tests.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PSS_SHA256, RSA_PSS_SHA384, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use coset::cbor::Value as Cbor;
use coset::{CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana};
use kanon_api::trust::{Check, Scheme};
use rcgen::{CertificateParams, CustomExtension, KeyPair};
use serde_json::{Value, json};

use crate::asn1::Der;
use crate::internet::{Internet, reply, sha256};
use crate::signing::{Authority, base64, issue, new_key, sign_fixed};
use crate::{Verdict, check, verify};

pub const SCHEME: &str = "io.cncf.notary.signingScheme";
pub const SIGNING_TIME: &str = "io.cncf.notary.signingTime";
pub const EXPIRY: &str = "io.cncf.notary.expiry";
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const TIMESTAMP: &str = "io.cncf.notary.timestampSignature";

/// Serves a manifest with its media type, as a registry does, and returns its descriptor.
pub fn publish_as(internet: &Internet, media_type: &str, content: Vec<u8>) -> Value {
    let digest = format!("sha256:{}", sha256(&content));
    let descriptor = json!({"mediaType": media_type, "digest": digest, "size": content.len()});
    let (path, media_type) = (format!("/v2/app/manifests/{digest}"), media_type.to_owned());
    internet.handle(move |request| {
        let headers = [("content-type", media_type.as_str())];
        (request.url.path() == path).then(|| reply(200, &headers, content.clone()))
    });
    descriptor
}

pub fn publish(internet: &Internet, manifest: Value) -> Value {
    publish_as(internet, MANIFEST, manifest.to_string().into())
}

pub fn publish_image(internet: &Internet) -> Value {
    publish(internet, json!({"layers": []}))
}

pub fn digest_of(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap()
}

pub fn trusting(subject: &Value, signers: &str, timestamps: &str) -> Check {
    let scheme =
        Scheme::Notary { certificates: signers.into(), timestamp_certificates: timestamps.into() };
    check(digest_of(subject), scheme)
}

pub fn hashed(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    hex::decode(sha256(bytes)).unwrap()
}

pub fn add_extension(params: &mut CertificateParams, id: &[u64], critical: bool, value: Der) {
    let mut extension = CustomExtension::from_oid_content(id, value);
    extension.set_criticality(critical);
    params.custom_extensions.push(extension);
}

/// Makes a token for a signature.
type Stamper<'a> = &'a dyn Fn(&[u8]) -> Der;

/// A signature that is valid until a test changes it.
pub struct Signing<'a> {
    pub key: KeyPair,
    pub chain: Vec<Der>,
    /// The protected header, as JWS writes it.
    pub header: Value,
    /// Fields that the payload has in place of the subject's own.
    pub target: Value,
    pub is_cose: bool,
    pub stamper: Option<Stamper<'a>>,
    /// The policy's two trust stores.
    pub signers: String,
    pub timestamp_authorities: String,
}

impl Signing<'_> {
    pub fn new(root: &Authority) -> Self {
        Self::with_leaf(root, |_| {})
    }

    pub fn with_leaf(root: &Authority, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let key = new_key();
        Self {
            chain: vec![issue(root, &key, adjust).der().to_vec(), root.der().to_vec()],
            key,
            header: json!({
                "alg": "ES256",
                "cty": "application/vnd.cncf.notary.payload.v1+json",
                "crit": [SCHEME],
                SCHEME: "notary.x509",
                SIGNING_TIME: "2024-01-01T00:00:00Z",
            }),
            target: json!({}),
            is_cose: false,
            stamper: None,
            signers: root.pem(),
            timestamp_authorities: String::new(),
        }
    }

    /// Signs an image of a new registry, and verifies it.
    pub async fn verdict(&self) -> Verdict {
        self.verdict_in(&Internet::new()).await
    }

    pub async fn verdict_in(&self, internet: &std::sync::Arc<Internet>) -> Verdict {
        let image = publish_image(internet);
        self.attach(internet, &image);
        let check = trusting(&image, &self.signers, &self.timestamp_authorities);
        verify(&internet.client(), &check).await
    }

    pub fn attach(&self, internet: &Internet, subject: &Value) {
        let mut target = subject.as_object().unwrap().clone();
        target.extend(self.target.as_object().unwrap().clone());
        let payload = json!({"targetArtifact": target}).to_string();
        let layer = if self.is_cose {
            internet.blob("application/cose", self.cose(payload))
        } else {
            internet.blob("application/jose+json", self.jws(&payload))
        };
        internet.refer(digest_of(subject), "application/vnd.cncf.notary.signature", layer);
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let padding = match self.header["alg"].as_str().unwrap() {
            "PS256" => &RSA_PSS_SHA256,
            "PS384" => &RSA_PSS_SHA384,
            _ => return sign_fixed(&self.key, message),
        };
        let key = RsaKeyPair::from_pkcs8(self.key.serialized_der()).unwrap();
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(padding, &SystemRandom::new(), message, &mut signature).unwrap();
        signature
    }

    fn jws(&self, payload: &str) -> String {
        let [protected, payload] =
            [&self.header.to_string(), payload].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
        let signature = self.sign(format!("{protected}.{payload}").as_bytes());
        let mut header = json!({"x5c": Vec::from_iter(self.chain.iter().map(base64))});
        if let Some(stamper) = self.stamper {
            header[TIMESTAMP] = base64(stamper(&signature)).into();
        }
        let signature = BASE64_URL_SAFE_NO_PAD.encode(signature);
        json!({"protected": protected, "payload": payload, "header": header, "signature": signature})
            .to_string()
    }

    fn cose(&self, payload: String) -> Vec<u8> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut protected = HeaderBuilder::new().algorithm(iana::Algorithm::ES256);
        for (name, value) in self.header.as_object().unwrap() {
            protected = match name.as_str() {
                "alg" => protected,
                "cty" => protected.content_type(text(value)),
                "crit" => value.as_array().unwrap().iter().fold(protected, |header, name| {
                    header.add_critical_label(coset::RegisteredLabelWithPrivate::Text(text(name)))
                }),
                _ => protected.text_value(
                    name.clone(),
                    match text(value).parse::<jiff::Timestamp>() {
                        Ok(time) => Cbor::Tag(1, Box::new(time.as_second().into())),
                        Err(_) => text(value).into(),
                    },
                ),
            };
        }
        let chain = Cbor::Array(self.chain.iter().cloned().map(Cbor::Bytes).collect());
        (CoseSign1Builder::new().protected(protected.build()))
            .unprotected(HeaderBuilder::new().value(33, chain).build())
            .payload(payload.into())
            .create_signature(&[], |message| self.sign(message))
            .build()
            .to_tagged_vec()
            .unwrap()
    }
}
