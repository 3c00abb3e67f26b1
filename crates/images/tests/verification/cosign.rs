//! What real cosign cannot make without Sigstore's services: log entries, and odd certificates.

use kanon_api::trust::{Check, Cosign, Identity, Log, Pattern, Signer};
use kanon_value::value;
use rcgen::{
    CertificateParams, CustomExtension, ExtendedKeyUsagePurpose, KeyPair, PublicKeyData, SanType,
    date_time_ymd,
};
use serde_json::{Value, json};

use crate::internet::{Internet, json_reply, sha256};
use crate::signing::*;
use crate::{Verdict, assert_refused, assert_unavailable, cosign, verify};

const BUNDLE: &str = "dev.sigstore.cosign/bundle";
const SUBJECT: &str = "https://git.test/org/app/release.yml@refs/tags/v1";
/// 2024-01-01, at noon.
const LOGGED_AT: i64 = 1_704_110_400;

/// The annotation in which `rekor` says that it logged `body`.
fn logged(rekor: &KeyPair, body: &Value, time: i64) -> Value {
    let id = sha256(rekor.subject_public_key_info());
    let fields = value!({"body": base64(body.to_string()), "integratedTime": time, "logID": id, "logIndex": 7});
    json!({"SignedEntryTimestamp": sign(rekor, fields.to_string()), "Payload": fields})
}

fn hashed_record(digest: &str, signature: &str, signer_pem: &str) -> Value {
    let (hash, key) = (
        json!({"algorithm": "sha256", "value": sha256(payload(digest))}),
        json!({"content": base64(signer_pem)}),
    );
    json!({"kind": "hashedrekord", "spec": {"data": {"hash": hash}, "signature": {"content": signature, "publicKey": key}}})
}

fn with_log(trust: Cosign, rekor: &KeyPair, url: &str) -> Cosign {
    Cosign {
        rekor: Log { ignored: false, key: rekor.public_key_pem().into(), url: url.into() },
        ..trust
    }
}

#[tokio::test]
async fn a_log_entry_must_be_the_logs_and_of_this_signature() {
    let (key, rekor) = (new_key(), new_key());
    let attempt = async |log: &KeyPair, alter: fn(&mut Value)| {
        let internet = Internet::new();
        let digest = internet.image("v1");
        let signature = sign(&key, payload(&digest));
        let mut body = hashed_record(&digest, &signature, &key.public_key_pem());
        alter(&mut body);
        let annotations =
            json!({SIGNATURE: signature, BUNDLE: logged(log, &body, LOGGED_AT).to_string()});
        attach(&internet, &digest, "sig", &payload(&digest), annotations);
        verify(&internet.client(), &cosign(&digest, with_log(trusting(&key), &rekor, ""))).await
    };
    attempt(&rekor, |_| {}).await.unwrap();
    assert_refused(attempt(&new_key(), |_| {}).await, "public key not found");
    assert_refused(
        attempt(&rekor, |body| body["spec"]["data"]["hash"]["value"] = sha256("x").into()).await,
        "another signature",
    );
    assert_refused(
        attempt(&rekor, |body| body["spec"]["signature"]["content"] = "eA==".into()).await,
        "another signature",
    );
    let other_key = |body: &mut Value| {
        body["spec"]["signature"]["publicKey"]["content"] =
            base64(new_key().public_key_pem()).into()
    };
    assert_refused(attempt(&rekor, other_key).await, "another signature");
}

