//! Keys, certificates and signatures for tests.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use kanon_api::trust::{Cosign, KeySource, Signer};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, SigningKey,
};
use serde_json::{Value, json};

use crate::internet::Internet;

pub const SIGNATURE: &str = "dev.cosignproject.cosign/signature";
pub const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
pub const CERTIFICATE: &str = "dev.sigstore.cosign/certificate";

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

pub fn sign(key: &KeyPair, message: impl AsRef<[u8]>) -> String {
    base64(key.sign(message.as_ref()).unwrap())
}

/// As JWS and COSE encode an ECDSA signature.
pub fn sign_fixed(key: &KeyPair, message: &[u8]) -> Vec<u8> {
    let key =
        EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.serialized_der()).unwrap();
    key.sign(&SystemRandom::new(), message).unwrap().as_ref().to_vec()
}

pub fn without_logs(signer: Signer) -> Cosign {
    let mut trust = Cosign::new(signer);
    (trust.rekor.ignored, trust.certificate_log.ignored) = (true, true);
    trust
}

/// Any certificate of the trust root's authorities.
pub fn anyone() -> Signer {
    Signer::Authority { roots: "".into(), identities: Vec::new(), extensions: Vec::new() }
}

pub fn trusting(key: &KeyPair) -> Cosign {
    without_logs(Signer::Key(KeySource::Pem(key.public_key_pem().into())))
}

pub fn payload(digest: &str) -> String {
    json!({"critical": {"image": {"docker-manifest-digest": digest}}, "optional": {"stage": "prod"}}).to_string()
}

/// Adds a layer to the `.sig` or `.att` image of `digest`.
pub fn attach(internet: &Internet, digest: &str, suffix: &str, content: &str, annotations: Value) {
    let media_type =
        if suffix == "att" { "application/vnd.dsse.envelope.v1+json" } else { "simplesigning" };
    let mut layer = internet.blob(media_type, content);
    layer["annotations"] = annotations;
    internet.append(&format!("{}.{suffix}", digest.replace(':', "-")), "layers", layer);
}

/// `content` has the bundle's `dsseEnvelope` or `messageSignature`.
pub fn attach_bundle(
    internet: &Internet,
    digest: &str,
    certificate: Option<&rcgen::Certificate>,
    mut content: Value,
) {
    content["mediaType"] = BUNDLE_TYPE.into();
    content["verificationMaterial"] = match certificate {
        Some(certificate) => json!({"certificate": {"rawBytes": base64(certificate.der())}}),
        None => json!({"publicKey": {"hint": "key"}}),
    };
    internet.refer(digest, BUNDLE_TYPE, internet.blob(BUNDLE_TYPE, content.to_string()));
}

pub fn sign_image(internet: &Internet, digest: &str, key: &KeyPair) {
    attach(
        internet,
        digest,
        "sig",
        &payload(digest),
        json!({SIGNATURE: sign(key, payload(digest))}),
    );
}

/// A DSSE envelope with an in-toto statement of type `scan`.
pub fn envelope(key: &KeyPair, digest: &str, predicate: &Value) -> Value {
    let subject = json!([{"digest": {"sha256": digest.trim_start_matches("sha256:")}}]);
    let statement =
        json!({"predicateType": "scan", "subject": subject, "predicate": predicate}).to_string();
    let signed = format!("DSSEv1 28 application/vnd.in-toto+json {} {statement}", statement.len());
    json!({"payloadType": "application/vnd.in-toto+json", "payload": base64(statement), "signatures": [{"sig": sign(key, signed)}]})
}

pub type Authority = CertifiedIssuer<'static, KeyPair>;

pub fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "root");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    CertifiedIssuer::self_signed(params, new_key()).unwrap()
}

/// A code-signing certificate, after `adjust`.
pub fn issue(
    authority: &Authority,
    key: &KeyPair,
    adjust: impl FnOnce(&mut CertificateParams),
) -> rcgen::Certificate {
    let mut params = CertificateParams::default();
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
    adjust(&mut params);
    params.signed_by(key, authority).unwrap()
}
