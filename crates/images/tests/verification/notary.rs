//! Notary's envelopes, chains and signed referrers.

use std::io::Write;

use kanon_api::trust::Check;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    RsaKeySize,
};
use serde_json::{Value, json};

use crate::asn1::{integer, tagged};
use crate::internet::{Internet, reply};
use crate::notarising::{
    EXPIRY, MANIFEST, SCHEME, SIGNING_TIME, Signing, add_extension, digest_of, publish,
    publish_image, trusting,
};
use crate::signing::{Authority, authority, issue, new_key};
use crate::{assert_refused, assert_unavailable, verify};

const KEY_USAGE: &[u64] = &[2, 5, 29, 15];

#[tokio::test]
async fn a_signature_must_be_of_the_image_and_chain_to_the_trust_store() {
    let (root, other) = (authority(), authority());
    for is_cose in [false, true] {
        let good = || Signing { is_cose, ..Signing::new(&root) };
        good().verdict().await.unwrap();
        assert_refused(
            Signing { signers: other.pem(), ..good() }.verdict().await,
            "not produced by a trusted signer",
        );
        assert_refused(Signing { key: new_key(), ..good() }.verdict().await, "is invalid");
        let mut grafted = Signing { is_cose, signers: root.pem(), ..Signing::new(&other) };
        grafted.chain[1] = root.der().to_vec();
        assert_refused(grafted.verdict().await, "chain is broken");
        let target = json!({"digest": "sha256:0"});
        assert_refused(Signing { target, ..good() }.verdict().await, "another artifact");
    }
}

#[tokio::test]
async fn the_signed_size_and_media_type_must_be_the_images() {
    for target in [json!({"size": 1}), json!({"mediaType": "text/plain"}), json!({"size": null})] {
        let signing = Signing { target, ..Signing::new(&authority()) };
        assert_refused(signing.verdict().await, "another size or media type");
    }
}

#[tokio::test]
async fn the_image_is_described_by_its_own_repository() {
    let (internet, root) = (Internet::new(), authority());
    let image = publish_image(&internet);
    Signing::new(&root).attach(&internet, &image);
    let manifest = json!({"layers": []}).to_string();
    let path = format!("/manifests/{}", digest_of(&image));
    internet.handle(move |request| match request.url.path().strip_suffix(&path)? {
        "/v2/elsewhere" => Some(reply(200, &[("content-type", MANIFEST)], manifest.clone())),
        _ => Some(reply(404, &[], "")),
    });
    let mut check = trusting(&image, &root.pem(), "");
    check.attestor.repository = crate::internet::REPOSITORY.into();
    check.image.reference = check.image.reference.replace("/app@", "/elsewhere@").into();
    verify(&internet.client(), &check).await.unwrap();
}

/// The verdicts on a JWS and a COSE signature with these protected fields. A null removes one.
async fn with_header(fields: Value) -> [crate::Verdict; 2] {
    let mut signing = Signing::new(&authority());
    let header = signing.header.as_object_mut().unwrap();
    header.extend(fields.as_object().unwrap().clone());
    header.retain(|_, value| !value.is_null());
    [signing.verdict().await, Signing { is_cose: true, ..signing }.verdict().await]
}

async fn assert_header_refused(fields: Value, words: &str) {
    with_header(fields).await.into_iter().for_each(|verdict| assert_refused(verdict, words));
}

#[tokio::test]
async fn a_signature_needs_a_signing_time_before_its_expiry() {
    assert_header_refused(json!({SIGNING_TIME: null}), "no signing time").await;
    let time = "2999-01-01T00:00:00Z";
    let fields = json!({SIGNING_TIME: time, EXPIRY: time, "crit": [SCHEME, EXPIRY]});
    assert_header_refused(fields, "expires before it was made").await;
    let fields = json!({"io.cncf.notary.authenticSigningTime": time});
    assert_header_refused(fields, "only a signing authority").await;
}

#[tokio::test]
async fn an_expiry_must_be_critical_and_ahead() {
    let expiring = |time: &str| json!({EXPIRY: time, "crit": [SCHEME, EXPIRY]});
    assert_eq!(with_header(expiring("2999-01-01T00:00:00Z")).await, [Ok(vec![]), Ok(vec![])]);
    assert_header_refused(expiring("2025-01-01T00:00:00Z"), "has expired").await;
    assert_header_refused(json!({EXPIRY: "2999-01-01T00:00:00Z"}), "critical attributes").await;
    assert_header_refused(json!({"crit": [SCHEME, EXPIRY]}), "critical attributes").await;
}

#[tokio::test]
async fn a_signature_that_names_a_plugin_is_refused_even_if_that_is_not_critical() {
    const PLUGIN: &str = "io.cncf.notary.verificationPlugin";
    assert_header_refused(json!({PLUGIN: "p", "crit": [SCHEME, PLUGIN]}), "needs a plugin").await;
    assert_header_refused(json!({"own": "p", "crit": [SCHEME, "own"]}), "needs a plugin").await;
    assert_header_refused(json!({PLUGIN: "p"}), "needs a plugin").await;
}

