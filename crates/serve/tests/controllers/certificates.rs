//! The Secrets of the webhook server's CA and certificate.

use kanon_fake_apiserver::Verb::{Create, Update};
use kanon_fake_apiserver::{ApiServer, Matcher};
use kanon_value::{Value, value};

use crate::harness::{self, disown, settle, team_policy};
use crate::webhooks::{UPDATE, webhooks};

const CA: &str = "kyverno/kyverno-svc.kyverno.svc.kyverno-tls-ca";
const PAIR: &str = "kyverno/kyverno-svc.kyverno.svc.kyverno-tls-pair";
const CREATE_CA: Matcher = Create.of("secrets").named("kyverno-svc.kyverno.svc.kyverno-tls-ca");

fn start() -> ApiServer {
    let server = harness::server();
    server.put(team_policy("ConfigMap"));
    harness::start(&server, &["--roles=admission"]);
    server
}

async fn issued() -> ApiServer {
    let server = start();
    server.until("the webhooks trust the CA", trusts_ca).await;
    server
}

fn certificate(server: &ApiServer, secret: &str) -> Value {
    server.find("secrets", secret).unwrap_or_default().at(&["data", "tls.crt"]).clone()
}

fn trusts_ca(server: &ApiServer) -> bool {
    let trusts = |it: &Value| *it.at(&["clientConfig", "caBundle"]) == certificate(server, CA);
    webhooks(server).first().is_some_and(trusts)
}

fn empty(secret: &mut Value) {
    secret.set_at(&["data"], value!({}));
}

#[tokio::test(start_paused = true)]
async fn the_secrets_are_created_once_through_throttling_and_an_outage() {
    let server = start();
    server.fail(CREATE_CA, 10, 429);
    server.fail(CREATE_CA, 2, 500);
    settle().await;
    assert!(trusts_ca(&server));
    assert_eq!(server.codes(CREATE_CA)[10..], [500, 500, 201]);
    assert_eq!(server.codes(Update.of("secrets")), [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_ca_that_another_replica_stored_first_is_used() {
    let theirs = issued().await.get("secrets", CA);
    let expected = theirs.at(&["data", "tls.crt"]).clone();
    let server = start();
    server.before(CREATE_CA, 1, move |it| _ = it.put(theirs.clone()));
    server.until("the webhooks trust the CA", trusts_ca).await;
    assert_eq!(server.codes(CREATE_CA), [409]);
    assert_eq!(certificate(&server, CA), expected);
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_another_takes_over_just_before_its_renewal_is_not_overwritten() {
    let server = issued().await;
    server.before(Update.of("secrets"), 1, |it| _ = it.edit("secrets", PAIR, disown));
    server.edit("secrets", PAIR, empty);
    settle().await;
    assert_eq!(server.codes(Update.of("secrets")), [409]);
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_is_deleted_just_before_its_renewal_is_created_again() {
    let server = issued().await;
    server.before(Update.of("secrets"), 1, |it| it.delete("secrets", PAIR));
    server.edit("secrets", PAIR, empty);
    server.compact();
    server.until("there is a certificate", |it| !certificate(it, PAIR).is_null()).await;
    assert_eq!(server.codes(Update.of("secrets")), [404]);
}

#[tokio::test(start_paused = true)]
async fn a_certificate_from_a_new_ca_waits_until_the_webhooks_trust_that() {
    let server = issued().await;
    let old = certificate(&server, PAIR);
    server.fail(UPDATE, usize::MAX, 409);
    server.delete("secrets", CA);
    settle().await;
    assert!(!certificate(&server, CA).is_null());
    assert_eq!(certificate(&server, PAIR), old);

    server.clear_faults();
    server.until("the certificate is renewed", |it| certificate(it, PAIR) != old).await;
    assert!(trusts_ca(&server));
}
