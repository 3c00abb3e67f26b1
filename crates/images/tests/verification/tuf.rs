use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kanon_api::trust::{Check, Cosign, Reuse, TrustRoot, TufRoot};
use kanon_images::Client;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::internet::{DELAY, Internet, reply, sha256};
use crate::signing::*;
use crate::{Verdict, assert_refused, assert_unavailable, cosign, verify};

const FUTURE: &str = "2999-01-01T00:00:00Z";
const TARGET: &str = "trusted_root.json";

type Files = HashMap<String, String>;

fn tuf_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap()
}

/// The files of a repository with one target and one key, by path.
fn repository(key: &KeyPair, version: u32, target: &str, content: &str, expires: &str) -> Files {
    let canonical =
        |value: &Value| sigstore_tuf::canonical_json::to_canonical_bytes(value).unwrap();
    let public = json!({"keytype": "ed25519", "scheme": "ed25519", "keyval": {"public": hex::encode(key.public_key_raw())}});
    let id = sha256(canonical(&public));
    let file = |role: &str, mut signed: Value| {
        let common = json!({"_type": role, "spec_version": "1.0.31", "version": version, "expires": expires});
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
        file("timestamp", json!({"meta": {"snapshot.json": {"version": version}}})),
        file("snapshot", json!({"meta": {"targets.json": {"version": version}}})),
        file(
            "targets",
            json!({"targets": {target: {"length": content.len(), "hashes": {"sha256": sha256(content)}}}}),
        ),
        (format!("/targets/{target}"), content.into()),
    ])
}

/// With no `uri`, as protobuf's JSON has it when that is empty.
fn trusted_root(authority: &Authority) -> String {
    let authorities =
        json!([{"certChain": {"certificates": [{"rawBytes": base64(authority.der())}]}}]);
    json!({"mediaType": "", "certificateAuthorities": authorities}).to_string()
}

fn publish(internet: &Internet, files: Files) {
    internet.serve("https://tuf.test/", move |request| {
        files
            .get(request.url.path())
            .map_or(reply(404, &[], ""), |file| reply(200, &[], file.clone()))
    });
}

/// Signs a new image under `authority`, and asks about it with the mirror that has `files`.
fn signed_under(internet: &Internet, authority: &Authority, files: &Files) -> Check {
    let key = new_key();
    let digest = internet.image(&sha256(authority.der()));
    let certificate = issue(authority, &key, |_| {}).pem();
    let annotations = json!({SIGNATURE: sign(&key, payload(&digest)), CERTIFICATE: certificate});
    attach(internet, &digest, "sig", &payload(&digest), annotations);
    let first_root = TufRoot::Base64(base64(&files["/root.json"]).into());
    let root = TrustRoot::Tuf { mirror: "https://tuf.test/".into(), root: first_root };
    cosign(&digest, Cosign { root, ..without_logs(anyone()) })
}

/// Verifies a keyless signature against a mirror that publishes its authority as `target`.
async fn through_mirror(target: &str, expires: &str, alter: fn(&mut Files)) -> Verdict {
    let (internet, root) = (Internet::new(), authority());
    let content = if target.ends_with(".pem") { root.pem() } else { trusted_root(&root) };
    let mut files = repository(&tuf_key(), 1, target, &content, expires);
    let check = signed_under(&internet, &root, &files);
    alter(&mut files);
    publish(&internet, files);
    verify(&internet.client(), &check).await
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
        *files = repository(&tuf_key(), 1, "trusted_root.json", "{}", FUTURE)
    };
    assert_unavailable(through_mirror("trusted_root.json", FUTURE, other_keys).await, "signature");
}

/// A mirror whose second version replaces its first's authority, and a signature under each.
struct Rotation {
    internet: Arc<Internet>,
    client: Client,
    versions: [Files; 2],
    checks: [Check; 2],
}

impl Rotation {
    fn new() -> Self {
        let (internet, key, authorities) = (Internet::new(), tuf_key(), [authority(), authority()]);
        let versions = [1, 2].map(|version| {
            let root = trusted_root(&authorities[version as usize - 1]);
            repository(&key, version, TARGET, &root, FUTURE)
        });
        let checks = authorities.map(|it| signed_under(&internet, &it, &versions[0]));
        publish(&internet, versions[0].clone());
        Self { client: internet.client(), internet, versions, checks }
    }

    async fn verdict(&self, authority: usize) -> Verdict {
        self.client.verify(&self.checks[authority], Reuse::Nothing).await.verdict
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_good_root_serves_through_an_outage() {
    for fault in
        [|| reply(503, &[], ""), || reply(200, &[], "{}"), || reply(200, &[(DELAY, "99")], "")]
    {
        let mirror = Rotation::new();
        mirror.verdict(0).await.unwrap();
        mirror.internet.serve("https://tuf.test/", move |_| fault());
        for _ in 0..3 {
            sleep(Duration::from_secs(7200)).await;
            let started = tokio::time::Instant::now();
            mirror.verdict(0).await.unwrap();
            assert_eq!(started.elapsed(), Duration::ZERO);
        }
        assert_refused(mirror.verdict(1).await, "unknown authority");
    }
}

#[tokio::test(start_paused = true)]
async fn a_root_is_refreshed_for_an_unknown_authority_and_never_rolled_back() {
    let mirror = Rotation::new();
    assert_refused(mirror.verdict(1).await, "cert verification failed");
    publish(&mirror.internet, mirror.versions[1].clone());
    sleep(Duration::from_secs(10)).await;
    mirror.verdict(1).await.unwrap();
    assert_refused(mirror.verdict(0).await, "cert verification failed");
    publish(&mirror.internet, mirror.versions[0].clone());
    sleep(Duration::from_secs(7200)).await;
    assert_refused(mirror.verdict(0).await, "unknown authority");
    mirror.verdict(1).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_withdrawn_authority_is_noticed_in_the_background() {
    let mirror = Rotation::new();
    mirror.verdict(0).await.unwrap();
    publish(&mirror.internet, mirror.versions[1].clone());
    sleep(Duration::from_secs(7200)).await;
    mirror.verdict(0).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_refused(mirror.verdict(0).await, "cert verification failed");
}

#[tokio::test]
async fn cosigns_variables_name_a_mirror() {
    let (mirror, file) = (Rotation::new(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &mirror.versions[0]["/root.json"]).unwrap();
    let variables =
        [("TUF_MIRROR", "https://tuf.test"), ("TUF_ROOT_JSON", file.path().to_str().unwrap())];
    let attestor = cosign("", without_logs(anyone())).attestor;
    let check = Check { attestor, ..mirror.checks[0].clone() };
    verify(&crate::clouds::client(&mirror.internet, &variables), &check).await.unwrap();
}
