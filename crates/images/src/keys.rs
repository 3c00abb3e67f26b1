//! Public keys that a policy names instead of holding: in Secrets, or at one of cosign's URIs.

use std::borrow::Cow;
use std::time::Duration;

use http::HeaderName;
use http::header::AUTHORIZATION;
use kanon_api::trust::{Attestor, Failure, HashAlgorithm, KeySource, Scheme, Signer};
use kanon_runtime::tls::Trust;
use kanon_value::{Str, Value, value};
use tokio::time::Instant;

use crate::http::{Request, Route, SMALL, read};
use crate::pki::PublicKey;
use crate::{Client, OrRefuse, Result, decode_base64, decode_base64_url, refuse};

const LIFETIME: Duration = Duration::from_secs(300);
const AZURE_VAULTS: [&str; 4] =
    ["vault.azure.net", "managedhsm.azure.net", "vault.azure.cn", "vault.usgovcloudapi.net"];

#[derive(Clone)]
pub struct FetchedKey {
    /// In PEM. Any of them may have signed.
    versions: Vec<Str>,
    /// If the key service signs with only one.
    hash: Option<HashAlgorithm>,
}

impl FetchedKey {
    fn of_pem(pem: &[u8]) -> Result<Self> {
        Ok(Self::signing_with(&PublicKey::from_pem(&String::from_utf8_lossy(pem))?, ""))
    }

    /// `algorithm` is a name such as `RSA_SIGN_PSS_4096_SHA512` or `ECDSA_SHA_384`.
    fn signing_with(key: &PublicKey, algorithm: &str) -> Self {
        let bits = algorithm.rsplit_once("SHA").map(|(_, bits)| bits.trim_start_matches('_'));
        let hash = bits.and_then(|bits| format!("sha{bits}").parse().ok());
        Self { versions: vec![key.to_pem().into()], hash }
    }
}

fn key_of(attestor: &Attestor) -> Option<&KeySource> {
    let Scheme::Cosign(trust) = &attestor.scheme else { return None };
    if let Signer::Key(source) = &trust.signer { Some(source) } else { None }
}

