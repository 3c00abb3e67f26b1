//! Registry logins and KMS keys, against stand-ins that follow each cloud's documented API.

use std::sync::Arc;

use kanon_api::trust::{Credentials, Image, KeySource, Provider, Signer};
use kanon_images::{Client, Options, Request};
use rcgen::{KeyPair, PublicKeyData};
use serde_json::json;

use crate::internet::{Internet, header, json_reply, reply};
use crate::signing::{base64, new_key, sign_image, without_logs};
use crate::{Verdict, assert_refused, cosign, image, verify};

const AMAZON: &[(&str, &str)] =
    &[("AWS_ACCESS_KEY_ID", "AKID"), ("AWS_SECRET_ACCESS_KEY", "secret")];
const GOOGLE: &[(&str, &str)] = &[("GCE_METADATA_HOST", "google.test")];
const AZURE: &[(&str, &str)] = &[
    ("AZURE_AUTHORITY_HOST", "https://entra.test/"),
    ("AZURE_TENANT_ID", "t"),
    ("AZURE_CLIENT_ID", "c"),
    ("AZURE_CLIENT_SECRET", "s"),
];

fn client(internet: &Arc<Internet>, variables: &[(&str, &str)]) -> Client {
    let environment =
        variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Client::new(Options { environment, ..internet.options() })
}

fn form(request: &Request, key: &str) -> String {
    url::form_urlencoded::parse(&request.body).find(|(name, _)| name == key).unwrap().1.into_owned()
}

/// The services that give tokens.
fn identities() -> Arc<Internet> {
    let internet = Internet::new();
    let token = |token: &str| json_reply(&json!({"access_token": token, "expires_in": 3600}));
    internet.serve(
        "http://google.test/computeMetadata/v1/instance/service-accounts/default/token",
        move |_| token("google"),
    );
    internet.serve("https://oauth2.googleapis.com/token", move |request| {
        token(&format!("jwt-{}", form(request, "assertion").split('.').count()))
    });
    internet.serve("https://entra.test/t/oauth2/v2.0/token", move |request| {
        token(&form(request, "scope"))
    });
    internet.serve("http://identity.test/metadata/identity/oauth2/token", move |request| {
        token(header(request, "metadata"))
    });
    internet.serve("https://corp.azurecr.io/oauth2/exchange", |request| {
        json_reply(&json!({"refresh_token": form(request, "access_token")}))
    });
    internet.serve("https://api.ecr.eu-west-1.amazonaws.com/", |request| {
        assert!(header(request, "authorization").contains("/eu-west-1/ecr/aws4_request"));
        json_reply(&json!({"authorizationData": [{"authorizationToken": base64("AWS:ecr")}]}))
    });
    internet
}

/// Whether a registry at `host` that admits only `login` lets the providers in.
async fn logs_in(host: &str, variables: &[(&str, &str)], login: &str) -> bool {
    let (internet, expected) = (identities(), format!("Basic {}", base64(login)));
    internet.image("v1");
    internet.handle(move |request| {
        let is_denied =
            request.url.path().starts_with("/v2/") && header(request, "authorization") != expected;
        is_denied.then(|| reply(401, &[("www-authenticate", "Basic")], ""))
    });
    let credentials = Credentials { providers: Provider::ALL.into(), ..Credentials::default() };
    client(&internet, variables)
        .resolve(&Image { credentials, ..image(&format!("{host}/app:v1")) })
        .await
        .is_ok()
}

#[tokio::test]
async fn each_cloud_logs_in_to_its_own_registries_only() {
    let azure_login = "00000000-0000-0000-0000-000000000000:https://management.azure.com/.default";
    let managed = [("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://identity.test")];
    for (host, variables, login) in [
        ("123456789012.dkr.ecr.eu-west-1.amazonaws.com", AMAZON, "AWS:ecr"),
        ("europe-docker.pkg.dev", GOOGLE, "oauth2accesstoken:google"),
        ("corp.azurecr.io", AZURE, azure_login),
        ("corp.azurecr.io", &managed, "00000000-0000-0000-0000-000000000000:true"),
        ("ghcr.io", &[("GITHUB_ACTOR", "ci"), ("GITHUB_TOKEN", "github")], "ci:github"),
    ] {
        assert!(logs_in(host, variables, login).await, "{host}");
        assert!(!logs_in(&format!("{host}.other.test"), variables, login).await, "{host}");
    }
}

