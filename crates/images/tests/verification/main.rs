//! The client against an internet that is held in memory: no test here reaches another program.
//! `tests/e2e/test_images*.py` use a real registry and real cosign.
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "helpers of tests"
)]

mod asn1;
mod bundles;
mod caching;
mod clouds;
mod corpus;
mod cosign;
mod internet;
mod notarising;
mod notary;
mod outages;
mod registries;
mod revocation;
mod signing;
mod timestamps;
mod tuf;

use kanon_api::trust::{Attestor, Check, Cosign, Failure, Image, Reuse, Scheme};
use kanon_images::Client;
use kanon_value::Value;

type Verdict = Result<Vec<Value>, Failure>;

fn image(reference: &str) -> Image {
    Image { reference: reference.into(), ..Image::default() }
}

fn check(digest: &str, scheme: Scheme) -> Check {
    let attestor = Attestor { scheme, repository: "".into(), annotations: Vec::new() };
    Check {
        image: image(&format!("{}@{digest}", internet::REPOSITORY)),
        attestor,
        attestation: None,
    }
}

fn cosign(digest: &str, trust: Cosign) -> Check {
    check(digest, Scheme::Cosign(Box::new(trust)))
}

async fn verify(client: &Client, check: &Check) -> Verdict {
    client.verify(check, Reuse::Passes).await.verdict
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(verdict: Result<T, Failure>, words: &str) {
    assert!(
        matches!(&verdict, Err(Failure::Refused(cause)) if cause.contains(words)),
        "not refused with {words:?}: {verdict:?}"
    );
}

#[track_caller]
fn assert_unavailable<T: std::fmt::Debug>(verdict: Result<T, Failure>, words: &str) {
    assert!(
        matches!(&verdict, Err(Failure::Unavailable(cause)) if cause.contains(words)),
        "no error with {words:?}: {verdict:?}"
    );
}