impl Client {
    /// `attestor`, with the key itself in place of its name.
    pub(crate) async fn with_key<'a>(&self, attestor: &'a Attestor) -> Result<Cow<'a, Attestor>> {
        let (key, origin) = match key_of(attestor) {
            Some(KeySource::Secret(name)) => {
                let key =
                    self.secret(name).await.and_then(|secret| match secret.get("cosign.pub") {
                        Some(pem) => FetchedKey::of_pem(pem),
                        None => refuse!("the Secret has no cosign.pub"),
                    });
                (key, format!("k8s://{}/{}", name.namespace, name.name))
            }
            Some(KeySource::Kms(uri)) => (
                self.keys.get_or_load(uri, LIFETIME, Box::pin(self.key_at(uri))).await,
                uri.to_string(),
            ),
            _ => return Ok(Cow::Borrowed(attestor)),
        };
        let FetchedKey { versions, hash } = key.map_err(|failure| {
            failure.context(format_args!("failed to load public key from {origin}"))
        })?;
        let mut attestor = attestor.clone();
        if let Scheme::Cosign(trust) = &mut attestor.scheme {
            trust.signer = Signer::Key(KeySource::Versions(versions));
            trust.hash =
                hash.filter(|_| trust.hash == HashAlgorithm::default()).unwrap_or(trust.hash);
        }
        Ok(Cow::Owned(attestor))
    }

    /// Whether `attestor`'s key was fetched before `time`, and will now be fetched again.
    pub(crate) fn forget_key(&self, attestor: &Attestor, time: Instant) -> bool {
        match key_of(attestor) {
            Some(KeySource::Secret(name)) => {
                self.secrets.forget_if(name, |_, loaded| loaded < time)
            }
            Some(KeySource::Kms(uri)) => self.keys.forget_if(uri, |_, loaded| loaded < time),
            _ => false,
        }
    }

    async fn key_at(&self, uri: &str) -> Result<FetchedKey> {
        let (scheme, name) = uri.split_once("://").unwrap_or_default();
        if matches!(scheme, "https" | "http" | "file") {
            let pem = read(&*self.options.policy_transport, uri, SMALL).await?;
            return FetchedKey::of_pem(&pem.ok_or_else(|| Failure::refused("not found"))?);
        }
        if name.contains(['?', '#', '%', '\\', '@'])
            || name.split('/').any(|segment| segment == "..")
        {
            refuse!("invalid key name");
        }
        match scheme {
            "awskms" => self.amazon_key(name).await,
            "gcpkms" => self.google_key(name).await,
            "azurekms" => self.azure_key(name).await,
            "hashivault" | "openbao" => self.vault_key(name).await,
            "gitlab" => self.gitlab_key(name).await,
            "env" => match self.options.variable(name) {
                Some(pem) => FetchedKey::of_pem(pem.as_bytes()),
                None => refuse!("the variable is empty or not set"),
            },
            _ => refuse!(
                "expected a PEM public key, a file, or a k8s, awskms, gcpkms, azurekms, hashivault, openbao, gitlab, env or https URI"
            ),
        }
    }

    /// `[ENDPOINT]/ID`, where the ID may be an alias or an ARN.
    async fn amazon_key(&self, name: &str) -> Result<FetchedKey> {
        let Some((endpoint, id)) = name.split_once('/') else {
            refuse!("expected awskms://[ENDPOINT]/ID")
        };
        let configured = || {
            self.options
                .variable("AWS_REGION")
                .or_else(|| self.options.variable("AWS_DEFAULT_REGION"))
        };
        let region =
            id.strip_prefix("arn:").and_then(|arn| arn.split(':').nth(2)).or_else(configured);
        let is_label =
            |region: &&str| region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let Some(region) = region.filter(is_label) else {
            refuse!("no region: use an ARN, or set AWS_REGION")
        };
        let (url, transport) = match endpoint {
            "" => (self.amazon_endpoint("kms", region), &self.options.transport),
            endpoint => (format!("https://{endpoint}/"), &self.options.policy_transport),
        };
        let request = self
            .amazon_request(
                &url,
                "kms",
                region,
                "TrentService.GetPublicKey",
                &value!({"KeyId": id}),
            )
            .await?;
        let answer = request.json(&**transport).await?;
        let key = PublicKey::from_der(&decode_base64(answer.str_at(&["PublicKey"]), "the key")?)?;
        let algorithm = answer.list_at(&["SigningAlgorithms"]).first().and_then(Value::as_str);
        Ok(FetchedKey::signing_with(&key, algorithm.unwrap_or_default()))
    }

    /// `projects/P/locations/L/keyRings/R/cryptoKeys/K[/versions/V]`; by default the newest enabled version.
    async fn google_key(&self, name: &str) -> Result<FetchedKey> {
        let authorization = format!("Bearer {}", self.google_token().await?);
        let get = async |path: String| {
            let request = Request::get(&format!("https://cloudkms.googleapis.com/v1/{path}"))?;
            request.header(AUTHORIZATION, &authorization)?.json(&*self.options.transport).await
        };
        let mut version = name.replace("/versions/", "/cryptoKeyVersions/");
        if !version.contains("/cryptoKeyVersions/") {
            let listed =
                get(format!("{name}/cryptoKeyVersions?filter=state%3DENABLED&pageSize=1000"))
                    .await?;
            let number =
                |version: &Value| version.str_at(&["name"]).rsplit('/').next()?.parse::<u64>().ok();
            let Some(newest) =
                listed.list_at(&["cryptoKeyVersions"]).iter().filter_map(number).max()
            else {
                refuse!("the key has no enabled version");
            };
            version = format!("{name}/cryptoKeyVersions/{newest}");
        }
        let answer = get(format!("{version}/publicKey")).await?;
        let key = PublicKey::from_pem(answer.str_at(&["pem"]))?;
        Ok(FetchedKey::signing_with(&key, answer.str_at(&["algorithm"])))
    }

    /// `VAULT.vault.azure.net/KEY[/VERSION]`.
    async fn azure_key(&self, name: &str) -> Result<FetchedKey> {
        let (host, key) = name.split_once('/').unwrap_or_default();
        let Some((_, domain)) =
            host.split_once('.').filter(|(_, domain)| AZURE_VAULTS.contains(domain))
        else {
            refuse!("{host:?} is not an Azure key vault");
        };
        let authorization =
            format!("Bearer {}", self.azure_token(&format!("https://{domain}")).await?);
        let request = Request::get(&format!("https://{host}/keys/{key}?api-version=7.4"))?;
        let request = request.header(AUTHORIZATION, &authorization)?;
        let answer = request.json(&*self.options.transport).await?;
        // Azure's keys name no hash, so cosign chooses one by an RSA key's size.
        let modulus = decode_base64_url(answer.str_at(&["key", "n"]), "the key")?;
        let algorithm = match modulus.iter().skip_while(|byte| **byte == 0).count() * 8 {
            3072 => "SHA384",
            4096 => "SHA512",
            _ => "",
        };
        Ok(FetchedKey::signing_with(&PublicKey::from_jwk(answer.at(&["key"]))?, algorithm))
    }

    /// A transit key, in the version that `VAULT_KEY_PREFIX` names. By default cosign signs with the
    /// newest and verifies with the first, so both count while Vault lists them.
    async fn vault_key(&self, name: &str) -> Result<FetchedKey> {
        let options = &self.options;
        let setting = |suffix: &str| {
            ["VAULT", "BAO"]
                .iter()
                .find_map(|prefix| options.variable(&format!("{prefix}_{suffix}")))
        };
        let token = match (setting("TOKEN"), options.variable("HOME")) {
            (Some(token), _) => Some(token.to_owned()),
            (None, Some(home)) => {
                tokio::fs::read_to_string(format!("{home}/.vault-token")).await.ok()
            }
            (None, None) => None,
        };
        let (Some(address), Some(token)) = (setting("ADDR"), token) else {
            refuse!("VAULT_ADDR and VAULT_TOKEN must be set");
        };
        let engine = options.variable("TRANSIT_SECRET_ENGINE_PATH").unwrap_or("transit");
        let mut request =
            Request::get(&format!("{}/v1/{engine}/keys/{name}", address.trim_end_matches('/')))?
                .header(HeaderName::from_static("x-vault-token"), token.trim())?;
        if let Some(namespace) = setting("NAMESPACE") {
            request = request.header(HeaderName::from_static("x-vault-namespace"), namespace)?;
        }
        if let Some(file) = setting("CACERT") {
            let pem = tokio::fs::read(file).await.or_refuse(file)?;
            request.route = Route::Trusting(Trust::Only(pem.into()));
        }
        let answer = request.json(&*options.transport).await?;
        let mut numbers = match options.variable("VAULT_KEY_PREFIX") {
            Some(prefix) => vec![prefix.trim_start_matches("vault:v").trim_end_matches(':').into()],
            None => vec![answer.at(&["data", "latest_version"]).to_string(), "1".into()],
        };
        numbers.dedup();
        let listed = numbers.iter().map(|it| answer.str_at(&["data", "keys", it, "public_key"]));
        let pem = |key: &str| match answer.str_at(&["data", "type"]) {
            "ed25519" => {
                Ok(PublicKey::of_ed25519(&decode_base64(key, "the key")?)?.to_pem().into())
            }
            _ => Ok(Str::from(key)),
        };
        let versions = listed.filter(|key| !key.is_empty()).map(pem).collect::<Result<Vec<_>>>()?;
        if versions.is_empty() {
            refuse!("the key has no public version {}", numbers.join(" or "));
        }
        Ok(FetchedKey { versions, hash: None })
    }

    /// The variable that `cosign generate-key-pair` sets in a project, or else in a group.
    async fn gitlab_key(&self, name: &str) -> Result<FetchedKey> {
        let Some(token) = self.options.variable("GITLAB_TOKEN") else {
            refuse!("GITLAB_TOKEN must be set")
        };
        let host = self.options.variable("GITLAB_HOST").unwrap_or("https://gitlab.com");
        let host = host.trim_end_matches('/').trim_end_matches("/api/v4");
        let get = async |kind: &str| {
            let id = name.replace('/', "%2F");
            Request::get(&format!("{host}/api/v4/{kind}/{id}/variables/COSIGN_PUBLIC_KEY"))?
                .header(HeaderName::from_static("private-token"), token)?
                .json(&*self.options.transport)
                .await
        };
        let answer = match get("projects").await {
            Err(Failure::Refused(_)) => get("groups").await?,
            answer => answer?,
        };
        FetchedKey::of_pem(answer.str_at(&["value"]).as_bytes())
    }
}
