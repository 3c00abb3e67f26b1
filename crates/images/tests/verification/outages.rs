//! Faults that pass, faults that last, and the credentials that are kept across them. The clock is
//! tokio's, which skips every wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kanon_api::trust::{Credentials, Failure, Image, KeySource, Provider, Signer};
use kanon_images::{Client, Response};
use serde_json::json;
use tokio::time::{Instant, advance};

use crate::clouds::{AMAZON, GOOGLE, client, identities, require_login};
use crate::internet::{DELAY, Internet, REPOSITORY, RESET, json_reply, reply};
use crate::signing::{base64, new_key, sign_image, trusting, without_logs};
use crate::{assert_refused, assert_unavailable, cosign, image, verify};

const ECR: &str = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";
const ECR_API: &str = "https://api.ecr.eu-west-1.amazonaws.com/";
const HOUR: Duration = Duration::from_secs(3600);

fn fail(internet: &Internet, part: &'static str, times: usize, fault: fn() -> Response) {
    let seen = AtomicUsize::new(0);
    internet.handle(move |request| {
        (request.url.as_str().contains(part) && seen.fetch_add(1, Ordering::Relaxed) < times)
            .then(fault)
    });
}

const FAULTS: [fn() -> Response; 4] = [
    || reply(RESET, &[], ""),
    || reply(503, &[], ""),
    || reply(429, &[("retry-after", "2")], ""),
    || reply(400, &[], r#"{"__type": "ThrottlingException"}"#),
];

async fn resolve(client: &Client, host: &str) -> Result<(), Failure> {
    let credentials = Credentials { providers: Provider::ALL.into(), ..Credentials::default() };
    client.resolve(&Image { credentials, ..image(&format!("{host}/app:v1")) }).await.map(drop)
}

#[tokio::test(start_paused = true)]
async fn a_registry_and_a_key_service_are_tried_three_times() {
    for (part, fault) in
        [".sig", "blobs", "vault.test"].into_iter().flat_map(|part| FAULTS.map(|it| (part, it)))
    {
        let (internet, key) = (Internet::new(), new_key());
        let digest = internet.image("v1");
        sign_image(&internet, &digest, &key);
        let keys = json!({"data": {"keys": {"1": {"public_key": key.public_key_pem()}}}});
        internet.serve("https://vault.test", move |_| json_reply(&keys));
        let client =
            client(&internet, &[("VAULT_ADDR", "https://vault.test"), ("VAULT_TOKEN", "t")]);
        let check =
            cosign(&digest, without_logs(Signer::Key(KeySource::Kms("hashivault://k".into()))));
        fail(&internet, part, 5, fault);
        assert_unavailable(verify(&client, &check).await, "");
        assert_eq!(verify(&client, &check).await, Ok(Vec::new()), "{part}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_retry_is_waited_for_beyond_the_deadline() {
    let internet = Internet::new();
    internet.serve("https://", |_| reply(429, &[("retry-after", "4")], ""));
    let (client, image) = (internet.client(), image(&format!("{REPOSITORY}:v1")));
    let deadline = (Instant::now() + Duration::from_secs(6)).into_std();
    assert_unavailable(kanon_images::within(deadline, client.resolve(&image)).await, "429");
    assert_eq!(internet.count("/"), 2);
}

#[tokio::test]
async fn a_page_in_place_of_a_manifest_is_an_error() {
    let (internet, key) = (Internet::new(), new_key());
    let digest = internet.image("v1");
    fail(&internet, ".sig", 1, || reply(200, &[], "<h1>Back soon</h1>"));
    let verdict = verify(&internet.client(), &cosign(&digest, trusting(&key))).await;
    assert_unavailable(verdict, "invalid manifest");
}

fn private(login: &str) -> Arc<Internet> {
    let internet = identities();
    internet.image("v1");
    require_login(&internet, login);
    internet
}

#[tokio::test(start_paused = true)]
async fn a_clouds_outage_is_an_error_and_ends_with_it() {
    let azure = [("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://identity.test")];
    for (host, variables, service, login) in [
        (ECR, AMAZON, ECR_API, "AWS:ecr"),
        ("gcr.io", GOOGLE, "google.test", "oauth2accesstoken:google"),
        ("corp.azurecr.io", &azure, "identity.test", "00000000-0000-0000-0000-000000000000:true"),
    ] {
        for fault in FAULTS {
            let internet = private(login);
            let client = client(&internet, variables);
            let is_down = Arc::new(parking_lot::Mutex::new(true));
            let switch = is_down.clone();
            internet.handle(move |request| {
                (request.url.as_str().contains(service) && *switch.lock()).then(fault)
            });
            assert_unavailable(resolve(&client, host).await, "credentials");
            *is_down.lock() = false;
            assert_eq!(resolve(&client, host).await, Ok(()), "{host}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_metadata_server_may_be_slow_or_absent() {
    let delayed = |seconds: &'static str| {
        let internet = private("oauth2accesstoken:google");
        let token = json!({"access_token": "google", "expires_in": 3600}).to_string();
        internet
            .serve("http://google.test", move |_| reply(200, &[(DELAY, seconds)], token.clone()));
        client(&internet, GOOGLE)
    };
    resolve(&delayed("3"), "gcr.io").await.unwrap();
    assert_unavailable(resolve(&delayed("600"), "gcr.io").await, "no answer in time");

    let internet = private("oauth2accesstoken:google");
    assert_refused(resolve(&client(&internet, &[]), "gcr.io").await, "no such host");
    let named = client(&internet, &[("GCE_METADATA_HOST", "down.test")]);
    assert_unavailable(resolve(&named, "gcr.io").await, "no such host");
    let requests = internet.requests.lock();
    let mut plain = requests.iter().filter(|it| it.url.scheme() == "http").peekable();
    assert!(plain.peek().is_some() && plain.all(|it| it.route == kanon_images::Route::Metadata));
}

#[tokio::test(start_paused = true)]
async fn a_login_is_kept_for_its_lifetime_and_renewed_ahead_of_it() {
    let internet = private("AWS:ecr");
    let serve_logins = || {
        let end = jiff::Timestamp::now().as_second() + 12 * 3600;
        let data = json!([{"authorizationToken": base64("AWS:ecr"), "expiresAt": end}]);
        internet.serve(ECR_API, move |_| json_reply(&json!({"authorizationData": data})));
    };
    serve_logins();
    let client = client(&internet, AMAZON);
    for _ in 0..10 {
        resolve(&client, ECR).await.unwrap();
        advance(HOUR).await;
    }
    assert_eq!(internet.count(ECR_API), 1);
    internet.serve(ECR_API, |_| reply(503, &[], ""));
    resolve(&client, ECR).await.unwrap();
    assert_eq!(internet.count(ECR_API), 4);
    serve_logins();
    advance(HOUR).await;
    resolve(&client, ECR).await.unwrap();
    assert_eq!(internet.count(ECR_API), 5);
    advance(5 * HOUR).await;
    resolve(&client, ECR).await.unwrap();
    assert_eq!(internet.count(ECR_API), 5);
}

#[tokio::test(start_paused = true)]
async fn a_pods_broken_role_does_not_give_way_to_its_nodes() {
    let token = tempfile::NamedTempFile::new().unwrap();
    let node = ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://node.test");
    let role = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", token.path().to_str().unwrap()),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/kanon"),
        ("AWS_REGION", "eu-west-1"),
        node,
    ];
    std::fs::write(token.path(), "token").unwrap();
    let internet = private("AWS:ecr");
    internet.serve("https://sts.", |_| reply(403, &[], ""));
    assert_refused(resolve(&client(&internet, &role), ECR).await, "amazonaws.com/: 403");
    internet.serve("https://sts.", |_| reply(500, &[], ""));
    assert_unavailable(resolve(&client(&internet, &role), ECR).await, "amazonaws.com/: 500");

    let agent = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1/credentials"), node];
    assert_unavailable(resolve(&client(&internet, &agent), ECR).await, "no such host");
    let keys = json!({"AccessKeyId": "a", "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"});
    internet.serve("http://127.0.0.1/credentials", move |_| json_reply(&keys));
    resolve(&client(&internet, &agent), ECR).await.unwrap();
    assert_eq!(internet.count("node.test"), 0);
}
