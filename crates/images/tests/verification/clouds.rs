//! Registry logins and KMS keys, against stand-ins that follow each cloud's documented API.

use std::sync::Arc;

use kanon_api::trust::{Credentials, Image, KeySource, Provider, Signer};
use kanon_images::{Client, Options, Request};
use rcgen::{KeyPair, PublicKeyData};
use serde_json::json;

use crate::internet::{Internet, header, json_reply, reply};
use crate::signing::{base64, new_key, sign_image, without_logs};
use crate::{Verdict, assert_refused, cosign, image, verify};

pub const AMAZON: &[(&str, &str)] =
    &[("AWS_ACCESS_KEY_ID", "AKID"), ("AWS_SECRET_ACCESS_KEY", "secret")];
pub const GOOGLE: &[(&str, &str)] = &[("GCE_METADATA_HOST", "google.test")];
const AZURE: &[(&str, &str)] = &[
    ("AZURE_AUTHORITY_HOST", "https://entra.test/"),
    ("AZURE_TENANT_ID", "t"),
    ("AZURE_CLIENT_ID", "c"),
    ("AZURE_CLIENT_SECRET", "s"),
];

pub fn client(internet: &Arc<Internet>, variables: &[(&str, &str)]) -> Client {
    let environment =
        variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Client::new(Options { environment, ..internet.options() })
}

fn form(request: &Request, key: &str) -> String {
    url::form_urlencoded::parse(&request.body).find(|(name, _)| name == key).unwrap().1.into_owned()
}

/// The services that give tokens.
pub fn identities() -> Arc<Internet> {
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
    for api in [
        "https://ecr-fips.us-east-1.amazonaws.com/",
        "https://api.ecr.eusc-de-east-1.amazonaws.eu/",
        "https://api.ecr.us-iso-east-1.c2s.ic.gov/",
        "https://api.ecr-public.us-east-1.amazonaws.com/",
    ] {
        let data = json!({"authorizationToken": base64(format!("AWS:{}", api.split('.').nth(1).unwrap()))});
        internet.serve(api, move |_| json_reply(&json!({"authorizationData": data})));
    }
    internet
}

pub fn require_login(internet: &Internet, login: &str) {
    let expected = format!("Basic {}", base64(login));
    internet.handle(move |request| {
        let is_denied =
            request.url.path().starts_with("/v2/") && header(request, "authorization") != expected;
        is_denied.then(|| reply(401, &[("www-authenticate", "Basic")], ""))
    });
}

