//! Sigstore bundles, alone and beside the older tags.

use kanon_api::trust::{Check, Cosign, Identity, Layout, Pattern, Signer};
use rcgen::{CustomExtension, KeyPair, SanType};
use serde_json::{Value, json};

use crate::internet::{Internet, reply, sha256};
use crate::signing::*;
use crate::{Verdict, assert_refused, assert_unavailable, cosign, verify};

fn scans(digest: &str, trust: Cosign, layout: Layout) -> Check {
    Check { attestation: Some("scan".into()), ..cosign(digest, Cosign { layout, ..trust }) }
}

fn attest(internet: &Internet, digest: &str, key: &KeyPair, predicate: &str) {
    let envelope = envelope(key, digest, &predicate.into());
    attach_bundle(internet, digest, None, json!({"dsseEnvelope": envelope}));
}

fn attest_in_tag(internet: &Internet, digest: &str, key: &KeyPair, predicate: &str) {
    attach(
        internet,
        digest,
        "att",
        &envelope(key, digest, &predicate.into()).to_string(),
        json!({}),
    );
}

fn predicates(verdict: Verdict) -> Vec<String> {
    verdict.unwrap().iter().map(|it| it.str_at(&["predicate"]).to_owned()).collect()
}

#[tokio::test]
async fn the_statements_of_both_layouts_count_and_none_may_be_missed() {
    for layout in [Layout::TagsFirst, Layout::BundlesFirst] {
        let (internet, key) = (Internet::new(), new_key());
        let digest = internet.image("v1");
        attest_in_tag(&internet, &digest, &key, "clean");
        attest(&internet, &digest, &key, "failing");
        let check = scans(&digest, trusting(&key), layout);
        assert_eq!(predicates(verify(&internet.client(), &check).await), ["clean", "failing"]);
        internet.serve("https://registry.test/v2/app/referrers", |_| reply(403, &[], ""));
        assert_refused(verify(&internet.client(), &check).await, "403");
        internet.serve("https://registry.test/v2/app/referrers", |_| {
            reply(503, &[("retry-after", "0")], "")
        });
        assert_unavailable(verify(&internet.client(), &check).await, "503");
    }
}

#[tokio::test]
async fn where_bundles_come_first_a_tag_does_not_make_up_for_them() {
    let (internet, key) = (Internet::new(), new_key());
    let digest = internet.image("v1");
    sign_image(&internet, &digest, &key);
    let check = |layout| cosign(&digest, Cosign { layout, ..trusting(&key) });
    verify(&internet.client(), &check(Layout::BundlesFirst)).await.unwrap();
    attest(&internet, &digest, &new_key(), "another's");
    assert_refused(
        verify(&internet.client(), &check(Layout::BundlesFirst)).await,
        "invalid signature",
    );
    verify(&internet.client(), &check(Layout::TagsFirst)).await.unwrap();
}

#[tokio::test]
async fn a_signed_blob_counts_only_as_a_sigstore_bundle_of_a_manifest_that_exists() {
    let (internet, key, content) = (Internet::new(), new_key(), json!({"layers": []}));
    let hashed = sha256(content.to_string());
    let digest = format!("sha256:{hashed}");
    let signed = json!({
        "messageDigest": {"algorithm": "SHA2_256", "digest": base64(hex::decode(hashed).unwrap())},
        "signature": sign(&key, content.to_string()),
    });
    attach_bundle(&internet, &digest, None, json!({"messageSignature": signed}));
    let verdict = async |layout| {
        verify(&internet.client(), &cosign(&digest, Cosign { layout, ..trusting(&key) })).await
    };
    assert_refused(verdict(Layout::BundlesOnly).await, "MANIFEST_UNKNOWN");
    internet.manifest("v1", &content);
    verdict(Layout::BundlesOnly).await.unwrap();
    for layout in [Layout::TagsFirst, Layout::BundlesFirst] {
        assert_refused(verdict(layout).await, "does not contain a DSSE envelope");
    }
}