#[tokio::test]
async fn credentials_are_read_from_files() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, content: String| {
        std::fs::write(folder.path().join(name), content).unwrap();
        folder.path().join(name).display().to_string()
    };
    let private_key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem();
    let account = file(
        "account",
        json!({"type": "service_account", "client_email": "a@b.test", "private_key": private_key})
            .to_string(),
    );
    assert!(
        logs_in(
            "gcr.io",
            &[GOOGLE[0], ("GOOGLE_APPLICATION_CREDENTIALS", &account)],
            "oauth2accesstoken:jwt-3"
        )
        .await
    );

    let assertion = file("assertion", "signed".into());
    let federated = [&AZURE[..3], &[("AZURE_FEDERATED_TOKEN_FILE", &assertion)]].concat();
    assert!(
        logs_in(
            "corp.azurecr.io",
            &federated,
            "00000000-0000-0000-0000-000000000000:https://management.azure.com/.default"
        )
        .await
    );

    file(
        "config.json",
        json!({"auths": {"registry.test": {"auth": base64("me:docker")}}}).to_string(),
    );
    assert!(
        logs_in(
            "registry.test",
            &[("DOCKER_CONFIG", folder.path().to_str().unwrap())],
            "me:docker"
        )
        .await
    );
}

async fn verify_with(uri: &str, variables: &[(&str, &str)]) -> (Verdict, Arc<Internet>) {
    let (internet, key) = (identities(), new_key());
    let digest = internet.image("v1");
    sign_image(&internet, &digest, &key);
    let serve = |url, name: &'static str, credential: &'static str, answer: serde_json::Value| {
        internet.serve(url, move |request| {
            if header(request, name).contains(credential) {
                json_reply(&answer)
            } else {
                reply(403, &[], "")
            }
        });
    };
    let (pem, point) = (key.public_key_pem(), key.public_key_raw());
    let google = "https://cloudkms.googleapis.com/v1/projects/p/locations/l/keyRings/r/cryptoKeys/k/cryptoKeyVersions";
    let newest = format!("{google}/10/publicKey");
    serve(
        "https://kms.eu-west-1.amazonaws.com/",
        "authorization",
        "/kms/aws4_request",
        json!({"PublicKey": base64(key.subject_public_key_info())}),
    );
    serve(
        google,
        "authorization",
        "Bearer google",
        json!({"cryptoKeyVersions": [{"name": "k/9"}, {"name": "k/10"}]}),
    );
    serve(&newest, "authorization", "Bearer google", json!({"pem": pem}));
    let url_safe = |bytes| base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, bytes);
    let jwk =
        json!({"key": {"crv": "P-256", "x": url_safe(&point[1..33]), "y": url_safe(&point[33..])}});
    serve(
        "https://corp.vault.azure.net/keys/k?",
        "authorization",
        "Bearer https://vault.azure.net/.default",
        jwk,
    );
    serve(
        "https://vault.test/v1/transit/keys/k",
        "x-vault-token",
        "root",
        json!({"data": {"latest_version": 2, "keys": {"2": {"public_key": pem}}}}),
    );
    let verdict = verify(
        &client(&internet, variables),
        &cosign(&digest, without_logs(Signer::Key(KeySource::Kms(uri.into())))),
    )
    .await;
    (verdict, internet)
}

#[tokio::test]
async fn each_key_service_gives_its_key() {
    for (uri, variables) in [
        ("awskms:///arn:aws:kms:eu-west-1:123456789012:alias/k", AMAZON),
        ("gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k", GOOGLE),
        ("gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k/versions/10", GOOGLE),
        ("azurekms://corp.vault.azure.net/k", AZURE),
        ("hashivault://k", &[("VAULT_ADDR", "https://vault.test"), ("VAULT_TOKEN", "root")]),
    ] {
        assert_eq!(verify_with(uri, variables).await.0, Ok(Vec::new()), "{uri}");
    }
}

#[tokio::test]
async fn a_key_uri_cannot_send_a_token_elsewhere() {
    for (uri, cause) in [
        ("azurekms://corp.vault.azure.net.other.test/k", "not an Azure key vault"),
        ("azurekms://other.test#.vault.azure.net/k", "invalid key name"),
        ("hashivault://../../secret/data/x", "invalid key name"),
        ("pkcs11://token", "expected a PEM public key"),
    ] {
        let (verdict, internet) = verify_with(uri, AZURE).await;
        assert_refused(verdict, cause);
        assert_eq!(internet.count("/"), 0, "{uri}");
    }
}