#[tokio::test]
async fn a_signature_without_an_entry_is_looked_up() {
    let (internet, key, rekor) = (Internet::new(), new_key(), new_key());
    let digest = internet.image("v1");
    sign_image(&internet, &digest, &key);
    let check = |url| cosign(&digest, with_log(trusting(&key), &rekor, url));
    let (client, online) = (internet.client(), check("https://rekor.test/"));
    assert_refused(verify(&client, &check("")).await, "not found in transparency log");
    assert_unavailable(verify(&client, &online).await, "no such host");
    internet.serve("https://rekor.test/api/v1/log/entries/retrieve", |_| json_reply(&json!([])));
    assert_refused(verify(&client, &online).await, "not found in transparency log");
    internet.serve("https://rekor.test/api/v1/log/entries/retrieve", move |request| {
        let asked: Value = serde_json::from_slice(&request.body).unwrap();
        let Value::Object(mut found) = logged(&rekor, &asked["entries"][0], LOGGED_AT) else {
            panic!()
        };
        let mut entry = found.remove("Payload").unwrap();
        let leaf = sha256(format!("\0{}", asked["entries"][0]));
        let proof = json!({"logIndex": 0, "treeSize": 1, "hashes": [], "rootHash": leaf});
        entry["verification"] =
            json!({"signedEntryTimestamp": found["SignedEntryTimestamp"], "inclusionProof": proof});
        json_reply(&json!([{"uuid": entry}]))
    });
    verify(&client, &online).await.unwrap();
}

#[tokio::test]
async fn each_kind_of_entry_vouches_for_its_own_attestation() {
    let (key, rekor) = (new_key(), new_key());
    for (kind, is_own) in
        ["intoto", "dsse"].into_iter().flat_map(|kind| [(kind, true), (kind, false)])
    {
        let internet = Internet::new();
        let digest = internet.image("v1");
        let [stored, other] =
            [0, 9].map(|critical| envelope(&key, &digest, &json!({"critical": critical})));
        let (entered, signer) =
            (if is_own { &stored } else { &other }, base64(key.public_key_pem()));
        let statement = base64::Engine::decode(
            &base64::prelude::BASE64_STANDARD,
            entered["payload"].as_str().unwrap(),
        )
        .unwrap();
        let hash = |bytes: &[u8]| json!({"algorithm": "sha256", "value": sha256(bytes)});
        let spec = match kind {
            "intoto" => {
                json!({"content": {"hash": hash(entered.to_string().as_bytes())}, "publicKey": signer})
            }
            _ => {
                json!({"payloadHash": hash(&statement), "signatures": [{"signature": entered["signatures"][0]["sig"], "verifier": signer}]})
            }
        };
        let entry = logged(&rekor, &json!({"kind": kind, "spec": spec}), LOGGED_AT);
        attach(&internet, &digest, "att", &stored.to_string(), json!({BUNDLE: entry.to_string()}));
        let check = Check {
            attestation: Some("scan".into()),
            ..cosign(&digest, with_log(trusting(&key), &rekor, ""))
        };
        match verify(&internet.client(), &check).await {
            verdict if is_own => {
                assert_eq!(verdict.unwrap()[0].at(&["predicate"]), &value!({"critical": 0}))
            }
            verdict => assert_refused(verdict, "another signature"),
        }
    }
}

/// Signs with a certificate that is good for 2024-01-01 only, and logs that at `time`.
async fn keyless(
    time: i64,
    certificate: fn(&mut CertificateParams),
    policy: impl FnOnce(&mut Cosign),
) -> Verdict {
    let (internet, key, rekor, root) = (Internet::new(), new_key(), new_key(), authority());
    let leaf = issue(&root, &key, |params| {
        (params.not_before, params.not_after) =
            (date_time_ymd(2024, 1, 1), date_time_ymd(2024, 1, 2));
        params.subject_alt_names = vec![SanType::URI(SUBJECT.try_into().unwrap())];
        let fulcio = |number, content: &[u8]| {
            CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 57264, 1, number], content.into())
        };
        params.custom_extensions = vec![fulcio(8, b"\x0c\x0fhttps://id.test"), fulcio(2, b"push")];
        certificate(params);
    });
    let digest = internet.image("v1");
    let signature = sign(&key, payload(&digest));
    let entry = logged(&rekor, &hashed_record(&digest, &signature, &leaf.pem()), time);
    attach(
        &internet,
        &digest,
        "sig",
        &payload(&digest),
        json!({SIGNATURE: signature, CERTIFICATE: leaf.pem(), BUNDLE: entry.to_string()}),
    );
    let identity = Identity {
        subjects: vec![Pattern::Wildcard("*".into())],
        issuers: vec![Pattern::Exact("https://id.test".into())],
    };
    let signer = Signer::Authority {
        roots: root.pem().into(),
        identities: vec![identity],
        extensions: Vec::new(),
    };
    let mut trust = with_log(without_logs(signer), &rekor, "");
    policy(&mut trust);
    verify(&internet.client(), &cosign(&digest, trust)).await
}