#[tokio::test]
async fn an_rsa_keys_size_decides_the_algorithm() {
    let root = authority();
    let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA256, RsaKeySize::_2048).unwrap();
    let chain = vec![issue(&root, &key, |_| {}).der().to_vec(), root.der().to_vec()];
    let mut signing = Signing { key, chain, ..Signing::new(&root) };
    signing.header["alg"] = "PS256".into();
    signing.verdict().await.unwrap();
    signing.header["alg"] = "PS384".into();
    assert_refused(signing.verdict().await, "must sign with PS256");
}

#[tokio::test]
async fn a_leaf_must_be_for_signing_code() {
    let for_servers = Signing::with_leaf(&authority(), |params| {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth)
    });
    assert_refused(for_servers.verdict().await, "may not sign code");
}

#[tokio::test]
async fn key_usage_must_be_critical() {
    let leaf = Signing::with_leaf(&authority(), |params| {
        params.key_usages.clear();
        add_extension(params, KEY_USAGE, false, tagged(0x03, [7, 0x80]));
    });
    assert_refused(leaf.verdict().await, "critical key usage");
    let mut params = CertificateParams::default();
    params.distinguished_name.push(rcgen::DnType::CommonName, "root");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    add_extension(&mut params, KEY_USAGE, false, tagged(0x03, [2, 0x04]));
    let root = CertifiedIssuer::self_signed(params, new_key()).unwrap();
    assert_refused(Signing::new(&root).verdict().await, "critical key usage");
}

#[tokio::test]
async fn only_the_last_certificate_may_be_self_signed() {
    let mut signing = Signing::new(&authority());
    signing.chain.push(signing.chain[1].clone());
    assert_refused(signing.verdict().await, "goes on after");
}

#[tokio::test]
async fn an_unreadable_extension_is_not_taken_for_an_absent_one() {
    let (usages, constraints) = (&[2, 5, 29, 37][..], &[2, 5, 29, 19][..]);
    let (lists, responders) = (&[2, 5, 29, 31][..], &[1, 3, 6, 1, 5, 5, 7, 1, 1][..]);
    for id in [usages, constraints, lists, responders] {
        let signing = Signing::with_leaf(&authority(), |params| {
            params.extended_key_usages.clear();
            add_extension(params, id, false, integer(1));
        });
        assert_refused(signing.verdict().await, "invalid extension");
    }
}

/// Attaches a referrer of type `sbom` to the image, and returns its descriptor and its layer's.
fn attach_sbom(internet: &Internet, content: impl AsRef<[u8]>) -> (Value, Value) {
    let (image, layer) = (publish_image(internet), internet.blob("", content));
    let sbom =
        publish(internet, json!({"artifactType": "sbom", "layers": [layer], "subject": image}));
    internet.append(&digest_of(&image).replace(':', "-"), "manifests", sbom.clone());
    (sbom, layer)
}

async fn sbom_name(
    internet: &std::sync::Arc<Internet>,
    root: &Authority,
) -> Result<String, kanon_api::trust::Failure> {
    let signed = trusting(&publish_image(internet), &root.pem(), "");
    let check = Check { attestation: Some("sbom".into()), ..signed };
    Ok(verify(&internet.client(), &check).await?[0].str_at(&["name"]).into())
}

#[tokio::test]
async fn only_a_signed_referrer_is_an_attestation() {
    let (internet, root) = (Internet::new(), authority());
    let [_, (signed, _)] =
        ["forged", "signed"].map(|name| attach_sbom(&internet, json!({"name": name}).to_string()));
    assert_refused(sbom_name(&internet, &root).await, "no signature is associated");
    Signing::new(&root).attach(&internet, &signed);
    assert_eq!(sbom_name(&internet, &root).await.unwrap(), "signed");
}

#[tokio::test]
async fn an_outage_does_not_make_a_later_referrer_the_attestation() {
    let (internet, root) = (Internet::new(), authority());
    let [first, _] = ["first", "second"].map(|name| {
        let (sbom, layer) = attach_sbom(&internet, json!({"name": name}).to_string());
        Signing::new(&root).attach(&internet, &sbom);
        layer
    });
    assert_eq!(sbom_name(&internet, &root).await.unwrap(), "first");
    internet.handle(move |request| {
        request.url.path().ends_with(digest_of(&first)).then(|| reply(503, &[], ""))
    });
    assert_unavailable(sbom_name(&internet, &root).await, "503");
}

#[tokio::test]
async fn an_attestation_may_be_gzipped_up_to_a_limit() {
    let attempt = async |padding: usize| {
        let (internet, root) = (Internet::new(), authority());
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        write!(packer, r#"{{"name": "packed"}}{}"#, " ".repeat(padding)).unwrap();
        let (sbom, _) = attach_sbom(&internet, packer.finish().unwrap());
        Signing::new(&root).attach(&internet, &sbom);
        sbom_name(&internet, &root).await
    };
    assert_eq!(attempt(0).await.unwrap(), "packed");
    assert_refused(attempt(16 << 20).await, "unpacks to more than");
}