/// Whether a registry at `host` that admits only `login` lets the providers in.
async fn logs_in(host: &str, variables: &[(&str, &str)], login: &str) -> bool {
    let internet = identities();
    internet.image("v1");
    require_login(&internet, login);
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
        ("123456789012.dkr.ecr-fips.us-east-1.amazonaws.com", AMAZON, "AWS:us-east-1"),
        ("123456789012.dkr.ecr.eusc-de-east-1.amazonaws.eu", AMAZON, "AWS:ecr"),
        ("123456789012.dkr.ecr.us-iso-east-1.c2s.ic.gov", AMAZON, "AWS:ecr"),
        ("public.ecr.aws", AMAZON, "AWS:ecr-public"),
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

    let podman = json!({"auths": {"registry.test": {"auth": base64("me:podman")}}}).to_string();
    let narrow = json!({"auths": {"registry.test/app": {"auth": base64("me:app")}}}).to_string();
    assert!(
        logs_in("registry.test", &[("REGISTRY_AUTH_FILE", &file("narrow", narrow))], "me:app")
            .await
    );
    std::fs::create_dir(folder.path().join("containers")).unwrap();
    let named = file("containers/auth.json", podman);
    for variable in
        [("REGISTRY_AUTH_FILE", &*named), ("XDG_RUNTIME_DIR", folder.path().to_str().unwrap())]
    {
        assert!(logs_in("registry.test", &[variable], "me:podman").await);
    }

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

/// An image that `key` signed, and the question whether the key at `uri` did.
fn signed(internet: &Internet, key: &KeyPair, uri: &str) -> kanon_api::trust::Check {
    let digest = internet.image(&crate::internet::sha256(key.public_key_raw()));
    sign_image(internet, &digest, key);
    cosign(&digest, without_logs(Signer::Key(KeySource::Kms(uri.into()))))
}

#[tokio::test]
async fn a_key_service_says_which_hash_its_key_uses() {
    let internet = identities();
    let key = KeyPair::generate_rsa_for(&rcgen::PKCS_RSA_SHA384, rcgen::RsaKeySize::_3072).unwrap();
    let google = json!({"pem": key.public_key_pem(), "algorithm": "RSA_SIGN_PKCS1_3072_SHA384"});
    internet.serve("https://cloudkms.googleapis.com", move |_| json_reply(&google));
    let amazon = json!({"PublicKey": base64(key.subject_public_key_info()), "SigningAlgorithms": ["RSASSA_PKCS1_V1_5_SHA_384"]});
    internet.serve("https://kms.", move |_| json_reply(&amazon));
    let modulus = &key.public_key_raw()[9..9 + 384];
    let modulus = base64::Engine::encode(&base64::prelude::BASE64_URL_SAFE_NO_PAD, modulus);
    let azure = json!({"key": {"n": modulus, "e": "AQAB"}});
    internet.serve("https://corp.vault.azure.net", move |_| json_reply(&azure));
    for (uri, variables) in [
        ("gcpkms://projects/p/locations/l/keyRings/r/cryptoKeys/k/versions/1", GOOGLE),
        ("awskms:///arn:aws:kms:eu-west-1:123456789012:alias/k", AMAZON),
        ("azurekms://corp.vault.azure.net/k", AZURE),
    ] {
        let verdict = verify(&client(&internet, variables), &signed(&internet, &key, uri)).await;
        assert_eq!(verdict, Ok(Vec::new()), "{uri}");
    }
}

#[tokio::test]
async fn a_rotated_vault_key_verifies_at_once_and_its_first_version_still_does() {
    let (internet, home) = (Internet::new(), tempfile::tempdir().unwrap());
    std::fs::write(home.path().join(".vault-token"), "root\n").unwrap();
    let keys = [(); 3].map(|()| KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap());
    let checks = keys.each_ref().map(|key| signed(&internet, key, "hashivault://k"));
    let rotate_to = |newest: usize| {
        let listed = (1..=newest).map(|it| {
            (it.to_string(), json!({"public_key": base64(keys[it - 1].public_key_raw())}))
        });
        let data = json!({"type": "ed25519", "latest_version": newest, "keys": serde_json::Map::from_iter(listed)});
        internet.serve("https://vault.test", move |request| {
            assert_eq!(header(request, "x-vault-token"), "root");
            json_reply(&json!({"data": data}))
        });
    };
    let variables = [("VAULT_ADDR", "https://vault.test"), ("HOME", home.path().to_str().unwrap())];
    let accepted = async |client: &Client| {
        let mut accepted = Vec::new();
        for check in checks.iter().rev() {
            accepted.insert(0, verify(client, check).await.is_ok());
        }
        accepted
    };
    let usual = client(&internet, &variables);
    rotate_to(1);
    assert_eq!(accepted(&usual).await, [true, false, false]);
    rotate_to(3);
    assert_eq!(accepted(&usual).await, [true, false, true]);
    let pinned =
        client(&internet, &[variables[0], variables[1], ("VAULT_KEY_PREFIX", "vault:v2:")]);
    assert_eq!(accepted(&pinned).await, [false, true, false]);
}

#[tokio::test]
async fn a_key_may_be_at_a_url_in_a_file_in_a_variable_or_in_gitlab() {
    let (internet, key, file) =
        (Internet::new(), new_key(), tempfile::NamedTempFile::new().unwrap());
    let pem = key.public_key_pem();
    std::fs::write(&file, &pem).unwrap();
    let (text, variable) = (pem.clone(), json!({"value": pem}));
    internet.serve("https://keys.test/cosign.pub", move |_| reply(200, &[], text.clone()));
    internet.serve("https://gitlab.com/api/v4/projects", |_| reply(404, &[], ""));
    internet
        .serve("https://gitlab.com/api/v4/groups/a%2Fb/variables", move |_| json_reply(&variable));
    let client = client(&internet, &[("KEY", &pem), ("GITLAB_TOKEN", "t")]);
    let path = format!("file://{}", file.path().display());
    for uri in ["https://keys.test/cosign.pub", &path, "env://KEY", "gitlab://a/b"] {
        assert_eq!(verify(&client, &signed(&internet, &key, uri)).await, Ok(Vec::new()), "{uri}");
        assert_refused(
            verify(&client, &signed(&internet, &new_key(), uri)).await,
            "invalid signature",
        );
    }
}
