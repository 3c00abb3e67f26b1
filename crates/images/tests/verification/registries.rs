use std::io::{Read, Write};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use kanon_api::trust::{Check, Credentials, Failure, Image, Scheme, SecretName};
use kanon_images::{Client, Network, Options, Request, SecretData, Secrets, Transport};
use serde_json::json;

use crate::internet::{CLOSED, Internet, REPOSITORY, header, json_reply, reply, sha256};
use crate::signing::{base64, new_key, payload, sign_image, trusting};
use crate::{assert_refused, assert_unavailable, check, cosign, image, verify};

struct PullSecret;

impl Secrets for PullSecret {
    fn read<'a>(&'a self, name: &'a SecretName) -> BoxFuture<'a, Result<SecretData, Failure>> {
        let login = json!({"auth": base64("ci:hunter2")});
        let logins = match name.name.as_str() {
            "pull" => json!({"registry.test": login, "10.0.0.1": login, "harbor.local": login}),
            "broad" => json!({"*.test": {"auth": base64("other:word")}}),
            "refresh" => json!({"registry.test": {"identitytoken": "hunter2"}}),
            _ => json!(null),
        };
        let config = json!({"auths": logins}).to_string();
        let data = (!logins.is_null())
            .then(|| SecretData::from([(".dockerconfigjson".into(), config.into())]));
        Box::pin(async { data.ok_or_else(|| Failure::refused("no such Secret")) })
    }
}

fn tagged(secret: &str) -> Image {
    let credentials =
        Credentials { secrets: vec![SecretName::parse(secret, "shop")], ..Credentials::default() };
    Image { credentials, ..image(&format!("{REPOSITORY}:v1")) }
}

