use std::collections::HashMap;

use kanon_api::trust::{Cosign, Signer, TrustRoot, TufRoot};
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

use crate::internet::{Internet, reply, sha256};
use crate::signing::{
    SIGNATURE, attach, authority, base64, issue, new_key, payload, sign, without_logs,
};
use crate::{Verdict, assert_refused, assert_unavailable, cosign, verify};

const FUTURE: &str = "2999-01-01T00:00:00Z";

/// The files of a repository with one target and one key, by path.
fn repository(target: &str, content: &str, expires: &str) -> HashMap<String, String> {
    let canonical =
        |value: &Value| sigstore_tuf::canonical_json::to_canonical_bytes(value).unwrap();
    let key = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
    let public = json!({"keytype": "ed25519", "scheme": "ed25519", "keyval": {"public": hex::encode(key.public_key_raw())}});
    let id = sha256(canonical(&public));
    let file = |role: &str, mut signed: Value| {
        let common =
            json!({"_type": role, "spec_version": "1.0.31", "version": 1, "expires": expires});
        signed.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
        let signature = hex::encode(key.sign(&canonical(&signed)).unwrap());
        (
            format!("/{role}.json"),
            json!({"signed": signed, "signatures": [{"keyid": id, "sig": signature}]}).to_string(),
        )
    };
    let role = json!({"keyids": [id], "threshold": 1});
    let roles = json!({"root": role, "timestamp": role, "snapshot": role, "targets": role});
    HashMap::from([
        file("root", json!({"consistent_snapshot": false, "keys": {&id: public}, "roles": roles})),
        file("timestamp", json!({"meta": {"snapshot.json": {"version": 1}}})),
        file("snapshot", json!({"meta": {"targets.json": {"version": 1}}})),
        file(
            "targets",
            json!({"targets": {target: {"length": content.len(), "hashes": {"sha256": sha256(content)}}}}),
        ),
        (format!("/targets/{target}"), content.into()),
    ])
}

/// Verifies a keyless signature against a mirror that publishes its authority as `target`.
async fn through_mirror(
    target: &str,
    expires: &str,
    alter: fn(&mut HashMap<String, String>),
) -> Verdict {
    let (internet, key, root) = (Internet::new(), new_key(), authority());
    let digest = internet.image("v1");
    let annotations = json!({SIGNATURE: sign(&key, payload(&digest)), "dev.sigstore.cosign/certificate": issue(&root, &key, |_| {}).pem()});
    attach(&internet, &digest, "sig", &payload(&digest), annotations);
    let authorities =
        json!([{"uri": "", "certChain": {"certificates": [{"rawBytes": base64(root.der())}]}}]);
    let content = if target.ends_with(".pem") {
        root.pem()
    } else {
        json!({"mediaType": "", "certificateAuthorities": authorities}).to_string()
    };
    let mut files = repository(target, &content, expires);
    let first_root = TufRoot::Base64(base64(&files["/root.json"]).into());
    alter(&mut files);
    internet.serve("https://tuf.test/", move |request| {
        files
            .get(request.url.path())
            .map_or(reply(404, &[], ""), |file| reply(200, &[], file.clone()))
    });
    let anyone = without_logs(Signer::Authority {
        roots: "".into(),
        identities: Vec::new(),
        extensions: Vec::new(),
    });
    let trust = Cosign {
        root: TrustRoot::Tuf { mirror: "https://tuf.test/".into(), root: first_root },
        ..anyone
    };
    verify(&internet.client(), &cosign(&digest, trust)).await
}

#[tokio::test]
async fn a_mirror_gives_its_authorities_in_either_form() {
    through_mirror("trusted_root.json", FUTURE, |_| {}).await.unwrap();
    through_mirror("fulcio_v1.crt.pem", FUTURE, |_| {}).await.unwrap();
    assert_refused(through_mirror("other.pem", FUTURE, |_| {}).await, "unknown authority");
}

#[tokio::test]
async fn a_mirror_that_is_stale_or_altered_is_an_error() {
    assert_unavailable(
        through_mirror("trusted_root.json", "2001-01-01T00:00:00Z", |_| {}).await,
        "expired",
    );
    let replace_target = |files: &mut HashMap<String, String>| {
        drop(files.insert("/targets/trusted_root.json".into(), "{}".into()))
    };
    assert_unavailable(
        through_mirror("trusted_root.json", FUTURE, replace_target).await,
        "trusted root",
    );
    let other_keys = |files: &mut HashMap<String, String>| {
        *files = repository("trusted_root.json", "{}", FUTURE)
    };
    assert_unavailable(through_mirror("trusted_root.json", FUTURE, other_keys).await, "signature");
}
