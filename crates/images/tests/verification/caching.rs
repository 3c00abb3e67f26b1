use futures_util::future::join_all;
use kanon_api::trust::{Check, Reuse};
use kanon_images::{Client, Options};
use serde_json::json;

use crate::internet::{Internet, REPOSITORY, reply};
use crate::signing::*;
use crate::{assert_refused, assert_unavailable, cosign, image, verify};

#[tokio::test]
async fn concurrent_callers_share_one_verification_and_later_ones_ask_nothing() {
    let (internet, key) = (Internet::new(), new_key());
    let (client, digest) = (internet.client(), internet.image("v1"));
    sign_image(&internet, &digest, &key);
    let check = cosign(&digest, trusting(&key));
    assert!(join_all((0..100).map(|_| verify(&client, &check))).await.iter().all(Result::is_ok));
    assert_eq!((internet.count(".sig"), internet.count("/")), (1, 2));
    verify(&client, &check).await.unwrap();
    assert_eq!(internet.count("/"), 2);
    client.verify(&check, Reuse::Nothing).await.verdict.unwrap();
    assert_eq!(internet.count("/"), 4);
}

#[tokio::test]
async fn a_pass_is_kept_for_its_digest_and_settings_only() {
    let (internet, key) = (Internet::new(), new_key());
    let (client, digest) = (internet.client(), internet.image("v1"));
    sign_image(&internet, &digest, &key);
    let mut check = cosign(&digest, trusting(&key));
    verify(&client, &check).await.unwrap();
    assert_refused(
        verify(&client, &cosign(&digest, trusting(&new_key()))).await,
        "invalid signature",
    );
    assert_refused(
        verify(&client, &cosign(&internet.image("v2"), trusting(&key))).await,
        "no signatures found",
    );
    check.attestor.annotations.push(("stage".into(), "test".into()));
    assert_refused(verify(&client, &check).await, "required annotations");
}

#[tokio::test]
async fn a_refusal_is_reused_only_on_request_and_an_error_never() {
    let (internet, key) = (Internet::new(), new_key());
    let (client, digest) = (internet.client(), internet.image("v1"));
    let check = cosign(&digest, trusting(&key));
    internet.serve("https://", |_| reply(503, &[("retry-after", "60")], ""));
    assert_unavailable(client.verify(&check, Reuse::PassesAndRefusals).await.verdict, "503");
    internet.forget_handlers();
    assert_refused(
        client.verify(&check, Reuse::PassesAndRefusals).await.verdict,
        "no signatures found",
    );
    sign_image(&internet, &digest, &key);
    let remembered = client.verify(&check, Reuse::PassesAndRefusals).await;
    assert!(remembered.reused && remembered.verdict.is_err());
    verify(&client, &check).await.unwrap();
}

#[tokio::test]
async fn a_tag_is_resolved_each_time_and_a_cache_of_no_size_keeps_nothing() {
    let (internet, key) = (Internet::new(), new_key());
    let client = Client::new(Options { cache_size: 0, ..internet.options() });
    let (tag, digest) = (image(&format!("{REPOSITORY}:v1")), internet.image("v1"));
    assert_eq!(client.resolve(&tag).await.unwrap(), digest);
    let moved = internet.manifest("v1", &json!({"layers": []}));
    assert_eq!(client.resolve(&tag).await.unwrap(), moved);
    sign_image(&internet, &digest, &key);
    for expected in [1, 2] {
        verify(&client, &cosign(&digest, trusting(&key))).await.unwrap();
        assert_eq!(internet.count(".sig"), expected);
    }
}

#[tokio::test]
async fn statements_are_reused_only_for_a_first_try() {
    let (internet, key) = (Internet::new(), new_key());
    let (client, digest) = (internet.client(), internet.image("v1"));
    let check = Check { attestation: Some("scan".into()), ..cosign(&digest, trusting(&key)) };
    let attest = || {
        attach(
            &internet,
            &digest,
            "att",
            &envelope(&key, &digest, &json!({})).to_string(),
            json!({}),
        )
    };
    let count = async |reuse| client.verify(&check, reuse).await.verdict.unwrap().len();
    attest();
    assert_eq!(count(Reuse::PassesAndRefusals).await, 1);
    attest();
    assert_eq!([count(Reuse::PassesAndRefusals).await, count(Reuse::Passes).await], [1, 2]);
}

#[tokio::test]
async fn a_thousand_signatures_of_one_payload_are_one_download() {
    let (internet, key) = (Internet::new(), new_key());
    let digest = internet.image("v1");
    let mut layers = vec![internet.blob("simplesigning", payload(&digest)); 1000];
    layers[999]["annotations"] = json!({SIGNATURE: sign(&key, payload(&digest))});
    internet.manifest(&format!("{}.sig", digest.replace(':', "-")), &json!({"layers": layers}));
    verify(&internet.client(), &cosign(&digest, trusting(&key))).await.unwrap();
    assert_eq!(internet.count("blobs"), 1);
}