/// Attests with a certificate for `https://git.test/app`, in a bundle or in the tag.
async fn certified(
    is_bundle: bool,
    signer: impl FnOnce(&Authority, &KeyPair) -> Signer,
) -> Verdict {
    let (internet, key, root) = (Internet::new(), new_key(), authority());
    let leaf = issue(&root, &key, |params| {
        params.subject_alt_names = vec![SanType::URI("https://git.test/app".try_into().unwrap())];
        let issuer = [1, 3, 6, 1, 4, 1, 57264, 1, 1];
        params.custom_extensions = vec![CustomExtension::from_oid_content(&issuer, b"id".into())];
    });
    let digest = internet.image("v1");
    let envelope = envelope(&key, &digest, &Value::Null);
    if is_bundle {
        attach_bundle(&internet, &digest, Some(&leaf), json!({"dsseEnvelope": envelope}));
    } else {
        attach(&internet, &digest, "att", &envelope.to_string(), json!({CERTIFICATE: leaf.pem()}));
    }
    let trust = without_logs(signer(&root, &key));
    verify(&internet.client(), &scans(&digest, trust, Layout::TagsFirst)).await
}

async fn identified(is_bundle: bool, subjects: &[Pattern], issuers: &[Pattern]) -> Verdict {
    let identities = vec![Identity { subjects: subjects.into(), issuers: issuers.into() }];
    let signer = |root: &Authority, _: &KeyPair| Signer::Authority {
        roots: root.pem().into(),
        identities,
        extensions: Vec::new(),
    };
    certified(is_bundle, signer).await
}

#[tokio::test]
async fn a_bundle_needs_a_whole_identity_and_every_pattern_of_it() {
    let (ours, issuer) = (Pattern::Regex("git.test/app$".into()), [Pattern::Exact("id".into())]);
    let subject = std::slice::from_ref(&ours);
    identified(true, subject, &issuer).await.unwrap();
    for (subjects, issuers) in [(subject, &[][..]), (&[], &issuer), (&[], &[])] {
        assert_refused(identified(true, subjects, issuers).await, "both a subject and an issuer");
        identified(false, subjects, issuers).await.unwrap();
    }
    for other in [Pattern::Exact("other".into()), Pattern::Wildcard("other*".into())] {
        let both = [other, ours.clone()];
        assert_refused(identified(true, &both, &issuer).await, "subject mismatch: expected other");
        identified(false, &both, &issuer).await.unwrap();
    }
    let replaced = [Pattern::Exact("https://git.test/app".into()), Pattern::Regex("other".into())];
    assert_refused(identified(false, &replaced, &issuer).await, "subject mismatch");
}

#[tokio::test]
async fn a_chain_of_the_policys_own_needs_no_identity_but_sigstores_does() {
    let under = |roots: String| Signer::Authority {
        roots: roots.into(),
        identities: Vec::new(),
        extensions: Vec::new(),
    };
    certified(true, |root, _| under(root.pem())).await.unwrap();
    assert_refused(certified(true, |_, _| under(String::new())).await, "both a subject and");
}

#[tokio::test]
async fn a_key_does_not_verify_a_bundle_with_a_certificate() {
    let verdict = certified(true, |_, key| trusting(key).signer).await;
    assert_refused(verdict, "expected key signature, not certificate");
}

#[tokio::test]
async fn bundles_without_a_signing_time_go_by_their_manifests_dates() {
    let (internet, key) = (Internet::new(), new_key());
    let digest = internet.image("v1");
    for year in ["2022", "2023", "2021"] {
        let bundle = json!({
            "mediaType": BUNDLE_TYPE,
            "verificationMaterial": {"publicKey": {"hint": "key"}},
            "dsseEnvelope": envelope(&key, &digest, &year.into()),
        });
        let manifest = json!({
            "artifactType": BUNDLE_TYPE,
            "layers": [internet.blob(BUNDLE_TYPE, bundle.to_string())],
            "subject": {"digest": digest},
            "annotations": {"org.opencontainers.image.created": format!("{year}-01-01T00:00:00Z")},
        });
        let listed = json!({"digest": internet.manifest(year, &manifest)});
        internet.append(&digest.replace(':', "-"), "manifests", listed);
    }
    let verdict =
        verify(&internet.client(), &scans(&digest, trusting(&key), Layout::BundlesFirst)).await;
    assert_eq!(predicates(verdict), ["2021", "2022", "2023"]);
}
