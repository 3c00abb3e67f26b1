//! Notary's test layouts, and an entry of public Rekor. `src/vectors` has the corpus's bundles.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use kanon_api::trust::{Cosign, ManifestSignature, ManifestSource, Scheme, Signer};
use serde_json::{Value, json};

use crate::internet::{Internet, sha256};
use crate::notarising::publish_as;
use crate::signing::base64;
use crate::{Verdict, assert_refused, check, cosign, verify};

const IDENTITY: &str = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main";

fn corpus(folder: &str) -> PathBuf {
    Path::new(&std::env::var_os("KANON_CORPUS").expect("KANON_CORPUS names the public corpus"))
        .join(folder)
}

fn folders(parent: &Path) -> Vec<PathBuf> {
    fs::read_dir(parent)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect()
}

/// The corpus has no legacy signature from public Sigstore, so this makes one out of a bundle.
#[tokio::test]
#[ignore = "needs the public corpus"]
async fn public_rekors_entry_verifies_in_the_legacy_form() {
    let bundle: Value = serde_json::from_slice(
        &fs::read(corpus("sigstore/happy-path-v0.1/bundle.sigstore.json")).unwrap(),
    )
    .unwrap();
    let (material, text) =
        (&bundle["verificationMaterial"], |value: &Value| value.as_str().unwrap().to_owned());
    let entry = &material["tlogEntries"][0];
    let attempt = async |seconds_later: i64| {
        let number = |key: &str| text(&entry[key]).parse::<i64>().unwrap();
        let log = hex::encode(BASE64_STANDARD.decode(text(&entry["logId"]["keyId"])).unwrap());
        let fields = json!({
            "body": entry["canonicalizedBody"],
            "integratedTime": number("integratedTime") + seconds_later,
            "logID": log,
            "logIndex": number("logIndex"),
        });
        let signature = ManifestSignature {
            signature: text(&bundle["messageSignature"]["signature"]).into(),
            certificate: base64(pem(&text(&material["x509CertificateChain"]["certificates"][0]["rawBytes"]))).into(),
            log_entry: base64(json!({"SignedEntryTimestamp": entry["inclusionPromise"]["signedEntryTimestamp"], "Payload": fields}).to_string()).into(),
        };
        let message = base64(fs::read(corpus("sigstore/a.txt")).unwrap()).into();
        let anyone =
            Signer::Authority { roots: "".into(), identities: Vec::new(), extensions: Vec::new() };
        let source = ManifestSource::Annotations { message, signatures: vec![signature] };
        Internet::new()
            .client()
            .open_manifests(&source, &cosign("", Cosign::new(anyone)).attestor)
            .await
    };
    assert_eq!(attempt(0).await.unwrap().signer, IDENTITY);
    assert_refused(attempt(1).await, "the log entry's signature is invalid");
}

/// Verifies the layout's `v1` against `certificate`, or against the one that signed it.
async fn verify_layout(name: &str, certificate: Option<&str>, with_timestamp: bool) -> Verdict {
    let (internet, layout) = (Internet::new(), corpus("notary/oci_layout").join(name));
    let mut signer = String::new();
    for file in fs::read_dir(layout.join("blobs/sha256")).unwrap() {
        let content = fs::read(file.unwrap().path()).unwrap();
        let digest = format!("sha256:{}", sha256(&content));
        ["blobs", "manifests"]
            .iter()
            .for_each(|kind| internet.store(&format!("{kind}/{digest}"), &content));
        let document: Value = serde_json::from_slice(&content).unwrap_or_default();
        if let Some(media_type) = document["mediaType"].as_str() {
            publish_as(&internet, media_type, content);
        }
        if let Some(subject) = document["subject"]["digest"].as_str() {
            internet.append(&subject.replace(':', "-"), "manifests", json!({"digest": digest}));
        }
        if let Some(leaf) = document["header"]["x5c"][0].as_str() {
            signer = pem(leaf);
        }
    }
    let index: Value =
        serde_json::from_slice(&fs::read(layout.join("index.json")).unwrap()).unwrap();
    let certificates =
        certificate.map_or(signer, |name| fs::read_to_string(corpus("notary").join(name)).unwrap());
    // The corpus has no timestamp authority, but any trust store turns the check on.
    let timestamp_root = if with_timestamp { certificates.clone() } else { String::new() };
    let scheme = Scheme::Notary {
        certificates: certificates.into(),
        timestamp_certificates: timestamp_root.into(),
    };
    verify(&internet.client(), &check(index["manifests"][0]["digest"].as_str().unwrap(), scheme))
        .await
}

fn pem(base64: &str) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{base64}\n-----END CERTIFICATE-----\n")
}

#[tokio::test]
#[ignore = "needs the public corpus"]
async fn each_notary_layout_gets_the_verdict_of_strict_verification() {
    assert_eq!(folders(&corpus("notary/oci_layout")).len(), 8);
    for name in ["e2e-valid-signature", "e2e-valid-multiple-signatures"] {
        assert_eq!(verify_layout(name, Some("e2e.crt"), false).await, Ok(Vec::new()), "{name}");
    }
    for (name, certificate, with_timestamp, cause) in [
        ("e2e", Some("e2e.crt"), false, "no signature is associated"),
        ("e2e-valid-signature", Some("new_e2e.crt"), false, "not produced by a trusted signer"),
        ("e2e-invalid-signature", Some("e2e.crt"), false, "unsupported signature envelope"),
        ("e2e-expired-signature", Some("e2e.crt"), false, "has expired on 2023-06-27"),
        (
            "e2e-with-expired-cert",
            Some("expired_e2e.crt"),
            false,
            "to 2023-06-27T06:10:00Z, not at",
        ),
        ("e2e-with-timestamped-signature", None, true, "has expired on 2025-01-21"),
        ("e2e-with-invalid-timestamped-signature", None, true, "invalid timestamp"),
    ] {
        let verdict = verify_layout(name, certificate, with_timestamp).await;
        println!("{name}: {verdict:?}");
        assert_refused(verdict, cause);
    }
}