#[tokio::test]
async fn a_certificate_must_be_valid_when_the_signature_is_logged() {
    keyless(LOGGED_AT, |_| {}, |_| {}).await.unwrap();
    assert_refused(
        keyless(LOGGED_AT + 86_400, |_| {}, |_| {}).await,
        "not at 2024-01-02T12:00:00Z",
    );
    assert_refused(
        keyless(LOGGED_AT, |_| {}, |trust| trust.rekor.ignored = true).await,
        "to 2024-01-02T00:00:00Z, not at",
    );
}

#[tokio::test]
async fn a_certificate_must_be_for_code_have_a_name_and_be_published() {
    let for_servers = |params: &mut CertificateParams| {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth]
    };
    assert_refused(keyless(LOGGED_AT, for_servers, |_| {}).await, "cert verification failed");
    assert_refused(
        keyless(LOGGED_AT, |params| params.subject_alt_names.clear(), |_| {}).await,
        "subject mismatch",
    );
    assert_refused(
        keyless(LOGGED_AT, |_| {}, |trust| trust.certificate_log.ignored = false).await,
        "embedded SCT",
    );
}

#[tokio::test]
async fn roots_patterns_and_extensions_all_count() {
    let attempt = async |own_root: bool, subject: &str, extension: (&str, &str)| {
        let policy = |trust: &mut Cosign| {
            let Signer::Authority { roots, identities, extensions } = &mut trust.signer else {
                panic!()
            };
            if !own_root {
                *roots = authority().pem().into();
            }
            identities[0].subjects = vec![Pattern::Regex(subject.into())];
            extensions.push((extension.0.into(), extension.1.into()));
        };
        keyless(LOGGED_AT, |_| {}, policy).await
    };
    attempt(true, r"@refs/tags/v\d+$", ("githubWorkflowTrigger", "pu*")).await.unwrap();
    attempt(true, "org", ("1.3.6.1.4.1.57264.1.2", "push")).await.unwrap();
    assert_refused(
        attempt(false, "org", ("githubWorkflowTrigger", "push")).await,
        "cert verification failed",
    );
    assert_refused(
        attempt(true, "^org", ("githubWorkflowTrigger", "push")).await,
        "subject mismatch",
    );
    assert_refused(
        attempt(true, "org", ("githubWorkflowTrigger", "tag")).await,
        "extension mismatch",
    );
    assert_refused(attempt(true, "org", ("colour", "*")).await, "invalid certificate extension");
    assert_refused(attempt(true, "(", ("githubWorkflowTrigger", "push")).await, "invalid regexp");
}

#[tokio::test]
async fn a_broken_signature_does_not_hide_a_good_one() {
    let (internet, key) = (Internet::new(), new_key());
    let digest = internet.image("v1");
    for annotations in [
        json!({SIGNATURE: "%"}),
        json!({SIGNATURE: "eA==", CERTIFICATE: "-----BEGIN CERTIFICATE-----"}),
        json!({BUNDLE: "["}),
    ] {
        attach(&internet, &digest, "sig", "[[", annotations);
    }
    assert_refused(
        verify(&internet.client(), &cosign(&digest, trusting(&key))).await,
        "no matching signatures",
    );
    sign_image(&internet, &digest, &key);
    verify(&internet.client(), &cosign(&digest, trusting(&key))).await.unwrap();
}