/// A registry that takes the tokens of the service at `realm`, which gives them to `ci`.
fn with_tokens(realm: &'static str) -> (Arc<Internet>, Client) {
    let internet = Internet::new();
    internet.image("v1");
    internet.handle(move |request| match (request.url.host_str(), header(request, "authorization")) {
        (Some("registry.test"), "Bearer good") | (Some("store.test"), _) => None,
        (Some("registry.test"), _) => Some(reply(401, &[("www-authenticate", &format!(r#"Bearer realm="{realm}",service="r""#))], "")),
        (_, login) => {
            assert_eq!(request.url.query(), Some("service=r&scope=repository%3Aapp%3Apull"));
            Some(json_reply(&json!({"token": if login == format!("Basic {}", base64("ci:hunter2")) { "good" } else { "anonymous" }})))
        }
    });
    let client = Client::new(Options { secrets: Some(Arc::new(PullSecret)), ..internet.options() });
    (internet, client)
}

#[tokio::test]
async fn a_pull_secret_buys_a_token_that_only_its_holder_uses() {
    let (internet, client) = with_tokens("https://auth.test/token");
    client.resolve(&tagged("pull")).await.unwrap();
    client.resolve(&tagged("pull")).await.unwrap();
    assert_eq!(internet.count("auth.test"), 1);
    assert_refused(client.resolve(&tagged("other")).await, "401 Unauthorized; no such Secret");
}

#[tokio::test]
async fn credentials_go_neither_in_the_clear_nor_after_a_redirect() {
    let (internet, client) = with_tokens("http://auth.test/token");
    assert_refused(client.resolve(&tagged("pull")).await, "no secure token service");
    assert_eq!(internet.count("auth.test"), 0);

    let (internet, client) = with_tokens("https://auth.test/token");
    let redirect_to = |origin: &'static str| {
        internet.serve("https://registry.test/v2/app/blobs", move |request| {
            reply(307, &[("location", &format!("{origin}{}", request.url.path()))], "")
        });
    };
    redirect_to("http://store.test");
    assert_unavailable(client.describe(&tagged("pull")).await, "redirected to an insecure address");
    redirect_to("https://store.test");
    assert_eq!(client.describe(&tagged("pull")).await.unwrap().config.str_at(&["name"]), "v1");
    let requests = internet.requests.lock();
    let stored: Vec<_> =
        requests.iter().filter(|request| request.url.host_str() == Some("store.test")).collect();
    assert_eq!((stored.len(), header(stored[0], "authorization")), (1, ""));
}

#[tokio::test]
async fn content_that_is_not_its_digests_is_an_error() {
    let (internet, key) = (Internet::new(), new_key());
    let digest = internet.image("v1");
    sign_image(&internet, &digest, &key);
    internet.store(&format!("blobs/sha256:{}", sha256(payload(&digest))), "{}");
    assert_unavailable(
        verify(&internet.client(), &cosign(&digest, trusting(&key))).await,
        "does not match its digest",
    );
    internet.store(&format!("manifests/{digest}"), "{}");
    assert_unavailable(
        internet.client().describe(&image(&format!("{REPOSITORY}@{digest}"))).await,
        "does not match its digest",
    );
}

#[tokio::test]
async fn an_absent_image_is_a_verdict_and_a_rate_limit_is_retried_and_then_an_error() {
    let internet = Internet::new();
    assert_refused(
        internet.client().resolve(&tagged("")).await,
        "MANIFEST_UNKNOWN: manifest unknown",
    );
    let internet = Internet::new();
    internet.serve("https://", |_| reply(429, &[("retry-after", "0")], ""));
    assert_unavailable(
        internet.client().describe(&image(&format!("{REPOSITORY}@sha256:{}", sha256("")))).await,
        "429 Too Many Requests",
    );
    assert_eq!(internet.count("/"), 3);
}

#[tokio::test]
async fn too_much_is_refused_before_it_is_fetched() {
    for (layers, size, cause) in
        [(1, 33 << 20, "exceeds"), (3, 30 << 20, "too many layers"), (1001, 1, "too many layers")]
    {
        let internet = Internet::new();
        let digest = internet.image("v1");
        let layers = vec![json!({"digest": digest, "size": size}); layers];
        internet.manifest(&format!("{}.sig", digest.replace(':', "-")), &json!({"layers": layers}));
        assert_refused(
            verify(&internet.client(), &cosign(&digest, trusting(&new_key()))).await,
            cause,
        );
        assert_eq!(internet.count("blobs"), 0);
    }
}

/// The one test with a socket: its own, on loopback.
#[tokio::test]
async fn the_network_stops_reading_at_the_limit() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        assert!(stream.read(&mut [0; 1024]).unwrap() > 0);
        stream.write_all(&[b"HTTP/1.1 200 OK\r\n\r\n".as_slice(), &[b'x'; 4096]].concat())
    });
    let request = Request { limit: 100, ..Request::get(&url).unwrap() };
    let answer = Network::default().send(request).await;
    assert_unavailable(answer.map_err(Failure::from), "larger than 100 bytes");
}

#[tokio::test]
async fn the_referrers_api_is_read_page_by_page_and_a_referrer_must_name_its_subject() {
    let internet = Internet::new();
    let (digest, other) = (internet.image("v1"), internet.image("v2"));
    let [foreign, own] = [&other, &digest].map(|subject| {
        internet.refer(subject, "sbom", internet.blob("", json!({"of": subject}).to_string()))
    });
    internet.store(&format!("manifests/{}", digest.replace(':', "-")), "{}");
    internet.serve(&format!("https://registry.test/v2/app/referrers/{digest}"), move |request| {
        let (link, listed) = if request.url.query().is_none() {
            (r#"<?page=2>; rel="next""#, &foreign)
        } else {
            ("", &own)
        };
        let index = json!({"manifests": [{"digest": listed, "artifactType": "sbom"}]}).to_string();
        reply(
            200,
            &[("content-type", "application/vnd.oci.image.index.v1+json"), ("link", link)],
            index,
        )
    });
    let read = verify(
        &internet.client(),
        &Check { attestation: Some("sbom".into()), ..check(&digest, Scheme::Unsigned) },
    )
    .await;
    assert_eq!(read.unwrap()[0].str_at(&["of"]), digest);
}

#[tokio::test]
async fn an_index_is_described_by_its_amd64_image() {
    let internet = Internet::new();
    let entries = ["arm64", "amd64"].map(|name| json!({"digest": internet.image(name), "platform": {"os": "linux", "architecture": name}}));
    let digest = internet.manifest("v1", &json!({"manifests": entries}));
    let data = internet.client().describe(&tagged("")).await.unwrap();
    assert_eq!(
        (
            data.digest.as_str(),
            data.config.str_at(&["name"]),
            data.index.list_at(&["manifests"]).len()
        ),
        (&*digest, "amd64", 2)
    );
}

/// Whether anything that the pull secrets hold or bought was sent to `host`.
fn has_seen_credentials(internet: &Internet, host: &str) -> bool {
    let requests = internet.requests.lock();
    requests.iter().filter(|request| request.url.host_str() == Some(host)).any(|request| {
        let authorization = header(request, "authorization");
        authorization.starts_with("Basic")
            || authorization == "Bearer good"
            || !request.body.is_empty()
    })
}

#[tokio::test]
async fn a_registry_that_is_redirected_to_gets_only_an_anonymous_token() {
    for secret in ["pull", "refresh"] {
        let internet = Internet::new();
        internet.image("v1");
        let challenge =
            r#"Bearer realm="https://second.test/token",scope="repository:upstream:pull""#;
        internet.handle(move |request| match (request.url.host_str()?, request.url.path()) {
            ("registry.test", path) => {
                Some(reply(307, &[("location", &format!("https://second.test{path}"))], ""))
            }
            (_, "/token") => {
                let scope = request.url.query_pairs().find(|(name, _)| name == "scope")?.1;
                Some(json_reply(&json!({"token": scope})))
            }
            _ => (header(request, "authorization") != "Bearer repository:upstream:pull")
                .then(|| reply(401, &[("www-authenticate", challenge)], "")),
        });
        let client =
            Client::new(Options { secrets: Some(Arc::new(PullSecret)), ..internet.options() });
        client.describe(&tagged(secret)).await.unwrap();
        internet
            .serve("https://second.test/v2", |_| reply(401, &[("www-authenticate", "Basic")], ""));
        assert_unavailable(
            client.resolve(&tagged(secret)).await,
            "second.test/v2/app/manifests/v1: 401",
        );
        assert!(!has_seen_credentials(&internet, "second.test"));
    }
}

#[tokio::test]
async fn a_refresh_token_follows_no_redirect_and_is_not_needed_where_oauth_is_unknown() {
    let (internet, client) = with_tokens("https://auth.test/token");
    internet
        .serve("https://auth.test", |_| reply(307, &[("location", "https://second.test/")], ""));
    assert_unavailable(client.resolve(&tagged("refresh")).await, "redirected to another host");
    assert_eq!(internet.count("second.test"), 0);
    internet.serve("https://auth.test", |request| match request.method {
        http::Method::POST => reply(404, &[], ""),
        _ => json_reply(&json!({"token": "good"})),
    });
    client.resolve(&tagged("refresh")).await.unwrap();
}

#[tokio::test]
async fn plain_http_gets_a_login_only_on_request() {
    for (host, cause) in [("10.0.0.1", "only with allowInsecureRegistry"), ("harbor.local", "")] {
        let internet = Internet::new();
        internet.image("v1");
        crate::clouds::require_login(&internet, "ci:hunter2");
        internet.serve("https://", |_| reply(CLOSED, &[], ""));
        let client =
            Client::new(Options { secrets: Some(Arc::new(PullSecret)), ..internet.options() });
        let mut image = Image { reference: format!("{host}/app:v1").into(), ..tagged("pull") };
        assert!(client.resolve(&image).await.unwrap_err().to_string().contains(cause));
        assert!(!has_seen_credentials(&internet, host));
        image.credentials.allow_insecure = true;
        client.resolve(&image).await.unwrap();
    }
}

#[tokio::test]
async fn the_most_specific_entry_of_all_secrets_wins() {
    let (_, client) = with_tokens("https://auth.test/token");
    let mut image = tagged("broad");
    image.credentials.secrets.push(SecretName::parse("pull", "shop"));
    client.resolve(&image).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_token_is_kept_for_its_lifetime_but_not_after_a_denial() {
    let (internet, client) = with_tokens("https://auth.test/token");
    let give = |token: &'static str| {
        internet.serve("https://auth.test", move |_| {
            json_reply(&json!({"token": token, "expires_in": 3600}))
        });
    };
    internet.handle(|request| {
        (header(request, "authorization") == "Bearer weak").then(|| reply(403, &[], ""))
    });
    give("weak");
    assert_refused(client.resolve(&tagged("pull")).await, "403");
    give("good");
    client.resolve(&tagged("pull")).await.unwrap();
    internet.requests.lock().clear();
    for (minutes, tokens) in [(40, 0), (10, 1), (20, 1)] {
        tokio::time::advance(std::time::Duration::from_secs(minutes * 60)).await;
        client.resolve(&tagged("pull")).await.unwrap();
        assert_eq!(internet.count("auth.test"), tokens);
    }
    assert_eq!(internet.count("registry.test"), 3);
}
