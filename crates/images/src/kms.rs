//! The public halves of keys in key management services, named by cosign's URIs.

use http::HeaderName;
use http::header::AUTHORIZATION;
use kanon_value::{Str, Value, value};

use crate::http::Request;
use crate::pki::PublicKey;
use crate::{Client, Result, decode_base64, refuse};

const AZURE_VAULTS: [&str; 4] =
    ["vault.azure.net", "managedhsm.azure.net", "vault.azure.cn", "vault.usgovcloudapi.net"];

impl Client {
    /// The key, in PEM.
    pub(crate) async fn kms_key(&self, uri: &str) -> Result<Str> {
        let (scheme, name) = uri.split_once("://").unwrap_or_default();
        if name.contains(['?', '#', '%', '\\', '@'])
            || name.split('/').any(|segment| segment == "..")
        {
            refuse!("invalid key name");
        }
        let key = match scheme {
            "awskms" => self.amazon_key(name).await?,
            "gcpkms" => self.google_key(name).await?,
            "azurekms" => self.azure_key(name).await?,
            "hashivault" | "openbao" => self.vault_key(name).await?,
            _ => refuse!(
                "expected a PEM public key, or a k8s, awskms, gcpkms, azurekms, hashivault or openbao URI"
            ),
        };
        Ok(key.to_pem().into())
    }

    /// `[ENDPOINT]/ID`, where the ID may be an alias or an ARN.
    async fn amazon_key(&self, name: &str) -> Result<PublicKey> {
        let Some((endpoint, id)) = name.split_once('/') else {
            refuse!("expected awskms://[ENDPOINT]/ID")
        };
        let configured =
            || self.variable("AWS_REGION").or_else(|| self.variable("AWS_DEFAULT_REGION"));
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
        PublicKey::from_der(&decode_base64(
            request.json(&**transport).await?.str_at(&["PublicKey"]),
            "the key",
        )?)
    }

    /// `projects/P/locations/L/keyRings/R/cryptoKeys/K[/versions/V]`; by default the newest enabled version.
    async fn google_key(&self, name: &str) -> Result<PublicKey> {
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
        PublicKey::from_pem(get(format!("{version}/publicKey")).await?.str_at(&["pem"]))
    }

    /// `VAULT.vault.azure.net/KEY[/VERSION]`.
    async fn azure_key(&self, name: &str) -> Result<PublicKey> {
        let (host, key) = name.split_once('/').unwrap_or_default();
        let Some((_, domain)) =
            host.split_once('.').filter(|(_, domain)| AZURE_VAULTS.contains(domain))
        else {
            refuse!("{host:?} is not an Azure key vault");
        };
        let authorization =
            format!("Bearer {}", self.azure_token(&format!("https://{domain}")).await?);
        let request = Request::get(&format!("https://{host}/keys/{key}?api-version=7.4"))?;
        PublicKey::from_jwk(
            request
                .header(AUTHORIZATION, &authorization)?
                .json(&*self.options.transport)
                .await?
                .at(&["key"]),
        )
    }

    /// The newest version of a transit key.
    async fn vault_key(&self, name: &str) -> Result<PublicKey> {
        let setting = |suffix: &str| {
            ["VAULT", "BAO"].iter().find_map(|prefix| self.variable(&format!("{prefix}_{suffix}")))
        };
        let (Some(address), Some(token)) = (setting("ADDR"), setting("TOKEN")) else {
            refuse!("VAULT_ADDR and VAULT_TOKEN must be set");
        };
        let engine = self.variable("TRANSIT_SECRET_ENGINE_PATH").unwrap_or("transit");
        let mut request =
            Request::get(&format!("{}/v1/{engine}/keys/{name}", address.trim_end_matches('/')))?
                .header(HeaderName::from_static("x-vault-token"), token)?;
        if let Some(namespace) = setting("NAMESPACE") {
            request = request.header(HeaderName::from_static("x-vault-namespace"), namespace)?;
        }
        let answer = request.json(&*self.options.transport).await?;
        let key = answer.str_at(&[
            "data",
            "keys",
            &answer.at(&["data", "latest_version"]).to_string(),
            "public_key",
        ]);
        match answer.str_at(&["data", "type"]) {
            "ed25519" => PublicKey::from_jwk(&value!({"crv": "Ed25519", "x": key})),
            _ => PublicKey::from_pem(key),
        }
    }
}