#[tokio::test]
async fn every_kind_of_key_signs() {
    for algorithm in [
        &rcgen::PKCS_ECDSA_P384_SHA384,
        &rcgen::PKCS_ECDSA_P521_SHA256,
        &rcgen::PKCS_ED25519,
        &rcgen::PKCS_RSA_SHA256,
    ] {
        let (internet, key) = (Internet::new(), KeyPair::generate_for(algorithm).unwrap());
        let digest = internet.image("v1");
        sign_image(&internet, &digest, &key);
        assert_eq!(
            verify(&internet.client(), &cosign(&digest, trusting(&key))).await,
            Ok(Vec::new()),
            "{algorithm:?}"
        );
        let other = trusting(&KeyPair::generate_for(algorithm).unwrap());
        assert_refused(
            verify(&internet.client(), &cosign(&digest, other)).await,
            "invalid signature",
        );
    }
}

#[tokio::test]
async fn the_logged_certificate_must_hold_the_attestors_key() {
    let (key, rekor) = (new_key(), new_key());
    let attempt = async |certified: &KeyPair| {
        let (internet, leaf) = (Internet::new(), issue(&authority(), certified, |_| {}).pem());
        let digest = internet.image("v1");
        let signature = sign(&key, payload(&digest));
        let entry = logged(&rekor, &hashed_record(&digest, &signature, &leaf), LOGGED_AT);
        let annotations =
            json!({SIGNATURE: signature, CERTIFICATE: leaf, BUNDLE: entry.to_string()});
        attach(&internet, &digest, "sig", &payload(&digest), annotations);
        verify(&internet.client(), &cosign(&digest, with_log(trusting(&key), &rekor, ""))).await
    };
    attempt(&key).await.unwrap();
    assert_refused(attempt(&new_key()).await, "did not match");
}

#[tokio::test]
async fn cosigns_variables_name_a_private_log_and_authority() {
    let (internet, key, rekor, root) = (Internet::new(), new_key(), new_key(), authority());
    let (digest, leaf) = (internet.image("v1"), issue(&root, &key, |_| {}).pem());
    let signature = sign(&key, payload(&digest));
    let entry = logged(&rekor, &hashed_record(&digest, &signature, &leaf), LOGGED_AT);
    let annotations = json!({SIGNATURE: signature, CERTIFICATE: leaf, BUNDLE: entry.to_string()});
    attach(&internet, &digest, "sig", &payload(&digest), annotations);
    let mut trust = without_logs(anyone());
    trust.rekor.ignored = false;
    let attempt = async |log: String, authority: String| {
        let files = [log, authority].map(|pem| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, pem).unwrap();
            file
        });
        let [log, authority] = files.each_ref().map(|file| file.path().to_str().unwrap());
        let variables = [("SIGSTORE_REKOR_PUBLIC_KEY", log), ("SIGSTORE_ROOT_FILE", authority)];
        verify(&crate::clouds::client(&internet, &variables), &cosign(&digest, trust.clone())).await
    };
    attempt(rekor.public_key_pem(), root.pem()).await.unwrap();
    assert_refused(attempt(new_key().public_key_pem(), root.pem()).await, "public key not found");
    assert_refused(attempt(rekor.public_key_pem(), authority().pem()).await, "cert verification");
    assert_refused(attempt(rekor.public_key_pem(), String::new()).await, "is empty");
    assert_eq!(internet.count("tuf"), 0);
    // With Sigstore out of reach, a stranger is still refused. Only a trusted signer's log is in doubt.
    assert_refused(
        verify(&internet.client(), &cosign(&digest, trust.clone())).await,
        "unknown authority",
    );
    let trust = Cosign { signer: trusting(&key).signer, ..trust };
    assert_unavailable(verify(&internet.client(), &cosign(&digest, trust)).await, "no newer one");
}

#[tokio::test]
async fn a_self_signed_authority_may_be_its_own_chain() {
    let (internet, own) = (Internet::new(), authority());
    let digest = internet.image("v1");
    sign_image(&internet, &digest, own.key());
    let attempt = async |chain: String| {
        let signer = Signer::Certificate { certificate: own.pem().into(), chain: chain.into() };
        verify(&internet.client(), &cosign(&digest, without_logs(signer))).await
    };
    attempt(own.pem()).await.unwrap();
    assert_refused(attempt(authority().pem()).await, "cert verification failed");
}
